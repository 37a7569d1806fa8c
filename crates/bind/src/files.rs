//! The file system as the loader model sees it. Each path is looked at once.

use std::ffi::OsString;
use std::hash::Hash;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};

use rustc_hash::FxHashMap;

use crate::atomic::{FileId, Opened};
use crate::elf::format::Arch;
use crate::elf::identify;
use crate::error::Cause;
use crate::object::Object;
use crate::system::Loader;

/// The result of opening a path as a library.
#[derive(Clone, Debug)]
pub(crate) enum Probe {
    /// The open fails.
    Absent(ErrorKind),
    /// It opens, but cannot be loaded.
    Unusable {
        arch: Option<Arch>,
        why: Arc<str>,
    },
    Found(Arc<Object>),
}

/// A map that computes each value on first use.
pub(crate) struct Memo<K, V>(RwLock<FxHashMap<K, V>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(RwLock::default())
    }
}

impl<K: Hash + Eq, V: Clone> Memo<K, V> {
    pub(crate) fn get<Q>(&self, key: &Q, compute: impl FnOnce() -> V) -> V
    where
        K: std::borrow::Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        if let Some(value) = self.0.read().unwrap_or_else(PoisonError::into_inner).get(key) {
            return value.clone();
        }
        let value = compute();
        let mut map = self.0.write().unwrap_or_else(PoisonError::into_inner);
        map.entry(key.to_owned()).or_insert(value).clone()
    }
}

/// An entry of a folder.
#[derive(Debug)]
pub(crate) struct Listed {
    pub(crate) name: OsString,
    pub(crate) is_link: bool,
}

/// What has been seen on disk so far. Shared by the threads of one command.
#[derive(Default)]
pub(crate) struct Disk {
    probes: Memo<OsString, Probe>,
    folders: Memo<OsString, bool>,
    real_folders: Memo<OsString, Option<PathBuf>>,
    listings: Memo<OsString, Option<Arc<[Listed]>>>,
    /// The names of libraries that each file has among its constants.
    pub(crate) library_names: Memo<OsString, Arc<[OsString]>>,
    pub(crate) loaders: Memo<(PathBuf, Arch), Arc<Loader>>,
}

impl Disk {
    pub(crate) fn is_folder(&self, path: &Path) -> bool {
        self.folders.get(path.as_os_str(), || path.is_dir())
    }

    /// A folder's path without links. The folder may be missing as long as its parent is not.
    pub(crate) fn real_folder(&self, path: &Path) -> Option<PathBuf> {
        self.real_folders.get(path.as_os_str(), || {
            let by_parent = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
            path.canonicalize().ok().or_else(by_parent)
        })
    }

    /// The entries of a folder, or `None` if it cannot be listed.
    pub(crate) fn list(&self, folder: &Path) -> Option<Arc<[Listed]>> {
        self.listings.get(folder.as_os_str(), || {
            let listed = |entry: std::io::Result<std::fs::DirEntry>| {
                let entry = entry.ok()?;
                Some(Listed {
                    name: entry.file_name(),
                    is_link: entry.file_type().ok()?.is_symlink(),
                })
            };
            folder.read_dir().ok()?.map(listed).collect()
        })
    }

    pub(crate) fn probe(&self, path: &Path) -> Probe {
        self.probes.get(path.as_os_str(), || match Opened::new(path) {
            Err(Cause::Io(error)) => Probe::Absent(error.kind()),
            Err(cause) => Probe::Unusable { arch: None, why: cause.to_string().into() },
            Ok(opened) => match Object::read(&opened) {
                Ok(object) => Probe::Found(Arc::new(object)),
                Err(cause) => Probe::Unusable {
                    arch: identify(&opened.image()).ok().map(|(arch, _)| arch),
                    why: cause.to_string().into(),
                },
            },
        })
    }
}

/// The disk, with some files seen as they once were or as they are about to be.
pub(crate) struct View<'a> {
    pub(crate) disk: &'a Disk,
    pub(crate) overlay: FxHashMap<FileId, Arc<Object>>,
}

impl<'a> View<'a> {
    pub(crate) fn of(disk: &'a Disk) -> Self {
        Self { disk, overlay: FxHashMap::default() }
    }

    pub(crate) fn probe(&self, path: &Path) -> Probe {
        match self.disk.probe(path) {
            Probe::Found(object) => {
                Probe::Found(self.overlay.get(&object.id).cloned().unwrap_or(object))
            }
            other => other,
        }
    }
}
