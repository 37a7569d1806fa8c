//! The root of the tree as a state machine: it places jobs, follows them to their end, and serves
//! what needs a view of the whole.

mod control;
mod jobs;
mod nodes;
mod publishing;
mod queries;
mod sessions;
mod spawning;
mod stacks;
mod stocking;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use regatta_batch::hostlist::HostList;
use regatta_batch::{Host, Starter, leases::NodeRequest};
use regatta_pmix::engine::{self, Answer, CallId, Collective, CollectiveKind};
use regatta_pmix::{Event, Info, Proc, Range, Rank, Status};

pub(crate) use control::syslog_priority;

use crate::message::{Order, Report, Welcome};
use crate::session::{Notice, Request};
use crate::spec::{JobId, JobSpec};
use crate::topology::Facts;
use crate::tree::NodeId;

/// A connected client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ClientId(pub(crate) u64);

impl ClientId {
    /// The command that made the tree.
    pub(crate) const OWNER: Self = Self(0);
}

pub(crate) enum Input {
    Ready(Vec<(NodeId, Facts)>),
    Report(NodeId, Report),
    /// A group was constructed or destructed.
    Grouped(Collective),
    Request(ClientId, Request),
    Left(ClientId),
    Scheduler(Asker, Result<Granted, String>),
    /// The launcher itself got a signal.
    Signal(i32),
}

pub(crate) enum Directive {
    Broadcast(Order),
    To(NodeId, Order),
    Tell(ClientId, Notice),
    Scheduler(SchedulerCall),
    Syslog(i32, String),
    /// Starts agents on new nodes, as children of the root.
    Adopt(Vec<NodeId>, Arc<HostList>, Starter),
}

/// What is asked of Slurm. The outcome comes back as [`Input::Scheduler`].
#[derive(Debug)]
pub(crate) enum SchedulerCall {
    Acquire(Asker, NodeRequest),
    Prolong(Asker, String, u64),
    Partitions(Asker),
    Release(String),
}

pub(crate) enum Granted {
    Nodes { lease: String, hosts: Vec<Host> },
    Time,
    Partitions(Vec<(String, String)>),
}

/// A process that waits for an answer.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Caller {
    node: NodeId,
    call: CallId,
    proc: Proc,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Asker {
    Client(ClientId),
    Process(Caller),
}

pub(crate) struct Head {
    name: String,
    now: Duration,
    /// A pool outlives its jobs.
    is_pool: bool,
    /// What a job that a tool spawns inherits.
    defaults: JobSpec,
    nodes: nodes::Nodes,
    /// Requests that came before the agents were ready.
    early: Vec<(ClientId, Request)>,
    /// Why nothing more can be started, and the exit status for that.
    closed: Option<(i32, String)>,
    has_exited: bool,
    serial: u32,
    sessions: BTreeMap<sessions::SessionId, sessions::Session>,
    jobs: BTreeMap<JobId, jobs::Job>,
    board: publishing::Board,
    groups: BTreeMap<String, Vec<Proc>>,
    psets: BTreeMap<String, Vec<Proc>>,
    inquiries: Vec<queries::Inquiry>,
    stocking: stocking::Stocking,
    looks: stacks::Looks,
    directives: VecDeque<Directive>,
}

impl Head {
    /// `members` are the nodes that take ranks, in the order in which they do.
    pub(crate) fn new(
        welcome: &Welcome,
        members: Vec<(NodeId, Host)>,
        defaults: JobSpec,
        is_pool: bool,
    ) -> Self {
        Self {
            name: welcome.name.clone(),
            now: Duration::ZERO,
            is_pool,
            defaults,
            nodes: nodes::Nodes::new(welcome, members),
            early: Vec::new(),
            closed: None,
            has_exited: false,
            serial: 0,
            sessions: BTreeMap::new(),
            jobs: BTreeMap::new(),
            board: Default::default(),
            groups: BTreeMap::new(),
            psets: BTreeMap::new(),
            inquiries: Vec::new(),
            stocking: Default::default(),
            looks: Default::default(),
            directives: VecDeque::new(),
        }
    }

    pub(crate) fn poll(&mut self) -> Option<Directive> {
        self.directives.pop_front()
    }

    pub(crate) fn handle(&mut self, input: Input) {
        match input {
            Input::Ready(census) => self.ready(census),
            Input::Report(node, Report::Job(job, report)) => self.follow(job, node, report),
            Input::Report(node, Report::Call(call, proc, request)) => {
                self.serve(Caller { node, call, proc }, request);
            }
            Input::Report(_, Report::Lost(node, cause)) => self.lose(node, &cause),
            Input::Report(_, Report::Stacks(look, capture)) => self.take_stacks(look, capture),
            Input::Report(node, Report::Stocked(outcome)) => self.stocked(node, outcome),
            Input::Report(node, Report::Traffic { sent, received }) => {
                self.metered(node, Some((sent, received)))
            }
            Input::Grouped(Collective { kind, members }) => match kind {
                CollectiveKind::Construct(name) => drop(self.groups.insert(name, members)),
                CollectiveKind::Destruct(name) => drop(self.groups.remove(&name)),
                _ => {}
            },
            Input::Request(client, request) => self.request(client, request),
            Input::Left(client) => self.leave(client),
            Input::Scheduler(asker, outcome) => self.scheduled(asker, outcome),
            Input::Signal(signal) => self.signalled(signal),
        }
        self.exit_if_done();
    }

    fn exit_if_done(&mut self) {
        if self.closed.is_some() && self.sessions.is_empty() && !self.has_exited {
            self.has_exited = true;
            self.release_leases();
            self.broadcast(Order::Exit);
        }
    }

    pub(crate) fn advance(&mut self, now: Duration) {
        self.now = now;
        if self.deadline().is_some_and(|deadline| deadline <= now) {
            self.expire_lookups();
            self.expire_looks();
            self.expire_sessions();
            self.exit_if_done();
        }
    }

    pub(crate) fn deadline(&self) -> Option<Duration> {
        self.sessions
            .values()
            .filter_map(sessions::Session::deadline)
            .chain(self.board.deadline())
            .chain(self.looks.deadline())
            .min()
    }

    fn request(&mut self, client: ClientId, request: Request) {
        let asker = Asker::Client(client);
        match request {
            Request::Stdin(bytes) => self.feed(client, bytes),
            Request::Drained(origin, bytes) => {
                self.order(origin.node, Order::Credit { job: origin.job, bytes });
            }
            Request::Signal { run, signal } => self.signal_run(client, run.as_deref(), signal),
            Request::Preempt { run, grace } => self.preempt(client, &run, grace),
            Request::FilesSent(files) => self.files_sent(client, files),
            Request::Stop => self.close(128 + libc::SIGTERM, "the pool was stopped".to_owned()),
            _ if self.closed.is_some() => self.turn_away(client),
            _ if !self.nodes.are_ready => self.early.push((client, request)),
            Request::Submit(spec) => self.submit(client, *spec),
            Request::Status => self.tell(client, Notice::Status(self.status())),
            Request::Stacks { run, occasion } => self.ask_for_stacks(client, &run, occasion),
            Request::Stock(stock) => self.stock(client, stock),
            Request::Adopt(hosts) => self.adopt(asker, hosts, None),
            Request::Acquire(wish) => self.acquire(asker, wish),
            Request::Shrink { named, count } => {
                let outcome =
                    self.shrink(&named, count).map(|names| format!("removed {}", names.join(", ")));
                self.tell(client, Notice::Done(outcome.map_err(|(_, cause)| cause)));
            }
        }
    }

    fn serve(&mut self, caller: Caller, request: engine::Request) {
        use engine::Request::*;
        // A service that cannot answer at once gives none, and answers later.
        let outcome = match request {
            Abort { status, message } => self.abort(&caller, status, message),
            Publish(infos) => self.publish(&caller, infos),
            Lookup { keys, directives } => self.look_up(&caller, keys, &directives),
            Unpublish { keys } => self.unpublish(&caller, &keys),
            Spawn { directives, apps } => self.spawn(&caller, &directives, apps),
            Notify(event) => self.notify(&caller, event),
            Query(queries) => self.query(&caller, queries),
            Log { entries, directives } => self.log(&caller, &entries, &directives),
            Allocate(kind, infos) => self.allocate(&caller, kind, &infos),
            Control { targets, directives } => self.control(&caller, targets, &directives),
            Collective(..) => Err(Status::NOT_SUPPORTED),
        };
        if let Some(answer) = outcome.transpose() {
            self.answer(&caller, answer);
        }
    }

    fn next_serial(&mut self) -> u32 {
        self.serial += 1;
        self.serial
    }

    fn answer(&mut self, caller: &Caller, answer: Result<Answer, Status>) {
        self.order(caller.node, Order::Answer(caller.call, answer));
    }

    fn order(&mut self, node: NodeId, order: Order) {
        self.directives.push_back(Directive::To(node, order));
    }

    fn broadcast(&mut self, order: Order) {
        self.directives.push_back(Directive::Broadcast(order));
    }

    fn tell(&mut self, client: ClientId, notice: Notice) {
        self.directives.push_back(Directive::Tell(client, notice));
    }

    /// Raises an event in the launcher's name.
    fn raise(&mut self, code: Status, infos: Vec<Info>, audience: Vec<Proc>) {
        let source = Proc::new(format!("{}@0", self.name), Rank(0));
        self.broadcast(Order::Deliver(
            Event { code, source, range: Range::Session, infos },
            Some(audience),
        ));
    }
}

/// What a service gives: an answer, none yet, or a refusal.
type Served = Result<Option<Answer>, Status>;

const DONE: Served = Ok(Some(Answer::Done));
