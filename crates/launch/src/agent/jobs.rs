//! What an agent does for the jobs that it knows: obeying orders, and serving its PMIx server.

use std::collections::BTreeSet;
use std::sync::Arc;

use regatta_pmix::engine::{self, Answer, CallId, Output, Request};
use regatta_pmix::{Info, Infos, Proc, Rank, keys};

use super::description::Description;
use super::{Action, Agent};
use crate::message::{Cause, Exit, JobReport, Order, Report, Stream};
use crate::spec::{JobId, Launch};
use crate::tree::NodeId;

pub(super) struct Job {
    pub(super) launch: Arc<Launch>,
    /// Its ranks on this node.
    pub(super) ranks: Vec<Rank>,
    /// This node and its children, where they lead to any of its ranks.
    pub(super) sources: BTreeSet<NodeId>,
    joined: BTreeSet<Rank>,
    has_bystander: bool,
    /// The nodes whose data we get, and those that get ours. One request serves all ranks of both.
    subscriptions: BTreeSet<NodeId>,
    subscribers: BTreeSet<NodeId>,
}

impl Agent {
    pub(super) fn job_named(&self, nspace: &str) -> Option<&Job> {
        self.jobs.values().find(|job| job.launch.nspace == nspace)
    }

    pub(super) fn obey(&mut self, order: Arc<Order>) {
        match &*order {
            Order::Launch(launch) => {
                if self.learn_of(launch) {
                    self.actions.push_back(Action::Perform(order));
                }
            }
            Order::Forget(job) => {
                if let Some(job) = self.jobs.remove(job) {
                    self.collectives.abandon(&job.launch.proc(Rank::WILDCARD));
                    self.pmix.forget(&job.launch.nspace);
                }
                self.actions.push_back(Action::Perform(order));
            }
            Order::Answer(call, answer) => self.pmix.answer(*call, answer.clone()),
            Order::Deliver(event, audience) => self.pmix.deliver(event.clone(), audience.clone()),
            Order::Gone(proc) => {
                self.collectives.abandon(proc);
                self.pmix.gone(proc);
            }
            Order::Subscribe { job, node } => {
                let Some(job) = self.jobs.get_mut(job) else { return };
                job.subscribers.insert(*node);
                let data = self.pmix.exports(&job.launch.proc(Rank::WILDCARD));
                self.route(*node, Arc::new(Order::Learn(data)));
            }
            Order::Learn(data) => self.pmix.learn(data.clone()),
            Order::ToolOutput { tool, source, stream, bytes } => {
                let channel = if *stream == Stream::Out { 2 } else { 4 };
                self.pmix.forward_output(tool, source, channel, bytes.clone());
            }
            Order::Stacks { job, look, .. } => {
                let Some(job) = self.jobs.get(job) else { return };
                self.gatherings.begin(*look, job.sources.clone());
                self.actions.push_back(Action::Perform(order));
            }
            Order::StacksDue(look) => {
                if let Some(capture) = self.gatherings.cut_short(*look) {
                    self.report(self.me, Report::Stacks(*look, capture));
                }
            }
            Order::Exit => self.leave(),
            Order::Signal { .. }
            | Order::Kill(_)
            | Order::Stdin { .. }
            | Order::Credit { .. }
            | Order::Stock(_)
            | Order::Meter => {
                self.actions.push_back(Action::Perform(order));
            }
        }
    }

    /// Registers a job, and says whether it has ranks here.
    fn learn_of(&mut self, launch: &Arc<Launch>) -> bool {
        let ranks = launch.layout.ranks_on(self.me);
        let is_leaf = self.silence.keys().all(|&neighbour| Some(neighbour) == self.parent());
        let nodes = if is_leaf { vec![self.me; ranks.len().min(1)] } else { launch.layout.nodes() };
        self.pmix.register(engine::Job {
            nspace: launch.nspace.clone(),
            size: launch.layout.size(),
            local: ranks.clone(),
            description: Arc::new(Description::new(
                launch.clone(),
                self.me,
                self.welcome.tree,
                self.details.clone(),
            )),
        });
        let has_ranks = !ranks.is_empty();
        let job = Job {
            launch: launch.clone(),
            ranks,
            sources: nodes.into_iter().filter_map(|node| self.source_of(node)).collect(),
            joined: BTreeSet::new(),
            has_bystander: false,
            subscriptions: BTreeSet::new(),
            subscribers: BTreeSet::new(),
        };
        self.jobs.insert(launch.job, job);
        has_ranks
    }

    pub(super) fn serve(&mut self, output: Output) {
        let proc = match output {
            Output::Send(to, bytes) => return self.actions.push_back(Action::Write(to, bytes)),
            Output::Close(connection) => return self.actions.push_back(Action::Close(connection)),
            Output::Call(id, from, request) => return self.call(id, from, request),
            Output::Committed(ref proc) => return self.share(proc),
            Output::Joined(ref proc) | Output::Wanted(ref proc) | Output::Silent(ref proc) => proc,
        };
        let Some((&id, job)) =
            self.jobs.iter_mut().find(|(_, job)| job.launch.nspace == proc.nspace)
        else {
            return;
        };
        match output {
            Output::Joined(_) => {
                if job.joined.insert(proc.rank) && job.joined.len() == 1 {
                    self.report_job(id, JobReport::Joined);
                }
            }
            Output::Wanted(_) => {
                let owner = job.launch.layout.node_of(proc.rank);
                if let Some(owner) = owner.filter(|&owner| job.subscriptions.insert(owner)) {
                    self.route(owner, Arc::new(Order::Subscribe { job: id, node: self.me }));
                }
            }
            _ => self.report_job(id, JobReport::Failed(proc.rank, Cause::Silent)),
        }
    }

    /// Sends a rank's data to the nodes that subscribed to this one.
    fn share(&mut self, proc: &Proc) {
        let subscribers = self.job_named(&proc.nspace).map(|job| job.subscribers.clone());
        let Some(subscribers) = subscribers.filter(|nodes| !nodes.is_empty()) else { return };
        let order = Arc::new(Order::Learn(self.pmix.exports(proc)));
        subscribers.into_iter().for_each(|node| self.route(node, order.clone()));
    }

    fn call(&mut self, id: CallId, from: Proc, request: Request) {
        match request {
            Request::Collective(collective, data) => {
                self.arrive(self.me, Some(id), collective, data)
            }
            Request::Control { directives, .. } if self.register_cleanup(&from, &directives) => {
                self.pmix.answer(id, Ok(Answer::Done));
            }
            request => {
                if let Request::Log { entries, directives } = &request {
                    let priority = crate::head::syslog_priority(directives);
                    let local =
                        [keys::LOG_SYSLOG, keys::LOG_LOCAL_SYSLOG].map(|key| entries.text(key));
                    let lines = local
                        .into_iter()
                        .flatten()
                        .map(|text| Action::Syslog(priority, text.to_owned()));
                    self.actions.extend(lines);
                }
                self.report(self.me, Report::Call(id, from, request));
            }
        }
    }

    /// Notes the files that a rank wants removed after the job, and says whether it named any.
    fn register_cleanup(&mut self, from: &Proc, directives: &[Info]) -> bool {
        let Some(job) = self.job_named(&from.nspace).map(|job| job.launch.job) else {
            return false;
        };
        let before = self.actions.len();
        for info in directives {
            let recursive = match info.key.as_str() {
                keys::REGISTER_CLEANUP => false,
                keys::REGISTER_CLEANUP_DIR => directives.flag(keys::CLEANUP_RECURSIVE),
                _ => continue,
            };
            let paths = info
                .value
                .as_str()
                .unwrap_or_default()
                .split(',')
                .filter(|path| path.starts_with('/'));
            self.actions.extend(paths.map(|path| Action::CleanUp(job, path.into(), recursive)));
        }
        self.actions.len() > before
    }

    pub(super) fn exited(&mut self, id: JobId, rank: Rank, exit: Exit) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let proc = job.launch.proc(rank);
        let (joined, owes) = (job.joined.contains(&rank), self.pmix.owes_finalize(&proc));
        let report = match exit {
            Exit::Signal(signal) => Some(JobReport::Failed(rank, Cause::Signalled(signal))),
            Exit::Code(0) if owes => Some(JobReport::Failed(rank, Cause::Unfinalized)),
            Exit::Code(0) if joined => None,
            Exit::Code(0) => {
                let first = !std::mem::replace(&mut job.has_bystander, true);
                (first || job.launch.spec.keep_going).then_some(JobReport::Bystander(rank))
            }
            Exit::Code(code) => {
                Some(JobReport::Failed(rank, Cause::Exited { code, finalized: joined && !owes }))
            }
        };
        report.into_iter().for_each(|report| self.report_job(id, report));
        self.pmix.exited(&proc);
        self.share(&proc);
    }
}
