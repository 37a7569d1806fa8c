//! Writes a rank's trace. A traced call takes four steps: enter, suspend, resume and finish.

pub mod comms;
mod laps;
mod output;
pub mod requests;

use std::fs::File;
use std::io::Write;
use std::mem::{ManuallyDrop, take};
use std::ops::{Deref, DerefMut};
use std::os::fd::FromRawFd;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{ffi, io};

use comms::Comms;
use laps::{Lap, Stopwatch};
use output::Output;
use requests::Requests;

use crate::counters::{Counters, FileCall};
use crate::event::{FileOp, Header, Op};
use crate::mpi::abi::Abi;
use crate::process::Thread;
use crate::sys;

static TRACER: Mutex<Option<Tracer>> = Mutex::new(None);
static IS_ON: AtomicBool = AtomicBool::new(false);

/// A call's name, and its number in the trace once it has one.
pub struct CallName {
    pub text: &'static str,
    number: AtomicU32,
}

impl CallName {
    pub const fn new(text: &'static str) -> Self {
        Self { text, number: AtomicU32::new(0) }
    }
}

/// The state of the trace.
pub struct Tracer {
    pub abi: Abi,
    pub comms: Comms,
    pub requests: Requests,
    /// What the present call does.
    pub ops: Vec<Op>,
    /// What the call would have been waiting for, should the rank die in it.
    pub awaited: Vec<Op>,
    output: Output,
    /// Events on their way to the output.
    encoded: Vec<u8>,
    stopwatch: Stopwatch,
    /// How many calls have a number.
    named_calls: u32,
    /// The program's own time since the last event.
    before: Lap,
    /// Calls that did nothing since the last event.
    idle: Vec<IdleCalls>,
    /// Whether the thread that started MPI is in a call. The rank's time is that thread's.
    is_main_in_call: bool,
}

/// Calls of one function that did nothing, such as tests that failed.
struct IdleCalls {
    call: u32,
    count: u64,
    nanos: u64,
}

/// The tracer, held by a wrapper.
pub struct Held {
    guard: MutexGuard<'static, Option<Tracer>>,
    caller: Caller,
}

/// Which thread makes a call.
#[derive(Clone, Copy)]
enum Caller {
    Main,
    /// Another thread, which entered the call when the main one had used so much processor time.
    Helper {
        main_worked: u64,
    },
}

/// A call during which the tracer is free for other threads.
pub struct Suspended {
    ops: Vec<Op>,
    caller: Caller,
}

/// Whether a trace is being written.
#[inline]
pub fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

/// Writes no more, as in a forked child.
pub fn stop() {
    IS_ON.store(false, Relaxed);
}

/// Begins a call, unless nothing is being traced.
#[inline]
pub fn enter() -> Option<Held> {
    if is_on() { enter_at(None) } else { None }
}

/// Begins a call that was entered at some time, or else now.
#[inline(never)]
fn enter_at(entered: Option<u64>) -> Option<Held> {
    let mut held = hold(Caller::Main)?;
    let is_main = Thread::current().is_main.get();
    if is_main || !held.is_main_in_call {
        let lap = held.stopwatch.lap(entered);
        held.before += lap;
    }
    if is_main {
        held.is_main_in_call = true;
    } else {
        held.caller = Caller::Helper { main_worked: held.stopwatch.main_thread_time() };
    }
    Some(held)
}

fn hold(caller: Caller) -> Option<Held> {
    let guard = TRACER.lock().unwrap_or_else(PoisonError::into_inner);
    guard.is_some().then(|| Held { guard, caller })
}

impl Deref for Held {
    type Target = Tracer;

    fn deref(&self) -> &Tracer {
        self.guard.as_ref().expect("only a tracer that exists is held")
    }
}

impl DerefMut for Held {
    fn deref_mut(&mut self) -> &mut Tracer {
        self.guard.as_mut().expect("only a tracer that exists is held")
    }
}

impl Held {
    /// Lets go for the real call, leaving a draft of it in case it never returns.
    #[inline(never)]
    pub fn suspend(mut self, name: &CallName) -> Suspended {
        let tracer = &mut *self;
        if !(tracer.ops.is_empty() && tracer.awaited.is_empty()) {
            let call = tracer.number(name);
            tracer.commit_idle();
            let mut timing = [call.into(), tracer.before.used, tracer.before.lost, 0];
            for op in tracer.ops.iter().chain(&tracer.awaited) {
                op.encode(take(&mut timing), &mut tracer.encoded);
            }
            tracer.awaited.clear();
            tracer.write(Output::draft);
        }
        Suspended { ops: take(&mut tracer.ops), caller: self.caller }
    }

    /// Ends the call and writes it.
    #[inline(never)]
    pub fn finish(mut self, name: &CallName) {
        let caller = self.caller;
        sys::keeping_errno(|| {
            let nanos = self.time_in_call(caller);
            self.write_call(name, nanos);
        });
    }
}

impl Suspended {
    /// Takes the tracer back after the real call.
    #[inline(never)]
    pub fn resume(self) -> Option<Held> {
        let mut held = hold(self.caller)?;
        held.ops = self.ops;
        Some(held)
    }
}

impl Tracer {
    /// How much of the rank's time belongs to the call that is ending.
    fn time_in_call(&mut self, caller: Caller) -> u64 {
        match caller {
            Caller::Main => {
                self.is_main_in_call = false;
                self.stopwatch.lap(None).total()
            }
            Caller::Helper { .. } if self.is_main_in_call => 0,
            Caller::Helper { main_worked } => {
                let lap = self.stopwatch.lap(None);
                let worked = self.stopwatch.main_thread_time().saturating_sub(main_worked);
                self.before.used += worked.min(lap.total());
                lap.total().saturating_sub(worked)
            }
        }
    }

    fn write_call(&mut self, name: &CallName, nanos: u64) {
        let call = self.number(name);
        if self.ops.is_empty() {
            return self.count_idle(call, nanos);
        }
        self.commit_idle();
        let before = take(&mut self.before);
        let mut timing = [call.into(), before.used, before.lost, nanos];
        for op in self.ops.drain(..) {
            op.encode(take(&mut timing), &mut self.encoded);
        }
        self.write(Output::commit);
        if !self.is_main_in_call {
            self.before.lost = self.stopwatch.lap(None).total();
        }
    }

    /// A loop of failed tests would fill the trace, so they are only counted.
    fn count_idle(&mut self, call: u32, nanos: u64) {
        match self.idle.iter_mut().find(|idle| idle.call == call) {
            Some(idle) => {
                idle.count += 1;
                idle.nanos += nanos;
            }
            None => self.idle.push(IdleCalls { call, count: 1, nanos }),
        }
    }

    fn write(&mut self, how: fn(&mut Output, &[u8]) -> io::Result<()>) {
        if is_on()
            && let Err(cause) = how(&mut self.output, &self.encoded)
        {
            stop();
            warn(format_args!("the trace stops here: {cause}"));
        }
        self.encoded.clear();
    }

    /// Writes a definition ahead of the call that needs it.
    pub fn define(&mut self, definition: &Op) {
        definition.encode([0; 4], &mut self.encoded);
        self.write(Output::commit);
    }

    fn number(&mut self, name: &CallName) -> u32 {
        if name.number.load(Relaxed) == 0 {
            self.named_calls += 1;
            name.number.store(self.named_calls, Relaxed);
            self.define(&Op::Name(name.text.to_owned()));
        }
        name.number.load(Relaxed)
    }

    fn commit_idle(&mut self) {
        if self.idle.is_empty() {
            return;
        }
        for IdleCalls { call, count, nanos } in self.idle.drain(..) {
            let before = take(&mut self.before);
            let timing = [call.into(), before.used, before.lost, nanos];
            Op::Idle { calls: count }.encode(timing, &mut self.encoded);
        }
        self.write(Output::commit);
    }
}

/// Tells the user, on the rank's standard error. Unlike `eprintln!`, it cannot panic.
fn warn(text: std::fmt::Arguments<'_>) {
    // SAFETY: the descriptor is only borrowed, since the file is never dropped.
    let mut stderr = ManuallyDrop::new(unsafe { File::from_raw_fd(2) });
    let _ = stderr.write_all(format!("regatta: warning: {text}\n").as_bytes());
}

/// Starts the trace of a rank that has just started MPI, or says why there will be none.
pub fn begin(counters: &'static Counters, abi: Abi, header: Header) {
    let Header { rank, ranks, .. } = header;
    let folder = counters.texts.bytes(counters.settings.trace_folder.get()).collect();
    let path = PathBuf::from(ffi::OsString::from_vec(folder)).join(format!("rank-{rank}.trace"));
    let output = match Output::create(&path) {
        Ok(output) => output,
        Err(cause) => {
            return warn(format_args!("this program is not traced: {}: {cause}", path.display()));
        }
    };
    let mut tracer = Tracer {
        abi,
        comms: Comms::new(abi.world, rank, ranks),
        requests: Requests::default(),
        ops: Vec::new(),
        awaited: Vec::new(),
        output,
        encoded: Vec::new(),
        named_calls: 0,
        before: Lap::default(),
        idle: Vec::new(),
        stopwatch: Stopwatch::start(&counters.settings),
        is_main_in_call: false,
    };
    header.encode(&mut tracer.encoded);
    let mut slot = TRACER.lock().unwrap_or_else(PoisonError::into_inner);
    IS_ON.store(true, Relaxed);
    slot.insert(tracer).write(Output::commit);
}

/// Ends the trace with the call that ends MPI.
pub fn end(name: &CallName) {
    if let Some(mut held) = enter() {
        held.ops.push(Op::End);
        held.finish(name);
        stop();
        *TRACER.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }
}

/// Adds a finished file call, which began at `started`.
#[inline(never)]
pub fn file_call(kind: FileCall, bytes: u64, started: u64) {
    static NAMES: [CallName; 5] = [
        CallName::new("read"),
        CallName::new("write"),
        CallName::new("open"),
        CallName::new("stat"),
        CallName::new("fsync"),
    ];
    let (name, op) = match kind {
        FileCall::Read => (&NAMES[0], FileOp::Read),
        FileCall::Write => (&NAMES[1], FileOp::Write),
        FileCall::Open => (&NAMES[2], FileOp::Open),
        FileCall::Stat | FileCall::Mkdir | FileCall::Unlink => (&NAMES[3], FileOp::Stat),
        FileCall::Sync => (&NAMES[4], FileOp::Sync),
    };
    add_file_op(name, Op::File { op, bytes }, started);
}

/// Adds a finished `close` of a file, which began at `started`.
pub fn close_call(started: u64) {
    static NAME: CallName = CallName::new("close");
    add_file_op(&NAME, Op::File { op: FileOp::Close, bytes: 0 }, started);
}

/// Only the program's own calls count, and those of other threads may be the library's.
#[inline(never)]
fn add_file_op(name: &CallName, op: Op, started: u64) {
    let thread = Thread::current();
    if !thread.is_main.get() || thread.is_in_mpi() {
        return;
    }
    // This keeps a signal handler's calls, and the tracer's own, from coming back here.
    thread.enter_mpi();
    if let Some(mut held) = sys::keeping_errno(|| enter_at(Some(started))) {
        held.ops.push(op);
        held.finish(name);
    }
    thread.leave_mpi();
}
