//! The batch systems that jobs can be submitted to.

use serde::{Deserialize, Serialize};

/// A batch system.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum System {
    /// Slurm.
    Slurm,
    /// HTCondor.
    Condor,
    /// PBS Professional, OpenPBS or Torque.
    Pbs,
    /// Grid Engine.
    GridEngine,
}
