//! Capturing the stacks of one job's ranks on this node.

use std::collections::HashMap;
use std::io;
use std::sync::mpsc;
use std::thread::Builder;
use std::time::{Duration, Instant};

use regatta_record::NumberSet;

use crate::activity::{Circumstances, Snapshot};
use crate::capture::{Activity, Capture, Group, Place, add_group};
use crate::inspector::{InspectedProcess, Inspector, Stack};
use crate::memory::ThreadCopy;
use crate::pause::PendingCopy;
use crate::thread::{Sleep, Thread};

/// How long a node takes at most. Reading a process or its files can block on a hung file system.
const PATIENCE: Duration = Duration::from_secs(8);
/// How long a running thread may take to get a processor and pause.
const PAUSE_PATIENCE: Duration = Duration::from_secs(2);
/// Ranks that are paused side by side, and the most threads that are read of each.
const RANKS_AT_ONCE: usize = 64;
const MOST_THREADS: usize = 64;
/// The most processes below a rank's first among which its real program is sought.
const MOST_DESCENDANTS: usize = 16;

/// A rank or task on this node.
#[derive(Clone, Copy, Debug)]
pub struct LocalRank {
    /// Its number.
    pub rank: u32,
    /// Its first process, while that lives.
    pub pid: Option<u32>,
}

struct Request {
    ranks: Vec<LocalRank>,
    compares: bool,
    answer: mpsc::Sender<Capture>,
}

/// Takes captures on a thread that it starts when it is first asked, and that ends with it.
#[derive(Default)]
pub struct Capturer(Option<mpsc::Sender<Request>>);

impl Capturer {
    /// Calls `deliver` with the ranks' stacks, from another thread and within a few seconds. If it
    /// `compares`, each rank's activity is that since the last capture that did.
    pub fn capture(
        &mut self,
        ranks: Vec<LocalRank>,
        compares: bool,
        deliver: impl FnOnce(Capture) + Send + 'static,
    ) {
        let numbers = NumberSet::from_iter(ranks.iter().map(|local| local.rank));
        let (answer, capture) = mpsc::channel();
        let _ = self.0.get_or_insert_with(start_reader).send(Request { ranks, compares, answer });
        let _ = Builder::new().name("stacks-wait".into()).spawn(move || {
            deliver(capture.recv_timeout(PATIENCE).unwrap_or_else(|_| {
                let note = "reading them took too long, as it does on a hung file system";
                Capture::without_stacks(numbers, Activity::Unreadable, Some(note.into()))
            }));
        });
    }
}

fn start_reader() -> mpsc::Sender<Request> {
    let (sender, requests) = mpsc::channel::<Request>();
    let _ = Builder::new().name("stacks".into()).spawn(move || {
        let mut reader = Reader::default();
        for Request { ranks, compares, answer } in requests {
            let _ = answer.send(reader.capture(&ranks, compares));
        }
    });
    sender
}

/// A process and some of its descendants, oldest generation first.
pub(crate) fn with_descendants(first: u32) -> Vec<u32> {
    let mut pids = vec![first];
    let mut next = 0;
    while next < pids.len() && pids.len() < MOST_DESCENDANTS {
        let pid = pids[next];
        pids.extend(Thread { pid, tid: pid }.children());
        next += 1;
    }
    pids.truncate(MOST_DESCENDANTS);
    pids
}

/// The process that does a rank's work: the first that uses MPI, or else the youngest. A script or
/// a tool such as `time` may stand before it.
fn working_process(first: u32) -> io::Result<InspectedProcess> {
    let mut youngest = InspectedProcess::open(first);
    for pid in with_descendants(first).into_iter().skip(1) {
        if youngest.as_ref().is_ok_and(InspectedProcess::uses_mpi) {
            break;
        }
        youngest = InspectedProcess::open(pid).or(youngest);
    }
    youngest
}

/// A thread whose copy is on its way.
struct Reading {
    thread: Thread,
    sleep: Option<Sleep>,
    /// None for a sleeper that is not to be disturbed.
    pause: Option<PendingCopy>,
}

impl Reading {
    fn start(thread: Thread, target: &InspectedProcess) -> Self {
        let sleep = thread.sleep();
        let pauses = sleep.as_ref().is_none_or(Sleep::survives_pause);
        let pause = pauses.then(|| PendingCopy::start(thread.tid, target.memory.clone()));
        Self { thread, sleep, pause }
    }

    /// A thread that cannot be paused can still be read if it is asleep by now.
    fn copy(&mut self, target: &InspectedProcess, deadline: Instant) -> io::Result<ThreadCopy> {
        let failure = match self.pause.take().map(|pause| pause.wait_until(deadline)) {
            Some(Ok(copy)) => return Ok(copy),
            Some(Err(error)) => {
                self.sleep = self.thread.sleep();
                error
            }
            None => io::ErrorKind::NotFound.into(),
        };
        let sleep = self.sleep.as_ref().ok_or(failure)?;
        Ok(ThreadCopy::take(sleep.registers, target.memory.clone()))
    }
}

#[derive(Default)]
struct Reader {
    inspector: Inspector,
    /// The last snapshot of each rank, by a capture that compared.
    snapshots: HashMap<u32, Snapshot>,
}

impl Reader {
    fn capture(&mut self, ranks: &[LocalRank], compares: bool) -> Capture {
        let mut capture = Capture::default();
        for batch in ranks.chunks(RANKS_AT_ONCE) {
            let started: Vec<_> = batch.iter().map(|local| start_readings(local.pid)).collect();
            let deadline = Instant::now() + PAUSE_PATIENCE;
            for (local, started) in batch.iter().zip(started) {
                let read = started.and_then(|(target, readings)| {
                    self.read_rank(local.rank, &target, readings, deadline, compares)
                });
                capture.merge(read.unwrap_or_else(|error| unread(local.rank, &error)));
            }
        }
        capture
    }

    fn read_rank(
        &mut self,
        rank: u32,
        target: &InspectedProcess,
        readings: Vec<Reading>,
        deadline: Instant,
        compares: bool,
    ) -> io::Result<Capture> {
        let python = self.inspector.python_stacks(target);
        let mut stack_of = |reading: &mut Reading| {
            let copy = reading.copy(target, deadline)?;
            io::Result::Ok(self.inspector.stack(target, &copy, python.of(reading.thread)))
        };
        let ranks = NumberSet::from_iter([rank]);
        let mut readings = readings.into_iter();
        let mut first = readings.next().ok_or(io::ErrorKind::NotFound)?;
        let stack = stack_of(&mut first)?;

        let mut capture = Capture::default();
        let mut circumstances =
            Circumstances { is_asleep: first.sleep.is_some(), has_working_thread: false };
        for mut reading in readings {
            let Ok(other) = stack_of(&mut reading) else { continue };
            circumstances.has_working_thread |= other.own_frame.is_some();
            let place = place_of(other, &reading, target);
            add_group(
                &mut capture.other_threads,
                Group { ranks: ranks.clone(), place, steady_s: 0.0 },
            );
        }

        let snapshot = compares.then(|| {
            Snapshot::new(first.thread, &stack, &circumstances, self.snapshots.remove(&rank))
        });
        let mut group = Group { ranks, place: place_of(stack, &first, target), steady_s: 0.0 };
        if let Some(snapshot) = snapshot {
            group.place.activity = snapshot.activity;
            group.steady_s = snapshot.steady_for().as_secs_f64();
            self.snapshots.insert(rank, snapshot);
        }
        capture.groups.push(group);
        Ok(capture)
    }
}

fn start_readings(pid: Option<u32>) -> io::Result<(InspectedProcess, Vec<Reading>)> {
    let target = working_process(pid.ok_or(io::ErrorKind::NotFound)?)?;
    let threads = Thread::all_of(target.pid).into_iter().take(MOST_THREADS);
    let readings = threads.map(|thread| Reading::start(thread, &target)).collect();
    Ok((target, readings))
}

fn place_of(stack: Stack, reading: &Reading, target: &InspectedProcess) -> Place {
    Place {
        frames: stack.frames,
        at: stack.own_frame,
        mpi_call: stack.mpi_call.map(|call| call.name),
        note: reading.sleep.as_ref().and_then(|sleep| sleep.file_call(target.pid, &target.memory)),
        activity: Activity::Unknown,
    }
}

/// Why a process cannot be read, for its user.
pub(crate) fn explain(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::PermissionDenied => {
            "a debugger is attached, or this system forbids tracing one's own processes (see kernel.yama.ptrace_scope)".into()
        }
        io::ErrorKind::TimedOut => "it did not pause".into(),
        _ => error.to_string(),
    }
}

fn unread(rank: u32, error: &io::Error) -> Capture {
    let ranks = NumberSet::from_iter([rank]);
    let has_exited = error.kind() == io::ErrorKind::NotFound
        || matches!(error.raw_os_error(), Some(libc::ESRCH | libc::ECHILD));
    if has_exited {
        return Capture::without_stacks(ranks, Activity::Absent, None);
    }
    Capture::without_stacks(ranks, Activity::Unreadable, Some(explain(error)))
}
