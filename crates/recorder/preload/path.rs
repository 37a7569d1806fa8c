//! Absolute paths, built on the stack.

use std::ffi::{CStr, c_char};
use std::io::Write;

use crate::counters::{Counters, TextId};
use crate::sys;

/// Longer paths are cut here, since a thread or signal handler may have little stack.
const LONGEST: usize = 1024;

/// An absolute path, or what `/proc` shows for a descriptor that has none.
pub struct PathText {
    buffer: [u8; LONGEST],
    length: usize,
}

impl PathText {
    fn filled_by(fill: impl FnOnce(&mut [u8]) -> Option<usize>) -> Option<Self> {
        let mut buffer = [0; LONGEST];
        let length = fill(&mut buffer)?.min(LONGEST);
        Some(Self { buffer, length })
    }

    /// What a symbolic link points to.
    pub fn of_link(link: &CStr) -> Option<Self> {
        Self::filled_by(|buffer| sys::read_link(link, buffer))
    }

    /// The path of an open file, with every symbolic link resolved.
    pub fn of_descriptor(fd: i32) -> Option<Self> {
        let mut link = [0; 32];
        write!(&mut link[..], "/proc/self/fd/{fd}").ok()?;
        Self::of_link(CStr::from_bytes_until_nul(&link).ok()?)
    }

    /// Joins a name that the program passed to the folder that it is relative to. It goes by the
    /// text alone, and asks nothing of a file system.
    pub unsafe fn absolute(folder_fd: i32, name: *const c_char) -> Option<Self> {
        let name = CStr::from_ptr(name.as_ref()?).to_bytes();
        let mut path = match (name, folder_fd) {
            ([b'/', ..], _) => Self::filled_by(|_| Some(0))?,
            (_, sys::AT_FDCWD) => Self::filled_by(sys::working_folder)?,
            _ => Self::of_descriptor(folder_fd)?,
        };
        for part in name.split(|&byte| byte == b'/') {
            match part {
                b"" | b"." => {}
                b".." => path.length = parent(path.bytes()).map_or(0, <[u8]>::len),
                _ => path.push(part),
            }
        }
        if path.length == 0 {
            path.push(b"");
        }
        Some(path)
    }

    fn push(&mut self, name: &[u8]) {
        let slash: &[u8] = if self.bytes() == b"/" { b"" } else { b"/" };
        for (place, &byte) in self.buffer[self.length..].iter_mut().zip(slash.iter().chain(name)) {
            *place = byte;
            self.length += 1;
        }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.buffer[..self.length]
    }

    /// Whether it can name stored data, as a pipe, a device or the kernel's own files cannot.
    pub fn is_storage(&self) -> bool {
        let path = self.bytes();
        let is_under = |folder: &[u8]| matches!(path.strip_prefix(folder), Some([] | [b'/', ..]));
        let is_device = is_under(b"/dev") && !is_under(b"/dev/shm");
        let is_kernels = is_under(b"/proc") || is_under(b"/sys") || path.starts_with(b"/memfd:");
        path.starts_with(b"/") && !is_device && !is_kernels
    }
}

/// The folder that holds a path, unless that is the root itself.
pub fn parent(path: &[u8]) -> Option<&[u8]> {
    let slash = path.iter().rposition(|&byte| byte == b'/')?;
    (path.len() > 1).then(|| &path[..slash.max(1)])
}

/// Stores the absolute form of a relative path.
#[inline(never)]
pub unsafe fn intern_absolute(counters: &Counters, name: *const c_char) -> Option<TextId> {
    let path = PathText::absolute(sys::AT_FDCWD, name)?;
    Some(counters.names.entry(&counters.texts, &[path.bytes()], |_| {})?.key())
}
