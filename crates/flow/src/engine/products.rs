//! What tasks hand on to each other.

use regatta_record::flow::ContentHash;
use regatta_swift::Digest;

use crate::identity::paths::PathId;

/// Names a file, a download, or the end of a task that others wait for by an `external`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct ProductId(u64);

impl ProductId {
    pub(super) fn of_url(url: &str) -> Self {
        Self(Digest::default().text("url").text(url).short())
    }

    /// The id of its path. No path has that of a download or an `external`.
    pub(super) fn as_path(self) -> PathId {
        PathId(self.0)
    }

    /// `task` is the task's id in the script.
    pub(super) fn of_external(task: Digest) -> Self {
        Self(task.text("external").short())
    }
}

impl From<PathId> for ProductId {
    fn from(path: PathId) -> Self {
        Self(path.0)
    }
}

/// Something that a task of this run has made, or is taken to have made.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Product {
    /// What it holds. This means nothing if it is [`Presence::Unforeseeable`].
    pub(super) hash: ContentHash,
    /// The `execution_id` of the task that made it, as the restart log has it.
    pub(super) execution_id: u64,
    pub(super) presence: Presence,
    /// Whether `-force` made its task run.
    pub(super) is_forced: bool,
}

impl Product {
    /// What a dry run expects of a task that has to run. No restart log has its `execution_id`.
    pub(super) const UNFORESEEABLE: Self = Self {
        hash: ContentHash(0),
        execution_id: u64::MAX,
        presence: Presence::Unforeseeable,
        is_forced: false,
    };

    /// The end of a task, for those that wait for it by an `external`. It is new each time the task runs.
    pub(super) fn external(execution_id: u64) -> Self {
        Self {
            hash: ContentHash(execution_id),
            execution_id,
            presence: Presence::OnDisk,
            is_forced: false,
        }
    }
}

/// Whether a [`Product`] can be read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Presence {
    OnDisk,
    /// An unmapped file that has been removed since an earlier run made it.
    Removed,
    /// A dry run expects it to be made again as it was.
    Foreseen,
    /// A dry run expects it to be made, with contents that nobody knows yet.
    Unforeseeable,
}
