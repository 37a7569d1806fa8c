//! Now and then notes who made a call, so that a finding can point at the user's own line.

use std::cell::Cell;
use std::ops::ControlFlow;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, fence};

use crate::counters::{Counters, Habit, OFFSET_BITS, Sample, TextId};
use crate::process::{self, HAS_THREADS, Thread};
use crate::{objects, sys, unwinder};

/// Whether a count that grew from `before` by `amount` passed a mark. There are four marks to each
/// doubling above `floor`, so the last eight samples cover three quarters of what was counted, and
/// a billion calls take fewer than a hundred samples.
#[inline]
pub fn passes_mark(before: u64, amount: u64, floor: u64) -> bool {
    let after = before.wrapping_add(amount);
    after >= floor && (before ^ after) >> after.ilog2().saturating_sub(2) != 0
}

/// Unwinding takes a lock of the loader's, which another thread may have held at a fork.
static MAY_UNWIND: AtomicBool = AtomicBool::new(true);

/// Called in the child of a fork.
pub fn after_fork() {
    MAY_UNWIND.store(!HAS_THREADS.load(Relaxed), Relaxed);
}

/// Notes the stack of the present call, which is about the file or MPI function `subject`.
#[cold]
#[inline(never)]
pub fn take(counters: &'static Counters, habit: Habit, subject: TextId) {
    let samples = &counters.samples[habit as usize];
    let sample = &samples.ring[samples.taken.add(1) as usize % samples.ring.len()];
    sample.is_whole.set(0);
    sample.subject.set(subject);
    sys::keeping_errno(|| {
        note_frames(counters, sample);
        note_python_frames(sample);
    });
    fence(Release);
    sample.is_whole.set(1);
}

fn note_frames(counters: &Counters, sample: &Sample) {
    let mut places = sample.frames.iter();
    if MAY_UNWIND.load(Relaxed) {
        unwinder::visit_callers(&mut |address| {
            let Some(frame) = encode_frame(counters, address) else {
                return ControlFlow::Break(());
            };
            let Some(place) = places.next() else { return ControlFlow::Break(()) };
            place.set(frame);
            ControlFlow::Continue(())
        });
    }
    if let Some(end) = places.next() {
        end.set(0);
    }
}

/// The file of the code at an address, and its offset there.
fn encode_frame(counters: &Counters, address: usize) -> Option<u64> {
    let object = objects::find(|object| object.segment_of(address).is_some())?;
    let file = match object.path {
        // The program's key begins with its path.
        [] => process::PROGRAM.load(Relaxed),
        [b'/', ..] => counters.names.entry(&counters.texts, &[object.path], |_| {})?.key(),
        // SAFETY: the path is the loader's C string.
        relative => unsafe { crate::path::intern_absolute(counters, relative.as_ptr().cast())? },
    };
    Some(file << OFFSET_BITS | u64::from(u32::try_from(object.file_offset(address)?).ok()?))
}

/// The functions by which Python's own fault handler shows a stack. They need no lock.
#[repr(C)]
struct Python {
    thread_state: unsafe extern "C" fn() -> usize,
    dump_stack: unsafe extern "C" fn(fd: i32, thread_state: usize),
}

static PYTHON: OnceLock<Python> = OnceLock::new();
static IS_PYTHON: AtomicBool = AtomicBool::new(false);

/// The descriptor that Python is told to dump to. The wrapper of `write` knows it.
pub const PYTHON_DUMP_FD: i32 = -0x5247;

thread_local! {
    /// The room that is left for the dump that this thread is making.
    static DUMP_ROOM: Cell<&'static [AtomicU8]> = const { Cell::new(&[]) };
}

/// Looks among the objects that the program started with, since those are never unloaded.
pub fn look_for_python() {
    const THREAD_STATE: &[u8] = b"PyGILState_GetThisThreadState";
    let Some(python) = objects::find(|object| object.address_of(THREAD_STATE).is_some()) else {
        return;
    };
    IS_PYTHON.store(true, Relaxed);
    if let Some(thread_state) = python.address_of(THREAD_STATE)
        && let Some(dump_stack) = python.address_of(b"_Py_DumpTraceback")
    {
        // SAFETY: every Python 3 that exports these gives them these signatures.
        let python =
            unsafe { std::mem::transmute::<[usize; 2], Python>([thread_state, dump_stack]) };
        let _ = PYTHON.set(python);
    }
}

/// Whether the program is a Python interpreter.
pub fn is_python() -> bool {
    IS_PYTHON.load(Relaxed)
}

fn note_python_frames(sample: &'static Sample) {
    DUMP_ROOM.set(&sample.python);
    if let Some(python) = PYTHON.get() {
        // SAFETY: the frames are this thread's own, so they cannot change while it is here.
        unsafe {
            let state = (python.thread_state)();
            if state != 0 {
                (python.dump_stack)(PYTHON_DUMP_FD, state);
            }
        }
    }
    if let Some(end) = DUMP_ROOM.take().first() {
        end.store(0, Relaxed);
    }
}

/// Takes what Python writes to [`PYTHON_DUMP_FD`].
#[cold]
pub fn add_to_python_dump(text: &[u8]) {
    let room = DUMP_ROOM.get();
    for (cell, &byte) in room.iter().zip(text) {
        cell.store(byte, Relaxed);
    }
    DUMP_ROOM.set(room.get(text.len()..).unwrap_or_default());
}

interpose! { real;
    [pthread_create](thread: usize, attributes: usize, routine: usize, argument: usize) -> i32 {
        HAS_THREADS.store(true, Relaxed);
        if let Some(counters) = process::counters()
            && !Thread::current().is_in_mpi()
            && passes_mark(counters.threads.add(1), 1, 1)
        {
            take(counters, Habit::NewThread, 0);
        }
        real()
    }
}
