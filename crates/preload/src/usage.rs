//! What a node tells the launcher when a job has ended.

use serde::{Deserialize, Serialize};

/// What a job has used on one node, besides what was foreseen.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Usage {
    /// Positions in the listing.
    pub(crate) used_entries: Vec<usize>,
}
