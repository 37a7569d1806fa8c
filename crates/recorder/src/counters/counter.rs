//! The number that all counters are made of.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// One number of the account.
#[derive(Debug, Default)]
#[repr(transparent)]
pub struct Counter(AtomicU64);

impl Counter {
    /// Its value.
    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// Replaces its value.
    #[inline]
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    /// Adds to it, and returns the value before.
    #[inline]
    pub fn add(&self, amount: u64) -> u64 {
        self.0.fetch_add(amount, Relaxed)
    }

    /// The same, but several times faster, for a counter that only one thread adds to.
    #[inline]
    pub fn add_alone(&self, amount: u64) -> u64 {
        let before = self.get();
        self.set(before.wrapping_add(amount));
        before
    }

    /// Raises it to at least `value`.
    #[inline]
    pub fn raise(&self, value: u64) {
        if value > self.get() {
            self.0.fetch_max(value, Relaxed);
        }
    }

    /// Sets it if it is still zero, and returns its value either way.
    pub fn set_once(&self, value: u64) -> u64 {
        self.0.compare_exchange(0, value, Relaxed, Relaxed).err().unwrap_or(value)
    }
}
