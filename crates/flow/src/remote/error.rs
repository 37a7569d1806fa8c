//! Why a service or a worker cannot do its work.

use std::io;
use std::path::PathBuf;

use crate::local::OpenError;

/// Why a service or a worker gives up. It is printed on standard error, which the process that
/// started it shows to the user.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("no engine answers: {0}")]
    NoEngine(io::Error),
    #[error("a worker is started only by a site's service")]
    NoService,
    #[error("cannot reach the host that submitted this job: {0}")]
    Unreachable(io::Error),
    #[error("cannot listen for workers: {0}")]
    CannotListen(io::Error),
    #[error("cannot read {}: {cause}", .path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("cannot make a directory in {}: {cause}", .path.display())]
    NoDirectory { path: PathBuf, cause: io::Error },
    #[error("the job was not given the {0} nodes it asked for")]
    TooFewNodes(usize),
    #[error("cannot start workers on the other nodes: {0}")]
    OtherWorkers(#[from] regatta_node::command::Error),
    #[error(transparent)]
    Allocation(#[from] regatta_batch::Error),
    #[error(transparent)]
    LocalSite(#[from] OpenError),
    #[error(transparent)]
    System(#[from] io::Error),
}
