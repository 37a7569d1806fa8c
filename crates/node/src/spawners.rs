//! Threads that start many processes side by side.
//!
//! A thread that starts a process is held up until the kernel has found and opened its program,
//! which on a shared file system takes milliseconds. These threads last as long as this process, so
//! a child that is to die with its thread dies with the process.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use rayon::{ThreadPool, ThreadPoolBuilder};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

/// How many processes are started at once. More would only wait for each other in the kernel.
pub const THREADS: usize = 4;
/// For fewer processes than this, starting the threads takes longer than they save.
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

/// The positions that are still to be started, and what to do with each.
struct Batch<F, T, E> {
    /// It is dropped before `results` is, since it is declared first.
    start: F,
    results: UnboundedSender<(usize, Result<T, E>)>,
    count: usize,
    next: AtomicUsize,
    has_failed: AtomicBool,
}

impl<F: Fn(usize) -> Result<T, E>, T, E> Batch<F, T, E> {
    fn take_turns(&self) {
        while !self.has_failed.load(Relaxed) {
            let position = self.next.fetch_add(1, Relaxed);
            if position >= self.count {
                return;
            }
            let result = (self.start)(position);
            let has_failed = result.is_err();
            let is_unheard = self.results.send((position, result)).is_err();
            self.has_failed.fetch_or(has_failed || is_unheard, Relaxed);
        }
    }
}

/// Calls `start` with each position below `count`, until a call fails. Every position before a
/// failure is tried, and a few after it may be. The results arrive in any order, each with its
/// position, and end once `start` has been dropped.
///
/// Only the main thread may call this, because with a small `count` the caller's own thread calls
/// `start`. [`Child::any_ended`](crate::Child::any_ended) does not see the children of the other
/// threads, so ask each child whether it has ended.
pub fn start_each<T: Send + 'static, E: Send + 'static>(
    count: usize,
    start: impl Fn(usize) -> Result<T, E> + Send + Sync + 'static,
) -> UnboundedReceiver<(usize, Result<T, E>)> {
    let (results, arriving) = unbounded_channel();
    let batch = Batch { start, results, count, next: 0.into(), has_failed: false.into() };
    let spawners =
        if count >= FEWEST_PROCESSES { SPAWNERS.get_or_init(Spawners::new) } else { &None };
    match spawners {
        Some(Spawners { pool, .. }) => pool.spawn_broadcast(move |_| batch.take_turns()),
        None => batch.take_turns(),
    }
    arriving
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

    fn in_order<T>(mut arriving: UnboundedReceiver<(usize, T)>) -> Vec<T> {
        let mut results = Vec::from_iter(std::iter::from_fn(|| arriving.blocking_recv()));
        results.sort_by_key(|(position, _)| *position);
        results.into_iter().map(|(_, result)| result).collect()
    }

    #[test]
    fn the_results_end_only_when_nothing_holds_what_was_lent() {
        for count in [1, 200] {
            let lent = std::sync::Arc::new(7);
            let held = lent.clone();
            in_order(start_each(count, move |_| Ok::<u8, ()>(*held)));
            assert_eq!(std::sync::Arc::strong_count(&lent), 1);
        }
    }

    #[test]
    fn no_result_is_missing_before_a_failure() {
        for (count, failing) in [(0, 9), (3, 9), (3, 1), (200, 999), (200, 0), (200, 57)] {
            let start =
                move |position| if position == failing { Err(position) } else { Ok(position) };
            let results = in_order(start_each(count, start));
            assert!(results.len() >= count.min(failing + 1) && results.len() <= count);
            assert_eq!(results, Vec::from_iter((0..results.len()).map(start)));
        }
    }

    #[test]
    fn their_children_outlive_the_call_and_are_among_our_own() {
        let program = Program::of(Command::new("sleep").arg("30"));
        let spawn = Spawn { dies_with_thread: true, leads_a_group: true, ..Spawn::default() };
        let children = in_order(start_each(FEWEST_PROCESSES, move |_| spawn.start(&program)));
        let own = trees::own_children();
        for child in children {
            let child = child.unwrap();
            assert!(own.iter().any(|process| process.pid == child.pid()));
            assert!(!child.has_ended());
            child.kill_group();
        }
    }
}
