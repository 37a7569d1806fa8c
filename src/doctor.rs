//! `regatta doctor`: says what works on this machine, and the cure for what does not.

use std::fs::DirBuilder;
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::mpsc;
use std::time::Duration;

use regatta_batch::Allocation;
use regatta_launch::find_program;
use regatta_record::Home;

/// Check what works on this machine, and how to get the rest
#[derive(clap::Args)]
#[command(after_help = "Example:\n  regatta doctor")]
pub(crate) struct Args {}

/// What was found; or what is missing, and its cure.
type Verdict = Result<String, (String, String)>;

/// A name, whether runs suffer without it, and the check.
type Check = (&'static str, bool, fn() -> Verdict);

const CHECKS: [Check; 9] = [
    ("run records", true, records),
    ("launching", true, launching),
    ("temporary files", true, || {
        writable(&std::env::temp_dir(), "set TMPDIR to a folder on this node")
    }),
    ("the kernel's I/O probe (--report works without)", false, || {
        regatta_watch::availability().map_err(|lack| (lack.cause, lack.cure))
    }),
    ("MPI", false, || {
        found(
            &["mpicc", "mpirun", "ompi_info", "mpichversion"],
            "install Open MPI or MPICH, or load its module; other programs run without",
        )
    }),
    ("other nodes", false, other_nodes),
    ("batch system for workflows", false, || {
        found(
            &["sbatch", "condor_submit", "qsub"],
            "run on a cluster's login node, or reach one by ssh; local sites work without",
        )
    }),
    ("http inputs of workflows", false, || found(&["curl"], "install curl; files work without")),
    ("cache studies of programs", false, || {
        found(&["valgrind"], "install valgrind; address files work without")
    }),
];

/// How long a check may take, since a file system can hang.
const PATIENCE: Duration = Duration::from_secs(10);

pub(crate) fn run(_: Args) -> anyhow::Result<ExitCode> {
    let (mut out, mut code) = (io::stdout().lock(), ExitCode::SUCCESS);
    for (name, is_essential, check) in CHECKS {
        let (done, verdict) = mpsc::channel();
        std::thread::spawn(move || done.send(check()));
        let hung = |_| {
            Err((format!("no answer for {PATIENCE:?}"), "look for a hung file system".to_owned()))
        };
        match verdict.recv_timeout(PATIENCE).unwrap_or_else(hung) {
            Ok(finding) => writeln!(out, "ok       {name}: {finding}")?,
            Err((cause, cure)) => {
                writeln!(out, "missing  {name}: {cause}\n         cure: {cure}")?;
                code = if is_essential { ExitCode::FAILURE } else { code };
            }
        }
    }
    Ok(code)
}

fn records() -> Verdict {
    const CURE: &str = "set REGATTA_HOME to a folder that you can write to";
    let home = Home::from_env();
    let made = DirBuilder::new().recursive(true).mode(0o700).create(home.root());
    made.map_err(|error| (format!("{}: {error}", home.root().display()), CURE.to_owned()))?;
    writable(home.root(), CURE)
}

fn writable(dir: &Path, cure: &str) -> Verdict {
    match tempfile::tempfile_in(dir).and_then(|mut file| file.write_all(&[0; 64 << 10])) {
        Ok(()) => Ok(format!("{} is writable", dir.display())),
        Err(error) => Err((format!("{}: {error}", dir.display()), cure.to_owned())),
    }
}

/// Tries what the PMIx server does with each rank that connects.
fn launching() -> Verdict {
    let recognises = || {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let rank = TcpStream::connect(listener.local_addr()?)?;
        regatta_pmix::is_own_user(listener.local_addr()?, rank.local_addr()?)
    };
    match recognises() {
        Ok(true) => Ok("ranks can connect, and other users cannot".to_owned()),
        Ok(false) => Err((
            "the kernel does not tell who owns a connection".to_owned(),
            "have the module tcp_diag loaded".to_owned(),
        )),
        Err(error) => Err((
            format!("loopback or netlink: {error}"),
            "bring the interface lo up, and allow netlink sockets".to_owned(),
        )),
    }
}

fn other_nodes() -> Verdict {
    match Allocation::current() {
        Ok(Some(allocation)) => {
            Ok(format!("inside a batch job of {} nodes", allocation.hosts.len()))
        }
        Ok(None) => {
            found(&["ssh"], "install an ssh client, or name another remote shell with --rsh")
        }
        Err(error) => Err((error.to_string(), "name the nodes with --hosts".to_owned())),
    }
}

fn found(programs: &[&str], cure: &str) -> Verdict {
    let path: Option<PathBuf> =
        programs.iter().find_map(|name| find_program(name.as_ref(), Path::new("/")));
    path.map(|path| path.display().to_string())
        .ok_or_else(|| (format!("no {} on PATH", programs.join(" or ")), cure.to_owned()))
}
