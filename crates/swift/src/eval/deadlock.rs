//! Explaining a run in which every statement waits for another.

use std::iter::successors;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::strand::State;
use crate::diagnostic::Diagnostic;
use crate::file::Instance;
use crate::source::Span;
use crate::value::Key;

/// A cycle through a long array is cut to this many steps.
const MAX_SHOWN: usize = 8;

/// Who could write what.
struct Graph<'a> {
    strands: &'a [&'a State],
    /// The first strand found with a claim on each place, of its own or through an enclosing claim.
    writers: FxHashMap<(*const Instance, Vec<Key>), usize>,
}

impl<'a> Graph<'a> {
    fn new(strands: &'a [&'a State]) -> Self {
        let mut writers = FxHashMap::default();
        for (at, strand) in strands.iter().enumerate() {
            for (_, held) in strand.claims.borrow().iter() {
                for claim in successors(Some(held), |claim| claim.parent.as_ref()) {
                    let address = claim.node.address();
                    writers.entry((Rc::as_ptr(address.instance()), address.path())).or_insert(at);
                }
            }
        }
        Self { strands, writers }
    }

    /// A strand that this one waits for: the closest writer of what it reads, or part of its
    /// iteration.
    fn blocker(&self, at: usize) -> Option<usize> {
        let Some(node) = self.strands[at].awaited.borrow().clone() else {
            let is_within = |other: &&State| {
                let mut turns = successors(other.turn.as_ref(), |turn| turn.outer.as_ref());
                turns.any(|turn| std::ptr::eq(turn.waiter.as_ptr(), self.strands[at]))
            };
            return self.strands.iter().position(is_within);
        };
        let (instance, path) = (Rc::as_ptr(node.address().instance()), node.address().path());
        (0..=path.len())
            .rev()
            .find_map(|length| self.writers.get(&(instance, path[..length].to_vec())).copied())
    }
}

pub(super) fn explain(strands: &[&State], spans: &[Span]) -> Diagnostic {
    let graph = Graph::new(strands);
    let (mut trail, mut seen) = (Vec::new(), FxHashMap::default());
    let mut next = (0..strands.len()).min_by_key(|at| strands[*at].statement);
    while let Some(at) = next.filter(|at| !seen.contains_key(at)) {
        seen.insert(at, trail.len());
        trail.push(at);
        next = graph.blocker(at);
    }
    let cycle = trail[next.map_or(0, |at| seen[&at])..].iter().map(|at| strands[*at]);
    let waits: Vec<_> = cycle
        .map(|strand| {
            (
                spans[strand.statement as usize],
                strand.awaited.borrow().as_ref().map(|node| format!("`{}`", node.address())),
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
