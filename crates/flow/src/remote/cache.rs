//! A host's copies of its client's files. Each is fetched once, and kept while there is room.

use std::collections::VecDeque;
use std::fs;
use std::path::PathBuf;

use rustc_hash::FxHashMap;

use super::parcel::Parcel;
use super::protocol::{FileKey, file_name};
use crate::site::{AttemptId, Input};

/// What a copy costs besides its bytes: a directory and a partly filled block.
const OVERHEAD: u64 = 8 << 10;

pub(super) struct Cache {
    root: PathBuf,
    copies: FxHashMap<FileKey, Copy>,
    /// Oldest first.
    arrived: VecDeque<(FileKey, u64)>,
    bytes: u64,
    budget: u64,
}

struct Copy {
    users: usize,
    /// Present until it has arrived.
    waiters: Option<Vec<AttemptId>>,
}

/// Where a copy stands when an attempt claims it.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Claim {
    Here,
    OnItsWay,
    MustFetch,
}

impl Cache {
    /// It may take half of the space that is free in `root` now.
    pub(super) fn new(root: PathBuf) -> Self {
        let free =
            rustix::fs::statvfs(&root).map_or(0, |it| it.f_bavail.saturating_mul(it.f_frsize));
        Self {
            root,
            copies: FxHashMap::default(),
            arrived: VecDeque::new(),
            bytes: 0,
            budget: free / 2,
        }
    }

    fn directory(&self, key: FileKey) -> PathBuf {
        self.root.join(format!("file-{:x}", key.0))
    }

    /// Where the copy is, or will be.
    pub(super) fn path(&self, input: &Input) -> PathBuf {
        self.directory(FileKey::of(input)).join(file_name(&input.source))
    }

    /// Keeps a copy until it is released.
    pub(super) fn claim(&mut self, key: FileKey, attempt: AttemptId) -> Claim {
        let copy = self.copies.entry(key).or_insert(Copy { users: 0, waiters: Some(Vec::new()) });
        copy.users += 1;
        let Some(waiters) = &mut copy.waiters else { return Claim::Here };
        waiters.push(attempt);
        if waiters.len() == 1 { Claim::MustFetch } else { Claim::OnItsWay }
    }

    pub(super) fn release(&mut self, key: FileKey) {
        self.copies.entry(key).and_modify(|copy| copy.users -= 1);
    }

    /// Takes in a fetched file, and gives the attempts that waited for it. After a failure, the
    /// next claim fetches it again.
    pub(super) fn store(
        &mut self,
        key: FileKey,
        parcel: Result<Parcel, String>,
    ) -> (Vec<AttemptId>, Result<Parcel, String>) {
        let stored = parcel.and_then(|parcel| {
            fs::rename(&parcel.directory, self.directory(key)).map_err(|it| it.to_string())?;
            Ok(parcel)
        });
        let Some(copy) = self.copies.get_mut(&key) else { return (Vec::new(), stored) };
        let waiters = std::mem::replace(&mut copy.waiters, stored.is_err().then(Vec::new));
        if let Ok(parcel) = &stored {
            self.bytes += parcel.bytes + OVERHEAD;
            self.arrived.push_back((key, parcel.bytes + OVERHEAD));
            self.trim();
        }
        (waiters.unwrap_or_default(), stored)
    }

    fn trim(&mut self) {
        for _ in 0..self.arrived.len() {
            let Some((key, bytes)) = self.arrived.pop_front_if(|_| self.bytes > self.budget) else {
                return;
            };
            if self.copies[&key].users > 0 {
                self.arrived.push_back((key, bytes));
            } else {
                self.copies.remove(&key);
                self.bytes -= bytes;
                let _ = fs::remove_dir_all(self.directory(key));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_fetched_once_and_only_unused_ones_make_room() {
        let root = tempfile::tempdir().unwrap();
        let mut cache = Cache { budget: 2 * OVERHEAD, ..Cache::new(root.path().into()) };
        let parcel = || {
            let directory = tempfile::tempdir_in(&root).unwrap().keep();
            Ok(Parcel { directory, bytes: 0, took: std::time::Duration::ZERO })
        };
        let ([used, unused, new], attempt) = ([1, 2, 3].map(FileKey), AttemptId(1));
        assert_eq!(cache.claim(used, attempt), Claim::MustFetch);
        assert_eq!(cache.claim(used, attempt), Claim::OnItsWay);
        assert_eq!(cache.store(used, Err("lost".into())).0.len(), 2);
        for key in [used, unused, new] {
            assert_eq!(cache.claim(key, attempt), Claim::MustFetch);
            assert!(cache.store(key, parcel()).1.is_ok());
            if key == unused {
                cache.release(key);
            }
        }
        let claims = [used, unused, new].map(|key| cache.claim(key, attempt));
        assert_eq!(claims, [Claim::Here, Claim::MustFetch, Claim::Here]);
        assert_eq!(fs::read_dir(&root).unwrap().count(), 2);
    }
}
