//! Drives an agent's state machine with real sockets, processes and time, on one thread.
//!
//! There are three ways in: being the launcher, being one of its agents, and being a client of a
//! launcher that another process runs.

mod agent_process;
mod cache;
mod channel;
mod children;
mod client;
mod environment;
mod event_loop;
mod inbox;
mod jobs;
mod launcher;
mod links;
mod local_job;
mod pipes;
mod plan;
mod preloading;
mod ranks;
mod server;
mod starters;
mod survey;

pub use agent_process::run_agent;
pub use channel::Channel;
pub use client::{ask, connect};
pub use launcher::{Cluster, Launcher};
