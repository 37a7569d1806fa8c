//! The requests and events that the server holds on to.

use std::collections::BTreeSet;
use std::time::Duration;

use super::interface::{Collective, Connection, Data};
use super::peer::ReplyTo;
use crate::process::Proc;
use crate::status::Status;
use crate::structures::Event;

/// A `PMIx_Get` that cannot be answered yet.
pub(super) struct WaitingGet {
    pub(super) reply_to: ReplyTo,
    /// The name that it asked by, which for a member of a group is not that process's own.
    pub(super) alias: Proc,
    /// The process whose data is wanted.
    pub(super) owner: Proc,
    /// The key that is wanted. An empty one means all keys.
    pub(super) key: String,
    /// Whether the caller would rather fail than wait.
    pub(super) is_immediate: bool,
    pub(super) deadline: Option<Duration>,
}

/// This node's members of a collective, as they enter it.
pub(super) struct LocalMembers {
    pub(super) collective: Collective,
    /// All members in the order that the first of them gave, which numbers those of a group.
    pub(super) listed: Vec<Proc>,
    pub(super) missing: BTreeSet<Proc>,
    pub(super) arrived: Vec<(Proc, ReplyTo)>,
    /// Whether any of them wants everyone's committed data.
    pub(super) collects_data: bool,
    /// The values that they have given for a group.
    pub(super) data: Data,
    pub(super) deadline: Option<Duration>,
}

/// What becomes of the host's answer to a call.
pub(super) enum ReplyForm {
    /// Nobody waits for it.
    None,
    /// A PMIx client gets the status, and what the answer holds.
    Pmix(ReplyTo),
    /// A PMIx client gets the status, and the bare value of the first result.
    FirstValue(ReplyTo),
    /// A PMI client gets it.
    Pmi(ReplyTo),
    /// The members of a collective are let go.
    Release(LocalMembers),
}

/// A call that the host has not answered.
pub(super) struct PendingCall {
    pub(super) from: Proc,
    pub(super) reply: ReplyForm,
}

/// An event that is kept for the processes that register for it later.
pub(super) struct KeptEvent {
    pub(super) event: Event,
    /// Who may hear it. With none, everyone may.
    pub(super) audience: Option<Vec<Proc>>,
    pub(super) told: BTreeSet<Connection>,
}

impl KeptEvent {
    pub(super) fn concerns_only(&self, nspace: &str) -> bool {
        match &self.audience {
            Some(audience) => audience.iter().all(|proc| proc.nspace == nspace),
            None => self.event.source.nspace == nspace,
        }
    }
}

/// A process's promise to send heartbeats.
pub(super) struct HeartbeatMonitor {
    pub(super) proc: Proc,
    /// The name by which the process can cancel it.
    pub(super) id: String,
    pub(super) longest_silence: Duration,
    pub(super) deadline: Duration,
    /// The event to raise, if the application deals with the silence itself.
    pub(super) alert: Option<Status>,
}
