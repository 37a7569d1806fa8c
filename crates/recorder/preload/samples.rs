//! Now and then notes who made a call, so that a finding can point at the user's own line.

use std::ops::ControlFlow;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicBool, fence};

use crate::counters::{Counters, Habit, OFFSET_BITS, Sample, TextId};
use crate::process::{self, HAS_THREADS, Thread};
use crate::{objects, python, sys, unwinder};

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
        python::note_frames(sample);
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
