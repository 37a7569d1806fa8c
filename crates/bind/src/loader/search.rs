//! The search for one library, folder by folder, counting the opens that fail.

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::ops::ControlFlow::{self, Break, Continue};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::node::{Node, Reason, ancestry};
use crate::elf::format::Arch;
use crate::files::{Probe, View};
use crate::object::Object;
use crate::system::Loader;

/// Where a search ended.
pub(super) struct Hit {
    pub(super) path: PathBuf,
    /// The library, or why the loader gives up on this file.
    pub(super) object: Result<Arc<Object>, Arc<str>>,
    pub(super) reason: Reason,
    pub(super) cpu_specific: bool,
}

/// The state that a loader keeps between searches.
pub(super) struct Search<'a> {
    pub(super) view: &'a View<'a>,
    pub(super) loader: &'a Loader,
    pub(super) arch: Arch,
    pub(super) library_path: Vec<OsString>,
    /// For each folder, whether each subfolder exists. glibc tries a missing one only once.
    pub(super) known: FxHashMap<OsString, Vec<Option<bool>>>,
    pub(super) failed: usize,
    /// Files passed over because they are for another architecture.
    pub(super) skipped: Vec<PathBuf>,
}

impl Search<'_> {
    /// Looks for `name` on behalf of `nodes[from]`.
    pub(super) fn find(&mut self, nodes: &[Node], from: usize, name: &OsStr) -> Option<Hit> {
        if name.as_bytes().contains(&b'/') {
            self.open(name.into(), Reason::Path).ok()
        } else if self.loader.is_musl {
            self.musl(nodes, from, name).break_value().flatten()
        } else {
            self.glibc(nodes, from, name).break_value()
        }
    }

    pub(super) fn open(&mut self, path: PathBuf, reason: Reason) -> Result<Hit, ErrorKind> {
        let object = match self.view.probe(&path) {
            Probe::Absent(kind) => {
                self.failed += 1;
                return Err(kind);
            }
            Probe::Found(object) if object.arch == self.arch && object.is_program => {
                Err("a program, not a library".into())
            }
            Probe::Found(object) if object.arch == self.arch => Ok(object),
            Probe::Unusable { arch, why } if arch.is_none_or(|arch| arch == self.arch) => Err(why),
            // musl takes the first file that opens.
            _ if self.loader.is_musl => Err("built for another architecture".into()),
            _ => {
                self.skipped.push(path);
                return Err(ErrorKind::NotFound);
            }
        };
        Ok(Hit { path, object, reason, cpu_specific: false })
    }

    fn glibc(&mut self, nodes: &[Node], from: usize, name: &OsStr) -> ControlFlow<Hit> {
        let loader = self.loader;
        let requester = &nodes[from];
        if !requester.has_runpath() {
            for owner in ancestry(nodes, from).filter(|owner| !nodes[*owner].has_runpath()) {
                self.glibc_folders(&nodes[owner].folders, name, Reason::Rpath(owner))?;
            }
        }
        self.glibc_folders(&self.library_path.clone(), name, Reason::LibraryPath)?;
        if requester.has_runpath() {
            self.glibc_folders(&requester.folders, name, Reason::Runpath(from))?;
        }
        let no_defaults = requester.object.as_ref().is_some_and(|object| object.no_default_folders);
        if let Some((path, cpu_specific)) = loader.cache.find(name, self.arch, &loader.subfolders)
            && !(no_defaults && loader.default_folders.iter().any(|it| path.starts_with(it)))
            && let Ok(hit) = self.open(path.to_owned(), Reason::Cache)
        {
            return Break(Hit { cpu_specific, ..hit });
        }
        if no_defaults {
            return Continue(());
        }
        self.glibc_folders(&loader.default_folders, name, Reason::Default)
    }

    fn glibc_folders(
        &mut self,
        folders: &[OsString],
        name: &OsStr,
        why: Reason,
    ) -> ControlFlow<Hit> {
        let subfolders = &self.loader.subfolders;
        for folder in folders {
            // A relative folder may come to exist when the program changes directory.
            let assumed = (!folder.as_bytes().starts_with(b"/")).then_some(true);
            let (key, mut known) = (self.known.remove_entry(folder))
                .unwrap_or_else(|| (folder.clone(), vec![assumed; subfolders.len()]));
            let mut outcome = Err(ErrorKind::NotFound);
            for (subfolder, exists) in subfolders.iter().zip(&mut known) {
                if *exists == Some(false) {
                    continue;
                }
                let is_there = || self.view.disk.is_folder(&join(folder, subfolder, "".as_ref()));
                if !*exists.get_or_insert_with(is_there) {
                    self.failed += 1;
                    continue;
                }
                let hit = self.open(join(folder, subfolder, name), why);
                outcome = hit.map(|hit| Hit { cpu_specific: !subfolder.is_empty(), ..hit });
                if outcome.is_ok() {
                    break;
                }
            }
            self.known.insert(key, known);
            match outcome {
                Ok(hit) => return Break(hit),
                Err(ErrorKind::NotFound | ErrorKind::PermissionDenied) => {}
                // On any other error, such as a loop of links, glibc abandons this list.
                Err(_) => break,
            }
        }
        Continue(())
    }

    fn musl(&mut self, nodes: &[Node], from: usize, name: &OsStr) -> ControlFlow<Option<Hit>> {
        self.musl_folders(&self.library_path.clone(), name, Reason::LibraryPath)?;
        for owner in ancestry(nodes, from) {
            let why = if nodes[owner].has_runpath() { Reason::Runpath } else { Reason::Rpath };
            self.musl_folders(&nodes[owner].folders, name, why(owner))?;
        }
        self.musl_folders(&self.loader.default_folders, name, Reason::Default)
    }

    fn musl_folders(
        &mut self,
        folders: &[OsString],
        name: &OsStr,
        why: Reason,
    ) -> ControlFlow<Option<Hit>> {
        use ErrorKind::{InvalidFilename, NotADirectory, NotFound, PermissionDenied};
        for folder in folders {
            match self.open(Path::new(folder).join(name), why) {
                Err(NotFound | NotADirectory | PermissionDenied | InvalidFilename) => {}
                outcome => return Break(outcome.ok()),
            }
        }
        Continue(())
    }
}

fn join(folder: &OsStr, subfolder: &str, name: &OsStr) -> PathBuf {
    let slash = if folder.is_empty() || folder == "/" { "" } else { "/" };
    let parts = [folder.as_bytes(), slash.as_bytes(), subfolder.as_bytes(), name.as_bytes()];
    OsString::from_vec(parts.concat()).into()
}
