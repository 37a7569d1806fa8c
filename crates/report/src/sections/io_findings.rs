//! What an I/O account shows to be wrong. The limits lie well above what starting an MPI program
//! costs, and apply to one process or rank, so that a healthy job stays quiet at any size.

use std::cmp::Reverse;

use regatta_record::Header;
use regatta_record::io::{File, Io, Op, Search};
use regatta_record::job::Job;

use crate::{Finding, FindingKind, Fix, Unit};

/// Different paths that one program tries for libraries. Each folder of a search path costs glibc
/// about twenty, once, for its variants by processor.
const LIBRARY_PATHS: u64 = 150;
const SLOW_MODULES: u64 = 5;
const MODULE_STATS: u64 = 400;
/// The mean size of small transfers; how many of them matter; and how many for each open, which
/// tells a stream of them from many ranks reading one small file.
const SMALL_BYTES: u64 = 4096;
const SMALL_CALLS: u64 = 4000;
const SMALL_CALLS_PER_OPEN: u64 = 500;
const METADATA_CALLS_PER_RANK: u64 = 5000;
/// A job that moves this much for each metadata call is bound by data.
const BYTES_PER_METADATA_CALL: u64 = 64 << 10;
/// Calls in a second, below which no file system minds.
const LEAST_RATE: f64 = 100.0;
const SLOW_S: f64 = 1.0;
/// A sync writes out all that came before it.
const SLOW_SYNC_S: f64 = 10.0;
/// A long transfer at this many bytes a second is large, not slow.
const FAIR_RATE: f64 = 20e6;
/// Lines of evidence, and programs named, for a kind of finding.
const SHOWN: usize = 3;

pub(super) fn all(io: &Io, job: &Job, header: &Header) -> Vec<Finding> {
    let mut searches: Vec<_> = io.searches.iter().collect();
    searches.sort_by_key(|(_, search)| Reverse(search.library_misses + search.module_stats));
    let libraries = searches
        .iter()
        .filter_map(|(program, search)| library_search(program, search, job, header));
    let modules = searches.iter().filter_map(|(_, search)| python_import(search));
    let wall = header.wall_s.unwrap_or(0.0);
    let ranks = io.batch_tasks.max(job.ranks.len() as u64);
    let others = [small_io(io, wall), metadata_heavy(io, ranks, wall), slow_operation(io)];
    libraries.take(SHOWN).chain(modules.take(SHOWN)).chain(others.into_iter().flatten()).collect()
}

fn count(number: u64) -> String {
    Unit::Count.of(number)
}

fn library_search(program: &str, search: &Search, job: &Job, header: &Header) -> Option<Finding> {
    let fix = if search.despite_bind {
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
    };
    let worst = search.worst_libraries.iter().take(SHOWN);
    (search.library_paths >= LIBRARY_PATHS).then(|| Finding {
        kind: FindingKind::LibrarySearch,
        text: format!(
            "{program} made {} failed opens, of {} paths, looking for its libraries. On a shared file system each is a trip to the server.",
            count(search.library_misses),
            count(search.library_paths)
        ),
        fix,
        ranks: Default::default(),
        at: None,
        saves_s: None,
        evidence: worst.map(|(name, misses)| format!("{name}: {} failed opens", count(*misses))).collect(),
    })
}

fn python_import(search: &Search) -> Option<Finding> {
    let worst = search.worst_modules.iter().take(SHOWN);
    (search.slow_modules >= SLOW_MODULES && search.module_stats >= MODULE_STATS).then(|| Finding {
        kind: FindingKind::PythonImport,
        text: format!(
            "{} made {} stats to find {} modules along a long search path.",
            search.invoked,
            count(search.module_stats),
            count(search.slow_modules)
        ),
        fix: Fix::command(["regatta", "bind", "--python", &search.invoked]),
        ranks: Default::default(),
        at: None,
        saves_s: None,
        evidence: worst
            .map(|(path, stats)| format!("{path}: after {} stats", count(*stats)))
            .collect(),
    })
}

fn small_io(io: &Io, wall: f64) -> Option<Finding> {
    let ways = io.files.iter().flat_map(|(path, File { counts, .. })| {
        let ways = [(Op::Read, counts.read_bytes), (Op::Write, counts.write_bytes)];
        let least = SMALL_CALLS_PER_OPEN * counts.calls[Op::Open].max(1);
        let ways = ways.into_iter().map(move |(op, bytes)| (counts.calls[op], bytes, op, path));
        ways.filter(move |&(calls, bytes, ..)| calls >= least && bytes <= SMALL_BYTES * calls)
    });
    let mut small: Vec<_> = ways.collect();
    small.sort_by_key(|way| Reverse(way.0));
    let (calls, bytes) = small.iter().fold((0, 0), |sum, way| (sum.0 + way.0, sum.1 + way.1));
    let line = |&(calls, bytes, op, path): &(u64, u64, Op, &String)| {
        format!("{path}: {} {}s of {}", count(calls), op.name(), Unit::Bytes.of(bytes / calls))
    };
    (calls >= SMALL_CALLS && calls as f64 >= LEAST_RATE * wall).then(|| Finding {
        kind: FindingKind::SmallIo,
        text: format!("{} reads or writes moved only {} each, on average.", count(calls), Unit::Bytes.of(bytes / calls)),
        fix: Fix::Advice("Move 1 MiB or more at a time: use a larger buffer (setvbuf), flush less, or use collective MPI-IO.".into()),
        ranks: Default::default(),
        at: None,
        saves_s: None,
        evidence: small.iter().take(SHOWN).map(line).collect(),
    })
}

fn metadata_heavy(io: &Io, ranks: u64, wall: f64) -> Option<Finding> {
    let total = io.total();
    // Searches have findings, and fixes, of their own.
    let searching: u64 =
        io.searches.values().map(|search| 2 * search.library_misses + search.module_stats).sum();
    let calls = total.calls.metadata().saturating_sub(searching);
    let bytes = total.read_bytes + total.write_bytes;
    let heavy = calls >= METADATA_CALLS_PER_RANK * ranks.max(1)
        && calls as f64 >= LEAST_RATE * wall
        && bytes < BYTES_PER_METADATA_CALL * calls;
    let mut mounts: Vec<_> =
        io.mounts.iter().filter(|(_, mount)| mount.counts.calls.metadata() > calls / 100).collect();
    mounts.sort_by_key(|(_, mount)| Reverse(mount.counts.calls.metadata()));
    let lines = mounts.iter().take(SHOWN).map(|(point, mount)| {
        let each = [Op::Open, Op::Stat, Op::Mkdir, Op::Unlink]
            .map(|op| format!("{} {}s", count(mount.counts.calls[op]), op.name()));
        format!("{point}: {}", each.join(", "))
    });
    heavy.then(|| Finding {
        kind: FindingKind::MetadataHeavy,
        text: format!(
            "The job made {} opens, stats, mkdirs and unlinks to move {} of data.",
            count(total.calls.metadata()),
            Unit::Bytes.of(bytes)
        ),
        fix: Fix::Advice("Keep files open, pack small files into a few large ones, or work in node-local storage.".into()),
        ranks: Default::default(),
        at: None,
        saves_s: None,
        evidence: lines.collect(),
    })
}

fn slow_operation(io: &Io) -> Option<Finding> {
    let is_slow = |op, seconds| seconds >= if op == Op::Sync { SLOW_SYNC_S } else { SLOW_S };
    let is_large = |File { counts, slowest }: &File| {
        let bytes = match slowest.op() {
            Op::Read => counts.read_bytes,
            Op::Write => counts.write_bytes,
            _ => 0,
        };
        (bytes / counts.calls[slowest.op()].max(1)) as f64 >= FAIR_RATE * slowest.seconds()
    };
    let files = io
        .files
        .iter()
        .filter(|(_, file)| !is_large(file))
        .map(|(path, file)| (file.slowest, path.clone()));
    // A call that left no open file is known only by its mount.
    let mounts = io
        .mounts
        .iter()
        .filter(|(_, mount)| io.files.values().all(|file| file.slowest != mount.slowest));
    let mounts = mounts.map(|(point, mount)| (mount.slowest, format!("a path on {point}")));
    let mut slow: Vec<_> =
        files.chain(mounts).filter(|(call, _)| is_slow(call.op(), call.seconds())).collect();
    slow.sort_by_key(|(call, _)| Reverse(*call));
    let (worst, place) = slow.first()?;
    let time = |seconds| Unit::Seconds.format(seconds);
    let lines = slow.iter().take(SHOWN).map(|(call, place)| {
        format!("{place}: {} took {}", call.op().name(), time(call.seconds()))
    });
    Some(Finding {
        kind: FindingKind::SlowOperation,
        text: format!("A single {} of {place} took {}.", worst.op().name(), time(worst.seconds())),
        fix: Fix::Advice("Look for another process that holds the file, or tell the administrators when this file system stalled.".into()),
        ranks: Default::default(),
        at: None,
        saves_s: None,
        evidence: lines.collect(),
    })
}

#[cfg(test)]
mod tests {
    use regatta_record::Kind;
    use regatta_record::io::{Counts, FileCounts, Mount, Slowest};
    use regatta_record::job::Rank;

    use super::*;

    /// The fix of each finding, after its kind.
    fn found(ranks: usize, wall: f64, io: Io) -> Vec<String> {
        let header = Header {
            wall_s: Some(wall),
            ..Header::now(Kind::Run, vec!["lmp".into(), "a b".into()])
        };
        let job = Job { ranks: vec![Rank::default(); ranks], ..Job::default() };
        let fix = |finding: &Finding| match &finding.fix {
            Fix::Command(command) => format!("{}: {command}", finding.kind.name()),
            Fix::Advice(_) => finding.kind.name().into(),
        };
        all(&io, &job, &header).iter().map(fix).collect()
    }

    fn searching(search: Search) -> Io {
        Io { searches: [("/opt/my apps/lmp".into(), search)].into(), ..Io::default() }
    }

    fn writing(opens: u64, writes: u64, each: u64, slowest: Slowest) -> Io {
        let mut counts = FileCounts { write_bytes: writes * each, ..FileCounts::default() };
        (counts.calls[Op::Open], counts.calls[Op::Write]) = (opens, writes);
        let mounts = [("/".into(), Mount { slowest, ..Mount::default() })].into();
        Io { files: [("/out".into(), File { counts, slowest })].into(), mounts, ..Io::default() }
    }

    #[test]
    fn a_long_library_search_is_found_but_not_a_short_one_by_many_ranks() {
        let search = |library_paths, writable| Search {
            library_misses: 400_000,
            library_paths,
            writable,
            ..Search::default()
        };
        assert_eq!(
            found(4, 1.0, searching(search(900, true))),
            ["library-search: regatta bind '/opt/my apps/lmp'"]
        );
        assert_eq!(
            found(4, 1.0, searching(search(900, false))),
            ["library-search: regatta run --bind -n 4 lmp 'a b'"]
        );
        assert!(found(10_000, 1.0, searching(search(40, true))).is_empty());
    }

    #[test]
    fn many_slow_imports_are_found_but_not_one_after_a_walk_of_folders() {
        let search = |slow_modules| Search {
            slow_modules,
            module_stats: 6000,
            invoked: "/v/bin/python".into(),
            ..Search::default()
        };
        assert_eq!(
            found(1, 1.0, searching(search(60))),
            ["python-import: regatta bind --python /v/bin/python"]
        );
        assert!(found(1, 1.0, searching(search(1))).is_empty());
    }

    #[test]
    fn a_stream_of_small_writes_is_found_but_not_large_rare_or_single_ones() {
        let quick = Slowest::default();
        assert_eq!(found(1, 1.0, writing(1, 50_000, 100, quick)), ["small-io"]);
        assert!(found(1, 1.0, writing(1, 50_000, 1 << 20, quick)).is_empty());
        assert!(found(1, 86_400.0, writing(1, 50_000, 100, quick)).is_empty());
        assert!(found(50_000, 1.0, writing(50_000, 50_000, 100, quick)).is_empty());
    }

    #[test]
    fn a_storm_of_stats_is_found_but_not_the_start_of_many_ranks() {
        let mut counts = Counts::default();
        counts.calls[Op::Stat] = 100_000;
        let io = Io {
            mounts: [("/".into(), Mount { counts, ..Mount::default() })].into(),
            ..Io::default()
        };
        assert_eq!(found(2, 1.0, io.clone()), ["metadata-heavy"]);
        assert!(found(128, 1.0, io).is_empty());
    }

    #[test]
    fn a_stalled_call_is_found_but_not_a_huge_write_or_its_sync() {
        assert_eq!(
            found(1, 9.0, writing(1, 10, 8192, Slowest::new(Op::Write, 3.0))),
            ["slow-operation"]
        );
        assert!(found(1, 9.0, writing(1, 10, 1 << 30, Slowest::new(Op::Write, 3.0))).is_empty());
        assert!(found(1, 9.0, writing(1, 10, 8192, Slowest::new(Op::Sync, 3.0))).is_empty());
    }
}
