//! How large and how long a job should be for the tasks that wait.

use std::time::Duration;

use crate::config::{Clustering, Coasters};
use crate::packing::Need;
use crate::resources::Resources;

/// The tasks that a site of pilots may hold, beside other sites, before it has any worker.
pub(in crate::remote) const LEAST_ROOM: usize = 16;
/// What a job is given beyond its tasks' time, to start and to stage files.
const MARGIN: Duration = Duration::from_secs(60);
/// A shorter pilot would hardly start sooner.
const LEAST_PILOT: Duration = Duration::from_secs(600);
/// Swift's constant: overallocation falls from low to high over tasks of about this many seconds.
const DECAY_S: f64 = 1000.0;

/// What is asked of the batch system.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Shape {
    pub(super) nodes: u32,
    /// What it has on each node. With no memory here it has the queue's default.
    pub(super) each: Resources,
    pub(super) walltime: Option<Duration>,
}

/// How tasks are put into batch jobs.
#[derive(Clone, Debug)]
pub(super) enum Packing {
    /// A job for each task.
    Single,
    /// Short tasks share a job, and run in turn.
    Clusters(Clustering),
    /// Jobs hold cores, and take whatever task waits.
    Pilots(Coasters),
}

/// What decides the shapes of a site's jobs.
#[derive(Clone, Debug)]
pub(super) struct Rules {
    pub(super) packing: Packing,
    /// What each kind of node has, smallest first. An amount that is not known is unlimited.
    pub(super) nodes: Vec<Resources>,
    /// The longest job that the queue takes, if known.
    pub(super) limit: Option<Duration>,
}

/// Why no pilot can run a task. As text, it follows the app's name.
#[derive(Debug, thiserror::Error)]
pub(super) enum NoPilot {
    #[error("asks for {0}, which no node of its site has")]
    Resources(Resources),
    #[error("needs a pilot of {nodes} nodes, and maxNodesPerJob is {most}")]
    Nodes { nodes: u32, most: usize },
    #[error(
        "has a maxWallTime of {} s, and the longest pilot has {} s, less {} s in reserve",
        .time.as_secs(), .walltime.as_secs(), .reserve.as_secs()
    )]
    Time { time: Duration, walltime: Duration, reserve: Duration },
}

impl Shape {
    /// The cores of all its nodes.
    pub(super) fn slots(&self) -> u64 {
        u64::from(self.nodes) * u64::from(self.each.cores)
    }

    /// The slots that a task keeps from others like it: whole nodes, if it needs more than one.
    pub(super) fn cost(&self, need: Need) -> u64 {
        let cores = u64::from(self.each.cores);
        match self.each.count_of(need.resources) {
            0 => need.nodes_like(self.each).map_or(u64::MAX, |nodes| u64::from(nodes) * cores),
            count => (cores / count).max(1),
        }
    }
}

/// What each of `nodes` nodes must give a task.
fn share_of(need: Need, nodes: u32) -> Resources {
    let Resources { cores, memory, gpus } = need.resources;
    let per_rank = need.cores_per_rank.unwrap_or(1).max(1);
    Resources {
        cores: (cores / per_rank).div_ceil(nodes) * per_rank,
        memory: memory.div_ceil(nodes.into()),
        gpus: gpus.div_ceil(nodes),
    }
}

impl Rules {
    /// The kind of node of which a task needs fewest, and that number.
    fn node_for(&self, need: Need) -> Option<(Resources, u32)> {
        let possible = self.nodes.iter().filter_map(|node| Some((*node, need.nodes_like(*node)?)));
        possible.min_by_key(|(_, count)| *count)
    }

    /// A job for tasks that are known beforehand and run in turn, `need` being their sum. One that
    /// fits no node may be meant for another queue, and is left to the batch system to judge.
    pub(super) fn own_job(&self, need: Need) -> Shape {
        let nodes = self.node_for(need).map_or(1, |(_, count)| count);
        let with_margin =
            |time: Duration| (time + MARGIN).min(self.limit.unwrap_or(Duration::MAX)).max(time);
        Shape { nodes, each: share_of(need, nodes), walltime: need.walltime.map(with_margin) }
    }

    /// What a pilot takes of a `node`, for `tasks` waiting tasks that each need `share` of one.
    /// That is all of its cores, unless memory or GPUs run out first. GPUs are dear, so it takes
    /// no more of those than the tasks can use.
    fn pilot_node(node: Resources, share: Resources, tasks: u64) -> Resources {
        let cores = if node.cores == u32::MAX { share.cores } else { node.cores };
        let by_cores = u64::from(cores / share.cores.max(1));
        let mut count = Resources { cores, ..node }.count_of(share);
        if share.gpus > 0 {
            count = count.min(tasks.max(1));
        }
        Resources {
            cores: if count == by_cores { cores } else { share.cores * count as u32 },
            memory: share.memory.saturating_mul(count),
            gpus: share.gpus * count as u32,
        }
    }

    /// The walltime of the pilots that take tasks with none of their own.
    fn longest(&self, pilots: &Coasters) -> Option<Duration> {
        pilots.max_job_time.map(|time| time.min(self.limit.unwrap_or(Duration::MAX)))
    }

    /// The smallest pilot for `tasks` tasks with this need, or why there is none.
    pub(super) fn pilot(
        &self,
        pilots: &Coasters,
        need: Need,
        tasks: u64,
    ) -> Result<Shape, NoPilot> {
        let (node, nodes) = self.node_for(need).ok_or(NoPilot::Resources(need.resources))?;
        let each = Self::pilot_node(node, share_of(need, nodes), tasks);
        let nodes = nodes.next_multiple_of(pilots.node_granularity as u32);
        if let Some(most) = pilots.max_nodes_per_job.filter(|most| nodes as usize > *most) {
            return Err(NoPilot::Nodes { nodes, most });
        }
        let Some(time) = need.walltime else {
            return Ok(Shape { nodes, each, walltime: self.longest(pilots) });
        };
        let low = pilots.low_overallocation;
        let high = pilots.high_overallocation;
        let factor = high + (low - high) * (-time.as_secs_f64() / DECAY_S).exp();
        let wish = time.mul_f64(factor.clamp(1.0, 1000.0)).max(LEAST_PILOT);
        let wish = Duration::from_secs(wish.as_secs()) + pilots.reserve.unwrap_or(MARGIN);
        let walltime = wish.min(self.longest(pilots).or(self.limit).unwrap_or(Duration::MAX));
        let shape = Shape { nodes, each, walltime: Some(walltime) };
        if !self.holds(pilots, shape, Duration::ZERO, need) {
            return Err(NoPilot::Time { time, walltime, reserve: reserve(pilots, walltime) });
        }
        Ok(shape)
    }

    /// Whether a pilot of this `age` is wide enough for a task, and has time left for it.
    pub(super) fn holds(&self, pilots: &Coasters, shape: Shape, age: Duration, need: Need) -> bool {
        let has_time = match (shape.walltime, need.walltime) {
            (own, None) if own != self.longest(pilots) => false,
            (Some(own), time) => age + time.unwrap_or_default() + reserve(pilots, own) <= own,
            // It has the queue's default, which is not known.
            (None, time) => time.is_none(),
        };
        has_time && shape.cost(need) <= shape.slots()
    }
}

/// The last part of a pilot's time, in which it takes no task. It is at most half, so that a pilot
/// can always take a task with no walltime.
fn reserve(pilots: &Coasters, walltime: Duration) -> Duration {
    pilots.reserve.unwrap_or(MARGIN.min(walltime / 10)).min(walltime / 2)
}

/// At most `count` pilots, each at least `least`, for `slots` in all. They differ in size by
/// `spread`, so that a small one starts soon.
pub(super) fn sizes(pilots: &Coasters, least: Shape, slots: u64, count: usize) -> Vec<Shape> {
    let step = pilots.node_granularity as u64;
    let most =
        pilots.max_nodes_per_job.map_or(least.nodes.into(), |most| most as u64 / step * step);
    let count = slots.div_ceil(least.slots()).min(count as u64);
    let mean = slots.div_ceil(least.each.cores.into()) as f64 / count as f64;
    let size = |at: u64| {
        let slant = (2 * at + 1) as f64 / count as f64 - 1.0;
        let nodes = (mean * (1.0 + pilots.spread.min(1.0) * slant)).round() as u64;
        Shape { nodes: (nodes.next_multiple_of(step).min(most) as u32).max(least.nodes), ..least }
    };
    (0..count).map(size).collect()
}
