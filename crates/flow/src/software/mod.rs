//! The software that a task asks for: a conda environment, a container, or lines of shell.

mod activation;
mod conda;
mod wrappers;

pub(crate) use activation::Activations;
pub use conda::{Conda, CondaDefinition};
pub(crate) use conda::{CondaError, build, environments_folder};
pub(crate) use wrappers::{SETUP_FAILED_FILE, in_container, with_setup};
