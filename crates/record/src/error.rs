use std::io;
use std::path::{Path, PathBuf};

/// Why a record could not be found, read or written.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("{}: {cause}", path.display())]
    Sql { path: PathBuf, cause: rusqlite::Error },
    #[error("{}: section `{name}` is damaged: {cause}", path.display())]
    Section { path: PathBuf, name: &'static str, cause: serde_json::Error },
    #[error("{}: not a run record", path.display())]
    NotARecord { path: PathBuf },
    #[error("{}: record format {format} is newer than this regatta; upgrade it", path.display())]
    TooNew { path: PathBuf, format: u32 },
    #[error("{}: no answer for {seconds} s; the file system may be hung", path.display())]
    Hung { path: PathBuf, seconds: u64 },
    #[error("{}: the run is not being recorded", path.display())]
    Abandoned { path: PathBuf },
    #[error("no runs are recorded in {}", home.display())]
    NoRuns { home: PathBuf },
    #[error("no run in {} is named `{name}`; `regatta runs` lists them", home.display())]
    NoSuchRun { home: PathBuf, name: String },
    #[error("`{name}` begins {count} run ids; give more of it")]
    Ambiguous { name: String, count: usize },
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
