//! CPU profiles, from the stacks of running threads.
//!
//! Each sample stands for the processor time that its thread has used since its last, so the
//! sampler can slow down on a full node without changing the profile's totals.

use std::collections::HashMap;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::Builder;
use std::time::{Duration, Instant};

use regatta_record::profile::{Profile, RankProfile};
use rustix::time::{ClockId, clock_gettime};

use crate::capturer::{explain, with_descendants};
use crate::inspector::{InspectedProcess, Inspector, Stack};
use crate::pause::PendingCopy;
use crate::thread::Thread;

/// A profile counts processor time in thousandths of a second.
const HERTZ: u32 = 1000;
/// The pause between rounds is this many times what a round costs, within these bounds.
const PAUSE_PER_COST: u32 = 100;
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// How long a round waits for threads that have no processor.
const PAUSE_PATIENCE: Duration = Duration::from_millis(200);
/// How old a rank's list of processes and libraries may be, once it has been running for a while.
const STALE: Duration = Duration::from_secs(1);
/// How long the end of a job waits for a sampler that a hung file system holds.
const LAST_PATIENCE: Duration = Duration::from_secs(10);
/// The stacks that a node keeps.
const MOST_STACKS: usize = 10_000;

/// Why a node has no profile.
#[derive(Debug, thiserror::Error)]
#[error("no profile: {0}")]
pub struct NoProfile(String);

/// Profiles the ranks of a node, on a thread of its own.
pub struct Sampler {
    /// Tells of each rank and its process. Dropping it ends the sampling.
    ranks: Sender<(u32, u32)>,
    result: Receiver<Result<Profile, NoProfile>>,
}

impl Sampler {
    /// Starts the thread.
    pub fn start() -> Result<Self, NoProfile> {
        let (ranks, started) = mpsc::channel();
        let (done, result) = mpsc::channel();
        let thread = Builder::new().name("sampler".into());
        match thread.spawn(move || drop(done.send(sample_all(&started)))) {
            Ok(_) => Ok(Self { ranks, result }),
            Err(error) => Err(NoProfile(error.to_string())),
        }
    }

    /// Samples a rank's process, and its descendants, from now on.
    pub fn add(&self, rank: u32, pid: u32) {
        let _ = self.ranks.send((rank, pid));
    }

    /// Stops sampling.
    pub fn finish(self) -> Result<Profile, NoProfile> {
        drop(self.ranks);
        let late = |_| Err(NoProfile("reading a rank's files took too long".into()));
        self.result.recv_timeout(LAST_PATIENCE).unwrap_or_else(late)
    }
}

fn own_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

fn sample_all(started: &Receiver<(u32, u32)>) -> Result<Profile, NoProfile> {
    let mut sampling = Sampling {
        inspector: Inspector::without_lines(),
        profile: Profile { hertz: HERTZ, ..Profile::default() },
        counted: HashMap::new(),
        failure: None,
    };
    let mut ranks = Vec::new();
    let mut next_round = Instant::now() + SHORTEST_PAUSE;
    let mut last_cost = Duration::ZERO;
    loop {
        match started.recv_timeout(next_round.saturating_duration_since(Instant::now())) {
            Ok((rank, pid)) => ranks.push(SampledRank::new(rank, pid)),
            Err(RecvTimeoutError::Disconnected) => break,
            Err(RecvTimeoutError::Timeout) => {
                let before = own_cpu_time();
                sampling.round(&mut ranks);
                // A round that first reads a library is far dearer than the next will be.
                let cost = own_cpu_time() - before;
                let pause = PAUSE_PER_COST * cost.min(std::mem::replace(&mut last_cost, cost));
                next_round = Instant::now() + pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            }
        }
    }
    sampling.profile.ranks = ranks.into_iter().map(SampledRank::finish).collect();
    match sampling.failure {
        Some(cause) if sampling.profile.stacks.is_empty() => Err(NoProfile(cause)),
        _ => Ok(sampling.profile),
    }
}

struct SampledRank {
    rank: u32,
    /// Its first process.
    pid: u32,
    /// That process and its descendants, and when they were listed.
    targets: Vec<InspectedProcess>,
    listed: Instant,
    started: Instant,
    mpi_samples: u64,
    /// Samples by the function that was running.
    functions: HashMap<String, u64>,
}

impl SampledRank {
    fn new(rank: u32, pid: u32) -> Self {
        let now = Instant::now();
        Self {
            rank,
            pid,
            targets: Vec::new(),
            listed: now,
            started: now,
            mpi_samples: 0,
            functions: HashMap::new(),
        }
    }

    /// A young process loads libraries and starts others, so it is listed more often.
    fn refresh(&mut self) {
        if self.listed.elapsed() >= STALE.min(self.started.elapsed() / 5) {
            let pids = with_descendants(self.pid).into_iter();
            self.targets = pids.filter_map(|pid| InspectedProcess::open(pid).ok()).collect();
            self.listed = Instant::now();
        }
    }

    fn finish(self) -> RankProfile {
        let samples = self.functions.values().sum();
        let hottest = self.functions.into_iter().max_by_key(|(_, samples)| *samples);
        let hottest = hottest.map(|(function, _)| function).unwrap_or_default();
        RankProfile { rank: self.rank, samples, mpi_samples: self.mpi_samples, hottest }
    }
}

struct Sampling {
    inspector: Inspector,
    profile: Profile,
    /// The samples that each thread's processor time has been counted as, in the kernel or outside.
    counted: HashMap<(Thread, Option<bool>), u64>,
    /// Why a thread could not be read, if one could not.
    failure: Option<String>,
}

impl Sampling {
    fn round(&mut self, ranks: &mut [SampledRank]) {
        for rank in ranks {
            rank.refresh();
            for target in &rank.targets {
                for (stack, samples) in self.sample(target) {
                    let Some(innermost) = stack.frames.first() else { continue };
                    *rank.functions.entry(innermost.function.clone()).or_default() += samples;
                    if stack.mpi_call.is_some() {
                        rank.mpi_samples += samples;
                    }
                    let outermost_first =
                        stack.frames.iter().rev().map(|frame| frame.function.as_str());
                    let names = Vec::from_iter([target.name()].into_iter().chain(outermost_first));
                    self.profile.add(names.join("\n"), samples, MOST_STACKS);
                }
            }
        }
    }

    /// The stack of each running thread of a process, and the samples that it stands for.
    fn sample(&mut self, target: &InspectedProcess) -> Vec<(Stack, u64)> {
        let running =
            Thread::all_of(target.pid).into_iter().filter(|thread| thread.sleep().is_none());
        let pause =
            |thread: Thread| (thread, PendingCopy::start(thread.tid, target.memory.clone()));
        let pauses: Vec<_> = running.map(pause).collect();
        if pauses.is_empty() {
            return Vec::new();
        }
        let deadline = Instant::now() + PAUSE_PATIENCE;
        let python = self.inspector.python_stacks(target);
        let mut stacks = Vec::new();
        for (thread, pause) in pauses {
            match pause.wait_until(deadline) {
                Ok(copy) => {
                    // A thread gives up its processor mostly in system calls, and so is met there
                    // far too often. Such samples share only the time that the kernel really had.
                    let side = copy.registers.is_in_kernel;
                    let time =
                        side.map_or_else(|| thread.cpu_time(), |side| thread.cpu_time_in(side));
                    let total = time.as_millis() as u64;
                    let before = self.counted.insert((thread, side), total).unwrap_or(0);
                    let stack = self.inspector.stack(target, &copy, python.of(thread));
                    if total > before {
                        stacks.push((stack, total - before));
                    }
                }
                Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
                    self.failure = Some(explain(&error));
                }
                Err(_) => {}
            }
        }
        stacks
    }
}
