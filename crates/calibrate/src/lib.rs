//! Makes a machine file from measurements.
//!
//! The measurements are *tables* of time by message size. They come from the output of well-known
//! benchmarks ([`from_files`]) or from regatta's own [`Probe`]. `memory`, `network` and `storage`
//! turn them into the keys of a *draft*, `assumed` fills in what nobody measured, and `tuning`
//! adjusts the keys until replays of the measured collectives take their measured times.
//!
//! Internal to regatta: this API may change in any release.

mod algorithms;
mod assumed;
mod cases;
mod draft;
mod error;
mod files;
mod memory;
mod network;
mod probe;
mod probe_output;
mod read;
mod storage;
mod table;
mod tuning;

pub use draft::{Calibrated, Known};
pub use error::Error;
pub use files::{from_files, from_texts};
pub use probe::Probe;
