//! Binds programs to their libraries, so that the loader opens each at the first try.
//!
//! Internal to regatta. A model of the glibc and musl loaders finds what a file would load without
//! running it; a plan turns that into new names; the ELF editor writes them, together with a
//! journal from which the original bytes come back.

mod atomic;
mod check;
mod copy;
mod elf;
mod error;
mod files;
mod fuzzing;
mod loader;
mod object;
mod plan;
mod portable;
pub mod python;
mod system;
mod targets;
mod undo;

pub use check::{Check, Library, check, closure};
pub use copy::{BoundCopy, CopyPlace, bound_copy};
pub use error::{Cause, Error};
pub use fuzzing::exercise;
pub use loader::Environment;
pub use plan::{Binding, Lookups, Options, Plan, plan};
pub use portable::{Portable, is_of_the_system, portable_copy};
pub use targets::{Target, Targets};
pub use undo::undo;
