//! The processes of one job on this node.

use std::collections::BTreeMap;
use std::sync::Arc;

use regatta_host::Process;
use regatta_node::trees::Mark;
use regatta_node::{Child, Leftover, Observation};
use regatta_pmix::Rank;
use regatta_stacks::{Capturer, LocalRank};
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::watch;

use super::pipes::JobOutput;
use crate::message::RankEnd;
use crate::spec::Launch;
use crate::tree::NodeId;

/// A rank whose process has not been collected.
pub(super) struct RunningRank {
    pub(super) rank: Rank,
    pub(super) process: Child,
}

/// This node's share of a job, from the order to launch it until the order to forget it.
pub(super) struct LocalJob {
    pub(super) launch: Arc<Launch>,
    pub(super) output: JobOutput,
    /// The ranks that run, by pid.
    pub(super) running: BTreeMap<u32, RunningRank>,
    /// The pid of every rank that was started, which also names its process group.
    pub(super) pids: Vec<u32>,
    pub(super) ends: Vec<RankEnd>,
    /// Tells the readers of output to finish. Each holds a receiver, so it closes when all have.
    pub(super) closing: watch::Sender<bool>,
    /// Takes pieces of standard input for the ranks that read it.
    pub(super) stdin: Option<UnboundedSender<Vec<u8>>>,
    pub(super) observation: Observation,
    /// Reads the ranks' stacks.
    pub(super) capturer: Capturer,
    /// What is removed when the job is forgotten.
    pub(super) leftovers: Vec<Leftover>,
    /// The last signal that would have ended the ranks. Once there is one, no rank starts.
    pub(super) ending_signal: Option<i32>,
    /// Whether all its processes are gone.
    pub(super) is_finished: bool,
}

impl LocalJob {
    pub(super) fn new(launch: Arc<Launch>, output: JobOutput, leftovers: Vec<Leftover>) -> Self {
        Self {
            launch,
            output,
            running: BTreeMap::new(),
            pids: Vec::new(),
            ends: Vec::new(),
            closing: watch::Sender::new(false),
            stdin: None,
            observation: Observation::default(),
            capturer: Capturer::default(),
            leftovers,
            ending_signal: None,
            is_finished: false,
        }
    }

    /// Signals the process groups of some ranks, or with none of all.
    pub(super) fn signal(&self, ranks: &[Rank], signal: i32) {
        for RunningRank { rank, process } in self.running.values() {
            if ranks.is_empty() || ranks.contains(rank) {
                process.signal_group(signal);
            }
        }
    }

    /// Every rank that this node, `me`, was given, with its pid if it runs.
    pub(super) fn local_ranks(&self, me: NodeId) -> Vec<LocalRank> {
        let pids: BTreeMap<_, _> =
            self.running.iter().map(|(&pid, running)| (running.rank, pid)).collect();
        let ranks = self.launch.layout.ranks_on(me).into_iter();
        ranks.map(|rank| LocalRank { rank: rank.0, pid: pids.get(&rank).copied() }).collect()
    }

    /// Whether an orphan descends from this job, as far as that can be told.
    pub(super) fn is_ancestor_of(&self, orphan: &Process) -> bool {
        let mark = Mark { name: "PMIX_NAMESPACE", value: self.launch.nspace.clone() };
        self.pids.contains(&orphan.group) || mark.is_on(orphan)
    }
}
