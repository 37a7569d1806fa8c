//! Follows a program's needs as its loader would, breadth first.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::node::{Environment, Node, Reason, has_origin};
use super::search::{Hit, Search};
use crate::atomic::{FileId, folder_of};
use crate::elf::journal::{Pin, Source};
use crate::error::{Cause, Result};
use crate::files::View;
use crate::object::{Object, short};
use crate::system::{Loader, split};

/// A real start that fails this often takes minutes, so only a damaged file gets here.
const MAX_FAILED_LOOKUPS: usize = 2_000_000;

/// What starting a program, or opening a library, would load.
#[derive(Debug)]
pub(crate) struct Load {
    pub(crate) loader: Arc<Loader>,
    /// The root, then every library in load order.
    pub(crate) nodes: Vec<Node>,
    pub(crate) failed_lookups: usize,
}

impl Load {
    /// Loads `root`, which lies at the link-free `path`. `pins` are choices made earlier.
    pub(crate) fn new(
        view: &View<'_>,
        path: &Path,
        root: Arc<Object>,
        environment: &Environment,
        pins: &[Pin],
    ) -> Result<Self> {
        let key = (Loader::path_for(&root), root.arch);
        let loader = view.disk.loaders.get(&key, || Arc::new(Loader::read(&key.0, key.1)));
        let library_path = if loader.is_musl {
            split(environment.library_path.as_bytes(), b":\n").map(Into::into).collect()
        } else {
            loader.folders(&environment.library_path, b":;", folder_of(path))
        };
        let search = Search {
            view,
            loader: &loader,
            arch: root.arch,
            library_path,
            known: FxHashMap::default(),
            failed: 0,
            skipped: Vec::new(),
        };
        let (by_name, by_id) = Default::default();
        let mut walk = Walk { search, pins, nodes: Vec::new(), by_name, by_id };
        let hit =
            Hit { path: path.into(), object: Ok(root), reason: Reason::Root, cpu_specific: false };
        walk.add(path.as_os_str(), 0, Some(hit));
        walk.run(environment)?;
        Ok(Self { failed_lookups: walk.search.failed, nodes: walk.nodes, loader: loader.clone() })
    }

    /// The libraries with their node numbers: everything but the root and the loader.
    pub(crate) fn libraries(&self) -> impl Iterator<Item = (usize, &Node)> {
        self.nodes.iter().enumerate().skip(1).filter(|(_, node)| node.reason != Reason::Interpreter)
    }
}

/// The breadth-first walk that both loaders make.
struct Walk<'a> {
    search: Search<'a>,
    pins: &'a [Pin],
    nodes: Vec<Node>,
    /// Every name that a node answers to without a search.
    by_name: FxHashMap<OsString, usize>,
    by_id: FxHashMap<FileId, usize>,
}

impl Walk<'_> {
    fn run(&mut self, environment: &Environment) -> Result<()> {
        let loader = self.search.loader;
        let preloads = split(environment.preload.as_bytes(), b" :");
        for name in preloads.chain(split(&loader.preload, b" \t\n:")) {
            if let Some(index) = self.resolve(0, name, true) {
                self.nodes[index].preloaded = true;
            }
        }
        let mut next = 0;
        while let Some(node) = self.nodes.get(next) {
            if let Some(object) = node.object.clone() {
                for name in &object.names.needed {
                    let index = self.resolve(next, name, false);
                    self.nodes[next].needs.extend(index);
                    if self.search.failed > MAX_FAILED_LOOKUPS {
                        return Err(Cause::Malformed("it asks for over two million lookups"));
                    }
                }
                for (name, optional) in object.filtees.iter().filter(|_| !loader.is_musl) {
                    self.resolve(next, name, *optional);
                }
            }
            next += 1;
        }
        Ok(())
    }

    /// The node for `name`, which is `None` only if it is `optional` and not found.
    fn resolve(&mut self, from: usize, name: &OsStr, optional: bool) -> Option<usize> {
        let loader = self.search.loader;
        let name = if loader.is_musl || !name.as_bytes().contains(&b'$') {
            name.to_owned()
        } else {
            loader.expand(name, &self.origin(from))?
        };
        if loader.answers_to(&name) {
            return Some(self.interpreter(from, &name));
        }
        if let Some(index) = self.by_name.get(&name) {
            return Some(*index);
        }
        let before = self.search.failed;
        let hit = self.choose(from, &name);
        let failed = self.search.failed - before;
        let skipped = std::mem::take(&mut self.search.skipped);
        let id = hit.as_ref().and_then(|hit| Some(hit.object.as_ref().ok()?.id));
        let known = match id {
            Some(id) => self.by_id.get(&id).copied(),
            None if optional => return None,
            None => self.nodes.iter().position(|node| node.is_missing() && node.name == name),
        };
        let index = known.unwrap_or_else(|| self.add(&name, from, hit));
        if id.is_some() {
            self.by_name.insert(name, index);
        }
        self.nodes[index].failed += failed;
        self.nodes[index].skipped.extend(skipped);
        Some(index)
    }

    /// Searches for `name`, unless an earlier choice stands; see [`Source`].
    fn choose(&mut self, from: usize, name: &OsStr) -> Option<Hit> {
        let hit = self.search.find(&self.nodes, from, name);
        let Some(pin) = self.pins.iter().find(|pin| pin.name == short(name)) else { return hit };
        let stands = match (pin.source, &hit) {
            (Source::Replaced, _) | (_, None) => true,
            (Source::Context, Some(hit)) => hit.reason != Reason::LibraryPath,
            (Source::Search, Some(_)) => false,
        };
        let pinned = || self.search.open(pin.path.clone().into(), Reason::Pinned(pin.source)).ok();
        stands.then(pinned).flatten().or(hit)
    }

    fn interpreter(&mut self, from: usize, name: &OsStr) -> usize {
        let known = self.nodes.iter().position(|node| node.reason == Reason::Interpreter);
        known.unwrap_or_else(|| {
            let path = Some(self.search.loader.path.clone());
            self.nodes.push(Node { path, ..Node::new(name, from, Reason::Interpreter) });
            self.nodes.len() - 1
        })
    }

    /// The value of `$ORIGIN`: the folder a file was opened in, links and all.
    fn origin(&self, index: usize) -> PathBuf {
        let folder = folder_of(self.nodes[index].path.as_deref().unwrap_or(Path::new("")));
        if folder.is_absolute() || self.search.loader.is_musl {
            return folder.to_owned();
        }
        std::env::current_dir().unwrap_or_default().join(folder)
    }

    /// Whether a file that `parent` needs was reached from the root by `$ORIGIN` alone.
    fn moves_with_root(&self, path: &Path, parent: usize, reason: Reason) -> bool {
        let owner = match reason {
            Reason::Root => return true,
            Reason::Rpath(owner) | Reason::Runpath(owner) => owner,
            Reason::Path => parent,
            _ => return false,
        };
        let Node { object: Some(object), moves_with_root: true, .. } = &self.nodes[owner] else {
            return false;
        };
        let list = object.names.search_path.as_deref().unwrap_or_default();
        let needed = object.names.needed.iter().map(OsString::as_os_str);
        let texts = split(list.as_bytes(), b":").chain(needed).filter(|text| has_origin(text));
        let mut places = texts.filter_map(|it| self.search.loader.expand(it, &self.origin(owner)));
        places.any(|place| {
            let rest = path.strip_prefix(place);
            rest.is_ok_and(|rest| !rest.components().any(|part| part == Component::ParentDir))
        })
    }

    fn add(&mut self, name: &OsStr, parent: usize, hit: Option<Hit>) -> usize {
        let index = self.nodes.len();
        let loader = self.search.loader;
        self.nodes.push(Node::new(name, parent, Reason::NotFound));
        let Some(Hit { path, object, reason, cpu_specific }) = hit else { return index };
        self.nodes[index].moves_with_root = self.moves_with_root(&path, parent, reason);
        let node = &mut self.nodes[index];
        (node.path, node.reason, node.cpu_specific) = (Some(path.clone()), reason, cpu_specific);
        match object {
            Err(why) => node.problem = Some(why),
            Ok(object) => {
                if let Some(list) = &object.names.search_path {
                    self.nodes[index].folders = loader.folders(list, b":", &self.origin(index));
                }
                // musl knows a library only by the name it was searched for.
                let aliases = object.names.soname.clone().into_iter().chain([path.into()]);
                for alias in aliases.filter(|_| !loader.is_musl) {
                    self.by_name.entry(alias).or_insert(index);
                }
                self.by_id.insert(object.id, index);
                self.nodes[index].object = Some(object);
            }
        }
        index
    }
}
