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

/// Set in the context of a collective's messages, which no receive of the program can take.
pub(super) const COLLECTIVE: u32 = 1 << 31;

impl Envelope {
    /// The envelope of a message that needs no receive.
    pub(super) fn one_sided(from: u32, to: u32) -> Self {
        Self { to, from, context: 0, tag: 0 }
    }

    /// Whether this, as a receive, takes `message`.
    pub(super) fn accepts(&self, message: &Self) -> bool {
        self.context == message.context
            && (self.from == ANY || self.from == message.from)
            && (self.tag == ANY || self.tag == message.tag)
    }
}

/// Which half of a match something is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Message,
    Receive,
}

/// The messages, or else the receives, that wait under one envelope.
struct Unmatched {
    side: Side,
    /// The message or receive that has waited longest.
    first: u32,
    /// The index in [`Matching::others`] of those that wait behind `first`, or [`NONE`]. There are
    /// rarely any.
    others: u32,
}

/// The messages and the receives that have no partner yet.
pub(super) struct Matching {
    by_envelope: FxHashMap<Envelope, Unmatched>,
    others: Slab<VecDeque<u32>>,
    /// For a rank that uses wildcards, its messages and its receives, each in order.
    with_wildcards: FxHashMap<u32, [VecDeque<(Envelope, u32)>; 2]>,
}

impl Matching {
    pub(super) fn new(trace: &Trace) -> Self {
        let wild = (0..).zip(&trace.programs).filter(|(_, program)| program.wildcards);
        let with_wildcards = wild.map(|(rank, _)| (rank, Default::default())).collect();
        Self { by_envelope: FxHashMap::default(), others: Slab::default(), with_wildcards }
    }

    /// Takes and returns the partner of `id`, or leaves `id` to wait for one.
    pub(super) fn meet(&mut self, side: Side, envelope: Envelope, id: u32) -> Option<u32> {
        if let Some([messages, receives]) = self.with_wildcards.get_mut(&envelope.to)
            && envelope.context & COLLECTIVE == 0
        {
            let (own, other) =
                if side == Side::Message { (messages, receives) } else { (receives, messages) };
            let found = other.iter().position(|(waiting, _)| match side {
                Side::Message => waiting.accepts(&envelope),
                Side::Receive => envelope.accepts(waiting),
            });
            if found.is_none() {
                own.push_back((envelope, id));
            }
            return other.remove(found?).map(|(_, partner)| partner);
        }
        let mut entry = match self.by_envelope.entry(envelope) {
            Entry::Occupied(entry) => entry,
            Entry::Vacant(place) => {
                place.insert(Unmatched { side, first: id, others: NONE });
                return None;
            }
        };
        let unmatched = entry.get_mut();
        if unmatched.side == side {
            if unmatched.others == NONE {
                unmatched.others = self.others.recycle();
            }
            self.others[unmatched.others].push_back(id);
            return None;
        } else if unmatched.others == NONE {
            return Some(entry.remove().first);
        }
        let next = self.others[unmatched.others].pop_front().unwrap_or(NONE);
        if self.others[unmatched.others].is_empty() {
            self.others.remove(std::mem::replace(&mut unmatched.others, NONE));
        }
        Some(std::mem::replace(&mut unmatched.first, next))
    }

    /// The message that a receive would take.
    pub(super) fn peek(&self, receive: &Envelope) -> Option<u32> {
        match self.with_wildcards.get(&receive.to) {
            Some([messages, _]) => {
                messages.iter().find(|(message, _)| receive.accepts(message)).map(|&(_, id)| id)
            }
            None => self
                .by_envelope
                .get(receive)
                .filter(|unmatched| unmatched.side == Side::Message)
                .map(|unmatched| unmatched.first),
        }
    }
}
