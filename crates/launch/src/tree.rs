//! The tree in which agents are linked. Its root is the launcher.

use serde::{Deserialize, Serialize};

/// A node's position in the tree, and in the list of host names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u32);

impl NodeId {
    pub const ROOT: Self = Self(0);
}

/// Each agent starts at most this many others, so three levels reach 33,000 nodes.
pub(crate) const FAN_OUT: u32 = 32;

/// The first `founders` nodes form a complete tree. Nodes added later hang from the root, so that
/// they can leave again without cutting others off.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Tree {
    pub founders: u32,
    pub fan_out: u32,
}

impl Tree {
    pub(crate) fn parent(self, node: NodeId) -> Option<NodeId> {
        let above = node.0.checked_sub(1)? / self.fan_out;
        Some(if node.0 < self.founders { NodeId(above) } else { NodeId::ROOT })
    }

    /// The founders directly below a node.
    pub(crate) fn children(self, node: NodeId) -> impl Iterator<Item = NodeId> {
        let first = node.0.saturating_mul(self.fan_out).saturating_add(1);
        (first..first.saturating_add(self.fan_out).min(self.founders)).map(NodeId)
    }

    /// The child of `node` that leads to `target`, if the target lies below it.
    pub(crate) fn branch(self, node: NodeId, mut target: NodeId) -> Option<NodeId> {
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
        node == target || self.branch(node, target).is_some()
    }
}
