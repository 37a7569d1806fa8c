//! Giving a bound file its original bytes back.

use std::path::Path;

use crate::atomic::Opened;
use crate::elf::{Elf, has_marker, identify, journal};
use crate::error::{At, Cause, Error, Result};

/// Restores the file at the link-free `path`, or with `dry_run` only checks that it can.
/// Returns whether it was bound.
pub fn undo(path: &Path, dry_run: bool) -> Result<bool, Error> {
    restore(path, dry_run).at(path)
}

fn restore(path: &Path, dry_run: bool) -> Result<bool> {
    let opened = Opened::new(path)?;
    let image = opened.image();
    identify(&image)?;
    match journal::open(&image)? {
        Some(_) if dry_run => opened.check_one_link().map(|()| true),
        Some((original, _)) => opened.replace(path, &original).map(|()| true),
        None if has_marker(&Elf::parse(image)?)? => Err(Cause::JournalLost),
        None => Ok(false),
    }
}
