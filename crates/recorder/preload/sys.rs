//! The few calls that the recorder makes for itself. Those on files go straight to the kernel, so
//! that neither its own wrappers nor those of another tool see them.

use std::ffi::{CStr, c_char, c_long};

unsafe extern "C" {
    fn syscall(number: c_long, ...) -> c_long;
    fn getenv(name: *const c_char) -> *const c_char;
    safe fn __errno_location() -> *mut i32;
    pub safe fn getpid() -> i32;
    pub safe fn getauxval(kind: usize) -> usize;
}

/// The numbers of system calls.
#[cfg(target_arch = "x86_64")]
mod number {
    pub const CLOSE: i64 = 3;
    pub const MMAP: i64 = 9;
    pub const MPROTECT: i64 = 10;
    pub const MUNMAP: i64 = 11;
    pub const GETCWD: i64 = 79;
    pub const GETTID: i64 = 186;
    pub const OPENAT: i64 = 257;
    pub const FSTATAT: i64 = 262;
    pub const READLINKAT: i64 = 267;
    pub const STATX: i64 = 332;
}

/// The numbers of system calls.
#[cfg(target_arch = "aarch64")]
mod number {
    pub const CLOSE: i64 = 57;
    pub const MMAP: i64 = 222;
    pub const MPROTECT: i64 = 226;
    pub const MUNMAP: i64 = 215;
    pub const GETCWD: i64 = 17;
    pub const GETTID: i64 = 178;
    pub const OPENAT: i64 = 56;
    pub const FSTATAT: i64 = 79;
    pub const READLINKAT: i64 = 78;
    pub const STATX: i64 = 291;
}

pub const AT_FDCWD: i32 = -100;
pub const AT_SYMLINK_NOFOLLOW: i32 = 0x100;
pub const AT_EMPTY_PATH: i32 = 0x1000;
pub const ENOENT: i32 = 2;
pub const EBADF: i32 = 9;
pub const EFAULT: i32 = 14;
pub const ENOSYS: i32 = 38;
pub const O_CREAT: i32 = 0o100;
pub const O_EXCL: i32 = 0o200;
pub const PROT_READ: usize = 1;
pub const PROT_WRITE: usize = 2;
pub const PROT_EXEC: usize = 4;

/// This thread's `errno`.
pub fn errno() -> i32 {
    // SAFETY: the location is this thread's own.
    unsafe { *__errno_location() }
}

/// Sets this thread's `errno`.
pub fn set_errno(value: i32) {
    // SAFETY: the location is this thread's own.
    unsafe { *__errno_location() = value };
}

/// Does some work of the recorder's, and leaves `errno` as the program would find it.
pub fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    let before = errno();
    let result = work();
    set_errno(before);
    result
}

/// The value of a variable. It must be used before the program can change its environment.
pub fn variable(name: &CStr) -> Option<&'static CStr> {
    // SAFETY: `getenv` returns null or a C string.
    unsafe { getenv(name.as_ptr()).as_ref().map(|value| CStr::from_ptr(value)) }
}

/// Reads a symbolic link into `target`, and returns its length.
pub fn read_link(link: &CStr, target: &mut [u8]) -> Option<usize> {
    let (start, room) = (target.as_mut_ptr(), target.len());
    // SAFETY: the kernel writes at most `room` bytes.
    let length = unsafe { syscall(number::READLINKAT, AT_FDCWD, link.as_ptr(), start, room) };
    usize::try_from(length).ok()
}

/// Reads the working folder's path into `path`, and returns its length.
pub fn working_folder(path: &mut [u8]) -> Option<usize> {
    // SAFETY: the kernel writes at most the given length.
    let with_zero = unsafe { syscall(number::GETCWD, path.as_mut_ptr(), path.len()) };
    usize::try_from(with_zero - 1).ok()
}

/// `fstatat`, for a libc that exports it only under another name.
pub unsafe fn fstatat(folder: i32, path: *const c_char, status: usize, flags: i32) -> i32 {
    syscall(number::FSTATAT, folder, path, status, flags) as i32
}

/// The kernel's `struct statx`.
#[derive(Default)]
#[repr(C)]
pub struct Status {
    /// Which fields the file system filled in.
    known: u32,
    _owner: [u32; 6],
    mode: u16,
    _inode: u64,
    pub size: u64,
    _blocks_and_access_time: [u64; 4],
    born: [u64; 2],
    changed: [u64; 2],
    _rest: [u64; 18],
}

impl Status {
    pub const TYPE: u32 = 0x1;
    pub const SIZE: u32 = 0x200;
    /// The times of the last change and of creation.
    pub const TIMES: u32 = 0x880;

    /// What the kernel already knows of an open file. It never asks a file server, and
    /// regatta's probe does not count it.
    pub fn of(fd: i32, wanted: u32) -> Option<Self> {
        const AT_STATX_DONT_SYNC: i32 = 0x4000;
        let flags = AT_EMPTY_PATH | AT_STATX_DONT_SYNC;
        let mut status = Self::default();
        // SAFETY: `status` has the layout that the kernel writes.
        let code =
            unsafe { syscall(number::STATX, fd, c"".as_ptr(), flags, wanted, &raw mut status) };
        (code == 0).then_some(status)
    }

    pub fn is_folder(&self) -> bool {
        self.mode >> 12 == 0o4
    }

    pub fn is_regular(&self) -> bool {
        self.mode >> 12 == 0o10
    }

    /// Whether the file is empty and has not changed since it was made.
    pub fn is_new(&self) -> bool {
        self.known & Self::TIMES == Self::TIMES && self.born == self.changed && self.size == 0
    }
}

/// Maps the start of a file, shared and for writing, and keeps no descriptor.
pub fn map_shared(path: &CStr, size: usize) -> Option<usize> {
    const O_RDWR_CLOEXEC: i32 = 0o2000002;
    // SAFETY: the descriptor is this function's own.
    unsafe {
        let fd = syscall(number::OPENAT, AT_FDCWD, path.as_ptr(), O_RDWR_CLOEXEC);
        if fd < 0 {
            return None;
        }
        let start = map_part(fd as i32, 0, size);
        syscall(number::CLOSE, fd);
        start
    }
}

/// Maps a part of an open file, shared and for writing.
pub fn map_part(fd: i32, offset: usize, size: usize) -> Option<usize> {
    const MAP_SHARED: usize = 1;
    let (anywhere, access) = (0_usize, PROT_READ | PROT_WRITE);
    // SAFETY: the kernel chooses a place that is free.
    let start = unsafe { syscall(number::MMAP, anywhere, size, access, MAP_SHARED, fd, offset) };
    (start != -1).then_some(start as usize)
}

/// Ends a mapping that nothing refers to.
pub unsafe fn unmap(start: usize, size: usize) {
    syscall(number::MUNMAP, start, size);
}

fn thread_id() -> i32 {
    // SAFETY: the call has no arguments.
    unsafe { syscall(number::GETTID) as i32 }
}

/// Whether the calling thread is the one that its process began with.
pub fn is_first_thread() -> bool {
    thread_id() == getpid()
}

/// The clock of the calling thread's processor time, as the kernel numbers it.
pub fn thread_clock_id() -> i32 {
    const OF_THREAD_BY_SCHEDULER: i32 = 6;
    !thread_id() << 3 | OF_THREAD_BY_SCHEDULER
}

/// The size of a page of memory.
pub fn page_size() -> usize {
    const AT_PAGESZ: usize = 6;
    getauxval(AT_PAGESZ)
}

/// Sets what may be done with some pages, and says whether that worked.
pub unsafe fn protect(pages: &std::ops::Range<usize>, access: usize) -> bool {
    syscall(number::MPROTECT, pages.start, pages.len(), access) == 0
}
