//! Turning the kernel's running totals into named changes.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use libbpf_rs::Object;
use regatta_record::io::{Activity, Counters, Counts, File, FileCounts, Mount, Op, SIZE_BOUNDS};
use rustc_hash::FxHashMap;

use crate::layout::{self, *};
use crate::mounts::{MountName, Prefixes};
use crate::table::Table;
use crate::{Error, Owner};

/// How long an entry stays in the kernel unchanged. A call that races with its removal is lost, so
/// mounts, whose counts must be exact, stay long.
const PATH_IDLE: Duration = Duration::from_secs(2);
const MOUNT_IDLE: Duration = Duration::from_secs(600);
/// Long enough for the walk of the cgroup tree that repairs a lost notice.
const UNKNOWN_IDLE: Duration = Duration::from_secs(40);

/// What an owner did since the last sweep.
#[derive(Debug)]
pub enum Change {
    Mount {
        point: String,
        mount: Box<Mount>,
    },
    /// `program` is the one that used it first.
    File {
        path: String,
        uid: u32,
        program: u64,
        file: File,
    },
    Missing {
        path: String,
        uid: u32,
        program: u64,
        times: u64,
    },
    /// For accounts only: a program was started by the name `invoked`.
    Program {
        program: u64,
        path: String,
        invoked: String,
    },
    /// For accounts only.
    Activity {
        unix_ns: u64,
        activity: Activity,
    },
}

/// How full a kernel map is.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub map: &'static str,
    pub entries: usize,
    pub capacity: usize,
}

/// What user space knows of an entry's owner.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Standing {
    Living,
    Ended,
    /// Such as a cgroup whose notice is still on its way. Its counts wait in the kernel.
    Unknown,
}

type Standings<'a> = &'a dyn Fn(Owner) -> Standing;

/// A map of counters whose keys begin with their owner, with what has been reported of each entry.
struct Tally<K, V, C> {
    name: &'static str,
    table: Table<K, V>,
    /// By a keyed hash, since a key may hold a whole path.
    reported: FxHashMap<u64, (Box<C>, Instant)>,
    hasher: RandomState,
    idle: Duration,
    /// An entry's counters, or none while the kernel is still naming it.
    counters: fn(&K, &V) -> Option<C>,
}

impl<K: Pod + Eq + Hash, V: Pod, C: Counters> Tally<K, V, C> {
    fn new(
        object: &Object,
        name: &'static str,
        idle: Duration,
        counters: fn(&K, &V) -> Option<C>,
    ) -> Result<Self, Error> {
        Ok(Self {
            name,
            table: Table::of(object, name)?,
            reported: FxHashMap::default(),
            hasher: RandomState::new(),
            idle,
            counters,
        })
    }

    /// Reports what each entry gained, and removes those that are idle or whose owner has ended.
    fn sweep(&mut self, standing: Standings, mut report: impl FnMut(&K, &V, C)) {
        let now = Instant::now();
        let crowded = self.reported.len() > self.table.capacity() / 4;
        let idle = if crowded && self.idle == PATH_IDLE { Duration::ZERO } else { self.idle };
        let mut leaving = Vec::new();
        self.table.each(|key, value| {
            let (last, changed) = self
                .reported
                .entry(self.hasher.hash_one(key))
                .or_insert_with(|| (bytemuck::zeroed_box(), now));
            let standing = standing(layout::read(bytemuck::bytes_of(key)));
            let gain = (self.counters)(key, value).map(|total| total.since(last));
            if let Some(gain) = gain.filter(|gain| standing != Standing::Unknown && !gain.is_zero())
            {
                last.add(&gain);
                *changed = now;
                report(key, value, gain);
            }
            let patience = if standing == Standing::Unknown { UNKNOWN_IDLE } else { idle };
            if standing == Standing::Ended || now - *changed > patience {
                leaving.push(*key);
            }
        });
        for key in leaving {
            let last = self
                .reported
                .remove(&self.hasher.hash_one(key))
                .map_or(C::zeroed(), |(last, _)| *last);
            let Some(value) = self.table.take(&key) else { continue };
            let gain = (self.counters)(&key, &value).map(|total| total.since(&last));
            if let Some(gain) = gain.filter(|gain| !gain.is_zero()) {
                report(&key, &value, gain);
            }
        }
        self.reported.shrink_to(4 * self.reported.len());
    }

    fn usage(&self) -> Usage {
        Usage { map: self.name, entries: self.reported.len(), capacity: self.table.capacity() }
    }
}

pub(crate) struct Ledger {
    mounts: Tally<MountKey, MountValue, Counts>,
    files: Tally<FileKey, FileValue, FileCounts>,
    missing: Tally<PathKey, u64, u64>,
    programs: Tally<PairKey, ProgramValue, u64>,
    slices: Tally<PairKey, Activity, Activity>,
    requests: Table<RequestKey, Request>,
    /// Where each owner reached each device, for paging, which knows no mount.
    devices: HashMap<(Owner, u32), MountName>,
}

impl Ledger {
    pub(crate) fn new(object: &Object) -> Result<Self, Error> {
        Ok(Self {
            mounts: Tally::new(
                object,
                "mounts",
                MOUNT_IDLE,
                |key: &MountKey, value: &MountValue| {
                    (value.name.ready != 0 || key.mount >= BY_DEVICE).then_some(value.counts)
                },
            )?,
            files: Tally::new(object, "files", PATH_IDLE, |_, value: &FileValue| {
                (value.name.ready != 0).then_some(value.counts)
            })?,
            missing: Tally::new(object, "missing", PATH_IDLE, |_, &times| Some(times))?,
            programs: Tally::new(object, "programs", PATH_IDLE, |_, value: &ProgramValue| {
                (value.name.ready != 0).then_some(1)
            })?,
            slices: Tally::new(object, "slices", PATH_IDLE, |_, &activity| Some(activity))?,
            requests: Table::of(object, "requests")?,
            devices: HashMap::new(),
        })
    }

    /// Counts the libaio requests that ended owners reaped unseen, at their expected sizes. Only
    /// user space writes to these entries now, so it can add to them in place.
    pub(crate) fn settle(&mut self, standing: Standings) {
        let lives = |owner| owner != Owner::zeroed() && standing(owner) != Standing::Ended;
        let mut left = Vec::new();
        self.requests
            .each(|key, request| left.extend((key.process != 0).then_some((*key, *request))));
        for (key, request) in left {
            let owners = [request.job, request.account];
            owners
                .into_iter()
                .filter(|&owner| !lives(owner))
                .for_each(|ended| self.add_unseen(ended, &request));
            let [job, account] =
                owners.map(|owner| if lives(owner) { owner } else { Owner::zeroed() });
            if !lives(job) && !lives(account) {
                self.requests.remove(&key);
            } else if owners != [job, account] {
                self.requests.replace(&key, &Request { job, account, ..request });
            }
        }
    }

    fn add_unseen(&self, owner: Owner, request: &Request) {
        let Some(&op) = Op::ALL.get(usize::from(request.op)).filter(|&&op| op != Op::Sync) else {
            return;
        };
        let bytes = request.result as u64;
        let (read_bytes, write_bytes) = if op == Op::Read { (bytes, 0) } else { (0, bytes) };
        let key = MountKey { owner, mount: request.mount };
        if let Some(mut value) = self.mounts.table.get(&key) {
            value.counts.add(&Counts { read_bytes, write_bytes, ..Counts::default() });
            value.counts.calls[op] += 1;
            value.counts.sizes[op as usize][SIZE_BOUNDS.partition_point(|&bound| bound < bytes)] +=
                1;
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

    pub(crate) fn sweep_mounts(
        &mut self,
        prefixes: &Prefixes,
        standing: Standings,
        report: &mut dyn FnMut(Owner, Change),
    ) {
        let mut emit = |owner, name: Option<MountName>, counts, slowest| {
            let (point, kind) = name.unwrap_or_else(|| ("(unknown)".into(), String::new()));
            report(
                owner,
                Change::Mount { point, mount: Box::new(Mount { kind, counts, slowest }) },
            );
        };
        let mut paged = Vec::new();
        self.mounts.sweep(standing, |key, value, counts| match key.mount {
            BY_PREFIX.. => {
                emit(key.owner, prefixes.name(key.mount - BY_PREFIX), counts, value.slowest)
            }
            BY_DEVICE.. => paged.push((key.owner, key.mount as u32, counts)),
            _ => {
                let name =
                    (value.name.path().unwrap_or_default(), layout::text(&value.kind).into());
                self.devices.entry((key.owner, value.device)).or_insert_with(|| name.clone());
                emit(key.owner, Some(name), counts, value.slowest);
            }
        });
        for (owner, device, counts) in paged {
            let name = self
                .devices
                .get(&(owner, device))
                .cloned()
                .or_else(|| prefixes.name_of_device(device));
            emit(owner, name, counts, Default::default());
        }
        self.devices.retain(|&(owner, _), _| standing(owner) == Standing::Living);
        self.devices.shrink_to(4 * self.devices.len());
    }

    /// `epoch` is the Unix time at which the kernel's clock was zero.
    pub(crate) fn sweep_paths(
        &mut self,
        epoch: u64,
        standing: Standings,
        report: &mut dyn FnMut(Owner, Change),
    ) {
        self.programs.sweep(standing, |key, value, _| {
            let (path, invoked) =
                (value.name.path().unwrap_or_default(), text(&value.invoked).into());
            report(key.owner, Change::Program { program: key.second, path, invoked });
        });
        self.files.sweep(standing, |key, value, counts| {
            let (path, file) =
                (value.name.path().unwrap_or_default(), File { counts, slowest: value.slowest });
            report(key.owner, Change::File { path, uid: key.uid, program: value.program, file });
        });
        self.missing.sweep(standing, |key, _, times| {
            let path = text(&key.text).into();
            report(key.owner, Change::Missing { path, uid: key.uid, program: key.program, times });
        });
        self.slices.sweep(standing, |key, _, activity| {
            report(
                key.owner,
                Change::Activity { unix_ns: epoch + (key.second << SLICE_SHIFT), activity },
            );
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
