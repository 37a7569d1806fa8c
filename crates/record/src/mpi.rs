//! What the trace of a job adds up to. The trace itself is in the run's `files/`.

use serde::{Deserialize, Serialize};

use crate::Section;

/// The section that `run --trace` writes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Mpi {
    /// MPI and OpenSHMEM calls, longest first.
    pub calls: Vec<Call>,
    /// The longest rank's time from `MPI_Init` to `MPI_Finalize`.
    pub span_s: f64,
    /// Each rank's time outside calls.
    pub compute_s: Vec<f64>,
    /// Whether every rank's trace reaches its end.
    pub complete: bool,
    /// How many consecutive ranks share a row of `matrix` and `timeline`.
    pub ranks_per_row: u32,
    /// The traffic between each pair of rows that has any.
    pub matrix: Vec<Traffic>,
    /// For each row and each equal part of `span_s`, the percentage that was spent in calls.
    pub timeline: Vec<Vec<u8>>,
}

/// Every use of one call, by all ranks.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Call {
    /// The function, such as `MPI_Send`.
    pub name: String,
    /// How often it was called.
    pub count: u64,
    /// The data that the calls named.
    pub bytes: u64,
    /// The time that they took.
    pub time_s: f64,
}

/// The point-to-point and one-sided messages between two rows, named by their first ranks.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Traffic {
    /// The sender's row.
    pub from: u32,
    /// The receiver's row.
    pub to: u32,
    /// How many messages there were.
    pub messages: u64,
    /// The bytes in them.
    pub bytes: u64,
}

impl Section for Mpi {
    const NAME: &'static str = "mpi";
}
