//! What the head remembers of a job, from its launch to its end.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use regatta_node::signals;
use regatta_pmix::{Rank, Status};

use super::interface::Caller;
use super::session::SessionId;
use crate::message::{RankEnd, RankFailure};
use crate::session::{JobStatus, RankStatus};
use crate::spec::Launch;
use crate::tree::NodeId;

/// A job that has been placed and has not ended.
pub(super) struct TrackedJob {
    pub(super) launch: Arc<Launch>,
    pub(super) session: SessionId,
    /// The job's number in its session: 1 for the first, and higher for those that are spawned.
    pub(super) number: u32,
    /// The nodes that have not yet started their ranks.
    pub(super) unstarted: BTreeSet<NodeId>,
    /// When the user is told which nodes those are, unless that has been done.
    pub(super) slow_start_due: Option<Duration>,
    /// The nodes on which it has not ended.
    pub(super) unfinished: BTreeSet<NodeId>,
    /// The process ids of each node's ranks, in the order of the ranks.
    pub(super) pids: BTreeMap<NodeId, Vec<u32>>,
    pub(super) ends: BTreeMap<Rank, RankEnd>,
    /// How the first of its ranks to fail did so, or success.
    pub(super) pmix_status: Status,
    /// The process that has spawned it, while that waits for it to start.
    pub(super) spawner: Option<Caller>,
    /// Whether it was spawned and could not start, which concerns its spawner alone.
    pub(super) spawn_failed: bool,
    /// Whether its parent wants an event when it ends.
    pub(super) notifies_parent: bool,
    /// Whether any rank has initialised MPI or PMIx.
    pub(super) is_initialized: bool,
    /// The first rank that has left without doing so.
    pub(super) left_uninitialized: Option<Rank>,
    /// The nodes whose ranks still read standard input.
    pub(super) stdin_readers: BTreeSet<NodeId>,
    /// How many pieces of input are on their way to those nodes' ranks.
    pub(super) stdin_pieces_under_way: usize,
    pub(super) preemptible: bool,
    /// The signal by which it wants to be asked for a checkpoint.
    pub(super) checkpoint_signal: Option<i32>,
}

impl TrackedJob {
    pub(super) fn new(launch: Arc<Launch>, session: SessionId, number: u32) -> Self {
        let nodes = BTreeSet::from_iter(launch.layout.nodes());
        Self {
            launch,
            session,
            number,
            unstarted: nodes.clone(),
            slow_start_due: None,
            unfinished: nodes,
            pids: BTreeMap::new(),
            ends: BTreeMap::new(),
            pmix_status: Status::SUCCESS,
            spawner: None,
            spawn_failed: false,
            notifies_parent: false,
            is_initialized: false,
            left_uninitialized: None,
            stdin_readers: BTreeSet::new(),
            stdin_pieces_under_way: 0,
            preemptible: false,
            checkpoint_signal: None,
        }
    }

    pub(super) fn ranks(&self) -> Vec<RankStatus> {
        let mut ranks = Vec::new();
        for node in self.launch.layout.nodes() {
            let host = self.launch.host(node);
            for (position, rank) in self.launch.layout.ranks_on(node).into_iter().enumerate() {
                let pid = self.pids.get(&node).and_then(|pids| pids.get(position)).copied();
                let end = self.ends.get(&rank).cloned();
                ranks.push(RankStatus {
                    rank,
                    app: self.launch.app_of(rank),
                    host: host.clone(),
                    pid,
                    end,
                });
            }
        }
        ranks.sort_by_key(|status| status.rank);
        ranks
    }

    pub(super) fn status(&self) -> JobStatus {
        JobStatus {
            run: self.launch.spec.run.clone(),
            nspace: self.launch.nspace.clone(),
            command: self.launch.command_line(0),
            preemptible: self.preemptible,
            ranks: self.ranks(),
        }
    }

    /// The line that tells the user of a failed rank.
    pub(super) fn describe_failure(&self, rank: Rank, failure: &RankFailure) -> String {
        let what = match failure {
            RankFailure::NotStarted { reason, .. } => format!("could not start: {reason}"),
            RankFailure::Exited { code, .. } => format!("exited with status {code}"),
            RankFailure::Signalled(signal) => format!("was ended by {}", signals::name(*signal)),
            // Open MPI says `N/A` when it has no message.
            RankFailure::Aborted { code, message } => match message.trim() {
                "" | "N/A" => format!("aborted the job with status {code}"),
                message => format!("aborted the job with status {code}: {message}"),
            },
            RankFailure::Unfinalized => {
                "exited without calling MPI_Finalize (or PMIx_Finalize)".into()
            }
            RankFailure::Uninitialized => {
                "exited without calling MPI_Init, which other ranks did".into()
            }
            RankFailure::Silent => "stopped sending its heartbeats".into(),
        };
        let host = self.launch.layout.node_of(rank).map(|node| self.launch.host(node));
        let host = host.unwrap_or_default();
        match self.number {
            1 => format!("rank {rank} on {host} {what}"),
            number => format!("rank {rank} of spawned job {number} on {host} {what}"),
        }
    }
}

impl RankFailure {
    /// The exit status that the run gets for it.
    pub(super) fn exit_status(&self) -> i32 {
        match *self {
            Self::NotStarted { code, .. } | Self::Exited { code, .. } => code,
            Self::Signalled(signal) => 128 + signal,
            // A status such as 256 must not wrap round to success.
            Self::Aborted { code, .. } if code != 0 && code & 0xff == 0 => 1,
            Self::Aborted { code, .. } => code & 0xff,
            Self::Unfinalized | Self::Uninitialized | Self::Silent => 1,
        }
    }

    /// The status that PMIx gives a job for it.
    pub(super) fn job_status(&self) -> Status {
        match self {
            Self::NotStarted { .. } => Status::JOB_FAILED_TO_LAUNCH,
            Self::Exited { .. } => Status::JOB_NON_ZERO_TERM,
            Self::Signalled(_) => Status::JOB_ABORTED_BY_SIG,
            Self::Aborted { .. } => Status::JOB_ABORTED,
            Self::Unfinalized | Self::Uninitialized => Status::JOB_TERM_WO_SYNC,
            Self::Silent => Status::JOB_SENSOR_BOUND_EXCEEDED,
        }
    }
}
