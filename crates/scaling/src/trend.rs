//! How one quantity changes with the number of ranks.

use serde::Serialize;

/// An exponent this near to a half or a third is taken to be one. Sizes are rounded to whole
/// elements, which would otherwise grow into a large error far from the recordings.
const SNAP: f64 = 0.03;
/// No quantity is believed to change faster than this power of the ranks.
const STEEPEST: f64 = 2.0;

/// Whether a program's problem stays the same as it gets more ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Problem {
    /// The same work is shared among more ranks: strong scaling.
    Fixed,
    /// Each rank keeps its work, so the whole grows: weak scaling.
    Growing,
}

impl Problem {
    /// The power of the ranks by which one rank's share of the problem changes.
    pub(crate) fn share_exponent(self) -> f64 {
        match self {
            Self::Fixed => -1.0,
            Self::Growing => 0.0,
        }
    }

    /// The problem whose work for each rank changes most nearly by this power of the ranks.
    pub(crate) fn of_exponent(exponent: f64) -> Self {
        if exponent < -0.25 { Self::Fixed } else { Self::Growing }
    }
}

/// The power of the ranks that takes `before` to `after` when they grow `growth` times. There is
/// none unless both are above zero.
pub(crate) fn exponent(before: f64, after: f64, growth: f64) -> Option<f64> {
    let exponent = (after / before).ln() / growth.ln();
    exponent.is_finite().then(|| exponent.clamp(-STEEPEST, STEEPEST))
}

/// As [`exponent`], for sizes, which follow from geometry.
pub(crate) fn size_exponent(before: f64, after: f64, growth: f64) -> Option<f64> {
    let exponent = exponent(before, after, growth)?;
    let mut simple = [2.0, 3.0].into_iter().map(|parts| (exponent * parts).round() / parts);
    Some(simple.find(|simple| (simple - exponent).abs() < SNAP).unwrap_or(exponent))
}

/// A likeliest value, with the ends of its range.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Estimate {
    pub(crate) low: f64,
    pub(crate) likely: f64,
    pub(crate) high: f64,
}

impl Estimate {
    /// `likely`, in a range that also holds the `others`.
    pub(crate) fn among<const N: usize>(likely: f64, others: [f64; N]) -> Self {
        let low = others.into_iter().fold(likely, f64::min);
        let high = others.into_iter().fold(likely, f64::max);
        Self { low, likely, high }
    }

    pub(crate) fn times(self, factor: f64) -> Self {
        Self { low: self.low * factor, likely: self.likely * factor, high: self.high * factor }
    }

    /// The same, with each end of the range moved out by `factor`.
    pub(crate) fn widened(self, factor: f64) -> Self {
        Self { low: self.low / factor, high: self.high * factor, ..self }
    }
}
