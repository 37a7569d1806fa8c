//! Which observers a run asks for.

use regatta_watch::Collector;
use serde::{Deserialize, Serialize};
use serde_json::json;

/// Which observers are wanted. It travels to every node.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Options {
    /// Whether to account for time and file I/O.
    pub report: bool,
    /// Whether to write a trace of MPI calls.
    pub trace: bool,
    /// Whether to sample stacks.
    pub profile: bool,
    /// Where to send MPI calls as spans.
    pub otlp: Option<Collector>,
    /// Whether to spare the programs their search for libraries and Python modules.
    pub bind: bool,
    /// Whether the job's software is served from each node, so that searching it costs no requests.
    pub is_preloaded: bool,
    /// Whether the user asked for a number of cores for each rank, so that unused ones are wasted.
    pub has_asked_for_cores: bool,
    /// Whether the workload is a task, whose flow reports on it.
    pub is_for_task: bool,
}

impl Options {
    /// What [`make`](crate::make) takes. It is empty if no observer is wanted.
    pub fn encode(&self) -> String {
        // A job's launcher preloads by itself, and a task's worker has to be told.
        let is_wanted =
            self.bind || self.needs_recorder() || (self.is_preloaded && self.is_for_task);
        if is_wanted { json!(self).to_string() } else { String::new() }
    }

    /// Reads what [`Self::encode`] gave.
    pub fn decode(encoded: &str) -> Self {
        serde_json::from_str(encoded).unwrap_or_default()
    }

    pub(crate) fn needs_recorder(&self) -> bool {
        self.report || self.profile || self.otlp.is_some() || self.trace
    }

    /// Whether to count I/O in the kernel where that is allowed. Opening the probe takes longer than
    /// many a task does.
    pub(crate) fn needs_probe(&self) -> bool {
        !self.is_for_task && (self.report || self.profile || self.otlp.is_some())
    }
}
