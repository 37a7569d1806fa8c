//! What this node has for tasks.

use std::{env, fs, thread};

use crate::config::SiteConfig;
use crate::packing::Need;
use crate::resources::{Resources, StatedResources};
use crate::site::Attempt;

/// What a local site may use of this node.
pub(crate) struct LocalNode {
    pub(super) capacity: Resources,
    /// The names by which CUDA knows its GPUs, as far as they are known.
    gpu_names: Vec<String>,
    /// Whether a task that asks for no cores takes one. It does not where the user has said how
    /// many tasks run at once.
    pub(super) counts_every_task: bool,
    /// How many tasks it takes at once, unless the user has said.
    pub(super) parallelism: usize,
}

impl LocalNode {
    /// What the node has, unless `site` says otherwise.
    pub(crate) fn of_site(site: &SiteConfig) -> Self {
        let gpu_names = gpu_names();
        let found = Resources { cores: cores(), memory: memory(), gpus: gpu_names.len() as u32 };
        let capacity = site.node.or(found);
        let slots = site.pilots.as_ref().and_then(|pilots| pilots.tasks_per_node);
        let is_limited = site.max_parallel.or(site.initial_parallel).or(slots).is_some();
        Self {
            capacity,
            gpu_names,
            counts_every_task: site.node.cores.is_some() || !is_limited,
            parallelism: slots.unwrap_or(capacity.cores as usize),
        }
    }

    /// For a worker, whose service has already fitted its tasks to the batch job.
    pub(crate) fn of_worker() -> Self {
        let parallelism = cores() as usize;
        Self {
            capacity: Resources::UNLIMITED,
            gpu_names: gpu_names(),
            counts_every_task: true,
            parallelism,
        }
    }

    /// What an attempt takes of the node. An MPI job that states no cores may have more ranks than
    /// there are, and then runs alone.
    pub(super) fn need_of(&self, attempt: &Attempt) -> Need {
        let mut resources = attempt.resources.total(attempt.ranks);
        if let StatedResources { cores: None, .. } = attempt.resources {
            let counts = self.counts_every_task || attempt.ranks.is_some();
            resources.cores = if counts { resources.cores.min(self.capacity.cores) } else { 0 };
        }
        Need { resources, ..Need::default() }
    }

    /// The value of `CUDA_VISIBLE_DEVICES` that shows the GPUs at these positions.
    pub(super) fn visible_devices(&self, positions: &[usize]) -> String {
        let name = |at: &usize| self.gpu_names.get(*at).cloned().unwrap_or_else(|| at.to_string());
        positions.iter().map(name).collect::<Vec<_>>().join(",")
    }
}

fn cores() -> u32 {
    thread::available_parallelism().map_or(1, |cores| cores.get() as u32)
}

/// The node's memory, or the limit of this process's cgroup if that is less, as in a batch job.
fn memory() -> u64 {
    let system = rustix::system::sysinfo();
    let mut least = system.totalram.saturating_mul(system.mem_unit.into());
    for line in fs::read_to_string("/proc/self/cgroup").unwrap_or_default().lines() {
        let (mount, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("/sys/fs/cgroup", "memory.max", group),
            [_, "memory", group] => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => continue,
        };
        for group in std::path::Path::new(group).ancestors() {
            let text = fs::read_to_string(format!("{mount}{}/{file}", group.display()));
            least =
                least.min(text.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(u64::MAX));
        }
    }
    least
}

/// The GPUs that this process was given, or else those that NVIDIA's driver lists.
fn gpu_names() -> Vec<String> {
    if let Ok(given) = env::var("CUDA_VISIBLE_DEVICES") {
        let is_device = |name: &&str| !matches!(*name, "" | "-1" | "NoDevFiles");
        return given.split(',').map(str::trim).filter(is_device).map(String::from).collect();
    }
    let count = fs::read_dir("/proc/driver/nvidia/gpus").map_or(0, Iterator::count);
    (0..count).map(|number| number.to_string()).collect()
}
