//! The eBPF programs (C, in `bpf/`) and their loader. A [`Probe`] counts file I/O in the kernel for
//! [`Owner`]s: the cgroups under some roots, and *accounts*, which are trees of processes.
//!
//! The kernel's tables are only a buffer. A *sweep* ([`Probe::sweep`]) hands over each [`Change`],
//! already named, and frees the entries that have gone quiet. Cgroups, CPU samples and MPI calls
//! arrive as [`Event`]s.
//!
//! Internal to regatta: this API may change in any release.

mod cgroups;
mod change;
mod counters;
mod error;
mod event;
mod features;
mod in_flight;
mod layout;
mod load;
mod mount_table;
mod mpi_functions;
mod mpi_tracer;
mod options;
mod probe;
mod ring;
mod sampler;
mod syscalls;
mod table;
mod tally;

pub use cgroups::{Cgroup, node_roots};
pub use change::{Change, MountId, MountName};
pub use error::Error;
pub use event::{Event, MpiCall, Sample};
pub use in_flight::CallInFlight;
pub use layout::Owner;
pub use options::{Hooks, Options, Wants};
pub use probe::{Lost, Probe};
pub use sampler::SAMPLE_HERTZ;
pub use table::Usage;
