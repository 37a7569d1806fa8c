//! What the engine keeps of what observers saw, and of the stacks that it has asked for.

use std::time::Duration;

use regatta_observe::{Options, TaskResults};
use regatta_stacks::TaskStacks;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::site::AttemptId;

/// What is being observed, and what has been seen.
#[derive(Default)]
pub(super) struct Observations {
    pub(super) options: Options,
    /// `options` as the text that each attempt carries to its node.
    pub(super) encoded: String,
    pub(super) results: TaskResults,
    /// When `results` are next written to the record, counted from the start of the run.
    pub(super) next_record: Duration,
    /// The attempts whose stacks have been asked for, and when each is given up on.
    pub(super) awaited: FxHashMap<AttemptId, Duration>,
    /// The capture that `regatta stacks` is waiting for.
    pub(super) asked: Option<AskedCapture>,
    /// The stacks that the record holds: those of tasks that ran out of time, and the latest that
    /// `regatta stacks` asked for.
    pub(super) recorded: TaskStacks,
}

/// The answer to one `regatta stacks`, while it is gathered.
pub(super) struct AskedCapture {
    /// The attempts whose stacks have not come yet.
    pub(super) unanswered: FxHashSet<AttemptId>,
    pub(super) stacks: TaskStacks,
}

impl Observations {
    pub(super) fn new(options: Options) -> Self {
        Self { encoded: options.encode(), options, ..Self::default() }
    }
}
