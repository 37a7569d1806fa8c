//! What the thread of a batch site is told.

use regatta_batch::Error;
use regatta_batch::queue::Ending;

use super::planning::BatchJobId;
use crate::remote::protocol::{Hello, Order, Report};
use crate::remote::threaded_site::Call;
use crate::remote::wire::{Received, Wire};

/// What the [driver](super::driver) hears from the engine, the workers and the batch system.
pub(super) enum Message {
    FromEngine(Call),
    /// A worker has connected, and is reached through this wire.
    WorkerJoined(Hello, Wire<Order>),
    FromWorker {
        job: BatchJobId,
        node: u32,
        received: Received<Report>,
    },
    /// A job has been submitted, and the batch system has given it this id.
    Submitted(BatchJobId, Result<String, Error>),
    /// The queue has been listed.
    Polled(Result<Vec<(BatchJobId, QueueNews)>, Error>),
    /// Jobs may be left in the queue.
    CancelFailed(Error),
}

impl From<Call> for Message {
    fn from(call: Call) -> Self {
        Self::FromEngine(call)
    }
}

/// What a listing of the queue says of a job, unless that is running.
pub(super) enum QueueNews {
    /// It is queued, for this reason.
    Waits(String),
    Ended(Ending),
}
