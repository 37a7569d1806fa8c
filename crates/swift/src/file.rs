//! Variables as places, and the files that live at those places.

use std::borrow::Cow;
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::fmt;
use std::rc::Rc;

use crate::digest::Digest;
use crate::key::{Key, path_text};
use crate::mapping::Mapping;
use crate::types::Type;

/// A temporary file that the script has no more use for.
pub(crate) struct ReleasedFile {
    pub(crate) name: String,
    /// Whether it belongs to a `test_mapper`, which announces each removal.
    pub(crate) is_announced: bool,
}

/// Where released files wait until the evaluator passes them on.
pub(crate) type ReleasedFiles = Rc<RefCell<VecDeque<ReleasedFile>>>;

/// One instance of a declared variable. Each call and each iteration has its own.
pub(crate) struct VariableInstance {
    pub(crate) name: Rc<str>,
    pub(crate) ty: Type,
    /// A hash of where this instance arises in the script: its declaration, and the calls and
    /// iterations that lead there. It is the same in every run.
    pub(crate) position_hash: Digest,
    pub(crate) mapping: RefCell<Mapping>,
    /// Whether generated names come from `position_hash`, and so are known before files are made.
    /// Otherwise they come from the call that makes each file.
    pub(crate) is_named_by_position: Cell<bool>,
    pub(crate) released: ReleasedFiles,
}

impl VariableInstance {
    /// Whether its files have no names until the calls that make them are known.
    pub(crate) fn is_named_by_call(&self) -> bool {
        !self.is_named_by_position.get() && self.mapping.borrow().generates_names()
    }
}

/// The way to an array or struct: a variable, and the keys that lead down from it. It holds no
/// elements; their addresses point to it.
pub(crate) struct ParentPath {
    instance: Rc<VariableInstance>,
    path: Vec<Key>,
}

/// A variable, or a part of one. The elements of an array share one [`ParentPath`], so each costs
/// only its key.
#[derive(Clone)]
pub(crate) struct Address {
    parent: Rc<ParentPath>,
    /// The last step, from the parent to this place. A whole variable has none.
    pub(crate) key: Option<Key>,
}

impl Address {
    /// The whole of a new variable.
    pub(crate) fn of(instance: VariableInstance) -> Self {
        let parent = ParentPath { instance: Rc::new(instance), path: Vec::new() };
        Self { parent: Rc::new(parent), key: None }
    }

    pub(crate) fn within(parent: &Rc<ParentPath>, key: Key) -> Self {
        Self { parent: parent.clone(), key: Some(key) }
    }

    /// The path to this array or struct, for the addresses of its parts to share.
    pub(crate) fn as_parent(&self) -> Rc<ParentPath> {
        Rc::new(ParentPath { instance: self.instance().clone(), path: self.path() })
    }

    pub(crate) fn instance(&self) -> &Rc<VariableInstance> {
        &self.parent.instance
    }

    /// The keys that lead from the variable to this place.
    pub(crate) fn path(&self) -> Vec<Key> {
        self.parent.path.iter().chain(&self.key).cloned().collect()
    }

    /// The name that the variable's mapping gives this place.
    pub(crate) fn file_name(&self) -> Option<String> {
        let instance = self.instance();
        let path = match &self.parent.path[..] {
            [] => Cow::Borrowed(self.key.as_slice()),
            _ => Cow::Owned(self.path()),
        };
        instance.mapping.borrow().name(&instance.name, instance.position_hash, &path)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = if self.key.is_some() { path_text(&self.path()) } else { String::new() };
        write!(out, "{}{path}", self.instance().name)
    }
}

/// A file that the script holds. A temporary one is released when its last clone is dropped.
#[derive(Clone)]
pub struct File(Rc<FileState>);

/// What the clones of a [`File`] share.
struct FileState {
    address: Address,
    /// The name that it has from the call that makes it, in place of its address's.
    /// It is held by a thin pointer, since a script can hold millions of files that have none.
    name_from_call: OnceCell<Rc<String>>,
    is_made: Cell<bool>,
}

impl File {
    pub(crate) fn at(address: &Address) -> Self {
        Self(Rc::new(FileState {
            address: address.clone(),
            name_from_call: OnceCell::new(),
            is_made: Cell::new(false),
        }))
    }

    /// The mapped name: a path or a URL.
    pub fn name(&self) -> String {
        self.0.name()
    }

    /// Whether the file is unmapped, or belongs to a `test_mapper` that calls it temporary. Such a
    /// file may be removed once the script has no more use for it.
    pub fn is_temporary(&self) -> bool {
        self.0.address.instance().mapping.borrow().is_temporary()
    }

    /// Whether a task has made it. Otherwise it is an input of the script.
    pub fn is_made(&self) -> bool {
        self.0.is_made.get()
    }

    pub(crate) fn address(&self) -> &Address {
        &self.0.address
    }

    /// Gives the file the name that is derived from the call that makes it. Nothing on disk
    /// changes.
    pub(crate) fn set_name_from_call(&self, name: String) {
        self.0.name_from_call.get_or_init(|| Rc::new(name));
    }

    pub(crate) fn mark_made(&self) {
        self.0.is_made.set(true);
    }
}

impl fmt::Debug for File {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name().fmt(out)
    }
}

impl FileState {
    fn name(&self) -> String {
        let from_call = self.name_from_call.get().map(|name| String::clone(name));
        from_call.or_else(|| self.address.file_name()).unwrap_or_default()
    }
}

impl Drop for FileState {
    fn drop(&mut self) {
        let instance = self.address.instance();
        let mapping = instance.mapping.borrow();
        if self.is_made.get() && mapping.is_temporary() {
            let is_announced = matches!(*mapping, Mapping::Test { .. });
            let file = ReleasedFile { name: self.name(), is_announced };
            instance.released.borrow_mut().push_back(file);
        }
    }
}
