//! `regatta pool`: agents that outlive their jobs.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use regatta_batch::leases::NodeRequest;
use regatta_launch::session::Request;
use regatta_node::terminal::say;
use regatta_record::Home;
use regatta_run::{current_allocation, live, pool};
use regatta_text::{parse_duration, printable};
use serde_json::json;

use crate::cluster::{HostList, NodeFlags, host_list};

/// Keep agents alive, so that later jobs start at once
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  regatta pool start mine --hosts a,b
  regatta run --pool mine -n 4 ./program
  regatta pool stop mine")]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Start a pool in the background
    #[command(after_help = "Example:\n  regatta pool start mine --hostfile hosts")]
    Start {
        name: String,
        #[command(flatten)]
        nodes: NodeFlags,
    },
    /// End a pool and its jobs
    #[command(after_help = "Example:\n  regatta pool stop mine")]
    Stop { name: String },
    /// Add nodes, from Slurm unless they are named
    #[command(after_help = "Example:\n  regatta pool grow mine --nodes 2 --time 3600")]
    Grow {
        name: String,
        /// How many nodes to ask Slurm for
        #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
        nodes: u32,
        /// The Slurm partition
        #[arg(long, value_name = "NAME")]
        partition: Option<String>,
        /// For how long
        #[arg(long, value_name = "TIME", value_parser = parse_duration)]
        time: Option<Duration>,
        /// Nodes that the pool reaches as it does its others
        #[arg(long, value_name = "HOST[:SLOTS],...", value_parser = host_list, conflicts_with_all = ["nodes", "partition", "time"])]
        hosts: Option<HostList>,
    },
    /// Let idle nodes go, the newest first unless they are named
    #[command(after_help = "Example:\n  regatta pool shrink mine --nodes 2")]
    Shrink {
        name: String,
        /// How many nodes
        #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
        nodes: u32,
        /// Which nodes
        #[arg(long, value_name = "HOST,...", value_parser = host_list, conflicts_with = "nodes")]
        hosts: Option<HostList>,
    },
    /// Show a pool's nodes and jobs
    #[command(after_help = "Example:\n  regatta pool status mine")]
    Status {
        name: String,
        /// Print one JSON document
        #[arg(long)]
        json: bool,
    },
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let home = Home::from_env();
    let command = |name: &str, request| -> anyhow::Result<()> {
        let line = live::command(&pool::contact(&home, name)?, &request);
        say(&line.with_context(|| format!("pool {name}"))?);
        Ok(())
    };
    match args.action {
        Action::Start { name, nodes } => {
            let cluster = nodes.choice()?.cluster(current_allocation()?.as_ref())?;
            let line = format!("pool {name} is ready; use it with `regatta run --pool {name} ...`");
            pool::serve(&home, &name, cluster, move || say(&line))?;
        }
        Action::Stop { name } => {
            pool::stop(&home, &name)?;
            say(&format!("pool {name} has stopped"));
        }
        Action::Grow { name, hosts: Some(hosts), .. } => command(&name, Request::Adopt(hosts.0))?,
        Action::Grow { name, nodes, partition, time, .. } => {
            command(
                &name,
                Request::Acquire(NodeRequest { nodes, partition, time, ..NodeRequest::default() }),
            )?;
        }
        Action::Shrink { name, nodes, hosts } => {
            let named = hosts.into_iter().flat_map(|list| list.0).map(|host| host.name).collect();
            command(&name, Request::Shrink { named, count: nodes })?;
        }
        Action::Status { name, json } => status(&home, &name, json)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn status(home: &Home, name: &str, json: bool) -> anyhow::Result<()> {
    let status =
        live::status(&pool::contact(home, name)?).with_context(|| format!("pool {name}"))?;
    let mut out = io::stdout().lock();
    if json {
        let jobs = Vec::from_iter(status.jobs.iter().map(crate::ps::job_json));
        return Ok(writeln!(
            out,
            "{}",
            json!({"nodes": status.nodes, "jobs": jobs, "queued": status.queued_runs.len()})
        )?);
    }
    writeln!(
        out,
        "{} nodes, {} jobs running, {} waiting",
        status.nodes.len(),
        status.jobs.len(),
        status.queued_runs.len()
    )?;
    for node in &status.nodes {
        writeln!(out, "  {}: {} of {} slots busy", printable(&node.host), node.busy, node.slots)?;
    }
    Ok(())
}
