//! Why no machine file could be made.

use std::io;
use std::path::PathBuf;
use std::process::ExitStatus;

use regatta_sim::machine;

/// Why there is no machine file.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message says what its fields are")]
pub enum Error {
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{}: a benchmark's output may take at most 16 MiB", path.display())]
    TooLarge { path: PathBuf },
    #[error(
        "{origin}: there are no timings here; expected the whole output of the Intel MPI Benchmarks \
         or of OSU's, or a CSV with the columns benchmark, nodes, ranks, bytes and seconds"
    )]
    NoTimings { origin: String },
    #[error("{origin}:{line}: `{column}` must be {expected}, not `{found}`")]
    BadCell {
        origin: String,
        line: usize,
        column: &'static str,
        expected: &'static str,
        found: String,
    },
    #[error("none of the timings can be used:{}", .0.iter().map(|why| format!("\n  {why}")).collect::<String>())]
    NothingUsable(Vec<String>),
    #[error("cannot write in {}: {cause}", folder.display())]
    NoScratch { folder: PathBuf, cause: io::Error },
    #[error("`{0}` is not a command")]
    NotACommand(String),
    #[error("cannot run `{compiler}`; name your MPI's compiler with --mpicc: {cause}")]
    NoCompiler { compiler: String, cause: io::Error },
    #[error("`{0}` could not compile the microbenchmarks")]
    NotCompiled(String),
    #[error("cannot start the microbenchmarks: {0}")]
    NotStarted(io::Error),
    #[error("the microbenchmarks failed ({0})")]
    ProbeFailed(ExitStatus),
    #[error("nothing was measured: the job needs at least two ranks")]
    OneRank,
    #[error(transparent)]
    Machine(#[from] machine::Error),
    #[error("a measured collective cannot be replayed: {0}")]
    Replay(#[from] regatta_sim::Error),
}
