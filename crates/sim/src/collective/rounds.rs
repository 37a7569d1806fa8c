//! Times the collectives in which every member sends a block for every other, round by round.
//!
//! Such a collective has millions of messages on thousands of ranks, but those of one round are all
//! alike and start together. So a round lasts as long as its busiest link or its busiest rank
//! needs, and no message has to be kept. The costs and the routes are those of single messages.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::communicator::Communicator;
use super::step_writer::{ExchangeRounds, Partners};
use crate::cost::{Costs, Crowding, handshake};
use crate::net::{Link, Load, Path};
use crate::units::Time;

/// About the most messages that are routed for one collective. Beyond it, evenly spaced rounds
/// stand for those between them, which differ only by a shift of the partners.
const MAX_ROUTED: usize = 1 << 21;
/// The fewest rounds that are routed, however many messages they have.
const MIN_ROUNDS: usize = 8;
/// The most loads of links that remembered collectives may hold, at 32 bytes each.
const MAX_REMEMBERED: usize = 1 << 21;

/// How long one collective takes, and what it puts on each link.
#[derive(Default)]
struct Timing {
    duration: Time,
    loads: FxHashMap<Link, Load>,
    /// How often the program has made this collective.
    uses: u64,
}

/// Times collectives by rounds, and remembers them, since programs repeat theirs.
#[derive(Default)]
pub(crate) struct RoundModel {
    /// By the communicator's number, the rounds, and the bits of the ranks' working set.
    remembered: FxHashMap<(u32, ExchangeRounds, u32), Timing>,
    remembered_loads: usize,
    /// What the collectives that are no longer remembered put on each link.
    earlier_loads: FxHashMap<Link, Load>,
}

impl RoundModel {
    /// How long `exchange` takes among the members of communicator number `comm`.
    pub(crate) fn duration(
        &mut self,
        costs: &Costs<'_>,
        comm: u32,
        communicator: &Communicator<'_>,
        exchange: ExchangeRounds,
        crowding: Crowding,
    ) -> Time {
        if self.remembered_loads > MAX_REMEMBERED {
            self.forget();
        }
        let key = (comm, exchange, crowding.working_set.to_bits());
        let timing = self.remembered.entry(key).or_insert_with(|| {
            let timing = RoundTimer::new(costs, communicator, exchange, crowding).time();
            self.remembered_loads += timing.loads.len();
            timing
        });
        timing.uses += 1;
        timing.duration
    }

    /// What all the collectives put on each link.
    pub(crate) fn into_loads(mut self) -> FxHashMap<Link, Load> {
        self.forget();
        self.earlier_loads
    }

    fn forget(&mut self) {
        for (_, timing) in self.remembered.drain() {
            for (link, load) in timing.loads {
                self.earlier_loads.entry(link).or_default().add(load, timing.uses);
            }
        }
        self.remembered_loads = 0;
    }
}

/// The messages of one round that take the same path.
struct PathMessages {
    /// The sender and the receiver of one of them.
    from: u32,
    to: u32,
    count: u64,
}

/// What the messages of one round take.
#[derive(Default)]
struct RoundTimes {
    /// The time of the busiest link, or of the busiest rank's processor.
    busiest: Time,
    /// The longest time that a message takes besides its bytes.
    longest_delay: Time,
    /// The longest whole time of a message that waits for its receiver.
    longest_handshake: Time,
    /// The sum of the times that the messages would take, each alone.
    one_after_another: Time,
}

/// Works out the [`Timing`] of one collective.
struct RoundTimer<'a> {
    costs: &'a Costs<'a>,
    members: &'a [u32],
    exchange: ExchangeRounds,
    crowding: Crowding,
    /// How many ranks the members' nodes hold for each member. The others are taken to make the
    /// same collective at the same time, as the rows of a grid do, and to need as much of each link.
    sharers: f64,
    loads: FxHashMap<Link, Load>,
}

impl<'a> RoundTimer<'a> {
    fn new(
        costs: &'a Costs<'a>,
        communicator: &'a Communicator<'a>,
        exchange: ExchangeRounds,
        crowding: Crowding,
    ) -> Self {
        let ranks_on = |ranks: &Vec<u32>| costs.layout.ranks_on[costs.node_of(ranks[0]) as usize];
        let on_their_nodes: u32 = communicator.by_node.iter().map(ranks_on).sum();
        let sharers = f64::from(on_their_nodes) / communicator.size() as f64;
        let members = communicator.members;
        Self { costs, members, exchange, crowding, sharers, loads: FxHashMap::default() }
    }

    fn time(mut self) -> Timing {
        let duration = match self.exchange.partners {
            Partners::Batches(batch) => self.batches(batch.into()),
            Partners::Ring => self.ring(),
        };
        Timing { duration, loads: self.loads, uses: 0 }
    }

    /// A member that sends eagerly goes on without waiting, so a ring hides its slowest hop. It
    /// takes as long as its bottleneck needs, or as one block needs to go round.
    fn ring(&mut self) -> Time {
        let size = self.members.len();
        let round = self.round(1..2, size as u64 - 1);
        let pace = round.busiest.max(round.longest_handshake);
        let mean_hop = round.one_after_another.scaled(1.0 / size as f64);
        let step = pace.max(mean_hop) + self.combining(1);
        (step + self.noise(1, step)).scaled((size - 1) as f64)
    }

    fn batches(&mut self, batch: usize) -> Time {
        let size = self.members.len();
        let rounds = (size - 1).div_ceil(batch);
        let routed = (MAX_ROUTED / (size * batch)).max(MIN_ROUNDS).min(rounds);
        let mut duration = Time::ZERO;
        for sample in 0..routed {
            let first_round = sample * rounds / routed;
            let next_round = (sample + 1) * rounds / routed;
            let middle = 1 + (first_round + next_round - 1) / 2 * batch;
            let distances = middle..size.min(middle + batch);
            let covered = (next_round * batch).min(size - 1) - first_round * batch;
            let repeats = covered as f64 / distances.len() as f64;
            let round = self.round(distances.clone(), repeats.round() as u64);
            let length = round.busiest + round.longest_delay + self.combining(distances.len());
            duration += (length + self.noise(size, length)).scaled(repeats);
        }
        duration
    }

    fn combining(&self, blocks: usize) -> Time {
        let rate = if self.exchange.combines { self.costs.machine.memory.reduce } else { None };
        let bytes = self.exchange.bytes.saturating_mul(blocks as u64);
        self.costs.pass(self.members[0], bytes, rate, self.crowding)
    }

    fn noise(&self, in_step: usize, length: Time) -> Time {
        let noise = self.costs.machine.noise;
        noise.map_or(Time::ZERO, |noise| noise.delay_in_step(in_step as u32, length))
    }

    /// The messages from each member to those at `distances` ahead of it, by path.
    fn messages_by_path(&self, distances: Range<usize>) -> FxHashMap<Path, PathMessages> {
        let mut messages_by_path = FxHashMap::default();
        for (position, &from) in self.members.iter().enumerate() {
            for distance in distances.clone() {
                let to = self.members[(position + distance) % self.members.len()];
                let path = self.costs.path(from, to);
                messages_by_path
                    .entry(path)
                    .or_insert(PathMessages { from, to, count: 0 })
                    .count += 1;
            }
        }
        messages_by_path
    }

    /// Times the round that covers `distances`, and counts its load on the links `repeats` times.
    fn round(&mut self, distances: Range<usize>, repeats: u64) -> RoundTimes {
        let costs = self.costs;
        let bytes = self.exchange.bytes;
        let mut round = RoundTimes::default();
        let mut loads: FxHashMap<Link, Load> = FxHashMap::default();
        let mut hops = Vec::new();
        for (path, PathMessages { from, to, count }) in self.messages_by_path(distances.clone()) {
            let latency = path.route(costs.machine, &mut hops);
            let load = costs.load(from, to, bytes, self.crowding);
            let mut on_links = Time::ZERO;
            for hop in &hops {
                loads.entry(hop.link).or_default().add(load, count);
                on_links = on_links.max(hop.link.time(costs.machine, load.occupied));
            }
            let overhead = costs.overhead(from, to);
            let processor = overhead + overhead + costs.copying(from, to, bytes);
            let mut delay =
                latency + overhead + overhead + costs.unexplained_delay(from, to, bytes);
            if !costs.is_eager(from, to, bytes) {
                delay += handshake(latency, overhead);
                round.longest_handshake = round.longest_handshake.max(delay + on_links);
            }
            round.longest_delay = round.longest_delay.max(delay);
            round.one_after_another += (delay + on_links).scaled(count as f64);
            // The delay covers the overheads of one of a rank's messages.
            let busy = processor.scaled(distances.len() as f64) - (overhead + overhead);
            round.busiest = round.busiest.max(busy);
        }
        for (link, load) in loads {
            let sharers = if matches!(link, Link::Core { .. }) { 1.0 } else { self.sharers };
            let busy = link.time(costs.machine, load.occupied).scaled(sharers);
            round.busiest = round.busiest.max(busy);
            self.loads.entry(link).or_default().add(load, repeats);
        }
        round
    }
}
