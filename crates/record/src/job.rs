//! The section that `regatta run` writes: what became of each rank.

use serde::{Deserialize, Serialize};

use crate::section::Section;

/// The ranks of a run, and what they logged.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Job {
    /// The absolute path of each program.
    pub programs: Vec<String>,
    /// Each rank of the first job.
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
    /// Its number in the job.
    pub rank: u32,
    /// The node that it ran on.
    pub host: String,
    /// Its process there, or 0 if it never started.
    pub pid: u32,
    /// Its exit status, or 128 plus the signal that ended it. There is none if its end was never seen.
    pub exit_code: Option<i32>,
    /// The seconds from its start to its end.
    pub wall_s: f64,
    /// The seconds of processor time in its own code.
    pub user_s: f64,
    /// The seconds of processor time that the kernel spent for it.
    pub system_s: f64,
    /// The largest resident size of any one of its processes.
    pub peak_memory_bytes: u64,
    /// From `/proc/PID/io` at its exit: every descriptor counts, pipes and sockets too.
    pub proc_io: Option<ProcIo>,
}

/// The kernel's own I/O counters for a process and the descendants that it waited for.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ProcIo {
    /// The bytes that were read.
    pub read_bytes: u64,
    /// The bytes that were written.
    pub write_bytes: u64,
    /// The calls that read.
    pub read_calls: u64,
    /// The calls that wrote.
    pub write_calls: u64,
    /// The bytes that were sent to storage by any means, mapped files and io_uring included.
    #[serde(default)]
    pub stored_bytes: u64,
}

/// What a rank gave to `PMIx_Log`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogEntry {
    /// The rank that logged it.
    pub rank: u32,
    /// What it logged.
    pub text: String,
}
