//! What can be wrong with a trace.

use std::io;
use std::path::{Path, PathBuf};

use crate::limits::MAX_RANKS;

/// A trace that cannot be read or written. Each case names its place.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message says what its fields are")]
pub enum Error {
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("{}: damaged at byte {offset}: {cause}", path.display())]
    Damaged { path: PathBuf, offset: usize, cause: Damage },
    #[error("{}:{line}: {cause}", path.display())]
    Line { path: PathBuf, line: usize, cause: Mistake },
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: String },
}

/// What is wrong at one place in a recorded rank's file.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message says what its fields are")]
pub enum Damage {
    #[error("{0}")]
    Encoding(&'static str),
    #[error("{0}")]
    Compression(io::Error),
    #[error("there is no rank {rank} among {ranks}")]
    NoSuchRank { rank: u32, ranks: u32 },
    #[error("the call has no name")]
    UnnamedCall,
    #[error("the communicator is not defined")]
    UndefinedCommunicator,
    #[error("the collective does not fit its communicator")]
    UnfitCollective,
    #[error("the rank is not in its own communicator")]
    NotAMember,
    #[error("request {0} is not open")]
    RequestNotOpen(u32),
    #[error("request {0} cannot be opened")]
    RequestUnavailable(u32),
}

/// What is wrong with one line of a trace in a text format.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message says what its fields are")]
pub enum Mistake {
    #[error("expected {expected}, found `{found}`")]
    Unexpected { expected: String, found: String },
    #[error("the schedule ends too early")]
    EndsEarly,
    #[error("a schedule needs at least one rank")]
    NoRanks,
    #[error("rank {0} has two blocks")]
    TwoBlocks(usize),
    #[error("the label `{0}` is used twice")]
    LabelUsedTwice(String),
    #[error("nothing has the label `{0}`")]
    UnknownLabel(String),
    #[error("expected a rank below {MAX_RANKS} and an action")]
    NoRank,
    #[error("expected the rank, {0}, at the start of the line")]
    WrongRank(u32),
    #[error("the action is missing")]
    NoAction,
    #[error("`{0}` is not a known action")]
    UnknownAction(String),
    #[error("{action}: {cause}")]
    InAction { action: String, cause: Box<Mistake> },
    #[error("argument {0} is missing")]
    NoArgument(usize),
    #[error("`{0}` is not an amount from 0 to 2^50")]
    NotAnAmount(String),
    #[error("`{0}` is not a known datatype")]
    UnknownDatatype(String),
    #[error("`{word}` is not a {what} from 0 to {last}")]
    OutOfRange { word: String, what: &'static str, last: u32 },
    #[error("no such request is open")]
    NoOpenRequest,
    #[error("{0}")]
    UnreadableRankFile(Box<Error>),
}

impl Error {
    pub(crate) fn io(path: &Path) -> impl Fn(io::Error) -> Self {
        |cause| Self::Io { path: path.to_owned(), cause }
    }

    pub(crate) fn line(path: &Path, line: usize, cause: Mistake) -> Self {
        Self::Line { path: path.to_owned(), line, cause }
    }

    pub(crate) fn file(path: &Path, cause: impl Into<String>) -> Self {
        Self::File { path: path.to_owned(), cause: cause.into() }
    }
}
