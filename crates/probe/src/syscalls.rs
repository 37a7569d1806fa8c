//! Which system calls are counted, on each architecture. The enums are those of `bpf/maps.h`.

use bytemuck::Zeroable;
use libc::*;

use crate::layout::{SYSCALLS, Syscall};

/// Where a call's arguments name its file.
#[derive(Clone, Copy)]
enum Form {
    OnFd = 1,
    OnPath,
    /// A folder's descriptor, and then a path.
    OnPathAt,
    Sendfile,
    Splice,
    AioSubmit,
    AioReap,
    Fcntl,
    Map,
    Populate,
}

/// The count that a call adds to.
#[derive(Clone, Copy)]
enum Op {
    Read,
    Write,
    Open,
    Stat,
    Mkdir,
    Unlink,
    Sync,
    Readdir,
    Rename,
    Setattr,
    Lock,
    Readlink,
}

/// The name of each [`Op`].
pub(crate) const OP_NAMES: [&str; 12] = [
    "read", "write", "open", "stat", "mkdir", "unlink", "sync", "readdir", "rename", "setattr",
    "lock", "readlink",
];

const fn call(form: Form, op: Op) -> Syscall {
    Syscall { form: form as u8, op: op as u8, links: 0, answer: 0 }
}

impl Syscall {
    /// It acts on a symbolic link at the end of its path, not on the link's target.
    const fn never_following(self) -> Self {
        Self { links: 1, ..self }
    }

    /// The argument at this index may hold `AT_SYMLINK_NOFOLLOW`.
    const fn with_flags_at(self, index: u8) -> Self {
        Self { links: index, ..self }
    }

    /// The argument after its path is a `struct stat`.
    const fn filling_stat(self) -> Self {
        Self { answer: 1, ..self }
    }

    /// Its last argument is a `struct statx`.
    const fn filling_statx(self) -> Self {
        Self { answer: 2, ..self }
    }
}

use Form::*;
use Op::*;

/// What some calls do, their numbers on this architecture, and their numbers on i386.
struct Row(Syscall, &'static [c_long], &'static [c_long]);

/// A call that the libc crate does not name. It has this number everywhere.
const FCHMODAT2: c_long = 452;

/// The calls of every architecture. i386's libaio, whose pointers are shorter, is left out.
#[rustfmt::skip]
const COMMON: &[Row] = &[
    Row(call(OnFd, Read), &[SYS_read, SYS_pread64, SYS_readv, SYS_preadv, SYS_preadv2], &[3, 145, 180, 333, 378]),
    Row(call(OnFd, Write), &[SYS_write, SYS_pwrite64, SYS_writev, SYS_pwritev, SYS_pwritev2], &[4, 146, 181, 334, 379]),
    Row(call(OnFd, Sync), &[SYS_fsync, SYS_fdatasync], &[118, 148]),
    Row(call(OnFd, Stat), &[SYS_fstat], &[108, 197]),
    Row(call(OnFd, Readdir), &[SYS_getdents64], &[141, 220]),
    Row(call(OnFd, Setattr), &[SYS_fchmod, SYS_fchown, SYS_ftruncate], &[93, 94, 95, 194, 207]),
    Row(call(OnFd, Lock), &[SYS_flock], &[143]),
    Row(call(Fcntl, Lock), &[SYS_fcntl], &[55, 221]),
    Row(call(OnPath, Setattr), &[SYS_truncate], &[92, 193]),
    Row(call(OnPathAt, Open), &[SYS_openat, SYS_openat2], &[295, 437]),
    Row(call(OnPathAt, Stat).with_flags_at(3).filling_stat(), &[SYS_newfstatat], &[300]),
    Row(call(OnPathAt, Stat).with_flags_at(2).filling_statx(), &[SYS_statx], &[383]),
    Row(call(OnPathAt, Stat), &[SYS_faccessat], &[307]),
    Row(call(OnPathAt, Stat).with_flags_at(3), &[SYS_faccessat2], &[439]),
    Row(call(OnPathAt, Mkdir).never_following(), &[SYS_mkdirat], &[296]),
    Row(call(OnPathAt, Unlink).never_following(), &[SYS_unlinkat], &[301]),
    Row(call(OnPathAt, Rename).never_following(), &[SYS_renameat2], &[302, 353]),
    Row(call(OnPathAt, Readlink).never_following(), &[SYS_readlinkat], &[305]),
    Row(call(OnPathAt, Setattr), &[SYS_fchmodat], &[306]),
    Row(call(OnPathAt, Setattr).with_flags_at(3), &[FCHMODAT2, SYS_utimensat], &[320, 412, 452]),
    Row(call(OnPathAt, Setattr).with_flags_at(4), &[SYS_fchownat], &[298]),
    Row(call(Splice, Write), &[SYS_splice, SYS_copy_file_range], &[313, 377]),
    Row(call(AioSubmit, Write), &[SYS_io_submit], &[]),
    Row(call(AioReap, Read), &[SYS_io_getevents], &[]),
    Row(call(Map, Read), &[SYS_mmap], &[]),
    Row(call(Populate, Read), &[SYS_madvise, SYS_mlock, SYS_mlockall], &[]),
];

/// The calls of this architecture alone. 333 is `io_pgetevents`.
#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const OWN: &[Row] = &[
    Row(call(OnFd, Readdir), &[SYS_getdents], &[]),
    Row(call(OnPath, Open), &[SYS_open, SYS_creat], &[5, 8]),
    Row(call(OnPath, Stat).filling_stat(), &[SYS_stat], &[106, 195]),
    Row(call(OnPath, Stat).never_following().filling_stat(), &[SYS_lstat], &[107, 196]),
    Row(call(OnPath, Stat), &[SYS_access], &[33]),
    Row(call(OnPath, Mkdir).never_following(), &[SYS_mkdir], &[39]),
    Row(call(OnPath, Unlink).never_following(), &[SYS_unlink, SYS_rmdir], &[10, 40]),
    Row(call(OnPath, Rename).never_following(), &[SYS_rename], &[38]),
    Row(call(OnPath, Readlink).never_following(), &[SYS_readlink], &[85]),
    Row(call(OnPath, Setattr), &[SYS_chmod, SYS_chown, SYS_utime, SYS_utimes], &[15, 30, 182, 212, 271]),
    Row(call(OnPath, Setattr).never_following(), &[SYS_lchown], &[16, 198]),
    Row(call(OnPathAt, Rename).never_following(), &[SYS_renameat], &[]),
    Row(call(OnPathAt, Setattr), &[SYS_futimesat], &[299]),
    Row(call(Sendfile, Write), &[SYS_sendfile], &[187, 239]),
    Row(call(AioReap, Read), &[333], &[]),
];

/// The calls of this architecture alone: `renameat`, `sendfile` and `io_pgetevents`.
#[cfg(target_arch = "aarch64")]
const OWN: &[Row] = &[
    Row(call(OnPathAt, Rename).never_following(), &[38], &[]),
    Row(call(Sendfile, Write), &[71], &[]),
    Row(call(AioReap, Read), &[292], &[]),
];

fn table(numbers_of: fn(&Row) -> &[c_long]) -> [Syscall; SYSCALLS] {
    let mut table = [Syscall::zeroed(); SYSCALLS];
    for row in COMMON.iter().chain(OWN) {
        for &number in numbers_of(row) {
            table[number as usize] = row.0;
        }
    }
    table
}

/// What each call of a 64-bit process does, by its number.
pub(crate) fn of_64_bit() -> [Syscall; SYSCALLS] {
    table(|row| row.1)
}

/// The same for a 32-bit process. Those of Arm are not counted.
pub(crate) fn of_32_bit() -> [Syscall; SYSCALLS] {
    table(|row| if cfg!(target_arch = "x86_64") { row.2 } else { &[] })
}
