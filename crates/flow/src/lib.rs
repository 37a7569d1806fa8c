//! Runs Swift workflows: configuration, sites, scheduling, retries, restarts and provenance.
//!
//! The engine is one thread that joins two pure cores, the evaluator of `regatta-swift` and the
//! [`scheduler`], to the [`site`]s, which work on threads of their own and report over a channel.
//! This crate is internal to regatta and has no stable interface.

pub mod config;
mod console;
mod engine;
mod files;
mod identity;
pub mod live;
mod local;
mod log_file;
mod open_site;
mod options;
mod packing;
mod remote;
pub mod resources;
mod restart;
mod run;
mod run_files;
pub mod scheduler;
mod shell;
pub mod site;
mod software;
mod status;
pub mod survey;
mod threads;

pub use options::{HELP, Options};
#[doc(hidden)]
pub use remote::exercise;
pub use run::run;
pub use software::{Conda, CondaDefinition};
