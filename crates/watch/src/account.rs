//! The I/O of one run or batch job on one node, gathered from the probe's changes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};

use regatta_probe::Change;
use regatta_record::io::{File, Io, Mount, Op, Search, keep_heaviest};

/// Python makes a handful of stats for a module that is where it first looks.
const SLOW_MODULE_STATS: u64 = 20;
/// Libraries and modules that are named for each program.
const WORST: usize = 100;

/// What one program spent on finding its libraries and modules.
#[derive(Default)]
struct Program {
    path: String,
    /// The path by which it was started.
    invoked: String,
    /// Hashes of the library paths that it tried in vain.
    tried: HashSet<u64>,
    /// Failed opens, by library.
    libraries: BTreeMap<String, u64>,
    /// Stats, by each module that was slow to find.
    modules: BTreeMap<String, u64>,
}

impl Program {
    /// What a report needs of it, if it searched at all.
    fn search(&self) -> Option<Search> {
        let is_python = ["python", "pypy"].iter().any(|name| file_name(&self.path).contains(name));
        let modules = if is_python { &self.modules } else { &BTreeMap::new() };
        if self.path.is_empty() || (self.libraries.is_empty() && modules.is_empty()) {
            return None;
        }
        Some(Search {
            library_misses: self.libraries.values().sum(),
            library_paths: self.tried.len() as u64,
            slow_modules: modules.len() as u64,
            module_stats: modules.values().sum(),
            worst_libraries: worst(&self.libraries),
            worst_modules: worst(modules),
            invoked: self.invoked.clone(),
            ..Search::default()
        })
    }
}

pub(crate) struct Account {
    io: Io,
    /// By the probe's number for each.
    programs: HashMap<u64, Program>,
    hasher: RandomState,
    /// The most entries in any one table, which bounds memory however many files there are.
    most_held: usize,
}

impl Account {
    pub(crate) fn new(most_held: usize) -> Self {
        Self { io: Io::default(), programs: HashMap::new(), hasher: RandomState::new(), most_held }
    }

    pub(crate) fn apply(&mut self, change: Change) {
        match change {
            Change::Mount { name, counts, slowest, .. } => {
                let gain = Mount { kind: name.kind, counts: *counts, slowest };
                self.io.mounts.entry(name.point).or_default().add(&gain);
            }
            Change::Activity { unix_ns, activity } => self.io.series.add(unix_ns, &activity),
            Change::Program { program, path, invoked } => {
                if let Some(program) = self.program(program) {
                    program.path = path;
                    program.invoked = invoked;
                }
            }
            Change::File { path, program, file, .. } => {
                self.note_module(program, &path, &file);
                self.io.files.entry(path).or_default().add(&file);
            }
            Change::Missing { path, program, times, .. } => {
                self.note_library(program, &path, times);
                *self.io.missing.entry(path).or_default() += times;
            }
        }
        if self.io.files.len() + self.io.missing.len() > self.most_held {
            self.io.trim();
            self.keep_busiest_paths(self.most_held / 4);
        }
    }

    fn program(&mut self, number: u64) -> Option<&mut Program> {
        let has_room = self.programs.len() < self.most_held || self.programs.contains_key(&number);
        has_room.then(|| self.programs.entry(number).or_default())
    }

    fn note_module(&mut self, program: u64, path: &str, File { counts, .. }: &File) {
        let is_module = [".py", ".pyc", ".so"].iter().any(|suffix| path.ends_with(suffix));
        let was_slow = counts.searched >= SLOW_MODULE_STATS * counts.calls[Op::Open].max(1);
        let most = self.most_held;
        if is_module
            && was_slow
            && let Some(program) = self.program(program)
        {
            add_if_room(&mut program.modules, most, path, counts.searched);
        }
    }

    fn note_library(&mut self, program: u64, path: &str, times: u64) {
        if !is_library(file_name(path)) {
            return;
        }
        let hash = self.hasher.hash_one(path);
        let most = self.most_held;
        let Some(program) = self.program(program) else { return };
        add_if_room(&mut program.libraries, most, file_name(path), times);
        if program.tried.len() < 10 * most {
            program.tried.insert(hash);
        }
    }

    /// Forgets all but the `most` busiest files, and as many missing paths.
    pub(crate) fn keep_busiest_paths(&mut self, most: usize) {
        self.io.more_files |= keep_heaviest(&mut self.io.files, most, File::weight);
        keep_heaviest(&mut self.io.missing, most, |&times| times);
    }

    /// The account so far, as a record keeps it.
    pub(crate) fn to_io(&self) -> Io {
        let mut io = self.io.clone();
        for program in self.programs.values() {
            if let Some(search) = program.search() {
                io.searches.insert(program.path.clone(), search);
            }
        }
        io.trim();
        io
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn is_library(name: &str) -> bool {
    // Python asks of every package whether its `__init__` is compiled.
    if name.starts_with("__init__.") {
        return false;
    }
    let version = name.split_once(".so.").map(|(_, version)| version);
    name.ends_with(".so") || version.is_some_and(|version| version.starts_with(char::is_numeric))
}

fn add_if_room(counts: &mut BTreeMap<String, u64>, most: usize, name: &str, more: u64) {
    if counts.len() < most || counts.contains_key(name) {
        *counts.entry(name.into()).or_default() += more;
    }
}

/// The names with the highest counts, highest first.
fn worst(counts: &BTreeMap<String, u64>) -> Vec<(String, u64)> {
    let mut worst = Vec::from_iter(counts.clone());
    worst.sort_by_key(|&(_, count)| Reverse(count));
    worst.truncate(WORST);
    worst
}
