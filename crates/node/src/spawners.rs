//! Threads that start many processes side by side.
//!
//! A thread that starts a process is held up until the kernel has found and opened its program,
//! which on a shared file system takes milliseconds. These threads last as long as this process, so
//! a child that is to die with its thread dies with the process.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use rayon::{ThreadPool, ThreadPoolBuilder};

/// How many processes are started at once. More would only wait for each other in the kernel.
pub const THREADS: usize = 4;
/// Fewer processes are started sooner than the threads are.
const FEWEST_PROCESSES: usize = 8;

/// Holds nothing if the user's limit on processes has refused the threads.
static SPAWNERS: OnceLock<Option<Spawners>> = OnceLock::new();

struct Spawners {
    pool: ThreadPool,
    thread_ids: Vec<u32>,
}

impl Spawners {
    fn new() -> Option<Self> {
        let builder = ThreadPoolBuilder::new().thread_name(|_| "spawner".into());
        let pool = builder.num_threads(THREADS).build().ok()?;
        let thread_ids = pool.broadcast(|_| rustix::thread::gettid().as_raw_pid() as u32);
        Some(Self { pool, thread_ids })
    }
}

/// Calls `start` with each position below `count`, until a call fails, and gives the results in
/// order. Every position before a failure is tried, and a few after it may have been.
///
/// [`Child::any_ended`](crate::Child::any_ended) may not see the processes that `start` starts, so
/// the caller must ask each of them whether it has ended.
pub fn start_each<T: Send, E: Send>(
    count: usize,
    start: impl Fn(usize) -> Result<T, E> + Sync,
) -> Vec<Result<T, E>> {
    let next = AtomicUsize::new(0);
    let has_failed = AtomicBool::new(false);
    let take_turns = || {
        let mut results = Vec::new();
        while !has_failed.load(Relaxed) {
            let position = next.fetch_add(1, Relaxed);
            if position >= count {
                break;
            }
            let result = start(position);
            has_failed.fetch_or(result.is_err(), Relaxed);
            results.push((position, result));
        }
        results
    };
    let spawners =
        if count >= FEWEST_PROCESSES { SPAWNERS.get_or_init(Spawners::new) } else { &None };
    let mut results = match spawners {
        Some(Spawners { pool, .. }) => {
            pool.broadcast(|_| take_turns()).into_iter().flatten().collect()
        }
        None => take_turns(),
    };
    results.sort_unstable_by_key(|(position, _)| *position);
    results.into_iter().map(|(_, result)| result).collect()
}

/// The kernel's ids of these threads, if they have been started.
pub(crate) fn thread_ids() -> &'static [u32] {
    SPAWNERS.get().and_then(Option::as_ref).map_or(&[], |spawners| &spawners.thread_ids)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::{Program, Spawn, trees};

    #[test]
    fn results_are_in_order_and_none_is_missing_before_a_failure() {
        for (count, failing) in [(0, 9), (3, 9), (3, 1), (200, 999), (200, 0), (200, 57)] {
            let start = |position| if position == failing { Err(position) } else { Ok(position) };
            let results = start_each(count, start);
            assert!(results.len() >= count.min(failing + 1) && results.len() <= count);
            assert_eq!(results, Vec::from_iter((0..results.len()).map(start)));
        }
    }

    #[test]
    fn their_children_outlive_the_call_and_are_among_our_own() {
        let program = Program::of(Command::new("sleep").arg("30"));
        let spawn = Spawn { dies_with_thread: true, leads_a_group: true, ..Spawn::default() };
        let children = start_each(FEWEST_PROCESSES, |_| spawn.start(&program));
        let own = trees::own_children();
        for child in children {
            let child = child.unwrap();
            assert!(own.iter().any(|process| process.pid == child.pid()));
            assert!(!child.has_ended());
            child.kill_group();
        }
    }
}
