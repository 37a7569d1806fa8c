//! The memory that a rank's processes count in, and that the agent owns and reads.
//!
//! The recorder compiles these same files, so they use only `std`. All zeros is an empty account.
//! Every field is an atomic, so that any thread, process or signal handler may count without a lock,
//! and a process may be killed at any instruction. The program can also overwrite this memory by
//! mistake, so every index that is read from it is checked.

mod clock;
mod counter;
mod spans;
mod table;

use std::sync::atomic::AtomicU8;

pub use clock::Clock;
pub use counter::Counter;
pub use spans::{Span, SpanRing};
pub use table::{Slot, Table, TextId, Texts};

/// The variable that holds the path of a rank's counters.
pub const COUNTERS_VARIABLE: &std::ffi::CStr = c"REGATTA_COUNTERS";
/// The name of the memory file that holds them.
pub const MEMORY_NAME: &str = "regatta-counters";

/// A number of calls, with their bytes and nanoseconds.
#[repr(C)]
pub struct Tally {
    /// How many calls there were.
    pub calls: Counter,
    /// The data that they moved.
    pub bytes: Counter,
    /// The time that they took.
    pub nanos: Counter,
}

/// A tally of MPI calls, in two parts so that the thread which started MPI needs no atomic addition.
#[repr(C)]
pub struct MpiTally {
    /// The calls of the thread that started MPI.
    pub main: Tally,
    /// The calls of all other threads.
    pub others: Tally,
}

/// The kinds of file call, in the order of a record's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileCall {
    /// Any call that reads.
    Read,
    /// Any call that writes.
    Write,
    /// An open of a file or folder.
    Open,
    /// A `stat` or `access`.
    Stat,
    /// A `mkdir`.
    Mkdir,
    /// An `unlink` or `rmdir`.
    Unlink,
    /// An `fsync` or `fdatasync`.
    Sync,
}

/// How many kinds of [`FileCall`] there are.
pub const FILE_CALLS: usize = 7;

/// What was done to one file, or in one folder to the paths that have no slot of their own.
#[repr(C)]
pub struct PathCounts {
    /// The index of its mount in [`Counters::mounts`].
    pub mount: Counter,
    /// The calls of each [`FileCall`], failed ones included.
    pub tallies: [Tally; FILE_CALLS],
    /// The slowest call's nanoseconds, above three bits that hold its [`FileCall`].
    pub slowest: Counter,
    /// The failed calls of each [`FileCall`].
    pub errors: [Counter; FILE_CALLS],
    /// Opens that made a file.
    pub creates: Counter,
    /// Opens and stats of paths that do not exist.
    pub failed_lookups: Counter,
    /// The file's size, which is only looked up once much of it has been read.
    pub size: Counter,
    /// Not zero if the MPI library opened it.
    pub opened_by_mpi: Counter,
    /// For a Python module that took long to find, the stats of that search.
    pub search_stats: Counter,
    /// The key in [`Counters::programs`] of the Python that searched.
    pub searched_by: Counter,
}

/// The calls on one mount, by size and by time.
#[repr(C)]
pub struct MountCounts {
    /// Successful reads and writes, up to 256 bytes and then by factors of four.
    pub sizes: [[Counter; 10]; 2],
    /// Reads, writes and other calls, up to 10 µs and then by factors of ten.
    pub latencies: [[Counter; 8]; 3],
    /// Calls that rename a file or folder.
    pub renames: Tally,
    /// Changes of mode, owner, times or size.
    pub setattrs: Tally,
}

/// The file calls in one stretch of time.
#[repr(C)]
pub struct Activity {
    /// The reads' bytes and the writes' bytes.
    pub bytes: [Counter; 2],
    /// Reads and writes.
    pub data_calls: Counter,
    /// All other calls.
    pub metadata_calls: Counter,
}

/// Stretches of time that grow with the job's age: first 8 ms each, and never over a 64th of the
/// age. These last for 13 days, and the last one takes the rest.
pub const STRETCHES: usize = 1408;
const FIRST_STRETCH_SHIFT: u32 = 23;
const STRETCHES_PER_DOUBLING: u64 = 64;

/// The stretch that holds a time.
#[inline]
pub fn stretch_at(nanos: u64) -> usize {
    let steps = nanos >> FIRST_STRETCH_SHIFT;
    let doublings = (steps / STRETCHES_PER_DOUBLING).max(1).ilog2();
    let index = u64::from(doublings) * STRETCHES_PER_DOUBLING + (steps >> doublings);
    (index as usize).min(STRETCHES - 1)
}

/// The time at which a stretch begins.
pub fn stretch_start(index: usize) -> u64 {
    let doublings = (index as u64 / STRETCHES_PER_DOUBLING).saturating_sub(1);
    (index as u64 - doublings * STRETCHES_PER_DOUBLING) << doublings << FIRST_STRETCH_SHIFT
}

/// The kinds of call whose stacks are sampled. A record's `Habit` describes each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Habit {
    SmallIo,
    Lookups,
    Reading,
    SlowCall,
    SmallMpiIo,
    SmallMessages,
    MpiTime,
    NewThread,
}

/// How many kinds of [`Habit`] there are.
pub const HABITS: usize = 8;
/// The bits of a sampled frame that hold its offset. Those above hold the [`TextId`] of its file.
pub const OFFSET_BITS: u32 = 32;

/// The stack of one call.
#[repr(C)]
pub struct Sample {
    /// Not zero once the rest has been written.
    pub is_whole: Counter,
    /// The [`TextId`] of the file or MPI function that the call was about.
    pub subject: Counter,
    /// The callers, innermost first, up to a zero: each an offset in a program or library.
    pub frames: [Counter; 40],
    /// The start of Python's own dump of the thread's stack, up to a zero.
    pub python: [AtomicU8; 2048],
}

/// The latest samples of one habit.
#[repr(C)]
pub struct Samples {
    /// How many were ever taken.
    pub taken: Counter,
    /// The samples, of which each new one replaces the oldest.
    pub ring: [Sample; 8],
}

/// What the agent asks of a rank's processes.
#[repr(C)]
pub struct Settings {
    /// [`Counters::LAYOUT`], as the agent knows it.
    pub layout: Counter,
    /// The clock that every time here is read from.
    pub clock: Clock,
    /// Not zero if MPI calls go into [`Counters::spans`].
    pub wants_spans: Counter,
    /// The [`TextId`] of the folder in which to write a trace, if one is wanted.
    pub trace_folder: Counter,
    /// Not zero if the node has more ranks than processors.
    pub is_oversubscribed: Counter,
}

/// What a rank did with MPI.
#[repr(C)]
pub struct MpiCounts {
    /// When `MPI_Init` or its like first returned.
    pub started_at: Counter,
    /// The nanoseconds of file calls up to then.
    pub io_nanos_at_start: Counter,
    /// The [`TextId`] of what the library says of its version.
    pub version: Counter,
    /// The [`TextId`] of the path of an MPI library that the recorder does not know.
    pub unknown_library: Counter,
    /// Not zero if the rank launched an MPI job of its own, whose calls are not followed.
    pub has_nested_job: Counter,
    /// The time of the main thread in calls, other than those that start MPI or are on files.
    pub main_nanos: Counter,
    /// When the main thread entered the call that it is in, or zero.
    pub entered_at: Counter,
    /// The [`TextId`] of that call's name.
    pub entered: Counter,
    /// Point-to-point and one-sided messages above the small size.
    pub large_messages: MpiTally,
    /// Messages of at most 256 bytes.
    pub small_messages: MpiTally,
    /// Independent MPI-IO accesses of at most 4 KiB.
    pub small_independent_io: MpiTally,
    /// Collective MPI-IO accesses of at most 4 KiB.
    pub small_collective_io: MpiTally,
}

/// The whole account of one rank. Pages that are never touched take no memory.
#[repr(C)]
pub struct Counters {
    /// What the agent asks for.
    pub settings: Settings,
    /// A hash of the launcher's variables in the first process, which a nested job's ranks lack.
    pub job_key: Counter,
    /// When the first process had loaded its libraries.
    pub loaded_at: Counter,
    /// The time of all threads in MPI-IO calls, and in file calls outside MPI.
    pub io_nanos: Counter,
    /// Bytes read and written that are no file's: pipes, sockets, devices and `/proc`.
    pub other_bytes: [Counter; 2],
    /// Roughly the bytes read from large files. It paces the samples of [`Habit::Reading`].
    pub large_read_bytes: Counter,
    /// Calls that look up a path.
    pub lookups: Counter,
    /// Threads that the program itself started.
    pub threads: Counter,
    /// Not zero if a path found no room in [`Counters::files`].
    pub has_more_files: Counter,
    /// Not zero if a process closed an io_uring.
    pub uses_io_uring: Counter,
    /// What was done with MPI.
    pub mpi: MpiCounts,
    /// For each program, how many of its processes had a search path for libraries. A key is the
    /// program's path, the path by which it was started and its `LD_LIBRARY_PATH`, with a zero byte
    /// between them.
    pub programs: Table<Counter, 64>,
    /// The paths of the programs and libraries that samples name.
    pub names: Table<(), 256>,
    /// The names that were given to `MPI_File_open`.
    pub mpi_files: Table<(), 1024>,
    /// The calls of each MPI function, by its name.
    pub calls: Table<MpiTally, 256>,
    /// How often each path was looked for and not found.
    pub missing: Table<Counter, 1024>,
    /// Folders, by path. The agent first puts every mount point here.
    pub folders: Table<PathCounts, 2048>,
    /// Files, by path.
    pub files: Table<PathCounts, 8192>,
    /// Mounts, as the agent numbered them.
    pub mounts: [MountCounts; 1024],
    /// File calls over time, by [`stretch_at`].
    pub activity: [Activity; STRETCHES],
    /// Stacks, by [`Habit`].
    pub samples: [Samples; HABITS],
    /// MPI calls on their way to the agent.
    pub spans: SpanRing,
    /// The keys of all tables, and other text.
    pub texts: Texts,
}

impl Counters {
    /// Tells this layout from that of another release, which a nested run may bring.
    pub const LAYOUT: u64 = 1 << 32 | size_of::<Self>() as u64;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stretches_follow_one_another_and_stay_short() {
        for index in 0..STRETCHES - 1 {
            let start = stretch_start(index);
            let end = stretch_start(index + 1);
            assert_eq!((stretch_at(start), stretch_at(end - 1)), (index, index));
            assert!(end - start <= (start / 64).max(1 << FIRST_STRETCH_SHIFT));
        }
        assert_eq!(stretch_at(u64::MAX), STRETCHES - 1);
    }
}
