//! What is particular to each MPI library: telling which a program uses, the settings that its own
//! launcher would obey, and the settings that make its ranks start faster.

mod hints;
mod library;
mod parameters;
mod settings;

pub(crate) use hints::{NodeConditions, advise, can_read_others_memory};
pub use library::{Family, Linkage};
pub use settings::LauncherSettings;
