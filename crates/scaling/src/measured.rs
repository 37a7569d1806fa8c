//! Predicts from real times alone.
//!
//! A time is taken to be work that the ranks share, plus an overhead that they do not. Amdahl's law
//! has a constant overhead. Communication makes it grow, so the likely value lies halfway between
//! that and an overhead that grows with the logarithm of the ranks, as a tree's does.

use std::str::FromStr;

use regatta_trace::MAX_RANKS;

use crate::error::Error;
use crate::trend::{Estimate, Problem, exponent};

/// What each doubling of the ranks beyond the measured ones adds to the doubt.
const DOUBT_PER_DOUBLING: f64 = 1.02;
/// With one time, the least, the likely and the greatest share of it that is overhead.
const UNSEEN_OVERHEAD: [f64; 3] = [0.0, 0.08, 0.25];
/// With one time of a growing problem, the likely and the greatest rise for each doubling.
const UNSEEN_RISE: [f64; 2] = [1.03, 1.12];

/// A real run's time on the machine of interest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Measurement {
    /// How many ranks it had.
    pub ranks: u32,
    /// How long it took.
    pub seconds: f64,
}

impl FromStr for Measurement {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (ranks, time) = text.split_once('=').ok_or(Error::BadMeasurement)?;
        let ranks = ranks.trim().parse().ok().filter(|ranks| (1..=MAX_RANKS).contains(ranks));
        let as_duration = || regatta_text::parse_duration(time).ok().map(|time| time.as_secs_f64());
        let seconds =
            time.trim().parse().ok().or_else(as_duration).filter(|time| (1e-9..1e9).contains(time));
        let (ranks, seconds) = ranks.zip(seconds).ok_or(Error::BadMeasurement)?;
        Ok(Self { ranks, seconds })
    }
}

/// Real times from the smallest size up, with the median of each size.
pub(crate) struct Measurements(pub(crate) Vec<Measurement>);

impl Measurements {
    pub(crate) fn new(all: &[Measurement]) -> Self {
        let mut all = all.to_vec();
        all.sort_by(|a, b| a.ranks.cmp(&b.ranks).then(a.seconds.total_cmp(&b.seconds)));
        let median = |same: &[Measurement]| {
            let seconds = same[same.len() / 2].seconds.midpoint(same[(same.len() - 1) / 2].seconds);
            Measurement { seconds, ..same[0] }
        };
        Self(all.chunk_by(|a, b| a.ranks == b.ranks).map(median).collect())
    }

    /// The kind of problem that the two smallest sizes show, before overheads can hide it.
    pub(crate) fn problem(&self) -> Option<Problem> {
        let [small, large, ..] = self.0[..] else { return None };
        let growth = f64::from(large.ranks) / f64::from(small.ranks);
        exponent(small.seconds, large.seconds, growth).map(Problem::of_exponent)
    }

    /// By how many doublings `ranks` is away from the nearest measured size.
    pub(crate) fn doublings_from(&self, ranks: u32) -> f64 {
        let away = |known: &Measurement| (f64::from(ranks) / f64::from(known.ranks)).log2().abs();
        self.0.iter().map(away).fold(f64::INFINITY, f64::min)
    }

    /// The two measurements on either side of `ranks`, or else the two nearest to it.
    pub(crate) fn around(&self, ranks: u32) -> Option<[Measurement; 2]> {
        let last_pair = self.0.len().checked_sub(2)?;
        let first =
            self.0.partition_point(|known| known.ranks <= ranks).saturating_sub(1).min(last_pair);
        Some([self.0[first], self.0[first + 1]])
    }

    /// The seconds on `ranks` ranks. There must be at least one measurement.
    pub(crate) fn estimate(&self, ranks: u32, problem: Problem) -> Estimate {
        let doubt = DOUBT_PER_DOUBLING.powf(1.0 + self.doublings_from(ranks));
        let estimate = match self.around(ranks) {
            Some(pair) => from_two(pair, ranks, problem),
            None => from_one(self.0[0], ranks, problem),
        };
        estimate.widened(doubt)
    }
}

fn from_one(known: Measurement, ranks: u32, problem: Problem) -> Estimate {
    let growth = f64::from(ranks) / f64::from(known.ranks);
    let [least, likely, most] = match problem {
        Problem::Fixed => UNSEEN_OVERHEAD.map(|overhead| overhead + (1.0 - overhead) / growth),
        Problem::Growing => {
            [1.0, UNSEEN_RISE[0], UNSEEN_RISE[1]].map(|rise| rise.powf(growth.log2()))
        }
    };
    Estimate::among(likely, [least, most]).times(known.seconds)
}

fn from_two([small, large]: [Measurement; 2], ranks: u32, problem: Problem) -> Estimate {
    let nearest = if ranks <= small.ranks { small } else { large };
    let share = |ranks: u32| f64::from(ranks).powf(problem.share_exponent());
    let ideal = nearest.seconds * share(ranks) / share(nearest.ranks);
    // The time on `ranks`, for the work and the overhead that give both measured times.
    let with_overhead = |shape: fn(f64) -> f64| {
        let [at_small, at_large, at_ranks] =
            [small.ranks, large.ranks, ranks].map(|ranks| shape(ranks.into()));
        let determinant = share(small.ranks) * at_large - share(large.ranks) * at_small;
        let work = (small.seconds * at_large - large.seconds * at_small) / determinant;
        let overhead =
            (share(small.ranks) * large.seconds - share(large.ranks) * small.seconds) / determinant;
        (work >= 0.0 && overhead >= 0.0).then_some(work * share(ranks) + overhead * at_ranks)
    };
    let growth = f64::from(large.ranks) / f64::from(small.ranks);
    let power = exponent(small.seconds, large.seconds, growth).unwrap_or(0.0);
    let by_power = nearest.seconds * (f64::from(ranks) / f64::from(nearest.ranks)).powf(power);
    let between = (small.ranks..large.ranks).contains(&ranks);
    let Some(logarithmic) = with_overhead(|ranks| 1.0 + ranks.log2()) else {
        // The times fell faster than work is shared, which cannot go on, or rose faster than a tree's.
        let rose = power > problem.share_exponent();
        let likely = if between || rose { by_power } else { ideal };
        return Estimate::among(likely, [by_power, from_one(nearest, ranks, problem).high]);
    };
    let steep = with_overhead(f64::cbrt).unwrap_or(logarithmic);
    match problem {
        Problem::Fixed => {
            let amdahl = with_overhead(|_| 1.0).unwrap_or(logarithmic);
            Estimate::among(amdahl.midpoint(logarithmic), [amdahl, steep])
        }
        Problem::Growing => {
            Estimate::among(logarithmic, [steep, if between { by_power } else { ideal }])
        }
    }
}
