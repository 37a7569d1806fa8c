//! A rank's file. It is written through a shared mapping, so that a kill loses nothing.

use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::atomic::{Ordering, compiler_fence};

unsafe extern "C" {
    fn mmap(at: *mut c_void, size: usize, access: i32, flags: i32, fd: i32, offset: i64)
    -> *mut u8;
    fn munmap(at: *mut u8, size: usize) -> i32;
    fn posix_fallocate(fd: i32, offset: i64, size: i64) -> i32;
}

const READ_WRITE: i32 = 3;
const SHARED: i32 = 1;
/// The unit of mapping, which is a multiple of every page size.
const WINDOW: usize = 256 << 10;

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
            unsafe { munmap(window.as_mut_ptr(), window.len()) };
        }
    }

    #[cold]
    fn slide(&mut self, needed: usize) -> io::Result<()> {
        self.unmap();
        self.start = self.length - self.length % WINDOW;
        let size = (self.length - self.start + needed).next_multiple_of(WINDOW);
        let (fd, start) = (self.file.as_raw_fd(), self.start as i64);
        // SAFETY: the mapping is new, and its blocks are allocated first, so that a full disk is an
        // error here and not a signal later.
        unsafe {
            if let errno @ 1.. = posix_fallocate(fd, start, size as i64) {
                return Err(io::Error::from_raw_os_error(errno));
            }
            let at = mmap(std::ptr::null_mut(), size, READ_WRITE, SHARED, fd, start);
            if at as usize == usize::MAX {
                return Err(io::Error::last_os_error());
            }
            self.window = std::slice::from_raw_parts_mut(at, size);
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
        (self.length, self.drafted) = (self.length + events.len(), 0);
        Ok(())
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        self.unmap();
        // The zeros at the end do no harm if they stay.
        let _ = self.file.set_len(self.length as u64);
    }
}
