//! What running Slurm's commands needs, and the job steps in which our agents run.

use std::collections::BTreeMap;
use std::env;
use std::process::Command;
use std::sync::OnceLock;
use std::time::Duration;

use regatta_node::command;

use crate::hostlist;

/// How long a command that only asks something may take.
pub(crate) const QUERY_TIME_LIMIT: Duration = Duration::from_secs(60);
/// The first release whose `srun` has `--external-launcher`.
const EXTERNAL_LAUNCHER_SINCE: (u32, u32) = (23, 11);
/// The variables that say how to reach Slurm, and nothing of the present job.
const CONNECTION_VARIABLES: [&str; 3] = ["SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT"];

/// A Slurm command that does not take the present job's shape for its own defaults.
pub(crate) fn without_job_variables(program: &str) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        let is_slurms = text.starts_with("SLURM_") || text.starts_with("SRUN_");
        if is_slurms && !CONNECTION_VARIABLES.contains(&&*text) {
            command.env_remove(&name);
        }
    }
    command
}

/// The flags that give a step on each of `hosts` all that `job` holds there, GPUs too.
///
/// A plain step copies the job's request. Under `--gpus-per-task` our one task would then get one
/// task's GPUs, and none of those that only `--exclusive` brought.
pub(crate) fn whole_node_flags(job: &str, hosts: &[String]) -> Vec<Vec<String>> {
    if has_external_launcher() {
        return vec![vec!["--external-launcher".to_owned()]; hosts.len()];
    }
    let has_gpus = ["SLURM_GPUS_ON_NODE", "SLURM_JOB_GPUS", "SLURM_GPUS", "SLURM_GPUS_PER_TASK"]
        .into_iter()
        .any(|name| env::var_os(name).is_some());
    let gpus = if has_gpus { gpus_by_node(job) } else { BTreeMap::new() };
    let on_this_node = env::var("SLURM_GPUS_ON_NODE").ok().and_then(|count| count.parse().ok());
    let flags = |host: &String| {
        let mut flags = vec!["--overlap".to_owned(), "--whole".to_owned()];
        match gpus.get(host).copied().or(on_this_node) {
            Some(0) => flags.push("--gres=none".to_owned()),
            Some(count) => flags.push(format!("--gres=gpu:{count}")),
            None => {}
        }
        flags
    };
    hosts.iter().map(flags).collect()
}

fn has_external_launcher() -> bool {
    static ANSWER: OnceLock<bool> = OnceLock::new();
    *ANSWER.get_or_init(|| {
        let output = command::run(Command::new("srun").arg("--version"), QUERY_TIME_LIMIT);
        let release = output.ok().and_then(|output| read_release(&output.text()));
        release.is_some_and(|release| release >= EXTERNAL_LAUNCHER_SINCE)
    })
}

/// The year and month in `slurm 23.11.4`.
fn read_release(text: &str) -> Option<(u32, u32)> {
    let mut numbers = text.split_whitespace().nth(1)?.split('.');
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

/// How many GPUs a job holds on each of its nodes. It is empty if Slurm does not say.
fn gpus_by_node(job: &str) -> BTreeMap<String, u32> {
    let mut scontrol = Command::new("scontrol");
    scontrol.args(["--details", "show", "job", job]);
    let output = command::run(&scontrol, QUERY_TIME_LIMIT);
    output.map(|output| read_gpus(&output.text())).unwrap_or_default()
}

/// Reads lines of `Nodes=n[1-2] CPU_IDs=0-7 Mem=0 GRES=gpu:a100:2(IDX:0,2),nic:1`.
fn read_gpus(details: &str) -> BTreeMap<String, u32> {
    let count = |resource: &str| {
        let without_indices = resource.split('(').next()?;
        without_indices.strip_prefix("gpu:")?.rsplit(':').next()?.parse::<u32>().ok()
    };
    let mut gpus = BTreeMap::new();
    for line in details.lines() {
        let field = |name| line.split_whitespace().find_map(|word| word.strip_prefix(name));
        let (Some(nodes), Some(resources)) = (field("Nodes="), field("GRES=")) else { continue };
        let on_each = resources.split(',').filter_map(count).sum();
        for node in hostlist::expand(nodes).unwrap_or_default() {
            gpus.insert(node, on_each);
        }
    }
    gpus
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_release_decides_on_an_external_launcher() {
        assert!(read_release("slurm-wlm 22.05.8\n").unwrap() < EXTERNAL_LAUNCHER_SINCE);
        assert!(read_release("slurm 23.02.7\n").unwrap() < EXTERNAL_LAUNCHER_SINCE);
        assert!(read_release("slurm 24.05.0-0rc1\n").unwrap() > EXTERNAL_LAUNCHER_SINCE);
    }

    #[test]
    fn each_node_has_its_own_count_of_gpus() {
        let details = "   NumNodes=4 NumCPUs=8\n   JOB_GRES=gpu:7\n\
            Nodes=n[1-2] CPU_IDs=0-1 Mem=0 GRES=gpu:2(IDX:0,2)\n\
            Nodes=n3 CPU_IDs=0-1 Mem=0 GRES=gpu:a100:1(IDX:0),gpu:v100:2(IDX:1-2),nic:4\n\
            Nodes=n4 CPU_IDs=0-1 Mem=0 GRES=\n";
        assert_eq!(Vec::from_iter(read_gpus(details).into_values()), [2, 2, 3, 0]);
    }
}
