//! Drives an [`Agent`] with real sockets, processes and time, on one thread.

mod children;
mod entry;
mod jobs;
mod pipes;
mod ranks;
mod server;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use regatta_batch::leases as allocation;
use regatta_pmix::engine::Connection;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, timeout_at};

pub use entry::{Channel, Cluster, Launcher, ask, attend, run_agent};
pub(crate) use ranks::find_program;

use crate::agent::{Action, Agent, Event, NodeDetails};
use crate::head::{self, ClientId, Granted, SchedulerCall};
use crate::message::{Message, Report};
use crate::session::Notice;
use crate::spec::JobId;
use crate::tree::NodeId;
use regatta_node::{Guard, MakeObservers as Observers, link, signals};

/// How long the agents below get to end by themselves.
const EXIT_PATIENCE: Duration = Duration::from_secs(5);

/// What the tasks tell the main loop.
enum Input {
    Agent(Event),
    Signal(i32),
    Linked(NodeId, link::Sender, link::Receiver),
    /// A client has connected, with the queue of what it is told and the task that sends it.
    Client(ClientId, UnboundedSender<Notice>, JoinHandle<()>),
    Accepted(tokio::net::TcpStream),
    /// From a PMIx or PMI-1 connection; empty when it has closed.
    Bytes(Connection, Vec<u8>),
    Prepared(JobId, jobs::Prepared),
    /// A job's ranks have ended and its stragglers have had their moment.
    Lingered(JobId),
}

/// The sending end of the main loop's queue. What is sent after the loop has ended is dropped.
#[derive(Clone)]
struct Inbox(UnboundedSender<Input>);

impl Inbox {
    fn send(&self, input: Input) {
        let _ = self.0.send(input);
    }

    fn report(&self, report: Report) {
        self.send(Input::Agent(Event::Local(report)));
    }

    fn tell_head(&self, input: head::Input) {
        self.send(Input::Agent(Event::Head(input)));
    }

    /// Takes the signals that the guard has kept blocked until now.
    fn catch_signals(&self) -> io::Result<()> {
        let inbox = self.clone();
        signals::catch(signals::handled(), move |signal| inbox.send(Input::Signal(signal)))
    }
}

/// The bytes sent and received on a link.
type Traffic = Arc<[AtomicU64; 2]>;

struct Shell {
    me: NodeId,
    agent: Agent,
    guard: Guard,
    details: Arc<NodeDetails>,
    observers: Observers,
    inbox: Inbox,
    server: server::Server,
    links: BTreeMap<NodeId, UnboundedSender<Message>>,
    uplink: Traffic,
    children: children::Children,
    clients: BTreeMap<ClientId, UnboundedSender<Notice>>,
    jobs: BTreeMap<JobId, jobs::Job>,
    /// Work that must be finished before the process exits.
    duties: JoinSet<()>,
    is_interrupted: bool,
}

impl Shell {
    /// Runs until the agent exits.
    async fn run(&mut self, inputs: &mut UnboundedReceiver<Input>) {
        let start = Instant::now();
        while self.act() {
            let input = match self.agent.deadline() {
                Some(deadline) => {
                    timeout_at(start + deadline, inputs.recv()).await.unwrap_or_default()
                }
                None => inputs.recv().await,
            };
            self.agent.advance(start.elapsed());
            input.into_iter().for_each(|input| self.take(input));
            while self.duties.try_join_next().is_some() {}
        }
        self.wind_up(inputs).await;
    }

    fn take(&mut self, input: Input) {
        match input {
            Input::Agent(Event::Head(head::Input::Left(client))) => {
                self.clients.remove(&client);
                self.agent.handle(Event::Head(head::Input::Left(client)));
            }

            Input::Agent(event) => self.agent.handle(event),
            Input::Signal(libc::SIGCHLD) => self.reap(),
            Input::Signal(signal) => self.signalled(signal),
            Input::Linked(node, sender, receiver) => self.linked(node, sender, receiver),
            Input::Client(client, notices, delivery) => {
                self.clients.insert(client, notices);
                self.duties.spawn(async { drop(delivery.await) });
            }
            Input::Accepted(stream) => self.accept(stream),
            Input::Bytes(connection, bytes) if bytes.is_empty() => {
                self.agent.pmix.closed(connection);
                self.server.close(connection);
            }
            Input::Bytes(connection, bytes) => self.agent.pmix.receive(connection, &bytes),
            Input::Prepared(job, prepared) => self.start_ranks(job, prepared),
            Input::Lingered(job) => self.finish(job),
        }
    }

    fn signalled(&mut self, signal: i32) {
        let orphaned = signal == signals::GUARD_DIED;
        let ends = orphaned || signals::terminates(signal);
        self.is_interrupted |= ends;
        if self.me == NodeId::ROOT {
            self.agent.handle(Event::Head(head::Input::Signal(if orphaned {
                libc::SIGKILL
            } else {
                signal
            })));
        } else if orphaned || (ends && self.jobs.is_empty()) {
            // With ranks here it stays: Slurm signals them as well, and they may need time.
            self.agent.leave();
        }
    }

    /// Carries out the agent's actions, and says whether it goes on.
    fn act(&mut self) -> bool {
        let mut goes_on = true;
        while let Some(action) = self.agent.poll() {
            match action {
                // A link that has broken says so by itself.
                Action::Send(node, message) => {
                    self.links.get(&node).map(|link| link.send(message).is_ok());
                }
                Action::Start(nodes, welcome) => self.start_children(&nodes, welcome),
                Action::Disconnect(node) => self.disconnect(node),
                Action::Perform(order) => self.perform(&order),
                Action::Write(connection, bytes) => self.server.write(connection, bytes),
                Action::Close(connection) => self.server.close(connection),
                Action::CleanUp(job, path, recursive) => self.clean_up_later(job, path, recursive),
                Action::Syslog(priority, text) => regatta_node::syslog(priority, &text),
                Action::Tell(client, notice) => {
                    drop(self.clients.get(&client).map(|client| client.send(notice)))
                }
                Action::Scheduler(call) => self.ask_scheduler(call),
                Action::Exit => goes_on = false,
            }
        }
        goes_on
    }

    fn ask_scheduler(&mut self, call: SchedulerCall) {
        let inbox = self.inbox.clone();
        self.duties.spawn_blocking(move || {
            let (asker, outcome) = match call {
                SchedulerCall::Acquire(asker, wish) => (
                    asker,
                    allocation::acquire(&wish)
                        .map(|lease| Granted::Nodes { lease: lease.job, hosts: lease.hosts }),
                ),
                SchedulerCall::Prolong(asker, job, seconds) => (
                    asker,
                    allocation::prolong(&job, Duration::from_secs(seconds)).map(|()| Granted::Time),
                ),
                SchedulerCall::Partitions(asker) => (
                    asker,
                    allocation::partitions().map(|all| {
                        Granted::Partitions(all.into_iter().map(|it| (it.name, it.state)).collect())
                    }),
                ),
                SchedulerCall::Release(lease) => {
                    return allocation::release(&lease).unwrap_or_else(|error| {
                        regatta_node::terminal::say(&format!("warning: {error}"))
                    });
                }
            };
            inbox.tell_head(head::Input::Scheduler(
                asker,
                outcome.map_err(|error| error.to_string()),
            ));
        });
    }

    /// Starts the tasks that carry a link's messages, after `first` if there is one.
    fn carry(
        &mut self,
        node: NodeId,
        link: (link::Sender, link::Receiver),
        mut queue: UnboundedReceiver<Message>,
        first: Option<crate::message::Welcome>,
    ) {
        let ((mut sender, mut receiver), inbox) = (link, self.inbox.clone());
        let traffic = if node < self.me { self.uplink.clone() } else { Traffic::default() };
        let counted = traffic.clone();
        self.duties.spawn(async move {
            if let Some(welcome) = first {
                let _ = sender.send(&welcome).await;
            }
            while let Some(message) = queue.recv().await {
                let Ok(bytes) = sender.send(&message).await else { break };
                counted[0].fetch_add(bytes as u64, Relaxed);
            }
        });
        tokio::spawn(async move {
            let cause = loop {
                match receiver.receive().await {
                    Ok(message) => inbox.send(Input::Agent(Event::Message(node, message))),
                    Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                        break "its agent ended".to_owned();
                    }
                    Err(error) => break error.to_string(),
                }
                traffic[1].store(receiver.received, Relaxed);
            };
            inbox.send(Input::Agent(Event::Lost(node, cause)));
        });
    }

    /// Kills what runs here, and waits a little for the agents below and for messages on their way.
    async fn wind_up(&mut self, inputs: &mut UnboundedReceiver<Input>) {
        self.jobs.values().for_each(|job| job.signal(&[], libc::SIGKILL));
        self.links.clear();
        self.clients.clear();
        self.children.end_unlinked();
        let deadline = Instant::now() + EXIT_PATIENCE;
        let _ =
            timeout_at(deadline, async { while self.duties.join_next().await.is_some() {} }).await;
        while self.children.any_runs() && timeout_at(deadline, inputs.recv()).await.is_ok() {
            self.reap();
        }
    }
}

fn channel() -> (Inbox, UnboundedReceiver<Input>) {
    let (sender, receiver) = mpsc::unbounded_channel();
    (Inbox(sender), receiver)
}
