//! `regatta calibrate`: measures a real machine into a machine file.

mod fit;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::{env, fs};

use anyhow::{Context, ensure};
use regatta_sim::machine::MachineFile;

const PROBE: &str = include_str!("calibrate/probe.c");

/// Measure this machine's MPI into a machine file for `predict`
#[derive(clap::Args)]
#[command(after_help = "Examples:
  regatta calibrate --hosts a:2,b:2 -o cluster.toml    the network, and memory within a node
  regatta calibrate -o laptop.toml                     this node alone")]
pub(crate) struct Args {
    /// Write the machine file here. Every node must see its folder
    #[arg(short, long, value_name = "MACHINE.toml")]
    output: PathBuf,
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
    let cannot_write = || format!("cannot write {}", args.output.display());
    // The other nodes must find the probe, and /tmp is each node's own.
    let output = std::path::absolute(&args.output).with_context(cannot_write)?;
    let folder = output.parent().with_context(cannot_write)?;
    let scratch = tempfile::Builder::new().prefix(".regatta-calibrate").tempdir_in(folder);
    let scratch = scratch.with_context(cannot_write)?;
    let probe = compile(&args, scratch.path())?;
    crate::say("measuring; keep the nodes otherwise idle");
    let measured =
        launcher(&args)?.arg(probe).stdin(Stdio::null()).stderr(Stdio::inherit()).output()?;
    ensure!(measured.status.success(), "the microbenchmarks failed ({})", measured.status);
    let name = output.file_stem().unwrap_or_default().to_string_lossy();
    let machine = fit::machine(&String::from_utf8_lossy(&measured.stdout), &name);
    let machine = machine.context("nothing was measured: the job needs at least two ranks")?;
    MachineFile::parse(&machine, "the measured machine")?;
    crate::whole_file::write(&args.output, &machine)?;
    write!(io::stdout(), "{machine}")?;
    Ok(ExitCode::SUCCESS)
}

fn compile(args: &Args, folder: &Path) -> anyhow::Result<PathBuf> {
    let (source, probe) = (folder.join("probe.c"), folder.join("regatta-calibrate"));
    fs::write(&source, PROBE)?;
    let mpicc = args.mpicc.clone().or(env::var("MPICC").ok()).unwrap_or_else(|| "mpicc".into());
    let words = shlex::split(&mpicc).unwrap_or_default();
    let (program, flags) =
        words.split_first().with_context(|| format!("`{mpicc}` is not a command"))?;
    let status =
        Command::new(program).args(flags).args(["-O1", "-o"]).args([&probe, &source]).status();
    let status = status
        .with_context(|| format!("cannot run `{mpicc}`; name your MPI's compiler with --mpicc"))?;
    ensure!(status.success(), "`{mpicc}` could not compile the microbenchmarks");
    Ok(probe)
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
        command.args(value.iter().flat_map(|value| [flag, value]));
    }
    Ok(command)
}
