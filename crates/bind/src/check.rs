//! What a file would load, and whether its binding still holds.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::atomic::{FileId, Opened};
use crate::elf::journal::Choices;
use crate::error::{At, Cause, Error, Result};
use crate::files::{Disk, View};
use crate::loader::{Environment, Load, Node, Reason};
use crate::object::Object;
use crate::plan::{Options, Subject, plan_one};

/// One library of a closure.
#[derive(Clone, Debug)]
pub struct Library {
    /// The name it is needed by, without any folder.
    pub name: OsString,
    /// Where the loader opens it, or `None` if it is missing.
    pub path: Option<PathBuf>,
    /// The position in the list of the library that needs it first, or `None` for the file itself.
    pub parent: Option<usize>,
    /// Why this file was chosen, or why none was.
    pub reason: String,
    /// How many opens fail in searches for it.
    pub failed_lookups: usize,
}

/// What the loader would do with a file.
#[derive(Clone, Debug, Default)]
pub struct Check {
    /// The loader, unless the file is statically linked.
    pub loader: Option<PathBuf>,
    /// Whether that loader is missing, so that the program cannot start on this machine.
    pub loader_missing: bool,
    /// Every library but the loader, in load order.
    pub libraries: Vec<Library>,
    /// How many library opens will fail.
    pub failed_lookups: usize,
    /// Whether the file carries a binding.
    pub bound: bool,
    /// The ways in which that binding no longer holds.
    pub stale: Vec<String>,
}

impl Check {
    /// The libraries that cannot be loaded.
    pub fn missing(&self) -> impl Iterator<Item = &Library> {
        self.libraries.iter().filter(|library| library.path.is_none())
    }
}

/// Works out what `path` would load in `environment`. It is never executed.
pub fn check(path: &Path, environment: &Environment) -> Result<Check, Error> {
    match examine(path, environment) {
        Err(Cause::Static) => Ok(Check::default()),
        result => result.at(path),
    }
}

/// The names and paths of all that `path` loads, in load order, without the loader and anything
/// preloaded. It is an error if one is missing. A static program has none.
pub fn closure(path: &Path, environment: &Environment) -> Result<Vec<(OsString, PathBuf)>, Error> {
    let found = |library: Library| match library.path {
        Some(path) => Ok((library.name, crate::plan::absolute(&path))),
        None => Err(Cause::Missing(library.name.display().to_string()).at(path)),
    };
    check(path, &environment.without_preload())?.libraries.into_iter().map(found).collect()
}

fn examine(path: &Path, environment: &Environment) -> Result<Check> {
    let path = path.canonicalize()?;
    let opened = Opened::new(&path)?;
    let disk = Disk::default();
    let root = Arc::new(Object::read(&opened)?);
    let load = Load::new(&View::of(&disk), &path, root.clone(), environment, &[])?;
    let positions: Vec<usize> = load.libraries().map(|(index, _)| index).collect();
    let library = |(_, node): (usize, &Node)| Library {
        name: node.short_name().to_owned(),
        path: node.path.clone().filter(|_| !node.is_missing()),
        parent: positions.binary_search(&node.parent).ok(),
        reason: reason(&load, node),
        failed_lookups: node.failed,
    };
    let gone = load.libraries().map(|(_, node)| node);
    let gone = gone.filter(|node| node.is_missing() && Path::new(&node.name).is_absolute());
    let mut check = Check {
        loader: Some(load.loader.path.clone()),
        loader_missing: root.is_program && !load.loader.exists,
        libraries: load.libraries().map(library).collect(),
        failed_lookups: load.failed_lookups,
        bound: false,
        stale: gone.map(|node| format!("{} is gone", node.name.display())).collect(),
    };
    match Subject::read(&path, &opened) {
        Ok(ref subject @ Subject { earlier: Some(ref earlier), .. }) => {
            check.bound = true;
            check.stale.extend(drift(&disk, subject, earlier));
        }
        Ok(_) => {}
        Err(cause) => check.stale.push(format!("the file {cause}")),
    }
    Ok(check)
}

/// How binding the file again would differ, leaving aside today's environment.
fn drift(disk: &Disk, subject: &Subject, earlier: &Choices) -> Vec<String> {
    let Ok(fresh) = plan_one(disk, subject, &Options::default(), &[]) else { return Vec::new() };
    let mut stale = Vec::new();
    for (name, path) in fresh.pins() {
        let shown = name.display();
        let found = path.display();
        match earlier.pins.iter().find(|pin| pin.name == name) {
            Some(pin) if pin.path == path => {}
            Some(pin) if FileId::at(pin.path.as_ref()) != FileId::at(path) => {
                let bound = pin.path.display();
                stale.push(format!("{shown} is bound to {bound}, but a search now finds {found}"));
            }
            None if subject.current.is_program => stale.push(format!("{shown} is not bound")),
            _ => {}
        }
    }
    for entry in earlier.dropped.iter().filter(|entry| !fresh.dropped().contains(entry)) {
        stale.push(format!("{} left the search path, and has changed since", entry.display()));
    }
    stale
}

fn reason(load: &Load, node: &Node) -> String {
    let owner = |index: usize| load.nodes[index].short_name().display();
    let mut text = match node.reason {
        Reason::Rpath(index) => format!("RPATH of {}", owner(index)),
        Reason::Runpath(index) => format!("RUNPATH of {}", owner(index)),
        Reason::LibraryPath => "LD_LIBRARY_PATH".into(),
        Reason::Cache => "ld.so.cache".into(),
        Reason::Default => "system folder".into(),
        Reason::NotFound => format!("needed by {}", owner(node.parent)),
        Reason::Path | Reason::Pinned(_) | Reason::Root | Reason::Interpreter => "by path".into(),
    };
    if node.preloaded {
        text = format!("preloaded, {text}");
    }
    if node.cpu_specific {
        text += ", CPU-specific folder";
    }
    if let Some((path, problem)) = node.path.as_ref().zip(node.problem.as_ref()) {
        text += &format!("; the loader stops at {}: {problem}", path.display());
    }
    for path in &node.skipped {
        text += &format!("; passed over {}, for another architecture", path.display());
    }
    text
}
