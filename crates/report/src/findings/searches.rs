//! Findings about the search for libraries and Python modules.

use std::cmp::Reverse;

use regatta_record::io::{Io, Op, Search};

use crate::finding::{Finding, FindingKind, Fix};
use crate::observed::Observed;
use crate::unit::Unit;

/// Different paths that one program tries for libraries. Each folder of a search path costs glibc
/// about twenty, once, for its variants by processor.
const LIBRARY_PATHS: u64 = 150;
const SLOW_MODULES: u64 = 5;
const MODULE_STATS: u64 = 400;
/// Lines of evidence, and programs named, for a kind of finding.
const SHOWN: usize = 3;

pub(super) fn all(io: &Io, observed: &Observed) -> Vec<Finding> {
    let mut searches = Vec::from_iter(&io.searches);
    searches.sort_by_key(|(_, search)| Reverse(search.library_misses + search.module_stats));
    let cost = LookupCost::of(io, observed);
    let libraries = searches
        .iter()
        .filter_map(|(program, search)| library_search(program, search, observed, &cost));
    let modules = searches.iter().filter_map(|(_, search)| python_import(search, &cost));
    libraries.take(SHOWN).chain(modules.take(SHOWN)).collect()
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
    observed: &Observed,
    cost: &LookupCost,
) -> Option<Finding> {
    if search.library_paths < LIBRARY_PATHS {
        return None;
    }
    let text = format!(
        "{program} made {} failed opens, of {} paths, looking for its libraries. On a shared file system each is a trip to the server.",
        count(search.library_misses),
        count(search.library_paths)
    );
    let worst = search.worst_libraries.iter().take(SHOWN);
    Some(Finding {
        evidence: worst
            .map(|(name, misses)| format!("{name}: {} failed opens", count(*misses)))
            .collect(),
        ranks: search.ranks.clone(),
        saves_s: cost.of_lookups(search.library_misses, search),
        ..Finding::new(FindingKind::LibrarySearch, text, how_to_bind(program, search, observed))
    })
}

fn how_to_bind(program: &str, search: &Search, Observed { job, header, .. }: &Observed) -> Fix {
    if search.despite_bind {
        Fix::Advice("Its plugins still search: have the owner of its store run `regatta bind` on the store.".into())
    } else if search.writable {
        Fix::command(["regatta", "bind", search.store.as_deref().unwrap_or(program)])
    } else if job.ranks.is_empty() {
        Fix::Advice(format!(
            "Run `regatta bind` on {program}, or start it with `regatta run --bind`."
        ))
    } else {
        let ranks = job.ranks.len().to_string();
        // A job of several programs has its counts in its command.
        let size = if job.programs.len() > 1 { vec![] } else { vec!["-n", &ranks] };
        let words = ["regatta", "run", "--bind"].into_iter().chain(size);
        Fix::command(words.chain(header.command.iter().map(String::as_str)))
    }
}

fn python_import(search: &Search, cost: &LookupCost) -> Option<Finding> {
    if search.slow_modules < SLOW_MODULES || search.module_stats < MODULE_STATS {
        return None;
    }
    let text = format!(
        "{} made {} stats to find {} modules along a long search path.",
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
