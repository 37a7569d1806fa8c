//! Starts, signals and ends sessions.

use std::time::Duration;

use regatta_node::signals;
use regatta_pmix::{Proc, Rank, Status};

use super::interface::ClientId;
use super::session::{EndStep, Ending, Session, SessionId, Submitter};
use super::state::{Head, Lifetime, Shutdown};
use crate::message::Order;
use crate::placement::Unplaced;
use crate::session::{Notice, Outcome};
use crate::spec::{JobId, JobSpec};

/// How long ranks get between SIGTERM and SIGKILL when the job has failed.
const FAILURE_GRACE: Duration = Duration::from_secs(1);
/// How long ranks get to act on the user's own signal, perhaps by writing a checkpoint.
const SIGNAL_GRACE: Duration = Duration::from_secs(30);
/// How long a process may withstand SIGKILL, stuck in the kernel, before it is left behind.
const KILL_TIMEOUT: Duration = Duration::from_secs(60);
/// The exit status after `--timeout`. The `timeout` command uses the same one.
const TIMED_OUT: i32 = 124;

impl Head {
    pub(super) fn open_session(&mut self, submitter: Submitter, run: String) -> SessionId {
        let id = SessionId(self.next_serial());
        self.sessions.insert(id, Session::new(submitter, run, self.now));
        id
    }

    pub(super) fn submit(&mut self, client: ClientId, spec: JobSpec) {
        if self.lifetime == Lifetime::OneRun {
            self.defaults = spec.clone();
        }
        self.announced_runs.remove(&client);
        let id = self.open_session(Submitter::Client(client), spec.run.clone());
        self.queue(id, spec);
        self.start_queued();
    }

    fn queue(&mut self, id: SessionId, spec: JobSpec) {
        if let Some(session) = self.sessions.get_mut(&id) {
            session.queued = Some(spec);
        }
    }

    /// Starts waiting jobs, oldest first, until one does not fit.
    pub(super) fn start_queued(&mut self) {
        let take_job =
            |(&id, session): (&SessionId, &mut Session)| Some((id, session.queued.take()?));
        while let Some((id, spec)) = self.sessions.iter_mut().find_map(take_job) {
            match self.launch(id, &spec, None) {
                Ok(_) => {}
                Err(Unplaced::Never(cause)) => self.fail(id, 1, cause.to_string()),
                Err(Unplaced::Later) => return self.queue(id, spec),
            }
        }
    }

    pub(super) fn session_of(&self, client: ClientId) -> Option<SessionId> {
        self.find_session(|session| session.submitter == Submitter::Client(client))
    }

    pub(super) fn session_named(&self, run: &str) -> Option<SessionId> {
        self.find_session(|session| session.run == run)
    }

    fn find_session(&self, is_wanted: impl Fn(&Session) -> bool) -> Option<SessionId> {
        self.sessions.iter().find(|(_, session)| is_wanted(session)).map(|(&id, _)| id)
    }

    pub(super) fn jobs_of(&self, id: SessionId) -> Vec<JobId> {
        self.jobs.iter().filter(|(_, job)| job.session == id).map(|(&job, _)| job).collect()
    }

    /// Every process of a session, and the tool that started it.
    pub(super) fn audience(&self, id: SessionId) -> Vec<Proc> {
        let jobs = self.jobs.values().filter(|job| job.session == id);
        let mut audience: Vec<_> = jobs.map(|job| job.launch.proc(Rank::WILDCARD)).collect();
        if let Some(Submitter::Tool(tool)) =
            self.sessions.get(&id).map(|session| &session.submitter)
        {
            audience.push(tool.proc.clone());
        }
        audience
    }

    /// Tells a session's client something, if it has a client.
    pub(super) fn inform(&mut self, id: SessionId, notice: Notice) {
        if let Some(&Submitter::Client(client)) =
            self.sessions.get(&id).map(|session| &session.submitter)
        {
            self.tell(client, notice);
        }
    }

    pub(super) fn share_log_entry(&mut self, entry: &str) {
        for id in Vec::from_iter(self.sessions.keys().copied()) {
            self.inform(id, Notice::LogEntry(entry.to_owned()));
        }
    }

    pub(super) fn release_held_ranks(&mut self, client: ClientId) {
        if let Some(id) = self.session_of(client) {
            self.raise(Status::DEBUGGER_RELEASE, Vec::new(), self.audience(id));
        }
    }

    /// Ends a session for a reason.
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
        session.note_failure(code, failure);
        session.queued = None;
        if session.ending.is_none() {
            session.ending = Some(Ending { step: EndStep::Terminate, due: self.now + pause });
            if pause.is_zero() {
                self.take_step(id, EndStep::Terminate);
            }
        }
        self.conclude_if_done(id);
    }

    fn take_step(&mut self, id: SessionId, step: EndStep) {
        let Some(session) = self.sessions.get_mut(&id) else { return };
        session.ending = match step {
            EndStep::Terminate => {
                Some(Ending { step: EndStep::Kill, due: self.now + FAILURE_GRACE })
            }
            EndStep::Kill => Some(Ending { step: EndStep::Abandon, due: self.now + KILL_TIMEOUT }),
            EndStep::Abandon => None,
        };
        for job in self.jobs_of(id) {
            match step {
                EndStep::Terminate => {
                    for signal in [libc::SIGTERM, libc::SIGCONT] {
                        self.broadcast(Order::Signal { job, ranks: Vec::new(), signal });
                    }
                }
                EndStep::Kill => self.broadcast(Order::Kill(job)),
                EndStep::Abandon => {
                    self.inform(id, Notice::Warning("some processes withstood SIGKILL".to_owned()));
                    self.job_ended(job);
                }
            }
        }
    }

    /// Gives a session's client its outcome, if none of its jobs runs or waits.
    pub(super) fn conclude_if_done(&mut self, id: SessionId) {
        let is_queued = self.sessions.get(&id).is_some_and(|session| session.queued.is_some());
        if is_queued || !self.jobs_of(id).is_empty() {
            return;
        }
        let Some(session) = self.sessions.remove(&id) else { return };
        if let Some(preemption) = session.preemption {
            self.tell(preemption.client, Notice::Done(Ok("the job ended by itself".to_owned())));
        }
        if let Submitter::Client(client) = session.submitter {
            self.tell(client, Notice::Ended(session.outcome));
            if client == ClientId::OWNER {
                self.shut_down(1, "the run is over".to_owned());
            }
        }
    }

    /// Ends every session and starts no more.
    pub(super) fn shut_down(&mut self, code: i32, reason: String) {
        if self.shutdown.is_none() {
            self.shutdown = Some(Shutdown { code, reason: reason.clone() });
            if self.session_of(ClientId::OWNER).is_none() {
                self.turn_away(ClientId::OWNER);
            }
        }
        for (client, _) in std::mem::take(&mut self.early_requests) {
            self.turn_away(client);
        }
        for id in Vec::from_iter(self.sessions.keys().copied()) {
            self.fail(id, code, reason.clone());
        }
    }

    /// Tells a client why the launcher starts nothing more.
    pub(super) fn turn_away(&mut self, client: ClientId) {
        if let Some(Shutdown { code, reason }) = self.shutdown.clone() {
            self.tell(client, Notice::Ended(Outcome::failed(code, reason)));
        }
    }

    pub(super) fn client_left(&mut self, client: ClientId) {
        self.early_requests.retain(|(requester, _)| *requester != client);
        self.announced_runs.remove(&client);
        if client == ClientId::OWNER {
            self.shut_down(1, "the launcher ended".to_owned());
        } else if let Some(id) = self.session_of(client) {
            self.fail(id, 1, "its client left".to_owned());
            self.start_queued();
        }
    }

    pub(super) fn launcher_signalled(&mut self, signal: i32) {
        match self.session_of(ClientId::OWNER) {
            Some(id) if signal == libc::SIGTERM && self.holds_sigterm(id) => {}
            Some(id) if signal != libc::SIGKILL => self.signal_session(id, signal),
            _ if signal == libc::SIGKILL || signals::terminates(signal) => {
                self.shut_down(
                    128 + signal,
                    format!("the launcher was ended by {}", signals::name(signal)),
                );
            }
            _ => {}
        }
    }

    /// Serves `regatta signal`.
    pub(super) fn signal_run(&mut self, client: ClientId, run: &str, signal: i32) {
        let Some(id) = self.session_named(run) else {
            return self.tell(client, Notice::Done(Err(format!("run {run} is not running"))));
        };
        self.signal_session(id, signal);
        self.tell(client, Notice::Done(Ok(format!("sent {} to run {run}", signals::name(signal)))));
    }

    /// Passes on a signal that a client's own process has got.
    pub(super) fn signal_own_run(&mut self, client: ClientId, signal: i32) {
        match self.session_of(client) {
            Some(id) => self.signal_session(id, signal),
            // It is still sending files.
            None if signals::terminates(signal) => {
                self.tell(
                    client,
                    Notice::Ended(Outcome { code: 128 + signal, ..Outcome::default() }),
                );
            }
            None => {}
        }
    }

    pub(super) fn signal_session(&mut self, id: SessionId, signal: i32) {
        for job in self.jobs_of(id) {
            self.broadcast(Order::Signal { job, ranks: Vec::new(), signal });
        }
        if !signals::terminates(signal) {
            return;
        }
        let Some(session) = self.sessions.get_mut(&id) else {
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
            None => {
                session.ending = Some(Ending { step: EndStep::Kill, due: self.now + SIGNAL_GRACE })
            }
            // A second Ctrl-C means now. Other signals come twice when Slurm sends them.
            Some(ending) if signal == libc::SIGINT && ending.step <= EndStep::Kill => {
                self.take_step(id, EndStep::Kill)
            }
            Some(_) => {}
        }
    }

    pub(super) fn expire_sessions(&mut self) {
        let now = self.now;
        for id in Vec::from_iter(self.sessions.keys().copied()) {
            let Some(session) = self.sessions.get_mut(&id) else { continue };
            if let Some(limit) = session.time_limit.take_if(|limit| limit.due <= now) {
                self.fail(
                    id,
                    TIMED_OUT,
                    format!("the job reached its time limit of {:?}", limit.length),
                );
            } else if let Some(ending) = session.ending.filter(|ending| ending.due <= now) {
                self.take_step(id, ending.step);
            } else if session.preemption.as_ref().is_some_and(|preemption| preemption.due <= now) {
                self.finish_preemption(id, "not every rank acknowledged the notice in time");
            }
        }
    }
}
