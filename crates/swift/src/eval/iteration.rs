//! Loop iterations in progress, and the limit on their number.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};
use std::task::Poll;

use super::waking::Waker;

/// Counts the iterations in progress of one `foreach` statement, over all its executions.
pub(super) struct IterationLimit {
    in_progress: Cell<usize>,
    limit: Cell<usize>,
    /// The loops that wait to start another iteration.
    held_back: RefCell<VecDeque<Weak<Waker>>>,
}

impl IterationLimit {
    pub(super) fn new(limit: usize) -> Self {
        let limit = Cell::new(limit.max(1));
        Self { in_progress: Cell::new(0), limit, held_back: RefCell::default() }
    }

    /// Counts one more iteration if there is room. Otherwise `waker` is woken when there is.
    pub(super) fn poll_room(&self, waker: &Rc<Waker>) -> Poll<()> {
        if self.in_progress.get() < self.limit.get() {
            self.in_progress.update(|count| count + 1);
            return Poll::Ready(());
        }
        self.held_back.borrow_mut().push_back(Rc::downgrade(waker));
        Poll::Pending
    }

    /// Doubles the limit if it holds a loop back, and says whether it did. Early iterations may be
    /// waiting for later ones.
    pub(super) fn widen(&self) -> bool {
        let held_back = self.held_back.take();
        if !held_back.is_empty() && self.in_progress.get() >= self.limit.get() {
            self.limit.update(|limit| limit.saturating_mul(2));
        }
        for waker in held_back.iter().filter_map(Weak::upgrade) {
            waker.wake();
        }
        !held_back.is_empty()
    }
}

/// The loop that an [`Iteration`] belongs to.
pub(super) enum Loop {
    Foreach(Rc<IterationLimit>),
    /// An `iterate`, whose coroutine waits for each iteration to end.
    Iterate(Weak<Waker>),
}

/// One iteration. Every coroutine that is part of it holds it, so it ends when the last one does.
pub(super) struct Iteration {
    pub(super) of: Loop,
    /// The iteration of the enclosing loop.
    pub(super) outer: Option<Rc<Iteration>>,
}

impl Drop for Iteration {
    fn drop(&mut self) {
        let waiter = match &self.of {
            Loop::Iterate(waiter) => waiter.upgrade(),
            Loop::Foreach(limit) => {
                limit.in_progress.update(|count| count - 1);
                limit.held_back.borrow_mut().pop_front().and_then(|waiter| waiter.upgrade())
            }
        };
        if let Some(waiter) = waiter {
            waiter.wake();
        }
        // Recursion through a loop makes the chain too long to drop recursively.
        let mut outer = self.outer.take();
        while let Some(mut last) = outer.and_then(Rc::into_inner) {
            outer = last.outer.take();
        }
    }
}
