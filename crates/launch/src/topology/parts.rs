//! How a node's processors are grouped into packages, NUMA nodes, caches and cores.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rustix::thread::{CpuSet, sched_getaffinity};
use serde::{Deserialize, Serialize};

use super::cpus::{Cpus, list, read_list};
use super::devices::{self, Gpu, Hardware};

/// A kind of part of a node, from the largest to the smallest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Level {
    /// The whole node.
    Node,
    /// A processor package, or socket.
    Package,
    /// The processors that are nearest to one part of the memory.
    Numa,
    /// The processors that share a level 3 cache.
    L3,
    /// A core, with all its hardware threads.
    Core,
    /// One hardware thread.
    Thread,
}

impl Level {
    pub(crate) const ALL: [Self; 6] =
        [Self::Node, Self::Package, Self::Numa, Self::L3, Self::Core, Self::Thread];
}

/// One part of a node.
#[derive(Clone, Debug)]
pub(crate) struct Part {
    /// The kernel's number for a NUMA node or a thread, and for any other part that of its first
    /// processor.
    pub(crate) id: u32,
    pub(crate) cpus: Cpus,
}

/// The parts and devices of one node. It holds only the processors that we may use.
#[derive(Clone, Debug)]
pub(crate) struct Topology {
    /// The folder whose `sys` it was read from.
    pub(super) root: PathBuf,
    /// The parts of each level, with neighbours next to each other.
    parts: [Vec<Part>; 6],
    /// The GPUs, in the order of their bus addresses.
    pub(crate) gpus: Vec<Gpu>,
    pub(crate) hardware: Hardware,
}

/// For each processor, the id of the part of one level that holds it.
type PartIds = BTreeMap<u32, u32>;

impl Topology {
    pub(crate) fn of_this_node() -> Self {
        let allowed = sched_getaffinity(None).map(|set| {
            (0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).map(|cpu| cpu as u32).collect()
        });
        // The mask of a node with more than 1,024 processors does not fit the call.
        let online = || read_list(Path::new("/sys/devices/system/cpu/online"));
        let allowed = allowed.ok().or_else(online).unwrap_or_else(|| Cpus::from([0]));
        Self::read(Path::new("/"), &allowed)
    }

    /// Reads the `sys` under `root`. What it does not say is taken to be flat.
    pub(crate) fn read(root: &Path, allowed: &Cpus) -> Self {
        let system = root.join("sys/devices/system");
        let packages = ids_from_siblings(&system, allowed, "topology/core_siblings_list");
        let caches = ids_from_siblings(&system, allowed, "cache/index3/shared_cpu_list");
        let cores = ids_from_siblings(&system, allowed, "topology/thread_siblings_list");
        let numas = numa_ids(&system);
        let ids_by_level = |&cpu: &u32| {
            let id = |ids: &PartIds, otherwise| ids.get(&cpu).copied().unwrap_or(otherwise);
            let package = id(&packages, 0);
            [0, package, id(&numas, 0), id(&caches, package), id(&cores, cpu), cpu]
        };
        let mut processors: Vec<[u32; 6]> = allowed.iter().map(ids_by_level).collect();
        processors.sort_unstable();
        let gpus = devices::gpus(root);
        let mut hardware = Hardware::adapters(root);
        if !gpus.is_empty() {
            hardware = hardware.or(Hardware::GPU);
        }
        let parts = Level::ALL.map(|level| group(&processors, level));
        Self { root: root.into(), parts, gpus, hardware }
    }

    pub(crate) fn parts(&self, level: Level) -> &[Part] {
        &self.parts[level as usize]
    }

    /// All the processors that we may use.
    pub(crate) fn allowed(&self) -> &Cpus {
        &self.parts(Level::Node)[0].cpus
    }

    /// The positions of the parts of a level that hold any of `cpus`.
    pub(crate) fn touched(&self, level: Level, cpus: &Cpus) -> Vec<usize> {
        let parts = self.parts(level).iter().enumerate();
        parts.filter(|(_, part)| !part.cpus.is_disjoint(cpus)).map(|(index, _)| index).collect()
    }

    /// The same positions, as a list such as `0-3,8`.
    pub(crate) fn touched_list(&self, level: Level, cpus: &Cpus) -> String {
        list(self.touched(level, cpus).into_iter().map(|position| position as u32))
    }

    /// Where `cpus` lie, in the form from which Open MPI works out what two ranks share.
    pub(crate) fn locality(&self, cpus: &Cpus) -> String {
        let fields = [
            ("SK", Level::Package),
            ("L3", Level::L3),
            ("L2", Level::Core),
            ("L1", Level::Core),
            ("CR", Level::Core),
            ("HT", Level::Thread),
            ("NM", Level::Numa),
        ];
        fields.map(|(name, level)| format!("{name}{}", self.touched_list(level, cpus))).join(":")
    }
}

/// Reads each processor's list of the siblings that share a part. One list serves all of them.
fn ids_from_siblings(system: &Path, allowed: &Cpus, file: &str) -> PartIds {
    let mut ids = PartIds::new();
    for cpu in allowed {
        if ids.contains_key(cpu) {
            continue;
        }
        let siblings = read_list(&system.join(format!("cpu/cpu{cpu}/{file}"))).unwrap_or_default();
        if let Some(&first) = siblings.first() {
            ids.extend(siblings.into_iter().map(|sibling| (sibling, first)));
        }
    }
    ids
}

fn numa_ids(system: &Path) -> PartIds {
    let mut ids = PartIds::new();
    for numa in read_list(&system.join("node/online")).unwrap_or_default() {
        let cpus = read_list(&system.join(format!("node/node{numa}/cpulist"))).unwrap_or_default();
        ids.extend(cpus.into_iter().map(|cpu| (cpu, numa)));
    }
    ids
}

/// The parts of one level. Each processor is given as the ids of its parts at every level.
fn group(processors: &[[u32; 6]], level: Level) -> Vec<Part> {
    let mut parts: Vec<Part> = Vec::new();
    for ids in processors {
        let id = ids[level as usize];
        let cpu = ids[Level::Thread as usize];
        match parts.iter_mut().rfind(|part| part.id == id) {
            Some(part) => part.cpus.extend([cpu]),
            None => parts.push(Part { id, cpus: Cpus::from([cpu]) }),
        }
    }
    parts
}
