//! The time of a message, by its size.

use serde::Deserialize;

use crate::units::{Bytes, Time};

/// Times that were measured at some sizes, in order of size. It may be empty.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(transparent)]
pub struct Curve(pub Vec<(Bytes, Time)>);

impl Curve {
    /// The time of a message of `bytes`, unless nothing was measured. Between two sizes it lies on
    /// a straight line, and beyond the largest it grows in proportion.
    pub fn at(&self, bytes: u64) -> Option<Time> {
        let larger = self.0.partition_point(|(size, _)| size.0 < bytes);
        let Some(&(upper_size, upper_time)) = self.0.get(larger) else {
            let &(largest, time) = self.0.last()?;
            return Some(time.scaled(bytes as f64 / largest.0.max(1) as f64));
        };
        let Some(&(lower_size, lower_time)) = self.0[..larger].last() else {
            return Some(upper_time);
        };
        let share = (bytes - lower_size.0) as f64 / (upper_size.0 - lower_size.0) as f64;
        Some(lower_time.scaled(1.0 - share) + upper_time.scaled(share))
    }

    /// Whether each size is larger than the one before, and the last is not zero.
    pub(super) fn is_in_order(&self) -> bool {
        let rising = self.0.is_sorted_by(|(before, _), (after, _)| before.0 < after.0);
        rising && self.0.last().is_none_or(|(largest, _)| largest.0 > 0)
    }
}
