//! Decides which accesses go round the caches.

/// The size of a bypass table, which is direct-mapped.
const ENTRIES: usize = 1024;
/// A table that goes by address has an entry for each region of this many bytes.
const REGION: u64 = 256 << 10;
/// An entry is marked when its score gets here. A miss adds one, and a hit takes two away.
const MARK: u8 = 32;
/// With recovery, one in so many of a marked entry's accesses is cached, to see if it would hit.
const PROBE_EVERY: u8 = 8;

/// A way to choose the accesses that bypass.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Policy {
    /// None of them.
    None,
    /// Those of the instructions at these addresses.
    Static(Vec<u64>),
    /// Those of an instruction that a table has seen miss steadily. The mark stays.
    ByInstruction,
    /// The same, for regions of memory.
    ByAddress,
    /// By instruction, but hits take the mark away again.
    Recovering,
}

impl Policy {
    /// What the manual calls it.
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Static(_) => "static",
            Self::ByInstruction => "by-instruction",
            Self::ByAddress => "by-address",
            Self::Recovering => "recovering",
        }
    }
}

/// What a bypass table knows of one instruction or region.
#[derive(Clone, Copy, Default)]
struct Entry {
    /// The instruction's address, or the region's number.
    key: u64,
    /// The line that it last touched. Hits on that say nothing about reuse.
    line: u64,
    score: u8,
    marked: bool,
    /// Counts accesses up to [`PROBE_EVERY`].
    turn: u8,
}

/// A policy, with the table that it keeps.
pub(crate) struct Bypass<'a> {
    policy: &'a Policy,
    table: Vec<Entry>,
}

impl<'a> Bypass<'a> {
    pub(crate) fn new(policy: &'a Policy) -> Self {
        Self { policy, table: vec![Entry::default(); ENTRIES] }
    }

    fn entry(&mut self, pc: u64, address: u64) -> &mut Entry {
        let key = if *self.policy == Policy::ByAddress { address / REGION } else { pc };
        let entry = &mut self.table[key as usize % ENTRIES];
        if entry.key != key {
            *entry = Entry { key, ..Entry::default() };
        }
        entry
    }

    pub(crate) fn goes_round(&mut self, pc: u64, address: u64) -> bool {
        match self.policy {
            Policy::None => false,
            Policy::Static(chosen) => chosen.contains(&pc),
            Policy::ByInstruction | Policy::ByAddress => self.entry(pc, address).marked,
            Policy::Recovering => {
                let entry = self.entry(pc, address);
                entry.turn = (entry.turn + 1) % PROBE_EVERY;
                entry.marked && entry.turn != 0
            }
        }
    }

    /// Notes whether an access to `line` went to memory.
    pub(crate) fn learn(&mut self, pc: u64, address: u64, line: u64, missed: bool) {
        let recovers = *self.policy == Policy::Recovering;
        let entry = self.entry(pc, address);
        if std::mem::replace(&mut entry.line, line) != line {
            entry.score =
                if missed { MARK.min(entry.score + 1) } else { entry.score.saturating_sub(2) };
            entry.marked = entry.score == MARK || (entry.marked && !(recovers && entry.score == 0));
        }
    }
}
