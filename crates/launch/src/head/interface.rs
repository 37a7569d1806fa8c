//! What the head is told has happened, and what it wants done.

use std::sync::Arc;
use std::time::Duration;

use regatta_batch::Starter;
use regatta_batch::hostlist::HostList;
use regatta_batch::leases::{Lease, NodeRequest, Partition};
use regatta_pmix::engine::{Answer, CallId, Collective};
use regatta_pmix::{Proc, Status};

use crate::message::{Order, Report};
use crate::placement::NodeSummary;
use crate::session::{Notice, Request};
use crate::tree::NodeId;

/// A command that is connected to the launcher, such as `regatta run` or `regatta ps`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ClientId(pub(crate) u64);

impl ClientId {
    /// The command that started the launcher.
    pub(crate) const OWNER: Self = Self(0);
}

/// Something that the head is told has happened.
pub(crate) enum Input {
    /// The agents of these nodes run.
    Ready(Vec<(NodeId, NodeSummary)>),
    /// A node's agent has something to tell.
    Report(NodeId, Report),
    /// A PMIx group was constructed or destructed.
    GroupChanged(Collective),
    Request(ClientId, Request),
    /// A client's connection has closed.
    Left(ClientId),
    /// Slurm has answered a [`BatchSystemCall`].
    BatchSystemAnswered(Requester, Result<Granted, regatta_batch::Error>),
    /// The launcher itself got a signal.
    Signal(i32),
}

/// Something for the root agent to do.
pub(crate) enum Directive {
    /// Gives an order to every agent.
    Broadcast(Order),
    /// Gives an order to one agent.
    To(NodeId, Order),
    Tell(ClientId, Notice),
    AskBatchSystem(BatchSystemCall),
    /// Writes a line, with this priority, to the system's log.
    Syslog(i32, String),
    /// Adds an agent's entry to the launcher's log.
    Log(String),
    /// Starts agents on new nodes, as children of the root. `hosts` names all nodes, old and new.
    Adopt {
        nodes: Vec<NodeId>,
        hosts: Arc<HostList>,
        starter: Starter,
    },
}

/// What is asked of Slurm. Except for a release, the outcome comes back as
/// [`Input::BatchSystemAnswered`].
#[derive(Debug)]
pub(crate) enum BatchSystemCall {
    /// Asks for a new batch job that holds more nodes.
    Acquire(Requester, NodeRequest),
    /// Adds time to the batch job with this id.
    Prolong(Requester, String, Duration),
    ListPartitions(Requester),
    /// Cancels the batch job with this id, which held nodes for us.
    Release(String),
}

/// What Slurm has given.
pub(crate) enum Granted {
    /// A new batch job, which holds more nodes.
    Nodes(Lease),
    /// The batch job has been given more time.
    Time,
    /// The list that [`BatchSystemCall::ListPartitions`] asked for.
    Partitions(Vec<Partition>),
}

/// A rank or tool that waits for the answer to a PMIx request.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Caller {
    /// The node whose PMIx server it is connected to.
    pub(super) node: NodeId,
    pub(super) call: CallId,
    pub(super) proc: Proc,
}

/// Whoever has asked for more nodes or time.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Requester {
    Client(ClientId),
    Process(Caller),
}

/// Whether an accepted PMIx request is answered at once or later.
pub(super) enum Reply {
    Now(Answer),
    /// Whoever serves it answers later.
    Later,
}

/// The result of serving a PMIx request.
pub(super) type Served = Result<Reply, Status>;

/// Success, with nothing more to say.
pub(super) const DONE: Served = Ok(Reply::Now(Answer::Done));
