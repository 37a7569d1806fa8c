//! What the recorder knows of the process and the thread that it is running in.

use std::cell::Cell;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU64};

use crate::counters::Counters;
use crate::sys;

static COUNTERS: AtomicPtr<Counters> = AtomicPtr::new(null_mut());
static PID: AtomicI32 = AtomicI32::new(0);
/// The key of this process's program in [`Counters::programs`].
pub static PROGRAM: AtomicU64 = AtomicU64::new(0);
/// Whether this process, or the one that it was forked from, ever started a thread.
pub static HAS_THREADS: AtomicBool = AtomicBool::new(false);

/// The rank's counters, unless this process is not observed.
#[inline]
pub fn counters() -> Option<&'static Counters> {
    // SAFETY: the pointer is null, or that of a mapping which is never undone.
    unsafe { COUNTERS.load(Acquire).as_ref() }
}

/// Begins to count.
pub fn observe(counters: &'static Counters) {
    note_pid();
    COUNTERS.store(std::ptr::from_ref(counters).cast_mut(), Release);
}

/// Notes that this process owns the recorder's memory, as after a fork.
pub fn note_pid() {
    PID.store(sys::getpid(), Relaxed);
}

/// Whether this is a child of `vfork`, which runs in its parent's memory with descriptors of its own.
pub fn borrows_memory() -> bool {
    sys::getpid() != PID.load(Relaxed)
}

/// The state of one thread.
pub struct Thread {
    /// Where on the stack the MPI call that it is in began, or 0.
    call_position: Cell<usize>,
    /// Whether it started MPI.
    pub is_main: Cell<bool>,
}

thread_local! {
    static THREAD: Thread = const { Thread { call_position: Cell::new(0), is_main: Cell::new(false) } };
}

/// The deepest that calls inside an MPI call are taken to go: the usual size of a whole stack.
const DEEPEST_CALL: usize = 8 << 20;

impl Thread {
    /// The calling thread's state, which must not be handed to another.
    #[inline]
    pub fn current() -> &'static Self {
        // SAFETY: the state has no destructor, and `Cell` keeps the reference within the thread.
        THREAD.with(|thread| unsafe { &*std::ptr::from_ref(thread) })
    }

    /// Whether the caller was called from inside MPI. This goes by the stack and not by a flag,
    /// because an exception, a `longjmp` or a coroutine can leave a call without returning from it.
    #[inline(always)]
    pub fn is_in_mpi(&self) -> bool {
        self.call_position.get().wrapping_sub(stack_position()) < DEEPEST_CALL
    }

    /// Marks all that the caller calls, until [`Thread::leave_mpi`], as MPI's own work.
    #[inline(always)]
    pub fn enter_mpi(&self) {
        self.call_position.set(stack_position() - 1);
    }

    /// The same, for a callback whose callers are inside MPI too.
    pub fn enter_mpi_at(&self, position: usize) {
        self.call_position.set(position);
    }

    #[inline]
    pub fn leave_mpi(&self) {
        self.call_position.set(0);
    }
}

/// The stack pointer.
#[inline(always)]
pub fn stack_position() -> usize {
    let position;
    // SAFETY: this only reads a register.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("mov {}, rsp", out(reg) position, options(nomem, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("mov {}, sp", out(reg) position, options(nomem, preserves_flags));
    }
    position
}
