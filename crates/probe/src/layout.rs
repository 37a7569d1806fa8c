//! The constants and structs of `bpf/maps.h`, where their fields are described. Loading checks
//! their sizes against the maps'.

use std::borrow::Cow;

use bytemuck::{Pod, Zeroable};
use regatta_record::io::{Counts, FileCounts, Slowest};

use crate::change::MountName;

/// A mount id with this bit is a device number.
pub(crate) const BY_DEVICE: u64 = 1 << 62;
/// A slice of time is two to this power nanoseconds.
pub(crate) const SLICE_SHIFT: u32 = 23;
/// System calls have numbers below this.
pub(crate) const SYSCALLS: usize = 512;
const TEXT_BYTES: usize = 232;
const PATH_BYTES: usize = 512;

/// In place of a cgroup controller's index: no hierarchy, and that of cgroup v2.
pub(crate) const NO_TREE: i32 = -2;
pub(crate) const UNIFIED_TREE: i32 = -1;

/// What each entry of the `drops` map counts.
pub(crate) const DROPS: [&str; 7] = ["mount", "file", "path", "task", "cgroup", "sample", "span"];

/// `enum event`: the first word of each record in a ring.
pub(crate) const CGROUP_MADE: u32 = 0;
pub(crate) const CGROUP_REMOVED: u32 = 1;
pub(crate) const LIBRARY_MAPPED: u32 = 2;
pub(crate) const SAMPLE: u32 = 3;
pub(crate) const SPAN: u32 = 4;

/// Whom counts belong to: a cgroup or an account.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub struct Owner(u64);

impl Owner {
    /// What the kernel's side writes where there is no owner.
    pub(crate) const NONE: Self = Self(0);
    /// Stands in the place of a hierarchy's number for accounts.
    const ACCOUNTS: u32 = 0xff;

    /// The cgroup whose folder has this inode number in a hierarchy; that of v2 is number 0.
    pub fn cgroup(hierarchy: u32, inode: u64) -> Self {
        Self(u64::from(hierarchy) << 56 | inode)
    }

    /// The account whose enrolment file has this inode number.
    pub(crate) fn account(inode: u64) -> Self {
        Self::cgroup(Self::ACCOUNTS, inode)
    }

    pub(crate) fn if_any(self) -> Option<Self> {
        (self != Self::NONE).then_some(self)
    }
}

macro_rules! shared {
    ($($(#[$more:meta])* struct $name:ident { $($field:ident: $type:ty),* $(,)? })*) => {$(
        #[derive(Clone, Copy, Pod, Zeroable)]
        $(#[$more])*
        #[repr(C)]
        pub(crate) struct $name { $(pub(crate) $field: $type),* }
    )*};
}

shared! {
    struct Syscall { form: u8, op: u8, links: u8, answer: u8 }
    struct Config {
        controllers: [i32; 2], hierarchies: [u32; 2],
        enrolment_device: u32, pid_namespace: u32, page_bytes: u32,
        sees_walks: u8, has_task_pt_regs: u8,
        time_jobs: u8, sample_jobs: u8, name_job_programs: u8, padding: [u8; 3],
        syscalls: [Syscall; SYSCALLS], syscalls_32: [Syscall; SYSCALLS],
    }
    struct Name { ready: u32, start: u32, text: [u8; PATH_BYTES + 256] }
    struct RawMountName {
        device: u32, padding: u32, kind: [u8; 16], subtype: [u8; 24], source: [u8; 128], point: Name,
    }

    #[derive(PartialEq, Eq, Hash)]
    struct MountKey { owner: Owner, mount: u64 }
    struct MountValue { counts: Counts, slowest: Slowest, uid: u32, padding: u32, name: RawMountName }

    #[derive(PartialEq, Eq, Hash)]
    struct FileKey { owner: Owner, mount: u64, inode: u64, generation: u32, uid: u32 }
    struct FileValue { counts: FileCounts, slowest: Slowest, program: u64, name: Name }

    #[derive(PartialEq, Eq, Hash)]
    struct PathKey { owner: Owner, program: u64, mount: u64, uid: u32, padding: u32, text: [u8; TEXT_BYTES] }

    #[derive(PartialEq, Eq, Hash)]
    struct ProgramKey { owner: Owner, program: u64 }
    struct ProgramValue { invoked: [u8; 256], name: Name }

    #[derive(PartialEq, Eq, Hash)]
    struct SliceKey { owner: Owner, slice: u64 }

    struct RequestKey { process: u64, address: u64 }
    /// `struct call`, for a request of libaio or io_uring that has not completed.
    struct Request {
        job: Owner, account: Owner, mnt: u64, file: u64, mount: u64, inode: u64, generation: u32, uid: u32,
        result: i64, started: u64, op: u16, created: u16, searched: u32,
    }

    struct RawCallInFlight {
        job: Owner, thread: u64, started: u64, sleeps: u64, uid: u32, op: u32,
        mount: RawMountName, file: Name, path: [u8; TEXT_BYTES],
    }

    /// `subject` is a cgroup or an account. `detail` is the cgroup's parent, or a library's descriptor.
    struct Notice { event: u32, pid: u32, subject: Owner, detail: u64, name: [u8; 256] }
    struct RawSample { event: u32, pid: u32, job: Owner, account: Owner, in_kernel: u32, depth: u32, frames: [u64; 64] }
    struct RawSpan {
        event: u32, pid: u32, account: Owner, started: u64, ended: u64, bytes: i64, file: u64,
        function: u32, padding: u32, name: [u8; 256],
    }
}

impl Name {
    /// Whether the kernel has finished writing it.
    pub(crate) fn is_ready(&self) -> bool {
        self.ready != 0
    }

    /// The path, once the kernel has written it. One too long has lost its beginning.
    pub(crate) fn path(&self) -> Option<String> {
        let text = String::from_utf8_lossy(self.text.get(self.start as usize..PATH_BYTES)?);
        match self.ready {
            0 => None,
            1 if text.is_empty() => Some("/".into()),
            1 => Some(text.into()),
            _ => Some(format!("…{text}")),
        }
    }
}

impl RawMountName {
    /// The name, once the kernel has written it. The type is spelt as `mount` prints it.
    pub(crate) fn read(&self) -> Option<MountName> {
        let kind = match text(&self.subtype) {
            subtype if subtype.is_empty() => text(&self.kind).into(),
            subtype => format!("{}.{subtype}", text(&self.kind)),
        };
        Some(MountName { point: self.point.path()?, kind, source: text(&self.source).into() })
    }
}

/// The bytes of a C string in a buffer.
pub(crate) fn until_nul(buffer: &[u8]) -> &[u8] {
    buffer.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// The text of a C string in a buffer.
pub(crate) fn text(buffer: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(until_nul(buffer))
}

/// Reads a record from the kernel, which may stop short of its last fields.
pub(crate) fn read<T: Pod>(record: &[u8]) -> T {
    let mut value = T::zeroed();
    let length = record.len().min(size_of::<T>());
    bytemuck::bytes_of_mut(&mut value)[..length].copy_from_slice(&record[..length]);
    value
}

/// A device number as the kernel itself packs it.
pub(crate) fn kernel_device(major: u32, minor: u32) -> u32 {
    major << 20 | minor
}
