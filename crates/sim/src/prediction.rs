//! What a replay found. The names of the fields are the keys of `predict --json`.

use std::fmt;

use serde::Serialize;

use crate::Time;

/// What a rank can be doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Compute,
    /// Sending, receiving, or waiting for a message that is on its way.
    Transfer,
    /// Waiting for a peer that has not got there yet.
    Waiting,
    Storage,
    Offload,
}

impl Activity {
    pub const ALL: [Self; 5] =
        [Self::Compute, Self::Transfer, Self::Waiting, Self::Storage, Self::Offload];

    pub fn name(self) -> &'static str {
        ["compute", "transfer", "waiting", "storage", "offload"][self as usize]
    }
}

/// Time by [`Activity`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Split(pub(crate) [Time; 5]);

impl Split {
    pub fn of(&self, activity: Activity) -> Time {
        self.0[activity as usize]
    }
}

impl Serialize for Split {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(
            Activity::ALL.map(|activity| (format!("{}_s", activity.name()), self.of(activity))),
        )
    }
}

/// A stretch of one rank's predicted time.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub rank: u32,
    pub activity: Activity,
    /// The trace's number for the call that the rank was in.
    pub call: u32,
    pub start: Time,
    pub end: Time,
}

/// The chain of work and messages that ends last. Only shortening it shortens the run.
#[derive(Clone, Debug, Default, Serialize)]
pub struct CriticalPath {
    #[serde(rename = "compute_s")]
    pub compute: Time,
    /// The time that its messages spent on their way.
    #[serde(rename = "transfer_s")]
    pub transfer: Time,
    /// The rest: the processor's share of messages, storage and FPGAs.
    #[serde(rename = "other_s")]
    pub other: Time,
    pub messages: u64,
    /// The ranks whose compute is on it, most first.
    #[serde(skip)]
    pub ranks: Vec<(u32, Time)>,
    /// The calls that waited for its messages, longest first.
    #[serde(skip)]
    pub calls: Vec<(String, Time)>,
}

/// What one link carried.
#[derive(Clone, Debug, Serialize)]
pub struct LinkLoad {
    pub name: String,
    pub bytes: u64,
    /// The share of the run that those bytes took at the link's full rate.
    pub busy: f64,
}

/// A rank that waits for something that never comes.
#[derive(Clone, Debug, Serialize)]
pub struct Blocked {
    pub rank: u32,
    pub call: String,
    pub waits: String,
}

impl fmt::Display for Blocked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} waits in {} {}", self.rank, self.call, self.waits)
    }
}

/// The outcome of a replay.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Prediction {
    /// From `MPI_Init` to the last rank's `MPI_Finalize`.
    #[serde(rename = "predicted_s")]
    pub time: Time,
    pub ranks: u32,
    pub machine: String,
    /// How many nodes hold ranks.
    pub nodes: u32,
    pub price: Option<f64>,
    /// The mean over the ranks, which adds up to `time`.
    #[serde(flatten)]
    pub split: Split,
    /// Every message, those within collectives too.
    pub messages: u64,
    pub bytes: u64,
    pub critical_path: CriticalPath,
    /// The busiest links, busiest first.
    pub links: Vec<LinkLoad>,
    pub packets: Option<crate::net::PacketCounts>,
    /// Whether every rank's trace reaches its end. If not, `time` is where the replay stops.
    pub complete: bool,
    /// The ranks that were left waiting where an incomplete trace stops.
    pub blocked: Vec<Blocked>,
    #[serde(skip)]
    pub spans: Vec<Span>,
}
