//! Runs an actor's events.

use std::ops::ControlFlow;

use regatta_trace::{ANY, Event as TraceEvent, Events, Op, Outcome, ScheduledEvent};

use super::matching::Envelope;
use super::state::{
    Actor, Delay, Engine, Event, Moment, OneSided, Prerequisites, Request, RequestPurpose, Role,
};
use crate::cost::Crowding;
use crate::prediction::Activity;
use crate::slab::NONE;
use crate::units::Time;

impl<'a> Engine<'a> {
    /// Makes an actor for each rank, and for each operation of a schedule that needs no other.
    pub(super) fn start_ranks(&mut self) {
        for (rank, program) in (0..).zip(&self.trace.programs) {
            self.actors.insert(Actor::new(Role::Rank, Moment::start(rank), program.events()));
            self.queue.push(Time::ZERO, Event::Wake(rank));
        }
        for (rank, program) in (0..).zip(&self.trace.programs) {
            // Every operation needs the rank's start, besides the operations that list it.
            let start = Moment::start(rank);
            let count = program.schedule.len();
            let mut prerequisites = vec![Prerequisites { unmet: 1, latest: start }; count];
            for operation in &program.schedule {
                for &later in operation.on_finish.iter().chain(&operation.on_start) {
                    prerequisites[later as usize].unmet += 1;
                }
            }
            self.ranks[rank as usize].prerequisites = prerequisites;
            self.meet_prerequisite(0..count as u32, start);
        }
    }

    fn scheduled(&self, rank: u32, index: u32) -> &'a ScheduledEvent {
        &self.trace.programs[rank as usize].schedule[index as usize]
    }

    /// Tells operations of a schedule that one thing that they need has happened.
    fn meet_prerequisite(&mut self, operations: impl Iterator<Item = u32>, at: Moment) {
        for index in operations {
            let Prerequisites { unmet, latest } =
                &mut self.ranks[at.rank as usize].prerequisites[index as usize];
            *unmet -= 1;
            if at.time > latest.time {
                *latest = at;
            }
            if *unmet == 0 {
                let actor = Actor::new(Role::Scheduled(index), *latest, Events::default());
                self.queue.push(latest.time, Event::Wake(self.actors.insert(actor)));
            }
        }
    }

    /// Runs an actor until it blocks or ends.
    pub(super) fn run_actor(&mut self, id: u32) {
        while self.finish_waits(id).is_continue() {
            let actor = &mut self.actors[id];
            if let Some(step) = actor.collective.steps.next() {
                self.take_step(id, step);
            } else if !actor.device_accesses.is_empty() && actor.at.time > self.now {
                // Devices are shared, so they must hear from ranks in order of time.
                return self.queue.push(actor.at.time, Event::Wake(id));
            } else if let Some(access) = actor.device_accesses.pop() {
                self.access_device(id, access);
            } else if let Some(event) = actor.held.take() {
                self.perform(id, event);
            } else if let Some(event) = actor.events.next() {
                self.begin(id, event);
            } else if let Role::Scheduled(index) = actor.role {
                actor.role = Role::Operating(index);
                let at = actor.at;
                let operation = self.scheduled(at.rank, index);
                self.meet_prerequisite(operation.on_start.iter().copied(), at);
                self.begin(id, operation.event.clone());
            } else {
                return self.end(id);
            }
        }
    }

    fn end(&mut self, id: u32) {
        self.answer_peers(id);
        let at = self.actors[id].at;
        if at.time > self.last.time {
            self.last = at;
        }
        match std::mem::replace(&mut self.actors[id].role, Role::Ended) {
            Role::Background(request) => self.complete(request, at.time, at),
            Role::Operating(index) => {
                let operation = self.scheduled(at.rank, index);
                self.meet_prerequisite(operation.on_finish.iter().copied(), at);
            }
            _ => return,
        }
        self.actors.remove(id);
    }

    /// Answers the peers that have asked to send.
    fn answer_peers(&mut self, id: u32) {
        if !self.actors[id].unanswered.is_empty() {
            for message in std::mem::take(&mut self.actors[id].unanswered) {
                self.matched(message, self.actors[id].at);
            }
        }
    }

    /// Moves past the requests that are done, and breaks at one that is not.
    fn finish_waits(&mut self, id: u32) -> ControlFlow<()> {
        while let Some(&waited) = self.actors[id].waits.front() {
            self.answer_peers(id);
            let Request { done, cause, cost, purpose, .. } = self.requests[waited];
            let Some(done) = done else {
                self.requests[waited].waiter = id;
                return ControlFlow::Break(());
            };
            self.requests.remove(waited);
            let actor = &mut self.actors[id];
            actor.waits.pop_front();
            if done > actor.at.time {
                actor.at.delay = self.delays.len() as u32;
                let delay =
                    Delay { cause, call: actor.call, compute: actor.at.compute, ended: done };
                self.delays.push(delay);
                let activity = match purpose {
                    RequestPurpose::Other(activity) => activity,
                    RequestPurpose::Send(_) | RequestPurpose::Recv(_) => Activity::Transfer,
                };
                self.pass_until(id, Activity::Waiting, cause.time.min(done));
                self.pass_until(id, activity, done);
            }
            self.work(id, Activity::Transfer, cost);
        }
        ControlFlow::Continue(())
    }

    /// Does the compute that leads up to an event, and then the event if nothing stands between.
    fn begin(&mut self, id: u32, event: TraceEvent) {
        let polls = matches!(event.op, Op::Idle { .. });
        if polls {
            self.answer_peers(id);
        }
        if event.call != 0 {
            self.actors[id].call = event.call;
        }
        if self.offload(id, &event) {
            self.actors[id].held = Some(event);
            return;
        }
        if event.compute > 0 {
            let pace = self.ranks[self.actors[id].at.rank as usize].pace;
            self.work(id, Activity::Compute, Time::from_picos(event.compute as f64 * pace));
            if !polls {
                self.actors[id].in_calls_since = self.actors[id].at;
            }
        }
        self.perform(id, event);
    }

    fn perform(&mut self, id: u32, event: TraceEvent) {
        let rank = self.actors[id].at.rank;
        let recorded = || Time::from_picos(event.time as f64 * 1000.0);
        let inbound = |from, context, tag| Envelope { to: rank, from, context, tag };
        match event.op {
            Op::Send { comm, peer, tag, bytes, mode, request } => {
                let envelope = Envelope { to: peer, from: rank, context: comm, tag };
                let started = self.send(id, envelope, bytes, mode, Crowding::exchange(bytes));
                self.file_or_wait(id, request, started);
            }
            Op::Recv { comm, peer, tag, request, .. } => {
                let started = self.receive(id, inbound(peer, comm, tag));
                self.file_or_wait(id, request, started);
            }
            Op::Probe { comm, peer, tag } => {
                let started = self.probe(id, inbound(peer, comm, tag));
                self.wait_for(id, started);
            }
            Op::Wait { request, outcome } => self.wait(id, request, outcome),
            Op::Collective { .. } | Op::Exchange { .. } => self.begin_collective(id, &event.op),
            Op::Put { peer, bytes, blocking } => {
                let request = self.put(id, peer, bytes, blocking);
                self.ranks[rank as usize].one_sided.push(OneSided { peer, request });
            }
            Op::Get { peer, bytes, blocking } => {
                let request = self.get(id, peer, bytes);
                if blocking {
                    self.wait_for(id, request);
                } else {
                    self.ranks[rank as usize].one_sided.push(OneSided { peer, request });
                }
            }
            Op::Flush { peer } => {
                let open = &mut self.ranks[rank as usize].one_sided;
                let covered = open.extract_if(.., |open| peer == ANY || open.peer == peer);
                self.actors[id].waits.extend(covered.map(|open| open.request));
            }
            Op::File { op, bytes } => self.file(id, op, bytes, recorded()),
            Op::Sleep => self.work(id, Activity::Compute, recorded()),
            Op::End => self.flush_files(id),
            Op::Name(_) | Op::Comm { .. } | Op::Region(_) | Op::Idle { .. } | Op::Unmodelled => {}
        }
    }

    /// Ends the request that the trace calls `number`.
    fn wait(&mut self, id: u32, number: u32, outcome: Outcome) {
        let requests = &mut self.ranks[self.actors[id].at.rank as usize].requests;
        let Some(filed) = requests.get_mut(number as usize) else { return };
        let request = std::mem::replace(filed, NONE);
        if outcome != Outcome::Freed || request == NONE {
            self.wait_for(id, request);
        } else if self.requests[request].done.is_some() {
            self.requests.remove(request);
        } else {
            self.requests[request].dropped = true;
        }
    }
}
