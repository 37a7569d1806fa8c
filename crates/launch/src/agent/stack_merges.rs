//! Merging ranks' stacks on their way up the tree.

use std::collections::{BTreeMap, BTreeSet};

use regatta_stacks::Capture;

use crate::message::SnapshotId;
use crate::tree::NodeId;

/// The stacks that have come so far for one snapshot of a job's ranks.
struct StackMerge {
    /// This node and its children, where they have ranks of the job and have not answered.
    awaited: BTreeSet<NodeId>,
    capture: Capture,
}

/// The snapshots for which an agent still awaits stacks from its branch of the tree.
#[derive(Default)]
pub(super) struct StackMerges(BTreeMap<SnapshotId, StackMerge>);

impl StackMerges {
    pub(super) fn begin(&mut self, snapshot: SnapshotId, awaited: BTreeSet<NodeId>) {
        if !awaited.is_empty() {
            self.0.insert(snapshot, StackMerge { awaited, capture: Capture::default() });
        }
    }

    /// Takes the answer of this node or of a child's branch, and returns what is to go up now.
    pub(super) fn add(
        &mut self,
        snapshot: SnapshotId,
        from: NodeId,
        capture: Capture,
    ) -> Option<Capture> {
        // The head has stopped waiting for whole branches, so each late answer goes up alone.
        let Some(merge) = self.0.get_mut(&snapshot) else { return Some(capture) };
        merge.capture.merge(capture);
        merge.awaited.remove(&from);
        if merge.awaited.is_empty() { self.cut_short(snapshot) } else { None }
    }

    /// Returns what has come so far.
    pub(super) fn cut_short(&mut self, snapshot: SnapshotId) -> Option<Capture> {
        self.0.remove(&snapshot).map(|merge| merge.capture)
    }
}
