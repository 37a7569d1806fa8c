//! What an agent does for the jobs that it knows: obeying orders, and serving its PMIx server.

use std::collections::BTreeSet;
use std::sync::Arc;

use regatta_node::{Exit, Leftover};
use regatta_pmix::engine::{Answer, CallId, JobRegistration, Output, Request};
use regatta_pmix::{Info, Infos, Proc, Rank, keys};

use super::description::Description;
use super::interface::Action;
use super::known_job::KnownJob;
use super::state::Agent;
use crate::head::syslog_priority;
use crate::message::{JobReport, Order, RankFailure, Report};
use crate::spec::{JobId, Launch};
use crate::tree::NodeId;

impl Agent {
    pub(super) fn job_named(&self, nspace: &str) -> Option<&KnownJob> {
        self.jobs.values().find(|job| job.launch.nspace == nspace)
    }

    fn job_of(&mut self, proc: &Proc) -> Option<&mut KnownJob> {
        self.jobs.values_mut().find(|job| job.launch.nspace == proc.nspace)
    }

    fn report_about(&mut self, proc: &Proc, report: JobReport) {
        if let Some(job) = self.job_named(&proc.nspace) {
            self.report(self.me, Report::Job(job.launch.job, report));
        }
    }

    pub(super) fn obey(&mut self, order: Arc<Order>) {
        match &*order {
            Order::Launch(launch) => {
                self.register(launch);
                if !self.jobs[&launch.job].ranks.is_empty() {
                    self.actions.push_back(Action::Perform(order));
                }
            }
            Order::Forget(job) => {
                if let Some(job) = self.jobs.remove(job) {
                    self.rounds.abandon(&job.launch.proc(Rank::WILDCARD));
                    self.pmix.forget(&job.launch.nspace);
                }
                self.actions.push_back(Action::Perform(order));
            }
            Order::Answer(call, answer) => self.pmix.answer(*call, answer.clone()),
            Order::Deliver(event, audience) => self.pmix.deliver(event.clone(), audience.clone()),
            Order::Gone(proc) => {
                self.rounds.abandon(proc);
                self.pmix.gone(proc);
            }
            Order::Subscribe { job, subscriber } => self.add_subscriber(*job, *subscriber),
            Order::Learn(data) => self.pmix.learn(data.clone()),
            Order::ToolOutput(output) => self.pmix.forward_output(output),
            Order::Stacks { job, snapshot, .. } => {
                let Some(job) = self.jobs.get(job) else { return };
                self.stack_merges.begin(*snapshot, job.branches.clone());
                self.actions.push_back(Action::Perform(order));
            }
            Order::StacksDue(snapshot) => {
                if let Some(capture) = self.stack_merges.cut_short(*snapshot) {
                    self.report(self.me, Report::Stacks(*snapshot, capture));
                }
            }
            Order::Exit => self.leave(),
            Order::Signal { .. }
            | Order::Kill(_)
            | Order::Stdin { .. }
            | Order::Credit { .. }
            | Order::Cache(_)
            | Order::CheckNode(_)
            | Order::CountTraffic => self.actions.push_back(Action::Perform(order)),
        }
    }

    fn register(&mut self, launch: &Arc<Launch>) {
        let ranks = launch.layout.ranks_on(self.me);
        // Most agents are leaves, which need not go through all of a large job's nodes.
        let nodes = if self.children().is_empty() {
            Vec::from_iter((!ranks.is_empty()).then_some(self.me))
        } else {
            launch.layout.nodes()
        };
        self.pmix.register(JobRegistration {
            nspace: launch.nspace.clone(),
            size: launch.layout.size(),
            local: ranks.clone(),
            description: Arc::new(Description::new(launch.clone(), self.me, self.node.clone())),
        });
        let job = KnownJob {
            launch: launch.clone(),
            ranks,
            branches: nodes.into_iter().filter_map(|node| self.branch_of(node)).collect(),
            initialized: BTreeSet::new(),
            has_reported_uninitialized: false,
            subscriptions: BTreeSet::new(),
            subscribers: BTreeSet::new(),
        };
        self.jobs.insert(launch.job, job);
    }

    pub(super) fn serve_pmix(&mut self, output: Output) {
        match output {
            Output::Send(to, bytes) => self.actions.push_back(Action::Write(to, bytes)),
            Output::Close(connection) => self.actions.push_back(Action::Close(connection)),
            Output::Call(id, from, request) => self.serve_call(id, from, request),
            Output::Committed(proc) => self.send_to_subscribers(&proc),
            Output::Wanted(proc) => self.subscribe_to_node_of(&proc),
            Output::Joined(proc) => {
                let Some(job) = self.job_of(&proc) else { return };
                let is_first = job.initialized.is_empty();
                job.initialized.insert(proc.rank);
                if is_first {
                    self.report_about(&proc, JobReport::Initialized);
                }
            }
            Output::Silent(proc) => {
                self.report_about(&proc, JobReport::Failed(proc.rank, RankFailure::Silent));
            }
        }
    }

    fn subscribe_to_node_of(&mut self, proc: &Proc) {
        let subscriber = self.me;
        let Some(job) = self.job_of(proc) else { return };
        let Some(node) = job.launch.layout.node_of(proc.rank) else { return };
        if job.subscriptions.insert(node) {
            let order = Order::Subscribe { job: job.launch.job, subscriber };
            self.route(node, Arc::new(order));
        }
    }

    fn add_subscriber(&mut self, job: JobId, subscriber: NodeId) {
        let Some(job) = self.jobs.get_mut(&job) else { return };
        job.subscribers.insert(subscriber);
        let data = self.pmix.exports(&job.launch.proc(Rank::WILDCARD));
        self.route(subscriber, Arc::new(Order::Learn(data)));
    }

    /// Sends a rank's data to the nodes that have subscribed to this one.
    fn send_to_subscribers(&mut self, proc: &Proc) {
        let subscribers = self.job_named(&proc.nspace).map(|job| job.subscribers.clone());
        let Some(subscribers) = subscribers.filter(|nodes| !nodes.is_empty()) else { return };
        let order = Arc::new(Order::Learn(self.pmix.exports(proc)));
        for subscriber in subscribers {
            self.route(subscriber, order.clone());
        }
    }

    /// Serves the part of a request that concerns this node, and passes the rest to the launcher.
    fn serve_call(&mut self, id: CallId, from: Proc, request: Request) {
        match &request {
            Request::Control { directives, .. } => {
                let leftovers = leftovers_in(directives);
                if !leftovers.is_empty()
                    && let Some(job) = self.job_named(&from.nspace)
                {
                    let job = job.launch.job;
                    self.actions
                        .extend(leftovers.into_iter().map(|path| Action::CleanUp(job, path)));
                    return self.pmix.answer(id, Ok(Answer::Done));
                }
            }
            Request::Log { entries, directives } => {
                for channel in [keys::LOG_SYSLOG, keys::LOG_LOCAL_SYSLOG] {
                    let line =
                        |text: &str| Action::Syslog(syslog_priority(directives), text.into());
                    self.actions.extend(entries.text(channel).map(line));
                }
            }
            _ => {}
        }
        match request {
            Request::Collective(collective, data) => self.arrive_locally(id, collective, data),
            request => self.report(self.me, Report::Call(id, from, request)),
        }
    }

    pub(super) fn rank_exited(&mut self, id: JobId, rank: Rank, exit: Exit) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let proc = job.launch.proc(rank);
        let has_initialized = job.initialized.contains(&rank);
        let owes_finalize = self.pmix.owes_finalize(&proc);
        let failed = |failure| Some(JobReport::Failed(rank, failure));
        let report = match exit {
            Exit::Signal(signal) => failed(RankFailure::Signalled(signal)),
            Exit::Code(0) if owes_finalize => failed(RankFailure::Unfinalized),
            Exit::Code(0) if has_initialized => None,
            // One such rank fails an MPI job. Only a job that keeps going must hear of each.
            Exit::Code(0) if job.has_reported_uninitialized && !job.launch.spec.keep_going => None,
            Exit::Code(0) => {
                job.has_reported_uninitialized = true;
                Some(JobReport::LeftUninitialized(rank))
            }
            Exit::Code(code) => {
                failed(RankFailure::Exited { code, finalized: has_initialized && !owes_finalize })
            }
        };
        if let Some(report) = report {
            self.report_about(&proc, report);
        }
        self.pmix.exited(&proc);
        self.send_to_subscribers(&proc);
    }
}

/// The files and folders that a rank wants removed after its job.
fn leftovers_in(directives: &[Info]) -> Vec<Leftover> {
    let mut leftovers = Vec::new();
    for info in directives {
        let kind = match info.key.as_str() {
            keys::REGISTER_CLEANUP_DIR if directives.flag(keys::CLEANUP_RECURSIVE) => {
                Leftover::Tree
            }
            keys::REGISTER_CLEANUP | keys::REGISTER_CLEANUP_DIR => Leftover::Entry,
            _ => continue,
        };
        let paths = info.value.as_str().unwrap_or_default().split(',');
        leftovers.extend(paths.filter(|path| path.starts_with('/')).map(|path| kind(path.into())));
    }
    leftovers
}
