//! The flow model: a transfer is a fluid that takes its fair share of every link on its path.
//!
//! Shares are worked out again whenever a flow starts or ends, but only for the part of the network
//! that the flow is connected to. A part of more than [`EXACT`] paths would make that quadratic, so
//! there the shares stand for a small fraction of a flow's life, and newcomers take an even share.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::links::Hop;
use super::sharing::{Bundle, Sharing, Wire};
use super::{Link, Notice, Notices, Path, Transfer};
use crate::queue::Queue;
use crate::slab::{NONE, Slab};
use crate::{Machine, Time};

const EXACT: usize = 128;
/// How long a large part's shares stand, as a fraction of the median time that its flows take.
const SETTLED: f64 = 1.0 / 50.0;

enum Event {
    End { bundle: u32, version: u32 },
    Review { wire: u32 },
}

struct Flow {
    transfer: Transfer,
    /// The next transfer of the same connection, which starts when this one has left.
    next: u32,
}

pub(crate) struct Flows<'a> {
    machine: &'a Machine,
    now: Time,
    queue: Queue<Event>,
    flows: Slab<Flow>,
    /// The newest transfer of each connection that has any.
    connections: FxHashMap<(u32, u32), u32>,
    wires: Vec<Wire>,
    wire_of: FxHashMap<Link, u32>,
    bundles: Slab<Bundle>,
    bundle_of: FxHashMap<Path, u32>,
    changed: Vec<u32>,
    sharing: Sharing,
    hops: Vec<Hop>,
}

impl<'a> Flows<'a> {
    pub(crate) fn new(machine: &'a Machine) -> Self {
        Self {
            machine,
            now: Time::ZERO,
            queue: Queue::default(),
            flows: Slab::default(),
            connections: FxHashMap::default(),
            wires: Vec::new(),
            wire_of: FxHashMap::default(),
            bundles: Slab::default(),
            bundle_of: FxHashMap::default(),
            changed: Vec::new(),
            sharing: Sharing::default(),
            hops: Vec::new(),
        }
    }

    /// The bytes that each link has carried.
    pub(crate) fn loads(&self) -> impl Iterator<Item = (Link, u64)> {
        self.wires.iter().map(|wire| (wire.link, wire.carried))
    }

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
                Some((_, Event::End { bundle, version }))
                    if self.bundles[bundle].version == version =>
                {
                    self.end(bundle, out);
                }
                Some((_, Event::Review { wire })) => {
                    self.wires[wire as usize].dated = false;
                    self.note_change(wire);
                }
                _ => {}
            }
        }
    }

    /// Starts a flow, and the ones behind it for as long as they take no time.
    fn start(&mut self, mut id: u32, out: &mut Notices) {
        while id != NONE {
            let Transfer { path, mut bytes, .. } = self.flows[id].transfer;
            let network =
                self.machine.network.as_ref().filter(|_| matches!(path, Path::Network { .. }));
            bytes = network.map_or(bytes, |network| network.wire_bytes(bytes));
            if bytes == 0 {
                let latency = path.route(self.machine, &mut self.hops);
                id = self.deliver(id, latency, out);
                continue;
            }
            let index = self.bundle(path);
            let size = bytes as f64 - self.burst(index, network.map_or(0, |n| n.burst.0), bytes);
            let bundle = &mut self.bundles[index];
            for &(wire, _) in &bundle.wires {
                let wire = &mut self.wires[wire as usize];
                wire.carried = wire.carried.saturating_add(bytes);
                wire.flows += 1;
            }
            bundle.catch_up(self.now);
            bundle.flows.push(Reverse(((bundle.served + size).to_bits(), id)));
            bundle.size = size;
            return self.resized(index, self.bundles[index].flows.len() - 1);
        }
    }

    /// The bytes of a new flow that the token bucket of the bundle's first link lets straight out.
    fn burst(&mut self, bundle: u32, burst: u64, bytes: u64) -> f64 {
        let first = &mut self.wires[self.bundles[bundle].wires[0].0 as usize];
        if burst == 0 || first.flows > 0 {
            return 0.0;
        }
        let (left, since) = first.tokens;
        let tokens = (left + (self.now - since).0 as f64 * first.capacity).min(burst as f64);
        let taken = tokens.min(bytes as f64);
        first.tokens = (tokens - taken, self.now);
        taken
    }

    /// The bundle of a path, which is made if the path is idle.
    fn bundle(&mut self, path: Path) -> u32 {
        let index = match self.bundle_of.entry(path) {
            Entry::Occupied(known) => return *known.get(),
            Entry::Vacant(place) => *place.insert(self.bundles.recycle()),
        };
        let bundle = &mut self.bundles[index];
        (bundle.rate, bundle.served) = (0.0, 0.0);
        bundle.latency = path.route(self.machine, &mut self.hops);
        for &(link, _) in &self.hops {
            let id = *self.wire_of.entry(link).or_insert_with(|| {
                let rate = link.rate(self.machine).map_or(f64::MAX, |rate| rate.0);
                self.wires.push(Wire::new(link, rate / 1e12));
                self.wires.len() as u32 - 1
            });
            let wire = &mut self.wires[id as usize];
            wire.bundles.push((index, bundle.wires.len() as u32));
            bundle.wires.push((id, wire.bundles.len() as u32 - 1));
        }
        index
    }

    /// Reports a flow that has left, and returns the one behind it.
    fn deliver(&mut self, id: u32, latency: Time, out: &mut Notices) -> u32 {
        let Flow { transfer, next } = self.flows[id];
        self.flows.remove(id);
        if transfer.tell_sent {
            out.push((self.now, Notice::Sent(transfer.token)));
        }
        out.push((self.now + latency, Notice::Arrived(transfer.token)));
        if let Some(connection) = transfer.connection.filter(|_| next == NONE) {
            self.connections.remove(&connection);
        }
        next
    }

    /// Ends a bundle's first flow.
    fn end(&mut self, index: u32, out: &mut Notices) {
        let bundle = &mut self.bundles[index];
        bundle.catch_up(self.now);
        let Some(Reverse((_, id))) = bundle.flows.pop() else { return };
        for &(wire, _) in &bundle.wires {
            let wire = &mut self.wires[wire as usize];
            wire.flows -= 1;
            wire.tokens.1 = self.now;
        }
        let (latency, left) = (bundle.latency, bundle.flows.len());
        self.resized(index, left + 1);
        if left == 0 {
            self.dissolve(index, self.flows[id].transfer.path);
        }
        let next = self.deliver(id, latency, out);
        self.start(next, out);
    }

    fn dissolve(&mut self, index: u32, path: Path) {
        while let Some((wire, position)) = self.bundles[index].wires.pop() {
            let members = &mut self.wires[wire as usize].bundles;
            members.swap_remove(position as usize);
            if let Some(&(moved, at)) = members.get(position as usize) {
                self.bundles[moved].wires[at as usize].1 = position;
            }
        }
        self.bundle_of.remove(&path);
        self.bundles.remove(index);
    }

    /// Deals with a change in the number of a bundle's flows, which was `before`.
    fn resized(&mut self, index: u32, before: usize) {
        let bundle = &mut self.bundles[index];
        bundle.version = bundle.version.wrapping_add(1);
        let wires = || bundle.wires.iter().map(|&(wire, _)| &self.wires[wire as usize]);
        let settled_until = wires().map(|wire| wire.settled_until).max().unwrap_or_default();
        let settled = settled_until > self.now;
        if !bundle.flows.is_empty() {
            // Until the next sharing out, a bundle keeps its total and a new one takes an even share.
            bundle.rate *= before as f64 / bundle.flows.len() as f64;
            if bundle.rate == 0.0 && (settled || bundle.size == 0.0) {
                let shares = wires().map(|wire| wire.capacity / f64::from(wire.flows));
                bundle.rate = shares.fold(f64::MAX, f64::min);
            }
            self.foresee_end(index);
        }
        for position in 0..self.bundles[index].wires.len() {
            let wire = self.bundles[index].wires[position].0;
            if !settled {
                self.note_change(wire);
            } else if !std::mem::replace(&mut self.wires[wire as usize].dated, true) {
                self.queue.push(settled_until, Event::Review { wire });
            }
        }
    }

    fn note_change(&mut self, wire: u32) {
        if !std::mem::replace(&mut self.wires[wire as usize].changed, true) {
            self.changed.push(wire);
        }
    }

    fn foresee_end(&mut self, index: u32) {
        let bundle = &self.bundles[index];
        if let Some(&Reverse((target, _))) = bundle.flows.peek().filter(|_| bundle.rate > 0.0) {
            let wait = Time::from_picos((f64::from_bits(target) - bundle.served) / bundle.rate);
            self.queue.push(self.now + wait, Event::End { bundle: index, version: bundle.version });
        }
    }

    fn share_out(&mut self) {
        let mut sharing = std::mem::take(&mut self.sharing);
        while let Some(start) = self.changed.pop() {
            let wire = &mut self.wires[start as usize];
            if !std::mem::take(&mut wire.changed) || wire.flows == 0 {
                continue;
            }
            sharing.share(start, &mut self.wires, &mut self.bundles);
            // Flows that end together then do so in the order in which they lie in memory.
            sharing.rates.sort_unstable_by_key(|&(index, _)| index);
            for &(index, rate) in &sharing.rates {
                let bundle = &mut self.bundles[index];
                if (rate - bundle.rate).abs() > rate * 1e-9 {
                    bundle.catch_up(self.now);
                    (bundle.rate, bundle.version) = (rate, bundle.version.wrapping_add(1));
                    self.foresee_end(index);
                }
            }
            if sharing.rates.len() > EXACT {
                let life = |&(index, rate): &(u32, f64)| self.bundles[index].size / rate;
                let mut lives: Vec<_> = sharing.rates.iter().map(life).collect();
                let median =
                    *lives.select_nth_unstable_by(sharing.rates.len() / 2, f64::total_cmp).1;
                let until = self.now + Time::from_picos(median * SETTLED);
                sharing
                    .wires
                    .iter()
                    .for_each(|&wire| self.wires[wire as usize].settled_until = until);
            }
        }
        self.sharing = sharing;
    }
}

impl Bundle {
    fn catch_up(&mut self, now: Time) {
        self.served += self.rate * (now - self.updated).0 as f64;
        self.updated = now;
    }
}
