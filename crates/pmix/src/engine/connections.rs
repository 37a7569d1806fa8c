//! Admits connections, and cuts what they send into messages.

use std::time::Duration;

use super::interface::{Connection, Output};
use super::peer::{Peer, Protocol, ReplyTo};
use super::state::Engine;
use crate::process::{Proc, Rank};
use crate::status::Status;
use crate::wire::{Frame, HEADER, Hello, NAME_FIELD};

/// How long a new connection may stay silent. Ranks of a crowded node can be slow.
const GREETING_TIMEOUT: Duration = Duration::from_secs(60);

impl Engine {
    /// Admits a PMIx connection. The host must have checked that its peer is the same user.
    pub fn open(&mut self) -> Connection {
        let connection = self.admit(Protocol::Greeting { deadline: self.now + GREETING_TIMEOUT });
        self.newcomers.push(connection);
        connection
    }

    /// Admits the socket that a rank inherits, for PMI-1 or PMI-2.
    pub fn open_pmi(&mut self, name: Proc) -> Connection {
        self.admit(Protocol::Pmi1 { name })
    }

    fn admit(&mut self, protocol: Protocol) -> Connection {
        let connection = Connection(self.next_serial());
        self.peers.insert(connection, Peer::new(protocol));
        connection
    }

    /// The peer has closed a connection.
    pub fn closed(&mut self, connection: Connection) {
        self.peers.remove(&connection);
        self.gets.retain(|get| get.reply_to.connection != connection);
    }

    pub(super) fn hang_up(&mut self, connection: Connection) {
        self.closed(connection);
        self.outputs.push_back(Output::Close(connection));
    }

    /// Takes bytes from a connection. Bytes that make no sense end that connection and no more.
    pub fn receive(&mut self, connection: Connection, bytes: &[u8]) {
        let Some(peer) = self.peers.get_mut(&connection) else { return };
        let mut unread = std::mem::take(&mut peer.unread);
        unread.extend_from_slice(bytes);
        let mut used = 0;
        loop {
            match self.serve_first_message(connection, &unread[used..]) {
                Ok(Some(length)) => used += length,
                Ok(None) => break,
                Err(_) => return self.hang_up(connection),
            }
        }
        unread.drain(..used);
        if let Some(peer) = self.peers.get_mut(&connection) {
            peer.unread = unread;
        }
    }

    /// Serves the first message in `bytes`, if it is whole, and returns its length.
    fn serve_first_message(
        &mut self,
        connection: Connection,
        bytes: &[u8],
    ) -> Result<Option<usize>, Status> {
        let name = match self.protocol(connection).cloned() {
            None => return Ok(None),
            Some(Protocol::Pmi1 { name }) => return self.serve_pmi1(connection, &name, bytes),
            Some(Protocol::Pmi2 { name }) => return self.serve_pmi2(connection, &name, bytes),
            Some(Protocol::Pmix { name, .. }) => Some(name),
            Some(Protocol::Greeting { .. }) => None,
        };
        let Some((header, rest)) = bytes.split_first_chunk() else { return Ok(None) };
        let frame = Frame::parse(header, name.is_none())?;
        let Some(body) = rest.get(..frame.length) else { return Ok(None) };
        if let Some(name) = name {
            self.serve_pmix(ReplyTo { connection, tag: frame.tag }, &name, body)?;
        } else if let Err(status) = self.greet(connection, body) {
            self.outputs.push_back(Output::Send(connection, status.0.to_be_bytes().to_vec()));
            return Err(status);
        }
        Ok(Some(HEADER + frame.length))
    }

    /// Answers the first message of a PMIx connection, whose reply has a form of its own.
    fn greet(&mut self, connection: Connection, body: &[u8]) -> Result<(), Status> {
        const SUCCESS: [u8; 4] = Status::SUCCESS.0.to_be_bytes();
        let hello = Hello::parse(body)?;
        let mut reply = SUCCESS.to_vec();
        let name = hello.name.clone().unwrap_or_else(|| {
            let given = Proc::new(format!("{}-tool{}", self.name.nspace, connection.0), Rank(0));
            reply.extend(name_in_greeting(&given));
            given
        });
        if hello.is_tool {
            reply.extend(name_in_greeting(&self.name));
            reply.extend(SUCCESS);
        } else {
            let is_connected = self.peers.values().any(|peer| peer.pmix_name() == Some(&name));
            if is_connected && self.owes_finalize(&name) {
                return Err(Status::EXISTS);
            }
            self.initialize(&name)?;
            reply.extend((connection.0 as u32).to_be_bytes());
        }
        if let Some(peer) = self.peers.get_mut(&connection) {
            peer.protocol = Protocol::Pmix {
                name,
                major_version: hello.major_version(),
                encoding: hello.encoding,
            };
        }
        self.outputs.push_back(Output::Send(connection, reply));
        Ok(())
    }
}

fn name_in_greeting(name: &Proc) -> Vec<u8> {
    let mut bytes = name.nspace.as_bytes().to_vec();
    bytes.resize(NAME_FIELD, 0);
    bytes.extend(name.rank.0.to_be_bytes());
    bytes
}
