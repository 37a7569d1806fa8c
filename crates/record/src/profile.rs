//! Where a run spent its CPU time.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Section;
use crate::io::keep_heaviest;

/// Sampled call stacks.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Profile {
    /// Samples in a second of CPU time.
    pub hertz: u32,
    /// Samples by stack: function names from the program's inwards, joined by newlines.
    pub stacks: BTreeMap<String, u64>,
    /// How the samples split by rank.
    #[serde(default)]
    pub ranks: Vec<RankProfile>,
}

/// One rank's share of a profile.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RankProfile {
    /// Its number.
    pub rank: u32,
    /// All its samples.
    pub samples: u64,
    /// Those inside MPI.
    pub mpi_samples: u64,
    /// The function that ran most.
    pub hottest: String,
}

impl Section for Profile {
    const NAME: &'static str = "profile";
}

impl Profile {
    /// The stack that stands for all those too rare to keep.
    const RARE: &'static str = "[rare stacks]";

    /// How many samples there are in all.
    pub fn samples(&self) -> u64 {
        self.stacks.values().sum()
    }

    /// Adds the samples of another node, keeping about `most` stacks.
    pub fn merge(&mut self, other: Self, most: usize) {
        self.hertz = other.hertz;
        self.ranks.extend(other.ranks);
        for (stack, samples) in other.stacks {
            self.add(stack, samples, most);
        }
    }

    /// Adds samples. With over twice `most` stacks, all but the commonest `most` become one.
    pub fn add(&mut self, stack: String, samples: u64, most: usize) {
        *self.stacks.entry(stack).or_default() += samples;
        if self.stacks.len() > 2 * most {
            let before = self.samples();
            keep_heaviest(&mut self.stacks, most, |&samples| samples);
            let lost = before - self.samples();
            *self.stacks.entry(Self::RARE.into()).or_default() += lost;
        }
    }
}
