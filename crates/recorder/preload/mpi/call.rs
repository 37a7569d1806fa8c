//! Counts one MPI call, and queues its span.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::abi::{Word, bytes};
use super::function::Function;
use crate::counters::{Counters, Habit, MpiTally, Span, TextId};
use crate::process::{self, Thread};
use crate::samples::{self, passes_mark};

const SMALL_MESSAGE_BYTES: u64 = 256;
const SMALL_ACCESS_BYTES: u64 = 4096;
/// Small messages, small accesses and nanoseconds before the first sample. No finding comes of less.
const FIRST_SAMPLED_MESSAGE: u64 = 8192;
const FIRST_SAMPLED_ACCESS: u64 = 512;
const FIRST_SAMPLED_NANOS: u64 = 1 << 27;

/// Whether MPI has been started and not yet ended. At other times calls pass straight through.
pub static IS_RUNNING: AtomicBool = AtomicBool::new(false);

/// The name of each open MPI file, by its handle.
static FILE_NAMES: Mutex<BTreeMap<Word, TextId>> = Mutex::new(BTreeMap::new());

fn file_names() -> MutexGuard<'static, BTreeMap<Word, TextId>> {
    FILE_NAMES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An amount of data. Its datatype is only asked about once the library has accepted it.
#[derive(Clone, Copy)]
pub enum Size {
    Elements { count: i64, datatype: Word },
    Bytes(u64),
}

impl Size {
    #[inline]
    unsafe fn bytes(self) -> u64 {
        match self {
            Self::Elements { count, datatype } => bytes(count, datatype),
            Self::Bytes(bytes) => bytes,
        }
    }
}

/// So many elements of a datatype.
#[inline]
pub fn elements(count: impl Into<i64>, datatype: Word) -> Size {
    Size::Elements { count: count.into(), datatype }
}

/// What a call moves, as far as counting goes.
#[derive(Clone, Copy)]
pub enum Payload {
    Nothing,
    /// A point-to-point or one-sided message.
    Message(Size),
    /// The room for a message that is received.
    Room(Size),
    /// One rank's block in a collective.
    Block(Size),
    /// A read or write of a file.
    Access {
        file: Word,
        size: Size,
        is_collective: bool,
    },
    /// The opening of a file, whose handle will be put at `file`.
    Opening {
        name: *const c_char,
        file: *const Word,
    },
    /// Any other call on a file.
    OnFile(Word),
}

/// A call that the program is making.
pub struct Call {
    function: &'static Function,
    counters: &'static Counters,
    thread: &'static Thread,
    pub started: u64,
}

impl Call {
    /// Begins a call, unless MPI is not running or the call is the library's own.
    #[inline(always)]
    pub fn enter(function: &'static Function) -> Option<Self> {
        if !IS_RUNNING.load(Relaxed) {
            return None;
        }
        Self::enter_at_any_time(function)
    }

    /// Begins a call, unless it is the library's own.
    #[inline(always)]
    pub fn enter_at_any_time(function: &'static Function) -> Option<Self> {
        let counters = process::counters()?;
        let thread = Thread::current();
        if thread.is_in_mpi() {
            return None;
        }
        thread.enter_mpi();
        let started = counters.settings.clock.now();
        if thread.is_main.get() {
            counters.mpi.entered.set(function.slot(counters).map_or(0, |slot| slot.key()));
            counters.mpi.entered_at.set(started);
        }
        Some(Self { function, counters, thread, started })
    }

    /// Adds the call to a tally, and returns how many calls the tally had.
    #[inline(always)]
    fn add_to(&self, tally: &MpiTally, bytes: u64, nanos: u64) -> u64 {
        if self.thread.is_main.get() {
            tally.main.bytes.add_alone(bytes);
            tally.main.nanos.add_alone(nanos);
            tally.main.calls.add_alone(1)
        } else {
            tally.others.bytes.add(bytes);
            tally.others.nanos.add(nanos);
            tally.others.calls.add(1)
        }
    }

    /// Ends a call that starts MPI, whose time belongs to the start-up.
    pub unsafe fn leave_start(self) {
        self.queue_span(Payload::Nothing, self.counters.settings.clock.now());
        self.counters.mpi.entered_at.set(0);
        self.thread.leave_mpi();
    }

    /// Ends the call and counts it.
    #[inline(never)]
    pub unsafe fn leave(self, payload: Payload, has_worked: bool) {
        let Self { counters, thread, .. } = self;
        let ended = counters.settings.clock.now();
        let nanos = ended.saturating_sub(self.started);
        let slot = self.function.slot(counters);
        let name = slot.map_or(0, |slot| slot.key());
        let bytes = if has_worked { self.count_payload(payload, name, nanos) } else { 0 };
        if let Some(slot) = slot {
            self.add_to(&slot.value, bytes, nanos);
        }
        if thread.is_main.get() {
            counters.mpi.entered_at.set(0);
        }
        if matches!(payload, Payload::Access { .. } | Payload::Opening { .. } | Payload::OnFile(_))
        {
            counters.io_nanos.add(nanos);
        } else if thread.is_main.get()
            && passes_mark(counters.mpi.main_nanos.add_alone(nanos), nanos, FIRST_SAMPLED_NANOS)
        {
            samples::take(counters, Habit::MpiTime, name);
        }
        if counters.settings.wants_spans.get() != 0 {
            self.queue_span(if has_worked { payload } else { Payload::Nothing }, ended);
        }
        thread.leave_mpi();
    }

    /// Counts what the call moved, and returns its bytes.
    #[inline(always)]
    unsafe fn count_payload(&self, payload: Payload, name: TextId, nanos: u64) -> u64 {
        let mpi = &self.counters.mpi;
        match payload {
            Payload::Message(size) => {
                let bytes = size.bytes();
                if bytes > SMALL_MESSAGE_BYTES {
                    self.add_to(&mpi.large_messages, bytes, nanos);
                } else if passes_mark(
                    self.add_to(&mpi.small_messages, bytes, nanos),
                    1,
                    FIRST_SAMPLED_MESSAGE,
                ) {
                    samples::take(self.counters, Habit::SmallMessages, name);
                }
                bytes
            }
            Payload::Block(size) => size.bytes(),
            Payload::Access { file, size, is_collective } => {
                self.count_access(file, size.bytes(), is_collective, nanos)
            }
            Payload::Opening { name, file } => {
                self.note_file(CStr::from_ptr(name), *file);
                0
            }
            Payload::Nothing | Payload::Room(_) | Payload::OnFile(_) => 0,
        }
    }

    #[inline(never)]
    fn count_access(&self, file: Word, bytes: u64, is_collective: bool, nanos: u64) -> u64 {
        let mpi = &self.counters.mpi;
        let small =
            if is_collective { &mpi.small_collective_io } else { &mpi.small_independent_io };
        // A rank with nothing to move takes part in a collective access all the same.
        if (1..=SMALL_ACCESS_BYTES).contains(&bytes)
            && passes_mark(self.add_to(small, bytes, nanos), 1, FIRST_SAMPLED_ACCESS)
        {
            let name = file_names().get(&file).copied();
            samples::take(self.counters, Habit::SmallMpiIo, name.unwrap_or(0));
        }
        bytes
    }

    /// A library uses the handles of closed files again, so old entries need no removing.
    #[inline(never)]
    fn note_file(&self, name: &CStr, file: Word) {
        let slot = self.counters.mpi_files.entry(&self.counters.texts, &[name.to_bytes()], |_| {});
        file_names().insert(file, slot.map_or(0, |slot| slot.key()));
    }

    #[inline(never)]
    unsafe fn queue_span(&self, payload: Payload, ended: u64) {
        let name = self.function.name.text;
        let is_polling = ["MPI_Test", "MPI_Iprobe", "MPI_Improbe", "MPI_Win_test"]
            .iter()
            .any(|start| name.starts_with(start));
        if is_polling || self.counters.settings.wants_spans.get() == 0 {
            return;
        }
        let (size, file) = match payload {
            Payload::Nothing => (None, None),
            Payload::Message(size) | Payload::Room(size) | Payload::Block(size) => {
                (Some(size), None)
            }
            Payload::Access { file, size, .. } => (Some(size), Some(file)),
            Payload::Opening { file, .. } => (None, Some(*file)),
            Payload::OnFile(file) => (None, Some(file)),
        };
        self.counters.spans.push(Span {
            function: self.function.slot(self.counters).map_or(0, |slot| slot.key()),
            file: file.and_then(|file| file_names().get(&file).copied()).unwrap_or(0),
            started: self.started,
            ended,
            bytes: size.map(|size| size.bytes()),
        });
    }
}
