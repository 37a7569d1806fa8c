//! What agents say to each other.

use std::sync::Arc;
use std::time::Duration;

use regatta_batch::Starter;
use regatta_batch::hostlist::HostList;
pub(crate) use regatta_node::Exit;
use regatta_node::Usage;
use regatta_pmix::engine::{Answer, CallId, Collective, Data, Request};
use regatta_pmix::{Event, Proc, Rank, Status};
use regatta_stacks::Capture;
use serde::{Deserialize, Serialize};

use crate::spec::{Digest, JobId, Launch};
use crate::topology::Facts;
use crate::tree::{NodeId, Tree};

/// What crosses one link of the tree.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Message {
    /// Up, once: every agent of this branch runs.
    Ready(Vec<(NodeId, Facts)>),
    /// Down, to every agent.
    Broadcast(Arc<Order>),
    /// Along the path to one agent.
    To(NodeId, Arc<Order>),
    /// Up to the launcher, from this node.
    Report(NodeId, Report),
    /// Up: all members in this branch have entered a collective.
    Arrive(Collective, Data),
    /// Down the branches that arrived.
    Release(Arc<Release>),
    Ping,
}

/// The first message that an agent gets from its parent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Welcome {
    /// Names the tree, and begins the namespaces of its jobs.
    pub name: String,
    pub tree: Tree,
    pub hosts: Arc<HostList>,
    pub starter: Starter,
    /// The command that runs an agent, which must be at the same path on every node.
    pub command: Vec<String>,
    /// How long a neighbour may be silent before it counts as lost.
    pub patience: Duration,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Release {
    pub collective: Collective,
    pub data: Arc<Data>,
    pub context_id: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Order {
    Launch(Arc<Launch>),
    /// With no rank, to all of them.
    Signal {
        job: JobId,
        ranks: Vec<Rank>,
        signal: i32,
    },
    /// Ends a job at once, without waiting for its output to be read.
    Kill(JobId),
    /// Empty at the end of the input.
    Stdin {
        job: JobId,
        bytes: Vec<u8>,
    },
    /// This much of a node's output has been written.
    Credit {
        job: JobId,
        bytes: u32,
    },
    Forget(JobId),
    Answer(CallId, Result<Answer, Status>),
    /// An event, and who may hear it; none for everyone.
    Deliver(Event, Option<Vec<Proc>>),
    Gone(Proc),
    /// Asks for all that the node's ranks of a job commit, now and later.
    Subscribe {
        job: JobId,
        node: NodeId,
    },
    Learn(Data),
    ToolOutput {
        tool: Proc,
        source: Proc,
        stream: Stream,
        bytes: Vec<u8>,
    },
    Stock(Stock),
    /// Asks for [`Report::Stacks`]. If it `compares`, they tell what changed since the last that did.
    Stacks {
        job: JobId,
        look: LookId,
        compares: bool,
    },
    /// Asks for as much of that as has been gathered.
    StacksDue(LookId),
    /// Asks for [`Report::Traffic`].
    Meter,
    Exit,
}

/// Names one capture of a job's stacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct LookId(pub u32);

impl Order {
    /// The job whose processes it concerns.
    pub(crate) fn job(&self) -> Option<JobId> {
        match *self {
            Self::Signal { job, .. }
            | Self::Stdin { job, .. }
            | Self::Credit { job, .. }
            | Self::Stacks { job, .. }
            | Self::Kill(job)
            | Self::Forget(job) => Some(job),
            _ => None,
        }
    }
}

/// A piece of a file for the nodes' caches. With no bytes, it only asks who has the file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stock {
    pub digest: Digest,
    pub size: u64,
    pub offset: u64,
    pub bytes: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stream {
    Out,
    Err,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Report {
    Job(JobId, JobReport),
    Call(CallId, Proc, Request),
    /// The link to this child is gone, and with it all below.
    Lost(NodeId, String),
    /// Whether the node now has the whole file.
    Stocked(Result<bool, String>),
    /// The stacks of the ranks at and below this node, merged.
    Stacks(LookId, Capture),
    /// The bytes sent to and received from its parent.
    Traffic {
        sent: u64,
        received: u64,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum JobReport {
    /// The process ids of the node's ranks, and the paths of the programs that it resolved.
    Started {
        pids: Vec<u32>,
        programs: Vec<String>,
    },
    /// Empty when the rank's stream has ended.
    Output {
        rank: Rank,
        stream: Stream,
        bytes: Vec<u8>,
    },
    /// A piece of a file that an observer left. An empty piece ends it.
    File {
        name: String,
        bytes: Vec<u8>,
    },
    Remark(String),
    Warning(String),
    /// What an observer has seen so far, as JSON.
    Progress(String),
    StdinTaken {
        wants_more: bool,
    },
    /// The first of the node's ranks has initialised PMIx.
    Joined,
    /// The first of them has left without ever doing so.
    Bystander(Rank),
    Failed(Rank, Cause),
    /// All its ranks and their descendants are gone, and their output has been sent.
    Finished {
        ends: Vec<RankEnd>,
        observed: Vec<String>,
    },
}

/// Why a rank counts as failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Cause {
    NotStarted {
        code: i32,
        reason: String,
    },
    Exited {
        code: i32,
        finalized: bool,
    },
    Signalled(i32),
    Aborted {
        code: i32,
        message: String,
    },
    /// It left with status 0, but without finalising.
    Unfinalized,
    /// It left with status 0 without initialising, while others did.
    Uninitialized,
    Silent,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RankEnd {
    pub rank: Rank,
    pub exit: Exit,
    pub usage: Usage,
}
