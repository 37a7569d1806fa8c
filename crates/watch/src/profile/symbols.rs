//! From addresses in a process to the names of functions.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSegment, ObjectSymbol, ReadCache, SymbolKind};
use regatta_probe::{Sample, open_regular};

/// How long a process or file that no sample needs is remembered.
pub(super) const UNUSED: Duration = Duration::from_secs(30);
/// How old a process's mappings may be; and how old, if a sample lies outside them.
const STALE: Duration = Duration::from_secs(1);
const STALE_ON_MISS: Duration = Duration::from_millis(10);
const LONGEST_NAME: usize = 200;

/// An executable part of a process.
struct Mapping {
    start: u64,
    end: u64,
    offset: u64,
    /// The device and inode.
    file: (String, u64),
    path: String,
}

impl Mapping {
    fn parse(line: &str) -> Option<Self> {
        let mut fields = line.splitn(6, ' ');
        let (start, end) = fields.next()?.split_once('-')?;
        fields.next().filter(|permissions| permissions.contains('x'))?;
        let hex = |text| u64::from_str_radix(text, 16).ok();
        Some(Self {
            start: hex(start)?,
            end: hex(end)?,
            offset: hex(fields.next()?)?,
            file: (fields.next()?.into(), fields.next()?.parse().ok()?),
            path: fields.next().unwrap_or_default().trim_start().into(),
        })
    }

    /// The mapped file itself: never another that has since taken its path.
    fn open(&self, pid: u32) -> Option<fs::File> {
        let direct =
            open_regular(&format!("/proc/{pid}/map_files/{:x}-{:x}", self.start, self.end));
        let same = |file: &fs::File| file.metadata().is_ok_and(|found| found.ino() == self.file.1);
        let by_path = |root: &str| open_regular(&format!("{root}{}", self.path)).ok().filter(same);
        direct.ok().or_else(|| by_path(&format!("/proc/{pid}/root"))).or_else(|| by_path(""))
    }
}

struct Process {
    name: String,
    mappings: Vec<Mapping>,
    read: Instant,
}

impl Process {
    fn read(pid: u32) -> Option<Self> {
        let text = |file| {
            Some(
                String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).ok()?)
                    .into_owned(),
            )
        };
        let mappings: Vec<_> = text("maps")?.lines().filter_map(Mapping::parse).collect();
        let name = text("comm")?.trim_end().replace('\n', " ");
        (!mappings.is_empty()).then(|| Self { name, mappings, read: Instant::now() })
    }

    fn mapping(&self, address: u64) -> Option<&Mapping> {
        let index = self.mappings.partition_point(|mapping| mapping.end <= address);
        self.mappings.get(index).filter(|mapping| mapping.start <= address)
    }
}

/// A file's functions, as their start and end in the file and their mangled name, in order.
type Functions = Vec<(u64, u64, Box<str>)>;

fn functions(file: fs::File) -> Option<Functions> {
    let cache = ReadCache::new(file);
    let elf = ElfFile64::<Endianness, _>::parse(&cache).ok()?;
    let symbols = elf.symbols().chain(elf.dynamic_symbols());
    let placed = symbols
        .filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.size() > 0)
        .filter_map(|symbol| {
            let segment =
                elf.segments().find(|s| symbol.address().wrapping_sub(s.address()) < s.size())?;
            let start =
                (symbol.address() - segment.address()).checked_add(segment.file_range().0)?;
            Some((start, start.checked_add(symbol.size())?, symbol.name().ok()?.into()))
        });
    let mut functions: Functions = placed.collect();
    // Of several names for one function, the shortest is the public one.
    functions.sort_by_key(|function| (function.0, function.2.len()));
    functions.dedup_by_key(|function| function.0);
    Some(functions)
}

fn demangle(name: &str) -> String {
    let cpp = || {
        let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
        cpp_demangle::Symbol::new(name)
            .ok()
            .filter(|_| name.starts_with("_Z"))?
            .demangle(&options)
            .ok()
    };
    let rust = rustc_demangle::try_demangle(name).ok().map(|name| format!("{name:#}"));
    let plain = rust.or_else(cpp).unwrap_or_else(|| name.into());
    plain.chars().filter(|c| !c.is_control()).take(LONGEST_NAME).collect()
}

#[derive(Default)]
pub(super) struct Symbols {
    processes: HashMap<u32, Process>,
    files: HashMap<(String, u64), (Functions, Instant)>,
    tidied: Option<Instant>,
}

impl Symbols {
    /// The sample's stack, as [`regatta_record::profile::Profile`] spells one.
    pub(super) fn stack(&mut self, sample: &Sample) -> String {
        let fresh = self.processes.get(&sample.pid).is_some_and(|process| {
            let known =
                sample.frames.first().is_none_or(|&address| process.mapping(address).is_some());
            process.read.elapsed() < if known { STALE } else { STALE_ON_MISS }
        });
        if !fresh {
            self.processes.extend(Process::read(sample.pid).map(|process| (sample.pid, process)));
        }
        let Some(process) = self.processes.get(&sample.pid) else {
            return "[short-lived processes]".into();
        };
        let mut names = Vec::from_iter(sample.in_kernel.then(|| "[kernel]".to_owned()));
        for (depth, &address) in sample.frames.iter().enumerate() {
            // A caller's address is that of the instruction after its call.
            let address = address.saturating_sub(depth.min(1) as u64);
            // Code without frame pointers leaves only noise beyond here.
            let Some(mapping) = process.mapping(address) else { break };
            let (functions, used) = self.files.entry(mapping.file.clone()).or_insert_with(|| {
                (mapping.open(sample.pid).and_then(functions).unwrap_or_default(), Instant::now())
            });
            *used = Instant::now();
            let offset = address - mapping.start + mapping.offset;
            let before =
                functions[..functions.partition_point(|function| function.0 <= offset)].last();
            names.push(match before.filter(|function| offset < function.1) {
                Some(function) => demangle(&function.2),
                None if mapping.path.is_empty() => "[generated code]".into(),
                None => format!(
                    "[{}]",
                    mapping.path.rsplit('/').next().unwrap_or_default().trim_matches(['[', ']'])
                ),
            });
        }
        names.push(process.name.clone());
        names.reverse();
        names.join("\n")
    }

    pub(super) fn forget_unused(&mut self) {
        if self.tidied.is_none_or(|then| then.elapsed() >= UNUSED) {
            self.processes.retain(|_, process| process.read.elapsed() < UNUSED);
            self.files.retain(|_, (_, used)| used.elapsed() < UNUSED);
            self.tidied = Some(Instant::now());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_in_this_process_gets_its_function() {
        let frames = vec![demangle as fn(&str) -> String as usize as u64, 1];
        let sample =
            Sample { job: None, account: None, pid: std::process::id(), in_kernel: true, frames };
        let stack = Symbols::default().stack(&sample);
        assert!(
            stack.ends_with("\nregatta_watch::profile::symbols::demangle\n[kernel]"),
            "{stack}"
        );
    }

    #[test]
    fn cpp_names_lose_their_parameters_and_c_names_stay() {
        assert_eq!(demangle("_ZN9LAMMPS_NS9PairLJCut7computeEii"), "LAMMPS_NS::PairLJCut::compute");
        assert_eq!(demangle("f"), "f");
    }
}
