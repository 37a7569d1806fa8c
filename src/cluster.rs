//! The flags by which `run` and `pool start` name their nodes.

use std::path::PathBuf;
use std::time::Duration;

use regatta_batch::Host;
use regatta_launch::PortRange;
use regatta_launch::placement::{LineError, parse_hostfile, parse_hosts};
use regatta_run::{NodeChoice, read_text_file};

/// The value of a flag such as `--hosts`.
#[derive(Clone)]
pub(crate) struct HostList(pub(crate) Vec<Host>);

pub(crate) fn host_list(text: &str) -> Result<HostList, LineError> {
    parse_hosts(text).map(HostList)
}

fn positive_time(text: &str) -> anyhow::Result<Duration> {
    let time = regatta_text::parse_duration(text)?;
    anyhow::ensure!(!time.is_zero(), "it must be longer than 0");
    Ok(time)
}

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub(crate) struct NodeFlags {
    /// Nodes to use [default: those of the batch job, or this one]
    #[arg(long, value_name = "HOST[:SLOTS],...", value_parser = host_list)]
    pub(crate) hosts: Option<HostList>,
    /// A file of `HOST slots=N` or `HOST:N` lines
    #[arg(long, aliases = ["machinefile", "machine"], short_alias = 'f', value_name = "FILE", conflicts_with = "hosts")]
    pub(crate) hostfile: Option<PathBuf>,
    /// The remote shell, called as `CMD HOST command...` [default: ssh]
    #[arg(long, value_name = "CMD")]
    pub(crate) rsh: Option<String>,
    /// How agents are started: ssh, rsh, or the batch system's name
    #[arg(long, alias = "launcher", value_name = "HOW")]
    pub(crate) bootstrap: Option<String>,
    /// The only TCP ports that agents may listen on
    #[arg(long, value_name = "LOW-HIGH")]
    pub(crate) ports: Option<PortRange>,
    /// How long a node may be silent before it counts as lost
    #[arg(long, value_name = "TIME", default_value = "120", value_parser = positive_time)]
    node_timeout: Duration,
}

impl NodeFlags {
    /// What the flags say. It reads the hostfile.
    pub(crate) fn choice(&self) -> anyhow::Result<NodeChoice> {
        let hosts = match &self.hostfile {
            Some(path) => read_text_file(path, parse_hostfile)?,
            None => self.hosts.clone().map(|list| list.0).unwrap_or_default(),
        };
        Ok(NodeChoice {
            hosts,
            remote_shell: self.rsh.clone(),
            usual_remote_shell: None,
            bootstrap: self.bootstrap.clone(),
            node_timeout: self.node_timeout,
            ports: self.ports,
        })
    }
}
