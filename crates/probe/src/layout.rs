//! The structs of `bpf/maps.h`. Loading checks their sizes against the maps'.

use std::borrow::Cow;

use bytemuck::{Pod, Zeroable};
use regatta_record::io::{Counts, FileCounts, Slowest};

pub(crate) const BY_PREFIX: u64 = 1 << 63;
pub(crate) const BY_DEVICE: u64 = 1 << 62;
pub(crate) const SLICE_SHIFT: u32 = 23;
pub(crate) const SYSCALLS: usize = 512;
pub(crate) const TEXT_BYTES: usize = 232;
const PATH_BYTES: usize = 512;

pub(crate) const NO_TREE: i32 = -2;
pub(crate) const UNIFIED_TREE: i32 = -1;

/// What each entry of the `drops` map counts.
pub(crate) const DROPS: [&str; 7] = ["mount", "file", "path", "task", "cgroup", "sample", "span"];

pub(crate) const CGROUP_MADE: u32 = 0;
pub(crate) const CGROUP_REMOVED: u32 = 1;
pub(crate) const NAMESPACE_SEEN: u32 = 2;
pub(crate) const LIBRARY_MAPPED: u32 = 3;
pub(crate) const SAMPLE: u32 = 4;
pub(crate) const SPAN: u32 = 5;

/// Whom counts belong to: a cgroup or an account.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub struct Owner(u64);

impl Owner {
    const ACCOUNTS: u32 = 0xff;

    pub fn cgroup(hierarchy: u32, inode: u64) -> Self {
        Self(u64::from(hierarchy) << 56 | inode)
    }

    pub fn account(ticket_inode: u64) -> Self {
        Self::cgroup(Self::ACCOUNTS, ticket_inode)
    }

    pub(crate) fn from_raw(raw: u64) -> Option<Self> {
        (raw != 0).then_some(Self(raw))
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
    struct Config {
        controllers: [i32; 2], hierarchies: [u32; 2],
        ticket_device: u32, pid_namespace: u32, page_bytes: u32,
        vfs: u8, time_jobs: u8, sample_jobs: u8, padding: u8,
        shapes: [u8; SYSCALLS], shapes_32: [u8; SYSCALLS],
    }
    struct Name { ready: u32, start: u32, text: [u8; PATH_BYTES + 256] }

    #[derive(PartialEq, Eq, Hash)]
    struct MountKey { owner: Owner, mount: u64 }
    struct MountValue { counts: Counts, slowest: Slowest, device: u32, padding: u32, kind: [u8; 16], name: Name }

    #[derive(PartialEq, Eq, Hash)]
    struct FileKey { owner: Owner, mount: u64, inode: u64, generation: u32, uid: u32 }
    struct FileValue { counts: FileCounts, slowest: Slowest, program: u64, name: Name }

    #[derive(PartialEq, Eq, Hash)]
    struct PathKey { owner: Owner, program: u64, uid: u32, bits: u32, namespace: u32, text: [u8; TEXT_BYTES + 4] }
    struct PrefixKey { bits: u32, namespace: u32, text: [u8; TEXT_BYTES + 4] }

    // Of a program or a slice of time.
    #[derive(PartialEq, Eq, Hash)]
    struct PairKey { owner: Owner, second: u64 }
    struct ProgramValue { invoked: [u8; 256], name: Name }

    struct RequestKey { process: u64, address: u64 }
    struct Request {
        job: Owner, account: Owner, mnt: u64, file: u64, mount: u64, inode: u64, generation: u32, uid: u32,
        result: i64, started: u64, op: u16, created: u16, searched: u32,
    }

    struct Notice { event: u32, pid: u32, subject: u64, detail: u64, name: [u8; 256] }
    struct RawSample { event: u32, pid: u32, job: u64, account: u64, in_kernel: u32, depth: u32, frames: [u64; 64] }
    struct RawSpan {
        event: u32, pid: u32, account: Owner, started: u64, ended: u64, bytes: i64, file: u64,
        function: u32, padding: u32, name: [u8; 256],
    }
}

impl Name {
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

/// The bytes of a C string in a buffer.
pub(crate) fn until_nul(buffer: &[u8]) -> &[u8] {
    buffer.split(|&byte| byte == 0).next().unwrap_or_default()
}

pub(crate) fn text(buffer: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(until_nul(buffer))
}

/// Reads a ring's record, which may stop short of its last fields.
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
