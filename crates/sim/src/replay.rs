//! The event loop, and the state that its parts share.
//!
//! A *strand* runs one rank's events, one nonblocking collective or one task of a GOAL schedule. It
//! has a clock of its own and runs ahead until it needs a *request* that is not done, so only
//! messages and devices pass through the event queue.

mod devices;
mod matching;
mod messages;
mod outcome;
mod strand;

use regatta_trace::Trace;
use rustc_hash::FxHashMap;

use self::devices::Devices;
use self::matching::{Envelope, Matching};
use self::messages::Message;
use self::strand::Strand;
use crate::machine::Library;
use crate::net::{Flows, MAX_PACKETS, Notice, Notices, Packets, Path, Transfer};
use crate::placement::{Layout, place};
use crate::queue::Queue;
use crate::slab::{NONE, Slab};
use crate::{Activity, Blocked, Machine, Prediction, Span, Split, Time, collective};

/// How closely the network is modelled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fidelity {
    #[default]
    Flow,
    Packet,
}

/// How to replay.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub fidelity: Fidelity,
    /// How many ranks, from the first, to keep a timeline of.
    pub timeline_ranks: u32,
}

/// Why there is no prediction.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{machine}: {cause}")]
    Machine { machine: String, cause: String },
    #[error("the trace cannot finish on this machine:{}", Blocked::list(.0))]
    Deadlock(Vec<Blocked>),
    #[error("the replay passes the limit of 106 days of simulated time")]
    TooLong,
    #[error("the replay passes the limit of {MAX_PACKETS} packets; use `--fidelity flow`")]
    TooManyPackets,
}

/// Replays `trace` on `machine`. The same input always gives the same result.
pub fn replay(trace: &Trace, machine: &Machine, options: Options) -> Result<Prediction, Error> {
    let unfit = |cause| Error::Machine { machine: machine.name.clone(), cause };
    let repeated;
    let trace = match machine.job.copies {
        None | Some(1) => trace,
        Some(copies) => {
            let limit =
                || format!("`job.copies`: at most {} ranks in all", regatta_trace::MAX_RANKS);
            repeated = trace.repeated(copies).ok_or_else(|| unfit(limit()))?;
            &repeated
        }
    };
    let mut engine = Engine::new(trace, machine, options).map_err(unfit)?;
    engine.run()?;
    engine.outcome()
}

enum Event {
    /// A strand that had run ahead is due.
    Wake(u32),
    /// A message's present stage sets out.
    Depart(u32),
    Network(Notice),
}

/// A point in a strand's past that something else had to wait for.
#[derive(Clone, Copy)]
struct Cause {
    rank: u32,
    /// The strand's latest [`Hop`] at that point.
    hop: u32,
    time: Time,
    /// The strand's compute time up to that point.
    compute: Time,
}

/// A wait that held a strand up. The critical path is a chain of these.
struct Hop {
    from: Cause,
    /// The waiting strand's call, and its compute time so far.
    call: u32,
    compute: Time,
    ended: Time,
}

/// Something that a strand can wait for.
struct Request {
    done: Option<Time>,
    /// The strand that is blocked on it, or [`NONE`].
    waiter: u32,
    /// Whether nobody will wait for it.
    dropped: bool,
    cause: Cause,
    /// The processor time that its end takes.
    cost: Time,
    purpose: Purpose,
}

/// What a request is for, to book its time and to say why a replay is stuck.
#[derive(Clone, Copy)]
enum Purpose {
    Send(Envelope),
    Recv(Envelope),
    Other(Activity),
}

struct Rank {
    node: u32,
    /// Picoseconds for each of the trace's units of compute.
    pace: f64,
    split: Split,
    /// The trace's request numbers, as requests of the engine.
    requests: Vec<u32>,
    /// Puts and gets that no flush has covered, with their peers.
    one_sided: Vec<(u32, u32)>,
    /// When the processor is free, for the tasks of a schedule.
    processor_free: Time,
    /// For each task, how many others it still needs, and the latest of those that it has.
    tasks: Vec<(u32, Cause)>,
}

struct Engine<'a> {
    trace: &'a Trace,
    machine: &'a Machine,
    options: Options,
    library: Library,
    layout: Layout<'a>,
    now: Time,
    queue: Queue<Event>,
    flows: Flows<'a>,
    packets: Option<Packets<'a>>,
    notices: Notices,
    ranks: Vec<Rank>,
    /// The first strands are the ranks' own, in order.
    strands: Slab<Strand<'a>>,
    runnable: Vec<u32>,
    requests: Slab<Request>,
    messages: Slab<Message>,
    matching: Matching,
    devices: Devices,
    /// By communicator and rank: the rank's position, and how many collectives it has begun.
    members: FxHashMap<(u32, u32), (u32, u32)>,
    hops: Vec<Hop>,
    /// The end of the strand that ended last.
    last: Cause,
    /// The number and the bytes of the messages.
    traffic: (u64, u64),
    spans: Vec<Span>,
}

impl<'a> Engine<'a> {
    fn new(trace: &'a Trace, machine: &'a Machine, options: Options) -> Result<Self, String> {
        let layout = place(machine, trace.ranks())?;
        let rank = |&node: &u32| {
            let kind = layout.nodes[node as usize];
            let speed = kind.speed * if trace.in_flops { kind.flops.0 / 1e9 } else { 1.0 };
            Rank {
                node,
                pace: 1000.0 / speed,
                split: Split::default(),
                requests: Vec::new(),
                one_sided: Vec::new(),
                processor_free: Time::ZERO,
                tasks: Vec::new(),
            }
        };
        let packets = match (options.fidelity, &machine.network) {
            (Fidelity::Packet, Some(network)) => Some(Packets::new(machine, network)?),
            _ => None,
        };
        Ok(Self {
            trace,
            machine,
            options,
            library: machine.mpi.library.unwrap_or(collective::library_of(trace)),
            now: Time::ZERO,
            queue: Queue::default(),
            flows: Flows::new(machine),
            packets,
            notices: Vec::new(),
            ranks: layout.node_of.iter().map(rank).collect(),
            strands: Slab::default(),
            runnable: Vec::new(),
            requests: Slab::default(),
            messages: Slab::default(),
            matching: Matching::new(trace),
            devices: Devices::new(trace, machine, &layout)?,
            layout,
            members: FxHashMap::default(),
            hops: Vec::new(),
            last: Cause::start(0),
            traffic: (0, 0),
            spans: Vec::new(),
        })
    }

    fn run(&mut self) -> Result<(), Error> {
        self.start_ranks();
        loop {
            // Strands run once an instant's events are in, and by number, which suits the caches.
            if !self.runnable.is_empty() && self.queue.next_time() != Some(self.now) {
                self.runnable.sort_unstable_by(|a, b| b.cmp(a));
                while let Some(strand) = self.runnable.pop() {
                    self.run_strand(strand);
                }
            }
            for (time, notice) in self.notices.drain(..) {
                self.queue.push(time, Event::Network(notice));
            }
            // Ranks go first at any instant, so that the network sees all their messages at once.
            let packets = self.packets.as_ref().and_then(Packets::next_time);
            let times = [self.queue.next_time(), self.flows.next_time(), packets];
            let Some(now) = times.into_iter().flatten().min() else { return Ok(()) };
            self.now = now;
            if times[0] == Some(now) {
                match self.queue.pop() {
                    Some((_, Event::Wake(strand))) => self.run_strand(strand),
                    Some((_, Event::Depart(message))) => self.depart(message),
                    Some((_, Event::Network(Notice::Sent(message)))) => self.sent(message),
                    Some((_, Event::Network(Notice::Arrived(message)))) => self.arrived(message),
                    None => {}
                }
            } else if times[1] == Some(now) {
                self.flows.advance(now, &mut self.notices);
            } else if let Some(packets) = &mut self.packets {
                if packets.asked > MAX_PACKETS {
                    return Err(Error::TooManyPackets);
                }
                packets.advance(&mut self.notices);
            }
        }
    }

    fn transfer(&mut self, transfer: Transfer) {
        match (&mut self.packets, transfer.path) {
            (Some(packets), Path::Network { .. }) => packets.send(self.now, transfer),
            _ => self.flows.send(self.now, transfer, &mut self.notices),
        }
    }

    fn request(&mut self, purpose: Purpose, cause: Cause) -> u32 {
        let request =
            Request { done: None, waiter: NONE, dropped: false, cause, cost: Time::ZERO, purpose };
        self.requests.insert(request)
    }

    /// Marks a request as done at `time`, which may lie ahead. [`NONE`] is passed over.
    fn complete(&mut self, id: u32, time: Time, cause: Cause) {
        if id == NONE {
            return;
        }
        let request = &mut self.requests[id];
        (request.done, request.cause) = (Some(time), cause);
        if request.dropped {
            self.requests.remove(id);
        } else if request.waiter != NONE {
            self.runnable.push(request.waiter);
        }
    }
}

impl Cause {
    fn start(rank: u32) -> Self {
        Self { rank, hop: NONE, time: Time::ZERO, compute: Time::ZERO }
    }
}
