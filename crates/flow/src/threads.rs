//! A bounded number of threads for work that blocks.

use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

/// The most threads, even where a setting asks for no limit.
const MAX_THREADS: usize = 64;

/// One piece of work for whichever thread is free.
type Work = Box<dyn FnOnce() + Send>;

/// Starts threads as work comes, up to a limit.
pub(crate) struct Threads {
    queue: Sender<Work>,
    /// The end of `queue` from which the threads take work.
    waiting: Arc<Mutex<Receiver<Work>>>,
    limit: usize,
    started: Vec<JoinHandle<()>>,
}

impl Threads {
    pub(crate) fn new(limit: usize) -> Self {
        let (queue, waiting) = mpsc::channel();
        let waiting = Arc::new(Mutex::new(waiting));
        let limit = limit.clamp(1, MAX_THREADS);
        Self { queue, waiting, limit, started: Vec::new() }
    }

    pub(crate) fn add(&mut self, work: impl FnOnce() + Send + 'static) {
        if self.started.len() < self.limit {
            let waiting = self.waiting.clone();
            self.started.push(thread::spawn(move || {
                while let Some(work) = waiting.lock().ok().and_then(|waiting| waiting.recv().ok()) {
                    work();
                }
            }));
        }
        let _ = self.queue.send(Box::new(work));
    }

    /// Drops the work that has not begun. A thread that holds the lock is idle, so then there is
    /// none.
    pub(crate) fn clear(&self) {
        if let Ok(waiting) = self.waiting.try_lock() {
            while waiting.try_recv().is_ok() {}
        }
    }

    /// Waits for all the work.
    pub(crate) fn finish(self) {
        drop(self.queue);
        for thread in self.started {
            // A panic there has been printed already.
            let _ = thread.join();
        }
    }
}
