//! The libc functions that the recorder stands in front of.

use std::ffi::{CStr, c_char};

use super::calls::{self, Name};
use super::descriptors;
use crate::counters::FileCall::{Mkdir, Read, Stat, Sync, Unlink, Write};
use crate::python;
use crate::sys::{self, AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW, O_CREAT, O_EXCL};

unsafe extern "C" {
    fn fileno(stream: Word) -> i32;
    fn dirfd(folder: Word) -> i32;
}

/// An argument that is only passed on.
type Word = usize;
type Path = *const c_char;

interpose! { real;
    [read readv](fd: i32, data: Word, size: Word) -> isize { calls::transfer(Read, fd, real) }
    [pread pread64 preadv preadv64 __read_chk](fd: i32, data: Word, size: Word, more: Word) -> isize {
        calls::transfer(Read, fd, real)
    }
    [preadv2 preadv64v2 __pread_chk __pread64_chk](fd: i32, data: Word, size: Word, at: Word, more: Word) -> isize {
        calls::transfer(Read, fd, real)
    }
    [write](fd: i32, data: *const u8, size: usize) -> isize {
        if fd == python::DUMP_FD {
            python::add_to_dump(std::slice::from_raw_parts(data, size));
            return size as isize;
        }
        calls::transfer(Write, fd, real)
    }
    [writev](fd: i32, parts: Word, count: Word) -> isize { calls::transfer(Write, fd, real) }
    [pwrite pwrite64 pwritev pwritev64](fd: i32, data: Word, size: Word, at: Word) -> isize {
        calls::transfer(Write, fd, real)
    }
    [pwritev2 pwritev64v2](fd: i32, parts: Word, count: Word, at: Word, flags: Word) -> isize {
        calls::transfer(Write, fd, real)
    }
    [sendfile sendfile64](target: i32, source: i32, at: Word, size: Word) -> isize {
        calls::copy(source, target, real)
    }
    [copy_file_range splice](source: i32, from: Word, target: i32, to: Word, size: Word, flags: Word) -> isize {
        calls::copy(source, target, real)
    }
    [fsync fdatasync](fd: i32) -> i32 { calls::on_descriptor(Sync, fd, real) }
}

// `open` is variadic, but both supported processors pass its mode as they would any argument.
interpose! { real;
    [open open64](path: Path, flags: i32, mode: u32) -> i32 {
        calls::open(Name::plain(path), flags, real, |fd| fd)
    }
    [__open_2 __open64_2](path: Path, flags: i32) -> i32 {
        calls::open(Name::plain(path), flags, real, |fd| fd)
    }
    [creat creat64](path: Path, mode: u32) -> i32 {
        calls::open(Name::plain(path), O_CREAT, real, |fd| fd)
    }
    [openat openat64](folder_fd: i32, text: Path, flags: i32, mode: u32) -> i32 {
        calls::open(Name { folder_fd, text }, flags, real, |fd| fd)
    }
    [__openat_2 __openat64_2](folder_fd: i32, text: Path, flags: i32) -> i32 {
        calls::open(Name { folder_fd, text }, flags, real, |fd| fd)
    }
    [mkstemp mkstemp64](pattern: Path) -> i32 {
        calls::open(Name::plain(pattern), O_CREAT | O_EXCL, real, |fd| fd)
    }
    [mkostemp mkostemp64 mkstemps mkstemps64](pattern: Path, more: i32) -> i32 {
        calls::open(Name::plain(pattern), O_CREAT | O_EXCL, real, |fd| fd)
    }
    [fopen fopen64](path: Path, mode: Path) -> Word {
        calls::open(Name::plain(path), stream_flags(mode), real, |stream| stream_fd(stream))
    } else { 0 }
    [freopen freopen64](path: Path, mode: Path, stream: Word) -> Word {
        calls::open(Name::plain(path), stream_flags(mode), real, |stream| stream_fd(stream))
    } else { 0 }
    [opendir](path: Path) -> Word {
        calls::open(Name::plain(path), 0, real, |folder| if folder == 0 { -1 } else { dirfd(folder) })
    } else { 0 }

    [close](fd: i32) -> i32 { calls::close(fd, real) }
    [dup2](from: i32, to: i32) -> i32 { replacing(to, real()) }
    [dup3](from: i32, to: i32, flags: i32) -> i32 { replacing(to, real()) }
    [close_range](first: u32, last: u32, flags: i32) -> i32 {
        descriptors::forget_range(first, last);
        real()
    }
    [fclose pclose](stream: Word) -> i32 {
        // Closing flushes the stream, which needs its descriptor to be still known.
        let fd = sys::keeping_errno(|| stream_fd(stream));
        replacing(fd, real())
    }
}

unsafe fn stream_fd(stream: Word) -> i32 {
    if stream == 0 { -1 } else { fileno(stream) }
}

/// As much of the flags of `open` as counting needs, from the mode of `fopen`.
unsafe fn stream_flags(mode: Path) -> i32 {
    match mode.as_ref().map(|mode| CStr::from_ptr(mode).to_bytes()) {
        Some([b'w' | b'a', ..]) => O_CREAT,
        _ => 0,
    }
}

/// Passes on the result of a call that closed or replaced a descriptor.
fn replacing(fd: i32, result: i32) -> i32 {
    descriptors::forget(fd);
    result
}

// Before 2.33, glibc has only the forms with a version. A program that looks up a plain name finds
// the wrapper all the same, so that must work.
interpose! { real;
    [stat stat64](path: Path, status: Word) -> i32 {
        calls::stat(Name::plain(path), 0, real)
    } else { sys::fstatat(AT_FDCWD, path, status, 0) }
    [lstat lstat64](path: Path, status: Word) -> i32 {
        calls::stat(Name::plain(path), AT_SYMLINK_NOFOLLOW, real)
    } else { sys::fstatat(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW) }
    [fstat fstat64](fd: i32, status: Word) -> i32 {
        calls::on_descriptor(Stat, fd, real)
    } else { sys::fstatat(fd, c"".as_ptr(), status, AT_EMPTY_PATH) }
    [fstatat fstatat64](folder_fd: i32, text: Path, status: Word, flags: i32) -> i32 {
        calls::stat(Name { folder_fd, text }, flags, real)
    } else { sys::fstatat(folder_fd, text, status, flags) }
    [__xstat __xstat64](version: i32, path: Path, status: Word) -> i32 {
        calls::stat(Name::plain(path), 0, real)
    } else { sys::fstatat(AT_FDCWD, path, status, 0) }
    [__lxstat __lxstat64](version: i32, path: Path, status: Word) -> i32 {
        calls::stat(Name::plain(path), AT_SYMLINK_NOFOLLOW, real)
    } else { sys::fstatat(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW) }
    [__fxstat __fxstat64](version: i32, fd: i32, status: Word) -> i32 {
        calls::on_descriptor(Stat, fd, real)
    } else { sys::fstatat(fd, c"".as_ptr(), status, AT_EMPTY_PATH) }
    [__fxstatat __fxstatat64](version: i32, folder_fd: i32, text: Path, status: Word, flags: i32) -> i32 {
        calls::stat(Name { folder_fd, text }, flags, real)
    } else { sys::fstatat(folder_fd, text, status, flags) }
    [statx](folder_fd: i32, text: Path, flags: i32, wanted: u32, status: Word) -> i32 {
        calls::stat(Name { folder_fd, text }, flags, real)
    }
    [access euidaccess eaccess](path: Path, mode: i32) -> i32 { calls::on_path(Stat, Name::plain(path), real) }
    [faccessat](folder_fd: i32, text: Path, mode: i32, flags: i32) -> i32 {
        calls::on_path(Stat, Name { folder_fd, text }, real)
    }
}

interpose! { real;
    [mkdir](path: Path, mode: u32) -> i32 { calls::on_path(Mkdir, Name::plain(path), real) }
    [mkdirat](folder_fd: i32, text: Path, mode: u32) -> i32 { calls::on_path(Mkdir, Name { folder_fd, text }, real) }
    [unlink rmdir remove](path: Path) -> i32 { calls::on_path(Unlink, Name::plain(path), real) }
    [unlinkat](folder_fd: i32, text: Path, flags: i32) -> i32 {
        calls::on_path(Unlink, Name { folder_fd, text }, real)
    }
    [rename](path: Path, new: Path) -> i32 { calls::on_mount(|mount| &mount.renames, Name::plain(path), real) }
    [renameat](folder_fd: i32, text: Path, new_folder_fd: i32, new: Path) -> i32 {
        calls::on_mount(|mount| &mount.renames, Name { folder_fd, text }, real)
    }
    [renameat2](folder_fd: i32, text: Path, new_folder_fd: i32, new: Path, flags: u32) -> i32 {
        calls::on_mount(|mount| &mount.renames, Name { folder_fd, text }, real)
    }
    [chmod truncate truncate64 utime utimes](path: Path, value: Word) -> i32 {
        calls::on_mount(|mount| &mount.setattrs, Name::plain(path), real)
    }
    [chown lchown](path: Path, user: u32, group: u32) -> i32 {
        calls::on_mount(|mount| &mount.setattrs, Name::plain(path), real)
    }
    [fchmodat utimensat](folder_fd: i32, text: Path, value: Word, flags: i32) -> i32 {
        calls::on_mount(|mount| &mount.setattrs, Name { folder_fd, text }, real)
    }
}
