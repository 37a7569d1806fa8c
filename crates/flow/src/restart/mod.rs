//! The restart log: which tasks have finished, from what, and what they made.
//!
//! A resumed run starts its own log with the old entries, and links the old log to the new one.
//! Only one run can make that link, which is what keeps two resumes apart without file locks.

mod earlier;
mod earlier_outputs;
mod format;
mod log;

pub(crate) use earlier::{EarlierRun, ResumeError, is_running};
pub(crate) use earlier_outputs::{EarlierOutputs, Search};
pub(crate) use format::{FinishedTask, FolderKey, LogEntries, LoggedRun, NameId};
pub(crate) use log::{HEARTBEAT, RestartLog};
