//! What a bound file carries after its last byte: how to get the original back, and what was chosen.
//!
//! The layout is `body, digest[32], body length (u32), format (u32), MAGIC`, little-endian, with the
//! body in postcard. Nothing here is loaded into memory at run time.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use super::image::Image;
use crate::error::{Cause, Result};

const MAGIC: &[u8; 12] = b"REGATTA-BIND";
const FORMAT: u32 = 1;
const FOOTER: u64 = 32 + 4 + 4 + MAGIC.len() as u64;
/// An edit takes one step for each library with versions and a few more.
const MAX_STEPS: usize = 4096;

/// Where a pinned path came from, which decides whether binding again may change it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Source {
    /// The file's own search. It is repeated.
    Search,
    /// `LD_LIBRARY_PATH`, or a program's search path. It stays unless `LD_LIBRARY_PATH` has another.
    Context,
    /// `--replace`. It stays.
    Replaced,
}

/// A library name and the path that took its place.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Pin {
    pub(crate) name: OsString,
    pub(crate) path: OsString,
    pub(crate) source: Source,
}

/// The decisions behind a binding.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Choices {
    pub(crate) pins: Vec<Pin>,
    /// Libraries that `--exclude` left to the loader.
    pub(crate) excluded: Vec<OsString>,
    /// Entries taken out of the search path.
    pub(crate) dropped: Vec<OsString>,
    /// Whether `--soname` applied.
    pub(crate) soname: bool,
}

/// One change: `len` bytes at `offset` stand where `old` stood.
#[derive(Debug, Serialize, Deserialize)]
struct Step {
    offset: u64,
    len: u64,
    old: Vec<u8>,
}

/// Edits an image and remembers how to go back.
#[derive(Debug, Default)]
pub(super) struct Journal {
    steps: Vec<Step>,
}

impl Journal {
    pub(super) fn overwrite(&mut self, image: &mut Image, offset: u64, new: &[u8]) -> Result<()> {
        let old = image.read(offset, new.len() as u64)?;
        let differs = |index: &usize| old[*index] != new[*index];
        let Some(start) = (0..new.len()).find(differs) else { return Ok(()) };
        let end = (0..new.len()).rfind(differs).unwrap_or(start) + 1;
        let offset = offset + start as u64;
        let len = (end - start) as u64;
        image.splice(offset, len, new[start..end].to_vec());
        // Trailing zeros are implied, which keeps padding that we fill out of the journal.
        let kept = old[start..end].iter().rposition(|byte| *byte != 0).map_or(1, |last| last + 1);
        self.steps.push(Step { offset, len, old: old[start..start + kept].to_vec() });
        Ok(())
    }

    pub(super) fn insert_zeros(&mut self, image: &mut Image, offset: u64, len: u64) {
        image.insert_zeros(offset, len);
        self.steps.push(Step { offset, len, old: Vec::new() });
    }

    /// Appends the journal to the image.
    pub(super) fn seal(self, image: &mut Image, choices: &Choices) -> Result<()> {
        if self.steps.len() > MAX_STEPS {
            return Err(Cause::Unsupported("it needs versions from too many libraries".into()));
        }
        let mut trailer = postcard::to_stdvec(&(&self.steps, choices))
            .map_err(|error| Cause::Unsupported(error.to_string()))?;
        let len = trailer.len() as u32;
        let digest = roll_back(&mut image.clone(), &self.steps, &trailer)?;
        trailer.extend(digest.as_bytes());
        trailer.extend(len.to_le_bytes());
        trailer.extend(FORMAT.to_le_bytes());
        trailer.extend(MAGIC);
        image.splice(image.len(), 0, trailer);
        Ok(())
    }
}

/// Reverses the steps. The digest covers the journal and every byte that binding wrote.
fn roll_back(image: &mut Image, steps: &[Step], body: &[u8]) -> Result<blake3::Hash> {
    let mut digest = blake3::Hasher::new();
    digest.update(body).update(&image.len().to_le_bytes());
    for step in steps.iter().rev() {
        if !image.holds(step.offset, step.len) || steps.len() > MAX_STEPS {
            return Err(Cause::JournalLost);
        }
        let mut old = step.old.clone();
        if !old.is_empty() {
            digest.update(&image.read(step.offset, step.len)?);
            old.resize(step.len as usize, 0);
        }
        image.splice(step.offset, step.len, old);
    }
    Ok(digest.finalize())
}

/// The original of a bound file and the choices made for it, or `None` if it carries no journal.
pub(crate) fn open(image: &Image) -> Result<Option<(Image, Choices)>> {
    let Some(footer_at) = image.len().checked_sub(FOOTER) else { return Ok(None) };
    let footer = image.read(footer_at, FOOTER)?;
    if !footer.ends_with(MAGIC) {
        return Ok(None);
    }
    let number = |at: usize| u32::from_le_bytes([0, 1, 2, 3].map(|byte| footer[at + byte]));
    if number(36) != FORMAT {
        return Err(Cause::NewerFormat(number(36)));
    }
    let body_at = footer_at.checked_sub(number(32).into()).ok_or(Cause::JournalLost)?;
    let body = image.read(body_at, footer_at - body_at)?;
    let (steps, choices): (Vec<Step>, Choices) =
        postcard::from_bytes(&body).map_err(|_| Cause::JournalLost)?;
    let mut original = image.clone();
    original.splice(body_at, image.len() - body_at, Vec::new());
    if roll_back(&mut original, &steps, &body)?.as_bytes()[..] != footer[..32] {
        return Err(Cause::JournalLost);
    }
    Ok(Some((original, choices)))
}
