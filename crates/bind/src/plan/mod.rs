//! Deciding what to write, for all files at once and before any is changed.
//!
//! Every file is planned from its original names, so binding again gives the same result, or a
//! fresh one if libraries have moved. The model then loads each program as planned, as a check.

mod dlopen;
mod exclude;
mod folders;
mod options;
mod rebind;
mod replace;
mod subject;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;
pub(crate) use rebind::absolute;
use rebind::{Decision, Rebind, Usage};
use rustc_hash::{FxHashMap, FxHashSet};
pub(crate) use subject::{Subject, original};

pub(crate) use exclude::Exclusion;
pub use options::Options;

use crate::atomic::{Opened, Stamp};
use crate::elf::journal::{Choices, Pin, Source};
use crate::elf::{Names, edit};
use crate::error::{At, Cause, Error, Result};
use crate::files::{Disk, View};
use crate::loader::{Environment, Load, Node, Reason};
use crate::object::Object;
use crate::targets::Targets;

/// More zero-filled data than this in the file is worth a word to the user.
const NOTABLE_ZERO_FILL: u64 = 4 << 20;

/// How many library opens fail while a program starts.
#[derive(Clone, Copy, Debug)]
pub struct Lookups {
    /// As the files are now.
    pub before: usize,
    /// Once the plan is carried out.
    pub after: usize,
}

/// The plan for one file.
#[derive(Debug)]
pub struct Binding {
    /// The file.
    pub path: PathBuf,
    /// Whether the file differs from the plan.
    pub changes: bool,
    /// Choices that the user should know of.
    pub notes: Vec<String>,
    /// Set for a program.
    pub lookups: Option<Lookups>,
    pub(crate) names: Names,
    pub(crate) choices: Choices,
    stamp: Stamp,
}

impl Binding {
    /// Each library name with the path that takes its place.
    pub fn pins(&self) -> impl Iterator<Item = (&OsStr, &Path)> {
        self.choices.pins.iter().map(|pin| (pin.name.as_os_str(), Path::new(&pin.path)))
    }

    /// The entries that leave the search path.
    pub fn dropped(&self) -> &[OsString] {
        &self.choices.dropped
    }

    /// The new soname, if it becomes a path.
    pub fn soname(&self) -> Option<&OsStr> {
        self.names.soname.as_deref().filter(|_| self.choices.soname)
    }

    /// Rewrites the file, or with `dry_run` does everything but that. May return a further note.
    pub fn apply(&self, dry_run: bool) -> Result<Option<String>, Error> {
        self.write(dry_run).at(&self.path)
    }

    fn write(&self, dry_run: bool) -> Result<Option<String>> {
        let opened = Opened::new(&self.path)?;
        if Stamp::of(&opened.metadata) != self.stamp {
            return Err(Cause::Raced);
        }
        let (elf, _) = original(&opened)?;
        let (image, zero_fill) = if elf.names()? == self.names {
            (elf.image, 0)
        } else {
            let edited = edit(elf, &self.names, &self.choices)?;
            (edited.image, edited.zero_fill)
        };
        if !dry_run {
            opened.replace(&self.path, &image)?;
        }
        Ok((zero_fill > NOTABLE_ZERO_FILL).then(|| {
            let path = self.path.display();
            let size = zero_fill >> 20;
            format!("{path} grows by its {size} MiB of zero-filled data, written as a hole")
        }))
    }
}

/// What binding some files would do.
#[derive(Debug, Default)]
pub struct Plan {
    /// The files that can be bound.
    pub bindings: Vec<Binding>,
    /// The files that cannot.
    pub refused: Vec<Error>,
}

/// Plans the binding of `targets`, reading only. Fails as a whole if a replacement is unsound.
pub fn plan(targets: &Targets, options: &Options) -> Result<Plan, Error> {
    let read = |path: &Path| {
        let opened = Opened::new(path)?;
        let subject = Subject::read(path, &opened)?;
        opened.check_unprivileged()?;
        opened.check_one_link()?;
        Ok::<_, Cause>(subject)
    };
    let results: Vec<_> = targets.files.par_iter().map(|it| read(&it.path).at(&it.path)).collect();
    let mut subjects = Vec::new();
    let mut refused = Vec::new();
    for result in results {
        match result {
            Ok(subject) => subjects.push(subject),
            Err(error) => refused.push(error),
        }
    }
    let mut plan = Planner::new(&Disk::default(), &subjects, options)?.plan(&targets.folders)?;
    plan.refused.extend(refused);
    Ok(plan)
}

/// Plans one file, which need not be one that could be rewritten.
pub(crate) fn plan_one(
    disk: &Disk,
    subject: &Subject,
    options: &Options,
    stores: &[PathBuf],
) -> Result<Binding, Error> {
    let mut plan = Planner::new(disk, std::slice::from_ref(subject), options)?.plan(stores)?;
    plan.bindings.pop().ok_or_else(|| plan.refused.remove(0))
}

struct Planner<'a> {
    subjects: &'a [Subject],
    options: &'a Options,
    environment: Environment,
    replacements: Vec<Pin>,
    /// The disk with every subject unbound.
    unbound: View<'a>,
}

impl<'a> Planner<'a> {
    fn new(disk: &'a Disk, subjects: &'a [Subject], options: &'a Options) -> Result<Self, Error> {
        let mut replacements = Vec::new();
        for (name, path) in &options.replace {
            Opened::new(path).and_then(|opened| Object::read(&opened)).at(path)?;
            let path = absolute(path).into();
            replacements.push(Pin { name: name.clone(), path, source: Source::Replaced });
        }
        let overlay = subjects.iter().map(|it| (it.original.id, it.original.clone())).collect();
        let environment = options.environment.without_preload();
        Ok(Self { subjects, options, environment, replacements, unbound: View { disk, overlay } })
    }

    fn load(&self, subject: &Subject, replacements: &[Pin]) -> Result<Load> {
        let earlier = subject.earlier.iter().flat_map(|earlier| &earlier.pins);
        let pins: Vec<Pin> = replacements.iter().chain(earlier).cloned().collect();
        Load::new(&self.unbound, &subject.path, subject.original.clone(), &self.environment, &pins)
    }

    fn plan(&self, stores: &[PathBuf]) -> Result<Plan, Error> {
        let loads: Vec<_> =
            self.subjects.par_iter().map(|it| self.load(it, &self.replacements)).collect();
        let mut plan = Plan::default();
        let mut loaded = Vec::new();
        for (subject, load) in self.subjects.iter().zip(loads) {
            match load {
                Ok(load) => loaded.push((subject, load)),
                Err(cause) => plan.refused.push(cause.at(&subject.path)),
            }
        }
        self.check_replacements(&loaded)?;

        let disk = self.unbound.disk;
        let options = self.options;
        let usage = &usage(&loaded);
        let decisions: Vec<_> = (loaded.par_iter())
            .map(|(subject, load)| Rebind { subject, load, options, disk, stores, usage }.decide())
            .collect();
        let mut decided = Vec::new();
        for ((subject, load), decision) in loaded.iter().zip(decisions) {
            match decision {
                Ok(decision) => decided.push((*subject, load, decision)),
                Err(cause) => plan.refused.push(cause.at(&subject.path)),
            }
        }
        keep_needed_sonames(&mut decided);
        plan.bindings = self.settle(decided, &mut plan.refused);
        Ok(plan)
    }

    /// Rehearses the decisions together. A program that they would harm is left as it is, and so
    /// are its libraries; the rest is then rehearsed again.
    fn settle(
        &self,
        mut decided: Vec<(&Subject, &Load, Decision)>,
        refused: &mut Vec<Error>,
    ) -> Vec<Binding> {
        loop {
            let mut bound = View::of(self.unbound.disk);
            for (subject, _, decision) in &decided {
                let object =
                    Object { names: decision.names.clone(), ..Object::clone(&subject.original) };
                bound.overlay.insert(object.id, Arc::new(object));
            }
            let results: Vec<_> = (decided.par_iter())
                .map(|(subject, load, decision)| {
                    self.rehearse(subject, load, decision.clone(), &bound)
                })
                .collect();
            let mut bindings = Vec::new();
            let mut spared = FxHashSet::default();
            for ((subject, load, _), result) in decided.iter().zip(results) {
                match result {
                    Ok(binding) => bindings.push(binding),
                    Err(cause) => {
                        refused.push(cause.at(&subject.path));
                        spared.extend(load.nodes.iter().filter_map(Node::id));
                    }
                }
            }
            if spared.is_empty() {
                return bindings;
            }
            decided.retain(|(subject, ..)| !spared.contains(&subject.original.id));
        }
    }

    fn check_replacements(&self, loaded: &[(&Subject, Load)]) -> Result<(), Error> {
        for Pin { name, path, .. } in &self.replacements {
            let path = Path::new(path);
            let uses = |load: &Load| load.libraries().any(|(_, node)| node.short_name() == name);
            let users: Vec<_> = loaded.iter().filter(|(_, load)| uses(load)).collect();
            if users.is_empty() && !loaded.is_empty() {
                let why =
                    format!("none of the files given needs a library named {}", name.display());
                return Err(Cause::Replacement(why).at(path));
            }
            users.par_iter().try_for_each(|(subject, after)| {
                let before = self.load(subject, &[]);
                before
                    .and_then(|before| replace::check(name, path, &before, after))
                    .at(&subject.path)
            })?;
        }
        Ok(())
    }

    /// Loads a program as it will be, and compares that with what was `meant`.
    fn rehearse(
        &self,
        subject: &Subject,
        meant: &Load,
        decision: Decision,
        bound: &View<'_>,
    ) -> Result<Binding> {
        let Decision { names, choices, mut notes } = decision;
        let Subject { path, current, earlier, stamp, .. } = subject;
        let mut lookups = None;
        if current.is_program {
            let load = |view, root: &Arc<Object>| {
                Load::new(view, path, root.clone(), &self.environment, &[])
            };
            let now = View::of(bound.disk);
            let before = load(&now, current)?;
            let after = load(bound, &bound.overlay[&current.id])?;
            notes.extend(differences(meant, &after)?);
            lookups = Some(Lookups { before: before.failed_lookups, after: after.failed_lookups });
        }
        let replaced = |choices: &Choices| {
            choices.pins.iter().filter(|pin| pin.source == Source::Replaced).count()
        };
        let changes = names != current.names
            || earlier.as_ref().is_some_and(|earlier| replaced(earlier) != replaced(&choices));
        Ok(Binding { path: path.clone(), changes, notes, lookups, names, choices, stamp: *stamp })
    }
}

/// A plugin with no search path gets a library only because its host has loaded one of that soname.
/// Such a library must go on answering to it.
fn keep_needed_sonames(decided: &mut [(&Subject, &Load, Decision)]) {
    let mut users = FxHashMap::default();
    for (subject, load, decision) in &*decided {
        for (name, need) in decision.names.needed.iter().zip(&load.nodes[0].needs) {
            if load.nodes[*need].is_missing() {
                users.insert(name.clone(), subject.path.clone());
            }
        }
    }
    for (subject, _, decision) in decided.iter_mut().filter(|(.., it)| it.choices.soname) {
        let Some(soname) = &subject.original.names.soname else { continue };
        let Some(user) = users.get(soname) else { continue };
        decision.names.soname = Some(soname.clone());
        decision.choices.soname = false;
        let [soname, user] = [soname.as_os_str(), user.as_os_str()].map(OsStr::display);
        decision.notes.push(format!("{soname} keeps its soname: {user} finds it by no other way"));
    }
}

fn usage<'a>(loaded: &'a [(&Subject, Load)]) -> Usage<'a> {
    let mut usage = Usage::default();
    for (_, load) in loaded.iter().filter(|(subject, _)| subject.original.is_program) {
        for (id, node) in load.libraries().filter_map(|(_, node)| Some((node.id()?, node))) {
            for (position, need) in node.needs.iter().map(|need| &load.nodes[*need]).enumerate() {
                let used: &mut Vec<&Node> = usage.entry((id, position)).or_default();
                if need.id().is_some() && used.iter().all(|other| other.id() != need.id()) {
                    used.push(need);
                }
            }
        }
    }
    usage
}

/// Notes on how the bound program falls short. It is an error if it would lose a library.
fn differences(meant: &Load, after: &Load) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    let is_musl = after.loader.is_musl;
    for (index, node) in after.libraries() {
        let name = node.short_name().display();
        let twin =
            meant.libraries().map(|(_, it)| it).find(|it| it.short_name() == node.short_name());
        let users = after.nodes.iter().skip(1).filter(|user| user.needs.contains(&index));
        let user = users.filter_map(|user| user.path.as_deref()).next().unwrap_or(Path::new("it"));
        let user = user.display();
        if node.is_missing() {
            if !twin.is_some_and(Node::is_missing) {
                return Err(Cause::Unsupported(format!("{user} would no longer find {name}")));
            }
        } else if meant.nodes.iter().all(|it| it.id() != node.id()) {
            let path = node.path.as_deref().unwrap_or(Path::new("")).display();
            if !twin.is_some_and(|twin| twin.reason == Reason::Pinned(Source::Replaced)) {
                return Err(Cause::Unsupported(format!("{user} would load {path} as well")));
            }
            notes.push(format!(
                "{user} still loads {path} too; name it as well to replace it there"
            ));
        } else if node.failed > 0 && (node.reason == Reason::Path || (is_musl && node.parent != 0))
        {
            notes.push(format!("{user} still searches for {name}; bind that library too"));
        }
    }
    let order = |load: &Load, other: &Load| -> Vec<_> {
        let ids = load.nodes.iter().filter_map(Node::id);
        ids.filter(|id| other.nodes.iter().any(|node| node.id() == Some(*id))).collect()
    };
    if order(meant, after) != order(after, meant) {
        notes.push("the libraries left to the loader will be loaded after the bound ones".into());
    }
    Ok(notes)
}
