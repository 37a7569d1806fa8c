//! What a batch system says of its jobs and its partitions.

use std::fmt;
use std::time::Duration;

/// One of the user's jobs, as the system sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListedJob {
    /// The id that the system gave it. On another of Slurm's clusters it is `ID;CLUSTER`.
    pub id: String,
    /// The name that it was submitted under.
    pub name: String,
    /// Whether it goes on.
    pub state: State,
    /// Why it has not started, if it is queued and the system says.
    pub waits_for: Option<String>,
}

impl ListedJob {
    pub(super) fn new(id: &str, name: &str, state: State) -> Self {
        Self { id: id.into(), name: name.into(), state, waits_for: None }
    }
}

/// Whether a job goes on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    /// It is queued, running or being cleared away.
    Active,
    /// It will not go on.
    Ended(Ending),
}

/// Why a job will not go on. As text, it follows "the job".
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Its script ended, with any status.
    Exited,
    /// Someone cancelled it.
    Cancelled,
    /// It reached its time limit.
    TimedOut,
    /// One of its nodes failed.
    NodeFailure,
    /// It used more memory than it had asked for.
    OutOfMemory,
    /// It had to make room for another job.
    Preempted,
    /// It stays in the queue, for this reason, until someone acts.
    Held(String),
}

impl fmt::Display for Ending {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Exited => "ended",
            Self::Cancelled => "was cancelled",
            Self::TimedOut => "reached its walltime",
            Self::NodeFailure => "lost its node",
            Self::OutOfMemory => "ran out of memory",
            Self::Preempted => "was preempted",
            Self::Held(reason) => return write!(out, "was held ({reason})"),
        })
    }
}

/// A part of a system that jobs can be sent to: a partition, or a site of an HTCondor pool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Destination {
    /// Its name.
    pub name: String,
    /// Whether jobs go there unless they say otherwise.
    pub is_default: bool,
    /// How many nodes it has.
    pub nodes: u32,
    /// The cores of its smallest node.
    pub cores_per_node: u32,
    /// What each kind of its nodes has, where the system says.
    pub node_kinds: Vec<NodeKind>,
    /// The longest job that it takes, if there is a limit.
    pub max_walltime: Option<Duration>,
    /// The HTCondor expression that chooses it.
    pub requirements: Option<String>,
}

/// What some of the nodes of an [`Destination`] have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeKind {
    /// Their cores.
    pub cores: u32,
    /// Their bytes of memory, if the system knows.
    pub memory: Option<u64>,
    /// Their GPUs.
    pub gpus: u32,
}
