//! The interface between the engine and a place where tasks run.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, fs, io};

use regatta_record::flow::Stamp;
use regatta_stacks::Capture;
use regatta_swift::Digest;
pub use regatta_swift::{Command, Glob};
use serde::{Deserialize, Serialize};

use crate::files;
use crate::resources::{Resources, StatedResources};
use crate::software::Conda;

/// One try at one task on one site. Unique within a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AttemptId(pub u64);

impl fmt::Display for AttemptId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

/// Runs attempts. No method but `close` may block: a site works on threads of its own, and tells
/// the engine what happens through its [`Reporter`].
pub trait Site {
    /// How many attempts to give it at once when the configuration does not say.
    fn default_parallelism(&self) -> usize;

    /// Takes an attempt, for which it must report exactly one [`Event::Ended`].
    fn submit(&mut self, attempt: Attempt);

    /// Stops an attempt, queued or running. One that has already ended is ignored.
    fn cancel(&mut self, attempt: AttemptId);

    /// Asks for the call stacks of these running attempts. The site answers with [`Event::Stacks`].
    fn capture_stacks(&mut self, attempts: Vec<AttemptId>);

    /// Stops everything it still has and leaves nothing behind. Nobody listens to events any more.
    fn close(self: Box<Self>);
}

/// What a site is given when it is opened.
#[derive(Clone)]
pub struct Context {
    /// The run's id.
    pub run: String,
    /// The run that this one resumes, whose batch jobs may still be queued.
    pub resumed: Option<String>,

    /// A directory of this run's on the file system where the outputs go. It is removed at the end.
    pub output_root: PathBuf,
    /// The `regatta` binary.
    pub executable: PathBuf,
    /// Where its events go.
    pub reporter: Reporter,
}

/// Everything needed to run a task once. Paths are relative to the attempt's own, new directory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    /// Names it in events.
    pub id: AttemptId,
    /// The app's name in the script.
    pub app: String,
    /// Run in turn until one fails. Each `program` is already the site's executable.
    pub commands: Vec<Command>,
    /// Added to the site's environment.
    pub environment: Vec<(String, String)>,
    /// The files that it reads. No two have the same `path`.
    pub inputs: Vec<Input>,
    /// The files that it must have made when its commands end.
    pub outputs: Vec<String>,
    /// Patterns for outputs whose names are not known beforehand. When the commands have ended,
    /// each file in its directory that matches one is an output too.
    pub scans: Vec<Glob>,
    /// The expected upper bound. The engine cancels an attempt that runs for twice as long.
    pub walltime: Option<Duration>,
    /// How many MPI ranks each command has, if the app is an MPI program.
    pub ranks: Option<u32>,
    /// The cores, memory and GPUs that it asks for.
    pub resources: StatedResources,
    /// The software that its commands run with.
    pub software: Software,
    /// Where its ranks go, as `HOST:SLOTS`, once a batch job has been chosen for it.
    pub hosts: Vec<String>,
    /// The app's `options` and `profile` settings, such as `jobQueue`.
    pub options: BTreeMap<String, String>,
    /// The observers that watch it, as [`regatta_observe::Options::encode`] gives them.
    pub observers: String,
}

/// The software that an attempt's commands run with.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Software {
    /// The conda environment to activate.
    pub conda: Option<Conda>,
    /// The container's image, as Apptainer is to be given it in the attempt's directory.
    pub container: Option<String>,
    /// Lines of shell to run before each command.
    pub setup: Option<String>,
}

impl Software {
    /// Whether `program` is a name that the software, and not the host, has to find.
    pub fn provides(&self, program: &str) -> bool {
        let is_relative_path = program.contains('/') && !program.starts_with('/');
        match self.container {
            Some(_) => !is_relative_path,
            None => !program.contains('/') && (self.conda.is_some() || self.setup.is_some()),
        }
    }
}

/// A file that an attempt reads.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Input {
    /// Its absolute path on the engine's host. A URL has been downloaded by now.
    pub source: PathBuf,
    /// Where the commands expect it.
    pub path: String,
    /// Its size.
    pub bytes: u64,
    /// Changes when the file does, so it can name a copy in a site's cache.
    pub version: u64,
}

/// The [`Input::version`] of a file.
pub(crate) fn version_of(metadata: &fs::Metadata) -> u64 {
    let stamp = Stamp::of(String::new(), metadata);
    Digest::default().number(stamp.bytes).number(stamp.modified_ns as u64).short()
}

/// What a site reports. [`Event::Nodes`] comes first. Each attempt gets one [`Event::Ended`], and
/// before that an [`Event::Started`] if it gets to run. The other events are optional.
#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    /// The batch system or pool has accepted the attempt.
    Queued(AttemptId),
    /// Files were moved for an attempt.
    Staged {
        /// The attempt that they were for.
        attempt: AttemptId,
        /// Which way they went.
        direction: Direction,
        /// Their size.
        bytes: u64,
        /// How long that took.
        took: Duration,
    },
    /// An attempt has left the queue.
    Started {
        /// The attempt that has started.
        attempt: AttemptId,
        /// The host that runs it.
        host: String,
        /// The slot or pilot that runs it, for timelines.
        worker: String,
    },
    /// A command of an attempt that has observers has ended.
    Observed {
        /// The attempt that ran the command.
        attempt: AttemptId,
        /// What the observers saw, as [`regatta_observe::CommandResult::encode`] gives it.
        result: String,
    },
    /// The call stacks of some attempts. Where a [`Capture`] has a rank's number, this one has an
    /// attempt's id.
    Stacks(Capture),
    /// An attempt is over.
    Ended {
        /// The attempt that has ended.
        attempt: AttemptId,
        /// Where all of its outputs lie, or why there are none.
        result: Result<AttemptDirectory, Failure>,
        /// What it used.
        usage: Usage,
    },
    /// A pilot has changed state.
    Pilot {
        /// Its name, which is unique within the site.
        name: String,
        /// The cores that it holds.
        cores: u32,
        /// Its new state.
        state: PilotState,
    },
    /// What each kind of node of the site has. This is a site's first event.
    Nodes(Vec<Resources>),
    /// The site can now make use of this many attempts at once.
    Parallelism(usize),
    /// Something the user should know.
    Warning(String),
    /// The site cannot run anything more, for this reason. It must still end the attempts it has.
    Down(String),
}

impl Event {
    /// The end of an attempt that did not get to run, or of which nothing more is known.
    pub(crate) fn failed(attempt: AttemptId, kind: FailureKind, cause: impl Into<String>) -> Self {
        Self::Ended { attempt, result: Err(Failure::new(kind, cause)), usage: Usage::default() }
    }
}

/// Which way files went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Direction {
    /// To the site.
    In,
    /// From the site to the engine.
    Out,
}

/// The life of a pilot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PilotState {
    /// Asked for.
    Requested,
    /// Holding its cores.
    Started,
    /// Gone.
    Ended,
}

/// Why an attempt gave no outputs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    /// What sort of failure it is, which decides whether the task is tried again.
    pub kind: FailureKind,
    /// A clause that follows the app's name: "exited with status 3".
    pub cause: String,
    /// Whether the batch system ended it for running out of time.
    pub is_out_of_time: bool,
    /// The position in [`Attempt::commands`] of the command that failed.
    pub command: usize,
    /// The end of its standard error, or of its output if that is all there is.
    pub log: String,
    /// The attempt's directory, if it is still there for the engine to keep or remove.
    #[serde(skip)]
    pub directory: Option<PathBuf>,
    /// The last bytes of the files that took its standard output and error. A service or a worker
    /// sends these in place of `directory`, which the engine cannot take over.
    pub streams: Vec<SavedStream>,
}

/// What a failed command wrote to one of its streams.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedStream {
    /// The file that took it, within the attempt's directory.
    pub path: String,
    /// The end of that file.
    pub bytes: Vec<u8>,
}

/// The sort of a failure. It decides whether the task uses up a retry, and whether the failure
/// counts against the site.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FailureKind {
    /// The app failed, or was out of time. This uses up one of `executionRetries`.
    App,
    /// The app used more memory than it had asked for. It is tried again if it lists a larger size.
    Memory,
    /// The site lost it: a dead worker or node, a refused submission, a failed transfer. This is
    /// retried a few times whatever `executionRetries` says.
    Lost,
    /// [`Site::cancel`] stopped it.
    Cancelled,
}

impl Failure {
    /// A failure with no log.
    pub fn new(kind: FailureKind, cause: impl Into<String>) -> Self {
        Self {
            kind,
            cause: cause.into(),
            is_out_of_time: false,
            command: 0,
            log: String::new(),
            directory: None,
            streams: Vec::new(),
        }
    }
}

/// What an attempt's commands used, descendants included. Zero where it could not be counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// The seconds from the start of the first command to the end of the last.
    pub run_s: f64,
    /// The seconds of user and system time.
    pub cpu_s: f64,
    /// The most memory that its processes held at once.
    pub peak_memory_bytes: u64,
    /// What it read, through any descriptor.
    pub read_bytes: u64,
    /// What it wrote, through any descriptor.
    pub write_bytes: u64,
}

/// A directory on the engine's host that holds an attempt's outputs at their paths. The engine
/// moves them to their mapped names if it keeps this result. Dropping it removes the directory.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct AttemptDirectory {
    /// Never sent: the receiver decides where files go.
    #[serde(skip)]
    directory: PathBuf,
    /// The paths that the attempt's scans matched.
    pub found: Vec<String>,
    /// Leaves the directory in place, for `keepSiteDir`.
    #[serde(skip)]
    pub is_kept: bool,
}

impl AttemptDirectory {
    /// Makes the directory, and those above it.
    pub fn create(directory: PathBuf) -> io::Result<Self> {
        fs::create_dir_all(&directory)?;
        Ok(Self::at(directory))
    }

    /// Takes over a directory that exists.
    pub(crate) fn at(directory: PathBuf) -> Self {
        Self { directory, found: Vec::new(), is_kept: false }
    }

    /// Where it is.
    pub fn directory(&self) -> &Path {
        &self.directory
    }
}

impl Drop for AttemptDirectory {
    fn drop(&mut self) {
        // What cannot be removed now goes with the run's whole directory.
        if !self.is_kept && fs::remove_dir(&self.directory).is_err() {
            let _ = files::remove(&self.directory);
        }
    }
}

/// Carries a site's events to the engine, from any thread.
#[derive(Clone)]
pub struct Reporter(Arc<dyn Fn(Event) + Send + Sync>);

impl Reporter {
    /// A reporter that calls `deliver`, which must not block.
    pub fn new(deliver: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self(Arc::new(deliver))
    }

    /// Sends one event.
    pub fn report(&self, event: Event) {
        (self.0)(event);
    }
}
