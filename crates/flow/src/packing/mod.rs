//! Which waiting task starts on which node.
//!
//! A pure core, for this machine's one node and for the many of a site's pilots. A node that has
//! room takes the waiting task that uses most of it. Tasks that are passed over for long have a node
//! reserved, which others may then use only in ways that do not delay them.

mod need;
mod packer;
#[cfg(test)]
mod tests;

pub(crate) use need::Need;
pub(crate) use packer::{GroupId, Packer, Placement};
