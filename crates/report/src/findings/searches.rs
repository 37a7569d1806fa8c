//! Findings about the search for libraries and Python modules.

use std::cmp::Reverse;
use std::path::Path;

use regatta_record::io::{Io, Op, Search};

use crate::finding::{Finding, FindingKind, Fix};
use crate::observed::Observed;
use crate::unit::Unit;

/// Different paths that one program tries for libraries. Each folder of a search path costs glibc
/// about twenty, once, for its variants by processor.
const LIBRARY_PATHS: u64 = 150;
const SLOW_MODULES: u64 = 5;
const MODULE_STATS: u64 = 400;
/// Opens and stats of Python's modules on a shared file system, by all ranks together.
const IMPORT_REQUESTS: u64 = 5000;
/// Fewer of them count too if they cost each rank this long.
const IMPORT_SECONDS: f64 = 1.0;
/// With fewer ranks, `--preload` makes about as many requests as it saves.
const RANKS_TO_PRELOAD: usize = 4;
/// How the types of the file systems begin that many nodes share.
const SHARED_KINDS: [&str; 11] =
    ["nfs", "lustre", "gpfs", "beegfs", "ceph", "panfs", "wekafs", "dvs", "cifs", "smb", "fuse."];
/// Lines of evidence, and programs named, for a kind of finding.
const SHOWN: usize = 3;

pub(super) fn all(io: &Io, observed: &Observed) -> Vec<Finding> {
    let mut searches = Vec::from_iter(&io.searches);
    searches.sort_by_key(|(_, search)| Reverse(search.library_misses + search.module_stats));
    let cost = LookupCost::of(io, observed);
    let libraries = searches
        .iter()
        .filter(|_| !io.is_preloaded)
        .filter_map(|(program, search)| library_search(program, search, io, observed, &cost));
    let modules = searches.iter().filter_map(|(_, search)| python_import(search, &cost));
    // `--preload` ends the search along a long path too.
    let modules = match shared_imports(io, observed) {
        Some(finding) => vec![finding],
        None => modules.take(SHOWN).collect(),
    };
    libraries.take(SHOWN).chain(modules).collect()
}

/// Whether `--preload` would spare a shared file system the job's requests for a path.
fn is_worth_preloading(path: &str, io: &Io, observed: &Observed) -> bool {
    let mount = io.mounts.iter().rfind(|(point, _)| Path::new(path).starts_with(point));
    let is_shared = |kind: &str| SHARED_KINDS.iter().any(|shared| kind.starts_with(shared));
    !io.is_preloaded
        && observed.job.ranks.len() >= RANKS_TO_PRELOAD
        && mount.is_some_and(|(_, mount)| is_shared(&mount.kind))
}

/// What a lookup costs a job, by the mean of those that were timed.
struct LookupCost {
    seconds_each: Option<f64>,
    ranks: u64,
}

impl LookupCost {
    fn of(io: &Io, observed: &Observed) -> Self {
        let total = io.total();
        let calls = total.calls[Op::Open] + total.calls[Op::Stat];
        let nanos = total.time_ns[Op::Open] + total.time_ns[Op::Stat];
        Self {
            seconds_each: (calls > 0).then(|| nanos as f64 / 1e9 / calls as f64),
            ranks: observed.rank_count(),
        }
    }

    /// The wall time of so many lookups of a search, which its ranks make side by side.
    fn of_lookups(&self, lookups: u64, search: &Search) -> Option<f64> {
        let ranks = if search.ranks.is_empty() { self.ranks } else { search.ranks.len() as u64 };
        Some(self.seconds_each? * lookups as f64 / ranks as f64)
    }
}

fn count(number: u64) -> String {
    Unit::Count.of(number)
}

fn library_search(
    program: &str,
    search: &Search,
    io: &Io,
    observed: &Observed,
    cost: &LookupCost,
) -> Option<Finding> {
    if search.library_paths < LIBRARY_PATHS {
        return None;
    }
    let text = format!(
        "{program} made {} failed opens, of {} paths, looking for its libraries. On a shared file system each is a request to the server, which the fix saves.",
        count(search.library_misses),
        count(search.library_paths)
    );
    let cannot_be_bound = search.despite_bind || !search.writable;
    let fix = if cannot_be_bound && is_worth_preloading(program, io, observed) {
        run_again_with("--preload", observed)
    } else {
        how_to_bind(program, search, observed)
    };
    let worst = search.worst_libraries.iter().take(SHOWN);
    Some(Finding {
        evidence: worst
            .map(|(name, misses)| format!("{name}: {} failed opens", count(*misses)))
            .collect(),
        ranks: search.ranks.clone(),
        saves_s: cost.of_lookups(search.library_misses, search),
        ..Finding::new(FindingKind::LibrarySearch, text, fix)
    })
}

fn how_to_bind(program: &str, search: &Search, observed: &Observed) -> Fix {
    if search.despite_bind {
        Fix::Advice("Its plugins still search: have the owner of its store run `regatta bind` on the store.".into())
    } else if search.writable {
        Fix::command(["regatta", "bind", search.store.as_deref().unwrap_or(program)])
    } else if observed.job.ranks.is_empty() {
        Fix::Advice(format!(
            "Run `regatta bind` on {program}, or start it with `regatta run --bind`."
        ))
    } else {
        run_again_with("--bind", observed)
    }
}

fn run_again_with(flag: &str, Observed { job, header, .. }: &Observed) -> Fix {
    let ranks = job.ranks.len().to_string();
    // A job of several programs has its counts in its command.
    let size = if job.programs.len() > 1 { vec![] } else { vec!["-n", &ranks] };
    let words = ["regatta", "run", flag].into_iter().chain(size);
    Fix::command(words.chain(header.command.iter().map(String::as_str)))
}

/// Finds many ranks that each import the same modules from a shared file system.
fn shared_imports(io: &Io, observed: &Observed) -> Option<Finding> {
    let is_served = |path: &str| path.contains("/lib/python3") || path.contains("/lib64/python3");
    let folders = io.folders.iter();
    let folders =
        folders.filter(|(path, _)| is_served(path) && is_worth_preloading(path, io, observed));
    let mut folders = Vec::from_iter(folders);
    folders.sort_by_key(|(_, folder)| Reverse(folder.opens + folder.stats));
    let requests: u64 = folders.iter().map(|(_, folder)| folder.opens + folder.stats).sum();
    let ranks = observed.rank_count();
    let total_ns: u64 = folders.iter().map(|(_, folder)| folder.time_ns).sum();
    let seconds = total_ns as f64 / 1e9 / ranks.max(1) as f64;
    if requests < IMPORT_REQUESTS && seconds < IMPORT_SECONDS {
        return None;
    }
    let text = format!(
        "{} ranks made {} opens and stats to import Python modules from a shared file system. With --preload one node reads them for all, which saves about {} of these requests.",
        count(ranks),
        count(requests),
        count(requests - requests / ranks)
    );
    let evidence = folders.iter().take(SHOWN).map(|(path, folder)| {
        format!("{path}: {} opens and stats", count(folder.opens + folder.stats))
    });
    Some(Finding {
        evidence: evidence.collect(),
        saves_s: Some(seconds),
        ..Finding::new(FindingKind::PythonImport, text, run_again_with("--preload", observed))
    })
}

fn python_import(search: &Search, cost: &LookupCost) -> Option<Finding> {
    if search.slow_modules < SLOW_MODULES || search.module_stats < MODULE_STATS {
        return None;
    }
    let text = format!(
        "{} made {} stats to find {} modules along a long search path. An index saves nearly all of these requests.",
        search.invoked,
        count(search.module_stats),
        count(search.slow_modules)
    );
    let fix = Fix::command(["regatta", "bind", "--python", &search.invoked]);
    let worst = search.worst_modules.iter().take(SHOWN);
    Some(Finding {
        evidence: worst
            .map(|(path, stats)| format!("{path}: after {} stats", count(*stats)))
            .collect(),
        ranks: search.ranks.clone(),
        saves_s: cost.of_lookups(search.module_stats, search),
        ..Finding::new(FindingKind::PythonImport, text, fix)
    })
}
