//! Tells the formats of traces apart.

use std::fs;
use std::path::Path;

use crate::error::Error;
use crate::text_file::read_text;
use crate::trace::Trace;
use crate::{goal, native, simgrid};

impl Trace {
    /// Reads a folder of recorded ranks or any file in it, a GOAL schedule, or a SimGrid trace.
    pub fn open(path: &Path) -> Result<Self, Error> {
        if path.is_dir() {
            let list = path.join("traces.txt");
            return if list.is_file() { Self::open(&list) } else { native::read(path) };
        }
        if path.extension().is_some_and(|extension| extension == native::EXTENSION) {
            fs::metadata(path).map_err(Error::io(path))?;
            let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
            return native::read(folder.unwrap_or(Path::new(".")));
        }
        let text = read_text(path)?;
        if goal::recognises(&text) { goal::parse(&text, path) } else { simgrid::parse(&text, path) }
    }
}
