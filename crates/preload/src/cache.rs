//! The copies that a node keeps from job to job. Any number of processes may share them.

use std::fs::{self, File, FileTimes, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use regatta_host::whole_file::{self, Draft};
use regatta_node::FileCache;

use crate::error::At;
use crate::listing::Source;

/// The entry of the user's cache that holds these copies.
const FOLDER: &str = "trees.1";
/// The copies take at most this, and at most half of the space that they could take.
const MOST_BYTES: u64 = 20 << 30;
/// A copy that was used this recently may be on its way to another node, and is not removed.
const IN_USE_TIME: Duration = Duration::from_secs(60);
/// What a copy costs besides its bytes.
const OVERHEAD_BYTES: u64 = 4 << 10;

/// A folder of whole files, each named for a version of its original. Its time of access says when a
/// copy was last used.
pub(crate) struct Cache {
    /// The folder for temporary files that the cache is in.
    temporary: PathBuf,
    folder: PathBuf,
    most_bytes: u64,
    /// Copies are not flushed to the disk, so those from before a restart may be damaged. This is
    /// part of their names, and they are never found again.
    boot_id: Vec<u8>,
    /// How many bytes may be added before the folder is measured again.
    allowance: Mutex<u64>,
}

impl Cache {
    /// Opens this user's cache in a folder for temporary files.
    pub(crate) fn open(temporary: &Path) -> io::Result<Self> {
        let boot_id = Path::new("/proc/sys/kernel/random/boot_id");
        let cache = Self {
            temporary: temporary.to_owned(),
            folder: FileCache::user_folder(temporary).join(FOLDER),
            most_bytes: MOST_BYTES,
            boot_id: fs::read(boot_id).at(boot_id)?,
            allowance: Mutex::new(0),
        };
        cache.make_folder()?;
        Ok(cache)
    }

    fn make_folder(&self) -> io::Result<()> {
        let outer = FileCache::of_user(&self.temporary);
        let outer = outer.at(&FileCache::user_folder(&self.temporary))?;
        if !outer.holds(FOLDER) {
            fs::create_dir_all(&self.folder).at(&self.folder)?;
        }
        Ok(())
    }

    /// Checks that the folder is still this user's, and makes it again if it is gone. A pool can
    /// outlive a cleaning of `/tmp`, after which anyone could make a folder of the same name.
    pub(crate) fn check(&self) -> io::Result<()> {
        let user = rustix::process::geteuid().as_raw();
        let is_own = |folder: &Path| {
            folder.symlink_metadata().is_ok_and(|found| found.is_dir() && found.uid() == user)
        };
        if self.folder.ancestors().take(2).all(is_own) { Ok(()) } else { self.make_folder() }
    }

    pub(crate) fn path(&self, source: &Source) -> PathBuf {
        let name = blake3::Hasher::new().update(&source.version.0).update(&self.boot_id).finalize();
        self.folder.join(&name.to_hex()[..32])
    }

    /// Opens a copy, which then counts as used now.
    pub(crate) fn get(&self, source: &Source) -> Option<File> {
        let file = File::open(self.path(source)).ok()?;
        file.set_times(FileTimes::new().set_accessed(SystemTime::now())).ok()?;
        Some(file)
    }

    /// Adds the copy that `write` writes. It appears whole or not at all.
    pub(crate) fn add(
        &self,
        source: &Source,
        write: impl FnOnce(&File) -> io::Result<()>,
    ) -> io::Result<File> {
        self.reserve(source.size + OVERHEAD_BYTES).at(&self.folder)?;
        let draft = Draft::new(&self.path(source), whole_file::PRIVATE).at(&self.folder)?;
        write(draft.file())?;
        let permissions = source.attributes.permissions | 0o400;
        draft.file().set_permissions(Permissions::from_mode(permissions))?;
        rustix::fs::futimens(draft.file(), &source.attributes.times())?;
        draft.file().set_times(FileTimes::new().set_accessed(SystemTime::now()))?;
        let copy = File::open(draft.path())?;
        draft.publish().at(&self.folder)?;
        Ok(copy)
    }

    fn reserve(&self, bytes: u64) -> io::Result<()> {
        let mut allowance = self.allowance.lock().unwrap_or_else(PoisonError::into_inner);
        if *allowance < bytes {
            *allowance = self.make_room(bytes)?;
        }
        *allowance -= bytes;
        Ok(())
    }

    /// Removes the copies that have been unused for longest until `bytes` fit, and gives a new
    /// allowance. That is a small part of the limit, since other processes add copies too.
    fn make_room(&self, bytes: u64) -> io::Result<u64> {
        let entries = fs::read_dir(&self.folder)?.flatten();
        let mut copies =
            Vec::from_iter(entries.filter_map(|entry| Some((entry.metadata().ok()?, entry))));
        copies.sort_by_key(|(metadata, _)| metadata.atime());
        let mut held: u64 = copies.iter().map(|(it, _)| it.len() + OVERHEAD_BYTES).sum();
        let disk = rustix::fs::statvfs(&self.folder)?;
        let limit = self.most_bytes.min((disk.f_bavail * disk.f_frsize + held) / 2);
        let wanted = bytes.max(limit / 16);
        for (metadata, entry) in copies {
            let is_idle = metadata.accessed()?.elapsed().is_ok_and(|age| age > IN_USE_TIME);
            if held + wanted <= limit || bytes > limit || !is_idle {
                break;
            }
            // Another process may have removed it first.
            let _ = fs::remove_file(entry.path());
            held -= metadata.len() + OVERHEAD_BYTES;
        }
        if held + bytes > limit {
            return Err(io::Error::other(format!("its limit of {} MiB is reached", limit >> 20)));
        }
        Ok(wanted.min(limit - held))
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::listing::{Attributes, Version};

    fn source(number: u8) -> Source {
        let version = Version([number; 16]);
        Source { path: "file".into(), size: 1, version, attributes: Attributes::default() }
    }

    fn add(cache: &Cache, number: u8) -> io::Result<File> {
        cache.add(&source(number), |mut file| file.write_all(b"x"))
    }

    #[test]
    fn a_full_cache_drops_what_is_idle_and_otherwise_refuses() {
        let temporary = tempfile::tempdir().unwrap();
        let most_bytes = 2 * (1 + OVERHEAD_BYTES);
        let cache = Cache { most_bytes, ..Cache::open(temporary.path()).unwrap() };
        add(&cache, 1).unwrap();
        let second = add(&cache, 2).unwrap();
        assert!(add(&cache, 3).unwrap_err().to_string().contains("limit"));
        second.set_times(FileTimes::new().set_accessed(SystemTime::UNIX_EPOCH)).unwrap();
        add(&cache, 3).unwrap();
        assert_eq!([1, 2, 3].map(|it| cache.get(&source(it)).is_some()), [true, false, true]);
    }

    #[test]
    fn a_cache_that_was_cleaned_away_is_made_again_but_a_link_in_its_place_is_refused() {
        let temporary = tempfile::tempdir().unwrap();
        let cache = Cache::open(temporary.path()).unwrap();
        let outer = FileCache::user_folder(temporary.path());
        fs::remove_dir_all(&outer).unwrap();
        cache.check().unwrap();
        add(&cache, 1).unwrap();
        let elsewhere = temporary.path().join("elsewhere");
        fs::rename(&outer, &elsewhere).unwrap();
        std::os::unix::fs::symlink(&elsewhere, &outer).unwrap();
        assert!(cache.check().unwrap_err().to_string().contains("not private"));
    }

    #[test]
    fn a_copy_that_was_cut_short_leaves_nothing() {
        let temporary = tempfile::tempdir().unwrap();
        let cache = Cache::open(temporary.path()).unwrap();
        let write_half =
            |mut file: &File| file.write_all(b"half").and(Err(io::Error::other("lost")));
        cache.add(&source(1), write_half).unwrap_err();
        assert_eq!(fs::read_dir(&cache.folder).unwrap().count(), 0);
    }
}
