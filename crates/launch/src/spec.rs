//! A job as the user asks for it, and as the agents are told to launch it.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use regatta_batch::Host;
use regatta_batch::hostlist::HostList;
use regatta_node::limits::Limit;
use regatta_pmix::{Proc, Rank};
use regatta_preload::Listing;
use serde::{Deserialize, Serialize};

use crate::fabric::{PortPool, Switches};
use crate::placement::{Layout, Placement};
use crate::program::LocatedProgram;
use crate::topology::Hardware;
use crate::tree::NodeId;

/// Environment variables. Of two with one name, the later counts.
pub(crate) type Variables = Vec<(OsString, OsString)>;

/// One program of a job.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AppSpec {
    /// The program's name and its arguments.
    pub argv: Vec<OsString>,
    /// How many ranks run it. With none, as many as there are slots.
    pub count: Option<u32>,
    /// The variables that the command line sets for it. They outrank all others.
    pub env: Variables,
    /// Its working directory.
    pub cwd: OsString,
    /// The nodes that it may use. With none, all.
    pub hosts: Vec<Host>,
    /// The process set that its ranks belong to.
    pub pset: Option<String>,
}

/// Which ranks read the launcher's standard input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum StdinTo {
    /// Every rank reads `/dev/null`.
    #[default]
    Nobody,
    /// Only this rank reads it.
    Rank(Rank),
    /// Every rank gets a copy.
    All,
}

impl StdinTo {
    pub(crate) fn includes(self, rank: Rank) -> bool {
        self == Self::All || self == Self::Rank(rank)
    }
}

/// A hash that names a file by its content.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Digest(pub(crate) [u8; 32]);

impl Digest {
    /// The name of the file in a node's cache.
    pub(crate) fn file_name(self) -> String {
        blake3::Hash::from_bytes(self.0).to_string()
    }
}

/// A file that the nodes hold in their caches.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Preloaded {
    /// Its path within the job's folder of preloaded files.
    pub name: OsString,
    /// What the caches know it by.
    pub digest: Digest,
    /// The program, by its position in the job, that it stands in for.
    pub program_of: Option<usize>,
}

/// Everything that the user has said about a job.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JobSpec {
    /// The id of the run that the job belongs to.
    pub run: String,
    /// Its programs. Their ranks are numbered one program after another.
    pub apps: Vec<AppSpec>,
    /// The user's environment.
    pub env: Variables,
    /// The user's resource limits.
    pub limits: Vec<Limit>,
    /// The user's mask for the permissions of new files.
    pub umask: u32,
    /// Where its ranks run.
    pub placement: Placement,
    /// Whether the ranks of each node are listed before they start.
    pub display_map: bool,
    /// Which ranks read standard input.
    pub stdin: StdinTo,
    /// Whether each rank's standard output is a terminal, so that it holds no line back.
    pub line_buffered: bool,
    /// Whether Open MPI is told to leave out the components whose hardware is absent.
    pub hints: bool,
    /// Whether the program is itself a launcher, such as `srun`, and no rank of ours.
    pub foreign_launcher: bool,
    /// Whether the job outlives a dead rank.
    pub keep_going: bool,
    /// Whether ranks wait in `PMIx_Init` for a debugger.
    pub hold: bool,
    /// How long the job may run.
    pub timeout: Option<Duration>,
    /// Whether its stacks are captured before it is ended, and the deaths of its ranks are explained.
    pub diagnoses: bool,
    /// With `diagnoses`, the time without progress after which its stacks are shown.
    pub stall: Option<Duration>,
    /// The ports from which each rank is given one before it starts.
    pub endpoints: Option<PortPool>,
    /// The site's switches, from which ranks get their fabric coordinates.
    pub switches: Switches,
    /// The files that were sent to the nodes for it.
    pub preloaded: Vec<Preloaded>,
    /// Symbolic links to put among those files, as names and targets.
    pub preloaded_links: Vec<(OsString, OsString)>,
    /// The trees that each node serves to its ranks.
    pub served: Option<Arc<Listing>>,
    /// The job's programs that lie in those trees.
    pub served_programs: Vec<LocatedProgram>,
    /// The keys and values that a spawning MPICH rank has left for this job to get by PMI.
    pub pmi_values: Vec<(String, String)>,
    /// What each node's observers are made from. It is empty for none.
    pub observe: String,
}

impl JobSpec {
    /// A job with no program yet, that inherits this process's environment and limits.
    pub fn inherit() -> Self {
        // The mask can only be read by setting it.
        let umask = rustix::process::umask(rustix::fs::Mode::RWXO);
        rustix::process::umask(umask);
        Self {
            env: std::env::vars_os().collect(),
            limits: Limit::inherited(),
            umask: umask.bits(),
            hints: true,
            ..Self::default()
        }
    }

    /// Whether anything must be set up on a node before its ranks start.
    pub(crate) fn has_observers(&self) -> bool {
        !self.observe.is_empty() || self.diagnoses || self.served.is_some()
    }
}

/// Numbers a job within one tree of agents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct JobId(pub u32);

/// Where rank 0 of a `torch.distributed` program listens for the others.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Rendezvous {
    pub host: String,
    pub port: u16,
}

/// A placed job: all that any agent needs to start its share of the ranks.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Launch {
    pub job: JobId,
    /// The job's name in PMIx, which calls it a namespace.
    pub nspace: String,
    pub spec: JobSpec,
    /// The name of every node of the tree.
    pub hosts: Arc<HostList>,
    pub layout: Layout,
    /// The number of ranks of each program.
    pub counts: Vec<u32>,
    /// The slots of all nodes, which a job may fill by spawning others.
    pub universe_size: u32,
    /// The process that spawned the job, if one did.
    pub parent: Option<Proc>,
    /// The fabrics and GPUs that any of the job's nodes has.
    pub hardware: Hardware,
    /// How many bytes of output a node may have on their way to the launcher.
    pub output_window: u32,
    pub rendezvous: Rendezvous,
    /// Keeps other jobs from talking to this one's ranks over Omni-Path.
    pub fabric_key: [u64; 2],
}

impl Launch {
    /// The position in the job of the program that a rank runs.
    pub(crate) fn app_of(&self, rank: Rank) -> usize {
        let mut end = 0;
        let holds_rank = |count: &u32| {
            end += count;
            rank.0 < end
        };
        self.counts.iter().position(holds_rank).unwrap_or(0)
    }

    /// The lowest rank that runs the program at this position.
    pub(crate) fn first_rank_of(&self, app: usize) -> Rank {
        Rank(self.counts[..app].iter().sum())
    }

    pub(crate) fn host(&self, node: NodeId) -> String {
        self.hosts.name(node.0)
    }

    pub(crate) fn proc(&self, rank: Rank) -> Proc {
        Proc::new(&*self.nspace, rank)
    }

    /// A program's arguments, joined for people to read.
    pub(crate) fn command_line(&self, app: usize) -> String {
        let words = self.spec.apps[app].argv.iter().map(|word| word.to_string_lossy());
        words.collect::<Vec<_>>().join(" ")
    }
}
