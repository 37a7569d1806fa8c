//! `regatta watch`: the daemon that counts every job's I/O on a node.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use regatta_node::terminal::say;
use regatta_text::parse_duration;
use regatta_watch::{Daemon, DaemonOptions, Hooks, HttpOptions, MountFilter, Settings};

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
    /// Report only mounts at or under this path, and those of --fstype; may be repeated
    #[arg(long, value_name = "PATH", value_parser = absolute_path)]
    mount: Vec<PathBuf>,
    /// Report only mounts of these types, such as lustre,nfs4, and those of --mount
    #[arg(long, value_name = "TYPE", value_delimiter = ',')]
    fstype: Vec<String>,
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
    #[arg(long, value_name = "TIME", default_value = "300", value_parser = parse_duration)]
    keep: Duration,
    /// Store each batch job's report here; by default in /var/lib/regatta/jobs, if that exists
    #[arg(long, value_name = "DIR")]
    reports: Option<PathBuf>,
    /// The room that this node's reports may take; the oldest are removed
    #[arg(long, value_name = "MIB", default_value_t = 1024, value_parser = clap::value_parser!(u32).range(1..))]
    reports_mib: u32,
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

fn absolute_path(text: &str) -> Result<PathBuf, &'static str> {
    if text.starts_with('/') { Ok(text.into()) } else { Err("expected a path such as /scratch") }
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let daemon = Daemon::start(&DaemonOptions {
        settings: Settings {
            cgroups: args.cgroup,
            mounts: MountFilter { points: args.mount, kinds: args.fstype },
            hooks: args.hooks,
            latency: !args.no_latency,
            profile: args.profile,
            keep: args.keep,
        },
        http: HttpOptions {
            listen: args.listen,
            ceems: args.ceems,
            tls: args.tls_cert.zip(args.tls_key),
            auth_file: args.auth_file,
        },
        reports: args.reports,
        reports_limit: u64::from(args.reports_mib) << 20,
    })?;
    for note in daemon.notes() {
        say(note);
    }
    daemon.serve();
    Ok(ExitCode::SUCCESS)
}
