//! Serves *trees* of software, such as a conda environment, from each node of a job, so that the
//! shared file system is read once however many ranks start.
//!
//! 1. [`Trees`] finds them from the job's programs and variables.
//! 2. One node walks them, and sends every node the [`Listing`] of their names, sizes and times.
//! 3. Each node's [`Server`] builds a *mirror* of the listing in memory, and mounts it over the real
//!    trees in a namespace that the job's ranks share. Its files begin as empty *placeholders*.
//! 4. The server holds a lease on each placeholder. The kernel therefore makes a process that opens
//!    one wait, while the node's [`Supply`] takes the content from its cache, or from the node above.
//! 5. The [`History`] notes what the job used. Next time that is sent ahead, and large parts that it
//!    did not use are *passed through*: they are not walked, and the mirror shows the real ones.
//!
//! A workflow's worker does all of that by itself, in [`TaskMirrors`].
//!
//! This crate is internal to regatta and has no stable interface.

mod cache;
mod command;
mod error;
mod filler;
mod history;
mod leases;
mod listing;
mod mirror;
mod pause;
mod server;
mod supply;
mod tasks;
mod trees;
mod usage;
mod walk;

pub use command::Command;
pub use history::History;
pub use listing::Listing;
pub use server::{Server, check_node};
pub use supply::{Message, Supply};
pub use tasks::TaskMirrors;
pub use trees::Trees;
pub use walk::walk;
