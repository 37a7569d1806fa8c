//! An agent is killed or stalled, or its link is cut, at a random stage of a run.

use super::{AddressExchange, Cluster};
use crate::tree::{NodeId, Tree};

const TREE: Tree = Tree { initial_nodes: 15, fan_out: 3 };
const RANKS: u32 = 30;

fn cluster(seed: u64) -> Cluster {
    Cluster::new(TREE, RANKS, AddressExchange::ALL[seed as usize % 3], seed)
}

/// Runs with a fault at each of many stages. Every agent must end, and the user must be told.
fn survives(fault: fn(&mut Cluster, NodeId)) {
    let mut failures = 0;
    for seed in 0..300 {
        let mut healthy = cluster(seed);
        let mut faulty = cluster(seed);
        let steps = std::iter::from_fn(|| healthy.step().then_some(())).count();
        assert_eq!(healthy.outcome.map(|outcome| outcome.code), Some(0), "seed {seed}");

        let mut random = fastrand::Rng::with_seed(seed);
        let victim = NodeId(random.u32(1..TREE.initial_nodes));
        (0..random.usize(..steps)).for_each(|_| assert!(faulty.step()));
        fault(&mut faulty, victim);
        faulty.run();
        let Some(outcome) = faulty.outcome.take() else { panic!("seed {seed}: no outcome") };
        match outcome.failure {
            Some(failure) => {
                assert!(
                    failure.starts_with(&format!("node node{:05} was lost", victim.0)),
                    "seed {seed}: {failure}"
                );
                failures += 1;
            }
            None => {
                assert_eq!(faulty.nodes.iter().map(|node| node.ranks.wired).sum::<u32>(), RANKS)
            }
        }
        // A stalled agent that wakes must find out by itself that the run is over.
        faulty.node(victim).is_stalled = false;
        faulty.due.extend(std::iter::repeat_n(victim, faulty.nodes[victim.0 as usize].inbox.len()));
        faulty.run();
        assert!(faulty.nodes.iter().all(|node| node.agent.is_none()), "seed {seed}");
    }
    assert!(failures > 150, "only {failures} faults came in time to matter");
}

#[test]
fn a_killed_agent_ends_the_run() {
    survives(Cluster::end);
}

#[test]
fn a_stalled_agent_ends_the_run() {
    survives(|cluster, victim| cluster.node(victim).is_stalled = true);
}

#[test]
fn a_cut_link_ends_the_run_on_both_sides() {
    survives(|cluster, victim| assert!(cluster.cut.insert(victim)));
}

#[test]
fn a_killed_launcher_ends_every_agent() {
    for seed in 0..100 {
        let mut cluster = cluster(seed);
        (0..seed * 4).for_each(|_| _ = cluster.step());
        cluster.end(NodeId::ROOT);
        cluster.run();
        assert!(cluster.nodes.iter().all(|node| node.agent.is_none()), "seed {seed}");
    }
}
