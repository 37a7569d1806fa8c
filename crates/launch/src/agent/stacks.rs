//! Merging ranks' stacks on their way up the tree.

use std::collections::{BTreeMap, BTreeSet};

use regatta_stacks::Capture;

use crate::message::LookId;
use crate::tree::NodeId;

/// A look whose answers this agent is gathering.
struct Gathering {
    /// This node and its children, where they have ranks of the job and have not answered.
    awaited: BTreeSet<NodeId>,
    capture: Capture,
}

#[derive(Default)]
pub(super) struct Gatherings(BTreeMap<LookId, Gathering>);

impl Gatherings {
    pub(super) fn begin(&mut self, look: LookId, awaited: BTreeSet<NodeId>) {
        if !awaited.is_empty() {
            self.0.insert(look, Gathering { awaited, capture: Capture::default() });
        }
    }

    /// Takes the answer of this node or of a child's branch, and returns what is to go up now.
    pub(super) fn add(&mut self, look: LookId, from: NodeId, capture: Capture) -> Option<Capture> {
        // The head has stopped waiting for whole branches, so each late answer goes up alone.
        let Some(gathering) = self.0.get_mut(&look) else { return Some(capture) };
        gathering.capture.merge(capture);
        gathering.awaited.remove(&from);
        if gathering.awaited.is_empty() { self.cut_short(look) } else { None }
    }

    /// Returns what has come so far.
    pub(super) fn cut_short(&mut self, look: LookId) -> Option<Capture> {
        self.0.remove(&look).map(|gathering| gathering.capture)
    }
}
