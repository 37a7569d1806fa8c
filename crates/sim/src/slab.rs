//! Storage for things that come and go by the million, addressed by small numbers.

use std::ops::{Index, IndexMut};

/// Stands for no entry.
pub(crate) const NONE: u32 = u32::MAX;

/// A vector that reuses the places of removed entries.
pub(crate) struct Slab<T> {
    entries: Vec<T>,
    free: Vec<u32>,
}

impl<T> Default for Slab<T> {
    fn default() -> Self {
        Self { entries: Vec::new(), free: Vec::new() }
    }
}

impl<T> Slab<T> {
    #[inline]
    pub(crate) fn insert(&mut self, entry: T) -> u32 {
        if let Some(id) = self.free.pop() {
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
        self.free.pop().unwrap_or_else(|| self.insert(T::default()))
    }

    /// Frees a place. Its entry can still be read until the next insertion.
    pub(crate) fn remove(&mut self, id: u32) {
        self.free.push(id);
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
