//! The dynamic symbols of a file, and their versions.

use rustc_hash::{FxHashMap, FxHashSet};

use super::file::{Elf, MAX_ENTRIES, until_nul};
use super::format::*;
use crate::error::{Cause, Result};

/// A version that a file needs from a library, or defines. Names are string-table indexes.
pub(super) struct Version {
    /// The number by which symbols refer to it.
    number: u64,
    pub(super) name: u64,
    weak: bool,
}

/// The versions needed from one library.
pub(super) struct Need {
    /// The address of the field that holds `file`.
    pub(super) file_field: u64,
    pub(super) file: u64,
    pub(super) versions: Vec<Version>,
}

/// An entry of the symbol table.
pub(super) struct RawSymbol {
    pub(super) name: u64,
    defined: bool,
    binding: u64,
}

const STB_LOCAL: u64 = 0;
const STB_WEAK: u64 = 2;

impl Elf {
    /// Follows a list of records whose last field is the distance to the next.
    fn chain<const N: usize>(
        &self,
        mut address: u64,
        sizes: [usize; N],
        budget: &mut u64,
    ) -> Result<Vec<(u64, [u64; N])>> {
        let mut records = Vec::new();
        loop {
            *budget = budget.checked_sub(1).ok_or(Cause::Malformed("it has too many versions"))?;
            let bytes = self.read_at(address, sizes.iter().sum::<usize>() as u64)?;
            let fields = self.arch.fields(&bytes, sizes);
            records.push((address, fields));
            match fields[N - 1] {
                0 => return Ok(records),
                next => address += next,
            }
        }
    }

    pub(super) fn version_needs(&self) -> Result<Vec<Need>> {
        let Some(start) = self.value(DT_VERNEED) else { return Ok(Vec::new()) };
        let mut budget = MAX_ENTRIES;
        let mut needs = Vec::new();
        for (at, [_, file, first, _]) in self.chain(start, [4; 4], &mut budget)? {
            let versions = self.chain(at + first, [4, 2, 2, 4, 4], &mut budget)?.into_iter();
            let versions = versions
                .map(|(_, [_, flags, number, name, _])| Version {
                    number,
                    name,
                    weak: flags & 2 != 0,
                })
                .collect();
            needs.push(Need { file_field: at + 4, file, versions });
        }
        Ok(needs)
    }

    pub(super) fn version_definitions(&self) -> Result<Vec<Version>> {
        let Some(start) = self.value(DT_VERDEF) else { return Ok(Vec::new()) };
        let mut budget = MAX_ENTRIES;
        let mut versions = Vec::new();
        for (at, [_, number, _, _, first, _]) in
            self.chain(start, [4, 2, 2, 4, 4, 4], &mut budget)?
        {
            let [name] = self.arch.fields(&self.read_at(at + first, 4)?, [4]);
            versions.push(Version { number, name, weak: false });
        }
        Ok(versions)
    }

    pub(super) fn raw_symbols(&self) -> Result<Vec<RawSymbol>> {
        let Some(table) = self.value(DT_SYMTAB) else { return Ok(Vec::new()) };
        let (size, info) = if self.arch.wide { (24, 4) } else { (16, 12) };
        let bytes = self.read_at(table, self.symbol_count(size)?.saturating_mul(size))?;
        let symbol = |bytes: &[u8]| RawSymbol {
            name: self.arch.decode(&bytes[..4]),
            defined: bytes[info + 2..info + 4] != [0, 0],
            binding: u64::from(bytes[info] >> 4),
        };
        Ok(bytes.chunks_exact(size as usize).map(symbol).collect())
    }

    /// The dynamic table does not give this; a section header or a hash table does.
    fn symbol_count(&self, size: u64) -> Result<u64> {
        if let Some(section) = self.sections()?.iter().find(|section| section.kind == SHT_DYNSYM) {
            return Ok(section.size / size);
        }
        if let Some(hash) = self.value(DT_HASH) {
            return Ok(self.arch.fields(&self.read_at(hash, 8)?, [4, 4])[1]);
        }
        let hash = self.value(DT_GNU_HASH).ok_or(Cause::Malformed("it has no hash table"))?;
        let [buckets, first, bloom] = self.arch.fields(&self.read_at(hash, 12)?, [4; 3]);
        let buckets_at = hash + 16 + bloom * self.arch.word() as u64;
        let starts = self.read_at(buckets_at, buckets * 4)?;
        let last = starts.chunks_exact(4).map(|start| self.arch.decode(start)).max().unwrap_or(0);
        if last < first {
            return Ok(first);
        }
        for index in last..last + MAX_ENTRIES {
            let link = self.read_at(buckets_at + (buckets + index - first) * 4, 4)?;
            if self.arch.decode(&link) & 1 == 1 {
                return Ok(index + 1);
            }
        }
        Err(Cause::Malformed("its hash table has no end"))
    }

    /// Variables that a program defines only to copy them out of a library at start-up.
    fn copied_symbols(&self) -> Result<FxHashSet<u64>> {
        let copy = match self.arch.machine {
            EM_X86_64 => 5,
            EM_AARCH64 => 1024,
            EM_PPC64 => 19,
            EM_RISCV => 4,
            _ => return Ok(FxHashSet::default()),
        };
        let table = self.value(DT_RELA).zip(self.value(DT_RELASZ));
        let Some((at, size)) = table.filter(|_| self.arch.wide && self.is_program()) else {
            return Ok(FxHashSet::default());
        };
        let bytes = self.read_at(at, size)?;
        let infos = bytes.chunks_exact(24).map(|entry| self.arch.decode(&entry[8..16]));
        Ok(infos.filter(|info| info & 0xffff_ffff == copy).map(|info| info >> 32).collect())
    }
}

/// A symbol that a file cannot load without.
pub(crate) struct Import {
    pub(crate) name: String,
    pub(crate) version: Option<String>,
}

/// What a file asks of other files and offers them.
#[derive(Default)]
pub(crate) struct Symbols {
    pub(crate) imports: Vec<Import>,
    /// Pairs of a library, as the file names it, and a version it must define.
    pub(crate) needed_versions: Vec<(String, String)>,
    pub(crate) defined_versions: FxHashSet<String>,
    exports: FxHashMap<String, Vec<Option<String>>>,
}

impl Symbols {
    pub(crate) fn read(elf: &Elf) -> Result<Self> {
        let strings = elf.string_table()?;
        let text = |index: u64| {
            // Longer names are told apart by their start, which bounds the work on a damaged file.
            let rest = strings.get(index as usize..).unwrap_or_default();
            String::from_utf8_lossy(until_nul(&rest[..rest.len().min(2048)])).into_owned()
        };
        let mut symbols = Self::default();
        let mut versions = FxHashMap::default();
        for need in elf.version_needs()? {
            for version in need.versions {
                if !version.weak {
                    symbols.needed_versions.push((text(need.file), text(version.name)));
                }
                versions.insert(version.number, text(version.name));
            }
        }
        // Number 1 is the file's own name, which symbols without a version carry.
        for version in elf.version_definitions()?.iter().filter(|version| version.number > 1) {
            symbols.defined_versions.insert(text(version.name));
            versions.insert(version.number, text(version.name));
        }
        let raw = elf.raw_symbols()?;
        let copied = elf.copied_symbols()?;
        let numbers = elf.value(DT_VERSYM).map(|at| elf.read_at(at, raw.len() as u64 * 2));
        let numbers = numbers.transpose()?.unwrap_or_default();
        for (index, symbol) in raw.iter().enumerate().filter(|(_, raw)| raw.binding != STB_LOCAL) {
            let number = numbers.get(index * 2..index * 2 + 2).map(|n| elf.arch.decode(n) & 0x7fff);
            let version = number.and_then(|number| versions.get(&number)).cloned();
            if symbol.defined && !copied.contains(&(index as u64)) {
                symbols.exports.entry(text(symbol.name)).or_default().push(version);
            } else if symbol.binding != STB_WEAK {
                symbols.imports.push(Import { name: text(symbol.name), version });
            }
        }
        Ok(symbols)
    }

    /// Whether the loader could satisfy `import` from this file.
    pub(crate) fn offers(&self, import: &Import) -> bool {
        let fits = |version: &Option<String>| {
            version.is_none() || import.version.is_none() || *version == import.version
        };
        self.exports.get(&import.name).is_some_and(|versions| versions.iter().any(fits))
    }
}
