//! Nodes that become ready, are lost, are added or leave.

use regatta_batch::{Host, Starter};

use super::interface::{BatchSystemCall, Directive, Requester};
use super::node_table::{CannotShrink, PendingNodes};
use super::state::Head;
use crate::message::Order;
use crate::placement::NodeSummary;
use crate::tree::NodeId;

impl Head {
    pub(super) fn nodes_ready(&mut self, nodes: Vec<(NodeId, NodeSummary)>) {
        tracing::info!("{} agents run", nodes.len());
        for (node, summary) in nodes {
            if let Some(entry) = self.nodes.entries.get_mut(&node) {
                entry.summary = Some(summary);
            }
        }
        self.nodes.are_ready = true;
        for (client, request) in std::mem::take(&mut self.early_requests) {
            self.serve_client(client, request);
        }
        self.answer_for_pending_nodes();
        self.start_queued();
    }

    /// Gives up on a node and on all below it, and fails the jobs that ran there.
    pub(super) fn lose_branch(&mut self, top: NodeId, cause: &str) {
        let message = format!("node {} was lost: {cause}", self.nodes.name(top));
        let tree = self.nodes.tree;
        let lost: Vec<_> =
            self.nodes.entries.keys().copied().filter(|&node| tree.holds(top, node)).collect();
        if !lost.is_empty() && self.shutdown.is_none() {
            tracing::warn!("{message}");
        }
        if !self.nodes.are_ready {
            return self.shut_down(1, message);
        }
        for node in lost {
            self.remove_node(node);
            for pending in
                self.nodes.pending.iter_mut().filter(|pending| pending.nodes.contains(&node))
            {
                pending.failure = Some(message.clone());
            }
            self.piece_cached(node, Err(message.clone()));
            self.traffic_counted(node, None);
        }
        self.fail_jobs_below(top, &message);
        self.answer_for_pending_nodes();
        self.start_queued();
    }

    fn fail_jobs_below(&mut self, top: NodeId, message: &str) {
        let tree = self.nodes.tree;
        for id in Vec::from_iter(self.jobs.keys().copied()) {
            let Some(job) = self.jobs.get_mut(&id) else { continue };
            let nodes_before = job.unfinished.len();
            job.unfinished.retain(|&node| !tree.holds(top, node));
            let nodes_left = job.unfinished.len();
            let session = job.session;
            if nodes_left < nodes_before {
                self.fail(session, 1, message.to_owned());
            }
            if nodes_left == 0 {
                self.job_ended(id);
            }
        }
    }

    /// Forgets a node, and releases its lease if no other node is on that lease.
    fn remove_node(&mut self, node: NodeId) {
        let Some(lease) = self.nodes.entries.remove(&node).and_then(|entry| entry.lease) else {
            return;
        };
        if self.nodes.entries.values().all(|entry| entry.lease.as_ref() != Some(&lease)) {
            self.direct(Directive::AskBatchSystem(BatchSystemCall::Release(lease)));
        }
    }

    pub(super) fn release_leases(&mut self) {
        let leased = self.nodes.entries.iter().filter(|(_, entry)| entry.lease.is_some());
        for node in Vec::from_iter(leased.map(|(&node, _)| node)) {
            self.remove_node(node);
        }
    }

    /// Starts agents on more nodes. `lease` is the id of the batch job that holds them, if any.
    pub(super) fn adopt(&mut self, requester: Requester, hosts: Vec<Host>, lease: Option<String>) {
        let known = hosts.iter().find(|host| self.nodes.find(&host.name).is_some());
        if lease.is_none()
            && let Some(host) = known
        {
            return self
                .answer_requester(requester, Err(format!("{} is already there", host.name)));
        }
        let nodes: Vec<_> =
            hosts.into_iter().map(|host| self.nodes.add(host, lease.clone())).collect();
        let starter =
            lease.map_or(self.nodes.starter.clone(), |batch_job| Starter::Slurm { job: batch_job });
        self.direct(Directive::Adopt {
            nodes: nodes.clone(),
            hosts: self.nodes.names.clone(),
            starter,
        });
        // They must know the running jobs, whose ranks their own may connect to.
        for launch in Vec::from_iter(self.jobs.values().map(|job| job.launch.clone())) {
            for &node in &nodes {
                self.order(node, Order::Launch(launch.clone()));
            }
        }
        self.nodes.pending.push(PendingNodes { requester, nodes, failure: None });
    }

    /// Answers those whose new nodes have all started or failed to.
    fn answer_for_pending_nodes(&mut self) {
        for pending in std::mem::take(&mut self.nodes.pending) {
            if pending.nodes.iter().any(|&node| self.nodes.is_starting(node)) {
                self.nodes.pending.push(pending);
            } else {
                let names = self.nodes.names_of(&pending.nodes);
                self.answer_requester(pending.requester, pending.failure.map_or(Ok(names), Err));
            }
        }
    }

    /// Lets idle nodes go, all or none of them, and returns their names.
    pub(super) fn shrink(
        &mut self,
        named: &[String],
        count: u32,
    ) -> Result<Vec<String>, CannotShrink> {
        let chosen = self.nodes.choose_to_leave(named, count)?;
        for &node in &chosen {
            self.order(node, Order::Exit);
            self.remove_node(node);
        }
        Ok(self.nodes.names_of(&chosen))
    }
}
