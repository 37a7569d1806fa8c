//! The state that the parts of a replay share.

use std::collections::VecDeque;

use regatta_trace::{Event as TraceEvent, Events, Trace};
use rustc_hash::FxHashMap;

use super::device_state::{DeviceAccess, Devices};
use super::matching::{Envelope, Matching};
use crate::collective::{AlgorithmChoices, Communicator, RoundModel, Step};
use crate::cost::{Costs, Crowding};
use crate::machine::Machine;
use crate::net::{FlowModel, Notice, Notices, PacketModel, Path};
use crate::prediction::{Activity, Span, Split};
use crate::queue::Queue;
use crate::slab::{NONE, Slab};
use crate::units::Time;

/// How closely the network is modelled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fidelity {
    /// Messages are fluids that share links fairly.
    #[default]
    Flow,
    /// Every packet is followed through queues and switches.
    Packet,
}

/// How to replay.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// How closely the network is modelled.
    pub fidelity: Fidelity,
    /// How many ranks, from the first, to keep a timeline of.
    pub timeline_ranks: u32,
}

/// A replay in progress.
pub(super) struct Engine<'a> {
    pub(super) trace: &'a Trace,
    pub(super) machine: &'a Machine,
    pub(super) options: Options,
    pub(super) costs: Costs<'a>,
    pub(super) choices: AlgorithmChoices<'a>,
    pub(super) now: Time,
    pub(super) queue: Queue<Event>,
    pub(super) flows: FlowModel<'a>,
    /// The network, in a replay by packets. Memory and devices still use `flows`.
    pub(super) packets: Option<PacketModel<'a>>,
    pub(super) rounds: RoundModel,
    /// What the network models have said and the event queue has not yet taken.
    pub(super) notices: Notices,
    pub(super) ranks: Vec<Rank>,
    /// The first actors are the ranks' own, in order.
    pub(super) actors: Slab<Actor<'a>>,
    /// The actors whose awaited request has just been done.
    pub(super) runnable: Vec<u32>,
    pub(super) requests: Slab<Request>,
    pub(super) messages: Slab<Message>,
    pub(super) matching: Matching,
    pub(super) devices: Devices,
    /// The communicators that collectives have used, by number.
    pub(super) communicators: FxHashMap<u32, Communicator<'a>>,
    /// By communicator and rank, how many collectives the rank has begun there.
    pub(super) collectives_begun: FxHashMap<(u32, u32), u32>,
    /// The rounds that some members have reached and others not yet.
    pub(super) rounds_barriers: FxHashMap<CollectiveChannel, RoundsBarrier>,
    /// Every wait that held an actor up.
    pub(super) delays: Vec<Delay>,
    /// The end of the actor that ended last.
    pub(super) last: Moment,
    pub(super) messages_sent: u64,
    pub(super) bytes_sent: u64,
    /// By call number, the seconds that all ranks together spent in it apart from compute.
    pub(super) seconds_in_call: Vec<f64>,
    pub(super) spans: Vec<Span>,
}

/// Something that is due at a set time.
pub(super) enum Event {
    /// An actor that had run ahead is due.
    Wake(u32),
    /// A message's present stage sets out.
    Depart(u32),
    Network(Notice),
}

/// A point in an actor's life, with what is needed to trace the critical path back from it.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    pub(super) rank: u32,
    /// The index of the actor's latest [`Delay`] at that point, or [`NONE`].
    pub(super) delay: u32,
    pub(super) time: Time,
    /// The actor's compute time up to that point.
    pub(super) compute: Time,
}

impl Moment {
    pub(super) fn start(rank: u32) -> Self {
        Self { rank, delay: NONE, time: Time::ZERO, compute: Time::ZERO }
    }
}

/// A wait that held an actor up. The critical path is a chain of these.
pub(super) struct Delay {
    /// Where the message that it waited for set out.
    pub(super) cause: Moment,
    /// The call that the waiting actor was in.
    pub(super) call: u32,
    /// The waiting actor's compute time so far.
    pub(super) compute: Time,
    pub(super) ended: Time,
}

/// Something that an actor can wait for.
pub(super) struct Request {
    /// When it is done, once that is known.
    pub(super) done: Option<Time>,
    /// The actor that is blocked on it, or [`NONE`].
    pub(super) waiter: u32,
    /// Whether nobody will wait for it.
    pub(super) dropped: bool,
    /// Where it was made, and once it is done, where the message that ended it set out.
    pub(super) cause: Moment,
    /// The processor time that its end takes.
    pub(super) cost: Time,
    pub(super) purpose: RequestPurpose,
}

/// What a request is for, to book its time and to say why a replay is stuck.
#[derive(Clone, Copy)]
pub(super) enum RequestPurpose {
    Send(Envelope),
    Recv(Envelope),
    Other(Activity),
}

/// The state of one simulated rank, which all of its actors share.
pub(super) struct Rank {
    /// Picoseconds for each of the trace's units of compute.
    pub(super) pace: f64,
    pub(super) split: Split,
    /// The engine's request for each of the trace's request numbers.
    pub(super) requests: Vec<u32>,
    /// Puts and gets that no flush has covered.
    pub(super) one_sided: Vec<OneSided>,
    /// When the processor is free, for the operations of a schedule.
    pub(super) processor_free: Time,
    /// What each operation of the rank's schedule still waits for.
    pub(super) prerequisites: Vec<Prerequisites>,
}

/// A put or a get that may still be under way.
pub(super) struct OneSided {
    pub(super) peer: u32,
    pub(super) request: u32,
}

/// How far an operation of a schedule is from being able to start.
#[derive(Clone, Copy)]
pub(super) struct Prerequisites {
    /// How many of its conditions for starting have not been met.
    pub(super) unmet: u32,
    /// The latest point at which one of its conditions was met.
    pub(super) latest: Moment,
}

/// What an actor is there for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// The actor runs a rank's events.
    Rank,
    /// The actor runs a nonblocking collective, and then completes this request.
    Background(u32),
    /// The actor is about to run the operation with this index in its rank's schedule.
    Scheduled(u32),
    /// The actor has begun the operation with this index.
    Operating(u32),
    Ended,
}

/// A simulated thread: it runs events, one after another, by a clock of its own. A rank has one,
/// and more for its nonblocking collectives and scheduled operations.
pub(super) struct Actor<'a> {
    pub(super) role: Role,
    /// Where it has got to.
    pub(super) at: Moment,
    /// The end of its last compute. Since then it has been in calls, where it can answer peers.
    pub(super) in_calls_since: Moment,
    /// The trace's number for the call that it is in.
    pub(super) call: u32,
    /// The requests that it must see done before it goes on.
    pub(super) waits: VecDeque<u32>,
    /// Messages that asked to be sent, and will be answered when it next waits.
    pub(super) unanswered: Vec<u32>,
    /// What it is probing for, and the request that such a message completes.
    pub(super) probe: Option<(Envelope, u32)>,
    /// What it has to do at devices before it goes on, last first.
    pub(super) device_accesses: Vec<DeviceAccess>,
    pub(super) collective: CollectiveInProgress,
    /// An event that waits for its compute to come back from an FPGA.
    pub(super) held: Option<TraceEvent>,
    pub(super) events: Events<'a>,
}

impl<'a> Actor<'a> {
    pub(super) fn new(role: Role, at: Moment, events: Events<'a>) -> Self {
        Self {
            role,
            at,
            in_calls_since: at,
            call: 0,
            waits: VecDeque::new(),
            unanswered: Vec::new(),
            probe: None,
            device_accesses: Vec::new(),
            collective: CollectiveInProgress::default(),
            held: None,
            events,
        }
    }
}

/// The rest of the collective that an actor is in. Outside one, there are no steps.
#[derive(Default)]
pub(super) struct CollectiveInProgress {
    pub(super) steps: std::vec::IntoIter<Step>,
    pub(super) channel: CollectiveChannel,
    pub(super) crowding: Crowding,
    /// The requests that the next [`Step::Wait`] waits for.
    pub(super) started: Vec<u32>,
}

/// What keeps one collective's messages apart from all others.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct CollectiveChannel {
    pub(super) comm: u32,
    pub(super) tag: u32,
}

/// The members that wait for the others, to begin their rounds.
pub(super) struct RoundsBarrier {
    /// The request that each of them waits for.
    pub(super) requests: Vec<u32>,
    /// The arrival of the last of them.
    pub(super) latest: Moment,
}

/// What a message is doing, or will do when it next departs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    /// The data goes out unasked.
    Eager,
    /// The sender asks whether it may send.
    Ask,
    /// The receiver says that it may.
    Grant,
    /// All the data but what the send buffer holds.
    Head,
    /// The data, or the rest of it.
    Data,
    /// SimGrid's send, which moves nothing until there is a receive.
    Offer,
    /// The data of a put, which needs nothing of its target.
    Put,
    /// A get's request, which [`Stage::Data`] answers.
    Get,
    /// Bytes between devices, along a path of their own.
    Device(Path),
}

/// A message that has been sent and not yet received.
#[derive(Clone, Copy)]
pub(super) struct Message {
    pub(super) envelope: Envelope,
    pub(super) bytes: u64,
    pub(super) crowding: Crowding,
    pub(super) stage: Stage,
    /// The sender's request, or [`NONE`].
    pub(super) send: u32,
    /// The receiver's request, or [`NONE`].
    pub(super) recv: u32,
    /// The rank that must be in a call for the data to go out, or [`NONE`].
    pub(super) writer: u32,
    /// The latest point that the message had to wait for.
    pub(super) cause: Moment,
    /// When its last stage arrived.
    pub(super) arrived: Time,
}

impl Engine<'_> {
    /// Makes a request that is not done yet.
    pub(super) fn request(&mut self, purpose: RequestPurpose, cause: Moment) -> u32 {
        let request =
            Request { done: None, waiter: NONE, dropped: false, cause, cost: Time::ZERO, purpose };
        self.requests.insert(request)
    }

    /// Marks a request as done at `time`, which may lie ahead. [`NONE`] is passed over.
    pub(super) fn complete(&mut self, id: u32, time: Time, cause: Moment) {
        if id == NONE {
            return;
        }
        let request = &mut self.requests[id];
        request.done = Some(time);
        request.cause = cause;
        if request.dropped {
            self.requests.remove(id);
        } else if request.waiter != NONE {
            self.runnable.push(request.waiter);
        }
    }

    /// Has an actor wait for a request before it goes on. [`NONE`] is passed over.
    pub(super) fn wait_for(&mut self, actor: u32, request: u32) {
        if request != NONE {
            self.actors[actor].waits.push_back(request);
        }
    }

    /// Files a request under the trace's `number` for it, or waits for it if that is 0.
    pub(super) fn file_or_wait(&mut self, actor: u32, number: u32, request: u32) {
        if number == 0 {
            return self.wait_for(actor, request);
        }
        let requests = &mut self.ranks[self.actors[actor].at.rank as usize].requests;
        if requests.len() <= number as usize {
            requests.resize(number as usize + 1, NONE);
        }
        requests[number as usize] = request;
    }
}
