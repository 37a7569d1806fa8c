//! Starts the agents below this one, and links them to it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::task::AbortHandle;

use super::{Input, Shell};
use crate::agent::Event;
use crate::message::{Message, Welcome};
use crate::tree::NodeId;
use regatta_node::link::{self, Contact, Listener, Reach};
use regatta_node::{Child, Leftover};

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
    starters: BTreeMap<u32, Starter>,
}

struct Starter {
    child: Child,
    program: String,
    nodes: Vec<NodeId>,
    /// All that it printed.
    log: File,
    _ticket: Option<NamedTempFile>,
}

impl Children {
    pub(super) fn is_starter(&self, pid: u32) -> bool {
        self.starters.contains_key(&pid)
    }

    pub(super) fn any_runs(&self) -> bool {
        !self.starters.is_empty()
    }

    /// Stops the starters whose agents have no link by which to be told.
    pub(super) fn end_unlinked(&mut self) {
        let unlinked =
            |starter: &Starter| starter.nodes.iter().any(|node| self.expected.contains_key(node));
        for (_, starter) in self.starters.iter().filter(|(_, starter)| unlinked(starter)) {
            starter.child.signal_group(libc::SIGTERM);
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
        let on_loopback = |node: &NodeId| regatta_host::is_loopback(&welcome.hosts.name(node.0));
        let contact = self.listen(!nodes.iter().all(on_loopback));
        let names = Vec::from_iter(nodes.iter().map(|node| welcome.hosts.name(node.0)));
        for hosts in welcome.starter.group(&names) {
            let group = &Vec::from_iter(hosts.positions.iter().map(|&at| nodes[at]));
            let started = match &contact {
                Ok(contact) => self.start_group(group, &hosts, &welcome, contact.clone()),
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
        let (listener, inbox) = (
            Listener::bind(if other_hosts { Reach::OtherHosts } else { Reach::ThisHost }, None)?,
            self.inbox.clone(),
        );
        let contact = listener.contact().clone();
        let serving = listener
            .serve(move |node, sender, receiver| inbox.send(Input::Linked(node, sender, receiver)));
        self.children.listeners.push(tokio::spawn(serving).abort_handle());
        Ok(contact)
    }

    fn start_group(
        &mut self,
        nodes: &[NodeId],
        hosts: &regatta_batch::HostGroup,
        welcome: &Welcome,
        parent: Contact,
    ) -> io::Result<()> {
        let names = Vec::from_iter(nodes.iter().map(|node| welcome.hosts.name(node.0)));
        let ticket =
            Ticket { parent, nodes: names.iter().cloned().zip(nodes.iter().copied()).collect() };
        let ticket = [serde_json::to_vec(&ticket)?, vec![b'\n']].concat();
        let (mut words, mut shared) = (welcome.command.clone(), None);
        let mut input = tempfile::tempfile_in(self.guard.folder())?;
        if welcome.starter.forwards_input() {
            input.write_all(&ticket).and_then(|()| input.rewind())?;
        } else {
            // A private file in the home folder, which such clusters share.
            let mut file = NamedTempFile::with_prefix_in(
                ".regatta-",
                std::env::home_dir().unwrap_or_default(),
            )?;
            file.write_all(&ticket).and_then(|()| file.as_file().sync_all())?;
            self.guard.note_leftover(&Leftover::Entry(file.path().into()));
            words.push(file.path().to_string_lossy().into_owned());
            shared = Some(file);
        }
        let log = tempfile::tempfile_in(self.guard.folder())?;
        let command = welcome.starter.command(hosts, &words);
        let program = command.get_program().to_string_lossy().into_owned();
        let null = regatta_node::terminal::null_device()?;
        let child =
            regatta_node::command::start(&command, [input.as_fd(), null.as_fd(), log.as_fd()])
                .map_err(io::Error::other)?;
        self.children.starters.insert(
            child.pid(),
            Starter { child, program, nodes: nodes.to_vec(), log, _ticket: shared },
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
        for (_, starter) in self.children.starters.iter().filter(|(_, starter)| abandoned(starter))
        {
            starter.child.signal(libc::SIGTERM);
        }
    }

    /// Takes the end of a child process, if it was a starter.
    pub(super) fn starter_ended(&mut self, pid: u32) {
        /// How much of its error output is shown.
        const TAIL: u64 = 600;
        let Some(Starter { child, program, nodes, log, .. }) = self.children.starters.remove(&pid)
        else {
            return;
        };
        let Ok(regatta_node::Ended { exit, .. }) = child.wait() else { return };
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
