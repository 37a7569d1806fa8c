//! What a replay found. The names of the fields are the keys of `predict --json`.

use std::fmt;

use regatta_trace::Trace;
use regatta_trace::perfetto::Slice;
use serde::Serialize;

use crate::units::Time;

/// How many blocked ranks a message names.
const LISTED_BLOCKED: usize = 16;

/// What a rank can be doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// The program's own work.
    Compute,
    /// Sending, receiving, or waiting for a message that is on its way.
    Transfer,
    /// Waiting for a peer that has not got there yet.
    Waiting,
    /// A file call.
    Storage,
    /// Waiting for a kernel on an FPGA.
    Offload,
}

impl Activity {
    /// Every activity, in the order in which they are shown.
    pub const ALL: [Self; 5] =
        [Self::Compute, Self::Transfer, Self::Waiting, Self::Storage, Self::Offload];

    /// What predictions call it.
    pub fn name(self) -> &'static str {
        ["compute", "transfer", "waiting", "storage", "offload"][self as usize]
    }
}

/// A time, divided into how much of it went to each [`Activity`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Split(pub(crate) [Time; 5]);

impl Split {
    /// The time that went to `activity`.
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
    /// The rank whose time it is.
    pub rank: u32,
    /// What the rank was doing.
    pub activity: Activity,
    /// The trace's number for the call that the rank was in.
    pub call: u32,
    /// When it began.
    pub start: Time,
    /// When it ended.
    pub end: Time,
}

/// The chain of work and messages that ends last. Only shortening it shortens the run.
#[derive(Clone, Debug, Default, Serialize)]
pub struct CriticalPath {
    /// The program's own work along it.
    #[serde(rename = "compute_s")]
    pub compute: Time,
    /// The time that its messages spent on their way.
    #[serde(rename = "transfer_s")]
    pub transfer: Time,
    /// All other time on it: the processor's share of messages, storage and FPGAs.
    #[serde(rename = "other_s")]
    pub other: Time,
    /// How many messages it waited for.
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
    /// Where the link is, such as `node 0 out`.
    pub name: String,
    /// The bytes that crossed it, headers included.
    pub bytes: u64,
    /// The share of the run that those bytes took at the link's full rate.
    pub busy: f64,
}

/// A rank that waits for something that never comes.
#[derive(Clone, Debug, Serialize)]
pub struct Blocked {
    /// The rank that waits.
    pub rank: u32,
    /// The name of the call that it is in.
    pub call: String,
    /// What it waits for, such as `to send to rank 1 with tag 0`.
    pub waits: String,
}

impl Blocked {
    /// The first few, each on a line of its own.
    pub fn list(blocked: &[Self]) -> String {
        let mut lines: Vec<_> =
            blocked.iter().take(LISTED_BLOCKED).map(|one| format!("\n  {one}")).collect();
        if blocked.len() > lines.len() {
            lines.push(format!("\n  and {} more", blocked.len() - lines.len()));
        }
        lines.concat()
    }
}

impl fmt::Display for Blocked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} waits in {} {}", self.rank, self.call, self.waits)
    }
}

/// What became of the packets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct PacketCounts {
    /// Data packets that reached their destination, each counted once.
    pub delivered: u64,
    /// Packets that a full switch or a lossy link dropped.
    pub dropped: u64,
    /// Packets sent again, after a drop or a busy echo.
    pub resent: u64,
    /// How often a TCP sender's timer ran out.
    pub timeouts: u64,
}

/// The outcome of a replay.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Prediction {
    /// From `MPI_Init` to the last rank's `MPI_Finalize`.
    #[serde(rename = "predicted_s")]
    pub time: Time,
    /// How many ranks the job has.
    pub ranks: u32,
    /// The machine's name.
    pub machine: String,
    /// How many nodes hold ranks.
    pub nodes: u32,
    /// What the machine costs, if it has prices.
    pub price: Option<f64>,
    /// The mean over the ranks, which adds up to `time`.
    #[serde(flatten)]
    pub split: Split,
    /// Every message, those within collectives too.
    pub messages: u64,
    /// The bytes of those messages.
    pub bytes: u64,
    /// The chain that decides `time`.
    pub critical_path: CriticalPath,
    /// The mean time that a rank spends in each call apart from its compute, longest first.
    #[serde(skip)]
    pub calls: Vec<(String, Time)>,
    /// The busiest links, busiest first.
    pub links: Vec<LinkLoad>,
    /// What became of the packets, in a replay by packets.
    pub packets: Option<PacketCounts>,
    /// Whether every rank's trace reaches its end. If not, `time` is where the replay stops.
    pub complete: bool,
    /// The ranks that were left waiting where an incomplete trace stops.
    pub blocked: Vec<Blocked>,
    /// The timelines of the ranks that the replay was asked to keep.
    #[serde(skip)]
    pub spans: Vec<Span>,
}

impl Prediction {
    /// The kept timelines, for Perfetto. `trace` is the one that was replayed.
    pub fn slices<'a>(&'a self, trace: &'a Trace) -> impl Iterator<Item = Slice<'a>> {
        self.spans.iter().map(|span| Slice {
            rank: span.rank,
            name: match span.activity {
                Activity::Compute | Activity::Offload => span.activity.name(),
                _ => &trace.names[span.call as usize],
            },
            start: span.start.seconds() * 1e6,
            length: (span.end - span.start).seconds() * 1e6,
        })
    }
}
