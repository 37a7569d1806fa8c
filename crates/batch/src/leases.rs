//! Has Slurm grow and shrink a running job's or a pool's nodes. A *lease* is a Slurm job that holds
//! nodes for us and runs nothing itself. Every function blocks.

use std::process::Command;
use std::time::Duration;

use regatta_node::command;
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::host::Host;
use crate::hostlist;
use crate::slurm::{QUERY_TIME_LIMIT, without_job_variables};

/// How long a request may wait in Slurm's queue.
const QUEUE_TIME_LIMIT: Duration = Duration::from_secs(600);

/// Further nodes to ask Slurm for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeRequest {
    /// How many.
    pub nodes: u32,
    /// Nodes that must be among them.
    pub named: Vec<String>,
    /// Nodes that must not be among them.
    pub excluded: Vec<String>,
    /// The partition to take them from, if not the default one.
    pub partition: Option<String>,
    /// For how long, if not for the partition's default time.
    pub time: Option<Duration>,
}

/// Nodes that Slurm has granted.
#[derive(Debug)]
pub struct Lease {
    /// The id of the Slurm job that holds them.
    pub job: String,
    /// The nodes.
    pub hosts: Vec<Host>,
}

/// A partition of the cluster.
#[derive(Clone, Debug)]
pub struct Partition {
    /// Its name.
    pub name: String,
    /// Its availability, its time limit, and its nodes as `allocated/idle`.
    pub state: String,
}

/// Asks Slurm for whole nodes, and waits for them.
pub fn acquire(request: &NodeRequest) -> Result<Lease, Error> {
    let mut salloc = without_job_variables("salloc");
    salloc.args(["--no-shell", "--exclusive", "--job-name=regatta"]);
    salloc.arg(format!("--nodes={}", request.nodes));
    salloc.arg(format!("--immediate={}", QUEUE_TIME_LIMIT.as_secs()));
    for (flag, names) in [("--nodelist", &request.named), ("--exclude", &request.excluded)] {
        if !names.is_empty() {
            salloc.arg(format!("{flag}={}", names.join(",")));
        }
    }
    salloc.args(request.partition.iter().map(|name| format!("--partition={name}")));
    salloc.args(request.time.map(|time| format!("--time={}", minutes(time))));
    // Nodes that were powered down may take as long again to boot.
    let output = command::run(&salloc, 2 * QUEUE_TIME_LIMIT)?.all_text();
    let granted = output.lines().find_map(|line| line.split_once("Granted job allocation "));
    let Some((_, job)) = granted else {
        return Err(Error::Unexpected { program: "salloc".into(), expected: "job id", output });
    };
    let job = job.trim().to_owned();
    match nodes_of(&job) {
        Ok(hosts) => Ok(Lease { job, hosts }),
        Err(error) => release(&job).and(Err(error)),
    }
}

fn nodes_of(job: &str) -> Result<Vec<Host>, Error> {
    let mut squeue = Command::new("squeue");
    squeue.args(["--noheader", "--format=%N", "--jobs", job]);
    let list = command::run(&squeue, QUERY_TIME_LIMIT)?.text();
    let names = hostlist::expand(list.trim());
    let names = names.map_err(|cause| Error::Hosts { place: "squeue".into(), cause })?;
    Ok(names.into_iter().map(|name| Host { name, slots: None }).collect())
}

fn minutes(time: Duration) -> u64 {
    time.as_secs().div_ceil(60)
}

/// Gives back the job of a [`Lease`].
pub fn release(job: &str) -> Result<(), Error> {
    command::run(Command::new("scancel").arg(job), QUERY_TIME_LIMIT)?;
    Ok(())
}

/// Asks for more time, which Slurm grants only to privileged users.
pub fn prolong(job: &str, more: Duration) -> Result<(), Error> {
    let change = [format!("JobId={job}"), format!("TimeLimit=+{}", minutes(more))];
    command::run(Command::new("scontrol").arg("update").args(change), QUERY_TIME_LIMIT)?;
    Ok(())
}

/// The cluster's partitions.
pub fn partitions() -> Result<Vec<Partition>, Error> {
    let mut sinfo = Command::new("sinfo");
    sinfo.args(["--noheader", "--format=%R %a %l %A"]);
    let text = command::run(&sinfo, QUERY_TIME_LIMIT)?.text();
    let rows = text.lines().filter_map(|line| line.split_once(' '));
    Ok(rows.map(|(name, state)| Partition { name: name.into(), state: state.into() }).collect())
}
