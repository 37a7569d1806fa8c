//! The flow model: a transfer is a fluid that takes its fair share of every link on its path.
//!
//! Shares are worked out again whenever a flow starts or ends, but only for the part of the network
//! that the flow is connected to. A part of more than [`MAX_EXACT_PATHS`] paths would make that
//! quadratic, so there the shares stand for a small fraction of a flow's life, and newcomers take
//! an even share.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::links::{Hop, Link, Path};
use super::sharing::{Crossing, PathFlows, RateSolver, SharedLink, TokenBucket};
use super::transfer::{Load, Notice, Notices, Transfer};
use crate::machine::Machine;
use crate::queue::Queue;
use crate::slab::{NONE, Slab};
use crate::units::Time;

/// The most paths of a connected part whose shares are worked out at every change.
const MAX_EXACT_PATHS: usize = 128;
/// How long a large part's shares stand, as a fraction of the median time that its flows take.
const SETTLED_FRACTION: f64 = 1.0 / 50.0;

/// Something that is due in the flow model at a set time.
enum Event {
    /// The first flow on a path ends, unless the path has changed since it had this version.
    End { path: u32, version: u32 },
    /// A link whose flows changed while its shares stood is due to be shared out.
    Review { link: u32 },
}

/// A transfer, modelled as a steady flow at its share of the links' rates.
struct Flow {
    transfer: Transfer,
    /// The next transfer of the same connection, which starts when this one has left.
    next: u32,
}

/// Every flow that is under way, and the links that they share.
pub(crate) struct FlowModel<'a> {
    machine: &'a Machine,
    now: Time,
    queue: Queue<Event>,
    flows: Slab<Flow>,
    /// The newest transfer of each connection that has any.
    connections: FxHashMap<(u32, u32), u32>,
    /// Every link that has been used.
    links: Vec<SharedLink>,
    index_of_link: FxHashMap<Link, u32>,
    /// Every path that has flows now.
    paths: Slab<PathFlows>,
    index_of_path: FxHashMap<Path, u32>,
    /// The links that are to be shared out before time goes on.
    changed: Vec<u32>,
    sharing: RateSolver,
    /// Room for a route, kept to save allocations.
    hops: Vec<Hop>,
}

impl<'a> FlowModel<'a> {
    pub(crate) fn new(machine: &'a Machine) -> Self {
        Self {
            machine,
            now: Time::ZERO,
            queue: Queue::default(),
            flows: Slab::default(),
            connections: FxHashMap::default(),
            links: Vec::new(),
            index_of_link: FxHashMap::default(),
            paths: Slab::default(),
            index_of_path: FxHashMap::default(),
            changed: Vec::new(),
            sharing: RateSolver::default(),
            hops: Vec::new(),
        }
    }

    /// What has been put on each link.
    pub(crate) fn loads(&self) -> impl Iterator<Item = (Link, Load)> {
        self.links.iter().map(|shared| (shared.link, shared.load))
    }

    /// Starts a transfer, or queues it behind the one that its connection is busy with.
    pub(crate) fn send(&mut self, now: Time, transfer: Transfer, out: &mut Notices) {
        self.now = now;
        let id = self.flows.insert(Flow { transfer, next: NONE });
        match transfer.connection.and_then(|connection| self.connections.insert(connection, id)) {
            Some(earlier) => self.flows[earlier].next = id,
            None => self.start(id, out),
        }
    }

    /// When [`Self::advance`] should next be called.
    pub(crate) fn next_time(&self) -> Option<Time> {
        if self.changed.is_empty() { self.queue.next_time() } else { Some(self.now) }
    }

    /// Ends the flows that are due, or, if there are none, shares out what has changed.
    pub(crate) fn advance(&mut self, now: Time, out: &mut Notices) {
        self.now = now;
        if self.queue.next_time() != Some(now) {
            return self.share_out();
        }
        while self.queue.next_time() == Some(now) {
            match self.queue.pop() {
                Some((_, Event::End { path, version })) if self.paths[path].version == version => {
                    self.end(path, out);
                }
                Some((_, Event::Review { link })) => {
                    self.links[link as usize].has_review = false;
                    self.note_change(link);
                }
                _ => {}
            }
        }
    }

    /// Starts a flow, and the ones behind it for as long as they take no time.
    fn start(&mut self, mut id: u32, out: &mut Notices) {
        while id != NONE {
            let Transfer { path, load, .. } = self.flows[id].transfer;
            if load.occupied == 0 {
                let latency = path.route(self.machine, &mut self.hops);
                id = self.deliver(id, latency, out);
                continue;
            }
            let index = self.open_path(path);
            let size = load.occupied as f64 - self.take_burst(index, path, load.occupied);
            let on_path = &mut self.paths[index];
            for crossing in &on_path.links {
                let link = &mut self.links[crossing.other as usize];
                link.load.add(load, 1);
                link.flows += 1;
            }
            let flows_before = on_path.flows.len();
            on_path.catch_up(self.now);
            on_path.flows.push(Reverse(((on_path.served + size).to_bits(), id)));
            on_path.newest_size = size;
            return self.resized(index, flows_before);
        }
    }

    /// The bytes of a new flow that the token bucket of its first link lets straight out.
    fn take_burst(&mut self, index: u32, path: Path, bytes: u64) -> f64 {
        let burst = match (&self.machine.network, path) {
            (Some(network), Path::Network { .. }) if network.burst.0 > 0 => network.burst.0 as f64,
            _ => return 0.0,
        };
        let first = &mut self.links[self.paths[index].links[0].other as usize];
        if first.flows > 0 {
            return 0.0;
        }
        let refill = (self.now - first.tokens.since).0 as f64 * first.capacity;
        let tokens = (first.tokens.bytes + refill).min(burst);
        let taken = tokens.min(bytes as f64);
        first.tokens = TokenBucket { bytes: tokens - taken, since: self.now };
        taken
    }

    /// The index of a path, which is put on its links if it was idle.
    fn open_path(&mut self, path: Path) -> u32 {
        let index = match self.index_of_path.entry(path) {
            Entry::Occupied(known) => return *known.get(),
            Entry::Vacant(place) => *place.insert(self.paths.recycle()),
        };
        let on_path = &mut self.paths[index];
        on_path.rate = 0.0;
        on_path.served = 0.0;
        on_path.latency = path.route(self.machine, &mut self.hops);
        for &Hop { link, .. } in &self.hops {
            let id = *self.index_of_link.entry(link).or_insert_with(|| {
                let rate = link.rate(self.machine).map_or(f64::MAX, |rate| rate.0);
                self.links.push(SharedLink::new(link, rate / 1e12));
                self.links.len() as u32 - 1
            });
            let shared = &mut self.links[id as usize];
            shared.paths.push(Crossing { other: index, position: on_path.links.len() as u32 });
            on_path.links.push(Crossing { other: id, position: shared.paths.len() as u32 - 1 });
        }
        index
    }

    /// Takes a path that has no flows left off its links.
    fn close_path(&mut self, index: u32, path: Path) {
        while let Some(Crossing { other: link, position }) = self.paths[index].links.pop() {
            let on_link = &mut self.links[link as usize].paths;
            on_link.swap_remove(position as usize);
            if let Some(moved) = on_link.get(position as usize) {
                self.paths[moved.other].links[moved.position as usize].position = position;
            }
        }
        self.index_of_path.remove(&path);
        self.paths.remove(index);
    }

    /// Reports a flow that has left, and returns the one behind it.
    fn deliver(&mut self, id: u32, latency: Time, out: &mut Notices) -> u32 {
        let Flow { transfer, next } = self.flows[id];
        self.flows.remove(id);
        if transfer.tell_sent {
            out.push((self.now, Notice::Sent(transfer.token)));
        }
        out.push((self.now + latency, Notice::Arrived(transfer.token)));
        if next == NONE
            && let Some(connection) = transfer.connection
        {
            self.connections.remove(&connection);
        }
        next
    }

    /// Ends the first flow on a path.
    fn end(&mut self, index: u32, out: &mut Notices) {
        let on_path = &mut self.paths[index];
        on_path.catch_up(self.now);
        let Some(Reverse((_, id))) = on_path.flows.pop() else { return };
        for crossing in &on_path.links {
            let link = &mut self.links[crossing.other as usize];
            link.flows -= 1;
            link.tokens.since = self.now;
        }
        let latency = on_path.latency;
        let left = on_path.flows.len();
        self.resized(index, left + 1);
        if left == 0 {
            self.close_path(index, self.flows[id].transfer.path);
        }
        let next = self.deliver(id, latency, out);
        self.start(next, out);
    }

    /// Deals with a change in the number of a path's flows, which was `before`.
    fn resized(&mut self, index: u32, before: usize) {
        let on_path = &mut self.paths[index];
        on_path.version = on_path.version.wrapping_add(1);
        let links = || on_path.links.iter().map(|crossing| &self.links[crossing.other as usize]);
        let settled_until = links().map(|link| link.settled_until).max().unwrap_or_default();
        let settled = settled_until > self.now;
        if !on_path.flows.is_empty() {
            // Until the next sharing out, a path keeps its total and a new one takes an even share.
            on_path.rate *= before as f64 / on_path.flows.len() as f64;
            if on_path.rate == 0.0 && (settled || on_path.newest_size == 0.0) {
                let shares = links().map(|link| link.capacity / f64::from(link.flows));
                on_path.rate = shares.fold(f64::MAX, f64::min);
            }
            self.foresee_end(index);
        }
        for position in 0..self.paths[index].links.len() {
            let link = self.paths[index].links[position].other;
            if !settled {
                self.note_change(link);
            } else if !self.links[link as usize].has_review {
                self.links[link as usize].has_review = true;
                self.queue.push(settled_until, Event::Review { link });
            }
        }
    }

    fn note_change(&mut self, link: u32) {
        let shared = &mut self.links[link as usize];
        if !shared.changed {
            shared.changed = true;
            self.changed.push(link);
        }
    }

    /// Schedules the end of a path's first flow, at the rate that it has now.
    fn foresee_end(&mut self, index: u32) {
        let on_path = &self.paths[index];
        if let Some(&Reverse((target, _))) = on_path.flows.peek()
            && on_path.rate > 0.0
        {
            let wait = Time::from_picos((f64::from_bits(target) - on_path.served) / on_path.rate);
            self.queue.push(self.now + wait, Event::End { path: index, version: on_path.version });
        }
    }

    /// Gives new rates to every part of the network that holds a changed link.
    fn share_out(&mut self) {
        let mut sharing = std::mem::take(&mut self.sharing);
        while let Some(start) = self.changed.pop() {
            let link = &mut self.links[start as usize];
            let still_changed = std::mem::take(&mut link.changed);
            if !still_changed || link.flows == 0 {
                continue;
            }
            sharing.share(start, &mut self.links, &mut self.paths);
            // Flows that end together then do so in the order in which they lie in memory.
            sharing.rates.sort_unstable_by_key(|&(index, _)| index);
            for &(index, rate) in &sharing.rates {
                self.set_rate(index, rate);
            }
            if sharing.rates.len() > MAX_EXACT_PATHS {
                self.settle(&sharing);
            }
        }
        self.sharing = sharing;
    }

    fn set_rate(&mut self, index: u32, rate: f64) {
        let on_path = &mut self.paths[index];
        if (rate - on_path.rate).abs() > rate * 1e-9 {
            on_path.catch_up(self.now);
            on_path.rate = rate;
            on_path.version = on_path.version.wrapping_add(1);
            self.foresee_end(index);
        }
    }

    /// Lets the shares of the part that was just shared out stand for a while.
    fn settle(&mut self, sharing: &RateSolver) {
        let life = |&(index, rate): &(u32, f64)| self.paths[index].newest_size / rate;
        let mut lives: Vec<_> = sharing.rates.iter().map(life).collect();
        let (_, &mut median, _) =
            lives.select_nth_unstable_by(sharing.rates.len() / 2, f64::total_cmp);
        let until = self.now + Time::from_picos(median * SETTLED_FRACTION);
        for &link in &sharing.links {
            self.links[link as usize].settled_until = until;
        }
    }
}
