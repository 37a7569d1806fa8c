//! What the model knows of this system's loaders: their folders, their cache, and the processor.

mod cache;
mod cpu;
mod profile;

pub(crate) use cache::Cache;
pub(crate) use cpu::is_for_a_processor;
pub(crate) use profile::{Loader, split};
