//! The things that a flow's record holds.

use serde::{Deserialize, Serialize};

use super::stamp::Stamp;
use crate::{RunId, Section};

/// The file in a run's folder that `-resume` reads.
pub const RESTART_LOG: &str = "restart.log";
/// Links a restart log to that of the run that resumed it.
pub const NEXT_LOG_EXTENSION: &str = "next";

/// A flow as a whole. Only app calls count as tasks.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Flow {
    /// The run that this one went on from.
    pub resumed: Option<RunId>,
    /// Tasks that ran and succeeded.
    pub done: u64,
    /// Tasks that failed for good.
    pub failed: u64,
    /// Attempts that followed a failed one.
    pub retried: u64,
    /// Tasks that an earlier run had done.
    pub skipped: u64,
    /// For a run that resumed another, why its tasks ran.
    #[serde(default)]
    pub reruns: Vec<Reruns>,
    /// The sites that it could use.
    pub sites: Vec<Site>,
    /// The first errors, as the user saw them.
    pub errors: Vec<String>,
    /// How much of the journal this snapshot already holds.
    pub journal_bytes: u64,
}

impl Section for Flow {
    const NAME: &'static str = "flow";
}

/// How many tasks of a resumed run ran for one reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reruns {
    /// Why they ran.
    pub reason: Reason,
    /// How many did.
    pub count: u64,
}

/// Why a resumed run did not skip a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reason {
    /// No earlier run finished it.
    New,
    /// The words of its command differ.
    Command,
    /// The task has other inputs, or one of them holds something else.
    Input,
    /// One of its outputs has been changed or removed.
    Output,
    /// Its executable, script or modules differ.
    Program,
    /// Its variables or its software differ.
    Environment,
    /// `-force` named its app, or that of a task that it depends on.
    Forced,
}

impl Reason {
    /// The word by which users know it.
    pub fn name(self) -> &'static str {
        match self {
            Self::New => "new",
            Self::Command => "command",
            Self::Input => "input",
            Self::Output => "output",
            Self::Program => "program",
            Self::Environment => "environment",
            Self::Forced => "forced",
        }
    }
}

impl Reruns {
    /// A list such as `2 new, 1 input`.
    pub fn describe(all: &[Reruns]) -> String {
        let counts: Vec<_> =
            all.iter().map(|it| format!("{} {}", it.count, it.reason.name())).collect();
        counts.join(", ")
    }
}

/// Files that were moved one way for an attempt.
#[derive(Clone, Copy, Debug, Default)]
pub struct Transfer {
    /// Their size.
    pub bytes: u64,
    /// How long they took.
    pub seconds: f64,
}

impl std::ops::AddAssign for Transfer {
    fn add_assign(&mut self, more: Self) {
        self.bytes += more.bytes;
        self.seconds += more.seconds;
    }
}

/// The moments in a pilot's life that have just become known, in seconds since the run began.
#[derive(Clone, Copy, Debug, Default)]
pub struct PilotTimes {
    /// When it was asked for.
    pub requested: Option<f64>,
    /// When it started, in seconds since the Unix epoch.
    pub started: Option<f64>,
    /// When it ended, likewise.
    pub ended: Option<f64>,
}

/// One of the sites of a flow.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Site {
    /// Its name in the configuration.
    pub name: String,
    /// Whether each task is a batch job of its own.
    pub submits_each_task: bool,
}

/// One task that succeeded.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Made {
    /// The app's name, or `copy` or `write`.
    pub procedure: String,
    /// `SCRIPT:LINE` of the call.
    pub place: String,
    /// Each input's name, and a short form of its value.
    pub arguments: Vec<(String, String)>,
    /// Its commands, as they could be typed into a shell.
    pub commands: Vec<String>,
    /// Its software, each part with its kind: `conda`, the `prefix` built from that, `container` or `setup`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub software: Vec<(String, String)>,
    /// The site where it ran. A copy or write has none.
    pub site: String,
    /// The host where it ran.
    pub host: String,
    /// When it started, in seconds since the Unix epoch.
    pub started: f64,
    /// When it ended, likewise.
    pub ended: f64,
    /// The files that it read.
    pub inputs: Vec<Stamp>,
    /// The files that it made.
    pub outputs: Vec<Stamp>,
    /// The paths of those that are unmapped. They are kept only for reruns, and are no results.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unmapped: Vec<String>,
}

/// One try at one task: a row of `flow_attempt`. Times are seconds since the run began.
#[derive(Clone, Debug, Default)]
pub struct Attempt {
    /// The number of its task within the run.
    pub task: u64,
    /// The app's name.
    pub app: String,
    /// The site that it was given to.
    pub site: String,
    /// The host where it started, if it did.
    pub host: String,
    /// The slot or pilot that ran it.
    pub worker: String,
    /// How it ended.
    pub outcome: Outcome,
    /// When it was given to the site.
    pub submitted: f64,
    /// When the site's queue accepted it.
    pub queued: Option<f64>,
    /// When it left the queue.
    pub started: Option<f64>,
    /// When its result was back.
    pub ended: f64,
    /// How long its commands ran.
    pub run_s: f64,
    /// The user and system time of all its processes.
    pub cpu_s: f64,
    /// Its `maxWallTime`.
    pub walltime_s: Option<f64>,
    /// What it read, through any descriptor.
    pub read_bytes: u64,
    /// What it wrote, likewise.
    pub write_bytes: u64,
    /// The files that were sent to its site.
    pub staged_in: Transfer,
    /// The files that were brought back.
    pub staged_out: Transfer,
    /// Why it failed, its command, and its last words.
    pub log: String,
    /// The most memory that all its processes held at once.
    pub peak_memory_bytes: u64,
    /// The cores that it asked for, over all its ranks.
    pub cores: Option<u32>,
    /// The memory that it asked for.
    pub memory_bytes: Option<u64>,
    /// The GPUs that it asked for.
    pub gpus: Option<u32>,
}

/// How an attempt ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Outcome {
    /// It succeeded.
    Done,
    /// The app failed.
    Failed,
    /// The site lost it.
    Lost,
    /// It ran past its walltime.
    Expired,
    /// It used more memory than it had asked for.
    OutOfMemory,
    /// A replica won, or the run ended first.
    #[default]
    Withdrawn,
}

impl Outcome {
    /// The word under which it is stored.
    pub fn name(self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::Failed => "failed",
            Self::Lost => "lost",
            Self::Expired => "expired",
            Self::OutOfMemory => "out-of-memory",
            Self::Withdrawn => "withdrawn",
        }
    }
}
