//! The new names for one file, from what it would load.
//!
//! A library gets paths for its own needs. A program on glibc also has the rest of its closure
//! lifted into it in load order: when a library then asks by name, the answer is already loaded.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustc_hash::FxHashMap;

use super::exclude::Exclusion;
use super::folders::{self, Loaded};
use super::options::Options;
use super::subject::Subject;
use crate::atomic::{FileId, folder_of};
use crate::elf::Names;
use crate::elf::journal::{Choices, Pin, Source};
use crate::error::{Cause, Result};
use crate::files::Disk;
use crate::loader::{Load, Node, Reason, has_origin};
use crate::object::short;

/// For a library and a position among its needs, the files that programs being bound load for it.
pub(super) type Usage<'a> = FxHashMap<(FileId, usize), Vec<&'a Node>>;

/// What one file's binding is decided from.
pub(super) struct Rebind<'a> {
    pub(super) subject: &'a Subject,
    pub(super) load: &'a Load,
    pub(super) options: &'a Options,
    pub(super) disk: &'a Disk,
    pub(super) stores: &'a [PathBuf],
    pub(super) usage: &'a Usage<'a>,
}

/// A file's new names, and what to tell the user about them.
#[derive(Clone, Debug, Default)]
pub(super) struct Decision {
    pub(super) names: Names,
    pub(super) choices: Choices,
    pub(super) notes: Vec<String>,
}

impl Decision {
    /// Gives the path that takes the place of a library's name. `origin` is the bound file's folder.
    fn pin(&mut self, node: &Node, source: Option<Source>, origin: &Path) -> OsString {
        let found = node.path.as_deref().unwrap_or(Path::new(""));
        let relative = from_origin(found, origin).filter(|_| node.moves_with_root);
        let path = relative.unwrap_or_else(|| absolute(found));
        let name = node.short_name();
        let shown = path.display();
        if node.reason == Reason::LibraryPath {
            self.notes.push(format!("{shown} was chosen by the current LD_LIBRARY_PATH"));
        }
        if node.cpu_specific {
            self.notes.push(format!(
                "{shown} comes from a CPU-specific folder; if some nodes have older processors, \
                 use --exclude {}",
                name.display()
            ));
        }
        let source = match node.reason {
            Reason::Pinned(source) => source,
            Reason::LibraryPath => Source::Context,
            _ => source.unwrap_or(Source::Search),
        };
        self.choices.pins.push(Pin { name: name.to_owned(), path: path.clone().into(), source });
        path.into()
    }

    fn leave(&mut self, name: &OsStr, why: &str) {
        self.notes.push(format!("{} is left to the loader: {why}", name.display()));
    }
}

impl Rebind<'_> {
    pub(super) fn decide(&self) -> Result<Decision> {
        let original = &self.subject.original;
        let nodes = &self.load.nodes;
        let patterns = self.subject.exclusions(&self.options.exclude);
        let excluded: Vec<_> = nodes.iter().map(|node| exclusion(node, &patterns)).collect();
        let stable = self.stable(&excluded);
        let mut decision = Decision { names: original.names.clone(), ..Decision::default() };
        let missing = self.load.libraries().filter(|(i, node)| stable[*i] && node.is_missing());
        let missing: Vec<_> = missing.map(|(_, node)| node.name.to_string_lossy()).collect();
        if original.is_program && !missing.is_empty() {
            return Err(Cause::Missing(missing.join(", ")));
        }
        for (index, node) in self.load.libraries() {
            let Some(exclusion) = excluded[index] else { continue };
            if exclusion == Exclusion::Asked {
                decision.choices.excluded.push(node.short_name().to_owned());
            }
            if node.parent == 0 || (original.is_program && stable[node.parent]) {
                decision.leave(node.short_name(), exclusion.why());
            }
        }
        for (position, &index) in nodes[0].needs.iter().enumerate() {
            if stable[index] && nodes[index].reason != Reason::Interpreter {
                self.pin_need(position, &nodes[index], &patterns, &mut decision);
            }
        }
        if !self.load.loader.is_musl {
            let loaded = nodes.iter().zip(&stable).filter(|(_, stable)| **stable);
            let loaded = Loaded::new(self.disk, loaded.map(|(node, _)| node));
            self.prune(&loaded, &mut decision);
            if original.is_program {
                self.lift(&stable, &excluded, &loaded, &mut decision);
            }
        }
        self.repeat_plain_names(&mut decision);
        self.name_by_path(&patterns, &mut decision);
        Ok(decision)
    }

    /// Which nodes the root reaches without passing through an excluded library.
    fn stable(&self, excluded: &[Option<Exclusion>]) -> Vec<bool> {
        let mut stable = vec![false; excluded.len()];
        let mut pending = vec![0];
        while let Some(index) = pending.pop() {
            if !std::mem::replace(&mut stable[index], true) {
                pending.extend(
                    self.load.nodes[index].needs.iter().filter(|i| excluded[**i].is_none()),
                );
            }
        }
        stable
    }

    /// Pins one of the file's own needs. A library must not be pinned to one file while a program
    /// gives it another, or that program would load both.
    fn pin_need(
        &self,
        position: usize,
        own: &Node,
        patterns: &[OsString],
        decision: &mut Decision,
    ) {
        if own.moves_with_root && self.load.loader.is_musl {
            return decision
                .leave(&own.name, "it is found by $ORIGIN, which musl reads in no name");
        } else if own.moves_with_root && own.soname() != Some(&own.name) {
            return decision.leave(&own.name, "it is found by $ORIGIN, and has another soname");
        }
        let origin = self.origin();
        let used = self.usage.get(&(self.subject.original.id, position));
        // On musl a need that is left alone would not match the file that others load by path.
        let defers = self.load.loader.is_musl
            || own.is_missing()
            || matches!(own.reason, Reason::Cache | Reason::Default);
        let path = match used.map_or(&[][..], Vec::as_slice) {
            [] if own.is_missing() => return decision.leave(&own.name, "it was not found"),
            [] => decision.pin(own, None, origin),
            [theirs] if theirs.id() == own.id() => decision.pin(own, None, origin),
            _ if own.reason == Reason::Pinned(Source::Replaced) => decision.pin(own, None, origin),
            [theirs]
                if defers && !theirs.moves_with_root && exclusion(theirs, patterns).is_none() =>
            {
                decision.pin(theirs, Some(Source::Context), origin)
            }
            _ => return decision.leave(&own.name, "it depends on the program which one is loaded"),
        };
        decision.names.needed[position] = path;
    }

    /// The folder of the file that is bound.
    fn origin(&self) -> &Path {
        folder_of(&self.subject.path)
    }

    /// The loader compares a version need with names in which it has expanded `$ORIGIN`, so such a
    /// need keeps the plain name. Asking for that name last costs no search, and makes it known.
    fn repeat_plain_names(&self, decision: &mut Decision) {
        let pairs = self.subject.original.names.needed.iter().zip(&decision.names.needed);
        let plain = pairs.filter(|(old, new)| old != new && has_origin(new));
        let plain = Vec::from_iter(plain.map(|(old, _)| old.clone()));
        decision.names.needed.extend(plain);
    }

    fn prune(&self, loaded: &Loaded<'_>, decision: &mut Decision) {
        // A library named by its path no longer answers to its old name, so nothing is spent.
        let list = decision.names.search_path.as_ref().filter(|_| !self.options.soname);
        let Some(list) = list else { return };
        // A need that is left to the loader must still be found.
        let needs = decision.names.needed.iter().zip(&self.load.nodes[0].needs);
        let by_name = needs.filter(|(name, _)| !name.as_bytes().contains(&b'/'));
        if by_name.map(|(_, index)| &self.load.nodes[*index]).any(|node| loaded.holds(node)) {
            return;
        }
        let earlier = self.subject.earlier.as_ref().map_or(&[][..], |earlier| &earlier.dropped);
        let (kept, dropped) = folders::prune(self.load, list, loaded, self.stores, earlier);
        if !dropped.is_empty() && kept != [""] {
            decision.names.search_path = Some(kept.join(OsStr::new(":")));
            decision.choices.dropped = dropped;
        }
    }

    fn lift(
        &self,
        stable: &[bool],
        excluded: &[Option<Exclusion>],
        loaded: &Loaded<'_>,
        decision: &mut Decision,
    ) {
        let nodes = &self.load.nodes;
        // Entries by name only hold a place in the order, so they wait for a path to follow them.
        let mut placeholders = Vec::new();
        for (index, node) in nodes.iter().enumerate().filter(|(_, node)| node.parent != 0) {
            if node.reason == Reason::Interpreter {
                placeholders.push(node.name.clone());
            } else if stable[index] {
                let searches = node.needs.iter().any(|need| !stable[*need]);
                let lost = folders::lost_by_lifting(self.load, index, searches, loaded);
                if !lost.is_empty() && nodes[0].has_runpath() {
                    // Lifting any later library would change the order, and the folders cannot be
                    // handed on because nothing inherits a RUNPATH.
                    decision.leave(&node.name, "it searches an RPATH that it would not inherit");
                    return;
                }
                let movable = |folder: OsString| {
                    let relative = from_origin(folder.as_ref(), self.origin());
                    relative.filter(|_| node.moves_with_root).map_or(folder, OsString::from)
                };
                extend_search_path(&mut decision.names, lost.into_iter().map(movable).collect());
                let path = decision.pin(node, None, self.origin());
                decision.names.needed.extend(placeholders.drain(..).chain([path]));
            } else if excluded[index].is_some() && stable[node.parent] && self.root_finds(node) {
                placeholders.push(node.name.clone());
            }
        }
    }

    /// Whether the program's own search for `node` would end at the same file.
    fn root_finds(&self, node: &Node) -> bool {
        let shadows = |folder: &OsString| Path::new(folder).join(&node.name).exists();
        match node.reason {
            Reason::Rpath(0) => true,
            Reason::LibraryPath | Reason::Cache | Reason::Default => {
                !self.load.nodes[0].folders.iter().any(shadows)
            }
            _ => false,
        }
    }

    /// Makes a library's soname its path.
    fn name_by_path(&self, patterns: &[OsString], decision: &mut Decision) {
        let Subject { path, original, earlier, .. } = self.subject;
        let wanted = self.options.soname || earlier.as_ref().is_some_and(|earlier| earlier.soname);
        let name = short(original.names.soname.as_deref().unwrap_or(path.as_os_str()));
        let is_plugin = original.names.soname.is_none() && !name.as_bytes().starts_with(b"lib");
        // glibc recognises its own parts by their sonames.
        let is_system = name == "libc.so.6" || self.load.loader.answers_to(name);
        if !wanted || original.is_program || is_plugin || is_system {
            return;
        }
        if let Some(exclusion) = Exclusion::of(name, Some(path), patterns) {
            let why = exclusion.why();
            return decision.notes.push(format!("{} keeps its soname: {why}", name.display()));
        }
        // The link named after the soname goes on working when a patch release replaces the file.
        let link = folder_of(path).join(name);
        let own = if FileId::at(&link) == Some(original.id) { link } else { path.clone() };
        decision.names.soname = Some(own.into());
        decision.choices.soname = true;
    }
}

fn exclusion(node: &Node, patterns: &[OsString]) -> Option<Exclusion> {
    match node.reason {
        Reason::Root | Reason::Interpreter | Reason::Pinned(Source::Replaced) => None,
        _ => Exclusion::of(node.short_name(), node.path.as_deref(), patterns),
    }
}

fn extend_search_path(names: &mut Names, folders: Vec<OsString>) {
    for folder in folders {
        let list = names.search_path.get_or_insert_default();
        if !list.as_bytes().split(|byte| *byte == b':').any(|entry| entry == folder.as_bytes()) {
            list.push(if list.is_empty() { "" } else { ":" });
            list.push(folder);
        }
    }
}

/// A path that begins with `origin`, spelt with `$ORIGIN`.
fn from_origin(path: &Path, origin: &Path) -> Option<PathBuf> {
    Some(Path::new("$ORIGIN").join(path.strip_prefix(origin).ok()?))
}

/// An absolute path to the same file in the same folder. Links are kept, so that a library's
/// `$ORIGIN` does not move and an update behind its soname link is picked up.
pub(crate) fn absolute(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    if !path.components().any(|part| part == Component::ParentDir) {
        return path;
    }
    let mut tidy = PathBuf::new();
    for part in path.components() {
        if part != Component::ParentDir || !tidy.pop() {
            tidy.push(part);
        }
    }
    if FileId::at(folder_of(&tidy)) == FileId::at(folder_of(&path)) { tidy } else { path }
}
