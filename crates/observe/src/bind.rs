//! `run --bind`: spares one run the search for libraries and modules, and changes no file for it.

use std::path::{Path, PathBuf};

use regatta_bind::python::SearchPath;
use regatta_bind::{CopyPlace, Environment, bound_copy};
use regatta_node::{Namespace, Observer, Setup, Workload};
use rustix::fs::{Access, access};

/// With fewer folders on `PYTHONPATH`, reading an index costs what it saves.
const WORTH_AN_INDEX: usize = 8;
/// The folder, within a workload's own, of the copies that are mounted over programs.
const COVERS_FOLDER: &str = "bound";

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
    #[error("what {} writes beside itself would be lost, since {cause}; `regatta bind` binds it for good", program.display())]
    NoNamespace { program: PathBuf, cause: std::io::Error },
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
    // A program that can write beside itself must find itself at its own path.
    let real = program.canonicalize().unwrap_or_else(|_| program.into());
    let is_writable = |folder: &Path| access(folder, Access::WRITE_OK).is_ok();
    let keeps_its_path = real.ancestors().skip(1).take(2).any(is_writable);
    let cover = cover_of(&real, parent);
    let place = if keeps_its_path { CopyPlace::At(&cover) } else { CopyPlace::AmongLinks(scratch) };
    let copy = bound_copy(program, place, env)?;
    let left = copy.lookups.after;
    let why = copy.notes.join("; ");
    let path = match copy.path {
        Some(path) => path,
        None if left == 0 => return Err(NotBound::NoSearch(program.into())),
        None => return Err(NotBound::NoGain { program: program.into(), left, why }),
    };
    if keeps_its_path && let Err(cause) = Namespace::new() {
        // The account of the run must not take it for the program.
        let _ = std::fs::remove_file(path);
        return Err(NotBound::NoNamespace { program: program.into(), cause });
    }
    let name = program.display();
    if left > 0 {
        setup.warnings.push(format!("--bind leaves {left} failed lookups of {name}: {why}"));
    }
    if keeps_its_path {
        setup.cover.push((real, path));
    } else {
        setup.replace.push((program.to_owned(), path));
    }
    Ok(())
}

/// Where in a workload's folder the copy is, if there is one, that is mounted over a program.
pub(crate) fn cover_of(program: &Path, folder: &Path) -> PathBuf {
    folder.join(COVERS_FOLDER).join(program.strip_prefix("/").unwrap_or(program))
}

/// Tells the observers in `folder` that their workload runs the copies that [`bind_workload`] made
/// in `binding_folder`.
pub fn share_bound_copies(binding_folder: &Path, folder: &Path) -> std::io::Result<()> {
    std::os::unix::fs::symlink(binding_folder.join(COVERS_FOLDER), folder.join(COVERS_FOLDER))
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
