//! Observes one rank that another launcher, such as `srun`, has started through us.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use regatta_node::{Observation, Observer, Program, Spawn, Workload, signals};
use regatta_pmix::Rank;
use serde::{Deserialize, Serialize};

use crate::message::RankEnd;
use crate::session::RankStatus;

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
    observers: Vec<Box<dyn Observer>>,
) -> io::Result<Account> {
    let number = |name| std::env::var(name).ok()?.parse::<u32>().ok();
    let (rank, size) =
        IDENTITIES.iter().find_map(|[rank, size]| number(rank).zip(number(size))).unwrap_or((0, 1));
    let path =
        crate::find_program(&argv[0], &std::env::current_dir()?).ok_or(io::ErrorKind::NotFound)?;
    let (host, env) = (
        std::env::var("SLURMD_NODENAME").unwrap_or_else(|_| regatta_host::name()),
        Vec::from_iter(std::env::vars_os()),
    );
    let job = Workload {
        run,
        host: &host,
        dir,
        programs: std::slice::from_ref(&path),
        env: &env,
        oversubscribed: false,
    };
    let mut observation = Observation::prepare(observers, &job);
    let program =
        Program { path: path.clone(), argv: argv.to_vec(), env: env.into_iter().collect() };
    let child =
        observation.start(rank, program, Spawn { dies_with_thread: true, ..Spawn::default() })?;
    // Launchers signal the whole process group, and we must outlive the rank.
    signals::survive(signals::FORWARDED);
    let pid = child.pid();
    let ended = child.wait()?;
    let end = Some(RankEnd { rank: Rank(rank), exit: ended.exit, usage: ended.usage });
    Ok(Account {
        status: RankStatus { rank: Rank(rank), host, pid: Some(pid), end },
        size,
        program: path,
        warnings: observation.warnings().cloned().collect(),
        observed: observation.finish(),
    })
}
