//! Why a program cannot be scaled.

/// The most ranks that a recording is extended to.
pub(crate) const MAX_EXTENDED_RANKS: u32 = 1 << 18;

/// Why there is no study of scaling.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message says what its fields are")]
pub enum Error {
    #[error("give a recording, or a real time with --measured")]
    NothingKnown,
    #[error("{0} stops before MPI_Finalize, so it cannot be extended")]
    CutShort(String),
    #[error("{0} is a GOAL schedule, which has no order of calls to extend")]
    Schedule(String),
    #[error("{first} and {second} are recordings of different programs: {difference}")]
    DifferentPrograms { first: String, second: String, difference: String },
    #[error("{0} has one rank, which shows no messages; record at least one run on more")]
    OneRank(String),
    #[error("no {pattern} fits {ranks} ranks; the nearest sizes that fit are {below} and {above}")]
    NoFit { pattern: String, ranks: u32, below: u32, above: u32 },
    #[error("a master needs a worker, so this program cannot run on one rank")]
    NoWorkers,
    #[error("a recording can be extended to at most {MAX_EXTENDED_RANKS} ranks, not {0}")]
    TooManyRanks(u32),
    #[error("the whole trace for {0} ranks would have too many messages to write")]
    TooLargeToWrite(u32),
    #[error("write RANKS=SECONDS with both above 0, such as 128=95.5 or 128=2h")]
    BadMeasurement,
    #[error("on {ranks} ranks: {cause}")]
    Replay { ranks: u32, cause: regatta_sim::Error },
}
