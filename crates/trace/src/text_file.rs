//! Reads the files of the formats that are text.

use std::fs;
use std::path::Path;

use crate::error::Error;

/// Reads a text file, less any byte order mark and with its lines ending in newlines.
pub(crate) fn read_text(path: &Path) -> Result<String, Error> {
    if !fs::metadata(path).map_err(Error::io(path))?.is_file() {
        return Err(Error::file(path, "this is not a regular file"));
    }
    let mut text = fs::read_to_string(path).map_err(Error::io(path))?;
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    Ok(if text.contains('\n') { text } else { text.replace('\r', "\n") })
}
