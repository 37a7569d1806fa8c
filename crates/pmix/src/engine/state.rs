//! The server's state, its clock, and its way of replying.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::interface::{CallId, Connection, Output};
use super::peer::{Peer, Protocol, ReplyTo};
use super::registered::RegisteredJob;
use super::waiting::{HeartbeatMonitor, KeptEvent, LocalMembers, PendingCall, WaitingGet};
use crate::process::Proc;
use crate::status::Status;
use crate::wire::{Encoding, Frame, Writer};

/// A server of PMIx, PMI-1 and PMI-2 for the ranks of one node.
pub struct Engine {
    pub(super) name: Proc,
    pub(super) now: Duration,
    last_serial: u64,
    pub(super) peers: BTreeMap<Connection, Peer>,
    /// The connections that may not have greeted us yet. The deadline is asked for at every event,
    /// and looks through these alone.
    pub(super) newcomers: Vec<Connection>,
    /// The jobs, by namespace.
    pub(super) jobs: BTreeMap<String, RegisteredJob>,
    pub(super) calls: BTreeMap<CallId, PendingCall>,
    pub(super) gets: Vec<WaitingGet>,
    /// The collectives that some of this node's members have entered, and others not.
    pub(super) entering: Vec<LocalMembers>,
    /// The members of each group, in the order of their numbers in it.
    pub(super) groups: BTreeMap<String, Vec<Proc>>,
    pub(super) kept_events: VecDeque<KeptEvent>,
    pub(super) monitors: Vec<HeartbeatMonitor>,
    pub(super) outputs: VecDeque<Output>,
}

impl Engine {
    /// A server that tools and events know by this name.
    pub fn new(name: Proc) -> Self {
        Self {
            name,
            now: Duration::ZERO,
            last_serial: 0,
            peers: BTreeMap::new(),
            newcomers: Vec::new(),
            jobs: BTreeMap::new(),
            calls: BTreeMap::new(),
            gets: Vec::new(),
            entering: Vec::new(),
            groups: BTreeMap::new(),
            kept_events: VecDeque::new(),
            monitors: Vec::new(),
            outputs: VecDeque::new(),
        }
    }

    /// The server's own name.
    pub fn name(&self) -> &Proc {
        &self.name
    }

    /// The next thing for the host to do.
    pub fn poll(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    /// Sets the time, counted from any fixed moment, and acts on what has expired.
    pub fn advance(&mut self, now: Duration) {
        self.now = now;
        self.newcomers = self.awaited_greetings().map(|(connection, _)| connection).collect();
        if self.deadline().is_none_or(|deadline| deadline > now) {
            return;
        }
        let silent: Vec<_> =
            self.awaited_greetings().filter(|(_, deadline)| *deadline <= now).collect();
        for (connection, _) in silent {
            self.hang_up(connection);
        }
        self.expire_gets();
        self.expire_collectives();
        self.expire_monitors();
    }

    /// When [`Engine::advance`] next has something to do.
    pub fn deadline(&self) -> Option<Duration> {
        let greetings = self.awaited_greetings().map(|(_, deadline)| deadline);
        let gets = self.gets.iter().filter_map(|get| get.deadline);
        let collectives = self.entering.iter().filter_map(|members| members.deadline);
        let monitors = self.monitors.iter().map(|monitor| monitor.deadline);
        greetings.chain(gets).chain(collectives).chain(monitors).min()
    }

    fn awaited_greetings(&self) -> impl Iterator<Item = (Connection, Duration)> {
        self.newcomers.iter().filter_map(|&connection| match self.protocol(connection)? {
            Protocol::Greeting { deadline } => Some((connection, *deadline)),
            _ => None,
        })
    }

    /// A number that no connection or call has had.
    pub(super) fn next_serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    pub(super) fn protocol(&self, connection: Connection) -> Option<&Protocol> {
        self.peers.get(&connection).map(|peer| &peer.protocol)
    }

    /// The major version of a client's libpmix.
    pub(super) fn major_version(&self, to: ReplyTo) -> u32 {
        match self.protocol(to.connection) {
            Some(&Protocol::Pmix { major_version, .. }) => major_version,
            _ => 0,
        }
    }

    pub(super) fn encoding(&self, to: ReplyTo) -> Encoding {
        match self.protocol(to.connection) {
            Some(&Protocol::Pmix { encoding, .. }) => encoding,
            _ => Encoding::default(),
        }
    }

    /// An empty message, in the encoding that a PMIx client reads.
    pub(super) fn message(&self, to: ReplyTo) -> Writer {
        Writer::with(self.encoding(to))
    }

    /// The beginning of a reply that says the request has succeeded.
    pub(super) fn success(&self, to: ReplyTo) -> Writer {
        let mut reply = self.message(to);
        reply.field(&Status::SUCCESS);
        reply
    }

    /// Sends a PMIx client a message, unless it has left.
    pub(super) fn send(&mut self, to: ReplyTo, body: &mut Writer) {
        if self.peers.contains_key(&to.connection) {
            self.outputs
                .push_back(Output::Send(to.connection, Frame::wrap(0, to.tag, &body.finish())));
        }
    }

    pub(super) fn send_status(&mut self, to: ReplyTo, status: Status) {
        self.send(to, self.message(to).field(&status));
    }
}
