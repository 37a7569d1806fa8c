//! `run --bind`: spares one run the search for libraries and modules, and changes no file for it.

use std::path::{Path, PathBuf};

use regatta_bind::python::SearchPath;
use regatta_bind::{Environment, bound_copy};
use regatta_node::{Observer, Setup, Workload};

/// With fewer folders on `PYTHONPATH`, reading an index costs what it saves.
const WORTH_AN_INDEX: usize = 8;

/// Puts bound copies in the place of a workload's programs.
pub(crate) struct Binder;

/// Why a program runs as it is.
#[derive(Debug, thiserror::Error)]
enum NotBound {
    #[error("programs cannot run from {}; set TMPDIR to another folder", .0.display())]
    NoExecution(PathBuf),
    #[error("{} already finds each library at once", .0.display())]
    NoSearch(PathBuf),
    #[error("{left} failed lookups of {} would remain: {why}", program.display())]
    NoGain { program: PathBuf, left: usize, why: String },
    #[error(transparent)]
    Copy(#[from] regatta_bind::Error),
}

impl Observer for Binder {
    fn prepare(&mut self, workload: &Workload<'_>) -> Setup {
        bind_workload(workload)
    }

    fn finish(self: Box<Self>) -> serde_json::Value {
        serde_json::Value::Null
    }
}

/// Binds copies of a workload's programs in its folder, and gives what makes processes use them.
pub fn bind_workload(workload: &Workload<'_>) -> Setup {
    let mut setup = Setup::default();
    let is_indexed = index_python(workload, &mut setup);
    let environment = Environment::from_vars(workload.env);
    for (position, program) in workload.programs.iter().enumerate() {
        let scratch = workload.dir.join(format!("bound{position}"));
        if let Err(cause) = bind(program, &scratch, &environment, &mut setup)
            && !is_indexed
        {
            setup.warnings.push(format!("--bind saves nothing: {cause}"));
        }
    }
    setup
}

/// Puts a bound copy in the place of `program`, or says why there is none.
fn bind(
    program: &Path,
    scratch: &Path,
    env: &Environment,
    setup: &mut Setup,
) -> Result<(), NotBound> {
    let parent = scratch.parent().unwrap_or(scratch);
    if regatta_host::allows_execution(parent).is_ok_and(|is_allowed| !is_allowed) {
        return Err(NotBound::NoExecution(parent.into()));
    }
    let copy = bound_copy(program, scratch, env)?;
    let left = copy.lookups.after;
    let why = copy.notes.join("; ");
    let path = match copy.path {
        Some(path) => path,
        None if left == 0 => return Err(NotBound::NoSearch(program.into())),
        None => return Err(NotBound::NoGain { program: program.into(), left, why }),
    };
    let name = program.display();
    if left > 0 {
        setup.warnings.push(format!("--bind leaves {left} failed lookups of {name}: {why}"));
    }
    setup.replace.push((program.to_owned(), path));
    Ok(())
}

/// Indexes a long `PYTHONPATH`, and says whether it did.
fn index_python(workload: &Workload<'_>, setup: &mut Setup) -> bool {
    let Some((name, folders)) = workload.env.iter().rfind(|(name, _)| name == "PYTHONPATH") else {
        return false;
    };
    let search = SearchPath::new(folders);
    if search.folder_count() < WORTH_AN_INDEX {
        return false;
    }
    let place = search.place(workload.dir);
    let written = search.write_index(&place);
    match &written {
        Ok(()) => setup.env.push((name.clone(), search.pythonpath(&place))),
        Err(error) => setup.warnings.push(format!("PYTHONPATH was not indexed: {error}")),
    }
    written.is_ok()
}
