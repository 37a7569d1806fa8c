//! The head's list of nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use regatta_batch::hostlist::HostList;
use regatta_batch::{Host, Starter};
use regatta_pmix::Status;

use super::interface::{Caller, Requester};
use crate::message::TreeSettings;
use crate::placement::{Layout, Node, NodeSummary};
use crate::tree::{NodeId, Tree};

/// A node that takes ranks, or will once its agent runs.
pub(super) struct NodeEntry {
    pub(super) host: Host,
    /// Its place in the order in which nodes take ranks.
    position: usize,
    /// The node's cores and limits, which its agent reports once it runs.
    pub(super) summary: Option<NodeSummary>,
    /// How many ranks, of all jobs, run on the node.
    running_ranks: u32,
    /// The id of the batch job that holds the node, if the node was added by a request to Slurm.
    pub(super) lease: Option<String>,
}

/// Nodes that were added by one request, which is answered when all their agents have started or
/// failed.
pub(super) struct PendingNodes {
    pub(super) requester: Requester,
    pub(super) nodes: Vec<NodeId>,
    /// Why one of them did not start.
    pub(super) failure: Option<String>,
}

/// A process's request for more nodes or time, which it may later ask about.
pub(super) struct AllocationRequest {
    pub(super) caller: Caller,
    pub(super) id: String,
    pub(super) state: RequestState,
}

/// What has become of an [`AllocationRequest`].
#[derive(Clone, Copy)]
pub(super) enum RequestState {
    Pending,
    Granted,
    Refused,
}

impl RequestState {
    /// The word by which a PMIx query reports this state.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Granted => "granted",
            Self::Refused => "refused",
        }
    }
}

/// Why nodes cannot leave.
#[derive(Debug, thiserror::Error)]
pub(super) enum CannotShrink {
    #[error("there is no node {0}")]
    NoSuchNode(String),
    #[error("node {0} is busy")]
    Busy(String),
    #[error("node {0} carries the links to other nodes")]
    HasChildren(String),
    #[error("only {0} of its nodes can leave now")]
    TooFewIdle(usize),
}

impl CannotShrink {
    pub(super) fn status(&self) -> Status {
        if matches!(self, Self::NoSuchNode(_)) { Status::NOT_FOUND } else { Status::BUSY }
    }
}

/// The launcher's nodes, with how full they are and what has been asked for besides.
pub(super) struct NodeTable {
    pub(super) tree: Tree,
    pub(super) starter: Starter,
    /// The name of every node that the tree has or had.
    pub(super) names: Arc<HostList>,
    /// Whether the agents of all initial nodes run.
    pub(super) are_ready: bool,
    /// The nodes whose agents were slow to connect to their parents.
    pub(super) late: BTreeSet<NodeId>,
    pub(super) entries: BTreeMap<NodeId, NodeEntry>,
    pub(super) pending: Vec<PendingNodes>,
    /// The nodes that jobs have given back for a while, and may reclaim.
    pub(super) lent_by_jobs: Vec<String>,
    pub(super) requests: Vec<AllocationRequest>,
}

impl NodeTable {
    /// `entries` are the nodes that take ranks, in the order in which they do.
    pub(super) fn new(settings: &TreeSettings, entries: Vec<(NodeId, Host)>) -> Self {
        let entry = |(position, (id, host))| {
            (id, NodeEntry { host, position, summary: None, running_ranks: 0, lease: None })
        };
        Self {
            tree: settings.tree,
            starter: settings.starter.clone(),
            names: settings.hosts.clone(),
            are_ready: false,
            late: BTreeSet::new(),
            entries: entries.into_iter().enumerate().map(entry).collect(),
            pending: Vec::new(),
            lent_by_jobs: Vec::new(),
            requests: Vec::new(),
        }
    }

    pub(super) fn name(&self, node: NodeId) -> String {
        self.names.name(node.0)
    }

    pub(super) fn names_of<'a>(&self, nodes: impl IntoIterator<Item = &'a NodeId>) -> Vec<String> {
        nodes.into_iter().map(|&node| self.name(node)).collect()
    }

    pub(super) fn find(&self, name: &str) -> Option<NodeId> {
        self.entries.iter().find(|(_, entry)| entry.host.name == name).map(|(&node, _)| node)
    }

    /// Lists a new node, whose agent is yet to be started.
    pub(super) fn add(&mut self, host: Host, lease: Option<String>) -> NodeId {
        let id = NodeId(self.names.len());
        Arc::make_mut(&mut self.names).push(&host.name);
        self.entries.insert(
            id,
            NodeEntry { host, position: id.0 as usize, summary: None, running_ranks: 0, lease },
        );
        id
    }

    /// Whether a node is listed, and its agent does not run yet.
    pub(super) fn is_starting(&self, node: NodeId) -> bool {
        self.entries.get(&node).is_some_and(|entry| entry.summary.is_none())
    }

    /// The names of the nodes that a start waits for. A branch of the tree reports only once all
    /// of it is ready, so these are all starting nodes until some are known to be late.
    pub(super) fn awaited(&self) -> Vec<String> {
        let is_starting = |node: &&NodeId| self.is_starting(**node);
        let late = self.names_of(self.late.iter().filter(is_starting));
        if late.is_empty() { self.names_of(self.entries.keys().filter(is_starting)) } else { late }
    }

    /// The nodes that can take ranks, in order.
    pub(super) fn usable(&self) -> Vec<Node> {
        let mut entries: Vec<_> = self.entries.iter().collect();
        entries.sort_by_key(|(_, entry)| entry.position);
        let node = |(&id, entry): (&NodeId, &NodeEntry)| {
            Some(Node {
                id,
                host: entry.host.clone(),
                summary: entry.summary?,
                busy: entry.running_ranks,
            })
        };
        entries.into_iter().filter_map(node).collect()
    }

    /// Counts a job's ranks as running.
    pub(super) fn occupy(&mut self, layout: &Layout) {
        self.change_load(layout, u32::saturating_add);
    }

    /// Counts a job's ranks as no longer running.
    pub(super) fn vacate(&mut self, layout: &Layout) {
        self.change_load(layout, u32::saturating_sub);
    }

    fn change_load(&mut self, layout: &Layout, change: fn(u32, u32) -> u32) {
        for node in layout.nodes() {
            if let Some(entry) = self.entries.get_mut(&node) {
                entry.running_ranks =
                    change(entry.running_ranks, layout.ranks_on(node).len() as u32);
            }
        }
    }

    /// The nodes that should leave: those named, or else `count` of the newest idle ones.
    pub(super) fn choose_to_leave(
        &self,
        named: &[String],
        count: u32,
    ) -> Result<Vec<NodeId>, CannotShrink> {
        if !named.is_empty() {
            let find = |name: &String| {
                self.find(name).ok_or_else(|| CannotShrink::NoSuchNode(name.clone()))
            };
            return named.iter().map(|name| self.check_may_leave(find(name)?)).collect();
        }
        let idle = self.entries.keys().rev().filter_map(|&node| self.check_may_leave(node).ok());
        let chosen: Vec<_> = idle.take(count as usize).collect();
        if chosen.len() < count as usize {
            return Err(CannotShrink::TooFewIdle(chosen.len()));
        }
        Ok(chosen)
    }

    fn check_may_leave(&self, node: NodeId) -> Result<NodeId, CannotShrink> {
        let has_children = self.tree.children(node).any(|child| self.entries.contains_key(&child));
        if self.entries[&node].running_ranks > 0 || self.is_starting(node) {
            Err(CannotShrink::Busy(self.name(node)))
        } else if node == NodeId::ROOT || has_children {
            Err(CannotShrink::HasChildren(self.name(node)))
        } else {
            Ok(node)
        }
    }
}
