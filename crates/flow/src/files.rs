//! Finding, copying and placing files.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use regatta_host::whole_file::{folder_of, move_into_place};
use regatta_swift::{Glob, TEMPORARY_FOLDER};

/// How the hidden directories and half-copied files of runs begin. No mapper lists them.
pub(crate) const PRIVATE: &str = ".regatta-";

/// The folder where the directories of failed tasks are kept, within the one where the flow runs.
pub(crate) const FAILED_FOLDER: &str = "_failed";

/// The most bytes from the end of a log that an error shows.
const TAIL_BYTES: u64 = 2000;
/// The most lines from the end of a log that an error shows.
const TAIL_LINES: usize = 12;

/// Whether `path` is something that running a flow or a script leaves beside the user's files.
pub(crate) fn is_by_product(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with(PRIVATE) || [TEMPORARY_FOLDER, FAILED_FOLDER, "__pycache__"].contains(&&*name)
}

/// The names of the files under `base` that match, sorted. One that is not UTF-8 is an error, since
/// no script could hold it.
pub(crate) fn list(base: &Path, glob: &Glob) -> io::Result<Vec<String>> {
    let root = base.join(&glob.directory);
    let mut names = Vec::new();
    let mut pending = vec![(PathBuf::new(), 0)];
    while let Some((folder, depth)) = pending.pop() {
        for entry in fs::read_dir(root.join(&folder))? {
            let entry = entry?;
            let relative = folder.join(entry.file_name());
            let kind = entry.file_type()?;
            if kind.is_dir() || (kind.is_symlink() && entry.path().is_dir()) {
                // `**` does not follow links, which could lead in a circle.
                let may_enter = kind.is_dir() || !glob.pattern.contains("**");
                if depth < glob.depth() && may_enter && !is_by_product(&relative) {
                    pending.push((relative, depth + 1));
                }
            } else if glob.matches(&relative.to_string_lossy()) {
                let Some(name) = relative.to_str() else {
                    let message = format!("the name {relative:?} is not UTF-8; rename the file");
                    return Err(io::Error::new(ErrorKind::InvalidFilename, message));
                };
                if !entry.file_name().to_string_lossy().starts_with(PRIVATE) {
                    names.push(glob.name_of(name));
                }
            }
        }
    }
    names.sort_unstable();
    Ok(names)
}

/// The paths, within `root`, of all that lies below it but folders. Links are not followed.
pub(crate) fn files_below(root: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    let mut pending = vec![PathBuf::new()];
    while let Some(folder) = pending.pop() {
        for entry in fs::read_dir(root.join(&folder))? {
            let entry = entry?;
            let list = if entry.file_type()?.is_dir() { &mut pending } else { &mut files };
            list.push(folder.join(entry.file_name()));
        }
    }
    files.sort_unstable();
    Ok(files)
}

/// Removes a file, or a folder with all that it holds.
pub(crate) fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path).or_else(|_| fs::remove_dir_all(path)) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            unlock_folders(path)?;
            fs::remove_dir_all(path)
        }
        result => result,
    }
}

/// Lets their owner empty `root` and the folders below it, which an app may have made read-only.
fn unlock_folders(root: &Path) -> io::Result<()> {
    let mut pending = vec![root.to_owned()];
    while let Some(path) = pending.pop() {
        if path.symlink_metadata()?.is_dir() {
            fs::set_permissions(&path, fs::Permissions::from_mode(0o700))?;
            pending.extend(fs::read_dir(&path)?.flatten().map(|entry| entry.path()));
        }
    }
    Ok(())
}

/// A file's contents, unless there are more than `limit` bytes of them.
pub(crate) fn read_at_most(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let too_large = || {
        let message = format!("it is larger than {} MiB, which is the limit", limit >> 20);
        io::Error::new(ErrorKind::FileTooLarge, message)
    };
    let file = File::open(path)?;
    let length = file.metadata()?.len();
    if length > limit {
        return Err(too_large());
    }
    let mut bytes = Vec::with_capacity(length as usize + 1);
    file.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit { Err(too_large()) } else { Ok(bytes) }
}

/// The last `limit` bytes of a file.
pub(crate) fn last_bytes(file: &File, limit: u64) -> io::Result<Vec<u8>> {
    let length = file.metadata()?.len();
    let mut bytes = vec![0; length.min(limit) as usize];
    file.read_exact_at(&mut bytes, length.saturating_sub(limit))?;
    Ok(bytes)
}

/// The last few lines of a log.
pub(crate) fn tail(file: &File) -> io::Result<String> {
    let bytes = last_bytes(file, TAIL_BYTES)?;
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<&str> = text.trim_end().lines().collect();
    Ok(lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n"))
}

/// Runs `create`, and again after making the directories above `path` if they were missing.
pub(crate) fn with_parents<T>(
    path: &Path,
    create: impl Fn(&Path) -> io::Result<T>,
) -> io::Result<T> {
    match (create(path), path.parent()) {
        (Err(error), Some(parent)) if error.kind() == ErrorKind::NotFound => {
            fs::create_dir_all(parent).and_then(|()| create(path))
        }
        (result, _) => result,
    }
}

/// Copies a file or a directory tree. Links within a tree stay links.
pub(crate) fn copy(from: &Path, to: &Path) -> io::Result<()> {
    if !fs::metadata(from)?.is_dir() {
        return with_parents(to, |to| fs::copy(from, to)).map(drop);
    }
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let target = to.join(entry.file_name());
        if entry.file_type()?.is_symlink() {
            symlink(fs::read_link(entry.path())?, target)?;
        } else {
            copy(&entry.path(), &target)?;
        }
    }
    Ok(())
}

/// Adds a finished output to a device or pipe, which must never be replaced.
pub(crate) fn append_to_device(from: &Path, device: &Path) -> io::Result<()> {
    io::copy(&mut File::open(from)?, &mut File::options().append(true).open(device)?).map(drop)
}

/// What may already have the name that an output is given.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Replacing {
    /// At most a file, which a rename replaces.
    File,
    /// Anything, such as a folder. It is removed with all that it holds.
    Anything,
}

/// Moves a finished output to its name in one step, so that nobody sees a part of it.
pub(crate) fn place(from: &Path, to: &Path, replacing: Replacing) -> io::Result<()> {
    let beside = || tempfile::Builder::new().prefix(PRIVATE).tempdir_in(folder_of(to));
    let replace = |from: &Path| {
        let move_new = || with_parents(to, |to| move_into_place(from, to));
        if replacing == Replacing::File {
            return move_new();
        }
        let aside = beside()?;
        let old = aside.path().join("old");
        move_into_place(to, &old)?;
        move_new().inspect_err(|_| drop(move_into_place(&old, to)))?;
        // The output is in place, whatever becomes of the old one.
        let _ = remove(&old);
        Ok(())
    };
    match replace(from) {
        Err(error) if error.kind() == ErrorKind::CrossesDevices => {
            fs::create_dir_all(folder_of(to))?;
            let draft = beside()?;
            let new = draft.path().join("new");
            copy(from, &new)?;
            replace(&new)
        }
        result => result,
    }
}
