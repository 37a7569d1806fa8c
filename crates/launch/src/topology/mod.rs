//! The processors and devices of a node, as far as this process may use them.

mod cpus;
mod devices;
pub(crate) mod hwloc;
mod parts;

pub(crate) use cpus::{Cpus, list, parse_list, parse_mask};
pub use devices::has_slingshot;
pub(crate) use devices::{Hardware, Vendor};
pub use parts::Level;
pub(crate) use parts::Topology;
