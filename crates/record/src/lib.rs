//! Run records. Everything a run leaves is in one folder of the [`Home`], around one SQLite file.
//! A [`Writer`] builds that file on node-local storage and publishes snapshots by rename, so a
//! [`Record`] is always whole and is read without locks.
//!
//! Internal to regatta: this API may change in any release.

mod error;
mod header;
mod home;
mod number_set;
mod reader;
mod section;
mod writer;

pub use error::{Error, FORMAT};
pub use header::{Header, Kind, RunId, State};
pub use home::Home;
pub use number_set::NumberSet;
pub use reader::Record;
pub use rusqlite;
pub use section::Section;
pub use writer::{LOG_FILE, Writer};

pub mod flow;
pub mod io;
pub mod job;
pub mod mpi;
pub mod profile;
pub mod usage;
