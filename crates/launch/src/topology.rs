//! The processors and devices of a node, as far as this process may use them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use rustix::thread::{CpuSet, sched_getaffinity};
use serde::{Deserialize, Serialize};

/// A kind of part of a node, from the largest to the smallest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Level {
    Node,
    Package,
    Numa,
    L3,
    Core,
    Thread,
}

impl Level {
    pub(crate) const ALL: [Self; 6] =
        [Self::Node, Self::Package, Self::Numa, Self::L3, Self::Core, Self::Thread];
}

/// Processors, by the kernel's numbers.
pub(crate) type Cpus = BTreeSet<u32>;

#[derive(Clone, Debug)]
pub(crate) struct Gpu {
    pub(crate) vendor: Vendor,
    pub(crate) numa: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Vendor {
    Nvidia,
    Amd,
    Intel,
}

/// One part of a node.
#[derive(Clone, Debug)]
pub(crate) struct Part {
    /// The kernel's number for it, or for a core or cache that of its first processor.
    pub(crate) id: u32,
    pub(crate) cpus: Cpus,
}

#[derive(Clone, Debug)]
pub(crate) struct Topology {
    /// The parts of each level, with neighbours next to each other.
    parts: [Vec<Part>; 6],
    /// In the order of their bus addresses.
    pub(crate) gpus: Vec<Gpu>,
    /// Whether there is an adapter for InfiniBand, Omni-Path, Slingshot, EFA or the like.
    fabric: bool,
}

/// What the launcher needs to know of a node to place ranks on it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Facts {
    /// How many parts it has of each level.
    pub counts: [u32; 6],
    pub gpus: u32,
    pub fabric: bool,
}

impl Facts {
    pub(crate) fn count(&self, level: Level) -> u32 {
        self.counts[level as usize]
    }
}

impl Topology {
    pub(crate) fn of_this_node() -> Self {
        let allowed = sched_getaffinity(None).map(|set| {
            (0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).map(|cpu| cpu as u32).collect()
        });
        // The mask of a node with more than 1,024 processors does not fit the call.
        let online = || numbers_in(Path::new("/sys/devices/system/cpu/online"));
        let allowed = allowed.ok().or_else(online).unwrap_or_else(|| Cpus::from([0]));
        Self::read(Path::new("/"), &allowed)
    }

    /// Reads the `sys` and `dev` under `root`. What they do not say is taken to be flat.
    pub(crate) fn read(root: &Path, allowed: &Cpus) -> Self {
        let system = root.join("sys/devices/system");
        // Each processor's part at each level. A list of siblings settles all of them at once.
        let mut places: BTreeMap<u32, [Option<u32>; 6]> = allowed
            .iter()
            .map(|&cpu| (cpu, [Some(0), None, None, None, None, Some(cpu)]))
            .collect();
        let mut settle = |level: Level, cpu: u32, list: &Path, id: Option<u32>| {
            if places.get(&cpu).is_some_and(|place| place[level as usize].is_some()) {
                return;
            }
            let siblings = numbers_in(list).unwrap_or_default();
            for sibling in &siblings {
                if let Some(place) = places.get_mut(sibling) {
                    place[level as usize] = id.or(siblings.first().copied());
                }
            }
        };
        for &cpu in allowed {
            let dir = system.join(format!("cpu/cpu{cpu}"));
            settle(Level::Package, cpu, &dir.join("topology/core_siblings_list"), None);
            settle(Level::L3, cpu, &dir.join("cache/index3/shared_cpu_list"), None);
            settle(Level::Core, cpu, &dir.join("topology/thread_siblings_list"), None);
        }
        for numa in numbers_in(&system.join("node/online")).unwrap_or_default() {
            settle(
                Level::Numa,
                u32::MAX,
                &system.join(format!("node/node{numa}/cpulist")),
                Some(numa),
            );
        }
        let mut places: Vec<[u32; 6]> = (places.iter())
            .map(|(&cpu, &[_, package, numa, l3, core, _])| {
                let package = package.unwrap_or(0);
                [0, package, numa.unwrap_or(0), l3.unwrap_or(package), core.unwrap_or(cpu), cpu]
            })
            .collect();
        places.sort_unstable();
        let has =
            |dir| fs::read_dir(root.join(dir)).is_ok_and(|mut entries| entries.next().is_some());
        Self {
            parts: Level::ALL.map(|level| group(&places, level)),
            gpus: gpus(&root.join("sys/bus/pci/devices")),
            fabric: ["sys/class/infiniband", "sys/class/cxi", "sys/class/gni", "sys/class/bxi"]
                .into_iter()
                .any(has),
        }
    }

    pub(crate) fn parts(&self, level: Level) -> &[Part] {
        &self.parts[level as usize]
    }

    /// The positions of the parts of a level that hold any of `cpus`.
    pub(crate) fn touched(&self, level: Level, cpus: &Cpus) -> Vec<usize> {
        let parts = self.parts(level).iter().enumerate();
        parts.filter(|(_, part)| !part.cpus.is_disjoint(cpus)).map(|(index, _)| index).collect()
    }

    pub(crate) fn facts(&self) -> Facts {
        let counts = Level::ALL.map(|level| self.parts(level).len() as u32);
        Facts { counts, gpus: self.gpus.len() as u32, fabric: self.fabric }
    }

    /// Where `cpus` lie, in the form from which Open MPI works out what two ranks share.
    pub(crate) fn locality(&self, cpus: &Cpus) -> String {
        use Level::*;
        let fields = [("SK", Package), ("L3", L3), ("L2", Core), ("L1", Core), ("CR", Core)];
        let fields =
            fields.into_iter().chain([("HT", Thread), ("NM", Numa)]).map(|(name, level)| {
                format!("{name}{}", list(self.touched(level, cpus).into_iter().map(|i| i as u32)))
            });
        Vec::from_iter(fields).join(":")
    }
}

fn group(places: &[[u32; 6]], level: Level) -> Vec<Part> {
    let mut parts: Vec<Part> = Vec::new();
    for place in places {
        let (id, cpu) = (place[level as usize], place[Level::Thread as usize]);
        match parts.iter_mut().rfind(|part| part.id == id) {
            Some(part) => part.cpus.extend([cpu]),
            None => parts.push(Part { id, cpus: Cpus::from([cpu]) }),
        }
    }
    parts
}

fn gpus(devices: &Path) -> Vec<Gpu> {
    let paths = BTreeSet::from_iter(
        fs::read_dir(devices).into_iter().flatten().flatten().map(|e| e.path()),
    );
    let gpu = |path: &Path| {
        let read = |name| fs::read_to_string(path.join(name)).ok();
        // Display controllers and processing accelerators.
        let class = read("class").filter(|c| c.starts_with("0x03") || c.starts_with("0x12"))?;
        let vendor = match read("vendor")?.trim() {
            "0x10de" => Vendor::Nvidia,
            "0x1002" => Vendor::Amd,
            "0x8086" if class.starts_with("0x0380") => Vendor::Intel,
            _ => return None,
        };
        Some(Gpu { vendor, numa: read("numa_node").and_then(|numa| numa.trim().parse().ok()) })
    };
    paths.iter().filter_map(|path| gpu(path)).collect()
}

fn numbers_in(file: &Path) -> Option<Cpus> {
    parse_list(&fs::read_to_string(file).ok()?)
}

/// Reads a list such as `0-3,8`.
pub(crate) fn parse_list(text: &str) -> Option<Cpus> {
    /// Far more than the kernel's limit of 8,192 processors.
    const MAX: u32 = 1 << 16;
    let mut numbers = Cpus::new();
    for range in text.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last): (u32, u32) = (first.parse().ok()?, last.parse().ok()?);
        numbers.extend((first <= last && last < MAX).then_some(first..=last)?);
    }
    Some(numbers)
}

/// Writes ascending numbers as such a list.
pub(crate) fn list(numbers: impl IntoIterator<Item = u32>) -> String {
    let numbers = Vec::from_iter(numbers);
    let ranges = numbers.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    Vec::from_iter(ranges).join(",")
}
