//! One run's I/O on one node, gathered from the probe's changes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};

use regatta_probe::Change;
use regatta_record::io::{Io, Op, Search, keep_heaviest};

/// Paths held between trimmings, which bounds memory however many files a job has.
const MOST_HELD: usize = 20_000;
/// Python makes a handful of stats for a module that is where it first looks.
const SLOW_MODULE_STATS: u64 = 20;
const WORST: usize = 100;

#[derive(Default)]
struct Program {
    path: String,
    invoked: String,
    /// Hashes of the library paths that it tried in vain.
    tried: HashSet<u64>,
    /// Failed opens by library, and stats by slow module.
    libraries: BTreeMap<String, u64>,
    modules: BTreeMap<String, u64>,
}

#[derive(Default)]
pub(crate) struct Account {
    io: Io,
    programs: HashMap<u64, Program>,
    hasher: RandomState,
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn is_library(name: &str) -> bool {
    name.ends_with(".so")
        || name.split_once(".so.").is_some_and(|(_, v)| v.starts_with(char::is_numeric))
}

fn bump(counts: &mut BTreeMap<String, u64>, name: &str, by: u64) {
    if counts.len() < MOST_HELD || counts.contains_key(name) {
        *counts.entry(name.into()).or_default() += by;
    }
}

impl Account {
    pub(crate) fn apply(&mut self, change: Change) {
        match change {
            Change::Mount { point, mount } => self.io.mounts.entry(point).or_default().add(&mount),
            Change::Activity { unix_ns, activity } => self.io.series.add(unix_ns, &activity),
            Change::Program { program, path, invoked } => {
                let program = self.programs.entry(program).or_default();
                (program.path, program.invoked) = (path, invoked);
            }
            Change::File { path, program, file, .. } => {
                let is_module = [".py", ".pyc", ".so"].iter().any(|suffix| path.ends_with(suffix));
                if is_module
                    && file.counts.searched
                        >= SLOW_MODULE_STATS * file.counts.calls[Op::Open].max(1)
                {
                    bump(
                        &mut self.programs.entry(program).or_default().modules,
                        &path,
                        file.counts.searched,
                    );
                }
                self.io.files.entry(path).or_default().add(&file);
            }
            Change::Missing { path, program, times, .. } => {
                if is_library(file_name(&path)) {
                    let program = self.programs.entry(program).or_default();
                    bump(&mut program.libraries, file_name(&path), times);
                    if program.tried.len() < 10 * MOST_HELD {
                        program.tried.insert(self.hasher.hash_one(&path));
                    }
                }
                *self.io.missing.entry(path).or_default() += times;
            }
        }
        if self.io.files.len() + self.io.missing.len() > MOST_HELD {
            self.io.trim();
        }
    }

    pub(crate) fn finish(mut self) -> Io {
        let worst = |mut counts: BTreeMap<String, u64>| {
            keep_heaviest(&mut counts, WORST, |&count| count);
            let mut worst = Vec::from_iter(counts);
            worst.sort_by_key(|&(_, count)| Reverse(count));
            worst
        };
        for mut program in self.programs.into_values() {
            if !["python", "pypy"].iter().any(|name| file_name(&program.path).contains(name)) {
                program.modules.clear();
            }
            if program.path.is_empty() || program.libraries.is_empty() && program.modules.is_empty()
            {
                continue;
            }
            let search = Search {
                library_misses: program.libraries.values().sum(),
                library_paths: program.tried.len() as u64,
                slow_modules: program.modules.len() as u64,
                module_stats: program.modules.values().sum(),
                worst_libraries: worst(program.libraries),
                worst_modules: worst(program.modules),
                invoked: program.invoked,
                ..Search::default()
            };
            self.io.searches.insert(program.path, search);
        }
        self.io.trim();
        self.io
    }
}
