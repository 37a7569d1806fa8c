//! An ELF file as the loader sees it: its segments, and the names in its dynamic section.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use super::format::*;
use super::image::Image;
use crate::error::{Cause, Result};

/// Ten times the needs of the largest programs; it bounds the work a damaged file can ask for.
pub(super) const MAX_ENTRIES: u64 = 16_384;
/// The most that a file's library names and search paths may add up to.
const MAX_NAMES: u64 = 4 << 20;
/// No address or size reaches this, so sums of a few of them cannot overflow.
const MAX_ADDRESS: u64 = 1 << 56;

/// The names by which a file finds libraries and is found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Names {
    pub(crate) needed: Vec<OsString>,
    pub(crate) soname: Option<OsString>,
    /// `DT_RUNPATH` if there is one, since the loader then ignores `DT_RPATH`.
    pub(crate) search_path: Option<OsString>,
}

/// A dynamically linked program or library.
#[derive(Clone, Debug)]
pub(crate) struct Elf {
    pub(crate) image: Image,
    pub(crate) arch: Arch,
    pub(super) kind: u16,
    pub(super) header: Header,
    pub(super) segments: Vec<Segment>,
    /// The dynamic table, without its terminator.
    pub(super) entries: Vec<Entry>,
}

/// Reads the architecture and the file type from the first bytes of a file.
pub(crate) fn identify(image: &Image) -> Result<(Arch, u16)> {
    let start = image.read(0, image.len().min(20))?;
    match start[..] {
        [b'#', b'!', ..] => Err(Cause::Script),
        [0x7f, b'E', b'L', b'F', class @ 1..=2, order @ 1..=2, ..] if start.len() == 20 => {
            let arch = Arch { wide: class == 2, big_endian: order == 2, machine: 0 };
            let [kind, machine] = arch.fields(&start[16..], [2, 2]);
            Ok((Arch { machine: machine as u16, ..arch }, kind as u16))
        }
        [0x7f, b'E', b'L', b'F', ..] => Err(Cause::Malformed("its header is not valid")),
        _ => Err(Cause::NotElf),
    }
}

impl Elf {
    pub(crate) fn parse(image: Image) -> Result<Self> {
        let (arch, kind) = identify(&image)?;
        if kind != ET_EXEC && kind != ET_DYN {
            return Err(Cause::NotLoadable);
        }
        let header = Header::decode_all(arch, &image.read(Header::OFFSET, Header::size(arch))?)[0];
        if header.segment_size != Segment::size(arch) || header.segment_count > 1024 {
            return Err(Cause::Malformed("its program headers have the wrong size"));
        }
        let table = image.read(header.segments_at, header.segment_count * header.segment_size)?;
        let segments = Segment::decode_all(arch, &table);
        let mut elf = Self { image, arch, kind, header, segments, entries: Vec::new() };
        let dynamic = elf.segment(PT_DYNAMIC).copied();
        if dynamic.is_some_and(|dynamic| dynamic.file_size == 0) {
            return Err(Cause::NotLoadable); // Debug information split from a program.
        }
        elf.check_segments()?;
        let dynamic = dynamic.ok_or(Cause::Static)?;
        let size = dynamic.file_size.min(MAX_ENTRIES * Entry::size(arch));
        elf.entries = Entry::decode_all(arch, &elf.read_at(dynamic.address, size)?);
        let end = elf.entries.iter().position(|entry| entry.tag == 0);
        elf.entries.truncate(end.ok_or(Cause::Malformed("its dynamic table has no end"))?);
        if elf.flags() & DF_1_PIE != 0 && elf.segment(PT_INTERP).is_none() {
            return Err(Cause::Static);
        }
        Ok(elf)
    }

    pub(super) fn check_segments(&self) -> Result<()> {
        let mut end = 0;
        for segment in &self.segments {
            let Segment { offset, address, file_size, memory_size, align, .. } = *segment;
            if [offset, address, file_size, memory_size, align].iter().any(|n| *n >= MAX_ADDRESS) {
                return Err(Cause::Malformed("a segment is impossibly large"));
            }
            if segment.kind != PT_LOAD {
                continue;
            }
            if file_size > 0 && !self.image.holds(offset, file_size) {
                return Err(Cause::Malformed("a segment lies past the end of the file"));
            }
            if file_size > memory_size || address < end || align & align.saturating_sub(1) != 0 {
                return Err(Cause::Malformed("its segments overlap or are misaligned"));
            }
            end = address + memory_size;
        }
        Ok(())
    }

    pub(super) fn segment(&self, kind: u64) -> Option<&Segment> {
        self.segments.iter().find(|segment| segment.kind == kind)
    }

    /// The value of a dynamic tag. As in the loader, the last of several wins.
    pub(crate) fn value(&self, tag: u64) -> Option<u64> {
        self.entries.iter().rfind(|entry| entry.tag == tag).map(|entry| entry.value)
    }

    pub(crate) fn flags(&self) -> u64 {
        self.value(DT_FLAGS_1).unwrap_or(0)
    }

    /// Whether this is run rather than loaded. The C library can be both, and has a soname.
    pub(crate) fn is_program(&self) -> bool {
        let runs = self.kind == ET_EXEC || self.flags() & DF_1_PIE != 0;
        self.segment(PT_INTERP).is_some() && (runs || self.value(DT_SONAME).is_none())
    }

    pub(crate) fn interpreter(&self) -> Result<Option<OsString>> {
        let Some(segment) = self.segment(PT_INTERP) else { return Ok(None) };
        let bytes = self.image.read(segment.offset, segment.file_size.min(4096))?;
        Ok(Some(OsString::from_vec(until_nul(&bytes).to_vec())))
    }

    pub(crate) fn names(&self) -> Result<Names> {
        let search_tag = if self.value(DT_RUNPATH).is_some() { DT_RUNPATH } else { DT_RPATH };
        Ok(Names {
            needed: self.strings(DT_NEEDED)?,
            soname: self.strings(DT_SONAME)?.pop(),
            search_path: self.strings(search_tag)?.pop(),
        })
    }

    /// The strings of every entry with this tag.
    pub(crate) fn strings(&self, tag: u64) -> Result<Vec<OsString>> {
        let mut budget = MAX_NAMES;
        let entries = self.entries.iter().filter(|entry| entry.tag == tag);
        entries.map(|entry| self.string(entry.value, &mut budget)).collect()
    }

    pub(super) fn string(&self, index: u64, budget: &mut u64) -> Result<OsString> {
        let (table, size) = self.string_table_place()?;
        let left = size.saturating_sub(index).min(*budget);
        for len in [256, 16_384, left] {
            let bytes = self.read_at(table.saturating_add(index), len.min(left))?;
            let text = until_nul(&bytes);
            if text.len() < bytes.len() {
                *budget -= text.len() as u64;
                return Ok(OsString::from_vec(text.to_vec()));
            }
        }
        Err(Cause::Malformed("a name runs past the string table, or the names pass 4 MiB"))
    }

    pub(super) fn string_table_place(&self) -> Result<(u64, u64)> {
        let place = self.value(DT_STRTAB).zip(self.value(DT_STRSZ));
        place.ok_or(Cause::Malformed("it has no string table"))
    }

    pub(crate) fn string_table(&self) -> Result<Vec<u8>> {
        let (address, size) = self.string_table_place()?;
        self.read_at(address, size)
    }

    /// Where in the file the `len` bytes loaded at `address` are.
    pub(super) fn offset_of(&self, address: u64, len: u64) -> Result<u64> {
        let inside = |segment: &Segment| {
            let start = address.checked_sub(segment.address)?;
            (segment.kind == PT_LOAD && start.checked_add(len)? <= self.bytes_from(segment))
                .then(|| segment.offset + start)
        };
        let offset = self.segments.iter().find_map(inside);
        offset.ok_or(Cause::Malformed("a table lies outside the loaded segments"))
    }

    /// The size of a segment, with those that follow it without a gap in memory or in the file.
    /// patchelf lets a table run on from one into the next.
    fn bytes_from(&self, first: &Segment) -> u64 {
        let mut size = first.file_size;
        for next in self.segments.iter().filter(|segment| segment.kind == PT_LOAD) {
            if next.address == first.address + size && next.offset == first.offset + size {
                size += next.file_size;
            }
        }
        size
    }

    /// The read-only data, among which are the file's constant strings.
    pub(crate) fn constants(&self) -> Result<Vec<Vec<u8>>> {
        let sections = self.sections()?;
        let is_constant = |section: &&Section| {
            let access = section.flags & (SHF_ALLOC | SHF_WRITE | SHF_EXECINSTR);
            section.kind == SHT_PROGBITS && access == SHF_ALLOC
        };
        let mut places =
            Vec::from_iter(sections.iter().filter(is_constant).map(|it| (it.offset, it.size)));
        if sections.is_empty() {
            let fixed =
                self.segments.iter().filter(|it| it.kind == PT_LOAD && it.flags & PF_W == 0);
            places.extend(fixed.map(|segment| (segment.offset, segment.file_size)));
        }
        places.into_iter().map(|(offset, size)| self.image.read(offset, size)).collect()
    }

    pub(super) fn read_at(&self, address: u64, len: u64) -> Result<Vec<u8>> {
        self.image.read(self.offset_of(address, len)?, len)
    }

    pub(super) fn sections(&self) -> Result<Vec<Section>> {
        let Header { sections_at, section_size, mut section_count, .. } = self.header;
        if sections_at == 0 {
            return Ok(Vec::new());
        }
        if section_size != Section::size(self.arch) {
            return Err(Cause::Malformed("its section headers have the wrong size"));
        }
        let read = |count: u64| {
            let table = self.image.read(sections_at, count.saturating_mul(section_size))?;
            Ok::<_, Cause>(Section::decode_all(self.arch, &table))
        };
        if section_count == 0 {
            // A count too large for the file header is kept in the first section.
            section_count = read(1)?[0].size;
        }
        let sections = read(section_count)?;
        let sound = |section: &Section| {
            [section.address, section.offset, section.size].iter().all(|n| *n < MAX_ADDRESS)
                && (section.kind == SHT_NOBITS || self.image.holds(section.offset, section.size))
        };
        if !sections.iter().all(sound) {
            return Err(Cause::Malformed("a section lies past the end of the file"));
        }
        Ok(sections)
    }
}

/// The bytes before the first NUL.
pub(crate) fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|byte| *byte == 0).next().unwrap_or_default()
}
