//! A file to be bound, seen as it was before any earlier binding.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::atomic::{FileId, Opened, Stamp};
use crate::elf::journal::{self, Choices};
use crate::elf::{Elf, identify};
use crate::error::Result;
use crate::object::Object;

pub(crate) struct Subject {
    pub(crate) path: PathBuf,
    pub(crate) stamp: Stamp,
    /// The file as it is.
    pub(crate) current: Arc<Object>,
    /// The file as it was built.
    pub(crate) original: Arc<Object>,
    /// What the last binding chose, if it is bound.
    pub(crate) earlier: Option<Choices>,
}

impl Subject {
    pub(crate) fn read(path: &Path, opened: &Opened) -> Result<Self> {
        let current = Arc::new(Object::read(opened)?);
        let (elf, earlier) = original(opened)?;
        let original = match earlier {
            Some(_) => Arc::new(Object::new(FileId::of(&opened.metadata), &elf)?),
            None => current.clone(),
        };
        let stamp = Stamp::of(&opened.metadata);
        Ok(Self { path: path.to_owned(), stamp, current, original, earlier })
    }

    /// The patterns that an earlier `--exclude` matched, followed by `more`.
    pub(crate) fn exclusions(&self, more: &[OsString]) -> Vec<OsString> {
        self.earlier.iter().flat_map(|earlier| &earlier.excluded).chain(more).cloned().collect()
    }
}

/// The file without its binding, and what that binding chose.
pub(crate) fn original(opened: &Opened) -> Result<(Elf, Option<Choices>)> {
    let image = opened.image();
    identify(&image)?;
    Ok(match journal::open(&image)? {
        Some((original, choices)) => (Elf::parse(original)?, Some(choices)),
        None => (Elf::parse(image)?, None),
    })
}
