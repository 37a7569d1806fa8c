//! TCP ports: those that agents may listen on, and those that ranks are given before they start.

use std::ops::RangeInclusive;
use std::str::FromStr;

use regatta_pmix::Value;
use serde::{Deserialize, Serialize};

/// The error for text that is no range of ports. It holds the form that was expected.
#[derive(Debug, thiserror::Error)]
#[error("write {0}")]
pub struct BadPorts(&'static str);

/// The ports that a site leaves open between its nodes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PortRange {
    first: u16,
    last: u16,
}

impl PortRange {
    pub(crate) fn ports(self) -> RangeInclusive<u16> {
        self.first..=self.last
    }
}

impl FromStr for PortRange {
    type Err = BadPorts;

    /// Reads `LOW-HIGH`, or Hydra's `LOW:HIGH`.
    fn from_str(text: &str) -> Result<Self, BadPorts> {
        let read = || {
            let (first, last) = text.trim().split_once(['-', ':'])?;
            Some(Self { first: first.parse().ok()?, last: last.parse().ok()? })
        };
        let range = read().filter(|range| (1..=range.last).contains(&range.first));
        range.ok_or(BadPorts("LOW-HIGH, such as 50000-50100"))
    }
}

/// TCP ports that the site keeps free on every node. A rank gets the one at its position on its
/// node, so it finds any peer without an exchange, and the launch message carries no table.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PortPool {
    first: u32,
    count: u32,
}

/// The error for a [`PortPool`] that has too few ports left for a job.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("ports {}-{} do not have {wanted} free", .pool.first, .pool.end() - 1)]
pub(crate) struct PortsTaken {
    pool: PortPool,
    wanted: u32,
}

impl PortPool {
    fn end(self) -> u32 {
        self.first + self.count
    }

    /// The ports for a job with up to `per_node` ranks on a node, beside those of running jobs.
    pub(crate) fn reserve(self, per_node: u32, running: &[Self]) -> Result<Self, PortsTaken> {
        let starts = [self.first].into_iter().chain(running.iter().map(|taken| taken.end()));
        let fits = |new: &Self| {
            let is_apart = |taken: &Self| taken.end() <= new.first || new.end() <= taken.first;
            self.first <= new.first && new.end() <= self.end() && running.iter().all(is_apart)
        };
        let mut candidates = starts.map(|first| Self { first, count: per_node });
        candidates.find(fits).ok_or(PortsTaken { pool: self, wanted: per_node })
    }

    /// The endpoint of the rank at a position on a node.
    pub(crate) fn endpoint(self, host: &str, local_rank: u32) -> Value {
        let address = format!("{host}:{}", self.first + local_rank).into_bytes();
        Value::Endpoint { fabric: "tcp".to_owned(), device: host.to_owned(), address }
    }
}

impl FromStr for PortPool {
    type Err = BadPorts;

    fn from_str(text: &str) -> Result<Self, BadPorts> {
        let range = text.strip_prefix("tcp:").and_then(|range| range.parse().ok());
        let PortRange { first, last } = range.ok_or(BadPorts("tcp:FIRST-LAST"))?;
        Ok(Self { first: first.into(), count: u32::from(last - first) + 1 })
    }
}
