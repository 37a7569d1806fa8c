//! The settings of a run, once they have been read and checked.

use std::collections::BTreeMap;
use std::time::Duration;

use regatta_batch::queue::System;
use regatta_swift::Span;
use serde::{Deserialize, Serialize};

use crate::resources::StatedResources;
use crate::scheduler::Replication;

/// The settings of one run.
#[derive(Clone, Debug)]
pub struct Config {
    /// The sites that were selected, in the order given.
    pub sites: Vec<SiteConfig>,
    /// The names of all sites in the configuration, selected or not.
    pub defined_sites: Vec<String>,
    /// `lazyErrors`: go on with whatever does not depend on a failure.
    pub lazy_errors: bool,
    /// `executionRetries`.
    pub retries: u32,
    /// `maxForeachThreads`.
    pub max_iterations: usize,
    /// `fileGCEnabled`, if it is set: remove unmapped files after their last use.
    pub removes_temporaries: Option<bool>,
    /// Present if `replicationEnabled`.
    pub replication: Option<Replication>,
    /// Present if `clusteringEnabled`.
    pub clustering: Option<Clustering>,
    /// `jobSubmitThrottle`: submissions in progress at once, over all sites.
    pub submit_throttle: usize,
    /// `hostJobSubmitThrottle`: submissions in progress at once on one site.
    pub site_submit_throttle: usize,
    /// `fileTransfersThrottle`: transfers in progress at once.
    pub transfer_throttle: usize,
    /// `TCPPortRange`: the ports that may be listened on.
    pub ports: Option<(u16, u16)>,
    /// Every setting as `key: value`, for `-listconfig`.
    pub listing: Vec<String>,
}

/// Packing short tasks into one batch job.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Clustering {
    /// `clusteringQueueDelay`: how long tasks are gathered.
    pub queue_delay: Duration,
    /// `clusteringMinTime`: tasks shorter than this are packed, up to about this length.
    pub min_time: Duration,
}

/// What starts a site's tasks or pilots.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Provider {
    /// No batch system: they start at once.
    Local,
    /// A batch system.
    Batch(System),
}

/// `staging`: how files reach a site.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Staging {
    /// `direct`, `shared-fs`, `wrapper`: files are used in place wherever they can be seen.
    Shared,
    /// `swift`: through a cache in the site's work directory.
    WorkDirectory,
    /// `local`, `service-local`: over the link to each worker.
    Link,
}

/// One `site.NAME` or `<pool>`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SiteConfig {
    /// Its name.
    pub name: String,
    /// Where its `execution.type` was set.
    #[serde(skip)]
    pub span: Option<Span>,
    /// What starts its tasks or pilots.
    pub provider: Provider,
    /// `[user@]host[:port]` if the provider is reached through ssh.
    pub login: Option<String>,
    /// Present if tasks run inside pilot jobs.
    pub pilots: Option<PilotSettings>,
    /// How files reach it, if the configuration says.
    pub staging: Option<Staging>,
    /// `workDirectory`, on the site.
    pub work_directory: Option<String>,
    /// `scratch`: node-local storage for task directories.
    pub scratch: Option<String>,
    /// `cores`, `memory` and `gpus`: what each of its nodes has for tasks.
    pub node: StatedResources,
    /// `keepSiteDir`.
    pub keep_directories: bool,
    /// `maxParallelTasks`.
    pub max_parallel: Option<usize>,
    /// `initialParallelTasks`.
    pub initial_parallel: Option<usize>,
    /// `delayBase`: how steeply back-off grows as the score falls.
    pub delay_base: f64,
    /// `maxSubmitRate`, in tasks a second.
    pub max_submit_rate: Option<f64>,
    /// All of `execution.options` by dotted key: `jobQueue`, `jobProject`, `jobOptions.slurm.qos`.
    pub options: BTreeMap<String, String>,
    /// By the name in the script, with `ALL` for any other. Inherited settings are filled in.
    pub apps: BTreeMap<String, AppConfig>,
    /// The settings under the name of an app that is not also a program's, with none inherited.
    #[serde(skip)]
    pub procedures: BTreeMap<String, AppConfig>,
    /// The settings of resources, software and sites, by the name of an app or a program, or `ALL`.
    /// Later ones win.
    #[serde(skip)]
    pub requirements: BTreeMap<String, Vec<(String, String)>>,
}

/// How pilots are asked for. Each field is the option of the same name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PilotSettings {
    /// Pilot jobs at once.
    pub max_jobs: usize,
    /// The cores that a pilot takes on each node. Absent means all of them.
    pub tasks_per_node: Option<usize>,
    /// A pilot's nodes are a multiple of this.
    pub node_granularity: usize,
    /// The most nodes in one pilot.
    pub max_nodes_per_job: Option<usize>,
    /// The longest walltime to ask for.
    pub max_job_time: Option<Duration>,
    /// A pilot for short tasks asks for this many times a task's walltime.
    pub low_overallocation: f64,
    /// A pilot for long tasks asks for this many times a task's walltime.
    pub high_overallocation: f64,
    /// The share of the free pilot slots that one round may use.
    pub allocation_step_size: f64,
    /// How unequal in size the pilots of one round may be, from 0 to 1.
    pub spread: f64,
    /// Time at a pilot's end that no task is planned into.
    pub reserve: Option<Duration>,
    /// `maxWorkerIdleTime`: how long a pilot with nothing to do is kept.
    pub idle_time: Duration,
}

/// One `app.NAME` or line of `tc.data`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AppConfig {
    /// The program to run. Absent means the one that the script names.
    pub executable: Option<String>,
    /// `maxWallTime`.
    pub walltime: Option<Duration>,
    /// `env`.
    pub environment: BTreeMap<String, String>,
    /// `options` by dotted key.
    pub options: BTreeMap<String, String>,
}

impl SiteConfig {
    /// Whether tasks are plain children of the engine.
    pub fn is_local(&self) -> bool {
        self.provider == Provider::Local && self.login.is_none() && self.pilots.is_none()
    }

    /// How the site runs `program`, if it does.
    pub fn app(&self, program: &str) -> Option<&AppConfig> {
        self.apps.get(program).or_else(|| self.apps.get("ALL"))
    }
}
