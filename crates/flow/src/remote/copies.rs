//! A host's copies of its client's files. Each is fetched once, and kept while there is room.

use std::path::{Path, PathBuf};

use regatta_node::FileCache;
use rustc_hash::FxHashMap;

use super::protocol::{FileKey, file_name};
use super::transfer::{Transfer, TransferError};
use crate::files;
use crate::site::{AttemptId, Input, version_of};

/// The copies that a host has, and those that it has asked for.
pub(super) struct Copies {
    cache: FileCache,
    /// The files that are on their way, and the attempts that wait for each.
    awaited: FxHashMap<FileKey, Vec<AttemptId>>,
    /// The files of each copy as they were when it arrived.
    arrivals: FxHashMap<FileKey, Vec<ArrivedFile>>,
}

/// A copied file, or one file of a copied folder.
struct ArrivedFile {
    path: PathBuf,
    version: Option<u64>,
}

fn version_at(path: &Path) -> Option<u64> {
    path.symlink_metadata().ok().map(|metadata| version_of(&metadata))
}

/// Where a copy stands when an attempt claims it.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum CopyState {
    Here,
    /// It has been asked for already, and has not arrived.
    OnItsWay,
    /// Nobody has asked for it yet, so the caller must.
    MustFetch,
}

fn entry_name(key: FileKey) -> String {
    format!("file-{:x}", key.0)
}

impl Copies {
    pub(super) fn new(cache: FileCache) -> Self {
        Self { cache, awaited: FxHashMap::default(), arrivals: FxHashMap::default() }
    }

    /// Where the copy is, or will be.
    pub(super) fn path(&self, input: &Input) -> PathBuf {
        self.cache.path(&entry_name(FileKey::of(input))).join(file_name(&input.source))
    }

    /// Keeps a copy until it is released.
    pub(super) fn claim(&mut self, key: FileKey, attempt: AttemptId) -> CopyState {
        let name = entry_name(key);
        self.cache.pin(&name);
        if self.cache.holds(&name) {
            return CopyState::Here;
        }
        let waiting = self.awaited.entry(key).or_default();
        waiting.push(attempt);
        if waiting.len() == 1 { CopyState::MustFetch } else { CopyState::OnItsWay }
    }

    /// Whether any file of a copy has been written to or removed since it arrived.
    pub(super) fn has_changed(&self, key: FileKey) -> bool {
        let mut arrived = self.arrivals.get(&key).into_iter().flatten();
        arrived.any(|file| version_at(&file.path) != file.version)
    }

    pub(super) fn release(&mut self, key: FileKey) {
        self.cache.unpin(&entry_name(key));
    }

    /// Takes in a fetched file, and gives the attempts that waited for it. After a failure, the
    /// next claim fetches it again.
    pub(super) fn store(&mut self, key: FileKey, fetched: Transfer) -> (Vec<AttemptId>, Transfer) {
        let stored = fetched.and_then(|files| {
            let inserted = self.cache.insert(&entry_name(key), &files.directory, files.bytes);
            inserted.map_err(|cause| TransferError::at(&files.directory, &cause))?;
            let entry = self.cache.path(&entry_name(key));
            let mut arrived = Vec::new();
            for name in files::files_below(&entry).unwrap_or_default() {
                let path = entry.join(name);
                arrived.push(ArrivedFile { version: version_at(&path), path });
            }
            self.arrivals.insert(key, arrived);
            Ok(files)
        });
        (self.awaited.remove(&key).unwrap_or_default(), stored)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::remote::transfer::ReceivedFiles;

    #[test]
    fn a_file_is_fetched_once_and_only_unused_ones_make_room() {
        let root = tempfile::tempdir().unwrap();
        let budget = 2 * FileCache::ENTRY_OVERHEAD_BYTES;
        let mut cache = Copies::new(FileCache::with_budget(root.path().into(), budget));
        let files = || {
            let directory = tempfile::tempdir_in(&root).unwrap().keep();
            Ok(ReceivedFiles { directory, bytes: 0, took: std::time::Duration::ZERO })
        };
        let [used, unused, new] = [1, 2, 3].map(FileKey);
        let attempt = AttemptId(1);
        assert_eq!(cache.claim(used, attempt), CopyState::MustFetch);
        assert_eq!(cache.claim(used, attempt), CopyState::OnItsWay);
        assert_eq!(cache.store(used, Err(TransferError::Withdrawn)).0.len(), 2);
        for key in [used, unused, new] {
            assert_eq!(cache.claim(key, attempt), CopyState::MustFetch);
            assert!(cache.store(key, files()).1.is_ok());
            if key == unused {
                cache.release(key);
            }
        }
        let claims = [used, unused, new].map(|key| cache.claim(key, attempt));
        assert_eq!(claims, [CopyState::Here, CopyState::MustFetch, CopyState::Here]);
        assert_eq!(fs::read_dir(&root).unwrap().count(), 2);
    }
}
