//! A job as the user asks for it, and as the agents are told to launch it.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use regatta_batch::Host;
use regatta_batch::hostlist::HostList;
use regatta_pmix::{Proc, Rank};
use serde::{Deserialize, Serialize};

use crate::fabric::PortPool;
use crate::placement::{Layout, Placement};
use crate::tree::NodeId;

/// Environment variables. Of two with one name, the later counts.
pub(crate) type Variables = Vec<(OsString, OsString)>;

/// One program of a job.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AppSpec {
    pub argv: Vec<OsString>,
    /// With none, as many ranks as there are slots.
    pub count: Option<u32>,
    pub env: Variables,
    pub cwd: OsString,
    /// The nodes that it may use; with none, all.
    pub hosts: Vec<Host>,
    /// The process set that its ranks belong to.
    pub pset: Option<String>,
}

/// Which ranks read the launcher's standard input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum StdinTo {
    #[default]
    Nobody,
    Rank(Rank),
    All,
}

impl StdinTo {
    pub(crate) fn includes(self, rank: Rank) -> bool {
        self == Self::All || self == Self::Rank(rank)
    }
}

/// Names a file by its content.
pub(crate) type Digest = [u8; 32];

/// A file that the nodes hold in their caches.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Preloaded {
    /// Its path within the job's folder of preloaded files.
    pub name: OsString,
    pub digest: Digest,
    /// The program, by its position in the job, that it stands in for.
    pub program_of: Option<usize>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JobSpec {
    /// The run that the job belongs to.
    pub run: String,
    pub apps: Vec<AppSpec>,
    /// The user's environment, and soft resource limits by the kernel's numbers.
    pub env: Variables,
    pub limits: Vec<regatta_node::limits::Limit>,
    pub umask: u32,
    pub placement: Placement,
    pub stdin: StdinTo,
    /// Whether the ranks' output goes to a terminal, so that they should not hold it back.
    pub terminal: bool,
    pub hints: bool,
    /// Whether the program is itself a launcher, such as `srun`, and no rank of ours.
    pub foreign_launcher: bool,
    /// Whether the job outlives a dead rank.
    pub keep_going: bool,
    /// Whether ranks wait in `PMIx_Init` for a debugger.
    pub hold: bool,
    pub timeout: Option<Duration>,
    /// Whether to capture its stacks before it is ended, and to watch why its ranks die.
    pub diagnoses: bool,
    /// With `diagnoses`, the time without progress after which its stacks are shown.
    pub stall: Option<Duration>,
    pub endpoints: Option<PortPool>,
    pub preloaded: Vec<Preloaded>,
    /// Symbolic links to put among those files, as names and targets.
    pub preloaded_links: Vec<(OsString, OsString)>,
    /// What each node's observers are made from. Empty for none.
    pub observe: String,
}

impl JobSpec {
    /// A job with no program yet, that inherits this process's environment and limits.
    pub fn inherit() -> Self {
        let umask = rustix::process::umask(rustix::fs::Mode::RWXO);
        rustix::process::umask(umask);
        let (env, limits) =
            (std::env::vars_os().collect(), regatta_node::limits::Limit::inherited());
        Self { env, limits, umask: umask.bits(), hints: true, ..Self::default() }
    }
}

/// A job within one tree of agents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct JobId(pub u32);

/// All that any agent needs to start its share of a job.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Launch {
    pub job: JobId,
    pub nspace: String,
    pub spec: JobSpec,
    pub hosts: Arc<HostList>,
    pub layout: Layout,
    /// The number of ranks of each program.
    pub counts: Vec<u32>,
    /// The slots of all nodes, for jobs that spawn.
    pub universe: u32,
    pub parent: Option<Proc>,
    /// Whether none of the job's nodes has a fabric or a GPU.
    pub plain_hardware: bool,
    /// How many bytes of output a node may have on their way to the launcher.
    pub window: u32,
}

impl Launch {
    /// The position of a rank's program, and that program's first rank.
    pub(crate) fn app_of(&self, rank: Rank) -> (usize, Rank) {
        let mut first = 0;
        for (index, count) in self.counts.iter().enumerate() {
            if rank.0 < first + count {
                return (index, Rank(first));
            }
            first += count;
        }
        (0, Rank(0))
    }

    pub(crate) fn host(&self, node: NodeId) -> String {
        self.hosts.name(node.0)
    }

    pub(crate) fn proc(&self, rank: Rank) -> Proc {
        Proc::new(&*self.nspace, rank)
    }

    /// A program's arguments, joined for people to read.
    pub(crate) fn command_line(&self, app: usize) -> String {
        Vec::from_iter(self.spec.apps[app].argv.iter().map(|word| word.to_string_lossy())).join(" ")
    }
}
