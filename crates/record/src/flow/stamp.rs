//! A file as it was at one moment.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// The first 64 bits of the BLAKE3 hash of a file, or a hash of those of a folder's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ContentHash(pub u64);

impl ContentHash {
    /// Reads the file at `path`, which has these attributes.
    pub fn of_file(path: &Path, metadata: &Metadata) -> io::Result<Self> {
        let mut hasher = blake3::Hasher::new();
        if metadata.len() > 0 {
            hasher.update_reader(File::open(path)?)?;
        }
        let mut first = [0; 8];
        hasher.finalize_xof().fill(&mut first);
        Ok(Self(u64::from_be_bytes(first)))
    }
}

/// A file as it was at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    /// Absolute, or a URL.
    pub path: String,
    /// Its length.
    pub bytes: u64,
    /// When it was last written, in nanoseconds since the Unix epoch.
    pub modified_ns: i64,
    /// What it held. Older records do not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<ContentHash>,
}

/// One way to know a version of a file again.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Version {
    Attributes { path: String, bytes: u64, modified_ns: i64 },
    Content { path: String, content: ContentHash },
}

/// How a file compares with the stamp that a run took of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Condition {
    /// The file is as it was.
    Unchanged,
    /// It holds something else, or has other attributes if its contents were not recorded.
    Changed,
    /// The file is gone.
    Missing,
    /// The file is a URL, and is not checked.
    Remote,
}

impl Stamp {
    /// A stamp of a file's attributes alone.
    pub fn of(path: String, metadata: &Metadata) -> Self {
        let modified_ns =
            metadata.mtime().saturating_mul(1_000_000_000).saturating_add(metadata.mtime_nsec());
        Self { path, bytes: metadata.len(), modified_ns, content: None }
    }

    /// Two stamps are of the same version if they have one of these in common.
    pub(super) fn versions(&self) -> impl Iterator<Item = Version> {
        let Self { path, bytes, modified_ns, content } = self.clone();
        let by_content = content.map(|content| Version::Content { path: path.clone(), content });
        by_content.into_iter().chain([Version::Attributes { path, bytes, modified_ns }])
    }

    pub(super) fn has_attributes_of(&self, other: &Stamp) -> bool {
        (self.bytes, self.modified_ns) == (other.bytes, other.modified_ns)
    }

    pub(super) fn has_content_of(&self, other: &Stamp) -> bool {
        self.content.is_some() && self.content == other.content
    }

    /// Compares the file as it is now with this stamp.
    pub(super) fn condition(&self) -> Condition {
        if !self.path.starts_with('/') {
            return Condition::Remote;
        }
        let Ok(now) = fs::metadata(&self.path) else { return Condition::Missing };
        let has_same_content = |content: ContentHash| {
            let hash = || ContentHash::of_file(self.path.as_ref(), &now).ok();
            now.is_file() && now.len() == self.bytes && hash() == Some(content)
        };
        if self.has_attributes_of(&Stamp::of(String::new(), &now))
            || self.content.is_some_and(has_same_content)
        {
            Condition::Unchanged
        } else {
            Condition::Changed
        }
    }
}
