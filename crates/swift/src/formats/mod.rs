//! The formats of the files that scripts read and write.

mod cells;
pub(crate) mod paths;
pub(crate) mod table;

pub(crate) use cells::split_at_runs;
