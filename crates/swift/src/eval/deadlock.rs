//! Explaining a run in which every statement waits for another.

use std::iter::successors;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::coroutine::CoroutineState;
use super::iteration::Loop;
use crate::diagnostic::Diagnostic;
use crate::file::VariableInstance;
use crate::key::Key;
use crate::source::Span;

/// A cycle through a long array is cut to this many steps.
const MAX_SHOWN: usize = 8;

/// Who could write what.
struct Graph<'a> {
    coroutines: &'a [&'a CoroutineState],
    /// The first coroutine found with a claim on each place, of its own or through an enclosing claim.
    writers: FxHashMap<(*const VariableInstance, Vec<Key>), usize>,
}

impl<'a> Graph<'a> {
    fn new(coroutines: &'a [&'a CoroutineState]) -> Self {
        let mut writers = FxHashMap::default();
        for (at, coroutine) in coroutines.iter().enumerate() {
            for (_, held) in coroutine.claims.borrow().iter() {
                for claim in successors(Some(held), |claim| claim.parent.as_ref()) {
                    let address = claim.node.address();
                    writers.entry((Rc::as_ptr(address.instance()), address.path())).or_insert(at);
                }
            }
        }
        Self { coroutines, writers }
    }

    /// A coroutine that this one waits for: the closest writer of what it reads, or part of its
    /// iteration.
    fn blocker(&self, at: usize) -> Option<usize> {
        let Some(node) = self.coroutines[at].awaited.borrow().clone() else {
            let is_within = |other: &&CoroutineState| {
                let mut iterations =
                    successors(other.iteration.as_ref(), |iteration| iteration.outer.as_ref());
                let waker = Rc::as_ptr(&self.coroutines[at].waker);
                iterations
                    .any(|it| matches!(&it.of, Loop::Iterate(waiter) if waiter.as_ptr() == waker))
            };
            return self.coroutines.iter().position(is_within);
        };
        let (instance, path) = (Rc::as_ptr(node.address().instance()), node.address().path());
        (0..=path.len())
            .rev()
            .find_map(|length| self.writers.get(&(instance, path[..length].to_vec())).copied())
    }
}

/// The error that names one cycle among `coroutines`. `spans` are the places of the statements.
pub(super) fn explain(coroutines: &[&CoroutineState], spans: &[Span]) -> Diagnostic {
    let graph = Graph::new(coroutines);
    let mut trail = Vec::new();
    let mut seen = FxHashMap::default();
    let mut next = (0..coroutines.len()).min_by_key(|at| coroutines[*at].statement);
    while let Some(at) = next.filter(|at| !seen.contains_key(at)) {
        seen.insert(at, trail.len());
        trail.push(at);
        next = graph.blocker(at);
    }
    let cycle = trail[next.map_or(0, |at| seen[&at])..].iter().map(|at| coroutines[*at]);
    let waits: Vec<_> = cycle
        .map(|coroutine| {
            (
                spans[coroutine.statement as usize],
                coroutine.awaited.borrow().as_ref().map(|node| format!("`{}`", node.address())),
            )
        })
        .collect();
    let names: Vec<&str> = waits.iter().filter_map(|(_, name)| name.as_deref()).collect();
    let mut shown = names[..names.len().min(MAX_SHOWN)].to_vec();
    shown.extend((names.len() > MAX_SHOWN).then_some("..."));
    shown.extend(names.first());
    let mut error = Diagnostic::new(format!("deadlock: {}", shown.join(" needs ")));
    for (span, name) in waits.iter().take(MAX_SHOWN) {
        if error.labels.iter().all(|(other, _)| other != span) {
            error = error.label(
                *span,
                format!("waits for {}", name.as_deref().unwrap_or("its iteration to end")),
            );
        }
    }
    error.note("an array is complete only when every statement that could write it has finished")
}
