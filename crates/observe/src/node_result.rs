//! What one node tells the launcher.

use regatta_record::io::Io;
use regatta_record::profile::Profile;
use regatta_record::usage::Usage;
use regatta_trace::Summary;
use serde::{Deserialize, Serialize};

/// What has been seen of a workload on one node. Its size does not grow with the workload's length.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct NodeResult {
    pub(crate) io: Io,
    pub(crate) usage: Usage,
    pub(crate) profile: Option<Profile>,
    /// The totals of the traces that the node's ranks wrote.
    pub(crate) trace: Option<Summary>,
    /// What the user is told when the run ends.
    pub(crate) warnings: Vec<String>,
}
