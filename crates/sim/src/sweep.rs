//! One prediction for each combination of some keys' values, and which are worth their price.

use std::collections::BTreeMap;

use rayon::prelude::*;
use regatta_trace::Trace;

use crate::error::Error;
use crate::machine::{self, Machine, MachineFile, Setting};
use crate::prediction::Prediction;
use crate::replay::{Options, replay};
use crate::units::Time;

/// The most combinations that a sweep may have.
const MAX_POINTS: usize = 10_000;
/// The key whose values are whole machines.
const MACHINE_KEY: &str = "machine";

/// Why a sweep cannot be made.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message says what its fields are")]
pub enum SweepError {
    #[error("--sweep {0}: write KEY=V1,V2")]
    NoValues(String),
    #[error("--sweep {0} is given twice")]
    Repeated(String),
    #[error("a sweep may have at most {MAX_POINTS} points")]
    TooLarge,
    #[error("a sweep needs a machine")]
    NoMachine,
    #[error(transparent)]
    Machine(#[from] machine::Error),
}

/// One key of a sweep, with the values to try.
#[derive(Clone, Debug)]
pub struct Axis {
    /// A key of the machine file, or `machine`.
    pub key: String,
    /// The values, as the user wrote them.
    pub values: Vec<String>,
}

/// The keys to vary, and the machine for each combination.
pub struct Sweep {
    /// The keys, of which the last varies fastest.
    pub axes: Vec<Axis>,
    machines: Vec<(Vec<Setting>, Machine)>,
}

/// One combination of values, and its prediction.
pub struct Point<'a> {
    /// The value of each axis.
    pub settings: &'a [Setting],
    /// What the replay gave.
    pub outcome: Result<Prediction, Error>,
}

impl Sweep {
    /// Plans the sweep of `axes`, each written `KEY=V1,V2`, on `machine` as `fixed` changes it.
    /// Every machine is built first, so that a mistake in the last does not wait for the others.
    pub fn new(
        axes: &[String],
        machine: Option<&str>,
        fixed: &[Setting],
    ) -> Result<Self, SweepError> {
        let axes = parse_axes(axes)?;
        let mut files = BTreeMap::new();
        let mut machines = Vec::new();
        for combination in combinations(&axes) {
            let named = combination.iter().find(|setting| setting.key == MACHINE_KEY);
            let name = named.map(|setting| setting.value.as_str()).or(machine);
            let name = name.ok_or(SweepError::NoMachine)?;
            if !files.contains_key(name) {
                files.insert(name.to_owned(), MachineFile::open(name)?);
            }
            let varied = combination.iter().filter(|setting| setting.key != MACHINE_KEY);
            let settings: Vec<_> = fixed.iter().chain(varied).cloned().collect();
            let built = files[name].machine(&settings)?;
            machines.push((combination, built));
        }
        Ok(Self { axes, machines })
    }

    /// The first of the whole machines that the sweep tries, if it tries any.
    pub fn first_machine(&self) -> Option<&str> {
        let axis = self.axes.iter().find(|axis| axis.key == MACHINE_KEY)?;
        axis.values.first().map(String::as_str)
    }

    /// The number of combinations.
    pub fn size(&self) -> usize {
        self.machines.len()
    }

    /// Predicts every point on all cores, and calls `done` after each. It fails if all of them do.
    pub fn run(
        &self,
        trace: &Trace,
        options: Options,
        done: impl Fn() + Sync,
    ) -> Result<Vec<Point<'_>>, Error> {
        let machines = self.machines.par_iter().with_max_len(1);
        let points: Vec<_> = machines
            .map(|(settings, machine)| {
                let outcome = replay(trace, machine, options);
                done();
                Point { settings, outcome }
            })
            .collect();
        match points.first() {
            Some(Point { outcome: Err(error), .. })
                if points.iter().all(|p| p.outcome.is_err()) =>
            {
                Err(error.clone())
            }
            _ => Ok(points),
        }
    }
}

fn parse_axes(texts: &[String]) -> Result<Vec<Axis>, SweepError> {
    let mut axes: Vec<Axis> = Vec::new();
    let mut points = 1;
    for text in texts {
        let Setting { key, value } =
            text.parse().map_err(|_| SweepError::NoValues(text.clone()))?;
        if axes.iter().any(|axis| axis.key == key) {
            return Err(SweepError::Repeated(key));
        }
        let values: Vec<_> = value.split(',').map(|value| value.trim().to_owned()).collect();
        points *= values.len();
        if points > MAX_POINTS {
            return Err(SweepError::TooLarge);
        }
        axes.push(Axis { key, values });
    }
    Ok(axes)
}

fn combinations(axes: &[Axis]) -> Vec<Vec<Setting>> {
    let mut combinations = vec![Vec::new()];
    for axis in axes {
        let mut longer = Vec::new();
        for before in &combinations {
            for value in &axis.values {
                longer.push([before.as_slice(), &[Setting::new(&axis.key, value)]].concat());
            }
        }
        combinations = longer;
    }
    combinations
}

impl Point<'_> {
    /// The predicted time, unless the replay failed.
    pub fn time(&self) -> Option<Time> {
        self.outcome.as_ref().ok().map(|prediction| prediction.time)
    }

    /// The machine's price, if it has one and the replay did not fail.
    pub fn price(&self) -> Option<f64> {
        self.outcome.as_ref().ok()?.price
    }
}

/// The indexes of the points that no other beats in both price and time, cheapest first.
pub fn frontier(points: &[Point<'_>]) -> Vec<usize> {
    let mut priced: Vec<_> = (0..points.len()).filter(|&at| points[at].price().is_some()).collect();
    let price = |index: usize| points[index].price().unwrap_or_default();
    priced.sort_by(|&a, &b| {
        price(a).total_cmp(&price(b)).then(points[a].time().cmp(&points[b].time()))
    });
    priced.dedup_by(|dearer, kept| points[*dearer].time() >= points[*kept].time());
    priced
}

/// The cheapest point that takes no longer than `deadline`.
pub fn cheapest_within<'a, 'b>(points: &'a [Point<'b>], deadline: Time) -> Option<&'a Point<'b>> {
    let mut cheapest_first = frontier(points).into_iter().map(|index| &points[index]);
    cheapest_first.find(|point| point.time() <= Some(deadline))
}
