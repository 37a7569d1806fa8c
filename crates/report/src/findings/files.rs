//! Findings about how a job uses its files.

use std::cmp::Reverse;

use regatta_record::NumberSet;
use regatta_record::io::{File, Io, Op, Slowest};
use regatta_record::usage::{Habit, RankUsage, SMALL_TRANSFER_BYTES, Tally};

use crate::finding::{Finding, FindingKind, Fix};
use crate::observed::Observed;
use crate::unit::Unit;

/// How many small transfers matter.
const SMALL_CALLS: u64 = 4000;
/// How many there must be for each open, which tells a stream of them from reading small files.
const SMALL_CALLS_PER_OPEN: u64 = 16;
/// Transfers above this size come from a stream's usual buffer. They matter only if they take this
/// share of the time, and this many seconds.
const UNBUFFERED_BYTES: u64 = 1024;
const COSTLY_SHARE: f64 = 0.1;
const COSTLY_S: f64 = 0.5;
/// How many small MPI-IO accesses by one rank matter.
const SMALL_ACCESSES: u64 = 1000;
/// A file is reread if this many times its size is read, and that many bytes more than once.
const REREAD_TIMES: u64 = 3;
const REREAD_BYTES: u64 = 32 << 20;
const LOOKUPS_PER_RANK: u64 = 5000;
/// Reading a file once takes up to this many lookups. For up to so many files a rank, as in an
/// import or an archive, they are not held against the job.
const LOOKUPS_PER_FILE: u64 = 4;
const FREE_FILES_PER_RANK: u64 = 20_000;
/// A job that moves this much for each lookup is bound by data.
const BYTES_PER_LOOKUP: u64 = 64 << 10;
/// Calls in a second, below which no file system minds.
const LEAST_RATE: f64 = 100.0;
const SLOW_S: f64 = 1.0;
/// A sync writes out all that came before it.
const SLOW_SYNC_S: f64 = 10.0;
/// A long transfer at this many bytes a second is large, not slow.
const FAIR_RATE: f64 = 20e6;
/// Lines of evidence for a finding.
const SHOWN: usize = 3;

pub(super) fn all(io: &Io, observed: &Observed) -> Vec<Finding> {
    let small_mpi_io = small_mpi_io(observed);
    let small_io = small_io(io, observed, small_mpi_io.is_some());
    let others = [reread(io, observed), metadata_heavy(io, observed), slow_operation(io, observed)];
    [small_mpi_io, small_io].into_iter().chain(others).flatten().collect()
}

fn count(number: u64) -> String {
    Unit::Count.of(number)
}

fn is_frequent(calls: u64, observed: &Observed) -> bool {
    calls as f64 >= LEAST_RATE * observed.wall_s()
}

/// The wall time of calls that some ranks made side by side, and that took `nanos` in all.
fn wall_time(nanos: f64, ranks: &NumberSet, observed: &Observed) -> f64 {
    let sharers = if ranks.is_empty() { observed.rank_count() } else { ranks.len() as u64 };
    nanos / 1e9 / sharers as f64
}

/// The reads, or the writes, of one file.
struct Stream<'a> {
    path: &'a str,
    file: &'a File,
    op: Op,
    calls: u64,
    bytes: u64,
}

impl<'a> Stream<'a> {
    fn of(path: &'a str, file: &'a File, op: Op) -> Self {
        let bytes = if op == Op::Read { file.counts.read_bytes } else { file.counts.write_bytes };
        Self { path, file, op, calls: file.counts.calls[op], bytes }
    }

    fn is_small(&self) -> bool {
        let is_long = self.calls >= SMALL_CALLS_PER_OPEN * self.file.counts.calls[Op::Open].max(1);
        is_long && self.bytes <= SMALL_TRANSFER_BYTES * self.calls
    }

    /// Its part of the file's time.
    fn nanos(&self) -> f64 {
        self.file.counts.time_ns as f64 * self.calls as f64
            / self.file.counts.calls.total().max(1) as f64
    }

    fn describe(&self) -> String {
        let each = Unit::Bytes.of(self.bytes / self.calls.max(1));
        format!("{}: {} {}s of {each}", self.path, count(self.calls), self.op.name())
    }
}

fn ranks_of(streams: &[Stream<'_>]) -> NumberSet {
    let mut ranks = NumberSet::default();
    for stream in streams {
        ranks.merge(&stream.file.ranks);
    }
    ranks
}

fn small_io(io: &Io, observed: &Observed, has_small_mpi_io: bool) -> Option<Finding> {
    let files = io.files.iter().filter(|(_, file)| !(has_small_mpi_io && file.is_opened_by_mpi));
    let streams =
        files.flat_map(|(path, file)| [Op::Read, Op::Write].map(|op| Stream::of(path, file, op)));
    let mut small = Vec::from_iter(streams.filter(Stream::is_small));
    let time_s = |all: &[Stream<'_>]| {
        wall_time(all.iter().map(Stream::nanos).sum(), &ranks_of(all), observed)
    };
    if time_s(&small) < COSTLY_S.max(COSTLY_SHARE * observed.wall_s()) {
        small.retain(|stream| stream.bytes <= UNBUFFERED_BYTES * stream.calls);
    }
    small.sort_by_key(|stream| Reverse(stream.calls));
    let calls: u64 = small.iter().map(|stream| stream.calls).sum();
    let bytes: u64 = small.iter().map(|stream| stream.bytes).sum();
    if calls < SMALL_CALLS || !is_frequent(calls, observed) {
        return None;
    }
    let text = format!(
        "{} reads or writes moved only {} each, on average.",
        count(calls),
        Unit::Bytes.of(bytes / calls)
    );
    let advice = "Move 1 MiB or more at a time: gather the data in a buffer (or give the stream a larger one with setvbuf), and flush less.";
    Some(Finding {
        evidence: small.iter().take(SHOWN).map(Stream::describe).collect(),
        ranks: ranks_of(&small),
        at: observed
            .commonest_site(Habit::SmallIo, |path| small.iter().any(|stream| stream.path == path)),
        saves_s: Some(time_s(&small)),
        ..Finding::new(FindingKind::SmallIo, text, Fix::Advice(advice.into()))
    })
}

fn small_mpi_io(observed: &Observed) -> Option<Finding> {
    let accesses = |rank: &RankUsage| {
        [rank.small_independent_io, rank.small_collective_io].into_iter().sum::<Tally>()
    };
    let is_guilty = |rank: &&RankUsage| accesses(rank).calls >= SMALL_ACCESSES;
    let guilty = || observed.usage.ranks.iter().filter(is_guilty);
    let all: Tally = guilty().map(accesses).sum();
    if all.calls == 0 || !is_frequent(all.calls, observed) {
        return None;
    }
    let independent: Tally = guilty().map(|rank| rank.small_independent_io).sum();
    let (kind, advice) = if 2 * independent.calls > all.calls {
        (
            "independent",
            "Describe each rank's part with a file view, and move it in one collective call such as MPI_File_write_all.",
        )
    } else {
        (
            "collective",
            "Gather each rank's pieces in a buffer, describe them with a file view, and move them in one call.",
        )
    };
    let each = Unit::Bytes.of(all.bytes / all.calls);
    let text = format!(
        "{} MPI-IO accesses, mostly {kind}, moved only {each} each, on average.",
        count(all.calls)
    );
    let sites = observed.usage.sites.iter().filter(|site| site.habit == Habit::SmallMpiIo);
    Some(Finding {
        evidence: sites
            .take(SHOWN)
            .map(|site| format!("{}: from {}", site.subject, site.at))
            .collect(),
        ranks: guilty().map(|rank| rank.rank).collect(),
        at: observed.commonest_site(Habit::SmallMpiIo, |_| true),
        saves_s: Some(guilty().map(|rank| accesses(rank).time_s).fold(0.0, f64::max)),
        ..Finding::new(FindingKind::SmallMpiIo, text, Fix::Advice(advice.into()))
    })
}

fn reread(io: &Io, observed: &Observed) -> Option<Finding> {
    // A scratch file that is written anew for each reading is not read twice.
    let distinct_bytes = |file: &File| file.size_bytes.max(file.counts.write_bytes);
    let repeated_bytes =
        |stream: &Stream<'_>| stream.bytes.saturating_sub(distinct_bytes(stream.file));
    let files = io.files.iter().filter(|(_, file)| file.size_bytes > 0);
    let mut streams = Vec::from_iter(
        files.map(|(path, file)| Stream::of(path, file, Op::Read)).filter(|stream| {
            stream.bytes / REREAD_TIMES >= distinct_bytes(stream.file)
                && repeated_bytes(stream) >= REREAD_BYTES
        }),
    );
    streams.sort_by_key(|stream| Reverse(repeated_bytes(stream)));
    let worst = streams.first()?;
    let describe = |stream: &Stream<'_>| {
        let size = stream.file.size_bytes;
        format!(
            "{} of {} was read {:.0} times over",
            stream.path,
            Unit::Bytes.of(size),
            stream.bytes as f64 / size as f64
        )
    };
    let readers = worst.file.ranks.len() as u64;
    let advice = if readers > 1 && worst.bytes / readers < 2 * worst.file.size_bytes {
        "Read it in one rank and send it to the others with MPI_Bcast, or have each rank read only its own part."
    } else {
        "Read it once, and keep it in memory."
    };
    let text = format!("{}, {} in all.", describe(worst), Unit::Bytes.of(worst.bytes));
    let ranks = ranks_of(&streams);
    let wasted_nanos = streams
        .iter()
        .map(|stream| stream.nanos() * repeated_bytes(stream) as f64 / stream.bytes as f64);
    Some(Finding {
        evidence: streams.iter().skip(1).take(SHOWN).map(describe).collect(),
        at: observed.commonest_site(Habit::Reading, |path| path == worst.path),
        saves_s: Some(wall_time(wasted_nanos.sum(), &ranks, observed)),
        ranks,
        ..Finding::new(FindingKind::Reread, text, Fix::Advice(advice.into()))
    })
}

/// A job's calls that look up a path, as a stat of an open file does not.
struct Lookups {
    calls: u64,
    /// Those that reading each file once needs, or that belong to a search with a finding of its own.
    excused: u64,
    nanos: f64,
}

impl Lookups {
    fn of(io: &Io, observed: &Observed) -> Self {
        let module_stats: u64 = io.searches.values().map(|search| search.module_stats).sum();
        let for_reading =
            |files: u64| LOOKUPS_PER_FILE * files.min(FREE_FILES_PER_RANK * observed.rank_count());
        let ranks = &observed.usage.ranks;
        let total = io.total();
        let library_misses: u64 = io.searches.values().map(|search| search.library_misses).sum();
        let stats_of_open_files: u64 =
            io.files.values().map(|file| file.counts.calls[Op::Stat]).sum();
        if !ranks.is_empty() && ranks.iter().all(|rank| rank.is_observed) {
            let all: Tally = ranks.iter().map(|rank| rank.lookups).sum();
            let files_read = ranks.iter().map(|rank| rank.files_read).fold(0, u64::saturating_add);
            return Self {
                calls: all.calls,
                excused: for_reading(files_read) + module_stats,
                nanos: all.time_s * 1e9,
            };
        }
        let listed_read =
            io.files.values().filter(|file| file.counts.read_bytes > 0).count() as u64;
        let at_most_read = total.calls[Op::Open].min(total.calls[Op::Read]);
        let files_read = if io.more_files {
            at_most_read
        } else {
            at_most_read.min(listed_read * observed.rank_count())
        };
        Self {
            calls: total.calls.metadata().saturating_sub(stats_of_open_files),
            // The loader also stats each folder in which it fails to open a library.
            excused: for_reading(files_read) + module_stats + 2 * library_misses,
            nanos: total.time_ns.metadata() as f64,
        }
    }
}

fn metadata_heavy(io: &Io, observed: &Observed) -> Option<Finding> {
    let lookups = Lookups::of(io, observed);
    let needless = lookups.calls.saturating_sub(lookups.excused);
    let total = io.total();
    let bytes = total.read_bytes + total.write_bytes;
    // One rank's storm is as bad for the server however many ranks stand by.
    let ranks = observed.ranks_where(|rank| {
        rank.lookups
            .calls
            .saturating_sub(LOOKUPS_PER_FILE * rank.files_read.min(FREE_FILES_PER_RANK))
            >= LOOKUPS_PER_RANK
    });
    let stormers = if ranks.is_empty() { observed.rank_count() } else { ranks.len() as u64 };
    if needless < LOOKUPS_PER_RANK * stormers
        || !is_frequent(needless, observed)
        || bytes / BYTES_PER_LOOKUP >= needless
    {
        return None;
    }
    let text = format!(
        "The job made {} opens, stats, mkdirs and unlinks to move {} of data. On a shared file system each is a trip to the server.",
        count(lookups.calls),
        Unit::Bytes.of(bytes)
    );
    let advice = "Look each path up once and keep files open, pack small files into a few large ones, or work in node-local storage.";
    Some(Finding {
        evidence: busiest_for_lookups(io, needless / 100),
        at: observed.commonest_site(Habit::Lookups, |_| true),
        saves_s: Some(wall_time(lookups.nanos, &ranks, observed)),
        ranks,
        ..Finding::new(FindingKind::MetadataHeavy, text, Fix::Advice(advice.into()))
    })
}

/// A line for each of the folders, or else mounts, with the most opens and stats above `least`.
fn busiest_for_lookups(io: &Io, least: u64) -> Vec<String> {
    let mut places =
        Vec::from_iter(io.folders.iter().map(|(path, folder)| (path, folder.opens, folder.stats)));
    if places.is_empty() {
        let mounts = io.mounts.iter().map(|(point, mount)| (point, mount.counts.calls));
        places.extend(mounts.map(|(point, calls)| (point, calls[Op::Open], calls[Op::Stat])));
    }
    places.retain(|(_, opens, stats)| opens + stats > least);
    places.sort_by_key(|(_, opens, stats)| Reverse(opens + stats));
    let line =
        |(path, opens, stats)| format!("{path}: {} opens, {} stats", count(opens), count(stats));
    places.into_iter().take(SHOWN).map(line).collect()
}

/// A call that took long.
struct SlowCall {
    call: Slowest,
    /// What it was made on.
    place: String,
    ranks: NumberSet,
}

fn slow_calls(io: &Io) -> Vec<SlowCall> {
    let is_large = |File { counts, slowest, .. }: &File| {
        let bytes = match slowest.op() {
            Op::Read => counts.read_bytes,
            Op::Write => counts.write_bytes,
            _ => 0,
        };
        (bytes / counts.calls[slowest.op()].max(1)) as f64 >= FAIR_RATE * slowest.seconds()
    };
    let mut slow = Vec::new();
    for (path, file) in io.files.iter().filter(|(_, file)| !is_large(file)) {
        slow.push(SlowCall { call: file.slowest, place: path.clone(), ranks: file.ranks.clone() });
    }
    // A call that left no open file is known only by its mount.
    for (point, mount) in &io.mounts {
        if io.files.values().all(|file| file.slowest != mount.slowest) {
            slow.push(SlowCall {
                call: mount.slowest,
                place: format!("a path on {point}"),
                ranks: NumberSet::default(),
            });
        }
    }
    slow.retain(|slow| {
        slow.call.seconds() >= if slow.call.op() == Op::Sync { SLOW_SYNC_S } else { SLOW_S }
    });
    slow.sort_by_key(|slow| Reverse(slow.call));
    slow
}

fn slow_operation(io: &Io, observed: &Observed) -> Option<Finding> {
    let slow = slow_calls(io);
    let worst = slow.first()?;
    let time = |slow: &SlowCall| Unit::Seconds.format(slow.call.seconds());
    let text =
        format!("A single {} of {} took {}.", worst.call.op().name(), worst.place, time(worst));
    let advice = "Look for another process that holds the file, or tell the administrators when this file system stalled.";
    let line =
        |slow: &SlowCall| format!("{}: {} took {}", slow.place, slow.call.op().name(), time(slow));
    let is_worst = |path: &str| path == worst.place || !io.files.contains_key(&worst.place);
    let site = observed
        .usage
        .sites
        .iter()
        .find(|site| site.habit == Habit::SlowCall && is_worst(&site.subject));
    Some(Finding {
        evidence: slow.iter().take(SHOWN).map(line).collect(),
        ranks: site.map_or(&worst.ranks, |site| &site.ranks).clone(),
        at: site.map(|site| site.at.clone()),
        saves_s: Some(worst.call.seconds()),
        ..Finding::new(FindingKind::SlowOperation, text, Fix::Advice(advice.into()))
    })
}
