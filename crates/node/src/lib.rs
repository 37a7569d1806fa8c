//! What any regatta process does on a node. A rank and a task are both a tree of processes with
//! observers, and both start, are observed and stop through this crate.
//!
//! | To | Use |
//! | --- | --- |
//! | Start a process | [`Spawn`], or [`Observation::start`] for one that is observed |
//! | Wait for it, and learn what it used | [`Child`] |
//! | End it with all that it started | [`trees`], or a [`Stopper`] from another thread |
//! | Leave nothing behind, even after SIGKILL | [`Guard`] |
//! | Run an outside command with a deadline | [`command`] |
//! | Reach another host, and talk to it | [`RemoteShell`], [`link`] |
//! | Keep copies of files on the node | [`FileCache`] |
//! | Show processes other files in the place of the real ones | [`Namespace`] |
//!
//! This crate is internal to regatta and has no stable interface.

mod abandoned;
pub mod background;
mod cache;
mod child;
pub mod command;
mod guard;
pub mod limits;
pub mod link;
pub mod log;
mod namespace;
mod observer;
mod remote_shell;
pub mod signals;
mod spawn;
pub mod spawners;
mod stopper;
mod sys;
pub mod terminal;
pub mod trees;

pub use cache::FileCache;
pub use child::{Child, Ended, Exit, IoCounters, Usage};
pub use guard::{Guard, GuardCall, Leftover};
pub use namespace::{MemoryFolder, Namespace};
pub use observer::{MakeObservers, Observation, Observer, ProgressSink, Setup, Workload};
pub use remote_shell::RemoteShell;
pub use spawn::{Environment, Program, Spawn};
pub use stopper::Stopper;
pub use sys::{check_call, syslog};
