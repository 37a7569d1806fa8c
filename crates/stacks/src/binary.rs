//! A program or library, and the functions in it.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};

use object::elf::{STT_FUNC, STT_GNU_IFUNC};
use object::read::elf::Sym;
use object::{Object, ObjectSection, ObjectSegment, ReadCache, StringTable};

use crate::debug_info::DebugInfo;
use crate::demangle::demangle;
use regatta_host::open_regular;

use crate::elf::{BinaryError, Elf};
use crate::frame::Frame;
use crate::unwind::UnwindTable;

/// A part of the file that is loaded into memory.
struct Segment {
    offsets: Range<u64>,
    /// The address that the linker gave its first byte.
    address: u64,
}

/// A function in a symbol table.
struct Symbol {
    addresses: Range<u64>,
    mangled_name: Box<str>,
}

/// An open program or library. Its tables are read when they are first needed.
///
/// An *offset* counts bytes from the start of the file: it is an address in a process, less the
/// start of its mapping, plus that mapping's offset. For a caller, pass its return address less 1.
pub struct Binary {
    file: File,
    path: PathBuf,
    segments: Vec<Segment>,
    /// In the order of their addresses.
    symbols: OnceCell<Vec<Symbol>>,
    debug_info: OnceCell<Option<DebugInfo>>,
    unwind_table: OnceCell<Option<UnwindTable>>,
}

impl Binary {
    /// Opens the ELF file at `path`.
    pub fn open(path: &Path) -> Result<Self, BinaryError> {
        let file =
            open_regular(path).map_err(|cause| BinaryError::Open { path: path.into(), cause })?;
        Self::from_file(file, path)
    }

    /// Takes an ELF file that is already open. Separate debug information is sought beside `path`.
    pub fn from_file(file: File, path: &Path) -> Result<Self, BinaryError> {
        let segments = read_segments(&file)
            .map_err(|cause| BinaryError::Format { path: path.into(), cause })?;
        Ok(Self {
            file,
            path: path.into(),
            segments,
            symbols: OnceCell::new(),
            debug_info: OnceCell::new(),
            unwind_table: OnceCell::new(),
        })
    }

    /// The address that the linker gave the byte at an offset.
    pub(crate) fn address_of(&self, offset: u64) -> Option<u64> {
        let segment = self.segments.iter().find(|segment| segment.offsets.contains(&offset))?;
        segment.address.checked_add(offset - segment.offsets.start)
    }

    /// How to find each function's caller.
    pub(crate) fn unwind_table(&self) -> Option<&UnwindTable> {
        self.unwind_table.get_or_init(|| UnwindTable::read(&self.file)).as_ref()
    }

    /// The function at an offset, by the symbol table alone, which is quick and small.
    pub fn function_at(&self, offset: u64) -> Option<String> {
        let address = self.address_of(offset)?;
        let symbols = self.symbols.get_or_init(|| read_symbols(&self.file).unwrap_or_default());
        let after = symbols.partition_point(|symbol| symbol.addresses.start <= address);
        let symbol = symbols[..after].last()?;
        symbol.addresses.contains(&address).then(|| demangle(&symbol.mangled_name))
    }

    /// The frames at an offset: the functions that were inlined there, innermost first, and then
    /// the one that holds them. There is always at least one.
    pub fn frames_at(&self, offset: u64) -> Vec<Frame> {
        let debug_info = self.debug_info.get_or_init(|| DebugInfo::read(&self.file, &self.path));
        let mut frames = match (debug_info, self.address_of(offset)) {
            (Some(debug_info), Some(address)) => debug_info.frames(address),
            _ => Vec::new(),
        };
        if frames.is_empty() {
            frames.push(Frame::default());
        }
        for frame in frames.iter_mut().filter(|frame| frame.function.is_empty()) {
            frame.function = self.function_at(offset).unwrap_or_else(|| bracketed(&self.path));
        }
        frames
    }
}

/// What stands for a function in a file that does not name it: `[libm.so.6]`.
pub(crate) fn bracketed(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    format!("[{}]", name.trim_matches(['[', ']']))
}

fn read_segments(file: &File) -> object::Result<Vec<Segment>> {
    let cache = ReadCache::new(file);
    let elf = Elf::parse(&cache)?;
    let segments = elf.segments().map(|segment| {
        let (start, size) = segment.file_range();
        Segment { offsets: start..start.saturating_add(size), address: segment.address() }
    });
    Ok(segments.collect())
}

fn read_symbols(file: &File) -> object::Result<Vec<Symbol>> {
    let cache = ReadCache::new(file);
    let elf = Elf::parse(&cache)?;
    let mut symbols = Vec::new();
    let endian = elf.endian();
    for table in [elf.elf_symbol_table(), elf.elf_dynamic_symbol_table()] {
        if table.is_empty() {
            continue;
        }
        // The names are read at once, since the cache would make a system call for each.
        let names = elf.section_by_index(table.string_section())?.data()?;
        let names: StringTable = StringTable::new(names);
        for symbol in table.iter() {
            let start = symbol.st_value(endian);
            let addresses = start..start.saturating_add(symbol.st_size(endian));
            if matches!(symbol.st_type(), STT_FUNC | STT_GNU_IFUNC)
                && !addresses.is_empty()
                && let Ok(name) = symbol.name(endian, names)
            {
                let mangled_name = String::from_utf8_lossy(name).into();
                symbols.push(Symbol { addresses, mangled_name });
            }
        }
    }
    // Of several names for one function, the shortest is the public one.
    symbols.sort_unstable_by_key(|symbol| (symbol.addresses.start, symbol.mangled_name.len()));
    symbols.dedup_by_key(|symbol| symbol.addresses.start);
    Ok(symbols)
}

/// Names offsets in files, opening each file once.
#[derive(Default)]
pub struct Symbols {
    /// None for a file that cannot be read.
    binaries: HashMap<PathBuf, Option<Binary>>,
}

impl Symbols {
    /// As [`Binary::frames_at`]. A file that cannot be read gives one frame, of its name in brackets.
    pub fn frames(&mut self, path: &Path, offset: u64) -> Vec<Frame> {
        match self.binaries.entry(path.into()).or_insert_with(|| Binary::open(path).ok()) {
            Some(binary) => binary.frames_at(offset),
            None => vec![Frame::named(bracketed(path))],
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::process::Command;

    use super::*;

    /// Prints the offset of its call of `here`, which is on line 4, in a function inlined on line 5.
    const PROGRAM: &str = r#"#include <stdio.h>
extern char __executable_start;
__attribute__((noinline)) long here(void) { return (char *)__builtin_return_address(0) - &__executable_start - 1; }
static inline __attribute__((always_inline)) long inner(void) { return here(); }
int main(void) { printf("%ld", inner()); }
"#;

    /// Builds the program as `a` with a script, and returns the offset that it prints.
    fn build(folder: &Path, script: &str) -> u64 {
        fs::write(folder.join("a.c"), PROGRAM).unwrap();
        let script = format!("{script} && ./a");
        let output = Command::new("sh").args(["-c", &script]).current_dir(folder).output().unwrap();
        String::from_utf8(output.stdout).unwrap().parse().expect("the program builds")
    }

    fn frames_after(script: &str) -> Vec<String> {
        let folder = tempfile::tempdir().unwrap();
        let offset = build(folder.path(), script);
        let frames = Symbols::default().frames(&folder.path().join("a"), offset);
        frames.iter().map(Frame::to_string).collect()
    }

    #[test]
    fn debug_information_gives_inlined_functions_wherever_it_is_kept() {
        let separate = "cc -g a.c -o a && objcopy --only-keep-debug a a.debug && strip a \
            && objcopy --add-gnu-debuglink=a.debug a";
        for script in ["cc -g a.c -o a", "cc -g -gz -no-pie a.c -o a", separate] {
            assert_eq!(frames_after(script), ["inner at a.c:4", "main at a.c:5"], "{script}");
        }
    }

    #[test]
    fn without_it_there_is_the_symbol_and_without_that_the_file() {
        assert_eq!(frames_after("cc a.c -o a"), ["main"]);
        assert_eq!(frames_after("cc -s a.c -o a"), ["[a]"]);
    }

    #[test]
    fn a_damaged_file_still_gives_a_frame() {
        let folder = tempfile::tempdir().unwrap();
        let offset = build(folder.path(), "cc -g a.c -o a");
        let path = folder.path().join("a");
        let sound = fs::read(&path).unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let mut damaged = sound.clone();
            for _ in 0..40 {
                damaged[random.usize(..sound.len())] = random.u8(..);
            }
            fs::write(&path, damaged).unwrap();
            assert!(!Symbols::default().frames(&path, offset).is_empty());
        }
    }
}
