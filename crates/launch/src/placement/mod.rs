//! Where ranks run. The launcher spreads them over nodes into a [`Layout`]; each agent then binds its
//! own to processors, since only it knows its node in detail.

mod binding;
mod files;
mod layout;
mod policy;
mod spread;
#[cfg(test)]
mod tests;

pub(crate) use binding::{bind, describe, nearest_gpus};
pub use files::{FileError, parse_hostfile, parse_hosts, parse_rankfile};
pub use layout::Layout;
pub use policy::{BindTo, MapBy, Pin, Placement};
pub(crate) use spread::{Node, Spread, Unplaced, spread};
