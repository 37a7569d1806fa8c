//! Collectives across nodes: arrivals merge on their way up the tree, and the release comes down the
//! branches that took part.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use regatta_pmix::engine::{Answer, CallId, Collective, CollectiveKind, Data};
use regatta_pmix::{Proc, Rank};

use super::Agent;
use crate::head::Input;
use crate::message::{Message, Release};
use crate::tree::NodeId;

/// The collectives under way. Those of one name complete in order.
#[derive(Default)]
pub(super) struct Collectives {
    rounds: BTreeMap<Collective, VecDeque<Round>>,
    /// At the root, the last context id given to a group.
    context_id: u64,
}

struct Round {
    /// This node and the children that have members and have not arrived.
    missing: BTreeSet<NodeId>,
    arrived: Vec<NodeId>,
    call: Option<CallId>,
    data: Data,
}

impl Collectives {
    /// Drops the collectives that can no longer complete. Each node fails its own members.
    pub(super) fn abandon(&mut self, gone: &Proc) {
        self.rounds.retain(|collective, _| !collective.involves(gone));
    }
}

impl Agent {
    /// Takes the arrival of a child's branch, or with a call that of this node's own members.
    pub(super) fn arrive(
        &mut self,
        from: NodeId,
        call: Option<CallId>,
        collective: Collective,
        data: Data,
    ) {
        let is_group =
            matches!(collective.kind, CollectiveKind::Construct(_) | CollectiveKind::Destruct(_));
        if let Some(call) = call
            && !is_group
            && self.is_all_here(&collective)
        {
            return self.pmix.answer(call, Ok(Answer::Done));
        }
        let awaits = |round: &Round| round.missing.contains(&from);
        let index = self
            .collectives
            .rounds
            .get(&collective)
            .and_then(|rounds| rounds.iter().position(awaits));
        let fresh = index.is_none().then(|| self.sources(&collective));
        let rounds = self.collectives.rounds.entry(collective.clone()).or_default();
        rounds.extend(fresh.map(|missing| Round {
            missing,
            arrived: Vec::new(),
            call: None,
            data: Data::new(),
        }));
        let index = index.unwrap_or(rounds.len() - 1);
        let round = &mut rounds[index];
        round.missing.remove(&from);
        round.arrived.push(from);
        round.call = round.call.or(call);
        round.data.extend(data);
        if !round.missing.is_empty() {
            return;
        }
        let data = std::mem::take(&mut round.data);
        if let Some(parent) = self.parent() {
            return self.send(parent, Message::Arrive(collective, data));
        }
        if is_group {
            self.collectives.context_id += 1;
            self.tell_head(Input::Grouped(collective.clone()));
        }
        let context_id = self.collectives.context_id;
        self.release(Arc::new(Release { collective, data: Arc::new(data), context_id }));
    }

    pub(super) fn release(&mut self, release: Arc<Release>) {
        let Some(rounds) = self.collectives.rounds.get_mut(&release.collective) else { return };
        let Some(round) = rounds.pop_front() else { return };
        if rounds.is_empty() {
            self.collectives.rounds.remove(&release.collective);
        }
        for child in round.arrived {
            self.send(child, Message::Release(release.clone()));
        }
        if let Some(call) = round.call {
            let (data, context_id) = (release.data.clone(), release.context_id);
            self.pmix.answer(call, Ok(Answer::Released { data, context_id }));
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
    fn sources(&self, collective: &Collective) -> BTreeSet<NodeId> {
        let mut sources = BTreeSet::new();
        for member in &collective.members {
            let Some(job) = self.job_named(&member.nspace) else { continue };
            match job.launch.layout.node_of(member.rank) {
                Some(node) => sources.extend(self.source_of(node)),
                None => sources.extend(&job.sources),
            }
        }
        sources
    }

    pub(super) fn source_of(&self, node: NodeId) -> Option<NodeId> {
        if node == self.me { Some(node) } else { self.welcome.tree.branch(self.me, node) }
    }
}
