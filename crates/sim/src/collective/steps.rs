//! From a collective in a trace to the steps of one member.

use regatta_trace::{Collective, Mode, Op, Outcome, Trace};

use super::by_node::ByNodeWriter;
use super::communicator::Communicator;
use super::exchanges::Blocks;
use super::rules::AlgorithmChoices;
use super::step_writer::{Step, StepWriter};
use crate::machine::{Algorithm, Mpi};

/// A direct exchange waits whenever a rank has this many messages open, so that a replay holds
/// only so many for each rank.
const MAX_OPEN: usize = 128;

/// The steps that `rank` takes in `op`, with peers as ranks of the job.
pub(crate) fn steps(
    choices: &AlgorithmChoices<'_>,
    communicator: &Communicator<'_>,
    rank: u32,
    op: &Op,
) -> Vec<Step> {
    match *op {
        Op::Collective { kind, root, bytes, ref sizes, .. } => {
            let blocks = if sizes.is_empty() { Blocks::Equal(bytes) } else { Blocks::Each(sizes) };
            let call = CollectiveCall { kind, root, bytes, blocks };
            call.steps(choices, communicator, rank)
        }
        Op::Exchange { ref sends, ref sources, .. } => exchange(communicator, rank, sends, sources),
        _ => Vec::new(),
    }
}

/// A collective whose algorithm the library chooses.
struct CollectiveCall<'a> {
    kind: Collective,
    root: u32,
    /// The size of this member's block.
    bytes: u64,
    blocks: Blocks<'a>,
}

impl CollectiveCall<'_> {
    fn steps(
        &self,
        choices: &AlgorithmChoices<'_>,
        communicator: &Communicator<'_>,
        rank: u32,
    ) -> Vec<Step> {
        let mut steps = Vec::new();
        let size = communicator.size() as u32;
        let total = self.blocks.sum(0, size);
        if size == 1 || (total == 0 && self.kind != Collective::Barrier) {
            return steps;
        }
        // Every member must come to the same choice, so it cannot rest on a member's own block.
        let deciding_bytes = match self.kind {
            Collective::ReduceScatter => total,
            _ => total / u64::from(size),
        };
        let own = communicator.place_of(rank);
        let root = communicator.place_of(self.root);
        let algorithm = choices.algorithm(self.kind, communicator, deciding_bytes);
        if algorithm == Algorithm::ByNode {
            let mut writer = ByNodeWriter { choices, communicator, own, root, steps: &mut steps };
            writer.collective(self.kind, deciding_bytes);
        } else {
            let mut writer =
                StepWriter::new(communicator.members, own.position, root.position, &mut steps);
            writer.segment = choices.segment();
            writer.times_rounds_whole = size >= choices.rounds_from;
            self.follow(algorithm, &mut writer, choices);
        }
        steps
    }

    fn follow(
        &self,
        algorithm: Algorithm,
        writer: &mut StepWriter<'_>,
        choices: &AlgorithmChoices<'_>,
    ) {
        let Self { bytes, blocks, .. } = *self;
        let size = writer.size;
        let total = blocks.sum(0, size);
        let algorithm_for = |kind, bytes| choices.ignoring_nodes(kind, size, bytes);
        let of_subtree = |members| bytes.saturating_mul(members);
        match (self.kind, algorithm) {
            (Collective::Barrier, _) => writer.barrier(algorithm),
            (Collective::Bcast, _) => writer.bcast(algorithm, bytes),
            (Collective::Reduce, _) => writer.reduce(algorithm, bytes),
            (Collective::Allreduce, Algorithm::TwoStage) => {
                writer.reduce(algorithm_for(Collective::Reduce, bytes), bytes);
                writer.bcast(algorithm_for(Collective::Bcast, bytes), bytes);
            }
            (Collective::Allreduce, _) => writer.allreduce(algorithm, bytes),
            (Collective::Gather, tree) => writer.up(tree, of_subtree),
            (Collective::Scatter, tree) => writer.down(tree, of_subtree),
            (Collective::Allgather, _) => writer.allgather(algorithm, blocks),
            (Collective::Alltoall, _) => writer.alltoall(algorithm, bytes),
            (Collective::ReduceScatter, Algorithm::TwoStage) => {
                writer.reduce(algorithm_for(Collective::Reduce, total), total);
                writer.down(Algorithm::Linear, |_| total / u64::from(size));
            }
            (Collective::ReduceScatter, _) => writer.reduce_scatter(algorithm, total),
            (Collective::Scan, _) => writer.scan(algorithm, bytes),
        }
    }
}

/// The steps of a collective in which each member sends straight to those it has data for.
///
/// Messages go in order of the distance from sender to receiver, so that ranks do not all pick on
/// one. Both ends order a message alike, so waiting between batches cannot deadlock.
fn exchange(
    communicator: &Communicator<'_>,
    rank: u32,
    sends: &[(u32, u64)],
    sources: &[u32],
) -> Vec<Step> {
    let size = communicator.size() as u32;
    let position = |rank| communicator.place_of(rank).position;
    let distance = |from, to| (position(to) + size - position(from)) % size;
    let receives = sources.iter().map(|&peer| (distance(peer, rank), Step::Recv { peer }));
    let sends =
        sends.iter().map(|&(peer, bytes)| (distance(rank, peer), Step::Send { peer, bytes }));
    let mut by_distance: Vec<_> = receives.chain(sends).collect();
    by_distance.sort_by_key(|&(distance, _)| distance);
    let mut steps = Vec::with_capacity(by_distance.len() + by_distance.len() / MAX_OPEN + 1);
    let mut open = 0;
    for equally_far in by_distance.chunk_by(|a, b| a.0 == b.0) {
        if open >= MAX_OPEN {
            steps.push(Step::Wait);
            open = 0;
        }
        steps.extend(equally_far.iter().map(|&(_, step)| step));
        open += equally_far.len();
    }
    steps.push(Step::Wait);
    steps
}

/// The sends, receives and waits that `rank` makes in the collective `op`, for export. Each rank is
/// taken to have a node of its own.
pub fn expand(trace: &Trace, rank: u32, op: &Op) -> Vec<Op> {
    let (Op::Collective { comm, .. } | Op::Exchange { comm, .. }) = *op else { return Vec::new() };
    let communicator = Communicator::new(&trace.comms[comm as usize], |rank| rank);
    let mpi = Mpi::default();
    let choices = AlgorithmChoices::new(&mpi, trace).with_messages_only();
    let mut ops = Vec::new();
    let mut open = 0;
    for step in steps(&choices, &communicator, rank, op) {
        match step {
            Step::Send { peer, bytes } => {
                open += 1;
                ops.push(Op::Send {
                    comm,
                    peer,
                    tag: 0,
                    bytes,
                    mode: Mode::Standard,
                    request: open,
                });
            }
            Step::Recv { peer } => {
                open += 1;
                // The receive only has to be large enough.
                ops.push(Op::Recv { comm, peer, tag: 0, bytes: i32::MAX as u64, request: open });
            }
            Step::Wait => {
                ops.extend((1..=open).map(|request| Op::Wait { request, outcome: Outcome::Done }));
                open = 0;
            }
            Step::Combine { .. } | Step::Copy { .. } | Step::Crowd(_) | Step::Rounds(_) => {}
        }
    }
    ops
}
