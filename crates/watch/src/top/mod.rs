//! `regatta top`: a node's watched jobs by their I/O, live.

mod rows;
mod screen;
mod source;
mod terminal;
mod view;

pub use rows::Grouping;
pub use source::{Top, TopError};
