//! How a command is started on the other nodes of an allocation.

use std::collections::BTreeMap;
use std::process::Command;

use regatta_node::RemoteShell;
use serde::{Deserialize, Serialize};

use crate::slurm;

/// The way by which a command is started on other nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Starter {
    /// ssh, or a command that is called like it.
    RemoteShell(RemoteShell),
    /// `srun`, inside a job.
    Slurm {
        /// The job's id.
        job: String,
    },
    /// `srun`, inside each component of a heterogeneous job.
    SlurmComponents {
        /// The id of the first component, which stands for the whole job.
        job: String,
        /// The component that each node belongs to.
        component_of: BTreeMap<String, Component>,
    },
    /// `pbs_tmrsh`, of PBS Professional and OpenPBS.
    Pbs,
    /// `pbsdsh`, of Torque.
    Torque,
    /// `qrsh`, of Grid Engine.
    GridEngine,
    /// `blaunch`, of LSF.
    Lsf,
    /// `flux exec`.
    Flux {
        /// The nodes of the Flux instance, in the order of their ranks.
        hosts: Vec<String>,
    },
}

/// One part of a heterogeneous Slurm job.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Component {
    /// Its position among the parts, as `--het-group` takes it.
    pub number: u32,
    /// Its own job id.
    pub job: String,
}

/// Hosts that one command reaches. Where there are several, each finds its own name in
/// `SLURMD_NODENAME`.
#[derive(Debug)]
pub struct HostGroup {
    /// Their names.
    pub hosts: Vec<String>,
    /// Their positions in the list that was grouped.
    pub positions: Vec<usize>,
    /// The flags of `srun` that these hosts have in common.
    step_flags: Vec<String>,
}

impl Starter {
    /// Whether the command's standard input reaches the other node.
    pub fn forwards_input(&self) -> bool {
        !matches!(self, Self::Pbs | Self::Torque)
    }

    /// Whether only the job's first node can start commands. The others lack the variables that
    /// the batch system gives to the job's script alone.
    pub fn works_only_on_the_first_node(&self) -> bool {
        matches!(self, Self::Pbs | Self::Torque | Self::Lsf | Self::Flux { .. })
    }

    /// Whether it is `srun`, which starts many hosts in one step.
    pub fn is_slurm(&self) -> bool {
        matches!(self, Self::Slurm { .. } | Self::SlurmComponents { .. })
    }

    /// Sorts hosts into as few groups as there must be commands. It may ask Slurm, and so block.
    pub fn group(&self, hosts: &[String]) -> Vec<HostGroup> {
        let step_flags = match self {
            Self::Slurm { job } => slurm::whole_node_flags(job, hosts),
            Self::SlurmComponents { component_of, .. } => component_flags(component_of, hosts),
            _ => vec![Vec::new(); hosts.len()],
        };
        let mut groups: Vec<HostGroup> = Vec::new();
        for (position, (host, step_flags)) in hosts.iter().zip(step_flags).enumerate() {
            let joins = |group: &&mut HostGroup| group.step_flags == step_flags;
            let shared = if self.is_slurm() { groups.iter_mut().find(joins) } else { None };
            match shared {
                Some(group) => {
                    group.hosts.push(host.clone());
                    group.positions.push(position);
                }
                None => groups.push(HostGroup {
                    hosts: vec![host.clone()],
                    positions: vec![position],
                    step_flags,
                }),
            }
        }
        groups
    }

    /// The command that runs `words` on a group's hosts.
    pub fn command(&self, group: &HostGroup, words: &[String]) -> Command {
        let host = group.hosts.join(",");
        let direct = |program: &str, arguments: &[&str]| {
            let mut command = Command::new(program);
            command.args(arguments).args(words);
            command
        };
        match self {
            Self::RemoteShell(shell) => shell.command(&host, words),
            Self::Slurm { job } | Self::SlurmComponents { job, .. } => srun(job, group, words),
            Self::Pbs => RemoteShell::new("pbs_tmrsh", [""; 0]).command(&host, words),
            Self::Torque => direct("pbsdsh", &["-h", &host]),
            Self::GridEngine => RemoteShell::new("qrsh", ["-inherit", "-V"]).command(&host, words),
            Self::Lsf => RemoteShell::new("blaunch", [""; 0]).command(&host, words),
            Self::Flux { hosts } => {
                // Flux says itself what is wrong with a host that is not among its own.
                let rank = hosts.iter().position(|known| *known == host);
                direct("flux", &["exec", "-r", &rank.map_or(host, |rank| rank.to_string())])
            }
        }
    }
}

/// The flags of `srun` for each host of a heterogeneous job.
fn component_flags(
    component_of: &BTreeMap<String, Component>,
    hosts: &[String],
) -> Vec<Vec<String>> {
    let mut members: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    for (position, host) in hosts.iter().enumerate() {
        if let Some(component) = component_of.get(host) {
            members.entry(component).or_default().push(position);
        }
    }
    let mut all = vec![Vec::new(); hosts.len()];
    for (Component { number, job }, positions) in members {
        let names: Vec<_> = positions.iter().map(|&position| hosts[position].clone()).collect();
        for (position, flags) in positions.into_iter().zip(slurm::whole_node_flags(job, &names)) {
            all[position] = [flags, vec![format!("--het-group={number}")]].concat();
        }
    }
    all
}

fn srun(job: &str, group: &HostGroup, words: &[String]) -> Command {
    let count = group.hosts.len();
    let mut command = slurm::without_job_variables("srun");
    command.args([format!("--jobid={job}"), format!("--nodelist={}", group.hosts.join(","))]);
    command.args([format!("--nodes={count}"), format!("--ntasks={count}")]);
    command.args(["--ntasks-per-node=1", "--cpu-bind=none"]).args(&group.step_flags);
    command.args(["--mpi=none", "--input=all", "--wait=0", "--kill-on-bad-exit=0"]);
    command.args(["--job-name=regatta", "--export=ALL", "--chdir=/"]).args(words);
    command
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arguments(starter: &Starter, host: &str) -> Vec<String> {
        let words = ["/my tools/$(regatta)".to_owned(), "agent".to_owned()];
        let command = starter.command(&starter.group(&[host.into()])[0], &words);
        command.get_args().map(|word| word.to_string_lossy().into_owned()).collect()
    }

    #[test]
    fn a_remote_shell_gets_each_word_quoted() {
        let ssh = Starter::RemoteShell(RemoteShell::parse("ssh").unwrap());
        assert_eq!(arguments(&ssh, "a"), ["a", "'/my tools/$(regatta)'", "agent"]);
    }

    #[test]
    fn a_starter_without_a_shell_gets_each_word_as_it_is() {
        assert_eq!(arguments(&Starter::Torque, "a"), ["-h", "a", "/my tools/$(regatta)", "agent"]);
        let flux = Starter::Flux { hosts: vec!["a".into(), "b".into()] };
        assert_eq!(arguments(&flux, "b"), ["exec", "-r", "1", "/my tools/$(regatta)", "agent"]);
    }
}
