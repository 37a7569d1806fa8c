//! The allocation that a process runs inside: its nodes, how to start a command on them, and how to
//! have Slurm grow and shrink it.

use std::process::{Command, Stdio};
use std::{env, fs};

use serde::{Deserialize, Serialize};

use crate::hostlist;

/// A node, and how many ranks it takes if that was stated.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    pub slots: Option<u32>,
}

/// Joins repeated names, each of which stands for one slot unless it states more.
pub fn merge(listed: impl IntoIterator<Item = Host>) -> Vec<Host> {
    let mut hosts: Vec<Host> = Vec::new();
    let mut positions = std::collections::HashMap::new();
    for host in listed {
        let position = *positions.entry(host.name.clone()).or_insert(hosts.len());
        match hosts.get_mut(position) {
            Some(known) => {
                known.slots =
                    Some(known.slots.unwrap_or(1).saturating_add(host.slots.unwrap_or(1)));
            }
            None => hosts.push(host),
        }
    }
    hosts
}

/// How a command is started on other nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Starter {
    /// A command that is called like ssh: `CMD HOST shell words`.
    RemoteShell(Vec<String>),
    /// `srun`, inside this job.
    Slurm {
        job: String,
    },
    Pbs,
    GridEngine,
}

impl Starter {
    /// Whether one command serves many hosts, each of which finds its name in `SLURMD_NODENAME`.
    pub fn starts_many(&self) -> bool {
        matches!(self, Self::Slurm { .. })
    }

    /// Whether the command's standard input reaches the other node.
    pub fn forwards_input(&self) -> bool {
        *self != Self::Pbs
    }

    /// The command that runs `words` on `hosts`, of which there is one unless [`Self::starts_many`].
    pub fn command(&self, hosts: &[String], words: &[String]) -> Command {
        let (count, hosts) = (hosts.len(), hosts.join(","));
        let quoted =
            words.iter().map(|word| shlex::try_quote(word).unwrap_or_default().into_owned());
        let mut command;
        match self {
            Self::RemoteShell(shell) => {
                command = Command::new(shell.first().map_or("ssh", String::as_str));
                command.args(shell.iter().skip(1)).arg(hosts).args(quoted);
            }
            Self::Slurm { job } => {
                command = without_job_variables("srun");
                command.args([format!("--jobid={job}"), format!("--nodelist={hosts}")]);
                command.args([format!("--nodes={count}"), format!("--ntasks={count}")]);
                // The agent needs all that the job holds on its node, and shares it with other steps.
                command.args(["--ntasks-per-node=1", "--overlap", "--whole", "--cpu-bind=none"]);
                command.args(["--mpi=none", "--input=all", "--wait=0", "--kill-on-bad-exit=0"]);
                command.args(["--job-name=regatta", "--export=ALL", "--chdir=/"]).args(words);
            }
            Self::Pbs => {
                command = Command::new("pbs_tmrsh");
                command.arg(hosts).args(quoted);
            }
            Self::GridEngine => {
                command = Command::new("qrsh");
                command.args(["-inherit", "-V", &hosts]).args(quoted);
            }
        }
        command
    }
}

/// A Slurm command that does not take the present job's shape for its own defaults.
pub(crate) fn without_job_variables(program: &str) -> Command {
    let mut command = Command::new(program);
    let kept = ["SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT"];
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if (text.starts_with("SLURM_") || text.starts_with("SRUN_")) && !kept.contains(&&*text) {
            command.env_remove(&name);
        }
    }
    command
}

/// The nodes that a batch system has granted.
#[derive(Clone, Debug, PartialEq)]
pub struct Allocation {
    pub hosts: Vec<Host>,
    pub starter: Starter,
    /// What the batch system calls the node we are on.
    pub this_host: Option<String>,
    pub cpus_per_task: Option<u32>,
}

/// Why the batch system could not be understood or obeyed.
#[derive(Debug, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct Error {
    place: String,
    cause: String,
}

fn at<E: ToString>(place: &str) -> impl FnOnce(E) -> Error {
    move |cause| Error { place: place.to_owned(), cause: cause.to_string() }
}

impl Allocation {
    /// The allocation that this process runs inside, if any.
    pub fn current() -> Result<Option<Self>, Error> {
        Self::from_variables(|name| env::var(name).ok().filter(|value| !value.is_empty()))
    }

    fn from_variables(var: impl Fn(&str) -> Option<String>) -> Result<Option<Self>, Error> {
        if let Some((job, nodes)) = var("SLURM_JOB_ID").zip(var("SLURM_JOB_NODELIST")) {
            let names = hostlist::expand(&nodes).map_err(at("SLURM_JOB_NODELIST"))?;
            let counts = var("SLURM_TASKS_PER_NODE").unwrap_or_default();
            let mut slots = repeated_counts(&counts);
            return Ok(Some(Self {
                hosts: names.into_iter().map(|name| Host { name, slots: slots.next() }).collect(),
                starter: Starter::Slurm { job },
                this_host: var("SLURMD_NODENAME"),
                cpus_per_task: var("SLURM_CPUS_PER_TASK").and_then(|count| count.parse().ok()),
            }));
        }
        let (path, starter) = match (var("PBS_NODEFILE"), var("PE_HOSTFILE")) {
            (Some(path), _) => (path, Starter::Pbs),
            (_, Some(path)) => (path, Starter::GridEngine),
            _ => return Ok(None),
        };
        // PBS has a line for each slot; Grid Engine has lines of `host slots queue range`.
        let text = fs::read_to_string(&path).map_err(at(&path))?;
        let hosts = merge(text.lines().filter_map(|line| {
            let mut words = line.split_whitespace();
            let name = words.next()?.to_owned();
            Some(Host {
                name,
                slots: words.next().and_then(|slots| slots.parse().ok()).or(Some(1)),
            })
        }));
        Ok(Some(Self { hosts, starter, this_host: None, cpus_per_task: None }))
    }
}

/// The counts in Slurm's `2(x3),1`.
fn repeated_counts(text: &str) -> impl Iterator<Item = u32> {
    let run = |item: &str| {
        let (count, times) = item.trim_end_matches(')').split_once("(x").unwrap_or((item, "1"));
        Some(std::iter::repeat_n(count.parse().ok()?, times.parse().ok()?))
    };
    text.split(',').map_while(run).flatten()
}

/// Further nodes to ask Slurm for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Wish {
    pub nodes: u32,
    /// Nodes that must be among them, and nodes that must not.
    pub named: Vec<String>,
    pub excluded: Vec<String>,
    pub partition: Option<String>,
    pub seconds: Option<u64>,
}

/// How long a wish may wait in Slurm's queue.
const QUEUE_PATIENCE_S: u32 = 600;

/// Asks Slurm for a job of whole nodes and waits for it. Gives its id and its nodes.
pub fn acquire(wish: &Wish) -> Result<(String, Vec<Host>), Error> {
    let mut salloc = without_job_variables("salloc");
    salloc.args(["--no-shell", "--exclusive", "--job-name=regatta"]);
    salloc.args([format!("--nodes={}", wish.nodes), format!("--immediate={QUEUE_PATIENCE_S}")]);
    for (flag, names) in [("--nodelist", &wish.named), ("--exclude", &wish.excluded)] {
        salloc.args((!names.is_empty()).then(|| format!("{flag}={}", names.join(","))));
    }
    salloc.args(wish.partition.iter().map(|name| format!("--partition={name}")));
    salloc.args(wish.seconds.map(|seconds| format!("--time={}", seconds.div_ceil(60))));
    let said = slurm(&mut salloc)?;
    let granted = said.lines().find_map(|line| line.split_once("Granted job allocation "));
    let job = granted.ok_or_else(|| at("salloc")(said.trim()))?.1.trim().to_owned();
    let nodes = slurm(Command::new("squeue").args(["--noheader", "--format=%N", "--jobs", &job]));
    let names = nodes.and_then(|nodes| hostlist::expand(nodes.trim()).map_err(at("squeue")));
    let names = names.inspect_err(|_| drop(release(&job)))?;
    Ok((job, names.into_iter().map(|name| Host { name, slots: None }).collect()))
}

/// Gives back a job that [`acquire`] got.
pub fn release(job: &str) -> Result<(), Error> {
    slurm(Command::new("scancel").arg(job)).map(drop)
}

/// Asks for more time, which Slurm grants only to privileged users.
pub fn prolong(job: &str, seconds: u64) -> Result<(), Error> {
    let change = [format!("JobId={job}"), format!("TimeLimit=+{}", seconds.div_ceil(60))];
    slurm(Command::new("scontrol").arg("update").args(change)).map(drop)
}

/// Each partition's name, with its availability, time limit and nodes as `allocated/idle`.
pub fn partitions() -> Result<Vec<(String, String)>, Error> {
    let text = slurm(Command::new("sinfo").args(["--noheader", "--format=%R %a %l %A"]))?;
    let rows = text.lines().filter_map(|line| line.split_once(' '));
    Ok(rows.map(|(name, state)| (name.to_owned(), state.to_owned())).collect())
}

/// Runs a Slurm command and gives all that it printed.
fn slurm(command: &mut Command) -> Result<String, Error> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = command.stdin(Stdio::null()).output().map_err(at(&program))?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() { Ok(text) } else { Err(at(&program)(text.trim())) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn slots(variables: &[(&str, &str)]) -> Vec<(String, Option<u32>)> {
        let var = |name: &str| Some(variables.iter().find(|pair| pair.0 == name)?.1.to_owned());
        let allocation = Allocation::from_variables(var).unwrap().unwrap();
        allocation.hosts.into_iter().map(|host| (host.name, host.slots)).collect()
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
        for (variable, text) in [
            ("PBS_NODEFILE", "n1\nn2\nn1\nn2\nn3\n"),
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
    fn a_remote_shell_gets_each_word_quoted() {
        let words = ["/my tools/$(regatta)".to_owned(), "agent".to_owned()];
        let command = Starter::RemoteShell(vec!["ssh".into()]).command(&["a".into()], &words);
        assert_eq!(Vec::from_iter(command.get_args()), ["a", "'/my tools/$(regatta)'", "agent"]);
    }
}
