//! How a program's compute, sizes and counts change between its two largest recordings, and beyond.

use std::collections::BTreeMap;

use regatta_trace::{Collective, MAX_AMOUNT};
use rustc_hash::FxHashMap;

use crate::grid::{AXES, Axes, Grid};
use crate::mapping::Class;
use crate::pattern::Pattern;
use crate::recording::{CONTROL_BYTES, CollectiveCall, RankTotals, Recording};
use crate::trend::{Estimate, Problem, exponent, size_exponent};

/// Rank 0 has duties of its own if its compute differs from the others' by this factor.
const OWN_DUTIES: f64 = 1.5;
/// Counts of steps that differ by less than this factor are taken to be the same at any size.
const SAME_COUNT: f64 = 1.2;
/// With one recording, the share of its compute that may fail to shrink, at the most.
const UNSEEN_SERIAL_SHARE: f64 = 0.05;
/// With one recording, what each doubling of the ranks adds to the doubt about compute.
const DOUBT_OF_ONE: f64 = 1.08;
/// The same with two, whose own noise tilts the line through them.
const DOUBT_OF_TWO: f64 = 1.04;

/// The logarithm of the ratio by which two recordings that were short of cores differ by chance.
const CHANCE: f64 = 0.08;

/// A recording, with what was recognised in it.
pub(crate) struct Sample {
    pub(crate) recording: Recording,
    pub(crate) pattern: Pattern,
    /// Its grid, with the axes where the largest recording has them.
    pub(crate) grid: Option<Grid>,
}

/// The mean of what a rank sends to one peer of some class.
#[derive(Clone, Copy, Default)]
pub(crate) struct PerPeer {
    pub(crate) messages: f64,
    pub(crate) bytes: f64,
}

impl Sample {
    /// By class, what `sender` sends to each of its peers, or with none, what any rank does.
    pub(crate) fn per_peer(&self, sender: Option<u32>) -> BTreeMap<Class, PerPeer> {
        let senders = sender.map_or((0, 0)..=(u32::MAX, 0), |rank| (rank, 0)..=(rank, u32::MAX));
        let mut sums: BTreeMap<Class, (PerPeer, f64)> = BTreeMap::new();
        for (&(from, to), traffic) in self.recording.traffic.range(senders) {
            let Some(mut class) = Class::of(&self.pattern, from, to) else { continue };
            let mut sides = 1.0;
            if let (Class::Neighbour(_), Some(grid)) = (class, &self.grid) {
                let [from, to] = [from, to].map(|rank| grid.coordinates(rank));
                let axes: Axes = std::array::from_fn(|axis| from[axis] != to[axis]);
                let doubled =
                    (0..AXES).filter(|&axis| axes[axis] && grid.wraps_onto_neighbour(axis));
                sides = 2f64.powi(doubled.count() as i32);
                class = Class::Neighbour(axes);
            }
            let (sum, peers) = sums.entry(class).or_default();
            sum.messages += traffic.messages as f64;
            sum.bytes += traffic.data_bytes;
            *peers += sides;
        }
        let mean = |(sum, peers): (PerPeer, f64)| PerPeer {
            messages: sum.messages / peers,
            bytes: sum.bytes / peers,
        };
        sums.into_iter().map(|(class, sums)| (class, mean(sums))).collect()
    }

    /// The messages to each peer, in the class that has most.
    fn most_messages(&self) -> f64 {
        self.per_peer(None).values().map(|mean| mean.messages).fold(0.0, f64::max)
    }
}

/// The laws that two recordings show. What they do not show follows from the kind of problem.
#[derive(Clone, Copy)]
pub(crate) struct Laws<'a> {
    /// The largest recording. Each law gives a factor on what it did.
    pub(crate) template: &'a Sample,
    pub(crate) previous: Option<&'a Sample>,
    pub(crate) problem: Problem,
}

impl Laws<'_> {
    /// How many of `ranks` share the work. A master does not.
    fn workers(&self, ranks: u32) -> f64 {
        let has_master =
            matches!(self.template.pattern, Pattern::Star) && self.root_has_own_duties();
        let workers = if has_master { ranks - 1 } else { ranks };
        f64::from(workers.max(1))
    }

    /// How many times more workers `ranks` ranks have than the template.
    pub(crate) fn growth_to(&self, ranks: u32) -> f64 {
        self.workers(ranks) / self.workers(self.template.recording.ranks())
    }

    /// The power of the workers by which a quantity changed between the recordings.
    pub(crate) fn exponent_of(&self, quantity: impl Fn(&Sample) -> f64) -> Option<f64> {
        let previous = self.previous?;
        size_exponent(quantity(previous), quantity(self.template), self.recorded_growth()?)
    }

    fn recorded_growth(&self) -> Option<f64> {
        Some(1.0 / self.growth_to(self.previous?.recording.ranks()))
    }

    pub(crate) fn root_has_own_duties(&self) -> bool {
        let recording = &self.template.recording;
        let ratio = recording.totals[0].compute / recording.mean_of_others(|totals| totals.compute);
        !(1.0 / OWN_DUTIES..=OWN_DUTIES).contains(&ratio)
    }

    /// The power of the workers by which a worker's compute changed between the recordings.
    pub(crate) fn compute_exponent(&self) -> Option<f64> {
        let compute = |sample: &Sample| sample.recording.mean_of_others(|totals| totals.compute);
        exponent(compute(self.previous?), compute(self.template), self.recorded_growth()?)
    }

    /// The factor on a worker's compute.
    pub(crate) fn compute(&self, ranks: u32) -> Estimate {
        let growth = self.growth_to(ranks);
        let doublings = growth.log2().abs();
        let ideal = growth.powf(self.problem.share_exponent());
        let Some((exponent, recorded_growth)) = self.compute_exponent().zip(self.recorded_growth())
        else {
            let with_serial = UNSEEN_SERIAL_SHARE + (1.0 - UNSEEN_SERIAL_SHARE) * ideal;
            return Estimate::among(ideal, [with_serial]).widened(DOUBT_OF_ONE.powf(doublings));
        };
        let by_power = growth.powf(exponent);
        let estimate = if exponent < -1.0 {
            // Work falls faster than it is shared only while it is coming to fit the caches.
            Estimate::among(ideal, [by_power.max(ideal / 2.0)])
        } else if exponent < 0.0 {
            // What did not shrink may be serial, as in Amdahl's law, or the surface of a subdomain.
            let shared = (recorded_growth.powf(-exponent) - 1.0) / (recorded_growth - 1.0);
            let by_amdahl = 1.0 - shared + shared / growth;
            // The less the total work grew beside what chance explains, the less that is believed.
            let grew = (1.0 + exponent) * recorded_growth.ln();
            let belief = if self.template.recording.short_of_cores {
                grew.powi(2) / (grew.powi(2) + CHANCE.powi(2))
            } else {
                1.0
            };
            let likely = ideal * ((by_amdahl * by_power).sqrt() / ideal).powf(belief);
            Estimate::among(likely, [by_amdahl, by_power])
        } else {
            // A small rise is as likely to be noise, or the caches filling up, as a trend.
            Estimate::among(
                if exponent < 0.25 { by_power.sqrt() } else { by_power },
                [1.0, by_power],
            )
        };
        estimate.widened(DOUBT_OF_TWO.powf(doublings))
    }

    /// The factor on the compute of rank 0.
    pub(crate) fn root_compute(&self, ranks: u32) -> f64 {
        let of_worker = self.compute(ranks).likely;
        if !self.root_has_own_duties() {
            return of_worker;
        }
        // It may do a worker's share, and its own duties follow a law of their own.
        let share = |sample: &Sample| {
            let worker = sample.recording.mean_of_others(|totals| totals.compute);
            if sample.recording.totals[0].compute > worker { worker } else { 0.0 }
        };
        let duties = |sample: &Sample| sample.recording.totals[0].compute - share(sample);
        let exponent = self.exponent_of(duties).unwrap_or(0.0).clamp(-1.0, 1.0);
        let compute = share(self.template) * of_worker
            + duties(self.template) * self.growth_to(ranks).powf(exponent);
        compute / self.template.recording.totals[0].compute.max(1.0)
    }

    /// The factors on the bytes that rank 0 reads and writes, and on those of any other rank.
    pub(crate) fn file_bytes(&self, ranks: u32) -> [f64; 2] {
        let bytes: fn(&RankTotals) -> f64 = |totals| totals.file_bytes;
        let of_others = self.exponent_of(|sample| sample.recording.mean_of_others(bytes));
        let of_others = of_others.unwrap_or(self.problem.share_exponent());
        let of_root = self.exponent_of(|sample| sample.recording.totals[0].file_bytes);
        let all_do = self.template.recording.mean_of_others(bytes) > 0.0;
        let of_root = of_root.unwrap_or(if all_do { of_others } else { 0.0 });
        [of_root, of_others].map(|exponent| self.growth_to(ranks).powf(exponent))
    }

    /// The factor on the number of steps with messages. Where a block goes all round a ring, or
    /// along a row, there is a step for each rank on the way.
    pub(crate) fn message_steps(&self, ranks: u32, grid: Option<Grid>) -> f64 {
        let longest = |grid: Option<Grid>| {
            grid.and_then(|grid| grid.extents.into_iter().max()).map(f64::from)
        };
        let Some(previous) = self.previous else { return 1.0 };
        let change = self.template.most_messages() / previous.most_messages();
        if let [Some(before), Some(now), Some(then)] =
            [previous.grid, self.template.grid, grid].map(longest)
        {
            for skipped in [1.0, 0.0] {
                if now > before
                    && (change / ((now - skipped) / (before - skipped)) - 1.0).abs() < 0.02
                {
                    return (then - skipped) / (now - skipped);
                }
            }
        }
        self.count(ranks, Sample::most_messages)
    }

    /// The factor on the number of steps with collectives.
    pub(crate) fn collective_steps(&self, ranks: u32) -> f64 {
        self.count(ranks, |sample| sample.recording.collectives.len() as f64)
    }

    fn count(&self, ranks: u32, count: fn(&Sample) -> f64) -> f64 {
        // On the smallest jobs, patterns collapse and counts say nothing.
        let previous = self.previous.filter(|previous| previous.recording.ranks() > 2);
        let changed = previous.is_some_and(|previous| {
            !(1.0 / SAME_COUNT..=SAME_COUNT).contains(&(count(self.template) / count(previous)))
        });
        let exponent = if changed { self.exponent_of(count).unwrap_or(0.0) } else { 0.0 };
        self.growth_to(ranks).powf(exponent.clamp(-1.0, 1.0))
    }

    /// By class, the bytes that a rank sends to each peer in the larger job, over as many steps
    /// as the template has.
    pub(crate) fn bytes_per_peer(&self, ranks: u32, grid: Option<Grid>) -> BTreeMap<Class, f64> {
        let before = self.previous.map(|previous| previous.per_peer(None)).unwrap_or_default();
        let steps_before = self
            .previous
            .map_or(1.0, |previous| self.message_steps(previous.recording.ranks(), previous.grid));
        let mut scaled = BTreeMap::new();
        for (class, now) in self.template.per_peer(None) {
            let change = before.get(&class).map(|before| now.bytes * steps_before / before.bytes);
            let change = change.filter(|change| change.is_normal());
            let factor = match (class, self.template.grid, grid) {
                (Class::Neighbour(axes), Some(from), Some(to)) => self.face(axes, change, from, to),
                _ => {
                    let exponent = change
                        .and_then(|change| size_exponent(1.0, change, self.recorded_growth()?));
                    self.growth_to(ranks).powf(exponent.unwrap_or(self.usual_exponent()))
                }
            };
            scaled.insert(class, now.bytes * factor);
        }
        scaled
    }

    /// The power of the ranks that the bytes to one peer follow, where no recording shows it.
    fn usual_exponent(&self) -> f64 {
        match self.template.pattern {
            Pattern::Tree(_) | Pattern::Butterfly => 0.0,
            Pattern::AllPairs => self.problem.share_exponent() - 1.0,
            _ => self.problem.share_exponent(),
        }
    }

    /// The factor on the bytes that cross `axes`, which underwent `change` between the recordings.
    ///
    /// They lie in a face of a subdomain, whose every side is its share of the domain plus a rim of
    /// ghost cells. The change shows how thick the rim is; with no change, all is as if it were rim.
    fn face(&self, axes: Axes, change: Option<f64>, from: Grid, to: Grid) -> f64 {
        let area = |grid: &Grid, rim: f64| -> f64 {
            let sides = (0..AXES).filter(|&axis| !axes[axis]);
            sides.map(|axis| (1.0 - rim) / f64::from(grid.extents[axis]) + rim).product()
        };
        let mut rim = if self.problem == Problem::Fixed { 0.0 } else { 1.0 };
        let mut unexplained = 0.0;
        if let Some((change, before)) = change.zip(self.previous.and_then(|previous| previous.grid))
        {
            let explained = |rim| area(&from, rim) / area(&before, rim);
            if explained(0.0) < 1.0 {
                let mut range = 0.0..1.0;
                for _ in 0..40 {
                    rim = f64::midpoint(range.start, range.end);
                    range = if explained(rim) < change { rim..range.end } else { range.start..rim };
                }
            }
            let growth = f64::from(from.ranks()) / f64::from(before.ranks());
            unexplained = size_exponent(explained(rim), change, growth).unwrap_or(0.0);
        }
        let growth = f64::from(to.ranks()) / f64::from(from.ranks());
        area(&to, rim) / area(&from, rim) * growth.powf(unexplained)
    }

    /// How the blocks of collectives change on `ranks` ranks.
    pub(crate) fn blocks(&self, ranks: u32) -> BlockLaw {
        let mut exponents = FxHashMap::default();
        let of_kind = |sample: &Sample, kind| -> Vec<_> {
            sample.recording.collectives.iter().copied().filter(|call| call.kind == kind).collect()
        };
        let mean =
            |calls: &[CollectiveCall]| calls.iter().map(volume).sum::<f64>() / calls.len() as f64;
        if let Some((previous, growth)) = self.previous.zip(self.recorded_growth()) {
            for kind in Collective::ALL {
                let before = of_kind(previous, kind);
                let now = of_kind(self.template, kind);
                let on_average = size_exponent(mean(&before), mean(&now), growth);
                for (index, call) in now.iter().enumerate() {
                    let exponent = match before.get(index) {
                        Some(same_call) if before.len() == now.len() => {
                            size_exponent(volume(same_call), volume(call), growth)
                        }
                        _ if call.bytes > CONTROL_BYTES => on_average,
                        _ => None,
                    };
                    exponents.extend(exponent.map(|exponent| ((kind as u8, call.bytes), exponent)));
                }
            }
        }
        BlockLaw { exponents, growth: self.growth_to(ranks), problem: self.problem }
    }
}

/// What one member gives to a collective: a block, or in an all-to-all a block for each member.
fn volume(call: &CollectiveCall) -> f64 {
    call.bytes as f64 * if call.kind == Collective::Alltoall { call.members.into() } else { 1.0 }
}

/// The sizes of collectives' blocks in a larger job.
pub(crate) struct BlockLaw {
    /// By kind and recorded size, the power of the ranks that a member's volume follows.
    exponents: FxHashMap<(u8, u64), f64>,
    growth: f64,
    problem: Problem,
}

impl BlockLaw {
    /// The block of the `recorded` call, where it has `members` members.
    pub(crate) fn bytes(&self, recorded: CollectiveCall, members: u32) -> u64 {
        use Collective::{Allgather, Alltoall, Gather, ReduceScatter, Scatter};
        let shares_data =
            matches!(recorded.kind, Alltoall | Allgather | Gather | Scatter | ReduceScatter);
        let exponent = match self.exponents.get(&(recorded.kind as u8, recorded.bytes)) {
            Some(&seen) => seen,
            None if shares_data && recorded.bytes > CONTROL_BYTES => self.problem.share_exponent(),
            None => return recorded.bytes,
        };
        let blocks = if recorded.kind == Alltoall { members.into() } else { 1.0 };
        scaled(
            recorded.bytes,
            volume(&recorded) * self.growth.powf(exponent) / blocks / recorded.bytes as f64,
        )
    }
}

/// A size or a time multiplied by `factor`. What was not zero does not become zero.
pub(crate) fn scaled(amount: u64, factor: f64) -> u64 {
    ((amount as f64 * factor).round() as u64).clamp(amount.min(1), MAX_AMOUNT)
}
