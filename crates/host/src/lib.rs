//! What every part of regatta asks of the host that it runs on: its name, its processes, where a
//! program is, looking a file up once, and writing a file whole or not at all.
//!
//! This crate is internal to regatta and has no stable interface.

mod found_file;
mod processes;
mod programs;
pub mod whole_file;

pub use found_file::{FoundFile, open_regular, real_path};
pub use processes::Process;
pub use programs::{allows_execution, find_program, is_runnable, path_to_execute};

/// The name of this host, as `hostname` prints it.
pub fn name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Whether a host's name means this host, which then needs no remote shell.
pub fn is_this_host(host: &str) -> bool {
    let own = name().to_ascii_lowercase();
    let host = host.to_ascii_lowercase();
    let shortens = |long: &str, short: &str| long.split('.').next() == Some(short);
    ["localhost", "127.0.0.1", "::1", &own].contains(&host.as_str())
        || shortens(&own, &host)
        || shortens(&host, &own)
}

/// Whether a host's name is a loopback address, which no other host can reach.
pub fn is_loopback(host: &str) -> bool {
    let address = host.parse::<std::net::IpAddr>();
    host == "localhost" || address.is_ok_and(|address| address.is_loopback())
}
