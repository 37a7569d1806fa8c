//! The local site: each attempt is a child process in a directory of its own.

mod failed;
mod links;
mod memory;
mod node;
mod observers;
mod programs;
mod runner;
mod sandbox;
mod site;

pub(crate) use node::LocalNode;
pub(crate) use programs::{ProgramPaths, mark_of_run};

pub(crate) use runner::command_words;
pub(crate) use site::{LocalSite, OpenError};
