//! Variables as places, the files that live at those places, and what file names mean.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::path::PathBuf;
use std::rc::Rc;

use crate::digest::Digest;
use crate::mapping::Mapping;
use crate::request::{Action, Output};
use crate::types::Type;
use crate::value::{Key, path_text};

/// Where the evaluator's actions wait to be taken.
pub(crate) type Outbox = Rc<RefCell<std::collections::VecDeque<Action>>>;

/// One instance of a declared variable.
pub(crate) struct Instance {
    pub(crate) name: Rc<str>,
    pub(crate) ty: Type,
    /// The same in every run, and different for every call and iteration.
    pub(crate) id: Digest,
    pub(crate) mapping: RefCell<Mapping>,
    /// Set once the mapper has its parameters; an unmapped variable has none.
    pub(crate) mapped: Option<crate::eval::Node>,
    pub(crate) outbox: Outbox,
}

/// An array or struct within a variable.
pub(crate) struct Container {
    instance: Rc<Instance>,
    path: Vec<Key>,
}

/// A variable, or a part of one. Elements share their container, so each costs only its key.
#[derive(Clone)]
pub(crate) struct Address {
    container: Rc<Container>,
    pub(crate) key: Option<Key>,
}

impl Address {
    pub(crate) fn of(instance: Instance) -> Self {
        Self {
            container: Rc::new(Container { instance: Rc::new(instance), path: Vec::new() }),
            key: None,
        }
    }

    pub(crate) fn within(container: &Rc<Container>, key: Key) -> Self {
        Self { container: container.clone(), key: Some(key) }
    }

    pub(crate) fn as_container(&self) -> Rc<Container> {
        Rc::new(Container { instance: self.instance().clone(), path: self.path() })
    }

    pub(crate) fn instance(&self) -> &Rc<Instance> {
        &self.container.instance
    }

    pub(crate) fn path(&self) -> Vec<Key> {
        self.container.path.iter().chain(&self.key).cloned().collect()
    }

    /// The name that the variable's mapping gives this place.
    pub(crate) fn file_name(&self) -> Option<String> {
        self.instance().mapping.borrow().name(self.instance(), &self.path())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = if self.key.is_some() { path_text(&self.path()) } else { String::new() };
        write!(out, "{}{path}", self.instance().name)
    }
}

/// A file that the script holds. A temporary one is removed when the last holder lets go.
#[derive(Clone)]
pub struct File(Rc<Held>);

struct Held {
    address: Address,
    /// Zero until a task has made the file.
    version: Cell<u64>,
}

impl File {
    pub(crate) fn at(address: &Address) -> Self {
        Self(Rc::new(Held { address: address.clone(), version: Cell::new(0) }))
    }

    /// The mapped name: a path or a URL.
    pub fn name(&self) -> String {
        self.0.address.file_name().unwrap_or_default()
    }

    /// Whether the file is removed once the script has no more use for it.
    pub fn is_temporary(&self) -> bool {
        self.0.address.instance().mapping.borrow().is_temporary()
    }

    /// The version given when the task that made it was answered; zero for a script's input.
    pub fn version(&self) -> u64 {
        self.0.version.get()
    }

    pub(crate) fn mark_made(&self, version: u64) {
        self.0.version.set(version.max(1));
    }

    pub(crate) fn as_output(&self) -> Output {
        Output { name: self.name(), is_temporary: self.is_temporary() }
    }
}

impl fmt::Debug for File {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name().fmt(out)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let instance = self.address.instance();
        let mapping = instance.mapping.borrow();
        if self.version.get() != 0
            && mapping.is_temporary()
            && let Some(name) = self.address.file_name()
        {
            let mut outbox = instance.outbox.borrow_mut();
            if matches!(*mapping, Mapping::Test { .. }) {
                outbox.push_back(Action::Print(format!("Cleaning file {name}\n")));
            }
            outbox.push_back(Action::Remove(name));
        }
    }
}

/// What a mapped name refers to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    /// A path on this machine, relative to where the flow started unless absolute.
    Local(PathBuf),
    /// Anything else with a scheme.
    Url(String),
}

impl Location {
    /// Reads a mapped name.
    pub fn of(name: &str) -> Self {
        match split_url(name) {
            Some(_) => Self::Url(name.into()),
            None => Self::Local(local_name(name).into()),
        }
    }
}

/// Drops a `file:` scheme. As in Swift/K, `file://localhost/a` is relative and
/// `file://localhost//a` is not.
pub(crate) fn local_name(name: &str) -> &str {
    name.strip_prefix("file://localhost/").or_else(|| name.strip_prefix("file://")).unwrap_or(name)
}

fn split_url(name: &str) -> Option<(&str, &str)> {
    let is_scheme = |text: &str| {
        !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '+')
    };
    name.split_once("://").filter(|(scheme, _)| *scheme != "file" && is_scheme(scheme))
}

const ROOT: &str = "__root__";
const PARENT: &str = "__parent__";

/// Where a mapped name appears in a task's directory. The path never leads out of it.
pub fn sandbox_path(name: &str) -> String {
    let (top, path) = match split_url(name) {
        Some((_, rest)) => (Some("__remote__"), rest),
        None => (local_name(name).starts_with('/').then_some(ROOT), local_name(name)),
    };
    let steps = path.split('/').filter(|step| !matches!(*step, "" | "."));
    top.into_iter()
        .chain(steps.map(|step| if step == ".." { PARENT } else { step }))
        .collect::<Vec<_>>()
        .join("/")
}

/// The local name that [`sandbox_path`] turns into `path`.
pub(crate) fn name_outside_sandbox(path: &str) -> String {
    let steps = path.split('/').map(|step| match step {
        ROOT => "",
        PARENT => "..",
        other => other,
    });
    steps.collect::<Vec<_>>().join("/")
}
