//! Carrying the planner's decisions to the batch system and the workers, and their news back.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use regatta_batch::queue::Ending;
use rustc_hash::FxHashMap;

use super::office::{Office, Options, is_batch_option};
use super::planner::{self, Action, JobId, Planner, Why};
use super::rules::{Need, Packing, Rules, Shape};
use super::{LEAST_ROOM, Message};
use crate::remote::client::Client;
use crate::remote::protocol::{Hello, Order, Plan, Report};
use crate::remote::wire::{Heard, Wire};
use crate::site::{Attempt, AttemptId, Context, Event, Failure, FailureKind, PilotState, Usage};
use crate::threads::Threads;

/// Workers announce themselves, so polls only find jobs that failed. They slow down as jobs age.
const POLLS: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(60));
/// When a worker vanishes, the batch system is asked why after the first of these times. The tasks
/// are tried again when it answers, or after the second.
const INQUEST: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(5));

struct Job {
    shape: Shape,
    /// The attempts that it was submitted for.
    reserved: Vec<AttemptId>,
    /// The batch system's.
    id: Option<String>,
    asked: Duration,
    /// By node, with the host's name.
    workers: BTreeMap<u32, (String, Client)>,
    has_started: bool,
    /// What became of it, as a clause, and whose fault that is.
    fate: Option<(String, FailureKind)>,
    _interest: Arc<()>,
}

pub(super) struct Harbour {
    planner: Planner,
    office: Office,
    context: Context,
    has_pilots: bool,
    has_rivals: bool,
    began: Instant,
    /// Those that no worker has yet.
    attempts: FxHashMap<AttemptId, Attempt>,
    jobs: FxHashMap<JobId, Job>,
    /// Jobs that have lost a worker, since when, and the attempts that they had.
    inquests: BTreeMap<JobId, (Duration, Job, Vec<AttemptId>)>,
    to_cancel: Vec<String>,
    /// When the poll in progress began, or else when the next is due.
    poll: Result<Duration, Duration>,
    transfers: Threads,
    slots: u64,
    has_submitted: bool,
    has_warned: bool,
    last_false_start: String,
}

impl Harbour {
    pub(super) fn new(rules: Rules, office: Office, context: Context, plan: &Plan) -> Self {
        Self {
            has_pilots: matches!(rules.packing, Packing::Pilots(_)),
            planner: Planner::new(rules),
            office,
            context,
            has_rivals: plan.has_rivals,
            began: Instant::now(),
            attempts: FxHashMap::default(),
            jobs: FxHashMap::default(),
            inquests: BTreeMap::new(),
            to_cancel: Vec::new(),
            poll: Err(POLLS.0),
            transfers: Threads::new(plan.terms.transfers),
            slots: 0,
            has_submitted: false,
            has_warned: false,
            last_false_start: String::new(),
        }
    }

    pub(super) fn serve(mut self, inbox: &Receiver<Message>) {
        'serving: loop {
            let wake = self
                .planner
                .next_tick()
                .map_or(Duration::MAX, |tick| tick.saturating_sub(self.now()));
            let first = inbox.recv_timeout(wake.min(INQUEST.0 / 4)).ok();
            for message in first.into_iter().chain(inbox.try_iter().take(1000)) {
                if self.receive(message).is_none() {
                    break 'serving;
                }
            }
            self.plan(planner::Event::Tick);
            self.keep_books();
        }
        let inquests = std::mem::take(&mut self.inquests).into_values().map(|(_, job, _)| job);
        for job in std::mem::take(&mut self.jobs).into_values().chain(inquests) {
            self.to_cancel.extend(job.id.filter(|_| !job.has_started));
            job.workers.into_values().for_each(|(_, client)| client.dismiss());
        }
        self.office.cancel(self.to_cancel);
        self.office.close(self.has_submitted);
    }

    fn now(&self) -> Duration {
        self.began.elapsed()
    }

    fn report(&self, event: Event) {
        self.context.reporter.report(event);
    }

    /// Gives nothing when it is time to stop.
    fn receive(&mut self, message: Message) -> Option<()> {
        match message {
            Message::Submit(attempt) => {
                let need = Need {
                    cores: attempt.ranks.unwrap_or(1),
                    walltime: attempt.walltime,
                    is_particular: attempt.options.keys().any(|key| is_batch_option(key)),
                };
                let id = attempt.id;
                self.attempts.insert(id, *attempt);
                self.plan(planner::Event::Wanted(id, need));
            }
            Message::Cancel(id) => self.plan(planner::Event::Unwanted(id)),
            Message::Joined(hello, wire) => self.welcome(hello, wire),
            Message::Heard(job, node, heard) => self.hear(job, node, heard),
            Message::Submitted(job, result) => self.note_submission(job, result),
            Message::Polled(endings) => self.note_poll(endings),
            Message::Close => return None,
        }
        Some(())
    }

    fn plan(&mut self, event: planner::Event) {
        for action in self.planner.handle(self.now(), event) {
            match action {
                Action::Ask(job, shape, reserved) => self.ask(job, shape, reserved),
                Action::Run(attempt, job, nodes) => self.run(attempt, job, &nodes),
                Action::Stop(attempt, job, node) => {
                    let worker = self.jobs.get(&job).and_then(|job| job.workers.get(&node));
                    worker.inspect(|(_, client)| client.cancel(attempt));
                }
                Action::Fail(attempt, kind, cause) => {
                    self.attempts.remove(&attempt);
                    self.report(Event::failed(attempt, kind, cause));
                }
                Action::Release(job, why, lost) => self.release(job, why, lost),
                Action::GiveUp => {
                    let last = &self.last_false_start;
                    self.report(Event::Down(format!("its workers do not start. The last {last}")));
                }
            }
        }
    }

    fn tell_of_pilot(&mut self, job: JobId, shape: Shape, state: PilotState) {
        if self.has_pilots {
            let name = format!("{}-{}", self.context.run, job.0);
            self.report(Event::Pilot { name, cores: shape.slots() as u32, state });
        }
    }

    /// A site that shares the work holds only a little more than it can run, so that none is
    /// stranded.
    fn resize(&mut self, slots: u64) {
        self.slots = slots;
        if self.has_pilots && self.has_rivals {
            self.report(Event::Room((3 * slots as usize).max(LEAST_ROOM)));
        }
    }

    fn ask(&mut self, number: JobId, shape: Shape, reserved: Vec<AttemptId>) {
        let first = reserved.first().and_then(|id| self.attempts.get(id));
        let own =
            first.iter().flat_map(|it| it.options.clone()).filter(|(key, _)| is_batch_option(key));
        let job = Job {
            _interest: self.office.submit(number, shape, &own.collect::<Options>()),
            shape,
            reserved,
            id: None,
            asked: self.now(),
            workers: BTreeMap::new(),
            has_started: false,
            fate: None,
        };
        self.jobs.insert(number, job);
        self.has_submitted = true;
        self.tell_of_pilot(number, shape, PilotState::Requested);
    }

    fn note_submission(&mut self, number: JobId, result: Result<String, String>) {
        self.poll = self.poll.map_err(|due| due.min(self.began.elapsed() + POLLS.0));
        match (self.jobs.get_mut(&number), result) {
            (Some(job), Ok(id)) => {
                job.id = Some(id);
                job.reserved.iter().for_each(|id| self.context.reporter.report(Event::Queued(*id)));
            }
            (Some(job), Err(cause)) => {
                job.fate = Some((format!("was refused: {cause}"), FailureKind::Lost));
                self.plan(planner::Event::Over(number));
            }
            (None, result) => self.to_cancel.extend(result),
        }
    }

    fn welcome(&mut self, Hello { job, node, host }: Hello, wire: Wire<Order>) {
        let (number, client) = (JobId(job), Client::new(wire, &self.context.landing_root));
        let is_awaited =
            |job: &&mut Job| node < job.shape.nodes && !job.workers.contains_key(&node);
        let Some(job) = self.jobs.get_mut(&number).filter(is_awaited) else {
            return client.dismiss();
        };
        job.workers.insert(node, (host, client));
        job.has_started = job.workers.len() == job.shape.nodes as usize;
        if let &mut Job { shape, has_started: true, .. } = job {
            self.tell_of_pilot(number, shape, PilotState::Started);
            self.resize(self.slots + shape.slots());
        }
        self.plan(planner::Event::Joined(number));
    }

    fn run(&mut self, id: AttemptId, job: JobId, nodes: &[(u32, u32)]) {
        let (Some(mut attempt), Some(job)) = (self.attempts.remove(&id), self.jobs.get_mut(&job))
        else {
            return;
        };
        let named =
            |(node, cores): &(u32, u32)| Some(format!("{}:{cores}", job.workers.get(node)?.0));
        attempt.hosts =
            nodes.iter().filter(|_| attempt.ranks.is_some()).filter_map(named).collect();
        job.workers.entry(nodes[0].0).and_modify(|(_, client)| client.submit(attempt));
    }

    fn hear(&mut self, number: JobId, node: u32, heard: Heard<Report>) {
        let worker = self.jobs.get_mut(&number).and_then(|job| job.workers.get_mut(&node));
        let Some((host, client)) = worker else { return };
        let Heard::Message(report, parcel) = heard else {
            return self.plan(planner::Event::Over(number));
        };
        let host = host.clone();
        for event in client.hear(report, parcel, &mut self.transfers) {
            match event {
                Event::Started { attempt, worker, .. } => {
                    let pilot = if self.has_pilots {
                        format!("pilot {} ", number.0)
                    } else {
                        String::new()
                    };
                    let worker = format!("{pilot}{host} {worker}");
                    self.report(Event::Started { attempt, host: host.clone(), worker });
                }
                Event::Ended { attempt, .. } => {
                    self.plan(planner::Event::Finished(attempt));
                    self.report(event);
                }
                other => self.report(other),
            }
        }
    }

    fn release(&mut self, number: JobId, why: Why, lost: Vec<AttemptId>) {
        let Some(mut job) = self.jobs.remove(&number) else { return };
        std::mem::take(&mut job.workers).into_values().for_each(|(_, client)| client.dismiss());
        self.tell_of_pilot(number, job.shape, PilotState::Ended);
        if job.has_started {
            self.resize(self.slots - job.shape.slots());
        }
        let fate = match why {
            Why::Unneeded => {
                self.office.file_away(number);
                return self.to_cancel.extend(job.id.filter(|_| !job.has_started));
            }
            Why::Over if job.fate.is_none() && job.has_started => {
                let now = self.now();
                self.poll =
                    self.poll.map_err(|due| due.min(now + INQUEST.0).max(now + INQUEST.0 / 2));
                self.inquests.insert(number, (now, job, lost));
                return;
            }
            Why::Over => "lost a worker".into(),
            Why::Walltime => Ending::TimedOut.to_string(),
            Why::Incomplete => "did not start a worker on every node".into(),
        };
        job.fate.get_or_insert((fate, FailureKind::Lost));
        self.bury(number, job, lost);
    }

    /// Ends the attempts that a job took with it.
    fn bury(&mut self, number: JobId, job: Job, lost: Vec<AttemptId>) {
        let (fate, kind) = job.fate.unwrap_or(("lost its worker".into(), FailureKind::Lost));
        let name = job.id.as_ref().map_or("job".into(), |id| format!("job {id}"));
        let log = self.office.file_away(number);
        if !job.has_started {
            self.last_false_start = format!("{name} {fate}\n{log}").trim_end().into();
            if !std::mem::replace(&mut self.has_warned, true) {
                self.report(Event::Warning(format!("no worker came: {}", self.last_false_start)));
            }
        }
        self.to_cancel.extend(job.id);
        for attempt in lost {
            self.attempts.remove(&attempt);
            let failure = Failure::new(kind, format!("did not finish, because its {name} {fate}"));
            let result = Err(Failure { log: log.clone(), ..failure });
            self.report(Event::Ended { attempt, result, usage: Usage::default() });
        }
    }

    fn note_poll(&mut self, endings: Result<Vec<(JobId, Ending)>, String>) {
        let began = self.poll.unwrap_or_default();
        let endings = endings.unwrap_or_else(|cause| {
            if !std::mem::replace(&mut self.has_warned, true) {
                self.report(Event::Warning(format!("cannot list its jobs: {cause}")));
            }
            Vec::new()
        });
        let youngest = self.jobs.values().filter(|job| !job.has_started).map(|job| job.asked).max();
        let pause = youngest.map_or(POLLS.1, |asked| (self.now() - asked) / 2);
        self.poll = Err(self.now() + pause.clamp(POLLS.0, POLLS.1));
        for (number, ending) in endings {
            let inquest = self.inquests.get_mut(&number).map(|(_, job, _)| job);
            let Some(job) = inquest.or(self.jobs.get_mut(&number)) else { continue };
            // A task that has a job to itself is what used up the job's time or memory.
            let is_own_doing = matches!(ending, Ending::TimedOut | Ending::OutOfMemory)
                && job.has_started
                && job.reserved.len() == 1;
            let kind = if is_own_doing { FailureKind::App } else { FailureKind::Lost };
            job.fate = Some((ending.to_string(), kind));
            self.plan(planner::Event::Over(number));
        }
        self.close_inquests(began);
        if !self.inquests.is_empty() {
            self.poll = Err(self.now() + INQUEST.0);
        }
    }

    fn close_inquests(&mut self, opened_before: Duration) {
        let due = self.inquests.extract_if(.., |_, (opened, ..)| *opened < opened_before);
        for (number, (_, job, lost)) in due.collect::<Vec<_>>() {
            self.bury(number, job, lost);
        }
    }

    fn keep_books(&mut self) {
        let now = self.now();
        self.close_inquests(now.saturating_sub(INQUEST.1));
        if self.poll.is_err_and(|due| due <= now) {
            let inquests = self.inquests.iter().map(|(number, (_, job, _))| (number, job));
            let known = self.jobs.iter().chain(inquests);
            let jobs: Vec<_> =
                known.filter_map(|(number, job)| Some((*number, job.id.clone()?))).collect();
            self.poll = if jobs.is_empty() { Err(now + POLLS.1) } else { Ok(now) };
            if !jobs.is_empty() {
                self.office.poll(jobs);
            }
        }
        if !self.to_cancel.is_empty() {
            self.office.cancel(std::mem::take(&mut self.to_cancel));
        }
    }
}
