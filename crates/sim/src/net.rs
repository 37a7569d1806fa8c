//! Everything that carries bytes: the network, memory, buses and disks.
//!
//! A model takes [`Transfer`]s, says when it next has something to do, and gives [`Notice`]s.

mod flow;
mod links;
mod packet;
mod sharing;

pub(crate) use flow::Flows;
pub(crate) use links::{Link, Path};
pub use packet::PacketCounts;
pub(crate) use packet::{MAX_PACKETS, Packets};

use crate::Time;

/// Bytes to be moved.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Transfer {
    /// The caller's name for it.
    pub(crate) token: u32,
    pub(crate) path: Path,
    /// The sending and the receiving rank, if transfers between them must keep their order.
    pub(crate) connection: Option<(u32, u32)>,
    pub(crate) bytes: u64,
    /// Whether the caller wants to hear when the last byte has left.
    pub(crate) tell_sent: bool,
}

/// What has become of a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Notice {
    Sent(u32),
    Arrived(u32),
}

/// Notices with their times, which are never in the past.
pub(crate) type Notices = Vec<(Time, Notice)>;
