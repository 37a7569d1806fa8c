//! Reading and editing what the loader reads in an ELF file. No offset in a file is trusted.

mod edit;
mod file;
pub(crate) mod format;
mod image;
pub(crate) mod journal;
mod room;
pub(crate) mod symbols;

pub(crate) use edit::{edit, has_marker};
pub(crate) use file::{Elf, Names, identify, until_nul};
pub(crate) use image::Image;
