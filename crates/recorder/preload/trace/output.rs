//! A rank's file. It is written through a shared mapping, so that a kill loses nothing.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::atomic::{Ordering, compiler_fence};

use crate::sys;

unsafe extern "C" {
    fn posix_fallocate(fd: i32, offset: i64, size: i64) -> i32;
    fn getrlimit(resource: i32, limits: *mut [u64; 2]) -> i32;
}

/// The unit of mapping, which is a multiple of every page size.
const WINDOW: usize = 256 << 10;

/// The file, of which one window is mapped at a time.
pub struct Output {
    file: File,
    window: &'static mut [u8],
    /// Where in the file the window starts.
    start: usize,
    /// The length of what has been committed.
    length: usize,
    /// The length of what has been drafted after that.
    drafted: usize,
}

impl Output {
    /// Creates the file, which must not exist.
    pub fn create(path: &Path) -> io::Result<Self> {
        let file = File::options().read(true).write(true).create_new(true).open(path)?;
        Ok(Self { file, window: &mut [], start: 0, length: 0, drafted: 0 })
    }

    fn unmap(&mut self) {
        let window = std::mem::take(&mut self.window);
        if !window.is_empty() {
            // SAFETY: this is the mapping's only reference.
            unsafe { sys::unmap(window.as_mut_ptr() as usize, window.len()) };
        }
    }

    /// Maps a window with room for `needed` bytes after what has been committed.
    #[cold]
    fn slide(&mut self, needed: usize) -> io::Result<()> {
        self.unmap();
        self.start = self.length - self.length % WINDOW;
        let size = (self.length - self.start + needed).next_multiple_of(WINDOW);
        if (self.start + size) as u64 > largest_file() {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let fd = self.file.as_raw_fd();
        // SAFETY: the mapping is new, and its blocks are allocated first, so that a full disk is an
        // error here and not a signal later.
        unsafe {
            if let errno @ 1.. = posix_fallocate(fd, self.start as i64, size as i64) {
                return Err(io::Error::from_raw_os_error(errno));
            }
            let at = sys::map_part(fd, self.start, size).ok_or_else(io::Error::last_os_error)?;
            self.window = std::slice::from_raw_parts_mut(at as *mut u8, size);
        }
        Ok(())
    }

    /// Writes events that the next write replaces. They stay only if the rank dies before that.
    pub fn draft(&mut self, events: &[u8]) -> io::Result<()> {
        let Some((&opcode, rest)) = events.split_first() else { return Ok(()) };
        let span = events.len().max(self.drafted);
        if self.length + span > self.start + self.window.len() {
            self.slide(span)?;
        }
        // A zero opcode ends a trace, so the opcode is cleared first and set last.
        let place = &mut self.window[self.length - self.start..][..span];
        place[0] = 0;
        compiler_fence(Ordering::SeqCst);
        place[1..events.len()].copy_from_slice(rest);
        place[events.len()..].fill(0);
        compiler_fence(Ordering::SeqCst);
        place[0] = opcode;
        self.drafted = events.len();
        Ok(())
    }

    /// Appends events for good.
    pub fn commit(&mut self, events: &[u8]) -> io::Result<()> {
        self.draft(events)?;
        self.length += events.len();
        self.drafted = 0;
        Ok(())
    }
}

/// The size past which the kernel would kill the rank for growing a file.
fn largest_file() -> u64 {
    const RLIMIT_FSIZE: i32 = 1;
    let mut limits = [u64::MAX; 2];
    // SAFETY: `limits` has the layout of an rlimit.
    unsafe { getrlimit(RLIMIT_FSIZE, &mut limits) };
    limits[0]
}

impl Drop for Output {
    fn drop(&mut self) {
        self.unmap();
        // The zeros at the end do no harm if they stay.
        let _ = self.file.set_len(self.length as u64);
    }
}
