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
    pub matrix: Vec<Traffic>,
    /// For each row and each equal part of `span_s`, the percentage that was spent in calls.
    pub timeline: Vec<Vec<u8>>,
}

/// Every use of one call, by all ranks.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Call {
    pub name: String,
    pub count: u64,
    pub bytes: u64,
    pub time_s: f64,
}

/// The point-to-point and one-sided messages between two rows, named by their first ranks.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Traffic {
    pub from: u32,
    pub to: u32,
    pub messages: u64,
    pub bytes: u64,
}

impl Section for Mpi {
    const NAME: &'static str = "mpi";
}
