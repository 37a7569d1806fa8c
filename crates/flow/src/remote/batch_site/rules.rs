//! How many nodes and how much time a batch job should ask for, given the tasks that wait.

use std::time::Duration;

use crate::config::{Clustering, PilotSettings};
use crate::packing::Need;
use crate::resources::Resources;

/// The tasks that a site of pilots may hold, beside other sites, before it has any worker.
pub(in crate::remote) const LEAST_PARALLELISM: usize = 16;
/// What a job is given beyond its tasks' time, to start and to stage files.
const MARGIN: Duration = Duration::from_secs(60);
/// A shorter pilot would hardly start sooner.
const LEAST_PILOT: Duration = Duration::from_secs(600);
/// Swift's constant: overallocation falls from low to high over tasks of about this many seconds.
const DECAY_S: f64 = 1000.0;

/// The size and length of one batch job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct JobShape {
    pub(super) nodes: u32,
    /// What the job asks for on each node. Zero memory stands for the queue's default.
    pub(super) per_node: Resources,
    pub(super) walltime: Option<Duration>,
}

/// How tasks are put into batch jobs.
#[derive(Clone, Debug)]
pub(super) enum JobKind {
    /// A job for each task.
    Single,
    /// Short tasks share a job, and run in turn.
    Clusters(Clustering),
    /// Jobs hold cores, and take whatever task waits.
    Pilots(PilotSettings),
}

/// What decides the shapes of a site's jobs.
#[derive(Clone, Debug)]
pub(super) struct ShapeRules {
    pub(super) job_kind: JobKind,
    /// What each kind of node has, smallest first. An amount that is not known is unlimited.
    pub(super) nodes: Vec<Resources>,
    /// The longest job that the queue takes, if known.
    pub(super) max_walltime: Option<Duration>,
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

impl JobShape {
    /// The cores of all its nodes.
    pub(super) fn total_cores(&self) -> u64 {
        u64::from(self.nodes) * u64::from(self.per_node.cores)
    }

    /// How many of the job's cores one task makes unavailable to others like it. That is more than it
    /// asks for if memory or GPUs run out first, and whole nodes if it needs several.
    pub(super) fn cores_taken(&self, need: Need) -> u64 {
        let cores = u64::from(self.per_node.cores);
        match self.per_node.count_of(need.resources) {
            0 => need.nodes_like(self.per_node).map_or(u64::MAX, |nodes| u64::from(nodes) * cores),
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

impl ShapeRules {
    /// The kind of node of which a task needs the fewest, and how many of those it needs.
    fn node_for(&self, need: Need) -> Option<(Resources, u32)> {
        let possible = self.nodes.iter().filter_map(|node| Some((*node, need.nodes_like(*node)?)));
        possible.min_by_key(|(_, count)| *count)
    }

    /// The job for one task, or for a cluster of tasks whose walltimes add up to that of `need`. A
    /// task that fits no known node may be meant for another queue, so the batch system judges it.
    pub(super) fn own_job(&self, need: Need) -> JobShape {
        let nodes = self.node_for(need).map_or(1, |(_, count)| count);
        let with_margin = |time: Duration| {
            (time + MARGIN).min(self.max_walltime.unwrap_or(Duration::MAX)).max(time)
        };
        JobShape {
            nodes,
            per_node: share_of(need, nodes),
            walltime: need.walltime.map(with_margin),
        }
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
    fn longest(&self, pilots: &PilotSettings) -> Option<Duration> {
        pilots.max_job_time.map(|time| time.min(self.max_walltime.unwrap_or(Duration::MAX)))
    }

    /// The smallest pilot for `tasks` tasks with this need, or why there is none.
    pub(super) fn pilot(
        &self,
        pilots: &PilotSettings,
        need: Need,
        tasks: u64,
    ) -> Result<JobShape, NoPilot> {
        let (node, nodes) = self.node_for(need).ok_or(NoPilot::Resources(need.resources))?;
        let per_node = Self::pilot_node(node, share_of(need, nodes), tasks);
        let nodes = nodes.next_multiple_of(pilots.node_granularity as u32);
        if let Some(most) = pilots.max_nodes_per_job.filter(|most| nodes as usize > *most) {
            return Err(NoPilot::Nodes { nodes, most });
        }
        let Some(time) = need.walltime else {
            return Ok(JobShape { nodes, per_node, walltime: self.longest(pilots) });
        };
        let low = pilots.low_overallocation;
        let high = pilots.high_overallocation;
        let factor = high + (low - high) * (-time.as_secs_f64() / DECAY_S).exp();
        let time_for_tasks = time.mul_f64(factor.clamp(1.0, 1000.0)).max(LEAST_PILOT);
        let wanted =
            Duration::from_secs(time_for_tasks.as_secs()) + pilots.reserve.unwrap_or(MARGIN);
        let allowed = self.longest(pilots).or(self.max_walltime).unwrap_or(Duration::MAX);
        let walltime = wanted.min(allowed);
        let shape = JobShape { nodes, per_node, walltime: Some(walltime) };
        if !self.holds(pilots, shape, Duration::ZERO, need) {
            return Err(NoPilot::Time { time, walltime, reserve: reserve(pilots, walltime) });
        }
        Ok(shape)
    }

    /// Whether a pilot of this `age` is wide enough for a task, and has time left for it.
    pub(super) fn holds(
        &self,
        pilots: &PilotSettings,
        shape: JobShape,
        age: Duration,
        need: Need,
    ) -> bool {
        let has_time = match (shape.walltime, need.walltime) {
            // A task that states no time goes only to a pilot of the greatest length.
            (own, None) if own != self.longest(pilots) => false,
            (Some(own), time) => age + time.unwrap_or_default() + reserve(pilots, own) <= own,
            // The pilot has the queue's default time, which is not known.
            (None, time) => time.is_none(),
        };
        has_time && shape.cores_taken(need) <= shape.total_cores()
    }
}

/// The last part of a pilot's time, in which it takes no task. It is at most half, so that a pilot
/// can always take a task with no walltime.
fn reserve(pilots: &PilotSettings, walltime: Duration) -> Duration {
    pilots.reserve.unwrap_or(MARGIN.min(walltime / 10)).min(walltime / 2)
}

/// Divides `cores` among at most `max_count` pilots, none smaller than `least`. They differ in size
/// by the `spread` setting, so that a small one can start soon.
pub(super) fn sizes(
    pilots: &PilotSettings,
    least: JobShape,
    cores: u64,
    max_count: usize,
) -> Vec<JobShape> {
    let step = pilots.node_granularity as u64;
    let max_nodes = match pilots.max_nodes_per_job {
        Some(most) => most as u64 / step * step,
        None => least.nodes.into(),
    };
    let count = cores.div_ceil(least.total_cores()).min(max_count as u64);
    let mean_nodes = cores.div_ceil(least.per_node.cores.into()) as f64 / count as f64;
    let mut shapes = Vec::new();
    for position in 0..count {
        // This runs evenly from nearly -1 for the first pilot to nearly 1 for the last.
        let slant = (2 * position + 1) as f64 / count as f64 - 1.0;
        let nodes = (mean_nodes * (1.0 + pilots.spread.min(1.0) * slant)).round() as u64;
        let nodes = nodes.next_multiple_of(step).min(max_nodes) as u32;
        shapes.push(JobShape { nodes: nodes.max(least.nodes), ..least });
    }
    shapes
}
