//! Chooses the nodes of a run or a pool, and how their agents are started.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use regatta_batch::{Allocation, Host, Starter};
use regatta_launch::{Cluster, PortRange, Switches, has_slingshot};
use regatta_node::{RemoteShell, command, terminal};

use crate::error::Error;

/// Room for a rankfile of a million ranks.
const MAX_FILE_BYTES: u64 = 64 << 20;
/// How long Slurm gets to list its switches.
const TOPOLOGY_TIME_LIMIT: Duration = Duration::from_secs(5);

/// What the user has said about nodes.
#[derive(Debug, Default)]
pub struct NodeChoice {
    /// The nodes. With none, those of the batch job are used, or else this one.
    pub hosts: Vec<Host>,
    /// The remote shell by which they must be reached.
    pub remote_shell: Option<String>,
    /// The remote shell to use if no batch system reaches them.
    pub usual_remote_shell: Option<String>,
    /// Hydra's name for the way of reaching them, such as `ssh` or `slurm`.
    pub bootstrap: Option<String>,
    /// How long a node may be silent before it counts as lost.
    pub node_timeout: Duration,
    /// The only ports that agents may listen on.
    pub ports: Option<PortRange>,
}

/// The batch job that this process is in. If its other nodes cannot be used, the user is warned.
pub fn current_allocation() -> Result<Option<Allocation>, Error> {
    match Allocation::current() {
        Err(unusable @ regatta_batch::Error::Unusable { .. }) => {
            terminal::warn(&unusable.to_string());
            Ok(None)
        }
        found => Ok(found?),
    }
}

impl NodeChoice {
    /// The nodes to start agents on.
    pub fn cluster(self, allocation: Option<&Allocation>) -> Result<Cluster, Error> {
        let starter = self.starter(allocation)?;
        let hosts = match allocation {
            _ if !self.hosts.is_empty() => self.hosts,
            Some(allocation) => allocation.hosts.clone(),
            None => vec![Host { name: regatta_host::name(), slots: None }],
        };
        let name_in_job = allocation.and_then(|allocation| allocation.this_host.as_ref());
        let here = hosts.iter().position(|host| Some(&host.name) == name_in_job);
        let here =
            here.or_else(|| hosts.iter().position(|host| regatta_host::is_this_host(&host.name)));
        let needs_step =
            starter.is_slurm() && allocation.is_some_and(|job| needs_step_here(job, hosts.len()));
        let program = std::env::current_exe().map_err(Error::in_step("finding this program"))?;
        Ok(Cluster {
            here: if needs_step { None } else { here },
            hosts,
            starter,
            agent_command: vec![program.to_string_lossy().into_owned(), "agent".to_owned()],
            node_timeout: self.node_timeout,
            ports: self.ports,
        })
    }

    fn starter(&self, allocation: Option<&Allocation>) -> Result<Starter, Error> {
        let shell = |text: &str| {
            let shell = RemoteShell::parse(text).ok_or_else(|| Error::BadRemoteShell(text.into()));
            shell.map(Starter::RemoteShell)
        };
        let usual_shell = || {
            self.usual_remote_shell
                .as_deref()
                .map_or(Ok(Starter::RemoteShell(RemoteShell::ssh())), shell)
        };
        if let Some(text) = &self.remote_shell {
            return shell(text);
        }
        let bootstrap = self.bootstrap.as_deref().map(str::to_ascii_lowercase);
        match (bootstrap.as_deref(), allocation.map(|allocation| &allocation.starter)) {
            (Some("ssh"), _) | (None | Some("fork"), None | Some(Starter::RemoteShell(_))) => {
                usual_shell()
            }
            (Some("rsh"), _) => shell(self.usual_remote_shell.as_deref().unwrap_or("rsh")),
            (
                None
                | Some(
                    "fork" | "slurm" | "pbs" | "pbsdsh" | "tm" | "lsf" | "blaunch" | "sge" | "flux",
                ),
                Some(of_job),
            ) => Ok(of_job.clone()),
            (Some(other), _) => Err(Error::BadBootstrap(other.to_owned())),
        }
    }
}

/// Whether Slurm must start an agent on this node too, because the launcher's own process lacks
/// what the job has here.
fn needs_step_here(allocation: &Allocation, nodes: usize) -> bool {
    let own_cpus = rustix::thread::sched_getaffinity(None).map_or(u32::MAX, |cpus| cpus.count());
    let is_in_narrow_shell =
        allocation.job_cpus_beyond_shell.is_some_and(|of_job| of_job > own_cpus);
    // Slingshot lets only the tasks of one step talk to each other.
    is_in_narrow_shell || (nodes > 1 && has_slingshot())
}

/// The switches in this file, or else those that Slurm knows. There are none if it knows none.
pub fn site_switches(file: Option<&Path>) -> Result<Switches, Error> {
    if let Some(path) = file {
        return read_text_file(path, Switches::parse);
    }
    // Where Slurm has a topology, this names the switches above the node.
    if !std::env::var("SLURM_TOPOLOGY_ADDR_PATTERN").is_ok_and(|pattern| pattern.contains('.')) {
        return Ok(Switches::default());
    }
    let listed =
        command::run(Command::new("scontrol").args(["show", "topology"]), TOPOLOGY_TIME_LIMIT);
    let switches = listed
        .map_err(|error| error.to_string())
        .and_then(|output| Switches::parse(&output.text()).map_err(|error| error.to_string()));
    Ok(switches.unwrap_or_else(|cause| {
        tracing::warn!("ranks get no fabric coordinates: {cause}");
        Switches::default()
    }))
}

/// Reads and parses a file that the user has written, such as a hostfile.
pub fn read_text_file<T, E>(
    path: &Path,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<T, Error>
where
    E: Into<Box<dyn std::error::Error + Send + Sync>>,
{
    let mut bytes = Vec::new();
    let read =
        File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(Error::in_file(path))? as u64 > MAX_FILE_BYTES {
        return Err(Error::in_file(path)(format!(
            "it is larger than the limit of {} MiB",
            MAX_FILE_BYTES >> 20
        )));
    } else if bytes.contains(&0) {
        return Err(Error::in_file(path)("it is not UTF-8 text"));
    }
    parse(&String::from_utf8_lossy(&bytes)).map_err(Error::in_file(path))
}
