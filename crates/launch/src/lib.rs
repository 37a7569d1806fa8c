//! Starts jobs: places ranks on nodes, runs an agent on each, serves PMIx and forwards output.
//!
//! Internal to regatta: this API may change in any release.

mod observer;

pub use observer::{NodeJob, Observer, Setup};
