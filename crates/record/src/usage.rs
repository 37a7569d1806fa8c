//! How the ranks used their time, processors and memory, by the recorder's counters.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::mpi::Call;
use crate::{NumberSet, Section};

/// The section that any observed run writes, every few seconds and at its end.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// When the counters were read, in seconds of Unix time.
    pub read_at: f64,
    /// The ranks, in order.
    pub ranks: Vec<RankUsage>,
    /// The nodes that they ran on.
    pub nodes: Vec<NodeUsage>,
    /// The name and version of the MPI library, if a rank started one.
    pub mpi_library: Option<String>,
    /// The MPI and OpenSHMEM calls of all ranks, longest first.
    pub calls: Vec<Call>,
    /// Where in the user's code the calls of each [`Habit`] come from.
    pub sites: Vec<CallSite>,
    /// What could not be observed, and why.
    pub gaps: Vec<String>,
}

impl Section for Usage {
    const NAME: &'static str = "usage";
}

/// One rank with all its descendants.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RankUsage {
    /// Its number in the job.
    pub rank: u32,
    /// The node that it ran on.
    pub host: String,
    /// Whether any of its processes loaded the recorder. If not, the counters are all zero.
    pub is_observed: bool,
    /// Whether it started an MPI library that the recorder could follow.
    pub uses_mpi: bool,
    /// Whether it was seen to use io_uring, whose reads and writes the recorder cannot count.
    pub uses_io_uring: bool,
    /// From its start until the counters were read, or until it was last seen alive.
    pub wall_s: f64,
    /// Until `MPI_Init` returned, or without MPI until the libraries were loaded; less `io_s`.
    pub startup_s: f64,
    /// The time that the thread which started MPI spent in MPI calls, other than those on files.
    pub mpi_s: f64,
    /// The time that all threads spent in file calls, those of MPI-IO among them.
    pub io_s: f64,
    /// The processor time of the threads that were seen alive.
    pub cpu_s: f64,
    /// The largest resident size that was seen of any of its processes.
    pub peak_memory_bytes: u64,
    /// The processors that its threads were allowed to run on.
    pub cpus: NumberSet,
    /// The most threads that it had at once.
    pub threads: u32,
    /// How its threads competed for processors.
    pub load: Load,
    /// Its reads of files.
    pub reads: Tally,
    /// Its writes to files.
    pub writes: Tally,
    /// Bytes that it read from pipes, sockets, devices and `/proc`.
    pub other_read_bytes: u64,
    /// Bytes that it wrote to those.
    pub other_write_bytes: u64,
    /// Its opens, stats, mkdirs, unlinks and other calls that look up a path.
    pub lookups: Tally,
    /// How many different files it read.
    pub files_read: u64,
    /// Its point-to-point and one-sided messages.
    pub messages: Tally,
    /// Those of its messages that had at most [`SMALL_MESSAGE_BYTES`].
    pub small_messages: Tally,
    /// Its MPI-IO accesses of at most [`SMALL_TRANSFER_BYTES`] that were not collective.
    pub small_independent_io: Tally,
    /// Its collective accesses of that size.
    pub small_collective_io: Tally,
}

/// The largest message that counts as small.
pub const SMALL_MESSAGE_BYTES: u64 = 256;
/// The largest read or write that counts as small.
pub const SMALL_TRANSFER_BYTES: u64 = 4096;

/// What looking at a rank's threads from time to time showed. A thread is *busy* when it is running
/// or ready to run.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Load {
    /// The time that the looks cover.
    pub sampled_s: f64,
    /// The mean number of busy threads.
    pub busy_threads: f64,
    /// The time for which it had several busy threads, and too few processors for them.
    pub crowded_s: f64,
    /// The mean number of busy threads on each of its processors during that time.
    pub threads_per_cpu: f64,
    /// The share of the time for which its busiest thread was ready, and had no processor.
    pub waiting_share: f64,
}

/// A number of calls, with their bytes and time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    /// How many calls there were.
    pub calls: u64,
    /// The data that they moved.
    pub bytes: u64,
    /// The time that they took.
    pub time_s: f64,
}

impl std::iter::Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        let mut sum = Self::default();
        for tally in tallies {
            sum.calls = sum.calls.saturating_add(tally.calls);
            sum.bytes = sum.bytes.saturating_add(tally.bytes);
            sum.time_s += tally.time_s;
        }
        sum
    }
}

/// What one node offered the job.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeUsage {
    /// The node's name.
    pub host: String,
    /// The memory that the job may use there: its cgroup's limit, or else all there is.
    pub memory_limit_bytes: u64,
    /// The cores that the job holds there: those of its batch job, or else those that the user
    /// asked for with `PE`. A core with several hardware threads is named by its first.
    pub held_cores: NumberSet,
    /// Whether the node had more ranks than processors.
    pub is_oversubscribed: bool,
}

/// A kind of call whose callers are sampled, since many of them make a finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Habit {
    /// Small reads and writes.
    SmallIo,
    /// Calls that look up a path.
    Lookups,
    /// Reads, sampled by their bytes.
    Reading,
    /// File calls that took a second or more.
    SlowCall,
    /// Small MPI-IO accesses.
    SmallMpiIo,
    /// Small messages.
    SmallMessages,
    /// MPI calls, sampled by their time.
    MpiTime,
    /// The start of a thread.
    NewThread,
}

/// A place in the user's own code.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Location {
    /// The function, as the source spells it.
    pub function: String,
    /// The source file, if there is debug information.
    pub file: Option<String>,
    /// The line in that file, counted from 1.
    pub line: Option<u32>,
}

impl fmt::Display for Location {
    /// Shows it as `exchange at halo.c:88`, without the file's folder.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.function)?;
        if let Some(name) = self.file.as_deref().and_then(|file| file.rsplit('/').next()) {
            write!(f, " at {name}")?;
            if let Some(line) = self.line {
                write!(f, ":{line}")?;
            }
        }
        Ok(())
    }
}

/// The samples of one habit that came from one place.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallSite {
    /// What kind of call was sampled.
    pub habit: Habit,
    /// The innermost caller that is the user's own.
    pub at: Location,
    /// The file that the calls were on, or for MPI calls the function's name.
    pub subject: String,
    /// The ranks that the samples came from.
    pub ranks: NumberSet,
    /// How many samples there were.
    pub samples: u64,
}

impl Usage {
    /// The most call sites that a record keeps of each habit.
    const MOST_SITES: usize = 40;

    /// Adds another node's usage. Call [`Usage::sort`] after the last.
    pub fn merge(&mut self, other: Self) {
        self.read_at = self.read_at.max(other.read_at);
        self.ranks.extend(other.ranks);
        for node in other.nodes {
            // Under another launcher, each rank tells of its node.
            match self.nodes.iter_mut().rfind(|known| known.host == node.host) {
                Some(known) => known.held_cores.merge(&node.held_cores),
                None => self.nodes.push(node),
            }
        }
        self.mpi_library = self.mpi_library.take().or(other.mpi_library);
        for call in other.calls {
            self.add_call(call);
        }
        for site in other.sites {
            self.add_site(site);
        }
        for gap in other.gaps {
            crate::io::add_gap(&mut self.gaps, gap);
        }
    }

    /// Adds to the totals of a call.
    pub fn add_call(&mut self, call: Call) {
        let Some(known) = self.calls.iter_mut().find(|known| known.name == call.name) else {
            return self.calls.push(call);
        };
        known.count = known.count.saturating_add(call.count);
        known.bytes = known.bytes.saturating_add(call.bytes);
        known.time_s += call.time_s;
    }

    /// Adds samples. Once a habit has many sites, a new subject joins another of its place.
    pub fn add_site(&mut self, site: CallSite) {
        let of_habit = self.sites.iter().filter(|known| known.habit == site.habit).count();
        let has_room = of_habit < Self::MOST_SITES;
        let same = self.sites.iter_mut().find(|known| {
            known.habit == site.habit
                && known.at == site.at
                && (known.subject == site.subject || !has_room)
        });
        match same {
            Some(known) => {
                known.samples += site.samples;
                known.ranks.merge(&site.ranks);
            }
            None if has_room => self.sites.push(site),
            None => {}
        }
    }

    /// Puts the ranks and the calls in order.
    pub fn sort(&mut self) {
        self.ranks.sort_by_key(|rank| rank.rank);
        self.calls.sort_by(|a, b| b.time_s.total_cmp(&a.time_s));
    }
}
