//! What the trees held when a job began.

use std::ffi::OsString;
use std::path::PathBuf;

use rustix::fs::{Timespec, Timestamps};
use serde::{Deserialize, Serialize};

/// A larger file is not fetched while a process waits for it, and is not copied into memory.
pub(crate) const LARGE_FILE_BYTES: u64 = 16 << 20;

/// Every entry that a mirror shows. A folder comes before what is in it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Listing {
    pub(crate) entries: Vec<Entry>,
}

/// A file, folder or link.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    /// The position of its folder. A *root*, over which a mirror is mounted, has none.
    pub(crate) parent: Option<usize>,
    /// Its name in that folder, or the whole path of a root.
    pub(crate) name: OsString,
    pub(crate) attributes: Attributes,
    pub(crate) kind: Kind,
}

/// What a copy has in common with its original, besides the content.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Attributes {
    pub(crate) permissions: u32,
    pub(crate) modified_seconds: i64,
    pub(crate) modified_nanoseconds: u32,
}

/// How a mirror shows an entry.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Kind {
    /// A folder whose entries are all in the listing.
    Folder,
    /// A symbolic link with this target.
    Link(OsString),
    /// A file that is copied to the nodes: before the job starts if it is foreseen, and otherwise
    /// when it is opened.
    File { size: u64, version: Version, is_foreseen: bool },
    /// A folder that is passed through.
    RealFolder,
    /// Anything else that is passed through.
    RealFile,
}

/// Names a file as it was at one time. No change to the file leaves this as it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Version(pub(crate) [u8; 16]);

/// A file whose content a node wants.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Source {
    pub(crate) path: OsString,
    pub(crate) size: u64,
    pub(crate) version: Version,
    pub(crate) attributes: Attributes,
}

impl Attributes {
    pub(crate) fn times(self) -> Timestamps {
        let time =
            Timespec { tv_sec: self.modified_seconds, tv_nsec: self.modified_nanoseconds.into() };
        Timestamps { last_access: time, last_modification: time }
    }
}

impl Listing {
    /// The real path of each entry.
    pub(crate) fn paths(&self) -> Vec<PathBuf> {
        self.paths_from(|position| self.entries[position].name.clone().into())
    }

    /// The path of each entry, given that of the root at each position.
    pub(crate) fn paths_from(&self, root: impl Fn(usize) -> PathBuf) -> Vec<PathBuf> {
        let mut paths: Vec<PathBuf> = Vec::with_capacity(self.entries.len());
        for (position, entry) in self.entries.iter().enumerate() {
            paths.push(match entry.parent {
                Some(parent) => paths[parent].join(&entry.name),
                None => root(position),
            });
        }
        paths
    }
}
