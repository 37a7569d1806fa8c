//! Gives a run notice, waits for its checkpoint, and ends it.

use std::collections::BTreeSet;
use std::time::Duration;

use regatta_pmix::{Info, Proc, Status, keys};

use super::interface::ClientId;
use super::session::{Preemption, SessionId};
use super::state::Head;
use crate::session::Notice;

/// How long ranks whose checkpoints are written get to exit by themselves.
const EXIT_GRACE: Duration = Duration::from_secs(1);

impl Head {
    pub(super) fn preempt(&mut self, client: ClientId, run: &str, grace: Duration) {
        let refusal = |cause: &str| Notice::Done(Err(format!("run {run} {cause}")));
        let Some(id) = self.session_named(run) else {
            return self.tell(client, refusal("is not running"));
        };
        let jobs = self.jobs_of(id);
        if !jobs.iter().any(|job| self.jobs[job].preemptible) {
            return self.tell(
                client,
                refusal("has not declared itself preemptible; `regatta signal` ends any run"),
            );
        }
        let Some(session) = self.sessions.get_mut(&id).filter(|it| it.preemption.is_none()) else {
            return self.tell(client, refusal("is already being preempted"));
        };
        session.preemption =
            Some(Preemption { client, due: self.now + grace, acknowledged: BTreeSet::new() });
        let seconds = i32::try_from(grace.as_secs()).unwrap_or(i32::MAX);
        self.raise(
            Status::PREEMPT_ALERT,
            vec![Info::new(keys::EVENT_ACTION_TIMEOUT, seconds)],
            self.audience(id),
        );
        for job in jobs {
            self.signal_checkpoint(job, Vec::new());
        }
    }

    /// A rank says that its checkpoint is written. Once all have, a preemption need not wait longer.
    pub(super) fn acknowledge(&mut self, id: SessionId, proc: Proc) {
        let ranks: u32 =
            self.jobs_of(id).iter().map(|job| self.jobs[job].launch.layout.size()).sum();
        let Some(preemption) = self.sessions.get_mut(&id).and_then(|it| it.preemption.as_mut())
        else {
            return;
        };
        preemption.acknowledged.insert(proc);
        if preemption.acknowledged.len() >= ranks as usize {
            self.finish_preemption(id, "every rank acknowledged the notice");
        }
    }

    pub(super) fn finish_preemption(&mut self, id: SessionId, how: &str) {
        let Some(preemption) = self.sessions.get_mut(&id).and_then(|it| it.preemption.take())
        else {
            return;
        };
        let line = format!("preempted: {how}");
        self.tell(preemption.client, Notice::Done(Ok(line.clone())));
        self.fail_after(id, 128 + libc::SIGTERM, line, EXIT_GRACE);
    }
}
