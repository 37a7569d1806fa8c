//! The data that processes have published, and the look-ups that wait for more.

use std::time::Duration;

use regatta_pmix::{Info, Published, Range};

use super::interface::Caller;

/// How long a published value stays.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Persistence {
    /// Until it is first read.
    FirstRead,
    /// Until the job that published it ends.
    Job,
    /// Until the launcher ends.
    Launcher,
}

/// One published value.
pub(super) struct Entry {
    pub(super) owner: Caller,
    pub(super) info: Info,
    /// Who may look it up.
    pub(super) range: Range,
    pub(super) persistence: Persistence,
}

impl Entry {
    /// Whether `reader` finds it under `key`.
    pub(super) fn is_found_by(&self, reader: &Caller, key: &str) -> bool {
        let is_in_range = match self.range {
            Range::Process => self.owner.proc == reader.proc,
            Range::Namespace => self.owner.proc.nspace == reader.proc.nspace,
            Range::Local => self.owner.node == reader.node,
            _ => true,
        };
        self.info.key == key && is_in_range
    }
}

/// A request for published values.
pub(super) struct Lookup {
    pub(super) caller: Caller,
    pub(super) keys: Vec<String>,
    /// How many of the keys must be found.
    pub(super) wanted: usize,
    /// When it stops waiting for the keys, counted from the launcher's start.
    pub(super) deadline: Option<Duration>,
}

/// The name service that all jobs of one launcher share.
#[derive(Default)]
pub(super) struct PublishedData {
    pub(super) entries: Vec<Entry>,
    pub(super) waiting: Vec<Lookup>,
}

impl PublishedData {
    /// When the first waiting look-up runs out of time.
    pub(super) fn deadline(&self) -> Option<Duration> {
        self.waiting.iter().filter_map(|lookup| lookup.deadline).min()
    }

    /// Drops what a finished job has published or waits for.
    pub(super) fn forget(&mut self, nspace: &str) {
        let lapses = |entry: &Entry| entry.persistence == Persistence::Job;
        self.entries.retain(|entry| entry.owner.proc.nspace != nspace || !lapses(entry));
        self.waiting.retain(|lookup| lookup.caller.proc.nspace != nspace);
    }

    /// What a look-up finds, if that is enough.
    pub(super) fn read(&mut self, lookup: &Lookup) -> Option<Vec<Published>> {
        let position =
            |key: &String| self.entries.iter().position(|it| it.is_found_by(&lookup.caller, key));
        let positions: Vec<_> = lookup.keys.iter().filter_map(position).collect();
        if positions.len() < lookup.wanted {
            return None;
        }
        let published =
            |entry: &Entry| Published { owner: entry.owner.proc.clone(), info: entry.info.clone() };
        let found = positions.iter().map(|&position| published(&self.entries[position])).collect();
        for position in
            (0..self.entries.len()).rev().filter(|position| positions.contains(position))
        {
            if self.entries[position].persistence == Persistence::FirstRead {
                self.entries.remove(position);
            }
        }
        Some(found)
    }
}
