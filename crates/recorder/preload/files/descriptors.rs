//! What each of the process's descriptors is open on.
//!
//! A descriptor is looked up at its first use and forgotten when it is closed. So one that was
//! inherited, duplicated or opened inside libc needs no wrapper of its own.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::places::{self, Place};
use crate::counters::Counters;
use crate::path::PathText;
use crate::process;
use crate::sys::{self, Status};

const UNKNOWN: usize = 0;
const NOT_STORAGE: usize = 1;

/// For each descriptor, one of the two values above or the address of its counters. Higher
/// descriptors are looked up at every use.
static KNOWN: [AtomicUsize; 1 << 16] = [const { AtomicUsize::new(UNKNOWN) }; 1 << 16];
/// No descriptor from this one up was ever known.
static END_OF_KNOWN: AtomicUsize = AtomicUsize::new(0);

/// The counters of the file that a descriptor is open on, unless it is a pipe, socket or device.
#[inline]
pub fn place_of(counters: &'static Counters, fd: i32) -> Option<Place> {
    match KNOWN.get(fd as usize).map_or(UNKNOWN, |known| known.load(Relaxed)) {
        UNKNOWN => look_up(counters, fd),
        NOT_STORAGE => None,
        // SAFETY: only `remember` stores other values, and the counters are never unmapped.
        address => Some(unsafe { &*(address as *const _) }),
    }
}

#[cold]
#[inline(never)]
fn look_up(counters: &'static Counters, fd: i32) -> Option<Place> {
    sys::keeping_errno(|| {
        let path = PathText::of_descriptor(fd)?;
        learn(counters, fd, &path, Status::of(fd, Status::TYPE).as_ref())
    })
}

/// Notes what a descriptor is open on, and returns its counters.
pub fn learn(
    counters: &'static Counters,
    fd: i32,
    path: &PathText,
    status: Option<&Status>,
) -> Option<Place> {
    let place = match status {
        _ if !path.is_storage() => None,
        Some(status) if status.is_folder() => {
            // libc closes folders out of sight, so their descriptors are not remembered.
            forget(fd);
            return places::folder(counters, path.bytes());
        }
        Some(status) if !status.is_regular() => None,
        _ => places::file(counters, path.bytes()),
    };
    remember(fd, place);
    place
}

fn remember(fd: i32, place: Option<Place>) {
    if let Some(known) = KNOWN.get(fd as usize)
        && !process::borrows_memory()
    {
        END_OF_KNOWN.fetch_max(fd as usize + 1, Relaxed);
        known.store(place.map_or(NOT_STORAGE, |place| std::ptr::from_ref(place) as usize), Relaxed);
    }
}

/// Whether a descriptor is known to be a file's, without looking it up.
pub fn is_known_file(fd: i32) -> bool {
    KNOWN.get(fd as usize).is_some_and(|known| known.load(Relaxed) > NOT_STORAGE)
}

/// Whether a descriptor that is about to be closed is that of an io_uring, which is never read.
#[inline(never)]
pub fn is_io_uring(fd: i32) -> bool {
    let is_unused = KNOWN.get(fd as usize).is_some_and(|known| known.load(Relaxed) == UNKNOWN);
    let is_ring =
        || PathText::of_descriptor(fd).is_some_and(|it| it.bytes() == b"anon_inode:[io_uring]");
    // Some programs close every descriptor that could exist, and rings have low ones.
    is_unused && fd < 256 && sys::keeping_errno(is_ring)
}

/// Forgets a descriptor that is closed or replaced.
pub fn forget(fd: i32) {
    forget_range(fd as u32, fd as u32);
}

/// Forgets the descriptors from `first` to `last`.
pub fn forget_range(first: u32, last: u32) {
    let end = END_OF_KNOWN.load(Relaxed).min(last as usize + 1);
    for known in KNOWN.get(first as usize..end).unwrap_or_default() {
        known.store(UNKNOWN, Relaxed);
    }
}
