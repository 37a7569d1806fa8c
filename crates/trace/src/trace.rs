//! A whole job's trace, in the one form that every reader produces.

use crate::decode::Events;
use crate::event::{ANY, Collective, Event, Library, Op, Outcome};
use crate::limits::MAX_RANKS;

/// How many ranks are looked at to tell whether a recording was short of cores.
const SAMPLED_RANKS: usize = 8;

/// Every rank's program, with calls and communicators numbered alike in all of them.
#[derive(Clone, Debug, Default)]
pub struct Trace {
    /// Each rank's events.
    pub programs: Vec<Program>,
    /// Call names by number. Number 0 is empty.
    pub names: Vec<String>,
    /// Members by communicator number. Number 0 is the whole job.
    pub comms: Vec<Vec<u32>>,
    /// The library that the job was recorded with.
    pub library: Library,
    /// Whether compute is counted in floating-point operations and not in nanoseconds.
    pub in_flops: bool,
}

/// One rank's events, which stay encoded because that takes a tenth of the memory.
#[derive(Clone, Debug, Default)]
pub struct Program {
    encoded: Vec<u8>,
    /// Work that is ordered by dependence and not by position. It runs beside the events.
    pub schedule: Vec<ScheduledEvent>,
    /// Whether some receive leaves its source or tag open.
    pub wildcards: bool,
    /// Whether the events stop before the rank finished, as when it was killed.
    pub cut_short: bool,
}

/// A blocking event that starts once the scheduled events that list it have finished, or started.
#[derive(Clone, Debug)]
pub struct ScheduledEvent {
    /// What is done.
    pub event: Event,
    /// The indexes of the scheduled events that need this one to have finished.
    pub on_finish: Vec<u32>,
    /// The indexes of those that need it only to have started.
    pub on_start: Vec<u32>,
}

impl Program {
    /// Appends an event, whose numbers the caller has checked.
    pub fn push(&mut self, event: &Event) {
        self.note(&event.op);
        event.encode(&mut self.encoded);
    }

    /// Notes whether `op` is a receive that leaves its source or tag open.
    pub(crate) fn note(&mut self, op: &Op) {
        if let Op::Recv { peer, tag, .. } | Op::Probe { peer, tag, .. } = *op {
            self.wildcards |= peer == ANY || tag == ANY;
        }
    }

    /// The events, in order.
    pub fn events(&self) -> Events<'_> {
        Events::new(&self.encoded)
    }
}

impl Trace {
    /// A trace of `ranks` empty programs.
    pub fn new(ranks: u32) -> Self {
        Self {
            programs: vec![Program::default(); ranks as usize],
            names: vec![String::new()],
            comms: vec![(0..ranks).collect()],
            ..Self::default()
        }
    }

    /// The number of ranks.
    pub fn ranks(&self) -> u32 {
        self.programs.len() as u32
    }

    /// The number of the call with this name, which is added if it is new.
    pub fn call(&mut self, name: &str) -> u32 {
        let known = self.names.iter().position(|known| known == name);
        if known.is_none() {
            self.names.push(name.to_owned());
        }
        known.unwrap_or(self.names.len() - 1) as u32
    }

    /// Whether ranks spent much of the recording waiting for a core, as with more ranks than cores.
    pub fn was_short_of_cores(&self) -> bool {
        let mut compute = 0.0;
        let mut lost = 0.0;
        for program in self.programs.iter().step_by(self.programs.len() / SAMPLED_RANKS + 1) {
            for event in program.events() {
                compute += event.compute as f64;
                lost += event.lost as f64;
            }
        }
        lost > 0.08 * compute
    }

    /// So many copies of the job side by side, or `None` if that passes [`MAX_RANKS`].
    pub fn repeated(&self, copies: u32) -> Option<Self> {
        let ranks = self.ranks().checked_mul(copies).filter(|&ranks| ranks <= MAX_RANKS)?;
        let comms = vec![(0..ranks).collect()];
        let mut all = Self { programs: Vec::new(), comms, names: self.names.clone(), ..*self };
        for first in (0..copies).map(|copy| copy * self.ranks()) {
            let first_comm = all.comms.len() as u32;
            let shift = |op: &mut Op| {
                op.for_each_rank(|rank| *rank += first);
                if let Some(comm) = op.comm_mut() {
                    *comm += first_comm;
                }
            };
            all.comms.extend(self.comms.iter().map(|c| c.iter().map(|r| r + first).collect()));
            for program in &self.programs {
                let schedule = program.schedule.clone();
                let mut copy = Program { encoded: Vec::new(), schedule, ..*program };
                for scheduled in &mut copy.schedule {
                    shift(&mut scheduled.event.op);
                }
                for mut event in program.events() {
                    shift(&mut event.op);
                    copy.push(&event);
                }
                all.programs.push(copy);
            }
        }
        Some(all)
    }
}

impl Collective {
    /// What machine files call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Barrier => "barrier",
            Self::Bcast => "bcast",
            Self::Reduce => "reduce",
            Self::Allreduce => "allreduce",
            Self::Gather => "gather",
            Self::Scatter => "scatter",
            Self::Allgather => "allgather",
            Self::Alltoall => "alltoall",
            Self::ReduceScatter => "reduce_scatter",
            Self::Scan => "scan",
        }
    }
}

impl Op {
    /// The communicator of an operation that has one.
    pub fn comm_mut(&mut self) -> Option<&mut u32> {
        match self {
            Self::Send { comm, .. }
            | Self::Recv { comm, .. }
            | Self::Probe { comm, .. }
            | Self::Collective { comm, .. }
            | Self::Exchange { comm, .. } => Some(comm),
            _ => None,
        }
    }

    /// Visits every rank that the operation names. A wildcard, where one may stand, is not a rank.
    pub(crate) fn for_each_rank(&mut self, mut visit: impl FnMut(&mut u32)) {
        match self {
            Self::Send { peer, .. } | Self::Put { peer, .. } | Self::Get { peer, .. } => {
                visit(peer)
            }
            Self::Wait { outcome: Outcome::Received { peer, .. }, .. } => visit(peer),
            Self::Recv { peer, .. }
            | Self::Probe { peer, .. }
            | Self::Flush { peer }
            | Self::Collective { root: peer, .. }
                if *peer != ANY =>
            {
                visit(peer)
            }
            Self::Comm { local, remote } => {
                for rank in local.iter_mut().chain(remote) {
                    visit(rank);
                }
            }
            Self::Exchange { sends, sources, .. } => {
                for rank in sends.iter_mut().map(|(peer, _)| peer).chain(sources) {
                    visit(rank);
                }
            }
            _ => {}
        }
    }
}
