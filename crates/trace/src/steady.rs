//! Takes the chance delays out of a recording that had more ranks than cores.
//!
//! Ranks that share a core evict each other's caches at random moments. In a replay every such
//! moment holds up the ranks that wait for this one, so they add up to an imbalance that no real
//! run has. Here each rank keeps its total compute, but spreads it as the ranks like it did.

use std::hash::{Hash, Hasher};

use rustc_hash::{FxHashMap, FxHasher};

use crate::event::{Event, FileOp, Op};
use crate::limits::MAX_AMOUNT;
use crate::trace::{Program, Trace};

/// The fewest ranks that must make the same calls for their median to mean something.
const FEWEST_ALIKE: usize = 3;
/// The most ranks that a median is taken over.
const MOST_SAMPLED: usize = 15;
/// A stretch of compute that differs from the median by more nanoseconds than this, and by more
/// than a factor of two, is the program's own doing and stays.
const LONGEST_CHANCE_DELAY: u64 = 5_000_000;
/// A file call that took longer than this many nanoseconds, and so many more for each byte, is
/// taken to have lost its core meanwhile.
const LONGEST_FILE_CALL: u64 = 50_000;
const FILE_NANOS_PER_BYTE: u64 = 10;

impl Trace {
    /// Evens out chance delays, if the recording was short of cores. Returns whether it did.
    pub fn steady(&mut self) -> bool {
        if self.programs.len() < FEWEST_ALIKE || !self.was_short_of_cores() {
            return false;
        }
        let mut alike: FxHashMap<u64, Vec<usize>> = FxHashMap::default();
        for (rank, program) in self.programs.iter().enumerate() {
            alike.entry(fingerprint(program)).or_default().push(rank);
        }
        for ranks in alike.into_values() {
            let sampled = ranks.iter().step_by(ranks.len().div_ceil(MOST_SAMPLED));
            let sampled: Vec<_> = sampled.map(|&rank| stretches(&self.programs[rank])).collect();
            let usual = (ranks.len() >= FEWEST_ALIKE).then(|| medians(&sampled));
            for rank in ranks {
                let own = stretches(&self.programs[rank]);
                let wanted =
                    usual.as_ref().map_or_else(|| own.clone(), |usual| respread(&own, usual));
                self.programs[rank] = with_stretches(&self.programs[rank], &own, &wanted);
            }
        }
        true
    }
}

/// Whether an event ends a stretch of compute. Polls and file calls differ between ranks that are
/// otherwise alike, so they do not.
fn ends_stretch(event: &Event) -> bool {
    !matches!(event.op, Op::Idle { .. } | Op::File { .. })
}

/// A hash of the order of a rank's calls.
fn fingerprint(program: &Program) -> u64 {
    let mut hasher = FxHasher::default();
    for event in program.events().filter(ends_stretch) {
        (event.call, std::mem::discriminant(&event.op)).hash(&mut hasher);
    }
    hasher.finish()
}

/// The compute of each of a rank's stretches.
fn stretches(program: &Program) -> Vec<u64> {
    let mut stretches = Vec::new();
    let mut compute = 0u64;
    for event in program.events() {
        compute = compute.saturating_add(event.compute);
        if ends_stretch(&event) {
            stretches.push(std::mem::take(&mut compute));
        }
    }
    stretches
}

fn medians(ranks: &[Vec<u64>]) -> Vec<u64> {
    let median = |index: usize| {
        let mut values: Vec<_> = ranks.iter().filter_map(|own| own.get(index).copied()).collect();
        values.sort_unstable();
        values[(values.len() - 1) / 2]
    };
    (0..ranks[0].len()).map(median).collect()
}

/// Stretches that add up as `own` do, in the proportions of `usual`.
fn respread(own: &[u64], usual: &[u64]) -> Vec<u64> {
    let pairs = || own.iter().copied().zip(usual.iter().copied());
    let by_chance = |&(own, usual): &(u64, u64)| {
        own.abs_diff(usual) <= LONGEST_CHANCE_DELAY.max(own.min(usual))
    };
    let own_total: f64 = pairs().filter(by_chance).map(|(own, _)| own as f64).sum();
    let usual_total: f64 = pairs().filter(by_chance).map(|(_, usual)| usual as f64).sum();
    let spread = |pair: (u64, u64)| {
        if by_chance(&pair) && usual_total > 0.0 {
            (pair.1 as f64 * own_total / usual_total) as u64
        } else {
            pair.0
        }
    };
    pairs().map(spread).collect()
}

/// `program`, whose stretches are `own`, with the `wanted` ones and no overlong file call.
fn with_stretches(program: &Program, own: &[u64], wanted: &[u64]) -> Program {
    let mut changed = Program::default();
    changed.cut_short = program.cut_short;
    let mut index = 0;
    for mut event in program.events() {
        match own.get(index).zip(wanted.get(index)) {
            Some((0, &wanted)) if ends_stretch(&event) => event.compute = wanted,
            Some((&own @ 1.., &wanted)) => {
                event.compute = (event.compute as f64 * wanted as f64 / own as f64) as u64;
            }
            _ => {}
        }
        event.compute = event.compute.min(MAX_AMOUNT);
        if let Op::File { op, bytes } = event.op
            && op != FileOp::Sync
        {
            event.time = event.time.min(LONGEST_FILE_CALL + FILE_NANOS_PER_BYTE * bytes);
        }
        index += usize::from(ends_stretch(&event));
        changed.push(&event);
    }
    changed
}

#[test]
fn chance_delays_are_spread_and_a_rank_s_own_work_stays() {
    let steadied = |lost| {
        let mut trace = Trace::new(4);
        for (rank, program) in (0..).zip(&mut trace.programs) {
            for step in 0..4 {
                let serial = if (rank, step) == (0, 0) { 50_000_000 } else { 0 };
                let compute = serial + if step == rank { 5000 } else { 1000 };
                program.push(&Event { compute, lost, ..Op::Unmodelled.into() });
            }
        }
        trace.steady();
        [0, 1].map(|rank| stretches(&trace.programs[rank]))
    };
    assert_eq!(steadied(0)[1], [1000, 5000, 1000, 1000]);
    let [root, other] = steadied(10_000_000);
    assert_eq!(other, [2000; 4]);
    assert_eq!(root[0], 50_005_000);
}
