//! The *head* is what makes the root agent the launcher. It places jobs, follows them to their end,
//! and serves the requests that need a view of the whole. It is a state machine with no socket,
//! clock or process.

mod allocation;
mod control;
mod dispatch;
mod following;
mod interface;
mod launching;
mod node_table;
mod nodes;
mod pending;
mod preemption;
mod preloading;
mod published;
mod publishing;
mod queries;
mod session;
mod sessions;
mod snapshots;
mod spawning;
mod stacks;
mod state;
mod tool_streams;
mod tracked_job;

pub(crate) use control::syslog_priority;
pub(crate) use interface::{BatchSystemCall, ClientId, Directive, Granted, Input};
pub(crate) use state::Head;
pub use state::Lifetime;
