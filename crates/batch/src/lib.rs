//! The systems that supply and schedule nodes: which nodes an allocation holds, how to start a
//! command on them, and how to submit jobs.
//!
//! This crate is internal to regatta and has no stable interface.

mod allocation;
mod error;
mod host;
pub mod hostlist;
pub mod leases;
pub mod queue;
mod slurm;
mod starter;
pub mod time_limit;

pub use allocation::{Allocation, CpusPerTask};
pub use error::Error;
pub use host::{Host, merge};
pub use starter::{Component, HostGroup, Starter};
