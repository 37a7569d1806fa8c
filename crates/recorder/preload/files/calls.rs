//! The shapes of file call. Each function makes the `real` call, counts it and returns its result.

use std::ffi::c_char;

use super::account::{self, Timing};
use super::{descriptors, imports, places};
use crate::counters::{Counters, FileCall, MountCounts, Tally};
use crate::path::PathText;
use crate::process::{self, Thread};
use crate::sys::{self, Status};
use crate::{python, trace};

/// A path as the program passed it.
#[derive(Clone, Copy)]
pub struct Name {
    /// The folder that it is relative to.
    pub folder_fd: i32,
    pub text: *const c_char,
}

impl Name {
    /// A path that is relative to the working folder.
    pub fn plain(text: *const c_char) -> Self {
        Self { folder_fd: sys::AT_FDCWD, text }
    }

    /// The absolute path, if it is one of storage. `errno` is that of the call, if it failed.
    unsafe fn resolve(self, errno: Option<i32>) -> Option<PathText> {
        if errno == Some(sys::EFAULT) {
            return None;
        }
        PathText::absolute(self.folder_fd, self.text).filter(PathText::is_storage)
    }
}

fn errno_if(failed: bool) -> Option<i32> {
    failed.then(sys::errno)
}

/// A read or a write.
#[inline(always)]
pub fn transfer(kind: FileCall, fd: i32, real: impl FnOnce() -> isize) -> isize {
    let Some(counters) = process::counters() else { return real() };
    let (result, timing) = Timing::of(counters, real);
    account::transfer(counters, fd, kind, timing, result);
    result
}

/// A call that reads one descriptor and writes another. Each is given half of the time.
pub fn copy(source_fd: i32, target_fd: i32, real: impl FnOnce() -> isize) -> isize {
    let Some(counters) = process::counters() else { return real() };
    let (result, Timing { started, ended }) = Timing::of(counters, real);
    let middle = started.midpoint(ended);
    account::transfer(
        counters,
        source_fd,
        FileCall::Read,
        Timing { started, ended: middle },
        result,
    );
    account::transfer(
        counters,
        target_fd,
        FileCall::Write,
        Timing { started: middle, ended },
        result,
    );
    result
}

/// A stat or a sync of an open file.
pub fn on_descriptor(kind: FileCall, fd: i32, real: impl FnOnce() -> i32) -> i32 {
    let Some(counters) = process::counters() else { return real() };
    let (code, timing) = Timing::of(counters, real);
    if let Some(place) = descriptors::place_of(counters, fd) {
        account::metadata(counters, place, kind, timing, errno_if(code < 0));
    }
    code
}

/// A stat, mkdir or unlink of a path.
pub unsafe fn on_path(kind: FileCall, name: Name, real: impl FnOnce() -> i32) -> i32 {
    let Some(counters) = process::counters() else { return real() };
    let (code, timing) = Timing::of(counters, real);
    count_on_path(counters, kind, name, timing, errno_if(code < 0));
    code
}

/// A stat with the flags of `fstatat`, which may make it one of an open file.
pub unsafe fn stat(name: Name, flags: i32, real: impl FnOnce() -> i32) -> i32 {
    let Some(counters) = process::counters() else { return real() };
    let (code, timing) = Timing::of(counters, real);
    let errno = errno_if(code < 0);
    if errno == Some(sys::EFAULT) {
        return code;
    }
    let text = name.text.as_ref().map(|text| std::ffi::CStr::from_ptr(text)).unwrap_or_default();
    if !text.is_empty() {
        count_on_path(counters, FileCall::Stat, name, timing, errno);
        if flags & sys::AT_SYMLINK_NOFOLLOW == 0 && python::is_present() {
            imports::on_stat(text.to_bytes());
        }
    } else if let Some(place) = descriptors::place_of(counters, name.folder_fd) {
        account::metadata(counters, place, FileCall::Stat, timing, errno);
    }
    code
}

/// Counts a call that leaves no open file, under the folder in which its path was looked up.
#[inline(never)]
unsafe fn count_on_path(
    counters: &'static Counters,
    kind: FileCall,
    name: Name,
    timing: Timing,
    errno: Option<i32>,
) {
    let Some(path) = sys::keeping_errno(|| name.resolve(errno)) else { return };
    let Some(folder) = places::folder_of(counters, path.bytes()) else { return };
    account::metadata(counters, folder, kind, timing, errno);
    account::lookup(counters, folder);
    if errno == Some(sys::ENOENT) && matches!(kind, FileCall::Open | FileCall::Stat) {
        folder.value.failed_lookups.add(1);
        if let Some(missing) = counters.missing.entry(&counters.texts, &[path.bytes()], |_| {}) {
            missing.value.add(1);
        }
    }
}

/// An open, whose result holds the descriptor that `fd_of` finds, or a negative number.
pub unsafe fn open<T: Copy>(
    name: Name,
    flags: i32,
    real: impl FnOnce() -> T,
    fd_of: impl FnOnce(T) -> i32,
) -> T {
    let Some(counters) = process::counters() else { return real() };
    let (result, timing) = Timing::of(counters, real);
    match fd_of(result) {
        ..0 => count_on_path(counters, FileCall::Open, name, timing, Some(sys::errno())),
        fd => sys::keeping_errno(|| count_opened(counters, fd, flags, timing)),
    }
    result
}

#[inline(never)]
fn count_opened(counters: &'static Counters, fd: i32, flags: i32, timing: Timing) {
    let may_create = flags & sys::O_CREAT != 0;
    let Some(path) = PathText::of_descriptor(fd) else { return descriptors::forget(fd) };
    let status =
        Status::of(fd, if may_create { Status::TYPE | Status::TIMES } else { Status::TYPE });
    let Some(place) = descriptors::learn(counters, fd, &path, status.as_ref()) else { return };
    account::metadata(counters, place, FileCall::Open, timing, None);
    account::lookup(counters, place);
    if may_create && (flags & sys::O_EXCL != 0 || status.is_some_and(|status| status.is_new())) {
        place.value.creates.add(1);
    }
    if Thread::current().is_in_mpi() {
        place.value.opened_by_mpi.set(1);
    }
    if python::is_present() {
        imports::on_open(path.bytes(), place);
    }
}

/// A close. On a network file system it waits for the last writes, so it is timed.
pub fn close(fd: i32, real: impl FnOnce() -> i32) -> i32 {
    let Some(counters) = process::counters() else { return real() };
    let is_file = descriptors::is_known_file(fd);
    if descriptors::is_io_uring(fd) {
        counters.uses_io_uring.set(1);
    }
    // Once it is closed, another thread may get the same descriptor.
    descriptors::forget(fd);
    if !is_file {
        return real();
    }
    let (code, timing) = Timing::of(counters, real);
    account::add_time(counters, timing);
    if trace::is_on() && !(code < 0 && sys::errno() == sys::EBADF) {
        trace::close_call(timing.started);
    }
    code
}

/// A call that is counted only by mount, in the tally that `tally_of` picks.
pub unsafe fn on_mount(
    tally_of: fn(&MountCounts) -> &Tally,
    name: Name,
    real: impl FnOnce() -> i32,
) -> i32 {
    let Some(counters) = process::counters() else { return real() };
    let (code, timing) = Timing::of(counters, real);
    let errno = errno_if(code < 0);
    if let Some(path) = sys::keeping_errno(|| name.resolve(errno))
        && let Some(folder) = places::folder_of(counters, path.bytes())
    {
        let tally = tally_of(account::mount_of(counters, folder));
        tally.calls.add(1);
        tally.nanos.add(timing.nanos());
        account::add_time(counters, timing);
        account::lookup(counters, folder);
    }
    code
}
