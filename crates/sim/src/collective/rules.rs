//! Which algorithm each MPI library picks, by the number of members and the size of a block.
//!
//! Open MPI's choices are those of its `tuned` component in release 4.1, and MPICH's those of its
//! generic tuning file, both for commutative operators. Variants that send the same bytes in the
//! same number of rounds are folded together. Intel MPI and Cray MPICH descend from MPICH and do
//! not publish their rules; theirs are MPICH's, with the limits at which published timings jump.

use regatta_trace::{Collective, Trace};

use super::communicator::Communicator;
use crate::machine::Algorithm::{self, *};
use crate::machine::{Library, Mpi};

/// With this many members or more, an all-to-all or a ring is timed by the
/// [`RoundModel`](super::RoundModel), and not replayed message by message.
const ROUND_MODEL_MIN_MEMBERS: u32 = 32;
/// Replaces [`ROUND_MODEL_MIN_MEMBERS`] on SimGrid's machines, whose small jobs are there to be
/// compared with SimGrid message by message.
const SIMGRID_ROUND_MODEL_MIN_MEMBERS: u32 = 129;

/// Picks the algorithm for each collective of a replay, as the MPI library would.
pub(crate) struct AlgorithmChoices<'a> {
    mpi: &'a Mpi,
    pub(crate) library: Library,
    /// The fewest members for which an all-to-all or a ring is timed by the round model.
    pub(super) round_model_min_members: u32,
}

impl<'a> AlgorithmChoices<'a> {
    /// The choices of the machine's library, or else of the one that recorded the trace.
    pub(crate) fn new(mpi: &'a Mpi, trace: &Trace) -> Self {
        let recorded_with = match trace.library {
            regatta_trace::Library::Mpich => Library::Mpich,
            _ => Library::Openmpi,
        };
        let library = mpi.library.unwrap_or(recorded_with);
        let round_model_min_members = if library == Library::Simgrid {
            SIMGRID_ROUND_MODEL_MIN_MEMBERS
        } else {
            ROUND_MODEL_MIN_MEMBERS
        };
        Self { mpi, library, round_model_min_members }
    }

    /// The same choices, with every collective made of single messages.
    pub(crate) fn with_messages_only(self) -> Self {
        Self { round_model_min_members: u32::MAX, ..self }
    }

    /// The size of the pieces in which data goes through a tree, if it is cut up.
    pub(super) fn segment(&self) -> Option<u64> {
        let usual = if matches!(self.library, Library::Intel | Library::Cray) { 64 * K } else { 0 };
        let segment = self.mpi.segment.map_or(usual, |segment| segment.0);
        (segment > 0).then_some(segment)
    }

    /// The algorithm for a collective. `bytes` is the size of a block, but for a reduce-scatter that
    /// of all blocks together, as MPI libraries have it.
    pub(super) fn algorithm(
        &self,
        kind: Collective,
        communicator: &Communicator<'_>,
        bytes: u64,
    ) -> Algorithm {
        let members = communicator.size() as u32;
        let nodes = communicator.by_node.len() as u32;
        let by_node = match self.mpi.algorithms.find(kind, bytes) {
            Some(ByNode) => true,
            Some(algorithm) => return algorithm,
            None => self.goes_by_node(kind, members, bytes),
        };
        // On one node, gathering everything to a leader only to send it out again saves nothing.
        let pointless = nodes == members || (nodes == 1 && kind == Collective::Allgather);
        if by_node && !pointless { ByNode } else { self.flat_algorithm(kind, members, bytes) }
    }

    fn goes_by_node(&self, kind: Collective, members: u32, bytes: u64) -> bool {
        match (self.library, kind) {
            (Library::Openmpi | Library::Simgrid, _) => false,
            (_, Collective::Barrier | Collective::Bcast | Collective::Reduce) => true,
            (_, Collective::Allreduce) => bytes <= 256 * K,
            (Library::Intel | Library::Cray, Collective::Allgather) => {
                self.flat_algorithm(kind, members, bytes) != Ring
            }
            _ => false,
        }
    }

    /// The MPI library's algorithm when it takes no account of which members share a node. It is
    /// never [`Algorithm::ByNode`].
    pub(super) fn flat_algorithm(&self, kind: Collective, members: u32, bytes: u64) -> Algorithm {
        match self.library {
            Library::Openmpi => open_mpi(kind, members, bytes),
            Library::Mpich => mpich(kind, members, bytes),
            Library::Intel => intel(kind, members, bytes),
            Library::Cray => cray(kind, members, bytes),
            Library::Simgrid => simgrid(kind, members, bytes),
        }
    }
}

/// Rows of "below so many members", each of "below so many bytes, this algorithm".
type Rules = &'static [(u32, &'static [(u64, Algorithm)])];

/// The bytes in a KiB.
const K: u64 = 1024;
/// The limit of a rule that covers all larger blocks.
const REST: u64 = u64::MAX;
/// The limit of a row that covers all larger communicators.
const MORE: u32 = u32::MAX;

#[rustfmt::skip]
fn open_mpi_table(kind: Collective) -> Rules {
    match kind {
        Collective::Barrier => &[
            (4, &[(REST, Doubling)]), (8, &[(REST, Linear)]), (64, &[(REST, Doubling)]),
            (256, &[(REST, Bruck)]), (512, &[(REST, Binomial)]), (1024, &[(REST, Bruck)]),
            (4096, &[(REST, Binomial)]), (MORE, &[(REST, Bruck)]),
        ],
        Collective::Bcast => &[
            (4, &[(32, Chain), (256, Binary), (512, Chain), (128 * K, Linear), (256 * K, Chain), (REST, Binary)]),
            (8, &[(64, Binary), (128, Binomial), (2 * K, Binary), (8 * K, Binomial), (K * K, Linear), (REST, Chain)]),
            (16, &[(8, Quaternary), (64, Binary), (4 * K, Quaternary), (16 * K, Binary), (32 * K, Binomial), (REST, Linear)]),
            (32, &[(4 * K, Quaternary), (K * K, Binomial), (REST, ScatterDoubling)]),
            (64, &[(2 * K, Binomial), (REST, Quaternary)]),
            (128, &[(REST, Quaternary)]),
            (256, &[(2, Binomial), (16 * K, Binary), (32 * K, Linear), (64 * K, Binary), (REST, Quaternary)]),
            (1024, &[(16 * K, Quaternary), (32 * K, Binary), (REST, Quaternary)]),
            (2048, &[(512 * K, Quaternary), (REST, ScatterDoubling)]),
            (4096, &[(256 * K, Quaternary), (REST, ScatterDoubling)]),
            (MORE, &[(8 * K, Quaternary), (16 * K, Binary), (256 * K, Quaternary), (REST, ScatterDoubling)]),
        ],
        Collective::Reduce => &[
            (4, &[(16, Binary), (32, Chain), (256 * K, Linear), (REST, Chain)]),
            (8, &[(4 * K, Binary), (64 * K, Chain), (256 * K, Binomial), (512 * K, Linear), (K * K, Binomial), (REST, Linear)]),
            (16, &[(8 * K, Binary), (REST, Binomial)]),
            (32, &[(4 * K, Binary), (REST, Binomial)]),
            (MORE, &[(REST, Binomial)]),
        ],
        Collective::Allreduce => &[
            (4, &[(4 * K, Doubling), (8 * K, Ring), (16 * K, Doubling), (256 * K, Ring), (REST, Halving)]),
            (16, &[(8 * K, Doubling), (REST, Halving)]),
            (32, &[(4 * K, Doubling), (REST, Halving)]),
            (64, &[(128, Doubling), (REST, Halving)]),
            (128, &[(256 * K, Doubling), (REST, Halving)]),
            (256, &[(128 * K, TwoStage), (256 * K, Doubling), (REST, Halving)]),
            (512, &[(4 * K, TwoStage), (REST, Halving)]),
            (4096, &[(2 * K, TwoStage), (16 * K, Doubling), (REST, Halving)]),
            (MORE, &[(2 * K, TwoStage), (32 * K, Doubling), (REST, Halving)]),
        ],
        Collective::Gather => &[
            (4, &[(REST, Linear)]),
            (8, &[(K, Binomial), (8 * K, Linear), (32 * K, Binomial), (REST, Linear)]),
            (MORE, &[(REST, Binomial)]),
        ],
        Collective::Scatter => &[
            (4, &[(REST, Linear)]),
            (8, &[(2 * K, Binomial), (4 * K, Linear), (8 * K, Binomial), (REST, Linear)]),
            (32, &[(16 * K, Binomial), (REST, Linear)]),
            (64, &[(512, Binomial), (8 * K, Linear), (16 * K, Binomial), (REST, Linear)]),
            (MORE, &[(512, Binomial), (REST, Linear)]),
        ],
        Collective::Allgather => &[
            (32, &[(REST, Doubling)]), (64, &[(K, Doubling), (REST, Ring)]),
            (256, &[(512, Doubling), (REST, Ring)]), (512, &[(K, Doubling), (REST, Ring)]),
            (1024, &[(2 * K, Doubling), (REST, Ring)]), (MORE, &[(4 * K, Doubling), (REST, Ring)]),
        ],
        Collective::Alltoall => &[
            (8, &[(512 * K, Linear), (K * K, Pairwise), (REST, Linear)]),
            (16, &[(REST, Linear)]),
            (64, &[(512, Bruck), (REST, Linear)]),
            (256, &[(K, Bruck), (256 * K, Linear), (REST, Pairwise)]),
            (512, &[(K, Bruck), (32 * K, Linear), (REST, Pairwise)]),
            (1024, &[(512, Bruck), (256 * K, Linear), (REST, Pairwise)]),
            (2048, &[(512, Bruck), (REST, Linear)]),
            (4096, &[(K, Bruck), (REST, Linear)]),
            (MORE, &[(2 * K, Bruck), (REST, Linear)]),
        ],
        // By the size of the whole vector.
        Collective::ReduceScatter => &[
            (4, &[(REST, Ring)]), (32, &[(256 * K, Halving), (REST, Ring)]),
            (64, &[(64, TwoStage), (512 * K, Halving), (REST, Ring)]),
            (512, &[(256, TwoStage), (REST, Halving)]), (MORE, &[(512, TwoStage), (REST, Halving)]),
        ],
        Collective::Scan => &[(MORE, &[(REST, Chain)])],
    }
}

fn mpich(kind: Collective, members: u32, bytes: u64) -> Algorithm {
    let total = bytes.saturating_mul(members.into());
    let power = members.is_power_of_two();
    match kind {
        Collective::Barrier => Bruck,
        Collective::Bcast if members < 8 || bytes <= 12 * K => Binomial,
        Collective::Bcast if power && bytes < 512 * K => ScatterDoubling,
        Collective::Bcast => ScatterRing,
        Collective::Reduce if bytes <= 2 * K => Binomial,
        Collective::Allreduce if bytes <= 2 * K => Doubling,
        Collective::Reduce | Collective::Allreduce => Halving,
        Collective::Gather | Collective::Scatter => Binomial,
        Collective::Allgather if total < if power { 512 * K } else { 80 * K } => Doubling,
        Collective::Allgather => Ring,
        Collective::Alltoall if bytes <= 256 && members >= 8 => Bruck,
        Collective::Alltoall if bytes <= 32 * K => Batches,
        Collective::ReduceScatter if bytes < 512 * K => Halving,
        Collective::Alltoall | Collective::ReduceScatter => Pairwise,
        Collective::Scan => Doubling,
    }
}

fn intel(kind: Collective, members: u32, bytes: u64) -> Algorithm {
    match kind {
        Collective::Alltoall if (129..=256).contains(&bytes) => Batches,
        Collective::Allgather if bytes <= 4 * K => Doubling,
        _ => mpich(kind, members, bytes),
    }
}

fn cray(kind: Collective, members: u32, bytes: u64) -> Algorithm {
    match kind {
        Collective::Alltoall if bytes <= 512 && members >= 8 => Bruck,
        Collective::Allgather if bytes <= K => Doubling,
        _ => mpich(kind, members, bytes),
    }
}

fn simgrid(kind: Collective, members: u32, bytes: u64) -> Algorithm {
    match kind {
        Collective::Bcast => Binomial,
        Collective::Allreduce | Collective::ReduceScatter => TwoStage,
        Collective::Alltoall => open_mpi(kind, members, bytes),
        _ => Linear,
    }
}

fn open_mpi(kind: Collective, members: u32, bytes: u64) -> Algorithm {
    let row = open_mpi_table(kind).iter().find(|&&(limit, _)| members < limit);
    let by_size = row.map_or(&[][..], |&(_, by_size)| by_size);
    by_size.iter().find(|&&(limit, _)| bytes < limit).map_or(Linear, |&(_, algorithm)| algorithm)
}
