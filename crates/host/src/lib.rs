//! What every part of regatta asks of the host that it runs on: its name, where a program is, and
//! writing a file whole or not at all.
//!
//! This crate is internal to regatta and has no stable interface.

#![deny(missing_docs)]

mod programs;
pub mod whole_file;

pub use programs::{allows_execution, find_program, is_runnable};

/// The name of this host, as `hostname` prints it.
pub fn name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
