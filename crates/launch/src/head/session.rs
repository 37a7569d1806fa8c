//! A *session* is a submitted job and all that it spawns. They end together if one of them fails.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use regatta_pmix::Proc;

use super::interface::{Caller, ClientId};
use crate::session::Outcome;
use crate::spec::JobSpec;

/// Numbers sessions in the order in which they began.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SessionId(pub(super) u32);

/// Who has started a session.
#[derive(Clone, PartialEq)]
pub(super) enum Submitter {
    Client(ClientId),
    /// A PMIx tool, by a spawn.
    Tool(Caller),
}

/// The steps by which a session is ended, each harsher than the one before.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum EndStep {
    /// Its ranks get SIGTERM.
    Terminate,
    /// Its ranks get SIGKILL.
    Kill,
    /// Ranks that withstand even SIGKILL are left behind.
    Abandon,
}

/// The next step towards the end of a session, and when it is due.
#[derive(Clone, Copy)]
pub(super) struct Ending {
    pub(super) step: EndStep,
    /// When the step is taken, counted from the launcher's start.
    pub(super) due: Duration,
}

/// How long a session may run, and when that time is up.
#[derive(Clone, Copy)]
pub(super) struct TimeLimit {
    pub(super) length: Duration,
    /// When the time is up, counted from the launcher's start.
    pub(super) due: Duration,
}

/// The state of a session that has been told it will be preempted, while its checkpoint is awaited.
pub(super) struct Preemption {
    /// The client that asked for it, and waits.
    pub(super) client: ClientId,
    /// When the wait for the checkpoint ends, counted from the launcher's start.
    pub(super) due: Duration,
    /// The ranks that have said that their checkpoints are written.
    pub(super) acknowledged: BTreeSet<Proc>,
}

/// A session that has not ended.
pub(super) struct Session {
    pub(super) submitter: Submitter,
    /// The id of its run. A tool's session has none.
    pub(super) run: String,
    /// Its first job, while that waits for free slots.
    pub(super) queued: Option<JobSpec>,
    pub(super) jobs_launched: u32,
    /// What is known so far of how it will have ended.
    pub(super) outcome: Outcome,
    pub(super) time_limit: Option<TimeLimit>,
    /// When a rank last printed anything, counted from the launcher's start.
    pub(super) last_output: Duration,
    pub(super) ending: Option<Ending>,
    pub(super) preemption: Option<Preemption>,
    /// The processes that wait for the client to send files, in the order in which they asked.
    pub(super) wanting_files: VecDeque<Caller>,
}

impl Session {
    pub(super) fn new(submitter: Submitter, run: String, now: Duration) -> Self {
        Self {
            submitter,
            run,
            queued: None,
            jobs_launched: 0,
            outcome: Outcome::default(),
            time_limit: None,
            last_output: now,
            ending: None,
            preemption: None,
            wanting_files: VecDeque::new(),
        }
    }

    /// When something is next due.
    pub(super) fn deadline(&self) -> Option<Duration> {
        let limit = self.time_limit.map(|limit| limit.due);
        let ending = self.ending.map(|ending| ending.due);
        let preemption = self.preemption.as_ref().map(|preemption| preemption.due);
        [limit, ending, preemption].into_iter().flatten().min()
    }

    /// Sets the exit status, unless a rank that the job outlived has set it.
    pub(super) fn note_status(&mut self, code: i32) {
        if self.outcome.code == 0 {
            self.outcome.code = code;
        }
    }

    /// Keeps the first reason for failure.
    pub(super) fn note_failure(&mut self, code: i32, failure: String) {
        if self.outcome.failure.is_none() {
            self.outcome.failure = Some(failure);
            self.note_status(code);
        }
    }
}
