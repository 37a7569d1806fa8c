//! What agents say to each other. An [`Order`] goes down from the launcher, and a [`Report`] goes
//! up.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use regatta_batch::Starter;
use regatta_batch::hostlist::HostList;
use regatta_node::{Exit, Usage};
use regatta_pmix::engine::{Answer, CallId, Collective, Data, ForwardedOutput, Request};
use regatta_pmix::{Event, Proc, Rank, Status};
use regatta_stacks::Capture;
use serde::{Deserialize, Serialize};

use crate::fabric::PortRange;
use crate::placement::NodeSummary;
use crate::spec::{Digest, JobId, Launch};
use crate::tree::{NodeId, Tree};

/// What crosses one link of the tree.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Message {
    /// Up, once: every agent of this branch runs.
    Ready(Vec<(NodeId, NodeSummary)>),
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
    /// To a neighbour: about the content of preloaded trees.
    Supply(regatta_preload::Message),
    /// Shows that the sender is alive.
    Ping,
}

/// What all agents of one launcher have in common. It is the first message that each gets.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TreeSettings {
    /// Names the tree, and begins the namespaces of its jobs.
    pub name: String,
    pub tree: Tree,
    /// The name of every node.
    pub hosts: Arc<HostList>,
    /// How an agent starts those below it.
    pub starter: Starter,
    /// The command that runs an agent, which must be at the same path on every node.
    pub agent_command: Vec<String>,
    /// How long a neighbour may be silent before it counts as lost.
    pub node_timeout: Duration,
    /// The only ports that agents may listen on.
    pub ports: Option<PortRange>,
}

/// The message that lets the members of a completed collective go on.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Release {
    pub collective: Collective,
    /// What all members brought.
    pub data: Arc<Data>,
    /// If the collective formed a group, a number that no other group has.
    pub context_id: u64,
}

/// What an agent is told to do.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Order {
    /// Learn of a job, and start its ranks on this node.
    Launch(Arc<Launch>),
    /// Signal these ranks, or with none all of them.
    Signal { job: JobId, ranks: Vec<Rank>, signal: i32 },
    /// End a job at once, without waiting for its output to be read.
    Kill(JobId),
    /// Pass on a piece of standard input. It is empty at the end of the input.
    Stdin { job: JobId, bytes: Vec<u8> },
    /// The console has written this many bytes of output, so the node may send as many more.
    Credit { job: JobId, bytes: u32 },
    /// Drop all that concerns a finished job.
    Forget(JobId),
    /// Complete a PMIx request of one of the node's processes.
    Answer(CallId, Result<Answer, Status>),
    /// Give an event to these processes, or with none to everyone.
    Deliver(Event, Option<Vec<Proc>>),
    /// Wait no longer for this process, which has died.
    Gone(Proc),
    /// Send `subscriber` all that the node's ranks of a job commit, now and later.
    Subscribe { job: JobId, subscriber: NodeId },
    /// Take the data of other nodes' ranks.
    Learn(Data),
    /// Show a rank's output to a tool that is connected to this node.
    ToolOutput(ForwardedOutput),
    /// Put a piece of a file in the node's cache, and answer with [`Report::Cached`].
    Cache(FilePiece),
    /// Answer with [`Report::Cached`] whether the node could serve trees at these paths.
    CheckNode(Vec<OsString>),
    /// Answer with [`Report::Stacks`]. A snapshot that `compares` tells what has changed since the
    /// last that did.
    Stacks { job: JobId, snapshot: SnapshotId, compares: bool },
    /// Answer with as many of those stacks as have been gathered.
    StacksDue(SnapshotId),
    /// Answer with [`Report::Traffic`].
    CountTraffic,
    /// End every process, and exit.
    Exit,
}

/// Names one *snapshot*, which is one capture of the stacks of all of a job's ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct SnapshotId(pub u32);

/// A piece of a file for the nodes' caches. With no bytes, it only asks who has the file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FilePiece {
    pub(crate) digest: Digest,
    /// The size of the whole file.
    pub(crate) size: u64,
    pub(crate) offset: u64,
    pub(crate) bytes: Vec<u8>,
}

/// One of a rank's two output streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stream {
    /// Standard output.
    Out,
    /// Standard error.
    Err,
}

/// The bytes that have crossed the link between an agent and its parent.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Traffic {
    pub sent: u64,
    pub received: u64,
}

/// What an agent tells the launcher.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Report {
    Job(JobId, JobReport),
    /// A process has made a PMIx request that only the launcher can serve.
    Call(CallId, Proc, Request),
    /// The link to this child is gone, and with it all below. The text says why.
    Lost(NodeId, String),
    /// Some of its children are slow to start. The text says which, and at what step.
    SlowStart(String),
    /// These children have not connected in the time that a start usually takes.
    Late(Vec<NodeId>),
    /// Whether the node now has the whole file, or why it cannot take it.
    Cached(Result<bool, String>),
    Traffic(Traffic),
    /// The stacks of the ranks at and below this node, merged.
    Stacks(SnapshotId, Capture),
    /// An entry of the agent's log.
    Logged(String),
}

/// What an agent tells the launcher about its share of one job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum JobReport {
    /// The process ids of the node's ranks, and the paths of the programs that it resolved.
    Started {
        pids: Vec<u32>,
        programs: Vec<String>,
    },
    /// Bytes that a rank has printed. No bytes means that its stream has ended.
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
    /// A line that the user has asked to see.
    Remark(String),
    Warning(String),
    /// What an observer has seen so far, as JSON.
    Progress(String),
    /// The last piece of input has been written to the ranks.
    StdinTaken {
        wants_more: bool,
    },
    /// The first of the node's ranks has initialised MPI or PMIx.
    Initialized,
    /// A rank has exited with status 0 without ever doing so.
    LeftUninitialized(Rank),
    Failed(Rank, RankFailure),
    /// All its ranks and their descendants are gone, and their output has been sent.
    Finished {
        ends: Vec<RankEnd>,
        observed: Vec<String>,
    },
}

/// Why a rank counts as failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum RankFailure {
    /// Its process could not be made. `code` is the status that a shell would give.
    NotStarted {
        code: i32,
        reason: String,
    },
    /// It exited with a status other than 0.
    Exited {
        code: i32,
        finalized: bool,
    },
    Signalled(i32),
    /// It called `MPI_Abort` or its like.
    Aborted {
        code: i32,
        message: String,
    },
    /// It left with status 0, but without finalising.
    Unfinalized,
    /// It left with status 0 without initialising, while others did.
    Uninitialized,
    /// It missed the heartbeats that it had promised.
    Silent,
}

/// How one rank's process ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RankEnd {
    /// The rank.
    pub rank: Rank,
    /// Its exit status, or the signal that ended it.
    pub exit: Exit,
    /// The time, memory and I/O that it used.
    pub usage: Usage,
}
