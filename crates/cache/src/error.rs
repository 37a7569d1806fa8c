//! Why a program's caches cannot be studied.

use std::io;
use std::path::PathBuf;
use std::process::ExitStatus;

/// Why there is no study.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message says what its fields are")]
pub enum Error {
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{origin}:{line}: {cause}")]
    Line { origin: String, line: usize, cause: BadLine },
    #[error("cannot run valgrind in {}; is it installed?: {cause}", folder.display())]
    NoValgrind { folder: PathBuf, cause: io::Error },
    #[error("valgrind could not run the program ({0})")]
    NothingRan(ExitStatus),
    #[error("there are no data accesses to simulate")]
    NoData,
    #[error("--bypass {0}: no instruction there accesses data (was it built with -g?)")]
    NoSuchPlace(String),
}

/// What is wrong with one line of addresses.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message says what its fields are")]
pub enum BadLine {
    #[error("{0}")]
    Unreadable(io::Error),
    #[error("the line is longer than 64 KiB")]
    TooLong,
    #[error("expected I, L, S or M, a hexadecimal address and a size, found `{0}`")]
    NoAccess(String),
    #[error("a trace may have at most {0} lines")]
    TooMany(usize),
}
