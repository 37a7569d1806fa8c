//! Submitting jobs to a batch system, and following them.
//!
//! Each system is a dialect, which only builds commands and reads their output. Settings reach a
//! system as single arguments or as checked lines of a submit file, never through a shell.

mod client;
mod condor;
mod dialect;
mod grid_engine;
mod listing;
mod pbs;
mod slurm;
mod submission;
mod system;
#[cfg(test)]
mod tests;

pub use client::Queue;
pub use listing::{Destination, Ending, ListedJob, NodeKind, State};
pub use submission::{Submission, clock};
pub use system::System;
