//! The process at the root of a tree of agents.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use regatta_batch::hostlist::HostList;
use regatta_batch::{Host, Starter};
use regatta_node::link::{self, Contact, Listener, Reach, block_on};
use regatta_node::{Guard, MakeObservers};
use tokio::sync::mpsc;

use super::channel::{Channel, ClientThread};
use super::event_loop::AgentRuntime;
use super::inbox::{Inbox, Input};
use crate::fabric::PortRange;
use crate::head::{self, ClientId, Head, Lifetime};
use crate::message::TreeSettings;
use crate::session::{Notice, Request};
use crate::spec::JobSpec;
use crate::topology::has_slingshot;
use crate::tree::{FAN_OUT, NodeId, Tree};

/// Up to so many nodes, one `srun` starts every agent. Slurm's own tree does that sooner than ours.
const MAX_NODES_OF_ONE_STEP: u32 = 512;

/// The nodes to run on, and how to reach them.
#[derive(Clone, Debug)]
pub struct Cluster {
    /// The nodes, in the order in which they take ranks.
    pub hosts: Vec<Host>,
    /// The position among them of the one whose agent is the launcher itself.
    pub here: Option<usize>,
    /// How the agents of the others are started.
    pub starter: Starter,
    /// The command that runs an agent.
    pub agent_command: Vec<String>,
    /// How long a node may be silent before it counts as lost.
    pub node_timeout: Duration,
    /// The only ports that agents may listen on.
    pub ports: Option<PortRange>,
}

impl Cluster {
    /// Where the commands that ask the launcher something may be.
    fn reach_of_clients(&self) -> Reach {
        let is_remote = |(position, host): (usize, &Host)| {
            Some(position) != self.here && !regatta_host::is_loopback(&host.name)
        };
        let is_in_batch_job = !matches!(self.starter, Starter::RemoteShell(_));
        if is_in_batch_job || self.hosts.iter().enumerate().any(is_remote) {
            Reach::OtherHosts
        } else {
            Reach::ThisHost
        }
    }

    /// How many agents each agent starts in a tree of so many nodes.
    fn fan_out(&self, nodes: u32) -> u32 {
        // On Slingshot, only the processes of one Slurm step can talk to each other.
        let is_one_step =
            self.starter.is_slurm() && (nodes <= MAX_NODES_OF_ONE_STEP || has_slingshot());
        if is_one_step || self.starter.works_only_on_the_first_node() { nodes } else { FAN_OUT }
    }

    /// Numbers the nodes, with the one that we are on as the root whether or not it takes ranks.
    /// Returns the tree's settings, and the nodes that do take ranks.
    fn into_tree(self, name: String) -> (TreeSettings, Vec<(NodeId, Host)>) {
        let root =
            self.here.map_or_else(regatta_host::name, |position| self.hosts[position].name.clone());
        let mut names = HostList::from_iter([root]);
        let mut members = Vec::new();
        for (position, host) in self.hosts.iter().enumerate() {
            if Some(position) == self.here {
                members.push((NodeId::ROOT, host.clone()));
            } else {
                members.push((NodeId(names.len()), host.clone()));
                names.push(&host.name);
            }
        }
        let settings = TreeSettings {
            name,
            tree: Tree { initial_nodes: names.len(), fan_out: self.fan_out(names.len()) },
            hosts: Arc::new(names),
            starter: self.starter,
            agent_command: self.agent_command,
            node_timeout: self.node_timeout,
            ports: self.ports,
        };
        (settings, members)
    }
}

/// A launcher whose port is open, and which has not yet started any agent.
pub struct Launcher {
    guard: Guard,
    cluster: Cluster,
    /// Where `ps`, `signal` and a pool's runs connect.
    listener: Listener,
}

impl Launcher {
    /// Opens the launcher's port.
    pub fn new(guard: Guard, cluster: Cluster) -> io::Result<Self> {
        let listener =
            Listener::bind(cluster.reach_of_clients(), cluster.ports.map(PortRange::ports))?;
        Ok(Self { guard, cluster, listener })
    }

    /// The address and key by which other commands reach it.
    pub fn contact(&self) -> &Contact {
        self.listener.contact()
    }

    /// Runs the tree, and `owner` as its first client, until that client's session is over or the
    /// pool is stopped. There is no result if a signal came while the client was stuck.
    pub fn run<T: Send + 'static>(
        self,
        lifetime: Lifetime,
        make_observers: MakeObservers,
        owner: impl FnOnce(Channel) -> T + Send + 'static,
    ) -> io::Result<Option<T>> {
        let mut secret = [0; 32];
        getrandom::fill(&mut secret).map_err(|error| io::Error::other(error.to_string()))?;
        let name = format!("regatta-{}", &blake3::hash(&secret).to_hex()[..8]);
        let (settings, members) = self.cluster.into_tree(name);
        let mut head = Head::new(&settings, members, lifetime, secret);
        if lifetime == Lifetime::Pool {
            head.set_defaults(JobSpec::inherit());
        }
        block_on(async move {
            let (mut runtime, mut inputs) =
                AgentRuntime::new(NodeId::ROOT, settings, self.guard, make_observers, Some(head))?;
            let inbox = runtime.inbox.clone();
            let next_client = Arc::new(AtomicU64::new(1));
            tokio::spawn(self.listener.serve(move |first_request, sender, receiver| {
                admit(
                    ClientId(next_client.fetch_add(1, Relaxed)),
                    first_request,
                    sender,
                    receiver,
                    inbox.clone(),
                );
            }));
            let owner = start_owner(&mut runtime, owner)?;
            runtime.run(&mut inputs).await;
            let is_interrupted = runtime.is_interrupted;
            drop(runtime);
            Ok(owner.join(&mut inputs, is_interrupted).await)
        })
    }
}

/// Starts the client that lives in the launcher's own process.
fn start_owner<T: Send + 'static>(
    runtime: &mut AgentRuntime,
    owner: impl FnOnce(Channel) -> T + Send + 'static,
) -> io::Result<ClientThread<T>> {
    let (notices, queue) = mpsc::unbounded_channel();
    runtime.clients.insert(ClientId::OWNER, notices);
    let inbox = runtime.inbox.clone();
    let requests = move |request| inbox.tell_head(head::Input::Request(ClientId::OWNER, request));
    let inbox = runtime.inbox.clone();
    ClientThread::start(requests, queue, move |channel| {
        let result = owner(channel);
        inbox.tell_head(head::Input::Left(ClientId::OWNER));
        result
    })
}

/// Carries the messages of a client that has connected.
fn admit(
    client: ClientId,
    first_request: Request,
    mut sender: link::Sender,
    mut receiver: link::Receiver,
    inbox: Inbox,
) {
    let (notices, mut queue) = mpsc::unbounded_channel::<Notice>();
    let delivery = tokio::spawn(async move {
        while let Some(notice) = queue.recv().await
            && sender.send(&notice).await.is_ok()
        {}
    });
    inbox.send(Input::Client(client, notices, delivery));
    inbox.tell_head(head::Input::Request(client, first_request));
    tokio::spawn(async move {
        while let Ok(request) = receiver.receive().await {
            inbox.tell_head(head::Input::Request(client, request));
        }
        inbox.tell_head(head::Input::Left(client));
    });
}
