//! Adjusts a draft's keys until replays of the measured collectives take their measured times.
//!
//! Each key that may change is multiplied by a factor. The factors' logarithms are found by the
//! Gauss-Newton method, with weights that ignore outliers and a pull towards the first values.

use regatta_trace::Collective;

use crate::algorithms;
use crate::cases::{Case, cases, errors, median_error, thinned};
use crate::draft::{Draft, Value};
use crate::error::Error;
use crate::table::Table;

/// The most work for one replay of all the cases that tuning uses, in messages.
const EFFORT: f64 = 150_000.0;
/// The most work for choosing algorithms, and for stating the error that is left.
const EFFORT_OF_CHECKS: f64 = 600_000.0;
/// The change in a logarithm by which its effect is measured.
const PROBING_STEP: f64 = 0.2;
/// The most that a logarithm changes in one step.
const LONGEST_STEP: f64 = 0.7;
/// A case counts for less once its logarithmic error is well above this.
const TYPICAL_ERROR: f64 = 0.2;
/// A curve's small messages are tuned apart from its large ones, which start at these sizes.
const SMALL_BYTES: f64 = 256.0;
const LARGE_BYTES: f64 = 16384.0;

/// The sizes of a curve that a factor applies to. Those in between get some of each.
#[derive(Clone, Copy)]
enum Sizes {
    All,
    Small,
    Large,
}

/// A key that tuning may change.
#[derive(Clone, Copy)]
struct Knob {
    key: &'static str,
    sizes: Sizes,
    /// By how much its logarithm is expected to be wrong.
    doubt: f64,
}

const KNOBS: [Knob; 11] = [
    Knob { key: "memory.full_node_times", sizes: Sizes::Small, doubt: 0.4 },
    Knob { key: "memory.full_node_times", sizes: Sizes::Large, doubt: 0.4 },
    Knob { key: "memory.total_bandwidth", sizes: Sizes::All, doubt: 0.5 },
    Knob { key: "memory.cache", sizes: Sizes::All, doubt: 0.5 },
    Knob { key: "memory.copy", sizes: Sizes::All, doubt: 0.7 },
    Knob { key: "memory.reduce", sizes: Sizes::All, doubt: 0.7 },
    Knob { key: "mpi.block_time", sizes: Sizes::All, doubt: 0.7 },
    Knob { key: "network.duplex", sizes: Sizes::All, doubt: 0.5 },
    Knob { key: "network.message_rate", sizes: Sizes::All, doubt: 0.7 },
    Knob { key: "network.overhead", sizes: Sizes::All, doubt: 0.5 },
    Knob { key: "network.congestion", sizes: Sizes::All, doubt: 0.4 },
];

/// Tunes `draft` to the collectives in `tables`, on nodes of `cores` ranks.
pub(crate) fn tune(draft: &mut Draft, tables: &[&Table], cores: u32) -> Result<(), Error> {
    for table in tables.iter().filter(|table| table.ranks.is_none()) {
        draft.warn(format!(
            "{table} does not say how many ranks ran, so two full nodes are assumed; \
             put a line such as `# ranks = 64` before it"
        ));
    }
    let mut all = cases(tables, cores);
    let before = all.len();
    all.retain(|case| case.effort() <= EFFORT && case.ranks.div_ceil(case.nodes) <= cores);
    if all.len() < before {
        let left_out = before - all.len();
        draft.warn(format!(
            "{left_out} collectives had too many ranks, in all or on a node, to be used"
        ));
    }
    if all.is_empty() {
        return Ok(());
    }
    let checked = thinned(&all, EFFORT_OF_CHECKS);
    let first_errors = errors(&checked, &draft.machine()?)?;
    let is_free = |knob: &Knob| draft.get(knob.key).is_some() && !draft.is_given(knob.key);
    let knobs: Vec<_> = KNOBS.into_iter().filter(is_free).collect();
    let mut tuner = Tuner {
        logarithms: vec![0.0; knobs.len()],
        knobs,
        untuned: draft.clone(),
        cases: thinned(&all, EFFORT),
    };
    tuner.improve(draft, 2)?;
    algorithms::choose(draft, &checked)?;
    tuner.improve(draft, 2)?;
    let last_errors = errors(&checked, &draft.machine()?)?;
    draft.set("calibration.error", Value::Number(median_error(&last_errors)));
    tuner.report(draft, tables);
    report_errors(draft, &checked, &first_errors, &last_errors);
    Ok(())
}

fn report_errors(draft: &mut Draft, cases: &[Case], before: &[f64], after: &[f64]) {
    let percent = |errors: &[f64]| format!("{:.0}%", 100.0 * median_error(errors));
    let mut by_kind = Vec::new();
    for kind in Collective::ALL {
        let of_kind = cases.iter().zip(after).filter(|(case, _)| case.kind == kind);
        let errors: Vec<_> = of_kind.map(|(_, &error)| error).collect();
        if !errors.is_empty() {
            by_kind.push(format!("{} {}", kind.name(), percent(&errors)));
        }
    }
    draft.note(format!(
        "The median error that is left on {} collectives is {} ({}); before tuning it was {}.",
        cases.len(),
        percent(after),
        by_kind.join(", "),
        percent(before),
    ));
}

struct Tuner {
    knobs: Vec<Knob>,
    /// The logarithm of each knob's factor.
    logarithms: Vec<f64>,
    /// The values that the factors multiply.
    untuned: Draft,
    cases: Vec<Case>,
}

impl Tuner {
    /// Gives `draft` the values that `logarithms` make.
    fn apply(&self, logarithms: &[f64], draft: &mut Draft) {
        let mut tuned = self.untuned.clone();
        for (knob, &logarithm) in self.knobs.iter().zip(logarithms) {
            if let Some(value) = tuned.get(knob.key).map(|value| knob.turn(value, logarithm)) {
                tuned.set(knob.key, value.clone());
                draft.set(knob.key, value);
            }
        }
    }

    fn errors(&self, logarithms: &[f64], draft: &Draft) -> Result<Vec<f64>, Error> {
        let mut trial = draft.clone();
        self.apply(logarithms, &mut trial);
        errors(&self.cases, &trial.machine()?)
    }

    /// What is minimised: Cauchy's loss of the errors, and the distance from the first values.
    fn loss(&self, logarithms: &[f64], errors: &[f64]) -> f64 {
        let misfit: f64 = errors.iter().map(|error| (error / TYPICAL_ERROR).powi(2).ln_1p()).sum();
        let knobs = self.knobs.iter().zip(logarithms);
        misfit + knobs.map(|(knob, logarithm)| (logarithm / knob.doubt).powi(2) / 2.0).sum::<f64>()
    }

    /// Measures each knob's effect so many times, and after each goes as far as the loss falls.
    fn improve(&mut self, draft: &mut Draft, times: u32) -> Result<(), Error> {
        let mut errors = self.errors(&self.logarithms, draft)?;
        for _ in 0..times {
            let slopes = self.slopes(&errors, draft)?;
            for length in [1.0, 1.0, 0.4] {
                let step = self.step(&errors, &slopes);
                let moved: Vec<_> = self
                    .logarithms
                    .iter()
                    .zip(step)
                    .map(|(old, step)| old + length * step)
                    .collect();
                let moved_errors = self.errors(&moved, draft)?;
                if self.loss(&moved, &moved_errors) < self.loss(&self.logarithms, &errors) {
                    self.logarithms = moved;
                    errors = moved_errors;
                }
            }
        }
        self.apply(&self.logarithms, draft);
        Ok(())
    }

    /// For each knob and case, how fast the error changes with the knob's logarithm.
    fn slopes(&self, errors: &[f64], draft: &Draft) -> Result<Vec<Vec<f64>>, Error> {
        let mut slopes = Vec::new();
        for index in 0..self.knobs.len() {
            let mut probed = self.logarithms.clone();
            probed[index] -= PROBING_STEP;
            let changed = self.errors(&probed, draft)?;
            slopes.push(
                errors.iter().zip(changed).map(|(old, new)| (old - new) / PROBING_STEP).collect(),
            );
        }
        Ok(slopes)
    }

    /// The step that would be best if the errors followed their slopes, found one knob at a time.
    fn step(&self, errors: &[f64], slopes: &[Vec<f64>]) -> Vec<f64> {
        let mut step = vec![0.0; self.knobs.len()];
        let mut errors = errors.to_vec();
        for index in (0..self.knobs.len()).cycle().take(100 * self.knobs.len()) {
            let pull = self.knobs[index].doubt.powi(-2);
            let mut gradient = pull * (self.logarithms[index] + step[index]);
            let mut curvature = pull;
            for (error, slope) in errors.iter().zip(&slopes[index]) {
                let weight = 2.0 / (TYPICAL_ERROR.powi(2) + error.powi(2));
                gradient += weight * slope * error;
                curvature += weight * slope * slope;
            }
            let better = (step[index] - gradient / curvature).clamp(-LONGEST_STEP, LONGEST_STEP);
            for (error, slope) in errors.iter_mut().zip(&slopes[index]) {
                *error += slope * (better - step[index]);
            }
            step[index] = better;
        }
        step
    }

    fn report(&self, draft: &mut Draft, tables: &[&Table]) {
        let mut changes = Vec::new();
        for (knob, logarithm) in self.knobs.iter().zip(&self.logarithms) {
            let sizes = match knob.sizes {
                Sizes::All => "",
                Sizes::Small => " of small messages",
                Sizes::Large => " of large messages",
            };
            if logarithm.abs() > 0.005 {
                changes.push(format!("{}{sizes} by {:.2}", knob.key, logarithm.exp()));
            }
        }
        for table in tables {
            draft.note(format!("Tuned to {table}."));
        }
        if !changes.is_empty() {
            draft.note(format!("Tuning multiplied {}.", changes.join(", ")));
        }
        if draft.has_table("mpi.algorithms") {
            draft.note("Tuning chose the algorithms that explain the times best.".to_owned());
        }
    }
}

impl Knob {
    /// `value`, multiplied by the factor with this logarithm.
    fn turn(&self, value: &Value, logarithm: f64) -> Value {
        let factor = logarithm.exp();
        match *value {
            Value::Seconds(seconds) => Value::Seconds(seconds * factor),
            Value::LinkRate(rate) => Value::LinkRate(rate * factor),
            Value::Rate(rate) => Value::Rate(rate * factor),
            Value::Bytes(bytes) => Value::Bytes(bytes * factor),
            // A share has its odds multiplied, so that it stays below 1.
            Value::Number(share) if share < 1.0 => {
                Value::Number(share * factor / (1.0 - share + share * factor))
            }
            Value::Number(number) => Value::Number(number * factor),
            Value::Curve(ref curve) => {
                let turn =
                    |&(bytes, seconds)| (bytes, seconds * factor.powf(self.sizes.share_of(bytes)));
                Value::Curve(curve.iter().map(turn).collect())
            }
            Value::Toml(_) => value.clone(),
        }
    }
}

impl Sizes {
    /// How much of a factor applies to a message of `bytes`.
    fn share_of(self, bytes: u64) -> f64 {
        let largeness = (bytes as f64 / SMALL_BYTES).log(LARGE_BYTES / SMALL_BYTES).clamp(0.0, 1.0);
        match self {
            Self::All => 1.0,
            Self::Small => 1.0 - largeness,
            Self::Large => largeness,
        }
    }
}
