//! What `regatta flow` records: its attempts, its sites' loads, and how each file was made.

mod catalogue;
mod provenance;
mod recorder;

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

pub use provenance::{
    Condition, Dependent, History, Origin, Step, dependents_of_site, runs_to_keep,
};
pub use recorder::Recorder;
use serde::{Deserialize, Serialize};

use crate::{RunId, Section};

/// The file in a run's folder that `-resume` reads.
pub const RESTART_LOG: &str = "restart.log";
/// Links a restart log to that of the run that resumed it.
pub const NEXT_LOG_EXTENSION: &str = "next";

/// A flow as a whole. Only app calls count as tasks.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Flow {
    pub resumed: Option<RunId>,
    pub done: u64,
    pub failed: u64,
    /// Attempts that followed a failed one.
    pub retried: u64,
    /// Already done before a resume.
    pub skipped: u64,
    pub sites: Vec<Site>,
    /// The first errors, as the user saw them.
    pub errors: Vec<String>,
    /// How much of the journal this snapshot already holds.
    pub journal_bytes: u64,
}

impl Section for Flow {
    const NAME: &'static str = "flow";
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Site {
    pub name: String,
    /// Whether each task is a batch job of its own.
    pub submits_each_task: bool,
}

/// A file as it was at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    /// Absolute, or a URL.
    pub path: String,
    pub bytes: u64,
    /// Nanoseconds since the Unix epoch.
    pub modified_ns: i64,
}

impl Stamp {
    pub fn of(path: String, metadata: &Metadata) -> Self {
        let modified_ns =
            metadata.mtime().saturating_mul(1_000_000_000).saturating_add(metadata.mtime_nsec());
        Self { path, bytes: metadata.len(), modified_ns }
    }
}

/// One task that succeeded.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Made {
    pub procedure: String,
    /// `SCRIPT:LINE` of the call.
    pub place: String,
    /// Each input's name, and a short form of its value.
    pub arguments: Vec<(String, String)>,
    /// As they could be typed into a shell.
    pub commands: Vec<String>,
    pub site: String,
    pub host: String,
    /// Seconds since the Unix epoch.
    pub started: f64,
    pub ended: f64,
    pub inputs: Vec<Stamp>,
    pub outputs: Vec<Stamp>,
}

/// A row of `flow_attempt`. Times are seconds since the run began.
#[derive(Clone, Debug, Default)]
pub struct Attempt {
    pub task: u64,
    pub app: String,
    pub site: String,
    pub host: String,
    pub worker: String,
    pub outcome: Outcome,
    pub submitted: f64,
    /// When the site's queue accepted it.
    pub queued: Option<f64>,
    pub started: Option<f64>,
    pub ended: f64,
    pub run_s: f64,
    pub cpu_s: f64,
    pub walltime_s: Option<f64>,
    pub read_bytes: u64,
    pub write_bytes: u64,
    /// Bytes and seconds of stage-in, then of stage-out.
    pub staged: [(u64, f64); 2],
    /// Why it failed, its command, and its last words.
    pub log: String,
}

/// Stored by name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Outcome {
    Done,
    Failed,
    /// The site lost it.
    Lost,
    /// It ran past its walltime.
    Expired,
    /// A replica won, or the run ended first.
    #[default]
    Withdrawn,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::Failed => "failed",
            Self::Lost => "lost",
            Self::Expired => "expired",
            Self::Withdrawn => "withdrawn",
        }
    }
}
