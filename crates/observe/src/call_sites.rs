//! Finds the user's own code in the stacks that the recorder sampled.

use std::collections::HashMap;
use std::path::Path;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::fence;

use regatta_record::NumberSet;
use regatta_record::io::Io;
use regatta_record::usage::{CallSite, Habit, Location, RankUsage, Usage};
use regatta_recorder::counters::{self, Counters, OFFSET_BITS, Sample};
use regatta_stacks::{Frame, Symbols};

use crate::preload;
use crate::rank::ObservedRank;

/// Each habit, as the counters and as the record know it.
const HABITS: [(counters::Habit, Habit); counters::HABITS] = [
    (counters::Habit::SmallIo, Habit::SmallIo),
    (counters::Habit::Lookups, Habit::Lookups),
    (counters::Habit::Reading, Habit::Reading),
    (counters::Habit::SlowCall, Habit::SlowCall),
    (counters::Habit::SmallMpiIo, Habit::SmallMpiIo),
    (counters::Habit::SmallMessages, Habit::SmallMessages),
    (counters::Habit::MpiTime, Habit::MpiTime),
    (counters::Habit::NewThread, Habit::NewThread),
];

/// How the names begin of libraries that make calls on the user's behalf.
#[rustfmt::skip]
const SUPPORT_LIBRARIES: &[&str] = &[
    preload::FILE_NAME, "ld-", "libc.", "libc-", "libpthread", "libgcc_s", "libffi", "libz.",
    "libstdc++", "libc++", "libboost_", "libgfortran", "libifcore", "libflang", "libnvf",
    "libgomp", "libomp", "libiomp", "libtbb", "libopenblas", "libmkl_",
    "libasan", "libtsan", "libclang_rt",
    "libmpi", "libopen-", "libpmix", "liboshmem", "mca_", "libdarshan",
    "libhdf5", "libnetcdf", "libpnetcdf", "libadios", "libsqlite", "libpetsc",
];
/// How the names begin of such functions when they are linked into the user's own program.
const SUPPORT_FUNCTIONS: &[&str] =
    &["std::", "__gnu_cxx::", "core::", "MPI::", "_gfortran", "for_", "H5", "__interceptor_"];
/// What the paths of their sources, and those of Python's library and packages, contain.
const SUPPORT_FOLDERS: &[&str] = &[
    "/usr/include/",
    "/include/c++/",
    "/rustc/",
    "/lib/python",
    "/lib64/python",
    "-packages/",
    "<frozen ",
];

/// Whether a habit is strong enough on a node to be worth naming its callers, which reads the
/// program's debug information. These limits lie below those of the findings.
fn is_worth_naming(habit: Habit, rank: &RankUsage, io: &Io) -> bool {
    match habit {
        Habit::SmallIo => {
            let [reads, writes] = io.total().sizes;
            reads[..3]
                .iter()
                .chain(&writes[..3])
                .fold(0_u64, |sum, &calls| sum.saturating_add(calls))
                >= 2000
        }
        Habit::Lookups => rank.lookups.calls >= 4000,
        Habit::Reading => {
            io.files.values().any(|file| file.counts.read_bytes >= 8 << 20 && file.size_bytes > 0)
        }
        Habit::MpiTime => rank.mpi_s >= 0.4 && rank.mpi_s >= 0.2 * rank.wall_s,
        Habit::NewThread => rank.load.crowded_s >= 0.5,
        Habit::SlowCall | Habit::SmallMpiIo | Habit::SmallMessages => true,
    }
}

/// Names the callers in samples, and remembers each address that it has named.
#[derive(Default)]
pub(crate) struct CallSites {
    /// The user's own frame at an offset in a file, if there is one.
    known: HashMap<(String, u64), Option<Frame>>,
}

impl CallSites {
    /// Adds the call sites of a node's ranks to their usage, which lists them in the same order.
    pub(crate) fn add_to(&mut self, usage: &mut Usage, ranks: &[ObservedRank], io: &Io) {
        // Debug information is large, so it is not kept from one time to the next.
        let mut symbols = Symbols::default();
        let mut sites = Vec::new();
        for (rank, used) in ranks.iter().zip(&usage.ranks) {
            for (index, habit) in HABITS {
                let samples = &rank.counters.samples[index as usize];
                if samples.taken.get() == 0 || !is_worth_naming(habit, used, io) {
                    continue;
                }
                for sample in samples.ring.iter().filter(|sample| sample.is_whole.get() != 0) {
                    fence(Acquire);
                    let Some(at) = self.caller(&rank.counters, sample, &mut symbols) else {
                        continue;
                    };
                    let subject = rank.counters.texts.string(sample.subject.get());
                    let ranks = NumberSet::from_iter([rank.rank]);
                    sites.push(CallSite { habit, at, subject, ranks, samples: 1 });
                }
            }
        }
        for site in sites {
            usage.add_site(site);
        }
    }

    /// The innermost caller that is the user's own, if it has a name.
    fn caller(
        &mut self,
        counters: &Counters,
        sample: &Sample,
        symbols: &mut Symbols,
    ) -> Option<Location> {
        for frame in sample.frames.iter().map(|frame| frame.get()).take_while(|&frame| frame != 0) {
            let key = counters.texts.string(frame >> OFFSET_BITS);
            let path = key.split('\0').next().unwrap_or_default();
            let name = path.rsplit('/').next().unwrap_or_default();
            if name.starts_with("python") || name.starts_with("libpython") {
                break;
            }
            let is_support = SUPPORT_LIBRARIES.iter().any(|start| name.starts_with(start));
            // A recorder that lives in memory has a path in /proc.
            if is_support || is_in_support_folder(path) || path.starts_with("/proc/") {
                continue;
            }
            let offset = frame & ((1 << OFFSET_BITS) - 1);
            let own = self.known.entry((path.into(), offset)).or_insert_with(|| {
                symbols.frames(Path::new(path), offset).into_iter().find(is_users_own)
            });
            if let Some(Frame { function, file, line }) = own.clone() {
                return (!function.starts_with('[')).then_some(Location { function, file, line });
            }
        }
        let dump =
            sample.python.iter().map(|byte| byte.load(Relaxed)).take_while(|&byte| byte != 0);
        python_caller(&String::from_utf8_lossy(&Vec::from_iter(dump)))
    }
}

fn is_in_support_folder(path: &str) -> bool {
    SUPPORT_FOLDERS.iter().any(|folder| path.contains(folder))
}

fn is_users_own(frame: &Frame) -> bool {
    let is_support = SUPPORT_FUNCTIONS.iter().any(|start| frame.function.starts_with(start));
    !is_support && !frame.file.as_deref().is_some_and(is_in_support_folder)
}

/// The innermost frame of a Python stack that is not in Python's library or a package. If the user's
/// code is itself a package, it is the innermost frame in any package.
fn python_caller(dump: &str) -> Option<Location> {
    let parse = |line: &str| {
        let (file, rest) = line.strip_prefix("  File \"")?.rsplit_once("\", line ")?;
        let (line, function) = rest.strip_suffix('\n')?.split_once(" in ")?;
        Some(Location {
            function: function.into(),
            file: Some(file.into()),
            line: line.parse().ok(),
        })
    };
    let frames = Vec::from_iter(dump.split_inclusive('\n').filter_map(parse));
    let first_where = |test: fn(&str) -> bool| {
        frames.iter().find(|frame| frame.file.as_deref().is_some_and(test)).cloned()
    };
    first_where(|file| !is_in_support_folder(file))
        .or_else(|| first_where(|file| file.contains("-packages/")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pythons_library_and_packages_are_passed_over() {
        let library = "Stack (most recent call first):\n  File \"/usr/lib/python3.11/os.py\", line 9 in walk\n";
        let package = "  File \"/env/lib/python3.11/site-packages/numpy/io.py\", line 30 in save\n";
        let own = "  File \"/home/a \"b\"/run.py\", line 12 in checkpoint\n";
        let caller = |dump: String| python_caller(&dump).map(|at| at.to_string());
        assert_eq!(caller([library, package, own].concat()).unwrap(), "checkpoint at run.py:12");
        assert_eq!(caller([library, package].concat()).unwrap(), "save at io.py:30");
        assert_eq!(caller([library, &own[..own.len() - 3]].concat()), None);
    }
}
