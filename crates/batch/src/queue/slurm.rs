//! Slurm.

use std::collections::BTreeMap;
use std::process::Command;

use regatta_text::parse_duration;

use super::dialect::{Dialect, is_number};
use super::listing::{Destination, Ending, ListedJob, NodeKind, State};
use super::submission::{Submission, clock};
use crate::error::Error;
use crate::slurm::without_job_variables;

/// Reasons for pending that waiting does not cure, or parts of them.
const HOPELESS: [&str; 12] = [
    "JobHeld",
    "held",
    "DependencyNeverSatisfied",
    "PartitionTimeLimit",
    "PartitionNodeLimit",
    "PartitionConfig",
    "BadConstraints",
    "InvalidAccount",
    "InvalidQOS",
    "QOSNotAllowed",
    "AccountNotAllowed",
    "QOSMin",
];

/// Slurm's `sbatch`, `squeue` and `scancel`.
pub(super) struct Slurm;

impl Dialect for Slurm {
    fn submission(&self, job: &Submission, script: &str) -> Result<Command, Error> {
        let mut command = without_job_variables("sbatch");
        command.envs(std::env::var_os("SLURM_CLUSTERS").map(|names| ("SLURM_CLUSTERS", names)));
        let own = [
            ("nodes", Some(job.nodes.to_string())),
            ("ntasks-per-node", Some(job.cores_per_node.to_string())),
            ("time", job.walltime.map(clock)),
            ("partition", job.queue.clone()),
            ("account", job.project.clone()),
            ("mem", job.memory_mib().map(|mib| format!("{mib}M"))),
            ("gres", job.gpus().map(|count| gres_with(job.options.get("gres"), count))),
        ];
        command
            .args(own.into_iter().filter_map(|(key, value)| Some(format!("--{key}={}", value?))));
        command.args(job.options.iter().filter_map(|(key, value)| match value.as_str() {
            "false" => None,
            _ if job.memory_mib().is_some() && (key == "mem" || key.starts_with("mem-per-")) => {
                None
            }
            _ if job.gpus().is_some() && (key == "gres" || key.starts_with("gpus")) => None,
            "true" | "" => Some(format!("--{key}")),
            _ => Some(format!("--{key}={value}")),
        }));
        // The last word wins, and these are how the job is found again.
        command.args([format!("--job-name={}", job.name), format!("--output={}", job.log())]);
        command.args(["--parsable", "--no-requeue", script]);
        Ok(command)
    }

    fn id_in<'a>(&self, output: &'a str) -> Option<&'a str> {
        output.lines().map(str::trim).rfind(|id| id.split(';').next().is_some_and(is_number))
    }

    fn listing(&self) -> Command {
        let mut command = Command::new("squeue");
        command.arg(format!("--user={}", rustix::process::getuid().as_raw()));
        command.args(["--noheader", "--all", "--states=all", "--format=%i|%T|%r|%j"]);
        for narrowing in ["SQUEUE_PARTITION", "SQUEUE_ACCOUNT", "SLURM_CLUSTERS"] {
            command.env_remove(narrowing);
        }
        command
    }

    fn read_listing(&self, output: &str) -> Result<Vec<ListedJob>, Error> {
        let row = |line: &str| {
            let [id, state, reason, name] = line.splitn(4, '|').collect::<Vec<_>>()[..] else {
                return None;
            };
            let waits_for = if state == "PENDING" { Some(reason.to_owned()) } else { None };
            Some(ListedJob { waits_for, ..ListedJob::new(id, name, state_of(state, reason)) })
        };
        Ok(output.lines().filter_map(row).collect())
    }

    /// Ended jobs stay listed for `MinJobAge`, five minutes by default.
    fn history(&self, _: &[String]) -> Option<Command> {
        None
    }

    fn canceller(&self) -> &'static str {
        "scancel"
    }
}

/// The value of `--gres` for `count` GPUs. It keeps the type of GPU, and any other resource, that
/// the site's `own` value names.
fn gres_with(own: Option<&String>, count: u32) -> String {
    let listed = own.iter().flat_map(|own| own.split(','));
    let (gpus, others): (Vec<_>, Vec<_>) =
        listed.partition(|it| it.split(':').next() == Some("gpu"));
    let named = gpus.first().unwrap_or(&"gpu").split(':').filter(|part| !is_number(part));
    let gpus = format!("{}:{count}", named.collect::<Vec<_>>().join(":"));
    [others, vec![&gpus]].concat().join(",")
}

/// How many GPUs a list of generic resources has, such as `gpu:a100:4(S:0-1),tmp:1`.
fn gpus_in(resources: &str) -> u32 {
    let gpus = resources.split(',').filter_map(|resource| resource.strip_prefix("gpu:"));
    let counts =
        gpus.filter_map(|gpu| gpu.split('(').next()?.rsplit(':').next()?.parse::<u32>().ok());
    counts.fold(0, u32::saturating_add)
}

fn state_of(state: &str, reason: &str) -> State {
    State::Ended(match state {
        "COMPLETED" | "FAILED" => Ending::Exited,
        "CANCELLED" | "REVOKED" => Ending::Cancelled,
        "TIMEOUT" | "DEADLINE" => Ending::TimedOut,
        "COMPLETING" if reason == "TimeLimit" => Ending::TimedOut,
        "NODE_FAIL" | "BOOT_FAIL" => Ending::NodeFailure,
        "OUT_OF_MEMORY" => Ending::OutOfMemory,
        "PREEMPTED" => Ending::Preempted,
        "SPECIAL_EXIT" | "REQUEUE_HOLD" | "RESV_DEL_HOLD" => Ending::Held(reason.into()),
        "PENDING" if is_hopeless(reason) => Ending::Held(reason.into()),
        _ => return State::Active,
    })
}

/// Whether a job that is pending for this reason will never start. A limit on each job or node is
/// such a reason. One on each user or account is lifted as other jobs end.
fn is_hopeless(reason: &str) -> bool {
    let is_maximum = reason.starts_with("QOSMax") || reason.starts_with("AssocMax");
    let is_of_one_job = reason.contains("PerJob") || reason.contains("PerNode");
    (is_maximum && is_of_one_job) || HOPELESS.iter().any(|part| reason.contains(part))
}

/// The clusters to which `sbatch` may send a job with these options.
pub(super) fn clusters_named(options: &BTreeMap<String, String>) -> Vec<String> {
    let from_options = options.get("clusters").or(options.get("cluster")).cloned();
    let from_variable = |name| std::env::var(name).ok();
    let list =
        from_options.or(from_variable("SBATCH_CLUSTERS")).or(from_variable("SLURM_CLUSTERS"));
    let names = list.iter().flat_map(|list| list.split(','));
    // With `all`, each job's id names its cluster.
    names.filter(|name| !name.is_empty() && *name != "all").map(str::to_owned).collect()
}

pub(super) fn destinations() -> Command {
    let mut command = Command::new("sinfo");
    command.args(["--noheader", "--exact", "--format=%P|%a|%l|%D|%c|%m|%G"]);
    command
}

/// A partition has a line for each kind of node.
pub(super) fn read_destinations(output: &str) -> Vec<Destination> {
    let mut destinations: Vec<Destination> = Vec::new();
    for line in output.lines() {
        let fields: Vec<&str> = line.split('|').collect();
        let [name, "up", limit, nodes, cores, ref others @ ..] = fields[..] else {
            continue;
        };
        let (Ok(nodes @ 1..), Ok(cores @ 1..)) =
            (nodes.parse::<u32>(), cores.trim_end_matches('+').parse::<u32>())
        else {
            continue;
        };
        // A node whose memory was never configured is said to have 1 MiB.
        let memory_mib =
            others.first().and_then(|mib| mib.parse::<u64>().ok()).filter(|mib| *mib > 1);
        let gpus = others.get(1).map_or(0, |resources| gpus_in(resources));
        let kind =
            NodeKind { cores, memory: memory_mib.map(|mib| mib.saturating_mul(1 << 20)), gpus };
        let plain = name.trim_end_matches('*');
        match destinations.iter_mut().find(|destination| destination.name == plain) {
            Some(destination) => {
                destination.nodes = destination.nodes.saturating_add(nodes);
                destination.cores_per_node = destination.cores_per_node.min(cores);
                destination.node_kinds.push(kind);
            }
            None => destinations.push(Destination {
                name: plain.into(),
                is_default: plain != name,
                nodes,
                cores_per_node: cores,
                node_kinds: vec![kind],
                max_walltime: parse_duration(limit).ok(),
                requirements: None,
            }),
        }
    }
    destinations
}
