//! The watched jobs of a node at one moment, as one user may see them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use regatta_record::io::{File, Mount};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// What `regatta top` is told. A field that an older daemon does not send has a default.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    /// The name of the hook set in use.
    pub(crate) hooks: String,
    pub(crate) jobs: Vec<JobView>,
    /// Where the daemon stores the reports of batch jobs.
    #[serde(default)]
    pub(crate) reports: Option<PathBuf>,
}

/// One watched job's totals, with only the paths that the viewer may see.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct JobView {
    pub(crate) id: String,
    pub(crate) manager: String,
    #[serde(default)]
    pub(crate) user: String,
    pub(crate) ended: bool,
    /// By mount point.
    pub(crate) mounts: BTreeMap<String, Mount>,
    /// The busiest files, by path.
    pub(crate) files: BTreeMap<String, File>,
    /// How often each of the commonest missing paths was tried.
    pub(crate) missing: BTreeMap<String, u64>,
    /// Oldest first.
    #[serde(default)]
    pub(crate) in_flight: Vec<CallView>,
}

/// A call that has not returned.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct CallView {
    /// The kind of call, such as `open`.
    pub(crate) call: String,
    /// The mount point that it waits for.
    pub(crate) mount: String,
    /// None if the path is another user's, or not known.
    pub(crate) path: Option<String>,
    pub(crate) age_s: f64,
}

impl Snapshot {
    /// The document of `regatta top --json`.
    pub(crate) fn to_json(&self) -> Value {
        json!({ "hooks": self.hooks, "jobs": Vec::from_iter(self.jobs.iter().map(JobView::to_json)) })
    }
}

impl JobView {
    fn to_json(&self) -> Value {
        let mounts = self.mounts.iter().map(|(point, mount)| mount.to_json(point));
        let files = self.files.iter().map(|(path, file)| file.to_json(path));
        let missing = self.missing.iter().map(|(path, n)| json!({ "path": path, "count": n }));
        json!({
            "job_id": self.id,
            "manager": self.manager,
            "user": self.user,
            "ended": self.ended,
            "mounts": Vec::from_iter(mounts),
            "files": Vec::from_iter(files),
            "failed_paths": Vec::from_iter(missing),
            "in_flight": self.in_flight,
        })
    }
}
