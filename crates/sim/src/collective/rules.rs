//! Which algorithm each library picks, by the number of members and the size of a block.
//!
//! Open MPI's choices are those of its `tuned` component in release 4.1, and MPICH's those of its
//! generic tuning file, both for commutative operators. Variants that send the same bytes in the
//! same number of rounds are folded together.

use regatta_trace::Collective;

use crate::machine::Library;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Algorithm {
    /// Straight between the ranks concerned, all at once.
    Linear,
    Chain,
    Binary,
    Binomial,
    /// Like a binomial tree, with radix four.
    Quaternary,
    Doubling,
    /// Also called dissemination, in a barrier.
    Bruck,
    Ring,
    Pairwise,
    /// Linear, 32 peers at a time.
    Batches,
    /// Recursive halving, and then whatever gathers the pieces: Rabenseifner's algorithm.
    Halving,
    /// A scatter and then an allgather by doubling.
    ScatterDoubling,
    /// A scatter and then an allgather on a ring.
    ScatterRing,
    /// A reduction and then a broadcast or a scatter.
    TwoStage,
}

use Algorithm::*;

/// Rows of "below so many members", each of "below so many bytes, this algorithm".
type Rules = &'static [(u32, &'static [(u64, Algorithm)])];

const K: u64 = 1024;
const REST: u64 = u64::MAX;
const MORE: u32 = u32::MAX;

#[rustfmt::skip]
fn open_mpi(kind: Collective) -> Rules {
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
    let (total, power) = (bytes.saturating_mul(members.into()), members.is_power_of_two());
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

fn simgrid(kind: Collective, members: u32, bytes: u64) -> Algorithm {
    match kind {
        Collective::Bcast => Binomial,
        Collective::Allreduce | Collective::ReduceScatter => TwoStage,
        Collective::Alltoall => choose(Library::Openmpi, kind, members, bytes),
        _ => Linear,
    }
}

/// The algorithm that `library` uses.
pub(super) fn choose(library: Library, kind: Collective, members: u32, bytes: u64) -> Algorithm {
    match library {
        Library::Mpich => mpich(kind, members, bytes),
        Library::Simgrid => simgrid(kind, members, bytes),
        Library::Openmpi => {
            let row = open_mpi(kind).iter().find(|row| members < row.0);
            row.and_then(|row| row.1.iter().find(|rule| bytes < rule.0))
                .map_or(Linear, |rule| rule.1)
        }
    }
}
