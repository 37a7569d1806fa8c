//! Settings by path, each with the place that set it.

use std::collections::{BTreeMap, BTreeSet};

use regatta_swift::{Diagnostic, Span};

use super::keys::canonical;

/// What one setting holds.
#[derive(Clone, Debug)]
pub(super) enum Value {
    Text(String),
    List(Vec<String>),
    /// Marks an object, so that an empty one exists too.
    Object,
    /// Refers to something that is not set. That is an error only if this setting is used.
    Unresolved(String),
}

/// A value, and where it was set.
#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub(super) value: Value,
    /// Where it was set. A flag has no place.
    pub(super) span: Option<Span>,
}

impl Entry {
    pub(super) fn error(&self, message: String) -> Diagnostic {
        match self.span {
            Some(span) => Diagnostic::at(span, message),
            None => Diagnostic::new(message),
        }
    }
}

/// Every setting, by the keys that lead to it. Keys match whatever their letter case, except where
/// they are names that the user chose.
#[derive(Default)]
pub(super) struct Tree(BTreeMap<Vec<String>, Entry>);

pub(super) fn path(steps: &[&str]) -> Vec<String> {
    steps.iter().map(|step| (*step).to_owned()).collect()
}

impl Tree {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// Later settings win, and objects merge.
    pub(super) fn set(&mut self, path: Vec<String>, value: Value, span: Option<Span>) {
        self.0.insert(canonical(path), Entry { value, span });
    }

    pub(super) fn set_text(&mut self, steps: &[&str], text: impl Into<String>, span: Option<Span>) {
        self.set(path(steps), Value::Text(text.into()), span);
    }

    pub(super) fn remove(&mut self, path: &[String]) {
        let doomed: Vec<_> = self.under(path).map(|(rest, _)| [path, rest].concat()).collect();
        for path in &doomed {
            self.0.remove(path);
        }
    }

    pub(super) fn get(&self, path: &[String]) -> Option<&Entry> {
        self.0.get(path)
    }

    /// The entry at `prefix` and all below it, each with the rest of its path.
    pub(super) fn under<'a>(
        &'a self,
        prefix: &[String],
    ) -> impl Iterator<Item = (&'a [String], &'a Entry)> {
        self.0
            .range(prefix.to_vec()..)
            .map_while(move |(path, entry)| Some((path.strip_prefix(prefix)?, entry)))
    }

    /// The keys of the object at `prefix`.
    pub(super) fn children(&self, prefix: &[String]) -> BTreeSet<String> {
        self.under(prefix).filter_map(|(rest, _)| rest.first().cloned()).collect()
    }

    /// Every setting as `key: value`.
    pub(super) fn listing(&self) -> Vec<String> {
        let line = |(path, entry): (&Vec<String>, &Entry)| match &entry.value {
            Value::Text(text) => Some(format!("{}: {text:?}", path.join("."))),
            Value::List(items) => Some(format!("{}: {items:?}", path.join("."))),
            Value::Object | Value::Unresolved(_) => None,
        };
        self.0.iter().filter_map(line).collect()
    }
}
