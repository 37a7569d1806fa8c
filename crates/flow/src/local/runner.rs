//! Running one attempt's commands in a directory, on whatever host this is.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Instant;

use regatta_host::is_runnable;
use regatta_node::trees::Mark;
use regatta_node::{Environment, Exit, Observation, Program, Spawn, Stopper, signals, terminal};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::files::{self, with_parents};
use crate::site::{Attempt, Command, Failure, FailureKind, Usage};

/// The mark of every process that a run's apps start, which finds those that left their process
/// group. An attempt's own mark is this one, a slash, and its id.
pub(crate) fn mark_of_run(run: &str) -> Mark {
    Mark { name: "REGATTA_TASK", value: run.into() }
}

/// Finds programs on this host, and remembers where they were.
#[derive(Default)]
pub(crate) struct Programs(FxHashMap<(String, Option<OsString>), PathBuf>);

impl Programs {
    /// A path is taken from the current directory; a bare name is looked for on the attempt's
    /// `PATH`.
    pub(crate) fn find(&mut self, attempt: &Attempt, program: &str) -> Option<PathBuf> {
        if program.contains('/') {
            return std::path::absolute(program).ok().filter(|path| path.exists());
        }
        let own = attempt.environment.iter().rfind(|(name, _)| name == "PATH");
        let search = own.map(|(_, value)| value.into()).or_else(|| std::env::var_os("PATH"));
        let key = (program.to_owned(), search);
        if !self.0.contains_key(&key) {
            let found = regatta_host::find_program(program, key.1.as_deref(), Path::new("."))?;
            self.0.insert(key.clone(), std::path::absolute(found).ok()?);
        }
        self.0.get(&key).cloned()
    }
}

/// Runs attempts one after another, blocking the calling thread.
pub struct Runner {
    run: String,
    regatta: PathBuf,
    /// Nameless files that take what no redirection does: standard output, then standard error.
    spools: [File; 2],
    programs: Programs,
    /// This process's variables, which every app inherits.
    environment: Environment,
}

fn app_failure(cause: String) -> Failure {
    Failure::new(FailureKind::App, cause)
}

impl Runner {
    /// `regatta` is the binary that starts MPI apps. The spool files are made in `spool_directory`.
    pub fn new(run: &str, regatta: PathBuf, spool_directory: &Path) -> io::Result<Self> {
        let spools =
            [tempfile::tempfile_in(spool_directory)?, tempfile::tempfile_in(spool_directory)?];
        let environment = std::env::vars_os().collect();
        Ok(Self { run: run.into(), regatta, spools, programs: Programs::default(), environment })
    }

    /// Links the inputs into `directory`, runs the commands there, and checks the outputs, which
    /// stay there. Gives the paths that the attempt's scans matched.
    pub fn run(
        &mut self,
        attempt: &Attempt,
        directory: &Path,
        stopper: &Stopper,
        usage: &mut Usage,
    ) -> Result<Vec<String>, Failure> {
        let unusable = |cause: io::Error| {
            Failure::new(
                FailureKind::Lost,
                format!("could not be set up in {}: {cause}", directory.display()),
            )
        };
        prepare(attempt, directory).map_err(unusable)?;
        let started = Instant::now();
        for (number, command) in attempt.commands.iter().enumerate() {
            self.spools.iter_mut().try_for_each(empty).map_err(unusable)?;
            let mut result =
                self.execute(attempt, command, directory, stopper, usage).map(|()| Vec::new());
            usage.run_s = started.elapsed().as_secs_f64();
            let is_last = number + 1 == attempt.commands.len();
            if is_last {
                result = result.and_then(|_| collect(attempt, directory));
            }
            if result.is_err() {
                self.save_spools(directory);
            }
            if is_last || result.is_err() {
                return result.map_err(|failure| Failure {
                    command: number,
                    log: self.last_words(command, directory),
                    ..failure
                });
            }
        }
        collect(attempt, directory)
    }

    /// A path is looked for in the task's directory and then where the flow started; a bare name on
    /// `PATH`.
    fn locate(&mut self, attempt: &Attempt, program: &str, directory: &Path) -> Option<PathBuf> {
        let inside = || Some(directory.join(program));
        if program.contains('/') {
            inside().filter(|path| path.exists()).or_else(|| self.programs.find(attempt, program))
        } else {
            self.programs
                .find(attempt, program)
                .or_else(|| inside().filter(|path| is_runnable(path)))
        }
    }

    fn streams(&self, command: &Command, directory: &Path) -> Result<[File; 3], String> {
        let [input, output, error] = &command.streams;
        let open = |path: &String, how: fn(&Path) -> io::Result<File>| {
            how(&directory.join(path)).map_err(|cause| format!("could not open `{path}`: {cause}"))
        };
        let sink = |path: &Option<String>, spool: &File| match path {
            Some(path) => open(path, |path| with_parents(path, |path| File::create(path))),
            None => spool.try_clone().map_err(|cause| format!("could not be started: {cause}")),
        };
        let out = sink(output, &self.spools[0])?;
        let err = if error.is_some() && error == output {
            sink(&None, &out)?
        } else {
            sink(error, &self.spools[1])?
        };
        let input = input.as_ref().map(|path| open(path, |path| File::open(path))).transpose()?;
        let no_input =
            || terminal::null_device().map_err(|cause| format!("could not be started: {cause}"));
        Ok([input.map_or_else(no_input, Ok)?, out, err])
    }

    fn execute(
        &mut self,
        attempt: &Attempt,
        command: &Command,
        directory: &Path,
        stopper: &Stopper,
        usage: &mut Usage,
    ) -> Result<(), Failure> {
        let name = &command.program;
        let missing = || {
            format!(
                "could not start: `{name}` was not found{}",
                if name.contains('/') { "" } else { " on PATH" }
            )
        };
        let path = self.locate(attempt, name, directory).ok_or_else(|| app_failure(missing()))?;
        let mark = mark_of_run(&format!("{}/{}", self.run, attempt.id));
        let mut program = Program { path, argv: vec![name.into()], env: self.environment.clone() };
        program.argv.extend(command.arguments.iter().map(OsString::from));
        program
            .env
            .extend(attempt.environment.iter().map(|(name, value)| (name.into(), value.into())));
        program.env.insert("PWD".into(), directory.into());
        program.env.insert(mark.name.into(), mark.value.clone().into());
        // The flow's record stands for its MPI jobs, so their own records are thrown away.
        let home = attempt.ranks.and_then(|_| tempfile::tempdir_in(directory.parent()?).ok());
        if let Some(home) = &home {
            program.env.insert("REGATTA_HOME".into(), home.path().into());
        }
        if let Some(ranks) = attempt.ranks {
            self.put_under_launcher(&mut program, ranks, &attempt.hosts);
        }

        let streams = self.streams(command, directory).map_err(app_failure)?;
        let spawn = Spawn {
            streams: streams.each_ref().map(|file| Some(file.as_fd())),
            cwd: Some(directory),
            leads_a_group: true,
            ..Spawn::default()
        };
        let mut observation = Observation::default();
        let ended = stopper.run(&mark, || observation.start(0, program, spawn));
        let ended =
            ended.map_err(|cause| app_failure(format!("could not start `{name}`: {cause}")))?;
        let ended = ended.ok_or_else(|| Failure::new(FailureKind::Cancelled, "was stopped"))?;
        let counters = ended.usage.io.unwrap_or_default();
        usage.cpu_s += (ended.usage.user + ended.usage.system).as_secs_f64();
        usage.read_bytes += counters.read_bytes;
        usage.write_bytes += counters.write_bytes;
        match ended.exit {
            Exit::Code(0) => Ok(()),
            Exit::Code(code) => Err(app_failure(format!("exited with status {code}"))),
            Exit::Signal(signal) => {
                Err(app_failure(format!("was killed by {}", signals::number_and_name(signal))))
            }
        }
    }

    /// Makes `program` an MPI job of `regatta run`, on `hosts` if there are any.
    fn put_under_launcher(&self, program: &mut Program, ranks: u32, hosts: &[String]) {
        // Other tasks share the node, and each job would bind its ranks to the first cores.
        let words = ["regatta", "run", "--oversubscribe", "--bind-to", "none", "-n"];
        let mut argv = Vec::from(words.map(OsString::from));
        argv.push(ranks.to_string().into());
        if !hosts.is_empty() {
            argv.extend(["--hosts".into(), hosts.join(",").into()]);
        }
        argv.push(std::mem::replace(&mut program.path, self.regatta.clone()).into());
        argv.extend(program.argv.drain(1..));
        program.argv = argv;
    }

    /// Puts what no redirection took into the directory of an attempt that has failed. A full disk
    /// only leaves less to debug with.
    fn save_spools(&mut self, directory: &Path) {
        for (spool, name) in self.spools.iter_mut().zip(super::failed::STREAM_FILES) {
            let copy = |mut saved| spool.rewind().and_then(|()| io::copy(spool, &mut saved));
            let _ = File::create(directory.join(name)).and_then(copy);
            let _ = spool.seek(io::SeekFrom::End(0));
        }
    }

    fn last_words(&self, command: &Command, directory: &Path) -> String {
        let redirected = command.streams[2]
            .as_ref()
            .map(|path| directory.join(path))
            .filter(|path| path.is_file());
        let redirected = redirected.and_then(|path| File::open(path).ok());
        redirected
            .iter()
            .chain(self.spools.iter().rev())
            .filter_map(|file| files::tail(file).ok())
            .find(|text| !text.is_empty())
            .unwrap_or_default()
    }
}

fn empty(spool: &mut File) -> io::Result<()> {
    if spool.stream_position()? > 0 {
        spool.set_len(0).and_then(|()| spool.rewind())
    } else {
        Ok(())
    }
}

fn prepare(attempt: &Attempt, directory: &Path) -> io::Result<()> {
    // The outputs' directories come first, so that none of them can be a link into an input.
    for (parent, _) in attempt.outputs.iter().filter_map(|path| path.rsplit_once('/')) {
        fs::create_dir_all(directory.join(parent))?;
    }
    for input in &attempt.inputs {
        match with_parents(&directory.join(&input.path), |link| symlink(&input.source, link)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                link_entries(&input.source, &directory.join(&input.path), attempt, directory)?
            }
            other => other?,
        }
    }
    Ok(())
}

/// Shows an input directory entry by entry, for when outputs or other inputs lie within it too.
fn link_entries(
    source: &Path,
    existing: &Path,
    attempt: &Attempt,
    directory: &Path,
) -> io::Result<()> {
    if !source.is_dir() {
        return Ok(());
    }
    for entry in fs::read_dir(source)? {
        let (entry, is_output) = (entry?, |link: &Path| {
            attempt.outputs.iter().any(|output| directory.join(output) == link)
        });
        let link = existing.join(entry.file_name());
        if !is_output(&link) && link.symlink_metadata().is_err() {
            symlink(entry.path(), link)?;
        }
    }
    Ok(())
}

/// Checks that the outputs are there, and finds the scanned ones.
fn collect(attempt: &Attempt, directory: &Path) -> Result<Vec<String>, Failure> {
    let mut found = Vec::new();
    for glob in &attempt.scans {
        match files::list(directory, glob) {
            Ok(names) => found.extend(names),
            Err(cause) if cause.kind() == ErrorKind::NotFound => {}
            Err(cause) => return Err(app_failure(format!("left unusable outputs: {cause}"))),
        }
    }
    if !found.is_empty() {
        let known: FxHashSet<&String> =
            attempt.inputs.iter().map(|input| &input.path).chain(&attempt.outputs).collect();
        found.retain(|path| !known.contains(path));
        found.sort_unstable();
        found.dedup();
    }
    for name in attempt.outputs.iter().chain(&found) {
        let path = directory.join(name);
        let checked = path.symlink_metadata().and_then(|metadata| {
            // A link would dangle once it is moved, so it gives way to what it points at.
            if !metadata.is_symlink() {
                return Ok(());
            }
            let target = fs::canonicalize(&path)?;
            fs::remove_file(&path).and_then(|()| files::copy(&target, &path))
        });
        checked.map_err(|cause| match cause.kind() {
            ErrorKind::NotFound => {
                app_failure(format!("exited with status 0, but did not make its output `{name}`"))
            }
            _ => app_failure(format!("left an unusable output `{name}`: {cause}")),
        })?;
    }
    Ok(found)
}
