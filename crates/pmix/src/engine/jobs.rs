//! Jobs that come and go, and ranks that initialise, finalise and end.

use super::interface::{JobRegistration, Output};
use super::registered::{LocalRank, RegisteredJob};
use super::state::Engine;
use crate::process::Proc;
use crate::status::Status;

impl Engine {
    /// Makes a job known, whether or not it has ranks here.
    pub fn register(&mut self, job: JobRegistration) {
        self.jobs.insert(job.nspace.clone(), RegisteredJob::new(job));
    }

    /// Drops all that concerns a finished job.
    pub fn forget(&mut self, nspace: &str) {
        self.gone(&Proc::all(nspace));
        self.jobs.remove(nspace);
        self.calls.retain(|_, call| call.from.nspace != nspace);
        self.groups.retain(|_, members| members.iter().all(|member| member.nspace != nspace));
        self.kept_events.retain(|kept| !kept.concerns_only(nspace));
        self.retry_gets();
    }

    pub(super) fn job_of(&mut self, proc: &Proc) -> Result<&mut RegisteredJob, Status> {
        self.jobs.get_mut(&proc.nspace).ok_or(Status::NOT_FOUND)
    }

    pub(super) fn local_rank(&mut self, proc: &Proc) -> Option<&mut LocalRank> {
        self.jobs.get_mut(&proc.nspace)?.local.get_mut(&proc.rank)
    }

    pub(super) fn initialize(&mut self, proc: &Proc) -> Result<(), Status> {
        let rank =
            self.local_rank(proc).filter(|rank| !rank.has_exited).ok_or(Status::NOT_FOUND)?;
        rank.owes_finalize = true;
        self.outputs.push_back(Output::Joined(proc.clone()));
        Ok(())
    }

    pub(super) fn finalize(&mut self, proc: &Proc) {
        self.monitors.retain(|monitor| monitor.proc != *proc);
        if let Some(rank) = self.local_rank(proc) {
            rank.owes_finalize = false;
        }
    }

    /// Whether a rank has initialised and not yet finalised.
    pub fn owes_finalize(&self, proc: &Proc) -> bool {
        let rank = self.jobs.get(&proc.nspace).and_then(|job| job.local.get(&proc.rank));
        rank.is_some_and(|rank| rank.owes_finalize)
    }

    /// A rank of this node has ended. Its data stays, and nobody waits for it any longer.
    pub fn exited(&mut self, proc: &Proc) {
        self.finalize(proc);
        if let Some(rank) = self.local_rank(proc) {
            rank.has_exited = true;
        }
        self.fail_collectives_awaiting(proc);
        self.retry_gets();
    }

    /// A rank on any node, or a whole job, has died. What involves it fails, now and later.
    pub fn gone(&mut self, proc: &Proc) {
        if let Ok(job) = self.job_of(proc) {
            job.gone.insert(proc.rank);
        }
        self.fail_collectives_awaiting(proc);
        self.fail_calls_awaiting(proc);
        self.retry_gets();
    }
}
