//! The protocols: eager and rendezvous sends, puts and gets.

use regatta_trace::Mode;

use super::matching::{Envelope, Side};
use super::state::{Engine, Event, Message, Moment, RequestPurpose, Stage};
use crate::cost::Crowding;
use crate::machine::{Library, Progress, Protocol};
use crate::net::{Load, Path, Transfer};
use crate::prediction::Activity;
use crate::slab::NONE;
use crate::units::Time;

impl Engine<'_> {
    /// Adds `count` messages of `bytes` each to the job's traffic.
    pub(super) fn count_messages(&mut self, count: u64, bytes: u64) {
        self.messages_sent = self.messages_sent.saturating_add(count);
        self.bytes_sent = self.bytes_sent.saturating_add(bytes.saturating_mul(count));
    }

    /// Makes a message, which departs when its actor's clock is reached.
    fn dispatch(&mut self, actor: u32, envelope: Envelope, bytes: u64, stage: Stage) -> u32 {
        if !matches!(stage, Stage::Device(_)) {
            self.work(actor, Activity::Transfer, self.costs.overhead(envelope.from, envelope.to));
            self.count_messages(1, bytes);
        }
        let cause = self.actors[actor].at;
        let id = self.messages.insert(Message {
            envelope,
            bytes,
            crowding: Crowding::exchange(bytes),
            stage,
            send: NONE,
            recv: NONE,
            writer: NONE,
            cause,
            arrived: Time::ZERO,
        });
        self.queue.push(cause.time, Event::Depart(id));
        id
    }

    /// Starts a send. Returns its request, or [`NONE`] if it is already done.
    pub(super) fn send(
        &mut self,
        actor: u32,
        envelope: Envelope,
        bytes: u64,
        mode: Mode,
        crowding: Crowding,
    ) -> u32 {
        let Envelope { from, to, .. } = envelope;
        let eager = match mode {
            Mode::Buffered => true,
            Mode::Synchronous => false,
            Mode::Standard | Mode::Ready => self.costs.is_eager(from, to, bytes),
        };
        let stage = match (self.choices.library, eager) {
            (Library::Simgrid, _) => Stage::Offer,
            (_, true) => Stage::Eager,
            (_, false) => Stage::Ask,
        };
        let id = self.dispatch(actor, envelope, bytes, stage);
        self.messages[id].crowding = crowding;
        if eager {
            self.work(actor, Activity::Transfer, self.costs.copying(from, to, bytes));
            return NONE;
        }
        let request = self.request(RequestPurpose::Send(envelope), self.actors[actor].at);
        self.messages[id].send = request;
        // What is buffered when the send returns has yet to be worked on.
        self.requests[request].cost = self.costs.copying(from, to, bytes - self.head_bytes(id));
        // Adapters fetch the data themselves, but a socket must be written to.
        let network = self.costs.network_between(from, to);
        if network.is_some_and(|network| network.protocol == Some(Protocol::Tcp)) {
            self.messages[id].writer = from;
        }
        request
    }

    /// Starts a receive, and returns its request.
    pub(super) fn receive(&mut self, actor: u32, envelope: Envelope) -> u32 {
        let request = self.request(RequestPurpose::Recv(envelope), self.actors[actor].at);
        if let Some(id) = self.matching.meet(Side::Receive, envelope, request) {
            self.messages[id].recv = request;
            if self.messages[id].stage == Stage::Ask && self.answers_only_in_calls(actor) {
                self.actors[actor].unanswered.push(id);
            } else {
                self.matched(id, self.actors[actor].at);
            }
        }
        request
    }

    /// Starts to wait until a receive could be matched, and returns the request for that.
    pub(super) fn probe(&mut self, actor: u32, envelope: Envelope) -> u32 {
        let request = self.request(RequestPurpose::Recv(envelope), self.actors[actor].at);
        match self.matching.peek(&envelope) {
            Some(id) => self.complete(request, self.messages[id].arrived, self.messages[id].cause),
            None => self.actors[actor].probe = Some((envelope, request)),
        }
        request
    }

    /// Starts a put, and returns the request for it to have landed. A blocking one holds its actor
    /// until the buffer is free.
    pub(super) fn put(&mut self, actor: u32, peer: u32, bytes: u64, blocking: bool) -> u32 {
        let from = self.actors[actor].at.rank;
        let id = self.dispatch(actor, Envelope::one_sided(from, peer), bytes, Stage::Put);
        self.work(actor, Activity::Transfer, self.costs.copying(from, peer, bytes));
        let purpose = RequestPurpose::Other(Activity::Transfer);
        let cause = self.actors[actor].at;
        if blocking && !self.costs.is_eager(from, peer, bytes) {
            let sent = self.request(purpose, cause);
            self.messages[id].send = sent;
            self.wait_for(actor, sent);
        }
        let landed = self.request(purpose, cause);
        self.messages[id].recv = landed;
        landed
    }

    /// Starts a get, and returns its request.
    pub(super) fn get(&mut self, actor: u32, peer: u32, bytes: u64) -> u32 {
        let to = self.actors[actor].at.rank;
        let id = self.dispatch(actor, Envelope::one_sided(peer, to), bytes, Stage::Get);
        self.request_arrival(id, Activity::Transfer)
    }

    /// Moves bytes for a device, and has the actor wait for their arrival.
    pub(super) fn move_for_device(
        &mut self,
        actor: u32,
        path: Path,
        bytes: u64,
        activity: Activity,
    ) {
        let rank = self.actors[actor].at.rank;
        let id = self.dispatch(actor, Envelope::one_sided(rank, rank), bytes, Stage::Device(path));
        let request = self.request_arrival(id, activity);
        self.wait_for(actor, request);
    }

    /// Makes the request that a message completes when it arrives.
    fn request_arrival(&mut self, id: u32, activity: Activity) -> u32 {
        let request = self.request(RequestPurpose::Other(activity), self.messages[id].cause);
        self.messages[id].recv = request;
        request
    }

    /// Whether an actor deals with its peers only while it is in a call.
    fn answers_only_in_calls(&self, actor: u32) -> bool {
        self.machine.mpi.progress == Progress::Calls && (actor as usize) < self.ranks.len()
    }

    /// The point from which a rank can deal with its peers. For [`NONE`] that is the start.
    fn responsive_since(&self, rank: u32) -> Moment {
        if self.answers_only_in_calls(rank) {
            self.actors[rank].in_calls_since
        } else {
            Moment::start(0)
        }
    }

    /// Moves a message to `stage`, `delay` after now or after `ready`, whichever is later.
    fn proceed(&mut self, id: u32, stage: Stage, ready: Moment, delay: Time) {
        let message = &mut self.messages[id];
        message.stage = stage;
        if ready.time > message.arrived {
            message.cause = ready;
        }
        let time = self.now.max(ready.time) + delay;
        if time == self.now {
            self.depart(id);
        } else {
            self.queue.push(time, Event::Depart(id));
        }
    }

    /// The processor's time to read one note of a handshake and to write the answer.
    fn answering_time(&self, id: u32) -> Time {
        let Envelope { from, to, .. } = self.messages[id].envelope;
        let overhead = self.costs.overhead(from, to);
        overhead + overhead
    }

    /// Carries on with a message that has met its receive, which was ready at `ready`.
    pub(super) fn matched(&mut self, id: u32, ready: Moment) {
        match self.messages[id].stage {
            Stage::Ask => self.proceed(id, Stage::Grant, ready, self.answering_time(id)),
            Stage::Offer => self.proceed(id, Stage::Data, ready, Time::ZERO),
            _ => self.deliver(id, ready.time),
        }
    }

    /// Ends a message that has arrived, no sooner than `earliest`.
    fn deliver(&mut self, id: u32, earliest: Time) {
        let Message { envelope, bytes, stage, send, recv, cause, mut arrived, .. } =
            self.messages[id];
        self.messages.remove(id);
        if matches!(stage, Stage::Eager | Stage::Data) {
            self.requests[recv].cost = self.costs.overhead(envelope.from, envelope.to);
            arrived += self.costs.unexplained_delay(envelope.from, envelope.to, bytes);
        }
        let time = arrived.max(earliest);
        self.complete(send, time, cause);
        self.complete(recv, time, cause);
    }

    /// Gives a message that has reached its rank to a receive or a probe, or leaves it to wait.
    fn offer_to_receiver(&mut self, id: u32) {
        let Message { envelope, cause, stage, .. } = self.messages[id];
        if let Some(request) = self.matching.meet(Side::Message, envelope, id) {
            self.messages[id].recv = request;
            let posted = self.requests[request].cause;
            let responsive = self.responsive_since(envelope.to);
            let held_up = stage == Stage::Ask && responsive.time > posted.time;
            return self.matched(id, if held_up { responsive } else { posted });
        }
        let probe = &mut self.actors[envelope.to].probe;
        if let Some((_, request)) = probe.take_if(|(wanted, _)| wanted.accepts(&envelope)) {
            self.complete(request, self.now, cause);
        }
    }

    /// The bytes of a message that go out before its send returns.
    fn head_bytes(&self, id: u32) -> u64 {
        let Message { envelope, bytes, .. } = self.messages[id];
        let network = self.costs.network_between(envelope.from, envelope.to);
        bytes.saturating_sub(network.map_or(0, |network| network.send_buffer.0))
    }

    /// Hands a message's present stage to the network.
    pub(super) fn depart(&mut self, id: u32) {
        let Envelope { from, to, .. } = self.messages[id].envelope;
        let transfer = match self.messages[id].stage {
            Stage::Offer => return self.arrived(id),
            Stage::Head => return self.depart_in_two(id),
            Stage::Device(path) => self.without_ranks(id, path, self.messages[id].bytes),
            Stage::Ask => self.note(id, from, to),
            Stage::Grant | Stage::Get => self.note(id, to, from),
            Stage::Eager | Stage::Data | Stage::Put => self.data(id),
        };
        match (&mut self.packets, transfer.path) {
            (Some(packets), Path::Network { .. }) => packets.send(self.now, transfer),
            _ => self.flows.send(self.now, transfer, &mut self.notices),
        }
    }

    /// A transfer that takes only the time of its bytes and headers, and keeps no order.
    fn without_ranks(&self, token: u32, path: Path, bytes: u64) -> Transfer {
        let load = match (&self.machine.network, path) {
            (Some(network), Path::Network { .. }) => Load::plain(network.wire_bytes(bytes)),
            _ => Load::plain(bytes),
        };
        Transfer { token, path, connection: None, bytes, load, tell_sent: false }
    }

    /// The connection on which transfers between two ranks keep their order. SimGrid's keep none.
    fn connection(&self, from: u32, to: u32) -> Option<(u32, u32)> {
        (self.choices.library != Library::Simgrid).then_some((from, to))
    }

    /// The transfer of an empty note, as in a handshake.
    fn note(&self, token: u32, from: u32, to: u32) -> Transfer {
        let unordered = self.without_ranks(token, self.costs.path(from, to), 0);
        Transfer { connection: self.connection(from, to), ..unordered }
    }

    /// The transfer of a message's data.
    fn data(&self, token: u32) -> Transfer {
        let Message { envelope: Envelope { from, to, .. }, bytes, crowding, send, .. } =
            self.messages[token];
        Transfer {
            token,
            path: self.costs.path(from, to),
            connection: self.connection(from, to),
            bytes,
            load: self.costs.load(from, to, bytes, crowding),
            tell_sent: send != NONE && self.choices.library != Library::Simgrid,
        }
    }

    /// Sends what the sender must wait for as a message of its own, and the buffered rest behind it.
    fn depart_in_two(&mut self, id: u32) {
        let whole = self.messages[id];
        let head = self.head_bytes(id);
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

    /// Frees the sender of a message whose last byte has left.
    pub(super) fn sent(&mut self, id: u32) {
        let send = std::mem::replace(&mut self.messages[id].send, NONE);
        self.complete(send, self.now, self.messages[id].cause);
    }

    /// Carries on with a message whose present stage has arrived.
    pub(super) fn arrived(&mut self, id: u32) {
        self.messages[id].arrived = self.now;
        let Message { envelope: Envelope { from, to, .. }, bytes, stage, writer, .. } =
            self.messages[id];
        match stage {
            Stage::Eager | Stage::Ask | Stage::Offer => self.offer_to_receiver(id),
            Stage::Grant => {
                let next = if self.head_bytes(id) < bytes { Stage::Head } else { Stage::Data };
                self.proceed(id, next, self.responsive_since(writer), self.answering_time(id));
            }
            Stage::Get => self.proceed(id, Stage::Data, Moment::start(0), Time::ZERO),
            Stage::Put => {
                let acknowledgement =
                    self.costs.path(to, from).route(self.machine, &mut Vec::new());
                self.deliver(id, self.now + acknowledgement);
            }
            Stage::Head | Stage::Data | Stage::Device(_) => self.deliver(id, self.now),
        }
    }
}
