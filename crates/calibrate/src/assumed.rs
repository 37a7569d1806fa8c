//! The values of the keys that nobody measured.
//!
//! Each is a round number that suits the published collectives of five clusters.
//! `docs/benchmarks.md` names them, and shows the error on each when the other four choose.

use regatta_sim::units::Rate;

use crate::draft::{Draft, Value};

/// The reason that notes give for these values.
pub(crate) const TYPICAL: &str = "typical of published clusters";

/// The processor time of a message between nodes, at each end.
pub(crate) const NETWORK_OVERHEAD: f64 = 0.3e-6;
/// The time of an empty message between nodes.
pub(crate) const NETWORK_PING_PONG: f64 = 1.5e-6;
/// The messages a second that an adapter carries when every core sends to many peers.
pub(crate) const MESSAGE_RATE: f64 = 36e6;
/// The share of its links' rate that a node reaches when it sends and receives at once.
pub(crate) const DUPLEX_SHARE: f64 = 0.87;
/// The largest message that libraries send between nodes without asking.
pub(crate) const EAGER_LIMIT: f64 = 16384.0;
/// By size, the seconds that a message between nodes spends in copies and in its adapter, besides
/// its latency and its time on the wire.
pub(crate) const ADAPTER_DELAYS: [(u64, f64); 6] =
    [(0, 0.0), (128, 0.15e-6), (256, 0.7e-6), (2048, 1.3e-6), (16384, 4e-6), (4 << 20, 16e-6)];
/// Seconds by bytes for a message within a node, with the node idle.
pub(crate) const PING_PONG_WITHIN_NODE: [(u64, f64); 6] = [
    (0, 0.3e-6),
    (256, 0.44e-6),
    (2048, 0.7e-6),
    (32768, 5e-6),
    (512 << 10, 60e-6),
    (4 << 20, 500e-6),
];
/// How many times longer such a message takes when every core of the node sends one.
pub(crate) const FULL_NODE_SLOWDOWN: f64 = 2.2;
/// What each core of a full node can take in from buffers that are in no cache, in bytes a second.
pub(crate) const MEMORY_RATE_PER_CORE: f64 = 1.3e9;
/// The bytes of cache for each core.
pub(crate) const CACHE_PER_CORE: f64 = 2e6;

/// The nodes of a job that share a switch, where the topology is not known.
pub(crate) const NODES_PER_SWITCH: u32 = 8;
/// The share of the rate between switches that is lost to routes that collide.
const CONGESTION: f64 = 0.4;

/// Fills in what collectives cost besides their messages.
pub(crate) fn processor(draft: &mut Draft) {
    draft.assume("memory.reduce", Value::Rate(3e9), TYPICAL);
    draft.assume("memory.copy", Value::Rate(5e9), TYPICAL);
    draft.assume("mpi.block_time", Value::Seconds(15e-9), TYPICAL);
    let tick = "Linux's usual timer tick";
    draft.assume("noise.period", Value::Seconds(4e-3), tick);
    draft.assume("noise.length", Value::Seconds(3e-6), tick);
}

/// Fills in how switches are joined, for a network whose links each carry `bandwidth`.
pub(crate) fn switches(draft: &mut Draft, bandwidth: f64) {
    if !draft.is_given("network.topology") && !draft.is_given("network.shape") {
        tree(draft, NODES_PER_SWITCH);
    }
    let ports: u32 = draft.given("network.ports").unwrap_or(1);
    if ports > 1 && draft.given::<Rate>("network.trunk_bandwidth").is_none() {
        let trunk = Value::LinkRate(bandwidth * f64::from(ports));
        draft.assume(
            "network.trunk_bandwidth",
            trunk,
            "switches keep up with all of a node's ports",
        );
    }
    draft.assume("network.hop_latency", Value::Seconds(130e-9), "that of one InfiniBand switch");
    draft.assume("network.congestion", Value::Number(CONGESTION), TYPICAL);
}

/// Takes the network to be a fat tree with `nodes_per_switch` of the job's nodes on each switch.
pub(crate) fn tree(draft: &mut Draft, nodes_per_switch: u32) {
    let reason = "benchmarks do not show how the switches are joined";
    draft.assume("network.topology", Value::text("fat-tree"), reason);
    let shape = Value::Toml(format!("[{nodes_per_switch}, 1000000]"));
    draft.assume("network.shape", shape, "a job has a few nodes on each switch");
}
