//! SimGrid's time-independent traces: lines of `RANK action arguments`, in one file or in a file
//! for each rank with a list of them.

mod read;
mod write;

pub use read::parse;
pub use write::write;
