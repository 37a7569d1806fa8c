//! What file systems and FPGAs remember during a replay.

use regatta_trace::{Op, Trace};

use crate::error::Unfit;
use crate::fpga::{FpgaFabric, KernelRun};
use crate::machine::{Kernel, Machine};
use crate::net::Path;
use crate::placement::Layout;
use crate::units::Time;

/// One thing that an actor has to do at a device.
#[derive(Clone, Copy)]
pub(super) enum DeviceAccess {
    /// Opens, closes or looks up a file.
    Metadata,
    /// Reads or writes a file.
    Data { bytes: u64, write: bool },
    /// Picks a fabric for a run. The kernel's `first` run brings the input, and its `last` one
    /// takes the output back.
    ChooseFabric { work: KernelRun, first: bool, last: bool },
    /// Runs a kernel on the fabric with this index.
    Run { fabric: usize, work: KernelRun },
    /// Moves a kernel's input or output.
    Move { path: Path, bytes: u64 },
}

/// What the devices remember of one rank.
#[derive(Clone, Default)]
pub(super) struct DeviceClient {
    /// The bytes read that have not made a whole request yet.
    pub(super) gathered_reads: u64,
    /// The bytes written that have not made a whole request yet.
    pub(super) gathered_writes: u64,
    /// Counts requests, to spread them over the servers.
    pub(super) turn: u32,
    /// The marked region that the rank is in.
    pub(super) region: u32,
    /// Whether that region's kernel has its input.
    pub(super) loaded: bool,
    /// The fabric that holds the rank's data.
    pub(super) fabric: Option<usize>,
}

/// A machine's metadata servers and FPGAs, and their clients.
pub(super) struct Devices {
    /// One for each rank.
    pub(super) clients: Vec<DeviceClient>,
    /// When each metadata server is free.
    pub(super) metadata_free: Vec<Time>,
    /// Every fabric, in order of node.
    pub(super) fabrics: Vec<FpgaFabric>,
    /// For each kernel that leads up to a call, that call's number.
    pub(super) calls: Vec<Option<u32>>,
}

impl Devices {
    pub(super) fn new(
        trace: &Trace,
        machine: &Machine,
        layout: &Layout<'_>,
    ) -> Result<Self, Unfit> {
        let mut fabrics = Vec::new();
        for (node, kind) in (0..).zip(&layout.nodes) {
            fabrics.extend((0..kind.fpgas).map(|_| FpgaFabric::on(node)));
        }
        if fabrics.is_empty() && !machine.kernels.is_empty() {
            return Err(Unfit::NoFpga);
        }
        let calls = machine.kernels.iter().map(|kernel| call_after(kernel, trace));
        let servers = machine.storage.as_ref().map_or(0, |storage| match storage.servers {
            0 => layout.nodes.len(),
            _ => storage.metadata_servers.unwrap_or(1) as usize,
        });
        Ok(Self {
            clients: vec![DeviceClient::default(); trace.programs.len()],
            metadata_free: vec![Time::ZERO; servers],
            fabrics,
            calls: calls.collect::<Result<_, _>>()?,
        })
    }
}

/// The number of the call that `kernel` leads up to, if it names one. The trace must have the call
/// or the region that the kernel names.
fn call_after(kernel: &Kernel, trace: &Trace) -> Result<Option<u32>, Unfit> {
    if let Some(name) = &kernel.before {
        return match trace.names.iter().position(|call| call.eq_ignore_ascii_case(name)) {
            Some(call @ 1..) => Ok(Some(call as u32)),
            _ => Err(Unfit::NoSuchCall(name.clone())),
        };
    }
    let mut events = trace.programs.iter().flat_map(|program| program.events());
    match kernel.region {
        Some(region) if !events.any(|event| event.op == Op::Region(region)) => {
            Err(Unfit::NoSuchRegion(region))
        }
        _ => Ok(None),
    }
}
