//! Finding loaded bytes for a table that has outgrown its place, without a new segment.
//!
//! Addresses are fixed by the code, but file offsets are not. So a segment may grow into unused
//! addresses after it or before it, and the rest of the file moves along if it is in the way.

use std::ops::Range;

use super::file::Elf;
use super::format::*;
use super::journal::Journal;
use crate::error::{Cause, Result};

/// Growing the last segment puts its zero-filled data in the file, where it is paged in from disk.
const MAX_ZERO_FILL: u64 = 256 << 20;
/// Enough for any table, and for any section that moves along.
const ALIGN: u64 = 16;

/// A file being edited. Its headers are changed in memory and written by [`Draft::write_headers`].
pub(super) struct Draft {
    pub(super) elf: Elf,
    pub(super) sections: Vec<Section>,
    pub(super) journal: Journal,
    /// How much zero-filled data has become part of the file.
    pub(super) zero_fill: u64,
}

/// One way to grow a segment.
struct Site {
    segment: usize,
    /// The address of the new bytes.
    address: u64,
    /// The file offset of the edge that moves.
    edge: u64,
    /// How many bytes must be inserted there.
    inserted: u64,
}

impl Draft {
    pub(super) fn new(elf: Elf) -> Result<Self> {
        let sections = elf.sections()?;
        let draft = Self { elf, sections, journal: Journal::default(), zero_fill: 0 };
        // Self-extracting programs find their payload from the end of the file.
        let end = draft.occupied().map(|range| range.end).max().unwrap_or(0);
        let extra = draft.elf.image.len().saturating_sub(end);
        if !draft.sections.is_empty() && extra > 0 {
            let tail = draft
                .elf
                .image
                .read(draft.elf.image.len() - extra.min(65_536), extra.min(65_536))?;
            if tail.iter().any(|byte| *byte != 0) {
                let why = format!("{extra} bytes of other data are appended to it");
                return Err(Cause::Unsupported(why));
            }
        }
        Ok(draft)
    }

    /// Overwrites the bytes loaded at `address`.
    pub(super) fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        let offset = self.elf.offset_of(address, bytes.len() as u64)?;
        self.journal.overwrite(&mut self.elf.image, offset, bytes)
    }

    pub(super) fn write_headers(&mut self) -> Result<()> {
        let Elf { arch, header, ref segments, ref mut image, .. } = self.elf;
        self.journal.overwrite(image, Header::OFFSET, &Header::encode_all(arch, &[header]))?;
        self.journal.overwrite(image, header.segments_at, &Segment::encode_all(arch, segments))?;
        self.journal.overwrite(
            image,
            header.sections_at,
            &Section::encode_all(arch, &self.sections),
        )
    }

    /// Makes `size` bytes part of a segment, at the least cost in file size. Returns their address.
    pub(super) fn claim(&mut self, size: u64, writable: bool) -> Result<u64> {
        let segments = &self.elf.segments;
        let loads: Vec<usize> =
            (0..segments.len()).filter(|i| segments[*i].kind == PT_LOAD).collect();
        let mut sites = Vec::new();
        for (position, &index) in loads.iter().enumerate() {
            let flags = segments[index].flags;
            let next = loads.get(position + 1).map(|next| &segments[*next]);
            if flags & PF_R == 0 || (writable && flags & PF_W == 0) {
                continue;
            }
            if flags & PF_W != 0 && position > 0 {
                sites.extend(self.before(index, &segments[loads[position - 1]], size));
            }
            // The end of an inner writable segment is where read-only relocations end.
            if flags & PF_W == 0 || next.is_none() {
                sites.extend(self.after(index, next, size));
            }
        }
        let cost = |site: &Site| (site.inserted, segments[site.segment].flags & PF_X);
        let site = sites.into_iter().min_by_key(cost).ok_or_else(|| self.no_room())?;
        self.grow(&site, size);
        Ok(site.address)
    }

    fn no_room(&self) -> Cause {
        let loads = self.elf.segments.iter().filter(|segment| segment.kind == PT_LOAD);
        let zeros = loads.map(|load| load.memory_size - load.file_size).max().unwrap_or(0);
        Cause::Unsupported(if zeros > MAX_ZERO_FILL {
            format!(
                "the paths fit only after its {} MiB of zero-filled data, and the limit is 256 MiB; \
                 link it against libraries bound with --soname instead",
                zeros >> 20
            )
        } else {
            "none of its segments can grow to hold the paths".into()
        })
    }

    /// The largest page that a kernel may map this segment with. Segments may not share one.
    fn page(&self, segment: &Segment) -> u64 {
        match self.elf.arch.machine {
            EM_X86_64 | EM_386 => 4096,
            _ => segment.align.clamp(4096, 65_536),
        }
    }

    fn before(&self, index: usize, previous: &Segment, size: u64) -> Option<Site> {
        let segment = &self.elf.segments[index];
        let address = segment.address.checked_sub(size)? / ALIGN * ALIGN;
        let floor = (previous.address + previous.memory_size).next_multiple_of(self.page(segment));
        if address < floor || segment.offset == 0 || segment.file_size == 0 {
            return None;
        }
        let edge = segment.offset;
        let needed = segment.address - address;
        let free = edge.checked_sub(needed).is_some_and(|start| self.is_free(start..edge));
        let inserted = if free { 0 } else { self.insertion(edge, needed)? };
        Some(Site { segment: index, address, edge, inserted })
    }

    fn after(&self, index: usize, next: Option<&Segment>, size: u64) -> Option<Site> {
        let segment = &self.elf.segments[index];
        let zeros = segment.memory_size - segment.file_size;
        let address = (segment.address + segment.memory_size).next_multiple_of(ALIGN);
        let top = if self.elf.arch.wide { u64::MAX } else { u32::MAX.into() };
        let ceiling = next.map_or(top, |next| next.address / self.page(next) * self.page(next));
        if address + size > ceiling || zeros > MAX_ZERO_FILL {
            return None;
        }
        let edge = segment.offset + segment.file_size;
        let needed = address + size - segment.address - segment.file_size;
        let free = zeros == 0 && self.is_free(edge..edge + needed);
        let inserted = if free { 0 } else { self.insertion(edge, needed)? };
        Some(Site { segment: index, address, edge, inserted })
    }

    /// The parts of the file that a header describes.
    fn occupied(&self) -> impl Iterator<Item = Range<u64>> {
        let header = &self.elf.header;
        let tables = [
            (0, header.size),
            (header.segments_at, header.segment_count * header.segment_size),
            (header.sections_at, self.sections.len() as u64 * header.section_size),
        ];
        let segments = self.elf.segments.iter().map(|segment| (segment.offset, segment.file_size));
        let sections = self.sections.iter().filter(|section| section.kind != SHT_NOBITS);
        (tables.into_iter().chain(segments))
            .chain(sections.map(|section| (section.offset, section.size)))
            .filter(|(_, size)| *size > 0)
            .map(|(offset, size)| offset..offset + size)
    }

    fn is_free(&self, range: Range<u64>) -> bool {
        range.end <= self.elf.image.len()
            && self.occupied().all(|used| used.end <= range.start || range.end <= used.start)
    }

    /// How much to insert at `edge` to gain `needed` bytes and keep everything after it aligned.
    fn insertion(&self, edge: u64, needed: u64) -> Option<u64> {
        let splits = self.occupied().any(|used| used.start < edge && edge < used.end);
        if splits || edge > self.elf.image.len() || edge < 64 {
            return None;
        }
        let later = self.elf.segments.iter().filter(|s| s.kind == PT_LOAD && s.offset >= edge);
        let align = later.map(|segment| segment.align.max(4096)).max().unwrap_or(64);
        (align <= MAX_ZERO_FILL).then(|| needed.next_multiple_of(align))
    }

    fn grow(&mut self, site: &Site, size: u64) {
        let before = self.elf.segments[site.segment];
        if site.inserted > 0 {
            self.journal.insert_zeros(&mut self.elf.image, site.edge, site.inserted);
            let header = &mut self.elf.header;
            let offsets = [&mut header.segments_at, &mut header.sections_at].into_iter();
            let offsets = (offsets.chain(self.elf.segments.iter_mut().map(|s| &mut s.offset)))
                .chain(self.sections.iter_mut().map(|section| &mut section.offset));
            offsets.filter(|offset| **offset >= site.edge).for_each(|at| *at += site.inserted);
        }
        let segment = &mut self.elf.segments[site.segment];
        if site.address < segment.address {
            let gain = segment.address - site.address;
            segment.offset -= gain;
            segment.address -= gain;
            segment.physical = segment.physical.wrapping_sub(gain);
            segment.file_size += gain;
            segment.memory_size += gain;
            return;
        }
        self.zero_fill += before.memory_size - before.file_size;
        segment.offset = before.offset;
        segment.memory_size = site.address + size - segment.address;
        segment.file_size = segment.memory_size;
        let inside = before.address..=before.address + before.memory_size;
        for section in &mut self.sections {
            if section.flags & SHF_ALLOC != 0 && inside.contains(&section.address) {
                section.offset = before.offset + (section.address - before.address);
                if section.kind == SHT_NOBITS && section.flags & SHF_TLS == 0 {
                    section.kind = SHT_PROGBITS;
                }
            }
        }
    }
}
