//! What can go wrong with a batch system.

use std::io;
use std::path::PathBuf;

use regatta_node::command;

use crate::hostlist;

/// Why a batch system could not be understood or obeyed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// One of its commands failed, or gave no answer in time.
    #[error(transparent)]
    Command(#[from] command::Error),
    /// One of its commands printed something other than was expected.
    #[error("`{program}` printed no {expected}: {output:.300}")]
    Unexpected {
        /// The command's name.
        program: String,
        /// What was looked for.
        expected: &'static str,
        /// What it printed, or what is wrong with that.
        output: String,
    },
    /// A list of hosts could not be read.
    #[error("{place}: {cause}")]
    Hosts {
        /// The variable or command that gave the list.
        place: String,
        /// What is wrong with it.
        cause: hostlist::Error,
    },
    /// A file of the batch system or of a job could not be read or written.
    #[error("{}: {cause}", .path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A job's setting cannot be given to this system. The text says which, and why.
    #[error("{0}")]
    Setting(String),
    /// This process is in a batch job whose other nodes cannot be found or used.
    #[error("the other nodes of this {system} job are not used: {reason}")]
    Unusable {
        /// The name of the batch system.
        system: &'static str,
        /// Why not.
        reason: String,
    },
}
