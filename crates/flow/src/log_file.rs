//! The file of `-logfile`.

use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::path::Path;

use crate::identity::paths::Inode;

/// A file that a run only adds to, so that what it held before can be had back.
pub(crate) struct LogFile {
    file: File,
    /// What it was when it was opened.
    before: Metadata,
    added_bytes: u64,
}

impl LogFile {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        let file = File::options().append(true).create(true).open(path)?;
        Ok(Self { before: file.metadata()?, file, added_bytes: 0 })
    }

    pub(crate) fn write(&mut self, text: &str) -> io::Result<()> {
        self.added_bytes += text.len() as u64;
        self.file.write_all(text.as_bytes())
    }

    /// Whether it is the file that `other` describes, and held something before this run.
    pub(crate) fn adds_to(&self, other: &Metadata) -> bool {
        self.before.len() > 0 && Inode::of(&self.before) == Inode::of(other)
    }

    /// Removes what this run has added, unless that could remove someone else's text too.
    pub(crate) fn restore(self) -> io::Result<()> {
        if self.file.metadata()?.len() != self.before.len() + self.added_bytes {
            return Err(io::Error::other("something else has written to it too"));
        }
        self.file.set_len(self.before.len())?;
        self.file.set_modified(self.before.modified()?)
    }
}
