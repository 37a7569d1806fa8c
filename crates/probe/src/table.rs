//! A kernel map with typed keys and values.

use std::marker::PhantomData;
use std::os::fd::{AsFd, AsRawFd};
use std::ptr;

use bytemuck::{Pod, bytes_of, bytes_of_mut};
use libbpf_rs::{MapCore, MapFlags, MapHandle, Object};

use crate::error::Error;

/// Entries fetched by one system call.
const BATCH: usize = 256;

/// How full a kernel map is.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// The map's name.
    pub map: &'static str,
    /// The entries in it.
    pub entries: usize,
    /// The entries that it can hold.
    pub capacity: usize,
}

/// The map of `bpf/maps.h` with this name.
pub(crate) struct Table<K, V> {
    name: &'static str,
    map: MapHandle,
    types: PhantomData<(K, V)>,
}

pub(crate) fn handle(object: &Object, name: &str) -> Result<MapHandle, Error> {
    let map = object.maps().find(|map| map.name() == name).expect("the probe declares this map");
    MapHandle::try_from(&map).map_err(Error::refused(format!("the map `{name}`")))
}

impl<K: Pod, V: Pod> Table<K, V> {
    pub(crate) fn of(object: &Object, name: &'static str) -> Result<Self, Error> {
        let map = handle(object, name)?;
        let sizes = (map.key_size() as usize, map.value_size() as usize);
        assert_eq!(
            sizes,
            (size_of::<K>(), size_of::<V>()),
            "layout.rs and maps.h differ on `{name}`"
        );
        Ok(Self { name, map, types: PhantomData })
    }

    pub(crate) fn capacity(&self) -> usize {
        self.map.max_entries() as usize
    }

    pub(crate) fn usage(&self, entries: usize) -> Usage {
        Usage { map: self.name, entries, capacity: self.capacity() }
    }

    pub(crate) fn get(&self, key: &K) -> Option<V> {
        let mut value = V::zeroed();
        let found = self.map.lookup_into(bytes_of(key), bytes_of_mut(&mut value), MapFlags::ANY);
        found.ok()?.then_some(value)
    }

    /// Returns whether there was room.
    pub(crate) fn set(&self, key: &K, value: &V) -> bool {
        self.map.update(bytes_of(key), bytes_of(value), MapFlags::ANY).is_ok()
    }

    /// Changes an entry only if it is still there.
    pub(crate) fn replace(&self, key: &K, value: &V) {
        let _ = self.map.update(bytes_of(key), bytes_of(value), MapFlags::EXIST);
    }

    pub(crate) fn remove(&self, key: &K) {
        let _ = self.map.delete(bytes_of(key));
    }

    /// Removes an entry, and returns its last value.
    pub(crate) fn take(&self, key: &K) -> Option<V> {
        let mut value = V::zeroed();
        match self.map.lookup_into_and_delete(bytes_of(key), bytes_of_mut(&mut value)) {
            Ok(found) => found.then_some(value),
            // Before Linux 5.14, a hash cannot do both at once.
            Err(_) => self.get(key).inspect(|_| self.remove(key)),
        }
    }

    /// Visits every entry of a hash. libbpf-rs's iterator stops at the first batch that is not
    /// full, which a hash gives whenever its next bucket would not fit.
    pub(crate) fn each(&self, mut visit: impl FnMut(&K, &V)) {
        let mut keys = bytemuck::zeroed_vec::<K>(BATCH);
        let mut values = bytemuck::zeroed_vec::<V>(BATCH);
        // The position of this batch in the hash, which the first lacks, and that of the next.
        let mut from = None;
        let mut next = 0u32;
        loop {
            let mut count = BATCH as u32;
            // SAFETY: the buffers hold `count` keys and values of the sizes that `of` checked, and
            // a hash's position is one `u32`.
            let status = unsafe {
                libbpf_sys::bpf_map_lookup_batch(
                    self.map.as_fd().as_raw_fd(),
                    from.as_mut()
                        .map_or(ptr::null_mut(), |from: &mut u32| ptr::from_mut(from).cast()),
                    ptr::from_mut(&mut next).cast(),
                    keys.as_mut_ptr().cast(),
                    values.as_mut_ptr().cast(),
                    &mut count,
                    ptr::null(),
                )
            };
            if status == 0 || status == -libc::ENOENT {
                for (key, value) in keys.iter().zip(&values).take(count as usize) {
                    visit(key, value);
                }
            }
            if status != 0 {
                return;
            }
            from = Some(next);
        }
    }
}
