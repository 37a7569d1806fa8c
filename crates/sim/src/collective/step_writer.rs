//! The steps that one member takes in a collective, and the means to write them down.

use crate::cost::Crowding;

/// One member's next step. Sends and receives are started, and `Wait` ends all that are open.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Step {
    Send {
        peer: u32,
        bytes: u64,
    },
    Recv {
        peer: u32,
    },
    Wait,
    /// Applies a reduction's operator to so many bytes.
    Combine {
        bytes: u64,
    },
    /// Copies `bytes` within its own buffers. Each of the `blocks` that it packs or unpacks costs
    /// extra time, so a contiguous copy has 0.
    Copy {
        bytes: u64,
        blocks: u32,
    },
    /// Says what the node's other ranks do during the steps that follow.
    Crowd(Crowding),
    /// Waits for every member, and then takes part in rounds that are timed as a whole.
    Rounds(ExchangeRounds),
}

/// Rounds in which every member sends one block for each other member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ExchangeRounds {
    pub(crate) partners: Partners,
    /// The size of a block.
    pub(crate) bytes: u64,
    /// Whether each block that arrives is combined into a reduction.
    pub(crate) combines: bool,
}

/// Whom a member sends to in each of the [`ExchangeRounds`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Partners {
    /// Always the next member, which passes the blocks on.
    Ring,
    /// This many members at once, further ahead from round to round.
    Batches(u16),
}

/// Writes down the steps that one member takes in an algorithm among some ranks. Members are
/// counted from the root.
pub(super) struct StepWriter<'a> {
    /// The ranks of the whole job that take part.
    members: &'a [u32],
    /// The root's position in `members`.
    root: u32,
    /// This member, counted from the root.
    pub(super) me: u32,
    /// The number of members.
    pub(super) size: u32,
    /// The size of the pieces in which data goes through a tree, if it is cut up.
    pub(super) segment: Option<u64>,
    /// If true, [`ExchangeRounds`] are written as one [`Step::Rounds`]. If false, they are expanded
    /// into sends and receives.
    pub(super) uses_round_model: bool,
    pub(super) steps: &'a mut Vec<Step>,
}

/// The powers of two below `limit`.
pub(super) fn powers(limit: u32) -> impl DoubleEndedIterator<Item = u32> {
    (0..limit.next_power_of_two().ilog2()).map(|bit| 1 << bit)
}

impl<'a> StepWriter<'a> {
    /// A writer that adds to `steps` for the member at position `own`, with the root at `root`.
    pub(super) fn new(members: &'a [u32], own: u32, root: u32, steps: &'a mut Vec<Step>) -> Self {
        let size = members.len() as u32;
        let me = (own + size - root) % size;
        Self { members, root, me, size, segment: None, uses_round_model: false, steps }
    }

    fn rank(&self, member: u32) -> u32 {
        self.members[((member + self.root) % self.size) as usize]
    }

    pub(super) fn ahead(&self, distance: u32) -> u32 {
        (self.me + distance) % self.size
    }

    pub(super) fn behind(&self, distance: u32) -> u32 {
        (self.me + self.size - distance) % self.size
    }

    /// Starts the receives, then the sends, and waits for them all.
    pub(super) fn round(
        &mut self,
        from: impl IntoIterator<Item = u32>,
        to: impl IntoIterator<Item = (u32, u64)>,
    ) {
        for member in from {
            self.steps.push(Step::Recv { peer: self.rank(member) });
        }
        for (member, bytes) in to {
            self.steps.push(Step::Send { peer: self.rank(member), bytes });
        }
        self.steps.push(Step::Wait);
    }

    pub(super) fn swap(&mut self, partner: u32, bytes: u64) {
        self.round([partner], [(partner, bytes)]);
    }

    pub(super) fn combine(&mut self, bytes: u64) {
        self.steps.push(Step::Combine { bytes });
    }

    pub(super) fn copy(&mut self, bytes: u64, blocks: u32) {
        self.steps.push(Step::Copy { bytes, blocks });
    }

    /// Says what the node's other ranks are taken to do during the steps that follow, which decides
    /// how much of the node's memory bandwidth this member gets.
    pub(super) fn set_crowding(&mut self, crowding: Crowding) {
        self.steps.push(Step::Crowd(crowding));
    }
}
