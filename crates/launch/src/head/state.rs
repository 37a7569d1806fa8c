//! The head's state, and the small steps that all its work is made of.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use regatta_batch::Host;
use regatta_pmix::engine::Answer;
use regatta_pmix::{Event, Info, Proc, Range, Rank, Status};

use super::interface::{Caller, ClientId, Directive};
use super::node_table::NodeTable;
use super::pending::{OutputReader, PendingQuery, Preloading};
use super::published::PublishedData;
use super::session::{Session, SessionId};
use super::snapshots::Snapshots;
use super::tracked_job::TrackedJob;
use crate::message::{Order, TreeSettings};
use crate::session::{Notice, Request};
use crate::spec::{JobId, JobSpec};
use crate::tree::NodeId;

/// How long a launcher and its agents live.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lifetime {
    /// Until the job of the command that started them has ended.
    OneRun,
    /// Until they are told to stop.
    Pool,
}

/// Why the launcher starts nothing more.
#[derive(Clone)]
pub(super) struct Shutdown {
    /// The exit status of the runs that this ends.
    pub(super) code: i32,
    pub(super) reason: String,
}

/// The launcher's view of all nodes and jobs. Give it each input with [`Head::handle`], and then do
/// what [`Head::poll`] says.
pub(crate) struct Head {
    /// Names the tree, and begins the namespaces of its jobs.
    pub(super) name: String,
    /// The time, counted from the launcher's start.
    pub(super) now: Duration,
    pub(super) lifetime: Lifetime,
    /// A random key, from which each run's fabric key is derived.
    pub(super) secret: [u8; 32],
    /// What a job that a tool spawns inherits.
    pub(super) defaults: JobSpec,
    pub(super) nodes: NodeTable,
    /// The requests that wait until every agent runs.
    pub(super) early_requests: Vec<(ClientId, Request)>,
    /// The run of each client that has named one and has no session yet.
    pub(super) announced_runs: BTreeMap<ClientId, String>,
    pub(super) shutdown: Option<Shutdown>,
    /// Whether the agents have been told to exit.
    pub(super) has_exited: bool,
    /// The number that [`Head::next_serial`] gave last.
    last_serial: u32,
    pub(super) sessions: BTreeMap<SessionId, Session>,
    pub(super) jobs: BTreeMap<JobId, TrackedJob>,
    pub(super) published: PublishedData,
    /// The members of each PMIx group.
    pub(super) groups: BTreeMap<String, Vec<Proc>>,
    /// The members of each PMIx process set.
    pub(super) psets: BTreeMap<String, Vec<Proc>>,
    pub(super) queries: Vec<PendingQuery>,
    pub(super) output_readers: Vec<OutputReader>,
    pub(super) preloading: Preloading,
    pub(super) snapshots: Snapshots,
    directives: VecDeque<Directive>,
}

impl Head {
    /// `members` are the nodes that take ranks, in the order in which they do.
    pub(crate) fn new(
        settings: &TreeSettings,
        members: Vec<(NodeId, Host)>,
        lifetime: Lifetime,
        secret: [u8; 32],
    ) -> Self {
        Self {
            name: settings.name.clone(),
            now: Duration::ZERO,
            lifetime,
            secret,
            defaults: JobSpec::default(),
            nodes: NodeTable::new(settings, members),
            early_requests: Vec::new(),
            announced_runs: BTreeMap::new(),
            shutdown: None,
            has_exited: false,
            last_serial: 0,
            sessions: BTreeMap::new(),
            jobs: BTreeMap::new(),
            published: PublishedData::default(),
            groups: BTreeMap::new(),
            psets: BTreeMap::new(),
            queries: Vec::new(),
            output_readers: Vec::new(),
            preloading: Preloading::default(),
            snapshots: Snapshots::default(),
            directives: VecDeque::new(),
        }
    }

    /// Sets what a job that a tool spawns inherits.
    pub(crate) fn set_defaults(&mut self, defaults: JobSpec) {
        self.defaults = defaults;
    }

    /// The next thing to do.
    pub(crate) fn poll(&mut self) -> Option<Directive> {
        self.directives.pop_front()
    }

    /// A number that no session, job or request has had.
    pub(super) fn next_serial(&mut self) -> u32 {
        self.last_serial += 1;
        self.last_serial
    }

    pub(super) fn job_named(&self, nspace: &str) -> Option<&TrackedJob> {
        self.jobs.values().find(|job| job.launch.nspace == nspace)
    }

    /// The session that a rank belongs to. A tool belongs to none.
    pub(super) fn session_of_caller(&self, caller: &Caller) -> Option<SessionId> {
        self.job_named(&caller.proc.nspace).map(|job| job.session)
    }

    pub(super) fn direct(&mut self, directive: Directive) {
        self.directives.push_back(directive);
    }

    pub(super) fn answer(&mut self, caller: &Caller, answer: Result<Answer, Status>) {
        self.order(caller.node, Order::Answer(caller.call, answer));
    }

    pub(super) fn order(&mut self, node: NodeId, order: Order) {
        self.direct(Directive::To(node, order));
    }

    pub(super) fn broadcast(&mut self, order: Order) {
        self.direct(Directive::Broadcast(order));
    }

    pub(super) fn tell(&mut self, client: ClientId, notice: Notice) {
        self.direct(Directive::Tell(client, notice));
    }

    /// Raises a PMIx event in the launcher's name.
    pub(super) fn raise(&mut self, code: Status, infos: Vec<Info>, audience: Vec<Proc>) {
        let source = Proc::new(format!("{}@0", self.name), Rank(0));
        let event = Event { code, source, range: Range::Session, infos };
        self.broadcast(Order::Deliver(event, Some(audience)));
    }
}
