//! Fabric plug-ins assign each rank an endpoint before launch, so that a rank finds any peer without
//! an exchange. The launch message carries a plug-in's rule, never a table.

use std::str::FromStr;

use regatta_pmix::Value;
use serde::{Deserialize, Serialize};

/// Assigns endpoints by a rule that every agent can apply to any rank.
pub(crate) trait Fabric {
    /// Sets aside what a job with up to `per_node` ranks on a node needs, beside the running jobs.
    fn reserve(&self, per_node: u32, running: &[&Self]) -> Result<Self, String>
    where
        Self: Sized;

    /// The endpoint of the rank at a position on a node.
    fn endpoint(&self, host: &str, local_rank: u32) -> Value;
}

/// TCP ports that the site keeps free on every node. A rank gets the one at its position.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PortPool {
    first: u32,
    count: u32,
}

impl Fabric for PortPool {
    fn reserve(&self, per_node: u32, running: &[&Self]) -> Result<Self, String> {
        let end = |pool: &Self| pool.first + pool.count;
        let starts = [self.first].into_iter().chain(running.iter().map(|taken| end(taken)));
        let fits = |new: &Self| {
            (self.first..=end(self)).contains(&new.first)
                && end(new) <= end(self)
                && running.iter().all(|taken| end(taken) <= new.first || end(new) <= taken.first)
        };
        let lacking =
            || format!("ports {}-{} do not have {per_node} free", self.first, end(self) - 1);
        starts.map(|first| Self { first, count: per_node }).find(fits).ok_or_else(lacking)
    }

    fn endpoint(&self, host: &str, local_rank: u32) -> Value {
        let address = format!("{host}:{}", self.first + local_rank).into_bytes();
        Value::Endpoint { fabric: "tcp".to_owned(), device: host.to_owned(), address }
    }
}

impl FromStr for PortPool {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let range = text.strip_prefix("tcp:").and_then(|range| range.split_once('-'));
        let ports =
            range.and_then(|(first, last)| first.parse::<u16>().ok().zip(last.parse::<u16>().ok()));
        let (first, last) = ports
            .filter(|(first, last)| (1..=*last).contains(first))
            .ok_or("write tcp:FIRST-LAST")?;
        Ok(Self { first: first.into(), count: u32::from(last - first) + 1 })
    }
}
