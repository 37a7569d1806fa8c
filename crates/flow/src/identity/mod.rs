//! What a task is: its command, its program, its environment and the contents of its inputs.
//!
//! A resumed run compares these with what the restart log says, and so reruns what has changed.

pub(crate) mod contents;
pub(crate) mod fingerprint;
pub(crate) mod paths;
pub(crate) mod programs;
mod scripts;
