//! The protocols: eager and rendezvous sends, puts and gets.

use regatta_trace::Mode;

use super::matching::{Envelope, Side};
use super::{Cause, Engine, Event, Purpose};
use crate::machine::{Library, Network, Progress, Protocol};
use crate::net::{Path, Transfer};
use crate::slab::NONE;
use crate::{Activity, Time};

/// What a message is doing, or will do when it next departs.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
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
    Put,
    /// A get's request, which [`Stage::Data`] answers.
    Get,
    /// Bytes between devices, along a path of their own.
    Device(Path),
}

#[derive(Clone, Copy)]
pub(super) struct Message {
    envelope: Envelope,
    bytes: u64,
    stage: Stage,
    /// The sender's and the receiver's requests, or [`NONE`].
    send: u32,
    recv: u32,
    /// The strand that must be in a call for the data to go out, or [`NONE`].
    sender: u32,
    cause: Cause,
    /// When it reached the receiver's queue.
    arrived: Time,
}

impl<'a> Engine<'a> {
    /// The network, if it lies between these ranks.
    fn between(&self, a: u32, b: u32) -> Option<&'a Network> {
        let apart = self.ranks[a as usize].node != self.ranks[b as usize].node;
        self.machine.network.as_ref().filter(|_| apart)
    }

    fn path(&self, from_rank: u32, to_rank: u32) -> Path {
        let (from, to) = (self.ranks[from_rank as usize].node, self.ranks[to_rank as usize].node);
        match self.between(from_rank, to_rank) {
            Some(network) => {
                let port = (from_rank + to_rank) % network.ports.unwrap_or(1);
                Path::Network { from, to, port: port as u8 }
            }
            None => Path::Memory { node: to, to_rank },
        }
    }

    /// The processor time that a message takes at each end, and whether it is sent eagerly.
    fn costs(&self, a: u32, b: u32, bytes: u64) -> (Time, bool) {
        match self.between(a, b) {
            Some(network) => (network.overhead, bytes <= network.eager_limit()),
            None => (self.machine.memory.overhead, bytes <= self.machine.memory.eager_limit.0),
        }
    }

    /// The sender's time for a message's bytes, which it spends while they are on their way.
    fn copying(&self, a: u32, b: u32, bytes: u64) -> Time {
        let time = |network: &Network| {
            Some(network.copy?.time(bytes.saturating_sub(network.copy_threshold.0)))
        };
        self.between(a, b).and_then(time).unwrap_or_default()
    }

    /// Spends a strand's time on a message, and sets it on its way.
    fn launch(
        &mut self,
        strand: u32,
        envelope: Envelope,
        bytes: u64,
        stage: Stage,
        cost: Time,
    ) -> u32 {
        self.work(strand, Activity::Transfer, cost);
        let cause = self.strands[strand].at;
        let (send, recv, sender, arrived) = (NONE, NONE, NONE, Time::ZERO);
        let id = self.messages.insert(Message {
            envelope,
            bytes,
            stage,
            send,
            recv,
            sender,
            cause,
            arrived,
        });
        self.queue.push(cause.time, Event::Depart(id));
        if !matches!(stage, Stage::Device(_)) {
            self.traffic = (self.traffic.0 + 1, self.traffic.1.saturating_add(bytes));
        }
        id
    }

    /// Starts a send. Returns its request, or [`NONE`] if it is already done.
    pub(super) fn send(&mut self, strand: u32, envelope: Envelope, bytes: u64, mode: Mode) -> u32 {
        let (cost, small) = self.costs(envelope.from, envelope.to, bytes);
        let eager = mode == Mode::Buffered || (small && mode != Mode::Synchronous);
        let stage = match (self.library, eager) {
            (Library::Simgrid, _) => Stage::Offer,
            (_, true) => Stage::Eager,
            (_, false) => Stage::Ask,
        };
        let id = self.launch(strand, envelope, bytes, stage, cost);
        if eager {
            self.work(strand, Activity::Transfer, self.copying(envelope.from, envelope.to, bytes));
        } else {
            let request = self.request(Purpose::Send(envelope), self.strands[strand].at);
            self.messages[id].send = request;
            // What is buffered when the send returns has yet to be worked on.
            self.requests[request].cost =
                self.copying(envelope.from, envelope.to, bytes - self.head(id));
            // Adapters fetch the data themselves, but a socket must be written to.
            let network = self.between(envelope.from, envelope.to);
            if network.is_some_and(|network| network.protocol == Some(Protocol::Tcp)) {
                self.messages[id].sender = envelope.from;
            }
        }
        self.messages[id].send
    }

    /// Starts a receive, and returns its request.
    pub(super) fn receive(&mut self, strand: u32, envelope: Envelope) -> u32 {
        let request = self.request(Purpose::Recv(envelope), self.strands[strand].at);
        if let Some(id) = self.matching.meet(Side::Receive, envelope, request) {
            self.messages[id].recv = request;
            if self.messages[id].stage == Stage::Ask && self.needs_call(strand) {
                self.strands[strand].unanswered.push(id);
            } else {
                self.matched(id, self.strands[strand].at);
            }
        }
        request
    }

    /// Starts to wait until a receive could be matched, and returns the request for that.
    pub(super) fn probe(&mut self, strand: u32, envelope: Envelope) -> u32 {
        let request = self.request(Purpose::Recv(envelope), self.strands[strand].at);
        match self.matching.peek(&envelope) {
            Some(id) => self.complete(request, self.messages[id].arrived, self.messages[id].cause),
            None => self.strands[strand].probe = Some((envelope, request)),
        }
        request
    }

    /// Starts a put. Returns the requests for its buffer to be free and for it to have landed.
    pub(super) fn put(&mut self, strand: u32, peer: u32, bytes: u64, blocking: bool) -> (u32, u32) {
        let from = self.strands[strand].at.rank;
        let (cost, eager) = self.costs(from, peer, bytes);
        let id = self.launch(
            strand,
            Envelope { to: peer, from, context: 0, tag: 0 },
            bytes,
            Stage::Put,
            cost,
        );
        self.work(strand, Activity::Transfer, self.copying(from, peer, bytes));
        let (purpose, cause) = (Purpose::Other(Activity::Transfer), self.strands[strand].at);
        let send = if blocking && !eager { self.request(purpose, cause) } else { NONE };
        (self.messages[id].send, self.messages[id].recv) = (send, self.request(purpose, cause));
        (send, self.messages[id].recv)
    }

    /// Starts a get, and returns its request.
    pub(super) fn get(&mut self, strand: u32, peer: u32, bytes: u64) -> u32 {
        let to = self.strands[strand].at.rank;
        let envelope = Envelope { to, from: peer, context: 0, tag: 0 };
        let id = self.launch(strand, envelope, bytes, Stage::Get, self.costs(to, peer, 0).0);
        self.awaited(id, Activity::Transfer)
    }

    /// Starts to move bytes for a device, and returns the request for their arrival.
    pub(super) fn convey(
        &mut self,
        strand: u32,
        path: Path,
        bytes: u64,
        activity: Activity,
    ) -> u32 {
        let rank = self.strands[strand].at.rank;
        let envelope = Envelope { to: rank, from: rank, context: 0, tag: 0 };
        let id = self.launch(strand, envelope, bytes, Stage::Device(path), Time::ZERO);
        self.awaited(id, activity)
    }

    fn awaited(&mut self, id: u32, activity: Activity) -> u32 {
        self.messages[id].recv = self.request(Purpose::Other(activity), self.messages[id].cause);
        self.messages[id].recv
    }

    /// Whether a strand deals with its peers only while it is in a call.
    fn needs_call(&self, strand: u32) -> bool {
        self.machine.mpi.progress == Progress::Calls && (strand as usize) < self.ranks.len()
    }

    /// The point from which a rank has been in calls, or its start if that does not matter.
    fn attentive(&self, rank: u32) -> Cause {
        if rank != NONE && self.needs_call(rank) {
            self.strands[rank].attentive
        } else {
            Cause::start(0)
        }
    }

    /// Moves a message to `stage`, now or as soon as `ready` is reached.
    fn proceed(&mut self, id: u32, stage: Stage, ready: Cause, delay: Time) {
        let message = &mut self.messages[id];
        message.stage = stage;
        if ready.time > message.arrived {
            message.cause = ready;
        }
        match self.now.max(ready.time) + delay {
            time if time == self.now => self.depart(id),
            time => self.queue.push(time, Event::Depart(id)),
        }
    }

    /// Carries on with a message that has met its receive, which was ready at `ready`.
    pub(super) fn matched(&mut self, id: u32, ready: Cause) {
        let Message { envelope: Envelope { from, to, .. }, stage, arrived, .. } = self.messages[id];
        match stage {
            // The answer takes the processor's time twice: to read the question and to write it.
            Stage::Ask => {
                self.proceed(id, Stage::Grant, ready, self.costs(from, to, 0).0.scaled(2.0))
            }
            Stage::Offer => self.proceed(id, Stage::Data, ready, Time::ZERO),
            _ => self.deliver(id, arrived.max(ready.time)),
        }
    }

    fn deliver(&mut self, id: u32, time: Time) {
        let Message { envelope, bytes, stage, send, recv, cause, .. } = self.messages[id];
        self.messages.remove(id);
        if matches!(stage, Stage::Eager | Stage::Data) {
            self.requests[recv].cost = self.costs(envelope.from, envelope.to, bytes).0;
        }
        self.complete(send, time, cause);
        self.complete(recv, time, cause);
    }

    /// Puts a message that has reached its rank among the others.
    fn enqueue(&mut self, id: u32) {
        let Message { envelope, cause, stage, .. } = self.messages[id];
        if let Some(request) = self.matching.meet(Side::Message, envelope, id) {
            self.messages[id].recv = request;
            let (posted, attentive) = (self.requests[request].cause, self.attentive(envelope.to));
            let held_up = stage == Stage::Ask && attentive.time > posted.time;
            self.matched(id, if held_up { attentive } else { posted });
        } else if let Some((_, request)) =
            self.strands[envelope.to].probe.take_if(|p| p.0.accepts(&envelope))
        {
            self.complete(request, self.now, cause);
        }
    }

    /// The bytes of a message that go out before its send returns.
    fn head(&self, id: u32) -> u64 {
        let Message { envelope, bytes, .. } = self.messages[id];
        bytes
            .saturating_sub(self.between(envelope.from, envelope.to).map_or(0, |n| n.send_buffer.0))
    }

    pub(super) fn depart(&mut self, id: u32) {
        let Message { envelope: Envelope { from, to, .. }, bytes, stage, send, .. } =
            self.messages[id];
        let simgrid = self.library == Library::Simgrid;
        let (ends, bytes, tell_sent) = match stage {
            Stage::Offer => return self.arrived(id),
            Stage::Device(path) => {
                return self.transfer(Transfer {
                    token: id,
                    path,
                    connection: None,
                    bytes,
                    tell_sent: false,
                });
            }
            Stage::Ask => ((from, to), 0, false),
            Stage::Grant | Stage::Get => ((to, from), 0, false),
            Stage::Head => return self.depart_in_two(id),
            Stage::Eager | Stage::Data | Stage::Put => {
                ((from, to), bytes, send != NONE && !simgrid)
            }
        };
        let (path, connection) = (self.path(ends.0, ends.1), (!simgrid).then_some(ends));
        self.transfer(Transfer { token: id, path, connection, bytes, tell_sent });
    }

    /// Sends what the sender must wait for as a message of its own, and the buffered rest behind it.
    fn depart_in_two(&mut self, id: u32) {
        let (whole, head) = (self.messages[id], self.head(id));
        let first =
            self.messages.insert(Message { bytes: head, stage: Stage::Put, recv: NONE, ..whole });
        self.messages[id] =
            Message { bytes: whole.bytes - head, stage: Stage::Data, send: NONE, ..whole };
        if head == 0 {
            self.sent(first);
            self.messages.remove(first);
        } else {
            self.depart(first);
        }
        self.depart(id);
    }

    pub(super) fn sent(&mut self, id: u32) {
        let send = std::mem::replace(&mut self.messages[id].send, NONE);
        self.complete(send, self.now, self.messages[id].cause);
    }

    pub(super) fn arrived(&mut self, id: u32) {
        self.messages[id].arrived = self.now;
        let Message { envelope: Envelope { from, to, .. }, bytes, stage, sender, .. } =
            self.messages[id];
        match stage {
            Stage::Eager | Stage::Ask | Stage::Offer => self.enqueue(id),
            Stage::Grant => {
                let next = if self.head(id) < bytes { Stage::Head } else { Stage::Data };
                let delay = self.costs(from, to, 0).0.scaled(2.0);
                self.proceed(id, next, self.attentive(sender), delay);
            }
            Stage::Get => self.proceed(id, Stage::Data, Cause::start(0), Time::ZERO),
            Stage::Put => {
                let acknowledgement = self.path(to, from).route(self.machine, &mut Vec::new());
                self.deliver(id, self.now + acknowledgement);
            }
            Stage::Head | Stage::Data | Stage::Device(_) => self.deliver(id, self.now),
        }
    }
}
