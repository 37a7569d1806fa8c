//! A machine's nodes, and the messages within one.

use serde::Deserialize;

use super::curve::Curve;
use crate::units::{Bytes, Flops, Rate, Time};

/// One kind of node.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Node {
    /// How many there are. The last kind may leave this open.
    pub count: Option<u32>,
    /// How many ranks fit on one.
    pub cores: u32,
    /// How many times faster a core is than the one that the trace was recorded on.
    pub speed: f64,
    /// A core's speed, for traces that count flops.
    pub flops: Flops,
    /// The number of FPGA fabrics.
    pub fpgas: u32,
    /// The price of one, in any currency.
    pub price: f64,
}

impl Default for Node {
    fn default() -> Self {
        Self { count: None, cores: 1, speed: 1.0, flops: Flops(1e9), fpgas: 0, price: 0.0 }
    }
}

/// What messages within a node cost.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Memory {
    /// The time that an empty message spends between two ranks.
    pub latency: Time,
    /// How fast one rank can take data in.
    pub bandwidth: Rate,
    /// How fast all of a node's ranks can take data in, together.
    pub total_bandwidth: Option<Rate>,
    /// The size of all of a node's caches. Buffers that fit are not held to `total_bandwidth`.
    pub cache: Option<Bytes>,
    /// The processor time that a message takes at each end.
    pub overhead: Time,
    /// The largest message that is sent without asking the receiver first.
    pub eager_limit: Bytes,
    /// How fast a rank combines the data of a reduction.
    pub reduce: Option<Rate>,
    /// How fast a rank copies data within its own buffers, as some collectives must.
    pub copy: Option<Rate>,
    /// The measured time of one message between two ranks that have the node to themselves.
    pub times: Curve,
    /// The measured time of one message while every core of the node sends and receives one.
    pub full_node_times: Curve,
}

impl Default for Memory {
    fn default() -> Self {
        Self {
            latency: Time(300_000),
            bandwidth: Rate(6e9),
            total_bandwidth: None,
            cache: None,
            overhead: Time::ZERO,
            eager_limit: Bytes(4096),
            reduce: None,
            copy: None,
            times: Curve::default(),
            full_node_times: Curve::default(),
        }
    }
}

/// Regular interruptions of every core by its operating system, each core at its own moments.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Noise {
    /// The time from the start of one interruption to the start of the next.
    pub period: Time,
    /// How long an interruption lasts.
    pub length: Time,
}

impl Noise {
    /// How much later `rank` ends `work` that it wants to begin at `start`.
    pub(crate) fn delay(self, rank: u32, start: Time, work: Time) -> Time {
        // Multiples of the golden ratio spread the ranks' interruptions evenly over the period.
        let offset = (f64::from(rank + 1) * 0.618_033_988_749_895).fract() * self.period.0 as f64;
        let phase = (start.0 % self.period.0 + offset as u64) % self.period.0;
        let rest_of_present = self.length.0.saturating_sub(phase);
        let worked_since_last = phase.saturating_sub(self.length.0);
        let later = (worked_since_last + work.0) / (self.period.0 - self.length.0);
        Time(rest_of_present) + Time(later.saturating_mul(self.length.0))
    }

    /// The mean delay of `work` that `ranks` ranks do in step, so that each waits for the slowest.
    pub(crate) fn delay_in_step(self, ranks: u32, work: Time) -> Time {
        let of_one_rank = work.seconds() / self.period.seconds();
        let of_any_rank = (of_one_rank * f64::from(ranks)).min(1.0);
        self.length.scaled(of_one_rank.max(of_any_rank))
    }
}
