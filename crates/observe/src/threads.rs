//! Looks at a rank's threads in `/proc` now and then: how many are busy, and on which processors.

use std::collections::HashMap;
use std::fs;

use regatta_record::NumberSet;
use regatta_record::usage::{Load, RankUsage};

use crate::limits::allowed_cpus;

/// The most threads of one rank that are looked at.
const MOST_THREADS: usize = 4096;
/// Busy threads for each processor, from which on they are crowded.
const CROWDED: f64 = 1.5;

/// A thread that is ready to run is not busy if, since the last look, it has run for less than this
/// share of what the rank's busiest did. Such a thread only feeds another, as in a pipeline.
const LEAST_BUSY_SHARE: f64 = 0.2;

/// What one look at a rank's processes showed.
#[derive(Default)]
pub(crate) struct Look {
    /// Whether the rank's own process was still there.
    is_alive: bool,
    threads: u32,
    /// How many of them were busy.
    busy: u32,
    /// The processors that any thread may use.
    cpus: NumberSet,
    /// The processors that the busy ones may use.
    busy_cpus: NumberSet,
    /// The processor time of all its threads.
    cpu_s: f64,
    /// The times of the thread that has been running or ready the longest.
    busiest: ThreadTimes,
    peak_memory_bytes: u64,
    /// The processor time of each thread, by its id.
    running_s: HashMap<u32, f64>,
    /// The threads that were running or ready to run, with the processors that each may use.
    ready: Vec<(u32, NumberSet)>,
}

/// The scheduler's totals for one thread.
#[derive(Clone, Copy, Default)]
struct ThreadTimes {
    running_s: f64,
    /// The time for which it was ready to run and had no processor.
    waiting_s: f64,
}

impl Look {
    fn at_tree(pid: u32) -> Self {
        let mut look = Self::default();
        // Once the rank has been collected, its pid may be another's.
        let process = regatta_host::Process::read(pid);
        look.is_alive = process.is_some_and(|it| it.parent == std::process::id() && !it.is_zombie);
        let mut waiting = Vec::from_iter(look.is_alive.then_some(pid));
        while let Some(pid) = waiting.pop() {
            look.peak_memory_bytes = look.peak_memory_bytes.max(peak_memory(pid).unwrap_or(0));
            for entry in fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten() {
                let Ok(thread) = entry.file_name().to_string_lossy().parse() else { continue };
                if look.threads as usize == MOST_THREADS {
                    return look;
                }
                let read = |name| fs::read_to_string(entry.path().join(name)).unwrap_or_default();
                look.add_thread(thread, &read("stat"), &read("schedstat"));
                waiting
                    .extend(read("children").split(' ').filter_map(|pid| pid.parse::<u32>().ok()));
            }
        }
        look
    }

    fn add_thread(&mut self, thread: u32, stat: &str, schedstat: &str) {
        let Some((_, after_name)) = stat.rsplit_once(") ") else { return };
        let cpus = allowed_cpus(thread);
        self.threads += 1;
        self.cpus.merge(&cpus);
        if after_name.starts_with('R') {
            self.ready.push((thread, cpus));
        }
        let mut seconds = schedstat.split(' ').map(|nanos| nanos.parse().unwrap_or(0.0) / 1e9);
        let running_s = seconds.next().unwrap_or(0.0);
        let waiting_s = seconds.next().unwrap_or(0.0);
        self.cpu_s += running_s;
        self.running_s.insert(thread, running_s);
        if running_s + waiting_s > self.busiest.running_s + self.busiest.waiting_s {
            self.busiest = ThreadTimes { running_s, waiting_s };
        }
    }

    /// Picks the busy threads, given the processor time of each at the look before.
    fn count_busy(&mut self, earlier_s: &HashMap<u32, f64>) {
        let ran_s = |thread: &u32| self.running_s[thread] - earlier_s.get(thread).unwrap_or(&0.0);
        let most_s = self.running_s.keys().map(ran_s).fold(0.0, f64::max);
        for (thread, cpus) in &self.ready {
            if ran_s(thread) >= LEAST_BUSY_SHARE * most_s {
                self.busy += 1;
                self.busy_cpus.merge(cpus);
            }
        }
    }
}

fn peak_memory(pid: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let size = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(size.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
}

/// The busy threads of all ranks, by the set of processors that they may use.
pub(crate) struct Demand(HashMap<NumberSet, u32>);

impl Demand {
    pub(crate) fn of(looks: &[Look]) -> Self {
        let mut busy = HashMap::new();
        for look in looks {
            *busy.entry(look.busy_cpus.clone()).or_default() += look.busy;
        }
        Self(busy)
    }

    /// The busy threads for each processor that a rank's busy threads may use.
    fn threads_per_cpu(&self, look: &Look) -> f64 {
        let threads = self.0.get(&look.busy_cpus).copied().unwrap_or(0);
        f64::from(threads) / look.busy_cpus.len().max(1) as f64
    }
}

/// What all looks at one rank add up to.
#[derive(Default)]
pub(crate) struct ThreadHistory {
    pid: u32,
    /// The rank's age when it was first found gone.
    ended_s: Option<f64>,
    /// Its age at the last look.
    looked_s: f64,
    /// The processor time of each thread then.
    running_s: HashMap<u32, f64>,
    cpus: NumberSet,
    most_threads: u32,
    cpu_s: f64,
    peak_memory_bytes: u64,
    waiting_share: f64,
    /// The sum over time of its busy threads.
    busy_thread_s: f64,
    crowded_s: f64,
    /// The sum, over the crowded time, of the busy threads for each processor.
    crowding_s: f64,
}

impl ThreadHistory {
    /// Begins with a rank's process, which has just started.
    pub(crate) fn follow(&mut self, pid: u32) {
        self.pid = pid;
        self.cpus = allowed_cpus(pid);
        self.most_threads = 1;
    }

    pub(crate) fn look(&self) -> Look {
        if self.ended_s.is_some() {
            return Look::default();
        }
        let mut look = Look::at_tree(self.pid);
        look.count_busy(&self.running_s);
        look
    }

    /// Adds a look that was taken at some age, and stands for the time since the one before.
    pub(crate) fn add(&mut self, look: &Look, demand: &Demand, age_s: f64) {
        if !look.is_alive {
            self.ended_s.get_or_insert(age_s);
            return;
        }
        let interval_s = age_s - self.looked_s;
        self.looked_s = age_s;
        self.running_s.clone_from(&look.running_s);
        if !look.cpus.is_empty() {
            self.cpus.clone_from(&look.cpus);
        }
        self.most_threads = self.most_threads.max(look.threads);
        self.cpu_s = self.cpu_s.max(look.cpu_s);
        self.peak_memory_bytes = self.peak_memory_bytes.max(look.peak_memory_bytes);
        // The first moments of a process say nothing of how busy the node is.
        self.waiting_share = (look.busiest.waiting_s / age_s.max(0.5)).min(1.0);
        self.busy_thread_s += f64::from(look.busy) * interval_s;
        // Ranks of one thread each that share processors are oversubscribed, which takes a flag.
        let threads_per_cpu = demand.threads_per_cpu(look);
        if look.busy > 1 && threads_per_cpu >= CROWDED {
            self.crowded_s += interval_s;
            self.crowding_s += threads_per_cpu * interval_s;
        }
    }

    pub(crate) fn cpus(&self) -> &NumberSet {
        &self.cpus
    }

    /// The part of a rank's usage that the looks tell, at some age.
    pub(crate) fn usage(&self, age_s: f64) -> RankUsage {
        let mean = |sum: f64, seconds: f64| if seconds > 0.0 { sum / seconds } else { 0.0 };
        RankUsage {
            wall_s: self.ended_s.unwrap_or(age_s),
            cpu_s: self.cpu_s,
            peak_memory_bytes: self.peak_memory_bytes,
            cpus: self.cpus.clone(),
            threads: self.most_threads,
            load: Load {
                sampled_s: self.looked_s,
                busy_threads: mean(self.busy_thread_s, self.looked_s),
                crowded_s: self.crowded_s,
                threads_per_cpu: mean(self.crowding_s, self.crowded_s),
                waiting_share: self.waiting_share,
            },
            ..RankUsage::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The crowded time of the first of some ranks, each given as its busy threads and processors.
    fn crowded_s(ranks: &[(u32, &[u32])]) -> f64 {
        let look = |&(busy, cpus): &(u32, &[u32])| Look {
            is_alive: true,
            busy,
            busy_cpus: cpus.iter().copied().collect(),
            ..Look::default()
        };
        let looks = Vec::from_iter(ranks.iter().map(look));
        let mut history = ThreadHistory::default();
        history.add(&looks[0], &Demand::of(&looks), 2.0);
        history.usage(2.0).load.crowded_s
    }

    #[test]
    fn threads_are_crowded_by_their_own_rank_or_by_others_on_the_same_processors() {
        assert_eq!(crowded_s(&[(3, &[0]), (1, &[1])]), 2.0);
        assert_eq!(crowded_s(&[(2, &[0, 1]), (2, &[0, 1])]), 2.0);
        assert_eq!(crowded_s(&[(2, &[0, 1]), (2, &[2, 3])]), 0.0);
        assert_eq!(crowded_s(&[(1, &[0]), (1, &[0])]), 0.0);
    }
}
