//! A processor's caches, and what it gains when chosen accesses go round them.
//!
//! Levels are set-associative, least-recently-used and filled on every miss. The first has a twin for
//! instructions. One instruction issues a cycle, until the window is full behind an unfinished load
//! or every slot for a miss is taken. A trace shows no dependences, so all loads may overlap.

use std::collections::VecDeque;

use regatta_sim::machine::{Cache, LevelShape};
use rustc_hash::FxHashMap;

use crate::accesses::{Accesses, Kind};
use crate::bypass::{Bypass, Policy};

/// How many lines the buffer for accesses that bypass holds.
const STREAM_LINES: u64 = 4;
/// An instruction misses steadily if this share of the lines that it comes to are in no cache.
const STEADY: f64 = 0.9;
/// Only an instruction with this share of all such misses is worth trying to bypass.
const NOTABLE: f64 = 0.01;
/// The most instructions that are tried.
const CANDIDATES: usize = 12;

/// What one instruction's data accesses did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Use {
    pub(crate) accesses: u64,
    /// Accesses to another line than the instruction's last.
    moves: u64,
    /// The line that it last accessed.
    line: u64,
    /// Accesses that went to memory.
    pub(crate) misses: u64,
}

/// What a program did under one policy.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Outcome {
    pub(crate) cycles: u64,
    /// The data accesses that missed each level.
    pub(crate) misses: Vec<u64>,
    /// Those that went to memory and were not cached.
    pub(crate) bypassed: u64,
    /// What each instruction did, by its address.
    pub(crate) uses: FxHashMap<u64, Use>,
}

/// The lines that one level of cache holds.
struct Level {
    /// Each set's lines, most recently used first.
    lines: Vec<u64>,
    ways: usize,
    cycles: u64,
}

impl Level {
    fn new(lines: u64, ways: u32, cycles: u64) -> Self {
        Self { lines: vec![u64::MAX; lines as usize], ways: ways as usize, cycles }
    }

    /// Accesses one line, and returns whether it hit.
    fn touch(&mut self, line: u64, on_miss: OnMiss) -> bool {
        let first = (line % (self.lines.len() / self.ways) as u64) as usize * self.ways;
        let set = &mut self.lines[first..first + self.ways];
        let found = set.iter().position(|&held| held == line);
        if let Some(last) = found.or((on_miss == OnMiss::Fill).then_some(self.ways - 1)) {
            set.copy_within(..last, 1);
            set[0] = line;
        }
        found.is_some()
    }

    /// Accesses a range of lines, and returns whether all of them hit.
    fn access(&mut self, lines: (u64, u64), on_miss: OnMiss) -> bool {
        (lines.0..=lines.1).filter(|&line| !self.touch(line, on_miss)).count() == 0
    }
}

/// Whether a line that misses is brought into the cache.
#[derive(Clone, Copy, PartialEq)]
enum OnMiss {
    Fill,
    Skip,
}

/// When instructions issue.
#[derive(Default)]
struct Core {
    cycle: u64,
    issued: u64,
    /// Unfinished loads, oldest first: the count of instructions at each, and its end.
    loads: VecDeque<(u64, u64)>,
    /// When each slot for a miss is free.
    slots: Vec<u64>,
}

impl Core {
    fn issue(&mut self, window: u64) {
        self.cycle += 1;
        self.issued += 1;
        while let Some((_, end)) = self.loads.pop_front_if(|load| load.0 + window <= self.issued) {
            self.cycle = self.cycle.max(end);
        }
    }

    fn miss(&mut self, latency: u64, load: bool) {
        let Some(slot) = self.slots.iter_mut().min() else { return };
        self.cycle = self.cycle.max(*slot);
        *slot = self.cycle + latency;
        if load {
            self.loads.push_back((self.issued, *slot));
        }
    }
}

/// Runs `accesses` through `cache`.
pub(crate) fn simulate(accesses: &Accesses, cache: &Cache, policy: &Policy) -> Outcome {
    let level =
        |LevelShape { bytes, ways, cycles }| Level::new(bytes / cache.line.0, ways, cycles.into());
    let mut levels: Vec<_> = cache.levels().map(level).collect();
    let mut instructions: Vec<_> = cache.levels().take(1).map(level).collect();
    let mut stream = Level::new(STREAM_LINES, STREAM_LINES as u32, 0);
    let mut core = Core { slots: vec![0; cache.overlap as usize], ..Core::default() };
    let mut outcome = Outcome { misses: vec![0; levels.len()], ..Outcome::default() };
    let mut bypass = Bypass::new(policy);
    let mut pc = 0;
    for (kind, address, size) in accesses.iter() {
        let lines = (address / cache.line.0, (address + size - 1) / cache.line.0);
        if kind == Kind::Instruction || accesses.instructions == 0 {
            core.issue(cache.window.into());
        }
        if kind == Kind::Instruction {
            pc = address;
            for level in instructions.iter_mut().chain(&mut levels[1..]) {
                if level.access(lines, OnMiss::Fill) {
                    break;
                }
            }
            continue;
        }
        let round = bypass.goes_round(pc, address);
        let streamed = stream.access(lines, OnMiss::Skip);
        let hit = if streamed {
            Some(0)
        } else {
            let on_miss = if round { OnMiss::Skip } else { OnMiss::Fill };
            levels.iter_mut().position(|level| level.access(lines, on_miss))
        };
        for misses in outcome.misses.iter_mut().take(hit.unwrap_or(usize::MAX)) {
            *misses += 1;
        }
        let load = kind == Kind::Load;
        match hit {
            Some(0) => {}
            Some(level) => core.miss(levels[level].cycles, load),
            None if round => {
                outcome.bypassed += 1;
                stream.access(lines, OnMiss::Fill);
                core.miss(cache.uncached_cycles.into(), load);
            }
            None => core.miss(cache.memory_cycles.into(), load),
        }
        bypass.learn(pc, address, lines.0, hit.is_none());
        let used = outcome.uses.entry(pc).or_default();
        used.accesses += 1;
        if used.line != lines.0 {
            used.line = lines.0;
            used.moves += 1;
        }
        if hit.is_none() {
            used.misses += 1;
        }
    }
    outcome.cycles = core.slots.into_iter().fold(core.cycle, u64::max);
    outcome
}

/// The instructions whose bypass saves time: of those that steadily miss in `plain`, which is the
/// outcome with no bypass, each in turn is kept if it helps.
pub(crate) fn worth_bypassing(accesses: &Accesses, cache: &Cache, plain: &Outcome) -> Vec<u64> {
    let all = plain.misses.last().map_or(0.0, |&misses| misses as f64);
    let steady = |used: &Use| used.misses as f64 >= (STEADY * used.moves as f64).max(NOTABLE * all);
    let mut candidates: Vec<_> = plain.uses.iter().filter(|(_, used)| steady(used)).collect();
    candidates.sort_by_key(|&(pc, used)| (std::cmp::Reverse(used.misses), pc));
    let mut chosen = Vec::new();
    let mut best = plain.cycles;
    for (&pc, _) in candidates.into_iter().take(CANDIDATES) {
        let trial = [&chosen[..], &[pc]].concat();
        let cycles = simulate(accesses, cache, &Policy::Static(trial.clone())).cycles;
        if cycles < best {
            chosen = trial;
            best = cycles;
        }
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trace(lines: impl IntoIterator<Item = String>) -> Accesses {
        Accesses::read(lines.into_iter().collect::<String>().as_bytes(), "test").unwrap()
    }

    /// Loads from a 256 KiB table, which fits the second level, and from memory that is never reused.
    fn hot_and_cold() -> (Accesses, Cache) {
        let mut random = fastrand::Rng::with_seed(3);
        let step = |i: u64| {
            format!(
                "I 100,4\n L {:x},8\nI 104,4\n L {:x},8\n",
                (1 << 20) + random.u64(..4096) * 64,
                (1 << 30) + i * 64
            )
        };
        let mut cache = Cache::default();
        (cache.l2.size, cache.l3.size) =
            (Some("384 KiB".parse().unwrap()), Some(Default::default()));
        (trace((0..150_000).map(step)), cache)
    }

    #[test]
    fn a_set_keeps_its_most_recently_used_lines() {
        // The first level has 64 sets of 8 ways, so lines 4096 bytes apart share a set.
        let sweeps =
            |lines: u64| trace((0..3 * lines).map(|i| format!("R {:x}\n", i % lines * 4096)));
        assert_eq!(simulate(&sweeps(8), &Cache::default(), &Policy::None).misses, [8, 8, 8]);
        assert_eq!(simulate(&sweeps(9), &Cache::default(), &Policy::None).misses, [27, 9, 9]);
    }

    #[test]
    fn misses_overlap_up_to_the_number_of_slots() {
        let cold = trace((0..1000).map(|i| format!("{:x}\n", i * 64)));
        let cycles =
            |overlap| simulate(&cold, &Cache { overlap, ..Cache::default() }, &Policy::None).cycles;
        assert_eq!(cycles(1), 1 + 1000 * 250);
        assert_eq!(cycles(10), 10 + 100 * 250);
    }

    #[test]
    fn only_the_load_that_never_hits_is_worth_bypassing() {
        let (accesses, cache) = hot_and_cold();
        let plain = simulate(&accesses, &cache, &Policy::None);
        assert_eq!(worth_bypassing(&accesses, &cache, &plain), [0x104]);
        // With nothing else in the cache, the table misses only while it is first read.
        let bypassed = simulate(&accesses, &cache, &Policy::Static(vec![0x104]));
        assert_eq!(bypassed.uses[&0x100].misses, 4096);
        assert!(plain.uses[&0x100].misses > 30_000);
    }

    #[test]
    fn a_table_marks_a_load_for_its_cold_misses_unless_it_can_recover() {
        let (accesses, cache) = hot_and_cold();
        let misses = |policy| simulate(&accesses, &cache, &policy).uses[&0x100].misses;
        assert!(misses(Policy::ByInstruction) > 140_000);
        assert!(misses(Policy::Recovering) < 40_000);
    }
}
