//! Finds the counters of a path.

use crate::counters::{Counters, PathCounts, Slot};
use crate::path::parent;

/// The counters of a file or folder.
pub type Place = &'static Slot<PathCounts>;

/// The nearest folder above a path that has counters. Every mount point has.
fn nearest_above(counters: &'static Counters, path: &[u8]) -> Option<Place> {
    let mut above = std::iter::successors(parent(path), |folder| parent(folder));
    above.find_map(|folder| counters.folders.find(folder))
}

/// The counters of a folder, or if there is no room for them those of the nearest above it.
pub fn folder(counters: &'static Counters, path: &[u8]) -> Option<Place> {
    if let Some(known) = counters.folders.find(path) {
        return Some(known);
    }
    let above = nearest_above(counters, path)?;
    let on_same_mount = |new: &PathCounts| new.mount.set(above.value.mount.get());
    counters.folders.entry(&counters.texts, &[path], on_same_mount).or(Some(above))
}

/// The counters of the folder in which a path is looked up.
pub fn folder_of(counters: &'static Counters, path: &[u8]) -> Option<Place> {
    folder(counters, parent(path).unwrap_or(path))
}

/// The counters of a file, or if there is no room for them those of its folder.
pub fn file(counters: &'static Counters, path: &[u8]) -> Option<Place> {
    if let Some(known) = counters.files.find(path) {
        return Some(known);
    }
    let folder = folder_of(counters, path)?;
    let on_same_mount = |new: &PathCounts| new.mount.set(folder.value.mount.get());
    let own = counters.files.entry(&counters.texts, &[path], on_same_mount);
    if own.is_none() {
        counters.has_more_files.set(1);
    }
    own.or(Some(folder))
}

/// Whether the counters are those of one file.
pub fn is_file(counters: &Counters, place: Place) -> bool {
    let table = &raw const counters.files as usize;
    (table..table + size_of_val(&counters.files)).contains(&(std::ptr::from_ref(place) as usize))
}
