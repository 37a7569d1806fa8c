//! How far to trust a prediction.
//!
//! The factors are those that held four in five measured collectives on five published clusters;
//! `docs/benchmarks.md` has the figures.

use regatta_trace::Trace;

use crate::machine::{Calibration, Machine};
use crate::prediction::Prediction;
use crate::units::Time;

/// The factors for compute that was recorded with a core for each rank.
const COMPUTE: Factors = Factors { low: 0.95, high: 1.08 };
/// The factors for compute that was recorded with more ranks than cores.
const CROWDED_COMPUTE: Factors = Factors { low: 0.8, high: 1.2 };
/// The factors for communication on a machine whose file holds no measurement.
const UNMEASURED: Factors = Factors { low: 0.7, high: 4.0 };
/// The factors for communication on a machine whose messages were measured.
const MESSAGES_MEASURED: Factors = Factors { low: 0.7, high: 2.1 };
/// The factors for communication on a machine that was tuned to its collectives.
const TUNED: Factors = Factors { low: 0.65, high: 1.55 };
/// A job of up to this many times the measured nodes is taken to behave as they did.
const NEAR_MEASURED: f64 = 8.0;
/// The upper factor is multiplied by this for each doubling of the nodes beyond [`NEAR_MEASURED`].
const PER_DOUBLING: f64 = 1.25;
/// A range is wide, and says why, if its ends differ by more than this factor.
const WIDE: f64 = 1.25;

/// What an estimate is multiplied by to give the ends of its range.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Factors {
    /// The factor for the lower end, at most 1.
    pub low: f64,
    /// The factor for the upper end, at least 1.
    pub high: f64,
}

/// The uncertainty of a replay, in its two parts.
#[derive(Clone, Debug)]
pub struct Uncertainty {
    /// The factors for the program's own work.
    pub compute: Factors,
    /// The factors for the rest of the time.
    pub communication: Factors,
    /// What makes the factors wide, each as a sentence without its full stop.
    pub reasons: Vec<String>,
}

impl Uncertainty {
    /// How far to trust a replay of `trace` on `nodes` nodes of `machine`.
    pub fn new(trace: &Trace, machine: &Machine, nodes: u32) -> Self {
        let mut uncertainty =
            Self { compute: COMPUTE, communication: UNMEASURED, reasons: Vec::new() };
        match &machine.calibration {
            Some(calibration) => uncertainty.weigh(calibration, nodes),
            None => uncertainty.reasons.push(format!(
                "{} is not calibrated, and real machines are mostly slower than their \
                 specifications; see `regatta calibrate --help`",
                machine.name
            )),
        }
        if trace.was_short_of_cores() {
            uncertainty.compute = CROWDED_COMPUTE;
            uncertainty.reasons.push(
                "the recording had more ranks than free cores, so its mean compute is good to \
                 about 20% and its imbalance is not to be trusted; chance delays are evened out"
                    .to_owned(),
            );
        }
        uncertainty
    }

    fn weigh(&mut self, calibration: &Calibration, nodes: u32) {
        match calibration.error {
            _ if calibration.disturbed => {
                self.reasons.push("the machine's calibration was disturbed".to_owned());
                self.communication.low = 1.0 / UNMEASURED.high;
            }
            Some(error) => {
                self.communication.low = TUNED.low.min(1.0 / (1.0 + error));
                self.communication.high = TUNED.high.max(1.0 + 2.0 * error);
            }
            None => {
                self.communication = MESSAGES_MEASURED;
                self.reasons.push("the machine was not calibrated with collectives".to_owned());
            }
        }
        let measured = calibration.nodes.max(1);
        if measured == 1 && nodes > 1 {
            self.communication.high = self.communication.high.max(2.5);
            self.reasons.push("nothing was measured between the machine's nodes".to_owned());
        }
        let doublings = (f64::from(nodes) / f64::from(measured) / NEAR_MEASURED).log2();
        if doublings > 0.0 {
            self.communication.high *= PER_DOUBLING.powf(doublings);
            self.reasons.push(format!(
                "the job takes {nodes} nodes, far more than the {measured} that were measured"
            ));
        }
    }

    /// Where the real run's time is likely to lie.
    pub fn range(&self, prediction: &Prediction) -> Range {
        let compute = prediction.critical_path.compute;
        let rest = prediction.time - compute;
        let low = compute.scaled(self.compute.low) + rest.scaled(self.communication.low);
        let high = compute.scaled(self.compute.high) + rest.scaled(self.communication.high);
        let reasons = if high > low.scaled(WIDE) { self.reasons.clone() } else { Vec::new() };
        Range { low, high, reasons }
    }
}

/// Where a real run's time is likely to lie.
#[derive(Clone, Debug)]
pub struct Range {
    /// The shortest likely time.
    pub low: Time,
    /// The longest likely time.
    pub high: Time,
    /// Why the range is wide, if it is.
    pub reasons: Vec<String>,
}
