//! A trace in the simple form that scaling works on, and its totals.
//!
//! In that form every receive names its sender, every member of a collective gives the same size,
//! and a direct exchange has become either a collective or single messages.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use regatta_trace::{ANY, Collective, Event, Mode, Op, Outcome, Program, Trace};
use rustc_hash::FxHashMap;

use crate::error::Error;

/// A message of up to this many bytes holds a count or a sum, whose size does not scale.
pub(crate) const CONTROL_BYTES: u64 = 16;
/// Ranks count as all talking to each other if this share of their pairs do.
pub(crate) const DENSE: f64 = 0.75;
/// Request numbers from here up are free for the messages that a direct exchange becomes.
const SPARE_REQUESTS: u32 = 1 << 23;

/// What one rank sent to another.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Traffic {
    pub(crate) messages: u64,
    /// The bytes of the messages that are larger than [`CONTROL_BYTES`].
    pub(crate) data_bytes: f64,
}

/// What one rank did in all.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RankTotals {
    /// In the trace's unit of compute.
    pub(crate) compute: f64,
    pub(crate) file_bytes: f64,
}

/// One call of a collective.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CollectiveCall {
    pub(crate) kind: Collective,
    /// The trace's number for the call's name.
    pub(crate) call: u32,
    pub(crate) members: u32,
    pub(crate) bytes: u64,
}

/// One recorded run.
pub(crate) struct Recording {
    /// What the user called it.
    pub(crate) name: String,
    pub(crate) trace: Trace,
    /// Whether it had more ranks than free cores.
    pub(crate) short_of_cores: bool,
    /// By sender and receiver.
    pub(crate) traffic: BTreeMap<(u32, u32), Traffic>,
    pub(crate) totals: Vec<RankTotals>,
    /// Rank 0's collectives, in order.
    pub(crate) collectives: Vec<CollectiveCall>,
    /// The communicators of collectives that have more than one rank and fewer than all.
    pub(crate) partial_comms: BTreeSet<u32>,
}

impl Recording {
    pub(crate) fn new(name: String, trace: &Trace) -> Result<Self, Error> {
        if trace.programs.iter().any(|program| program.cut_short) {
            return Err(Error::CutShort(name));
        }
        if trace.programs.iter().any(|program| !program.schedule.is_empty()) {
            return Err(Error::Schedule(name));
        }
        let mut recording = Self {
            name,
            trace: simplified(trace),
            short_of_cores: trace.was_short_of_cores(),
            traffic: BTreeMap::new(),
            totals: vec![RankTotals::default(); trace.programs.len()],
            collectives: Vec::new(),
            partial_comms: BTreeSet::new(),
        };
        recording.add_up();
        Ok(recording)
    }

    fn add_up(&mut self) {
        for (rank, program) in (0..).zip(&self.trace.programs) {
            let totals = &mut self.totals[rank as usize];
            for Event { call, compute, op, .. } in program.events() {
                totals.compute += compute as f64;
                match op {
                    Op::Send { peer, bytes, .. }
                    | Op::Put { peer, bytes, .. }
                    | Op::Get { peer, bytes, .. }
                        if peer != rank =>
                    {
                        let traffic = self.traffic.entry((rank, peer)).or_default();
                        traffic.messages += 1;
                        traffic.data_bytes +=
                            if bytes > CONTROL_BYTES { bytes as f64 } else { 0.0 };
                    }
                    Op::Collective { kind, comm, bytes, .. } => {
                        let members = self.trace.comms[comm as usize].len();
                        if members < self.trace.programs.len() {
                            self.partial_comms.insert(comm);
                        }
                        if rank == 0 {
                            self.collectives.push(CollectiveCall {
                                kind,
                                call,
                                members: members as u32,
                                bytes,
                            });
                        }
                    }
                    Op::File { bytes, .. } => totals.file_bytes += bytes as f64,
                    _ => {}
                }
            }
        }
    }

    pub(crate) fn ranks(&self) -> u32 {
        self.trace.ranks()
    }

    /// The mean of one total over every rank but rank 0, which often has duties of its own.
    pub(crate) fn mean_of_others(&self, of: fn(&RankTotals) -> f64) -> f64 {
        let others = if self.totals.len() > 1 { &self.totals[1..] } else { &self.totals[..] };
        others.iter().map(of).sum::<f64>() / others.len() as f64
    }

    /// How many messages all the ranks sent to each other.
    pub(crate) fn messages(&self) -> u64 {
        self.traffic.values().map(|traffic| traffic.messages).sum()
    }

    /// The names of the calls with which the ranks communicate.
    pub(crate) fn communicating_calls(&self) -> BTreeSet<&str> {
        let mut used = vec![false; self.trace.names.len()];
        for event in self.trace.programs.iter().flat_map(Program::events) {
            used[event.call as usize] |= matches!(
                event.op,
                Op::Send { .. }
                    | Op::Recv { .. }
                    | Op::Collective { .. }
                    | Op::Put { .. }
                    | Op::Get { .. }
            );
        }
        let names = self.trace.names.iter().zip(used).skip(1);
        names.filter(|&(_, used)| used).map(|(name, _)| name.as_str()).collect()
    }
}

/// What all the members sent in one direct exchange.
#[derive(Default)]
struct ExchangeTotals {
    messages: u64,
    bytes: f64,
    senders: BTreeSet<u32>,
    receivers: BTreeSet<u32>,
}

impl ExchangeTotals {
    /// The collective that sends about the same, if there is one: its kind and its root.
    fn as_collective(&self, members: usize) -> Option<(Collective, u32)> {
        let others = members.saturating_sub(1) as f64;
        let messages = self.messages as f64;
        let only =
            |ranks: &BTreeSet<u32>| if ranks.len() == 1 { ranks.first().copied() } else { None };
        if messages >= DENSE * others * members as f64 {
            Some((Collective::Alltoall, ANY))
        } else if messages < DENSE * others {
            None
        } else if let Some(root) = only(&self.receivers) {
            Some((Collective::Gather, root))
        } else {
            only(&self.senders).map(|root| (Collective::Scatter, root))
        }
    }
}

/// What must be known of all the ranks before any one can be simplified.
#[derive(Default)]
struct Survey {
    /// By communicator, and by how many exchanges it had before.
    exchanges: FxHashMap<(u32, u32), ExchangeTotals>,
    /// By receiver and sender, the messages that no receive names their sender for.
    unclaimed: BTreeMap<(u32, u32), i64>,
}

/// Counts one more exchange on `comm`, and returns its key in [`Survey::exchanges`].
fn next_exchange(counts: &mut FxHashMap<u32, u32>, comm: u32) -> (u32, u32) {
    let count = counts.entry(comm).or_default();
    *count += 1;
    (comm, *count)
}

impl Survey {
    fn of(trace: &Trace) -> Self {
        let mut survey = Self::default();
        for (rank, program) in (0..).zip(&trace.programs) {
            let mut counts = FxHashMap::default();
            for event in program.events() {
                match event.op {
                    Op::Send { peer, .. } => {
                        *survey.unclaimed.entry((peer, rank)).or_default() += 1
                    }
                    Op::Recv { peer, .. } if peer != ANY => {
                        *survey.unclaimed.entry((rank, peer)).or_default() -= 1;
                    }
                    Op::Exchange { comm, sends, .. } => {
                        let totals =
                            survey.exchanges.entry(next_exchange(&mut counts, comm)).or_default();
                        for (peer, bytes) in sends {
                            totals.messages += 1;
                            totals.bytes += bytes as f64;
                            totals.senders.insert(rank);
                            totals.receivers.insert(peer);
                        }
                    }
                    _ => {}
                }
            }
        }
        survey
    }

    /// The senders for the receives of `rank` that name none, taking each sender in turn.
    fn wildcard_senders(&self, rank: u32) -> VecDeque<u32> {
        let mut turns = Vec::new();
        for (&(_, sender), &count) in self.unclaimed.range((rank, 0)..=(rank, ANY)) {
            turns.extend((0..count).map(|turn| (turn, sender)));
        }
        turns.sort_unstable();
        turns.into_iter().map(|(_, sender)| sender).collect()
    }
}

fn simplified(trace: &Trace) -> Trace {
    let survey = Survey::of(trace);
    let mut programs = Vec::new();
    for (rank, recorded) in (0..).zip(&trace.programs) {
        let mut senders = survey.wildcard_senders(rank);
        let mut counts = FxHashMap::default();
        let mut program = Program::default();
        for mut event in recorded.events() {
            let mut further = Vec::new();
            let nothing = Op::Idle { calls: 1 };
            let is_alone = |comm: u32| trace.comms[comm as usize].len() == 1;
            event.op = match event.op {
                Op::Recv { comm, peer: ANY, tag, bytes, request } => senders
                    .pop_front()
                    .map_or(nothing, |peer| Op::Recv { comm, peer, tag, bytes, request }),
                Op::Wait { request, outcome: Outcome::Received { .. } } => {
                    Op::Wait { request, outcome: Outcome::Done }
                }
                Op::Probe { .. } => nothing,
                Op::Flush { .. } => Op::Flush { peer: ANY },
                Op::Collective { comm, .. } | Op::Exchange { comm, .. } if is_alone(comm) => {
                    nothing
                }
                Op::Collective { kind, comm, root, sizes, request, .. } if !sizes.is_empty() => {
                    let mean =
                        sizes.iter().map(|&size| size as f64).sum::<f64>() / sizes.len() as f64;
                    Op::Collective {
                        kind,
                        comm,
                        root,
                        bytes: mean.ceil() as u64,
                        sizes: Vec::new(),
                        request,
                    }
                }
                Op::Exchange { comm, sends, sources, request } => {
                    let totals = &survey.exchanges[&next_exchange(&mut counts, comm)];
                    if let Some((kind, root)) =
                        totals.as_collective(trace.comms[comm as usize].len())
                    {
                        let bytes = (totals.bytes / totals.messages as f64).ceil() as u64;
                        Op::Collective { kind, comm, root, bytes, sizes: Vec::new(), request }
                    } else {
                        further = as_messages(comm, &sends, &sources);
                        nothing
                    }
                }
                other => other,
            };
            program.push(&event);
            for op in further {
                program.push(&op.into());
            }
        }
        programs.push(program);
    }
    Trace { programs, names: trace.names.clone(), comms: trace.comms.clone(), ..*trace }
}

/// The receives, sends and waits of one rank's part in a direct exchange.
fn as_messages(comm: u32, sends: &[(u32, u64)], sources: &[u32]) -> Vec<Op> {
    // No program can use this tag, since MPI's are signed.
    let tag = ANY - 1;
    let mut ops = Vec::new();
    for &peer in sources {
        ops.push(Op::Recv {
            comm,
            peer,
            tag,
            bytes: 0,
            request: SPARE_REQUESTS + ops.len() as u32,
        });
    }
    for &(peer, bytes) in sends {
        let request = SPARE_REQUESTS + ops.len() as u32;
        ops.push(Op::Send { comm, peer, tag, bytes, mode: Mode::Standard, request });
    }
    let requests = SPARE_REQUESTS..SPARE_REQUESTS + ops.len() as u32;
    ops.extend(requests.map(|request| Op::Wait { request, outcome: Outcome::Done }));
    ops
}
