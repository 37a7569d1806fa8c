//! From a sample's addresses to the names of functions.

use std::collections::HashMap;
use std::fs;
use std::time::{Duration, Instant};

use regatta_probe::Sample;
use regatta_stacks::{Binary, FileId, Mappings};

/// How long a process or file that no sample needs is remembered.
pub(super) const UNUSED: Duration = Duration::from_secs(30);
/// How old a process's mappings may be.
const STALE: Duration = Duration::from_secs(1);
/// The same if a sample lies outside them, as it does in a library that was just loaded.
const STALE_ON_MISS: Duration = Duration::from_millis(10);

struct Process {
    name: String,
    mappings: Mappings,
    read_at: Instant,
}

impl Process {
    fn read(pid: u32) -> Option<Self> {
        let mappings = Mappings::of(pid).ok().filter(|mappings| !mappings.is_empty())?;
        let name = fs::read(format!("/proc/{pid}/comm")).ok()?;
        let name = String::from_utf8_lossy(&name).trim_end().replace('\n', " ");
        Some(Self { name, mappings, read_at: Instant::now() })
    }

    fn is_fresh_for(&self, sample: &Sample) -> bool {
        let is_mapped = |&address: &u64| self.mappings.containing(address).is_some();
        let limit = if sample.frames.first().is_none_or(is_mapped) { STALE } else { STALE_ON_MISS };
        self.read_at.elapsed() < limit
    }
}

struct MappedFile {
    /// None if it cannot be read.
    binary: Option<Binary>,
    used_at: Instant,
}

/// Names samples, and remembers the processes and files that they are in.
#[derive(Default)]
pub(super) struct SampleNamer {
    processes: HashMap<u32, Process>,
    files: HashMap<FileId, MappedFile>,
    tidied_at: Option<Instant>,
}

impl SampleNamer {
    /// The sample's stack, as [`regatta_record::profile::Profile`] spells one.
    pub(super) fn stack(&mut self, sample: &Sample) -> String {
        let is_fresh = self.processes.get(&sample.pid).is_some_and(|p| p.is_fresh_for(sample));
        if !is_fresh && let Some(process) = Process::read(sample.pid) {
            self.processes.insert(sample.pid, process);
        }
        let Some(process) = self.processes.get(&sample.pid) else {
            return "[short-lived processes]".into();
        };
        let now = Instant::now();
        let mut names = Vec::new();
        if sample.in_kernel {
            names.push("[kernel]".to_owned());
        }
        for (depth, &address) in sample.frames.iter().enumerate() {
            // A caller's address is that of the instruction after its call.
            let address = if depth == 0 { address } else { address.saturating_sub(1) };
            // Code without frame pointers leaves only noise beyond here.
            let Some(mapping) = process.mappings.containing(address) else { break };
            let open = || MappedFile { binary: mapping.open(sample.pid), used_at: now };
            let file = self.files.entry(mapping.file.clone()).or_insert_with(open);
            file.used_at = now;
            let offset = mapping.offset_of(address);
            let function = file.binary.as_ref().and_then(|binary| binary.function_at(offset));
            names.push(function.unwrap_or_else(|| mapping.placeholder()));
        }
        names.push(process.name.clone());
        names.reverse();
        names.join("\n")
    }

    pub(super) fn forget_unused(&mut self) {
        if self.tidied_at.is_none_or(|then| then.elapsed() >= UNUSED) {
            self.processes.retain(|_, process| process.read_at.elapsed() < UNUSED);
            self.files.retain(|_, file| file.used_at.elapsed() < UNUSED);
            self.tidied_at = Some(Instant::now());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn marker() {}

    #[test]
    fn an_address_in_this_process_gets_its_function() {
        let frames = vec![marker as fn() as usize as u64, 1];
        let sample =
            Sample { job: None, account: None, pid: std::process::id(), in_kernel: true, frames };
        let stack = SampleNamer::default().stack(&sample);
        assert!(
            stack.ends_with("\nregatta_watch::profile::symbols::tests::marker\n[kernel]"),
            "{stack}"
        );
    }
}
