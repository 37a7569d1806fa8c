//! I/O over time.

use std::collections::BTreeMap;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use super::counts::Counters;

/// What happened in a stretch of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Pod, Zeroable)]
#[repr(C)]
pub struct Activity {
    /// The bytes that were read.
    pub read_bytes: u64,
    /// The bytes that were written.
    pub write_bytes: u64,
    /// Reads and writes.
    pub data_calls: u64,
    /// All other calls.
    pub metadata_calls: u64,
}

impl Counters for Activity {}

/// Activity over time, in steps that double as the run goes on. Steps are counted from the Unix
/// epoch, so those of different nodes line up.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Series {
    /// How often the steps have doubled in length.
    doublings: u32,
    /// The steps with any activity, by their number.
    steps: BTreeMap<u64, Activity>,
}

impl Series {
    /// The first step is 2^23 ns, about 8 ms: the grain at which the probe counts.
    const FIRST_SHIFT: u32 = 23;
    const MOST_STEPS: u64 = 400;

    /// A series whose steps are at least two seconds, for activity that is noted once a second.
    pub fn coarse() -> Self {
        Self { doublings: 8, steps: BTreeMap::new() }
    }

    fn shift(&self) -> u32 {
        (Self::FIRST_SHIFT + self.doublings).min(63)
    }

    /// Adds what happened at some time.
    pub fn add(&mut self, unix_ns: u64, activity: &Activity) {
        self.steps.entry(unix_ns >> self.shift()).or_default().add(activity);
        while self.span() > Self::MOST_STEPS {
            self.double();
        }
    }

    /// Adds another series, in the longer steps of the two.
    pub fn merge(&mut self, other: &Self) {
        while self.doublings < other.doublings {
            self.double();
        }
        for (step, activity) in &other.steps {
            self.add(step << other.shift(), activity);
        }
    }

    fn span(&self) -> u64 {
        self.steps
            .keys()
            .next_back()
            .zip(self.steps.keys().next())
            .map_or(0, |(last, first)| last - first)
    }

    fn double(&mut self) {
        self.doublings += 1;
        for (step, activity) in std::mem::take(&mut self.steps) {
            self.steps.entry(step / 2).or_default().add(&activity);
        }
    }

    /// The length of a step.
    pub fn step_s(&self) -> f64 {
        (1u64 << self.shift()) as f64 / 1e9
    }

    /// Each step from the first active one to the last, with its start in seconds of Unix time.
    pub fn steps(&self) -> impl Iterator<Item = (f64, Activity)> {
        let steps = self
            .steps
            .keys()
            .next()
            .map(|&first| first..=first + self.span().min(Self::MOST_STEPS));
        let at = |step| {
            (step as f64 * self.step_s(), self.steps.get(&step).copied().unwrap_or_default())
        };
        steps.into_iter().flatten().map(at)
    }
}
