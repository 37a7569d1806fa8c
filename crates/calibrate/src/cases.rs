//! Measured collectives, and how far their replays are from them.

use std::collections::BTreeMap;

use rayon::prelude::*;
use regatta_sim::{Machine, Options, replay};
use regatta_trace::{Collective, Event, Op, Trace};

use crate::error::Error;
use crate::table::{Benchmark, Table, median};

/// A time that is this many times that of a larger block of the same run was disturbed.
const DISTURBED: f64 = 3.0;

/// One call of a collective, and the time that it really took.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Case {
    pub(crate) kind: Collective,
    pub(crate) ranks: u32,
    pub(crate) nodes: u32,
    /// The size of each member's block.
    pub(crate) bytes: u64,
    pub(crate) seconds: f64,
}

/// The cases in `tables`, from the smallest job up, with the median time of any that repeat.
pub(crate) fn cases(tables: &[&Table], cores: u32) -> Vec<Case> {
    let mut times: BTreeMap<_, Vec<f64>> = BTreeMap::new();
    for table in tables {
        let Benchmark::Collective(kind) = table.benchmark else { continue };
        let (ranks, nodes) = table.layout(cores);
        for (&bytes, &seconds) in &table.times {
            let disturbed =
                table.times.range(bytes..).any(|(_, &larger)| seconds > DISTURBED * larger);
            let moves_nothing = ranks == 1 || bytes == 0 && kind != Collective::Barrier;
            if !disturbed && !moves_nothing {
                times.entry((ranks, nodes, kind as usize, bytes)).or_default().push(seconds);
            }
        }
    }
    let case = |((ranks, nodes, kind, bytes), times): ((_, _, usize, _), _)| {
        Some(Case { kind: Collective::ALL[kind], ranks, nodes, bytes, seconds: median(times)? })
    };
    times.into_iter().filter_map(case).collect()
}

impl Case {
    /// About how many messages' worth of work a replay of it is.
    pub(crate) fn effort(&self) -> f64 {
        let ranks = f64::from(self.ranks);
        ranks * ranks.log2() + (ranks * ranks).min(2e6) / 100.0
    }

    /// The logarithm of the replay's time over the measured time.
    fn error(&self, machine: &Machine) -> Result<f64, Error> {
        let mut trace = Trace::new(self.ranks);
        // Benchmarks give the size of a reduce-scatter's whole vector.
        let blocks = if self.kind == Collective::ReduceScatter { self.ranks.into() } else { 1 };
        let bytes = self.bytes.div_ceil(blocks);
        let call = Op::Collective {
            kind: self.kind,
            comm: 0,
            root: 0,
            bytes,
            sizes: Vec::new(),
            request: 0,
        };
        let event = Event::from(call);
        for program in &mut trace.programs {
            program.push(&event);
        }
        let mut machine = machine.clone();
        machine.job.ranks_per_node = Some(self.ranks.div_ceil(self.nodes));
        machine.job.copies = None;
        let predicted = replay(&trace, &machine, Options::default())?.time.seconds();
        Ok((predicted.max(1e-12) / self.seconds).ln())
    }
}

/// For each case, the logarithm of its time on `machine` over its measured time.
pub(crate) fn errors(cases: &[Case], machine: &Machine) -> Result<Vec<f64>, Error> {
    cases.par_iter().map(|case| case.error(machine)).collect()
}

/// The median of such errors, as a share of the measured time.
pub(crate) fn median_error(errors: &[f64]) -> f64 {
    median(errors.iter().map(|error| error.exp_m1().abs())).unwrap_or(0.0)
}

/// At most as many of `cases` as `effort` pays for, evenly spread over them.
pub(crate) fn thinned(cases: &[Case], effort: f64) -> Vec<Case> {
    let share = effort / cases.iter().map(Case::effort).sum::<f64>();
    let is_kept =
        |index: usize| ((index + 1) as f64 * share).ceil() > (index as f64 * share).ceil();
    cases.iter().enumerate().filter(|&(index, _)| is_kept(index)).map(|(_, &case)| case).collect()
}
