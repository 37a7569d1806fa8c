//! What an agent remembers of a job.

use std::collections::BTreeSet;
use std::sync::Arc;

use regatta_pmix::Rank;

use crate::spec::Launch;
use crate::tree::NodeId;

/// A job that an agent has been told of, whether or not it has ranks on the agent's node.
pub(super) struct KnownJob {
    pub(super) launch: Arc<Launch>,
    /// Its ranks on this node.
    pub(super) ranks: Vec<Rank>,
    /// This node and its children, where they lead to any of its ranks.
    pub(super) branches: BTreeSet<NodeId>,
    /// Its ranks on this node that have initialised MPI or PMIx.
    pub(super) initialized: BTreeSet<Rank>,
    /// Whether the launcher has been told of a rank that left without doing so.
    pub(super) has_reported_uninitialized: bool,
    /// The nodes that we have asked for their ranks' data. One request serves all ranks of both.
    pub(super) subscriptions: BTreeSet<NodeId>,
    /// The nodes that have asked for ours.
    pub(super) subscribers: BTreeSet<NodeId>,
}
