//! Tells a rank's own work from the time it spent waiting for a processor.

use std::fs::File;
use std::os::unix::fs::FileExt;

use crate::counters::{Clock, Settings};
use crate::sys;

/// Asking the kernel takes about a microsecond, so it is asked at most once in so many nanoseconds.
const ASK_EVERY: u64 = 100_000;
/// With more ranks than processors, ranks are set aside for much shorter spells.
const ASK_EVERY_OVERSUBSCRIBED: u64 = 10_000;

/// A stretch of time, in nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct Lap {
    /// The part that the program used.
    pub used: u64,
    /// The part that went to the recorder or to waiting for a processor.
    pub lost: u64,
}

impl Lap {
    pub fn total(self) -> u64 {
        self.used + self.lost
    }
}

impl std::ops::AddAssign for Lap {
    fn add_assign(&mut self, other: Self) {
        self.used += other.used;
        self.lost += other.lost;
    }
}

/// Cuts the time of the thread that started MPI into laps.
pub struct Stopwatch {
    clock: &'static Clock,
    /// The system's clock of that thread's processor time.
    thread_clock_id: i32,
    /// The scheduler's count of the time that the thread was ready but not running. Unlike the
    /// thread's processor time, it leaves sleeps and the work of other threads in the lap.
    schedstat: Option<File>,
    is_oversubscribed: bool,
    /// What one reading of the clock adds to a lap.
    reading_cost: u64,
    lap_start: u64,
    /// When the kernel was last asked how long the thread has been set aside.
    asked_at: u64,
    /// Its answer.
    set_aside: u64,
}

impl Stopwatch {
    /// Starts the first lap of the calling thread.
    pub fn start(settings: &'static Settings) -> Self {
        let clock = &settings.clock;
        let mut costs = [0; 101].map(|_| clock.now().abs_diff(clock.now()));
        costs.sort_unstable();
        let schedstat = File::open("/proc/thread-self/schedstat").ok();
        let mut stopwatch = Self {
            clock,
            thread_clock_id: sys::thread_clock_id(),
            schedstat: schedstat.filter(|file| run_queue_wait(file).is_some_and(|wait| wait > 0)),
            is_oversubscribed: settings.is_oversubscribed.get() != 0,
            reading_cost: costs[costs.len() / 2],
            lap_start: 0,
            asked_at: 0,
            set_aside: 0,
        };
        stopwatch.lap(None);
        stopwatch
    }

    /// The processor time that the thread has used.
    pub fn main_thread_time(&self) -> u64 {
        Clock::read_system(self.thread_clock_id)
    }

    /// The total time that the thread has been set aside, from some start.
    fn ask_kernel(&self) -> Option<u64> {
        match &self.schedstat {
            Some(file) => run_queue_wait(file),
            None if self.is_oversubscribed => {
                Some(self.clock.now().saturating_sub(self.main_thread_time()))
            }
            None => None,
        }
    }

    /// Ends a lap at a time in the past, or else now.
    pub fn lap(&mut self, past_end: Option<u64>) -> Lap {
        let start = self.lap_start;
        let end = past_end.unwrap_or_else(|| self.clock.now()).max(start);
        let mut lost = self.reading_cost;
        self.lap_start = end;
        let interval = if self.is_oversubscribed { ASK_EVERY_OVERSUBSCRIBED } else { ASK_EVERY };
        if end.saturating_sub(self.asked_at) > interval {
            let set_aside = self.ask_kernel().unwrap_or(self.set_aside);
            lost += set_aside.saturating_sub(self.set_aside);
            self.set_aside = set_aside;
            self.asked_at = self.clock.now().max(end);
            // The time since an end in the past belongs to the next lap.
            if past_end.is_none() {
                self.lap_start = self.asked_at;
            }
        }
        let used = (end - start).saturating_sub(lost);
        Lap { used, lost: self.lap_start - start - used }
    }
}

fn run_queue_wait(schedstat: &File) -> Option<u64> {
    let mut text = [0; 96];
    let length = schedstat.read_at(&mut text, 0).ok()?;
    str::from_utf8(&text[..length]).ok()?.split(' ').nth(1)?.parse().ok()
}
