//! From a sample's addresses to the names of functions.

use std::collections::HashMap;
use std::fs;
use std::sync::{Arc, Mutex};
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
    binary: Option<Arc<Mutex<Binary>>>,
    used_at: Instant,
}

struct LocatedFrame {
    binary: Option<Arc<Mutex<Binary>>>,
    offset: u64,
    /// What stands for its function if that has no name.
    placeholder: String,
}

/// A sample whose files are open, so that it can be named after its process has gone.
pub(super) struct LocatedSample {
    process: String,
    in_kernel: bool,
    /// Innermost first.
    frames: Vec<LocatedFrame>,
}

impl LocatedSample {
    /// Its stack, as [`regatta_record::profile::Profile`] spells one. This is slow for the first
    /// sample in a large file.
    pub(super) fn stack(self) -> String {
        let mut names = vec![self.process];
        for LocatedFrame { binary, offset, placeholder } in self.frames.into_iter().rev() {
            let function = binary.and_then(|binary| binary.lock().ok()?.function_at(offset));
            names.push(function.unwrap_or(placeholder));
        }
        if self.in_kernel {
            names.push("[kernel]".into());
        }
        names.join("\n")
    }
}

/// Finds the files that samples are in, and remembers their processes.
#[derive(Default)]
pub(super) struct SampleLocator {
    processes: HashMap<u32, Process>,
    files: HashMap<FileId, MappedFile>,
    tidied_at: Option<Instant>,
}

impl SampleLocator {
    /// Must be called while the sample's process lives.
    pub(super) fn locate(&mut self, sample: &Sample) -> LocatedSample {
        let is_fresh = self.processes.get(&sample.pid).is_some_and(|p| p.is_fresh_for(sample));
        if !is_fresh && let Some(process) = Process::read(sample.pid) {
            self.processes.insert(sample.pid, process);
        }
        let Some(process) = self.processes.get(&sample.pid) else {
            let process = "[short-lived processes]".into();
            return LocatedSample { process, in_kernel: false, frames: Vec::new() };
        };
        let now = Instant::now();
        let mut frames = Vec::new();
        for (depth, &address) in sample.frames.iter().enumerate() {
            // A caller's address is that of the instruction after its call.
            let address = if depth == 0 { address } else { address.saturating_sub(1) };
            // Code without frame pointers leaves only noise beyond here.
            let Some(mapping) = process.mappings.containing(address) else { break };
            let share = |binary| Arc::new(Mutex::new(binary));
            let open = || MappedFile { binary: mapping.open(sample.pid).map(share), used_at: now };
            let file = self.files.entry(mapping.file.clone()).or_insert_with(open);
            file.used_at = now;
            frames.push(LocatedFrame {
                binary: file.binary.clone(),
                offset: mapping.offset_of(address),
                placeholder: mapping.placeholder(),
            });
        }
        LocatedSample { process: process.name.clone(), in_kernel: sample.in_kernel, frames }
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
        let stack = SampleLocator::default().locate(&sample).stack();
        assert!(
            stack.ends_with("\nregatta_watch::profile::symbols::tests::marker\n[kernel]"),
            "{stack}"
        );
    }
}
