//! Turning the kernel's running totals into named changes.

use std::cell::LazyCell;
use std::collections::HashMap;

use libbpf_rs::Object;
use regatta_record::io::{Activity, Counters, Counts, File, FileCounts, Op, SIZE_BOUNDS};

use crate::change::{Change, MountId, MountName};
use crate::error::Error;
use crate::layout::{
    self, BY_DEVICE, FileKey, FileValue, MountKey, MountValue, Owner, PathKey, ProgramKey,
    ProgramValue, Request, RequestKey, SLICE_SHIFT, SliceKey,
};
use crate::mount_table::MountTable;
use crate::table::{Table, Usage};
use crate::tally::{OwnerState, Retention, StateOf, Tally};

/// All the maps in which the kernel counts.
pub(crate) struct KernelCounters {
    mounts: Tally<MountKey, MountValue, Counts>,
    files: Tally<FileKey, FileValue, FileCounts>,
    missing: Tally<PathKey, u64, u64>,
    programs: Tally<ProgramKey, ProgramValue, u64>,
    slices: Tally<SliceKey, Activity, Activity>,
    requests: Table<RequestKey, Request>,
    /// Where each owner has reached each device, for the entries that know only a device.
    devices: HashMap<(Owner, u32), MountName>,
}

impl KernelCounters {
    pub(crate) fn new(object: &Object) -> Result<Self, Error> {
        let of_mount = |key: &MountKey, value: &MountValue| {
            (value.name.point.is_ready() || key.mount >= BY_DEVICE).then_some(value.counts)
        };
        let of_file =
            |_: &FileKey, value: &FileValue| value.name.is_ready().then_some(value.counts);
        // A program counts as one, so that it is reported once.
        let of_program = |_: &ProgramKey, value: &ProgramValue| value.name.is_ready().then_some(1);
        Ok(Self {
            mounts: Tally::new(object, "mounts", Retention::Long, of_mount)?,
            files: Tally::new(object, "files", Retention::Short, of_file)?,
            missing: Tally::new(object, "missing", Retention::Short, |_, &times| Some(times))?,
            programs: Tally::new(object, "programs", Retention::Short, of_program)?,
            slices: Tally::new(object, "slices", Retention::Short, |_, &done| Some(done))?,
            requests: Table::of(object, "requests")?,
            devices: HashMap::new(),
        })
    }

    /// Counts the libaio requests that ended owners reaped unseen, at their expected sizes.
    pub(crate) fn count_unseen_requests(&mut self, state_of: StateOf) {
        let mut unseen = Vec::new();
        self.requests.each(|key, request| {
            // A request of io_uring has no process in its key, and is never reaped unseen.
            if key.process != 0 {
                unseen.push((*key, *request));
            }
        });
        for (key, request) in unseen {
            let mut left = request;
            for owner in [&mut left.job, &mut left.account] {
                if *owner != Owner::NONE && state_of(*owner) == OwnerState::Ended {
                    self.add_request(*owner, &request);
                    *owner = Owner::NONE;
                }
            }
            if left.job == Owner::NONE && left.account == Owner::NONE {
                self.requests.remove(&key);
            } else if left.job != request.job || left.account != request.account {
                self.requests.replace(&key, &left);
            }
        }
    }

    /// Only user space writes to an ended owner's entries, so it can add to them in place.
    fn add_request(&self, owner: Owner, request: &Request) {
        let bytes = request.result as u64;
        let (op, read_bytes, write_bytes) = match Op::ALL.get(usize::from(request.op)) {
            Some(Op::Read) => (Op::Read, bytes, 0),
            Some(Op::Write) => (Op::Write, 0, bytes),
            _ => return,
        };
        let key = MountKey { owner, mount: request.mount };
        if let Some(mut value) = self.mounts.table.get(&key) {
            let bucket = SIZE_BOUNDS.partition_point(|&bound| bound < bytes);
            value.counts.add(&Counts { read_bytes, write_bytes, ..Counts::default() });
            value.counts.calls[op] += 1;
            value.counts.sizes[op as usize][bucket] += 1;
            self.mounts.table.replace(&key, &value);
        }
        let Request { mount, inode, generation, uid, .. } = *request;
        let key = FileKey { owner, mount, inode, generation, uid };
        if let Some(mut value) = self.files.table.get(&key) {
            value.counts.add(&FileCounts { read_bytes, write_bytes, ..FileCounts::default() });
            value.counts.calls[op] += 1;
            self.files.table.replace(&key, &value);
        }
    }

    /// Reports what changed on each mount.
    pub(crate) fn sweep_mounts(
        &mut self,
        state_of: StateOf,
        report: &mut dyn FnMut(Owner, Change),
    ) {
        // These are named last, since the same sweep may tell where their device is mounted.
        let mut by_device = Vec::new();
        self.mounts.sweep(state_of, |key, value, gain| {
            if key.mount >= BY_DEVICE {
                return by_device.push((*key, *value, gain));
            }
            let name = value.name.read().unwrap_or_else(MountName::unknown);
            self.devices.entry((key.owner, value.name.device)).or_insert_with(|| name.clone());
            report(key.owner, mount_change(key, value, name, gain));
        });
        let own_mounts = LazyCell::new(MountTable::read);
        for (key, value, gain) in by_device {
            let device = key.mount as u32;
            let reached = self.devices.get(&(key.owner, device)).cloned();
            // A device that is no mount's, such as a subvolume's, keeps the mount that its path led to.
            let name = reached
                .or_else(|| own_mounts.name_of_device(device))
                .or_else(|| value.name.read())
                .unwrap_or_else(MountName::unknown);
            report(key.owner, mount_change(&key, &value, name, gain));
        }
        self.devices.retain(|&(owner, _), _| state_of(owner) == OwnerState::Living);
        self.devices.shrink_to(4 * self.devices.len());
    }

    /// Reports every other change. `epoch` is the Unix time at which the kernel's clock was zero.
    pub(crate) fn sweep_paths(
        &mut self,
        epoch: u64,
        state_of: StateOf,
        report: &mut dyn FnMut(Owner, Change),
    ) {
        self.programs.sweep(state_of, |key, value, _| {
            let change = Change::Program {
                program: key.program,
                path: value.name.path().unwrap_or_default(),
                invoked: layout::text(&value.invoked).into(),
            };
            report(key.owner, change);
        });
        self.files.sweep(state_of, |key, value, counts| {
            let change = Change::File {
                path: value.name.path().unwrap_or_default(),
                mount: MountId(key.mount),
                uid: key.uid,
                program: value.program,
                file: File { counts, slowest: value.slowest, ..File::default() },
            };
            report(key.owner, change);
        });
        self.missing.sweep(state_of, |key, _, times| {
            let change = Change::Missing {
                path: layout::text(&key.text).into(),
                mount: MountId(key.mount),
                uid: key.uid,
                program: key.program,
                times,
            };
            report(key.owner, change);
        });
        self.slices.sweep(state_of, |key, _, activity| {
            let unix_ns = epoch + (key.slice << SLICE_SHIFT);
            report(key.owner, Change::Activity { unix_ns, activity });
        });
    }

    pub(crate) fn usage(&self) -> Vec<Usage> {
        vec![
            self.mounts.usage(),
            self.files.usage(),
            self.missing.usage(),
            self.programs.usage(),
            self.slices.usage(),
        ]
    }
}

fn mount_change(key: &MountKey, value: &MountValue, name: MountName, gain: Counts) -> Change {
    Change::Mount {
        id: MountId(key.mount),
        name,
        uid: value.uid,
        counts: Box::new(gain),
        slowest: value.slowest,
    }
}
