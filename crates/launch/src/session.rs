//! What a client, such as `regatta run` or `regatta ps`, and the launcher say to each other.
//!
//! A *session* is a job that a client has submitted, together with all that this job spawns.

use std::time::Duration;

use regatta_batch::Host;
use regatta_batch::leases::NodeRequest;
use regatta_pmix::Rank;
use regatta_stacks::{Occasion, Stacks};
use serde::{Deserialize, Serialize};

pub use crate::message::RankEnd;
use crate::message::{FilePiece, Stream};
use crate::spec::{JobId, JobSpec, Preloaded};
use crate::tree::NodeId;

/// What a client asks of the launcher.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Names the client's run, so that it is listed while its job is being prepared.
    Announce(String),
    /// Starts the client's session.
    Submit(Box<JobSpec>),
    /// Answers [`Notice::StdinWanted`]. It is empty at the end of the input.
    Stdin(Vec<u8>),
    /// The client has written so many bytes of output, so the node may send more.
    Drained(Origin, u32),
    /// Signals every rank of a run.
    Signal {
        /// The run's id. With none, the client's own is meant.
        run: Option<String>,
        /// The signal's number.
        signal: i32,
    },
    /// Gives a run notice, waits for its checkpoint, and ends it.
    Preempt {
        /// The run's id.
        run: String,
        /// How long its ranks get to acknowledge the notice.
        grace: Duration,
    },
    /// Lets the client's ranks go on, which have waited for a debugger.
    ReleaseHeldRanks,
    /// Asks for [`Notice::Status`].
    Status,
    /// Captures the stacks of a run's ranks.
    Stacks {
        /// The run's id.
        run: String,
        /// Why. Unless it is `Asked`, the stacks go to the run's own client only.
        occasion: Occasion,
    },
    /// Asks for [`Notice::Done`] once every agent runs.
    AwaitAgents,
    /// Sends a piece of a file to every node's cache, and asks for [`Notice::Cached`].
    Cache(FilePiece),
    /// Asks for [`Notice::Cached`], which says whether every node could serve trees at these paths.
    CheckNodes(Vec<std::ffi::OsString>),
    /// Answers [`Notice::FilesWanted`] with the files, or with why they could not be sent.
    FilesSent(Result<Vec<Preloaded>, String>),
    /// Copies an entry of a pool's log to the log of each of its runs.
    ShareLogEntry(String),
    /// Adds nodes that the remote shell reaches.
    Adopt(Vec<Host>),
    /// Adds nodes from Slurm.
    Acquire(NodeRequest),
    /// Removes idle nodes.
    Shrink {
        /// The nodes to remove.
        named: Vec<String>,
        /// With no names, how many of the newest to remove.
        count: u32,
    },
    /// Ends a pool and its jobs.
    Stop,
}

/// The job and node that output came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Origin {
    pub(crate) job: JobId,
    pub(crate) node: NodeId,
}

/// One output stream of one rank of a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Source {
    /// The job's number in its session: 1 for the first, and higher for those that are spawned.
    pub(crate) job_number: u32,
    pub(crate) rank: Rank,
    pub(crate) stream: Stream,
}

/// What the launcher tells a client.
#[derive(Debug, Serialize, Deserialize)]
pub enum Notice {
    /// Every rank of the session's first job has a process.
    Started(Vec<RankStatus>),
    /// What a rank has printed. It is empty when the stream has ended.
    Output(Origin, Source, Vec<u8>),
    /// A piece of the file with this name, which an observer left. An empty piece ends it.
    File(Origin, String, Vec<u8>),
    /// The ranks are ready for the next piece of standard input.
    StdinWanted,
    /// The job asks for these files to be brought to its nodes.
    FilesWanted(Vec<String>),
    /// A line that the user has asked to see.
    Remark(String),
    /// Something is amiss, but the job goes on.
    Warning(String),
    /// What an observer has seen so far, as JSON.
    Progress(String),
    /// What a rank has given to `PMIx_Log`, for the record.
    RankLog {
        /// The rank.
        rank: Rank,
        /// Its text.
        text: String,
        /// The stream on which the text should be shown too.
        stream: Option<Stream>,
    },
    /// An entry of the log of the pool that runs the session.
    LogEntry(String),
    /// The session is over.
    Ended(Outcome),
    /// Answers [`Request::Status`].
    Status(Status),
    /// The call stacks of a job's ranks.
    Stacks(Box<Stacks>),
    /// Whether every node now has the whole file, or why one cannot take it.
    Cached(Result<bool, String>),
    /// The end of any other request, with a line for the user.
    Done(Result<String, String>),
}

/// How a session ended.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    /// The exit status of the run.
    pub code: i32,
    /// What went wrong first, as a line for the user.
    pub failure: Option<String>,
    /// The rank of its first job that failed first.
    pub first_failed: Option<Rank>,
    /// The ranks of its first job.
    pub ranks: Vec<RankStatus>,
    /// The paths of the programs that its ranks executed.
    pub programs: Vec<String>,
    /// What the observers of every node and job gave, as JSON.
    pub observed: Vec<String>,
}

impl Outcome {
    /// The outcome of a session that failed before it had ranks.
    pub fn failed(code: i32, failure: impl Into<String>) -> Self {
        Self { code, failure: Some(failure.into()), ..Self::default() }
    }
}

/// Where a rank runs, and how far it has come.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RankStatus {
    /// Its number.
    pub rank: Rank,
    /// The position in the job of the program that it runs.
    pub app: usize,
    /// Its node.
    pub host: String,
    /// Its process id there, once it has started.
    pub pid: Option<u32>,
    /// How it ended, once it has.
    pub end: Option<RankEnd>,
}

/// What a launcher is doing.
#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    /// The nodes whose agents run.
    pub nodes: Vec<NodeStatus>,
    /// The nodes whose agents are awaited.
    pub starting_nodes: Vec<String>,
    /// The jobs that have been placed.
    pub jobs: Vec<JobStatus>,
    /// The ids of the runs that wait for agents, or are sending files.
    pub starting_runs: Vec<String>,
    /// The ids of the runs that wait for free slots.
    pub queued_runs: Vec<String>,
}

/// How full a node is.
#[derive(Debug, Serialize, Deserialize)]
pub struct NodeStatus {
    /// Its name.
    pub host: String,
    /// How many ranks it takes.
    pub slots: u32,
    /// How many run on it.
    pub busy: u32,
}

/// A job that has been placed and has not ended.
#[derive(Debug, Serialize, Deserialize)]
pub struct JobStatus {
    /// The id of its run.
    pub run: String,
    /// Its name in PMIx.
    pub nspace: String,
    /// The command line of its first program.
    pub command: String,
    /// Whether it has said that it may be preempted.
    pub preemptible: bool,
    /// Its ranks, in order.
    pub ranks: Vec<RankStatus>,
}
