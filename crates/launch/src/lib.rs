//! Starts jobs: places ranks on nodes, runs an agent on each, serves PMIx and forwards output.
//!
//! The agents form a tree whose root is the launcher. `agent` and `head` are its state machines,
//! `shell` drives them, and a [`Console`] is the user's end of a job.
//!
//! Internal to regatta: this API may change in any release.

mod agent;
mod cache;
mod console;
mod exercise;
mod fabric;
mod head;
mod hints;
mod hwloc;
mod lines;
mod message;
pub mod placement;
pub mod session;
mod shell;
#[cfg(test)]
mod simulation;
pub mod solo;
mod spec;
mod topology;
mod tree;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

pub use console::{Cargo, Console, Keeper};
#[doc(hidden)]
pub use exercise::exercise;
pub use fabric::PortPool;
pub use shell::{Channel, Cluster, Launcher, ask, attend, run_agent};
pub use spec::{AppSpec, JobSpec, StdinTo};
pub use topology::Level;

/// The file that a rank started in `cwd` on this node would execute.
pub fn find_program(name: &OsStr, cwd: &Path) -> Option<PathBuf> {
    shell::find_program(name, cwd, std::env::var_os("PATH").as_deref()).ok()
}
