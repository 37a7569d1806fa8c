//! The time, the efficiency and the cost of a program at each of several sizes.

use std::collections::BTreeMap;

use regatta_sim::{Activity, Factors, Machine, Options, Uncertainty};
use serde::Serialize;

use crate::error::Error;
use crate::measured::{Measurement, Measurements};
use crate::model::{Model, Replayed};
use crate::trend::{Estimate, Problem};

/// What each doubling beyond the largest recording adds to the doubt about communication.
const DOUBT_PER_DOUBLING: f64 = 1.03;
/// The same where only totals are kept, and where there is only one recording.
const DOUBT_BY_TOTALS: f64 = 1.25;
const DOUBT_OF_ONE_RECORDING: f64 = 1.12;
/// The doubt about communication that replaying only a sample of the steps adds.
const DOUBT_OF_A_SAMPLE: f64 = 1.15;
/// The doubt about a real time, since the next run will differ a little.
const DOUBT_OF_A_RUN: f64 = 1.03;
/// From this many doublings away from a real time, it no longer narrows a range.
const REACH_OF_A_MEASUREMENT: f64 = 4.0;
/// How many limits a row names.
const LIMITS: usize = 3;

/// How a program scales. The names of the fields are the keys of `predict --json`.
#[derive(Debug, Serialize)]
pub struct Study {
    /// One row for each size that was asked for, from the smallest up.
    #[serde(rename = "scaling")]
    pub rows: Vec<Row>,
    /// Whether the problem is fixed or grows with the ranks.
    pub problem: Problem,
    /// Who talks to whom, if there are recordings.
    pub pattern: Option<String>,
    /// The size whose efficiency counts as 1: the smallest that was recorded or measured.
    pub baseline_ranks: u32,
    /// What makes the ranges wide.
    pub caveats: Vec<String>,
}

/// The prediction for one size.
#[derive(Debug, Serialize)]
pub struct Row {
    /// The size.
    pub ranks: u32,
    /// How many nodes that takes, if a machine was given.
    pub nodes: Option<u32>,
    /// The likeliest time.
    pub predicted_s: f64,
    /// The shortest likely time.
    pub low_s: f64,
    /// The longest likely time.
    pub high_s: f64,
    /// The time with perfect scaling from the baseline, over the likeliest time.
    pub efficiency: f64,
    /// The lower end of the efficiency's range.
    pub low_efficiency: f64,
    /// The upper end of the efficiency's range.
    pub high_efficiency: f64,
    /// The ranks multiplied by the likeliest time, in hours.
    pub core_hours: f64,
    /// How many messages the job sends, if there are recordings.
    pub messages: Option<u64>,
    /// How many bytes those hold.
    pub bytes: Option<u64>,
    /// Where the time goes that perfect scaling would not take, most first.
    pub limits: Vec<Limit>,
}

/// One thing that keeps a program from scaling.
#[derive(Clone, Debug, Serialize)]
pub struct Limit {
    /// The name of a call, or `compute` for work that does not shrink as it should.
    pub call: String,
    /// The share of the predicted time that it takes.
    pub share: f64,
}

impl Row {
    fn new(ranks: u32, nodes: Option<u32>, time: Estimate, efficiency: Estimate) -> Self {
        Self {
            ranks,
            nodes,
            predicted_s: time.likely,
            low_s: time.low,
            high_s: time.high,
            efficiency: efficiency.likely,
            low_efficiency: efficiency.low,
            high_efficiency: efficiency.high,
            core_hours: core_hours(ranks, time.likely),
            messages: None,
            bytes: None,
            limits: Vec::new(),
        }
    }

    /// The core-hours of the shortest and of the longest likely time.
    pub fn core_hours_range(&self) -> [f64; 2] {
        [self.low_s, self.high_s].map(|seconds| core_hours(self.ranks, seconds))
    }
}

fn core_hours(ranks: u32, seconds: f64) -> f64 {
    f64::from(ranks) * seconds / 3600.0
}

/// The efficiency of `time` on `ranks`, against `baseline`.
fn efficiency(time: Estimate, ranks: u32, baseline: Measurement, problem: Problem) -> Estimate {
    let growth = f64::from(ranks) / f64::from(baseline.ranks);
    let ideal = baseline.seconds * growth.powf(problem.share_exponent());
    let against = |seconds: f64| if seconds > 0.0 { ideal / seconds } else { 1.0 };
    Estimate { low: against(time.high), likely: against(time.likely), high: against(time.low) }
}

fn in_order(sizes: &[u32]) -> Vec<u32> {
    let mut sizes = sizes.to_vec();
    sizes.sort_unstable();
    sizes.dedup();
    sizes
}

impl Study {
    /// The study of `sizes` from real times alone. A `machine` only says how large a node is.
    pub fn of_measurements(
        measured: &[Measurement],
        sizes: &[u32],
        problem: Option<Problem>,
        machine: Option<&Machine>,
    ) -> Result<Self, Error> {
        let measured = Measurements::new(measured);
        let &baseline = measured.0.first().ok_or(Error::NothingKnown)?;
        let stated = problem;
        let problem = stated.or(measured.problem()).unwrap_or(Problem::Fixed);
        let mut caveats = vec![match measured.0.len() {
            1 => "one time cannot show how the program scales; measure a second size".to_owned(),
            _ => "without a recording, a limit that only begins at larger sizes cannot be seen"
                .to_owned(),
        }];
        if stated.is_none() && problem == Problem::Growing {
            caveats.push("the times hardly fall, so the problem is taken to grow; if not, give --problem fixed".to_owned());
        }
        let per_node =
            machine.and_then(|machine| machine.nodes.iter().map(|node| machine.slots(node)).max());
        let row = |ranks: u32| {
            let time = measured.estimate(ranks, problem);
            let nodes = per_node.map(|slots| ranks.div_ceil(slots.max(1)));
            Row::new(ranks, nodes, time, efficiency(time, ranks, baseline, problem))
        };
        let rows = in_order(sizes).into_iter().map(row).collect();
        Ok(Self { rows, problem, pattern: None, baseline_ranks: baseline.ranks, caveats })
    }

    /// The study of `sizes` from replays on `machine`, anchored to the `measured` times if any.
    pub fn of_model(
        model: &Model,
        measured: &[Measurement],
        sizes: &[u32],
        machine: &Machine,
        options: Options,
    ) -> Result<Self, Error> {
        let sizes = in_order(sizes);
        let measured = Measurements::new(measured);
        let baseline_ranks =
            measured.0.first().map_or(model.traces()[0].ranks(), |smallest| smallest.ranks);
        let measured_sizes = measured.0.iter().map(|known| known.ranks);
        let needed = in_order(
            &sizes
                .iter()
                .copied()
                .chain(measured_sizes)
                .chain([baseline_ranks])
                .collect::<Vec<_>>(),
        );
        // A size that cannot be is reported before any time goes into the others.
        for &ranks in needed
            .iter()
            .filter(|&&ranks| model.traces().iter().all(|trace| trace.ranks() != ranks))
        {
            model.fit(ranks)?;
        }
        let mut forecasts = BTreeMap::new();
        for ranks in needed {
            forecasts.insert(ranks, Forecast::new(model, ranks, machine, options)?);
        }
        let anchor = Anchor::fit(&measured, &forecasts);
        let first = &forecasts[&baseline_ranks];
        let baseline = Measurement { ranks: baseline_ranks, seconds: anchor.time(first).likely };
        let problem = model.problem();
        let mut caveats = model.caveats.clone();
        let mut rows = Vec::new();
        for forecast in sizes.iter().map(|ranks| &forecasts[ranks]) {
            let time = anchor.time(forecast);
            let efficiency = efficiency(
                anchor.relative_time(forecast, first),
                forecast.ranks,
                baseline,
                problem,
            );
            rows.push(Row {
                messages: Some(forecast.messages),
                bytes: Some(forecast.bytes),
                limits: anchor.limits(forecast, first, problem),
                ..Row::new(forecast.ranks, Some(forecast.nodes), time, efficiency)
            });
        }
        if let Some(largest) = sizes.last() {
            caveats.extend(forecasts[largest].caveats.iter().cloned());
        }
        Ok(Self { rows, problem, pattern: Some(model.pattern()), baseline_ranks, caveats })
    }
}

/// What the replay of one size gave, before real times are weighed in.
struct Forecast {
    ranks: u32,
    nodes: u32,
    /// The mean rank's compute, in seconds.
    mean_compute: f64,
    /// The compute on the critical path, with the doubt that extending it adds.
    compute: Estimate,
    /// The rest of the time, with the doubt that extending it adds.
    communication: Estimate,
    /// The doubt that the recording and the machine add.
    uncertainty: Uncertainty,
    messages: u64,
    bytes: u64,
    /// The mean rank's seconds in each call.
    calls: Vec<(String, f64)>,
    caveats: Vec<String>,
}

impl Forecast {
    fn new(model: &Model, ranks: u32, machine: &Machine, options: Options) -> Result<Self, Error> {
        let Replayed { extension, prediction } = model.replay(ranks, machine, options)?;
        let laws = model.laws();
        let traces = model.traces();
        let uncertainty = Uncertainty::new(&traces[traces.len() - 1], machine, prediction.nodes);
        let mut caveats = uncertainty.reasons.clone();
        let node = machine.nodes.iter().find(|node| node.cores > 0).unwrap_or(&machine.nodes[0]);
        let units_a_second = node.speed * if extension.trace.in_flops { node.flops.0 } else { 1e9 };
        let sampled_compute = prediction.split.of(Activity::Compute).seconds();
        let mean_compute = sampled_compute + extension.compute_left_out / units_a_second;
        let on_path = prediction.critical_path.compute.seconds().max(sampled_compute);
        let compute = mean_compute + (on_path - sampled_compute) * extension.stretch;
        let communication = (prediction.time.seconds() - on_path) * extension.stretch;

        let recorded = traces.iter().any(|trace| trace.ranks() == ranks);
        let law = laws.compute(ranks);
        let compute =
            if recorded { Estimate::among(compute, []) } else { law.times(compute / law.likely) };
        let mut doubt =
            if laws.previous.is_some() { DOUBT_PER_DOUBLING } else { DOUBT_OF_ONE_RECORDING };
        if extension.by_totals && ranks > 1 {
            doubt = DOUBT_BY_TOTALS;
            caveats.push(
                "the pattern could not be extended, so the program is scaled by its totals"
                    .to_owned(),
            );
        }
        doubt = if recorded { 1.0 } else { doubt.powf(laws.growth_to(ranks).log2().abs()) };
        if extension.stretch > 1.0 {
            doubt *= DOUBT_OF_A_SAMPLE;
            let share = 100.0 / extension.stretch;
            caveats.push(format!(
                "on {ranks} ranks, a sample of {share:.1}% of the steps stands for them all"
            ));
        }
        let whole = |sampled: u64| (sampled as f64 * extension.stretch) as u64;
        let in_call =
            |(call, time): (String, regatta_sim::Time)| (call, time.seconds() * extension.stretch);
        Ok(Self {
            ranks,
            nodes: prediction.nodes,
            mean_compute,
            compute,
            communication: Estimate::among(communication, []).widened(doubt),
            uncertainty,
            messages: whole(prediction.messages),
            bytes: whole(prediction.bytes),
            calls: prediction.calls.into_iter().map(in_call).collect(),
            caveats,
        })
    }
}

/// What real times say about the replays.
struct Anchor<'a> {
    measured: &'a Measurements,
    /// The factor on compute that brings the replays nearest to the real times.
    compute: f64,
    /// The same for the rest of the time.
    communication: f64,
    /// By measured size, the real time over what those factors give.
    remainders: BTreeMap<u32, f64>,
}

impl<'a> Anchor<'a> {
    /// Tries factors on a grid. A core's speed is the larger unknown, so compute gives way first.
    fn fit(measured: &'a Measurements, forecasts: &BTreeMap<u32, Forecast>) -> Self {
        let remainders = |compute: f64, communication: f64| {
            measured.0.iter().map(move |real| {
                let forecast = &forecasts[&real.ranks];
                let time = compute * forecast.compute.likely
                    + communication * forecast.communication.likely;
                (real.ranks, real.seconds / time.max(1e-12))
            })
        };
        // Real runs may be longer than the recorded ones, which multiplies both parts alike.
        let mut best = (f64::INFINITY, 1.0, 1.0);
        for balance in (-300..=300).map(|step| f64::from(step) / 100.0) {
            let logarithms: Vec<_> =
                remainders(1.0, balance.exp()).map(|(_, ratio)| ratio.ln()).collect();
            let mean = logarithms.iter().sum::<f64>() / logarithms.len().max(1) as f64;
            let misfit: f64 = logarithms.iter().map(|logarithm| (logarithm - mean).powi(2)).sum();
            let loss = misfit + 5e-4 * balance.powi(2);
            if loss < best.0 {
                best = (loss, mean.exp(), (mean + balance).exp());
            }
        }
        let (_, compute, communication) = best;
        Self {
            measured,
            compute,
            communication,
            remainders: remainders(compute, communication).collect(),
        }
    }

    /// The remainder at `ranks`, on a straight line between those of the measured sizes around it.
    fn remainder(&self, ranks: u32) -> f64 {
        let Some([small, large]) = self.measured.around(ranks) else { return 1.0 };
        let from_small = |ranks: u32| (f64::from(ranks) / f64::from(small.ranks)).ln();
        let share = (from_small(ranks) / from_small(large.ranks)).clamp(0.0, 1.0);
        self.remainders[&small.ranks].powf(1.0 - share) * self.remainders[&large.ranks].powf(share)
    }

    /// The time of a forecast, where the recording's doubt about compute is `of_compute`.
    fn combined(&self, forecast: &Forecast, of_compute: Factors) -> Estimate {
        let compute = forecast.compute.times(self.compute);
        let rest = forecast.communication.times(self.communication);
        let of_rest = forecast.uncertainty.communication;
        let time = Estimate {
            low: compute.low * of_compute.low + rest.low * of_rest.low,
            likely: compute.likely + rest.likely,
            high: compute.high * of_compute.high + rest.high * of_rest.high,
        };
        time.times(self.remainder(forecast.ranks))
    }

    fn time(&self, forecast: &Forecast) -> Estimate {
        if self.measured.0.is_empty() {
            return self.combined(forecast, forecast.uncertainty.compute);
        }
        let time = self.combined(forecast, Factors { low: 1.0, high: 1.0 });
        let distance =
            (self.measured.doublings_from(forecast.ranks) / REACH_OF_A_MEASUREMENT).min(1.0);
        let narrowed = |end: f64| time.likely * (end / time.likely.max(1e-12)).powf(distance);
        Estimate { low: narrowed(time.low), high: narrowed(time.high), ..time }
            .widened(DOUBT_OF_A_RUN)
    }

    /// As [`Self::time`], without the doubt that the `baseline` has too, which leaves a ratio alone.
    fn relative_time(&self, forecast: &Forecast, baseline: &Forecast) -> Estimate {
        let time = self.time(forecast);
        let first = self.time(baseline);
        let ends = [time.low * first.likely / first.low, time.high * first.likely / first.high];
        Estimate::among(time.likely, ends)
    }

    fn limits(&self, forecast: &Forecast, baseline: &Forecast, problem: Problem) -> Vec<Limit> {
        let growth = f64::from(forecast.ranks) / f64::from(baseline.ranks);
        let unshared =
            forecast.mean_compute - baseline.mean_compute * growth.powf(problem.share_exponent());
        let time = self.compute * forecast.compute.likely
            + self.communication * forecast.communication.likely;
        let of_call = |(call, seconds): &(String, f64)| Limit {
            call: call.clone(),
            share: self.communication * seconds / time,
        };
        let mut limits: Vec<_> = forecast.calls.iter().map(of_call).collect();
        limits.push(Limit { call: "compute".to_owned(), share: self.compute * unshared / time });
        limits.retain(|limit| limit.share >= 0.005 && !limit.call.is_empty());
        limits.sort_by(|a, b| b.share.total_cmp(&a.share));
        limits.truncate(LIMITS);
        limits
    }
}
