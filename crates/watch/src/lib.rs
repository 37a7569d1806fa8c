//! What is made of the probe's counts.
//!
//! A *watched job* is whatever a manager of cgroups started: a Slurm job, a pod, a virtual machine
//! or a systemd unit. An *account* is the I/O of one run's processes on one node. A monitor drives
//! one probe and keeps both. The [`Daemon`] of `regatta watch` serves them over HTTP and a local
//! socket, and stores each batch job's totals for [`JobReports`]; [`top`] shows them. A run opens a
//! [`Session`], which uses a monitor of its own where it has the privilege, and that socket where it
//! has not. A [`SpanExport`] sends MPI calls to an OpenTelemetry collector.
//!
//! Internal to regatta: this API may change in any release.

mod account;
mod allocator;
mod daemon;
mod details;
mod http;
mod job_reports;
mod metrics;
mod monitor;
mod mount_filter;
mod naming;
mod outcome;
mod profile;
mod session;
mod snapshot;
mod socket;
mod spans;
mod tls;
pub mod top;
mod watched_job;
mod watched_jobs;

pub use daemon::{Daemon, DaemonError, DaemonOptions};
pub use http::{HttpError, HttpOptions};
pub use job_reports::{BatchJobReport, JobReportError, JobReports};
pub use monitor::Settings;
pub use mount_filter::MountFilter;
pub use outcome::{Outcome, Request};
pub use regatta_probe::{Hooks, MpiCall};
pub use session::{Session, Unavailable, availability};
pub use spans::{BadCollector, Collector, ExportError, SpanExport, Trace};
