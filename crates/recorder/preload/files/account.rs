//! Adds one finished file call to the counters.

use super::places::{self, Place};
use crate::counters::{Counters, FileCall, Habit, MountCounts, stretch_at};
use crate::process::Thread;
use crate::samples::{self, passes_mark};
use crate::sys::{self, Status};
use crate::trace;

/// The buckets of [`MountCounts::sizes`] that hold transfers of at most 4 KiB.
const SMALL_BUCKETS: usize = 3;
/// Calls of a kind before the first is sampled. No finding comes of fewer.
const FIRST_SAMPLED_CALL: u64 = 512;
/// A file of which less was read is not checked for being read over and over.
const LARGE_READ_BYTES: u64 = 128 << 10;
const SLOW_NANOS: u64 = 1_000_000_000;

/// When a call began and ended, on the rank's clock.
#[derive(Clone, Copy)]
pub struct Timing {
    pub started: u64,
    pub ended: u64,
}

impl Timing {
    /// Makes a call, and times it.
    #[inline(always)]
    pub fn of<T>(counters: &Counters, call: impl FnOnce() -> T) -> (T, Self) {
        let started = counters.settings.clock.now();
        let result = call();
        (result, Self { started, ended: counters.settings.clock.now() })
    }

    pub fn nanos(self) -> u64 {
        self.ended.saturating_sub(self.started)
    }
}

/// The counters of the mount that a place is on.
pub fn mount_of(counters: &'static Counters, place: Place) -> &'static MountCounts {
    &counters.mounts[place.value.mount.get() as usize % counters.mounts.len()]
}

/// Adds a call's time to the rank's time in I/O, unless it is part of an MPI call's time.
#[inline]
pub fn add_time(counters: &Counters, timing: Timing) {
    if !Thread::current().is_in_mpi() {
        counters.io_nanos.add(timing.nanos());
    }
}

/// Counts what every kind of call has.
#[inline]
fn add_call(counters: &'static Counters, place: Place, kind: FileCall, timing: Timing, bytes: u64) {
    let nanos = timing.nanos();
    let tally = &place.value.tallies[kind as usize];
    tally.calls.add(1);
    tally.nanos.add(nanos);
    place.value.slowest.raise(nanos << 3 | kind as u64);
    let latencies = &mount_of(counters, place).latencies[(kind as usize).min(2)];
    let bucket = if nanos <= 10_000 { 0 } else { (nanos - 1).ilog10() as usize - 3 };
    latencies[bucket.min(latencies.len() - 1)].add(1);
    add_time(counters, timing);
    if nanos >= SLOW_NANOS {
        samples::take(counters, Habit::SlowCall, place.key());
    }
    if trace::is_on() {
        trace::file_call(kind, bytes, timing.started);
    }
}

/// Counts a read or a write, which gave `result`.
pub fn transfer(
    counters: &'static Counters,
    fd: i32,
    kind: FileCall,
    timing: Timing,
    result: isize,
) {
    let bytes = result.max(0) as u64;
    let Some(place) = super::descriptors::place_of(counters, fd) else {
        counters.other_bytes[kind as usize].add(bytes);
        return;
    };
    add_call(counters, place, kind, timing, bytes);
    let activity = &counters.activity[stretch_at(timing.ended)];
    activity.data_calls.add(1);
    if result < 0 {
        place.value.errors[kind as usize].add(1);
        return;
    }
    activity.bytes[kind as usize].add(bytes);
    let before = place.value.tallies[kind as usize].bytes.add(bytes);
    let sizes = &mount_of(counters, place).sizes[kind as usize];
    let bucket = if bytes <= 256 { 0 } else { (bytes - 1).ilog2() as usize / 2 - 3 };
    let calls_before = sizes[bucket.min(sizes.len() - 1)].add(1);
    if bucket < SMALL_BUCKETS && passes_mark(calls_before, 1, FIRST_SAMPLED_CALL) {
        samples::take(counters, Habit::SmallIo, place.key());
    }
    let total = before.wrapping_add(bytes);
    let has_doubled = before ^ total > before;
    if has_doubled && kind == FileCall::Read && total >= LARGE_READ_BYTES {
        on_much_read(counters, fd, place, total);
    }
}

/// Called each time that the bytes read from a file double.
#[cold]
fn on_much_read(counters: &'static Counters, fd: i32, place: Place, total: u64) {
    if !places::is_file(counters, place) {
        return;
    }
    if total > place.value.size.get()
        && let Some(status) = sys::keeping_errno(|| Status::of(fd, Status::SIZE))
    {
        place.value.size.raise(status.size);
    }
    if passes_mark(counters.large_read_bytes.add(total), total, LARGE_READ_BYTES) {
        samples::take(counters, Habit::Reading, place.key());
    }
}

/// Counts a call that moves no data. It failed if it has an `errno`.
pub fn metadata(
    counters: &'static Counters,
    place: Place,
    kind: FileCall,
    timing: Timing,
    errno: Option<i32>,
) {
    add_call(counters, place, kind, timing, 0);
    counters.activity[stretch_at(timing.ended)].metadata_calls.add(1);
    if errno.is_some() {
        place.value.errors[kind as usize].add(1);
    }
}

/// Notes that a call had a path looked up.
pub fn lookup(counters: &'static Counters, place: Place) {
    if passes_mark(counters.lookups.add(1), 1, FIRST_SAMPLED_CALL) {
        samples::take(counters, Habit::Lookups, place.key());
    }
}
