//! A kernel map of running totals, and how much of each has been reported.

use std::hash::{BuildHasher, Hash, RandomState};
use std::time::{Duration, Instant};

use bytemuck::Pod;
use libbpf_rs::Object;
use regatta_record::io::Counters;
use rustc_hash::FxHashMap;

use crate::error::Error;
use crate::layout::{self, Owner};
use crate::table::{Table, Usage};

/// How long an entry of an unknown owner waits: enough for the walk of the cgroup tree that repairs
/// a lost notice.
const UNKNOWN_IDLE: Duration = Duration::from_secs(40);

/// What user space knows of an entry's owner.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OwnerState {
    Living,
    Ended,
    /// Such as a cgroup whose notice is still on its way. Its counts wait in the kernel.
    Unknown,
}

/// Tells the state of any owner.
pub(crate) type StateOf<'a> = &'a dyn Fn(Owner) -> OwnerState;

/// When an entry that does not change leaves the kernel. A call that races with its removal is lost.
#[derive(Clone, Copy)]
pub(crate) enum Retention {
    /// After ten minutes, for counts that must be exact.
    Long,
    /// After two seconds, or at once if the map is filling up.
    Short,
}

/// What has been reported of an entry.
struct Reported<C> {
    counters: Box<C>,
    changed: Instant,
}

/// A map whose keys `K` begin with their owner, and whose values `V` hold counters `C`.
pub(crate) struct Tally<K, V, C> {
    pub(crate) table: Table<K, V>,
    /// By a keyed hash of the key, since a key may hold a whole path.
    reported: FxHashMap<u64, Reported<C>>,
    hasher: RandomState,
    retention: Retention,
    /// An entry's counters, or none while the kernel is still naming it.
    counters_of: fn(&K, &V) -> Option<C>,
}

impl<K: Pod + Eq + Hash, V: Pod, C: Counters> Tally<K, V, C> {
    pub(crate) fn new(
        object: &Object,
        name: &'static str,
        retention: Retention,
        counters_of: fn(&K, &V) -> Option<C>,
    ) -> Result<Self, Error> {
        Ok(Self {
            table: Table::of(object, name)?,
            reported: FxHashMap::default(),
            hasher: RandomState::new(),
            retention,
            counters_of,
        })
    }

    fn longest_idle(&self) -> Duration {
        let is_crowded = self.reported.len() > self.table.capacity() / 4;
        match self.retention {
            Retention::Long => Duration::from_secs(600),
            Retention::Short if is_crowded => Duration::ZERO,
            Retention::Short => Duration::from_secs(2),
        }
    }

    /// Reports what each entry gained, and removes those that are idle or whose owner has ended.
    pub(crate) fn sweep(&mut self, state_of: StateOf, mut report: impl FnMut(&K, &V, C)) {
        let now = Instant::now();
        let longest_idle = self.longest_idle();
        let gain_of = |key: &K, value: &V, reported: &C| {
            let gain = (self.counters_of)(key, value)?.since(reported);
            (!gain.is_zero()).then_some(gain)
        };
        let mut leaving = Vec::new();
        self.table.each(|key, value| {
            let nothing_yet = || Reported { counters: bytemuck::zeroed_box(), changed: now };
            let reported =
                self.reported.entry(self.hasher.hash_one(key)).or_insert_with(nothing_yet);
            let state = state_of(layout::read(bytemuck::bytes_of(key)));
            if state != OwnerState::Unknown
                && let Some(gain) = gain_of(key, value, &reported.counters)
            {
                reported.counters.add(&gain);
                reported.changed = now;
                report(key, value, gain);
            }
            let leaves = match state {
                OwnerState::Living => now - reported.changed > longest_idle,
                OwnerState::Unknown => now - reported.changed > UNKNOWN_IDLE,
                OwnerState::Ended => true,
            };
            if leaves {
                leaving.push(*key);
            }
        });
        for key in leaving {
            if let Some(reported) = self.reported.remove(&self.hasher.hash_one(key))
                && let Some(value) = self.table.take(&key)
                && let Some(gain) = gain_of(&key, &value, &reported.counters)
            {
                report(&key, &value, gain);
            }
        }
        self.reported.shrink_to(4 * self.reported.len());
    }

    pub(crate) fn usage(&self) -> Usage {
        self.table.usage(self.reported.len())
    }
}
