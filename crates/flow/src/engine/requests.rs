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
use super::on_demand::Need;
use super::products::Presence;
use super::state::{Engine, Held, Waiter};
use crate::files;

/// The largest file that a script can read into a value.
const MAX_READ_BYTES: u64 = 256 << 20;

impl Engine<'_> {
    /// Takes a new request of the script.
    pub(super) fn receive_request(&mut self, id: RequestId, request: Request) {
        let is_put_off = |engine: &Self, file: &TaskFile| {
            let product = file.product();
            engine.on_demand.makers.contains_key(&product)
                && !engine.products.contains_key(&product)
        };
        if self.files_needed_by(&request).iter().any(|file| is_put_off(self, file)) {
            self.on_demand.held.push(Held::Request(id, request));
        } else {
            self.serve(id, request);
        }
    }

    /// Carries out a request, as soon as the files that it needs are there.
    pub(super) fn serve(&mut self, id: RequestId, request: Request) {
        for file in self.files_needed_by(&request) {
            match self.send_for_file(&file, Need::File) {
                Ok(None) => {}
                Ok(Some(product)) => return self.wait_for(product, Waiter::Request(id, request)),
                Err(error) => return self.answer(id, Err(error)),
            }
        }
        let answer = match request {
            Request::Run(task) => return self.admit(id, task),
            Request::Execute { program, arguments } => return self.execute(id, program, arguments),
            Request::Read(name, file) => self.read(name, file.is_some_and(|it| it.is_temporary())),
            Request::List(glob) => list(glob),
            Request::Append { name, text } => self.append(&name, &text),
            Request::Exists(name) => {
                let file = self.locate(name, false);
                let is_made = self.products.contains_key(&file.product());
                Ok(Reply::Truth(file.kind != FileKind::Url && (is_made || file.real.path.exists())))
            }
        };
        self.answer(id, answer.map_err(RequestError::from));
    }

    /// The files that a request reads, and that may have to be fetched or made first.
    fn files_needed_by(&mut self, request: &Request) -> Vec<TaskFile> {
        let mut names: Vec<&str> = Vec::new();
        match request {
            Request::Read(name, _) => return vec![self.locate(name.clone(), false)],
            _ if self.on_demand.makers.is_empty() && self.on_demand.waiters.is_empty() => {}
            Request::Exists(name) => names.push(name),
            Request::Execute { arguments, .. } => {
                names.extend(arguments.iter().flat_map(|words| words.split_whitespace()));
            }
            _ => {}
        }
        let files = names.into_iter().map(|name| self.locate(name.into(), false));
        files.filter(|file| file.kind != FileKind::Url).collect()
    }

    fn read(&mut self, name: String, is_temporary: bool) -> Result<Reply, TaskError> {
        let file = self.locate(name, is_temporary);
        let presence = self.products.get(&file.product()).map(|product| product.presence);
        let is_unmade = presence.is_some_and(|presence| presence != Presence::OnDisk);
        if self.is_dry_run() && (is_unmade || file.kind == FileKind::Url) {
            let message = format!(
                "a dry run does not make `{}`, so what depends on its contents is left out",
                file.name
            );
            self.warn("dry read", Diagnostic::new(message));
            return Ok(Reply::Unknown);
        }
        if is_temporary {
            self.read_temporaries.insert(file.name.clone());
        } else if presence.is_none() && !self.claims.appended.contains(&file.real.id) {
            self.protect(&file.real);
        }
        let bytes = files::read_at_most(&file.real.path, MAX_READ_BYTES);
        Ok(Reply::Text(decode(&bytes.map_err(TaskError::io("read", &file.name))?)))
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
        let name = arguments.last().filter(|_| is_shell).unwrap_or(&program).clone();
        let is_here = !is_shell && Path::new(&program).is_file();
        // The shell runs a mapper that has no `#!` line, as Java did. It does not parse the words.
        let mut command = self.helper_command("/bin/sh");
        command.args(["-c", "exec \"$0\" \"$@\""]);
        command.arg(Path::new(if is_here { "." } else { "" }).join(program)).args(arguments);
        let run = move || output_of(command, &name).map(Reply::Text);
        self.in_background(run, move |engine, answer| engine.answer(id, answer));
    }

    /// Whether the temporary file of this name goes after its last use. A `test_mapper`'s always
    /// did, and lies outside the folder of unmapped files.
    pub(super) fn removes(&self, name: &str) -> bool {
        self.config.removes_temporaries.unwrap_or(!name.starts_with(TEMPORARY_FOLDER))
    }

    /// The script has no more use for a temporary file. After a failure they all stay, since a
    /// resume may need them.
    pub(super) fn release(&mut self, name: String) {
        let removes = self.removes(&name) && !self.read_temporaries.contains(&name);
        if !removes && self.on_demand.makers.is_empty() {
            return;
        }
        let file = self.locate(name, true);
        let was_never_made = self.on_demand.makers.remove(&file.product()).is_some();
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
