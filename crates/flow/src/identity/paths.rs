//! What a path really names, however it is spelt.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use regatta_swift::Digest;
use rustc_hash::FxHashMap;

/// Stands for one real path. Within the flow's folder it depends only on the part below that
/// folder, so a restart log also serves a copy of the folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PathId(pub(crate) u64);

impl PathId {
    /// `folder` is the real path of the folder where the flow runs.
    pub(crate) fn new(folder: &Path, real: &Path) -> Self {
        Self(Digest::default().bytes(below(folder, real)).short())
    }
}

/// The part of `real` below `folder`, or all of it if it lies elsewhere.
fn below<'a>(folder: &Path, real: &'a Path) -> &'a [u8] {
    let whole = real.as_os_str().as_bytes();
    match whole.strip_prefix(folder.as_os_str().as_bytes()) {
        Some([]) => &[],
        Some([b'/', rest @ ..]) => rest,
        _ => whole,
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
        self.path.parent() == Some(Path::new("/dev")) || self.path.starts_with("/proc")
    }
}

/// Turns names into real paths, and remembers the folders that it has looked up.
pub(crate) struct Resolver {
    /// The real path of the folder where the flow runs.
    folder: PathBuf,
    real_folders: FxHashMap<PathBuf, PathBuf>,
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
        let path = match (name.parent(), name.components().next_back()) {
            (Some(parent), Some(Component::Normal(last))) => {
                if !self.real_folders.contains_key(parent) {
                    self.real_folders.insert(parent.into(), self.follow_links(parent));
                }
                self.real_folders[parent].join(last)
            }
            _ => self.follow_links(name),
        };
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
    pub(crate) fn folders_above(&self, real: &RealPath) -> Vec<PathId> {
        let mut ids = Vec::new();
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
