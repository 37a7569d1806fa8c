//! Writes a larger job in which each rank copies the events of a recorded one.

use regatta_trace::{ANY, Collective, Event, Mode, Op, Program, Trace};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::extension::{Extension, empty_like};
use crate::grid::Axes;
use crate::laws::{BlockLaw, Laws, scaled};
use crate::mapping::{Class, Mapping, Relation};
use crate::pattern::Pattern;
use crate::recording::{CONTROL_BYTES, CollectiveCall, Recording};
use crate::steps::{Selection, StepTraffic, Steps};

/// Copies do not fit together if more than this share of their messages have no other end.
const MOST_UNMATCHED: f64 = 0.1;
/// A run that cannot be cut finely enough may have this many times the messages that were allowed.
const MOST_OVER_BUDGET: f64 = 4.0;

/// How much of the recorded messages' detail is kept. Each level suits more programs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Detail {
    Everything,
    /// Tags are dropped. This is for programs whose tags hold ranks' numbers.
    NoTags,
    /// Also, no send waits for its receive. This is for programs whose ranks order their calls by
    /// their place in the job, so that copies would wait for each other.
    NoTagsOrBlocking,
}

/// A recorded rank's events, scaled for the larger job.
#[derive(Default)]
struct Template {
    /// The events, with their recorded peers, and the relation of each that has one.
    events: Vec<(Event, Option<Relation>)>,
    /// How much more its copies compute in the whole job than in these events.
    compute_left_out: f64,
}

/// How many messages with one sender, receiver and tag are sent, and how many are received.
type Counts = FxHashMap<(u32, u32, u32), [u32; 2]>;

/// Writes the job that `mapping` describes, with about `budget` messages at most. There is none if
/// the run cannot be cut down to that, or if the copies' messages do not match.
pub(crate) fn extend(
    laws: &Laws<'_>,
    steps: &Steps,
    mapping: &Mapping<'_>,
    budget: f64,
    detail: Detail,
) -> Option<Extension> {
    let ranks = mapping.ranks();
    let recording = &laws.template.recording;
    let order =
        steps.repeated(laws.message_steps(ranks, mapping.grid), laws.collective_steps(ranks));
    let fan_out =
        if matches!(mapping.pattern, Pattern::AllPairs) { laws.growth_to(ranks) } else { 1.0 };
    let messages =
        |step: &StepTraffic| step.messages * fan_out + step.collectives * f64::from(ranks).log2();
    let budget = budget / f64::from(ranks);
    let selection = Selection::within(budget, order.clone(), &steps.steps, messages);
    if selection.messages > MOST_OVER_BUDGET * budget {
        return None;
    }
    let templates = templates(laws, steps, mapping, &order, &selection.order, detail);
    let mut writer = Writer {
        recording,
        mapping,
        blocks: laws.blocks(ranks),
        counts: matched_counts(mapping, &templates)?,
        trace: empty_like(&recording.trace, ranks),
        comms: FxHashMap::default(),
    };
    for (rank, &template) in (0..).zip(&mapping.templates) {
        writer.trace.programs[rank as usize] = writer.program(rank, &templates[template as usize]);
    }
    Some(Extension {
        trace: writer.trace,
        stretch: selection.stretch,
        compute_left_out: templates
            .iter()
            .map(|template| template.compute_left_out)
            .fold(0.0, f64::max),
        by_totals: false,
    })
}

/// For each recorded rank, its `selected` steps, scaled so that the steps of the `whole` run would
/// add up to what the laws give.
fn templates(
    laws: &Laws<'_>,
    steps: &Steps,
    mapping: &Mapping<'_>,
    whole: &[usize],
    selected: &[usize],
    detail: Detail,
) -> Vec<Template> {
    let ranks = mapping.ranks();
    let recording = &laws.template.recording;
    let compute_of = |rank: u32| recording.totals[rank as usize].compute;
    let copied: f64 = mapping.templates[1..].iter().map(|&template| compute_of(template)).sum();
    let wanted = recording.mean_of_others(|totals| totals.compute) * f64::from(ranks - 1);
    let worker_factor = laws.compute(ranks).likely * wanted / copied.max(1.0);
    let bytes_per_peer = laws.bytes_per_peer(ranks, mapping.grid);
    let mean_bytes = laws.template.per_peer(None);
    let mut templates = Vec::new();
    for (rank, program) in (0..).zip(&recording.trace.programs) {
        if !mapping.templates.contains(&rank) {
            templates.push(Template::default());
            continue;
        }
        let recorded: Vec<_> = program.events().collect();
        let step_compute = |step| {
            recorded[steps.events(rank, step)].iter().map(|event| event.compute as f64).sum()
        };
        let by_step: Vec<f64> = (0..steps.steps.len()).map(step_compute).collect();
        let compute_in = |order: &[usize]| order.iter().map(|&step| by_step[step]).sum::<f64>();
        let total =
            compute_of(rank) * if rank == 0 { laws.root_compute(ranks) } else { worker_factor };
        let compute_factor = total / compute_in(whole).max(1.0);
        let file_factor = laws.file_bytes(ranks)[usize::from(rank > 0)];
        let own_bytes = laws.template.per_peer(Some(rank));
        let size_factor = |peer, tag| {
            let class = if mapping.is_for_root(tag) {
                Class::by_direction(rank, peer)
            } else {
                Class::of(mapping.pattern, rank, peer)?
            };
            let recorded = own_bytes.get(&class).or(mean_bytes.get(&class))?;
            Some(bytes_per_peer.get(&class)? / recorded.bytes)
        };
        let mut events: Vec<_> = selected
            .iter()
            .flat_map(|&step| &recorded[steps.events(rank, step)])
            .cloned()
            .collect();
        events.retain(|event| event.op != Op::End || event.compute > 0);
        for event in &mut events {
            event.compute = scaled(event.compute, compute_factor);
            event.lost = 0;
            match &mut event.op {
                Op::Send { peer, bytes, tag, .. } if *bytes > CONTROL_BYTES => {
                    *bytes = scaled(*bytes, size_factor(*peer, *tag).unwrap_or(1.0));
                }
                Op::Put { peer, bytes, .. } | Op::Get { peer, bytes, .. }
                    if *bytes > CONTROL_BYTES =>
                {
                    *bytes = scaled(*bytes, size_factor(*peer, ANY).unwrap_or(1.0));
                }
                Op::File { bytes: bytes @ 1.., .. } => {
                    *bytes = scaled(*bytes, file_factor);
                    event.time = scaled(event.time, file_factor);
                }
                Op::End => event.op = Op::Idle { calls: 1 },
                _ => {}
            }
            if !matches!(event.op, Op::File { .. } | Op::Sleep) {
                event.time = 0;
            }
        }
        let relations = mapping.relations(rank, &events);
        for event in &mut events {
            detail.apply(&mut event.op);
        }
        let compute_left_out = total - compute_factor * compute_in(selected);
        templates.push(Template {
            events: events.into_iter().zip(relations).collect(),
            compute_left_out,
        });
    }
    templates
}

impl Detail {
    fn apply(self, op: &mut Op) {
        if let Op::Send { tag, .. } | Op::Recv { tag, .. } = op
            && self != Self::Everything
        {
            *tag = 0;
        }
        if let Op::Send { mode, .. } = op
            && self == Self::NoTagsOrBlocking
        {
            *mode = Mode::Buffered;
        }
    }
}

/// How many messages of each kind both ends have. There are none if too many lack one end.
fn matched_counts(mapping: &Mapping<'_>, templates: &[Template]) -> Option<Counts> {
    let tally = |template: &Template| {
        let mut tally: FxHashMap<(Relation, u32, bool), u32> = FxHashMap::default();
        for (event, relation) in &template.events {
            if let (Op::Send { tag, .. } | Op::Recv { tag, .. }, Some(relation)) =
                (&event.op, relation)
            {
                *tally
                    .entry((*relation, *tag, matches!(event.op, Op::Recv { .. })))
                    .or_default() += 1;
            }
        }
        tally
    };
    let tallies: Vec<_> = templates.iter().map(tally).collect();
    let mut counts = Counts::default();
    for (rank, &template) in (0..).zip(&mapping.templates) {
        for (&(relation, tag, receives), &count) in &tallies[template as usize] {
            for peer in mapping.peers(rank, relation) {
                let key = if receives { (peer, rank, tag) } else { (rank, peer, tag) };
                counts.entry(key).or_default()[usize::from(receives)] += count;
            }
        }
    }
    let mut all = 0.0;
    let mut unmatched = 0.0;
    for [sends, receives] in counts.values_mut() {
        all += f64::from(*sends + *receives);
        unmatched += f64::from(sends.abs_diff(*receives));
        *sends = *sends.min(receives);
        *receives = *sends;
    }
    (unmatched <= MOST_UNMATCHED * all).then_some(counts)
}

/// Writes the larger job's ranks.
struct Writer<'a> {
    recording: &'a Recording,
    mapping: &'a Mapping<'a>,
    blocks: BlockLaw,
    /// How many sends and receives of each kind may still be written.
    counts: Counts,
    trace: Trace,
    /// The communicator of each row or plane of the grid, by its axes and its first rank.
    comms: FxHashMap<(Axes, u32), u32>,
}

/// The request numbers of one rank of the larger job.
#[derive(Default)]
struct Requests {
    /// For each recorded number, those of the operations that it became.
    open: FxHashMap<u32, SmallVec<[u32; 2]>>,
    free: Vec<u32>,
    highest: u32,
}

impl Requests {
    /// A number for an operation that was recorded with the number `recorded`.
    fn start(&mut self, recorded: u32) -> u32 {
        if recorded == 0 {
            return 0;
        }
        let number = self.free.pop().unwrap_or(self.highest + 1);
        self.highest = self.highest.max(number);
        self.open.entry(recorded).or_default().push(number);
        number
    }

    fn finish(&mut self, recorded: u32) -> SmallVec<[u32; 2]> {
        let numbers = self.open.remove(&recorded).unwrap_or_default();
        self.free.extend_from_slice(&numbers);
        numbers
    }
}

impl Writer<'_> {
    fn program(&mut self, rank: u32, template: &Template) -> Program {
        let mut program = Program::default();
        let mut requests = Requests::default();
        let mut ops = Vec::new();
        // An event that has no counterpart leaves its compute to the next.
        let mut compute = 0;
        let only_root_has_files = self.recording.mean_of_others(|totals| totals.file_bytes) == 0.0;
        let copies_root = rank > 0 && self.mapping.templates[rank as usize] == 0;
        for (event, relation) in &template.events {
            match (&event.op, relation) {
                (_, Some(relation)) => self.messages(rank, &event.op, *relation, &mut ops),
                (Op::Send { .. } | Op::Recv { .. } | Op::Put { .. } | Op::Get { .. }, None) => {}
                (Op::File { .. }, _) if copies_root && only_root_has_files => {}
                (&Op::Wait { request, outcome }, _) => {
                    ops.extend(
                        requests
                            .finish(request)
                            .into_iter()
                            .map(|request| Op::Wait { request, outcome }),
                    );
                }
                (&Op::Collective { kind, comm, root, bytes, request, .. }, _) => {
                    ops.push(self.collective(rank, kind, comm, root, bytes, request));
                }
                (other, _) => ops.push(other.clone()),
            }
            compute += event.compute;
            let mut call = event.call;
            for mut op in ops.drain(..) {
                if let Some(request) = op.request_mut() {
                    *request = requests.start(*request);
                }
                let call = std::mem::take(&mut call);
                program.push(&Event {
                    call,
                    compute: std::mem::take(&mut compute),
                    lost: 0,
                    time: event.time,
                    op,
                });
            }
        }
        program.push(&Event { compute, ..Op::End.into() });
        program
    }

    /// Adds a copy of the message `recorded` for each peer in `relation` that has its other end.
    fn messages(&mut self, rank: u32, recorded: &Op, relation: Relation, ops: &mut Vec<Op>) {
        for peer in self.mapping.peers(rank, relation) {
            let mut take = |key, end: usize| {
                let left = &mut self.counts.get_mut(&key)?[end];
                *left = left.checked_sub(1)?;
                Some(())
            };
            ops.extend(match *recorded {
                Op::Send { tag, bytes, mode, request, .. } => take((rank, peer, tag), 0)
                    .map(|()| Op::Send { comm: 0, peer, tag, bytes, mode, request }),
                // The receive only has to be large enough.
                Op::Recv { tag, request, .. } => take((peer, rank, tag), 1).map(|()| Op::Recv {
                    comm: 0,
                    peer,
                    tag,
                    bytes: i32::MAX as u64,
                    request,
                }),
                Op::Put { bytes, blocking, .. } => Some(Op::Put { peer, bytes, blocking }),
                Op::Get { bytes, blocking, .. } => Some(Op::Get { peer, bytes, blocking }),
                _ => None,
            });
        }
    }

    /// The counterpart of a recorded collective. A root keeps its position among the members.
    fn collective(
        &mut self,
        rank: u32,
        kind: Collective,
        comm: u32,
        root: u32,
        bytes: u64,
        request: u32,
    ) -> Op {
        let recorded_members = &self.recording.trace.comms[comm as usize];
        let comm = self.comm_like(recorded_members, rank).unwrap_or(0);
        let members = &self.trace.comms[comm as usize];
        let position = recorded_members.iter().filter(|&&member| member < root).count();
        let root = if root == ANY { ANY } else { members[position % members.len()] };
        let recorded =
            CollectiveCall { kind, call: 0, members: recorded_members.len() as u32, bytes };
        let bytes = self.blocks.bytes(recorded, members.len() as u32);
        Op::Collective { kind, comm, root, bytes, sizes: Vec::new(), request }
    }

    /// The row or plane of `rank` that lies as the recorded `members` did, unless they were all.
    fn comm_like(&mut self, members: &[u32], rank: u32) -> Option<u32> {
        let Pattern::Grid(fit) = self.mapping.pattern else { return None };
        if members.len() == self.recording.ranks() as usize {
            return None;
        }
        let axes = fit.grid.axes_spanned(members)?;
        let grid = self.mapping.grid?;
        let first = grid.slice(rank, axes).next()?;
        Some(*self.comms.entry((axes, first)).or_insert_with(|| {
            self.trace.comms.push(grid.slice(rank, axes).collect());
            self.trace.comms.len() as u32 - 1
        }))
    }
}
