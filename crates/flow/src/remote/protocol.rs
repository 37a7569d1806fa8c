//! What a client and a server say to each other. Both ends are the same release.

use std::path::PathBuf;

use regatta_node::link::Contact;
use regatta_swift::Digest;
use serde::{Deserialize, Serialize};

use crate::config::{Clustering, SiteConfig};
use crate::site::{Attempt, AttemptId, Event, Input};

/// How a service's first line begins. Its release follows.
pub(super) const GREETING: &str = "serving as regatta ";

/// From a client to a server.
#[derive(Serialize, Deserialize)]
pub(super) enum Order {
    /// Opens the site. It is the first order that a service is given.
    Open(Box<ServicePlan>),
    /// Runs an attempt. For each of its commands, the client's own copy of the program is offered.
    Run(Box<Attempt>, Vec<Option<Input>>),
    Cancel(AttemptId),
    /// Asks for the call stacks of these running attempts.
    CaptureStacks(Vec<AttemptId>),
    /// Answers [`Report::Fetch`], and comes with the file.
    File(FileKey),
    /// Stops all attempts, clears up and leaves.
    Close,
}

/// From a server to its client.
#[derive(Serialize, Deserialize)]
pub(super) enum Report {
    /// A success comes with the outputs, unless they are in the [`shared_outputs`].
    Event(Event),
    /// Asks for an input or program that the server cannot see.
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

/// What a file is called in a transfer and in a cache. Some programs follow a link to read the
/// name.
pub(super) fn file_name(source: &std::path::Path) -> PathBuf {
    source.file_name().map_or_else(|| "file".into(), PathBuf::from)
}

/// Where, under the client's output root, a server that sees it leaves an attempt's outputs.
pub(super) fn shared_outputs(attempt: AttemptId) -> String {
    format!("outputs-{attempt}")
}

/// What any server is told.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ServerSettings {
    pub(super) run: String,
    /// Where the client gathers outputs. Its name is unique, so a server that sees it shares its file system.
    pub(super) output_root: PathBuf,
    /// Whether the server may use the client's files in place, where it sees them.
    pub(super) may_share: bool,
    /// Whether tasks' directories stay, for `keepSiteDir`.
    pub(super) keeps_directories: bool,
    /// How many files it may send at once.
    pub(super) transfers: usize,
    /// Which entries it logs.
    pub(super) log_filter: String,
}

/// What a service is told.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ServicePlan {
    pub(super) site: SiteConfig,
    /// How the names of its jobs start.
    pub(super) job_prefix: String,
    /// How the names of earlier services' jobs start. It cancels those jobs.
    pub(super) stale_prefixes: Vec<String>,
    pub(super) clustering: Option<Clustering>,
    /// How many jobs it may submit at once.
    pub(super) submitters: usize,
    /// The first and last port on which it may listen for workers.
    pub(super) ports: Option<(u16, u16)>,
    /// Whether the run has other sites.
    pub(super) has_other_sites: bool,
    pub(super) settings: ServerSettings,
}

/// What a worker needs to join its service. It holds the link's key, so it lies in a file that only
/// its user can read.
#[derive(Serialize, Deserialize)]
pub(super) struct WorkerInvitation {
    pub(super) contact: Contact,
    pub(super) settings: ServerSettings,
    /// The site's setting for where task directories go.
    pub(super) scratch: Option<String>,
    /// Whether the batch system may spread a job's cores over any number of nodes.
    pub(super) slots_may_spread: bool,
}

/// A worker's first message.
#[derive(Serialize, Deserialize)]
pub(super) struct Hello {
    /// The service's own number for the worker's batch job.
    pub(super) job: u64,
    /// Its node's position in the job.
    pub(super) node: u32,
    pub(super) host: String,
    /// From a job's first worker: the cores of each node, if they are not as was asked.
    pub(super) granted_cores: Option<Vec<u32>>,
}
