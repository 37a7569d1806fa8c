//! Cores, memory and GPUs: what a task asks for, and what a node has.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The units of memory. As in Slurm, each is 1,024 times the one before.
const UNITS: [&str; 6] = ["B", "KB", "MB", "GB", "TB", "PB"];

/// An amount of each thing that tasks share on a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Resources {
    /// Processors, as the system counts them.
    pub cores: u32,
    /// Bytes of memory.
    pub memory: u64,
    /// Whole GPUs.
    pub gpus: u32,
}

impl Resources {
    /// Stands for a node of which nothing is known.
    pub const UNLIMITED: Self = Self { cores: u32::MAX, memory: u64::MAX, gpus: u32::MAX };

    /// So many cores and nothing else.
    pub const fn of_cores(cores: u32) -> Self {
        Self { cores, memory: 0, gpus: 0 }
    }

    /// Whether this is enough for `other` in every way.
    pub fn holds(self, other: Self) -> bool {
        self.cores >= other.cores && self.memory >= other.memory && self.gpus >= other.gpus
    }

    /// What is left of this once `other` is taken.
    #[must_use]
    pub fn less(self, other: Self) -> Self {
        Self {
            cores: self.cores.saturating_sub(other.cores),
            memory: self.memory.saturating_sub(other.memory),
            gpus: self.gpus.saturating_sub(other.gpus),
        }
    }

    /// This and `other` together.
    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        Self {
            cores: self.cores.saturating_add(other.cores),
            memory: self.memory.saturating_add(other.memory),
            gpus: self.gpus.saturating_add(other.gpus),
        }
    }

    /// The cores, the memory and the GPUs, each as a number.
    pub fn amounts(self) -> [u64; 3] {
        [self.cores.into(), self.memory, self.gpus.into()]
    }

    /// The share of `whole` that this is, in each of [`Self::amounts`].
    pub fn shares_of(self, whole: Self) -> [f64; 3] {
        let parts = self.amounts();
        let wholes = whole.amounts();
        std::array::from_fn(|at| parts[at] as f64 / wholes[at].max(1) as f64)
    }

    /// How many times `part` fits in this.
    pub fn count_of(self, part: Self) -> u64 {
        let pairs = self.amounts().into_iter().zip(part.amounts());
        pairs.filter_map(|(whole, part)| whole.checked_div(part)).min().unwrap_or(u64::MAX)
    }
}

impl fmt::Display for Resources {
    /// `8 cores, 12 GB of memory and 1 GPU`, without the amounts that are zero or unlimited.
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counted = |count: u32, noun: &str| match count {
            0 | u32::MAX => None,
            1 => Some(format!("1 {noun}")),
            _ => Some(format!("{count} {noun}s")),
        };
        let memory = match self.memory {
            0 | u64::MAX => None,
            bytes => Some(format!("{} of memory", memory_text(bytes))),
        };
        let parts = [counted(self.cores, "core"), memory, counted(self.gpus, "GPU")];
        match Vec::from_iter(parts.into_iter().flatten()).split_last() {
            Some((only, [])) => out.write_str(only),
            Some((last, others)) => write!(out, "{} and {last}", others.join(", ")),
            None => out.write_str("nothing that is counted"),
        }
    }
}

/// Amounts that a task or a site states. Each may be left unsaid.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StatedResources {
    /// Cores. A task with ranks states those of each rank.
    pub cores: Option<u32>,
    /// Bytes of memory.
    pub memory: Option<u64>,
    /// GPUs.
    pub gpus: Option<u32>,
}

impl StatedResources {
    /// These amounts, and `defaults` for those that are unsaid.
    pub fn or(self, defaults: Resources) -> Resources {
        Resources {
            cores: self.cores.unwrap_or(defaults.cores),
            memory: self.memory.unwrap_or(defaults.memory),
            gpus: self.gpus.unwrap_or(defaults.gpus),
        }
    }

    /// All that a task with these amounts and so many `ranks` takes.
    pub fn total(self, ranks: Option<u32>) -> Resources {
        let one = self.or(Resources::of_cores(1));
        Resources { cores: one.cores.saturating_mul(ranks.unwrap_or(1)), ..one }
    }
}

/// Reads a size such as `12 GB`, `500M` or `1.5GiB`. A bare number counts MB.
pub fn parse_memory(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_uppercase();
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = text[number.len()..].replace("IB", "B");
    let power = match unit.as_str() {
        "" => 2,
        unit => UNITS.iter().position(|known| *known == unit || known[..1] == *unit)?,
    };
    let bytes = number.trim().parse::<f64>().ok()? * 1024f64.powi(power as i32);
    if (1.0..1e19).contains(&bytes) { Some(bytes as u64) } else { None }
}

/// A size as [`parse_memory`] reads it, to one decimal.
pub fn memory_text(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() as usize / 10).min(UNITS.len() - 1);
    let number = format!("{:.1}", bytes as f64 / 1024f64.powi(power as i32));
    format!("{} {}", number.trim_end_matches(".0"), UNITS[power])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_write_them() {
        for text in ["1.5 GB", "1.5g", " 1536 ", "1536MiB", "1536.MB"] {
            assert_eq!(parse_memory(text).map(memory_text).as_deref(), Some("1.5 GB"), "{text}");
        }
        for text in ["", "GB", "-1 GB", "0", "1 XB", "1e30", "nan", "é"] {
            assert_eq!(parse_memory(text), None, "{text}");
        }
    }
}
