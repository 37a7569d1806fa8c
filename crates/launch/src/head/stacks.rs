//! When to look at a job's stacks, and whom to tell.
//!
//! A *look* is one capture of all the ranks of a session's first job. It takes two, some time
//! apart, to tell a stuck rank from a busy one, so a job that is about to be ended gets a first
//! look and then a last.

use std::time::Duration;

use regatta_stacks::{Activity, Capture, Occasion, Stacks};

use super::interface::ClientId;
use super::looks::{Look, PlannedLook, Purpose};
use super::session::SessionId;
use super::state::Head;
use crate::message::{LookId, Order};
use crate::session::Notice;
use crate::spec::JobSpec;

/// The time between a first look and a last.
const GAP: Duration = Duration::from_secs(1);
/// A job with a timeout also gets a look this long before it, to tell a hang from a long transfer.
const EARLY: Duration = Duration::from_secs(10);
/// How long a look waits for all nodes. Each node gives up on its own ranks a little sooner.
const LOOK_TIMEOUT: Duration = Duration::from_secs(10);
/// The same while a SIGTERM is held back, since SIGKILL may follow it soon.
const HURRIED_LOOK_TIMEOUT: Duration = Duration::from_secs(2);
/// How long it then waits for the part that has been gathered.
const PARTIAL_LOOK_TIMEOUT: Duration = Duration::from_millis(500);
/// The most that looks may put off a timeout.
const TIMEOUT_GRACE: Duration = Duration::from_secs(12);
/// `--stall` looks this often within its time.
const LOOKS_PER_STALL: u32 = 4;

impl Head {
    /// Plans the looks of a session whose first job has just been launched.
    pub(super) fn plan_looks(&mut self, id: SessionId, spec: &JobSpec) {
        if !spec.diagnoses {
            return;
        }
        if let Some(time) = spec.stall {
            self.plan(time / LOOKS_PER_STALL, id, Purpose::Stall { time, has_warned: false });
        }
        let Some(timeout) = spec.timeout else { return };
        if timeout > EARLY {
            self.plan(timeout - EARLY - GAP.min(timeout - EARLY), id, Purpose::Early);
        }
        self.plan(
            timeout.saturating_sub(GAP).max(timeout / 2),
            id,
            Purpose::First(Occasion::Timeout),
        );
        // The last look brings the end forward again.
        if let Some(limit) =
            self.sessions.get_mut(&id).and_then(|session| session.time_limit.as_mut())
        {
            limit.due += TIMEOUT_GRACE;
        }
    }

    fn plan(&mut self, after: Duration, id: SessionId, purpose: Purpose) {
        self.looks.planned.push(PlannedLook { due: self.now + after, session: id, purpose });
    }

    /// Serves [`Request::Stacks`](crate::session::Request::Stacks).
    pub(super) fn ask_for_stacks(&mut self, client: ClientId, run: &str, occasion: Occasion) {
        let purpose = match occasion {
            Occasion::Asked => Purpose::Answer(client),
            _ => Purpose::First(occasion),
        };
        if !self.session_named(run).is_some_and(|id| self.look(id, purpose)) {
            self.tell(client, Notice::Done(Err(format!("run {run} has no ranks running"))));
        } else if occasion != Occasion::Asked {
            self.tell(client, Notice::Done(Ok(String::new())));
        }
    }

    /// Looks at a session before its ranks get the launcher's SIGTERM. Returns whether that signal
    /// is now held back, to be sent when the looks are done.
    pub(super) fn holds_sigterm(&mut self, id: SessionId) -> bool {
        let planned = self.looks.planned.iter().map(|look| (look.session, look.purpose));
        let mut all =
            planned.chain(self.looks.under_way.values().map(|look| (look.session, look.purpose)));
        let is_held = all.any(|(session, purpose)| session == id && is_for_sigterm(purpose));
        let diagnoses =
            self.jobs.values().any(|job| job.session == id && job.launch.spec.diagnoses);
        is_held || (diagnoses && self.look(id, Purpose::First(Occasion::Terminated)))
    }

    /// Begins a look, unless the session has no ranks to look at.
    fn look(&mut self, session: SessionId, purpose: Purpose) -> bool {
        let is_ending = self.sessions.get(&session).is_none_or(|session| session.ending.is_some());
        let compares = !matches!(purpose, Purpose::Answer(_));
        let Some(&job) = self.jobs_of(session).first().filter(|_| !(is_ending && compares)) else {
            return false;
        };
        let timeout = if is_for_sigterm(purpose) { HURRIED_LOOK_TIMEOUT } else { LOOK_TIMEOUT };
        let look = Look {
            session,
            purpose,
            size: self.jobs[&job].launch.layout.size(),
            capture: Capture::default(),
            deadline: self.now + timeout,
            is_cut_short: false,
        };
        let id = LookId(self.next_serial());
        self.looks.under_way.insert(id, look);
        self.broadcast(Order::Stacks { job, look: id, compares });
        true
    }

    pub(super) fn take_stacks(&mut self, id: LookId, capture: Capture) {
        let Some(look) = self.looks.under_way.get_mut(&id) else { return };
        look.capture.merge(capture);
        if look.capture.rank_count() >= look.size as usize {
            self.conclude_look(id);
        }
    }

    pub(super) fn expire_looks(&mut self) {
        let now = self.now;
        let due = Vec::from_iter(self.looks.planned.extract_if(.., |look| look.due <= now));
        for PlannedLook { session, purpose, .. } in due {
            self.look(session, purpose);
        }
        let late = self.looks.under_way.iter().filter(|(_, look)| look.deadline <= now);
        for id in Vec::from_iter(late.map(|(&id, _)| id)) {
            match self.looks.under_way.get_mut(&id) {
                Some(look) if !look.is_cut_short => {
                    look.is_cut_short = true;
                    look.deadline = now + PARTIAL_LOOK_TIMEOUT;
                    self.broadcast(Order::StacksDue(id));
                }
                _ => self.conclude_look(id),
            }
        }
    }

    fn conclude_look(&mut self, id: LookId) {
        let Some(Look { session, purpose, size, mut capture, .. }) =
            self.looks.under_way.remove(&id)
        else {
            return;
        };
        capture.add_unanswered(size);
        let is_in_mpi = capture.groups.iter().any(|group| group.place.mpi_call.is_some());
        let is_gone = capture.groups.iter().all(|group| group.place.activity == Activity::Absent);
        match purpose {
            Purpose::Early => {}
            Purpose::Answer(client) => {
                let stacks = self.stacks_of(session, Occasion::Asked, capture);
                self.tell(client, Notice::Stacks(stacks.clone()));
                self.inform(session, Notice::Stacks(stacks));
            }
            Purpose::Stall { time, has_warned } => {
                self.check_stall(session, capture, time, has_warned)
            }
            // A second look is not worth holding a signal back for, unless ranks wait for each other.
            Purpose::First(occasion) if occasion != Occasion::Terminated || is_in_mpi => {
                self.plan(GAP, session, Purpose::Last(occasion));
            }
            Purpose::First(occasion) | Purpose::Last(occasion) => {
                if !is_gone {
                    let stacks = self.stacks_of(session, occasion, capture);
                    self.inform(session, Notice::Stacks(stacks));
                }
                self.go_on_ending(session, occasion);
            }
        }
    }

    /// Does what the looks have put off.
    fn go_on_ending(&mut self, id: SessionId, occasion: Occasion) {
        let time_limit = self.sessions.get_mut(&id).and_then(|session| session.time_limit.as_mut());
        match (occasion, time_limit) {
            (Occasion::Timeout, Some(limit)) => limit.due = limit.due.saturating_sub(TIMEOUT_GRACE),
            (Occasion::Terminated, _) => self.signal_session(id, libc::SIGTERM),
            _ => {}
        }
    }

    fn check_stall(&mut self, id: SessionId, capture: Capture, time: Duration, has_warned: bool) {
        let Some(session) = self.sessions.get(&id) else { return };
        let is_silent = self.now - session.last_output >= time;
        let stacks = self.stacks_of(id, Occasion::Stall, capture);
        let is_stalled = is_silent && stacks.stuck_s() >= time.as_secs_f64();
        if is_stalled && !has_warned {
            self.inform(id, Notice::Stacks(stacks));
        }
        self.plan(time / LOOKS_PER_STALL, id, Purpose::Stall { time, has_warned: is_stalled });
    }

    fn stacks_of(&self, id: SessionId, occasion: Occasion, capture: Capture) -> Box<Stacks> {
        let jobs = self.jobs_of(id);
        let nodes = jobs.first().map(|job| self.jobs[job].launch.layout.nodes().len());
        Box::new(Stacks {
            occasion,
            capture,
            is_on_one_host: nodes == Some(1),
            has_spawned: jobs.len() > 1,
        })
    }
}

fn is_for_sigterm(purpose: Purpose) -> bool {
    matches!(purpose, Purpose::First(Occasion::Terminated) | Purpose::Last(Occasion::Terminated))
}
