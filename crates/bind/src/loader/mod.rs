//! A model of the glibc and musl loaders: which files a program loads, in what order, and why.
//!
//! It only reads, and only through a view of the files, so it also answers for files not yet written.

mod load;
mod node;
mod search;

pub(crate) use load::Load;
pub use node::Environment;
pub(crate) use node::has_origin;
pub(crate) use node::{Node, Reason, ancestry};
