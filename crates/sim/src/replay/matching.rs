//! MPI's matching rule: a message goes to the oldest receive that fits it, and a receive takes the
//! oldest message that fits it.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use regatta_trace::{ANY, Trace};
use rustc_hash::FxHashMap;

use crate::slab::{NONE, Slab};

/// What matching looks at. A receive's `from` and `tag` may be [`ANY`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Envelope {
    pub(super) to: u32,
    pub(super) from: u32,
    /// The communicator, with [`COLLECTIVE`] added for the messages of its collectives.
    pub(super) context: u32,
    pub(super) tag: u32,
}

pub(super) const COLLECTIVE: u32 = 1 << 31;

impl Envelope {
    /// Whether this, as a receive, takes `message`.
    pub(super) fn accepts(&self, message: &Self) -> bool {
        self.context == message.context
            && (self.from == ANY || self.from == message.from)
            && (self.tag == ANY || self.tag == message.tag)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Message,
    Receive,
}

/// The messages, or else the receives, that wait under one envelope.
struct Line {
    side: Side,
    first: u32,
    /// The rest, which are rare enough to live elsewhere, or [`NONE`].
    others: u32,
}

/// The messages and the receives that have no partner yet.
pub(super) struct Matching {
    lines: FxHashMap<Envelope, Line>,
    others: Slab<VecDeque<u32>>,
    /// For a rank that uses wildcards, its messages and its receives, each in order.
    searched: FxHashMap<u32, [VecDeque<(Envelope, u32)>; 2]>,
}

impl Matching {
    pub(super) fn new(trace: &Trace) -> Self {
        let wild = (0..).zip(&trace.programs).filter(|(_, program)| program.wildcards);
        let searched = wild.map(|(rank, _)| (rank, Default::default())).collect();
        Self { lines: FxHashMap::default(), others: Slab::default(), searched }
    }

    /// Takes and returns the partner of `id`, or leaves `id` to wait for one.
    pub(super) fn meet(&mut self, side: Side, envelope: Envelope, id: u32) -> Option<u32> {
        if let Some([messages, receives]) = self.searched.get_mut(&envelope.to)
            && envelope.context & COLLECTIVE == 0
        {
            let (own, other) =
                if side == Side::Message { (messages, receives) } else { (receives, messages) };
            let found = other.iter().position(|(waiting, _)| match side {
                Side::Message => waiting.accepts(&envelope),
                Side::Receive => envelope.accepts(waiting),
            });
            own.extend(found.is_none().then_some((envelope, id)));
            return other.remove(found?).map(|(_, partner)| partner);
        }
        let mut entry = match self.lines.entry(envelope) {
            Entry::Occupied(entry) => entry,
            Entry::Vacant(place) => {
                place.insert(Line { side, first: id, others: NONE });
                return None;
            }
        };
        let line = entry.get_mut();
        if line.side == side {
            if line.others == NONE {
                line.others = self.others.recycle();
            }
            self.others[line.others].push_back(id);
            return None;
        } else if line.others == NONE {
            return Some(entry.remove().first);
        }
        let next = self.others[line.others].pop_front().unwrap_or(NONE);
        if self.others[line.others].is_empty() {
            self.others.remove(std::mem::replace(&mut line.others, NONE));
        }
        Some(std::mem::replace(&mut line.first, next))
    }

    /// The message that a receive would take.
    pub(super) fn peek(&self, receive: &Envelope) -> Option<u32> {
        match self.searched.get(&receive.to) {
            Some([messages, _]) => {
                messages.iter().find(|(m, _)| receive.accepts(m)).map(|found| found.1)
            }
            None => self
                .lines
                .get(receive)
                .filter(|line| line.side == Side::Message)
                .map(|line| line.first),
        }
    }
}
