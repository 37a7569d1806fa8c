//! The calls that start and end MPI, by `MPI_Init` or in sessions.

use std::ffi::c_char;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::abi::{Abi, Handles, Word};
use super::call::{Call, IS_RUNNING, Payload};
use super::function::Function;
use super::openings::{Opening, openings, place_in_job};
use crate::counters::Counters;
use crate::event::{Header, Op};
use crate::process::{self, Thread, stack_position};
use crate::trace;

/// Makes a call that starts MPI. `opening` says how it did, once it has.
pub unsafe fn start(
    function: &'static Function,
    real: impl FnOnce() -> i32,
    opening: impl FnOnce(&Abi) -> Opening,
) -> i32 {
    let (Some(counters), Some(abi)) = (process::counters(), Abi::of_library()) else {
        return real();
    };
    let thread = Thread::current();
    if openings().is_empty() && !thread.is_in_mpi() {
        thread.is_main.set(true);
    }
    let Some(call) = Call::enter_at_any_time(function) else { return real() };
    let code = real();
    if code == 0 {
        let opening = opening(&abi);
        openings().push(opening);
        if opening == Opening::World {
            watch_for_shutdown(&abi);
        }
        if !IS_RUNNING.load(Relaxed) {
            begin(counters, abi);
        }
    }
    call.leave_start();
    code
}

unsafe fn begin(counters: &'static Counters, abi: Abi) {
    let version = library_version();
    if counters.mpi.started_at.get() == 0 {
        let first_line = version.split(|&byte| byte == b'\n').next().unwrap_or_default();
        counters.mpi.version.set(counters.texts.add(&[first_line]).unwrap_or(0));
        counters.mpi.io_nanos_at_start.set(counters.io_nanos.get());
    }
    if counters.settings.trace_folder.get() != 0
        && let Some((rank, ranks)) = place_in_job(&abi)
    {
        trace::begin(counters, abi, Header { rank, ranks, library: abi.maker(&version) });
    }
    counters.mpi.started_at.set_once(counters.settings.clock.now());
    IS_RUNNING.store(true, Relaxed);
}

unsafe fn library_version() -> Vec<u8> {
    // No library's `MPI_MAX_LIBRARY_VERSION_STRING` is larger.
    let mut text = vec![0_u8; 8192 + 1];
    let mut length = 0_i32;
    pmpi!(Get_library_version(text.as_mut_ptr(), &raw mut length));
    text.truncate(text.iter().position(|&byte| byte == 0).unwrap_or(0));
    text
}

/// Ends an opening, and with the last one the trace. This comes before the library's own shutdown,
/// which may not return.
pub fn close(function: &'static Function, opening: Opening) {
    let mut openings = openings();
    openings.retain(|open| *open != opening);
    let is_last = openings.is_empty();
    drop(openings);
    if is_last && IS_RUNNING.swap(false, Relaxed) {
        trace::end(&function.name);
    }
}

/// The `MPI_Finalize` that is going on: its function, its place on the stack, and when the program's
/// own callbacks had all returned.
static FINALIZE: AtomicUsize = AtomicUsize::new(0);
static FINALIZE_POSITION: AtomicUsize = AtomicUsize::new(0);
static SHUTDOWN_BEGAN: AtomicU64 = AtomicU64::new(0);

/// `MPI_Finalize` first deletes the attributes of `MPI_COMM_SELF`, newest first, and their callbacks
/// may communicate. So an attribute that is set before any other tells when the program is done.
unsafe fn watch_for_shutdown(abi: &Abi) {
    unsafe extern "C" fn copy(
        _: Word,
        _: i32,
        _: Word,
        _: Word,
        _: Word,
        is_copied: *mut i32,
    ) -> i32 {
        *is_copied = 0;
        0
    }
    unsafe extern "C" fn delete(_: Word, _: i32, _: Word, _: Word) -> i32 {
        if let Some(function) = (FINALIZE.swap(0, Relaxed) as *const Function).as_ref() {
            begin_shutdown(function);
        }
        0
    }
    let mut key = 0_i32;
    if pmpi!(Comm_create_keyval(copy as *const (), delete as *const (), &raw mut key, 0)) == 0 {
        pmpi!(Comm_set_attr(abi.own_comm, key, 0));
    }
}

fn begin_shutdown(function: &'static Function) {
    Thread::current().enter_mpi_at(FINALIZE_POSITION.load(Relaxed));
    SHUTDOWN_BEGAN.store(process::counters().map_or(0, |all| all.settings.clock.now()), Relaxed);
    close(function, Opening::World);
}

unsafe fn finalize(function: &'static Function, real: impl FnOnce() -> i32) -> i32 {
    let Some(mut call) = Call::enter(function) else { return real() };
    FINALIZE.store(std::ptr::from_ref(function) as usize, Relaxed);
    FINALIZE_POSITION.store(stack_position() - 1, Relaxed);
    // Until our own callback runs, calls come from those of the program.
    Thread::current().leave_mpi();
    let code = real();
    if FINALIZE.swap(0, Relaxed) != 0 {
        begin_shutdown(function);
    }
    call.started = SHUTDOWN_BEGAN.load(Relaxed);
    call.leave(Payload::Nothing, true);
    code
}

stand_in!(FUNCTION, real, "MPI_Init", (argc: Word, argv: *const c_char) -> i32, {
    start(&FUNCTION, || real(argc, argv), |_| Opening::World)
});

stand_in!(FUNCTION, real, "MPI_Init_thread", (argc: Word, argv: Word, level: i32, given: Word) -> i32, {
    start(&FUNCTION, || real(argc, argv, level, given), |_| Opening::World)
});

stand_in!(FUNCTION, real, "MPI_Session_init", (info: Word, handler: Word, session: Handles) -> i32, {
    start(&FUNCTION, || real(info, handler, session), |abi| Opening::Session(abi.handle(session)))
});

stand_in!(FUNCTION, real, "MPI_Finalize", () -> i32, { finalize(&FUNCTION, || real()) });

stand_in!(FUNCTION, real, "MPI_Session_finalize", (session: Handles) -> i32, {
    let Some(call) = Call::enter(&FUNCTION) else { return real(session) };
    if let Some(abi) = Abi::of_library().filter(|_| !session.is_null()) {
        close(&FUNCTION, Opening::Session(abi.handle(session)));
    }
    let code = real(session);
    call.leave(Payload::Nothing, true);
    code
});

mpi! { tracer;
    Pcontrol(level: i32) [] { tracer.ops.push(Op::Region(level.max(0) as u32)); } {}
}
