//! The server as a state machine with no socket, clock or process: feed it bytes and answers, and
//! drain [`Engine::poll`]. It serves what one node can, and turns the rest into calls on its host.
//!
//! Internal to regatta: unlike the rest of this crate, it may change in any release.
#![allow(missing_docs)]

mod call;
mod collective;
mod data;
mod dispatch;
mod events;
mod job;
mod pmi1;
pub mod requests;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

pub use call::{Answer, CallId, Collective, CollectiveKind, Data, Request};
pub use job::{Describe, Job};

use crate::wire::{Frame, HEADER, Hello, NAME_FIELD, Writer};
use crate::{Proc, Rank, Status};

/// What the server calls itself. libpmix chooses behaviour by it, and 4.2 is the oldest we serve.
pub const VERSION: &str = "4.2.2";

/// How long a new connection may stay silent. Ranks of a crowded node can be slow.
const GREETING_TIMEOUT: Duration = Duration::from_secs(60);

/// One connection to the server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Connection(u64);

/// What the host must do or may want to know.
#[derive(Debug)]
pub enum Output {
    Send(Connection, Vec<u8>),
    Close(Connection),
    /// Carry out a request, and give its outcome to [`Engine::answer`].
    Call(CallId, Proc, Request),
    /// A rank has initialised.
    Joined(Proc),
    /// A rank has new data for other nodes, which [`Engine::exports`] gives.
    Committed(Proc),
    /// Someone waits for this remote rank's data; give it to [`Engine::learn`].
    Wanted(Proc),
    /// A rank missed its heartbeats, and wants no event but to be ended.
    Silent(Proc),
}

enum Stage {
    Greeting { deadline: Duration },
    Pmix { name: Proc, major_version: u32 },
    Pmi1 { name: Proc },
}

struct Peer {
    stage: Stage,
    inbox: Vec<u8>,
    interests: events::Interests,
}

/// Where a reply goes.
#[derive(Clone, Copy)]
struct Asker {
    connection: Connection,
    tag: u32,
}

/// A PMIx and PMI-1 server for the ranks of one node.
pub struct Engine {
    name: Proc,
    now: Duration,
    serial: u64,
    peers: BTreeMap<Connection, Peer>,
    jobs: BTreeMap<String, job::Registered>,
    calls: BTreeMap<CallId, call::Pending>,
    gets: Vec<data::Get>,
    gathering: Vec<collective::Gathering>,
    groups: BTreeMap<String, Vec<Proc>>,
    kept_events: VecDeque<events::Kept>,
    monitors: Vec<events::Monitor>,
    outputs: VecDeque<Output>,
}

impl Engine {
    pub fn new(name: Proc) -> Self {
        Self {
            name,
            now: Duration::ZERO,
            serial: 0,
            peers: BTreeMap::new(),
            jobs: BTreeMap::new(),
            calls: BTreeMap::new(),
            gets: Vec::new(),
            gathering: Vec::new(),
            groups: BTreeMap::new(),
            kept_events: VecDeque::new(),
            monitors: Vec::new(),
            outputs: VecDeque::new(),
        }
    }

    pub fn name(&self) -> &Proc {
        &self.name
    }

    pub fn poll(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    /// Admits a PMIx connection. The host must have checked that its peer is the same user.
    pub fn open(&mut self) -> Connection {
        self.admit(Stage::Greeting { deadline: self.now + GREETING_TIMEOUT })
    }

    /// Admits the PMI-1 socket that a rank inherits.
    pub fn open_pmi1(&mut self, name: Proc) -> Connection {
        self.admit(Stage::Pmi1 { name })
    }

    fn admit(&mut self, stage: Stage) -> Connection {
        let connection = Connection(self.next_serial());
        let peer = Peer { stage, inbox: Vec::new(), interests: events::Interests::default() };
        self.peers.insert(connection, peer);
        connection
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// Takes bytes from a connection. Bytes that make no sense end that connection and no more.
    pub fn receive(&mut self, connection: Connection, bytes: &[u8]) {
        let Some(peer) = self.peers.get_mut(&connection) else { return };
        let mut inbox = std::mem::take(&mut peer.inbox);
        inbox.extend_from_slice(bytes);
        let mut used = 0;
        loop {
            match self.next_message(connection, &inbox[used..]) {
                Ok(Some(length)) => used += length,
                Ok(None) => break,
                Err(_) => return self.hang_up(connection),
            }
        }
        inbox.drain(..used);
        if let Some(peer) = self.peers.get_mut(&connection) {
            peer.inbox = inbox;
        }
    }

    /// Handles the first message in `bytes`, if it is whole, and returns its length.
    fn next_message(&mut self, from: Connection, bytes: &[u8]) -> Result<Option<usize>, Status> {
        let name = match self.peers.get(&from).map(|peer| &peer.stage) {
            None => return Ok(None),
            Some(Stage::Pmi1 { name }) => return self.next_line(from, &name.clone(), bytes),
            Some(Stage::Pmix { name, .. }) => Some(name.clone()),
            Some(Stage::Greeting { .. }) => None,
        };
        let Some((header, rest)) = bytes.split_first_chunk() else { return Ok(None) };
        let frame = Frame::parse(header, name.is_none())?;
        let Some(body) = rest.get(..frame.length) else { return Ok(None) };
        match name {
            Some(name) => self.dispatch(Asker { connection: from, tag: frame.tag }, &name, body)?,
            None => self.greet(from, body).inspect_err(|status| {
                self.outputs.push_back(Output::Send(from, status.0.to_be_bytes().to_vec()));
            })?,
        }
        Ok(Some(HEADER + frame.length))
    }

    fn greet(&mut self, connection: Connection, body: &[u8]) -> Result<(), Status> {
        let hello = Hello::parse(body)?;
        let major_version = hello.major_version();
        let identity = |name: &Proc| {
            let mut field = name.nspace.as_bytes().to_vec();
            field.resize(NAME_FIELD, 0);
            [field, name.rank.0.to_be_bytes().to_vec()].concat()
        };
        let mut reply = vec![0; 4];
        let name = hello.name.unwrap_or_else(|| {
            let name = Proc::new(format!("{}-tool{}", self.name.nspace, connection.0), Rank(0));
            reply.extend(identity(&name));
            name
        });
        if hello.is_tool {
            reply.extend(identity(&self.name));
            reply.extend([0; 4]);
        } else {
            let named =
                |peer: &Peer| matches!(&peer.stage, Stage::Pmix { name: n, .. } if *n == name);
            if self.peers.values().any(named) && self.owes_finalize(&name) {
                return Err(Status::EXISTS);
            }
            self.join(&name)?;
            reply.extend((connection.0 as u32).to_be_bytes());
        }
        if let Some(peer) = self.peers.get_mut(&connection) {
            peer.stage = Stage::Pmix { name, major_version };
        }
        self.outputs.push_back(Output::Send(connection, reply));
        Ok(())
    }

    /// The peer has closed a connection.
    pub fn closed(&mut self, connection: Connection) {
        self.peers.remove(&connection);
        self.gets.retain(|get| get.asker.connection != connection);
    }

    fn hang_up(&mut self, connection: Connection) {
        self.closed(connection);
        self.outputs.push_back(Output::Close(connection));
    }

    /// Sets the time, counted from any fixed moment, and acts on what has expired.
    pub fn advance(&mut self, now: Duration) {
        self.now = now;
        if self.deadline().is_none_or(|deadline| deadline > now) {
            return;
        }
        let silent: Vec<_> = self.greetings().filter(|(_, deadline)| *deadline <= now).collect();
        for (connection, _) in silent {
            self.hang_up(connection);
        }
        self.expire_gets();
        self.expire_collectives();
        self.expire_monitors();
    }

    /// When [`Engine::advance`] next has something to do.
    pub fn deadline(&self) -> Option<Duration> {
        let greetings = self.greetings().map(|(_, deadline)| deadline);
        let gets = self.gets.iter().filter_map(|get| get.deadline);
        let collectives = self.gathering.iter().filter_map(|gathering| gathering.deadline);
        let monitors = self.monitors.iter().map(|monitor| monitor.deadline);
        greetings.chain(gets).chain(collectives).chain(monitors).min()
    }

    fn greetings(&self) -> impl Iterator<Item = (Connection, Duration)> {
        self.peers.iter().filter_map(|(&connection, peer)| match peer.stage {
            Stage::Greeting { deadline } => Some((connection, deadline)),
            _ => None,
        })
    }

    fn send(&mut self, to: Asker, body: &mut Writer) {
        if self.peers.contains_key(&to.connection) {
            let message = Frame::wrap(0, to.tag, &body.finish());
            self.outputs.push_back(Output::Send(to.connection, message));
        }
    }

    fn send_status(&mut self, to: Asker, status: Status) {
        self.send(to, Writer::new().field(&status));
    }

    fn major_version(&self, connection: Connection) -> u32 {
        match self.peers.get(&connection).map(|peer| &peer.stage) {
            Some(&Stage::Pmix { major_version, .. }) => major_version,
            _ => 0,
        }
    }
}

/// The variables that lead a rank to the server at `uri`, by PMIx.
pub fn environment(uri: &str, rank: &Proc, host: &str) -> Vec<(&'static str, String)> {
    vec![
        ("PMIX_NAMESPACE", rank.nspace.clone()),
        ("PMIX_RANK", rank.rank.to_string()),
        // The suffix picks the encoding, so with this one alone every library speaks `v41`.
        ("PMIX_SERVER_URI41", uri.to_owned()),
        // Otherwise libpmix 5 expects a store in shared memory.
        ("PMIX_GDS_MODULE", "hash".to_owned()),
        ("PMIX_SECURITY_MODE", "native".to_owned()),
        ("PMIX_BFROP_BUFFER_TYPE", "PMIX_BFROP_BUFFER_NON_DESC".to_owned()),
        ("PMIX_VERSION", VERSION.to_owned()),
        ("PMIX_HOSTNAME", host.to_owned()),
        // Otherwise Open MPI 4.1 silently runs as separate worlds of one rank.
        ("OMPI_MCA_schizo", "^orte,slurm,alps,flux,jsm,moab".to_owned()),
    ]
}

/// The address of a server that listens on a loopback port.
pub fn uri(server: &Proc, port: u16) -> String {
    format!("{}.{};tcp4://127.0.0.1:{port}", server.nspace, server.rank)
}
