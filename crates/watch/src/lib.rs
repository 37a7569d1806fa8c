//! What is made of the probe's counts. A [`Monitor`] drives one probe, and keeps the node's jobs, by
//! name, and the accounts of runs. `regatta watch` serves those over HTTP ([`Exporter`]) and a local
//! socket ([`socket`]). A run opens a [`Session`], which uses a monitor of its own where it has the
//! privilege, and that socket where it has not.
//!
//! Internal to regatta: this API may change in any release.

mod account;
mod details;
mod http;
mod jobs;
mod metrics;
mod monitor;
mod naming;
mod profile;
mod session;
pub mod socket;
mod spans;
mod top;

pub use http::{Exporter, ExporterError, ExporterOptions};
pub use jobs::{JobView, Snapshot};
pub use monitor::{Monitor, Outcome, Request, Settings};
pub use regatta_probe::{Error as ProbeError, Hooks};
pub use session::{Session, Unavailable, availability};
pub use spans::{Collector, SpanExport, Trace};
pub use top::{Key, Top};
