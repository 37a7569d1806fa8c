//! Address traces: the output of Valgrind's lackey, Dinero's `din`, or one address a line.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use crate::error::{BadLine, Error};

/// The most accesses that are kept, at 8 bytes each.
const MAX_ACCESSES: usize = 1 << 29;
const MAX_LINE: u64 = 64 << 10;
const MAX_SIZE: u64 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Instruction,
    Load,
    Store,
}

/// A program or library that Valgrind said it had loaded.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Object {
    path: String,
    /// Where its code starts in the file's own addresses.
    linked_at: u64,
    /// Where its code was put.
    loaded_at: u64,
}

/// A program's instructions and data accesses, in order.
#[derive(Clone, Debug, Default)]
pub struct Accesses {
    /// The low 52 bits of the address, 10 bits of size and 2 of kind.
    packed: Vec<u64>,
    /// How many of the accesses fetch an instruction.
    pub instructions: u64,
    objects: Vec<Object>,
    /// The object whose addresses Valgrind gives next.
    loading: String,
}

fn hex(word: &str) -> Option<u64> {
    u64::from_str_radix(word.trim_start_matches("0x").trim_start_matches("0X"), 16).ok()
}

impl Accesses {
    /// Reads the file at `path`.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let file =
            File::open(path).map_err(|cause| Error::Unreadable { path: path.into(), cause })?;
        Self::read(BufReader::new(file), &path.display().to_string())
    }

    /// Reads a trace. `origin` says where it comes from, for errors.
    pub fn read(mut from: impl BufRead, origin: &str) -> Result<Self, Error> {
        let mut accesses = Self::default();
        let mut bytes = Vec::new();
        for line in 1.. {
            bytes.clear();
            let read = match from.by_ref().take(MAX_LINE).read_until(b'\n', &mut bytes) {
                Ok(0) => break,
                Ok(length) if length as u64 == MAX_LINE => Err(BadLine::TooLong),
                Ok(_) => accesses
                    .line(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').trim()),
                Err(cause) => Err(BadLine::Unreadable(cause)),
            };
            read.map_err(|cause| Error::Line { origin: origin.to_owned(), line, cause })?;
        }
        Ok(accesses)
    }

    fn line(&mut self, line: &str) -> Result<(), BadLine> {
        // Valgrind's messages. Those on unwinding tables have no prefix, but do have braces.
        if line.is_empty() || line.starts_with(['#', '=', '-', '*']) || line.contains('{') {
            self.remark(line);
            return Ok(());
        }
        let mut words = line.split([' ', '\t', ',', ';']).filter(|word| !word.is_empty());
        let first = words.next().unwrap_or_default();
        let second = words.next();
        let kind = match (first, second) {
            (_, None) | ("L" | "l" | "M" | "m" | "R" | "r" | "0", _) => Some(Kind::Load),
            ("S" | "s" | "W" | "w" | "1", _) => Some(Kind::Store),
            ("I" | "i" | "2", _) => Some(Kind::Instruction),
            _ => None,
        };
        let size = words
            .next()
            .map_or(Some(1), |size| size.parse().ok().filter(|n| (1..=MAX_SIZE).contains(n)));
        let (Some(kind), Some(address), Some(size)) = (kind, hex(second.unwrap_or(first)), size)
        else {
            return Err(BadLine::NoAccess(line.chars().take(60).collect()));
        };
        if self.packed.len() == MAX_ACCESSES {
            return Err(BadLine::TooMany(MAX_ACCESSES));
        }
        self.instructions += u64::from(kind == Kind::Instruction);
        self.packed.push(address << 12 | (size - 1) << 2 | kind as u64);
        Ok(())
    }

    fn remark(&mut self, line: &str) {
        if let Some((_, path)) = line.split_once("Reading syms from ") {
            self.loading = path.to_owned();
        } else if let Some((linked, loaded)) =
            line.split_once("svma ").and_then(|(_, rest)| rest.split_once(", avma "))
            && let (Some(linked_at), Some(loaded_at)) = (hex(linked), hex(loaded))
        {
            self.objects.push(Object { path: self.loading.clone(), linked_at, loaded_at });
        }
    }

    /// The number of data accesses.
    pub fn data(&self) -> u64 {
        self.packed.len() as u64 - self.instructions
    }

    /// The object that holds the instruction at `pc`, and the instruction's address in its file.
    pub fn locate(&self, pc: u64) -> Option<(&str, u64)> {
        let object = self
            .objects
            .iter()
            .filter(|object| object.loaded_at <= pc)
            .max_by_key(|o| o.loaded_at)?;
        Some((&object.path, (pc - object.loaded_at).wrapping_add(object.linked_at)))
    }

    /// Each access, with its address and size.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (Kind, u64, u64)> {
        const KINDS: [Kind; 4] = [Kind::Instruction, Kind::Load, Kind::Store, Kind::Store];
        self.packed
            .iter()
            .map(|&bits| (KINDS[bits as usize & 3], bits >> 12, (bits >> 2) % MAX_SIZE + 1))
    }
}
