//! Gives a file new library names, a new search path or a new soname.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

use rustc_hash::FxHashMap;

use super::file::{Elf, Names, until_nul};
use super::format::*;
use super::image::Image;
use super::journal::Choices;
use super::room::Draft;
use crate::error::{Cause, Result};

/// Goes into the string table, where it outlives a `strip` that removes the journal.
const MARKER: &str = "regatta-bind";

/// An edited file.
pub(crate) struct Edited {
    pub(crate) image: Image,
    /// How much zero-filled data became part of the file.
    pub(crate) zero_fill: u64,
}

/// Whether the file has ever been through [`edit`].
pub(crate) fn has_marker(elf: &Elf) -> Result<bool> {
    Ok(elf.string_table()?.split(|byte| *byte == 0).any(|text| text == MARKER.as_bytes()))
}

/// Strings on their way into the string table.
#[derive(Default)]
struct Additions<'a> {
    bytes: Vec<u8>,
    places: FxHashMap<&'a OsStr, u64>,
}

impl<'a> Additions<'a> {
    fn add(&mut self, text: &'a OsStr) {
        self.places.entry(text).or_insert_with(|| {
            let place = self.bytes.len() as u64;
            self.bytes.extend(text.as_bytes().iter().chain(&[0]));
            place
        });
    }
}

/// Rewrites `elf` to carry `names`. The first of `names.needed` stand for the present ones, in
/// order; any more are added after them.
pub(crate) fn edit(elf: Elf, names: &Names, choices: &Choices) -> Result<Edited> {
    if elf.arch.machine == EM_MIPS {
        return Err(Cause::Unsupported("MIPS files depend on their dynamic table's place".into()));
    }
    let old = elf.names()?;
    let renamed: FxHashMap<&OsStr, &OsStr> = (old.needed.iter().zip(&names.needed))
        .filter(|(old, _)| !names.needed.contains(old))
        .map(|(old, new)| (old.as_os_str(), new.as_os_str()))
        .collect();
    let search_path = names.search_path.as_deref().filter(|_| names.search_path != old.search_path);
    let soname = names.soname.as_deref().filter(|_| names.soname != old.soname);
    let needed = names.needed.iter().enumerate().map(|(index, name)| {
        Some(name.as_os_str()).filter(|_| old.needed.get(index) != Some(name))
    });
    let needed: Vec<Option<&OsStr>> = needed.collect();

    let mut additions = Additions::default();
    let texts = [search_path, soname].into_iter().chain(needed.iter().copied());
    texts.flatten().chain([OsStr::new(MARKER)]).for_each(|text| additions.add(text));

    let strings = elf.string_table()?;
    let version_needs = elf.version_needs()?;
    let mut draft = Draft::new(elf)?;
    let base = store_strings(&mut draft, &strings, &additions.bytes, search_path.is_some())?;
    let index = |text: &OsStr| base + additions.places[text];

    // ld.so matches version needs to loaded objects by this string, so it changes with DT_NEEDED,
    // unless the old name is still among the needs.
    for need in version_needs {
        let file = until_nul(strings.get(need.file as usize..).unwrap_or_default());
        if let Some(new) = renamed.get(OsStr::from_bytes(file)) {
            draft.write(need.file_field, &draft.elf.arch.encode(index(new), 4))?;
        }
    }
    let entries = &mut draft.elf.entries;
    set_needed(entries, needed.iter().map(|name| name.map(index)));
    set(entries, &[DT_RPATH, DT_RUNPATH], search_path.map(index));
    set(entries, &[DT_SONAME], soname.map(index));
    store_entries(&mut draft)?;
    draft.write_headers()?;

    let Draft { elf: Elf { mut image, .. }, journal, zero_fill, .. } = draft;
    // In a file whose tables overlap, one write can spoil another.
    if Elf::parse(image.clone())?.names()? != *names {
        return Err(Cause::Malformed("its tables overlap"));
    }
    journal.seal(&mut image, choices)?;
    Ok(Edited { image, zero_fill })
}

/// Gives every entry with one of `tags` the value, adding the first tag if there is none.
fn set(entries: &mut Vec<Entry>, tags: &[u64], value: Option<u64>) {
    let Some(value) = value else { return };
    if !entries.iter().any(|entry| tags.contains(&entry.tag)) {
        entries.push(Entry { tag: tags[0], value });
    }
    entries.iter_mut().filter(|entry| tags.contains(&entry.tag)).for_each(|e| e.value = value);
}

fn set_needed(entries: &mut Vec<Entry>, mut values: impl Iterator<Item = Option<u64>>) {
    for entry in entries.iter_mut().filter(|entry| entry.tag == DT_NEEDED) {
        entry.value = values.next().flatten().unwrap_or(entry.value);
    }
    let end = entries.iter().rposition(|entry| entry.tag == DT_NEEDED).map_or(0, |last| last + 1);
    entries.splice(end..end, values.flatten().map(|value| Entry { tag: DT_NEEDED, value }));
}

/// Puts `additions` in the string table and returns the index of their first byte.
fn store_strings(draft: &mut Draft, old: &[u8], additions: &[u8], new_path: bool) -> Result<u64> {
    let (address, size) = draft.elf.string_table_place()?;
    if new_path
        && let Some(room) = search_path_room(&draft.elf, old)?
        && additions.len() as u64 <= room.end - room.start
    {
        let mut bytes = additions.to_vec();
        bytes.resize((room.end - room.start) as usize, 0);
        draft.write(address + room.start, &bytes)?;
        return Ok(room.start);
    }
    let table = [old, additions].concat();
    let moved = draft.claim(table.len() as u64, false)?;
    draft.write(moved, &table)?;
    move_section(draft, SHT_STRTAB, address, moved, table.len() as u64)?;
    set(&mut draft.elf.entries, &[DT_STRTAB], Some(moved));
    set(&mut draft.elf.entries, &[DT_STRSZ], Some(table.len() as u64));
    Ok(size)
}

/// The bytes that only the search path uses. Linkers let one string be the tail of another.
fn search_path_room(elf: &Elf, strings: &[u8]) -> Result<Option<Range<u64>>> {
    let Some(start) = elf.value(DT_RUNPATH).or(elf.value(DT_RPATH)) else { return Ok(None) };
    let Some([0, rest @ ..]) = strings.get((start as usize).wrapping_sub(1)..) else {
        return Ok(None);
    };
    let end = start + until_nul(rest).len() as u64 + 1;
    let named = [DT_NEEDED, DT_SONAME, DT_AUXILIARY, DT_FILTER, DT_CONFIG, DT_DEPAUDIT, DT_AUDIT];
    let entries = elf.entries.iter().filter(|entry| named.contains(&entry.tag));
    let mut used: Vec<u64> = entries.map(|entry| entry.value).collect();
    used.extend(elf.raw_symbols()?.iter().map(|symbol| symbol.name));
    used.extend(elf.version_definitions()?.iter().map(|version| version.name));
    for need in elf.version_needs()? {
        used.extend(need.versions.iter().map(|version| version.name).chain([need.file]));
    }
    Ok(Some(start..used.into_iter().filter(|index| *index >= start).fold(end, u64::min)))
}

/// Writes the dynamic table over the old one if its spare slots suffice, and elsewhere if not.
fn store_entries(draft: &mut Draft) -> Result<()> {
    let mut table = Entry::encode_all(draft.elf.arch, &draft.elf.entries);
    table.extend(Entry::encode_all(draft.elf.arch, &[Entry::default()]));
    let size = table.len() as u64;
    let old = *draft.elf.segment(PT_DYNAMIC).ok_or(Cause::Static)?;
    if size <= old.file_size {
        return draft.write(old.address, &table);
    }
    // The loader writes into this table, to tell debuggers where it is.
    let address = draft.claim(size, true)?;
    draft.write(address, &table)?;
    let offset = move_section(draft, SHT_DYNAMIC, old.address, address, size)?;
    for segment in draft.elf.segments.iter_mut().filter(|segment| segment.kind == PT_DYNAMIC) {
        *segment = Segment {
            offset,
            address,
            physical: address,
            file_size: size,
            memory_size: size,
            ..old
        };
    }
    Ok(())
}

/// Keeps a section header true to its table's new place, whose file offset is returned.
fn move_section(draft: &mut Draft, kind: u64, from: u64, to: u64, size: u64) -> Result<u64> {
    let offset = draft.elf.offset_of(to, size)?;
    for section in &mut draft.sections {
        if section.kind == kind && section.flags & SHF_ALLOC != 0 && section.address == from {
            (section.address, section.offset, section.size) = (to, offset, size);
            section.align = section.align.min(8);
        }
    }
    Ok(offset)
}
