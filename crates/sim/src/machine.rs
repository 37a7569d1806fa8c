//! A simulated machine, as its TOML file describes it. `docs/machines.md` explains each key.

mod built_in;
mod cache;
mod check;
mod curve;
mod description;
mod devices;
mod file;
mod mpi;
mod network;
mod node;
mod platform;
mod spelling;

pub use built_in::BUILT_IN;
pub use cache::{Cache, CacheLevel, LevelShape};
pub use curve::Curve;
pub use description::{Calibration, JobLayout, Machine, Placement};
pub use devices::{Fpga, Kernel, Storage};
pub use file::{Error, MachineFile, Setting, SettingError};
pub use mpi::{Algorithm, AlgorithmRule, AlgorithmRules, Library, Mpi, Progress};
pub use network::{Framing, Network, Protocol, Topology};
pub use node::{Memory, Node, Noise};
