//! Writes a larger job in which a master deals a list of tasks to whichever worker is free.
//!
//! A *task* is what a worker does from one receive from the master up to its next. What comes
//! before its first is its opening, and the last, which tells it to stop, begins its closing.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use regatta_trace::{Event, Mode, Op, Program, Trace};

use crate::extension::{Extension, empty_like};
use crate::laws::{Laws, Sample, scaled};
use crate::recording::{CONTROL_BYTES, CollectiveCall, Recording};
use crate::trend::Problem;

/// With one recording, a master is taken to deal tasks if each worker heard from it this often.
const FEWEST_TASKS: f64 = 3.0;

/// The recorded workers' events, cut into tasks.
pub(crate) struct Farm {
    opening: Vec<Event>,
    /// Every worker's first task, then every worker's second, and so on.
    tasks: Vec<Vec<Event>>,
    closing: Vec<Event>,
}

/// How many tasks a recording's master dealt.
fn task_count(sample: &Sample) -> f64 {
    let dealt = sample.recording.traffic.range((0, 0)..(1, 0));
    dealt.map(|(_, traffic)| traffic.messages as f64 - 1.0).sum()
}

/// A rank's events with every message made blocking, and each receive given its message's size.
fn blocking_events(recording: &Recording, rank: u32) -> Vec<Event> {
    let size_for_rank = |event: Event| match event.op {
        Op::Send { peer, bytes, .. } if peer == rank => Some(bytes),
        _ => None,
    };
    let mut sizes = recording.trace.programs[0].events().filter_map(size_for_rank);
    let mut events: Vec<_> = recording.trace.programs[rank as usize].events().collect();
    for event in &mut events {
        match &mut event.op {
            Op::Recv { bytes, .. } => *bytes = sizes.next().unwrap_or(0),
            Op::Wait { .. } => event.op = Op::Idle { calls: 1 },
            _ => {}
        }
        if let Some(request) = event.op.request_mut() {
            *request = 0;
        }
    }
    events
}

fn is_message(event: &Event) -> bool {
    matches!(event.op, Op::Send { .. } | Op::Recv { .. })
}

impl Farm {
    /// The tasks of a master with workers, if more workers share the same tasks out. If each keeps
    /// its number of messages, it is a share of the data that changes, and this is no farm.
    pub(crate) fn find(laws: &Laws<'_>) -> Option<Self> {
        let recording = &laws.template.recording;
        let for_each_worker =
            |sample: &Sample| task_count(sample) / f64::from(sample.recording.ranks() - 1);
        let shared_out = match laws.exponent_of(for_each_worker) {
            Some(exponent) => exponent < -0.3,
            None => {
                laws.problem == Problem::Fixed && for_each_worker(laws.template) >= FEWEST_TASKS
            }
        };
        if !shared_out {
            return None;
        }
        let mut farm = Self { opening: Vec::new(), tasks: Vec::new(), closing: Vec::new() };
        let mut by_turn = Vec::new();
        for worker in 1..recording.ranks() {
            let events = blocking_events(recording, worker);
            let mut parts: Vec<_> =
                events.chunk_by(|_, next| !matches!(next.op, Op::Recv { .. })).collect();
            farm.closing = parts.pop()?.to_vec();
            let has_opening =
                parts.first().is_some_and(|part| !matches!(part[0].op, Op::Recv { .. }));
            farm.opening = if has_opening { parts.remove(0).to_vec() } else { Vec::new() };
            by_turn.extend(parts.into_iter().map(<[Event]>::to_vec).enumerate());
        }
        by_turn.sort_by_key(|&(turn, _)| turn);
        farm.tasks = by_turn.into_iter().map(|(_, task)| task).collect();
        let has_collective =
            farm.tasks.iter().flatten().any(|event| matches!(event.op, Op::Collective { .. }));
        let stops = farm.closing.first().is_some_and(|event| matches!(event.op, Op::Recv { .. }));
        (stops && !has_collective && !farm.tasks.is_empty()).then_some(farm)
    }

    /// Writes the job on `ranks` ranks, of which there must be at least two.
    pub(crate) fn extend(&self, laws: &Laws<'_>, ranks: u32) -> Extension {
        let recording = &laws.template.recording;
        let growth = laws.growth_to(ranks);
        let more_tasks = growth.powf(laws.exponent_of(task_count).unwrap_or(0.0).clamp(0.0, 1.0));
        let count = (self.tasks.len() as f64 * more_tasks).round() as usize;
        let workers_growth = f64::from(ranks - 1) / f64::from(recording.ranks() - 1);
        let task_factor = laws.compute(ranks).likely * workers_growth / more_tasks;
        let all_bytes =
            |sample: &Sample| sample.recording.traffic.values().map(|sent| sent.data_bytes).sum();
        let size_factor = growth.powf(laws.exponent_of(all_bytes).unwrap_or(0.0)) / more_tasks;

        let master = blocking_events(recording, 0);
        let first = master.iter().position(is_message).unwrap_or(0);
        let after_last = master.iter().rposition(is_message).map_or(first, |last| last + 1);
        let dealing = &master[first..after_last];
        let compute_between: u64 = dealing.iter().skip(1).map(|event| event.compute).sum();
        let mut dealer = Dealer {
            laws,
            trace: empty_like(&recording.trace, ranks),
            size_factor,
            compute_per_message: compute_between
                / dealing.iter().filter(|event| is_message(event)).count().max(1) as u64,
            send_call: dealing
                .iter()
                .find(|event| matches!(event.op, Op::Send { .. }))
                .map_or(0, |event| event.call),
            receive_call: dealing
                .iter()
                .find(|event| matches!(event.op, Op::Recv { .. }))
                .map_or(0, |event| event.call),
            unread: vec![Vec::new(); ranks as usize],
        };
        dealer.give(0, &master[..first], 1.0);
        let before_first = Event { compute: master[first].compute, ..Op::Idle { calls: 1 }.into() };
        dealer.trace.programs[0].push(&before_first);
        let mut free_at = BinaryHeap::new();
        for worker in 1..ranks {
            dealer.give(worker, &self.opening, 1.0);
            free_at.push(Reverse((0, 0, worker)));
        }
        let in_turn = recording.short_of_cores || self.is_dealt_evenly(recording);
        for (turn, task) in (1..).zip(self.tasks.iter().cycle().take(count)) {
            let Some(Reverse((time, _, worker))) = free_at.pop() else { break };
            let length = dealer.give(worker, task, task_factor);
            free_at.push(Reverse((time + if in_turn { 1 } else { length }, turn, worker)));
        }
        while let Some(Reverse((_, _, worker))) = free_at.pop() {
            dealer.give(worker, &self.closing, 1.0);
        }
        for worker in 1..ranks {
            dealer.read_results(worker);
        }
        dealer.give(0, &master[after_last..], 1.0);
        Extension::whole(dealer.trace)
    }

    /// Whether no recorded worker had more than one task more than another.
    fn is_dealt_evenly(&self, recording: &Recording) -> bool {
        let most = self.tasks.len().div_ceil(recording.ranks() as usize - 1) as u64;
        recording.traffic.range((0, 0)..(1, 0)).all(|(_, traffic)| traffic.messages <= most + 1)
    }
}

/// Writes a worker's events together with the master's side of their messages.
struct Dealer<'a> {
    laws: &'a Laws<'a>,
    trace: Trace,
    size_factor: f64,
    /// The master's mean compute before each of its messages.
    compute_per_message: u64,
    /// The trace's numbers for the calls with which the master sends and receives.
    send_call: u32,
    receive_call: u32,
    /// For each worker, the sizes of what it has sent and the master has not yet received.
    unread: Vec<Vec<u64>>,
}

impl Dealer<'_> {
    /// Adds `events` to a rank, with their compute multiplied by `factor`, and returns that compute.
    fn give(&mut self, rank: u32, events: &[Event], factor: f64) -> u64 {
        let ranks = self.trace.ranks();
        let mut length = 0;
        for event in events {
            let resized =
                |bytes| if bytes > CONTROL_BYTES { scaled(bytes, self.size_factor) } else { bytes };
            let op = match event.op {
                Op::Send { bytes, .. } => {
                    let bytes = resized(bytes);
                    self.unread[rank as usize].push(bytes);
                    send(0, bytes)
                }
                Op::Recv { bytes, .. } => {
                    let bytes = resized(bytes);
                    self.read_results(rank);
                    self.master_does(self.send_call, send(rank, bytes));
                    receive(0, bytes)
                }
                Op::Collective { kind, bytes, .. } => {
                    let members = self.laws.template.recording.ranks();
                    let bytes = self
                        .laws
                        .blocks(ranks)
                        .bytes(CollectiveCall { kind, call: 0, members, bytes }, ranks);
                    Op::Collective { kind, comm: 0, root: 0, bytes, sizes: Vec::new(), request: 0 }
                }
                Op::Put { .. } | Op::Get { .. } => Op::Unmodelled,
                ref other => other.clone(),
            };
            let compute = scaled(event.compute, factor);
            length += compute;
            self.program(rank).push(&Event { compute, lost: 0, op, ..*event });
        }
        length
    }

    fn read_results(&mut self, worker: u32) {
        for bytes in std::mem::take(&mut self.unread[worker as usize]) {
            self.master_does(self.receive_call, receive(worker, bytes));
        }
    }

    fn master_does(&mut self, call: u32, op: Op) {
        let event = Event { call, compute: self.compute_per_message, ..op.into() };
        self.program(0).push(&event);
    }

    fn program(&mut self, rank: u32) -> &mut Program {
        &mut self.trace.programs[rank as usize]
    }
}

fn send(peer: u32, bytes: u64) -> Op {
    Op::Send { comm: 0, peer, tag: 0, bytes, mode: Mode::Standard, request: 0 }
}

fn receive(peer: u32, bytes: u64) -> Op {
    Op::Recv { comm: 0, peer, tag: 0, bytes, request: 0 }
}
