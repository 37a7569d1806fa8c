//! Why a replay gives no prediction.

use regatta_trace::MAX_RANKS;

use crate::prediction::Blocked;

/// The most packets that a replay may ask for, which is hours of simulation.
pub(crate) const MAX_PACKETS: u64 = 10_000_000_000;

/// Why there is no prediction.
#[derive(Clone, Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message says what its fields are")]
pub enum Error {
    #[error("{machine}: {cause}")]
    Machine { machine: String, cause: Unfit },
    #[error("the trace cannot finish on this machine:{}", Blocked::list(.0))]
    Deadlock(Vec<Blocked>),
    #[error("the replay passes the limit of 106 days of simulated time")]
    TooLong,
    #[error("the replay passes the limit of {MAX_PACKETS} packets; use `--fidelity flow`")]
    TooManyPackets,
}

/// Why a trace cannot be put on a machine.
#[derive(Clone, Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message says what its fields are")]
pub enum Unfit {
    #[error("the trace has {ranks} ranks, but {nodes} node(s) have room for {slots}; {remedy}")]
    TooSmall { ranks: u32, nodes: usize, slots: u64, remedy: &'static str },
    #[error("`job.copies`: at most {MAX_RANKS} ranks in all")]
    TooManyCopies,
    #[error("a replay by packets needs `network.protocol`: infiniband, sci, rapidio or tcp")]
    NoProtocol,
    #[error("there is a kernel, but `node.fpgas` is 0")]
    NoFpga,
    #[error("`kernel.before`: the trace has no call `{0}`")]
    NoSuchCall(String),
    #[error("`kernel.region`: the program never calls MPI_Pcontrol({0})")]
    NoSuchRegion(u32),
}
