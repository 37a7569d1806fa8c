//! How a machine's MPI library behaves.

use regatta_trace::Collective;
use serde::{Deserialize, Serialize};

use super::spelling;
use crate::units::{Bytes, Time};

/// The MPI library.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Mpi {
    /// Whose algorithms collectives use. If left out, the one that the trace was recorded with.
    #[serde(default, deserialize_with = "spelling::some_in_any_case")]
    pub library: Option<Library>,
    /// When the library answers a peer that asks to send.
    #[serde(deserialize_with = "spelling::any_case")]
    pub progress: Progress,
    /// The size of the pieces in which data goes through a tree, if not the library's usual.
    /// Zero sends it whole.
    pub segment: Option<Bytes>,
    /// The processor time to pack or unpack one rank's block, in collectives that reorder blocks.
    pub block_time: Time,
    /// Choices of algorithm that replace the library's.
    pub algorithms: AlgorithmRules,
}

/// Whose choice of collective algorithms to follow.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum Library {
    /// Open MPI's.
    Openmpi,
    /// MPICH's.
    Mpich,
    /// Intel MPI's.
    Intel,
    /// HPE Cray MPICH's.
    Cray,
    /// SimGrid's, which also starts every transfer when both ends are ready, with no handshake.
    Simgrid,
}

/// When the library answers a peer that asks to send.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum Progress {
    /// Only while the rank is in an MPI call.
    #[default]
    Calls,
    /// At once.
    Background,
}

/// A way to carry out a collective with messages.
#[derive(Clone, Copy, Debug, Deserialize, Serialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub enum Algorithm {
    /// Straight between the ranks concerned, all at once.
    Linear,
    /// From each rank to the next.
    Chain,
    /// Through a tree in which each rank has two children.
    Binary,
    /// Through a tree in which the ranks that have the data double at each step.
    Binomial,
    /// Like a binomial tree, with radix four.
    Quaternary,
    /// Ranks swap with partners at distances 1, 2, 4 and so on.
    Doubling,
    /// Ranks send to those 1, 2, 4 and so on behind. In a barrier it is also called dissemination.
    Bruck,
    /// Blocks go round a ring, one place at a time.
    Ring,
    /// Each rank sends to one other at a time.
    Pairwise,
    /// Each rank sends to 32 others at a time.
    Batches,
    /// Recursive halving, and then whatever gathers the pieces: Rabenseifner's algorithm.
    Halving,
    /// A scatter and then an allgather by doubling.
    ScatterDoubling,
    /// A scatter and then an allgather on a ring.
    ScatterRing,
    /// A reduction and then a broadcast or a scatter.
    TwoStage,
    /// Within each node first, so that only one rank of each node uses the network.
    ByNode,
}

impl Algorithm {
    /// The algorithms that can carry out a collective of this kind.
    pub fn all_for(kind: Collective) -> &'static [Self] {
        use Algorithm::*;
        match kind {
            Collective::Barrier => &[Linear, Binomial, Doubling, Bruck, ByNode],
            Collective::Bcast => {
                &[Linear, Chain, Binary, Binomial, Quaternary, ScatterDoubling, ScatterRing, ByNode]
            }
            Collective::Reduce => &[Linear, Chain, Binary, Binomial, Quaternary, Halving, ByNode],
            Collective::Allreduce => &[Doubling, Halving, Ring, TwoStage, ByNode],
            Collective::Gather | Collective::Scatter => &[Linear, Binomial],
            Collective::Allgather => &[Doubling, Ring, Linear, ByNode],
            Collective::Alltoall => &[Bruck, Batches, Pairwise, Linear],
            Collective::ReduceScatter => &[Halving, Ring, Pairwise, TwoStage],
            Collective::Scan => &[Linear, Chain, Doubling],
        }
    }
}

/// One algorithm, for the blocks up to some size.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AlgorithmRule {
    /// The smallest block that the rule covers.
    #[serde(default)]
    pub from: Bytes,
    /// The largest block that the rule covers, if there is a largest.
    pub up_to: Option<Bytes>,
    /// The algorithm for those blocks.
    #[serde(deserialize_with = "spelling::any_case")]
    pub algorithm: Algorithm,
}

/// For each collective, rules of which the first that covers a block's size applies.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AlgorithmRules {
    barrier: Vec<AlgorithmRule>,
    bcast: Vec<AlgorithmRule>,
    reduce: Vec<AlgorithmRule>,
    allreduce: Vec<AlgorithmRule>,
    gather: Vec<AlgorithmRule>,
    scatter: Vec<AlgorithmRule>,
    allgather: Vec<AlgorithmRule>,
    alltoall: Vec<AlgorithmRule>,
    reduce_scatter: Vec<AlgorithmRule>,
    scan: Vec<AlgorithmRule>,
}

impl AlgorithmRules {
    /// The rules for one collective.
    pub fn of(&self, kind: Collective) -> &[AlgorithmRule] {
        match kind {
            Collective::Barrier => &self.barrier,
            Collective::Bcast => &self.bcast,
            Collective::Reduce => &self.reduce,
            Collective::Allreduce => &self.allreduce,
            Collective::Gather => &self.gather,
            Collective::Scatter => &self.scatter,
            Collective::Allgather => &self.allgather,
            Collective::Alltoall => &self.alltoall,
            Collective::ReduceScatter => &self.reduce_scatter,
            Collective::Scan => &self.scan,
        }
    }

    /// The algorithm for blocks of `bytes`, if a rule covers them.
    pub fn find(&self, kind: Collective, bytes: u64) -> Option<Algorithm> {
        let covers = |rule: &&AlgorithmRule| {
            rule.from.0 <= bytes && rule.up_to.is_none_or(|limit| bytes <= limit.0)
        };
        self.of(kind).iter().find(covers).map(|rule| rule.algorithm)
    }
}
