//! Running one attempt's commands in a directory, on whatever host this is.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use regatta_host::{find_program, is_runnable};
use regatta_node::{Child, Environment, Exit, Observation, Program, Spawn, signals, terminal};

use super::failed::STREAM_FILES;
use super::memory::WatchedAttempt;
use super::observers::{Observers, launcher_flags};
use super::programs::{ProgramPaths, mark_of_run};
use super::sandbox::{self, OutputError};
use crate::files::{self, with_parents};
use crate::resources::memory_text;
use crate::site::{Attempt, Command, Context, Failure, FailureKind, Usage};
use crate::software::{self, Activations, CondaError, SETUP_FAILED_FILE};

/// A command that SIGKILL ends while it holds this share of its memory is taken to have met the
/// batch system's own limit.
const NEARLY_FULL: f64 = 0.8;
/// How long a program that is open for writing is waited for.
const BUSY_PATIENCE: Duration = Duration::from_secs(1);

/// Why an attempt failed. As text, it follows the app's name.
#[derive(Debug, thiserror::Error)]
enum RunError {
    #[error("could not be set up in {}: {cause}", .directory.display())]
    Directory { directory: PathBuf, cause: io::Error },
    #[error("could not start: `{}` was not found{}", .0, if .0.contains('/') { "" } else { " on PATH" })]
    NoProgram(String),
    #[error("could not open `{path}`: {cause}")]
    Stream { path: String, cause: io::Error },
    #[error("could not start `{program}`: {cause}")]
    Start { program: String, cause: io::Error },
    #[error("has no conda environment: {0}")]
    Conda(Arc<CondaError>),
    #[error("did not start, because its `setup` failed with status {0}")]
    Setup(i32),
    #[error("exited with status {0}")]
    Status(i32),
    #[error("was killed by {}", signals::number_and_name(*.0))]
    Signal(i32),
    #[error("ran out of memory: it asked for {}, and used {}", memory_text(*.limit), memory_text(*.peak))]
    OutOfMemory { limit: u64, peak: u64 },
    #[error("was stopped")]
    Stopped,
    #[error(transparent)]
    Output(#[from] OutputError),
}

impl From<RunError> for Failure {
    fn from(error: RunError) -> Self {
        let kind = match error {
            RunError::Directory { .. } => FailureKind::Lost,
            RunError::OutOfMemory { .. } => FailureKind::Memory,
            RunError::Stopped => FailureKind::Cancelled,
            _ => FailureKind::App,
        };
        Failure::new(kind, error.to_string())
    }
}

/// An attempt that is about to run, and what the site has given it.
pub(super) struct Assignment<'a> {
    pub(super) attempt: &'a Attempt,
    pub(super) directory: &'a Path,
    pub(super) watched: &'a WatchedAttempt,
    /// The variables that tell it of its cores, memory and GPUs.
    pub(super) resource_variables: &'a [(&'static str, String)],
}

/// Runs attempts one after another, blocking the calling thread.
pub(super) struct Runner {
    run: String,
    /// The binary that starts MPI apps.
    regatta: PathBuf,
    /// Nameless files that take what no redirection does: standard output, then standard error.
    spools: [File; 2],
    programs: ProgramPaths,
    /// This process's variables, which every app inherits.
    environment: Environment,
    activations: Arc<Activations>,
    observers: Arc<Observers>,
}

impl Runner {
    /// The spool files are made in `spool_directory`.
    pub(super) fn new(
        context: &Context,
        activations: Arc<Activations>,
        observers: Arc<Observers>,
        spool_directory: &Path,
    ) -> io::Result<Self> {
        Ok(Self {
            run: context.run.clone(),
            regatta: context.executable.clone(),
            spools: [
                tempfile::tempfile_in(spool_directory)?,
                tempfile::tempfile_in(spool_directory)?,
            ],
            programs: ProgramPaths::default(),
            environment: std::env::vars_os().collect(),
            activations,
            observers,
        })
    }

    /// Links the inputs into the directory, runs the commands there, and checks the outputs, which
    /// stay there. Gives the paths that the attempt's scans matched.
    pub(super) fn run(
        &mut self,
        work: &Assignment,
        usage: &mut Usage,
    ) -> Result<Vec<String>, Failure> {
        let Assignment { attempt, directory, .. } = *work;
        let unusable = |cause| RunError::Directory { directory: directory.into(), cause };
        sandbox::prepare(attempt, directory).map_err(unusable)?;
        let started = Instant::now();
        for (number, command) in attempt.commands.iter().enumerate() {
            self.empty_spools().map_err(unusable)?;
            let result = self.execute(work, command, usage);
            usage.run_s = started.elapsed().as_secs_f64();
            result.map_err(|error| self.failure(error, work, number))?;
        }
        let last = attempt.commands.len().saturating_sub(1);
        sandbox::collect(attempt, directory).map_err(|error| self.failure(error.into(), work, last))
    }

    fn execute(
        &mut self,
        work: &Assignment,
        command: &Command,
        usage: &mut Usage,
    ) -> Result<(), RunError> {
        let Assignment { attempt, directory, watched, .. } = *work;
        let mark = mark_of_run(&format!("{}/{}", self.run, attempt.id));
        let mut env = self.variables(work)?;
        env.insert(mark.name.into(), mark.value.clone().into());
        // The flow's record stands for its MPI jobs, so their own records are thrown away.
        let home = attempt.ranks.and_then(|_| tempfile::tempdir_in(directory.parent()?).ok());
        if let Some(home) = &home {
            env.insert("REGATTA_HOME".into(), home.path().into());
        }
        let mut program = self.program(work, command, env)?;
        let streams = self.streams(command, directory)?;
        let spawn = Spawn {
            streams: streams.each_ref().map(|file| Some(file.as_fd())),
            cwd: Some(directory),
            leads_a_group: true,
            ..Spawn::default()
        };
        let observers = self.observers.prepare(attempt, directory, &mut program);
        let began = Instant::now();
        let ended = watched.stopper.run(&mark, || {
            if attempt.observers.is_empty() {
                spawn.start(&program)
            } else {
                start_observed(&observers.observation, &program, spawn)
            }
        });
        let ended =
            ended.map_err(|cause| RunError::Start { program: command.program.clone(), cause })?;
        let job_home = home.as_ref().map(|home| home.path());
        self.observers.report(attempt, observers, job_home, directory, began.elapsed());
        let mut peak = 0;
        if let Some(ended) = &ended {
            let counters = ended.usage.io.unwrap_or_default();
            usage.cpu_s += (ended.usage.user + ended.usage.system).as_secs_f64();
            usage.read_bytes += counters.read_bytes;
            usage.write_bytes += counters.write_bytes;
            watched.note_largest_process(ended.usage.peak_memory_bytes);
            // A command too short to be sampled used at most this.
            peak = ended.usage.peak_memory_bytes;
        }
        usage.peak_memory_bytes = if watched.peak() > 0 { watched.peak() } else { peak };
        judge(work, ended.map(|ended| ended.exit))
    }

    /// The variables of an attempt: this process's or its conda environment's, then those about its
    /// resources, and then its own.
    fn variables(&self, work: &Assignment) -> Result<Environment, RunError> {
        let conda = work.attempt.software.conda.as_ref();
        let activated =
            conda.map(|conda| self.activations.variables(conda, &mark_of_run(&self.run)));
        let activated = activated.transpose().map_err(RunError::Conda)?;
        let mut env = activated.as_deref().unwrap_or(&self.environment).clone();
        for (name, value) in work.resource_variables {
            env.insert(name.into(), value.into());
        }
        for (name, value) in &work.attempt.environment {
            let mut value = OsString::from(value);
            if name == "PATH"
                && let Some(conda) = &activated
            {
                let mut path = conda.get(OsStr::new("CONDA_PREFIX")).cloned().unwrap_or_default();
                path.push("/bin:");
                path.push(value);
                value = path;
            }
            env.insert(name.into(), value);
        }
        env.insert("PWD".into(), work.directory.into());
        Ok(env)
    }

    /// What to execute for a command, with its launcher, container and setup.
    fn program(
        &mut self,
        work: &Assignment,
        command: &Command,
        env: Environment,
    ) -> Result<Program, RunError> {
        let Assignment { attempt, directory, .. } = *work;
        let name = &command.program;
        let on_path = |name: &str| {
            let search_path = env.get(OsStr::new("PATH")).map(OsString::as_os_str);
            find_program(name, search_path, directory)
                .ok_or_else(|| RunError::NoProgram(name.into()))
        };
        let software = &attempt.software;
        let is_wrapped = software.container.is_some() || software.setup.is_some();
        // A program that was sent from the engine's host lies among the site's files.
        let is_sent = || Path::new(name).is_absolute() && name.contains(files::PRIVATE);
        let path = match software.provides(name) && !is_sent() {
            true if is_wrapped => PathBuf::from(name),
            true => on_path(name)?,
            false => self
                .locate(attempt, name, directory)
                .ok_or_else(|| RunError::NoProgram(name.clone()))?,
        };
        let arguments = command.arguments.iter().map(OsString::from);
        if !is_wrapped && attempt.ranks.is_none() {
            return Ok(Program {
                path,
                argv: [name.into()].into_iter().chain(arguments).collect(),
                env,
            });
        }
        let hosts_program = if software.provides(name) && !is_sent() { None } else { Some(&path) };
        let words = [path.clone().into()].into_iter().chain(arguments).collect();
        let argv = command_words(attempt, words, hosts_program, directory, &self.regatta);
        Ok(Program { path: on_path(&argv[0].to_string_lossy())?, argv, env })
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

    /// Opens a command's standard input, output and error.
    fn streams(&self, command: &Command, directory: &Path) -> Result<[File; 3], RunError> {
        let open = |path: &Option<String>, how: fn(&Path) -> io::Result<File>, default: &File| {
            let opened =
                path.as_ref().map_or_else(|| default.try_clone(), |it| how(&directory.join(it)));
            opened
                .map_err(|cause| RunError::Stream { path: path.clone().unwrap_or_default(), cause })
        };
        let create = |path: &Path| with_parents(path, |path| File::create(path));
        let [input, output, error] = &command.streams;
        let out = open(output, create, &self.spools[0])?;
        let err = if error.is_some() && error == output {
            open(&None, create, &out)?
        } else {
            open(error, create, &self.spools[1])?
        };
        let input = match input {
            Some(_) => open(input, |path| File::open(path), &out)?,
            None => terminal::null_device()
                .map_err(|cause| RunError::Stream { path: "/dev/null".into(), cause })?,
        };
        Ok([input, out, err])
    }

    fn empty_spools(&mut self) -> io::Result<()> {
        for spool in &mut self.spools {
            if spool.stream_position()? > 0 {
                spool.set_len(0)?;
                spool.rewind()?;
            }
        }
        Ok(())
    }

    /// The failure of the command at position `number`. What no redirection took goes into the
    /// attempt's directory; a full disk only leaves less to debug with.
    fn failure(&mut self, error: RunError, work: &Assignment, number: usize) -> Failure {
        for (spool, name) in self.spools.iter_mut().zip(STREAM_FILES) {
            let copy = |mut saved| spool.rewind().and_then(|()| io::copy(spool, &mut saved));
            let _ = File::create(work.directory.join(name)).and_then(copy);
            let _ = spool.seek(io::SeekFrom::End(0));
        }
        let redirected = work.attempt.commands.get(number).and_then(|it| it.streams[2].as_ref());
        let redirected =
            redirected.map(|path| work.directory.join(path)).filter(|path| path.is_file());
        let redirected = redirected.and_then(|path| File::open(path).ok());
        let mut tails = redirected.iter().chain(self.spools.iter().rev()).flat_map(files::tail);
        let log = tails.find(|text| !text.is_empty()).unwrap_or_default();
        Failure { command: number, log, ..error.into() }
    }
}

/// Starts a program under its observers. A bound copy that has just been written is busy for as
/// long as a child of another thread, which inherited the open file, has not executed.
fn start_observed(
    observation: &Observation,
    program: &Program,
    spawn: Spawn<'_>,
) -> io::Result<Child> {
    let mut program = program.clone();
    observation.adapt(&mut program);
    let deadline = Instant::now() + BUSY_PATIENCE;
    loop {
        match observation.start(0, &program, Environment::new(), spawn) {
            Err(error)
                if error.kind() == io::ErrorKind::ExecutableFileBusy
                    && Instant::now() < deadline =>
            {
                std::thread::sleep(Duration::from_millis(5));
            }
            started => return started,
        }
    }
}

/// Whether a command has succeeded, given how it ended unless it was stopped.
fn judge(work: &Assignment, exit: Option<Exit>) -> Result<(), RunError> {
    let peak = work.watched.peak();
    let was_killed = exit.is_some_and(|exit| exit.code() == 128 + libc::SIGKILL);
    if let Some(limit) = work.watched.limit
        && (peak > limit || (was_killed && peak as f64 >= NEARLY_FULL * limit as f64))
    {
        return Err(RunError::OutOfMemory { limit, peak });
    }
    match exit.ok_or(RunError::Stopped)? {
        Exit::Code(0) => Ok(()),
        Exit::Code(code) if work.directory.join(SETUP_FAILED_FILE).exists() => {
            Err(RunError::Setup(code))
        }
        Exit::Code(code) => Err(RunError::Status(code)),
        Exit::Signal(signal) => Err(RunError::Signal(signal)),
    }
}

/// The command `words`, within the attempt's container, as an MPI job, and after its setup, as far
/// as it has those. `hosts_program` is its program if the container does not provide that.
pub(crate) fn command_words(
    attempt: &Attempt,
    mut words: Vec<OsString>,
    hosts_program: Option<&PathBuf>,
    directory: &Path,
    regatta: &Path,
) -> Vec<OsString> {
    if let Some(image) = &attempt.software.container {
        let inputs = attempt.inputs.iter().filter(|input| input.path != *image);
        let visible = inputs.map(|input| &input.source).chain(hosts_program).map(PathBuf::as_path);
        let has_gpus = attempt.resources.gpus.is_some_and(|gpus| gpus > 0);
        words = software::in_container(image, directory, visible, has_gpus, words);
    }
    if let Some(ranks) = attempt.ranks {
        // Other tasks share the node, and each job would bind its ranks to the first cores.
        let mut launcher = vec![regatta.into()];
        launcher.extend(["run", "--oversubscribe", "--bind-to", "none", "-n"].map(OsString::from));
        launcher.push(ranks.to_string().into());
        launcher.extend(launcher_flags(attempt));
        if !attempt.hosts.is_empty() {
            launcher.extend(["--hosts".into(), attempt.hosts.join(",").into()]);
        }
        words.splice(0..0, launcher);
    }
    match &attempt.software.setup {
        Some(setup) => software::with_setup(setup, words),
        None => words,
    }
}
