//! What can keep a run from starting, or a live one from being reached.

use std::io;
use std::path::{Path, PathBuf};

/// Why a command about runs or pools has failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file could not be read, understood or written.
    #[error("{}: {cause}", .path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: Box<dyn std::error::Error + Send + Sync>,
    },
    /// A step failed that the system has a reason for.
    #[error("{step}: {cause}")]
    System {
        /// What was being done.
        step: &'static str,
        /// What the system said.
        cause: io::Error,
    },
    /// The batch job's nodes could not be found.
    #[error(transparent)]
    Batch(#[from] regatta_batch::Error),
    /// The run's record could not be found or read.
    #[error(transparent)]
    Record(#[from] regatta_record::Error),
    /// A program and its libraries could not be copied for the nodes.
    #[error("preloading: {0}")]
    Preload(#[from] regatta_bind::Error),
    /// The text is no command that could be a remote shell.
    #[error("--rsh is not a command: `{0}`")]
    BadRemoteShell(String),
    /// This way of starting agents is unknown, or belongs to a batch system that we are not in.
    #[error(
        "agents cannot be started by `{0}` here; use ssh, or the batch system of the job that you are in"
    )]
    BadBootstrap(String),
    /// The name could not be that of a pool's file.
    #[error("a pool's name is up to 64 letters, digits, dots, dashes and underscores")]
    BadPoolName,
    /// No pool has this name.
    #[error("there is no pool `{0}`; `regatta pool start {0}` starts it")]
    NoSuchPool(String),
    /// A pool of this name is there already.
    #[error("pool {0} is already running")]
    PoolIsRunning(String),
    /// The run with this id has ended.
    #[error("run {0} is not running; `regatta ps` lists those that are")]
    NotRunning(String),
    /// A launcher cannot be reached.
    #[error("its launcher does not answer: {0}")]
    NoAnswer(io::Error),
    /// A launcher has refused or failed, and says why.
    #[error("{0}")]
    Refused(String),
}

impl Error {
    pub(crate) fn in_file<E: Into<Box<dyn std::error::Error + Send + Sync>>>(
        path: &Path,
    ) -> impl FnOnce(E) -> Self {
        move |cause| Self::File { path: path.into(), cause: cause.into() }
    }

    pub(crate) fn in_step(step: &'static str) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::System { step, cause }
    }
}
