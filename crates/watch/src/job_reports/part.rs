//! What one daemon saw of one batch job, as a file.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use regatta_record::io::Io;
use serde::{Deserialize, Serialize};

/// The version of a part's format. A field that is added needs `#[serde(default)]`.
const FORMAT: u32 = 1;
/// A daemon writes under a tenth of this.
const LARGEST_PART: u64 = 32 << 20;

/// Why a batch job's report cannot be stored or read.
#[derive(Debug, thiserror::Error)]
pub enum JobReportError {
    /// No folder was named, and the usual one does not exist.
    #[error(
        "this site keeps no reports of batch jobs in {}; name their folder with --reports or \
         REGATTA_JOB_REPORTS, or use `regatta run --report` inside the job",
        .0.display()
    )]
    NoFolder(PathBuf),
    /// The folder has nothing of this job.
    #[error(
        "{} has no report of job {job}; one appears a few seconds after a job ends",
        folder.display()
    )]
    NoSuchJob {
        /// The folder of all jobs.
        folder: PathBuf,
        /// The job's id.
        job: String,
    },
    /// The job with this id is another user's.
    #[error("the report of job {0} is for its owner and root only")]
    NotYours(String),
    /// A file or folder cannot be read or written.
    #[error("{}: {cause}", path.display())]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A file is damaged, or is no part of a report.
    #[error("{}: not a report of a batch job: {cause}", path.display())]
    Damaged {
        /// The file.
        path: PathBuf,
        /// What is wrong, and where.
        cause: serde_json::Error,
    },
    /// A newer regatta wrote this file.
    #[error("{} has format {format}; read it with a newer regatta", path.display())]
    TooNew {
        /// The file.
        path: PathBuf,
        /// The version of its format.
        format: u32,
    },
}

impl JobReportError {
    pub(super) fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::Io { path: path.into(), cause }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Part {
    pub(crate) format: u32,
    pub(crate) job_id: String,
    /// The name that its user gave the job, or nothing.
    pub(crate) title: String,
    pub(crate) uid: u32,
    pub(crate) user: String,
    pub(crate) host: String,
    /// The time that it covers, in seconds since the Unix epoch.
    pub(crate) first_seen: f64,
    pub(crate) last_seen: f64,
    /// Whether the job was already running when the daemon started.
    pub(crate) missed_start: bool,
    /// Whether the job had left the node by `last_seen`.
    pub(crate) saw_end: bool,
    pub(crate) io: Io,
}

impl Part {
    /// An empty part, of the present format.
    pub(crate) fn of_this_host() -> Self {
        Self { format: FORMAT, host: regatta_host::name(), ..Self::default() }
    }

    /// How the names of a host's files begin.
    pub(super) fn file_prefix(host: &str) -> String {
        format!("{}@", host.replace('/', "_"))
    }

    /// It stays the same as the job goes on, so that a later part replaces an earlier.
    pub(super) fn file_name(&self) -> String {
        format!("{}{:.6}.json", Self::file_prefix(&self.host), self.first_seen)
    }

    pub(super) fn read(path: &Path) -> Result<Self, JobReportError> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }

        let mut bytes = Vec::new();
        regatta_host::open_regular(path)
            .and_then(|file| file.take(LARGEST_PART).read_to_end(&mut bytes))
            .map_err(JobReportError::io(path))?;
        let damaged = |cause| JobReportError::Damaged { path: path.into(), cause };
        let Versioned { format } = serde_json::from_slice(&bytes).map_err(damaged)?;
        if format > FORMAT {
            return Err(JobReportError::TooNew { path: path.into(), format });
        }
        serde_json::from_slice(&bytes).map_err(damaged)
    }
}

/// The folder of one job's parts, unless its id could name something else.
pub(super) fn folder_of_job(folder: &Path, job_id: &str) -> Option<PathBuf> {
    let is_plain = !job_id.is_empty() && !job_id.starts_with('.') && !job_id.contains('/');
    is_plain.then(|| folder.join(job_id))
}
