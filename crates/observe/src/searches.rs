//! What programs spent on finding their libraries and Python modules.
//!
//! The loader searches before the recorder runs, and with calls of its own. So its search is worked
//! out by the model of `regatta bind`, for the programs that the recorder says may have had one.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use regatta_bind::{Environment, check, closure, is_of_the_system};
use regatta_record::io::Search;
use regatta_recorder::counters::Counters;
use rustix::fs::{Access, access};

use crate::bind::cover_of;
use crate::rank::ObservedRank;

/// The most programs of a node whose search is worked out, since doing so repeats it.
const MOST_MODELLED: usize = 32;
/// Libraries and modules that are named for each program.
const WORST: usize = 100;

/// A program as some process started it.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Start {
    path: String,
    /// The path by which it was started, which for Python decides the environment.
    invoked: String,
    library_path: String,
}

impl Start {
    fn read(counters: &Counters, key: u64) -> Self {
        let text = counters.texts.string(key);
        let mut parts = text.split('\0').map(String::from);
        let mut next = || parts.next().unwrap_or_default();
        Self { path: next(), invoked: next(), library_path: next() }
    }

    /// The failed opens for each library that is not found at once.
    fn library_misses(&self, own_folder: &Path) -> Vec<(String, u64)> {
        let program = Path::new(&self.path);
        let cover = Some(cover_of(program, own_folder)).filter(|cover| cover.exists());
        let variables = [("LD_LIBRARY_PATH".into(), self.library_path.clone().into())];
        let checked =
            check(cover.as_deref().unwrap_or(program), &Environment::from_vars(&variables));
        let libraries = checked.map(|checked| checked.libraries).unwrap_or_default().into_iter();
        libraries
            .filter(|library| library.failed_lookups > 0)
            .map(|library| (library.name.to_string_lossy().into(), library.failed_lookups as u64))
            .collect()
    }
}

/// The searches that have been worked out so far.
pub(crate) struct Searches {
    /// The workload's folder on this node.
    own_folder: PathBuf,
    library_misses: HashMap<Start, Vec<(String, u64)>>,
}

/// The searches of one program, as they are added up.
#[derive(Default)]
struct Totals {
    search: Search,
    libraries: BTreeMap<String, u64>,
    modules: BTreeMap<String, u64>,
}

impl Searches {
    pub(crate) fn new(own_folder: PathBuf) -> Self {
        Self { own_folder, library_misses: HashMap::new() }
    }

    /// Works out the search of each program that is new, so that little is left for the job's end.
    pub(crate) fn model_new_programs(&mut self, ranks: &[ObservedRank]) {
        for rank in ranks {
            for slot in rank.counters.programs.slots().filter(|slot| slot.value.get() > 0) {
                if self.library_misses.len() < MOST_MODELLED {
                    let start = Start::read(&rank.counters, slot.key());
                    let model = |start: &Start| start.library_misses(&self.own_folder);
                    self.library_misses.entry(start).or_insert_with_key(model);
                }
            }
        }
    }

    /// The searches of a node's ranks, by the path of the program.
    pub(crate) fn of_ranks(&mut self, ranks: &[ObservedRank]) -> BTreeMap<String, Search> {
        self.model_new_programs(ranks);
        let mut programs = BTreeMap::new();
        for rank in ranks {
            self.add_libraries(rank, &mut programs);
            add_modules(rank, &mut programs);
        }
        programs
            .into_iter()
            .map(|(path, totals)| (path.clone(), totals.into_search(&path)))
            .collect()
    }

    fn add_libraries(&self, rank: &ObservedRank, programs: &mut BTreeMap<String, Totals>) {
        for slot in rank.counters.programs.slots() {
            let start = Start::read(&rank.counters, slot.key());
            let Some(misses) = self.library_misses.get(&start).filter(|all| !all.is_empty()) else {
                continue;
            };
            let totals = Totals::of(programs, start, rank.rank);
            let paths = misses.iter().map(|(_, count)| count).sum();
            totals.search.library_paths = totals.search.library_paths.max(paths);
            for (name, count) in misses {
                *totals.libraries.entry(name.clone()).or_default() +=
                    count.saturating_mul(slot.value.get());
            }
        }
    }
}

fn add_modules(rank: &ObservedRank, programs: &mut BTreeMap<String, Totals>) {
    let counters = &rank.counters;
    for slot in counters.files.slots().filter(|slot| slot.value.search_stats.get() > 0) {
        let totals =
            Totals::of(programs, Start::read(counters, slot.value.searched_by.get()), rank.rank);
        *totals.modules.entry(counters.texts.string(slot.key())).or_default() +=
            slot.value.search_stats.get();
    }
}

impl Totals {
    fn of(programs: &mut BTreeMap<String, Self>, start: Start, rank: u32) -> &mut Self {
        let totals = programs.entry(start.path).or_default();
        totals.search.invoked = start.invoked;
        totals.search.ranks.insert(rank);
        totals
    }

    fn into_search(self, program: &str) -> Search {
        let Self { mut search, libraries, modules } = self;
        search.library_misses = libraries.values().sum();
        search.slow_modules = modules.len() as u64;
        search.module_stats = modules.values().sum();
        search.worst_libraries = worst(libraries);
        search.worst_modules = worst(modules);
        let mut file_and_folder = Path::new(program).ancestors().take(2);
        search.writable = file_and_folder.all(|path| access(path, Access::WRITE_OK).is_ok());
        // `bind` leaves a file with hard links alone.
        search.writable &= Path::new(program).metadata().is_ok_and(|file| file.nlink() == 1);
        // What was invoked may be a script, and the program its interpreter.
        if !Path::new(&search.invoked).canonicalize().is_ok_and(|real| real == Path::new(program)) {
            search.invoked = program.into();
        }
        search
    }
}

/// The names with the highest counts, highest first.
fn worst(counts: BTreeMap<String, u64>) -> Vec<(String, u64)> {
    let mut worst = Vec::from_iter(counts);
    worst.sort_by_key(|&(_, count)| Reverse(count));
    worst.truncate(WORST);
    worst
}

/// The folder that holds a program and its libraries, if its plugins search there too. Binding the
/// program alone would then not end the search.
pub(crate) fn store_to_bind(program: &Path, search: &Search) -> Option<PathBuf> {
    if !search.writable || search.worst_libraries.is_empty() {
        return None;
    }
    let libraries = closure(program, &Environment::current()).ok()?;
    let is_loaded_first = |name: &str| libraries.iter().any(|(loaded, _)| loaded == name);
    if search.worst_libraries.iter().all(|(name, _)| is_loaded_first(name)) {
        return None;
    }
    let paths = libraries.iter().map(|(_, path)| path);
    let own = Vec::from_iter(paths.filter(|path| !is_of_the_system(path)));
    let mut folders = program.ancestors().skip(1);
    let store = folders.find(|folder| own.iter().all(|path| path.starts_with(folder)))?;
    // A folder that holds a home, or lies at the top like /usr, is no store.
    let is_too_wide = store.components().count() < 3 || std::env::home_dir()?.starts_with(store);
    (!own.is_empty() && !is_too_wide).then(|| store.to_owned())
}
