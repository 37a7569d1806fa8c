//! Explaining a run in which every statement waits for another.

use std::iter::successors;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::coroutine::CoroutineState;
use super::iteration::Loop;
use crate::diagnostic::Diagnostic;
use crate::file::{Address, VariableInstance};
use crate::key::Key;
use crate::source::Span;

/// A cycle through a long array is cut to this many steps.
const MAX_SHOWN: usize = 8;

/// A variable or a part of one, in a form that can be hashed.
#[derive(PartialEq, Eq, Hash)]
struct PartId {
    variable: *const VariableInstance,
    path: Vec<Key>,
}

impl PartId {
    fn of(address: &Address) -> Self {
        Self { variable: Rc::as_ptr(address.instance()), path: address.path() }
    }
}

/// Says which coroutine waits for which. Each is known by its position in `coroutines`.
struct WaitGraph<'a> {
    coroutines: &'a [&'a CoroutineState],
    /// For each part of a variable, the first coroutine that may write it or something within it.
    writers: FxHashMap<PartId, usize>,
}

impl<'a> WaitGraph<'a> {
    fn new(coroutines: &'a [&'a CoroutineState]) -> Self {
        let mut writers = FxHashMap::default();
        for (position, coroutine) in coroutines.iter().enumerate() {
            for (_, held) in coroutine.claims.borrow().iter() {
                for claim in successors(Some(held), |claim| claim.parent.as_ref()) {
                    writers.entry(PartId::of(claim.node.address())).or_insert(position);
                }
            }
        }
        Self { coroutines, writers }
    }

    /// A coroutine that the one at `position` waits for.
    fn blocker(&self, position: usize) -> Option<usize> {
        let waiter = self.coroutines[position];
        match &*waiter.awaited.borrow() {
            Some(node) => self.closest_writer(node.address()),
            None => self.coroutines.iter().position(|other| is_in_iteration_of(other, waiter)),
        }
    }

    /// The writer of `address`, or else of the smallest array or struct around it.
    fn closest_writer(&self, address: &Address) -> Option<usize> {
        let mut part = PartId::of(address);
        loop {
            if let Some(writer) = self.writers.get(&part) {
                return Some(*writer);
            }
            part.path.pop()?;
        }
    }

    /// The cycle that is reached from the script's earliest waiting statement. If the chain of waits
    /// ends without closing, this is the whole chain.
    fn cycle(&self) -> Vec<usize> {
        let mut trail = Vec::new();
        let mut step_of = FxHashMap::default();
        let mut next = (0..self.coroutines.len()).min_by_key(|at| self.coroutines[*at].statement);
        while let Some(position) = next {
            if let Some(step) = step_of.insert(position, trail.len()) {
                return trail.split_off(step);
            }
            trail.push(position);
            next = self.blocker(position);
        }
        trail
    }
}

/// Whether `coroutine` is part of an iteration that the `iterate` statement `looping` waits for.
fn is_in_iteration_of(coroutine: &CoroutineState, looping: &CoroutineState) -> bool {
    let waker = Rc::as_ptr(&looping.waker);
    let mut iterations =
        successors(coroutine.iteration.as_ref(), |iteration| iteration.outer.as_ref());
    iterations.any(|it| matches!(&it.of, Loop::Iterate(waiter) if waiter.as_ptr() == waker))
}

/// One statement of a cycle.
struct Wait {
    statement: Span,
    /// The variable that it waits for, in quotes. An `iterate` waits for none.
    variable: Option<String>,
}

/// The error that names one cycle among `coroutines`. `spans` are the places of the statements.
pub(super) fn explain(coroutines: &[&CoroutineState], spans: &[Span]) -> Diagnostic {
    let mut waits = Vec::new();
    for position in WaitGraph::new(coroutines).cycle() {
        let coroutine = coroutines[position];
        let awaited = coroutine.awaited.borrow();
        waits.push(Wait {
            statement: spans[coroutine.statement as usize],
            variable: awaited.as_ref().map(|node| format!("`{}`", node.address())),
        });
    }
    let names: Vec<&str> = waits.iter().filter_map(|wait| wait.variable.as_deref()).collect();
    let mut shown = names.clone();
    if shown.len() > MAX_SHOWN {
        shown.truncate(MAX_SHOWN);
        shown.push("...");
    }
    shown.extend(names.first());
    let mut error = Diagnostic::new(format!("deadlock: {}", shown.join(" needs ")));
    for wait in waits.iter().take(MAX_SHOWN) {
        if error.labels.iter().all(|(labelled, _)| *labelled != wait.statement) {
            let awaited = wait.variable.as_deref().unwrap_or("its iteration to end");
            error = error.label(wait.statement, format!("waits for {awaited}"));
        }
    }
    error.note("an array is complete only when every statement that could write it has finished")
}
