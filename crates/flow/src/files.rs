//! Finding, copying and placing files.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{FileExt, symlink};
use std::path::{Component, Path, PathBuf};

use regatta_swift::Glob;
use rustc_hash::FxHashMap;

/// How the hidden directories and half-copied files of runs begin. No mapper lists them.
pub(crate) const PRIVATE: &str = ".regatta-";

const TAIL_BYTES: u64 = 2000;
const TAIL_LINES: usize = 12;

/// The names of the files under `base` that match, sorted.
pub(crate) fn list(base: &Path, glob: &Glob) -> io::Result<Vec<String>> {
    let (root, mut names) = (base.join(&glob.directory), Vec::new());
    let mut pending = vec![(String::new(), 0)];
    while let Some((prefix, depth)) = pending.pop() {
        for entry in fs::read_dir(root.join(&prefix))? {
            let entry = entry?;
            let Some(name) =
                entry.file_name().into_string().ok().filter(|name| !name.starts_with(PRIVATE))
            else {
                continue;
            };
            let (relative, kind) = (format!("{prefix}{name}"), entry.file_type()?);
            if !(kind.is_dir() || kind.is_symlink() && entry.path().is_dir()) {
                names.extend(glob.matches(&relative).then(|| glob.name_of(&relative)));
            } else if depth < glob.depth() && (kind.is_dir() || !glob.pattern.contains("**")) {
                // `**` does not follow links, which could lead in a circle.
                pending.push((relative + "/", depth + 1));
            }
        }
    }
    names.sort_unstable();
    Ok(names)
}

/// A file's contents, unless there are more than `limit` bytes of them.
pub(crate) fn read_at_most(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        return Err(io::Error::other(format!("it is larger than {} MiB", limit >> 20)));
    }
    Ok(bytes)
}

/// The last few lines of a log.
pub(crate) fn tail(file: &File) -> io::Result<String> {
    let length = file.metadata()?.len();
    let mut bytes = vec![0; length.min(TAIL_BYTES) as usize];
    file.read_exact_at(&mut bytes, length.saturating_sub(TAIL_BYTES))?;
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
    fs::read_dir(from)?.try_for_each(|entry| {
        let entry = entry?;
        let target = to.join(entry.file_name());
        if entry.file_type()?.is_symlink() {
            symlink(fs::read_link(entry.path())?, target)
        } else {
            copy(&entry.path(), &target)
        }
    })
}

/// Moves a finished output to its name in one step, so that nobody sees a part of it.
pub(crate) fn place(from: &Path, to: &Path) -> io::Result<()> {
    let existing = fs::metadata(to).ok();
    if existing.as_ref().is_some_and(|it| !it.is_file() && !it.is_dir())
        || to.parent() == Some(Path::new("/dev"))
    {
        // A device or pipe is written to, never replaced.
        return io::copy(&mut File::open(from)?, &mut File::options().append(true).open(to)?)
            .map(drop);
    }
    let beside = || {
        tempfile::Builder::new().prefix(PRIVATE).tempdir_in(to.parent().unwrap_or(Path::new(".")))
    };
    let replace = |from: &Path| {
        if existing.as_ref().is_some_and(fs::Metadata::is_dir) && from.is_dir() {
            fs::rename(to, beside()?.path().join("old"))?;
        }
        with_parents(to, |to| fs::rename(from, to))
    };
    match replace(from) {
        Err(error) if error.kind() == ErrorKind::CrossesDevices => {
            let draft = beside()?;
            copy(from, &draft.path().join("new"))?;
            replace(&draft.path().join("new"))
        }
        result => result,
    }
}

/// Turns mapped names into the absolute paths that provenance is kept under.
#[derive(Default)]
pub(crate) struct Resolver {
    directories: FxHashMap<PathBuf, PathBuf>,
}

impl Resolver {
    /// Links are followed in the directories, which must exist, but not in the last step.
    pub(crate) fn absolute(&mut self, path: &Path) -> PathBuf {
        let (Some(parent), Some(Component::Normal(name))) =
            (path.parent(), path.components().next_back())
        else {
            return fs::canonicalize(path).unwrap_or_else(|_| path.into());
        };
        if !self.directories.contains_key(parent) {
            let real =
                fs::canonicalize(Path::new(".").join(parent)).unwrap_or_else(|_| parent.into());
            self.directories.insert(parent.into(), real);
        }
        self.directories[parent].join(name)
    }
}
