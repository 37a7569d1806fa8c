//! Finding programs, and places from which they can run.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, StatVfsMountFlags};

/// Where programs are looked for when `PATH` is not set.
const DEFAULT_PATH: &str = "/usr/bin:/bin";

/// Whether `path` is a file that this user may execute.
pub fn is_runnable(path: &Path) -> bool {
    path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok()
}

/// Finds a program as a shell whose working directory is `directory` would.
///
/// A name with a slash is a path, which need only exist, so that starting it can say what is wrong
/// with it. Any other name is looked for in the folders of `search_path`, the value of `PATH`.
pub fn find_program(
    program: impl AsRef<OsStr>,
    search_path: Option<&OsStr>,
    directory: &Path,
) -> Option<PathBuf> {
    let program = program.as_ref();
    if program.as_bytes().contains(&b'/') {
        return Some(directory.join(program)).filter(|path| path.exists());
    }
    let search_path = search_path.unwrap_or(OsStr::new(DEFAULT_PATH));
    std::env::split_paths(search_path)
        .map(|folder| directory.join(folder).join(program))
        .find(|path| is_runnable(path))
}

/// The path that a rank started in `directory` would execute, which need not exist. As for mpirun,
/// a name that is not on `search_path` means a file in that directory.
pub fn path_to_execute(name: &OsStr, search_path: Option<&OsStr>, directory: &Path) -> PathBuf {
    if name.as_bytes().contains(&b'/') {
        return directory.join(name);
    }
    find_program(name, search_path, directory).unwrap_or_else(|| directory.join(name))
}

/// Whether programs and libraries in `folder` can run. On a file system that is mounted `noexec`
/// they cannot.
pub fn allows_execution(folder: &Path) -> io::Result<bool> {
    let mount = rustix::fs::statvfs(folder)?;
    Ok(!mount.f_flag.contains(StatVfsMountFlags::NOEXEC))
}

#[cfg(test)]
mod tests {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn the_first_runnable_file_on_the_path_is_found() {
        let root = tempfile::tempdir().unwrap();
        for (folder, mode) in [("data", 0o644), ("bin", 0o755), ("later", 0o755)] {
            let file = root.path().join(folder).join("tool");
            fs::create_dir(root.path().join(folder)).unwrap();
            fs::write(&file, "").unwrap();
            fs::set_permissions(&file, Permissions::from_mode(mode)).unwrap();
        }
        let find = |name| find_program(name, Some(OsStr::new("data:bin:later")), root.path());
        assert_eq!(find("tool"), Some(root.path().join("bin/tool")));
        assert_eq!(find("data/tool"), Some(root.path().join("data/tool")));
        assert_eq!(find("other"), None);
        assert_eq!(find("bin/other"), None);
    }
}
