//! Finds out what works on this machine, and the cure for what does not.

mod bundle;
mod checks;
mod finding;
mod mpi;

pub use bundle::bundle;
pub use checks::check_all;
pub use finding::{Finding, Lack};
pub use mpi::run_trial_rank;
