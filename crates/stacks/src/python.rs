//! Python's frames, which py-spy reads from the interpreter's memory.

use std::panic::{AssertUnwindSafe, catch_unwind};

use py_spy::config::LockingStrategy;
use py_spy::{Config, PythonSpy, StackTrace};

use crate::frame::Frame;
use crate::mappings::Mapping;
use crate::thread::Thread;

/// The interpreter's function that runs Python code.
pub(crate) const EVALUATOR: &str = "_PyEval_EvalFrameDefault";

/// Whether a file is CPython itself, whose own functions say nothing to a Python programmer.
pub(crate) fn is_interpreter(mapping: &Mapping) -> bool {
    let name = mapping.file_name();
    let version = name.strip_prefix("lib").unwrap_or(name).strip_prefix("python");
    version.is_some_and(|version| version.is_empty() || version.starts_with(char::is_numeric))
}

/// The Python frames of one thread, innermost first, in runs: each is what one native call of
/// [`EVALUATOR`] is running.
pub(crate) type Runs = Vec<Vec<Frame>>;

/// A process's interpreter.
pub(crate) struct Interpreter(PythonSpy);

/// The Python stacks of all threads of a process.
#[derive(Default)]
pub(crate) struct PythonStacks(Vec<StackTrace>);

/// py-spy reads memory that is changing, and a panic in it must not end a job's launcher.
fn guarded<T, E>(read: impl FnOnce() -> Result<T, E>) -> Option<T> {
    catch_unwind(AssertUnwindSafe(read)).ok()?.ok()
}

impl Interpreter {
    /// None if it has not started yet, or is of a version that py-spy does not know.
    pub(crate) fn find(pid: u32) -> Option<Self> {
        let config = Config { blocking: LockingStrategy::NonBlocking, ..Config::default() };
        guarded(|| PythonSpy::new(pid as i32, &config)).map(Self)
    }

    /// The process is not paused for this, so a reading can fail, and is then tried again.
    pub(crate) fn stacks(&mut self) -> PythonStacks {
        PythonStacks((0..3).find_map(|_| guarded(|| self.0.get_stack_traces())).unwrap_or_default())
    }
}

impl PythonStacks {
    pub(crate) fn of(&self, thread: Thread) -> Runs {
        let own = self.0.iter().find(|trace| trace.os_thread_id == Some(thread.tid.into()));
        // Before Python 3.11 threads do not know their ids, but the first one is listed last.
        let first =
            self.0.last().filter(|trace| trace.os_thread_id.is_none() && thread.tid == thread.pid);
        let Some(trace) = own.or(first) else { return Runs::new() };
        let runs = trace.frames.split_inclusive(|frame| frame.is_entry || frame.is_shim_entry);
        runs.map(|run| run.iter().map(frame_of).collect()).collect()
    }
}

fn frame_of(frame: &py_spy::Frame) -> Frame {
    Frame {
        function: frame.name.clone(),
        file: Some(frame.filename.clone()),
        line: u32::try_from(frame.line).ok().filter(|&line| line > 0),
    }
}
