//! The queue by which an agent's tokio tasks and threads tell its main loop what has happened.

use std::io;

use regatta_node::{Observation, link, signals};
use regatta_pmix::engine::Connection;
use tokio::net::TcpStream;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::JoinHandle;

use super::plan::NodePlan;
use crate::agent::Event;
use crate::head::{self, ClientId};
use crate::message::{Message, Report};
use crate::session::Notice;
use crate::spec::JobId;
use crate::tree::NodeId;

/// What the main loop is told.
pub(super) enum Input {
    /// Something for the agent's state machine.
    Agent(Event),
    /// A message that a thread has for this neighbour.
    Send(NodeId, Message),
    /// This process has got a signal.
    Signal(i32),
    /// A child's agent has connected.
    Linked(NodeId, link::Sender, link::Receiver),
    /// The time that a start usually takes has passed since the agents of these children were
    /// started. The user is told of those that have not connected.
    StartIsSlow(Vec<NodeId>),
    /// A client has connected. Notices for it go into this queue, and this tokio task writes them
    /// to its connection.
    Client(ClientId, UnboundedSender<Notice>, JoinHandle<()>),
    /// A process has connected to the PMIx server.
    Accepted(TcpStream),
    /// Bytes from a PMIx or PMI connection.
    Received(Connection, Vec<u8>),
    /// A PMIx or PMI connection has closed.
    Closed(Connection),
    /// A job's observers are in place, so its ranks can start.
    Prepared(JobId, NodePlan, Observation),
    /// A job's ranks have ended, and their descendants have had a moment to finish their output.
    RanksEnded(JobId),
}

/// A handle for sending [`Input`]s to the main loop. What is sent after the loop has ended is
/// dropped.
#[derive(Clone)]
pub(super) struct Inbox(UnboundedSender<Input>);

impl Inbox {
    /// Makes the queue and returns both its ends. From now on each signal that the agent handles
    /// arrives as an [`Input::Signal`], even one that came earlier, while the guard had it blocked.
    pub(super) fn with_signals() -> io::Result<(Self, UnboundedReceiver<Input>)> {
        let (sender, inputs) = mpsc::unbounded_channel();
        let inbox = Self(sender);
        let for_signals = inbox.clone();
        signals::catch(signals::handled(), move |signal| for_signals.send(Input::Signal(signal)))?;
        Ok((inbox, inputs))
    }

    pub(super) fn send(&self, input: Input) {
        let _ = self.0.send(input);
    }

    /// Has the agent tell the launcher something.
    pub(super) fn report(&self, report: Report) {
        self.send(Input::Agent(Event::Local(report)));
    }

    pub(super) fn tell_head(&self, input: head::Input) {
        self.send(Input::Agent(Event::Head(input)));
    }
}
