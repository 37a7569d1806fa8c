//! Max-min fair sharing of links: no flow can go faster without slowing one that is no faster.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use smallvec::SmallVec;

use super::links::Link;
use super::transfer::Load;
use crate::slab::Slab;
use crate::units::Time;

/// Says that a path crosses a link. The path and the link each have one in their list.
#[derive(Clone, Copy)]
pub(super) struct Crossing {
    /// The index of the link in a path's list, and of the path in a link's.
    pub(super) other: u32,
    /// Where the twin of this entry lies in the other's list.
    pub(super) position: u32,
}

/// Short lists lie in place, because sharing out spends its time on cache misses.
type Crossings = SmallVec<[Crossing; 6]>;

/// What a link's token bucket held when the link last fell idle.
pub(super) struct TokenBucket {
    pub(super) bytes: f64,
    pub(super) since: Time,
}

/// A link that flows have used. Rates are in bytes a picosecond.
pub(super) struct SharedLink {
    pub(super) link: Link,
    pub(super) capacity: f64,
    /// All that has been put on it.
    pub(super) load: Load,
    /// The paths that cross it now.
    pub(super) paths: Crossings,
    /// How many flows those paths have.
    pub(super) flows: u32,
    /// Until when a change here is not worth sharing out again.
    pub(super) settled_until: Time,
    /// Whether it is on the list to be shared out now.
    pub(super) changed: bool,
    /// Whether an event will put it on that list.
    pub(super) has_review: bool,
    pub(super) tokens: TokenBucket,
    /// The last round of sharing that reached it.
    round: u64,
    /// In that round, the capacity that is not yet given out.
    spare: f64,
    /// In that round, how many of its flows have no rate yet.
    unfixed: u32,
}

impl SharedLink {
    pub(super) fn new(link: Link, capacity: f64) -> Self {
        Self {
            link,
            capacity,
            load: Load::default(),
            paths: Crossings::new(),
            flows: 0,
            settled_until: Time::ZERO,
            changed: false,
            has_review: false,
            tokens: TokenBucket { bytes: f64::INFINITY, since: Time::ZERO },
            round: 0,
            spare: 0.0,
            unfixed: 0,
        }
    }

    /// What each flow that has no rate yet would get here.
    fn even_share(&self) -> f64 {
        self.spare.max(self.capacity * 1e-12) / f64::from(self.unfixed)
    }
}

/// The flows on one path. They all move at one rate, so they are shared out as one.
#[derive(Default)]
pub(super) struct PathFlows {
    /// The links that the path crosses.
    pub(super) links: Crossings,
    /// Each flow, by the bits of the value of `served` at which it ends.
    pub(super) flows: BinaryHeap<Reverse<(u64, u32)>>,
    pub(super) latency: Time,
    /// The rate of each flow, in bytes a picosecond.
    pub(super) rate: f64,
    /// The bytes that a flow would have moved by `updated`, had it been there from the start.
    pub(super) served: f64,
    updated: Time,
    /// The size of the flow that started last.
    pub(super) newest_size: f64,
    /// Counts changes, so that an end that was foreseen before one can be ignored.
    pub(super) version: u32,
    /// The last round of sharing that reached it, plus one once that has fixed its rate.
    round: u64,
}

impl PathFlows {
    /// Adds what the flows have moved since the last change.
    pub(super) fn catch_up(&mut self, now: Time) {
        self.served += self.rate * (now - self.updated).0 as f64;
        self.updated = now;
    }
}

/// Divides the links' rates among the flows, for one connected part of the network at a time.
#[derive(Default)]
pub(super) struct RateSolver {
    /// Marks what this round has reached (`round`) and what it has fixed (`round + 1`).
    round: u64,
    /// The part's links.
    pub(super) links: Vec<u32>,
    /// The part's paths, with the fair rate of each flow.
    pub(super) rates: Vec<(u32, f64)>,
    /// Links by the bits of their even share, which sort as positive floats do.
    tightest: BinaryHeap<Reverse<(u64, u32)>>,
}

impl RateSolver {
    /// Finds the part that holds link `start`, and its rates.
    pub(super) fn share(
        &mut self,
        start: u32,
        links: &mut [SharedLink],
        paths: &mut Slab<PathFlows>,
    ) {
        self.find_part(start, links, paths);
        self.rates.clear();
        let by_share = |&id: &u32| Reverse((links[id as usize].even_share().to_bits(), id));
        self.tightest.extend(self.links.iter().map(by_share));
        while let Some(Reverse((noted, id))) = self.tightest.pop() {
            let link = &links[id as usize];
            if link.unfixed == 0 {
                continue;
            }
            let rate = link.even_share();
            if rate > f64::from_bits(noted) * (1.0 + 1e-9) {
                self.tightest.push(Reverse((rate.to_bits(), id)));
                continue;
            }
            for index in 0..link.paths.len() {
                let path = links[id as usize].paths[index].other;
                let on_path = &mut paths[path];
                if on_path.round != self.round {
                    continue;
                }
                on_path.round += 1;
                self.rates.push((path, rate));
                for crossing in &on_path.links {
                    let crossed = &mut links[crossing.other as usize];
                    crossed.spare -= rate * on_path.flows.len() as f64;
                    crossed.unfixed -= on_path.flows.len() as u32;
                }
            }
        }
    }

    /// Lists the links that paths connect to link `start`, and makes all their capacity spare.
    fn find_part(&mut self, start: u32, links: &mut [SharedLink], paths: &mut Slab<PathFlows>) {
        self.round += 2;
        self.links.clear();
        self.links.push(start);
        links[start as usize].round = self.round;
        let mut next = 0;
        while let Some(&id) = self.links.get(next) {
            next += 1;
            let link = &mut links[id as usize];
            link.spare = link.capacity;
            link.unfixed = link.flows;
            link.changed = false;
            for index in 0..link.paths.len() {
                let on_path = &mut paths[links[id as usize].paths[index].other];
                if on_path.round == self.round {
                    continue;
                }
                on_path.round = self.round;
                for crossing in &on_path.links {
                    let crossed = &mut links[crossing.other as usize];
                    if crossed.round != self.round {
                        crossed.round = self.round;
                        self.links.push(crossing.other);
                    }
                }
            }
        }
    }
}
