//! An agent's main loop: it feeds the state machine, and does what that asks for.

use std::collections::BTreeMap;
use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use regatta_batch::{Starter, leases};
use regatta_node::{Guard, MakeObservers, log, signals, terminal};
use regatta_preload::Supply;
use tokio::net::TcpStream;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use super::inbox::{Inbox, Input};
use super::links::Links;
use super::local_job::LocalJob;
use super::server::PmixSockets;
use super::starters::Starters;
use super::survey;
use crate::agent::{Action, Agent, Event, ThisNode};
use crate::head::{self, BatchSystemCall, ClientId, Granted, Head};
use crate::message::{Message, TreeSettings};
use crate::session::Notice;
use crate::spec::JobId;
use crate::tree::NodeId;

/// How long the agents below get to end by themselves.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

/// Drives an [`Agent`]: feeds it events from real sockets and processes, and carries out its
/// actions.
pub(super) struct AgentRuntime {
    pub(super) me: NodeId,
    pub(super) agent: Agent,
    pub(super) guard: Guard,
    pub(super) node: Arc<ThisNode>,
    /// The means, such as ssh or `srun`, by which agents in this branch of the tree are started.
    pub(super) starter: Starter,
    pub(super) make_observers: MakeObservers,
    pub(super) inbox: Inbox,
    pub(super) server: PmixSockets,
    pub(super) links: Links,
    /// The commands that are running the agents of this one's children, and the children that have
    /// not connected yet.
    pub(super) starters: Starters,
    /// This node's source of files under `--preload`. It fetches what it lacks from the parent's.
    pub(super) supply: Arc<Supply>,
    /// At the root, the queue of what each client is told.
    pub(super) clients: BTreeMap<ClientId, UnboundedSender<Notice>>,
    pub(super) jobs: BTreeMap<JobId, LocalJob>,
    /// The tokio tasks that are waited for, up to [`EXIT_TIMEOUT`], before the process exits.
    pub(super) unfinished_work: JoinSet<()>,
    /// Whether this process has got a signal that asks it to end.
    pub(super) is_interrupted: bool,
}

impl AgentRuntime {
    /// Surveys the node and opens its PMIx server. The root is given a head.
    pub(super) fn new(
        me: NodeId,
        settings: TreeSettings,
        guard: Guard,
        make_observers: MakeObservers,
        head: Option<Head>,
    ) -> io::Result<(Self, UnboundedReceiver<Input>)> {
        let (inbox, inputs) = Inbox::with_signals()?;
        let children = settings.tree.children(me).count();
        let node = Arc::new(survey::this_node(guard.folder(), children, settings.ports));
        let starter = settings.starter.clone();
        let supply = Self::new_supply(settings.tree.parent(me), guard.folder(), &inbox);
        let agent = Agent::new(me, settings, node.clone(), head);
        let runtime = Self {
            me,
            server: PmixSockets::listen(agent.pmix.name(), &guard, inbox.clone())?,
            agent,
            guard,
            node,
            starter,
            make_observers,
            inbox,
            links: Links::default(),
            starters: Starters::default(),
            supply,
            clients: BTreeMap::new(),
            jobs: BTreeMap::new(),
            unfinished_work: JoinSet::new(),
            is_interrupted: false,
        };
        Ok((runtime, inputs))
    }

    /// Runs until the agent exits.
    pub(super) async fn run(&mut self, inputs: &mut UnboundedReceiver<Input>) {
        let start = Instant::now();
        while self.carry_out_actions().is_continue() {
            let input = match self.agent.deadline() {
                Some(deadline) => {
                    timeout_at(start + deadline, inputs.recv()).await.unwrap_or_default()
                }
                None => inputs.recv().await,
            };
            self.agent.advance(start.elapsed());
            if let Some(input) = input {
                self.take(input).await;
            }
            while self.unfinished_work.try_join_next().is_some() {}
        }
        self.shut_down(inputs).await;
    }

    async fn take(&mut self, input: Input) {
        match input {
            Input::Agent(Event::Message(from, Message::Supply(message))) => {
                self.pass_to_supply(from, message);
                // The agent does not see the supply's messages. A ping stands in for this one, so
                // that the neighbour still counts as heard from.
                self.agent.handle(Event::Message(from, Message::Ping));
            }
            Input::Send(to, message) => self.links.send(to, message),
            Input::Agent(event) => {
                if let Event::Head(head::Input::Left(client)) = &event {
                    self.clients.remove(client);
                }
                self.agent.handle(event);
            }
            Input::Signal(libc::SIGCHLD) => self.collect_children(),
            Input::Signal(signal) => self.signalled(signal),
            Input::Linked(node, sender, receiver) => self.child_connected(node, sender, receiver),
            Input::StartIsSlow(nodes) => self.report_slow_start(&nodes),
            Input::Client(client, notices, delivery) => {
                self.clients.insert(client, notices);
                self.unfinished_work.spawn(async { delivery.await.unwrap_or_default() });
            }
            Input::Accepted(stream) => self.accept(stream),
            Input::Received(connection, bytes) => self.agent.pmix.receive(connection, &bytes),
            Input::Closed(connection) => {
                self.agent.pmix.closed(connection);
                self.server.close(connection);
            }
            Input::Prepared(job, plan, observation) => {
                self.start_ranks(job, plan, observation).await
            }
            Input::RanksEnded(job) => self.finish(job),
        }
    }

    /// Admits a PMIx connection if it comes from our own user.
    fn accept(&mut self, stream: TcpStream) {
        let is_ours = || regatta_pmix::is_own_user(stream.local_addr()?, stream.peer_addr()?);
        if is_ours().unwrap_or(false) && stream.set_nodelay(true).is_ok() {
            let connection = self.agent.pmix.open();
            self.server.attach(connection, stream);
        }
    }

    fn signalled(&mut self, signal: i32) {
        let has_lost_guard = signal == signals::GUARD_DIED;
        let should_end = has_lost_guard || signals::terminates(signal);
        self.is_interrupted |= should_end;
        tracing::info!("got {}", signals::name(signal));
        if self.me == NodeId::ROOT {
            let signal = if has_lost_guard { libc::SIGKILL } else { signal };
            self.agent.handle(Event::Head(head::Input::Signal(signal)));
        } else if has_lost_guard || (should_end && self.jobs.is_empty()) {
            // With ranks here it stays: Slurm signals them as well, and they may need time.
            self.agent.leave();
        }
    }

    fn carry_out_actions(&mut self) -> ControlFlow<()> {
        let mut flow = ControlFlow::Continue(());
        while let Some(action) = self.agent.poll() {
            match action {
                Action::Send(node, message) => self.links.send(node, message),
                Action::Start(nodes, settings) => self.start_children(nodes, &settings),
                Action::Disconnect(node) => self.disconnect(node),
                Action::Perform(order) => self.perform(&order),
                Action::Write(connection, bytes) => self.server.write(connection, bytes),
                Action::Close(connection) => self.server.close(connection),
                Action::CleanUp(job, leftover) => self.clean_up_later(job, leftover),
                Action::Syslog(priority, text) => regatta_node::syslog(priority, &text),
                Action::Log(entry) => log::add_entry(&entry),
                Action::Tell(client, notice) => {
                    if let Some(queue) = self.clients.get(&client) {
                        // This fails only if the client has left, which the head learns from
                        // `head::Input::Left`.
                        let _ = queue.send(notice);
                    }
                }
                Action::AskBatchSystem(call) => {
                    let inbox = self.inbox.clone();
                    self.unfinished_work.spawn_blocking(move || ask_batch_system(call, &inbox));
                }
                Action::Exit => flow = ControlFlow::Break(()),
            }
        }
        flow
    }

    /// Kills what runs here, and waits a little for the agents below and for messages on their way.
    async fn shut_down(&mut self, inputs: &mut UnboundedReceiver<Input>) {
        for job in self.jobs.values() {
            job.signal(&[], libc::SIGKILL);
        }
        self.links.close_all();
        self.clients.clear();
        self.starters.end_unlinked();
        let deadline = Instant::now() + EXIT_TIMEOUT;
        while let Ok(Some(_)) = timeout_at(deadline, self.unfinished_work.join_next()).await {}
        while !self.starters.running.is_empty() && timeout_at(deadline, inputs.recv()).await.is_ok()
        {
            self.collect_children();
        }
    }
}

/// Calls Slurm, which blocks, and sends its answer to the head.
fn ask_batch_system(call: BatchSystemCall, inbox: &Inbox) {
    let (requester, outcome) = match call {
        BatchSystemCall::Acquire(requester, request) => {
            (requester, leases::acquire(&request).map(Granted::Nodes))
        }
        BatchSystemCall::Prolong(requester, batch_job, time) => {
            (requester, leases::prolong(&batch_job, time).map(|()| Granted::Time))
        }
        BatchSystemCall::ListPartitions(requester) => {
            (requester, leases::partitions().map(Granted::Partitions))
        }
        BatchSystemCall::Release(batch_job) => {
            if let Err(error) = leases::release(&batch_job) {
                terminal::warn(&format!("Slurm job {batch_job} still holds nodes: {error}"));
            }
            return;
        }
    };
    inbox.tell_head(head::Input::BatchSystemAnswered(requester, outcome));
}
