//! Storage for things that come and go by the million, addressed by small numbers.

use std::ops::{Index, IndexMut};

/// The index that means "no entry".
pub(crate) const NONE: u32 = u32::MAX;
/// Fewer places than this are still in the processor's caches.
const BURST: usize = 256;

/// A vector that reuses the places of removed entries.
pub(crate) struct Slab<T> {
    entries: Vec<T>,
    free: Vec<u32>,
    /// How many places have been freed since one was last taken.
    freed: usize,
}

impl<T> Default for Slab<T> {
    fn default() -> Self {
        Self { entries: Vec::new(), free: Vec::new(), freed: 0 }
    }
}

impl<T> Slab<T> {
    /// Ranks in step free thousands of places at once. Handing those out in order again, and not
    /// shuffled further at each step, keeps the next step's accesses sequential.
    #[inline]
    fn take_free(&mut self) -> Option<u32> {
        let freed = std::mem::take(&mut self.freed);
        if freed > BURST {
            let first = self.free.len() - freed;
            self.free[first..].sort_unstable_by(|a, b| b.cmp(a));
        }
        self.free.pop()
    }

    #[inline]
    pub(crate) fn insert(&mut self, entry: T) -> u32 {
        if let Some(id) = self.take_free() {
            self[id] = entry;
            return id;
        }
        self.entries.push(entry);
        self.entries.len() as u32 - 1
    }

    /// A free place, with whatever its last entry left in it: its buffers can be used again.
    pub(crate) fn recycle(&mut self) -> u32
    where
        T: Default,
    {
        self.take_free().unwrap_or_else(|| self.insert(T::default()))
    }

    /// Frees a place. Its entry can still be read until the next insertion.
    pub(crate) fn remove(&mut self, id: u32) {
        self.free.push(id);
        self.freed += 1;
    }

    /// Every place, free or not.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.entries.iter()
    }
}

impl<T> Index<u32> for Slab<T> {
    type Output = T;

    fn index(&self, id: u32) -> &T {
        &self.entries[id as usize]
    }
}

impl<T> IndexMut<u32> for Slab<T> {
    fn index_mut(&mut self, id: u32) -> &mut T {
        &mut self.entries[id as usize]
    }
}
