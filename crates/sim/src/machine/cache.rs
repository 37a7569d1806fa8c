//! A core's caches. Only `regatta cache` uses them.

use serde::Deserialize;

use crate::units::Bytes;

/// The three levels of a core that the machine file says nothing about.
const USUAL_LEVELS: [LevelShape; 3] = [
    LevelShape { bytes: 32 << 10, ways: 8, cycles: 4 },
    LevelShape { bytes: 1 << 20, ways: 16, cycles: 14 },
    LevelShape { bytes: 8 << 20, ways: 16, cycles: 50 },
];

/// A core's caches.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cache {
    /// The size of a cache line.
    pub line: Bytes,
    /// The first level, for data. Instructions have one like it.
    pub l1: CacheLevel,
    /// The second level.
    pub l2: CacheLevel,
    /// The third level.
    pub l3: CacheLevel,
    /// The latency of an access that misses every level.
    pub memory_cycles: u32,
    /// The latency of an access that goes round the caches.
    pub uncached_cycles: u32,
    /// How many misses can be under way at once.
    pub overlap: u32,
    /// How many instructions can issue past an unfinished load.
    pub window: u32,
}

/// What a machine file says of one level of cache.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CacheLevel {
    /// The level's size. A size of 0 leaves the second or third out.
    pub size: Option<Bytes>,
    /// The lines in each set.
    pub ways: Option<u32>,
    /// The latency of a hit.
    pub cycles: Option<u32>,
}

/// One level of cache, with the usual values for what the machine file leaves out.
#[derive(Clone, Copy, Debug)]
pub struct LevelShape {
    /// The level's size.
    pub bytes: u64,
    /// The lines in each set.
    pub ways: u32,
    /// The latency of a hit.
    pub cycles: u32,
}

impl Default for Cache {
    fn default() -> Self {
        Self {
            line: Bytes(64),
            l1: CacheLevel::default(),
            l2: CacheLevel::default(),
            l3: CacheLevel::default(),
            memory_cycles: 250,
            uncached_cycles: 200,
            overlap: 10,
            window: 128,
        }
    }
}

impl Cache {
    /// Each level that there is, nearest to the core first.
    pub fn levels(&self) -> impl Iterator<Item = LevelShape> {
        let fill_in = |(level, usual): (CacheLevel, LevelShape)| LevelShape {
            bytes: level.size.map_or(usual.bytes, |size| size.0),
            ways: level.ways.unwrap_or(usual.ways),
            cycles: level.cycles.unwrap_or(usual.cycles),
        };
        let levels = [self.l1, self.l2, self.l3].into_iter().zip(USUAL_LEVELS);
        levels.map(fill_in).filter(|level| level.bytes > 0)
    }
}
