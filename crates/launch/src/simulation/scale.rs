//! What a launch costs each agent as the job grows.

use super::memory::weigh;
use super::{AddressExchange, Cluster, Meter};
use crate::tree::{FAN_OUT, Tree};

/// What a simulated launch cost.
#[derive(Debug)]
struct Costs {
    /// The bytes of the launch order.
    launch: usize,
    /// How many requests for another node's data were made.
    remote_gets: usize,
    /// The bytes sent and received by the launcher, and by the busiest other agent.
    traffic: [usize; 2],
    /// The bytes of memory held by the launcher, and by the largest other agent.
    memory: [usize; 2],
}

/// Runs a job until every rank has found its peer, and weighs the agents then.
fn wire_up(nodes: u32, ranks: u32, exchange: AddressExchange) -> Costs {
    let mut cluster =
        Cluster::new(Tree { initial_nodes: nodes, fan_out: FAN_OUT }, ranks, exchange, 1);
    // A rank that stays keeps the job, and with it every agent's state.
    cluster.nodes[0].ranks.lingers = true;
    while cluster.step() {}
    assert_eq!(cluster.nodes.iter().map(|node| node.ranks.wired).sum::<u32>(), ranks);
    let Meter { launch_bytes: launch, remote_gets, .. } = std::mem::take(&mut cluster.meter);
    let (root, others) = cluster.nodes.split_first_mut().unwrap();
    root.ranks = Default::default();
    others.iter_mut().for_each(|node| node.ranks = Default::default());
    // Simulated agents share what a broadcast brought, where real ones each hold a copy. The leaf
    // that is dropped last frees it.
    let (leaf, others) = others.split_last_mut().unwrap();
    let own = [
        weigh(root.agent.take()),
        others.iter_mut().map(|node| weigh(node.agent.take())).max().unwrap(),
    ];
    let shared = weigh(leaf.agent.take());
    let traffic = [root.traffic, others.iter().map(|node| node.traffic).max().unwrap()];
    Costs { launch, remote_gets, traffic, memory: own.map(|own| own + shared) }
}

#[test]
fn no_agents_costs_grow_faster_than_the_job() {
    for exchange in AddressExchange::ALL {
        let [small, large] = [100, 400].map(|nodes| wire_up(nodes, nodes * 100 / 3, exchange));
        let costs = |costs: &Costs| [costs.traffic, costs.memory].concat();
        let within =
            costs(&small).iter().zip(costs(&large)).all(|(small, large)| large < small * 5);
        assert!(within && large.launch < small.launch + 100, "{exchange:?}: {small:?} {large:?}");
        // A node's ranks have their peers on at most two nodes.
        let allowed = if exchange == AddressExchange::OnDemand { 400..=800 } else { 0..=0 };
        assert!(allowed.contains(&large.remote_gets), "{exchange:?}: {large:?}");
    }
}

#[test]
#[ignore = "takes ten minutes and 5 GB of memory"]
fn a_million_ranks_start_on_thirty_thousand_nodes() {
    for exchange in AddressExchange::ALL {
        let costs = wire_up(30_000, 1_000_000, exchange);
        println!("simulated, {exchange:?}: {costs:?}");
        assert!(costs.launch <= 100_000);
    }
}
