//! The library that is preloaded into observed processes, as bytes, and the memory that it counts in.
//!
//! Its source is in `preload/`. It counts file calls and MPI calls in a rank's [`RankMemory`], samples
//! their callers, and on request writes a trace or queues spans. It links to no MPI: it finds the
//! program's own when that is loaded.
//!
//! Internal to regatta: this API may change in any release.

pub mod counters;
mod memory;

pub use memory::{RankMemory, fast_clock_scale};

/// The shared library.
pub const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/recorder.so"));
