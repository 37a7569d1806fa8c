//! Why a file was left as it is.

use std::io;
use std::path::{Path, PathBuf};

/// A failure, with the file it concerns.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct Error {
    /// The file that was being read or written.
    pub path: PathBuf,
    /// What is wrong with it.
    pub cause: Cause,
}

/// What is wrong with a file. Each message completes a line that starts with the file's name.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message says what its variant is")]
pub enum Cause {
    #[error("not an ELF file")]
    NotElf,
    #[error("a script; bind its interpreter instead")]
    Script,
    #[error("statically linked, so it searches for no library")]
    Static,
    #[error("an ELF file, but neither a program nor a shared library")]
    NotLoadable,
    #[error("truncated or damaged ELF file: {0}")]
    Malformed(&'static str),
    #[error("has {0} hard links, and replacing one would split them; copy the file first")]
    HardLinks(u64),
    #[error("is {0}, and the loader searches differently for such a program")]
    Privileged(&'static str),
    #[error("cannot be edited: {0}")]
    Unsupported(String),
    #[error("needs {0}, which the loader would not find; `regatta bind --check` shows the tree")]
    Missing(String),
    #[error("{0}")]
    Replacement(String),
    #[error("was changed after it was bound (by strip, say), so its original bytes are gone")]
    JournalLost,
    #[error("was bound by a newer regatta (format {0})")]
    NewerFormat(u32),
    #[error("changed while it was being bound; try again")]
    Raced,
    #[error("its folder cannot be written ({0}); `regatta run --bind` binds for one run instead")]
    ReadOnly(io::Error),
    #[error("its {0} cannot be kept: {1}")]
    Attribute(String, io::Error),
    #[error("{0}")]
    Python(String),
    #[error("{0}")]
    Io(#[from] io::Error),
}

impl Cause {
    pub(crate) fn at(self, path: &Path) -> Error {
        Error { path: path.to_owned(), cause: self }
    }

    /// Whether the file never had anything to bind, as most files in a store do not.
    pub fn is_irrelevant(&self) -> bool {
        matches!(self, Self::NotElf | Self::Script | Self::Static | Self::NotLoadable)
    }

    /// Whether the file is sound, and was left alone as a precaution.
    pub fn is_precaution(&self) -> bool {
        matches!(self, Self::HardLinks(_) | Self::Privileged(_) | Self::Unsupported(_))
    }
}

impl From<rustix::io::Errno> for Cause {
    fn from(errno: rustix::io::Errno) -> Self {
        Self::Io(errno.into())
    }
}

pub(crate) type Result<T, E = Cause> = std::result::Result<T, E>;

/// Attaches a path to a failure.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T, Error>;
}

impl<T, E: Into<Cause>> At<T> for Result<T, E> {
    fn at(self, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| cause.into().at(path))
    }
}
