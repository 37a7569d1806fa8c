//! Puts the recorder where a node's processes can load it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use regatta_node::Workload;
use regatta_recorder::LIBRARY;
use rustix::fs::MemfdFlags;
use rustix::process::{Resource, getrlimit};

/// The name of the recorder's file.
pub(crate) const FILE_NAME: &str = "regatta-recorder.so";

/// The recorder, in place for as long as this lasts.
pub(crate) struct Preload {
    /// What goes in `LD_PRELOAD`. It is none if the programs could not load the recorder.
    path: Option<PathBuf>,
    /// The recorder, where it lives in memory and not in a file.
    _in_memory: Option<File>,
}

impl Preload {
    pub(crate) fn install(workload: &Workload<'_>) -> io::Result<Self> {
        if workload.programs.iter().any(|program| cannot_load_recorder(program)) {
            return Ok(Self { path: None, _in_memory: None });
        }
        // Passing this limit would kill the agent with a signal.
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < LIBRARY.len() as u64) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        // `LD_PRELOAD` has no way to quote its separators.
        let can_be_named = !workload.dir.to_string_lossy().contains([' ', ':']);
        if can_be_named && regatta_host::allows_execution(workload.dir)? {
            let path = workload.dir.join(FILE_NAME);
            fs::write(&path, LIBRARY)?;
            return Ok(Self { path: Some(path), _in_memory: None });
        }
        // Processes in a namespace may be refused our descriptors, so they get a file with a name.
        if can_be_named && let Some(namespace) = workload.namespace {
            let path = workload.dir.canonicalize()?.join("recorder");
            let folder = namespace.memory_folder(path)?;
            folder.create(FILE_NAME)?.write_all(LIBRARY)?;
            return Ok(Self { path: Some(folder.path.join(FILE_NAME)), _in_memory: None });
        }
        let mut file = File::from(rustix::fs::memfd_create(FILE_NAME, MemfdFlags::CLOEXEC)?);
        file.write_all(LIBRARY)?;
        let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
        Ok(Self { path: Some(path.into()), _in_memory: Some(file) })
    }

    /// The variables that make a process load it.
    pub(crate) fn variables(&self) -> Vec<(OsString, OsString)> {
        let Some(path) = &self.path else { return Vec::new() };
        vec![
            ("LD_PRELOAD".into(), path.into()),
            // The recorder says the same by a function, which a program may have replaced.
            ("ASAN_OPTIONS".into(), "verify_asan_link_order=0".into()),
        ]
    }
}

/// Whether a program is built for another kind of processor, so that its loader would complain.
fn cannot_load_recorder(program: &Path) -> bool {
    const CLASS: usize = 4;
    const MACHINE: usize = 18;
    let mut header = [0; 20];
    let is_read = File::open(program).and_then(|mut file| file.read_exact(&mut header)).is_ok();
    is_read
        && header.starts_with(b"\x7fELF")
        && [CLASS, MACHINE].iter().any(|&at| header[at] != LIBRARY[at])
}
