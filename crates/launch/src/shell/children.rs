//! Starts the agents below this one, and links them to it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::task::AbortHandle;

use super::{Input, Shell};
use crate::agent::Event;
use crate::link::{self, Contact, Listener};
use crate::message::{Exit, Message, Welcome};
use crate::sys;
use crate::tree::NodeId;

/// What a new agent reads from its standard input.
#[derive(Serialize, Deserialize)]
pub(super) struct Ticket {
    pub(super) parent: Contact,
    /// The nodes that this ticket went to, by name.
    pub(super) nodes: Vec<(String, NodeId)>,
}

#[derive(Default)]
pub(super) struct Children {
    /// The agents that have not connected yet, with the messages that wait for them.
    expected: BTreeMap<NodeId, (Welcome, UnboundedReceiver<Message>)>,
    /// Listeners, which close once nobody is expected.
    listeners: Vec<AbortHandle>,
    /// The ssh or srun processes, by pid.
    starters: BTreeMap<i32, Starter>,
}

struct Starter {
    program: String,
    nodes: Vec<NodeId>,
    /// All that it printed.
    log: File,
    _ticket: Option<NamedTempFile>,
}

impl Children {
    pub(super) fn is_starter(&self, pid: i32) -> bool {
        self.starters.contains_key(&pid)
    }

    pub(super) fn any_runs(&self) -> bool {
        !self.starters.is_empty()
    }

    /// Stops the starters whose agents have no link by which to be told.
    pub(super) fn end_unlinked(&mut self) {
        let unlinked =
            |starter: &Starter| starter.nodes.iter().any(|node| self.expected.contains_key(node));
        for (&pid, _) in self.starters.iter().filter(|(_, starter)| unlinked(starter)) {
            sys::kill(-pid, libc::SIGTERM);
        }
    }

    fn take_expected(&mut self, node: NodeId) -> Option<(Welcome, UnboundedReceiver<Message>)> {
        let expected = self.expected.remove(&node);
        if self.expected.is_empty() {
            self.listeners.drain(..).for_each(|listener| listener.abort());
        }
        expected
    }
}

impl Shell {
    pub(super) fn start_children(&mut self, nodes: &[NodeId], welcome: Welcome) {
        for &node in nodes {
            let (link, queue) = mpsc::unbounded_channel();
            self.links.insert(node, link);
            self.children.expected.insert(node, (welcome.clone(), queue));
        }
        let on_loopback = |node: &NodeId| crate::is_loopback(&welcome.hosts.name(node.0));
        let contact = self.listen(!nodes.iter().all(on_loopback));
        for group in nodes.chunks(if welcome.starter.starts_many() { nodes.len() } else { 1 }) {
            let started = match &contact {
                Ok(contact) => self.start_group(group, &welcome, contact.clone()),
                Err(error) => {
                    Err(io::Error::other(format!("no port could be opened for it: {error}")))
                }
            };
            if let Err(error) = started {
                group
                    .iter()
                    .for_each(|&node| self.agent.handle(Event::Lost(node, error.to_string())));
            }
        }
    }

    fn listen(&mut self, other_hosts: bool) -> io::Result<Contact> {
        let (listener, inbox) = (Listener::bind(other_hosts)?, self.inbox.clone());
        let contact = listener.contact().clone();
        let serving = listener
            .serve(move |node, sender, receiver| inbox.send(Input::Linked(node, sender, receiver)));
        self.children.listeners.push(tokio::spawn(serving).abort_handle());
        Ok(contact)
    }

    fn start_group(
        &mut self,
        nodes: &[NodeId],
        welcome: &Welcome,
        parent: Contact,
    ) -> io::Result<()> {
        let names = Vec::from_iter(nodes.iter().map(|node| welcome.hosts.name(node.0)));
        let ticket =
            Ticket { parent, nodes: names.iter().cloned().zip(nodes.iter().copied()).collect() };
        let ticket = [serde_json::to_vec(&ticket)?, vec![b'\n']].concat();
        let (mut words, mut shared) = (welcome.command.clone(), None);
        let mut input = tempfile::tempfile_in(&self.guard.folder)?;
        if welcome.starter.forwards_input() {
            input.write_all(&ticket).and_then(|()| input.rewind())?;
        } else {
            // A private file in the home folder, which such clusters share.
            let mut file = NamedTempFile::with_prefix_in(
                ".regatta-",
                std::env::home_dir().unwrap_or_default(),
            )?;
            file.write_all(&ticket).and_then(|()| file.as_file().sync_all())?;
            self.guard.note_leftover(file.path(), false);
            words.push(file.path().to_string_lossy().into_owned());
            shared = Some(file);
        }
        let log = tempfile::tempfile_in(&self.guard.folder)?;
        let mut command = welcome.starter.command(&names, &words);
        let program = command.get_program().to_string_lossy().into_owned();
        command.stdin(input).stdout(Stdio::null()).stderr(log.try_clone()?).process_group(0);
        let child =
            command.spawn().map_err(|error| io::Error::other(format!("{program}: {error}")))?;
        self.children.starters.insert(
            child.id() as i32,
            Starter { program, nodes: nodes.to_vec(), log, _ticket: shared },
        );
        Ok(())
    }

    pub(super) fn linked(&mut self, node: NodeId, sender: link::Sender, receiver: link::Receiver) {
        if let Some((welcome, queue)) = self.children.take_expected(node) {
            self.carry(node, (sender, receiver), queue, Some(welcome));
        }
    }

    pub(super) fn disconnect(&mut self, node: NodeId) {
        self.links.remove(&node);
        self.children.take_expected(node);
        let abandoned =
            |starter: &Starter| starter.nodes.iter().all(|node| !self.links.contains_key(node));
        for (&pid, _) in self.children.starters.iter().filter(|(_, starter)| abandoned(starter)) {
            sys::kill(pid, libc::SIGTERM);
        }
    }

    /// Takes the end of a child process, if it was a starter.
    pub(super) fn starter_ended(&mut self, pid: i32, exit: Exit) {
        /// How much of its error output is shown.
        const TAIL: u64 = 600;
        let Some(Starter { program, nodes, log, .. }) = self.children.starters.remove(&pid) else {
            return;
        };
        let mut tail = [0; TAIL as usize];
        let from = log.metadata().map_or(0, |data| data.len().saturating_sub(TAIL));
        let length = log.read_at(&mut tail, from).unwrap_or(0);
        let cause = format!(
            "{program} exited with status {}: {}",
            exit.code(),
            String::from_utf8_lossy(&tail[..length])
        );
        for node in nodes.into_iter().filter(|node| self.children.expected.contains_key(node)) {
            self.agent.handle(Event::Lost(
                node,
                cause.trim_end_matches([':', ' ', '\r', '\n']).to_owned(),
            ));
        }
    }
}
