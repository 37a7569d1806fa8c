//! Names of processes, and of sets of them.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A process's number within its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Rank(pub u32);

impl Rank {
    /// Every rank of a job, or the job itself.
    pub const WILDCARD: Self = Self(u32::MAX - 1);
    /// No rank in particular.
    pub const UNDEFINED: Self = Self(u32::MAX);
}

impl fmt::Display for Rank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Names a process, or with [`Rank::WILDCARD`] a whole job.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Proc {
    /// The job's namespace.
    pub nspace: String,
    /// The rank within it.
    pub rank: Rank,
}

impl Proc {
    /// One process.
    pub fn new(nspace: impl Into<String>, rank: Rank) -> Self {
        Self { nspace: nspace.into(), rank }
    }

    /// All processes of a job.
    pub fn all(nspace: impl Into<String>) -> Self {
        Self::new(nspace, Rank::WILDCARD)
    }

    /// Whether this names `other`, itself or as part of its job.
    pub fn covers(&self, other: &Self) -> bool {
        self.nspace == other.nspace && (self.rank == Rank::WILDCARD || self.rank == other.rank)
    }
}

/// A row of a job's process table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProcInfo {
    /// The process.
    pub proc: Proc,
    /// Its node.
    pub host: String,
    /// Its program.
    pub executable: String,
    /// Its process id on that node.
    pub pid: u32,
    /// A `PMIX_PROC_STATE_*` number.
    pub state: u8,
}

/// Who may receive an event or look up published data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Range {
    /// Not stated.
    Undefined,
    /// Only the resource manager.
    ResourceManager,
    /// Processes on the same node.
    Local,
    /// Processes of the same job.
    Namespace,
    /// Processes of the jobs started together.
    Session,
    /// Every process.
    Global,
    /// The processes under [`EVENT_CUSTOM_RANGE`](crate::keys::EVENT_CUSTOM_RANGE).
    Custom,
    /// Only the process itself.
    Process,
}
