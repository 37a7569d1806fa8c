//! The recorder's state, and the steps of a recorded call: enter, suspend, resume, finish.

use std::cell::Cell;
use std::mem::take;
use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::abi::{Abi, Word};
use crate::clock::{self, Clock};
use crate::comms::Comms;
use crate::event::{Header, Op};
use crate::output::Output;
use crate::requests::Requests;
use crate::wrap::Name;

unsafe extern "C" {
    fn pthread_atfork(prepare: usize, parent: usize, child: extern "C" fn()) -> i32;
    pub safe fn __errno_location() -> *mut i32;
}

static RECORDER: Mutex<Option<Recorder>> = Mutex::new(None);
static RECORDING: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// Whether the thread is in a wrapper, so that further calls are the library's own.
    static INSIDE: Cell<bool> = const { Cell::new(false) };
    /// Whether the thread started MPI. The file calls of other threads may be the library's.
    pub static MAIN: Cell<bool> = const { Cell::new(false) };
}

pub struct Recorder {
    pub abi: Abi,
    pub comms: Comms,
    pub requests: Requests,
    /// What the present call does.
    pub ops: Vec<Op>,
    /// What the call would have been waiting for, should the rank die in it.
    pub awaited: Vec<Op>,
    output: Output,
    encoded: Vec<u8>,
    clock: Clock,
    names: u32,
    /// Compute and lost time since the last event.
    before: (u64, u64),
    /// Calls that did nothing since the last event: name, count and time.
    idle: Vec<(u32, u64, u64)>,
}

/// The recorder, held by a wrapper.
pub struct Held(MutexGuard<'static, Option<Recorder>>);

/// A call during which the recorder is free for other threads.
pub struct Suspended(Vec<Op>);

/// Begins a call, unless nothing is being recorded or the call is the library's own.
pub fn enter() -> Option<Held> {
    if !RECORDING.load(Relaxed) || INSIDE.replace(true) {
        return None;
    }
    let entered = clock::now();
    let mut held = hold()?;
    let (used, lost) = held.clock.lap(entered);
    held.before = (held.before.0 + used, held.before.1 + lost);
    Some(held)
}

fn hold() -> Option<Held> {
    let guard = RECORDER.lock().unwrap_or_else(PoisonError::into_inner);
    guard.is_some().then(|| Held(guard))
}

impl Deref for Held {
    type Target = Recorder;

    fn deref(&self) -> &Recorder {
        self.0.as_ref().expect("only a recorder that exists is held")
    }
}

impl DerefMut for Held {
    fn deref_mut(&mut self) -> &mut Recorder {
        self.0.as_mut().expect("only a recorder that exists is held")
    }
}

impl Held {
    /// Lets go for the real call, leaving a draft of it in case it never returns.
    #[inline(never)]
    pub fn suspend(mut self, name: &Name) -> Suspended {
        let r = &mut *self;
        if !(r.ops.is_empty() && r.awaited.is_empty()) {
            let call = r.number(name);
            r.commit_idle();
            let mut timing = [call.into(), r.before.0, r.before.1, 0];
            r.ops
                .iter()
                .chain(&r.awaited)
                .for_each(|op| op.encode(take(&mut timing), &mut r.encoded));
            r.awaited.clear();
            r.write(Output::draft);
        }
        Suspended(take(&mut r.ops))
    }

    /// Ends the call and writes it.
    #[inline(never)]
    pub fn finish(mut self, name: &Name) {
        // SAFETY: the location is this thread's errno, which the program may be about to read.
        let errno = unsafe { *__errno_location() };
        let r = &mut *self;
        let (used, lost) = r.clock.lap(clock::now());
        let call = r.number(name);
        if r.ops.is_empty() {
            // A loop of failed tests would fill the trace, so they are only counted.
            match r.idle.iter_mut().find(|idle| idle.0 == call) {
                Some(idle) => *idle = (call, idle.1 + 1, idle.2 + used + lost),
                None => r.idle.push((call, 1, used + lost)),
            }
        } else {
            r.commit_idle();
            let before = take(&mut r.before);
            let mut timing = [call.into(), before.0, before.1, used + lost];
            r.ops.drain(..).for_each(|op| op.encode(take(&mut timing), &mut r.encoded));
            r.write(Output::commit);
            let (used, lost) = r.clock.lap(clock::now());
            r.before.1 = used + lost;
        }
        drop(self);
        INSIDE.set(false);
        // SAFETY: as above.
        unsafe { *__errno_location() = errno };
    }
}

impl Suspended {
    /// Takes the recorder back after the real call.
    #[inline(never)]
    pub fn resume(self) -> Option<Held> {
        let mut held = hold()?;
        held.ops = self.0;
        Some(held)
    }
}

impl Recorder {
    fn write(&mut self, how: fn(&mut Output, &[u8]) -> std::io::Result<()>) {
        if RECORDING.load(Relaxed)
            && let Err(cause) = how(&mut self.output, &self.encoded)
        {
            eprintln!("regatta: warning: the trace stops here: {cause}");
            RECORDING.store(false, Relaxed);
        }
        self.encoded.clear();
    }

    /// Writes a definition ahead of the call that needs it.
    pub fn define(&mut self, definition: &Op) {
        definition.encode([0; 4], &mut self.encoded);
        self.write(Output::commit);
    }

    fn number(&mut self, name: &Name) -> u32 {
        if name.number.load(Relaxed) == 0 {
            self.names += 1;
            name.number.store(self.names, Relaxed);
            self.define(&Op::Name(name.text.to_owned()));
        }
        name.number.load(Relaxed)
    }

    fn commit_idle(&mut self) {
        if !self.idle.is_empty() {
            for (call, calls, time) in self.idle.drain(..) {
                let (compute, lost) = take(&mut self.before);
                Op::Idle { calls }.encode([call.into(), compute, lost, time], &mut self.encoded);
            }
            self.write(Output::commit);
        }
    }
}

/// Runs the library's own start-up, then begins to record if that worked.
pub unsafe fn initialise(real: impl FnOnce() -> i32) -> i32 {
    let nested = INSIDE.replace(true);
    let code = real();
    let wanted = std::env::var_os("REGATTA_TRACE_DIR").filter(|_| !nested && code == 0);
    if let Some(folder) = wanted.filter(|_| !RECORDING.load(Relaxed))
        && let Err(cause) = begin(folder.into())
    {
        eprintln!("regatta: warning: this program is not traced: {cause}");
    }
    INSIDE.set(nested);
    code
}

unsafe fn begin(folder: PathBuf) -> Result<(), String> {
    extern "C" fn in_child() {
        RECORDING.store(false, Relaxed);
    }
    let abi = Abi::detect().ok_or("its MPI is neither Open MPI nor one of the MPICH family")?;
    let (mut rank, mut ranks, mut parent) = (0u32, 0u32, 0 as Word);
    pmpi!(Comm_rank(abi.world, &raw mut rank));
    pmpi!(Comm_size(abi.world, &raw mut ranks));
    pmpi!(Comm_get_parent(&raw mut parent));
    if abi.key(parent) != abi.null_comm {
        return Err("it was spawned by another".into());
    }
    let path = folder.join(format!("rank-{rank}.trace"));
    let output = Output::create(&path).map_err(|cause| format!("{}: {cause}", path.display()))?;
    let mut encoded = Vec::new();
    Header { rank, ranks, library: abi.library }.encode(&mut encoded);
    pthread_atfork(0, 0, in_child);
    let mut recorder = Recorder {
        abi,
        comms: Comms::new(abi.world, rank, ranks),
        requests: Requests::default(),
        ops: Vec::new(),
        awaited: Vec::new(),
        output,
        encoded,
        names: 0,
        before: (0, 0),
        idle: Vec::new(),
        clock: Clock::start(std::env::var_os("REGATTA_TRACE_CROWDED").is_some()),
    };
    RECORDING.store(true, Relaxed);
    recorder.write(Output::commit);
    *RECORDER.lock().unwrap_or_else(PoisonError::into_inner) = Some(recorder);
    MAIN.set(true);
    Ok(())
}

/// Ends the trace. This comes before the library's own shutdown, which may not return.
pub fn finalise(name: &Name) {
    if let Some(mut held) = enter() {
        held.ops.push(Op::End);
        held.finish(name);
        RECORDING.store(false, Relaxed);
        *RECORDER.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }
}

macro_rules! life_cycle {
    ($($prefix:literal)*) => {$(
        const _: () = {
            #[unsafe(export_name = concat!($prefix, "Init"))]
            unsafe extern "C" fn init(argc: Word, argv: Word) -> i32 {
                initialise(|| next!(concat!($prefix, "Init"), (argc => Word, argv => Word) -> i32))
            }

            #[unsafe(export_name = concat!($prefix, "Init_thread"))]
            unsafe extern "C" fn init_thread(argc: Word, argv: Word, level: i32, given: Word) -> i32 {
                initialise(|| next!(concat!($prefix, "Init_thread"),
                    (argc => Word, argv => Word, level => i32, given => Word) -> i32))
            }

            #[unsafe(export_name = concat!($prefix, "Finalize"))]
            unsafe extern "C" fn finalize() -> i32 {
                static NAME: Name = Name::new("MPI_Finalize");
                finalise(&NAME);
                next!(concat!($prefix, "Finalize"), () -> i32)
            }
        };
    )*};
}

life_cycle!("MPI_" "PMPI_");

mpi! { r;
    Pcontrol(level: i32) { r.ops.push(Op::Region(level.max(0) as u32)); } {}
}
