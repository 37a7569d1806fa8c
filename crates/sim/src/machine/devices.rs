//! A machine's file system and FPGAs.

use serde::Deserialize;

use crate::units::{Bytes, Rate, Time};

/// The bytes a second that one Lustre client of Cirrus wrote to a shared file. `docs/machines.md`
/// gives the source.
const LEAST_CLIENT_BANDWIDTH: f64 = 700e6;

/// A file system.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Storage {
    /// The rate of each data server or disk.
    pub bandwidth: Rate,
    /// What one node can read from and write to the data servers, in all.
    pub client_bandwidth: Option<Rate>,
    /// The round trip of one request.
    pub latency: Time,
    /// How long a metadata server is busy with one open, close or stat.
    #[serde(default)]
    pub metadata_time: Time,
    /// The number of data servers. With none, each node has a disk of its own.
    #[serde(default)]
    pub servers: u32,
    /// The number of metadata servers.
    pub metadata_servers: Option<u32>,
    /// The unit of striping. Smaller reads and writes are gathered up to it.
    pub stripe: Option<Bytes>,
    /// The price of the whole file system.
    #[serde(default)]
    pub price: f64,
}

impl Storage {
    /// What one node can read and write. Unless the file says, it keeps at least one server busy.
    pub fn client_bandwidth(&self) -> Rate {
        self.client_bandwidth.unwrap_or(Rate(self.bandwidth.0.max(LEAST_CLIENT_BANDWIDTH)))
    }
}

/// The machine's FPGA fabrics, which are all alike.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fpga {
    /// The rate of the host bus, in each direction.
    pub bandwidth: Rate,
    /// The latency of the host bus.
    pub latency: Time,
    /// The time to configure a whole fabric. A unit takes its share by area.
    pub configure: Time,
    /// How long a fabric's manager is busy with each request.
    #[serde(default)]
    pub manager: Time,
    /// The rate of the link between the fabrics of one node.
    pub link_bandwidth: Option<Rate>,
}

/// A part of the program that runs on an FPGA.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Kernel {
    /// Covers the compute between `MPI_Pcontrol(region)` and the next `MPI_Pcontrol`.
    pub region: Option<u32>,
    /// Covers the compute that leads up to each call of this name.
    pub before: Option<String>,
    /// How many times faster the unit is than the core that the trace was recorded on.
    pub speedup: f64,
    /// The share of a fabric that one unit takes.
    pub area: Option<f64>,
    /// The data that goes to the fabric for each run.
    #[serde(default)]
    pub input: Bytes,
    /// The data that comes back from each run.
    #[serde(default)]
    pub output: Bytes,
    /// Whether the output stays on the fabric, to be the next kernel's input.
    #[serde(default)]
    pub keep: bool,
}
