//! A node's copies of files that came from elsewhere.

use std::collections::{HashMap, VecDeque};
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use regatta_host::whole_file;

use crate::guard::Leftover;

/// An entry that nobody has asked for in this long is removed from a user's cache.
const MAX_UNUSED_TIME: Duration = Duration::from_secs(7 * 24 * 3600);

/// A folder of files and folders, each under a name that changes when its content does.
///
/// An entry appears whole. When the entries that this process added exceed the budget, the oldest
/// that are not pinned are removed.
pub struct FileCache {
    folder: PathBuf,
    budget_bytes: u64,
    /// What this process has added and not removed, oldest first.
    added: VecDeque<Added>,
    added_bytes: u64,
    /// How many users each pinned entry has.
    pins: HashMap<String, usize>,
}

struct Added {
    name: String,
    bytes: u64,
}

impl FileCache {
    /// What an entry costs besides its bytes: a directory, and a partly filled block.
    pub const ENTRY_OVERHEAD_BYTES: u64 = 8 << 10;

    /// A cache in a folder that exists. It may take half of the space that is free there now.
    pub fn new(folder: PathBuf) -> Self {
        let mount = rustix::fs::statvfs(&folder);
        let free = mount.map_or(0, |mount| mount.f_bavail.saturating_mul(mount.f_frsize));
        Self::with_budget(folder, free / 2)
    }

    /// A cache in a folder that exists, which may take so many bytes.
    pub fn with_budget(folder: PathBuf, budget_bytes: u64) -> Self {
        Self { folder, budget_bytes, added: VecDeque::new(), added_bytes: 0, pins: HashMap::new() }
    }

    /// Where this user's lasting cache is, in a folder for temporary files.
    pub fn user_folder(temporary: &Path) -> PathBuf {
        temporary.join(format!("regatta-cache-{}", rustix::process::geteuid().as_raw()))
    }

    /// Opens this user's lasting cache, and removes the entries that have long been unused.
    pub fn of_user(temporary: &Path) -> io::Result<Self> {
        let folder = Self::user_folder(temporary);
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        // Anyone can make a folder of this name in /tmp, and we execute what is in it.
        let found = fs::symlink_metadata(&folder)?;
        let is_own = found.uid() == rustix::process::geteuid().as_raw();
        if !found.is_dir() || !is_own || found.mode() & 0o077 != 0 {
            return Err(io::Error::other("it is not private to this user"));
        }
        for entry in fs::read_dir(&folder)?.flatten() {
            let used = entry.metadata().and_then(|metadata| metadata.modified());
            if used.is_ok_and(|used| used.elapsed().is_ok_and(|age| age > MAX_UNUSED_TIME)) {
                Leftover::Tree(entry.path()).remove();
            }
        }
        Ok(Self::new(folder))
    }

    /// Where an entry is, or will be.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// Whether the cache has an entry, which then counts as used now.
    pub fn holds(&self, name: &str) -> bool {
        File::open(self.path(name)).and_then(|entry| entry.set_modified(SystemTime::now())).is_ok()
    }

    /// Keeps an entry, present or to come, until it is unpinned as often as it was pinned.
    pub fn pin(&mut self, name: &str) {
        *self.pins.entry(name.to_owned()).or_default() += 1;
    }

    /// Undoes one [`FileCache::pin`].
    pub fn unpin(&mut self, name: &str) {
        let Some(users) = self.pins.get_mut(name) else { return };
        *users -= 1;
        if *users == 0 {
            self.pins.remove(name);
        }
    }

    /// Moves in a finished file or folder of so many bytes, from the same file system.
    pub fn insert(&mut self, name: &str, finished: &Path, bytes: u64) -> io::Result<()> {
        whole_file::move_into_place(finished, &self.path(name))?;
        let bytes = bytes + Self::ENTRY_OVERHEAD_BYTES;
        self.added.push_back(Added { name: name.to_owned(), bytes });
        self.added_bytes += bytes;
        self.make_room();
        Ok(())
    }

    fn make_room(&mut self) {
        for _ in 0..self.added.len() {
            let is_full = self.added_bytes > self.budget_bytes;
            let Some(oldest) = self.added.pop_front_if(|_| is_full) else { return };
            if self.pins.contains_key(&oldest.name) {
                self.added.push_back(oldest);
            } else {
                Leftover::Tree(self.path(&oldest.name)).remove();
                self.added_bytes -= oldest.bytes;
            }
        }
    }
}
