//! The tree in which agents are linked. Its root is the launcher.

use serde::{Deserialize, Serialize};

/// A node's position in the tree, and in the list of host names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u32);

impl NodeId {
    /// The node on which the launcher runs.
    pub const ROOT: Self = Self(0);
}

/// How many children an agent usually has at most. Three levels below the root then hold about
/// 33,000 nodes.
pub(crate) const FAN_OUT: u32 = 32;

/// Which agent starts which. The initial nodes fill the tree level by level, in the order of their
/// ids: the root's children are 1 to `fan_out`, and so on. A node that is added later is a child of
/// the root and has no children, so it can leave again without cutting others off.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Tree {
    /// How many nodes the launcher began with, its own included.
    pub initial_nodes: u32,
    /// The most children that an initial node has.
    pub fan_out: u32,
}

impl Tree {
    pub(crate) fn parent(self, node: NodeId) -> Option<NodeId> {
        let above = node.0.checked_sub(1)? / self.fan_out;
        Some(if node.0 < self.initial_nodes { NodeId(above) } else { NodeId::ROOT })
    }

    /// The initial nodes directly below a node.
    pub(crate) fn children(self, node: NodeId) -> impl Iterator<Item = NodeId> {
        let first = node.0.saturating_mul(self.fan_out).saturating_add(1);
        (first..first.saturating_add(self.fan_out).min(self.initial_nodes)).map(NodeId)
    }

    /// The child of `node` that leads to `target`, if the target lies below it.
    pub(crate) fn child_towards(self, node: NodeId, mut target: NodeId) -> Option<NodeId> {
        loop {
            let parent = self.parent(target)?;
            if parent == node {
                return Some(target);
            }
            target = parent;
        }
    }

    /// Whether `target` is `node` or lies below it.
    pub(crate) fn holds(self, node: NodeId, target: NodeId) -> bool {
        node == target || self.child_towards(node, target).is_some()
    }
}
