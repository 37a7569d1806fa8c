//! What can go wrong with a record.

use std::io;
use std::path::{Path, PathBuf};

/// The version of the record format, kept as SQLite's `user_version`. A newer one is refused.
pub const FORMAT: u32 = 1;

/// Why a record could not be found, read or written.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file or folder could not be used.
    #[error("{}: {cause}", path.display())]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// What was wrong with it.
        cause: io::Error,
    },
    /// SQLite could not use a record.
    #[error("{}: {cause}", path.display())]
    Sql {
        /// The file or folder.
        path: PathBuf,
        /// What was wrong with it.
        cause: rusqlite::Error,
    },
    /// A section does not hold what its name says.
    #[error("{}: section `{name}` is damaged: {cause}", path.display())]
    Section {
        /// The file or folder.
        path: PathBuf,
        /// The name that was asked for.
        name: &'static str,
        /// What was wrong with it.
        cause: serde_json::Error,
    },
    /// A database is not a run record.
    #[error("{}: not a run record", path.display())]
    NotARecord {
        /// The file or folder.
        path: PathBuf,
    },
    /// A record was written by a later release.
    #[error("{}: record format {format} is newer than this regatta; upgrade it", path.display())]
    TooNew {
        /// The file or folder.
        path: PathBuf,
        /// The version of its format.
        format: u32,
    },
    /// The home gave no answer, and the record was given up.
    #[error("{}: no answer for {seconds} s; the file system may be hung", path.display())]
    Hung {
        /// The file or folder.
        path: PathBuf,
        /// How long it was waited for.
        seconds: u64,
    },
    /// The record had been given up before.
    #[error("{}: the run is not being recorded", path.display())]
    Abandoned {
        /// The file or folder.
        path: PathBuf,
    },
    /// The home has no run.
    #[error("no runs are recorded in {}", home.display())]
    NoRuns {
        /// The folder that holds the runs.
        home: PathBuf,
    },
    /// No run has the id that the user gave.
    #[error("no run in {} is named `{name}`; `regatta runs` lists them", home.display())]
    NoSuchRun {
        /// The folder that holds the runs.
        home: PathBuf,
        /// The name that was asked for.
        name: String,
    },
    /// Several ids begin with what the user gave.
    #[error("`{name}` begins {count} run ids; give more of it")]
    Ambiguous {
        /// The name that was asked for.
        name: String,
        /// How many ids begin so.
        count: usize,
    },
}

impl Error {
    /// Attaches `path` to an I/O error.
    pub fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { path: path.to_owned(), cause }
    }

    /// Attaches `path` to an SQLite error.
    pub fn sql(path: &Path) -> impl FnOnce(rusqlite::Error) -> Self {
        move |cause| Self::Sql { path: path.to_owned(), cause }
    }
}
