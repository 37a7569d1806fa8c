//! The structures of the PMIx Standard.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Info, Infos, Value, keys};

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

/// Something that happened, and that processes may register for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// What happened. An application's own codes are below -3000 or positive.
    pub code: crate::Status,
    /// Who says so.
    pub source: Proc,
    /// Who may hear it.
    pub range: Range,
    /// Its payload.
    pub infos: Vec<Info>,
}

impl Event {
    /// The processes that its range names; none if the range is not a matter of names.
    pub fn audience(&self) -> Option<Vec<Proc>> {
        match self.range {
            Range::ResourceManager | Range::Process => Some(Vec::new()),
            Range::Namespace => Some(vec![Proc::all(&*self.source.nspace)]),
            Range::Custom => Some(
                self.infos.value(keys::EVENT_CUSTOM_RANGE).map(Value::as_procs).unwrap_or_default(),
            ),
            Range::Undefined | Range::Local | Range::Session | Range::Global => None,
        }
    }
}

/// One program of a job to spawn.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct App {
    /// The program.
    pub command: String,
    /// Its arguments, beginning with its own name.
    pub argv: Vec<String>,
    /// Additions to its environment, as `NAME=value`.
    pub env: Vec<String>,
    /// Its working directory; empty for that of its parent.
    pub cwd: String,
    /// How many copies to start.
    pub count: u32,
    /// Directives for this program alone.
    pub infos: Vec<Info>,
}

/// A question to the resource manager.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Query {
    /// What is asked.
    pub keys: Vec<String>,
    /// What it is asked about.
    pub qualifiers: Vec<Info>,
}

/// A value found by a look-up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Published {
    /// Who published it.
    pub owner: Proc,
    /// Its key and value.
    pub info: Info,
}

/// What a job asks of the scheduler.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Allocation {
    /// Further resources, apart from those it has.
    New = 1,
    /// More nodes or time.
    Extend,
    /// To give nodes back, or with [`ALLOC_LEND`](crate::keys::ALLOC_LEND) to lend them.
    Release,
    /// To reclaim lent nodes.
    Reacquire,
}
