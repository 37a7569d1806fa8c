//! A handle on a site whose work is done by a thread of its own.

use std::sync::mpsc::Sender;
use std::thread::JoinHandle;

use crate::site::{Attempt, AttemptId, Site};

/// A call of one of [`Site`]'s methods, on its way to the site's thread.
pub(super) enum Call {
    Submit(Box<Attempt>),
    Cancel(AttemptId),
    CaptureStacks(Vec<AttemptId>),
    Close,
}

/// Puts each call in the queue of the site's thread, whose messages are of the type `M`.
pub(super) struct ThreadedSite<M> {
    pub(super) queue: Sender<M>,
    pub(super) thread: JoinHandle<()>,
    pub(super) default_parallelism: usize,
}

impl<M: From<Call>> ThreadedSite<M> {
    fn send(&self, call: Call) {
        // The thread ends only when it is told to close.
        let _ = self.queue.send(call.into());
    }
}

impl<M: From<Call>> Site for ThreadedSite<M> {
    fn default_parallelism(&self) -> usize {
        self.default_parallelism
    }

    fn submit(&mut self, attempt: Attempt) {
        self.send(Call::Submit(Box::new(attempt)));
    }

    fn cancel(&mut self, attempt: AttemptId) {
        self.send(Call::Cancel(attempt));
    }

    fn capture_stacks(&mut self, attempts: Vec<AttemptId>) {
        self.send(Call::CaptureStacks(attempts));
    }

    fn close(self: Box<Self>) {
        self.send(Call::Close);
        // A panic there has been printed already.
        let _ = self.thread.join();
    }
}
