//! A node's agent as a state machine with no socket, clock or process. It routes messages through the
//! tree, joins its node's PMIx server to the others, and at the root carries the [`Head`].

mod collectives;
mod description;
mod jobs;
mod stacks;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use regatta_pmix::engine::{Connection, Engine};
use regatta_pmix::{Proc, Rank};

pub(crate) use description::NodeDetails;

use crate::head::{ClientId, Directive, Head, Input, SchedulerCall};
use crate::message::{Exit, JobReport, Message, Order, Report, Welcome};
use crate::session::Notice;
use crate::spec::JobId;
use crate::topology::Facts;
use crate::tree::NodeId;

/// A neighbour is pinged this often within the time that it may stay silent. Counting pings and not
/// seconds lets a job that was suspended as a whole go on.
const PINGS_PER_PATIENCE: u32 = 6;

pub(crate) enum Event {
    Message(NodeId, Message),
    /// The link to a neighbour broke, or a child could not be started.
    Lost(NodeId, String),
    /// What this node's own processes did.
    Local(Report),
    Exited(JobId, Rank, Exit),
    Head(Input),
}

#[derive(Debug)]
pub(crate) enum Action {
    Send(NodeId, Message),
    /// Starts the agents of these children, which the welcome names.
    Start(Vec<NodeId>, Welcome),
    Disconnect(NodeId),
    /// Carries out an order that concerns this node's processes or files.
    Perform(Arc<Order>),
    Write(Connection, Vec<u8>),
    Close(Connection),
    /// Removes a file, or a folder with its content, when the job ends.
    CleanUp(JobId, PathBuf, bool),
    Syslog(i32, String),
    Tell(ClientId, Notice),
    Scheduler(SchedulerCall),
    /// Ends every process of this agent, and then the agent.
    Exit,
}

pub(crate) struct Agent {
    me: NodeId,
    welcome: Welcome,
    details: Arc<NodeDetails>,
    pub(crate) pmix: Engine,
    head: Option<Head>,
    /// Each neighbour, and how many pings have passed since it was heard.
    silence: BTreeMap<NodeId, u32>,
    next_ping: Duration,
    /// The children that are not yet ready, and what the others told of their branches.
    unready: BTreeSet<NodeId>,
    census: Vec<(NodeId, Facts)>,
    jobs: BTreeMap<JobId, jobs::Job>,
    collectives: collectives::Collectives,
    gatherings: stacks::Gatherings,
    actions: VecDeque<Action>,
}

impl Agent {
    /// An agent that is linked to its parent, or at the root has a head.
    pub(crate) fn new(
        me: NodeId,
        welcome: Welcome,
        details: Arc<NodeDetails>,
        head: Option<Head>,
    ) -> Self {
        let children = Vec::from_iter(welcome.tree.children(me));
        let neighbours = children.iter().copied().chain(welcome.tree.parent(me));
        let mut agent = Self {
            me,
            pmix: Engine::new(Proc::new(format!("{}@0", welcome.name), Rank(me.0))),
            head,
            silence: neighbours.map(|node| (node, 0)).collect(),
            next_ping: welcome.patience / PINGS_PER_PATIENCE,
            unready: children.iter().copied().collect(),
            census: vec![(me, details.facts)],
            jobs: BTreeMap::new(),
            collectives: Default::default(),
            gatherings: Default::default(),
            actions: VecDeque::new(),
            details,
            welcome,
        };
        if !children.is_empty() {
            agent.actions.push_back(Action::Start(children, agent.welcome.clone()));
        }
        agent.announce();
        agent
    }

    pub(crate) fn handle(&mut self, event: Event) {
        match event {
            Event::Message(from, message) => {
                if let Some(silence) = self.silence.get_mut(&from) {
                    *silence = 0;
                    self.receive(from, message);
                }
            }
            Event::Lost(node, cause) => self.lose(node, cause),
            Event::Local(report) => self.report(self.me, report),
            Event::Exited(job, rank, exit) => self.exited(job, rank, exit),
            Event::Head(input) => self.tell_head(input),
        }
    }

    /// The next thing to do, after any event or any use of `pmix`.
    pub(crate) fn poll(&mut self) -> Option<Action> {
        loop {
            if let Some(action) = self.actions.pop_front() {
                return Some(action);
            } else if let Some(output) = self.pmix.poll() {
                self.serve(output);
            } else {
                let directive = self.head.as_mut()?.poll()?;
                self.direct(directive);
            }
        }
    }

    /// Sets the time, counted from the agent's start, and acts on what has expired.
    pub(crate) fn advance(&mut self, now: Duration) {
        self.pmix.advance(now);
        self.head.iter_mut().for_each(|head| head.advance(now));
        if now < self.next_ping {
            return;
        }
        self.next_ping = now + self.welcome.patience / PINGS_PER_PATIENCE;
        self.silence.values_mut().for_each(|silence| *silence += 1);
        for (node, silence) in self.silence.clone() {
            if silence > PINGS_PER_PATIENCE {
                self.lose(node, format!("it did not answer for {:?}", self.welcome.patience));
            } else {
                self.send(node, Message::Ping);
            }
        }
    }

    pub(crate) fn deadline(&self) -> Option<Duration> {
        let ping = (!self.silence.is_empty()).then_some(self.next_ping);
        let head = self.head.as_ref().and_then(Head::deadline);
        [self.pmix.deadline(), ping, head].into_iter().flatten().min()
    }

    /// Ends this agent. Its neighbours will find it lost.
    pub(crate) fn leave(&mut self) {
        self.actions.push_back(Action::Exit);
    }

    fn parent(&self) -> Option<NodeId> {
        self.welcome.tree.parent(self.me)
    }

    fn send(&mut self, to: NodeId, message: Message) {
        if self.silence.contains_key(&to) {
            self.actions.push_back(Action::Send(to, message));
        }
    }

    fn receive(&mut self, from: NodeId, message: Message) {
        match message {
            Message::Ready(census) => {
                self.unready.remove(&from);
                self.census.extend(census);
                self.announce();
            }
            Message::Broadcast(order) => self.broadcast(order),
            Message::To(node, order) => self.route(node, order),
            Message::Report(node, report) => self.report(node, report),
            Message::Arrive(collective, data) => self.arrive(from, None, collective, data),
            Message::Release(release) => self.release(release),
            Message::Ping => {}
        }
    }

    /// Passes the census up once it is complete.
    fn announce(&mut self) {
        if !self.unready.is_empty() || self.census.is_empty() {
            return;
        }
        let census = std::mem::take(&mut self.census);
        match self.parent() {
            Some(parent) => self.send(parent, Message::Ready(census)),
            None => self.tell_head(Input::Ready(census)),
        }
    }

    fn lose(&mut self, node: NodeId, cause: String) {
        if self.silence.remove(&node).is_none() {
            return;
        }
        self.actions.push_back(Action::Disconnect(node));
        if Some(node) == self.parent() {
            return self.leave();
        }
        self.report(self.me, Report::Lost(node, cause));
        self.unready.remove(&node);
        self.announce();
    }

    fn report(&mut self, mut node: NodeId, mut report: Report) {
        if let Report::Stacks(look, capture) = report {
            let Some(merged) = self.gatherings.add(look, node, capture) else { return };
            node = self.me;
            report = Report::Stacks(look, merged);
        }
        match self.parent() {
            Some(parent) => self.send(parent, Message::Report(node, report)),
            None => self.tell_head(Input::Report(node, report)),
        }
    }

    fn report_job(&mut self, job: JobId, report: JobReport) {
        self.report(self.me, Report::Job(job, report));
    }

    fn tell_head(&mut self, input: Input) {
        if let Some(head) = &mut self.head {
            head.handle(input);
        }
    }

    fn direct(&mut self, directive: Directive) {
        match directive {
            Directive::Broadcast(order) => self.broadcast(Arc::new(order)),
            Directive::To(node, order) => self.route(node, Arc::new(order)),
            Directive::Tell(client, notice) => self.actions.push_back(Action::Tell(client, notice)),
            Directive::Scheduler(call) => self.actions.push_back(Action::Scheduler(call)),
            Directive::Syslog(priority, text) => {
                self.actions.push_back(Action::Syslog(priority, text))
            }
            Directive::Adopt(nodes, hosts, starter) => {
                self.silence.extend(nodes.iter().map(|&node| (node, 0)));
                self.unready.extend(&nodes);
                let welcome = Welcome { hosts, starter, ..self.welcome.clone() };
                self.actions.push_back(Action::Start(nodes, welcome));
            }
        }
    }

    fn broadcast(&mut self, order: Arc<Order>) {
        let parent = self.parent();
        for child in
            Vec::from_iter(self.silence.keys().copied().filter(|&node| Some(node) != parent))
        {
            self.send(child, Message::Broadcast(order.clone()));
        }
        self.obey(order);
    }

    fn route(&mut self, node: NodeId, order: Arc<Order>) {
        if node == self.me {
            self.obey(order);
        } else if let Some(hop) = self.welcome.tree.branch(self.me, node).or(self.parent()) {
            self.send(hop, Message::To(node, order));
        }
    }
}
