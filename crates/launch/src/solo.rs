//! Observes one rank that another launcher, such as `srun`, has started through us.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::Instant;

use regatta_pmix::Rank;
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use serde::{Deserialize, Serialize};

use crate::message::RankEnd;
use crate::observer::{NodeJob, Observer};
use crate::process::Preparation;
use crate::session::RankStatus;
use crate::shell::Program;
use crate::{signals, sys};

/// The variables in which launchers give a rank its number and the job's size, the innermost first.
const IDENTITIES: [[&str; 2]; 3] = [
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"],
    ["PMI_RANK", "PMI_SIZE"],
    ["SLURM_PROCID", "SLURM_NTASKS"],
];

/// What became of the rank.
#[derive(Serialize, Deserialize)]
pub struct Account {
    pub status: RankStatus,
    /// How many ranks its launcher says there are.
    pub size: u32,
    pub program: PathBuf,
    pub observed: Vec<String>,
    pub warnings: Vec<String>,
}

/// Runs a program with our own streams and environment. `dir` is for the observers.
pub fn observe(
    argv: &[OsString],
    run: &str,
    dir: &Path,
    mut observers: Vec<Box<dyn Observer>>,
) -> io::Result<Account> {
    let number = |name| std::env::var(name).ok()?.parse::<u32>().ok();
    let (rank, size) =
        IDENTITIES.iter().find_map(|[rank, size]| number(rank).zip(number(size))).unwrap_or((0, 1));
    let path =
        crate::find_program(&argv[0], &std::env::current_dir()?).ok_or(io::ErrorKind::NotFound)?;
    let (host, env) = (
        std::env::var("SLURMD_NODENAME").unwrap_or_else(|_| crate::host_name()),
        Vec::from_iter(std::env::vars_os()),
    );
    let job = NodeJob {
        run,
        host: &host,
        dir,
        programs: std::slice::from_ref(&path),
        env: &env,
        oversubscribed: false,
    };
    let setups = Vec::from_iter(observers.iter_mut().map(|observer| observer.prepare(&job)));
    let mut program = Program { path: path.clone(), env: env.into_iter().collect() };
    setups.iter().for_each(|setup| program.adopt(setup));

    let tickets =
        Vec::from_iter(setups.iter().filter_map(|setup| Some(setup.ticket.as_ref()?.as_raw_fd())));
    let (preparation, began) =
        (Preparation { tickets: &tickets, ..Default::default() }, Instant::now());
    let pid = preparation.spawn(&program.path, argv, &program.env)?;
    // Launchers signal the whole process group, and we must outlive the rank.
    signals::FORWARDED.into_iter().for_each(sys::ignore);
    observers.iter_mut().for_each(|observer| observer.started(rank, pid));
    let child = Pid::from_raw(pid as i32).ok_or(io::ErrorKind::NotFound)?;
    let ended = || waitid(WaitId::Pid(child), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
    rustix::io::retry_on_intr(ended)?;
    let end = sys::reap_rank(pid as i32).map(|(exit, mut usage)| {
        usage.wall = began.elapsed();
        RankEnd { rank: Rank(rank), exit, usage }
    });
    Ok(Account {
        status: RankStatus { rank: Rank(rank), host, pid: Some(pid), end },
        size,
        program: path,
        observed: observers.into_iter().map(|observer| observer.finish().to_string()).collect(),
        warnings: setups.into_iter().flat_map(|setup| setup.warnings).collect(),
    })
}
