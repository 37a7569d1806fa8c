//! Source files, lines and inlined functions, from DWARF.

use std::convert::Infallible;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::{Object, ReadCache};

use crate::demangle::demangle;
use regatta_host::open_regular;

use crate::elf::{self, Elf, Reader};
use crate::frame::Frame;

/// Where distributions install the debug information that they strip from their packages.
const SYSTEM_DEBUG_FOLDER: &str = "/usr/lib/debug";

/// The debug information of one binary.
pub(crate) struct DebugInfo(addr2line::Context<Reader>);

impl DebugInfo {
    /// Reads it from the binary at `path` itself, or from the separate file that the binary names.
    pub(crate) fn read(file: &File, path: &Path) -> Option<Self> {
        let cache = ReadCache::new(file);
        let binary = Elf::parse(&cache).ok()?;
        Self::inside(&binary).or_else(|| {
            let candidates = separate_files(&binary, path);
            candidates.iter().find_map(|candidate| Self::separate(candidate, &binary))
        })
    }

    fn inside(file: &Elf<'_>) -> Option<Self> {
        file.section_by_name(".debug_info")?;
        let section = |id: gimli::SectionId| {
            // These describe variables and macros, and are often the largest.
            let unused = id.name().starts_with(".debug_loc") || id.name().starts_with(".debug_mac");
            Ok::<_, Infallible>(elf::section(file, if unused { ".none" } else { id.name() }))
        };
        let Ok(dwarf) = gimli::Dwarf::load(section);
        addr2line::Context::from_dwarf(dwarf).ok().map(Self)
    }

    fn separate(path: &Path, binary: &Elf<'_>) -> Option<Self> {
        let file = open_regular(path).ok()?;
        let cache = ReadCache::new(&file);
        let separate = Elf::parse(&cache).ok()?;
        // One that is left from another build would give wrong lines.
        if separate.build_id() != binary.build_id() {
            return None;
        }
        Self::inside(&separate)
    }

    /// The frames at an address, innermost first. A function that has no name here has an empty one.
    pub(crate) fn frames(&self, address: u64) -> Vec<Frame> {
        let mut frames = Vec::new();
        let Ok(mut found) = self.0.find_frames(address).skip_all_loads() else { return frames };
        while let Ok(Some(frame)) = found.next() {
            let symbol = frame.function.as_ref().and_then(|function| function.raw_name().ok());
            let location = frame.location.as_ref();
            frames.push(Frame {
                function: symbol.as_deref().map(demangle).unwrap_or_default(),
                file: location.and_then(|location| location.file).map(String::from),
                line: location.and_then(|location| location.line),
            });
        }
        frames
    }
}

/// The places where gdb would look for a stripped binary's debug information.
fn separate_files(binary: &Elf<'_>, path: &Path) -> Vec<PathBuf> {
    let mut places = Vec::new();
    if let Ok(Some([first, rest @ ..])) = binary.build_id() {
        let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
        places.push(format!("{SYSTEM_DEBUG_FOLDER}/.build-id/{first:02x}/{rest}.debug").into());
    }
    if let (Ok(Some((name, _))), Some(folder)) = (binary.gnu_debuglink(), path.parent()) {
        let name = OsStr::from_bytes(name);
        let relative = folder.strip_prefix("/").unwrap_or(folder);
        places.push(folder.join(name));
        places.push(folder.join(".debug").join(name));
        places.push(Path::new(SYSTEM_DEBUG_FOLDER).join(relative).join(name));
    }
    places
}
