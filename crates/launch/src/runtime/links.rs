//! The links from an agent to its parent and its children.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use regatta_node::link;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use super::inbox::{Inbox, Input};
use crate::agent::Event;
use crate::message::{Message, Traffic, TreeSettings};
use crate::tree::NodeId;

/// The bytes that have crossed one link.
#[derive(Default)]
struct Counters {
    sent: AtomicU64,
    received: AtomicU64,
}

/// The queues of what is to be sent to each neighbour.
#[derive(Default)]
pub(super) struct Links {
    queues: BTreeMap<NodeId, UnboundedSender<Message>>,
    with_parent: Arc<Counters>,
}

/// The messages that wait for a neighbour's connection.
pub(super) struct UnsentMessages {
    neighbour: NodeId,
    /// What a child is sent before all else.
    settings: Option<TreeSettings>,
    queue: UnboundedReceiver<Message>,
    counters: Arc<Counters>,
}

impl Links {
    pub(super) fn add_parent(&mut self, parent: NodeId) -> UnsentMessages {
        UnsentMessages {
            neighbour: parent,
            settings: None,
            queue: self.add_queue(parent),
            counters: self.with_parent.clone(),
        }
    }

    pub(super) fn add_child(&mut self, child: NodeId, settings: TreeSettings) -> UnsentMessages {
        UnsentMessages {
            neighbour: child,
            settings: Some(settings),
            queue: self.add_queue(child),
            counters: Arc::default(),
        }
    }

    fn add_queue(&mut self, neighbour: NodeId) -> UnboundedReceiver<Message> {
        let (sender, queue) = mpsc::unbounded_channel();
        self.queues.insert(neighbour, sender);
        queue
    }

    pub(super) fn has(&self, neighbour: NodeId) -> bool {
        self.queues.contains_key(&neighbour)
    }

    pub(super) fn send(&self, neighbour: NodeId, message: Message) {
        if let Some(queue) = self.queues.get(&neighbour) {
            // A link that has broken is reported by the tokio task that reads it.
            let _ = queue.send(message);
        }
    }

    /// Closes a link once its queue is empty.
    pub(super) fn close(&mut self, neighbour: NodeId) {
        self.queues.remove(&neighbour);
    }

    pub(super) fn close_all(&mut self) {
        self.queues.clear();
    }

    pub(super) fn traffic_with_parent(&self) -> Traffic {
        let Counters { sent, received } = &*self.with_parent;
        Traffic { sent: sent.load(Relaxed), received: received.load(Relaxed) }
    }
}

impl UnsentMessages {
    /// Carries messages both ways over a connection. It ends when the link is closed and all is sent.
    pub(super) async fn carry(
        mut self,
        mut sender: link::Sender,
        receiver: link::Receiver,
        inbox: Inbox,
    ) {
        tokio::spawn(receive(self.neighbour, receiver, self.counters.clone(), inbox));
        if let Some(settings) = &self.settings
            && sender.send(settings).await.is_err()
        {
            return;
        }
        while let Some(message) = self.queue.recv().await
            && let Ok(bytes) = sender.send(&message).await
        {
            self.counters.sent.fetch_add(bytes as u64, Relaxed);
        }
    }
}

async fn receive(
    neighbour: NodeId,
    mut receiver: link::Receiver,
    counters: Arc<Counters>,
    inbox: Inbox,
) {
    let cause = loop {
        match receiver.receive().await {
            Ok(message) => inbox.send(Input::Agent(Event::Message(neighbour, message))),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                break "its agent ended".to_owned();
            }
            Err(error) => break error.to_string(),
        }
        counters.received.store(receiver.received, Relaxed);
    };
    inbox.send(Input::Agent(Event::Lost(neighbour, cause)));
}
