//! `regatta run --report srun PROG`: the site's own launcher starts the ranks. We put ourselves in
//! front of its program, as the hidden command `rank`, and each rank leaves its account in the run's
//! folder.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use regatta_launch::session::Outcome;
use regatta_launch::solo::{self, Account};
use regatta_launch::{JobSpec, StdinTo, find_program};
use regatta_record::Writer;

const LAUNCHERS: [&str; 6] = ["srun", "mpirun", "mpiexec", "prterun", "orterun", "oshrun"];
/// Their flags whose values might be taken for a program, by how many values they have.
const VALUED: [(usize, &str); 2] = [
    (
        1,
        "A account p partition J job-name q qos C constraint o output e error i input D chdir w nodelist x exclude \
         H host hosts prolog epilog task-prolog task-epilog launcher launcher-exec bootstrap bootstrap-exec rmk wdir \
         map-by bind-to rank-by mpi export reservation comment",
    ),
    (2, "mca gmca prtemca pmixmca env genv"),
];

/// If the job is another launcher's command line, makes it one plain process. With observers, it
/// gives the folder in which the ranks will leave their accounts.
pub(super) fn adapt(spec: &mut JobSpec, writer: &Writer) -> Option<PathBuf> {
    let [app] = &mut spec.apps[..] else { return None };
    let name = Path::new(&app.argv[0]).file_stem()?.to_str()?;
    if !LAUNCHERS.contains(&name) || app.count.is_some_and(|count| count > 1) {
        return None;
    }
    (app.count, spec.foreign_launcher, spec.placement) = (Some(1), true, Default::default());
    spec.stdin = if spec.stdin == StdinTo::Nobody { StdinTo::Nobody } else { StdinTo::All };
    if spec.observe.is_empty() {
        return None;
    }
    let Some(position) = program_position(&app.argv, Path::new(&app.cwd)) else {
        crate::say(&format!(
            "warning: no program was recognised after {name}, so ranks that are not its descendants are missed"
        ));
        return None;
    };
    let (folder, us) = (writer.folder().ok()?.to_owned(), std::env::current_exe().ok()?);
    let options = std::mem::take(&mut spec.observe);
    app.argv.splice(
        position..position,
        [us.into(), "rank".into(), folder.clone().into(), options.into()],
    );
    Some(folder)
}

/// The first word after a launcher that names a program and is no flag's value.
fn program_position(argv: &[OsString], cwd: &Path) -> Option<usize> {
    let mut position = 1;
    while let Some(word) = argv.get(position) {
        let flag = word
            .to_str()
            .and_then(|word| word.strip_prefix('-'))
            .map(|flag| flag.trim_start_matches('-'));
        match flag {
            Some(flag) => {
                position += VALUED
                    .iter()
                    .find(|(_, flags)| flags.split(' ').any(|known| known == flag))
                    .map_or(0, |pair| pair.0)
            }
            None if find_program(word, cwd).is_some() => return Some(position),
            None => {}
        }
        position += 1;
    }
    None
}

/// Puts the ranks' accounts in place of the launcher's, and says which are missing.
pub(super) fn collect(folder: &Path, outcome: &mut Outcome) {
    let dir = folder.join("ranks");
    let read =
        |entry: fs::DirEntry| serde_json::from_slice::<Account>(&fs::read(entry.path()).ok()?).ok();
    let mut accounts =
        Vec::from_iter(fs::read_dir(&dir).into_iter().flatten().flatten().filter_map(read));
    // They are in the record from here on.
    let _ = fs::remove_dir_all(&dir);
    accounts.sort_by_key(|account| account.status.rank);
    let Some(size) = accounts.iter().map(|account| account.size).max() else {
        return crate::say(&format!(
            "warning: every rank was missed: none left its account in {}",
            folder.display()
        ));
    };
    let seen = BTreeSet::from_iter(accounts.iter().map(|account| account.status.rank.0));
    let missed =
        Vec::from_iter((0..size).filter(|rank| !seen.contains(rank)).map(|rank| rank.to_string()));
    if !missed.is_empty() {
        crate::say(&format!(
            "warning: the account misses {} of {size} ranks: {}",
            missed.len(),
            missed.join(", ")
        ));
    }
    for warning in BTreeSet::from_iter(accounts.iter().flat_map(|account| &account.warnings)) {
        crate::say(&format!("warning: {warning}"));
    }
    let programs = BTreeSet::from_iter(
        accounts.iter().map(|account| account.program.to_string_lossy().into_owned()),
    );
    outcome.programs = programs.into_iter().collect();
    outcome.observed =
        accounts.iter_mut().flat_map(|account| std::mem::take(&mut account.observed)).collect();
    outcome.ranks = accounts.into_iter().map(|account| account.status).collect();
}

#[derive(clap::Args)]
pub(crate) struct Args {
    folder: PathBuf,
    observers: String,
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    argv: Vec<OsString>,
}

/// Runs one rank and leaves its account.
pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let scratch = tempfile::Builder::new().prefix("regatta-").tempdir()?;
    let run = args.folder.file_name().unwrap_or_default().to_string_lossy();
    let account =
        solo::observe(&args.argv, &run, scratch.path(), regatta_observe::make(&args.observers));
    let account = account.with_context(|| args.argv[0].display().to_string())?;
    if let Err(error) = leave(&account, &scratch.path().join("keep"), &args.folder) {
        crate::say(&format!("warning: {}: {error}", args.folder.display()));
    }
    Ok(ExitCode::from(account.status.end.map_or(1, |end| end.exit.code()) as u8))
}

fn leave(account: &Account, kept: &Path, folder: &Path) -> std::io::Result<()> {
    let subfolder = |name| match fs::create_dir(folder.join(name)) {
        Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(folder.join(name)),
    };
    for entry in fs::read_dir(kept).into_iter().flatten().flatten() {
        fs::copy(entry.path(), subfolder("files")?.join(entry.file_name()))?;
    }
    fs::write(
        subfolder("ranks")?.join(account.status.rank.to_string()),
        serde_json::to_vec(account)?,
    )
}
