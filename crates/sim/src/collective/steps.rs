//! From a collective in a trace to the steps of one member.

use regatta_trace::{Collective, Mode, Op, Outcome, Trace};

use super::by_node::ByNodeWriter;
use super::communicator::Communicator;
use super::exchanges::Blocks;
use super::rules::AlgorithmChoices;
use super::step_writer::{Step, StepWriter};
use crate::machine::{Algorithm, Mpi};

/// In a direct exchange, a rank waits once it has started this many sends and receives since its
/// last wait. That bounds what a replay holds for each rank.
const MAX_IN_FLIGHT: usize = 128;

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

/// One member's call of a collective, whose algorithm the simulated MPI library chooses.
struct CollectiveCall<'a> {
    kind: Collective,
    /// The root's rank in the whole job, not its position in the communicator.
    root: u32,
    /// The size of the calling member's own block.
    bytes: u64,
    /// The size of every member's block. Each is `bytes`, unless the trace gives sizes that differ.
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
            writer.uses_round_model = size >= choices.round_model_min_members;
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
        let algorithm_for = |kind, bytes| choices.flat_algorithm(kind, size, bytes);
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
    let mut steps = Vec::with_capacity(by_distance.len() + by_distance.len() / MAX_IN_FLIGHT + 1);
    let mut in_flight = 0;
    for equally_far in by_distance.chunk_by(|a, b| a.0 == b.0) {
        if in_flight >= MAX_IN_FLIGHT {
            steps.push(Step::Wait);
            in_flight = 0;
        }
        steps.extend(equally_far.iter().map(|&(_, step)| step));
        in_flight += equally_far.len();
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
    // Requests are numbered from 1, and afresh after each wait.
    let mut last_request = 0;
    for step in steps(&choices, &communicator, rank, op) {
        match step {
            Step::Send { peer, bytes } => {
                last_request += 1;
                ops.push(Op::Send {
                    comm,
                    peer,
                    tag: 0,
                    bytes,
                    mode: Mode::Standard,
                    request: last_request,
                });
            }
            Step::Recv { peer } => {
                last_request += 1;
                // The receive only has to be large enough.
                ops.push(Op::Recv {
                    comm,
                    peer,
                    tag: 0,
                    bytes: i32::MAX as u64,
                    request: last_request,
                });
            }
            Step::Wait => {
                ops.extend(
                    (1..=last_request).map(|request| Op::Wait { request, outcome: Outcome::Done }),
                );
                last_request = 0;
            }
            Step::Combine { .. } | Step::Copy { .. } | Step::Crowd(_) | Step::Rounds(_) => {}
        }
    }
    ops
}
