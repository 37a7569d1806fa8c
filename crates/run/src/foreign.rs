//! `regatta run --report srun PROG`, where a *foreign* launcher, the site's own, starts the ranks.
//!
//! We put ourselves in front of its program, as the hidden command `rank`. Each rank then leaves an
//! account of itself in the run's folder.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use regatta_launch::placement::Placement;
use regatta_launch::session::Outcome;
use regatta_launch::{JobSpec, StdinTo, find_program};
use regatta_node::terminal::warn;
use regatta_record::Writer;

use crate::observed_rank::{ACCOUNTS_FOLDER, RankAccount};

const LAUNCHERS: [&str; 6] = ["srun", "mpirun", "mpiexec", "prterun", "orterun", "oshrun"];
/// Their flags whose one value might be taken for a program.
const FLAGS_WITH_A_VALUE: &str = "A account p partition J job-name q qos C constraint o output e error i input \
    D chdir w nodelist x exclude H host hosts prolog epilog task-prolog task-epilog launcher launcher-exec \
    bootstrap bootstrap-exec rmk wdir map-by bind-to rank-by mpi export reservation comment";
/// Their flags that a name and a value follow.
const FLAGS_WITH_TWO_VALUES: &str = "mca gmca prtemca pmixmca env genv";

/// If the job is another launcher's command line, makes it one plain process. With observers, it
/// returns the folder in which the ranks will leave their accounts.
pub(crate) fn adapt(spec: &mut JobSpec, writer: &Writer) -> Option<PathBuf> {
    let [app] = &mut spec.apps[..] else { return None };
    let name = Path::new(&app.argv[0]).file_stem()?.to_str()?;
    if !LAUNCHERS.contains(&name) || app.count.is_some_and(|count| count > 1) {
        return None;
    }
    app.count = Some(1);
    spec.foreign_launcher = true;
    spec.placement = Placement::default();
    if spec.stdin != StdinTo::Nobody {
        spec.stdin = StdinTo::All;
    }
    if spec.observe.is_empty() {
        return None;
    }
    let Some(position) = program_position(&app.argv, Path::new(&app.cwd)) else {
        warn(&format!(
            "no program was recognised after {name}, so ranks that are not its descendants are missed"
        ));
        return None;
    };
    let folder = writer.folder().ok()?.to_owned();
    let regatta = std::env::current_exe().ok()?;
    let observers = std::mem::take(&mut spec.observe);
    app.argv.splice(
        position..position,
        [regatta.into(), "rank".into(), folder.clone().into(), observers.into()],
    );
    Some(folder)
}

/// The first word after a launcher that names a program and is no flag's value.
fn program_position(argv: &[OsString], cwd: &Path) -> Option<usize> {
    let mut position = 1;
    while let Some(word) = argv.get(position) {
        if let Some(flag) = word.to_str().filter(|word| word.starts_with('-')) {
            position += count_values(flag.trim_start_matches('-'), argv.get(position + 1));
        } else if find_program(word, cwd).is_some() {
            return Some(position);
        }
        position += 1;
    }
    None
}

/// How many of the words after a flag are its values.
fn count_values(flag: &str, next: Option<&OsString>) -> usize {
    let is_among = |flags: &str| flags.split_whitespace().any(|known| known == flag);
    let is_assignment = next.is_some_and(|word| word.as_encoded_bytes().contains(&b'='));
    if is_among(FLAGS_WITH_TWO_VALUES) {
        if is_assignment { 1 } else { 2 }
    } else if is_among(FLAGS_WITH_A_VALUE) {
        1
    } else {
        0
    }
}

/// Puts the ranks' accounts in place of the launcher's, and says which are missing.
pub(crate) fn collect_accounts(run_folder: &Path, outcome: &mut Outcome) {
    let accounts = take_accounts(&run_folder.join(ACCOUNTS_FOLDER));
    let Some(size) = accounts.iter().map(|account| account.job_size).max() else {
        return warn(&format!(
            "every rank was missed: none left its account in {}",
            run_folder.display()
        ));
    };
    let seen: BTreeSet<_> = accounts.iter().map(|account| account.status.rank.0).collect();
    let missed: Vec<_> =
        (0..size).filter(|rank| !seen.contains(rank)).map(|rank| rank.to_string()).collect();
    if !missed.is_empty() {
        warn(&format!(
            "the account misses {} of {size} ranks: {}",
            missed.len(),
            missed.join(", ")
        ));
    }
    for warning in BTreeSet::from_iter(accounts.iter().flat_map(|account| &account.warnings)) {
        warn(warning);
    }
    let programs: BTreeSet<_> =
        accounts.iter().map(|account| account.program.to_string_lossy().into_owned()).collect();
    outcome.programs = programs.into_iter().collect();
    outcome.observed.clear();
    outcome.ranks.clear();
    for account in accounts {
        outcome.observed.extend(account.observed);
        outcome.ranks.push(account.status);
    }
}

/// Reads the accounts in a folder, in the order of their ranks, and removes it.
fn take_accounts(folder: &Path) -> Vec<RankAccount> {
    let read = |entry: fs::DirEntry| serde_json::from_slice(&fs::read(entry.path()).ok()?).ok();
    let mut accounts: Vec<RankAccount> =
        fs::read_dir(folder).into_iter().flatten().flatten().filter_map(read).collect();
    // If it stays, it only takes room.
    let _ = fs::remove_dir_all(folder);
    accounts.sort_by_key(|account| account.status.rank);
    accounts
}
