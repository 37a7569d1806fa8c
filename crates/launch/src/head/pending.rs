//! Requests that the head has begun to serve, and that wait for the nodes or for Slurm.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use regatta_batch::leases::Partition;
use regatta_pmix::engine::OutputRequest;
use regatta_pmix::{Proc, Query};

use super::interface::{Caller, ClientId};
use crate::message::{Order, Traffic};
use crate::tree::NodeId;

/// A `PMIx_Query_info`, with what had to be fetched for it.
pub(super) struct PendingQuery {
    pub(super) caller: Caller,
    pub(super) queries: Vec<Query>,
    /// Whether Slurm has been asked for its partitions, and has not answered.
    pub(super) awaits_partitions: bool,
    pub(super) partitions: Vec<Partition>,
    /// The nodes that have been asked for their traffic, and have not answered.
    pub(super) awaited_nodes: BTreeSet<NodeId>,
    pub(super) traffic: BTreeMap<NodeId, Traffic>,
}

/// A PMIx tool that is sent a copy of some ranks' output.
pub(super) struct OutputReader {
    /// The node whose PMIx server the tool is connected to.
    pub(super) node: NodeId,
    pub(super) tool: Proc,
    pub(super) request: OutputRequest,
}

/// A piece of a file that has been sent to every node.
pub(super) struct PieceUnderWay {
    /// The client that sent it, and waits.
    pub(super) client: ClientId,
    /// When it was sent, counted from the launcher's start.
    pub(super) sent_at: Duration,
    pub(super) awaited_nodes: BTreeSet<NodeId>,
    /// Whether all nodes that have answered have the whole file, or why one cannot take it.
    pub(super) outcome: Result<bool, String>,
}

/// The pieces of files that clients are sending to the nodes' caches, one at a time.
#[derive(Default)]
pub(super) struct Preloading {
    pub(super) queue: VecDeque<(ClientId, Order)>,
    pub(super) under_way: Option<PieceUnderWay>,
    pub(super) sent_bytes: u64,
    /// How long those bytes took.
    pub(super) sending_time: Duration,
}

impl Preloading {
    /// How many seconds it would take to bring so many bytes to every node.
    pub(super) fn seconds_for(&self, bytes: i64) -> f64 {
        // Until files have been sent, a short measurement of gigabit Ethernet is assumed.
        const ASSUMED_BYTES: f64 = 1e7;
        const ASSUMED_SECONDS: f64 = 0.1;
        let seconds = ASSUMED_SECONDS + self.sending_time.as_secs_f64();
        bytes as f64 * seconds / (ASSUMED_BYTES + self.sent_bytes as f64)
    }
}
