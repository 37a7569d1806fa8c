//! The cgroup that limits this process's memory, and so that of the ranks that it starts.

use std::fs;
use std::path::{Path, PathBuf};

const TOP: &str = "/sys/fs/cgroup";
/// cgroup v1 writes the lack of a limit as a number near 2^63.
const NO_LIMIT: u64 = 1 << 62;

/// The files that differ between the two versions of cgroups.
struct FileNames {
    events: &'static str,
    limit: &'static str,
    peak: &'static str,
}

const V1: FileNames = FileNames {
    events: "memory.oom_control",
    limit: "memory.limit_in_bytes",
    peak: "memory.max_usage_in_bytes",
};
const V2: FileNames =
    FileNames { events: "memory.events", limit: "memory.max", peak: "memory.peak" };

pub(crate) struct MemoryCgroup {
    dir: PathBuf,
    names: &'static FileNames,
}

/// The tightest limit on a cgroup.
pub(crate) struct Limit {
    pub(crate) bytes: u64,
    /// The most that was used under it, where the kernel keeps that.
    pub(crate) peak_bytes: Option<u64>,
}

fn number_in(file: &Path) -> Option<u64> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

impl MemoryCgroup {
    pub(crate) fn own() -> Option<Self> {
        let lines = fs::read_to_string("/proc/self/cgroup").ok()?;
        let path_under = |wanted: &str| {
            lines.lines().find_map(|line| {
                let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
                controllers.split(',').any(|name| name == wanted).then_some(path)
            })
        };
        Some(match path_under("memory") {
            Some(path) => Self { dir: format!("{TOP}/memory{path}").into(), names: &V1 },
            None => Self { dir: format!("{TOP}{}", path_under("")?).into(), names: &V2 },
        })
    }

    /// How many of its processes the kernel has killed for lack of memory. Under cgroup v2 the
    /// count may be kept only further up.
    pub(crate) fn kills(&self) -> u64 {
        let events = |dir: &Path| fs::read_to_string(dir.join(self.names.events)).ok();
        let events = self.dir.ancestors().find_map(events).unwrap_or_default();
        events.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()).unwrap_or(0)
    }

    pub(crate) fn limit(&self) -> Option<Limit> {
        let limited = self.dir.ancestors().filter_map(|dir| {
            let bytes = number_in(&dir.join(self.names.limit)).filter(|&bytes| bytes < NO_LIMIT)?;
            Some(Limit { bytes, peak_bytes: number_in(&dir.join(self.names.peak)) })
        });
        limited.min_by_key(|limit| limit.bytes)
    }
}
