//! What the script asks of the engine besides tasks: reading, listing and appending to files, and
//! running mappers.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use regatta_swift::{
    Diagnostic, Glob, Location, Reply, Request, RequestError, RequestId, TEMPORARY_FOLDER, decode,
};

use super::active_task::{FileKind, TaskFile};
use super::background::output_of;
use super::error::TaskError;
use super::on_demand::Demand;
use super::products::Presence;
use super::state::{Engine, HeldRequest, Waiter};
use crate::files;

/// The largest file that a script can read into a value.
const MAX_READ_BYTES: u64 = 256 << 20;

impl Engine<'_> {
    /// Takes a new request of the script. Under `-target`, one that needs a file whose task has been
    /// put off is held back, since the target may be reached without it.
    pub(super) fn receive_request(&mut self, id: RequestId, request: Request) {
        let needed = self.files_needed_by(&request);
        let is_put_off = |file: &TaskFile| {
            let product = file.product();
            self.on_demand.put_off_tasks.contains_key(&product) && self.product(product).is_none()
        };
        if needed.iter().any(is_put_off) {
            self.on_demand.held.push(HeldRequest::NeedsFile(id, request));
        } else {
            self.serve(id, request);
        }
    }

    /// Carries out a request, as soon as the files that it needs are there.
    pub(super) fn serve(&mut self, id: RequestId, request: Request) {
        for file in self.files_needed_by(&request) {
            match self.demand_file(&file, Demand::File) {
                Ok(None) => {}
                Ok(Some(product)) => return self.wait_for(product, Waiter::Request(id, request)),
                Err(error) => return self.answer(id, Err(error)),
            }
        }
        let answer = match request {
            Request::Run(task) => return self.admit(id, task),
            Request::Execute { program, arguments } => return self.execute(id, program, arguments),
            Request::Read(name, Some(file)) if file.is_temporary() => {
                let file = self.locate_temporary(name);
                self.read(&file)
            }
            Request::Read(name, _) => {
                let file = self.locate(name);
                self.read(&file)
            }
            Request::List(glob) => list(glob),
            Request::Append { name, text } => self.append(&name, &text),
            Request::Exists(name) => {
                let file = self.locate(name);
                let is_made = self.product(file.product()).is_some();
                Ok(Reply::Truth(file.kind != FileKind::Url && (is_made || file.real.path.exists())))
            }
        };
        self.answer(id, answer.map_err(RequestError::from));
    }

    /// The files that a request reads, and that may have to be fetched or made first.
    fn files_needed_by(&mut self, request: &Request) -> Vec<TaskFile> {
        let mut names: Vec<&str> = Vec::new();
        match request {
            Request::Read(name, _) => return vec![self.locate(name.clone())],
            // Nothing is made on demand, so every file is as it will be.
            _ if self.on_demand.put_off_tasks.is_empty() && self.on_demand.waiters.is_empty() => {}
            Request::Exists(name) => names.push(name),
            Request::Execute { arguments, .. } => {
                names.extend(arguments.iter().flat_map(|words| words.split_whitespace()));
            }
            _ => {}
        }
        let files = names.into_iter().map(|name| self.locate(name.into()));
        files.filter(|file| file.kind != FileKind::Url).collect()
    }

    fn read(&mut self, file: &TaskFile) -> Result<Reply, TaskError> {
        let presence = self.product(file.product()).map(|product| product.presence);
        let is_unmade = presence.is_some_and(|presence| presence != Presence::OnDisk);
        if self.is_dry_run() && (is_unmade || file.kind == FileKind::Url) {
            let message = format!(
                "a dry run does not make `{}`, so what depends on its contents is left out",
                file.name
            );
            self.warn("dry read", Diagnostic::new(message));
            return Ok(Reply::Unknown);
        }
        if file.kind == FileKind::Temporary {
            self.read_temporaries.insert(file.name.clone());
        } else if presence.is_none() && !self.claims.appended.contains(&file.real.id) {
            self.protect(&file.real);
        }
        let bytes = files::read_at_most(&file.real.path, MAX_READ_BYTES);
        let bytes = bytes.map_err(TaskError::io("read", &file.name))?;
        Ok(Reply::Text(decode(&bytes)))
    }

    fn append(&mut self, name: &str, text: &str) -> Result<Reply, TaskError> {
        let path = Path::new(name);
        let id = self.resolver.resolve(path).id;
        if !self.claims.appended.contains(&id) {
            self.check_written(name, path)?;
            self.claims.appended.insert(id);
        }
        if !self.is_dry_run() {
            let open = |path: &Path| File::options().append(true).create(true).open(path);
            let written =
                files::with_parents(path, open).and_then(|mut it| it.write_all(text.as_bytes()));
            written.map_err(TaskError::io("write to", name))?;
        }
        Ok(Reply::Truth(true))
    }

    /// Runs a mapper's program, or the command of `system`.
    fn execute(&mut self, id: RequestId, program: String, arguments: Vec<String>) {
        let is_shell = program == "bash";
        let shown_as = match arguments.last() {
            Some(command_line) if is_shell => command_line.clone(),
            _ => program.clone(),
        };
        let is_in_flow_folder = !is_shell && Path::new(&program).is_file();
        if is_in_flow_folder {
            self.declare_input(program.clone());
        }
        let program = if is_in_flow_folder { Path::new(".").join(program) } else { program.into() };
        // The shell runs a mapper that has no `#!` line, as Java did. It does not parse the words.
        let mut command = self.helper_command("/bin/sh");
        command.args(["-c", "exec \"$0\" \"$@\""]);
        command.arg(program).args(arguments);
        let run = move || output_of(command, &shown_as).map(Reply::Text);
        self.in_background(run, move |engine, answer| engine.answer(id, answer));
    }

    /// Whether the temporary file of this name is removed after its last use. Unless `fileGCEnabled`
    /// is set, only a `test_mapper`'s files are, which lie outside the folder of unmapped files.
    pub(super) fn is_removed_after_use(&self, name: &str) -> bool {
        self.config.removes_temporaries.unwrap_or(!name.starts_with(TEMPORARY_FOLDER))
    }

    /// The script has no more use for a temporary file. After a failure they all stay, since a
    /// resume may need them.
    pub(super) fn on_temporary_unused(&mut self, name: String) {
        let removes = self.is_removed_after_use(&name) && !self.read_temporaries.contains(&name);
        if !removes && self.on_demand.put_off_tasks.is_empty() {
            return;
        }
        let file = self.locate_temporary(name);
        let was_never_made = self.on_demand.put_off_tasks.remove(&file.product()).is_some();
        if removes && !was_never_made && !self.is_dry_run() && self.errors == 0 {
            // One that stays behind does no harm.
            let _ = files::remove(&file.real.path);
        }
    }
}

fn list(glob: Glob) -> Result<Reply, TaskError> {
    match Location::of(&glob.directory) {
        Location::Url(url) => Err(TaskError::ListingUrl(url)),
        Location::Local(path) => {
            let glob = Glob { directory: path.display().to_string(), ..glob };
            let folder = if glob.directory.is_empty() { "." } else { &glob.directory };
            let names = files::list(Path::new("."), &glob);
            names.map(Reply::Names).map_err(TaskError::io("list the directory", folder))
        }
    }
}
