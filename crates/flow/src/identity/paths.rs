//! What a path really names, however it is spelt.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::{fmt, fs};

use regatta_swift::Digest;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// Stands for one real path. Within the flow's folder it depends only on the part below that
/// folder, so a restart log also serves a copy of the folder.
///
/// It is packed so that a table of millions, each with a byte beside it, is not half padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C, packed)]
pub(crate) struct PathId(pub(crate) u64);

impl PathId {
    /// `folder` is the real path of the folder where the flow runs.
    pub(crate) fn new(folder: &Path, real: &Path) -> Self {
        Self(Digest::default().bytes(below(folder, real)).short())
    }
}

impl fmt::LowerHex for PathId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(number) = *self;
        number.fmt(out)
    }
}

/// The part of `real` below `folder`, or all of it if it lies elsewhere.
fn below<'a>(folder: &Path, real: &'a Path) -> &'a [u8] {
    strip_folder(folder, real).unwrap_or(real.as_os_str().as_bytes())
}

/// Whether a real path is `folder`, or lies below it. Real paths have only one spelling, so this is
/// `Path::starts_with` without the cost of parsing them.
pub(crate) fn is_within(real: &Path, folder: &Path) -> bool {
    folder.as_os_str() == "/" || strip_folder(folder, real).is_some()
}

/// What follows `folder` and a slash in `real`. That is empty if both are the same.
fn strip_folder<'a>(folder: &Path, real: &'a Path) -> Option<&'a [u8]> {
    match real.as_os_str().as_bytes().strip_prefix(folder.as_os_str().as_bytes())? {
        [] => Some(&[]),
        [b'/', rest @ ..] => Some(rest),
        _ => None,
    }
}

/// Identifies a file under all of its names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Inode {
    device: u64,
    number: u64,
}

impl Inode {
    pub(crate) fn of(file: &fs::Metadata) -> Self {
        Self { device: file.dev(), number: file.ino() }
    }
}

/// An absolute path with no `..` and no link among its folders. Its last step may be a link.
#[derive(Clone, Debug)]
pub(crate) struct RealPath {
    pub(crate) path: PathBuf,
    pub(crate) id: PathId,
}

impl RealPath {
    /// Whether it is a device such as `/dev/stdout`, which is written to and never replaced.
    pub(crate) fn is_device(&self) -> bool {
        let in_dev = self.path.as_os_str().as_bytes().strip_prefix(b"/dev/");
        in_dev.is_some_and(|name| !name.contains(&b'/')) || is_within(&self.path, "/proc".as_ref())
    }
}

/// Turns names into real paths, and remembers the folders that it has looked up.
pub(crate) struct Resolver {
    /// The real path of the folder where the flow runs.
    folder: PathBuf,
    /// The real path of each folder, by the way that it was spelt.
    real_folders: FxHashMap<OsString, PathBuf>,
}

impl Resolver {
    pub(crate) fn new(folder: PathBuf) -> Self {
        Self { folder, real_folders: FxHashMap::default() }
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    /// The real path of `name`. Neither it nor its folders need exist.
    pub(crate) fn resolve(&mut self, name: &Path) -> RealPath {
        let mut steps = name.components();
        let Some(Component::Normal(last)) = steps.next_back() else {
            return self.identify(self.follow_links(name));
        };
        let parent = steps.as_path();
        if !self.real_folders.contains_key(parent.as_os_str()) {
            self.real_folders.insert(parent.into(), self.follow_links(parent));
        }
        let folder = &self.real_folders[parent.as_os_str()];
        let mut path = PathBuf::with_capacity(folder.as_os_str().len() + 1 + last.len());
        path.push(folder);
        path.push(last);
        self.identify(path)
    }

    /// What `real` finally leads to, if it is a link.
    pub(crate) fn link_target(&self, real: &RealPath) -> Option<RealPath> {
        if !real.path.is_symlink() {
            return None;
        }
        Some(self.identify(fs::canonicalize(&real.path).ok()?))
    }

    /// The ids of the folders that hold `real`, from the nearest up to the flow's own.
    pub(crate) fn folders_above(&self, real: &RealPath) -> SmallVec<[PathId; 8]> {
        let mut ids = SmallVec::new();
        for folder in real.path.ancestors().skip(1) {
            ids.push(PathId::new(&self.folder, folder));
            if folder.as_os_str() == self.folder.as_os_str() {
                break;
            }
        }
        ids
    }

    /// A real path as messages show it: relative to the flow's folder if it lies within.
    pub(crate) fn shown(&self, real: &Path) -> String {
        String::from_utf8_lossy(below(&self.folder, real)).into_owned()
    }

    pub(crate) fn identify(&self, path: PathBuf) -> RealPath {
        RealPath { id: PathId::new(&self.folder, &path), path }
    }

    fn follow_links(&self, name: &Path) -> PathBuf {
        let mut path = self.folder.clone();
        for step in name.components() {
            match step {
                Component::CurDir => {}
                Component::ParentDir => drop(path.pop()),
                other => {
                    path.push(other);
                    if path.is_symlink() {
                        path = fs::canonicalize(&path).unwrap_or(path);
                    }
                }
            }
        }
        path
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_real_path_is_within_the_folders_that_it_starts_with() {
        let paths = ["/", "/a", "/a/b", "/a/b/c", "/ab", "/a/bc", "/b"].map(Path::new);
        for real in paths {
            for folder in paths {
                assert_eq!(
                    is_within(real, folder),
                    real.starts_with(folder),
                    "{real:?} {folder:?}"
                );
            }
        }
    }

    #[test]
    fn devices_lie_right_in_dev_or_anywhere_in_proc() {
        let resolver = Resolver::new("/flow".into());
        let is_device = |path: &str| resolver.identify(path.into()).is_device();
        assert!(["/dev/null", "/proc/7/fd/1"].into_iter().all(is_device));
        assert!(!["/dev", "/dev/shm/out", "/device/a", "/process"].into_iter().any(is_device));
    }
}
