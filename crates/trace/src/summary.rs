//! What a trace adds up to: time by call, who sent what to whom, and when ranks were in calls.
//!
//! A summary takes each rank's events once, in order, and its size does not depend on their number.
//! So every node sums up its own ranks as streams, and the launcher only merges the summaries.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::decode::Events;
use crate::error::{Damage, Error};
use crate::event::{Event, Op, Outcome};
use crate::trace::{Program, Trace};

/// The most rows that a matrix or a timeline has. Larger jobs put several ranks in a row.
const ROWS: u32 = 64;
/// The number of equal spans that the timeline cuts the run into.
const COLUMNS: usize = 120;
/// How much of a file is read at a time, and the most that one event may take.
const PIECE_BYTES: usize = 1 << 20;
const LARGEST_EVENT_BYTES: usize = 128 << 20;

/// Every use of one call.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallTotal {
    /// The function that was called.
    pub name: String,
    /// How often it was called.
    pub count: u64,
    /// The bytes that the calls named.
    pub bytes: u64,
    /// The time that they took.
    pub nanos: u64,
    /// Whether a replay leaves the call out.
    pub unmodelled: bool,
}

/// The point-to-point and one-sided messages from one row of ranks to another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    /// How many messages there were.
    pub messages: u64,
    /// The bytes in them.
    pub bytes: u64,
}

/// The totals of some or all ranks of a trace. A *row* is a few consecutive ranks, and is named by
/// the first of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    /// How many ranks the whole job has.
    pub ranks: u32,
    /// The calls, longest first.
    pub calls: Vec<CallTotal>,
    /// The compute time of each rank that is summed up here, in nanoseconds.
    pub compute: BTreeMap<u32, u64>,
    /// How long the longest rank ran, in nanoseconds.
    pub nanos: u64,
    /// Traffic by the sender's row, and then by the receiver's.
    pub matrix: BTreeMap<u32, BTreeMap<u32, Traffic>>,
    /// When each row was in calls.
    in_calls: BTreeMap<u32, Occupancy>,
    /// How many ranks reached the end of MPI.
    finished_ranks: u32,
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

/// The nanoseconds spent in calls during each of some equal bins of time. The bins double in width
/// whenever the time outgrows them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Occupancy {
    /// A bin is 2 to this power nanoseconds wide.
    width_bits: u32,
    bins: Vec<u64>,
}

impl Occupancy {
    const MOST_BINS: u64 = 1024;

    fn double(&mut self) {
        self.width_bits += 1;
        let sum = |pair: &[u64]| pair.iter().fold(0_u64, |sum, &nanos| sum.saturating_add(nanos));
        self.bins = self.bins.chunks(2).map(sum).collect();
    }

    fn add_call(&mut self, start: u64, end: u64) {
        while end >> self.width_bits >= Self::MOST_BINS {
            self.double();
        }
        let last = end >> self.width_bits;
        if self.bins.len() as u64 <= last {
            self.bins.resize(last as usize + 1, 0);
        }
        for bin in start >> self.width_bits..=last {
            let bin_start = bin << self.width_bits;
            let bin_end = bin_start.saturating_add(1 << self.width_bits);
            add(&mut self.bins[bin as usize], end.min(bin_end) - start.max(bin_start));
        }
    }

    fn merge(&mut self, mut other: Self) {
        while self.width_bits < other.width_bits {
            self.double();
        }
        while other.width_bits < self.width_bits {
            other.double();
        }
        self.bins.resize(self.bins.len().max(other.bins.len()), 0);
        for (mine, theirs) in self.bins.iter_mut().zip(other.bins) {
            add(mine, theirs);
        }
    }

    /// For each column of a run of so many nanoseconds, the mean number of ranks in calls.
    fn columns(&self, nanos: u64) -> [f64; COLUMNS] {
        let column_nanos = nanos.max(1) as f64 / COLUMNS as f64;
        let bin_columns = f64::from(self.width_bits).exp2() / column_nanos;
        let mut columns = [0.0; COLUMNS];
        for (bin, &in_calls) in self.bins.iter().enumerate() {
            let start = bin as f64 * bin_columns;
            let end = (start + bin_columns).min(COLUMNS as f64);
            let touched = columns.iter_mut().enumerate().take(end.ceil() as usize);
            for (column, ranks) in touched.skip(start as usize).filter(|_| end > start) {
                let overlap = end.min(column as f64 + 1.0) - start.max(column as f64);
                *ranks += in_calls as f64 * overlap / (end - start) / column_nanos;
            }
        }
        columns
    }
}

/// Adds up the events of one rank.
#[derive(Default)]
struct RankTotals {
    rank: u32,
    ranks_per_row: u32,
    /// By the number of the call. Number 0 stands for none.
    calls: Vec<CallTotal>,
    /// The number of the call that the last event belonged to.
    current: usize,
    /// For each open request, the call that started it and the bytes that were counted for it.
    open: FxHashMap<u32, (usize, u64)>,
    now: u64,
    compute: u64,
    /// Traffic by the rows of its sender and its receiver.
    traffic: FxHashMap<(u32, u32), Traffic>,
    in_calls: Occupancy,
    has_finished: bool,
}

impl RankTotals {
    fn new(rank: u32, ranks: u32, names: &[String]) -> Self {
        let total = |name: &String| CallTotal { name: name.clone(), ..CallTotal::default() };
        let calls = names.iter().map(total).collect();
        Self { rank, ranks_per_row: ranks_per_row(ranks), calls, ..Self::default() }
    }

    fn add(&mut self, mut event: Event) {
        if let Op::Name(name) = event.op {
            return self.calls.push(CallTotal { name, ..CallTotal::default() });
        }
        add(&mut self.compute, event.compute);
        add(&mut self.now, event.compute + event.lost);
        let entered = self.now;
        add(&mut self.now, event.time);
        if event.time > 0 {
            self.in_calls.add_call(entered, self.now);
        }
        self.add_to_call(&event);
        match event.op {
            Op::Send { peer, bytes, .. } | Op::Put { peer, bytes, .. } => {
                self.add_message(self.rank, peer, bytes);
            }
            Op::Get { peer, bytes, .. } => self.add_message(peer, self.rank, bytes),
            Op::Wait { request, outcome } => self.settle(request, outcome),
            Op::End => self.has_finished = true,
            _ => {}
        }
        if let Some(&mut request @ 1..) = event.op.request_mut() {
            self.open.insert(request, (self.current, bytes(&event.op)));
        }
    }

    fn add_to_call(&mut self, event: &Event) {
        if event.call != 0 {
            self.current = event.call as usize;
        }
        let Some(call) = self.calls.get_mut(self.current) else { return };
        if event.call != 0 {
            add(&mut call.count, if let Op::Idle { calls } = event.op { calls } else { 1 });
        }
        add(&mut call.bytes, bytes(&event.op));
        add(&mut call.nanos, event.time);
        call.unmodelled |= matches!(event.op, Op::Unmodelled);
    }

    fn row_of(&self, rank: u32) -> u32 {
        (rank / self.ranks_per_row).min(ROWS - 1) * self.ranks_per_row
    }

    fn add_message(&mut self, from: u32, to: u32, bytes: u64) {
        let traffic = self.traffic.entry((self.row_of(from), self.row_of(to))).or_default();
        traffic.messages += 1;
        add(&mut traffic.bytes, bytes);
    }

    /// Only the end of a request tells what it moved, which belongs to the call that started it.
    fn settle(&mut self, request: u32, outcome: Outcome) {
        let Some((call, counted)) = self.open.remove(&request) else { return };
        let moved = match outcome {
            Outcome::Received { bytes, .. } => bytes,
            Outcome::Cancelled => 0,
            Outcome::Done | Outcome::Freed => return,
        };
        if let Some(call) = self.calls.get_mut(call) {
            call.bytes = call.bytes.saturating_sub(counted).saturating_add(moved);
        }
    }

    fn into_summary(mut self, ranks: u32) -> Summary {
        let mut matrix: BTreeMap<u32, BTreeMap<u32, Traffic>> = BTreeMap::new();
        for (&(from, to), &traffic) in &self.traffic {
            matrix.entry(from).or_default().insert(to, traffic);
        }
        self.calls.retain(|call| call.count > 0);
        let mut summary = Summary::default();
        summary.merge(Summary {
            ranks,
            compute: BTreeMap::from([(self.rank, self.compute)]),
            nanos: self.now,
            matrix,
            in_calls: BTreeMap::from([(self.row_of(self.rank), self.in_calls)]),
            calls: self.calls,
            finished_ranks: self.has_finished.into(),
        });
        summary
    }
}

fn ranks_per_row(ranks: u32) -> u32 {
    ranks.div_ceil(ROWS).max(1)
}

impl Summary {
    /// Sums up the file that the recorder wrote for one rank, before it is compressed.
    pub fn of_file(path: &Path) -> Result<Self, Error> {
        let file = File::open(path).map_err(Error::io(path))?;
        let read_more = |buffer: &mut Vec<u8>| {
            let wanted = PIECE_BYTES.max(buffer.len()) as u64;
            (&file).take(wanted).read_to_end(buffer).map_err(Error::io(path))
        };
        let mut buffer = Vec::new();
        read_more(&mut buffer)?;
        let mut events = Events::new(&buffer);
        let header = events.header().map_err(|cause| Error::file(path, cause))?;
        let mut totals = RankTotals::new(header.rank, header.ranks, &[String::new()]);
        // How many bytes of the buffer have been summed up, and how many came before the buffer.
        let mut used = events.offset();
        let mut passed = 0;
        loop {
            buffer.drain(..used);
            passed += used;
            let is_last_piece = read_more(&mut buffer)? == 0 || buffer.len() > LARGEST_EVENT_BYTES;
            let mut events = Events::new(&buffer);
            let stop = loop {
                used = events.offset();
                match events.read() {
                    Ok(Some(event)) => totals.add(event),
                    other => break other,
                }
            };
            match stop {
                Ok(_) if is_last_piece || used < buffer.len() => {
                    return Ok(totals.into_summary(header.ranks));
                }
                Err(cause) if is_last_piece => {
                    let cause = Damage::Encoding(cause);
                    return Err(Error::Damaged { path: path.into(), offset: passed + used, cause });
                }
                // The piece ended, perhaps within an event.
                _ => {}
            }
        }
    }

    /// Adds the totals of other ranks of the same job.
    pub fn merge(&mut self, other: Self) {
        self.ranks = self.ranks.max(other.ranks);
        self.nanos = self.nanos.max(other.nanos);
        self.finished_ranks += other.finished_ranks;
        self.compute.extend(other.compute);
        for call in other.calls {
            self.add_call(call);
        }
        self.calls.sort_by(|a, b| b.nanos.cmp(&a.nanos).then_with(|| a.name.cmp(&b.name)));
        for (from, row) in other.matrix {
            for (to, traffic) in row {
                let mine = self.matrix.entry(from).or_default().entry(to).or_default();
                add(&mut mine.messages, traffic.messages);
                add(&mut mine.bytes, traffic.bytes);
            }
        }
        for (row, occupancy) in other.in_calls {
            self.in_calls.entry(row).or_default().merge(occupancy);
        }
    }

    fn add_call(&mut self, call: CallTotal) {
        let Some(mine) = self.calls.iter_mut().find(|mine| mine.name == call.name) else {
            return self.calls.push(call);
        };
        add(&mut mine.count, call.count);
        add(&mut mine.bytes, call.bytes);
        add(&mut mine.nanos, call.nanos);
        mine.unmodelled |= call.unmodelled;
    }

    /// Whether every rank of the job is here, and reached the end of MPI.
    pub fn is_complete(&self) -> bool {
        self.finished_ranks == self.ranks
    }

    /// How many consecutive ranks share a row.
    pub fn ranks_per_row(&self) -> u32 {
        ranks_per_row(self.ranks)
    }

    /// For each row and each equal span of the run, the share of the time that was spent in calls.
    pub fn timeline(&self) -> Vec<[f64; COLUMNS]> {
        let shares = |row: u32| {
            let members = f64::from(self.ranks_per_row().min(self.ranks - row));
            let ranks = self.in_calls.get(&row).map(|occupancy| occupancy.columns(self.nanos));
            ranks.unwrap_or([0.0; COLUMNS]).map(|ranks| (ranks / members).min(1.0))
        };
        (0..self.ranks).step_by(self.ranks_per_row() as usize).map(shares).collect()
    }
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
        let mut totals = RankTotals::new(0, self.ranks(), &self.names);
        for program in &self.programs {
            totals.current = 0;
            for event in program.events() {
                totals.add_to_call(&event);
            }
        }
        totals.into_summary(self.ranks()).calls
    }

    /// Adds the trace up.
    pub fn summary(&self) -> Summary {
        let mut summary = Summary::default();
        for (rank, program) in (0..).zip(&self.programs) {
            let mut totals = RankTotals::new(rank, self.ranks(), &self.names);
            for event in program.events() {
                totals.add(event);
            }
            summary.merge(totals.into_summary(self.ranks()));
        }
        summary
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Header, Library, Mode, native};

    /// A rank of two that computes for a microsecond, and then spends three in an exchange.
    fn write_rank(folder: &Path, rank: u32, exchanges: u64) {
        let mut bytes = Vec::new();
        Header { rank, ranks: 2, library: Library::Mpich }.encode(&mut bytes);
        Event::from(Op::Name("MPI_Sendrecv".into())).encode(&mut bytes);
        let (comm, peer, tag) = (0, 1 - rank, 0);
        for _ in 0..exchanges {
            let op = Op::Recv { comm, peer, tag, bytes: 0, request: 1 };
            Event { call: 1, compute: 1000, lost: 0, time: 3000, op }.encode(&mut bytes);
            let send = Op::Send { comm, peer, tag, bytes: 300, mode: Mode::Standard, request: 0 };
            Event::from(send).encode(&mut bytes);
            let outcome = Outcome::Received { peer, tag, bytes: 300 };
            Event::from(Op::Wait { request: 1, outcome }).encode(&mut bytes);
        }
        Event::from(Op::End).encode(&mut bytes);
        bytes.extend([0; 100]);
        std::fs::write(folder.join(format!("rank-{rank}.trace")), bytes).unwrap();
    }

    #[test]
    fn files_of_several_pieces_add_up_to_what_the_whole_trace_does() {
        let folder = tempfile::tempdir().unwrap();
        let mut streamed = Summary::default();
        for rank in [0, 1] {
            write_rank(folder.path(), rank, 90_000);
            assert!(!streamed.is_complete() || rank == 0);
            streamed.merge(
                Summary::of_file(&folder.path().join(format!("rank-{rank}.trace"))).unwrap(),
            );
        }
        assert_eq!(streamed, native::read(folder.path()).unwrap().summary());
        assert!(streamed.is_complete());
        assert_eq!((streamed.calls[0].count, streamed.calls[0].bytes), (180_000, 180_000 * 600));
        assert_eq!(streamed.matrix[&1][&0], Traffic { messages: 90_000, bytes: 90_000 * 300 });
        assert!(streamed.timeline().as_flattened().iter().all(|share| (share - 0.75).abs() < 0.01));
    }

    #[test]
    fn a_file_that_ends_within_an_event_is_damaged() {
        let folder = tempfile::tempdir().unwrap();
        write_rank(folder.path(), 0, 2);
        let path = folder.path().join("rank-0.trace");
        let bytes = std::fs::read(&path).unwrap();
        std::fs::write(&path, &bytes[..bytes.len() - 103]).unwrap();
        assert!(matches!(Summary::of_file(&path), Err(Error::Damaged { .. })));
    }
}
