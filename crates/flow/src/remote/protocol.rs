//! What a client and a host say to each other. Both ends are the same release.

use std::path::PathBuf;

use regatta_swift::Digest;
use serde::{Deserialize, Serialize};

use crate::config::{Clustering, SiteConfig};
use crate::site::{Attempt, AttemptId, Event, Input};

/// From a client to a host.
#[derive(Serialize, Deserialize)]
pub(super) enum Order {
    /// The first that a service is given.
    Open(Box<Plan>),
    /// With, for each command, the client's own copy of its program.
    Run(Box<Attempt>, Vec<Option<Input>>),
    Cancel(AttemptId),
    /// Comes with a parcel that holds the file.
    File(FileKey),
    Close,
}

/// From a host to its client.
#[derive(Serialize, Deserialize)]
pub(super) enum Report {
    /// A success comes with a parcel of the outputs, unless they are in the [`shared_landing`].
    Event(Event),
    /// Asks for an input or program that the host cannot see.
    Fetch(FileKey),
}

/// Names one version of one of the client's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct FileKey(pub(super) u64);

impl FileKey {
    pub(super) fn of(input: &Input) -> Self {
        Self(Digest::default().text(&input.source.to_string_lossy()).number(input.version).short())
    }
}

/// What a file is called in its parcel and in a cache. Some programs follow a link to read the
/// name.
pub(super) fn file_name(source: &std::path::Path) -> PathBuf {
    source.file_name().map_or_else(|| "file".into(), PathBuf::from)
}

/// Where, under the client's landing root, a host that sees it leaves an attempt's outputs.
pub(super) fn shared_landing(attempt: AttemptId) -> String {
    format!("outputs-{attempt}")
}

/// What any host is told.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Terms {
    pub(super) run: String,
    /// The client's. Its name is unique, so a host that sees it shares its file system.
    pub(super) landing_root: PathBuf,
    /// Whether the host may use the client's files in place, where it sees them.
    pub(super) may_share: bool,
    pub(super) keeps_directories: bool,
    /// How many files it may send at once.
    pub(super) transfers: usize,
}

/// What a service is told.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Plan {
    pub(super) site: SiteConfig,
    /// How the names of its jobs start.
    pub(super) name: String,
    /// How those of earlier services do, which it cancels.
    pub(super) stale: Vec<String>,
    pub(super) clustering: Option<Clustering>,
    /// Submissions at once.
    pub(super) submitters: usize,
    pub(super) ports: Option<(u16, u16)>,
    /// Whether the run has other sites.
    pub(super) has_rivals: bool,
    pub(super) terms: Terms,
}

/// A worker's first message.
#[derive(Serialize, Deserialize)]
pub(super) struct Hello {
    pub(super) job: u64,
    /// Its node's position in the job.
    pub(super) node: u32,
    pub(super) host: String,
}
