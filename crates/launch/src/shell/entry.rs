//! The three ways in: being the launcher, being one of its agents, and being a client of another.

use std::io::{self, BufRead};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use regatta_batch::{Host, Starter};
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::children::Ticket;
use super::{Inbox, Input, Shell, channel, server};
use crate::agent::{Agent, NodeDetails};
use crate::head::{self, ClientId, Head};
use crate::message::Welcome;
use crate::session::{Notice, Request};
use crate::spec::JobSpec;
use crate::topology::Topology;
use crate::tree::{FAN_OUT, NodeId, Tree};
use regatta_node::link::{self, Contact, Listener, Reach, block_on};
use regatta_node::{Guard, MakeObservers as Observers, signals};

/// How long an interrupted launcher waits for a reader that has stopped reading.
const OUTPUT_PATIENCE: Duration = Duration::from_secs(3);

/// The nodes to run on, and how to reach them.
#[derive(Clone, Debug)]
pub struct Cluster {
    /// In the order in which they take ranks.
    pub hosts: Vec<Host>,
    /// The position among them of the one that we are on.
    pub here: Option<usize>,
    pub starter: Starter,
    /// The command that calls [`run_agent`].
    pub agent_command: Vec<String>,
    /// How long a node may be silent before it counts as lost.
    pub patience: Duration,
}

/// A client's two-way line to a launcher, for use from an ordinary thread.
pub struct Channel {
    pub(crate) requests: Arc<dyn Fn(Request) + Send + Sync>,
    pub(crate) notices: std::sync::mpsc::Receiver<Notice>,
}

impl Channel {
    pub fn send(&self, request: Request) {
        (self.requests)(request);
    }

    /// The next notice; none once the launcher is gone.
    pub fn receive(&self) -> Option<Notice> {
        self.notices.recv().ok()
    }
}

/// The root of a tree of agents.
pub struct Launcher {
    guard: Guard,
    cluster: Cluster,
    control: Listener,
}

impl Launcher {
    /// Opens the port for `ps`, `signal` and a pool's clients.
    pub fn new(guard: Guard, cluster: Cluster) -> io::Result<Self> {
        let is_remote = |(position, host): (usize, &Host)| {
            Some(position) != cluster.here && !regatta_host::is_loopback(&host.name)
        };
        let in_batch_job = !matches!(cluster.starter, Starter::RemoteShell(_));
        let control = Listener::bind(
            if in_batch_job || cluster.hosts.iter().enumerate().any(is_remote) {
                Reach::OtherHosts
            } else {
                Reach::ThisHost
            },
            None,
        )?;
        Ok(Self { guard, cluster, control })
    }

    pub fn contact(&self) -> &Contact {
        self.control.contact()
    }

    /// Runs the tree, and `client` on a thread beside it, until the client's session is over or the
    /// pool is stopped. It gives none if a signal came while the client was stuck.
    pub fn run<T: Send + 'static>(
        self,
        is_pool: bool,
        observers: Observers,
        client: impl FnOnce(Channel) -> T + Send + 'static,
    ) -> io::Result<Option<T>> {
        let Self { guard, cluster, control } = self;
        let (welcome, members) = found(cluster)?;
        let head = Head::new(
            &welcome,
            members,
            if is_pool { JobSpec::inherit() } else { JobSpec::default() },
            is_pool,
        );
        block_on(async move {
            let (mut shell, mut inputs) =
                Shell::new(NodeId::ROOT, welcome, guard, observers, Some(head))?;
            let (inbox, clients) = (shell.inbox.clone(), Arc::new(AtomicU64::new(1)));
            tokio::spawn(control.serve(move |first, sender, receiver| {
                admit(
                    ClientId(clients.fetch_add(1, Relaxed)),
                    first,
                    (sender, receiver),
                    inbox.clone(),
                );
            }));
            let (notices, queue) = mpsc::unbounded_channel();
            shell.clients.insert(ClientId::OWNER, notices);
            let (asking, leaving) = (shell.inbox.clone(), shell.inbox.clone());
            let requests =
                move |request| asking.tell_head(head::Input::Request(ClientId::OWNER, request));
            let result = start_client(requests, queue, move |channel| {
                let result = client(channel);
                leaving.tell_head(head::Input::Left(ClientId::OWNER));
                result
            })?;
            shell.run(&mut inputs).await;
            let is_interrupted = shell.is_interrupted;
            drop(shell);
            Ok(await_client(result, &mut inputs, is_interrupted).await)
        })
    }
}

/// Numbers the nodes, with the one that we are on as the root whether or not it takes ranks.
fn found(cluster: Cluster) -> io::Result<(Welcome, Vec<(NodeId, Host)>)> {
    let Cluster { hosts, here, starter, agent_command, patience } = cluster;
    let root = here.map_or_else(regatta_host::name, |position| hosts[position].name.clone());
    let (mut names, mut members) =
        (regatta_batch::hostlist::HostList::from_iter([root]), Vec::new());
    for (position, host) in hosts.into_iter().enumerate() {
        let id = if Some(position) == here { NodeId::ROOT } else { NodeId(names.len()) };
        if id != NodeId::ROOT {
            names.push(&host.name);
        }
        members.push((id, host));
    }
    let name = format!(
        "regatta-{:08x}",
        getrandom::u32().map_err(|error| io::Error::other(error.to_string()))?
    );
    let tree = Tree { founders: names.len(), fan_out: FAN_OUT };
    Ok((
        Welcome { name, tree, hosts: Arc::new(names), starter, command: agent_command, patience },
        members,
    ))
}

/// Joins a client that has connected to the head.
fn admit(client: ClientId, first: Request, link: (link::Sender, link::Receiver), inbox: Inbox) {
    let ((mut sender, mut receiver), (notices, mut queue)) =
        (link, mpsc::unbounded_channel::<Notice>());
    let delivery = tokio::spawn(async move {
        while let Some(notice) = queue.recv().await
            && sender.send(&notice).await.is_ok()
        {}
    });
    inbox.send(Input::Client(client, notices, delivery));
    tokio::spawn(async move {
        let mut next = Ok(first);
        while let Ok(request) = next {
            inbox.tell_head(head::Input::Request(client, request));
            next = receiver.receive().await;
        }
        inbox.tell_head(head::Input::Left(client));
    });
}

fn start_client<T: Send + 'static>(
    requests: impl Fn(Request) + Send + Sync + 'static,
    mut queue: UnboundedReceiver<Notice>,
    client: impl FnOnce(Channel) -> T + Send + 'static,
) -> io::Result<oneshot::Receiver<T>> {
    let ((relay, notices), (done, result)) = (std::sync::mpsc::channel(), oneshot::channel());
    tokio::spawn(async move {
        while let Some(notice) = queue.recv().await
            && relay.send(notice).is_ok()
        {}
    });
    let channel = Channel { requests: Arc::new(requests), notices };
    std::thread::Builder::new()
        .name("client".into())
        .spawn(move || drop(done.send(client(channel))))?;
    Ok(result)
}

/// Waits for the client's result, but not for long after a signal that ends the run.
async fn await_client<T>(
    mut result: oneshot::Receiver<T>,
    inputs: &mut UnboundedReceiver<Input>,
    mut is_interrupted: bool,
) -> Option<T> {
    loop {
        tokio::select! {
            result = &mut result => return result.ok(),
            () = tokio::time::sleep(OUTPUT_PATIENCE), if is_interrupted => return None,
            Some(input) = inputs.recv() => if let Input::Signal(signal) = input {
                is_interrupted |= signal == signals::GUARD_DIED || signals::terminates(signal);
            }
        }
    }
}

/// Runs `client` against a pool or a live run. Signals to this process go to the client's session.
pub fn attend<T: Send + 'static>(
    contact: &Contact,
    client: impl FnOnce(Channel) -> T + Send + 'static,
) -> io::Result<Option<T>> {
    block_on(async {
        let (mut sender, mut receiver) = contact.connect().await?;
        let ((requests, mut outgoing), (notices, queue)) =
            (mpsc::unbounded_channel::<Request>(), mpsc::unbounded_channel());
        tokio::spawn(async move {
            while let Some(request) = outgoing.recv().await
                && sender.send(&request).await.is_ok()
            {}
        });
        let (inbox, mut inputs) = channel();
        inbox.catch_signals()?;
        let (has_ended, mut ended) = oneshot::channel::<()>();
        tokio::spawn(async move {
            while let Ok(notice) = receiver.receive::<Notice>().await {
                let is_last = matches!(notice, Notice::Ended(_));
                if notices.send(notice).is_err() || is_last {
                    break;
                }
            }
            drop(has_ended);
        });
        let asking = requests.clone();
        let mut result = start_client(move |request| drop(asking.send(request)), queue, client)?;
        let mut is_interrupted = false;
        loop {
            tokio::select! {
                result = &mut result => return Ok(result.ok()),
                _ = &mut ended => return Ok(await_client(result, &mut inputs, is_interrupted).await),
                Some(Input::Signal(signal)) = inputs.recv() => if signal != libc::SIGCHLD {
                    let signal = if signal == signals::GUARD_DIED { libc::SIGTERM } else { signal };
                    is_interrupted |= signals::terminates(signal);
                    let _ = requests.send(Request::Signal { run: None, signal });
                }
            }
        }
    })
}

/// Sends one request to a launcher, and gives the first thing that it says.
pub fn ask(contact: &Contact, request: &Request, patience: Option<Duration>) -> io::Result<Notice> {
    let exchange = async {
        let (mut sender, mut receiver) = contact.connect().await?;
        sender.send(request).await?;
        receiver.receive().await
    };
    block_on(async { tokio::time::timeout(patience.unwrap_or(Duration::MAX), exchange).await? })
}

/// Serves as an agent of the launcher that the ticket names, until that ends. The ticket is in a
/// file, or else on standard input.
pub fn run_agent(ticket: Option<&Path>, observers: Observers) -> io::Result<()> {
    let mut text = String::new();
    match ticket {
        Some(path) => text = std::fs::read_to_string(path)?,
        None => drop(io::stdin().lock().read_line(&mut text)?),
    }
    let Ticket { parent, nodes } = serde_json::from_str(&text)
        .map_err(|_| io::Error::other("no ticket came: only regatta itself starts agents"))?;
    let name = std::env::var("SLURMD_NODENAME").unwrap_or_default();
    let mine = nodes.iter().find(|(listed, _)| nodes.len() == 1 || *listed == name);
    let &(_, me) =
        mine.ok_or_else(|| io::Error::other(format!("node `{name}` is not among those expected")))?;
    let guard = Guard::for_ranks()?;
    block_on(async move {
        // Until the shell takes them, signals should simply end us.
        signals::allow([libc::SIGTERM, libc::SIGHUP, signals::GUARD_DIED]);
        let (mut sender, mut receiver) = parent.connect().await?;
        sender.send(&me).await?;
        let welcome: Welcome = receiver.receive().await?;
        let above = welcome.tree.parent(me).unwrap_or(NodeId::ROOT);
        let (mut shell, mut inputs) = Shell::new(me, welcome, guard, observers, None)?;
        let (link, queue) = mpsc::unbounded_channel();
        shell.links.insert(above, link);
        shell.carry(above, (sender, receiver), queue, None);
        shell.run(&mut inputs).await;
        Ok(())
    })
}

impl Shell {
    fn new(
        me: NodeId,
        welcome: Welcome,
        guard: Guard,
        observers: Observers,
        head: Option<Head>,
    ) -> io::Result<(Self, UnboundedReceiver<Input>)> {
        // A rank costs us four descriptors. It gets the user's own limit back.
        regatta_node::limits::raise_descriptor_limit();
        let (inbox, inputs) = channel();
        inbox.catch_signals()?;
        let details = Arc::new(NodeDetails::new(Topology::of_this_node(), guard.folder().into()));
        let agent = Agent::new(me, welcome, details.clone(), head);
        let shell = Self {
            me,
            server: server::Server::start(agent.pmix.name(), &guard, inbox.clone())?,
            agent,
            guard,
            details,
            observers,
            inbox,
            links: Default::default(),
            uplink: Default::default(),
            children: Default::default(),
            clients: Default::default(),
            jobs: Default::default(),
            duties: JoinSet::new(),
            is_interrupted: false,
        };
        Ok((shell, inputs))
    }
}
