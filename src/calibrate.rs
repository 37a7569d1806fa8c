//! `regatta calibrate`: makes a machine file from measurements.

use std::env;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::Context;
use regatta_calibrate::{Calibrated, Known, Probe};
use regatta_host::whole_file;
use regatta_node::terminal::say;
use regatta_sim::machine::Setting;

/// Make a machine file for `predict`, by measuring this machine or from benchmarks' output
#[derive(clap::Args)]
#[command(after_help = "Examples:
  regatta calibrate --hosts a:32,b:32 -o cluster.toml    the network, and memory within a node
  regatta calibrate -o laptop.toml                       this node alone
  regatta calibrate --from imb.out osu_latency.out --ranks-per-node 128 -o cluster.toml")]
pub(crate) struct Args {
    /// Write the machine file here. Every node must see its folder
    #[arg(short, long, value_name = "MACHINE.toml")]
    output: PathBuf,
    /// Read the output of the Intel MPI Benchmarks or OSU's, or a CSV of times, and run nothing
    #[arg(long, value_name = "FILE", num_args = 1..)]
    #[arg(conflicts_with_all = ["ranks", "hosts", "hostfile", "rsh", "pool", "mpicc", "storage"])]
    from: Vec<PathBuf>,
    /// How many ranks a full node has [default: as the measurements show]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=65536))]
    ranks_per_node: Option<u32>,
    /// Give one key of the machine a value that you know
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<Setting>,
    /// Also time writes of 256 MiB from each node to this folder
    #[arg(long, value_name = "DIR")]
    storage: Option<PathBuf>,
    /// The number of ranks [default: every slot of the hosts, or else 2]
    #[arg(short = 'n', value_name = "N")]
    ranks: Option<u32>,
    /// As for `run`
    #[arg(long, value_name = "a:2,b:2")]
    hosts: Option<String>,
    /// As for `run`
    #[arg(long, value_name = "FILE")]
    hostfile: Option<String>,
    /// As for `run`
    #[arg(long, value_name = "CMD")]
    rsh: Option<String>,
    /// As for `run`
    #[arg(long, value_name = "NAME")]
    pool: Option<String>,
    /// The C compiler of the MPI to measure [default: $MPICC, or else mpicc]
    #[arg(long, value_name = "CMD")]
    mpicc: Option<String>,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let known = Known {
        name: args.output.file_stem().unwrap_or_default().to_string_lossy().into_owned(),
        ranks_per_node: args.ranks_per_node,
        settings: args.set.clone(),
    };
    let output = args.output.canonicalize().ok();
    if let Some(input) =
        args.from.iter().find(|input| output.is_some() && input.canonicalize().ok() == output)
    {
        anyhow::bail!("-o would replace the measurements in {}", input.display());
    }
    let calibrated = if args.from.is_empty() {
        measure(&args, &known)?
    } else {
        regatta_calibrate::from_files(&args.from, &known)?
    };
    whole_file::write(&args.output, &calibrated.text)?;
    write!(io::stdout(), "{}", calibrated.text)?;
    for warning in &calibrated.warnings {
        say(&format!("warning: {warning}"));
    }
    Ok(ExitCode::SUCCESS)
}

fn measure(args: &Args, known: &Known) -> anyhow::Result<Calibrated> {
    // The other nodes must find the probe, and /tmp is each node's own.
    let output = std::path::absolute(&args.output)?;
    let folder = whole_file::folder_of(&output);
    std::fs::metadata(folder).with_context(|| format!("cannot write {}", args.output.display()))?;
    let mpicc = args.mpicc.clone().or(env::var("MPICC").ok()).unwrap_or_else(|| "mpicc".into());
    let probe = Probe::compile(&mpicc, folder)?;
    let storage = args.storage.as_ref().map(std::path::absolute).transpose()?;
    say("measuring; keep the nodes otherwise idle");
    Ok(probe.measure(launcher(args)?, storage.as_deref(), known)?)
}

/// `regatta run` with the user's placement.
fn launcher(args: &Args) -> io::Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.arg("run");
    let placed = args.hosts.is_some() || args.hostfile.is_some() || args.pool.is_some();
    let allocated =
        ["SLURM_JOB_ID", "PBS_NODEFILE", "PE_HOSTFILE"].iter().any(|v| env::var_os(v).is_some());
    let ranks = args.ranks.or((!placed && !allocated).then_some(2)).map(|ranks| ranks.to_string());
    let flags = [
        ("-n", &ranks),
        ("--hosts", &args.hosts),
        ("--hostfile", &args.hostfile),
        ("--rsh", &args.rsh),
        ("--pool", &args.pool),
    ];
    for (flag, value) in flags {
        if let Some(value) = value {
            command.args([flag, value]);
        }
    }
    Ok(command)
}
