//! Runs a strand's events, and books its time.

use std::collections::VecDeque;

use regatta_trace::{ANY, Event as TraceEvent, Events, Mode, Op, Outcome};

use super::devices::Errand;
use super::matching::{COLLECTIVE, Envelope};
use super::{Cause, Engine, Event, Hop, Purpose};
use crate::collective::{self, Move};
use crate::slab::NONE;
use crate::{Activity, Span, Time};

/// What a strand is there for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Rank,
    /// A nonblocking collective, with the request that it completes.
    Background(u32),
    /// A task of a schedule that has not begun, and one that has.
    Ready(u32),
    Task(u32),
    Ended,
}

pub(super) struct Strand<'a> {
    pub(super) role: Role,
    /// Where it has got to.
    pub(super) at: Cause,
    /// Where it last stopped computing without calls.
    pub(super) attentive: Cause,
    pub(super) call: u32,
    /// The requests that it must see done before it goes on.
    pub(super) waits: VecDeque<u32>,
    /// Messages that asked to be sent, and will be answered when it next waits.
    pub(super) unanswered: Vec<u32>,
    pub(super) probe: Option<(Envelope, u32)>,
    /// What it has to do at a device before it goes on, last first.
    pub(super) errands: Vec<Errand>,
    /// The rest of the collective that it is in, with the context and tag of its messages.
    moves: std::vec::IntoIter<Move>,
    channel: (u32, u32),
    started: Vec<u32>,
    /// An event whose compute has been done.
    held: Option<TraceEvent>,
    events: Events<'a>,
}

impl<'a> Strand<'a> {
    fn new(role: Role, at: Cause, events: Events<'a>) -> Self {
        Self {
            role,
            at,
            attentive: at,
            call: 0,
            waits: VecDeque::new(),
            unanswered: Vec::new(),
            probe: None,
            errands: Vec::new(),
            moves: Vec::new().into_iter(),
            channel: (0, 0),
            started: Vec::new(),
            held: None,
            events,
        }
    }
}

impl Engine<'_> {
    pub(super) fn start_ranks(&mut self) {
        for (rank, program) in (0..).zip(&self.trace.programs) {
            self.strands.insert(Strand::new(Role::Rank, Cause::start(rank), program.events()));
            self.queue.push(Time::ZERO, Event::Wake(rank));
        }
        for (rank, program) in (0..).zip(&self.trace.programs) {
            // Every task needs the rank's start, besides the tasks that list it.
            let mut tasks = vec![(1, Cause::start(rank)); program.tasks.len()];
            let edges =
                program.tasks.iter().flat_map(|task| task.on_finish.iter().chain(&task.on_start));
            edges.for_each(|&later| tasks[later as usize].0 += 1);
            self.ranks[rank as usize].tasks = tasks;
            self.release(0..program.tasks.len() as u32, Cause::start(rank));
        }
    }

    /// Tells tasks that one thing that they need has happened.
    fn release(&mut self, tasks: impl Iterator<Item = u32>, at: Cause) {
        for task in tasks {
            let (needs, latest) = &mut self.ranks[at.rank as usize].tasks[task as usize];
            *needs -= 1;
            if at.time > latest.time {
                *latest = at;
            }
            if *needs == 0 {
                let strand =
                    self.strands.insert(Strand::new(Role::Ready(task), *latest, Events::default()));
                self.queue.push(latest.time, Event::Wake(strand));
            }
        }
    }

    /// Runs a strand until it blocks or ends.
    pub(super) fn run_strand(&mut self, id: u32) {
        while self.see_waits_done(id) {
            let strand = &mut self.strands[id];
            if let Some(next) = strand.moves.next() {
                self.make_move(id, next);
            } else if !strand.errands.is_empty() && strand.at.time > self.now {
                // Devices are shared, so they must hear from ranks in order of time.
                return self.queue.push(strand.at.time, Event::Wake(id));
            } else if let Some(errand) = strand.errands.pop() {
                self.run_errand(id, errand);
            } else if let Some(event) = strand.held.take() {
                self.perform(id, event);
            } else if let Some(event) = strand.events.next() {
                self.begin(id, event);
            } else if let Role::Ready(task) = strand.role {
                strand.role = Role::Task(task);
                let (at, trace) = (strand.at, self.trace);
                let task = &trace.programs[at.rank as usize].tasks[task as usize];
                self.release(task.on_start.iter().copied(), at);
                self.begin(id, task.event.clone());
            } else {
                return self.end(id);
            }
        }
    }

    fn end(&mut self, id: u32) {
        self.answer(id);
        let (at, trace) = (self.strands[id].at, self.trace);
        if at.time > self.last.time {
            self.last = at;
        }
        match std::mem::replace(&mut self.strands[id].role, Role::Ended) {
            Role::Background(request) => self.complete(request, at.time, at),
            Role::Task(task) => {
                let task = &trace.programs[at.rank as usize].tasks[task as usize];
                self.release(task.on_finish.iter().copied(), at);
            }
            _ => return,
        }
        self.strands.remove(id);
    }

    /// Answers the peers that have asked to send.
    fn answer(&mut self, id: u32) {
        if !self.strands[id].unanswered.is_empty() {
            for message in std::mem::take(&mut self.strands[id].unanswered) {
                self.matched(message, self.strands[id].at);
            }
        }
    }

    /// Moves past the requests that are done. Returns false if one is not.
    fn see_waits_done(&mut self, id: u32) -> bool {
        while let Some(&waited) = self.strands[id].waits.front() {
            self.answer(id);
            let request = &mut self.requests[waited];
            let Some(done) = request.done else {
                request.waiter = id;
                return false;
            };
            let (from, cost, purpose) = (request.cause, request.cost, request.purpose);
            self.requests.remove(waited);
            let strand = &mut self.strands[id];
            strand.waits.pop_front();
            if done > strand.at.time {
                self.hops.push(Hop {
                    from,
                    call: strand.call,
                    compute: strand.at.compute,
                    ended: done,
                });
                strand.at.hop = self.hops.len() as u32 - 1;
                let activity = if let Purpose::Other(activity) = purpose {
                    activity
                } else {
                    Activity::Transfer
                };
                self.pass_until(id, Activity::Waiting, from.time.min(done));
                self.pass_until(id, activity, done);
            }
            self.work(id, Activity::Transfer, cost);
        }
        true
    }

    /// Lets a strand's time pass while its processor is free.
    pub(super) fn pass_until(&mut self, id: u32, activity: Activity, end: Time) {
        let strand = &mut self.strands[id];
        if strand.role == Role::Rank {
            self.book(id, activity, end);
        } else {
            strand.at.time = strand.at.time.max(end);
        }
    }

    /// Keeps a strand's processor busy for `length`.
    pub(super) fn work(&mut self, id: u32, activity: Activity, length: Time) {
        if length == Time::ZERO {
            return;
        }
        let strand = &mut self.strands[id];
        if activity == Activity::Compute {
            strand.at.compute += length;
        }
        if let Role::Task(_) = strand.role {
            let free = &mut self.ranks[strand.at.rank as usize].processor_free;
            strand.at.time = strand.at.time.max(*free);
            *free = strand.at.time + length;
        }
        match strand.role {
            Role::Background(_) => strand.at.time += length,
            _ => self.book(id, activity, self.strands[id].at.time + length),
        }
    }

    fn book(&mut self, id: u32, activity: Activity, end: Time) {
        let Strand { at: Cause { rank, time: now, .. }, call, .. } = &mut self.strands[id];
        if end > *now {
            self.ranks[*rank as usize].split.0[activity as usize] += end - *now;
            if *rank < self.options.timeline_ranks {
                self.spans.push(Span { rank: *rank, activity, call: *call, start: *now, end });
            }
            *now = end;
        }
    }

    /// Does the compute that leads up to an event, and then the event if nothing stands between.
    fn begin(&mut self, id: u32, event: TraceEvent) {
        let polls = matches!(event.op, Op::Idle { .. });
        if polls {
            self.answer(id);
        }
        if event.call != 0 {
            self.strands[id].call = event.call;
        }
        if self.offload(id, &event) {
            self.strands[id].held = Some(event);
            return;
        }
        if event.compute > 0 {
            let pace = self.ranks[self.strands[id].at.rank as usize].pace;
            self.work(id, Activity::Compute, Time::from_picos(event.compute as f64 * pace));
            if !polls {
                self.strands[id].attentive = self.strands[id].at;
            }
        }
        self.perform(id, event);
    }

    fn perform(&mut self, id: u32, event: TraceEvent) {
        let rank = self.strands[id].at.rank;
        let recorded = Time::from_picos(event.time as f64 * 1000.0);
        let inbound = |from, context, tag| Envelope { to: rank, from, context, tag };
        match event.op {
            Op::Send { comm, peer, tag, bytes, mode, request } => {
                let started = self.send(
                    id,
                    Envelope { to: peer, from: rank, context: comm, tag },
                    bytes,
                    mode,
                );
                self.keep(id, request, started);
            }
            Op::Recv { comm, peer, tag, request, .. } => {
                let started = self.receive(id, inbound(peer, comm, tag));
                self.keep(id, request, started);
            }
            Op::Probe { comm, peer, tag } => {
                let started = self.probe(id, inbound(peer, comm, tag));
                self.keep(id, 0, started);
            }
            Op::Wait { request, outcome } => self.wait(id, request, outcome),
            Op::Collective { .. } | Op::Exchange { .. } => self.collective(id, event.op),
            Op::Put { peer, bytes, blocking } => {
                let (sent, landed) = self.put(id, peer, bytes, blocking);
                self.keep(id, 0, sent);
                self.ranks[rank as usize].one_sided.push((peer, landed));
            }
            Op::Get { peer, bytes, blocking } => match self.get(id, peer, bytes) {
                request if blocking => self.keep(id, 0, request),
                request => self.ranks[rank as usize].one_sided.push((peer, request)),
            },
            Op::Flush { peer } => {
                let open = &mut self.ranks[rank as usize].one_sided;
                let covered = open.extract_if(.., |open| peer == ANY || open.0 == peer);
                self.strands[id].waits.extend(covered.map(|(_, request)| request));
            }
            Op::File { op, bytes } => self.file(id, op, bytes, recorded),
            Op::Sleep => self.work(id, Activity::Compute, recorded),
            Op::End => self.flush_files(id),
            Op::Name(_) | Op::Comm { .. } | Op::Region(_) | Op::Idle { .. } | Op::Unmodelled => {}
        }
    }

    /// Files a request under the trace's `number` for it, or waits for it if that is 0.
    pub(super) fn keep(&mut self, id: u32, number: u32, request: u32) {
        let strand = &mut self.strands[id];
        if number == 0 {
            return strand.waits.extend((request != NONE).then_some(request));
        }
        let requests = &mut self.ranks[strand.at.rank as usize].requests;
        if requests.len() <= number as usize {
            requests.resize(number as usize + 1, NONE);
        }
        requests[number as usize] = request;
    }

    fn wait(&mut self, id: u32, number: u32, outcome: Outcome) {
        let requests = &mut self.ranks[self.strands[id].at.rank as usize].requests;
        let request =
            requests.get_mut(number as usize).map_or(NONE, |kept| std::mem::replace(kept, NONE));
        if outcome != Outcome::Freed || request == NONE {
            self.keep(id, 0, request);
        } else if self.requests[request].done.is_some() {
            self.requests.remove(request);
        } else {
            self.requests[request].dropped = true;
        }
    }

    /// A rank's position in a communicator, and the count of its collectives there.
    fn member(&mut self, comm: u32, rank: u32) -> &mut (u32, u32) {
        if !self.members.contains_key(&(comm, rank)) {
            let members = (0..).zip(&self.trace.comms[comm as usize]);
            members.for_each(|(position, &member)| {
                _ = self.members.entry((comm, member)).or_insert((position, 0))
            });
        }
        self.members.entry((comm, rank)).or_default()
    }

    fn collective(&mut self, id: u32, op: Op) {
        let (comm, number, kind) = match op {
            Op::Collective { comm, request, kind, .. } => (comm, request, kind as u32),
            Op::Exchange { comm, request, .. } => (comm, request, 15),
            _ => return,
        };
        let (at, call) = (self.strands[id].at, self.strands[id].call);
        let begun = &mut self.member(comm, at.rank).1;
        *begun = begun.wrapping_add(1);
        // With the kind in the tag, ranks that disagree about which collective is next get stuck.
        let channel = (comm | COLLECTIVE, *begun << 4 | kind);
        let (trace, library) = (self.trace, self.library);
        let moves =
            collective::moves(trace, library, at.rank, &op, |comm, rank| self.member(comm, rank).0);
        let mut runner = id;
        if number != 0 {
            let request = self.request(Purpose::Other(Activity::Transfer), at);
            self.keep(id, number, request);
            runner =
                self.strands.insert(Strand::new(Role::Background(request), at, Events::default()));
            self.runnable.push(runner);
        }
        let strand = &mut self.strands[runner];
        (strand.moves, strand.channel, strand.call) = (moves.into_iter(), channel, call);
    }

    fn make_move(&mut self, id: u32, next: Move) {
        let strand = &mut self.strands[id];
        let (rank, (context, tag)) = (strand.at.rank, strand.channel);
        let request = match next {
            Move::Send { peer, bytes } => self.send(
                id,
                Envelope { to: peer, from: rank, context, tag },
                bytes,
                Mode::Standard,
            ),
            Move::Recv { peer } => {
                self.receive(id, Envelope { to: rank, from: peer, context, tag })
            }
            Move::Wait => return strand.waits.extend(strand.started.drain(..)),
            Move::Combine { bytes } => {
                let length = self.machine.memory.reduce.map_or(Time::ZERO, |rate| rate.time(bytes));
                return self.work(id, Activity::Transfer, length);
            }
        };
        self.strands[id].started.extend((request != NONE).then_some(request));
    }
}
