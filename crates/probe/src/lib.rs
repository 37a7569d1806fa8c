//! The eBPF programs (C, in `bpf/`) and their loader. A [`Probe`] counts file I/O in the kernel for
//! [`Owner`]s: the cgroups under some roots, and accounts, which are trees of processes. The kernel's
//! tables are only a buffer: [`Probe::sweep`] hands over what changed, already named, and frees what
//! has gone quiet. Cgroups, CPU samples and MPI calls arrive as [`Event`]s.
//!
//! Internal to regatta: this API may change in any release.

mod cgroups;
mod error;
mod layout;
mod ledger;
mod load;
mod mounts;
mod mpi;
mod probe;
mod sampler;
mod syscalls;
mod table;

pub use cgroups::{Cgroup, node_roots};
pub use error::Error;
pub use layout::Owner;
pub use ledger::{Change, Usage};
pub use load::{Hooks, Options};
pub use mpi::{MpiCall, open_regular};
pub use probe::{Event, Probe, Sample, Wants};
pub use sampler::SAMPLE_HERTZ;
