//! The snapshots of jobs' stacks that the head has planned or begun.

use std::collections::BTreeMap;
use std::time::Duration;

use regatta_stacks::{Capture, Occasion};

use super::interface::ClientId;
use super::session::SessionId;
use crate::message::SnapshotId;

/// Why a snapshot is taken.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum SnapshotPurpose {
    /// To answer this client's `regatta stacks`.
    Answer(ClientId),
    /// Taken some seconds before the job's timeout and never shown. Later snapshots are compared
    /// with it, to tell a hang from a long transfer.
    Baseline,
    /// The first of two snapshots of a job that is about to be ended. It is shown only if there is
    /// no second: a SIGTERM is not held back for one unless some rank is in an MPI call.
    First(Occasion),
    /// The second of those two snapshots, which is shown. Comparing it with the first tells stuck
    /// ranks from busy ones.
    Last(Occasion),
    /// One of the regular snapshots of `--stall`, whose value is `time`. `has_warned` says that the
    /// user has been told of the present stall.
    Stall { time: Duration, has_warned: bool },
}

/// A snapshot that will be taken.
pub(super) struct PlannedSnapshot {
    /// When it is to begin, counted from the launcher's start.
    pub(super) due: Duration,
    pub(super) session: SessionId,
    pub(super) purpose: SnapshotPurpose,
}

/// A capture of the stacks of all ranks of a session's first job, while the nodes answer.
pub(super) struct Snapshot {
    pub(super) session: SessionId,
    pub(super) purpose: SnapshotPurpose,
    /// How many ranks it is to cover.
    pub(super) size: u32,
    /// The stacks that have come.
    pub(super) capture: Capture,
    /// When the head stops waiting for nodes, counted from the launcher's start.
    pub(super) deadline: Duration,
    /// Whether the agents have been told to send what they have, without waiting for more.
    pub(super) is_cut_short: bool,
}

/// All snapshots that are not over.
#[derive(Default)]
pub(super) struct Snapshots {
    pub(super) planned: Vec<PlannedSnapshot>,
    pub(super) under_way: BTreeMap<SnapshotId, Snapshot>,
}

impl Snapshots {
    /// The earliest time at which a planned snapshot is due, or one under way runs out of time.
    pub(super) fn deadline(&self) -> Option<Duration> {
        let planned = self.planned.iter().map(|snapshot| snapshot.due);
        planned.chain(self.under_way.values().map(|snapshot| snapshot.deadline)).min()
    }
}
