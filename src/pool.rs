//! `regatta pool`: agents that outlive their jobs.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, bail, ensure};
use regatta_batch::{Allocation, leases::NodeRequest};
use regatta_launch::session::{Notice, Request};
use regatta_launch::{Channel, Launcher};
use regatta_node::Guard;
use regatta_node::link::Contact;
use regatta_record::Home;
use serde_json::json;

use crate::cluster::{HostList, Nodes, host_list};
use crate::live;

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
        nodes: Nodes,
        /// Be the pool, and say on standard error why if that fails
        #[arg(long, hide = true)]
        serve: bool,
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
        #[arg(long, value_name = "SECONDS")]
        time: Option<u64>,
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
    let command = |name: &str, request| {
        live::command(&live::pool(&home, name)?, &request).with_context(|| format!("pool {name}"))
    };
    match args.action {
        Action::Start { name, serve: false, .. } => start(&home, &name)?,
        Action::Start { name, nodes, .. } => serve(&home, &name, &nodes)?,
        Action::Stop { name } => stop(&home, &name)?,
        Action::Grow { name, hosts: Some(hosts), .. } => {
            crate::say(&command(&name, Request::Adopt(hosts.0))?)
        }
        Action::Grow { name, nodes, partition, time, .. } => {
            crate::say(&command(
                &name,
                Request::Acquire(NodeRequest {
                    nodes,
                    partition,
                    time: time.map(std::time::Duration::from_secs),
                    ..NodeRequest::default()
                }),
            )?);
        }
        Action::Shrink { name, nodes, hosts } => {
            let named = hosts.into_iter().flat_map(|list| list.0).map(|host| host.name).collect();
            crate::say(&command(&name, Request::Shrink { named, count: nodes })?);
        }
        Action::Status { name, json } => status(&home, &name, json)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Runs this command again in the background, and waits until it closes its standard error.
fn start(home: &Home, name: &str) -> anyhow::Result<()> {
    live::pool_file(home, name)?;
    let is_running = live::pool(home, name).is_ok_and(|contact| live::status(&contact).is_ok());
    ensure!(!is_running, "pool {name} is already running");
    let mut command = Command::new(std::env::current_exe()?);
    command.args(std::env::args_os().skip(1)).arg("--serve").process_group(0);
    let (mut reader, writer) = io::pipe()?;
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(writer).spawn()?;
    drop(command);
    let mut verdict = Vec::new();
    while !verdict.ends_with(b"\n") && (&mut reader).take(1).read_to_end(&mut verdict)? == 1 {}
    match String::from_utf8_lossy(&verdict).trim_end() {
        "ready" => {}
        "" => bail!("pool {name} ended as it started"),
        cause => bail!("pool {name}: {}", cause.trim_start_matches("error: ")),
    }
    crate::say(&format!("pool {name} is ready; use it with `regatta run --pool {name} ...`"));
    Ok(())
}

fn serve(home: &Home, name: &str, nodes: &Nodes) -> anyhow::Result<()> {
    let cluster = nodes.cluster(nodes.listed()?.unwrap_or_default(), Allocation::current()?)?;
    let launcher = Launcher::new(Guard::for_ranks()?, cluster)?;
    let (path, contact) = (live::pool_file(home, name)?, launcher.contact().clone());
    let outcome = launcher.run(true, regatta_observe::make, move |channel: Channel| {
        channel.send(Request::Status);
        match channel.receive() {
            Some(Notice::Ended(outcome)) => bail!(outcome.failure.unwrap_or_default()),
            _ => publish(&path, &contact).with_context(|| path.display().to_string())?,
        }
        crate::say("ready");
        rustix::stdio::dup2_stderr(File::options().write(true).open("/dev/null")?)?;
        channel.receive();
        fs::remove_file(&path).map_err(Into::into)
    })?;
    outcome.unwrap_or(Ok(()))
}

fn publish(path: &Path, contact: &Contact) -> anyhow::Result<()> {
    let dir = path.parent().unwrap_or(path);
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    let mut draft = tempfile::NamedTempFile::new_in(dir)?;
    draft.write_all(&serde_json::to_vec(contact)?)?;
    draft.persist(path)?;
    Ok(())
}

fn stop(home: &Home, name: &str) -> anyhow::Result<()> {
    // The pool answers by closing the link, once its jobs and agents have ended.
    match regatta_launch::ask(&live::pool(home, name)?, &Request::Stop, None) {
        Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
            fs::remove_file(live::pool_file(home, name)?)?
        }
        Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => {
            bail!("pool {name} does not answer: {error}")
        }
        _ => {}
    }
    crate::say(&format!("pool {name} has stopped"));
    Ok(())
}

fn status(home: &Home, name: &str, json: bool) -> anyhow::Result<()> {
    let status = live::status(&live::pool(home, name)?)
        .with_context(|| format!("pool {name} does not answer"))?;
    let mut out = io::stdout().lock();
    if json {
        let jobs = Vec::from_iter(status.jobs.iter().map(crate::ps::job_json));
        return Ok(writeln!(
            out,
            "{}",
            json!({"nodes": status.nodes, "jobs": jobs, "queued": status.queued})
        )?);
    }
    writeln!(
        out,
        "{} nodes, {} jobs running, {} waiting",
        status.nodes.len(),
        status.jobs.len(),
        status.queued
    )?;
    for node in &status.nodes {
        writeln!(out, "  {}: {} of {} slots busy", node.host, node.busy, node.slots)?;
    }
    Ok(())
}
