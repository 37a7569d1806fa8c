//! What a probe, and each of its accounts, is to do.

use std::path::PathBuf;

/// A *hook set*: where in the kernel calls are intercepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hooks {
    /// File-system functions, through fentry and fexit. Slow to attach, and free for other calls.
    Vfs,
    /// Every system call, through tracepoints.
    Syscalls,
}

impl Hooks {
    /// The name that `--hooks` takes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Vfs => "vfs",
            Self::Syscalls => "syscalls",
        }
    }
}

/// What a probe is to do.
#[derive(Clone, Debug)]
pub struct Options {
    /// The hook sets to try, in order.
    pub hooks: Vec<Hooks>,
    /// The cgroups to count at and under, in at most two hierarchies. Accounts need none.
    pub roots: Vec<PathBuf>,
    /// Whether calls are timed.
    pub latency: bool,
    /// Whether cgroups are sampled all the time.
    pub sample_jobs: bool,
    /// Whether the programs that start in cgroups are reported, as those of accounts always are.
    pub name_job_programs: bool,
    /// Whether accounts may ask for CPU samples.
    pub samples: bool,
    /// Whether accounts may ask for MPI calls.
    pub spans: bool,
}

impl Default for Options {
    /// The options that keep only accounts, with which the probe loads quickly.
    fn default() -> Self {
        Self {
            hooks: vec![Hooks::Syscalls],
            roots: Vec::new(),
            latency: true,
            sample_jobs: false,
            name_job_programs: false,
            samples: false,
            spans: false,
        }
    }
}

/// What an account wants besides its I/O.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wants {
    /// CPU samples.
    pub samples: bool,
    /// MPI calls.
    pub spans: bool,
    /// To follow its processes into set-uid programs.
    pub setuid: bool,
}

impl Wants {
    /// As `enum want` of `bpf/maps.h`.
    pub(crate) fn bits(self) -> u32 {
        u32::from(self.samples) | u32::from(self.spans) << 1 | u32::from(self.setuid) << 2
    }
}
