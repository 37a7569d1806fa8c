//! Keeping a daemon's memory close to what it uses, which glibc does not do unasked.

/// glibc would give each thread a heap of its own, and never trim their ends.
pub(crate) fn share_one_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it has no precondition.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Gives freed memory back to the system, so that a burst of jobs does not look like a leak.
pub(crate) fn return_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it has no precondition.
    unsafe {
        libc::malloc_trim(0);
    }
}
