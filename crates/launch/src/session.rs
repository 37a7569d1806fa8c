//! What a client, such as `regatta run` or `regatta ps`, and the launcher say to each other.

use std::time::Duration;

use regatta_batch::{Host, leases::NodeRequest};
use regatta_pmix::Rank;
use regatta_stacks::{Occasion, Stacks};
use serde::{Deserialize, Serialize};

use crate::message::{RankEnd, Stock, Stream};
use crate::spec::{JobId, JobSpec, Preloaded};
use crate::tree::NodeId;

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Starts the client's session: a job, and those that it spawns.
    Submit(Box<JobSpec>),
    /// Answers [`Notice::StdinWanted`]. Empty at the end of the input.
    Stdin(Vec<u8>),
    /// Output that the client has written, so that the node may send more.
    Drained(Origin, u32),
    /// Signals a run, or with none the client's own.
    Signal {
        run: Option<String>,
        signal: i32,
    },
    Preempt {
        run: String,
        grace: Duration,
    },
    Status,
    /// Captures a run's stacks. Unless the occasion is `Asked`, they go to the run's own client only.
    Stacks {
        run: String,
        occasion: Occasion,
    },
    Stock(Stock),
    /// Answers [`Notice::FilesWanted`].
    FilesSent(Result<Vec<Preloaded>, String>),
    /// Adds nodes that the remote shell reaches.
    Adopt(Vec<Host>),
    /// Adds nodes from Slurm.
    Acquire(NodeRequest),
    /// Removes idle nodes: those named, or else this many of the newest.
    Shrink {
        named: Vec<String>,
        count: u32,
    },
    Stop,
}

/// The job and node that output came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Origin {
    pub job: JobId,
    pub node: NodeId,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Notice {
    /// `nth_job` is 1 for the session's first job. No bytes means that the stream has ended.
    Output {
        origin: Origin,
        nth_job: u32,
        rank: Rank,
        stream: Stream,
        bytes: Vec<u8>,
    },
    File {
        origin: Origin,
        name: String,
        bytes: Vec<u8>,
    },
    StdinWanted,
    /// The job asks for these files to be brought to its nodes.
    FilesWanted(Vec<String>),
    Remark(String),
    Warning(String),
    /// What an observer has seen so far, as JSON.
    Progress(String),
    /// A `PMIx_Log` entry for the record, and for a stream too if one is named.
    Log {
        rank: Rank,
        text: String,
        stream: Option<Stream>,
    },
    Ended(Outcome),
    Status(Status),
    /// Where a job's ranks are.
    Stacks(Box<Stacks>),
    /// Whether every node now has the whole file.
    Stocked(Result<bool, String>),
    /// The end of any other request, with a line for the user.
    Done(Result<String, String>),
}

/// How a session ended.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    pub code: i32,
    pub failure: Option<String>,
    /// The rank of its first job that failed first.
    pub first_failed: Option<Rank>,
    /// The ranks of its first job.
    pub ranks: Vec<RankStatus>,
    pub programs: Vec<String>,
    /// What the observers of every node and job gave, as JSON.
    pub observed: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RankStatus {
    pub rank: Rank,
    pub host: String,
    pub pid: Option<u32>,
    pub end: Option<RankEnd>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub nodes: Vec<NodeStatus>,
    pub jobs: Vec<JobStatus>,
    /// Jobs that wait for free slots.
    pub queued: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct NodeStatus {
    pub host: String,
    pub slots: u32,
    pub busy: u32,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct JobStatus {
    pub run: String,
    pub nspace: String,
    pub command: String,
    pub preemptible: bool,
    pub ranks: Vec<RankStatus>,
}
