//! What `regatta flow` records: its attempts, its sites' loads, and how each file was made.

mod catalogue;
mod observed;
mod provenance;
mod recorder;
mod rows;
mod stamp;

pub use observed::{ObservedApp, ObservedCommand, ObservedTasks};
pub use provenance::{Dependent, History, HistoryTask, Origin, dependents_of_site, runs_to_keep};
pub use recorder::Recorder;
pub use rows::{
    Attempt, Flow, Made, NEXT_LOG_EXTENSION, Outcome, PilotTimes, RESTART_LOG, Reason, Reruns,
    Site, Transfer,
};
pub use stamp::{Condition, ContentHash, Stamp};
