//! The memory of an attempt's whole tree of processes, which is sampled while it runs.
//!
//! A user cannot make cgroups on most clusters, so `/proc` is all that there is. What counts is
//! anonymous and shared memory. Mapped files do not, since the kernel can drop them.

use std::fs;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use regatta_host::Process;
use regatta_node::Stopper;

/// One running attempt, as the thread that runs it and the one that samples memory both see it.
#[derive(Default)]
pub(super) struct WatchedAttempt {
    pub(super) stopper: Stopper,
    /// The bytes of memory that it asked for.
    pub(super) limit: Option<u64>,
    /// The most bytes that its processes were seen to hold at once.
    peak: AtomicU64,
    /// The most bytes of memory-mapped files that any one of its processes had resident.
    peak_mapped: AtomicU64,
    /// Whether the sampling thread has come across it before.
    was_seen: AtomicBool,
}

impl WatchedAttempt {
    pub(super) fn new(limit: Option<u64>) -> Self {
        Self { limit, ..Self::default() }
    }

    pub(super) fn peak(&self) -> u64 {
        self.peak.load(Relaxed)
    }

    pub(super) fn has_exceeded_limit(&self) -> bool {
        self.limit.is_some_and(|limit| self.peak() > limit)
    }

    /// Whether to measure it now, which takes a look at every process of the node. An attempt with no
    /// limit is left out the first time, so that short ones cost nothing.
    pub(super) fn wants_sample(&self) -> bool {
        self.was_seen.swap(true, Relaxed) || self.limit.is_some()
    }

    /// Measures its tree among `all` processes, and stops it if it is over its limit.
    pub(super) fn sample(&self, all: &[Process]) {
        let Some(leader) = self.stopper.leader() else { return };
        let mut tree: Vec<u32> =
            all.iter().filter(|it| it.group == leader).map(|it| it.pid).collect();
        let mut next = 0;
        while let Some(&parent) = tree.get(next) {
            let children = all.iter().filter(|it| it.parent == parent && it.group != leader);
            tree.extend(children.map(|child| child.pid));
            next += 1;
        }
        let mut sizes = Vec::new();
        for pid in &tree {
            let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
            sizes.push(bytes_in(&status, &["RssAnon:", "RssShmem:"]).unwrap_or(0));
            self.peak_mapped.fetch_max(bytes_in(&status, &["RssFile:"]).unwrap_or(0), Relaxed);
        }
        let mut total: u64 = sizes.iter().sum();
        // Forked processes share pages. Counting those once is slow, so it waits until it matters.
        let is_over = self.limit.is_some_and(|limit| total > limit);
        if tree.len() > 1 && (is_over || total > self.peak() + self.peak() / 20) {
            total = tree
                .iter()
                .zip(sizes)
                .map(|(pid, size)| own_share(*pid).unwrap_or(size).min(size))
                .sum();
        }
        self.peak.fetch_max(total, Relaxed);
        if self.has_exceeded_limit() {
            self.stopper.stop();
        }
    }

    /// Takes in the kernel's figure for the largest process of a command that has ended, which
    /// catches a peak between two samples.
    pub(super) fn note_largest_process(&self, resident_bytes: u64) {
        // A child starts with its parent's figure, so only a larger one says anything.
        if resident_bytes > own_peak() {
            self.peak
                .fetch_max(resident_bytes.saturating_sub(self.peak_mapped.load(Relaxed)), Relaxed);
        }
    }
}

/// The most that this process has had resident.
fn own_peak() -> u64 {
    // SAFETY: `rusage` is plain integers, for which zero is valid, and the pointer is to our own.
    let usage = unsafe {
        let mut usage = std::mem::zeroed::<libc::rusage>();
        libc::getrusage(libc::RUSAGE_SELF, &raw mut usage);
        usage
    };
    usage.ru_maxrss.cast_unsigned() * 1024
}

/// A process's memory, with each page divided among the processes that share it.
fn own_share(pid: u32) -> Option<u64> {
    let sums = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).ok()?;
    bytes_in(&sums, &["Pss_Anon:", "Pss_Shmem:"]).or_else(|| bytes_in(&sums, &["Pss:"]))
}

/// The sum of the lines `NAME N kB` with these names, if all are there.
fn bytes_in(text: &str, names: &[&str]) -> Option<u64> {
    let kilobytes = |name: &&str| {
        let value = text.lines().find_map(|line| line.strip_prefix(name))?;
        value.trim().trim_end_matches(" kB").parse::<u64>().ok()
    };
    names.iter().map(kilobytes).sum::<Option<u64>>().map(|sum| sum * 1024)
}
