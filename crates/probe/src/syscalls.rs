//! Which system calls are counted, on each architecture.

use libc::*;

use crate::layout::SYSCALLS;

/// `enum shape` of `bpf/maps.h`.
#[derive(Clone, Copy)]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
enum Shape {
    ReadFd = 1,
    WriteFd,
    SyncFd,
    StatFd,
    OpenPath,
    OpenAt,
    StatPath,
    StatAt,
    MkdirPath,
    MkdirAt,
    UnlinkPath,
    UnlinkAt,
    Sendfile,
    Splice,
    AioSubmit,
    AioReap,
    Map,
    Populate,
}

use Shape::*;

type Calls = &'static [(Shape, &'static [c_long])];

const COMMON: Calls = &[
    (ReadFd, &[SYS_read, SYS_pread64, SYS_readv, SYS_preadv, SYS_preadv2]),
    (WriteFd, &[SYS_write, SYS_pwrite64, SYS_writev, SYS_pwritev, SYS_pwritev2]),
    (SyncFd, &[SYS_fsync, SYS_fdatasync]),
    (StatFd, &[SYS_fstat]),
    (OpenAt, &[SYS_openat, SYS_openat2]),
    (StatAt, &[SYS_newfstatat, SYS_statx, SYS_faccessat, SYS_faccessat2]),
    (MkdirAt, &[SYS_mkdirat]),
    (UnlinkAt, &[SYS_unlinkat]),
    (Splice, &[SYS_splice, SYS_copy_file_range]),
    (AioSubmit, &[SYS_io_submit]),
    (AioReap, &[SYS_io_getevents]),
    (Map, &[SYS_mmap]),
    (Populate, &[SYS_madvise, SYS_mlock, SYS_mlockall]),
];

// The bare numbers are those that the libc crate does not name: io_pgetevents, and aarch64's sendfile.
#[cfg(target_arch = "x86_64")]
const OWN: Calls = &[
    (OpenPath, &[SYS_open, SYS_creat]),
    (StatPath, &[SYS_stat, SYS_lstat, SYS_access]),
    (MkdirPath, &[SYS_mkdir]),
    (UnlinkPath, &[SYS_unlink, SYS_rmdir]),
    (Sendfile, &[SYS_sendfile]),
    (AioReap, &[333]),
];
#[cfg(target_arch = "aarch64")]
const OWN: Calls = &[(Sendfile, &[71]), (AioReap, &[292])];

/// The same calls as i386 numbers them. Its libaio, whose pointers are shorter, is left out.
#[cfg(target_arch = "x86_64")]
const THIRTY_TWO_BIT: Calls = &[
    (ReadFd, &[3, 145, 180, 333, 378]),
    (WriteFd, &[4, 146, 181, 334, 379]),
    (SyncFd, &[118, 148]),
    (StatFd, &[108, 197]),
    (OpenPath, &[5, 8]),
    (OpenAt, &[295, 437]),
    (StatPath, &[33, 106, 107, 195, 196]),
    (StatAt, &[300, 307, 383, 439]),
    (MkdirPath, &[39]),
    (MkdirAt, &[296]),
    (UnlinkPath, &[10, 40]),
    (UnlinkAt, &[301]),
    (Sendfile, &[187, 239]),
    (Splice, &[313, 377]),
];
#[cfg(target_arch = "aarch64")]
const THIRTY_TWO_BIT: Calls = &[];

fn table(lists: &[Calls]) -> [u8; SYSCALLS] {
    let mut table = [0; SYSCALLS];
    for &(shape, numbers) in lists.iter().copied().flatten() {
        for &number in numbers {
            table[number as usize] = shape as u8;
        }
    }
    table
}

/// The shape of each call, for 64-bit and for 32-bit processes.
pub(crate) fn shapes() -> ([u8; SYSCALLS], [u8; SYSCALLS]) {
    (table(&[COMMON, OWN]), table(&[THIRTY_TWO_BIT]))
}
