//! Collectives across nodes: arrivals merge on their way up the tree, and the release comes down the
//! branches that took part.

use std::collections::BTreeSet;
use std::sync::Arc;

use regatta_pmix::Rank;
use regatta_pmix::engine::{Answer, CallId, Collective, CollectiveKind, Data};

use super::state::Agent;
use crate::head::Input;
use crate::message::{Message, Release};
use crate::tree::NodeId;

/// Whether a collective makes or ends a group, of which the launcher keeps a list.
fn changes_a_group(collective: &Collective) -> bool {
    matches!(collective.kind, CollectiveKind::Construct(_) | CollectiveKind::Destruct(_))
}

impl Agent {
    /// Takes the arrival of this node's own members, who wait for the answer to `call`.
    pub(super) fn arrive_locally(&mut self, call: CallId, collective: Collective, data: Data) {
        if self.is_all_here(&collective) && !changes_a_group(&collective) {
            self.pmix.answer(call, Ok(Answer::Done));
        } else {
            self.arrive(self.me, Some(call), collective, data);
        }
    }

    /// Takes the arrival of all members in one branch.
    pub(super) fn arrive(
        &mut self,
        branch: NodeId,
        call: Option<CallId>,
        collective: Collective,
        data: Data,
    ) {
        if !self.rounds.awaits(&collective, branch) {
            let mut branches = self.branches_with_members(&collective);
            branches.insert(branch);
            self.rounds.begin(collective.clone(), branches);
        }
        let Some(round) = self.rounds.awaiting(&collective, branch) else { return };
        round.missing.remove(&branch);
        round.arrived.push(branch);
        round.call = round.call.or(call);
        round.data.extend(data);
        if !round.missing.is_empty() {
            return;
        }
        let data = std::mem::take(&mut round.data);
        match self.parent() {
            Some(parent) => self.send(parent, Message::Arrive(collective, data)),
            None => self.complete(collective, data),
        }
    }

    /// At the root, ends a collective at which every member has arrived.
    fn complete(&mut self, collective: Collective, data: Data) {
        if changes_a_group(&collective) {
            self.last_context_id += 1;
            self.tell_head(Input::GroupChanged(collective.clone()));
        }
        let context_id = self.last_context_id;
        self.release(Arc::new(Release { collective, data: Arc::new(data), context_id }));
    }

    pub(super) fn release(&mut self, release: Arc<Release>) {
        let Some(round) = self.rounds.complete(&release.collective) else { return };
        for child in round.arrived {
            self.send(child, Message::Release(release.clone()));
        }
        if let Some(call) = round.call {
            let answer =
                Answer::Released { data: release.data.clone(), context_id: release.context_id };
            self.pmix.answer(call, Ok(answer));
        }
    }

    fn is_all_here(&self, collective: &Collective) -> bool {
        collective.members.iter().all(|member| {
            self.job_named(&member.nspace).is_some_and(|job| match member.rank {
                Rank::WILDCARD => job.ranks.len() as u32 == job.launch.layout.size(),
                rank => job.ranks.contains(&rank),
            })
        })
    }

    /// This node and its children, where they lead to members.
    fn branches_with_members(&self, collective: &Collective) -> BTreeSet<NodeId> {
        let mut branches = BTreeSet::new();
        for member in &collective.members {
            let Some(job) = self.job_named(&member.nspace) else { continue };
            match job.launch.layout.node_of(member.rank) {
                Some(node) => branches.extend(self.branch_of(node)),
                None => branches.extend(&job.branches),
            }
        }
        branches
    }

    /// This node if it is `node`, or else the child that leads there.
    pub(super) fn branch_of(&self, node: NodeId) -> Option<NodeId> {
        if node == self.me { Some(node) } else { self.settings.tree.child_towards(self.me, node) }
    }
}
