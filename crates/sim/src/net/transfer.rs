//! What the network models are asked to do, and what they answer.

use super::links::Path;
use crate::units::Time;

/// Bytes to be moved.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Transfer {
    /// The caller's name for it, which comes back in each [`Notice`].
    pub(crate) token: u32,
    pub(crate) path: Path,
    /// The sending and the receiving rank, if transfers between them must keep their order.
    pub(crate) connection: Option<(u32, u32)>,
    /// The size of the data, which the packet model cuts up.
    pub(crate) bytes: u64,
    /// What the flow model puts on each link for it.
    pub(crate) load: Load,
    /// Whether the caller wants to hear when the last byte has left.
    pub(crate) tell_sent: bool,
}

/// What a transfer puts on each link of its path.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Load {
    /// The bytes that the link carries, headers included.
    pub(crate) carried: u64,
    /// How long the transfer keeps the link busy, as the bytes that the link could carry in that
    /// time.
    pub(crate) occupied: u64,
}

impl Load {
    /// Bytes that take only their own time.
    pub(crate) fn plain(bytes: u64) -> Self {
        Self { carried: bytes, occupied: bytes }
    }

    /// Adds `count` transfers of `other`.
    pub(crate) fn add(&mut self, other: Self, count: u64) {
        self.carried = self.carried.saturating_add(other.carried.saturating_mul(count));
        self.occupied = self.occupied.saturating_add(other.occupied.saturating_mul(count));
    }
}

/// What has become of the transfer with this token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Notice {
    /// Its last byte has left the sender.
    Sent(u32),
    /// Its last byte has reached the receiver.
    Arrived(u32),
}

/// Notices with their times, which are never in the past.
pub(crate) type Notices = Vec<(Time, Notice)>;
