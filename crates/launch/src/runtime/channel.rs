//! Runs a client on a thread of its own, beside the loop that carries its messages.

use std::io;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use regatta_node::signals;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::oneshot;

use super::inbox::Input;
use crate::session::{Notice, Request};

/// How long an interrupted run waits for a client whose output nobody reads.
const INTERRUPTED_TIMEOUT: Duration = Duration::from_secs(3);

/// A client's two-way line to a launcher, for use from an ordinary thread.
pub struct Channel {
    requests: Arc<dyn Fn(Request) + Send + Sync>,
    pub(crate) notices: mpsc::Receiver<Notice>,
}

impl Channel {
    /// Sends a request. It does not wait.
    pub fn send(&self, request: Request) {
        (self.requests)(request);
    }

    /// A function by which other threads can send requests.
    pub fn sender(&self) -> Arc<dyn Fn(Request) + Send + Sync> {
        self.requests.clone()
    }

    /// Waits for the next notice. There is none once the launcher is gone.
    pub fn receive(&self) -> Option<Notice> {
        self.notices.recv().ok()
    }
}

/// A client that runs, and whose result is yet to come.
pub(super) struct ClientThread<T> {
    pub(super) result: oneshot::Receiver<T>,
}

impl<T: Send + 'static> ClientThread<T> {
    /// Starts `client` with a channel that calls `requests` and is fed from `notices`.
    pub(super) fn start(
        requests: impl Fn(Request) + Send + Sync + 'static,
        mut notices: UnboundedReceiver<Notice>,
        client: impl FnOnce(Channel) -> T + Send + 'static,
    ) -> io::Result<Self> {
        let (to_thread, from_loop) = mpsc::channel();
        tokio::spawn(async move {
            while let Some(notice) = notices.recv().await
                && to_thread.send(notice).is_ok()
            {}
        });
        let channel = Channel { requests: Arc::new(requests), notices: from_loop };
        let (done, result) = oneshot::channel();
        std::thread::Builder::new()
            .name("client".into())
            .spawn(move || done.send(client(channel)).ok())?;
        Ok(Self { result })
    }

    /// Waits for the client's result, but not for long after a signal that ends the run.
    pub(super) async fn join(
        mut self,
        inputs: &mut UnboundedReceiver<Input>,
        mut is_interrupted: bool,
    ) -> Option<T> {
        loop {
            tokio::select! {
                result = &mut self.result => return result.ok(),
                () = tokio::time::sleep(INTERRUPTED_TIMEOUT), if is_interrupted => return None,
                Some(input) = inputs.recv() => if let Input::Signal(signal) = input {
                    is_interrupted |= signal == signals::GUARD_DIED || signals::terminates(signal);
                }
            }
        }
    }
}
