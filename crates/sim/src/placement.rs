//! Which node each rank runs on.

use crate::error::Unfit;
use crate::machine::{Machine, Node, Placement};

/// The nodes that a job takes, and each rank's.
pub(crate) struct Layout<'a> {
    /// The node of each rank.
    pub(crate) node_of: Vec<u32>,
    /// The kind of each node that the machine has. The job may leave the last ones empty.
    pub(crate) nodes: Vec<&'a Node>,
    /// How many ranks each node has, up to the last one that has any.
    pub(crate) ranks_on: Vec<u32>,
    /// What it costs to buy those nodes, their network and the storage, in the machine file's currency.
    pub(crate) price: f64,
}

impl<'a> Layout<'a> {
    /// Places `ranks` ranks, or says why they do not fit.
    pub(crate) fn new(machine: &'a Machine, ranks: u32) -> Result<Self, Unfit> {
        let nodes = nodes_for(machine, ranks)?;
        let node_of = deal(machine, &nodes, ranks);
        let mut ranks_on = vec![0; node_of.iter().max().map_or(0, |&last| last as usize + 1)];
        for &node in &node_of {
            ranks_on[node as usize] += 1;
        }
        let port = machine.network.as_ref().map_or(0.0, |network| network.price);
        let storage = machine.storage.as_ref().map_or(0.0, |storage| storage.price);
        let price = storage + nodes.iter().map(|node| node.price + port).sum::<f64>();
        Ok(Self { node_of, nodes, ranks_on, price })
    }

    /// How full a node is: 0 with two ranks, as in a ping-pong, and 1 with a rank on every core.
    pub(crate) fn fullness(&self, node: u32) -> f64 {
        let cores = self.nodes[node as usize].cores;
        let ranks = self.ranks_on[node as usize];
        if ranks >= cores {
            return 1.0;
        }
        f64::from(ranks.saturating_sub(2)) / f64::from(cores.saturating_sub(2).max(1))
    }
}

/// All nodes of the kinds that have a `count`, and of the others as many as `ranks` ranks need.
fn nodes_for(machine: &Machine, ranks: u32) -> Result<Vec<&Node>, Unfit> {
    let room = machine.network.as_ref().map_or(Some(1), |network| network.max_nodes());
    let mut nodes = Vec::new();
    let mut slots = 0u64;
    for kind in &machine.nodes {
        let each = u64::from(machine.slots(kind));
        let needed = u64::from(ranks).saturating_sub(slots).div_ceil(each.max(1));
        let left = room.map_or(u32::MAX, |room| room - nodes.len() as u32);
        let count = kind.count.unwrap_or(needed as u32).min(left);
        nodes.extend(std::iter::repeat_n(kind, count as usize));
        slots += u64::from(count) * each;
    }
    if slots >= ranks.into() {
        return Ok(nodes);
    }
    let remedy = if machine.network.is_none() {
        "add a [network] or raise `node.cores`"
    } else if room == Some(nodes.len() as u32) {
        "enlarge `network.shape` or raise `node.cores`"
    } else {
        "raise `node.count` or `node.cores`"
    };
    Err(Unfit::TooSmall { ranks, nodes: nodes.len(), slots, remedy })
}

/// The node of each rank.
fn deal(machine: &Machine, nodes: &[&Node], ranks: u32) -> Vec<u32> {
    let slots_by_node = || (0u32..).zip(nodes.iter().map(|node| machine.slots(node)));
    if machine.job.placement == Placement::Cyclic {
        let with_room = |taken| slots_by_node().filter(move |&(_, slots)| slots > taken);
        return (0..ranks).flat_map(with_room).map(|(node, _)| node).take(ranks as usize).collect();
    }
    let blocks =
        slots_by_node().flat_map(|(node, slots)| std::iter::repeat_n(node, slots as usize));
    let mut node_of: Vec<_> = blocks.take(ranks as usize).collect();
    if machine.job.placement == Placement::Random {
        fastrand::Rng::with_seed(0).shuffle(&mut node_of);
    }
    node_of
}
