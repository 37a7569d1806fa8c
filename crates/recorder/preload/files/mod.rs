//! File calls: the wrappers of libc's functions, and how each call is counted.

mod account;
mod calls;
mod descriptors;
mod imports;
mod places;
mod streams;
mod wrappers;

pub use streams::follow_streams;
