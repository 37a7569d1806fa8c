//! `regatta sites`: finding out what sites there are, and whether they work.

mod check;
mod discover;

pub use check::{CheckError, ProbeError, Success, Verdict, check};
pub use discover::{NothingFound, discover};
