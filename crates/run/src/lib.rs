//! Joins the launcher to the run record and the observers: it chooses a run's nodes, runs its job and
//! records it. It also keeps pools, finds live runs, and checks what works on a machine.
//!
//! This crate is internal to regatta and has no stable interface.

mod diagnosis;
pub mod doctor;
mod error;
mod foreign;
mod job;
pub mod live;
mod nodes;
pub mod observed_rank;
pub mod pool;
mod preload;
mod prune;
mod record;

pub use error::Error;
pub use job::{EndedRun, JobTarget, PlannedRun};
pub use nodes::{NodeChoice, current_allocation, read_text_file, site_switches};
pub use preload::Preload;
pub use prune::prunable_runs;
