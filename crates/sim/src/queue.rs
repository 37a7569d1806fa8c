//! Future events, in order of time and then of insertion.

use std::collections::VecDeque;

use crate::units::Time;

/// A radix heap: an event lies in the bucket of the highest bit in which its time differs from the
/// present. Many events at one instant, which is what parallel programs produce, cost no sorting.
pub(crate) struct Queue<T> {
    present: Time,
    /// The events of the present instant.
    due: VecDeque<T>,
    buckets: [Vec<(Time, T)>; 64],
    /// The earliest time in each bucket.
    earliest: [Time; 64],
    /// A bit for each bucket that holds something.
    filled: u64,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        let buckets = std::array::from_fn(|_| Vec::new());
        Self {
            present: Time::ZERO,
            due: VecDeque::new(),
            buckets,
            earliest: [Time::LIMIT; 64],
            filled: 0,
        }
    }
}

impl<T> Queue<T> {
    /// Adds an event. One that is dated before the last one taken happens next.
    #[inline]
    pub(crate) fn push(&mut self, time: Time, event: T) {
        if time <= self.present {
            return self.due.push_back(event);
        }
        let bucket = (time.0 ^ self.present.0).ilog2() as usize;
        self.buckets[bucket].push((time, event));
        self.earliest[bucket] = self.earliest[bucket].min(time);
        self.filled |= 1 << bucket;
    }

    /// When the next event happens.
    #[inline]
    pub(crate) fn next_time(&self) -> Option<Time> {
        if self.due.is_empty() {
            self.earliest.get(self.filled.trailing_zeros() as usize).copied()
        } else {
            Some(self.present)
        }
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<(Time, T)> {
        if self.due.is_empty() && self.filled != 0 {
            let bucket = self.filled.trailing_zeros() as usize;
            self.filled &= self.filled - 1;
            self.present = std::mem::replace(&mut self.earliest[bucket], Time::LIMIT);
            let mut events = std::mem::take(&mut self.buckets[bucket]);
            for (time, event) in events.drain(..) {
                self.push(time, event);
            }
            self.buckets[bucket] = events;
        }
        self.due.pop_front().map(|event| (self.present, event))
    }
}

#[test]
fn events_come_in_order_of_time_then_insertion() {
    let (mut random, mut queue) = (fastrand::Rng::with_seed(1), Queue::default());
    let (mut model, mut now) = (std::collections::BTreeSet::new(), Time::ZERO);
    for serial in 0..20_000 {
        let time = now + Time(random.u64(0..4) << random.u32(0..30));
        queue.push(time, serial);
        model.insert((time, serial));
        while random.u8(0..5) < 2 && !model.is_empty() {
            now = queue.next_time().unwrap();
            assert_eq!(queue.pop(), model.pop_first().filter(|first| first.0 == now));
        }
    }
}
