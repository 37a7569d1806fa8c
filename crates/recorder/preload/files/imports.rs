//! Measures Python's search for each module.
//!
//! For every import, Python stats the folders of its search path in turn. So a search is made of
//! stats of paths that were also visited before an earlier import, each of them once. A walk of a
//! tree visits new paths, and a program that polls visits one path many times: neither counts.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::places::Place;
use crate::counters::Table;
use crate::process;

/// Python makes a handful of stats for a module that is where it first looks.
const SLOW_SEARCH_STATS: u64 = 20;
/// The bits of an entry of [`VISITED`] that hold the number of an import.
const IMPORT_BITS: u64 = 0xff_ffff;

/// By the hash of a path: the rest of that hash, and the import during which it was last visited.
static VISITED: [AtomicU64; 4096] = [const { AtomicU64::new(0) }; 4096];
/// How many modules have been opened.
static IMPORTS: AtomicU64 = AtomicU64::new(0);
/// The stats of the search that is going on.
static SEARCH_STATS: AtomicU64 = AtomicU64::new(0);

/// Notes a `stat` that follows symbolic links.
pub fn on_stat(path: &[u8]) {
    let hash = Table::<(), 1>::hash(&[path]);
    let visit = hash & !IMPORT_BITS | IMPORTS.load(Relaxed) & IMPORT_BITS;
    let before = VISITED[hash as usize % VISITED.len()].swap(visit, Relaxed);
    if before != visit && before & !IMPORT_BITS == visit & !IMPORT_BITS {
        SEARCH_STATS.fetch_add(1, Relaxed);
    }
}

/// Notes that a file was opened, which ends a search if the file is a module.
pub fn on_open(path: &[u8], place: Place) {
    if !path.ends_with(b".py") && !path.ends_with(b".pyc") {
        return;
    }
    IMPORTS.fetch_add(1, Relaxed);
    let stats = SEARCH_STATS.swap(0, Relaxed);
    if stats >= SLOW_SEARCH_STATS {
        place.value.search_stats.add(stats);
        place.value.searched_by.set(process::PROGRAM.load(Relaxed));
    }
}
