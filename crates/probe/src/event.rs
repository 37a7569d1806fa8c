//! What a probe reports one by one.

use serde::{Deserialize, Serialize};

use crate::cgroups::Cgroup;
use crate::error::Error;
use crate::layout::{Owner, RawSample};

/// Something that happened in the kernel.
#[derive(Debug)]
pub enum Event {
    /// A cgroup was found or made under a watched root.
    CgroupMade(Cgroup),
    /// A cgroup is gone. Its last counts come with the next sweep.
    CgroupRemoved(Owner),
    /// A watched process was on a processor when the timer fired.
    Sample(Sample),
    /// A process of this account returned from an MPI function.
    Call(Owner, MpiCall),
    /// A process of this account could not be traced.
    Untraced(Owner, Error),
}

/// A stack that was on a processor.
#[derive(Clone, Debug)]
pub struct Sample {
    /// The process's cgroup, if cgroups are sampled.
    pub job: Option<Owner>,
    /// The process's account, if that wants samples.
    pub account: Option<Owner>,
    /// The process.
    pub pid: u32,
    /// Whether the kernel was working for it.
    pub in_kernel: bool,
    /// User-space addresses, innermost first.
    pub frames: Vec<u64>,
}

impl From<RawSample> for Sample {
    fn from(raw: RawSample) -> Self {
        Self {
            job: raw.job.if_any(),
            account: raw.account.if_any(),
            pid: raw.pid,
            in_kernel: raw.in_kernel != 0,
            frames: raw.frames.iter().take(raw.depth as usize).copied().collect(),
        }
    }
}

/// One call of an MPI function.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MpiCall {
    /// The caller's rank in `MPI_COMM_WORLD`.
    pub rank: Option<u32>,
    /// The function, such as `MPI_Send`.
    pub function: String,
    /// When it began, in nanoseconds of Unix time.
    pub started: u64,
    /// When it returned, likewise.
    pub ended: u64,
    /// The count that was passed times the size of its datatype, where that is known.
    pub bytes: Option<u64>,
    /// For MPI-IO, the name by which the file was opened.
    pub file: Option<String>,
}
