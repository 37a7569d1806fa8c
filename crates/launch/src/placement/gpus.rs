//! Gives each of a node's ranks a GPU.

use crate::topology::{Cpus, Level, Topology};

/// The position of each rank's GPU. No GPU gets two ranks more than another, so none is idle while
/// another is shared. Within that, ranks get one on their NUMA nodes, or else in their packages.
pub(crate) fn nearest_gpus(topology: &Topology, bindings: &[Option<Cpus>]) -> Vec<Option<usize>> {
    let mut chosen = vec![None; bindings.len()];
    let gpus = topology.gpus.len();
    if gpus == 0 {
        return chosen;
    }
    let fair_share = bindings.len() / gpus;
    // So many GPUs take one rank more than their fair share.
    let mut extra_places = bindings.len() % gpus;
    let mut users = vec![0; gpus];
    for level in [Level::Numa, Level::Package, Level::Node] {
        let near = |cpus: &Option<Cpus>| near_gpus(topology, level, cpus.as_ref());
        let mut candidates: Vec<_> = bindings.iter().map(near).enumerate().collect();
        // A rank that is near to many GPUs can make do with what the others leave.
        candidates.sort_by_key(|(_, near)| near.len());
        for (rank, near) in candidates {
            let limit = fair_share + usize::from(extra_places > 0);
            let least_used = near.into_iter().min_by_key(|&gpu| users[gpu]);
            let Some(gpu) = least_used.filter(|&gpu| chosen[rank].is_none() && users[gpu] < limit)
            else {
                continue;
            };
            chosen[rank] = Some(gpu);
            users[gpu] += 1;
            extra_places -= usize::from(users[gpu] > fair_share);
        }
    }
    chosen
}

/// The positions of the GPUs that share a part of this level with `cpus`.
fn near_gpus(topology: &Topology, level: Level, cpus: Option<&Cpus>) -> Vec<usize> {
    let own_parts = cpus.map(|cpus| topology.touched(level, cpus)).unwrap_or_default();
    let is_near = |&gpu: &usize| {
        let numas = topology.parts(Level::Numa);
        let numa = numas.iter().find(|part| Some(part.id) == topology.gpus[gpu].numa);
        let its_parts = numa.map(|numa| topology.touched(level, &numa.cpus)).unwrap_or_default();
        level == Level::Node || its_parts.iter().any(|part| own_parts.contains(part))
    };
    (0..topology.gpus.len()).filter(is_near).collect()
}
