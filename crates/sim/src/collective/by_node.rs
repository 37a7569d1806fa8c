//! Algorithms that know of nodes. One member of each node is its *leader*. The others talk only to
//! members on their own node, and only the leaders use the network.

use regatta_trace::Collective;

use super::communicator::{Communicator, MemberPlace};
use super::exchanges::Blocks;
use super::rules::AlgorithmChoices;
use super::step_writer::{Step, StepWriter};
use crate::machine::Algorithm;

/// Writes down one member's steps in a collective that has a stage within nodes and a stage between
/// their leaders.
pub(super) struct ByNodeWriter<'a> {
    pub(super) choices: &'a AlgorithmChoices<'a>,
    pub(super) communicator: &'a Communicator<'a>,
    /// The place of the member whose steps are written.
    pub(super) own: MemberPlace,
    /// The place of the collective's root. It leads its own node, and on each other node the first
    /// member leads.
    pub(super) root: MemberPlace,
    pub(super) steps: &'a mut Vec<Step>,
}

impl ByNodeWriter<'_> {
    /// Adds the steps of a collective whose blocks are `bytes` each.
    pub(super) fn collective(&mut self, kind: Collective, bytes: u64) {
        match kind {
            Collective::Barrier => {
                self.within_node().up(Algorithm::Binomial, |_| 0);
                self.among_leaders(kind, 0, |writer, algorithm| writer.barrier(algorithm));
                self.within_node().down(Algorithm::Binomial, |_| 0);
            }
            Collective::Bcast => {
                self.among_leaders(kind, bytes, |writer, algorithm| writer.bcast(algorithm, bytes));
                self.bcast_within_node(bytes);
            }
            Collective::Reduce => {
                self.reduce_within_node(bytes);
                self.among_leaders(kind, bytes, |writer, algorithm| {
                    writer.reduce(algorithm, bytes)
                });
            }
            Collective::Allreduce => {
                self.reduce_within_node(bytes);
                self.among_leaders(kind, bytes, |writer, algorithm| {
                    writer.allreduce(algorithm, bytes)
                });
                self.bcast_within_node(bytes);
            }
            // `Collective::Allgather`, the only other kind that can go by node.
            _ => self.allgather(bytes),
        }
    }

    fn allgather(&mut self, bytes: u64) {
        self.within_node().up(Algorithm::Binomial, |members| bytes.saturating_mul(members));
        let total = bytes.saturating_mul(self.communicator.size() as u64);
        let of_node = total / self.communicator.by_node.len() as u64;
        self.among_leaders(Collective::Allgather, of_node, |writer, _| {
            writer.allgather(Algorithm::Doubling, Blocks::Equal(of_node));
        });
        self.bcast_within_node(total);
    }

    fn reduce_within_node(&mut self, bytes: u64) {
        let choices = self.choices;
        let mut writer = self.within_node();
        writer.reduce(choices.flat_algorithm(Collective::Reduce, writer.size, bytes), bytes);
    }

    fn bcast_within_node(&mut self, bytes: u64) {
        self.within_node().bcast(Algorithm::Binomial, bytes);
    }

    /// The leader's index among the members of the node with index `node`.
    fn leader_of(&self, node: u32) -> u32 {
        if node == self.root.node { self.root.position_on_node } else { 0 }
    }

    fn within_node(&mut self) -> StepWriter<'_> {
        let neighbours = &self.communicator.by_node[self.own.node as usize];
        let leader = self.leader_of(self.own.node);
        let mut writer = StepWriter::new(neighbours, self.own.position_on_node, leader, self.steps);
        writer.segment = self.choices.segment();
        writer
    }

    /// If this member is a leader, has `body` add its steps with the MPI library's algorithm.
    fn among_leaders(
        &mut self,
        kind: Collective,
        bytes: u64,
        body: impl FnOnce(&mut StepWriter<'_>, Algorithm),
    ) {
        if self.own.position_on_node != self.leader_of(self.own.node) {
            return;
        }
        let nodes = (0..).zip(&self.communicator.by_node);
        let leaders: Vec<_> =
            nodes.map(|(node, ranks)| ranks[self.leader_of(node) as usize]).collect();
        let mut writer = StepWriter::new(&leaders, self.own.node, self.root.node, self.steps);
        writer.segment = self.choices.segment();
        let algorithm = self.choices.flat_algorithm(kind, writer.size, bytes);
        body(&mut writer, algorithm);
    }
}
