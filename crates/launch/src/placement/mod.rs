//! Where ranks run. The launcher spreads them over nodes into a [`Layout`]; each agent then binds its
//! own to processors, since only it knows its node in detail.

mod binding;
mod files;
mod gpus;
mod layout;
mod policy;
mod spread;
#[cfg(test)]
mod tests;

pub(crate) use binding::{bind, describe};
pub(crate) use files::parse_lines;
pub use files::{FileError, LineError, parse_hostfile, parse_hosts, parse_rankfile};
pub(crate) use gpus::nearest_gpus;
pub use layout::Layout;
pub use policy::{BindTo, CpuLists, DefaultBinding, MapBy, Pin, Placement, PolicyError, RankBy};
pub(crate) use spread::{Assignment, Demand, Node, NodeSummary, Unplaceable, Unplaced, spread};
