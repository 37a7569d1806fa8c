//! What one message, or one pass over a buffer, costs when nothing else is in its way.

use crate::machine::{Machine, Memory, Network};
use crate::net::{Load, Path};
use crate::placement::Layout;
use crate::units::{Rate, Time};

/// What a rank's neighbours on its node are taken to be doing while it communicates.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Crowding {
    /// The bytes of buffers that each of them goes through.
    pub(crate) working_set: f32,
    /// The share of them that move data at one time.
    pub(crate) active: f32,
}

impl Crowding {
    /// Every rank moves data, with buffers of `working_set` bytes.
    pub(crate) fn all(working_set: u64) -> Self {
        Self { working_set: working_set as f32, active: 1.0 }
    }

    /// The ranks pass data through a tree, where most of them wait at any time.
    pub(crate) fn tree(working_set: u64) -> Self {
        Self { working_set: working_set as f32, active: 0.5 }
    }

    /// Every rank sends and receives one message of `bytes`.
    pub(crate) fn exchange(bytes: u64) -> Self {
        Self::all(bytes.saturating_mul(2))
    }
}

/// The costs of a job's messages on a machine.
pub(crate) struct Costs<'a> {
    pub(crate) machine: &'a Machine,
    pub(crate) layout: Layout<'a>,
}

impl<'a> Costs<'a> {
    pub(crate) fn node_of(&self, rank: u32) -> u32 {
        self.layout.node_of[rank as usize]
    }

    /// The network, if it lies between these ranks.
    pub(crate) fn network_between(&self, a: u32, b: u32) -> Option<&'a Network> {
        if self.node_of(a) == self.node_of(b) { None } else { self.machine.network.as_ref() }
    }

    /// The way that a message takes. A node's ranks use its ports in turn.
    pub(crate) fn path(&self, from_rank: u32, to_rank: u32) -> Path {
        let from = self.node_of(from_rank);
        let to = self.node_of(to_rank);
        match self.network_between(from_rank, to_rank) {
            Some(network) => {
                let port = network.ports.map_or(0, |ports| (from_rank + to) % ports);
                Path::Network { from, to, port: port as u8 }
            }
            None => Path::Memory { node: to, to_rank },
        }
    }

    /// The processor time that a message between these ranks takes at each end.
    pub(crate) fn overhead(&self, a: u32, b: u32) -> Time {
        self.network_between(a, b).map_or(self.machine.memory.overhead, |network| network.overhead)
    }

    /// Whether a message is small enough to be sent without asking the receiver first.
    pub(crate) fn is_eager(&self, from: u32, to: u32, bytes: u64) -> bool {
        match self.network_between(from, to) {
            Some(network) => bytes <= network.eager_limit(),
            None => bytes <= self.machine.memory.eager_limit.0,
        }
    }

    /// The sender's time for a message's bytes, which it spends while they are on their way.
    pub(crate) fn copying(&self, from: u32, to: u32, bytes: u64) -> Time {
        match self.network_between(from, to) {
            Some(Network { copy: Some(rate), copy_threshold, .. }) => {
                rate.time(bytes.saturating_sub(copy_threshold.0))
            }
            _ => Time::ZERO,
        }
    }

    /// What a message's data puts on the links of its path.
    pub(crate) fn load(&self, from: u32, to: u32, bytes: u64, crowding: Crowding) -> Load {
        match self.network_between(from, to) {
            Some(network) => network.load(bytes),
            None => Load { carried: bytes, occupied: self.memory_load(to, bytes, crowding) },
        }
    }

    /// How much later a message is received than its overheads, latency and load explain.
    pub(crate) fn unexplained_delay(&self, from: u32, to: u32, bytes: u64) -> Time {
        let Some(network) = self.network_between(from, to) else { return Time::ZERO };
        network.times.at(bytes).map_or(Time::ZERO, |measured| measured - network.lone_time(bytes))
    }

    /// The time that `rank` takes to go through `bytes` of its own buffers at `rate`.
    pub(crate) fn pass(
        &self,
        rank: u32,
        bytes: u64,
        rate: Option<Rate>,
        crowding: Crowding,
    ) -> Time {
        rate.map_or(Time::ZERO, |rate| rate.time(bytes).max(self.miss_time(rank, bytes, crowding)))
    }

    /// How long a message within a node keeps its receiver busy, as bytes at its usual rate.
    fn memory_load(&self, to: u32, bytes: u64, crowding: Crowding) -> u64 {
        let memory = &self.machine.memory;
        if memory.cache.is_none()
            && memory.times.0.is_empty()
            && memory.full_node_times.0.is_empty()
        {
            return bytes;
        }
        let fixed = memory.fixed_time(bytes);
        let alone = memory.times.at(bytes).unwrap_or(fixed + memory.bandwidth.time(bytes));
        let on_full_node = memory.full_node_times.at(bytes).unwrap_or(alone);
        let fullness = self.layout.fullness(self.node_of(to)) * f64::from(crowding.active);
        let in_cache = alone.scaled(1.0 - fullness) + on_full_node.scaled(fullness);
        let busy = (in_cache - fixed).max(self.miss_time(to, bytes, crowding));
        (busy.seconds() * memory.bandwidth.0).round() as u64
    }

    /// The time for those of `bytes` that are in no cache, at `rank`'s share of its node's memory.
    fn miss_time(&self, rank: u32, bytes: u64, crowding: Crowding) -> Time {
        let Memory { cache: Some(cache), total_bandwidth: Some(total), .. } = self.machine.memory
        else {
            return Time::ZERO;
        };
        let ranks = f64::from(self.layout.ranks_on[self.node_of(rank) as usize]);
        let fits = cache.0 as f64 / (ranks * f64::from(crowding.working_set)).max(1.0);
        // A cache that is too small for a loop over buffers evicts most lines before their reuse,
        // so hits fall off faster than the share that fits.
        let missed = (1.0 - fits * fits).max(0.0);
        let sharers = (ranks * f64::from(crowding.active)).max(1.0);
        total.time(bytes).scaled(missed * sharers)
    }
}

/// The time for a sender to ask and a receiver to answer. Each reads one note and writes one.
pub(crate) fn handshake(latency: Time, overhead: Time) -> Time {
    latency.scaled(2.0) + overhead.scaled(4.0)
}

impl Memory {
    /// The time of a message within a node, apart from its bytes.
    fn fixed_time(&self, bytes: u64) -> Time {
        let eager = self.latency + self.overhead + self.overhead;
        if bytes <= self.eager_limit.0 {
            return eager;
        }
        eager + handshake(self.latency, self.overhead)
    }
}

impl Network {
    /// What a message of `bytes` puts on each link.
    pub(crate) fn load(&self, bytes: u64) -> Load {
        let carried = self.wire_bytes(bytes);
        let gap = self.message_rate.map_or(0, |rate| (self.bandwidth.0 / rate) as u64);
        Load { carried, occupied: carried.saturating_add(gap) }
    }

    /// The time of one message on an idle network, by every key but `times`.
    fn lone_time(&self, bytes: u64) -> Time {
        let on_wire = self.bandwidth.time(self.load(bytes).occupied.saturating_sub(self.burst.0));
        let eager = self.latency + self.overhead + self.overhead + on_wire;
        if bytes <= self.eager_limit() {
            return eager;
        }
        eager + handshake(self.latency, self.overhead)
    }
}
