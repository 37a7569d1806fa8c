//! File systems and FPGAs, as a rank uses them.

use regatta_trace::{Event as TraceEvent, FileOp, Op};

use super::device_state::{DeviceAccess, DeviceClient};
use super::state::Engine;
use crate::fpga::KernelRun;
use crate::net::Path;
use crate::prediction::Activity;
use crate::units::Time;

/// The unit of striping, unless the machine gives one.
const USUAL_STRIPE_BYTES: u64 = 1 << 20;

impl Engine<'_> {
    fn client(&mut self, id: u32) -> &mut DeviceClient {
        &mut self.devices.clients[self.actors[id].at.rank as usize]
    }

    fn node_of_actor(&self, id: u32) -> u32 {
        self.costs.node_of(self.actors[id].at.rank)
    }

    fn stripe(&self) -> u64 {
        let stripe = self.machine.storage.as_ref().and_then(|storage| storage.stripe);
        stripe.map_or(USUAL_STRIPE_BYTES, |stripe| stripe.0)
    }

    /// Does a file operation. On a machine with no storage, it takes the time that it took.
    pub(super) fn file(&mut self, id: u32, op: FileOp, bytes: u64, recorded: Time) {
        if self.machine.storage.is_none() {
            return self.work(id, Activity::Storage, recorded);
        }
        match op {
            FileOp::Open | FileOp::Stat => {
                self.actors[id].device_accesses.push(DeviceAccess::Metadata)
            }
            FileOp::Close | FileOp::Sync => {
                self.actors[id].device_accesses.push(DeviceAccess::Metadata);
                self.flush_files(id);
            }
            FileOp::Read | FileOp::Write => {
                let write = op == FileOp::Write;
                let stripe = self.stripe();
                let client = self.client(id);
                let gathered =
                    if write { &mut client.gathered_writes } else { &mut client.gathered_reads };
                *gathered += bytes;
                if *gathered >= stripe {
                    let bytes = std::mem::take(gathered);
                    self.actors[id].device_accesses.push(DeviceAccess::Data { bytes, write });
                }
            }
        }
    }

    /// Sends off the reads and writes that a rank has gathered.
    pub(super) fn flush_files(&mut self, id: u32) {
        let client = self.client(id);
        let reads = std::mem::take(&mut client.gathered_reads);
        let writes = std::mem::take(&mut client.gathered_writes);
        for (bytes, write) in [(reads, false), (writes, true)] {
            if bytes > 0 {
                self.actors[id].device_accesses.push(DeviceAccess::Data { bytes, write });
            }
        }
    }

    /// Sends the compute before `event` to an FPGA if a kernel covers it, and says whether one does.
    pub(super) fn offload(&mut self, id: u32, event: &TraceEvent) -> bool {
        if self.machine.kernels.is_empty() {
            return false;
        }
        let DeviceClient { region, loaded, .. } = *self.client(id);
        let leaves = matches!(event.op, Op::Region(_) | Op::End);
        if let Op::Region(next) = event.op {
            self.client(id).region = next;
        }
        let mut kernels = self.machine.kernels.iter().zip(&self.devices.calls);
        let found = kernels
            .position(|(kernel, &call)| kernel.region == Some(region) || call == Some(event.call));
        let Some(index) = found else { return false };
        if event.compute == 0 && !leaves {
            return false;
        }
        let kernel = &self.machine.kernels[index];
        let first = kernel.region.is_none() || !loaded;
        let last = kernel.region.is_none() || leaves;
        let length = Time::from_picos(event.compute as f64 * 1000.0 / kernel.speedup);
        let work = KernelRun { kernel: index, area: kernel.area.unwrap_or(1.0), length };
        self.client(id).loaded = !last;
        self.actors[id].device_accesses.push(DeviceAccess::ChooseFabric { work, first, last });
        true
    }

    pub(super) fn access_device(&mut self, id: u32, access: DeviceAccess) {
        match access {
            DeviceAccess::Metadata => self.access_metadata(id),
            DeviceAccess::Data { bytes, write } => self.access_data(id, bytes, write),
            DeviceAccess::ChooseFabric { work, first, last } => {
                self.plan_run(id, work, first, last)
            }
            DeviceAccess::Run { fabric, work } => {
                let Some(fpga) = &self.machine.fpga else { return };
                let end = self.devices.fabrics[fabric].run(fpga, self.now, work);
                self.pass_until(id, Activity::Offload, end);
            }
            DeviceAccess::Move { path, bytes } => {
                self.move_for_device(id, path, bytes, Activity::Offload);
            }
        }
    }

    /// The next in turn of `servers` for an actor's request. With none, it is the node's own.
    fn next_server(&mut self, id: u32, servers: u32) -> u32 {
        let rank = self.actors[id].at.rank;
        let node = self.node_of_actor(id);
        let client = self.client(id);
        let server = rank.wrapping_add(client.turn).checked_rem(servers).unwrap_or(node);
        client.turn = client.turn.wrapping_add(1);
        server
    }

    fn access_metadata(&mut self, id: u32) {
        let Some(storage) = &self.machine.storage else { return };
        let servers =
            if storage.servers == 0 { 0 } else { self.devices.metadata_free.len() as u32 };
        let server = self.next_server(id, servers);
        let free = &mut self.devices.metadata_free[server as usize];
        *free = self.now.max(*free) + storage.metadata_time;
        let end = *free + storage.latency;
        self.pass_until(id, Activity::Storage, end);
    }

    /// Spreads a read or a write over the data servers.
    fn access_data(&mut self, id: u32, bytes: u64, write: bool) {
        let Some(storage) = &self.machine.storage else { return };
        let parts = bytes.div_ceil(self.stripe()).min(storage.servers.max(1).into());
        let node = self.node_of_actor(id);
        for part in 0..parts {
            let disk = self.next_server(id, storage.servers);
            let share = bytes / parts + u64::from(part < bytes % parts);
            self.move_for_device(id, Path::Disk { node, disk, write }, share, Activity::Storage);
        }
    }

    /// The fabric on which `work` would end first: one of the rank's own node, if that has any.
    fn choose_fabric(&self, node: u32, work: KernelRun) -> usize {
        let all = &self.devices.fabrics;
        let own = all.partition_point(|f| f.node < node)..all.partition_point(|f| f.node <= node);
        let candidates = if own.is_empty() { 0..all.len() } else { own };
        let fpga = self.machine.fpga.as_ref();
        let end = |index: usize| fpga.map(|fpga| all[index].clone().run(fpga, self.now, work));
        // Among equals, the one that the fewest ranks are already sending input to, and then
        // the emptiest, so that no unit is displaced while another fabric has room.
        let order = |&index: &usize| (end(index), all[index].expected, all[index].units());
        candidates.min_by_key(order).unwrap_or(0)
    }

    /// Lists the moves and the run that `work` needs.
    fn plan_run(&mut self, id: u32, work: KernelRun, first: bool, last: bool) {
        let kernel = &self.machine.kernels[work.kernel];
        let holder = self.client(id).fabric;
        let host = self.node_of_actor(id);
        let fabric = match holder {
            Some(fabric) if !first => fabric,
            _ => self.choose_fabric(host, work),
        };
        self.devices.fabrics[fabric].expected += 1;
        let node = self.devices.fabrics[fabric].node;
        let between = |from, to, within_node| {
            if from == to { within_node } else { Path::Network { from, to, port: 0 } }
        };
        let returns = last && !kernel.keep;
        self.client(id).fabric = (!returns).then_some(fabric);
        let accesses = &mut self.actors[id].device_accesses;
        if returns {
            let path = between(node, host, Path::Bus { node, to_fpga: false });
            accesses.push(DeviceAccess::Move { path, bytes: kernel.output.0 });
        }
        accesses.push(DeviceAccess::Run { fabric, work });
        if first && holder != Some(fabric) {
            let path = match holder {
                Some(other) => {
                    between(self.devices.fabrics[other].node, node, Path::BetweenFpgas { node })
                }
                None => between(host, node, Path::Bus { node, to_fpga: true }),
            };
            accesses.push(DeviceAccess::Move { path, bytes: kernel.input.0 });
        }
    }
}
