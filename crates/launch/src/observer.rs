//! What watches a job on a node. The agent knows I/O accounting, tracing and profiling only so.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

/// One node's share of a job.
#[derive(Debug)]
pub struct NodeJob<'a> {
    /// The run that the job belongs to.
    pub run: &'a str,
    /// This node's name.
    pub host: &'a str,
    /// A private, node-local folder that is removed when the job ends.
    pub dir: &'a Path,
    /// The programs that start here, resolved against `PATH`.
    pub programs: &'a [PathBuf],
    /// The environment that the ranks would get without any observer.
    pub env: &'a [(OsString, OsString)],
    /// Whether the node has more ranks than processors.
    pub oversubscribed: bool,
}

/// What an observer needs from every rank it watches.
#[derive(Debug, Default)]
pub struct Setup {
    /// Variables to set. `LD_PRELOAD` and `LD_AUDIT` are joined with their present value.
    pub env: Vec<(OsString, OsString)>,
    /// A file to which each rank writes one byte, `0`, between its fork and its program.
    pub ticket: Option<OwnedFd>,
    /// Pairs of a program and the file to execute in its place, with `argv[0]` unchanged.
    pub replace: Vec<(PathBuf, PathBuf)>,
    /// What the user should know. An observer that cannot work says so here; the job still runs.
    pub warnings: Vec<String>,
}

/// Watches the ranks of one job on one node.
pub trait Observer: Send {
    /// Called once, before any rank starts.
    fn prepare(&mut self, job: &NodeJob<'_>) -> Setup;

    /// Called for each rank once its process exists.
    fn started(&mut self, _rank: u32, _pid: u32) {}

    /// Called when every rank and descendant is gone. The result travels to the launcher.
    fn finish(self: Box<Self>) -> serde_json::Value;
}

/// Makes a node's observers from the text that the launcher put in the job's specification.
pub type Observers = fn(&str) -> Vec<Box<dyn Observer>>;
