//! What the server knows of each connection.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::interface::Connection;
use crate::process::Proc;
use crate::status::Status;
use crate::structures::App;
use crate::value::Info;
use crate::wire::Encoding;

/// What is spoken on a connection, and by whom.
#[derive(Clone)]
pub(super) enum Protocol {
    /// A PMIx client or tool has connected, and must say who it is by the deadline.
    Greeting { deadline: Duration },
    /// `major_version` is that of its libpmix, which decides the shape of a few messages.
    Pmix { name: Proc, major_version: u32, encoding: Encoding },
    /// A rank's inherited socket, which begins with PMI-1.
    Pmi1 { name: Proc },
    /// A rank's inherited socket, on which the rank has asked for PMI-2.
    Pmi2 { name: Proc },
}

/// The process at the other end of a connection.
pub(super) struct Peer {
    pub(super) protocol: Protocol,
    /// The beginning of a message that has not fully arrived.
    pub(super) unread: Vec<u8>,
    /// Whether it has registered for all events that have no handler of their own.
    pub(super) wants_all_events: bool,
    pub(super) wanted_events: BTreeSet<Status>,
    /// In PMI, the fields that begin the reply to each request that is under way, by its tag.
    pub(super) reply_headers: BTreeMap<u32, String>,
    /// In PMI-1, the programs of a spawn whose last program has not come yet.
    pub(super) programs_to_spawn: Vec<App>,
    /// The keys and values that have come with those programs.
    pub(super) values_for_spawn: Vec<Info>,
}

impl Peer {
    pub(super) fn new(protocol: Protocol) -> Self {
        Self {
            protocol,
            unread: Vec::new(),
            wants_all_events: false,
            wanted_events: BTreeSet::new(),
            reply_headers: BTreeMap::new(),
            programs_to_spawn: Vec::new(),
            values_for_spawn: Vec::new(),
        }
    }

    /// Its name, if it speaks PMIx.
    pub(super) fn pmix_name(&self) -> Option<&Proc> {
        match &self.protocol {
            Protocol::Pmix { name, .. } => Some(name),
            _ => None,
        }
    }
}

/// Where the reply to a request goes.
#[derive(Clone, Copy)]
pub(super) struct ReplyTo {
    pub(super) connection: Connection,
    /// Tells the request from others that are under way on that connection.
    pub(super) tag: u32,
}
