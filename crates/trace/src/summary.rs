//! What a trace adds up to: time by call, who sent what to whom, and when ranks were in calls.

use std::collections::BTreeMap;

use crate::event::{Event, Op};
use crate::trace::{Program, Trace};

/// The most rows that a matrix or a timeline has. Larger jobs put several ranks in a row.
const ROWS: u32 = 64;
/// The number of equal spans that the timeline cuts the run into.
const COLUMNS: usize = 120;

/// Every use of one call.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CallTotal {
    /// The call's name, such as `MPI_Send`.
    pub name: String,
    /// How often it was made.
    pub count: u64,
    /// The bytes that it named.
    pub bytes: u64,
    /// The nanoseconds that it took.
    pub nanos: u64,
    /// Whether a replay leaves the call out.
    pub unmodelled: bool,
}

/// The point-to-point and one-sided messages from one row of ranks to another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// How many there were.
    pub messages: u64,
    /// Their bytes.
    pub bytes: u64,
}

/// The totals of a trace.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    /// The calls, longest first.
    pub calls: Vec<CallTotal>,
    /// Each rank's compute time, in nanoseconds.
    pub compute: Vec<u64>,
    /// How long the longest rank ran, in nanoseconds.
    pub nanos: u64,
    /// How many consecutive ranks share a row of `matrix` and `timeline`.
    pub ranks_per_row: u32,
    /// Traffic by the first ranks of the sender's and the receiver's rows.
    pub matrix: BTreeMap<(u32, u32), Traffic>,
    /// For each row and span, the share of the time that was spent in calls.
    pub timeline: Vec<Vec<f32>>,
}

/// The bytes that an operation names: for a collective, one member's block.
pub(crate) fn bytes(op: &Op) -> u64 {
    match op {
        Op::Send { bytes, .. }
        | Op::Recv { bytes, .. }
        | Op::Collective { bytes, .. }
        | Op::Put { bytes, .. }
        | Op::Get { bytes, .. }
        | Op::File { bytes, .. } => *bytes,
        Op::Exchange { sends, .. } => sends.iter().fold(0, |sum, send| sum.saturating_add(send.1)),
        _ => 0,
    }
}

fn add(total: &mut u64, amount: u64) {
    *total = total.saturating_add(amount);
}

impl Program {
    /// Each event with the nanosecond, since the rank began, at which its call was entered.
    pub fn timed_events(&self) -> impl Iterator<Item = (u64, Event)> {
        self.events().scan(0, |now, event| {
            add(now, event.compute + event.lost);
            let entered = *now;
            add(now, event.time);
            Some((entered, event))
        })
    }
}

impl Trace {
    /// The totals of each call that was made, longest first.
    pub fn calls(&self) -> Vec<CallTotal> {
        let total = |name: &String| CallTotal { name: name.clone(), ..CallTotal::default() };
        let mut calls: Vec<_> = self.names.iter().map(total).collect();
        for program in &self.programs {
            let mut current = 0;
            for event in program.events() {
                if event.call != 0 {
                    current = event.call as usize;
                    let count = if let Op::Idle { calls } = event.op { calls } else { 1 };
                    add(&mut calls[current].count, count);
                }
                add(&mut calls[current].bytes, bytes(&event.op));
                add(&mut calls[current].nanos, event.time);
                calls[current].unmodelled |= event.op == Op::Unmodelled;
            }
        }
        calls.retain(|call| call.count > 0);
        calls.sort_by(|a, b| b.nanos.cmp(&a.nanos).then_with(|| a.name.cmp(&b.name)));
        calls
    }

    /// Adds the trace up.
    pub fn summary(&self) -> Summary {
        let ranks_per_row = self.ranks().div_ceil(ROWS).max(1);
        let row = |rank: u32| rank - rank % ranks_per_row;
        let mut summary = Summary { calls: self.calls(), ranks_per_row, ..Summary::default() };
        for (rank, program) in (0..).zip(&self.programs) {
            let mut compute = 0;
            for (entered, event) in program.timed_events() {
                add(&mut compute, event.compute);
                summary.nanos = summary.nanos.max(entered.saturating_add(event.time));
                let (from, to, bytes) = match event.op {
                    Op::Send { peer, bytes, .. } | Op::Put { peer, bytes, .. } => {
                        (rank, peer, bytes)
                    }
                    Op::Get { peer, bytes, .. } => (peer, rank, bytes),
                    _ => continue,
                };
                let traffic = summary.matrix.entry((row(from), row(to))).or_default();
                traffic.messages += 1;
                add(&mut traffic.bytes, bytes);
            }
            summary.compute.push(compute);
        }
        let rows = self.programs.chunks(ranks_per_row as usize);
        summary.timeline = rows.map(|row| shares_in_calls(row, summary.nanos)).collect();
        summary
    }
}

fn shares_in_calls(programs: &[Program], nanos: u64) -> Vec<f32> {
    let width = nanos.max(1) as f64 / COLUMNS as f64;
    let mut shares = vec![0.0; COLUMNS];
    for (entered, event) in programs.iter().flat_map(Program::timed_events) {
        let start = entered as f64 / width;
        let end = start + event.time as f64 / width;
        let touched = shares.iter_mut().enumerate().take(end.ceil() as usize).skip(start as usize);
        for (column, share) in touched {
            *share += end.min(column as f64 + 1.0) - start.max(column as f64);
        }
    }
    shares.iter().map(|share| (share / programs.len() as f64) as f32).collect()
}
