//! When to take snapshots of a job's stacks, and whom to tell.
//!
//! A *snapshot* is one capture of all the ranks of a session's first job. It takes two, some time
//! apart, to tell a stuck rank from a busy one, so a job that is about to be ended gets a first
//! snapshot and then a last.

use std::time::Duration;

use regatta_stacks::{Activity, Capture, Occasion, Stacks};

use super::interface::ClientId;
use super::session::SessionId;
use super::snapshots::{PlannedSnapshot, Snapshot, SnapshotPurpose};
use super::state::Head;
use crate::message::{Order, SnapshotId};
use crate::session::Notice;
use crate::spec::JobSpec;

/// The time between a first snapshot and a last.
const GAP: Duration = Duration::from_secs(1);
/// A job with a timeout also gets a snapshot this long before it, to tell a hang from a long
/// transfer.
const BASELINE_LEAD: Duration = Duration::from_secs(10);
/// How long a snapshot waits for all nodes. Each node gives up on its own ranks a little sooner.
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a snapshot waits while a SIGTERM is held back, since SIGKILL may follow it soon.
const HURRIED_SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a snapshot that has timed out waits for the part that has been gathered.
const PARTIAL_SNAPSHOT_TIMEOUT: Duration = Duration::from_millis(500);
/// The most that snapshots may put off a timeout.
const TIMEOUT_GRACE: Duration = Duration::from_secs(12);
/// `--stall` takes a snapshot this often within its time.
const SNAPSHOTS_PER_STALL: u32 = 4;

impl Head {
    /// Plans the snapshots of a session whose first job has just been launched.
    pub(super) fn schedule_snapshots(&mut self, id: SessionId, spec: &JobSpec) {
        if !spec.diagnoses {
            return;
        }
        if let Some(time) = spec.stall {
            self.schedule_snapshot(
                time / SNAPSHOTS_PER_STALL,
                id,
                SnapshotPurpose::Stall { time, has_warned: false },
            );
        }
        let Some(timeout) = spec.timeout else { return };
        if timeout > BASELINE_LEAD {
            self.schedule_snapshot(
                timeout - BASELINE_LEAD - GAP.min(timeout - BASELINE_LEAD),
                id,
                SnapshotPurpose::Baseline,
            );
        }
        self.schedule_snapshot(
            timeout.saturating_sub(GAP).max(timeout / 2),
            id,
            SnapshotPurpose::First(Occasion::Timeout),
        );
        // The last snapshot brings the end forward again.
        if let Some(limit) =
            self.sessions.get_mut(&id).and_then(|session| session.time_limit.as_mut())
        {
            limit.due += TIMEOUT_GRACE;
        }
    }

    fn schedule_snapshot(&mut self, after: Duration, id: SessionId, purpose: SnapshotPurpose) {
        self.snapshots.planned.push(PlannedSnapshot {
            due: self.now + after,
            session: id,
            purpose,
        });
    }

    /// Serves [`Request::Stacks`](crate::session::Request::Stacks).
    pub(super) fn ask_for_stacks(&mut self, client: ClientId, run: &str, occasion: Occasion) {
        let purpose = match occasion {
            Occasion::Asked => SnapshotPurpose::Answer(client),
            _ => SnapshotPurpose::First(occasion),
        };
        if !self.session_named(run).is_some_and(|id| self.begin_snapshot(id, purpose)) {
            self.tell(client, Notice::Done(Err(format!("run {run} has no ranks running"))));
        } else if occasion != Occasion::Asked {
            self.tell(client, Notice::Done(Ok(String::new())));
        }
    }

    /// Takes a snapshot of a session before its ranks get the launcher's SIGTERM. Returns whether
    /// that signal is now held back, to be sent when the snapshots are done.
    pub(super) fn holds_sigterm(&mut self, id: SessionId) -> bool {
        let planned =
            self.snapshots.planned.iter().map(|snapshot| (snapshot.session, snapshot.purpose));
        let mut all = planned.chain(
            self.snapshots.under_way.values().map(|snapshot| (snapshot.session, snapshot.purpose)),
        );
        let is_held = all.any(|(session, purpose)| session == id && is_for_sigterm(purpose));
        let diagnoses =
            self.jobs.values().any(|job| job.session == id && job.launch.spec.diagnoses);
        is_held
            || (diagnoses && self.begin_snapshot(id, SnapshotPurpose::First(Occasion::Terminated)))
    }

    /// Begins a snapshot, unless the session has no ranks to capture.
    fn begin_snapshot(&mut self, session: SessionId, purpose: SnapshotPurpose) -> bool {
        let is_ending = self.sessions.get(&session).is_none_or(|session| session.ending.is_some());
        let compares = !matches!(purpose, SnapshotPurpose::Answer(_));
        if is_ending && compares {
            return false;
        }
        let Some(&job) = self.jobs_of(session).first() else {
            return false;
        };
        let timeout =
            if is_for_sigterm(purpose) { HURRIED_SNAPSHOT_TIMEOUT } else { SNAPSHOT_TIMEOUT };
        let snapshot = Snapshot {
            session,
            purpose,
            size: self.jobs[&job].launch.layout.size(),
            capture: Capture::default(),
            deadline: self.now + timeout,
            is_cut_short: false,
        };
        let id = SnapshotId(self.next_serial());
        self.snapshots.under_way.insert(id, snapshot);
        self.broadcast(Order::Stacks { job, snapshot: id, compares });
        true
    }

    pub(super) fn take_stacks(&mut self, id: SnapshotId, capture: Capture) {
        let Some(snapshot) = self.snapshots.under_way.get_mut(&id) else { return };
        snapshot.capture.merge(capture);
        if snapshot.capture.rank_count() >= snapshot.size as usize {
            self.conclude_snapshot(id);
        }
    }

    pub(super) fn expire_snapshots(&mut self) {
        let now = self.now;
        let due =
            Vec::from_iter(self.snapshots.planned.extract_if(.., |snapshot| snapshot.due <= now));
        for PlannedSnapshot { session, purpose, .. } in due {
            self.begin_snapshot(session, purpose);
        }
        let late = self.snapshots.under_way.iter().filter(|(_, snapshot)| snapshot.deadline <= now);
        for id in Vec::from_iter(late.map(|(&id, _)| id)) {
            match self.snapshots.under_way.get_mut(&id) {
                Some(snapshot) if !snapshot.is_cut_short => {
                    snapshot.is_cut_short = true;
                    snapshot.deadline = now + PARTIAL_SNAPSHOT_TIMEOUT;
                    self.broadcast(Order::StacksDue(id));
                }
                _ => self.conclude_snapshot(id),
            }
        }
    }

    fn conclude_snapshot(&mut self, id: SnapshotId) {
        let Some(Snapshot { session, purpose, size, mut capture, .. }) =
            self.snapshots.under_way.remove(&id)
        else {
            return;
        };
        capture.add_unanswered(size);
        let is_in_mpi = capture.groups.iter().any(|group| group.place.mpi_call.is_some());
        let is_gone = capture.groups.iter().all(|group| group.place.activity == Activity::Absent);
        match purpose {
            SnapshotPurpose::Baseline => {}
            SnapshotPurpose::Answer(client) => {
                let stacks = self.stacks_of(session, Occasion::Asked, capture);
                self.tell(client, Notice::Stacks(stacks.clone()));
                self.inform(session, Notice::Stacks(stacks));
            }
            SnapshotPurpose::Stall { time, has_warned } => {
                self.check_stall(session, capture, time, has_warned)
            }
            // A second snapshot is not worth holding a signal back for, unless ranks wait for each other.
            SnapshotPurpose::First(occasion) if occasion != Occasion::Terminated || is_in_mpi => {
                self.schedule_snapshot(GAP, session, SnapshotPurpose::Last(occasion));
            }
            SnapshotPurpose::First(occasion) | SnapshotPurpose::Last(occasion) => {
                if !is_gone {
                    let stacks = self.stacks_of(session, occasion, capture);
                    self.inform(session, Notice::Stacks(stacks));
                }
                self.go_on_ending(session, occasion);
            }
        }
    }

    /// Does what the snapshots have put off.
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
        self.schedule_snapshot(
            time / SNAPSHOTS_PER_STALL,
            id,
            SnapshotPurpose::Stall { time, has_warned: is_stalled },
        );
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

fn is_for_sigterm(purpose: SnapshotPurpose) -> bool {
    matches!(
        purpose,
        SnapshotPurpose::First(Occasion::Terminated) | SnapshotPurpose::Last(Occasion::Terminated)
    )
}
