//! The result of one benchmark: a time for each size of message.

use std::collections::BTreeMap;
use std::fmt;

use regatta_trace::Collective;

/// What was timed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Benchmark {
    /// One message between two ranks, as half of a round trip.
    PingPong,
    /// Every rank sends to the next and receives from the one before, at once.
    Ring,
    /// Pairs of ranks send one way without waiting. The time is for each message of any pair.
    OneWay,
    /// Two ranks send to each other without waiting. The time is for each message of either.
    BothWays,
    /// One call of a collective.
    Collective(Collective),
    /// All the ranks write so many bytes together, to one data server or striped over all.
    Write { striped: bool },
}

impl Benchmark {
    /// The collective of this name, in lower case.
    pub(crate) fn collective(name: &str) -> Option<Self> {
        Collective::ALL.into_iter().find(|kind| kind.name() == name).map(Self::Collective)
    }
}

/// One benchmark's times, on one number of ranks.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Table {
    /// The file and the line where it starts.
    pub(crate) place: String,
    /// What its file calls the benchmark.
    pub(crate) title: String,
    pub(crate) benchmark: Benchmark,
    /// How many ranks took part, if the output says.
    pub(crate) ranks: Option<u32>,
    /// How many more ranks the job had, which waited meanwhile.
    pub(crate) idle_ranks: u32,
    /// How many nodes took part, if the output says.
    pub(crate) nodes: Option<u32>,
    /// Seconds by bytes.
    pub(crate) times: BTreeMap<u64, f64>,
    /// Whether the output stops in the middle of the table.
    pub(crate) cut_off: bool,
}

impl Table {
    pub(crate) fn new(place: String, title: &str, benchmark: Benchmark) -> Self {
        Self {
            place,
            title: title.to_owned(),
            benchmark,
            ranks: None,
            idle_ranks: 0,
            nodes: None,
            times: BTreeMap::new(),
            cut_off: false,
        }
    }

    /// The size of the largest message.
    pub(crate) fn largest(&self) -> u64 {
        self.times.keys().next_back().copied().unwrap_or(0)
    }

    /// The shortest time, which for a ping-pong is its latency.
    pub(crate) fn shortest(&self) -> f64 {
        self.times.values().copied().fold(f64::INFINITY, f64::min)
    }

    /// The most bytes a second at any size.
    pub(crate) fn peak_rate(&self) -> f64 {
        self.times.iter().map(|(&bytes, seconds)| bytes as f64 / seconds).fold(0.0, f64::max)
    }

    /// The ranks and the nodes that took part, where a full node has `cores` ranks. If the output
    /// does not say, they are those of two full nodes.
    pub(crate) fn layout(&self, cores: u32) -> (u32, u32) {
        let ranks = self.ranks.unwrap_or(cores.saturating_mul(2));
        (ranks, self.nodes.unwrap_or(ranks.div_ceil(cores)))
    }

    /// How many ranks the whole job had, if the output says.
    pub(crate) fn job_ranks(&self) -> Option<u32> {
        self.ranks.map(|ranks| ranks + self.idle_ranks)
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.place, self.title)
    }
}

/// The tables by name, for a note.
pub(crate) fn names(tables: &[&Table]) -> String {
    tables.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

/// The middle value, or the mean of the two in the middle.
pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    let upper = values.get(values.len() / 2)?;
    Some(upper.midpoint(values[(values.len() - 1) / 2]))
}

/// The median time of each size in `tables`. A time that is longer than that of a larger message
/// was disturbed, and is cut down to it.
pub(crate) fn merged(tables: &[&Table]) -> Vec<(u64, f64)> {
    let mut by_size: BTreeMap<u64, Vec<f64>> = BTreeMap::new();
    for (&bytes, &seconds) in tables.iter().flat_map(|table| &table.times) {
        by_size.entry(bytes).or_default().push(seconds);
    }
    let mut curve = Vec::new();
    let mut ceiling = f64::INFINITY;
    for (bytes, times) in by_size.into_iter().rev() {
        ceiling = ceiling.min(median(times).unwrap_or(ceiling));
        curve.push((bytes, ceiling));
    }
    curve.reverse();
    curve
}

/// Whether a message can take so long: from a picosecond to a day.
pub(crate) fn is_plausible_time(seconds: f64) -> bool {
    (1e-12..=86_400.0).contains(&seconds)
}
