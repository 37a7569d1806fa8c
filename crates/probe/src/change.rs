//! What a sweep reports.

use regatta_record::io::{Activity, Counts, File, Slowest};

/// Tells one owner's mounts apart. It means nothing outside the probe that gave it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct MountId(pub(crate) u64);

/// A mount, as the process that used it sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MountName {
    /// Where it is mounted.
    pub point: String,
    /// The type of file system, such as `lustre`.
    pub kind: String,
    /// What is mounted: a device, or a server and its export.
    pub source: String,
}

impl MountName {
    /// The placeholder for a mount that could not be found.
    pub(crate) fn unknown() -> Self {
        Self { point: "(unknown)".into(), ..Self::default() }
    }
}

/// What an owner did since the last sweep. A *program* is a number for one executable file.
#[derive(Debug)]
pub enum Change {
    /// Calls on a mount.
    Mount {
        /// What files and missing paths on this mount refer to it by.
        id: MountId,
        /// Where and what it is.
        name: MountName,
        /// The first user but root who made a call there, or else 0.
        uid: u32,
        /// What was added to the counts.
        counts: Box<Counts>,
        /// The slowest call so far.
        slowest: Slowest,
    },
    /// Calls of one user on an open file.
    File {
        /// The path that the file had when it was first used.
        path: String,
        /// The mount that it is on.
        mount: MountId,
        /// The user.
        uid: u32,
        /// The program that used it first.
        program: u64,
        /// What was added to the counts.
        file: File,
    },
    /// Opens and stats of a path that does not exist.
    Missing {
        /// The path as the process spelt it.
        path: String,
        /// The mount on which the lookup failed.
        mount: MountId,
        /// The user who tried it.
        uid: u32,
        /// The program that tried it.
        program: u64,
        /// How many more times it was tried.
        times: u64,
    },
    /// A program was started.
    Program {
        /// Its number.
        program: u64,
        /// Its file.
        path: String,
        /// The path by which it was started, which may be that of a link.
        invoked: String,
    },
    /// The totals of about 8 ms. Only accounts have these.
    Activity {
        /// When that time began, in nanoseconds of Unix time.
        unix_ns: u64,
        /// What was added to its totals.
        activity: Activity,
    },
}
