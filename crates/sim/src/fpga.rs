//! FPGA fabrics: a manager that takes requests in turn, and units that come and go by area.

use crate::machine::Fpga;
use crate::units::Time;

/// A kernel that has been configured onto a fabric.
#[derive(Clone, Copy)]
struct LoadedKernel {
    /// Its position among the machine's kernels.
    kernel: usize,
    /// The share of the fabric that it takes, from 0 to 1.
    area: f64,
    /// When it has done all the runs that it was given.
    free: Time,
}

/// One FPGA's configurable area, with the kernels on it. Requests must reach it in order of time.
#[derive(Clone, Default)]
pub(crate) struct FpgaFabric {
    pub(crate) node: u32,
    /// How many ranks have chosen it and are still sending their input.
    pub(crate) expected: u32,
    units: Vec<LoadedKernel>,
    /// When the fabric's manager, which takes one request at a time, is next free.
    manager_free: Time,
    /// When the configuration port, which loads one unit at a time, is next free.
    port_free: Time,
}

/// A run of a kernel that a rank asks for.
#[derive(Clone, Copy)]
pub(crate) struct KernelRun {
    /// The kernel's position among the machine's.
    pub(crate) kernel: usize,
    /// The share of a fabric that the kernel takes, from 0 to 1.
    pub(crate) area: f64,
    pub(crate) length: Time,
}

impl FpgaFabric {
    pub(crate) fn on(node: u32) -> Self {
        Self { node, ..Self::default() }
    }

    /// How many units are configured.
    pub(crate) fn units(&self) -> usize {
        self.units.len()
    }

    /// Runs `work` as early as can be, on a unit that is there or on a new one. Returns its end.
    pub(crate) fn run(&mut self, fpga: &Fpga, now: Time, work: KernelRun) -> Time {
        self.expected = self.expected.saturating_sub(1);
        self.manager_free = self.manager_free.max(now) + fpga.manager;
        let now = self.manager_free;
        self.units.sort_by_key(|unit| unit.free);
        // A new unit displaces those that are free soonest, until it fits.
        let mut used: f64 = self.units.iter().map(|unit| unit.area).sum();
        let mut displaced = 0;
        let mut cleared = now;
        for unit in &self.units {
            if used + work.area <= 1.0 + 1e-9 {
                break;
            }
            used -= unit.area;
            displaced += 1;
            cleared = cleared.max(unit.free);
        }
        let configured = cleared.max(self.port_free) + fpga.configure.scaled(work.area);
        let present = self.units.iter_mut().find(|unit| unit.kernel == work.kernel);
        if let Some(unit) = present.filter(|unit| unit.free.max(now) <= configured) {
            unit.free = unit.free.max(now) + work.length;
            return unit.free;
        }
        self.port_free = configured;
        let unit =
            LoadedKernel { kernel: work.kernel, area: work.area, free: configured + work.length };
        self.units.splice(..displaced, [unit]);
        unit.free
    }
}
