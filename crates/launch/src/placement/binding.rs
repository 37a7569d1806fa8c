//! Binds one node's ranks to its processors.

use regatta_batch::CpusPerTask;
use regatta_pmix::Rank;

use super::policy::{BindTo, DefaultBinding, Pin, PinnedCores, Placement, RankBy};
use crate::topology::{Cpus, Level, Topology, list};

/// Why a node's ranks cannot be bound as was asked.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum BindError {
    #[error(
        "{ranks} ranks of {width} cores each do not fit in the {cores} cores allowed here; \
         use --bind-to none or --oversubscribe"
    )]
    TooFewCores { ranks: usize, width: u32, cores: usize },
    #[error("the rankfile names a package that this node lacks")]
    NoSuchPackage,
    #[error("the rankfile names core {position} of only {cores} allowed")]
    NoSuchCore { position: u32, cores: usize },
    #[error("processors {asked} are not among those allowed here, {allowed}")]
    NotAllowed { asked: String, allowed: String },
}

/// How a node's processors are shared out.
struct Sharing {
    /// What ranks are given: cores, or hardware threads.
    unit: Level,
    /// How many of those each rank is given.
    width: u32,
    /// The parts that take ranks in turn. A rank's units all lie in one of them.
    home: Level,
    /// Each rank is bound to the whole parts of this kind that hold its units.
    bound_to: Level,
}

/// The processors of each of a node's `ranks`, or none where a rank is left free. They are always
/// among those that the agent itself may use.
pub(crate) fn bind(
    topology: &Topology,
    placement: &Placement,
    ranks: &[Rank],
    job_size: u32,
) -> Result<Vec<Option<Cpus>>, BindError> {
    let Placement { map, bind, pins, .. } = placement;
    let unbound = || Ok(vec![None; ranks.len()]);
    if bind.as_ref().is_some_and(|bind| bind.level == Level::Node) {
        return unbound();
    } else if !pins.is_empty() {
        let of_rank = |rank: &Rank| pinned(topology, &pins[rank.0 as usize]).map(Some);
        return ranks.iter().map(of_rank).collect();
    } else if let Some(bind) = bind.as_ref().filter(|bind| !bind.lists.0.is_empty()) {
        let lists = bind.lists.0.iter().cycle().take(ranks.len());
        return lists.map(|cpus| check_allowed(topology, cpus).map(Some)).collect();
    }

    let sharing = Sharing::choose(topology, placement, ranks.len(), job_size);
    if sharing.bound_to == Level::Node {
        return unbound();
    }
    let (mut shares, is_overloaded) = sharing.share_out(topology, map.per_part, ranks.len());
    let was_asked_for = bind.is_some() || map.width.is_some();
    let may_overload = map.oversubscribe
        || bind.as_ref().is_some_and(|bind| bind.overload)
        || sharing.bound_to < Level::Core;
    if is_overloaded && !was_asked_for {
        return unbound();
    } else if is_overloaded && !may_overload {
        let cores = topology.parts(sharing.unit).len();
        return Err(BindError::TooFewCores { ranks: ranks.len(), width: sharing.width, cores });
    }
    renumber(topology, placement.rank_by, &mut shares);
    let widen = |cpus: Cpus| {
        let parts = topology.parts(sharing.bound_to);
        let touched = topology.touched(sharing.bound_to, &cpus);
        Some(touched.into_iter().flat_map(|position| parts[position].cpus.clone()).collect())
    };
    Ok(shares.into_iter().map(widen).collect())
}

impl Sharing {
    fn choose(topology: &Topology, placement: &Placement, ranks: usize, job_size: u32) -> Self {
        let Placement { map, bind, .. } = placement;
        let even_share = (topology.allowed().len() / ranks.max(1)).max(1) as u32;
        let width_of =
            |bind: &BindTo| if bind.divides_evenly { Some(even_share) } else { bind.width };
        let asked_width = map.width.or(bind.as_ref().and_then(width_of));
        let from_slurm =
            placement.cpus_per_task.filter(|cpus| cpus.count > 1 && asked_width.is_none());
        let counts_threads = map.threads_as_cores
            || from_slurm.is_some_and(|cpus| are_threads(topology, cpus))
            || bind.as_ref().is_some_and(|bind| bind.level == Level::Thread);
        let unit = if counts_threads { Level::Thread } else { Level::Core };
        let width = asked_width.or(from_slurm.map(|cpus| cpus.count));

        let mapped_to = map.level.filter(|&level| level != Level::Node);
        let bound_to = match (bind, width) {
            (Some(bind), _) => bind.level,
            (None, Some(_)) => unit,
            (None, None) => mapped_to.unwrap_or(default_level(placement, unit, job_size)),
        };
        let takes_turns = map.level.is_none() && width.is_none() && bound_to < Level::Core;
        let home = mapped_to.unwrap_or(if takes_turns { bound_to } else { Level::Node });
        // Cores and threads are simply taken in order.
        let home = if home >= unit && map.per_part.is_none() { Level::Node } else { home };
        Self { unit, width: width.unwrap_or(1), home, bound_to }
    }

    /// Gives each rank its units, and says whether any unit had to be given twice. With `per_home`,
    /// each home takes that many ranks before the next takes any.
    fn share_out(
        &self,
        topology: &Topology,
        per_home: Option<u32>,
        ranks: usize,
    ) -> (Vec<Cpus>, bool) {
        let units_of = |part: &_| topology.touched(self.unit, part);
        let homes: Vec<_> = topology.parts(self.home).iter().map(|it| units_of(&it.cpus)).collect();
        let width = self.width as usize;
        let mut used = vec![0; homes.len()];
        let mut turn = 0;
        let mut shares = Vec::new();
        for position in 0..ranks {
            let home = match per_home {
                Some(each) => position / each as usize % homes.len(),
                // A cpuset can make the homes unequal, so a full one passes its turn.
                None => {
                    let mut in_turn = (turn..turn + homes.len()).map(|home| home % homes.len());
                    let has_room = |&home: &usize| used[home] + width <= homes[home].len();
                    in_turn.find(has_room).unwrap_or(turn % homes.len())
                }
            };
            let units = homes[home].iter().cycle().skip(used[home] % homes[home].len());
            let units = units.take(width.min(homes[home].len()));
            shares.push(
                units.flat_map(|&unit| topology.parts(self.unit)[unit].cpus.clone()).collect(),
            );
            used[home] += width;
            turn = home + 1;
        }
        let is_overloaded = used.iter().zip(&homes).any(|(&used, units)| used > units.len());
        (shares, is_overloaded)
    }
}

/// Whether Slurm's CPUs are hardware threads. Where the job's count is that of our cores, and not
/// that of our threads, they are cores.
fn are_threads(topology: &Topology, cpus: CpusPerTask) -> bool {
    let cores = topology.parts(Level::Core).len() as u32;
    !cpus.are_whole_cores && cpus.on_this_node != Some(cores)
}

fn default_level(placement: &Placement, unit: Level, job_size: u32) -> Level {
    match (placement.default_binding, job_size) {
        // One rank alone is most likely threaded.
        (DefaultBinding::Unbound, _) | (_, ..=1) | (DefaultBinding::LikeMpirunWithThreads, 2) => {
            Level::Node
        }
        (_, 2) => unit,
        _ => Level::Numa,
    }
}

/// Puts the shares in the order in which the node's ranks take them.
fn renumber(topology: &Topology, order: Option<RankBy>, shares: &mut Vec<Cpus>) {
    let first_of = |level, cpus: &Cpus| topology.touched(level, cpus).first().copied();
    match order {
        Some(RankBy::Fill) => shares.sort_by_cached_key(|cpus| first_of(Level::Thread, cpus)),
        Some(RankBy::Part(level)) => {
            let mut earlier_in_part = vec![0; topology.parts(level).len()];
            let mut keyed = Vec::new();
            for cpus in shares.drain(..) {
                let part = first_of(level, &cpus).unwrap_or(0);
                keyed.push(((earlier_in_part[part], part), cpus));
                earlier_in_part[part] += 1;
            }
            keyed.sort_by_key(|(turn_and_part, _)| *turn_and_part);
            shares.extend(keyed.into_iter().map(|(_, cpus)| cpus));
        }
        _ => {}
    }
}

fn check_allowed(topology: &Topology, cpus: &Cpus) -> Result<Cpus, BindError> {
    if !cpus.is_subset(topology.allowed()) {
        let allowed = list(topology.allowed().iter().copied());
        return Err(BindError::NotAllowed { asked: list(cpus.iter().copied()), allowed });
    }
    Ok(cpus.clone())
}

fn pinned(topology: &Topology, pin: &Pin) -> Result<Cpus, BindError> {
    let mut cpus = Cpus::new();
    for PinnedCores { package, positions } in &pin.cores {
        let within = match package {
            Some(package) => topology.parts(Level::Package).get(*package as usize),
            None => topology.parts(Level::Node).first(),
        };
        let cores = topology.touched(Level::Core, &within.ok_or(BindError::NoSuchPackage)?.cpus);
        for position in positions.clone().unwrap_or_else(|| (0..cores.len() as u32).collect()) {
            let core = cores.get(position as usize);
            let core = core.ok_or(BindError::NoSuchCore { position, cores: cores.len() })?;
            cpus.extend(&topology.parts(Level::Core)[*core].cpus);
        }
    }
    Ok(cpus)
}

/// A binding in words.
pub(crate) fn describe(topology: &Topology, cpus: Option<&Cpus>) -> String {
    let Some(cpus) = cpus else { return "not bound".to_owned() };
    let [package, numa, cores] =
        [Level::Package, Level::Numa, Level::Core].map(|level| topology.touched_list(level, cpus));
    let cpus = list(cpus.iter().copied());
    format!("bound to package {package}, numa {numa}, cores {cores} (cpus {cpus})")
}
