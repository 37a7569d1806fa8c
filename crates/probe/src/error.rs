use std::io;
use std::path::PathBuf;

/// Why the probe cannot do what was asked.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("eBPF needs root, or CAP_BPF and CAP_PERFMON")]
    Privilege,
    #[error("this kernel has no BTF (/sys/kernel/btf/vmlinux), which eBPF programs need")]
    NoBtf,
    #[error("the kernel refused {what}: {cause}")]
    Refused { what: String, cause: String },
    #[error("{}: {cause}", path.display())]
    Cgroup { path: PathBuf, cause: String },
    #[error("cannot {action}: {cause}")]
    Io { action: &'static str, cause: io::Error },
}

impl Error {
    pub(crate) fn refused(what: impl Into<String>) -> impl FnOnce(libbpf_rs::Error) -> Self {
        |error| Self::Refused { what: what.into(), cause: format!("{error:#}") }
    }

    pub(crate) fn io<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Self {
        move |cause| Self::Io { action, cause: cause.into() }
    }
}
