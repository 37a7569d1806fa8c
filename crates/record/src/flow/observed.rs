//! What the observers saw of a flow's tasks. Its size does not grow with their number.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Section;
use crate::io::Io;
use crate::usage::Usage;

/// The section that a flow writes under `-report` or `-profile`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ObservedTasks {
    /// Each app by its name.
    pub apps: BTreeMap<String, ObservedApp>,
    /// The I/O account of all tasks together.
    pub io: Io,
}

impl Section for ObservedTasks {
    const NAME: &'static str = "observed_tasks";
}

/// One app. Its times are sums over its commands, each of which counts the mean of its ranks.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ObservedApp {
    /// How many of its commands did not load the recorder. The times leave those out.
    pub unobserved: u64,
    /// The time from start to end.
    pub wall_s: f64,
    /// The time until the libraries were loaded, or MPI had started.
    pub startup_s: f64,
    /// The time in MPI calls.
    pub mpi_s: f64,
    /// The time in file calls.
    pub io_s: f64,
    /// The commands that ran longest, the longest first. Findings are drawn from these.
    pub longest: Vec<ObservedCommand>,
}

/// One command of one task.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ObservedCommand {
    /// The number of its task within the run.
    pub task: u64,
    /// How long it ran.
    pub wall_s: f64,
    /// Its I/O account. Files in the task's directory are named from there.
    pub io: Io,
    /// The time and processors of its ranks. Without MPI it is one rank.
    pub usage: Usage,
}
