//! Binds one node's ranks to its processors, and to its GPUs.

use regatta_pmix::Rank;

use super::{Pin, Placement};
use crate::topology::{Cpus, Level, Topology, list};

/// The processors of each of a node's `ranks`; none where a rank is left free. They are always
/// among those that the agent itself may use.
pub(crate) fn bind(
    topology: &Topology,
    placement: &Placement,
    ranks: &[Rank],
    job_size: u32,
) -> Result<Vec<Option<Cpus>>, String> {
    let Placement { map, bind, pins, .. } = placement;
    let free = || Ok(vec![None; ranks.len()]);
    if bind.is_some_and(|bind| bind.level == Level::Node) {
        return free();
    } else if !pins.is_empty() {
        return ranks
            .iter()
            .map(|rank| pinned(topology, &pins[rank.0 as usize]).map(Some))
            .collect();
    }
    // Slurm counts hardware threads.
    let implied = placement.cpus_per_task.filter(|&cpus| cpus > 1 && map.width.is_none());
    let by_thread =
        map.threads_as_cores || implied.is_some() || bind.is_some_and(|b| b.level == Level::Thread);
    let unit = if by_thread { Level::Thread } else { Level::Core };
    let width = map.width.or(implied);
    // As under mpirun, two ranks get a core each and more get a NUMA node each. One alone is most
    // likely threaded, and is left free.
    let usual = [Level::Node, unit, Level::Numa][job_size.clamp(1, 3) as usize - 1];
    let asked = map.level.filter(|&level| level != Level::Node);
    let level = match (width, bind) {
        (Some(_), None) => unit,
        (_, Some(bind)) => bind.level,
        (None, None) => asked.unwrap_or(usual),
    };
    let alternates = map.level.is_none() && width.is_none() && level < Level::Core;
    let home = asked.unwrap_or(if alternates { level } else { Level::Node });
    // Cores and threads are simply taken in order.
    let home = if home >= unit && map.per_part.is_none() { Level::Node } else { home };

    let insisted = bind.is_some() || map.width.is_some();
    let may_overload =
        map.oversubscribe || bind.is_some_and(|bind| bind.overload) || level < Level::Core;
    let (shares, overloaded) =
        share(topology, placement, ranks.len(), (home, unit), width.unwrap_or(1));
    if level == Level::Node || (overloaded && !insisted) {
        return free();
    } else if overloaded && !may_overload {
        return Err(format!(
            "{} ranks of {} cores each do not fit in the {} cores allowed here; use --bind-to none or --oversubscribe",
            ranks.len(),
            width.unwrap_or(1),
            topology.parts(unit).len(),
        ));
    }
    let widen = |cpus: Cpus| {
        let parts = topology.touched(level, &cpus).into_iter().map(|i| &topology.parts(level)[i]);
        Some(parts.flat_map(|part| part.cpus.iter().copied()).collect())
    };
    Ok(shares.into_iter().map(widen).collect())
}

/// Gives each rank `width` units of its home, and says whether any unit had to be given twice.
fn share(
    topology: &Topology,
    placement: &Placement,
    ranks: usize,
    (home, unit): (Level, Level),
    width: u32,
) -> (Vec<Cpus>, bool) {
    let homes =
        Vec::from_iter(topology.parts(home).iter().map(|part| topology.touched(unit, &part.cpus)));
    let mut used = vec![0; homes.len()];
    let (width, mut turn, mut shares) = (width as usize, 0, Vec::new());
    for position in 0..ranks {
        let index = match placement.map.per_part {
            Some(each) => position / each as usize % homes.len(),
            // A cpuset can make the homes unequal, so a full one passes its turn.
            None => {
                let mut in_turn = (turn..turn + homes.len()).map(|at| at % homes.len());
                in_turn
                    .find(|&at| used[at] + width <= homes[at].len())
                    .unwrap_or(turn % homes.len())
            }
        };
        let units = homes[index].iter().cycle().skip(used[index] % homes[index].len());
        let units = units.take(width.min(homes[index].len()));
        shares.push(units.flat_map(|&at| topology.parts(unit)[at].cpus.iter().copied()).collect());
        (used[index], turn) = (used[index] + width, index + 1);
    }
    (shares, used.iter().zip(&homes).any(|(&used, units)| used > units.len()))
}

fn pinned(topology: &Topology, pin: &Pin) -> Result<Cpus, String> {
    let mut cpus = Cpus::new();
    for (package, positions) in &pin.cores {
        let within = match package {
            Some(package) => topology.parts(Level::Package).get(*package as usize),
            None => topology.parts(Level::Node).first(),
        };
        let within = within.ok_or("the rankfile names a package that this node lacks")?;
        let cores = topology.touched(Level::Core, &within.cpus);
        for position in positions.clone().unwrap_or_else(|| (0..cores.len() as u32).collect()) {
            let lacking =
                || format!("the rankfile names core {position} of only {} allowed", cores.len());
            let core = cores.get(position as usize).ok_or_else(lacking)?;
            cpus.extend(&topology.parts(Level::Core)[*core].cpus);
        }
    }
    Ok(cpus)
}

/// A binding in words.
pub(crate) fn describe(topology: &Topology, cpus: Option<&Cpus>) -> String {
    let Some(cpus) = cpus else { return "not bound".to_owned() };
    let at = |level| list(topology.touched(level, cpus).into_iter().map(|index| index as u32));
    let (package, numa, cores) = (at(Level::Package), at(Level::Numa), at(Level::Core));
    format!(
        "bound to package {package}, numa {numa}, cores {cores} (cpus {})",
        list(cpus.iter().copied())
    )
}

/// The position of each rank's GPU: the least used of those on its NUMA nodes, or else of all.
pub(crate) fn nearest_gpus(topology: &Topology, bindings: &[Option<Cpus>]) -> Vec<Option<usize>> {
    let mut users = vec![0; topology.gpus.len()];
    let mut choose = |cpus: &Option<Cpus>| {
        let near = |level, numa: Option<u32>| {
            let numa = topology.parts(Level::Numa).iter().find(|part| Some(part.id) == numa);
            numa.zip(cpus.as_ref()).is_some_and(|(numa, cpus)| {
                let ours = topology.touched(level, cpus);
                topology.touched(level, &numa.cpus).iter().any(|part| ours.contains(part))
            })
        };
        let distance = |numa| (!near(Level::Numa, numa), !near(Level::Package, numa));
        let gpu =
            (0..users.len()).min_by_key(|&gpu| (distance(topology.gpus[gpu].numa), users[gpu]))?;
        users[gpu] += 1;
        Some(gpu)
    };
    bindings.iter().map(&mut choose).collect()
}
