//! What the server and its *host*, the program that starts the ranks, say to each other.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::process::{Proc, Rank};
use crate::structures::{Allocation, App, Event, Published, Query};
use crate::value::Info;

/// The directive of a spawn that holds the keys and values which the new job can get by PMI.
pub const PMI_VALUES: &str = "regatta.pmi.values";

/// One connection to the server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Connection(pub(super) u64);

/// Names a call on the host until it is answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CallId(pub(super) u64);

/// What each of some processes has committed.
pub type Data = BTreeMap<Proc, Vec<Info>>;

/// Tells what a job looks like. It is asked only when a client needs to know.
pub trait Describe: Send + Sync {
    /// The values of the job, of its programs and of this node, or with `every_node` of them all.
    fn job(&self, every_node: bool) -> Vec<Info>;

    /// The values of one rank.
    fn rank(&self, rank: Rank) -> Vec<Info>;

    /// A value that ranks can get by PMI without any of them having put it.
    fn pmi_value(&self, _key: &str) -> Option<String> {
        None
    }
}

/// A job as the host makes it known.
pub struct JobRegistration {
    /// Its namespace.
    pub nspace: String,
    /// How many ranks it has on all nodes.
    pub size: u32,
    /// Its ranks on this node.
    pub local: Vec<Rank>,
    /// What its ranks are told of it.
    pub description: Arc<dyn Describe>,
}

/// What the host must do or may want to know.
#[derive(Debug)]
pub enum Output {
    /// Write these bytes to a connection.
    Send(Connection, Vec<u8>),
    /// Close a connection.
    Close(Connection),
    /// Carry out a process's request, and give the outcome to `Engine::answer`.
    Call(CallId, Proc, Request),
    /// A rank has initialised.
    Joined(Proc),
    /// A rank has new data for other nodes, which `Engine::exports` gives.
    Committed(Proc),
    /// Someone waits for this remote rank's data. Give it to `Engine::learn`.
    Wanted(Proc),
    /// A rank missed its heartbeats, and wants no event but to be ended.
    Silent(Proc),
}

/// What a collective does.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum CollectiveKind {
    /// `PMIx_Fence`.
    Fence,
    /// The fence of PMI-1 and PMI-2.
    Barrier,
    /// `PMIx_Connect`.
    Connect,
    /// `PMIx_Disconnect`.
    Disconnect,
    /// Forms the group with this name.
    Construct(String),
    /// Dissolves the group with this name.
    Destruct(String),
}

/// An operation that several processes enter, and leave together. They name it alike, however they
/// listed each other.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Collective {
    /// What it does.
    pub kind: CollectiveKind,
    /// The processes, sorted, with a wildcard for each job that takes part whole.
    pub members: Vec<Proc>,
}

impl Collective {
    /// Whether some member is, or is part of, `proc`.
    pub fn involves(&self, proc: &Proc) -> bool {
        self.members.iter().any(|member| member.covers(proc) || proc.covers(member))
    }
}

/// A set of a process's standard streams.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Channels(pub(super) u16);

impl Channels {
    /// Standard output.
    pub const STDOUT: Self = Self(2);
    /// Standard error.
    pub const STDERR: Self = Self(4);

    /// Whether all of `other` are in the set.
    pub fn includes(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

/// A tool's wish for some processes' output.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OutputRequest {
    /// The processes.
    pub sources: Vec<Proc>,
    /// Their streams that are wanted.
    pub channels: Channels,
    /// The number by which the tool knows the function that should get the output.
    pub handler: u64,
}

/// A piece of a process's output, on its way to a tool.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ForwardedOutput {
    /// The tool.
    pub tool: Proc,
    /// As in the tool's [`OutputRequest`].
    pub handler: u64,
    /// The process that printed it.
    pub source: Proc,
    /// The stream that it was printed to.
    pub channel: Channels,
    /// The output. No bytes means that the stream has ended.
    pub bytes: Vec<u8>,
}

/// What a process asks for that only the host can do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// End the caller's job.
    Abort {
        /// The job's exit status.
        status: i32,
        /// What the user should be told.
        message: String,
    },
    /// Every member on this node has arrived, and brings this data for the other nodes.
    Collective(Collective, Data),
    /// Store data, which comes mixed with its directives.
    Publish(Vec<Info>),
    /// Find published data.
    Lookup {
        /// Its keys.
        keys: Vec<String>,
        /// Whether and how long to wait for it.
        directives: Vec<Info>,
    },
    /// Withdraw the caller's published data.
    Unpublish {
        /// Its keys. With none, all of it is meant.
        keys: Vec<String>,
    },
    /// Start a job.
    Spawn {
        /// The attributes of the whole job.
        directives: Vec<Info>,
        /// Its programs.
        apps: Vec<App>,
    },
    /// Give an event to the processes in its range.
    Notify(Event),
    /// Answer questions.
    Query(Vec<Query>),
    /// Log some texts.
    Log {
        /// Each text, under the key of the channel that it should go to.
        entries: Vec<Info>,
        /// How to log them.
        directives: Vec<Info>,
    },
    /// Change the job's allocation.
    Allocate(Allocation, Vec<Info>),
    /// Signal or otherwise control processes.
    Control {
        /// The processes. With none, the caller's job is meant.
        targets: Vec<Proc>,
        /// What to do with them.
        directives: Vec<Info>,
    },
    /// Send the caller a copy of some output from now on.
    PullOutput(OutputRequest),
    /// Send the caller such output no longer.
    StopOutput {
        /// As in its [`OutputRequest`].
        handler: u64,
    },
    /// Write to some processes' standard input.
    PushInput {
        /// The processes.
        targets: Vec<Proc>,
        /// The input. No bytes means that it has ended.
        bytes: Vec<u8>,
    },
}

/// The outcome of a [`Request`] that has succeeded.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Answer {
    /// There is nothing more to say.
    Done,
    /// The results of a query or its like.
    Infos(Vec<Info>),
    /// The published data that was looked up.
    Found(Vec<Published>),
    /// The new job's namespace, which the host has registered.
    Spawned(String),
    /// The number by which a request for output can be withdrawn.
    OutputHandler(u64),
    /// A collective is complete on all nodes.
    Released {
        /// What all its members brought.
        data: Arc<Data>,
        /// If it formed a group, a number that no other group has.
        context_id: u64,
    },
}
