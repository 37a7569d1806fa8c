//! Max-min fair sharing of links: no flow can go faster without slowing one that is no faster.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use smallvec::SmallVec;

use super::Link;
use crate::Time;
use crate::slab::Slab;

/// Short lists lie in place, because sharing out spends its time on cache misses.
type Crossings = SmallVec<[(u32, u32); 6]>;

/// A link in use. Rates are in bytes a picosecond.
pub(super) struct Wire {
    pub(super) link: Link,
    pub(super) capacity: f64,
    pub(super) carried: u64,
    /// The bundles on it, each with this wire's position in the bundle's own list.
    pub(super) bundles: Crossings,
    pub(super) flows: u32,
    /// Until when a change here is not worth sharing out again.
    pub(super) settled_until: Time,
    /// Whether it is on the list to be shared out now, or has a date for that.
    pub(super) changed: bool,
    pub(super) dated: bool,
    /// The token bucket: its bytes when the wire last fell idle, and when that was.
    pub(super) tokens: (f64, Time),
    round: u64,
    spare: f64,
    unfixed: u32,
}

impl Wire {
    pub(super) fn new(link: Link, capacity: f64) -> Self {
        Self {
            link,
            capacity,
            carried: 0,
            bundles: Crossings::new(),
            flows: 0,
            settled_until: Time::ZERO,
            changed: false,
            dated: false,
            tokens: (f64::INFINITY, Time::ZERO),
            round: 0,
            spare: 0.0,
            unfixed: 0,
        }
    }
}

/// The flows on one path. They all move at one rate, so they are shared out as one.
#[derive(Default)]
pub(super) struct Bundle {
    /// Its wires, each with this bundle's position in the wire's own list.
    pub(super) wires: Crossings,
    /// Each flow, by the bits of the value of `served` at which it ends.
    pub(super) flows: BinaryHeap<Reverse<(u64, u32)>>,
    pub(super) latency: Time,
    /// The rate of each flow.
    pub(super) rate: f64,
    /// The bytes that a flow would have moved by `updated`, had it been there from the start.
    pub(super) served: f64,
    pub(super) updated: Time,
    /// The size of the newest flow.
    pub(super) size: f64,
    /// Counts changes, so that an end that was foreseen before one can be ignored.
    pub(super) version: u32,
    round: u64,
}

/// Shares out one connected part of the network at a time.
#[derive(Default)]
pub(super) struct Sharing {
    /// Marks what this round has reached (`round`) and what it has fixed (`round + 1`).
    round: u64,
    /// The part's wires.
    pub(super) wires: Vec<u32>,
    /// The part's bundles, with the fair rate of each flow.
    pub(super) rates: Vec<(u32, f64)>,
    tightest: BinaryHeap<Reverse<(u64, u32)>>,
}

impl Sharing {
    /// Finds the part that holds wire `start`, and its rates.
    pub(super) fn share(&mut self, start: u32, wires: &mut [Wire], bundles: &mut Slab<Bundle>) {
        self.reach(start, wires, bundles);
        self.rates.clear();
        let share = |wire: &Wire| wire.spare.max(wire.capacity * 1e-12) / f64::from(wire.unfixed);
        // The bits of positive floats sort as the floats do.
        self.tightest.extend(
            self.wires.iter().map(|&id| Reverse((share(&wires[id as usize]).to_bits(), id))),
        );
        while let Some(Reverse((noted, id))) = self.tightest.pop() {
            let wire = &wires[id as usize];
            if wire.unfixed == 0 {
                continue;
            }
            let rate = share(wire);
            if rate > f64::from_bits(noted) * (1.0 + 1e-9) {
                self.tightest.push(Reverse((rate.to_bits(), id)));
                continue;
            }
            for index in 0..wire.bundles.len() {
                let member = wires[id as usize].bundles[index].0;
                let bundle = &mut bundles[member];
                if std::mem::replace(&mut bundle.round, self.round + 1) == self.round {
                    self.rates.push((member, rate));
                    for &(crossed, _) in &bundle.wires {
                        wires[crossed as usize].spare -= rate * bundle.flows.len() as f64;
                        wires[crossed as usize].unfixed -= bundle.flows.len() as u32;
                    }
                }
            }
        }
    }

    fn reach(&mut self, start: u32, wires: &mut [Wire], bundles: &mut Slab<Bundle>) {
        self.round += 2;
        self.wires.clear();
        self.wires.push(start);
        wires[start as usize].round = self.round;
        let mut next = 0;
        while let Some(&id) = self.wires.get(next) {
            next += 1;
            let wire = &mut wires[id as usize];
            (wire.spare, wire.unfixed, wire.changed) = (wire.capacity, wire.flows, false);
            for index in 0..wire.bundles.len() {
                let bundle = &mut bundles[wires[id as usize].bundles[index].0];
                if std::mem::replace(&mut bundle.round, self.round) != self.round {
                    for &(other, _) in &bundle.wires {
                        if std::mem::replace(&mut wires[other as usize].round, self.round)
                            != self.round
                        {
                            self.wires.push(other);
                        }
                    }
                }
            }
        }
    }
}
