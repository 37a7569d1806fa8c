//! Reaches a launcher that another process runs: a pool, or a live run.

use std::io;
use std::time::Duration;

use regatta_node::link::{self, Contact, block_on};
use regatta_node::signals;
use tokio::sync::mpsc::{self, UnboundedSender};

use super::channel::{Channel, ClientThread};
use super::inbox::{Inbox, Input};
use crate::session::{Notice, Request};

/// Sends one request to a launcher, and returns the first thing that it says.
pub fn ask(
    contact: &Contact,
    request: &Request,
    time_limit: Option<Duration>,
) -> io::Result<Notice> {
    let exchange = async {
        let (mut sender, mut receiver) = contact.connect().await?;
        sender.send(request).await?;
        receiver.receive().await
    };
    block_on(async { tokio::time::timeout(time_limit.unwrap_or(Duration::MAX), exchange).await? })
}

/// Runs `client` against a pool. Signals to this process go to the client's session. There is no
/// result if a signal came while the client was stuck.
pub fn connect<T: Send + 'static>(
    contact: &Contact,
    client: impl FnOnce(Channel) -> T + Send + 'static,
) -> io::Result<Option<T>> {
    block_on(async {
        let (mut sender, receiver) = contact.connect().await?;
        let (requests, mut unsent) = mpsc::unbounded_channel::<Request>();
        tokio::spawn(async move {
            while let Some(request) = unsent.recv().await
                && sender.send(&request).await.is_ok()
            {}
        });
        // A launcher that has gone is noticed by the tokio task that reads its notices.
        let send = move |request| requests.send(request).unwrap_or_default();
        let (notices, received) = mpsc::unbounded_channel();
        let mut session = tokio::spawn(receive_until_ended(receiver, notices));
        let (_inbox, mut inputs) = Inbox::with_signals()?;
        let mut client = ClientThread::start(send.clone(), received, client)?;
        let mut is_interrupted = false;
        loop {
            tokio::select! {
                result = &mut client.result => return Ok(result.ok()),
                _ = &mut session => return Ok(client.join(&mut inputs, is_interrupted).await),
                Some(Input::Signal(signal)) = inputs.recv() => if signal != libc::SIGCHLD {
                    let signal = if signal == signals::GUARD_DIED { libc::SIGTERM } else { signal };
                    is_interrupted |= signals::terminates(signal);
                    send(Request::Signal { run: None, signal });
                }
            }
        }
    })
}

async fn receive_until_ended(mut receiver: link::Receiver, notices: UnboundedSender<Notice>) {
    while let Ok(notice) = receiver.receive::<Notice>().await {
        let is_last = matches!(notice, Notice::Ended(_));
        if notices.send(notice).is_err() || is_last {
            return;
        }
    }
}
