//! glibc's `ld.so.cache`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

use crate::elf::format::{Arch, EM_AARCH64, EM_PPC64, EM_RISCV, EM_X86_64};
use crate::elf::until_nul;

const OLD_MAGIC: &[u8] = b"ld.so-1.7.0";
const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";

#[derive(Debug)]
struct Entry {
    flags: u32,
    path: PathBuf,
    cpu_specific: bool,
}

/// The libraries that `ldconfig` found, by name.
#[derive(Debug, Default)]
pub(crate) struct Cache(FxHashMap<OsString, Vec<Entry>>);

impl Cache {
    /// Reads a cache. The loader ignores one that it cannot read, so that gives `None`.
    pub(crate) fn parse(mut bytes: &[u8]) -> Option<Self> {
        let number = |bytes: &[u8], at: usize| {
            Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
        };
        if bytes.starts_with(OLD_MAGIC) {
            // Until 2.32, ldconfig wrote an older table in front of the one that is used.
            bytes = bytes.get((16 + number(bytes, 12)? * 12).next_multiple_of(8)..)?;
        }
        let count = number(bytes.strip_prefix(MAGIC)?, 0)?;
        let text = |at: usize| {
            let rest = bytes.get(at..)?;
            Some(OsStr::from_bytes(until_nul(&rest[..rest.len().min(4096)])))
        };
        let mut cache = Self::default();
        for entry in bytes.get(48..48 + count * 24)?.chunks_exact(24) {
            cache.0.entry(text(number(entry, 4)?)?.to_owned()).or_default().push(Entry {
                flags: number(entry, 0)? as u32,
                path: text(number(entry, 8)?)?.into(),
                cpu_specific: entry[16..] != [0; 8],
            });
        }
        Some(cache)
    }

    /// The best path for `name`, and whether it is for some processors only.
    pub(crate) fn find(
        &self,
        name: &OsStr,
        arch: Arch,
        subfolders: &[String],
    ) -> Option<(&Path, bool)> {
        let abi = match (arch.machine, arch.wide) {
            (EM_X86_64, true) => 0x03,
            (EM_X86_64, false) => 0x08,
            (EM_PPC64, _) => 0x05,
            (EM_AARCH64, _) => 0x0a,
            (EM_RISCV, _) => 0x10,
            _ => 0,
        };
        let rank = |entry: &Entry| {
            let folder = entry.path.parent()?;
            let fits = |sub: &String| !sub.is_empty() && folder.ends_with(sub);
            if entry.cpu_specific {
                subfolders.iter().position(fits)
            } else {
                Some(subfolders.len())
            }
        };
        let entries = self.0.get(name)?.iter().filter(|entry| entry.flags >> 8 == abi);
        let (_, best) =
            entries.filter_map(|e| Some((rank(e)?, e))).min_by_key(|(rank, _)| *rank)?;
        Some((&best.path, best.cpu_specific))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cache(entries: &[(u32, &str, u64)]) -> Vec<u8> {
        let mut bytes = [MAGIC, &(entries.len() as u32).to_ne_bytes(), &[0; 24]].concat();
        let mut strings = Vec::new();
        for (flags, path, hwcap) in entries {
            let at = (48 + entries.len() * 24 + strings.len()) as u32;
            let name = at + path.rfind('/').unwrap() as u32 + 1;
            bytes.extend([*flags, name, at, 0].iter().flat_map(|field| field.to_ne_bytes()));
            bytes.extend(hwcap.to_ne_bytes());
            strings.extend(path.bytes().chain([0]));
        }
        [bytes, strings].concat()
    }

    #[test]
    fn the_best_entry_for_the_architecture_and_processor_wins() {
        let new = cache(&[
            (0x0003, "/lib32/libz.so.1", 0),
            (0x0303, "/lib/glibc-hwcaps/x86-64-v4/libz.so.1", 1 << 62),
            (0x0303, "/lib/glibc-hwcaps/x86-64-v2/libz.so.1", 1 << 62 | 1),
            (0x0303, "/lib/libz.so.1", 0),
        ]);
        let old = [OLD_MAGIC, &[0], &1_u32.to_ne_bytes(), &[0; 16], &new].concat();
        let arch = Arch { wide: true, big_endian: false, machine: EM_X86_64 };
        for bytes in [new, old] {
            let cache = Cache::parse(&bytes).unwrap();
            let find = |subfolders: &[String]| cache.find("libz.so.1".as_ref(), arch, subfolders);
            assert_eq!(find(&[String::new()]), Some((Path::new("/lib/libz.so.1"), false)));
            let (path, cpu_specific) = find(&["glibc-hwcaps/x86-64-v2/".into()]).unwrap();
            assert!(cpu_specific && path.starts_with("/lib/glibc-hwcaps/x86-64-v2"));
        }
    }
}
