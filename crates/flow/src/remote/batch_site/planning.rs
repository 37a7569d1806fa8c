//! What the planner of batch jobs is told, and what it decides.

use super::rules::JobShape;
use crate::packing::Need;
use crate::site::{AttemptId, FailureKind};

/// Our own number for a batch job, which it has before the batch system gives it an id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct BatchJobId(pub(super) u64);

/// What the planner is told.
#[derive(Debug)]
pub(super) enum Event {
    /// The engine has an attempt to run.
    Wanted(AttemptId, Need),
    /// The engine has cancelled an attempt.
    Unwanted(AttemptId),
    /// A worker has finished an attempt.
    Finished(AttemptId),
    /// The batch system has spread a job's cores over its nodes like this, and not as was asked.
    Granted(BatchJobId, Vec<u32>),
    /// One more of a job's workers has connected.
    Joined(BatchJobId),
    /// A job was refused, has left the queue, or has lost a worker.
    Over(BatchJobId),
    /// Time has passed.
    Tick,
}

/// What the planner decides.
#[derive(Debug, PartialEq)]
pub(super) enum Action {
    /// Submit a job: a pilot, or one for these attempts.
    Submit(BatchJobId, JobShape, Vec<AttemptId>),
    /// Give an attempt these nodes, and so many cores on each. It goes to the first one's worker.
    Run(AttemptId, BatchJobId, Vec<(u32, u32)>),
    /// Cancel an attempt on the worker of this node of this job.
    Stop(AttemptId, BatchJobId, u32),
    /// End an attempt that no worker has.
    Fail(AttemptId, FailureKind, String),
    /// End a job, and the attempts that it had.
    Release(BatchJobId, ReleaseReason, Vec<AttemptId>),
    /// Workers do not start here.
    GiveUp,
}

/// Why a job is let go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ReleaseReason {
    /// No task is left for it.
    Unneeded,
    /// Its time is up.
    Walltime,
    /// Some of its workers never came.
    Incomplete,
    /// It was refused, has left the queue, or has lost a worker.
    Over,
}
