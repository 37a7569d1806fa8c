//! A queue of finished MPI calls, which a rank's threads fill and the agent drains.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::counter::Counter;
use super::table::TextId;

/// Calls that may wait for the agent. A rank never waits: further calls are dropped and counted.
const CAPACITY: u64 = 1 << 16;

/// One finished call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// The function's name.
    pub function: TextId,
    /// The name that was given to `MPI_File_open`, for a call on a file.
    pub file: TextId,
    /// When the call began, on the rank's clock.
    pub started: u64,
    /// When it ended.
    pub ended: u64,
    /// The count that it was passed, times the size of its datatype.
    pub bytes: Option<u64>,
}

#[repr(C)]
struct Cell {
    /// The span's position in the queue plus one, which is written last.
    position: AtomicU64,
    /// The span's fields, with its bytes plus one, or zero for none.
    fields: [Counter; 5],
}

/// The queue.
#[repr(C)]
pub struct SpanRing {
    pushed: AtomicU64,
    popped: AtomicU64,
    /// How many spans found no room.
    pub dropped: Counter,
    cells: [Cell; CAPACITY as usize],
}

impl SpanRing {
    /// Adds a span, or counts it as dropped.
    pub fn push(&self, span: Span) {
        let next = |pushed: u64| {
            (pushed.saturating_sub(self.popped.load(Acquire)) < CAPACITY).then_some(pushed + 1)
        };
        let Ok(position) = self.pushed.fetch_update(Relaxed, Relaxed, next) else {
            self.dropped.add(1);
            return;
        };
        let bytes = span.bytes.map_or(0, |bytes| bytes.saturating_add(1));
        let cell = &self.cells[(position % CAPACITY) as usize];
        let values = [span.function, span.file, span.started, span.ended, bytes];
        for (field, value) in cell.fields.iter().zip(values) {
            field.set(value);
        }
        cell.position.store(position + 1, Release);
    }

    /// Takes the spans that are waiting, oldest first. Only the agent may call this.
    pub fn drain(&self) -> impl Iterator<Item = Span> {
        std::iter::from_fn(|| self.pop()).take(CAPACITY as usize)
    }

    fn pop(&self) -> Option<Span> {
        let position = self.popped.load(Relaxed);
        let cell = &self.cells[(position % CAPACITY) as usize];
        if cell.position.load(Acquire) != position.wrapping_add(1) {
            return None;
        }
        let [function, file, started, ended, bytes] = cell.fields.each_ref().map(Counter::get);
        self.popped.store(position.wrapping_add(1), Release);
        Some(Span { function, file, started, ended, bytes: bytes.checked_sub(1) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_queue_drops_the_newest_and_then_goes_on() {
        // SAFETY: the ring is made of atomics, for which all zeros is a value.
        let ring: Box<SpanRing> = unsafe { Box::new_zeroed().assume_init() };
        let span = |started| Span { function: 1, file: 0, started, ended: 0, bytes: Some(0) };
        for started in 0..CAPACITY + 3 {
            ring.push(span(started));
        }
        assert!(ring.drain().eq((0..CAPACITY).map(span)));
        ring.push(span(7));
        assert_eq!((Vec::from_iter(ring.drain()), ring.dropped.get()), (vec![span(7)], 3));
    }
}
