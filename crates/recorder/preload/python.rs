//! Adds Python's own frames to a sample, in the text that Python's fault handler writes.

use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use crate::counters::Sample;
use crate::symbols::SymbolTable;
use crate::{objects, sys};

/// The address of a Python object, or 0.
type Object = usize;

/// How an interpreter tells its stack.
enum Python {
    /// Up to 3.12, by the functions of its fault handler, which need no lock.
    AtOnce(FaultHandler),
    /// Later versions hide those. They are asked to call back when they next run Python code, which
    /// is as soon as the sampled call has returned. Only the main thread does that.
    ByCallback(FrameApi),
}

/// Declares a struct of the interpreter's functions, with a constructor that finds them.
macro_rules! functions {
    ($name:ident { $($field:ident = $symbol:literal: fn($($arg:ty),*) $(-> $returns:ty)?,)* }) => {
        struct $name {
            $($field: unsafe extern "C" fn($($arg),*) $(-> $returns)?,)*
        }

        impl $name {
            fn find(symbols: &SymbolTable) -> Option<Self> {
                // SAFETY: every Python 3 that exports these gives them these signatures.
                unsafe {
                    Some(Self {$($field: std::mem::transmute::<usize, unsafe extern "C" fn($($arg),*) $(-> $returns)?>(
                        symbols.address_of($symbol.as_bytes())?,
                    ),)*})
                }
            }
        }
    };
}

functions!(FaultHandler {
    thread_state = "PyGILState_GetThisThreadState": fn() -> usize,
    dump_stack = "_Py_DumpTraceback": fn(i32, usize),
});

functions!(FrameApi {
    is_running = "Py_IsInitialized": fn() -> i32,
    call_soon = "Py_AddPendingCall": fn(unsafe extern "C" fn(&'static Sample) -> i32, &'static Sample) -> i32,
    current_frame = "PyEval_GetFrame": fn() -> Object,
    caller = "PyFrame_GetBack": fn(Object) -> Object,
    code = "PyFrame_GetCode": fn(Object) -> Object,
    line = "PyFrame_GetLineNumber": fn(Object) -> i32,
    attribute = "PyObject_GetAttrString": fn(Object, *const c_char) -> Object,
    text = "PyUnicode_AsUTF8": fn(Object) -> *const c_char,
    clear_error = "PyErr_Clear": fn(),
    hold = "Py_IncRef": fn(Object),
    release = "Py_DecRef": fn(Object),
});

static PYTHON: OnceLock<Python> = OnceLock::new();

/// The descriptor that Python is told to dump to. The wrapper of `write` knows it.
pub const DUMP_FD: i32 = -0x5247;

thread_local! {
    /// The room that is left for the dump that this thread is making.
    static DUMP_ROOM: Cell<&'static [AtomicU8]> = const { Cell::new(&[]) };
}

/// Looks among the objects that the program started with, since those are never unloaded.
pub fn look_for_interpreter() {
    let interpreter = objects::find(|object| object.address_of(b"Py_IsInitialized").is_some());
    let Some(symbols) = interpreter.and_then(|object| object.symbols()) else { return };
    let at_once = FaultHandler::find(&symbols).map(Python::AtOnce);
    if let Some(python) = at_once.or_else(|| FrameApi::find(&symbols).map(Python::ByCallback)) {
        let _ = PYTHON.set(python);
    }
}

/// Whether the program is a Python interpreter.
pub fn is_present() -> bool {
    PYTHON.get().is_some()
}

/// Fills in Python's frames, now or very soon.
pub fn note_frames(sample: &'static Sample) {
    sample.python[0].store(0, Relaxed);
    // SAFETY: these calls need no lock, and a thread's frames cannot change while it is here.
    unsafe {
        match PYTHON.get() {
            Some(Python::AtOnce(handler)) => {
                if let state @ 1.. = (handler.thread_state)() {
                    dump_into(sample, || (handler.dump_stack)(DUMP_FD, state));
                }
            }
            Some(Python::ByCallback(api)) if sys::is_first_thread() && (api.is_running)() != 0 => {
                (api.call_soon)(on_callback, sample);
            }
            _ => {}
        }
    }
}

fn dump_into(sample: &'static Sample, dump: impl FnOnce()) {
    DUMP_ROOM.set(&sample.python);
    dump();
    if let Some(end) = DUMP_ROOM.take().first() {
        end.store(0, Relaxed);
    }
}

/// Takes a piece of the dump that this thread is making.
#[cold]
pub fn add_to_dump(text: &[u8]) {
    let room = DUMP_ROOM.get();
    for (cell, &byte) in room.iter().zip(text) {
        cell.store(byte, Relaxed);
    }
    DUMP_ROOM.set(room.get(text.len()..).unwrap_or_default());
}

/// Python calls this with its lock held.
unsafe extern "C" fn on_callback(sample: &'static Sample) -> i32 {
    if let Some(Python::ByCallback(api)) = PYTHON.get() {
        dump_into(sample, || api.dump_stack());
    }
    0
}

impl FrameApi {
    unsafe fn dump_stack(&self) {
        let mut frame = (self.current_frame)();
        (self.hold)(frame);
        while frame != 0 && !DUMP_ROOM.get().is_empty() {
            let code = (self.code)(frame);
            add_to_dump(b"  File \"");
            self.dump_attribute(code, c"co_filename");
            add_to_dump(format!("\", line {} in ", (self.line)(frame)).as_bytes());
            self.dump_attribute(code, c"co_name");
            add_to_dump(b"\n");
            let caller = (self.caller)(frame);
            (self.release)(code);
            (self.release)(frame);
            frame = caller;
        }
        (self.release)(frame);
    }

    unsafe fn dump_attribute(&self, code: Object, name: &CStr) {
        let value = (self.attribute)(code, name.as_ptr());
        let text = if value == 0 { None } else { (self.text)(value).as_ref() };
        match text {
            Some(text) => add_to_dump(CStr::from_ptr(text).to_bytes()),
            None => (self.clear_error)(),
        }
        (self.release)(value);
    }
}
