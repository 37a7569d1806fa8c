//! Starts the agents below this one, and links them to it.

use std::io;
use std::time::Duration;

use regatta_node::link::{self, Contact, Listener, Reach};

use super::event_loop::AgentRuntime;
use super::inbox::Input;
use super::starters::RunningStarter;
use crate::agent::Event;
use crate::fabric::PortRange;
use crate::message::{Report, TreeSettings};
use crate::tree::NodeId;

/// The user is told of agents that take longer than this to connect.
const SLOW_START: Duration = Duration::from_secs(5);

impl AgentRuntime {
    pub(super) fn start_children(&mut self, nodes: Vec<NodeId>, settings: &TreeSettings) {
        for &node in &nodes {
            let unsent = self.links.add_child(node, settings.clone());
            self.starters.awaited.insert(node, unsent);
        }
        let hosts: Vec<_> = nodes.iter().map(|node| settings.hosts.name(node.0)).collect();
        let are_all_here = hosts.iter().all(|host| regatta_host::is_loopback(host));
        let reach = if are_all_here { Reach::ThisHost } else { Reach::OtherHosts };
        let contact = match self.listen(reach, settings.ports) {
            Ok(contact) => contact,
            Err(error) => {
                return self
                    .give_up_on(&nodes, &format!("no port could be opened for it: {error}"));
            }
        };
        for group in settings.starter.group(&hosts) {
            let members: Vec<_> = group.positions.iter().map(|&position| nodes[position]).collect();
            match RunningStarter::start(members.clone(), &group, settings, &contact, &self.guard) {
                Ok(starter) => {
                    self.starters.running.insert(starter.process.pid(), starter);
                }
                Err(error) => self.give_up_on(&members, &error.to_string()),
            }
        }
        let inbox = self.inbox.clone();
        tokio::spawn(async move {
            tokio::time::sleep(SLOW_START).await;
            inbox.send(Input::StartIsSlow(nodes));
        });
    }

    fn listen(&mut self, reach: Reach, ports: Option<PortRange>) -> io::Result<Contact> {
        let listener = Listener::bind(reach, ports.map(PortRange::ports))?;
        let contact = listener.contact().clone();
        let inbox = self.inbox.clone();
        let serving = listener
            .serve(move |node, sender, receiver| inbox.send(Input::Linked(node, sender, receiver)));
        self.starters.listeners.push(tokio::spawn(serving).abort_handle());
        Ok(contact)
    }

    fn give_up_on(&mut self, nodes: &[NodeId], cause: &str) {
        for &node in nodes {
            self.agent.handle(Event::Lost(node, cause.to_owned()));
        }
    }

    /// Tells the user which of these children have not connected, and at what step they are.
    pub(super) fn report_slow_start(&self, nodes: &[NodeId]) {
        /// If the network is down, a line for every host would not help.
        const MAX_LINES: usize = 8;
        let is_awaited = |node| self.starters.awaited.contains_key(&node) && nodes.contains(&node);
        let late: Vec<_> = nodes.iter().copied().filter(|&node| is_awaited(node)).collect();
        if late.is_empty() {
            return;
        }
        self.inbox.report(Report::Late(late));
        let lines =
            self.starters.running.values().filter_map(|starter| starter.describe_wait(is_awaited));
        for (position, line) in lines.enumerate() {
            tracing::info!("{line}");
            if position < MAX_LINES {
                self.inbox.report(Report::SlowStart(line));
            }
        }
    }

    pub(super) fn child_connected(
        &mut self,
        node: NodeId,
        sender: link::Sender,
        receiver: link::Receiver,
    ) {
        if let Some(unsent) = self.starters.stop_awaiting(node) {
            tracing::debug!(node = node.0, "an agent has connected");
            self.unfinished_work.spawn(unsent.carry(sender, receiver, self.inbox.clone()));
        }
    }

    /// Drops a neighbour's link, and ends any starter that has no node left.
    pub(super) fn disconnect(&mut self, node: NodeId) {
        self.links.close(node);
        self.starters.stop_awaiting(node);
        for starter in self.starters.running.values() {
            if !starter.nodes.iter().any(|&node| self.links.has(node)) {
                starter.process.signal(libc::SIGTERM);
            }
        }
    }

    /// Collects a starter. Those of its agents that have not connected never will.
    pub(super) fn starter_ended(&mut self, pid: u32) {
        let Some(starter) = self.starters.running.remove(&pid) else { return };
        let mut missing = starter.nodes.clone();
        missing.retain(|node| self.starters.awaited.contains_key(node));
        let cause = starter.collect(!missing.is_empty());
        tracing::debug!("{cause}");
        self.give_up_on(&missing, &cause);
    }
}
