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
pub mod link;
mod message;
mod observer;
pub mod placement;
mod process;
pub mod session;
mod shell;
mod signals;
#[cfg(test)]
mod simulation;
pub mod solo;
mod spec;
mod sys;
mod topology;
mod tree;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

pub use console::{Cargo, Console, Keeper};
#[doc(hidden)]
pub use exercise::exercise;
pub use fabric::PortPool;
pub use observer::{NodeJob, Observer, Observers, Setup};
pub use shell::{Channel, Cluster, Guard, Launcher, attend, run_agent};
pub use signals::parse_signal;
pub use spec::{AppSpec, JobSpec, StdinTo};
pub use sys::survive_file_size_limit;
pub use topology::Level;

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Whether a name means this host, and so needs no remote shell.
pub fn is_this_host(name: &str) -> bool {
    let own = host_name().to_ascii_lowercase();
    let name = name.to_ascii_lowercase();
    let shortens = |long: &str, short: &str| long.split('.').next() == Some(short);
    ["localhost", "127.0.0.1", "::1", &own].contains(&name.as_str())
        || shortens(&own, &name)
        || shortens(&name, &own)
}

fn is_loopback(name: &str) -> bool {
    name == "localhost"
        || name.parse::<std::net::IpAddr>().is_ok_and(|address| address.is_loopback())
}

/// The file that a rank started in `cwd` on this node would execute.
pub fn find_program(name: &OsStr, cwd: &Path) -> Option<PathBuf> {
    shell::find_program(name, cwd, std::env::var_os("PATH").as_deref()).ok()
}
