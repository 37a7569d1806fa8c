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
    /// Only to give later snapshots something to compare with.
    Early,
    /// The first of two snapshots before the job is ended.
    First(Occasion),
    /// The second of two snapshots before the job is ended, which tells stuck ranks from busy ones.
    Last(Occasion),
    /// One of the regular snapshots of `--stall`, whose value is `time`.
    Stall { time: Duration, has_warned: bool },
}

/// A snapshot that will be taken.
pub(super) struct PlannedSnapshot {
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
    /// When the next is due, or runs out of time.
    pub(super) fn deadline(&self) -> Option<Duration> {
        let planned = self.planned.iter().map(|snapshot| snapshot.due);
        planned.chain(self.under_way.values().map(|snapshot| snapshot.deadline)).min()
    }
}
