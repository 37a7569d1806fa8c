//! One file of a load, why it is there, and the variables that steer the loader.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::sync::Arc;

use crate::atomic::FileId;
use crate::elf::journal::Source;
use crate::object::{Object, short};

/// The variables that steer the loader.
#[derive(Clone, Debug, Default)]
pub struct Environment {
    pub(crate) library_path: OsString,
    pub(crate) preload: OsString,
}

impl Environment {
    /// That of this process.
    pub fn current() -> Self {
        Self::from_vars(&std::env::vars_os().collect::<Vec<_>>())
    }

    /// That of a process started with `vars`.
    pub fn from_vars(vars: &[(OsString, OsString)]) -> Self {
        let get = |name: &str| vars.iter().rfind(|(key, _)| key == name).map(|(_, value)| value);
        let get = |name| get(name).cloned().unwrap_or_default();
        Self { library_path: get("LD_LIBRARY_PATH"), preload: get("LD_PRELOAD") }
    }

    /// What is preloaded today is no part of a program, and must not be bound into it.
    pub(crate) fn without_preload(&self) -> Self {
        Self { preload: OsString::new(), ..self.clone() }
    }
}

/// Why the loader took a file. Numbers are the nodes whose search path held it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    Root,
    /// The loader itself.
    Interpreter,
    /// It was asked for by its path.
    Path,
    Rpath(usize),
    Runpath(usize),
    LibraryPath,
    Cache,
    Default,
    /// An earlier binding or `--replace` says so.
    Pinned(Source),
    NotFound,
}

/// One file in the process, or one that should have been.
#[derive(Debug)]
pub(crate) struct Node {
    /// The name it was first asked for by.
    pub(crate) name: OsString,
    pub(crate) path: Option<PathBuf>,
    pub(crate) object: Option<Arc<Object>>,
    /// Why the file at `path` cannot be loaded.
    pub(crate) problem: Option<Arc<str>>,
    /// The node that asked first.
    pub(crate) parent: usize,
    pub(crate) reason: Reason,
    pub(crate) cpu_specific: bool,
    pub(crate) preloaded: bool,
    /// Whether it was found from the root's folder by `$ORIGIN`, so that a copy of the root finds another.
    pub(crate) moves_with_root: bool,
    /// Its own search path, expanded.
    pub(crate) folders: Vec<OsString>,
    /// The node that each of its needed names led to.
    pub(crate) needs: Vec<usize>,
    /// Opens that failed in searches for it.
    pub(crate) failed: usize,
    /// Files of its name for other architectures.
    pub(crate) skipped: Vec<PathBuf>,
}

impl Node {
    pub(super) fn new(name: &OsStr, parent: usize, reason: Reason) -> Self {
        Self {
            name: name.to_owned(),
            path: None,
            object: None,
            problem: None,
            parent,
            reason,
            cpu_specific: false,
            preloaded: false,
            moves_with_root: false,
            folders: Vec::new(),
            needs: Vec::new(),
            failed: 0,
            skipped: Vec::new(),
        }
    }

    pub(crate) fn has_runpath(&self) -> bool {
        self.object.as_ref().is_some_and(|object| object.has_runpath)
    }

    pub(crate) fn id(&self) -> Option<FileId> {
        self.object.as_ref().map(|object| object.id)
    }

    pub(crate) fn soname(&self) -> Option<&OsStr> {
        self.object.as_ref()?.names.soname.as_deref()
    }

    pub(crate) fn is_missing(&self) -> bool {
        self.object.is_none() && self.reason != Reason::Interpreter
    }

    /// Its name without any folder, for messages and for matching.
    pub(crate) fn short_name(&self) -> &OsStr {
        short(&self.name)
    }
}

/// Whether a name, or an entry of a search path, begins at the folder of the file that holds it.
pub(crate) fn has_origin(text: &OsStr) -> bool {
    [&b"$ORIGIN"[..], b"${ORIGIN}"].iter().any(|token| text.as_encoded_bytes().starts_with(token))
}

/// `index`, the node that loaded it, and so on up to the root.
pub(crate) fn ancestry(nodes: &[Node], index: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(index), |index| (*index != 0).then(|| nodes[*index].parent))
}
