//! How a waiting coroutine is made to run again.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};
use std::task::Poll;

/// The numbers of the coroutines that have been woken, oldest first.
pub(super) type ReadyQueue = Rc<RefCell<VecDeque<usize>>>;

/// Puts one coroutine in the [`ReadyQueue`].
pub(super) struct Waker {
    /// The coroutine's position in the evaluator's list.
    pub(super) number: Cell<usize>,
    /// Whether it is due to run already.
    pub(super) is_queued: Cell<bool>,
    ready: ReadyQueue,
}

impl Waker {
    /// For a new coroutine, which runs without being woken.
    pub(super) fn new(ready: &ReadyQueue) -> Rc<Self> {
        Rc::new(Self { number: Cell::new(0), is_queued: Cell::new(true), ready: ready.clone() })
    }

    pub(super) fn wake(&self) {
        if !self.is_queued.replace(true) {
            self.ready.borrow_mut().push_back(self.number.get());
        }
    }
}

/// The coroutines that wait for one thing.
#[derive(Default)]
pub(super) struct Waiters(Vec<Weak<Waker>>);

impl Waiters {
    /// Adds one, and gives what its poll should return.
    pub(super) fn add<T>(&mut self, waiter: &Rc<Waker>) -> Poll<T> {
        self.0.push(Rc::downgrade(waiter));
        Poll::Pending
    }

    pub(super) fn wake_all(&mut self) {
        for waker in std::mem::take(&mut self.0).iter().filter_map(Weak::upgrade) {
            waker.wake();
        }
    }
}
