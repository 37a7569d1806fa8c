//! The requests that a traced program holds.

use std::collections::BTreeMap;

use super::comms::Comm;
use crate::event::Op;
use crate::mpi::abi::Word;

/// An operation that has been started.
#[derive(Default)]
pub struct Slot {
    /// Its number in the trace, or 0 if it left no event.
    pub number: u32,
    /// For a receive, the communicator in which its status counts.
    pub receives_in: Option<Comm>,
    pub cancelled: bool,
    /// Where the program had its handle put.
    pub address: usize,
}

/// The requests that the program holds.
#[derive(Default)]
pub struct Requests {
    /// By handle and age. A library gives one handle to all requests that finish at once.
    pub open: BTreeMap<(Word, u64), Slot>,
    pub persistent: BTreeMap<Word, Persistent>,
    /// How many were ever opened.
    pub age: u64,
    /// The highest number that any has had in the trace.
    pub highest: u32,
    /// Numbers whose requests have ended.
    pub spare: Vec<u32>,
}

/// What a persistent request does each time that it is started.
#[derive(Clone)]
pub struct Persistent {
    /// None for a message to or from nobody.
    pub op: Option<Op>,
    pub receives_in: Option<Comm>,
}

impl Requests {
    /// The key of the open request whose handle is at an address.
    pub fn find(&self, (address, handle): (usize, Word)) -> Option<(Word, u64)> {
        // A program that has many such requests waits for them in order, or all at once.
        let mut same = self.open.range((handle, 0)..=(handle, u64::MAX)).take(8);
        let oldest = same.clone().next();
        same.find(|(_, slot)| slot.address == address).or(oldest).map(|(&key, _)| key)
    }
}
