//! An agent's state, and the events and times that change it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use regatta_pmix::engine::Engine;
use regatta_pmix::{Proc, Rank};

use super::interface::{Action, Event};
use super::known_job::KnownJob;
use super::rounds::Rounds;
use super::stack_merges::StackMerges;
use super::this_node::ThisNode;
use crate::head::Head;
use crate::message::{Message, TreeSettings};
use crate::placement::NodeSummary;
use crate::spec::JobId;
use crate::tree::NodeId;

/// A neighbour is pinged this often within the time that it may stay silent. Counting pings and not
/// seconds lets a job that was suspended as a whole go on.
const PINGS_PER_TIMEOUT: u32 = 6;

/// The process that starts and serves one node's ranks. Give it each event with [`Agent::handle`],
/// and then do what [`Agent::poll`] says.
pub(crate) struct Agent {
    pub(super) me: NodeId,
    pub(super) settings: TreeSettings,
    pub(super) node: Arc<ThisNode>,
    /// The node's PMIx server.
    pub(crate) pmix: Engine,
    /// What makes the root agent the launcher.
    pub(super) head: Option<Head>,
    /// Its parent and children, each with the number of pings since it was last heard.
    pub(super) neighbours: BTreeMap<NodeId, u32>,
    next_ping: Duration,
    /// The children that have not yet said that their branches are ready.
    pub(super) unready_children: BTreeSet<NodeId>,
    /// The ready nodes of this branch that the parent has not been told of.
    pub(super) ready_nodes: Vec<(NodeId, NodeSummary)>,
    pub(super) jobs: BTreeMap<JobId, KnownJob>,
    pub(super) rounds: Rounds,
    pub(super) stack_merges: StackMerges,
    /// At the root, the last context id that was given to a group.
    pub(super) last_context_id: u64,
    pub(super) actions: VecDeque<Action>,
}

impl Agent {
    /// An agent that is linked to its parent, or at the root has a head.
    pub(crate) fn new(
        me: NodeId,
        settings: TreeSettings,
        node: Arc<ThisNode>,
        head: Option<Head>,
    ) -> Self {
        let children: Vec<_> = settings.tree.children(me).collect();
        let neighbours = children.iter().copied().chain(settings.tree.parent(me));
        let mut agent = Self {
            me,
            pmix: Engine::new(Proc::new(format!("{}@0", settings.name), Rank(me.0))),
            head,
            neighbours: neighbours.map(|node| (node, 0)).collect(),
            next_ping: settings.node_timeout / PINGS_PER_TIMEOUT,
            unready_children: children.iter().copied().collect(),
            ready_nodes: vec![(me, node.summary)],
            jobs: BTreeMap::new(),
            rounds: Rounds::default(),
            stack_merges: StackMerges::default(),
            last_context_id: 0,
            actions: VecDeque::new(),
            node,
            settings,
        };
        if !children.is_empty() {
            agent.actions.push_back(Action::Start(children, agent.settings.clone()));
        }
        agent.report_readiness();
        agent
    }

    pub(crate) fn handle(&mut self, event: Event) {
        match event {
            Event::Message(from, message) => {
                if let Some(unanswered_pings) = self.neighbours.get_mut(&from) {
                    *unanswered_pings = 0;
                    self.receive(from, message);
                }
            }
            Event::Lost(node, cause) => self.lose(node, cause),
            Event::Local(report) => self.report(self.me, report),
            Event::Exited(job, rank, exit) => self.rank_exited(job, rank, exit),
            Event::Head(input) => self.tell_head(input),
        }
    }

    /// The next thing to do, after any event or any use of `pmix`.
    pub(crate) fn poll(&mut self) -> Option<Action> {
        loop {
            if let Some(action) = self.actions.pop_front() {
                return Some(action);
            } else if let Some(output) = self.pmix.poll() {
                self.serve_pmix(output);
            } else {
                let directive = self.head.as_mut()?.poll()?;
                self.follow_head(directive);
            }
        }
    }

    /// Sets the time, counted from the agent's start, and acts on what has expired.
    pub(crate) fn advance(&mut self, now: Duration) {
        self.pmix.advance(now);
        if let Some(head) = &mut self.head {
            head.advance(now);
        }
        if now >= self.next_ping {
            self.next_ping = now + self.settings.node_timeout / PINGS_PER_TIMEOUT;
            self.ping_neighbours();
        }
    }

    fn ping_neighbours(&mut self) {
        for (node, unanswered_pings) in self.neighbours.clone() {
            if unanswered_pings == PINGS_PER_TIMEOUT {
                self.lose(node, format!("it did not answer for {:?}", self.settings.node_timeout));
            } else {
                self.neighbours.insert(node, unanswered_pings + 1);
                self.send(node, Message::Ping);
            }
        }
    }

    /// When [`Agent::advance`] next has something to do.
    pub(crate) fn deadline(&self) -> Option<Duration> {
        let ping = (!self.neighbours.is_empty()).then_some(self.next_ping);
        let head = self.head.as_ref().and_then(Head::deadline);
        [self.pmix.deadline(), ping, head].into_iter().flatten().min()
    }

    /// Ends this agent. Its neighbours will find it lost.
    pub(crate) fn leave(&mut self) {
        self.actions.push_back(Action::Exit);
    }
}
