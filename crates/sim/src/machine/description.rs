//! The top level of a machine file.

use serde::Deserialize;

use super::cache::Cache;
use super::devices::{Fpga, Kernel, Storage};
use super::mpi::Mpi;
use super::network::Network;
use super::node::{Memory, Node, Noise};
use super::spelling;

/// Everything that a replay needs to know besides the trace.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Machine {
    /// The version of the file's format.
    pub format: Option<u32>,
    /// What predictions call the machine.
    pub name: String,
    /// One line about the machine.
    pub description: String,
    /// Where the numbers come from.
    pub source: String,
    /// The kinds of node, in the order in which they are numbered and filled.
    #[serde(rename = "node", deserialize_with = "spelling::one_or_many")]
    pub nodes: Vec<Node>,
    /// What messages within a node cost.
    pub memory: Memory,
    /// What messages between nodes cost. Without it, the machine is one node.
    pub network: Option<Network>,
    /// How the MPI library behaves.
    pub mpi: Mpi,
    /// How the operating system interrupts ranks, if it does.
    pub noise: Option<Noise>,
    /// How the job is laid on the nodes.
    pub job: JobLayout,
    /// The file system. Without it, a file call takes its recorded time.
    pub storage: Option<Storage>,
    /// The FPGA fabrics of the nodes that have any.
    pub fpga: Option<Fpga>,
    /// The parts of the program that run on the FPGAs.
    #[serde(rename = "kernel", deserialize_with = "spelling::one_or_many")]
    pub kernels: Vec<Kernel>,
    /// A core's caches, for `regatta cache`.
    pub cache: Cache,
    /// What was measured to get these numbers, if anything was.
    pub calibration: Option<Calibration>,
}

impl Machine {
    /// How many ranks a job puts on a node of this kind.
    pub fn slots(&self, node: &Node) -> u32 {
        node.cores.min(self.job.ranks_per_node.unwrap_or(u32::MAX))
    }
}

/// The order in which ranks are assigned to nodes.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum Placement {
    /// Each node is filled before the next.
    #[default]
    Block,
    /// One rank goes to each node in turn.
    Cyclic,
    /// The ranks are shuffled, with a fixed seed.
    Random,
}

/// How the job is laid on the machine.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct JobLayout {
    /// How ranks are dealt to nodes.
    #[serde(deserialize_with = "spelling::any_case")]
    pub placement: Placement,
    /// The most ranks on one node, if that is fewer than its cores.
    pub ranks_per_node: Option<u32>,
    /// How many copies of the recorded job run side by side.
    pub copies: Option<u32>,
}

/// How much of a machine was measured, which decides how far its predictions can be trusted.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Calibration {
    /// The most nodes that any measurement used.
    pub nodes: u32,
    /// The median error that was left on measured collectives, as a share, if there were any.
    pub error: Option<f64>,
    /// Whether other work disturbed the measurement.
    pub disturbed: bool,
}
