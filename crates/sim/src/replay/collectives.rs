//! Takes an actor through the steps of a collective.

use regatta_trace::{Events, Mode, Op};

use super::matching::{COLLECTIVE, Envelope};
use super::state::{Actor, CollectiveChannel, Engine, RequestPurpose, Role, RoundsBarrier};
use crate::collective::{self, Communicator, ExchangeRounds, Step};
use crate::cost::Crowding;
use crate::prediction::Activity;
use crate::slab::NONE;

/// The bits of a collective's tag that hold its kind.
const KIND_BITS: u32 = 4;
/// The kind of a direct exchange, which is above that of every other collective.
const EXCHANGE_KIND: u32 = (1 << KIND_BITS) - 1;

impl Engine<'_> {
    /// Gives the steps of `op` to an actor, or to a new one if the collective does not block.
    pub(super) fn begin_collective(&mut self, id: u32, op: &Op) {
        let (comm, request_number, kind) = match *op {
            Op::Collective { comm, request, kind, .. } => (comm, request, kind as u32),
            Op::Exchange { comm, request, .. } => (comm, request, EXCHANGE_KIND),
            _ => return,
        };
        let Actor { at, call, .. } = self.actors[id];
        let begun = self.collectives_begun.entry((comm, at.rank)).or_default();
        *begun = begun.wrapping_add(1);
        // With the kind in the tag, ranks that disagree about which collective is next get stuck.
        let channel = CollectiveChannel { comm, tag: *begun << KIND_BITS | kind };
        let communicator = self.communicators.entry(comm).or_insert_with(|| {
            Communicator::new(&self.trace.comms[comm as usize], |rank| self.costs.node_of(rank))
        });
        let steps = collective::steps(&self.choices, communicator, at.rank, op);
        let mut runner = id;
        if request_number != 0 {
            let request = self.request(RequestPurpose::Other(Activity::Transfer), at);
            self.file_or_wait(id, request_number, request);
            runner =
                self.actors.insert(Actor::new(Role::Background(request), at, Events::default()));
            self.runnable.push(runner);
        }
        let actor = &mut self.actors[runner];
        actor.call = call;
        actor.collective.steps = steps.into_iter();
        actor.collective.channel = channel;
        actor.collective.crowding = Crowding::all(0);
    }

    pub(super) fn take_step(&mut self, id: u32, step: Step) {
        let actor = &mut self.actors[id];
        let rank = actor.at.rank;
        let crowding = actor.collective.crowding;
        let CollectiveChannel { comm, tag } = actor.collective.channel;
        let envelope = |from, to| Envelope { to, from, context: comm | COLLECTIVE, tag };
        let memory = &self.machine.memory;
        match step {
            Step::Send { peer, bytes } => {
                let request = self.send(id, envelope(rank, peer), bytes, Mode::Standard, crowding);
                if request != NONE {
                    self.actors[id].collective.started.push(request);
                }
            }
            Step::Recv { peer } => {
                let request = self.receive(id, envelope(peer, rank));
                self.actors[id].collective.started.push(request);
            }
            Step::Wait => actor.waits.extend(actor.collective.started.drain(..)),
            Step::Combine { bytes } => {
                let length = self.costs.pass(rank, bytes, memory.reduce, crowding);
                self.work(id, Activity::Transfer, length);
            }
            Step::Copy { bytes, blocks } => {
                let for_bytes = self.costs.pass(rank, bytes, memory.copy, crowding);
                let for_blocks = self.machine.mpi.block_time.scaled(blocks.into());
                self.work(id, Activity::Transfer, for_bytes + for_blocks);
            }
            Step::Crowd(crowding) => actor.collective.crowding = crowding,
            Step::Rounds(exchange) => self.join_rounds(id, exchange),
        }
    }

    /// Has an actor wait for rounds, which begin when the last member has joined.
    fn join_rounds(&mut self, id: u32, exchange: ExchangeRounds) {
        let at = self.actors[id].at;
        let channel = self.actors[id].collective.channel;
        let request = self.request(RequestPurpose::Other(Activity::Transfer), at);
        self.wait_for(id, request);
        let first = || RoundsBarrier { requests: Vec::new(), latest: at };
        let barrier = self.rounds_barriers.entry(channel).or_insert_with(first);
        barrier.requests.push(request);
        if at.time > barrier.latest.time {
            barrier.latest = at;
        }
        let communicator = &self.communicators[&channel.comm];
        if barrier.requests.len() < communicator.size() {
            return;
        }
        let Some(RoundsBarrier { requests, latest }) = self.rounds_barriers.remove(&channel) else {
            return;
        };
        let crowding = self.actors[id].collective.crowding;
        let duration =
            self.rounds.duration(&self.costs, channel.comm, communicator, exchange, crowding);
        let members = requests.len() as u64;
        self.count_messages(members * (members - 1), exchange.bytes);
        for request in requests {
            self.complete(request, latest.time + duration, latest);
        }
    }
}
