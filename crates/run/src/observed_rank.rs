//! Observes one rank that a foreign launcher, such as `srun`, has started through us.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use regatta_launch::find_program;
use regatta_launch::session::{RankEnd, RankStatus};
use regatta_node::{Environment, Observation, Program, Spawn, Workload, signals, terminal};
use regatta_pmix::Rank;
use serde::{Deserialize, Serialize};

use crate::error::Error;

/// The folder, within a run's, in which ranks leave their accounts.
pub(crate) const ACCOUNTS_FOLDER: &str = "ranks";
/// The folder, within a run's, that holds its observers' files.
pub(crate) const FILES_FOLDER: &str = "files";
/// The variables in which launchers give a rank its number and the job's size, the innermost first.
const RANK_AND_SIZE: [[&str; 2]; 3] = [
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"],
    ["PMI_RANK", "PMI_SIZE"],
    ["SLURM_PROCID", "SLURM_NTASKS"],
];

/// What became of one such rank.
#[derive(Serialize, Deserialize)]
pub(crate) struct RankAccount {
    pub(crate) status: RankStatus,
    /// How many ranks its launcher says there are.
    pub(crate) job_size: u32,
    pub(crate) program: PathBuf,
    /// What each of its observers gave, as JSON.
    pub(crate) observed: Vec<String>,
    pub(crate) warnings: Vec<String>,
}

/// Runs a program with our own streams and environment, leaves its account in `run_folder`, and
/// returns its exit status. `observers` is what they are made from.
pub fn run(argv: &[OsString], run_folder: &Path, observers: &str) -> Result<i32, Error> {
    let scratch = tempfile::Builder::new().prefix("regatta-").tempdir();
    let scratch = scratch.map_err(Error::in_file(&std::env::temp_dir()))?;
    let run = run_folder.file_name().unwrap_or_default().to_string_lossy();
    let account =
        observe(argv, &run, scratch.path(), observers).map_err(Error::in_file(argv[0].as_ref()))?;
    if let Err(error) = leave(&account, &scratch.path().join(Workload::KEPT_FOLDER), run_folder) {
        terminal::warn(&format!("{}: {error}", run_folder.display()));
    }
    Ok(account.status.end.map_or(1, |end| end.exit.code()))
}

fn observe(
    argv: &[OsString],
    run: &str,
    scratch: &Path,
    observers: &str,
) -> io::Result<RankAccount> {
    let number = |name| std::env::var(name).ok()?.parse::<u32>().ok();
    let identity = RANK_AND_SIZE.iter().find_map(|[rank, size]| number(rank).zip(number(size)));
    let (rank, job_size) = identity.unwrap_or((0, 1));
    let path = find_program(&argv[0], &std::env::current_dir()?).ok_or(io::ErrorKind::NotFound)?;
    let host = std::env::var("SLURMD_NODENAME").unwrap_or_else(|_| regatta_host::name());
    let env: Vec<_> = std::env::vars_os().collect();
    let workload = Workload {
        run,
        host: &host,
        dir: scratch,
        programs: std::slice::from_ref(&path),
        env: &env,
        oversubscribed: false,
        namespace: None,
    };
    let observation = Observation::prepare(regatta_observe::make(observers), &workload);
    let mut program =
        Program { path: path.clone(), argv: argv.to_vec(), env: env.into_iter().collect() };
    observation.adapt(&mut program);
    let spawn = Spawn { dies_with_thread: true, ..Spawn::default() };
    let child = observation.start(rank, &program, Environment::new(), spawn)?;
    // Launchers signal the whole process group, and we must outlive the rank.
    signals::survive(signals::FORWARDED);
    let pid = child.pid();
    let ended = child.wait()?;
    let end = RankEnd { rank: Rank(rank), exit: ended.exit, usage: ended.usage };
    Ok(RankAccount {
        status: RankStatus { rank: Rank(rank), app: 0, host, pid: Some(pid), end: Some(end) },
        job_size,
        program: path,
        warnings: observation.warnings().cloned().collect(),
        observed: observation.finish(),
    })
}

/// Writes an account, and the files that its observers have kept, into the run's folder.
fn leave(account: &RankAccount, kept: &Path, run_folder: &Path) -> io::Result<()> {
    // Only the subfolder is made: a run's folder that is absent is not shared with this node.
    let subfolder = |name| match fs::create_dir(run_folder.join(name)) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(run_folder.join(name)),
    };
    for entry in fs::read_dir(kept).into_iter().flatten().flatten() {
        fs::copy(entry.path(), subfolder(FILES_FOLDER)?.join(entry.file_name()))?;
    }
    fs::write(
        subfolder(ACCOUNTS_FOLDER)?.join(account.status.rank.to_string()),
        serde_json::to_vec(account)?,
    )
}
