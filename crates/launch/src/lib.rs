//! Starts jobs: places ranks on nodes, runs an agent on each, serves PMIx and forwards output.
//!
//! The agents form a tree whose root is the launcher. `agent` and `head` are its state machines,
//! `runtime` drives them with real sockets and processes, and a [`Console`] is the user's end of a
//! job.
//!
//! This crate is internal to regatta and has no stable interface.

mod agent;
mod console;
mod fabric;
mod fuzzing;
mod head;
mod message;
pub mod mpi;
pub mod placement;
mod program;
mod runtime;
pub mod session;
#[cfg(test)]
mod simulation;
mod spec;
mod topology;
mod tree;

pub use console::{Console, FileToSend, OutputFiles, OutputOptions, RecordSink, Tag, debugger};
pub use fabric::{PortPool, PortRange, Switches};
#[doc(hidden)]
pub use fuzzing::exercise;
pub use head::Lifetime;
pub use program::{LocatedProgram, find_program};
pub use runtime::{Channel, Cluster, Launcher, ask, connect, run_agent};
pub use spec::{AppSpec, JobSpec, StdinTo};
pub use topology::{Level, has_slingshot};
