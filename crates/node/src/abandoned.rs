//! Finds the folders that runs left on this node when all their processes were killed at once, as
//! at a batch job's time limit.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The file that a folder's processes keep locked. It holds their host's name, since a lock on a
/// shared file system may not be seen from other hosts.
const LOCK_FILE: &str = "in-use";

/// Marks a folder as in use until this process, and every copy forked from it, has ended.
pub(crate) fn hold(folder: &Path) -> io::Result<File> {
    let mut file = File::create_new(folder.join(LOCK_FILE))?;
    file.try_lock()?;
    file.write_all(regatta_host::name().as_bytes())?;
    Ok(file)
}

/// This user's folders in `parent`, with names that begin with `prefix`, that nothing holds any more.
pub(crate) fn find(parent: &Path, prefix: &str) -> Vec<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let is_ours = |entry: &fs::DirEntry| {
        entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes())
            && entry.metadata().is_ok_and(|found| found.is_dir() && found.uid() == user)
    };
    let entries = fs::read_dir(parent).into_iter().flatten().flatten().filter(is_ours);
    entries
        .map(|entry| entry.path())
        .filter(|folder| is_abandoned(folder).unwrap_or(false))
        .collect()
}

fn is_abandoned(folder: &Path) -> io::Result<bool> {
    let mut file = File::open(folder.join(LOCK_FILE))?;
    let mut host = String::new();
    file.read_to_string(&mut host)?;
    Ok(host == regatta_host::name() && file.try_lock_shared().is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_folder_that_this_host_held_and_let_go_is_abandoned() {
        let parent = tempfile::tempdir().unwrap();
        let [live, dead, foreign, _users] = ["run-a", "run-b", "run-c", "run-d"].map(|name| {
            fs::create_dir(parent.path().join(name)).unwrap();
            parent.path().join(name)
        });
        let _lock = hold(&live).unwrap();
        hold(&dead).unwrap().unlock().unwrap();
        fs::write(foreign.join(LOCK_FILE), "another-host").unwrap();
        assert_eq!(find(parent.path(), "run-"), [dead]);
    }
}
