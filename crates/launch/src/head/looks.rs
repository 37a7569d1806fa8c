//! The looks at jobs' stacks that the head has planned or begun.

use std::collections::BTreeMap;
use std::time::Duration;

use regatta_stacks::{Capture, Occasion};

use super::interface::ClientId;
use super::session::SessionId;
use crate::message::LookId;

/// Why a look is taken.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// It answers this client's `regatta stacks`.
    Answer(ClientId),
    /// It only gives later looks something to compare with.
    Early,
    /// It is the first of two before the job is ended.
    First(Occasion),
    /// It is the second of those, which tells stuck ranks from busy ones.
    Last(Occasion),
    /// It is one of those that `--stall` takes, with this time.
    Stall { time: Duration, has_warned: bool },
}

/// A look that will be taken.
pub(super) struct PlannedLook {
    pub(super) due: Duration,
    pub(super) session: SessionId,
    pub(super) purpose: Purpose,
}

/// A capture of the stacks of all ranks of a session's first job, while the nodes answer.
pub(super) struct Look {
    pub(super) session: SessionId,
    pub(super) purpose: Purpose,
    /// How many ranks it is to cover.
    pub(super) size: u32,
    /// The stacks that have come.
    pub(super) capture: Capture,
    pub(super) deadline: Duration,
    /// Whether the agents have been told to send what they have, without waiting for more.
    pub(super) is_cut_short: bool,
}

/// All looks that are not over.
#[derive(Default)]
pub(super) struct Looks {
    pub(super) planned: Vec<PlannedLook>,
    pub(super) under_way: BTreeMap<LookId, Look>,
}

impl Looks {
    /// When the next is due, or runs out of time.
    pub(super) fn deadline(&self) -> Option<Duration> {
        let planned = self.planned.iter().map(|look| look.due);
        planned.chain(self.under_way.values().map(|look| look.deadline)).min()
    }
}
