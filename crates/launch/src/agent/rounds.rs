//! The collectives that are under way in an agent's branch of the tree.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use regatta_pmix::Proc;
use regatta_pmix::engine::{CallId, Collective, Data};

use crate::tree::NodeId;

/// One call of a PMIx collective, such as a fence, as far as this agent has seen it.
#[derive(Default)]
pub(super) struct Round {
    /// This node and those of its children that lead to members, until they arrive.
    pub(super) missing: BTreeSet<NodeId>,
    pub(super) arrived: Vec<NodeId>,
    /// The PMIx request by which this node's own members wait.
    pub(super) call: Option<CallId>,
    /// What the arrivals have brought.
    pub(super) data: Data,
}

/// The rounds under way. The same collective may be entered again before it completes, and its
/// rounds then complete in order.
#[derive(Default)]
pub(super) struct Rounds(BTreeMap<Collective, VecDeque<Round>>);

impl Rounds {
    /// Whether some round of a collective still waits for a branch.
    pub(super) fn awaits(&self, collective: &Collective, branch: NodeId) -> bool {
        self.0.get(collective).into_iter().flatten().any(|round| round.missing.contains(&branch))
    }

    /// Begins a round that waits for these branches.
    pub(super) fn begin(&mut self, collective: Collective, missing: BTreeSet<NodeId>) {
        self.0.entry(collective).or_default().push_back(Round { missing, ..Round::default() });
    }

    /// The oldest round that waits for a branch.
    pub(super) fn awaiting(
        &mut self,
        collective: &Collective,
        branch: NodeId,
    ) -> Option<&mut Round> {
        self.0.get_mut(collective)?.iter_mut().find(|round| round.missing.contains(&branch))
    }

    /// Removes the oldest round of a collective.
    pub(super) fn complete(&mut self, collective: &Collective) -> Option<Round> {
        let rounds = self.0.get_mut(collective)?;
        let round = rounds.pop_front();
        if rounds.is_empty() {
            self.0.remove(collective);
        }
        round
    }

    /// Drops the rounds that can no longer complete. Each node fails its own members.
    pub(super) fn abandon(&mut self, gone: &Proc) {
        self.0.retain(|collective, _| !collective.involves(gone));
    }
}
