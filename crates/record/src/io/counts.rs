//! The counters of an I/O account, which the probe keeps in the same layout.

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

/// The kinds of call that are counted. Each indexes the arrays of [`Counts`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// Any call that reads.
    Read,
    /// Any call that writes.
    Write,
    /// An open of a file or folder.
    Open,
    /// A `stat` or an `access`.
    Stat,
    /// A `mkdir`.
    Mkdir,
    /// An `unlink` or an `rmdir`.
    Unlink,
    /// An `fsync` or an `fdatasync`.
    Sync,
}

impl Op {
    /// Every kind, in the order of the arrays.
    pub const ALL: [Self; 7] =
        [Self::Read, Self::Write, Self::Open, Self::Stat, Self::Mkdir, Self::Unlink, Self::Sync];

    /// Its name in reports and metrics.
    pub fn name(self) -> &'static str {
        ["read", "write", "open", "stat", "mkdir", "unlink", "sync"][self as usize]
    }
}

/// A number for each [`Op`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Pod, Zeroable)]
#[repr(transparent)]
pub struct ByOp(pub [u64; 7]);

impl std::ops::Index<Op> for ByOp {
    type Output = u64;

    fn index(&self, op: Op) -> &u64 {
        &self.0[op as usize]
    }
}

impl std::ops::IndexMut<Op> for ByOp {
    fn index_mut(&mut self, op: Op) -> &mut u64 {
        &mut self.0[op as usize]
    }
}

impl ByOp {
    /// The sum over every kind of call.
    pub fn total(&self) -> u64 {
        self.0.iter().sum()
    }

    /// Reads and writes.
    pub fn data(&self) -> u64 {
        self[Op::Read] + self[Op::Write]
    }

    /// Opens, stats, mkdirs and unlinks.
    pub fn metadata(&self) -> u64 {
        self.total() - self.data() - self[Op::Sync]
    }
}

/// The largest size in each bucket but the last, in bytes.
pub const SIZE_BOUNDS: [u64; 9] =
    [256, 1 << 10, 4 << 10, 16 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20, 16 << 20];
/// The longest time in each bucket but the last, in seconds.
pub const LATENCY_BOUNDS: [f64; 7] = [1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0];

/// A struct made only of counters, which add and subtract one by one.
pub trait Counters: Pod {
    /// Adds the counters of another.
    fn add(&mut self, other: &Self) {
        for (mine, theirs) in words(self).iter_mut().zip(words(&mut { *other })) {
            *mine = mine.saturating_add(*theirs);
        }
    }

    /// The sum of several.
    fn sum<'a>(all: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut sum = Self::zeroed();
        for one in all {
            sum.add(one);
        }
        sum
    }

    /// What was counted after an earlier reading.
    fn since(mut self, earlier: &Self) -> Self {
        for (mine, theirs) in words(&mut self).iter_mut().zip(words(&mut { *earlier })) {
            *mine = mine.saturating_sub(*theirs);
        }
        self
    }

    /// Whether nothing was counted.
    fn is_zero(&self) -> bool {
        bytemuck::bytes_of(self).iter().all(|&byte| byte == 0)
    }
}

fn words<T: Pod>(counters: &mut T) -> &mut [u64] {
    bytemuck::cast_slice_mut(std::slice::from_mut(counters))
}

impl Counters for u64 {}
impl Counters for Counts {}
impl Counters for FileCounts {}

/// What was done on a mount. The probe keeps this very layout in the kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Pod, Zeroable)]
#[repr(C)]
pub struct Counts {
    /// The calls of each kind, including those that failed.
    pub calls: ByOp,
    /// The calls that failed.
    pub errors: ByOp,
    /// The time that the calls took.
    pub time_ns: ByOp,
    /// The bytes that reads returned.
    pub read_bytes: u64,
    /// The bytes that writes took.
    pub write_bytes: u64,
    /// Opens that made a file.
    pub creates: u64,
    /// Opens and stats of paths that do not exist.
    pub failed_lookups: u64,
    /// Bytes brought into the page cache for mapped files; no part of `read_bytes`.
    pub paged_in_bytes: u64,
    /// Successful reads and writes, by [`SIZE_BOUNDS`].
    pub sizes: [[u64; 10]; 2],
    /// Reads, writes and all other calls, by [`LATENCY_BOUNDS`].
    pub latencies: [[u64; 8]; 3],
    /// Bytes of the page cache that stores to mapped files made dirty; no part of `write_bytes`.
    #[serde(default)]
    pub dirtied_bytes: u64,
    /// The calls that are no [`Op`].
    #[serde(default)]
    pub other: OtherCalls,
}

impl Counts {
    /// Every call that moves no data and is no sync: the work of a metadata server.
    pub fn metadata_calls(&self) -> u64 {
        self.calls.metadata() + self.other.total()
    }
}

/// Metadata calls that are counted by mount only, including those that failed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Pod, Zeroable)]
#[repr(C)]
pub struct OtherCalls {
    /// Calls that list a folder.
    pub readdirs: u64,
    /// Calls that rename a file or folder.
    pub renames: u64,
    /// Changes of mode, owner, times or size.
    pub setattrs: u64,
    /// Calls that take, test or release a lock.
    pub locks: u64,
    /// Calls that read a symbolic link.
    pub readlinks: u64,
    /// The time that they took. Locks are not timed, since they may wait for another process.
    pub time_ns: u64,
}

impl OtherCalls {
    /// How many calls there were.
    pub fn total(&self) -> u64 {
        self.readdirs + self.renames + self.setattrs + self.locks + self.readlinks
    }
}

/// What was done to a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Pod, Zeroable)]
#[repr(C)]
pub struct FileCounts {
    /// The calls of each kind, including those that failed.
    pub calls: ByOp,
    /// The bytes that reads returned.
    pub read_bytes: u64,
    /// The bytes that writes took.
    pub write_bytes: u64,
    /// The calls that failed.
    pub errors: u64,
    /// Opens that made it.
    pub creates: u64,
    /// The time that all calls took.
    pub time_ns: u64,
    /// Stats made between the opening of the file before and of this one: the cost of finding it.
    pub searched: u64,
}

impl FileCounts {
    /// How busy the file is, with a call weighing as much as a page of data.
    pub fn weight(&self) -> u64 {
        self.read_bytes + self.write_bytes + 4096 * self.calls.total()
    }
}

/// The slowest call: its nanoseconds, above three bits that hold its [`Op`].
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Pod,
    Zeroable,
)]
#[repr(transparent)]
pub struct Slowest(u64);

impl Slowest {
    /// A call of some kind that took so long.
    pub fn new(op: Op, seconds: f64) -> Self {
        Self(((seconds * 1e9) as u64) << 3 | op as u64)
    }

    /// The call that a counter of this layout holds.
    pub fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    /// How long the call took.
    pub fn nanos(self) -> u64 {
        self.0 >> 3
    }

    /// The same in seconds.
    pub fn seconds(self) -> f64 {
        self.nanos() as f64 / 1e9
    }

    /// What kind of call it was.
    pub fn op(self) -> Op {
        Op::ALL[(self.0 & 7) as usize % Op::ALL.len()]
    }
}
