//! The allocation that a process runs inside: its nodes, and how to start a command on them.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use regatta_node::{RemoteShell, command};
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::host::{Host, merge};
use crate::hostlist;
use crate::slurm::QUERY_TIME_LIMIT;
use crate::starter::{Component, Starter};

/// The nodes that a batch system has granted.
#[derive(Clone, Debug, PartialEq)]
pub struct Allocation {
    /// The nodes, in the batch system's order.
    pub hosts: Vec<Host>,
    /// How to start a command on them.
    pub starter: Starter,
    /// What the batch system calls the node that we are on.
    pub this_host: Option<String>,
    /// The processors that each rank is to get.
    pub cpus_per_task: Option<CpusPerTask>,
    /// Set in a shell that is itself a task of a Slurm step, and so may be bound to that task's
    /// processors: how many CPUs the whole job holds on this node.
    pub job_cpus_beyond_shell: Option<u32>,
}

/// Slurm's `--cpus-per-task`. A CPU is a hardware thread or a core, as the site chose.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CpusPerTask {
    /// The CPUs of each rank.
    pub count: u32,
    /// The CPUs that the job holds on this node, from which it can be told what a CPU is.
    pub on_this_node: Option<u32>,
    /// Whether the user asked for one thread on each core, so that each CPU is a whole core.
    pub are_whole_cores: bool,
}

/// Looks up an environment variable. An empty one counts as absent.
type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

impl Allocation {
    /// The allocation that this process runs inside, if any.
    pub fn current() -> Result<Option<Self>, Error> {
        Self::from_variables(|name| env::var(name).ok().filter(|value| !value.is_empty()))
    }

    fn from_variables(var: impl Fn(&str) -> Option<String>) -> Result<Option<Self>, Error> {
        for read in [heterogeneous_slurm, slurm, pbs, grid_engine, lsf, flux] {
            if let Some(allocation) = read(&var)? {
                return Ok(Some(allocation));
            }
        }
        Ok(None)
    }

    fn new(hosts: Vec<Host>, starter: Starter) -> Self {
        Self { hosts, starter, this_host: None, cpus_per_task: None, job_cpus_beyond_shell: None }
    }
}

fn slurm(var: Variables<'_>) -> Result<Option<Allocation>, Error> {
    let (Some(job), Some(hosts)) = (var("SLURM_JOB_ID"), slurm_hosts(var, "")?) else {
        return Ok(None);
    };
    let number = |name| var(name)?.parse::<u32>().ok();
    let this_host = var("SLURMD_NODENAME");
    let cpus_per_task = number("SLURM_CPUS_PER_TASK").map(|count| CpusPerTask {
        count,
        on_this_node: number("SLURM_CPUS_ON_NODE"),
        are_whole_cores: number("SLURM_THREADS_PER_CORE") == Some(1)
            || var("SLURM_HINT").is_some_and(|hint| hint.contains("nomultithread")),
    });
    let is_shell = var("SLURM_PTY_PORT").is_some() || number("SLURM_STEP_NUM_TASKS") == Some(1);
    let job_cpus_here = || {
        let position = hosts.iter().position(|host| Some(&host.name) == this_host.as_ref())?;
        repeated_counts(&var("SLURM_JOB_CPUS_PER_NODE")?).nth(position)
    };
    let job_cpus_beyond_shell = if is_shell { job_cpus_here() } else { None };
    let starter = Starter::Slurm { job };
    Ok(Some(Allocation { hosts, starter, this_host, cpus_per_task, job_cpus_beyond_shell }))
}

/// The nodes of a job, or with a `suffix` such as `_HET_GROUP_1` those of one of its components.
fn slurm_hosts(var: Variables<'_>, suffix: &str) -> Result<Option<Vec<Host>>, Error> {
    let place = format!("SLURM_JOB_NODELIST{suffix}");
    let Some(list) = var(&place) else { return Ok(None) };
    let names = hostlist::expand(&list).map_err(|cause| Error::Hosts { place, cause })?;
    let counts = var(&format!("SLURM_TASKS_PER_NODE{suffix}")).unwrap_or_default();
    let mut slots = repeated_counts(&counts);
    Ok(Some(names.into_iter().map(|name| Host { name, slots: slots.next() }).collect()))
}

/// The counts in Slurm's `2(x3),1`.
fn repeated_counts(text: &str) -> impl Iterator<Item = u32> + use<'_> {
    let run = |item: &str| {
        let (count, times) = item.trim_end_matches(')').split_once("(x").unwrap_or((item, "1"));
        Some(std::iter::repeat_n(count.parse().ok()?, times.parse().ok()?))
    };
    text.split(',').map_while(run).flatten()
}

fn heterogeneous_slurm(var: Variables<'_>) -> Result<Option<Allocation>, Error> {
    let size = var("SLURM_HET_SIZE").and_then(|size| size.parse::<u32>().ok());
    let (Some(size @ 2..), Some(job)) = (size, var("SLURM_JOB_ID_HET_GROUP_0")) else {
        return Ok(None);
    };
    let mut hosts = Vec::new();
    let mut component_of = BTreeMap::new();
    for number in 0..size {
        let suffix = format!("_HET_GROUP_{number}");
        let id = var(&format!("SLURM_JOB_ID{suffix}"));
        let (Some(id), Some(members)) = (id, slurm_hosts(var, &suffix)?) else {
            let reason = format!("SLURM_JOB_ID{suffix} or SLURM_JOB_NODELIST{suffix} is not set");
            return Err(Error::Unusable { system: "heterogeneous Slurm", reason });
        };
        for host in members {
            // An agent has the processors of one component, so a shared node counts for the first.
            if !component_of.contains_key(&host.name) {
                component_of.insert(host.name.clone(), Component { number, job: id.clone() });
                hosts.push(host);
            }
        }
    }
    let allocation = Allocation::new(hosts, Starter::SlurmComponents { job, component_of });
    Ok(Some(Allocation { this_host: var("SLURMD_NODENAME"), ..allocation }))
}

fn pbs(var: Variables<'_>) -> Result<Option<Allocation>, Error> {
    let Some(path) = var("PBS_NODEFILE") else { return Ok(None) };
    let search_path = var("PATH");
    let is_installed = |program| {
        let search_path = search_path.as_deref().map(OsStr::new);
        regatta_host::find_program(program, search_path, Path::new(".")).is_some()
    };
    let starter = if is_installed("pbs_tmrsh") {
        Starter::Pbs
    } else if is_installed("pbsdsh") {
        Starter::Torque
    } else {
        Starter::RemoteShell(RemoteShell::ssh())
    };
    Ok(Some(Allocation::new(read_node_file(&path)?, starter)))
}

fn grid_engine(var: Variables<'_>) -> Result<Option<Allocation>, Error> {
    let Some(path) = var("PE_HOSTFILE") else { return Ok(None) };
    Ok(Some(Allocation::new(read_node_file(&path)?, Starter::GridEngine)))
}

/// PBS and LSF write a line for each slot. Grid Engine writes lines of `host slots queue range`.
fn read_node_file(path: &str) -> Result<Vec<Host>, Error> {
    let text =
        fs::read_to_string(path).map_err(|cause| Error::File { path: path.into(), cause })?;
    let host = |line: &str| {
        let mut words = line.split_whitespace();
        let name = words.next()?.to_owned();
        let slots = words.next().and_then(|slots| slots.parse().ok()).unwrap_or(1);
        Some(Host { name, slots: Some(slots) })
    };
    Ok(merge(text.lines().filter_map(host)))
}

fn lsf(var: Variables<'_>) -> Result<Option<Allocation>, Error> {
    let hosts = if let Some(pairs) = var("LSB_MCPU_HOSTS") {
        let words: Vec<_> = pairs.split_whitespace().collect();
        let host = |pair: &[&str]| Host { name: pair[0].to_owned(), slots: pair[1].parse().ok() };
        merge(words.chunks_exact(2).map(host))
    } else if let Some(path) = var("LSB_DJOB_HOSTFILE") {
        read_node_file(&path)?
    } else if let Some(names) = var("LSB_HOSTS") {
        merge(names.split_whitespace().map(|name| Host { name: name.to_owned(), slots: Some(1) }))
    } else {
        return Ok(None);
    };
    Ok(Some(Allocation::new(hosts, Starter::Lsf)))
}

fn flux(var: Variables<'_>) -> Result<Option<Allocation>, Error> {
    let unusable = |reason| Error::Unusable { system: "Flux", reason };
    if var("FLUX_URI").is_none() {
        return Ok(None);
    }
    // In a task of `flux run`, the instance's nodes are not this job's.
    if var("FLUX_JOB_ID").is_some() {
        if var("FLUX_JOB_NNODES").is_none_or(|nodes| nodes == "1") {
            return Ok(None);
        }
        return Err(unusable("start regatta from `flux batch` or `flux alloc`".to_owned()));
    }
    let output = command::run(Command::new("flux").args(["getattr", "hostlist"]), QUERY_TIME_LIMIT);
    let list = output.map_err(|error| unusable(error.to_string()))?.text();
    let names = hostlist::expand(list.trim()).map_err(|error| unusable(error.to_string()))?;
    let hosts = merge(names.iter().map(|name| Host { name: name.clone(), slots: None }));
    Ok(Some(Allocation::new(hosts, Starter::Flux { hosts: names })))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn allocation(variables: &[(&str, &str)]) -> Allocation {
        let var = |name: &str| Some(variables.iter().find(|pair| pair.0 == name)?.1.to_owned());
        Allocation::from_variables(var).unwrap().unwrap()
    }

    fn slots(variables: &[(&str, &str)]) -> Vec<(String, Option<u32>)> {
        allocation(variables).hosts.into_iter().map(|host| (host.name, host.slots)).collect()
    }

    #[test]
    fn each_system_gives_its_nodes_and_slots() {
        let expected =
            [("n1", 2), ("n2", 2), ("n3", 1)].map(|(name, n)| (name.to_owned(), Some(n)));
        let slurm = [
            ("SLURM_JOB_ID", "7"),
            ("SLURM_JOB_NODELIST", "n[1-3]"),
            ("SLURM_TASKS_PER_NODE", "2(x2),1"),
        ];
        assert_eq!(slots(&slurm), expected);
        let heterogeneous = [
            ("SLURM_JOB_ID", "7"),
            ("SLURM_JOB_NODELIST", "n[1-2]"),
            ("SLURM_HET_SIZE", "2"),
            ("SLURM_JOB_ID_HET_GROUP_0", "7"),
            ("SLURM_JOB_NODELIST_HET_GROUP_0", "n[1-2]"),
            ("SLURM_TASKS_PER_NODE_HET_GROUP_0", "2(x2)"),
            ("SLURM_JOB_ID_HET_GROUP_1", "8"),
            ("SLURM_JOB_NODELIST_HET_GROUP_1", "n3"),
            ("SLURM_TASKS_PER_NODE_HET_GROUP_1", "1"),
        ];
        assert_eq!(slots(&heterogeneous), expected);
        assert_eq!(slots(&[("LSB_MCPU_HOSTS", "n1 2 n2 2 n3 1 ")]), expected);
        assert_eq!(slots(&[("LSB_HOSTS", "n1 n1 n2 n2 n3")]), expected);
        for (variable, text) in [
            ("PBS_NODEFILE", "n1\nn2\nn1\nn2\nn3\n"),
            ("LSB_DJOB_HOSTFILE", "n1\nn1\nn2\nn2\nn3\n"),
            (
                "PE_HOSTFILE",
                "n1 2 all.q@n1 UNDEFINED\nn2 2 all.q@n2 UNDEFINED\nn3 1 all.q@n3 0,0\n",
            ),
        ] {
            let file = tempfile::NamedTempFile::new().unwrap();
            fs::write(&file, text).unwrap();
            assert_eq!(slots(&[(variable, file.path().to_str().unwrap())]), expected);
        }
    }

    #[test]
    fn torque_and_a_pbs_without_tools_are_told_from_openpbs() {
        let folder = tempfile::tempdir().unwrap();
        let nodes = folder.path().join("nodes");
        fs::write(&nodes, "n1\n").unwrap();
        let variables =
            [("PBS_NODEFILE", nodes.to_str().unwrap()), ("PATH", folder.path().to_str().unwrap())];
        assert_eq!(allocation(&variables).starter, Starter::RemoteShell(RemoteShell::ssh()));
        for (program, starter) in [("pbsdsh", Starter::Torque), ("pbs_tmrsh", Starter::Pbs)] {
            symlink("/bin/sh", folder.path().join(program)).unwrap();
            assert_eq!(allocation(&variables).starter, starter);
        }
    }
}
