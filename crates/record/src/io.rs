//! The I/O account of a run.

use std::collections::BTreeMap;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Section;

/// The kinds of call that are counted. Each indexes the arrays of [`Counts`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Read,
    Write,
    Open,
    /// Also `access`.
    Stat,
    Mkdir,
    /// Also `rmdir`.
    Unlink,
    Sync,
}

impl Op {
    pub const ALL: [Self; 7] =
        [Self::Read, Self::Write, Self::Open, Self::Stat, Self::Mkdir, Self::Unlink, Self::Sync];

    pub fn name(self) -> &'static str {
        ["read", "write", "open", "stat", "mkdir", "unlink", "sync"][self as usize]
    }
}

/// A number for each [`Op`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Pod, Zeroable)]
#[repr(transparent)]
pub struct ByOp(pub [u64; 7]);

impl std::ops::Index<Op> for ByOp {
    type Output = u64;

    fn index(&self, op: Op) -> &u64 {
        &self.0[op as usize]
    }
}

impl std::ops::IndexMut<Op> for ByOp {
    fn index_mut(&mut self, op: Op) -> &mut u64 {
        &mut self.0[op as usize]
    }
}

impl ByOp {
    pub fn total(&self) -> u64 {
        self.0.iter().sum()
    }

    /// Reads and writes.
    pub fn data(&self) -> u64 {
        self[Op::Read] + self[Op::Write]
    }

    /// Opens, stats, mkdirs and unlinks.
    pub fn metadata(&self) -> u64 {
        self.total() - self.data() - self[Op::Sync]
    }
}

/// The largest size in each bucket but the last, in bytes.
pub const SIZE_BOUNDS: [u64; 9] =
    [256, 1 << 10, 4 << 10, 16 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20, 16 << 20];
/// The longest time in each bucket but the last, in seconds.
pub const LATENCY_BOUNDS: [f64; 7] = [1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0];

/// A struct made only of counters, which add and subtract one by one.
pub trait Counters: Pod {
    fn add(&mut self, other: &Self) {
        for (mine, theirs) in words(self).iter_mut().zip(words(&mut { *other })) {
            *mine = mine.saturating_add(*theirs);
        }
    }

    fn sum<'a>(all: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut sum = Self::zeroed();
        all.into_iter().for_each(|one| sum.add(one));
        sum
    }

    fn since(mut self, earlier: &Self) -> Self {
        for (mine, theirs) in words(&mut self).iter_mut().zip(words(&mut { *earlier })) {
            *mine = mine.saturating_sub(*theirs);
        }
        self
    }

    fn is_zero(&self) -> bool {
        bytemuck::bytes_of(self).iter().all(|&byte| byte == 0)
    }
}

fn words<T: Pod>(counters: &mut T) -> &mut [u64] {
    bytemuck::cast_slice_mut(std::slice::from_mut(counters))
}

impl Counters for u64 {}
impl Counters for Counts {}
impl Counters for FileCounts {}
impl Counters for Activity {}

/// What was done on a mount. The probe keeps this very layout in the kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Pod, Zeroable)]
#[repr(C)]
pub struct Counts {
    /// Including those that failed.
    pub calls: ByOp,
    pub errors: ByOp,
    pub time_ns: ByOp,
    pub read_bytes: u64,
    pub write_bytes: u64,
    pub creates: u64,
    /// Opens and stats of paths that do not exist.
    pub failed_lookups: u64,
    /// Brought into the page cache for mapped files; no part of `read_bytes`.
    pub paged_in_bytes: u64,
    /// Successful reads and writes, by [`SIZE_BOUNDS`].
    pub sizes: [[u64; 10]; 2],
    /// Reads, writes and all other calls, by [`LATENCY_BOUNDS`].
    pub latencies: [[u64; 8]; 3],
    /// Bytes of the page cache that stores to mapped files made dirty; no part of `write_bytes`.
    #[serde(default)]
    pub dirtied_bytes: u64,
    /// The calls that are no [`Op`].
    #[serde(default)]
    pub other: OtherCalls,
}

impl Counts {
    /// Every call that moves no data and is no sync: the work of a metadata server.
    pub fn metadata_calls(&self) -> u64 {
        self.calls.metadata() + self.other.total()
    }
}

/// Metadata calls that are counted by mount only, including those that failed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Pod, Zeroable)]
#[repr(C)]
pub struct OtherCalls {
    /// Calls that list a folder.
    pub readdirs: u64,
    /// Calls that rename a file or folder.
    pub renames: u64,
    /// Changes of mode, owner, times or size.
    pub setattrs: u64,
    /// Calls that take, test or release a lock.
    pub locks: u64,
    /// Calls that read a symbolic link.
    pub readlinks: u64,
    /// The time that they took. Locks are not timed, since they may wait for another process.
    pub time_ns: u64,
}

impl OtherCalls {
    /// How many calls there were.
    pub fn total(&self) -> u64 {
        self.readdirs + self.renames + self.setattrs + self.locks + self.readlinks
    }
}

/// What was done to a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Pod, Zeroable)]
#[repr(C)]
pub struct FileCounts {
    pub calls: ByOp,
    pub read_bytes: u64,
    pub write_bytes: u64,
    pub errors: u64,
    pub creates: u64,
    pub time_ns: u64,
    /// Stats made between the opening of the file before and of this one: the cost of finding it.
    pub searched: u64,
}

impl FileCounts {
    /// How busy the file is, with a call weighing as much as a page of data.
    pub fn weight(&self) -> u64 {
        self.read_bytes + self.write_bytes + 4096 * self.calls.total()
    }
}

/// The slowest call: its nanoseconds, above three bits that hold its [`Op`].
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Pod,
    Zeroable,
)]
#[repr(transparent)]
pub struct Slowest(u64);

impl Slowest {
    pub fn new(op: Op, seconds: f64) -> Self {
        Self(((seconds * 1e9) as u64) << 3 | op as u64)
    }

    pub fn seconds(self) -> f64 {
        (self.0 >> 3) as f64 / 1e9
    }

    pub fn op(self) -> Op {
        Op::ALL[(self.0 & 7) as usize % Op::ALL.len()]
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Mount {
    /// The type of file system.
    pub kind: String,
    pub counts: Counts,
    pub slowest: Slowest,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct File {
    pub counts: FileCounts,
    pub slowest: Slowest,
}

/// What one program spent on finding its libraries and modules.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Search {
    /// Failed opens of shared libraries, by all of its processes.
    pub library_misses: u64,
    /// The different paths among those: what one process tries.
    pub library_paths: u64,
    /// Python modules that took many stats to find, and those stats.
    pub slow_modules: u64,
    pub module_stats: u64,
    /// The most missed libraries and slowest modules, with their failed opens or stats.
    pub worst_libraries: Vec<(String, u64)>,
    pub worst_modules: Vec<(String, u64)>,
    /// The path by which it was started, which for Python decides the environment.
    pub invoked: String,
    /// Whether the user may rewrite the program.
    pub writable: bool,
    /// The folder to bind, where binding the program would leave its plugins searching.
    #[serde(default)]
    pub store: Option<String>,
    /// Whether this is what remained under `run --bind`.
    #[serde(default)]
    pub despite_bind: bool,
}

/// What happened in a stretch of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Pod, Zeroable)]
#[repr(C)]
pub struct Activity {
    pub read_bytes: u64,
    pub write_bytes: u64,
    pub data_calls: u64,
    pub metadata_calls: u64,
}

/// Activity over time, in steps that double as the run goes on. Steps are counted from the Unix
/// epoch, so those of different nodes line up.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Series {
    doublings: u32,
    steps: BTreeMap<u64, Activity>,
}

impl Series {
    /// The first step is 2^23 ns, about 8 ms: the grain at which the probe counts.
    const FIRST_SHIFT: u32 = 23;
    const MOST_STEPS: u64 = 400;

    /// A series whose steps are at least two seconds, for activity that is noted once a second.
    pub fn coarse() -> Self {
        Self { doublings: 8, steps: BTreeMap::new() }
    }

    fn shift(&self) -> u32 {
        (Self::FIRST_SHIFT + self.doublings).min(63)
    }

    pub fn add(&mut self, unix_ns: u64, activity: &Activity) {
        self.steps.entry(unix_ns >> self.shift()).or_default().add(activity);
        while self.span() > Self::MOST_STEPS {
            self.double();
        }
    }

    pub fn merge(&mut self, other: &Self) {
        while self.doublings < other.doublings {
            self.double();
        }
        for (step, activity) in &other.steps {
            self.add(step << other.shift(), activity);
        }
    }

    fn span(&self) -> u64 {
        self.steps
            .keys()
            .next_back()
            .zip(self.steps.keys().next())
            .map_or(0, |(last, first)| last - first)
    }

    fn double(&mut self) {
        self.doublings += 1;
        for (step, activity) in std::mem::take(&mut self.steps) {
            self.steps.entry(step / 2).or_default().add(&activity);
        }
    }

    pub fn step_s(&self) -> f64 {
        (1u64 << self.shift()) as f64 / 1e9
    }

    /// Each step from the first active one to the last, with its start in seconds of Unix time.
    pub fn steps(&self) -> impl Iterator<Item = (f64, Activity)> {
        let steps = self
            .steps
            .keys()
            .next()
            .map(|&first| first..=first + self.span().min(Self::MOST_STEPS));
        let at = |step| {
            (step as f64 * self.step_s(), self.steps.get(&step).copied().unwrap_or_default())
        };
        steps.into_iter().flatten().map(at)
    }
}

/// Who counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    /// No probe: only each rank's `proc_io` is known.
    #[default]
    Proc,
    Watch,
    Ebpf,
}

/// The account of one node, or of all.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Io {
    pub source: Source,
    /// By mount point.
    pub mounts: BTreeMap<String, Mount>,
    /// The busiest and slowest files, by path.
    pub files: BTreeMap<String, File>,
    /// Whether `files` leaves some out.
    pub more_files: bool,
    /// How often each of the commonest missing paths was tried.
    pub missing: BTreeMap<String, u64>,
    /// By the path of the program.
    pub searches: BTreeMap<String, Search>,
    pub series: Series,
    /// What was not counted, and how to count it.
    pub gaps: Vec<String>,
    /// How many tasks a batch job had. It is 0 for a run, whose record lists its ranks.
    #[serde(default)]
    pub batch_tasks: u64,
}

impl Section for Io {
    const NAME: &'static str = "io";
}

impl Io {
    const MOST_FILES: usize = 2000;
    const MOST_MISSING: usize = 200;

    /// Adds another node's account.
    pub fn merge(&mut self, other: Self) {
        self.source = self.source.max(other.source);
        for (path, mount) in other.mounts {
            self.mounts.entry(path).or_default().add(&mount);
        }
        for (path, file) in other.files {
            self.files.entry(path).or_default().add(&file);
        }
        for (path, times) in other.missing {
            *self.missing.entry(path).or_default() += times;
        }
        for (program, theirs) in other.searches {
            let mine = self.searches.entry(program).or_default();
            let misses = mine.library_misses + theirs.library_misses;
            let stats = mine.module_stats + theirs.module_stats;
            if theirs.library_paths + theirs.slow_modules > mine.library_paths + mine.slow_modules {
                *mine = theirs;
            }
            (mine.library_misses, mine.module_stats) = (misses, stats);
        }
        self.series.merge(&other.series);
        for gap in other.gaps {
            add_gap(&mut self.gaps, gap);
        }
        self.more_files |= other.more_files;
        self.batch_tasks = self.batch_tasks.max(other.batch_tasks);
        self.trim();
    }

    /// Cuts the lists of paths to the length that a record keeps.
    pub fn trim(&mut self) {
        self.more_files |= keep_heaviest(&mut self.files, Self::MOST_FILES, File::weight);
        keep_heaviest(&mut self.missing, Self::MOST_MISSING, |&times| times);
    }

    /// The sum of every mount.
    pub fn total(&self) -> Counts {
        Counts::sum(self.mounts.values().map(|mount| &mount.counts))
    }
}

impl Mount {
    /// The mount as `--json` prints it.
    pub fn to_json(&self, point: &str) -> Value {
        let Counts { calls, errors, other, .. } = &self.counts;
        json!({
            "mount": point, "type": self.kind,
            "read_bytes": self.counts.read_bytes, "write_bytes": self.counts.write_bytes,
            "read_calls": calls[Op::Read], "write_calls": calls[Op::Write],
            "read_errors": errors[Op::Read], "write_errors": errors[Op::Write],
            "opens": calls[Op::Open], "creates": self.counts.creates, "stats": calls[Op::Stat],
            "mkdirs": calls[Op::Mkdir], "unlinks": calls[Op::Unlink], "syncs": calls[Op::Sync],
            "failed_lookups": self.counts.failed_lookups, "paged_in_bytes": self.counts.paged_in_bytes,
            "readdirs": other.readdirs, "renames": other.renames, "setattrs": other.setattrs,
            "locks": other.locks, "readlinks": other.readlinks, "dirtied_bytes": self.counts.dirtied_bytes,
            "time_s": (self.counts.time_ns.total() + other.time_ns) as f64 / 1e9,
        })
    }

    pub fn add(&mut self, other: &Self) {
        self.counts.add(&other.counts);
        self.slowest = self.slowest.max(other.slowest);
        if self.kind.is_empty() {
            self.kind.clone_from(&other.kind);
        }
    }
}

impl File {
    /// The file as `--json` prints it.
    pub fn to_json(&self, path: &str) -> Value {
        let FileCounts { calls, read_bytes, write_bytes, errors, time_ns, .. } = self.counts;
        json!({
            "path": path, "read_bytes": read_bytes, "write_bytes": write_bytes,
            "read_calls": calls[Op::Read], "write_calls": calls[Op::Write], "opens": calls[Op::Open],
            "errors": errors, "time_s": time_ns as f64 / 1e9,
        })
    }

    pub fn add(&mut self, other: &Self) {
        self.counts.add(&other.counts);
        self.slowest = self.slowest.max(other.slowest);
    }

    /// A nanosecond of the slowest call weighs a byte, so that a stalled file stays listed.
    pub fn weight(&self) -> u64 {
        self.counts.weight() + (self.slowest.0 >> 3)
    }
}

/// Adds a sentence about what was not observed, unless the list has it or is long already.
pub fn add_gap(gaps: &mut Vec<String>, gap: String) {
    const MOST_GAPS: usize = 8;
    if gaps.len() < MOST_GAPS && !gaps.contains(&gap) {
        gaps.push(gap);
    }
}

/// Drops all but the `most` heaviest entries. Returns whether there were more.
pub fn keep_heaviest<K: Ord, V>(
    map: &mut BTreeMap<K, V>,
    most: usize,
    weight: impl Fn(&V) -> u64,
) -> bool {
    if map.len() <= most {
        return false;
    }
    let mut entries: Vec<_> = std::mem::take(map).into_iter().collect();
    entries.sort_by_cached_key(|(_, value)| std::cmp::Reverse(weight(value)));
    map.extend(entries.into_iter().take(most));
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(start_s: u64, seconds: u64, files: u64) -> Io {
        let mut io = Io { source: Source::Ebpf, ..Io::default() };
        for second in start_s..start_s + seconds {
            io.series
                .add(second * 1_000_000_000, &Activity { read_bytes: 10, ..Activity::default() });
        }
        let counts = Counts { read_bytes: 10 * seconds, ..Counts::default() };
        let slowest = Slowest::new(Op::Sync, seconds as f64);
        io.mounts.insert("/scratch".into(), Mount { kind: "lustre".into(), counts, slowest });
        for index in 0..files {
            let counts = FileCounts { write_bytes: index, ..FileCounts::default() };
            io.files.insert(format!("/scratch/{index}"), File { counts, ..File::default() });
        }
        io
    }

    #[test]
    fn merging_nodes_loses_no_byte_and_keeps_the_busiest_files() {
        let mut all = Io::default();
        all.merge(node(1_800_000_000, 3, 2500));
        all.merge(node(1_800_000_001, 5000, 2500));
        assert_eq!(all.source, Source::Ebpf);
        assert_eq!(all.total().read_bytes, 50_030);
        assert_eq!(all.series.steps().map(|(_, step)| step.read_bytes).sum::<u64>(), 50_030);
        assert!(all.series.steps().count() <= 401);
        let slowest = all.mounts["/scratch"].slowest;
        assert_eq!((slowest.op(), slowest.seconds()), (Op::Sync, 5000.0));
        assert_eq!(all.files["/scratch/2499"].counts.write_bytes, 2 * 2499);
        assert!(all.more_files && !all.files.contains_key("/scratch/0"));
    }
}
