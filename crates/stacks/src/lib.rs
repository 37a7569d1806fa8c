//! Where a process is, in its programmer's words. A [`Binary`] turns an offset in a program or
//! library into [`Frame`]s: functions, with files and lines where there is debug information.
//! [`Symbols`] does so by path, and [`Mappings`] finds the file and offset of an address in a
//! living process.
//!
//! Internal to regatta: this API may change in any release.

#![deny(missing_docs)]

mod binary;
mod debug_info;
mod demangle;
mod elf;
mod frame;
mod mappings;

pub use binary::{Binary, Symbols};
pub use elf::{BinaryError, open_regular};
pub use frame::Frame;
pub use mappings::{FileId, Mapping, Mappings};
