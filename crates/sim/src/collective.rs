//! Collectives as the messages that one member sends and receives.

mod algorithms;
mod rules;

use regatta_trace::{Mode, Op, Outcome, Trace};

use crate::machine::Library;

/// One member's next move. Sends and receives are started, and `Wait` ends all that are open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Move {
    Send {
        peer: u32,
        bytes: u64,
    },
    Recv {
        peer: u32,
    },
    Wait,
    /// Applies a reduction's operator to so many bytes.
    Combine {
        bytes: u64,
    },
}

/// The library that the trace was recorded with.
pub(crate) fn library_of(trace: &Trace) -> Library {
    if trace.library == regatta_trace::Library::Mpich { Library::Mpich } else { Library::Openmpi }
}

/// The moves that `rank` makes in `op`, with peers as ranks of the job.
/// `position` finds a rank among the members of a communicator.
pub(crate) fn moves(
    trace: &Trace,
    library: Library,
    rank: u32,
    op: &Op,
    mut position: impl FnMut(u32, u32) -> u32,
) -> Vec<Move> {
    match *op {
        Op::Collective { kind, comm, root, bytes, ref sizes, .. } => {
            let members = &trace.comms[comm as usize];
            let root = if root == regatta_trace::ANY { 0 } else { position(comm, root) };
            let size = members.len() as u32;
            let me = (position(comm, rank) + size - root) % size;
            let mut plan =
                algorithms::Plan { members, root, me, size, bytes, sizes, moves: Vec::new() };
            plan.collective(kind, library);
            plan.moves
        }
        Op::Exchange { ref sends, ref sources, .. } => {
            // Each rank starts with its next neighbour, so that they do not all pick on one.
            let mut sends = sends.clone();
            sends.sort_by_key(|&(peer, _)| peer.wrapping_sub(rank));
            let receives = sources.iter().map(|&peer| Move::Recv { peer });
            let sends = sends.into_iter().map(|(peer, bytes)| Move::Send { peer, bytes });
            receives.chain(sends).chain([Move::Wait]).collect()
        }
        _ => Vec::new(),
    }
}

/// The sends, receives and waits that `rank` makes in the collective `op`, for export.
pub fn expand(trace: &Trace, rank: u32, op: &Op) -> Vec<Op> {
    let (Op::Collective { comm, .. } | Op::Exchange { comm, .. }) = *op else { return Vec::new() };
    let position =
        |comm: u32, rank| trace.comms[comm as usize].iter().position(|&member| member == rank);
    let (mut ops, mut open) = (Vec::new(), 0);
    for next in moves(trace, library_of(trace), rank, op, |c, r| position(c, r).unwrap_or(0) as u32)
    {
        let (tag, mode, request) = (0, Mode::Standard, open + 1);
        match next {
            Move::Send { peer, bytes } => {
                ops.push(Op::Send { comm, peer, tag, bytes, mode, request })
            }
            // The receive only has to be large enough.
            Move::Recv { peer } => {
                ops.push(Op::Recv { comm, peer, tag, bytes: i32::MAX as u64, request })
            }
            Move::Wait => {
                ops.extend((1..=open).map(|request| Op::Wait { request, outcome: Outcome::Done }))
            }
            Move::Combine { .. } => continue,
        }
        open = if next == Move::Wait { 0 } else { request };
    }
    ops
}
