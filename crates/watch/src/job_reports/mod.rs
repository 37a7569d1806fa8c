//! The stored accounts of batch jobs.
//!
//! Each daemon stores what it saw of a job as a *part*: one JSON file, `FOLDER/JOB/HOST@TIME.json`,
//! that only the job's user and root can read. A job has a part for each node, and more on a node
//! whose daemon restarted. Its report is their sum.

mod part;
mod reader;
mod writer;

pub use part::JobReportError;
pub(crate) use part::Part;
pub use reader::{BatchJobReport, JobReports};
pub(crate) use writer::PartWriter;
