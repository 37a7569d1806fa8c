//! File systems and FPGAs, as a rank uses them.

use regatta_trace::{Event as TraceEvent, FileOp, Op, Trace};

use super::Engine;
use crate::fpga::{Fabric, Work};
use crate::net::Path;
use crate::placement::Layout;
use crate::{Activity, Machine, Time};

/// One visit to a device.
#[derive(Clone, Copy)]
pub(super) enum Errand {
    Metadata,
    Data {
        bytes: u64,
        write: bool,
    },
    /// Picks a fabric, and brings the input there if this is the start of the kernel.
    Load {
        work: Work,
        first: bool,
        last: bool,
    },
    Run {
        fabric: usize,
        work: Work,
    },
    Convey {
        path: Path,
        bytes: u64,
    },
}

/// What the devices remember of one rank.
#[derive(Clone, Default)]
struct Client {
    /// The bytes read and written that have not made a whole request yet.
    gathered: [u64; 2],
    /// Counts requests, to spread them over the servers.
    turn: u32,
    /// The marked region that the rank is in, and whether its kernel has its input.
    region: u32,
    loaded: bool,
    /// The fabric that holds the rank's data.
    fabric: Option<usize>,
}

pub(super) struct Devices {
    clients: Vec<Client>,
    /// When each metadata server is free.
    metadata_free: Vec<Time>,
    /// In order of node.
    fabrics: Vec<Fabric>,
    /// For each kernel that leads up to a call, that call's number.
    calls: Vec<Option<u32>>,
}

impl Devices {
    pub(super) fn new(
        trace: &Trace,
        machine: &Machine,
        layout: &Layout<'_>,
    ) -> Result<Self, String> {
        let nodes = (0..).zip(&layout.nodes);
        let fabrics: Vec<_> =
            nodes.flat_map(|(node, kind)| (0..kind.fpgas).map(move |_| Fabric::on(node))).collect();
        let mut calls = Vec::new();
        for kernel in &machine.kernels {
            let named =
                |name: &String| trace.names.iter().position(|call| call.eq_ignore_ascii_case(name));
            let call = kernel.before.as_ref().and_then(named).filter(|&call| call > 0);
            let marks = |region| {
                trace.programs.iter().any(|p| p.events().any(|e| e.op == Op::Region(region)))
            };
            match (&kernel.before, kernel.region) {
                _ if fabrics.is_empty() => {
                    return Err("there is a kernel, but `node.fpgas` is 0".into());
                }
                (Some(name), _) if call.is_none() => {
                    return Err(format!("`kernel.before`: the trace has no call `{name}`"));
                }
                (_, Some(region)) if !marks(region) => {
                    return Err(format!(
                        "`kernel.region`: the program never calls MPI_Pcontrol({region})"
                    ));
                }
                _ => calls.push(call.map(|call| call as u32)),
            }
        }
        let servers = machine.storage.as_ref().map_or(0, |storage| match storage.servers {
            0 => layout.nodes.len(),
            _ => storage.metadata_servers.unwrap_or(1) as usize,
        });
        let clients = vec![Client::default(); trace.programs.len()];
        Ok(Self { clients, metadata_free: vec![Time::ZERO; servers], fabrics, calls })
    }
}

impl Engine<'_> {
    fn client(&mut self, id: u32) -> &mut Client {
        &mut self.devices.clients[self.strands[id].at.rank as usize]
    }

    fn stripe(&self) -> u64 {
        self.machine
            .storage
            .as_ref()
            .and_then(|storage| storage.stripe)
            .map_or(1 << 20, |stripe| stripe.0)
    }

    /// Does a file operation. On a machine with no storage, it takes the time that it took.
    pub(super) fn file(&mut self, id: u32, op: FileOp, bytes: u64, recorded: Time) {
        if self.machine.storage.is_none() {
            return self.work(id, Activity::Storage, recorded);
        }
        match op {
            FileOp::Open | FileOp::Stat => self.strands[id].errands.push(Errand::Metadata),
            FileOp::Close | FileOp::Sync => {
                self.strands[id].errands.push(Errand::Metadata);
                self.flush_files(id);
            }
            FileOp::Read | FileOp::Write => {
                let (write, stripe) = (op == FileOp::Write, self.stripe());
                let gathered = &mut self.client(id).gathered[usize::from(write)];
                *gathered += bytes;
                if *gathered >= stripe {
                    let bytes = std::mem::take(gathered);
                    self.strands[id].errands.push(Errand::Data { bytes, write });
                }
            }
        }
    }

    /// Sends off the reads and writes that a rank has gathered.
    pub(super) fn flush_files(&mut self, id: u32) {
        let gathered = std::mem::take(&mut self.client(id).gathered).into_iter().zip([false, true]);
        let errands =
            gathered.filter(|part| part.0 > 0).map(|(bytes, write)| Errand::Data { bytes, write });
        self.strands[id].errands.extend(errands);
    }

    /// Sends the compute before `event` to an FPGA, if a kernel covers it.
    pub(super) fn offload(&mut self, id: u32, event: &TraceEvent) -> bool {
        if self.machine.kernels.is_empty() {
            return false;
        }
        let Client { region, loaded, .. } = *self.client(id);
        let leaves = matches!(event.op, Op::Region(_) | Op::End);
        if let Op::Region(next) = event.op {
            self.client(id).region = next;
        }
        let mut kernels = self.machine.kernels.iter().zip(&self.devices.calls);
        let found = kernels
            .position(|(kernel, &call)| kernel.region == Some(region) || call == Some(event.call));
        let Some(index) = found.filter(|_| event.compute > 0 || leaves) else { return false };
        let kernel = &self.machine.kernels[index];
        let (first, last) = if kernel.region.is_some() { (!loaded, leaves) } else { (true, true) };
        let length = Time::from_picos(event.compute as f64 * 1000.0 / kernel.speedup);
        let work = Work { kernel: index, area: kernel.area.unwrap_or(1.0), length };
        self.client(id).loaded = !last;
        self.strands[id].errands.push(Errand::Load { work, first, last });
        true
    }

    pub(super) fn run_errand(&mut self, id: u32, errand: Errand) {
        match errand {
            Errand::Metadata => self.metadata(id),
            Errand::Data { bytes, write } => self.data(id, bytes, write),
            Errand::Load { work, first, last } => self.load(id, work, first, last),
            Errand::Run { fabric, work } => {
                let Some(fpga) = &self.machine.fpga else { return };
                let end = self.devices.fabrics[fabric].run(fpga, self.now, work);
                self.pass_until(id, Activity::Offload, end);
            }
            Errand::Convey { path, bytes } => {
                let request = self.convey(id, path, bytes, Activity::Offload);
                self.keep(id, 0, request);
            }
        }
    }

    /// The node of a strand, and the server that its next request goes to first.
    fn next_server(&mut self, id: u32, servers: u32, steps: u32) -> (u32, u32) {
        let rank = self.strands[id].at.rank;
        let (node, client) = (self.ranks[rank as usize].node, self.client(id));
        let server = rank.wrapping_add(client.turn).checked_rem(servers).unwrap_or(node);
        client.turn = client.turn.wrapping_add(steps);
        (node, server)
    }

    fn metadata(&mut self, id: u32) {
        let Some(storage) = &self.machine.storage else { return };
        let servers =
            if storage.servers == 0 { 0 } else { self.devices.metadata_free.len() as u32 };
        let (_, server) = self.next_server(id, servers, 1);
        let free = &mut self.devices.metadata_free[server as usize];
        *free = self.now.max(*free) + storage.metadata_time;
        let end = *free + storage.latency;
        self.pass_until(id, Activity::Storage, end);
    }

    fn data(&mut self, id: u32, bytes: u64, write: bool) {
        let Some(storage) = &self.machine.storage else { return };
        let parts = bytes.div_ceil(self.stripe()).min(storage.servers.max(1).into());
        let (node, first) = self.next_server(id, storage.servers, parts as u32);
        for part in 0..parts {
            let disk = (first + part as u32).checked_rem(storage.servers).unwrap_or(node);
            let share = bytes / parts + u64::from(part < bytes % parts);
            let request =
                self.convey(id, Path::Disk { node, disk, write }, share, Activity::Storage);
            self.keep(id, 0, request);
        }
    }

    /// The fabric on which `work` would end first: one of the rank's own node, if that has any.
    fn choose_fabric(&self, node: u32, work: Work) -> usize {
        let (all, fpga) = (&self.devices.fabrics, self.machine.fpga.as_ref());
        let own = all.partition_point(|f| f.node < node)..all.partition_point(|f| f.node <= node);
        let candidates = if own.is_empty() { 0..all.len() } else { own };
        let end = |index: usize| fpga.map(|fpga| all[index].clone().run(fpga, self.now, work));
        // Among equals, the one that the fewest ranks are already sending input to, and then
        // the emptiest, so that no unit is displaced while another fabric has room.
        let order = |&index: &usize| (end(index), all[index].expected, all[index].units());
        candidates.min_by_key(order).unwrap_or(0)
    }

    fn load(&mut self, id: u32, work: Work, first: bool, last: bool) {
        let (kernel, holder) = (&self.machine.kernels[work.kernel], self.client(id).fabric);
        let host = self.ranks[self.strands[id].at.rank as usize].node;
        let fabric = holder.filter(|_| !first).unwrap_or_else(|| self.choose_fabric(host, work));
        self.devices.fabrics[fabric].expected += 1;
        let node = self.devices.fabrics[fabric].node;
        let across = |from, to| (from != to).then_some(Path::Network { from, to, port: 0 });
        let input = match holder {
            _ if !first || holder == Some(fabric) => None,
            Some(other) => {
                across(self.devices.fabrics[other].node, node).or(Some(Path::Fabrics { node }))
            }
            None => across(host, node).or(Some(Path::Bus { node, to_fabric: true })),
        };
        let returns = last && !kernel.keep;
        let output =
            across(node, host).or(Some(Path::Bus { node, to_fabric: false })).filter(|_| returns);
        self.client(id).fabric = (!returns).then_some(fabric);
        let errands = &mut self.strands[id].errands;
        errands.extend(output.map(|path| Errand::Convey { path, bytes: kernel.output.0 }));
        errands.push(Errand::Run { fabric, work });
        errands.extend(input.map(|path| Errand::Convey { path, bytes: kernel.input.0 }));
    }
}
