//! A compact table of which node each rank is on.

use regatta_pmix::Rank;
use serde::{Deserialize, Serialize};

use crate::tree::NodeId;

/// Which node each rank is on. A regular layout is one or two blocks, however large.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    blocks: Vec<Block>,
}

/// `rounds` times over, each of `nodes` consecutive nodes takes `per_node` consecutive ranks.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Block {
    first_rank: u32,
    first_node: u32,
    nodes: u32,
    per_node: u32,
    rounds: u32,
}

impl Block {
    /// The number of ranks in one round.
    fn ranks_per_round(&self) -> u32 {
        self.nodes * self.per_node
    }

    /// The rank after its last.
    fn end(&self) -> u32 {
        self.first_rank + self.ranks_per_round() * self.rounds
    }
}

impl Layout {
    /// Compresses a list of each rank's node.
    pub fn new(nodes: &[NodeId]) -> Self {
        let mut blocks: Vec<Block> = Vec::new();
        for run in nodes.chunk_by(|a, b| a == b) {
            let first_node = run[0].0;
            let per_node = run.len() as u32;
            match blocks.last_mut() {
                Some(last)
                    if last.per_node == per_node && last.first_node + last.nodes == first_node =>
                {
                    last.nodes += 1;
                }
                last => {
                    let first_rank = last.map_or(0, |last| last.end());
                    blocks.push(Block { first_rank, first_node, nodes: 1, per_node, rounds: 1 });
                }
            }
        }
        blocks.dedup_by(|next, kept| {
            let shape = |block: &Block| (block.first_node, block.nodes, block.per_node);
            let repeats = shape(next) == shape(kept);
            kept.rounds += u32::from(repeats);
            repeats
        });
        Self { blocks }
    }

    /// The number of ranks.
    pub fn size(&self) -> u32 {
        self.blocks.last().map_or(0, Block::end)
    }

    /// The node of a rank, if the job has that rank.
    pub fn node_of(&self, rank: Rank) -> Option<NodeId> {
        let block = self.blocks.get(self.blocks.partition_point(|block| block.end() <= rank.0))?;
        Some(NodeId(
            block.first_node
                + (rank.0 - block.first_rank) % block.ranks_per_round() / block.per_node,
        ))
    }

    /// A node's ranks, ascending.
    pub fn ranks_on(&self, node: NodeId) -> Vec<Rank> {
        let mut ranks = Vec::new();
        for block in &self.blocks {
            let Some(offset) = node.0.checked_sub(block.first_node).filter(|&at| at < block.nodes)
            else {
                continue;
            };
            for round in 0..block.rounds {
                let first =
                    block.first_rank + round * block.ranks_per_round() + offset * block.per_node;
                ranks.extend((first..first + block.per_node).map(Rank));
            }
        }
        ranks
    }

    /// The nodes that have ranks, ascending.
    pub fn nodes(&self) -> Vec<NodeId> {
        let each =
            self.blocks.iter().flat_map(|block| block.first_node..block.first_node + block.nodes);
        let mut nodes = Vec::from_iter(each.map(NodeId));
        nodes.sort();
        nodes.dedup();
        nodes
    }

    /// How many of the job's nodes come before this one.
    pub(crate) fn node_position(&self, node: NodeId) -> u32 {
        self.nodes().partition_point(|&other| other < node) as u32
    }

    /// The layout in PMI-1's notation, which repeats until every rank has a node.
    pub(crate) fn process_mapping(&self) -> Option<String> {
        /// The longest value that PMI-1 carries. Without the key, MPICH compares host names.
        const MAX_VALUE_BYTES: usize = 1000;
        let nodes = self.nodes();
        let vector = |block: &Block| {
            let first = nodes.partition_point(|node| node.0 < block.first_node);
            format!(",({first},{},{})", block.nodes, block.per_node)
        };
        let body = match self.blocks.as_slice() {
            [only] => vector(only),
            [full, rest]
                if (rest.first_node, rest.per_node, rest.rounds)
                    == (full.first_node, full.per_node, 1)
                    && rest.nodes < full.nodes =>
            {
                vector(full)
            }
            blocks => {
                blocks.iter().map(|block| vector(block).repeat(block.rounds as usize)).collect()
            }
        };
        (body.len() < MAX_VALUE_BYTES).then(|| format!("(vector{body})"))
    }
}
