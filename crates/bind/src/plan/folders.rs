//! What binding does to a search path, which `dlopen` and plugins go on using.
//!
//! A folder is spent once every library in it is loaded with the file that lists it: glibc answers
//! a later request for such a library by its soname, without a search.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashSet;

use super::dlopen;
use crate::atomic::{FileId, folder_of};
use crate::files::{Disk, Listed, Probe};
use crate::loader::{Load, Node, Reason, ancestry, has_origin};
use crate::object::Object;
use crate::system::is_for_a_processor;

/// The libraries that are sure to be loaded with a file and to answer to their names.
pub(super) struct Loaded<'a> {
    disk: &'a Disk,
    ids: FxHashSet<FileId>,
    /// The folders above those that hold the file and its libraries.
    prefixes: FxHashSet<&'a Path>,
    /// The file and its libraries.
    paths: Vec<&'a Path>,
    /// Whether the file is a program that calls `dlopen`. An interpreter does so with any name.
    opens_any_name: bool,
}

impl<'a> Loaded<'a> {
    pub(super) fn new(disk: &'a Disk, nodes: impl Iterator<Item = &'a Node>) -> Self {
        let mut loaded = Self {
            disk,
            ids: FxHashSet::default(),
            prefixes: FxHashSet::default(),
            paths: Vec::new(),
            opens_any_name: false,
        };
        for node in nodes {
            loaded.paths.extend(node.path.as_deref());
            if node.object.as_ref().is_some_and(|object| object.is_program) {
                loaded.opens_any_name |= node.path.as_deref().is_some_and(dlopen::is_called_by);
            }
            loaded.ids.extend(node.id().filter(|_| node.soname().is_some()));
            loaded.prefixes.extend(node.path.as_ref().and_then(|path| path.ancestors().nth(2)));
        }
        loaded
    }

    pub(super) fn holds(&self, node: &Node) -> bool {
        node.id().is_some_and(|id| self.ids.contains(&id))
    }

    /// Whether no search of `folder` could add anything to the process.
    pub(super) fn has_spent(&self, folder: &Path) -> bool {
        let Some(listing) = self.disk.list(folder) else {
            // Package managers list both `lib` and `lib64` of a prefix. Any other missing folder
            // may exist on another node.
            return (folder.ends_with("lib") || folder.ends_with("lib64"))
                && self.prefixes.contains(folder_of(folder))
                && fs::symlink_metadata(folder).is_err();
        };
        let mut libraries = 0;
        for entry in listing.iter() {
            match self.disk.probe(&folder.join(&entry.name)) {
                Probe::Found(object) if self.covers(&object, entry) => libraries += 1,
                Probe::Found(_) | Probe::Absent(_) => return false,
                Probe::Unusable { .. } if is_for_a_processor(&entry.name) => return false,
                Probe::Unusable { .. } => {}
            }
        }
        // A folder with no library yet is waiting for plugins.
        libraries > 0
    }

    /// `libz.so.1` is covered by its soname, and `libz.so.1.2.13` unless something may open it by
    /// that name. Programs often open `libz.so`.
    fn covers(&self, object: &Object, entry: &Listed) -> bool {
        // A library that `--soname` has named by its path answers to no plain name.
        let soname = object.names.soname.as_ref().filter(|name| !name.as_bytes().contains(&b'/'));
        soname.filter(|_| self.ids.contains(&object.id)).is_some_and(|soname| {
            *soname == entry.name
                || (!entry.is_link
                    && !soname.as_bytes().starts_with(entry.name.as_bytes())
                    && !self.may_open(&entry.name))
        })
    }

    fn may_open(&self, name: &OsStr) -> bool {
        // Linkers let one string be the tail of another.
        let is_named = |text: &OsString| text.as_bytes().ends_with(name.as_bytes());
        self.opens_any_name
            || self.paths.iter().any(|path| dlopen::names_in(self.disk, path).iter().any(is_named))
    }
}

/// Splits the root's search path into the entries to keep and those to drop. Only a folder inside
/// `stores`, or one that was dropped `earlier`, is ever dropped.
pub(super) fn prune(
    load: &Load,
    list: &OsStr,
    loaded: &Loaded<'_>,
    stores: &[PathBuf],
    earlier: &[OsString],
) -> (Vec<OsString>, Vec<OsString>) {
    let origin = folder_of(Path::new(&load.nodes[0].name));
    // A library's own needs are not lifted, so those of its needs may still rely on its RPATH.
    let is_program = load.nodes[0].object.as_ref().is_some_and(|object| object.is_program);
    let inherited = |node: &&Node| node.reason == Reason::Rpath(0) && node.parent != 0;
    let relied_on: Vec<&Path> = (load.nodes.iter().filter(inherited).filter(|_| !is_program))
        .filter_map(|node| node.path.as_deref())
        .collect();
    let entries = list.as_bytes().split(|byte| *byte == b':');
    entries.map(|entry| OsStr::from_bytes(entry).to_owned()).partition(|entry| {
        let folder = PathBuf::from(load.loader.expand(entry, origin).unwrap_or_default());
        let in_store = || {
            let real = loaded.disk.real_folder(&folder);
            real.is_some_and(|real| stores.iter().any(|store| real.starts_with(store)))
        };
        let per_node = entry.to_string_lossy().contains("PLATFORM") || !folder.is_absolute();
        per_node
            || has_origin(entry)
            || !(earlier.contains(entry) || (!stores.is_empty() && in_store()))
            || relied_on.iter().any(|path| path.starts_with(&folder))
            || !loaded.has_spent(&folder)
    })
}

/// The folders that a library would stop inheriting if the program loaded it directly, and that
/// it may have a use for. `searches` says that it needs a library which is not pinned.
pub(super) fn lost_by_lifting(
    load: &Load,
    index: usize,
    searches: bool,
    loaded: &Loaded<'_>,
) -> Vec<OsString> {
    let root = &load.nodes[0];
    let node = &load.nodes[index];
    if node.has_runpath() {
        return Vec::new();
    }
    let between = ancestry(&load.nodes, node.parent).filter(|owner| *owner != 0);
    let mut lost: Vec<OsString> = (between.map(|owner| &load.nodes[owner]))
        .filter(|owner| !owner.has_runpath())
        .flat_map(|owner| &owner.folders)
        .filter(|folder| root.has_runpath() || !root.folders.contains(folder))
        .filter(|folder| !node.folders.contains(folder) && !loaded.has_spent(Path::new(folder)))
        .cloned()
        .collect();
    if !lost.is_empty() && !searches && !node.path.as_deref().is_some_and(dlopen::is_called_by) {
        lost.clear();
    }
    lost
}
