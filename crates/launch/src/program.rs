//! Finds the program that a rank executes.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use regatta_host::is_runnable;
use serde::{Deserialize, Serialize};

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

/// Where the console has found a program. Nodes that serve the program need not look for it, which
/// would cost the shared file system requests from each of them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LocatedProgram {
    name: OsString,
    cwd: OsString,
    search_path: Option<OsString>,
    path: OsString,
}

impl LocatedProgram {
    /// Looks on this node for a program that starts in `cwd` with these variables.
    pub fn find(name: &OsStr, cwd: &Path, env: &[(OsString, OsString)]) -> Option<Self> {
        let variable = env.iter().rfind(|(name, _)| name == "PATH");
        let search_path = variable.map(|(_, value)| value.clone());
        let path = locate(name, cwd, search_path.as_deref()).ok()?;
        Some(Self { name: name.into(), cwd: cwd.into(), search_path, path: path.into() })
    }

    /// The file that was found.
    pub fn path(&self) -> &Path {
        self.path.as_ref()
    }

    /// Whether it is the result of this very search.
    pub(crate) fn answers(&self, name: &OsStr, cwd: &Path, search_path: Option<&OsStr>) -> bool {
        let is_path = name.as_bytes().contains(&b'/');
        self.name == name
            && self.cwd == cwd
            && (is_path || self.search_path.as_deref() == search_path)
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
    let path = regatta_host::path_to_execute(name, search_path, cwd);
    let is_path = name.as_bytes().contains(&b'/');
    if is_runnable(&path) {
        Ok(path.components().collect())
    } else if path.is_file() || (is_path && path.exists()) {
        Err(NoProgram::NotExecutable(path))
    } else {
        Err(NoProgram::Absent(name.into()))
    }
}
