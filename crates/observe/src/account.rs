//! Turns the recorder's counters into a record's I/O account.

use std::path::Path;

use regatta_record::NumberSet;
use regatta_record::io::{
    Activity, ByOp, Counters as _, Counts, File, FileCounts, Folder, Io, Mount, Op, Slowest, Source,
};
use regatta_recorder::counters::{
    self, Counter, MountCounts, PathCounts, Slot, stretch_at, stretch_start,
};

use crate::mounts::Mounts;
use crate::rank::ObservedRank;

/// Files and folders that are held between trimmings, which bounds memory however many ranks there are.
const MOST_HELD: usize = 30_000;

/// The account of a node's ranks. It leaves out the observer's own files, which are in `own_folder`.
pub(crate) fn of_ranks(ranks: &[ObservedRank], mounts: &Mounts, own_folder: &Path) -> Io {
    let mut account = Account {
        io: Io::default(),
        mounts: vec![Mount::default(); mounts.all().len()],
        own_folder,
    };
    for rank in ranks.iter().filter(|rank| rank.is_observed()) {
        account.io.source = Source::Preload;
        account.add_rank(rank);
        if account.io.files.len() + account.io.folders.len() > MOST_HELD {
            account.io.trim();
        }
    }
    let mut io = account.io;
    for (mount, point) in account.mounts.into_iter().zip(mounts.all()) {
        if !mount.counts.is_zero() {
            let path = String::from_utf8_lossy(&point.path).into_owned();
            io.mounts.insert(path, Mount { kind: point.kind.clone(), ..mount });
        }
    }
    io.trim();
    io
}

struct Account<'a> {
    io: Io,
    /// By their numbers in the counters.
    mounts: Vec<Mount>,
    own_folder: &'a Path,
}

impl Account<'_> {
    fn add_rank(&mut self, rank: &ObservedRank) {
        let counters = &rank.counters;
        let mut used_mounts = NumberSet::default();
        for slot in counters.files.slots() {
            let path = counters.texts.string(slot.key());
            if !Path::new(&path).starts_with(self.own_folder) {
                used_mounts.insert(slot.value.mount.get() as u32);
                self.add_file(path, slot, rank.rank);
            }
        }
        for slot in counters.folders.slots() {
            used_mounts.insert(slot.value.mount.get() as u32);
            self.add_to_totals(&counters.texts.string(slot.key()), &slot.value);
        }
        for number in used_mounts.iter().map(|number| number as usize) {
            if let (Some(mount), Some(counted)) =
                (self.mounts.get_mut(number), counters.mounts.get(number))
            {
                mount.counts.add(&mount_counts(counted));
            }
        }
        for slot in counters.missing.slots() {
            let times = self.io.missing.entry(counters.texts.string(slot.key())).or_default();
            times.add(&slot.value.get());
        }
        self.io.more_files |= counters.has_more_files.get() != 0;
        self.add_activity(rank);
    }

    fn add_file(&mut self, path: String, slot: &Slot<PathCounts>, rank: u32) {
        let folder = Path::new(&path).parent().and_then(Path::to_str).unwrap_or("/");
        let counts = self.add_to_totals(folder, &slot.value);
        let file = File {
            counts: FileCounts {
                calls: counts.calls,
                read_bytes: counts.read_bytes,
                write_bytes: counts.write_bytes,
                errors: counts.errors.total(),
                creates: counts.creates,
                time_ns: counts.time_ns.total(),
                searched: slot.value.search_stats.get(),
            },
            slowest: Slowest::from_bits(slot.value.slowest.get()),
            ranks: NumberSet::from_iter([rank]),
            size_bytes: slot.value.size.get(),
            is_opened_by_mpi: slot.value.opened_by_mpi.get() != 0,
        };
        self.io.files.entry(path).or_default().add(&file);
    }

    /// Adds the calls on a path to its folder and its mount, and returns them.
    fn add_to_totals(&mut self, folder: &str, counted: &PathCounts) -> Counts {
        let counts = path_counts(counted);
        if counts.is_zero() {
            return counts;
        }
        self.io.folders.entry(folder.into()).or_default().add(&Folder {
            read_bytes: counts.read_bytes,
            write_bytes: counts.write_bytes,
            opens: counts.calls[Op::Open],
            stats: counts.calls[Op::Stat],
            failed_lookups: counts.failed_lookups,
            calls: counts.calls.total(),
            time_ns: counts.time_ns.total(),
        });
        if let Some(mount) = self.mounts.get_mut(counted.mount.get() as usize) {
            mount.counts.add(&counts);
            mount.slowest = mount.slowest.max(Slowest::from_bits(counted.slowest.get()));
        }
        counts
    }

    /// A late stretch of the counters is longer than a step of the series, so it is spread evenly.
    fn add_activity(&mut self, rank: &ObservedRank) {
        const PARTS: u64 = 16;
        let now = rank.counters.settings.clock.now();
        for (index, counted) in rank.counters.activity[..=stretch_at(now)].iter().enumerate() {
            if counted.data_calls.get() == 0 && counted.metadata_calls.get() == 0 {
                continue;
            }
            let start = stretch_start(index);
            let length = stretch_start(index + 1).min(now).saturating_sub(start);
            let whole = activity(counted);
            for part in 0..PARTS {
                let share = |total: u64| total / PARTS + u64::from(part < total % PARTS);
                let activity = Activity {
                    read_bytes: share(whole.read_bytes),
                    write_bytes: share(whole.write_bytes),
                    data_calls: share(whole.data_calls),
                    metadata_calls: share(whole.metadata_calls),
                };
                self.io.series.add(rank.started_unix_ns + start + length / PARTS * part, &activity);
            }
        }
    }
}

fn values<const N: usize>(counters: &[Counter; N]) -> [u64; N] {
    counters.each_ref().map(Counter::get)
}

fn activity(counted: &counters::Activity) -> Activity {
    let [read_bytes, write_bytes] = values(&counted.bytes);
    let data_calls = counted.data_calls.get();
    Activity { read_bytes, write_bytes, data_calls, metadata_calls: counted.metadata_calls.get() }
}

fn path_counts(counted: &PathCounts) -> Counts {
    let tallies = counted.tallies.each_ref();
    Counts {
        calls: ByOp(tallies.map(|tally| tally.calls.get())),
        errors: ByOp(values(&counted.errors)),
        time_ns: ByOp(tallies.map(|tally| tally.nanos.get())),
        read_bytes: tallies[Op::Read as usize].bytes.get(),
        write_bytes: tallies[Op::Write as usize].bytes.get(),
        creates: counted.creates.get(),
        failed_lookups: counted.failed_lookups.get(),
        ..Counts::default()
    }
}

fn mount_counts(counted: &MountCounts) -> Counts {
    let mut counts = Counts {
        sizes: counted.sizes.each_ref().map(values),
        latencies: counted.latencies.each_ref().map(values),
        ..Counts::default()
    };
    counts.other.renames = counted.renames.calls.get();
    counts.other.setattrs = counted.setattrs.calls.get();
    counts.other.time_ns = counted.renames.nanos.get().saturating_add(counted.setattrs.nanos.get());
    counts
}
