//! The agent's side of a rank's counters.

use std::ops::Deref;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::ptr::{NonNull, null_mut};
use std::sync::OnceLock;
use std::{fs, io};

use rustix::fs::{MemfdFlags, SealFlags};
use rustix::mm::{MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};

use crate::counters::{Clock, Counters, MEMORY_NAME};

const SIZE: usize = size_of::<Counters>();

/// One rank's [`Counters`], in a memory file that this process owns. They outlive the rank however
/// it ends, and leave nothing behind when this process is killed.
pub struct RankMemory {
    /// Keeps `path` valid.
    _file: OwnedFd,
    path: PathBuf,
    counters: NonNull<Counters>,
}

// SAFETY: the mapping holds only atomics.
unsafe impl Send for RankMemory {}
// SAFETY: as above.
unsafe impl Sync for RankMemory {}

impl RankMemory {
    /// Makes empty counters in a file that has no name.
    pub fn new() -> io::Result<Self> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = rustix::fs::memfd_create(MEMORY_NAME, flags)?;
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK)?;
        let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
        Self::in_file(file, path.into())
    }

    /// Makes empty counters in an empty file in memory, which the rank knows as `path`. Its name
    /// must begin with [`MEMORY_NAME`], and nobody may shorten it.
    pub fn in_file(file: OwnedFd, path: PathBuf) -> io::Result<Self> {
        // Passing this limit would kill the process with a signal.
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < SIZE as u64) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        rustix::fs::ftruncate(&file, SIZE as u64)?;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the place, and the file does not shrink under it.
        let start =
            unsafe { rustix::mm::mmap(null_mut(), SIZE, access, MapFlags::SHARED, &file, 0)? };
        let counters = NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
        let memory = Self { _file: file, path, counters };
        memory.settings.layout.set(Counters::LAYOUT);
        Ok(memory)
    }

    /// The path by which the rank's processes open the counters.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Deref for RankMemory {
    type Target = Counters;

    fn deref(&self) -> &Counters {
        // SAFETY: the mapping lasts as long as `self`, and any bytes are valid counters.
        unsafe { self.counters.as_ref() }
    }
}

impl Drop for RankMemory {
    fn drop(&mut self) {
        // SAFETY: no reference to the mapping outlives `self`.
        let _ = unsafe { rustix::mm::munmap(self.counters.as_ptr().cast(), SIZE) };
    }
}

/// The scale of the fastest [`Clock`] that this node can trust. It is right to about a part in
/// 5,000, which suits durations and not time stamps.
pub fn fast_clock_scale() -> u64 {
    static SCALE: OnceLock<u64> = OnceLock::new();
    *SCALE.get_or_init(|| {
        // The kernel only uses the time-stamp counter if it is steady, and alike on all processors.
        let source = fs::read("/sys/devices/system/clocksource/clocksource0/current_clocksource");
        if !source.is_ok_and(|source| source == b"tsc\n") {
            return 0;
        }
        const MEASURE_NANOS: u64 = 250_000;
        let first = Reading::take();
        while Clock::monotonic() < first.nanos + MEASURE_NANOS {}
        let last = Reading::take();
        let nanos = u128::from(last.nanos - first.nanos);
        ((nanos << 32) / u128::from(last.ticks.wrapping_sub(first.ticks).max(1))) as u64
    })
}

/// Both clocks at one moment.
struct Reading {
    nanos: u64,
    ticks: u64,
    /// The ticks that taking it took.
    doubt: u64,
}

impl Reading {
    /// The best of several tries, of which any may be interrupted.
    fn take() -> Self {
        let try_once = || {
            let before = Clock::ticks();
            let nanos = Clock::monotonic();
            let doubt = Clock::ticks().wrapping_sub(before);
            Self { nanos, ticks: before.wrapping_add(doubt / 2), doubt }
        };
        let mut best = try_once();
        for _ in 0..8 {
            best = std::cmp::min_by_key(best, try_once(), |reading| reading.doubt);
        }
        best
    }
}
