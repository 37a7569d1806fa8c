//! What a task asks of the nodes.

use std::time::Duration;

use crate::resources::Resources;

/// What a task asks of the nodes. Tasks with equal needs wait in one queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Need {
    /// All that it takes.
    pub(crate) resources: Resources,
    /// The cores of each rank, if it is an MPI job. Only that can spread over several nodes.
    pub(crate) cores_per_rank: Option<u32>,
    pub(crate) walltime: Option<Duration>,
    /// Whether it has batch settings of its own, and so cannot share a job with other tasks.
    pub(crate) has_own_settings: bool,
}

impl Need {
    /// What it can use of a whole node: its ranks do not straddle nodes.
    pub(crate) fn usable(&self, node: Resources) -> Resources {
        let per_rank = self.cores_per_rank.unwrap_or(1).max(1);
        Resources { cores: node.cores / per_rank * per_rank, ..node }
    }

    /// How many nodes like `node` it takes, if any number will do.
    pub(crate) fn nodes_like(&self, node: Resources) -> Option<u32> {
        if node.holds(self.resources) {
            return Some(1);
        }
        self.cores_per_rank?;
        let pairs = self.resources.amounts().into_iter().zip(self.usable(node).amounts());
        let counts = pairs.map(|(all, each)| {
            if each > 0 {
                all.div_ceil(each)
            } else if all > 0 {
                u64::MAX
            } else {
                0
            }
        });
        counts.max()?.try_into().ok()
    }
}
