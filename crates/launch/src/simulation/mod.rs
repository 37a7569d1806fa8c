//! The real agents, head and PMIx servers on a simulated network, with scripted ranks.

mod faults;
mod memory;
mod ranks;
mod scale;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use regatta_batch::hostlist::HostList;
use regatta_batch::{Host, Starter};
use regatta_pmix::engine::Connection;

use crate::agent::{Action, Agent, Event, ThisNode};
use crate::head::{ClientId, Head, Input, Lifetime};
use crate::message::{Message, Order, TreeSettings};
use crate::session::{Notice, Outcome, Request};
use crate::spec::{AppSpec, JobSpec};
use crate::topology::Topology;
use crate::tree::{NodeId, Tree};
use ranks::{AddressExchange, Ranks};
use regatta_node::link;

const NODE_TIMEOUT: Duration = Duration::from_secs(120);

/// What a simulated node is given, one at a time.
enum Stimulus {
    Start(TreeSettings),
    Event(Event),
    Reply(Connection, Vec<u8>),
}

/// A simulated node, with its agent and ranks.
#[derive(Default)]
struct Node {
    agent: Option<Box<Agent>>,
    has_ended: bool,
    /// Whether it is frozen, and takes nothing from its inbox.
    is_stalled: bool,
    inbox: VecDeque<Stimulus>,
    ranks: Ranks,
    /// The bytes that it sent and received.
    traffic: usize,
}

/// The simulated nodes and the network between them.
struct Cluster {
    tree: Tree,
    /// The description of the hardware, which all nodes share.
    details: Arc<ThisNode>,
    exchange: AddressExchange,
    nodes: Vec<Node>,
    /// A node is listed once for each stimulus that waits for it.
    due: Vec<NodeId>,
    /// The nodes whose links to their parents silently drop everything.
    cut: BTreeSet<NodeId>,
    random: fastrand::Rng,
    now: Duration,
    outcome: Option<Outcome>,
    meter: Meter,
}

/// Measures the messages that are sent.
#[derive(Default)]
struct Meter {
    /// The encoded size of the launch order.
    launch_bytes: usize,
    /// How many requests for a remote node's data arrived there.
    remote_gets: usize,
    /// The sizes of shared messages by address. Holding them keeps the addresses theirs.
    sizes: HashMap<usize, (Message, usize)>,
}

impl Meter {
    fn size(&mut self, message: &Message) -> usize {
        let measure = || link::encode(message).unwrap().bytes.len();
        let address = match message {
            Message::Broadcast(order) => Arc::as_ptr(order) as usize,
            Message::Release(release) => Arc::as_ptr(release) as usize,
            _ => return measure(),
        };
        let size = self.sizes.entry(address).or_insert_with(|| (message.clone(), measure())).1;
        if matches!(message, Message::Broadcast(order) if matches!(**order, Order::Launch(_))) {
            self.launch_bytes = size;
        }
        size
    }
}

impl Cluster {
    /// Submits a job whose ranks fill the nodes evenly. The seed orders what happens at once.
    fn new(tree: Tree, ranks: u32, exchange: AddressExchange, seed: u64) -> Self {
        let name = |node: u32| format!("node{node:05}");
        let slots =
            |node| ranks / tree.initial_nodes + u32::from(node < ranks % tree.initial_nodes);
        let member = |node| (NodeId(node), Host { name: name(node), slots: Some(slots(node)) });
        let settings = TreeSettings {
            name: "simulated".to_owned(),
            tree,
            hosts: Arc::new(HostList::from_iter((0..tree.initial_nodes).map(name))),
            starter: Starter::Pbs,
            agent_command: Vec::new(),
            node_timeout: NODE_TIMEOUT,
            ports: None,
        };
        let members = (0..tree.initial_nodes).map(member).collect();
        let head = Head::new(&settings, members, Lifetime::OneRun, [0; 32]);
        let topology = Topology::read(Path::new("/nonexistent"), &(0..64).collect());
        let mut cluster = Self {
            tree,
            details: Arc::new(ThisNode::new(topology, "/tmp".into())),
            exchange,
            nodes: (0..tree.initial_nodes).map(|_| Node::default()).collect(),
            due: Vec::new(),
            cut: BTreeSet::new(),
            random: fastrand::Rng::with_seed(seed),
            now: Duration::ZERO,
            outcome: None,
            meter: Meter::default(),
        };
        let root = Agent::new(NodeId::ROOT, settings, cluster.details.clone(), Some(head));
        cluster.nodes[0].agent = Some(Box::new(root));
        let submit = Input::Request(ClientId::OWNER, Request::Submit(Box::new(job(exchange))));
        cluster.post(NodeId::ROOT, Stimulus::Event(Event::Head(submit)));
        cluster
    }

    fn node(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id.0 as usize]
    }

    fn post(&mut self, to: NodeId, stimulus: Stimulus) {
        self.node(to).inbox.push_back(stimulus);
        self.due.push(to);
    }

    /// Passes something over a link, unless that is cut.
    fn carry(&mut self, from: NodeId, to: NodeId, stimulus: Stimulus) {
        if !self.cut.contains(&from.max(to)) {
            self.post(to, stimulus);
        }
    }

    /// Lets one node take one stimulus, and says whether any was waiting.
    fn step(&mut self) -> bool {
        if self.due.is_empty() {
            return false;
        }
        let id = self.due.swap_remove(self.random.usize(..self.due.len()));
        let node = &mut self.nodes[id.0 as usize];
        match (node.inbox.pop_front_if(|_| !node.is_stalled), &mut node.agent) {
            (Some(Stimulus::Start(settings)), _) if !node.has_ended => {
                node.agent = Some(Box::new(Agent::new(id, settings, self.details.clone(), None)));
            }
            (Some(Stimulus::Event(event)), Some(agent)) => agent.handle(event),
            (Some(Stimulus::Reply(to, bytes)), Some(agent)) => node.ranks.hear(agent, to, &bytes),
            _ => {}
        }
        self.act(id);
        true
    }

    fn act(&mut self, id: NodeId) {
        while let Some(action) = self.node(id).agent.as_mut().and_then(|agent| agent.poll()) {
            match action {
                Action::Send(to, message) => self.send(id, to, message),
                Action::Start(children, settings) => {
                    let start = |child| self.carry(id, child, Stimulus::Start(settings.clone()));
                    children.into_iter().for_each(start);
                }
                Action::Disconnect(other) => self.hang_up(id, other),
                Action::Perform(order) => {
                    let Node { agent, ranks, .. } = &mut self.nodes[id.0 as usize];
                    ranks.perform(agent.as_mut().unwrap(), id, &order, self.exchange);
                }
                Action::Write(to, bytes) => self.post(id, Stimulus::Reply(to, bytes)),
                Action::Tell(_, Notice::Ended(outcome)) => _ = self.outcome.get_or_insert(outcome),
                Action::Exit => self.end(id),
                _ => {}
            }
        }
    }

    fn send(&mut self, from: NodeId, to: NodeId, message: Message) {
        let size = self.meter.size(&message);
        self.node(from).traffic += size;
        self.node(to).traffic += size;
        if let Message::To(target, order) = &message {
            self.meter.remote_gets +=
                usize::from(*target == to && matches!(**order, Order::Subscribe { .. }));
        }
        self.carry(from, to, Stimulus::Event(Event::Message(from, message)));
    }

    fn hang_up(&mut self, from: NodeId, to: NodeId) {
        self.carry(from, to, Stimulus::Event(Event::Lost(from, "its agent ended".to_owned())));
    }

    /// Ends an agent. Its guard ends its ranks, and its links close.
    fn end(&mut self, id: NodeId) {
        self.node(id).agent = None;
        self.node(id).has_ended = true;
        for neighbour in self.tree.children(id).chain(self.tree.parent(id)) {
            self.hang_up(id, neighbour);
        }
    }

    /// Runs until no agent that is awake has anything to do or to wait for.
    fn run(&mut self) {
        loop {
            while self.step() {}
            let awake = |node: &&Node| !node.is_stalled;
            let deadlines =
                self.nodes.iter().filter(awake).filter_map(|node| node.agent.as_ref()?.deadline());
            let Some(next) = deadlines.min() else { return };
            self.now = self.now.max(next);
            assert!(self.now < NODE_TIMEOUT * 10, "the run hangs");
            for id in (0..self.tree.initial_nodes).map(NodeId) {
                let node = &mut self.nodes[id.0 as usize];
                if !node.is_stalled
                    && let Some(agent) = &mut node.agent
                {
                    agent.advance(self.now);
                    self.act(id);
                }
            }
        }
    }
}

/// A job whose environment is as large as a cluster's: 200 variables, 16 KB that hardly compress.
fn job(exchange: AddressExchange) -> JobSpec {
    let variable = |number: u32| {
        let value = blake3::hash(&number.to_le_bytes()).to_string();
        (format!("MODULE_PATH_{number}").into(), value.into())
    };
    JobSpec {
        apps: vec![AppSpec { argv: vec!["solver".into()], ..AppSpec::default() }],
        env: (0..200).map(variable).collect(),
        endpoints: (exchange == AddressExchange::Assigned)
            .then(|| "tcp:40000-40099".parse().unwrap()),
        ..JobSpec::default()
    }
}
