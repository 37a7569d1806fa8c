//! One rank under observation, and what its counters say of its time.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use regatta_record::mpi::Call;
use regatta_record::usage::{RankUsage, Tally};
use regatta_recorder::counters::{self, FileCall, MpiTally, PathCounts};
use regatta_recorder::{RankMemory, fast_clock_scale};

use crate::mounts::Mounts;
use crate::threads::ThreadHistory;

/// What the recorder is told, alike in every rank of a node.
#[derive(Clone)]
pub(crate) struct RankSettings {
    pub(crate) mounts: Mounts,
    /// Where to write a trace, if one is wanted.
    pub(crate) trace_folder: Option<PathBuf>,
    pub(crate) wants_spans: bool,
    pub(crate) is_oversubscribed: bool,
}

/// A rank with all its descendants.
pub(crate) struct ObservedRank {
    pub(crate) rank: u32,
    pub(crate) counters: RankMemory,
    /// When its clock started, in nanoseconds of Unix time.
    pub(crate) started_unix_ns: u64,
    pub(crate) threads: ThreadHistory,
}

pub(crate) fn unix_nanos() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64
}

pub(crate) fn seconds(nanos: u64) -> f64 {
    nanos as f64 / 1e9
}

fn tally(counted: &counters::Tally) -> Tally {
    Tally {
        calls: counted.calls.get(),
        bytes: counted.bytes.get(),
        time_s: seconds(counted.nanos.get()),
    }
}

fn of_all_threads(counted: &MpiTally) -> Tally {
    [&counted.main, &counted.others].into_iter().map(tally).sum()
}

impl ObservedRank {
    /// Fills in the empty counters of a rank that is about to start.
    pub(crate) fn new(rank: u32, counters: RankMemory, settings: &RankSettings) -> Self {
        for (number, mount) in (0..).zip(settings.mounts.all()) {
            counters.folders.entry(&counters.texts, &[&mount.path], |new| new.mount.set(number));
        }
        if let Some(folder) = &settings.trace_folder {
            let text = counters.texts.add(&[folder.as_os_str().as_bytes()]);
            counters.settings.trace_folder.set(text.unwrap_or(0));
        }
        counters.settings.wants_spans.set(settings.wants_spans.into());
        counters.settings.is_oversubscribed.set(settings.is_oversubscribed.into());
        // Spans carry time stamps, which must not drift from the system's clock.
        counters.settings.clock.start(if settings.wants_spans { 0 } else { fast_clock_scale() });
        Self { rank, counters, started_unix_ns: unix_nanos(), threads: ThreadHistory::default() }
    }

    /// The time since it started.
    pub(crate) fn age_s(&self) -> f64 {
        seconds(self.counters.settings.clock.now())
    }

    /// Whether any of its processes loaded the recorder.
    pub(crate) fn is_observed(&self) -> bool {
        self.counters.job_key.get() != 0
    }

    /// The counters of every file and folder.
    fn places(&self) -> impl Iterator<Item = &PathCounts> {
        self.counters.files.slots().chain(self.counters.folders.slots()).map(|slot| &slot.value)
    }

    fn file_calls(&self, kind: FileCall) -> Tally {
        self.places().map(|place| tally(&place.tallies[kind as usize])).sum()
    }

    /// The calls that had a path looked up. Those on an open file are counted with the file.
    fn lookups(&self) -> Tally {
        let mut nanos = 0_u64;
        for slot in self.counters.files.slots() {
            nanos = nanos.saturating_add(slot.value.tallies[FileCall::Open as usize].nanos.get());
        }
        for slot in self.counters.folders.slots() {
            for kind in [FileCall::Open, FileCall::Stat, FileCall::Mkdir, FileCall::Unlink] {
                nanos = nanos.saturating_add(slot.value.tallies[kind as usize].nanos.get());
            }
        }
        Tally { calls: self.counters.lookups.get(), bytes: 0, time_s: seconds(nanos) }
    }

    /// How many different files it read. Of those without counters of their own it is a guess.
    fn files_read(&self) -> u64 {
        let calls = |place: &PathCounts, kind: FileCall| place.tallies[kind as usize].calls.get();
        let listed =
            self.counters.files.slots().map(|slot| calls(&slot.value, FileCall::Read).min(1));
        let folders = self.counters.folders.slots().map(|slot| &slot.value);
        let unlisted =
            folders.map(|rest| calls(rest, FileCall::Read).min(calls(rest, FileCall::Open)));
        listed.chain(unlisted).fold(0, u64::saturating_add)
    }

    /// The name of the MPI call that the rank is in, or was in when it died, and its time so far.
    fn unfinished_call(&self, wall_s: f64) -> Option<(String, f64)> {
        let mpi = &self.counters.mpi;
        let entered_at = Some(mpi.entered_at.get()).filter(|&nanos| nanos != 0)?;
        Some((
            self.counters.texts.string(mpi.entered.get()),
            (wall_s - seconds(entered_at)).max(0.0),
        ))
    }

    /// What it has used so far.
    pub(crate) fn usage(&self, host: &str) -> RankUsage {
        let counters = &self.counters;
        let mpi = &counters.mpi;
        let small_messages = of_all_threads(&mpi.small_messages);
        let mut usage = RankUsage {
            rank: self.rank,
            host: host.into(),
            is_observed: self.is_observed(),
            uses_mpi: mpi.started_at.get() != 0,
            uses_io_uring: counters.uses_io_uring.get() != 0,
            startup_s: seconds(match mpi.started_at.get() {
                0 => counters.loaded_at.get(),
                started_at => started_at.saturating_sub(mpi.io_nanos_at_start.get()),
            }),
            mpi_s: seconds(mpi.main_nanos.get()),
            io_s: seconds(counters.io_nanos.get()),
            reads: self.file_calls(FileCall::Read),
            writes: self.file_calls(FileCall::Write),
            other_read_bytes: counters.other_bytes[FileCall::Read as usize].get(),
            other_write_bytes: counters.other_bytes[FileCall::Write as usize].get(),
            lookups: self.lookups(),
            files_read: self.files_read(),
            messages: [of_all_threads(&mpi.large_messages), small_messages].into_iter().sum(),
            small_messages,
            small_independent_io: of_all_threads(&mpi.small_independent_io),
            small_collective_io: of_all_threads(&mpi.small_collective_io),
            ..self.threads.usage(self.age_s())
        };
        match self.unfinished_call(usage.wall_s) {
            Some(_) if !usage.uses_mpi => usage.startup_s = usage.wall_s,
            Some((name, time_s)) if name.starts_with("MPI_File") => usage.io_s += time_s,
            Some((_, time_s)) => usage.mpi_s += time_s,
            None => {}
        }
        usage
    }

    /// The totals of each MPI function that it called. A call that has not returned has only time.
    pub(crate) fn calls(&self, wall_s: f64) -> Vec<Call> {
        let mut calls = Vec::new();
        for slot in self.counters.calls.slots() {
            let Tally { calls: count, bytes, time_s } = of_all_threads(&slot.value);
            if count > 0 {
                calls.push(Call {
                    name: self.counters.texts.string(slot.key()),
                    count,
                    bytes,
                    time_s,
                });
            }
        }
        if let Some((name, time_s)) = self.unfinished_call(wall_s) {
            calls.push(Call { name, time_s, ..Call::default() });
        }
        calls
    }

    /// The name and version of its MPI library, such as `Open MPI v4.1.4`.
    pub(crate) fn mpi_library(&self) -> Option<String> {
        let said = self.counters.texts.string(self.counters.mpi.version.get());
        let words = said.split(',').next()?.split_whitespace();
        let words =
            Vec::from_iter(words.filter(|word| !["Version:", "Version", ":"].contains(word)));
        (!words.is_empty()).then(|| words.join(" "))
    }

    /// A sentence for each use of MPI that the recorder could not follow.
    pub(crate) fn gaps(&self) -> Vec<String> {
        let mpi = &self.counters.mpi;
        let mut gaps = Vec::new();
        if mpi.unknown_library.get() != 0 && mpi.started_at.get() == 0 {
            let path = self.counters.texts.string(mpi.unknown_library.get());
            let library =
                if path.is_empty() { "an MPI that is linked into the program" } else { &path };
            gaps.push(format!(
                "MPI calls were not observed, since the recorder cannot follow {library}."
            ));
        }
        if mpi.has_nested_job.get() != 0 {
            gaps.push(
                "A rank launched a job of its own, whose MPI calls were not observed.".into(),
            );
        }
        gaps
    }
}
