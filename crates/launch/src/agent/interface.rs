//! What an agent is told has happened, and what it wants done.

use std::sync::Arc;

use regatta_node::{Exit, Leftover};
use regatta_pmix::Rank;
use regatta_pmix::engine::Connection;

use crate::head::{BatchSystemCall, ClientId, Input};
use crate::message::{Message, Order, Report, TreeSettings};
use crate::session::Notice;
use crate::spec::JobId;
use crate::tree::NodeId;

/// Something that an agent is told has happened.
pub(crate) enum Event {
    /// A message has come from this neighbour.
    Message(NodeId, Message),
    /// The link to a neighbour broke, or a child could not be started. The text says why.
    Lost(NodeId, String),
    /// This node has something to tell the launcher.
    Local(Report),
    /// One of this node's ranks has ended.
    Exited(JobId, Rank, Exit),
    /// Something has come for the head, which only the root has.
    Head(Input),
}

/// Something that an agent wants done with sockets, processes or files.
#[derive(Debug)]
pub(crate) enum Action {
    /// Sends a message to this neighbour.
    Send(NodeId, Message),
    /// Starts the agents of these children.
    Start(Vec<NodeId>, TreeSettings),
    /// Drops the link to this neighbour.
    Disconnect(NodeId),
    /// Carries out an order that concerns this node's processes or files.
    Perform(Arc<Order>),
    /// Writes to a connection of the PMIx server.
    Write(Connection, Vec<u8>),
    /// Closes such a connection.
    Close(Connection),
    /// Removes a file or folder when the job ends.
    CleanUp(JobId, Leftover),
    /// Writes a line, with this priority, to the system's log.
    Syslog(i32, String),
    /// Adds another agent's entry to our own log.
    Log(String),
    /// Tells a client of the launcher something.
    Tell(ClientId, Notice),
    /// Asks Slurm for something.
    AskBatchSystem(BatchSystemCall),
    /// Ends every process of this agent, and then the agent.
    Exit,
}
