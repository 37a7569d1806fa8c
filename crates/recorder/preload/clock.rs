//! Tells a rank's own work from the time it spent waiting for a processor.

use std::fs::File;
use std::os::unix::fs::FileExt;

unsafe extern "C" {
    fn clock_gettime(clock: i32, time: *mut [i64; 2]) -> i32;
}

const MONOTONIC: i32 = 1;
const THREAD_CPUTIME: i32 = 3;
/// Asking the kernel takes about a microsecond, so it is asked at most this often.
const ASK_EVERY: u64 = 100_000;
/// With more ranks than processors, ranks are set aside for much shorter spells.
const ASK_EVERY_CROWDED: u64 = 10_000;

fn read(clock: i32) -> u64 {
    let mut time = [0; 2];
    // SAFETY: `time` has the layout of a timespec.
    unsafe { clock_gettime(clock, &mut time) };
    time[0] as u64 * 1_000_000_000 + time[1] as u64
}

/// The wall clock, in nanoseconds.
pub fn now() -> u64 {
    read(MONOTONIC)
}

/// Cuts time into laps.
pub struct Clock {
    /// The scheduler's count of the time that this thread was ready but not running. Unlike the
    /// thread's processor time, it leaves sleeps and the work of other threads in the lap.
    schedstat: Option<File>,
    crowded: bool,
    /// What one reading of the wall clock adds to a lap.
    cost: u64,
    lap_start: u64,
    asked_at: u64,
    set_aside: u64,
}

impl Clock {
    pub fn start(crowded: bool) -> Self {
        let mut costs = [0; 101].map(|_| now().abs_diff(now()));
        costs.sort_unstable();
        let schedstat = File::open("/proc/thread-self/schedstat").ok();
        let schedstat = schedstat.filter(|file| run_queue_wait(file).is_some_and(|wait| wait > 0));
        let cost = costs[costs.len() / 2];
        let mut clock = Self { schedstat, crowded, cost, lap_start: 0, asked_at: 0, set_aside: 0 };
        clock.lap(now());
        clock
    }

    /// The total time that the thread has been set aside, from some start.
    fn ask(&self) -> Option<u64> {
        match &self.schedstat {
            Some(file) => run_queue_wait(file),
            None => self.crowded.then(|| now().saturating_sub(read(THREAD_CPUTIME))),
        }
    }

    /// Ends a lap at `end`. Returns the part that the program used, and the rest.
    pub fn lap(&mut self, end: u64) -> (u64, u64) {
        let (start, mut lost) = (self.lap_start, self.cost);
        self.lap_start = end.max(start);
        if end.saturating_sub(self.asked_at)
            > if self.crowded { ASK_EVERY_CROWDED } else { ASK_EVERY }
        {
            let total = self.ask().unwrap_or(self.set_aside);
            lost += total.saturating_sub(self.set_aside);
            (self.set_aside, self.asked_at) = (total, now());
            self.lap_start = self.asked_at;
        }
        let used = end.saturating_sub(start).saturating_sub(lost);
        (used, self.lap_start - start - used)
    }
}

fn run_queue_wait(schedstat: &File) -> Option<u64> {
    let mut text = [0; 96];
    let length = schedstat.read_at(&mut text, 0).ok()?;
    str::from_utf8(&text[..length]).ok()?.split(' ').nth(1)?.parse().ok()
}
