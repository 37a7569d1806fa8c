//! The section that `regatta run` writes: what became of each rank.

use serde::{Deserialize, Serialize};

use crate::Section;

/// The ranks of a run, and what they logged.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Job {
    /// The absolute path of each program.
    pub programs: Vec<String>,
    pub ranks: Vec<Rank>,
    /// `PMIx_Log` entries, in order of arrival.
    pub log: Vec<LogEntry>,
    /// Why the job ended early, as the user was told.
    pub failure: Option<String>,
}

impl Section for Job {
    const NAME: &'static str = "job";
}

/// One rank. Its times include the descendants that it waited for.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rank {
    pub rank: u32,
    pub host: String,
    pub pid: u32,
    /// 128 plus the signal if one ended it; none if its end was never seen.
    pub exit_code: Option<i32>,
    pub wall_s: f64,
    pub user_s: f64,
    pub system_s: f64,
    pub peak_memory_bytes: u64,
    /// From `/proc/PID/io` at its exit: every descriptor counts, pipes and sockets too.
    pub proc_io: Option<ProcIo>,
}

/// The kernel's own I/O counters for a process and the descendants that it waited for.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ProcIo {
    pub read_bytes: u64,
    pub write_bytes: u64,
    pub read_calls: u64,
    pub write_calls: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogEntry {
    pub rank: u32,
    pub text: String,
}
