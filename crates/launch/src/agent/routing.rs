//! Passes reports up the tree and orders down it.

use std::sync::Arc;

use super::interface::Action;
use super::state::Agent;
use crate::head::{Directive, Input};
use crate::message::{Message, Order, Report, TreeSettings};
use crate::tree::NodeId;

impl Agent {
    pub(super) fn parent(&self) -> Option<NodeId> {
        self.settings.tree.parent(self.me)
    }

    pub(super) fn children(&self) -> Vec<NodeId> {
        self.neighbours.keys().copied().filter(|&node| Some(node) != self.parent()).collect()
    }

    /// Sends a message to a neighbour, unless that has been lost.
    pub(super) fn send(&mut self, to: NodeId, message: Message) {
        if self.neighbours.contains_key(&to) {
            self.actions.push_back(Action::Send(to, message));
        }
    }

    pub(super) fn receive(&mut self, from: NodeId, message: Message) {
        match message {
            Message::Ready(nodes) => {
                self.unready_children.remove(&from);
                self.ready_nodes.extend(nodes);
                self.report_readiness();
            }
            Message::Broadcast(order) => self.broadcast(order),
            Message::To(node, order) => self.route(node, order),
            Message::Report(node, report) => self.report(node, report),
            Message::Arrive(collective, data) => self.arrive(from, None, collective, data),
            Message::Release(release) => self.release(release),
            // The runtime takes what is for the supply.
            Message::Supply(_) | Message::Ping => {}
        }
    }

    /// Says which nodes of this branch are ready, once all are.
    pub(super) fn report_readiness(&mut self) {
        if !self.unready_children.is_empty() || self.ready_nodes.is_empty() {
            return;
        }
        let nodes = std::mem::take(&mut self.ready_nodes);
        match self.parent() {
            Some(parent) => self.send(parent, Message::Ready(nodes)),
            None => self.tell_head(Input::Ready(nodes)),
        }
    }

    /// Gives up on a neighbour. Without its parent, an agent ends.
    pub(super) fn lose(&mut self, node: NodeId, cause: String) {
        if self.neighbours.remove(&node).is_none() {
            return;
        }
        self.actions.push_back(Action::Disconnect(node));
        if Some(node) == self.parent() {
            return self.leave();
        }
        self.report(self.me, Report::Lost(node, cause));
        self.unready_children.remove(&node);
        self.report_readiness();
    }

    /// Passes a node's report on towards the launcher. Stacks wait for the rest of the branch's.
    pub(super) fn report(&mut self, mut node: NodeId, mut report: Report) {
        if let Report::Stacks(snapshot, capture) = report {
            let Some(merged) = self.stack_merges.add(snapshot, node, capture) else { return };
            node = self.me;
            report = Report::Stacks(snapshot, merged);
        }
        match self.parent() {
            Some(parent) => self.send(parent, Message::Report(node, report)),
            None => self.tell_head(Input::Report(node, report)),
        }
    }

    pub(super) fn tell_head(&mut self, input: Input) {
        if let Some(head) = &mut self.head {
            head.handle(input);
        }
    }

    pub(super) fn follow_head(&mut self, directive: Directive) {
        let action = match directive {
            Directive::Broadcast(order) => return self.broadcast(Arc::new(order)),
            Directive::To(node, order) => return self.route(node, Arc::new(order)),
            Directive::Tell(client, notice) => Action::Tell(client, notice),
            Directive::AskBatchSystem(call) => Action::AskBatchSystem(call),
            Directive::Syslog(priority, text) => Action::Syslog(priority, text),
            Directive::Log(entry) => Action::Log(entry),
            Directive::Adopt { nodes, hosts, starter } => {
                self.neighbours.extend(nodes.iter().map(|&node| (node, 0)));
                self.unready_children.extend(&nodes);
                Action::Start(nodes, TreeSettings { hosts, starter, ..self.settings.clone() })
            }
        };
        self.actions.push_back(action);
    }

    fn broadcast(&mut self, order: Arc<Order>) {
        for child in self.children() {
            self.send(child, Message::Broadcast(order.clone()));
        }
        self.obey(order);
    }

    /// Passes an order on towards one node, which may be this one.
    pub(super) fn route(&mut self, node: NodeId, order: Arc<Order>) {
        if node == self.me {
            self.obey(order);
        } else if let Some(hop) = self.settings.tree.child_towards(self.me, node).or(self.parent())
        {
            self.send(hop, Message::To(node, order));
        }
    }
}
