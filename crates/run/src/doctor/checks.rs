//! The checks that `regatta doctor` makes.

use std::fs::DirBuilder;
use std::io::Write;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

use regatta_batch::Allocation;
use regatta_launch::find_program;
use regatta_record::Home;

use super::finding::{Finding, Lack};
use super::mpi;

/// How long a check may take, since a file system can hang.
const TIME_LIMIT: Duration = Duration::from_secs(10);

/// Makes every check, and gives each finding as soon as it is known.
pub fn check_all(mut found: impl FnMut(Finding)) {
    let essential =
        |subject, check| Finding { subject, is_essential: true, outcome: in_time(check) };
    let optional =
        |subject, check| Finding { subject, is_essential: false, outcome: in_time(check) };
    found(essential("run records", records));
    found(essential("launching", launching));
    found(essential("temporary files", || {
        writable(&std::env::temp_dir(), "set TMPDIR to a folder on this node")
    }));
    found(optional("the kernel's I/O probe (--report works without)", || {
        regatta_watch::availability().map_err(|lack| Lack { cause: lack.cause, cure: lack.cure })
    }));
    match in_time(mpi::find_libraries) {
        Ok(libraries) => {
            for library in libraries {
                found(Finding {
                    subject: "MPI",
                    is_essential: true,
                    outcome: mpi::try_library(&library),
                });
            }
        }
        Err(lack) => found(Finding { subject: "MPI", is_essential: false, outcome: Err(lack) }),
    }
    found(optional("other nodes", other_nodes));
    found(optional("batch system for workflows", || {
        any_program(
            &["sbatch", "condor_submit", "qsub"],
            "run on a cluster's login node, or reach one by ssh; local sites work without",
        )
    }));
    found(optional("http inputs of workflows", || {
        any_program(&["curl"], "install curl; files work without")
    }));
    found(optional("cache studies of programs", || {
        any_program(&["valgrind"], "install valgrind; address files work without")
    }));
}

/// Makes a check on a thread of its own, which is left behind if it hangs.
fn in_time<T: Send + 'static>(check: fn() -> Result<T, Lack>) -> Result<T, Lack> {
    let (done, outcome) = mpsc::channel();
    std::thread::spawn(move || done.send(check()).ok());
    let hung =
        |_| Lack::new(format!("no answer for {TIME_LIMIT:?}"), "look for a hung file system");
    outcome.recv_timeout(TIME_LIMIT).map_err(hung)?
}

fn records() -> Result<String, Lack> {
    const CURE: &str = "set REGATTA_HOME to a folder that you can write to";
    let home = Home::from_env();
    let made = DirBuilder::new().recursive(true).mode(0o700).create(home.root());
    made.map_err(|error| Lack::new(format!("{}: {error}", home.root().display()), CURE))?;
    writable(home.root(), CURE)
}

fn writable(folder: &Path, cure: &str) -> Result<String, Lack> {
    match tempfile::tempfile_in(folder).and_then(|mut file| file.write_all(&[0; 64 << 10])) {
        Ok(()) => Ok(format!("{} is writable", folder.display())),
        Err(error) => Err(Lack::new(format!("{}: {error}", folder.display()), cure)),
    }
}

/// Tries what the PMIx server does with each rank that connects.
fn launching() -> Result<String, Lack> {
    let recognises_own_user = || {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let rank = TcpStream::connect(listener.local_addr()?)?;
        regatta_pmix::is_own_user(listener.local_addr()?, rank.local_addr()?)
    };
    match recognises_own_user() {
        Ok(true) => Ok("ranks can connect, and other users cannot".to_owned()),
        Ok(false) => Err(Lack::new(
            "the kernel does not tell who owns a connection",
            "have the module tcp_diag loaded",
        )),
        Err(error) => Err(Lack::new(
            format!("loopback or netlink: {error}"),
            "bring the interface lo up, and allow netlink sockets",
        )),
    }
}

fn other_nodes() -> Result<String, Lack> {
    match Allocation::current() {
        Ok(Some(allocation)) => {
            Ok(format!("inside a batch job of {} nodes", allocation.hosts.len()))
        }
        Ok(None) => {
            any_program(&["ssh"], "install an ssh client, or name another remote shell with --rsh")
        }
        Err(error) => Err(Lack::new(error, "name the nodes with --hosts")),
    }
}

fn any_program(names: &[&str], cure: &str) -> Result<String, Lack> {
    match names.iter().find_map(|name| find_program(name.as_ref(), Path::new("/"))) {
        Some(path) => Ok(path.display().to_string()),
        None => Err(Lack::new(format!("no {} on PATH", names.join(" or ")), cure)),
    }
}
