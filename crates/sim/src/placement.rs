//! Which node each rank runs on.

use crate::machine::{Machine, Node, Placement};

/// The nodes that a job takes, and each rank's.
pub(crate) struct Layout<'a> {
    pub(crate) node_of: Vec<u32>,
    /// The kind of each node, up to the last one that the job may use.
    pub(crate) nodes: Vec<&'a Node>,
    /// What the machine costs: every node that it counts, and the others that the job needs.
    pub(crate) price: f64,
}

/// Places `ranks` ranks, or says why they do not fit.
pub(crate) fn place(machine: &Machine, ranks: u32) -> Result<Layout<'_>, String> {
    let room = machine.network.as_ref().map_or(Some(1), |network| network.room());
    let slots = |node: &Node| node.cores.min(machine.job.ranks_per_node.unwrap_or(u32::MAX));
    let (mut nodes, mut total) = (Vec::new(), 0u64);
    for kind in &machine.nodes {
        let needed = u64::from(ranks).saturating_sub(total).div_ceil(slots(kind).max(1).into());
        let left = room.map_or(u32::MAX, |room| room - nodes.len() as u32);
        let count = kind.count.unwrap_or(needed as u32).min(left);
        nodes.extend(std::iter::repeat_n(kind, count as usize));
        total += u64::from(count) * u64::from(slots(kind));
    }
    if total < ranks.into() {
        let key = match (&machine.network, room == Some(nodes.len() as u32)) {
            (None, _) => "add a [network] or raise `node.cores`",
            (_, true) => "enlarge `network.shape` or raise `node.cores`",
            (_, false) => "raise `node.count` or `node.cores`",
        };
        let count = nodes.len();
        return Err(format!(
            "the trace has {ranks} ranks, but {count} node(s) have room for {total}; {key}"
        ));
    }
    let numbered = || (0u32..).zip(nodes.iter().map(|node| slots(node)));
    let block = numbered().flat_map(|(node, slots)| std::iter::repeat_n(node, slots as usize));
    let mut node_of: Vec<_> = match machine.job.placement {
        Placement::Block | Placement::Random => block.take(ranks as usize).collect(),
        Placement::Cyclic => {
            let round = |round| numbered().filter(move |node| node.1 > round).map(|node| node.0);
            (0..ranks).flat_map(round).take(ranks as usize).collect()
        }
    };
    if machine.job.placement == Placement::Random {
        fastrand::Rng::with_seed(0).shuffle(&mut node_of);
    }
    let port = machine.network.as_ref().map_or(0.0, |network| network.price);
    let storage = machine.storage.as_ref().map_or(0.0, |storage| storage.price);
    let price = storage + nodes.iter().map(|node| node.price + port).sum::<f64>();
    Ok(Layout { node_of, nodes, price })
}
