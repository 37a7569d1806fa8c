//! What a file shows of the libraries that it may open while it runs.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::sync::Arc;

use crate::atomic::Opened;
use crate::elf::symbols::Symbols;
use crate::elf::{Elf, until_nul};
use crate::error::Result;
use crate::files::Disk;

/// The longest name that a file can have.
const NAME_MAX: usize = 255;

/// Whether a file calls `dlopen`. One that cannot be read may.
pub(super) fn is_called_by(path: &Path) -> bool {
    let symbols = Opened::new(path).and_then(|opened| Symbols::read(&Elf::parse(opened.image())?));
    let opens = |name: &str| name == "dlopen" || name == "dlmopen";
    symbols.map_or(true, |symbols| symbols.imports.iter().any(|import| opens(&import.name)))
}

/// The constant strings like `libz.so.1.2.13` in a file that calls `dlopen`.
pub(super) fn names_in(disk: &Disk, path: &Path) -> Arc<[OsString]> {
    disk.library_names.get(path.as_os_str(), || {
        if is_called_by(path) { read_names(path).unwrap_or_default().into() } else { [].into() }
    })
}

fn read_names(path: &Path) -> Result<Vec<OsString>> {
    let elf = Elf::parse(Opened::new(path)?.image())?;
    let mut names = Vec::new();
    for data in elf.constants()? {
        for at in memchr::memmem::find_iter(&data, b".so.") {
            let before = &data[at.saturating_sub(NAME_MAX)..at];
            let stem = before.rsplit(|byte| *byte == 0).next().unwrap_or_default();
            let rest = until_nul(&data[at..data.len().min(at + NAME_MAX)]);
            names.push(OsString::from_vec([stem, rest].concat()));
        }
    }
    Ok(names)
}
