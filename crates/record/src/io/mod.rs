//! The I/O account of a run.

mod counts;
mod series;

use std::collections::BTreeMap;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{NumberSet, Section};

pub use counts::{
    ByOp, Counters, Counts, FileCounts, LATENCY_BOUNDS, Op, OtherCalls, SIZE_BOUNDS, Slowest,
};
pub use series::{Activity, Series};

/// One mounted file system.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Mount {
    /// The type of file system.
    pub kind: String,
    /// What was done on it.
    pub counts: Counts,
    /// The slowest call on it.
    pub slowest: Slowest,
}

/// One file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct File {
    /// What was done to it.
    pub counts: FileCounts,
    /// The slowest call on it.
    pub slowest: Slowest,
    /// The ranks that used it, if they are known.
    #[serde(default)]
    pub ranks: NumberSet,
    /// Its size, if much of it was read and the size is known; otherwise 0.
    #[serde(default)]
    pub size_bytes: u64,
    /// Whether an MPI library opened it, for MPI-IO or for itself.
    #[serde(default)]
    pub is_opened_by_mpi: bool,
}

/// What was done to the paths directly in one folder.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Pod, Zeroable)]
#[repr(C)]
pub struct Folder {
    /// The bytes that were read.
    pub read_bytes: u64,
    /// The bytes that were written.
    pub write_bytes: u64,
    /// Opens, including those that failed.
    pub opens: u64,
    /// Stats, including those that failed.
    pub stats: u64,
    /// Opens and stats of paths that do not exist.
    pub failed_lookups: u64,
    /// Calls of every kind.
    pub calls: u64,
    /// The time that they took.
    pub time_ns: u64,
}

impl Counters for Folder {}

impl Folder {
    /// How busy the folder is, with a call weighing as much as a page of data.
    pub fn weight(&self) -> u64 {
        self.calls
            .saturating_mul(4096)
            .saturating_add(self.read_bytes)
            .saturating_add(self.write_bytes)
    }

    /// The folder as `--json` prints it.
    pub fn to_json(&self, path: &str) -> Value {
        json!({
            "path": path, "read_bytes": self.read_bytes, "write_bytes": self.write_bytes,
            "opens": self.opens, "stats": self.stats, "failed_lookups": self.failed_lookups,
            "time_s": self.time_ns as f64 / 1e9,
        })
    }
}

/// What one program spent on finding its libraries and modules.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Search {
    /// Failed opens of shared libraries, by all of its processes.
    pub library_misses: u64,
    /// The different paths among those: what one process tries.
    pub library_paths: u64,
    /// How many Python modules took many stats to find.
    pub slow_modules: u64,
    /// The stats that finding those took.
    pub module_stats: u64,
    /// The libraries that were missed most, with their failed opens.
    pub worst_libraries: Vec<(String, u64)>,
    /// The modules that were slowest to find, with their stats.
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
    /// The ranks that ran the program, if they are known.
    #[serde(default)]
    pub ranks: NumberSet,
}

/// Who counted, from the least complete to the most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    /// Nobody: only each rank's totals from `/proc` are known.
    #[default]
    Proc,
    /// The recorder, inside the job's own processes.
    Preload,
    /// The probe of `regatta watch`.
    Watch,
    /// A probe of the run's own.
    Ebpf,
}

/// The account of one node, or of all.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Io {
    /// Who counted.
    pub source: Source,
    /// The mounts that were used, by mount point.
    pub mounts: BTreeMap<String, Mount>,
    /// The busiest and slowest files, by path.
    pub files: BTreeMap<String, File>,
    /// The busiest folders, by path. Only the recorder counts by folder.
    #[serde(default)]
    pub folders: BTreeMap<String, Folder>,
    /// Whether `files` leaves some out.
    pub more_files: bool,
    /// How often each of the commonest missing paths was tried.
    pub missing: BTreeMap<String, u64>,
    /// The searches for libraries and modules, by the path of the program.
    pub searches: BTreeMap<String, Search>,
    /// Activity over time.
    pub series: Series,
    /// What was not counted, and how to count it.
    pub gaps: Vec<String>,
    /// How many tasks a batch job had. It is 0 for a run, whose record lists its ranks.
    #[serde(default)]
    pub batch_tasks: u64,
    /// Whether the job's software was served from each node by `--preload`.
    #[serde(default)]
    pub is_preloaded: bool,
}

impl Section for Io {
    const NAME: &'static str = "io";
}

impl Io {
    const MOST_FILES: usize = 2000;
    const MOST_FOLDERS: usize = 500;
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
        for (path, folder) in other.folders {
            self.folders.entry(path).or_default().add(&folder);
        }
        for (path, times) in other.missing {
            *self.missing.entry(path).or_default() += times;
        }
        for (program, theirs) in other.searches {
            let mine = self.searches.entry(program).or_default();
            let misses = mine.library_misses + theirs.library_misses;
            let stats = mine.module_stats + theirs.module_stats;
            let mut ranks = std::mem::take(&mut mine.ranks);
            ranks.merge(&theirs.ranks);
            if theirs.library_paths + theirs.slow_modules > mine.library_paths + mine.slow_modules {
                *mine = theirs;
            }
            mine.library_misses = misses;
            mine.module_stats = stats;
            mine.ranks = ranks;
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
        keep_heaviest(&mut self.folders, Self::MOST_FOLDERS, Folder::weight);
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

    /// Adds what another node or period counted.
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

    /// Adds what another rank, node or period counted.
    pub fn add(&mut self, other: &Self) {
        self.counts.add(&other.counts);
        self.slowest = self.slowest.max(other.slowest);
        self.ranks.merge(&other.ranks);
        self.size_bytes = self.size_bytes.max(other.size_bytes);
        self.is_opened_by_mpi |= other.is_opened_by_mpi;
    }

    /// How much the file deserves to be listed. A nanosecond of the slowest call weighs a byte, so
    /// that a stalled file stays listed.
    pub fn weight(&self) -> u64 {
        self.counts.weight() + self.slowest.nanos()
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
