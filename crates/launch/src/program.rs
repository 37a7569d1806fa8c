//! Finds the program that a rank executes.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use regatta_host::is_runnable;

/// Why a rank's program cannot be executed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum NoProgram {
    #[error("{}: no such program", .0.display())]
    Absent(PathBuf),
    #[error("{} is not executable", .0.display())]
    NotExecutable(PathBuf),
}

impl NoProgram {
    /// The exit status that a shell would give.
    pub(crate) fn status(&self) -> i32 {
        match self {
            Self::Absent(_) => 127,
            Self::NotExecutable(_) => 126,
        }
    }
}

/// The file that a rank started in `cwd` on this node would execute.
pub fn find_program(name: &OsStr, cwd: &Path) -> Option<PathBuf> {
    locate(name, cwd, std::env::var_os("PATH").as_deref()).ok()
}

/// Looks along `search_path` and then, like mpirun, in the working directory.
pub(crate) fn locate(
    name: &OsStr,
    cwd: &Path,
    search_path: Option<&OsStr>,
) -> Result<PathBuf, NoProgram> {
    let path = regatta_host::find_program(name, search_path, cwd).unwrap_or_else(|| cwd.join(name));
    let is_path = name.as_bytes().contains(&b'/');
    if is_runnable(&path) {
        Ok(path.components().collect())
    } else if path.is_file() || (is_path && path.exists()) {
        Err(NoProgram::NotExecutable(path))
    } else {
        Err(NoProgram::Absent(name.into()))
    }
}
