//! Sets a replay up, and moves its time on from one event to the next.

use regatta_trace::Trace;
use rustc_hash::FxHashMap;

use super::device_state::Devices;
use super::matching::Matching;
use super::state::{Engine, Event, Fidelity, Moment, Options, Rank};
use crate::collective::{AlgorithmChoices, RoundModel};
use crate::cost::Costs;
use crate::error::{Error, MAX_PACKETS, Unfit};
use crate::machine::{Machine, Node};
use crate::net::{FlowModel, Notice, PacketModel};
use crate::placement::Layout;
use crate::prediction::{Prediction, Split};
use crate::queue::Queue;
use crate::slab::Slab;
use crate::units::Time;

/// Replays `trace` on `machine`. The same input always gives the same result.
pub fn replay(trace: &Trace, machine: &Machine, options: Options) -> Result<Prediction, Error> {
    let unfit = |cause| Error::Machine { machine: machine.name.clone(), cause };
    let repeated;
    let trace = match machine.job.copies {
        None | Some(1) => trace,
        Some(copies) => {
            repeated = trace.repeated(copies).ok_or_else(|| unfit(Unfit::TooManyCopies))?;
            &repeated
        }
    };
    let mut engine = Engine::new(trace, machine, options).map_err(unfit)?;
    engine.run()?;
    engine.outcome()
}

impl Rank {
    fn on(node: &Node, trace: &Trace) -> Self {
        let speed = node.speed * if trace.in_flops { node.flops.0 / 1e9 } else { 1.0 };
        Self {
            pace: 1000.0 / speed,
            split: Split::default(),
            requests: Vec::new(),
            one_sided: Vec::new(),
            processor_free: Time::ZERO,
            prerequisites: Vec::new(),
        }
    }
}

impl<'a> Engine<'a> {
    fn new(trace: &'a Trace, machine: &'a Machine, options: Options) -> Result<Self, Unfit> {
        let layout = Layout::new(machine, trace.ranks())?;
        let ranks = layout.node_of.iter().map(|&node| Rank::on(layout.nodes[node as usize], trace));
        let packets = match (options.fidelity, &machine.network) {
            (Fidelity::Packet, Some(network)) => Some(PacketModel::new(machine, network)?),
            _ => None,
        };
        let mut choices = AlgorithmChoices::new(&machine.mpi, trace);
        if options.fidelity == Fidelity::Packet {
            choices = choices.with_messages_only();
        }
        Ok(Self {
            trace,
            machine,
            options,
            choices,
            now: Time::ZERO,
            queue: Queue::default(),
            flows: FlowModel::new(machine),
            packets,
            rounds: RoundModel::default(),
            notices: Vec::new(),
            ranks: ranks.collect(),
            actors: Slab::default(),
            runnable: Vec::new(),
            requests: Slab::default(),
            messages: Slab::default(),
            matching: Matching::new(trace),
            devices: Devices::new(trace, machine, &layout)?,
            costs: Costs { machine, layout },
            communicators: FxHashMap::default(),
            collectives_begun: FxHashMap::default(),
            rounds_barriers: FxHashMap::default(),
            delays: Vec::new(),
            last: Moment::start(0),
            messages_sent: 0,
            bytes_sent: 0,
            seconds_in_call: vec![0.0; trace.names.len()],
            spans: Vec::new(),
        })
    }

    fn run(&mut self) -> Result<(), Error> {
        self.start_ranks();
        loop {
            // Actors run once an instant's events are in, and by number, which suits the caches.
            if !self.runnable.is_empty() && self.queue.next_time() != Some(self.now) {
                self.runnable.sort_unstable_by(|a, b| b.cmp(a));
                while let Some(actor) = self.runnable.pop() {
                    self.run_actor(actor);
                }
            }
            for (time, notice) in self.notices.drain(..) {
                self.queue.push(time, Event::Network(notice));
            }
            let next_event = self.queue.next_time();
            let next_flow = self.flows.next_time();
            let next_packet = self.packets.as_ref().and_then(PacketModel::next_time);
            let Some(now) = [next_event, next_flow, next_packet].into_iter().flatten().min() else {
                return Ok(());
            };
            self.now = now;
            // Ranks go first at any instant, so that the network sees all their messages at once.
            if next_event == Some(now) {
                self.handle_next_event();
            } else if next_flow == Some(now) {
                self.flows.advance(now, &mut self.notices);
            } else if let Some(packets) = &mut self.packets {
                if packets.asked > MAX_PACKETS {
                    return Err(Error::TooManyPackets);
                }
                packets.advance(&mut self.notices);
            }
        }
    }

    fn handle_next_event(&mut self) {
        let Some((_, event)) = self.queue.pop() else { return };
        match event {
            Event::Wake(actor) => self.run_actor(actor),
            Event::Depart(message) => self.depart(message),
            Event::Network(Notice::Sent(message)) => self.sent(message),
            Event::Network(Notice::Arrived(message)) => self.arrived(message),
        }
    }
}
