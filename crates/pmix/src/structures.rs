//! The structures of the PMIx Standard that requests carry.

use serde::{Deserialize, Serialize};

use crate::keys;
use crate::process::{Proc, Range};
use crate::status::Status;
use crate::value::{Info, Infos, Value};

/// Something that happened, and that processes may register for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// What happened. An application's own codes are below -3000 or positive.
    pub code: Status,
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
