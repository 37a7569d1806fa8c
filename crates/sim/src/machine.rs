//! A simulated machine, as its TOML file describes it. `docs/machines.md` explains each key.

mod built_in;
mod check;
mod file;
mod platform;

use serde::Deserialize;

pub use built_in::BUILT_IN;
pub use file::{Error, MachineFile};

use crate::units::{Bytes, Flops, Rate, Time};

/// Everything that a replay needs to know besides the trace.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Machine {
    pub format: Option<u32>,
    pub name: String,
    pub description: String,
    /// Where the numbers come from.
    pub source: String,
    /// The kinds of node, in the order in which they are numbered and filled.
    #[serde(rename = "node", deserialize_with = "file::one_or_many")]
    pub nodes: Vec<Node>,
    pub memory: Memory,
    pub network: Option<Network>,
    pub mpi: Mpi,
    pub job: Job,
    pub storage: Option<Storage>,
    pub fpga: Option<Fpga>,
    #[serde(rename = "kernel", deserialize_with = "file::one_or_many")]
    pub kernels: Vec<Kernel>,
    pub cache: Cache,
}

/// One kind of node.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Node {
    /// How many there are. The last kind may leave this open.
    pub count: Option<u32>,
    pub cores: u32,
    /// How many times faster a core is than the one that the trace was recorded on.
    pub speed: f64,
    /// A core's speed, for traces that count flops.
    pub flops: Flops,
    /// The number of FPGA fabrics.
    pub fpgas: u32,
    pub price: f64,
}

impl Default for Node {
    fn default() -> Self {
        Self { count: None, cores: 1, speed: 1.0, flops: Flops(1e9), fpgas: 0, price: 0.0 }
    }
}

/// Messages within a node.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Memory {
    pub latency: Time,
    /// How fast one rank can take data in.
    pub bandwidth: Rate,
    /// How fast all of a node's ranks can, together.
    pub total_bandwidth: Option<Rate>,
    pub overhead: Time,
    pub eager_limit: Bytes,
    /// How fast a rank combines the data of a reduction.
    pub reduce: Option<Rate>,
}

impl Default for Memory {
    fn default() -> Self {
        let (latency, overhead, eager_limit) = (Time(300_000), Time::ZERO, Bytes(4096));
        Self {
            latency,
            bandwidth: Rate(6e9),
            total_bandwidth: None,
            overhead,
            eager_limit,
            reduce: None,
        }
    }
}

/// How switches are joined.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub enum Topology {
    #[default]
    Switch,
    FatTree,
    Torus,
    Dragonfly,
}

/// What the links carry.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Infiniband,
    Sci,
    Rapidio,
    Tcp,
}

/// Messages between nodes.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Network {
    /// The data rate of a node's link in each direction, headers included.
    pub bandwidth: Rate,
    /// From node to node through one switch.
    pub latency: Time,
    #[serde(default, deserialize_with = "file::any_case")]
    pub topology: Topology,
    #[serde(default)]
    pub shape: Vec<u32>,
    #[serde(default)]
    pub uplinks: Vec<u32>,
    /// What each link between switches adds.
    #[serde(default)]
    pub hop_latency: Time,
    pub trunk_bandwidth: Option<Rate>,
    /// What a single switch can carry in all.
    pub backplane: Option<Rate>,
    /// What a node can send and receive in all.
    pub duplex: Option<Rate>,
    /// The number of links that each node has.
    pub ports: Option<u32>,
    /// What an idle link lets through at once, as a token bucket does.
    #[serde(default)]
    pub burst: Bytes,
    /// The processor time that a message takes at each end.
    #[serde(default)]
    pub overhead: Time,
    /// How fast the sender's processor handles a message's bytes, if it has to.
    pub copy: Option<Rate>,
    /// How many of a message's bytes `overhead` already covers.
    #[serde(default)]
    pub copy_threshold: Bytes,
    pub eager_limit: Option<Bytes>,
    /// How much of a message may still be unsent when its send returns.
    #[serde(default)]
    pub send_buffer: Bytes,
    /// The price of each node's share of the network.
    #[serde(default)]
    pub price: f64,
    #[serde(default, deserialize_with = "file::some_in_any_case")]
    pub protocol: Option<Protocol>,
    pub mtu: Option<Bytes>,
    pub header: Option<Bytes>,
    /// The weight of each virtual lane.
    #[serde(default)]
    pub lanes: Vec<u32>,
    /// The room at each port of a switch, for each lane.
    pub buffer: Option<Bytes>,
    /// How much a connection may have unacknowledged: messages for InfiniBand, otherwise packets.
    pub window: Option<u32>,
    /// The share of TCP segments that are lost at random.
    #[serde(default)]
    pub loss: f64,
}

impl Network {
    /// The most data in a packet, and the bytes that the protocol adds to each.
    pub fn framing(&self) -> (u64, u64) {
        let (mtu, header) = match self.protocol {
            None => (u64::MAX, 0),
            Some(Protocol::Infiniband) => (4096, 26),
            Some(Protocol::Sci) => (256, 16),
            Some(Protocol::Rapidio) => (256, 20),
            Some(Protocol::Tcp) => (1448, 90),
        };
        (self.mtu.map_or(mtu, |mtu| mtu.0), self.header.map_or(header, |header| header.0))
    }

    /// The bytes that a message puts on a link.
    pub fn wire_bytes(&self, bytes: u64) -> u64 {
        let (mtu, header) = self.framing();
        bytes.saturating_add(bytes.div_ceil(mtu).max(1).saturating_mul(header))
    }

    /// The largest message that is sent without asking the receiver first.
    pub fn eager_limit(&self) -> u64 {
        self.eager_limit.map_or(65536, |limit| limit.0)
    }
}

/// Whose choice of collective algorithms to follow.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum Library {
    Openmpi,
    Mpich,
    /// SimGrid's, which also starts every transfer when both ends are ready, with no handshake.
    Simgrid,
}

/// When the library answers a peer that asks to send.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum Progress {
    #[default]
    Calls,
    Background,
}

/// The MPI library.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Mpi {
    /// If left out, the one that the trace was recorded with.
    #[serde(default, deserialize_with = "file::some_in_any_case")]
    pub library: Option<Library>,
    #[serde(deserialize_with = "file::any_case")]
    pub progress: Progress,
}

/// How ranks are dealt to nodes.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum Placement {
    #[default]
    Block,
    Cyclic,
    Random,
}

/// How the job is laid on the machine.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Job {
    #[serde(deserialize_with = "file::any_case")]
    pub placement: Placement,
    pub ranks_per_node: Option<u32>,
    /// How many copies of the recorded job run side by side.
    pub copies: Option<u32>,
}

/// A file system.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Storage {
    /// The rate of each data server or disk.
    pub bandwidth: Rate,
    /// The round trip of one request.
    pub latency: Time,
    /// How long a metadata server is busy with one open, close or stat.
    #[serde(default)]
    pub metadata_time: Time,
    /// The number of data servers. With none, each node has a disk of its own.
    #[serde(default)]
    pub servers: u32,
    pub metadata_servers: Option<u32>,
    /// The unit of striping. Smaller reads and writes are gathered up to it.
    pub stripe: Option<Bytes>,
    #[serde(default)]
    pub price: f64,
}

/// The machine's FPGA fabrics, which are all alike.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fpga {
    /// The host bus, in each direction.
    pub bandwidth: Rate,
    pub latency: Time,
    /// The time to configure a whole fabric. A unit takes its share by area.
    pub configure: Time,
    /// How long a fabric's manager is busy with each request.
    #[serde(default)]
    pub manager: Time,
    /// The link between the fabrics of one node.
    pub link_bandwidth: Option<Rate>,
}

/// A part of the program that runs on an FPGA.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Kernel {
    /// The compute between `MPI_Pcontrol(region)` and the next `MPI_Pcontrol`.
    pub region: Option<u32>,
    /// The compute that leads up to each call of this name.
    pub before: Option<String>,
    /// How many times faster the unit is than the core that the trace was recorded on.
    pub speedup: f64,
    /// The share of a fabric that one unit takes.
    pub area: Option<f64>,
    #[serde(default)]
    pub input: Bytes,
    #[serde(default)]
    pub output: Bytes,
    /// Whether the output stays on the fabric, to be the next kernel's input.
    #[serde(default)]
    pub keep: bool,
}

/// A core's caches. Only `regatta cache` uses them.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cache {
    pub line: Bytes,
    pub l1: CacheLevel,
    pub l2: CacheLevel,
    pub l3: CacheLevel,
    /// The latency of an access that misses every level, and of one that goes round them.
    pub memory_cycles: u32,
    pub uncached_cycles: u32,
    /// How many misses can be under way at once.
    pub overlap: u32,
    /// How many instructions can issue past an unfinished load.
    pub window: u32,
}

/// One level of cache. A size of 0 leaves the second or third out.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CacheLevel {
    pub size: Option<Bytes>,
    pub ways: Option<u32>,
    pub cycles: Option<u32>,
}

impl Default for Cache {
    fn default() -> Self {
        let [l1, l2, l3] = [CacheLevel::default(); 3];
        Self {
            line: Bytes(64),
            l1,
            l2,
            l3,
            memory_cycles: 250,
            uncached_cycles: 200,
            overlap: 10,
            window: 128,
        }
    }
}

impl Cache {
    /// The bytes, ways and latency of each level that there is.
    pub fn levels(&self) -> impl Iterator<Item = (u64, u32, u32)> {
        let defaults = [(32 << 10, 8, 4), (1 << 20, 16, 14), (8 << 20, 16, 50)];
        let filled = |(level, (size, ways, cycles)): (CacheLevel, _)| {
            (
                level.size.map_or(size, |size| size.0),
                level.ways.unwrap_or(ways),
                level.cycles.unwrap_or(cycles),
            )
        };
        [self.l1, self.l2, self.l3]
            .into_iter()
            .zip(defaults)
            .map(filled)
            .filter(|level| level.0 > 0)
    }
}
