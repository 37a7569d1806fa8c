//! `regatta watch`: the daemon that counts every job's I/O on a node.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use regatta_watch::{Exporter, ExporterOptions, Hooks, Monitor, Settings, socket};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use crate::say;

/// Count every job's I/O on this node, for Prometheus, `top` and users' reports
#[derive(clap::Args)]
#[command(after_help = "Examples:
  regatta watch                            metrics at http://127.0.0.1:9747/metrics
  regatta watch --listen [::]:9747 --tls-cert node.pem --tls-key node.key --auth-file token

Users reach it through /run/regatta/watch.sock, or the path in REGATTA_WATCH_SOCKET.")]
pub(crate) struct Args {
    /// Where to serve metrics and profiles
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9747", value_parser = address)]
    listen: String,
    /// Watch only this cgroup and those below it; may be repeated
    #[arg(long, value_name = "PATH")]
    cgroup: Vec<PathBuf>,
    /// Use this hook set, instead of the first that loads
    #[arg(long, value_name = "SET", value_parser = PossibleValuesParser::new(["vfs", "syscalls"])
        .map(|name| if name == "vfs" { Hooks::Vfs } else { Hooks::Syscalls }))]
    hooks: Option<Hooks>,
    /// Do not time calls, which makes each cheaper
    #[arg(long)]
    no_latency: bool,
    /// Sample every job's CPU stacks, and serve them at /debug/pprof/profile
    #[arg(long)]
    profile: bool,
    /// Also export CEEMS's ceems_ebpf_* metrics
    #[arg(long)]
    ceems: bool,
    /// How long a finished job stays in the metrics; keep it above the scrape interval
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    keep: u32,
    /// Serve HTTPS with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The PEM key of that certificate
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Require the `user:password` or bearer token that this file holds
    #[arg(long, value_name = "FILE")]
    auth_file: Option<PathBuf>,
}

fn address(text: &str) -> Result<String, &'static str> {
    match text.rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => Ok(text.into()),
        _ => Err("expected a host and port, such as 127.0.0.1:9747 or [::]:9747"),
    }
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    // Each traced process holds descriptors, and so does each processor's sampler.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let _inside = runtime.enter();
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);

    let tls = args.tls_cert.zip(args.tls_key);
    let scheme = if tls.is_some() { "https" } else { "http" };
    let exporter = Exporter::bind(&ExporterOptions {
        listen: args.listen,
        ceems: args.ceems,
        tls,
        auth_file: args.auth_file,
    })?;
    let monitor = Monitor::of_node(&Settings {
        cgroups: args.cgroup,
        hooks: args.hooks,
        latency: !args.no_latency,
        profile: args.profile,
        keep: Duration::from_secs(args.keep.into()),
    })
    .context("cannot watch")?;
    say(&format!(
        "using the {} hooks, which cannot see: {}",
        monitor.hooks().name(),
        monitor.blind_spots().join("; ")
    ));

    let path = socket::path();
    let _socket = socket::Server::start(&path, monitor.clone()).inspect_err(|error| {
        say(&format!(
            "warning: {}: {error}; users' reports and `top` cannot use this daemon",
            path.display()
        ));
    });
    let address = exporter.address()?;
    exporter.serve(monitor)?;
    say(&format!("serving {scheme}://{address}/metrics"));
    runtime.block_on(async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    });
    Ok(ExitCode::SUCCESS)
}
