//! What can go wrong with a probe.

use std::io;
use std::path::PathBuf;

/// Why the probe cannot do what was asked.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// This process may not load eBPF programs.
    #[error("eBPF needs root, or CAP_BPF and CAP_PERFMON")]
    Privilege,
    /// The build left the programs out.
    #[error("this regatta was built without clang, so it has no eBPF programs")]
    NotBuilt,
    /// The kernel does not describe its own types.
    #[error("this kernel has no BTF (/sys/kernel/btf/vmlinux), which eBPF programs need")]
    NoBtf,
    /// The kernel would not load or attach something.
    #[error("the kernel refused {what}: {cause:#}")]
    Refused {
        /// The programs, hook or map.
        what: String,
        /// What libbpf said.
        cause: libbpf_rs::Error,
    },
    /// The kernel lacks what this needs.
    #[error("this kernel cannot run {0}")]
    Unsupported(&'static str),
    /// The kernel's table of accounts is full.
    #[error("too many accounts are open")]
    TooManyAccounts,
    /// A folder that was given as a cgroup cannot be read.
    #[error("{}: {cause}", path.display())]
    UnreadableCgroup {
        /// The folder.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The folder is in no cgroup hierarchy.
    #[error("{}: not a cgroup", .0.display())]
    NotACgroup(PathBuf),
    /// The cgroup is in a v1 hierarchy that has only a name, which the kernel's side cannot find.
    #[error("{}: its hierarchy has no controller; use cgroup v2 or one that has", .0.display())]
    NoController(PathBuf),
    /// The cgroup is in a third hierarchy.
    #[error("{}: at most two cgroup hierarchies can be watched", .0.display())]
    TooManyHierarchies(PathBuf),
    /// The node has no cgroups to watch.
    #[error("/sys/fs/cgroup: no hierarchy is mounted")]
    NoHierarchy,
    /// An ordinary system call failed.
    #[error("cannot {action}: {cause}")]
    Io {
        /// What was being done.
        action: &'static str,
        /// What the system said.
        cause: io::Error,
    },
}

impl Error {
    pub(crate) fn refused(what: impl Into<String>) -> impl FnOnce(libbpf_rs::Error) -> Self {
        |cause| Self::Refused { what: what.into(), cause }
    }

    /// Makes an [`Error::Io`], for `map_err`.
    pub fn io<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Self {
        move |cause| Self::Io { action, cause: cause.into() }
    }
}
