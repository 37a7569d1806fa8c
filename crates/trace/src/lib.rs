//! What each rank of a job did: its calls, and the compute time between them.
//!
//! [`Trace::open`] reads regatta's own files, SimGrid's time-independent format and GOAL into one
//! checked form, which the simulator replays and the report sums up.
//!
//! Internal to regatta: this API may change in any release.

mod decode;
mod error;
mod event;
pub mod goal;
mod limits;
pub mod native;
mod open;
pub mod perfetto;
pub mod simgrid;
mod steady;
mod summary;
mod text_file;
mod trace;

pub use decode::Events;
pub use error::{Damage, Error, Mistake};
pub use event::{ANY, Collective, Event, FileOp, Header, Library, Mode, Op, Outcome};
pub use limits::{MAX_AMOUNT, MAX_RANKS};
pub use summary::{CallTotal, Summary, Traffic};
pub use trace::{Program, ScheduledEvent, Trace};
