//! The flags by which `run` and `pool start` name their nodes.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use regatta_batch::{Allocation, Host, Starter};
use regatta_host::{is_this_host, name as host_name};
use regatta_launch::Cluster;
use regatta_launch::placement::{FileError, parse_hostfile, parse_hosts};
use regatta_node::RemoteShell;

/// Room for a rankfile of a million ranks.
const MAX_FILE: u64 = 64 << 20;

#[derive(Clone)]
pub(crate) struct HostList(pub(crate) Vec<Host>);

pub(crate) fn host_list(text: &str) -> Result<HostList, String> {
    parse_hosts(text).map(HostList)
}

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub(crate) struct Nodes {
    /// Nodes to use [default: those of the batch job, or this one]
    #[arg(long, value_name = "HOST[:SLOTS],...", value_parser = host_list)]
    pub(crate) hosts: Option<HostList>,
    /// A file of `HOST slots=N` or `HOST:N` lines
    #[arg(
        long,
        alias = "machinefile",
        short_alias = 'f',
        value_name = "FILE",
        conflicts_with = "hosts"
    )]
    pub(crate) hostfile: Option<PathBuf>,
    /// The remote shell, called as `CMD HOST command...` [default: ssh]
    #[arg(long, value_name = "CMD")]
    pub(crate) rsh: Option<String>,
    /// How long a node may be silent before it counts as lost
    #[arg(long, value_name = "SECONDS", default_value_t = 120, value_parser = clap::value_parser!(u32).range(1..))]
    node_timeout: u32,
}

impl Nodes {
    /// The nodes that the flags name, if they do.
    pub(crate) fn listed(&self) -> anyhow::Result<Option<Vec<Host>>> {
        let from_file =
            self.hostfile.as_deref().map(|path| read_file(path, parse_hostfile)).transpose()?;
        Ok(from_file.or_else(|| self.hosts.clone().map(|list| list.0)))
    }

    /// The given nodes, or with none those of the allocation or else this one.
    pub(crate) fn cluster(
        &self,
        hosts: Vec<Host>,
        allocation: Option<Allocation>,
    ) -> anyhow::Result<Cluster> {
        let alone = || vec![Host { name: host_name(), slots: None }];
        let (granted, starter, known_as) = match allocation {
            Some(allocation) => (allocation.hosts, Some(allocation.starter), allocation.this_host),
            None => (alone(), None, None),
        };
        let hosts = if hosts.is_empty() { granted } else { hosts };
        let here = hosts.iter().position(|host| Some(&host.name) == known_as.as_ref());
        let shell = self
            .rsh
            .as_deref()
            .map(|rsh| RemoteShell::parse(rsh).context("--rsh is not a command"))
            .transpose()?;
        let ssh = || Starter::RemoteShell(RemoteShell::ssh());
        let program = std::env::current_exe().context("finding this program")?;
        Ok(Cluster {
            here: here.or_else(|| hosts.iter().position(|host| is_this_host(&host.name))),
            hosts,
            starter: shell.map(Starter::RemoteShell).or(starter).unwrap_or_else(ssh),
            agent_command: vec![program.to_string_lossy().into_owned(), "agent".to_owned()],
            patience: Duration::from_secs(self.node_timeout.into()),
        })
    }
}

/// Reads a hostfile or rankfile.
pub(crate) fn read_file<T>(
    path: &Path,
    parse: fn(&str) -> Result<T, FileError>,
) -> anyhow::Result<T> {
    let read = || {
        let mut bytes = Vec::new();
        std::fs::File::open(path)?.take(MAX_FILE + 1).read_to_end(&mut bytes)?;
        ensure!(
            bytes.len() as u64 <= MAX_FILE,
            "it is larger than the limit of {} MiB",
            MAX_FILE >> 20
        );
        ensure!(!bytes.contains(&0), "it is not UTF-8 text");
        Ok(parse(&String::from_utf8_lossy(&bytes))?)
    };
    read().with_context(|| path.display().to_string())
}
