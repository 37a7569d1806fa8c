//! Hash tables of a fixed size that many processes fill without a lock.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use super::counter::Counter;

/// Where a text is among the [`Texts`]. Zero stands for none.
pub type TextId = u64;

/// Byte strings that are added and never changed.
#[repr(C)]
pub struct Texts {
    used: Counter,
    /// Each text follows two bytes that hold its length.
    bytes: [AtomicU8; 3 << 19],
}

impl Texts {
    /// Stores the parts as one text, with a zero byte between them, if there is room.
    pub fn add(&self, parts: &[&[u8]]) -> Option<TextId> {
        let length = u16::try_from(joined(parts).count()).ok()?;
        let start = self.used.add(u64::from(length) + 2) as usize;
        let place = self.bytes.get(start..)?.get(..usize::from(length) + 2)?;
        for (cell, byte) in place.iter().zip(length.to_le_bytes().into_iter().chain(joined(parts)))
        {
            cell.store(byte, Relaxed);
        }
        Some(start as u64 + 2)
    }

    /// The bytes of a text. An id that names none gives no bytes.
    pub fn bytes(&self, id: TextId) -> impl Iterator<Item = u8> {
        let text = || {
            let (before, after) = self.bytes.split_at_checked(id as usize)?;
            let [low, high] = before.last_chunk()?;
            after.get(..u16::from_le_bytes([low.load(Relaxed), high.load(Relaxed)]).into())
        };
        text().unwrap_or_default().iter().map(|cell| cell.load(Relaxed))
    }

    /// A text as a string.
    pub fn string(&self, id: TextId) -> String {
        String::from_utf8_lossy(&Vec::from_iter(self.bytes(id))).into_owned()
    }
}

fn joined<'a>(parts: &'a [&[u8]]) -> impl Iterator<Item = u8> + 'a {
    parts.iter().flat_map(|part| [0].into_iter().chain(part.iter().copied())).skip(1)
}

/// A key and its value.
#[repr(C)]
pub struct Slot<T> {
    /// The key's [`TextId`], which is written last.
    key: AtomicU64,
    hash: Counter,
    /// What is counted for the key.
    pub value: T,
}

impl<T> Slot<T> {
    /// The text of its key.
    #[inline]
    pub fn key(&self) -> TextId {
        self.key.load(Acquire)
    }
}

/// Up to `N` values by key. Keys are told apart by a hash of 64 bits, and never removed.
#[repr(C)]
pub struct Table<T, const N: usize> {
    used: Counter,
    /// Twice as many buckets as slots, each holding a slot's index plus one.
    buckets: [[AtomicU32; 2]; N],
    /// Slots are used from the start, so that a small table touches few pages.
    slots: [Slot<T>; N],
}

impl<T, const N: usize> Table<T, N> {
    /// A hash of a key's parts: FNV-1a, stirred after each part.
    pub fn hash(parts: &[&[u8]]) -> u64 {
        let mut hash = 0xcbf2_9ce4_8422_2325_u64;
        for part in parts {
            for &byte in *part {
                hash = (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
            }
            // Paths often differ only in their last bytes, which this spreads over all bits.
            hash = (hash ^ hash >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            hash ^= hash >> 32;
        }
        hash
    }

    fn buckets_from(&self, hash: u64) -> impl Iterator<Item = &AtomicU32> {
        let (before, after) = self.buckets.as_flattened().split_at(hash as usize % (2 * N));
        after.iter().chain(before)
    }

    fn slot_in(&self, bucket: u32) -> Option<&Slot<T>> {
        self.slots.get(bucket.checked_sub(1)? as usize)
    }

    fn find_hash(&self, hash: u64) -> Option<&Slot<T>> {
        let mut slots = self.buckets_from(hash).map_while(|at| self.slot_in(at.load(Acquire)));
        slots.find(|slot| slot.hash.get() == hash)
    }

    /// The slot of a key, if it has one.
    pub fn find(&self, key: &[u8]) -> Option<&Slot<T>> {
        self.find_hash(Self::hash(&[key]))
    }

    /// The slot of a key, unless it is new and there is no room. A new value is given to `prepare`
    /// before others can find it.
    pub fn entry(
        &self,
        texts: &Texts,
        key: &[&[u8]],
        prepare: impl FnOnce(&T),
    ) -> Option<&Slot<T>> {
        let hash = Self::hash(key);
        if let Some(known) = self.find_hash(hash) {
            return Some(known);
        }
        let index = self.used.add(1) as usize;
        let slot = self.slots.get(index)?;
        let text = texts.add(key)?;
        prepare(&slot.value);
        slot.hash.set(hash);
        slot.key.store(text, Release);
        for bucket in self.buckets_from(hash) {
            let Err(taken) = bucket.compare_exchange(0, index as u32 + 1, AcqRel, Acquire) else {
                return Some(slot);
            };
            // Another process may have added the same key meanwhile. Ours then stays at zero.
            if let Some(other) = self.slot_in(taken).filter(|other| other.hash.get() == hash) {
                return Some(other);
            }
        }
        None
    }

    /// The slots in use. A key can appear twice, and then one of its values is zero.
    pub fn slots(&self) -> impl Iterator<Item = &Slot<T>> {
        self.slots.iter().take(self.used.get() as usize).filter(|slot| slot.key() != 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn zeroed<T>() -> Box<T> {
        // SAFETY: the tables are made of atomics, for which all zeros is a value.
        unsafe { Box::new_zeroed().assume_init() }
    }

    #[test]
    fn threads_that_race_to_add_keys_lose_no_count() {
        let (texts, table) = (zeroed::<Texts>(), zeroed::<Table<Counter, 512>>());
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for number in 0..10_000 {
                        let key = format!("/file{}", number % 100);
                        table.entry(&texts, &[key.as_bytes()], |_| {}).unwrap().value.add(1);
                    }
                });
            }
        });
        let slot = table.find(b"/file42").unwrap();
        assert_eq!((texts.string(slot.key()).as_str(), slot.value.get()), ("/file42", 400));
        assert_eq!(table.slots().map(|slot| slot.value.get()).sum::<u64>(), 40_000);
    }

    #[test]
    fn a_full_table_keeps_its_keys_and_takes_no_more() {
        let (texts, table) = (zeroed::<Texts>(), zeroed::<Table<Counter, 4>>());
        let fits = |key: u8| table.entry(&texts, &[&[key], b"x"], |_| {}).is_some();
        assert_eq!([1, 2, 3, 4, 5, 1].map(fits), [true, true, true, true, false, true]);
        assert_eq!(texts.string(table.slots().next().unwrap().key()), "\u{1}\0x");
        assert_eq!(texts.string(0) + &texts.string(u64::MAX), "");
    }
}
