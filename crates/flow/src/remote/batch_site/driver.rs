//! Carries the planner's decisions to the batch system and the workers, and their news back.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use regatta_batch::Error;
use regatta_batch::queue::Ending;
use rustc_hash::{FxHashMap, FxHashSet};

use super::batch_client::{BatchClient, Options, PendingSubmission, is_batch_option};
use super::message::{Message, QueueNews};
use super::planner::Planner;
use super::planning::{self, Action, BatchJobId, ReleaseReason};
use super::rules::{JobKind, JobShape, LEAST_PARALLELISM, ShapeRules};
use crate::packing::Need;
use crate::remote::client::Client;
use crate::remote::protocol::{Hello, Order, Report, ServicePlan};
use crate::remote::threaded_site::Call;
use crate::remote::wire::{Received, Wire};
use crate::site::{Attempt, AttemptId, Context, Event, Failure, FailureKind, PilotState, Usage};
use crate::threads::Threads;

/// Workers announce themselves, so polls only find jobs that failed. The time between two polls
/// grows from this as the queued jobs age.
const SHORTEST_POLL_INTERVAL: Duration = Duration::from_secs(2);
const LONGEST_POLL_INTERVAL: Duration = Duration::from_secs(60);
/// Gives the batch system time to record why a worker vanished.
const ASK_WHY_AFTER: Duration = Duration::from_secs(1);
/// Lost tasks are retried by then, with or without an answer.
const RETRY_LOST_AFTER: Duration = Duration::from_secs(5);
/// The user is told why a job is still queued once it has waited this long.
const LONG_WAIT: Duration = Duration::from_secs(600);
/// How many messages are taken before the timers are looked at again.
const MESSAGES_PER_ROUND: usize = 1000;

/// A job in the batch system's queue, or on its way there.
struct BatchJob {
    shape: JobShape,
    /// The attempts that it was submitted for. A pilot has none.
    reserved: Vec<AttemptId>,
    /// The id that the batch system gave this job, once it is submitted.
    batch_id: Option<String>,
    requested_at: Duration,
    /// The workers that have connected, by their nodes' positions in the job.
    workers: BTreeMap<u32, Worker>,
    /// How many workers it will have. The batch system may grant other nodes than were asked for.
    expected_workers: usize,
    /// Whether all of its workers have connected.
    has_started: bool,
    /// What became of it, once that is known.
    end: Option<JobEnd>,
    _submission: PendingSubmission,
}

/// Our process on one node of a batch job, once it has connected.
struct Worker {
    host: String,
    client: Client,
}

/// What became of a batch job.
struct JobEnd {
    /// A clause that follows "its job", such as "reached its walltime".
    clause: String,
    /// What that costs the tasks that it had.
    blame: FailureKind,
}

impl JobEnd {
    /// An end for which its tasks are not to blame.
    fn lost(clause: impl Into<String>) -> Self {
        Self { clause: clause.into(), blame: FailureKind::Lost }
    }
}

/// A job that has lost a worker, while the batch system is asked why.
struct LostJob {
    since: Duration,
    job: BatchJob,
    /// The attempts that it took with it.
    attempts: Vec<AttemptId>,
}

/// Where the listing of the queue stands.
#[derive(Clone, Copy)]
enum Poll {
    Running { since: Duration },
    Due { at: Duration },
}

/// The state of a batch site's thread. Its times count from when the site was opened.
pub(super) struct Driver {
    planner: Planner,
    batch: BatchClient,
    context: Context,
    has_pilots: bool,
    has_other_sites: bool,
    opened: Instant,
    /// The attempts that no worker has yet.
    waiting_attempts: FxHashMap<AttemptId, Attempt>,
    jobs: FxHashMap<BatchJobId, BatchJob>,
    lost_jobs: BTreeMap<BatchJobId, LostJob>,
    /// The batch system's ids of the jobs that are to be cancelled, all in one command.
    to_cancel: Vec<String>,
    poll: Poll,
    /// The threads that send files to workers.
    transfers: Threads,
    /// The cores of all jobs that have started.
    started_cores: u64,
    /// The subjects on which the user has been warned. Each gets one warning.
    warned_of: FxHashSet<String>,
    /// What became of the last job whose workers never came.
    last_false_start: String,
}

impl Driver {
    pub(super) fn new(
        rules: ShapeRules,
        batch: BatchClient,
        context: Context,
        plan: &ServicePlan,
    ) -> Self {
        Self {
            has_pilots: matches!(rules.job_kind, JobKind::Pilots(_)),
            planner: Planner::new(rules),
            batch,
            context,
            has_other_sites: plan.has_other_sites,
            opened: Instant::now(),
            waiting_attempts: FxHashMap::default(),
            jobs: FxHashMap::default(),
            lost_jobs: BTreeMap::new(),
            to_cancel: Vec::new(),
            poll: Poll::Due { at: SHORTEST_POLL_INTERVAL },
            transfers: Threads::new(plan.settings.transfers),
            started_cores: 0,
            warned_of: FxHashSet::default(),
            last_false_start: String::new(),
        }
    }

    /// Runs the site until it is closed, and then ends its jobs.
    pub(super) fn serve(mut self, inbox: &Receiver<Message>) {
        while self.take_messages(inbox).is_continue() {
            self.tell_planner(planning::Event::Tick);
            self.act_on_timers();
        }
        let lost = self.lost_jobs.into_values().map(|lost| lost.job);
        for job in self.jobs.into_values().chain(lost) {
            if !job.has_started {
                self.to_cancel.extend(job.batch_id);
            }
            for worker in job.workers.into_values() {
                worker.client.dismiss();
            }
        }
        self.batch.cancel(self.to_cancel);
        if let Err(error) = self.batch.close() {
            // The engine takes no more events, but shows what a closing service prints.
            regatta_node::terminal::say(&format!("batch jobs may be left in the queue: {error}"));
        }
    }

    fn take_messages(&mut self, inbox: &Receiver<Message>) -> ControlFlow<()> {
        let next_tick = self.planner.next_tick().unwrap_or(Duration::MAX);
        let wait = next_tick.saturating_sub(self.now()).min(ASK_WHY_AFTER / 4);
        let first = inbox.recv_timeout(wait).ok();
        for message in first.into_iter().chain(inbox.try_iter().take(MESSAGES_PER_ROUND)) {
            self.receive(message)?;
        }
        ControlFlow::Continue(())
    }

    fn now(&self) -> Duration {
        self.opened.elapsed()
    }

    fn report(&self, event: Event) {
        self.context.reporter.report(event);
    }

    fn warn_once(&mut self, subject: &str, warning: String) {
        tracing::warn!("{warning}");
        if self.warned_of.insert(subject.to_owned()) {
            self.report(Event::Warning(warning));
        }
    }

    fn receive(&mut self, message: Message) -> ControlFlow<()> {
        match message {
            Message::FromEngine(Call::Submit(attempt)) => self.on_attempt(*attempt),
            Message::FromEngine(Call::Cancel(id)) => {
                self.tell_planner(planning::Event::Unwanted(id))
            }
            Message::FromEngine(Call::CaptureStacks(attempts)) => {
                for worker in self.jobs.values().flat_map(|job| job.workers.values()) {
                    worker.client.capture_stacks(&attempts);
                }
            }
            Message::FromEngine(Call::Close) => return ControlFlow::Break(()),
            Message::WorkerJoined(hello, wire) => self.on_worker_joined(hello, wire),
            Message::FromWorker { job, node, received } => self.on_report(job, node, received),
            Message::Submitted(job, result) => self.on_submitted(job, result),
            Message::Polled(news) => self.on_polled(news),
            Message::CancelFailed(error) => {
                self.warn_once("cancelling", format!("cannot cancel its jobs: {error}"));
            }
        }
        ControlFlow::Continue(())
    }

    fn on_attempt(&mut self, attempt: Attempt) {
        let need = Need {
            resources: attempt.resources.total(attempt.ranks),
            cores_per_rank: attempt.ranks.map(|_| attempt.resources.cores.unwrap_or(1)),
            walltime: attempt.walltime,
            has_own_settings: attempt.options.keys().any(|key| is_batch_option(key)),
        };
        let id = attempt.id;
        self.waiting_attempts.insert(id, attempt);
        self.tell_planner(planning::Event::Wanted(id, need));
    }

    /// Gives the planner an event, and carries out what it decides.
    fn tell_planner(&mut self, event: planning::Event) {
        for action in self.planner.handle(self.now(), event) {
            match action {
                Action::Submit(job, shape, reserved) => self.submit(job, shape, reserved),
                Action::Run(attempt, job, nodes) => self.run(attempt, job, &nodes),
                Action::Stop(attempt, job, node) => {
                    if let Some(worker) = self.worker(job, node) {
                        worker.client.cancel(attempt);
                    }
                }
                Action::Fail(attempt, kind, cause) => {
                    self.waiting_attempts.remove(&attempt);
                    self.report(Event::failed(attempt, kind, cause));
                }
                Action::Release(job, reason, lost) => self.release(job, reason, lost),
                Action::GiveUp => {
                    let last = &self.last_false_start;
                    self.report(Event::Down(format!("its workers do not start. The last {last}")));
                }
            }
        }
    }

    fn worker(&mut self, job: BatchJobId, node: u32) -> Option<&mut Worker> {
        self.jobs.get_mut(&job)?.workers.get_mut(&node)
    }

    fn report_pilot(&mut self, job: BatchJobId, shape: JobShape, state: PilotState) {
        if self.has_pilots {
            let name = format!("{}-{}", self.context.run, job.0);
            self.report(Event::Pilot { name, cores: shape.total_cores() as u32, state });
        }
    }

    /// A site that shares the work holds only a little more than it can run, so that none is
    /// stranded.
    fn resize(&mut self, started_cores: u64) {
        self.started_cores = started_cores;
        if self.has_pilots && self.has_other_sites {
            self.report(Event::Parallelism((3 * started_cores as usize).max(LEAST_PARALLELISM)));
        }
    }

    fn submit(&mut self, id: BatchJobId, shape: JobShape, reserved: Vec<AttemptId>) {
        let first = reserved.first().and_then(|attempt| self.waiting_attempts.get(attempt));
        let mut app_options: Options = first.map(|first| first.options.clone()).unwrap_or_default();
        app_options.retain(|key, _| is_batch_option(key));
        let job = BatchJob {
            _submission: self.batch.submit(id, shape, &app_options),
            shape,
            reserved,
            batch_id: None,
            requested_at: self.now(),
            workers: BTreeMap::new(),
            expected_workers: shape.nodes as usize,
            has_started: false,
            end: None,
        };
        self.jobs.insert(id, job);
        self.report_pilot(id, shape, PilotState::Requested);
    }

    /// Moves the next poll to within `earliest` and `latest` from now, unless one is running.
    fn poll_between(&mut self, earliest: Duration, latest: Duration) {
        let now = self.now();
        if let Poll::Due { at } = &mut self.poll {
            *at = (*at).clamp(now + earliest, now + latest);
        }
    }

    fn on_submitted(&mut self, id: BatchJobId, result: Result<String, Error>) {
        self.poll_between(Duration::ZERO, SHORTEST_POLL_INTERVAL);
        match (self.jobs.get_mut(&id), result) {
            (Some(job), Ok(batch_id)) => {
                job.batch_id = Some(batch_id);
                for attempt in &job.reserved {
                    self.context.reporter.report(Event::Queued(*attempt));
                }
            }
            (Some(job), Err(cause)) => {
                job.end = Some(JobEnd::lost(format!("was refused: {cause}")));
                self.tell_planner(planning::Event::Over(id));
            }
            // It was released while it was being submitted.
            (None, result) => self.to_cancel.extend(result),
        }
    }

    fn on_worker_joined(&mut self, hello: Hello, wire: Wire<Order>) {
        let Hello { job: id, node, host, granted_cores } = hello;
        let id = BatchJobId(id);
        let client = Client::new(wire, &self.context.output_root);
        let is_awaited = |job: &&mut BatchJob| {
            (node as usize) < job.expected_workers && !job.workers.contains_key(&node)
        };
        let Some(job) = self.jobs.get_mut(&id).filter(is_awaited) else {
            return client.dismiss();
        };
        tracing::info!("the worker on {host} has joined job {}", id.0);
        job.workers.insert(node, Worker { host, client });
        job.expected_workers = granted_cores.as_ref().map_or(job.expected_workers, Vec::len);
        job.has_started = job.workers.len() == job.expected_workers;
        if job.has_started {
            let shape = job.shape;
            self.report_pilot(id, shape, PilotState::Started);
            self.resize(self.started_cores + shape.total_cores());
        }
        if let Some(cores) = granted_cores {
            self.tell_planner(planning::Event::Granted(id, cores));
        }
        self.tell_planner(planning::Event::Joined(id));
    }

    /// Sends an attempt to the worker of the first of `nodes`, each of which is given with its cores.
    fn run(&mut self, id: AttemptId, job: BatchJobId, nodes: &[(u32, u32)]) {
        let Some(mut attempt) = self.waiting_attempts.remove(&id) else { return };
        if attempt.ranks.is_some() {
            let per_rank = attempt.resources.cores.unwrap_or(1);
            let host_and_slots = |&(node, cores)| {
                Some(format!("{}:{}", self.worker(job, node)?.host, cores / per_rank))
            };
            attempt.hosts = nodes.iter().filter_map(host_and_slots).collect();
        }
        if let Some(worker) = self.worker(job, nodes[0].0) {
            worker.client.submit(attempt);
        }
    }

    fn on_report(&mut self, job: BatchJobId, node: u32, received: Received<Report>) {
        let worker = self.jobs.get_mut(&job).and_then(|job| job.workers.get_mut(&node));
        let Some(Worker { host, client }) = worker else { return };
        let host = host.clone();
        let events = match received {
            Received::Message(report, files) => client.receive(report, files, &mut self.transfers),
            Received::Closed(cause) => {
                tracing::warn!("lost the worker on {host}: {cause}");
                return self.tell_planner(planning::Event::Over(job));
            }
        };
        for event in events {
            match event {
                Event::Started { attempt, worker, .. } => {
                    let pilot =
                        if self.has_pilots { format!("pilot {} ", job.0) } else { String::new() };
                    let worker = format!("{pilot}{host} {worker}");
                    self.report(Event::Started { attempt, host: host.clone(), worker });
                }
                Event::Ended { attempt, .. } => {
                    self.tell_planner(planning::Event::Finished(attempt));
                    self.report(event);
                }
                // The site as a whole has said what its nodes have.
                Event::Nodes(_) => {}
                other => self.report(other),
            }
        }
    }

    fn release(&mut self, id: BatchJobId, reason: ReleaseReason, attempts: Vec<AttemptId>) {
        let Some(mut job) = self.jobs.remove(&id) else { return };
        for worker in std::mem::take(&mut job.workers).into_values() {
            worker.client.dismiss();
        }
        self.report_pilot(id, job.shape, PilotState::Ended);
        if job.has_started {
            self.resize(self.started_cores - job.shape.total_cores());
        }
        let clause = match reason {
            ReleaseReason::Unneeded => {
                self.batch.remove_files(id);
                if !job.has_started {
                    self.to_cancel.extend(job.batch_id);
                }
                return;
            }
            ReleaseReason::Over if job.end.is_none() && job.has_started => {
                self.poll_between(ASK_WHY_AFTER / 2, ASK_WHY_AFTER);
                self.lost_jobs.insert(id, LostJob { since: self.now(), job, attempts });
                return;
            }
            ReleaseReason::Over => "lost a worker".into(),
            ReleaseReason::Walltime => Ending::TimedOut.to_string(),
            ReleaseReason::Incomplete => "did not start a worker on every node".into(),
        };
        job.end.get_or_insert(JobEnd::lost(clause));
        self.fail_attempts(id, job, attempts);
    }

    /// Ends the attempts that a job took with it, and has the job cancelled.
    fn fail_attempts(&mut self, id: BatchJobId, job: BatchJob, attempts: Vec<AttemptId>) {
        let JobEnd { clause, blame } = job.end.unwrap_or_else(|| JobEnd::lost("lost its worker"));
        let name = job.batch_id.as_ref().map_or("job".into(), |id| format!("job {id}"));
        let log = self.batch.remove_files(id);
        if !job.has_started {
            self.last_false_start = format!("{name} {clause}\n{log}").trim_end().into();
            self.warn_once("starting", format!("no worker came: {}", self.last_false_start));
        }
        self.to_cancel.extend(job.batch_id);
        for attempt in attempts {
            self.waiting_attempts.remove(&attempt);
            let cause = format!("did not finish, because its {name} {clause}");
            // Running out of time is the only end of a job that counts as the app's own failure.
            let is_out_of_time = blame == FailureKind::App;
            let failure = Failure::new(blame, cause);
            let result = Err(Failure { log: log.clone(), is_out_of_time, ..failure });
            self.report(Event::Ended { attempt, result, usage: Usage::default() });
        }
    }

    fn on_polled(&mut self, news: Result<Vec<(BatchJobId, QueueNews)>, Error>) {
        let Poll::Running { since: began } = self.poll else { return };
        let queued = self.jobs.values().filter(|job| !job.has_started);
        let youngest_age = queued.map(|job| self.now() - job.requested_at).min();
        let pause = youngest_age.map_or(LONGEST_POLL_INTERVAL, |age| age / 2);
        let pause = pause.clamp(SHORTEST_POLL_INTERVAL, LONGEST_POLL_INTERVAL);
        self.poll = Poll::Due { at: self.now() + pause };
        match news {
            Ok(news) => {
                for (id, news) in news {
                    match news {
                        QueueNews::Waits(reason) => self.on_still_queued(id, &reason),
                        QueueNews::Ended(ending) => self.on_ended(id, &ending),
                    }
                }
            }
            Err(cause) => self.warn_once("listing", format!("cannot list its jobs: {cause}")),
        }
        self.give_up_on_jobs_lost_before(began);
        if !self.lost_jobs.is_empty() {
            self.poll = Poll::Due { at: self.now() + ASK_WHY_AFTER };
        }
    }

    fn on_still_queued(&mut self, id: BatchJobId, reason: &str) {
        let Some(job) = self.jobs.get(&id) else { return };
        let waited = self.now() - job.requested_at;
        if waited >= LONG_WAIT && !self.warned_of.contains(reason) {
            let name = job.batch_id.as_deref().unwrap_or_default();
            let minutes = waited.as_secs() / 60;
            self.warn_once(
                reason,
                format!("job {name} has been queued for {minutes} minutes ({reason})"),
            );
        }
    }

    fn on_ended(&mut self, id: BatchJobId, ending: &Ending) {
        let lost = self.lost_jobs.get_mut(&id).map(|lost| &mut lost.job);
        let Some(job) = lost.or(self.jobs.get_mut(&id)) else { return };
        // A task that has a job to itself is what used up the job's time or memory.
        let is_tasks_doing = matches!(ending, Ending::TimedOut | Ending::OutOfMemory)
            && job.has_started
            && job.reserved.len() == 1;
        let blame = match ending {
            _ if !is_tasks_doing => FailureKind::Lost,
            Ending::OutOfMemory => FailureKind::Memory,
            _ => FailureKind::App,
        };
        job.end = Some(JobEnd { clause: ending.to_string(), blame });
        self.tell_planner(planning::Event::Over(id));
    }

    /// Stops asking what became of these jobs, and ends their attempts with what is known.
    fn give_up_on_jobs_lost_before(&mut self, time: Duration) {
        let due: Vec<_> = self.lost_jobs.extract_if(.., |_, lost| lost.since < time).collect();
        for (id, LostJob { job, attempts, .. }) in due {
            self.fail_attempts(id, job, attempts);
        }
    }

    fn act_on_timers(&mut self) {
        let now = self.now();
        self.give_up_on_jobs_lost_before(now.saturating_sub(RETRY_LOST_AFTER));
        if matches!(self.poll, Poll::Due { at } if at <= now) {
            self.start_poll();
        }
        if !self.to_cancel.is_empty() {
            self.batch.cancel(std::mem::take(&mut self.to_cancel));
        }
    }

    fn start_poll(&mut self) {
        let lost = self.lost_jobs.iter().map(|(id, lost)| (id, &lost.job));
        let all = self.jobs.iter().chain(lost);
        let submitted: Vec<_> =
            all.filter_map(|(id, job)| Some((*id, job.batch_id.clone()?))).collect();
        if submitted.is_empty() {
            self.poll = Poll::Due { at: self.now() + LONGEST_POLL_INTERVAL };
        } else {
            self.poll = Poll::Running { since: self.now() };
            self.batch.poll(submitted);
        }
    }
}
