//! A set of ranks or processors.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A set of small numbers, kept as runs and shown as `0-3,7`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct NumberSet {
    /// The first and last number of each run, in order. Runs neither overlap nor touch.
    runs: Vec<(u32, u32)>,
}

impl NumberSet {
    /// Adds a number.
    pub fn insert(&mut self, number: u32) {
        self.insert_run(number, number);
    }

    /// Adds every number of another set.
    pub fn merge(&mut self, other: &Self) {
        for &(first, last) in &other.runs {
            self.insert_run(first, last);
        }
    }

    fn insert_run(&mut self, mut first: u32, mut last: u32) {
        let start = self.runs.partition_point(|run| run.1.saturating_add(1) < first);
        let end = self.runs.partition_point(|run| run.0 <= last.saturating_add(1)).max(start);
        for touching in self.runs.drain(start..end) {
            first = first.min(touching.0);
            last = last.max(touching.1);
        }
        self.runs.insert(start, (first, last));
    }

    /// The numbers, in order.
    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.runs.iter().flat_map(|&(first, last)| first..=last)
    }

    /// Whether it holds a number.
    pub fn contains(&self, number: u32) -> bool {
        let index = self.runs.partition_point(|run| run.1 < number);
        self.runs.get(index).is_some_and(|run| run.0 <= number)
    }

    /// How many numbers it holds.
    pub fn len(&self) -> usize {
        self.runs.iter().map(|&(first, last)| last.saturating_sub(first) as usize + 1).sum()
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }
}

impl FromIterator<u32> for NumberSet {
    fn from_iter<I: IntoIterator<Item = u32>>(numbers: I) -> Self {
        let mut set = Self::default();
        for number in numbers {
            set.insert(number);
        }
        set
    }
}

impl fmt::Display for NumberSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, &(first, last)) in self.runs.iter().enumerate() {
            let comma = if index == 0 { "" } else { "," };
            write!(f, "{comma}{first}")?;
            if last > first {
                write!(f, "-{last}")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn neighbours_join_into_runs() {
        assert_eq!(NumberSet::from_iter([7, 2, 0, 3, 1, 2]).to_string(), "0-3,7");
    }

    #[test]
    fn merged_sets_hold_what_ordinary_sets_would() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let numbers = Vec::from_iter((0..40).map(|_| random.u32(..60)));
            let mut set = NumberSet::from_iter(numbers[..20].iter().copied());
            set.merge(&numbers[20..].iter().copied().collect());
            let expected = BTreeSet::from_iter(numbers);
            assert!(set.iter().eq(expected.iter().copied()));
            assert_eq!(set.len(), expected.len());
            assert!((0..60).all(|number| set.contains(number) == expected.contains(&number)));
        }
    }
}
