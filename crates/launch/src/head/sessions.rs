//! A session is a submitted job and all that it spawns. They end together if one of them fails.

use std::collections::BTreeSet;
use std::time::Duration;

use regatta_pmix::{Info, Proc, Rank, Status, keys};

use super::{Caller, ClientId, Head};
use crate::message::Order;
use crate::placement::Unplaced;
use crate::session::{Notice, Outcome};
use crate::spec::{JobId, JobSpec};
use regatta_node::signals;

/// How long ranks get between SIGTERM and SIGKILL when the job has failed.
const FAILURE_GRACE: Duration = Duration::from_secs(1);
/// How long they get to act on the user's own signal, perhaps by writing a checkpoint.
const SIGNAL_GRACE: Duration = Duration::from_secs(30);
/// How long a process may withstand SIGKILL, stuck in the kernel, before it is left behind.
const KILL_PATIENCE: Duration = Duration::from_secs(60);
/// The exit status after `--timeout`, as under `timeout`.
const TIMED_OUT: i32 = 124;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SessionId(u32);

/// Who gets a session's output.
#[derive(Clone, PartialEq)]
pub(super) enum Sink {
    Client(ClientId),
    Tool(Caller),
}

/// The next step towards ending a session.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Step {
    Terminate,
    Kill,
    Abandon,
}

pub(super) struct Preemption {
    asker: ClientId,
    deadline: Duration,
    acknowledged: BTreeSet<Proc>,
}

pub(super) struct Session {
    pub(super) sink: Sink,
    pub(super) run: String,
    /// Its first job, while that waits for free slots.
    pub(super) queued: Option<JobSpec>,
    pub(super) launched: u32,
    pub(super) outcome: Outcome,
    pub(super) time_limit: Option<(Duration, Duration)>,
    /// When a rank last wrote anything.
    pub(super) last_output: Duration,
    ending: Option<(Duration, Step)>,
    preemption: Option<Preemption>,
    /// Processes that wait for the client to send files.
    pub(super) wanting_files: Vec<Caller>,
}

impl Session {
    pub(super) fn deadline(&self) -> Option<Duration> {
        let preemption = self.preemption.as_ref().map(|preemption| preemption.deadline);
        let (limit, ending) = (self.time_limit.map(|(at, _)| at), self.ending.map(|(at, _)| at));
        [limit, ending, preemption].into_iter().flatten().min()
    }

    pub(super) fn is_ending(&self) -> bool {
        self.ending.is_some()
    }

    /// Keeps the first reason for failure.
    pub(super) fn blame(&mut self, code: i32, failure: String) {
        if self.outcome.failure.is_none() {
            self.outcome.failure = Some(failure);
            // A job that outlived a rank already has that rank's status.
            if self.outcome.code == 0 {
                self.outcome.code = code;
            }
        }
    }
}

impl Head {
    pub(super) fn open_session(&mut self, sink: Sink, run: String) -> SessionId {
        let id = SessionId(self.next_serial());
        let session = Session {
            sink,
            run,
            queued: None,
            launched: 0,
            outcome: Outcome::default(),
            time_limit: None,
            last_output: self.now,
            ending: None,
            preemption: None,
            wanting_files: Vec::new(),
        };
        self.sessions.insert(id, session);
        id
    }

    pub(super) fn submit(&mut self, client: ClientId, spec: JobSpec) {
        if !self.is_pool {
            self.defaults = spec.clone();
        }
        let id = self.open_session(Sink::Client(client), spec.run.clone());
        self.sessions.entry(id).and_modify(|session| session.queued = Some(spec));
        self.start_queued();
    }

    /// Starts waiting jobs, oldest first, until one does not fit.
    pub(super) fn start_queued(&mut self) {
        while let Some((id, spec)) =
            self.sessions.iter_mut().find_map(|(&id, s)| Some((id, s.queued.take()?)))
        {
            match self.launch(id, &spec, None) {
                Ok(_) => {}
                Err(Unplaced::Never(cause)) => self.fail(id, 1, cause),
                Err(Unplaced::Later) => {
                    self.sessions.entry(id).and_modify(|session| session.queued = Some(spec));
                    return;
                }
            }
        }
    }

    pub(super) fn session_of(&self, client: ClientId) -> Option<SessionId> {
        self.sessions
            .iter()
            .find(|(_, session)| session.sink == Sink::Client(client))
            .map(|(&id, _)| id)
    }

    pub(super) fn jobs_of(&self, id: SessionId) -> Vec<JobId> {
        self.jobs.iter().filter(|(_, job)| job.session == id).map(|(&job, _)| job).collect()
    }

    /// Every process of a session, and the tool that started it.
    pub(super) fn audience(&self, id: SessionId) -> Vec<Proc> {
        let jobs = self.jobs.values().filter(|job| job.session == id);
        let mut audience = Vec::from_iter(jobs.map(|job| job.launch.proc(Rank::WILDCARD)));
        if let Some(Sink::Tool(tool)) = self.sessions.get(&id).map(|session| &session.sink) {
            audience.push(tool.proc.clone());
        }
        audience
    }

    pub(super) fn inform(&mut self, id: SessionId, notice: Notice) {
        if let Some(&Sink::Client(client)) = self.sessions.get(&id).map(|session| &session.sink) {
            self.tell(client, notice);
        }
    }

    pub(super) fn fail(&mut self, id: SessionId, code: i32, failure: String) {
        self.fail_after(id, code, failure, Duration::ZERO);
    }

    /// Ends a session for a reason, after a pause in which its ranks may end by themselves.
    pub(super) fn fail_after(
        &mut self,
        id: SessionId,
        code: i32,
        failure: String,
        pause: Duration,
    ) {
        let Some(session) = self.sessions.get_mut(&id) else { return };
        session.blame(code, failure);
        session.queued = None;
        if session.ending.is_none() {
            session.ending = Some((self.now + pause, Step::Terminate));
            if pause.is_zero() {
                self.take_step(id, Step::Terminate);
            }
        }
        self.conclude_if_done(id);
    }

    fn take_step(&mut self, id: SessionId, step: Step) {
        let next = match step {
            Step::Terminate => Some((self.now + FAILURE_GRACE, Step::Kill)),
            Step::Kill => Some((self.now + KILL_PATIENCE, Step::Abandon)),
            Step::Abandon => None,
        };
        self.sessions.entry(id).and_modify(|session| session.ending = next);
        for job in self.jobs_of(id) {
            match step {
                Step::Terminate => {
                    for signal in [libc::SIGTERM, libc::SIGCONT] {
                        self.broadcast(Order::Signal { job, ranks: Vec::new(), signal });
                    }
                }
                Step::Kill => self.broadcast(Order::Kill(job)),
                Step::Abandon => {
                    self.inform(id, Notice::Warning("some processes withstood SIGKILL".to_owned()));
                    self.retire(job);
                }
            }
        }
    }

    pub(super) fn conclude_if_done(&mut self, id: SessionId) {
        let waits = self.sessions.get(&id).is_some_and(|session| session.queued.is_some());
        if waits || !self.jobs_of(id).is_empty() {
            return;
        }
        let Some(session) = self.sessions.remove(&id) else { return };
        if let Some(preemption) = session.preemption {
            self.tell(preemption.asker, Notice::Done(Ok("the job ended by itself".to_owned())));
        }
        if let Sink::Client(client) = session.sink {
            self.tell(client, Notice::Ended(session.outcome));
            if client == ClientId::OWNER {
                self.close(1, "the run is over".to_owned());
            }
        }
    }

    /// Ends every session and starts no more.
    pub(super) fn close(&mut self, code: i32, reason: String) {
        if self.closed.is_none() {
            self.closed = Some((code, reason.clone()));
            if self.session_of(ClientId::OWNER).is_none() {
                self.turn_away(ClientId::OWNER);
            }
        }
        for (client, _) in std::mem::take(&mut self.early) {
            self.turn_away(client);
        }
        for id in Vec::from_iter(self.sessions.keys().copied()) {
            self.fail(id, code, reason.clone());
        }
    }

    pub(super) fn turn_away(&mut self, client: ClientId) {
        let (code, reason) = self.closed.clone().unwrap_or_default();
        self.tell(
            client,
            Notice::Ended(Outcome { code, failure: Some(reason), ..Outcome::default() }),
        );
    }

    pub(super) fn leave(&mut self, client: ClientId) {
        self.early.retain(|(asker, _)| *asker != client);
        if client == ClientId::OWNER {
            self.close(1, "the launcher ended".to_owned());
        } else if let Some(id) = self.session_of(client) {
            self.fail(id, 1, "its client left".to_owned());
            self.start_queued();
        }
    }

    pub(super) fn signalled(&mut self, signal: i32) {
        let ended = || format!("the launcher was ended by {}", signals::name(signal));
        match self.session_of(ClientId::OWNER) {
            _ if signal == libc::SIGKILL => self.close(128 + signal, ended()),
            Some(id) if signal == libc::SIGTERM && self.holds_sigterm(id) => {}
            Some(id) => self.signal_session(id, signal),
            None if signals::terminates(signal) => self.close(128 + signal, ended()),
            None => {}
        }
    }

    pub(super) fn signal_run(&mut self, client: ClientId, run: Option<&str>, signal: i32) {
        let id = run.map_or_else(|| self.session_of(client), |run| self.session_named(run));
        id.into_iter().for_each(|id| self.signal_session(id, signal));
        match run {
            Some(run) => {
                let sent = id.map(|_| format!("sent {} to run {run}", signals::name(signal)));
                self.tell(
                    client,
                    Notice::Done(sent.ok_or_else(|| format!("run {run} is not running"))),
                );
            }
            // It is still sending files.
            None if id.is_none() && signals::terminates(signal) => {
                self.tell(
                    client,
                    Notice::Ended(Outcome { code: 128 + signal, ..Outcome::default() }),
                );
            }
            None => {}
        }
    }

    pub(super) fn session_named(&self, run: &str) -> Option<SessionId> {
        self.sessions.iter().find(|(_, session)| session.run == run).map(|(&id, _)| id)
    }

    pub(super) fn signal_session(&mut self, id: SessionId, signal: i32) {
        for job in self.jobs_of(id) {
            self.broadcast(Order::Signal { job, ranks: Vec::new(), signal });
        }
        let Some(session) = self.sessions.get_mut(&id).filter(|_| signals::terminates(signal))
        else {
            return;
        };
        match session.ending {
            None if session.queued.is_some() => {
                self.fail(
                    id,
                    128 + signal,
                    format!("ended by {} while it waited for slots", signals::name(signal)),
                );
                self.start_queued();
            }
            None => session.ending = Some((self.now + SIGNAL_GRACE, Step::Kill)),
            // A second Ctrl-C means now. Other signals come twice when Slurm sends them.
            Some((_, step)) if signal == libc::SIGINT && step <= Step::Kill => {
                self.take_step(id, Step::Kill)
            }
            Some(_) => {}
        }
    }

    pub(super) fn preempt(&mut self, asker: ClientId, run: &str, grace: Duration) {
        let refusal = |cause: &str| Notice::Done(Err(format!("run {run} {cause}")));
        let Some(id) = self.session_named(run) else {
            return self.tell(asker, refusal("is not running"));
        };
        let jobs = self.jobs_of(id);
        if !jobs.iter().any(|job| self.jobs[job].preemptible) {
            return self.tell(
                asker,
                refusal("has not declared itself preemptible; `regatta signal` ends any run"),
            );
        }
        let Some(session) =
            self.sessions.get_mut(&id).filter(|session| session.preemption.is_none())
        else {
            return self.tell(asker, refusal("is already being preempted"));
        };
        session.preemption =
            Some(Preemption { asker, deadline: self.now + grace, acknowledged: BTreeSet::new() });
        let limit =
            Info::new(keys::EVENT_ACTION_TIMEOUT, grace.as_secs().min(i32::MAX as u64) as i32);
        self.raise(Status::PREEMPT_ALERT, vec![limit], self.audience(id));
        jobs.into_iter().for_each(|job| self.signal_checkpoint(job, Vec::new()));
    }

    /// A rank says that its checkpoint is written. Once all have, a preemption need not wait longer.
    pub(super) fn acknowledge(&mut self, id: SessionId, proc: Proc) {
        let ranks: u32 =
            self.jobs_of(id).iter().map(|job| self.jobs[job].launch.layout.size()).sum();
        let Some(preemption) = self.sessions.get_mut(&id).and_then(|s| s.preemption.as_mut())
        else {
            return;
        };
        preemption.acknowledged.insert(proc);
        if preemption.acknowledged.len() >= ranks as usize {
            self.finish_preemption(id, "every rank acknowledged the notice");
        }
    }

    fn finish_preemption(&mut self, id: SessionId, how: &str) {
        let Some(preemption) = self.sessions.get_mut(&id).and_then(|s| s.preemption.take()) else {
            return;
        };
        let verdict = format!("preempted: {how}");
        self.tell(preemption.asker, Notice::Done(Ok(verdict.clone())));
        self.fail_after(id, 128 + libc::SIGTERM, verdict, FAILURE_GRACE);
    }

    pub(super) fn expire_sessions(&mut self) {
        for id in Vec::from_iter(self.sessions.keys().copied()) {
            let Some(session) = self.sessions.get_mut(&id) else { continue };
            if let Some((_, limit)) = session.time_limit.take_if(|(at, _)| *at <= self.now) {
                self.fail(id, TIMED_OUT, format!("the job reached its time limit of {limit:?}"));
            } else if let Some((_, step)) = session.ending.filter(|(at, _)| *at <= self.now) {
                self.take_step(id, step);
            } else if session
                .preemption
                .as_ref()
                .is_some_and(|preemption| preemption.deadline <= self.now)
            {
                self.finish_preemption(id, "not every rank acknowledged the notice in time");
            }
        }
    }
}
