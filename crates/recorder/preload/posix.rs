//! The file calls that the program makes itself, between `MPI_Init` and `MPI_Finalize`.

use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use crate::abi::Word;
use crate::event::FileOp;
use crate::recorder::{self, Held, MAIN};

unsafe extern "C" {
    fn fileno(stream: Word) -> i32;
    fn ftell(stream: Word) -> i64;
    fn __fwritable(stream: Word) -> i32;
}

type Path = *const c_char;

/// For each descriptor of a recorded file, its first position plus one. Higher ones are passed over.
static OPEN: [AtomicI64; 4096] = [const { AtomicI64::new(0) }; 4096];

fn mark(fd: i32, value: i64) -> i64 {
    OPEN.get(fd as usize).map_or(0, |open| open.swap(value, Relaxed))
}

unsafe fn on_path(path: Path) -> Option<Held> {
    if !MAIN.get() || path.is_null() {
        return None;
    }
    let path = CStr::from_ptr(path).to_bytes();
    let system = ["/proc/", "/sys/", "/dev/"].iter().any(|root| path.starts_with(root.as_bytes()));
    if system || path.is_empty() { None } else { recorder::enter() }
}

fn on_fd(fd: i32) -> Option<Held> {
    let recorded = OPEN.get(fd as usize).is_some_and(|open| open.load(Relaxed) != 0);
    if recorded && MAIN.get() { recorder::enter() } else { None }
}

/// Forgets a descriptor whether or not its closing is recorded.
fn closing(fd: i32, first: &mut i64) -> Option<Held> {
    let held = on_fd(fd);
    *first = mark(fd, 0) - 1;
    held
}

/// Wraps functions that share a signature. A failed call is recorded too: it reached the server.
macro_rules! posix {
    ($r:ident; $([$($name:ident)*] $args:tt -> $result:ident: $type:ty, $enter:expr, $before:tt $after:tt)*) => {
        $($(wrapper!($r, $enter, stringify!($name), stringify!($name), $args -> $result: $type, true,
                     $before $after);)*)*
    };
}

// `open` is variadic, but both supported processors pass its mode as they would a third argument.
posix! { r;
    [open open64](path: Path, flags: i32, mode: u32) -> fd: i32, on_path(path),
        {} { r.file(FileOp::Open, 0); mark(fd, 1); }
    [creat creat64 __open_2 __open64_2](path: Path, mode: u32) -> fd: i32, on_path(path),
        {} { r.file(FileOp::Open, 0); mark(fd, 1); }
    [openat openat64](folder: i32, path: Path, flags: i32, mode: u32) -> fd: i32, on_path(path),
        {} { r.file(FileOp::Open, 0); mark(fd, 1); }
    [stat stat64 lstat lstat64 access](path: Path, other: Word) -> code: i32, on_path(path),
        {} { r.file(FileOp::Stat, 0); }
    [__xstat __xstat64 __lxstat __lxstat64](version: i32, path: Path, into: Word) -> code: i32, on_path(path),
        {} { r.file(FileOp::Stat, 0); }
    [fstatat fstatat64](folder: i32, path: Path, into: Word, flags: i32) -> code: i32, on_path(path),
        {} { r.file(FileOp::Stat, 0); }
    [read readv](fd: i32, data: Word, size: Word) -> got: isize, on_fd(fd),
        {} { r.file(FileOp::Read, got.max(0) as u64); }
    [write writev](fd: i32, data: Word, size: Word) -> put: isize, on_fd(fd),
        {} { r.file(FileOp::Write, put.max(0) as u64); }
    [pread pread64](fd: i32, data: Word, size: Word, at: i64) -> got: isize, on_fd(fd),
        {} { r.file(FileOp::Read, got.max(0) as u64); }
    [pwrite pwrite64](fd: i32, data: Word, size: Word, at: i64) -> put: isize, on_fd(fd),
        {} { r.file(FileOp::Write, put.max(0) as u64); }
    [fsync fdatasync](fd: i32) -> code: i32, on_fd(fd), {} { r.file(FileOp::Sync, 0); }
    [close](fd: i32) -> code: i32, closing(fd, &mut 0), {} { r.file(FileOp::Close, 0); }
    [fopen fopen64](path: Path, mode: Word) -> stream: Word, on_path(path),
        {} { r.file(FileOp::Open, 0); if stream != 0 { mark(fileno(stream), position(stream) + 1); } }
}

unsafe fn position(stream: Word) -> i64 {
    let errno = *recorder::__errno_location();
    let position = ftell(stream).max(0);
    *recorder::__errno_location() = errno;
    position
}

/// libc reads and writes a stream out of sight, so its data is recorded when it is closed.
#[unsafe(no_mangle)]
unsafe extern "C" fn fclose(stream: Word) -> i32 {
    static NAME: crate::wrap::Name = crate::wrap::Name::new("fclose");
    let (real, mut first) = (|| next!("fclose", (stream => Word) -> i32), 0);
    let errno = *recorder::__errno_location();
    let fd = if MAIN.get() && stream != 0 { fileno(stream) } else { -1 };
    *recorder::__errno_location() = errno;
    let Some(mut r) = closing(fd, &mut first) else { return real() };
    let op = if __fwritable(stream) != 0 { FileOp::Write } else { FileOp::Read };
    r.file(op, (position(stream) - first).max(0) as u64);
    r.file(FileOp::Close, 0);
    let call = r.suspend(&NAME);
    let code = real();
    call.resume().into_iter().for_each(|r| r.finish(&NAME));
    code
}
