//! Work that could hold up the engine, and so is done on other threads.

use std::io::{self, ErrorKind};
use std::process::{Command, ExitStatus};

use regatta_node::command;
use std::sync::mpsc::sync_channel;
use std::thread;

use regatta_node::trees::{self, Search};
use regatta_swift::{RequestError, decode};

use super::error::TaskError;
use super::state::{Continuation, Engine, Message, Sweeper};
use crate::identity::contents::{Content, ReadAs, ReadBudget};
use crate::identity::paths::RealPath;
use crate::local;
use crate::site::AttemptDirectory;

/// How many bytes the engine's own thread hashes for one step of a task. That takes about as long
/// as handing the work to another thread and back.
const QUICK_BYTES: u64 = 512 << 10;
/// Used directories that may await removal before the engine has to remove them itself.
const SWEEP_BACKLOG: usize = 256;

/// What was found at each of some paths.
pub(super) type ReadResults = Vec<io::Result<Content>>;

impl Engine<'_> {
    /// Does `work` on a helper thread, and then `finish` with its result on the engine's.
    pub(super) fn in_background<T: Send + 'static>(
        &mut self,
        work: impl FnOnce() -> T + Send + 'static,
        finish: impl FnOnce(&mut Engine, T) + Send + 'static,
    ) {
        let job = self.with_continuation(work, finish);
        self.helpers.general.add(job);
    }

    /// A closure for any thread that does `work`, and has the engine `finish` it.
    pub(super) fn with_continuation<T, W, F>(
        &mut self,
        work: W,
        finish: F,
    ) -> impl FnOnce() + Send + 'static + use<T, W, F>
    where
        T: Send + 'static,
        W: FnOnce() -> T + Send + 'static,
        F: FnOnce(&mut Engine, T) + Send + 'static,
    {
        self.helpers.pending += 1;
        let sender = self.sender.clone();
        move || {
            let result = work();
            let continuation: Continuation = Box::new(move |engine| finish(engine, result));
            let _ = sender.send(Message::Continue(continuation));
        }
    }

    /// Looks at `paths`, and calls `finish` with what is there: at once if that is quick, and later
    /// otherwise.
    pub(super) fn read_contents(
        &mut self,
        paths: Vec<(RealPath, ReadAs)>,
        finish: impl FnOnce(&mut Engine, ReadResults) + Send + 'static,
    ) {
        let mut contents = ReadResults::with_capacity(paths.len());
        let mut budget = ReadBudget(QUICK_BYTES);
        for (path, reading) in &paths {
            match self.contents.read(path, *reading, &mut budget) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                content => contents.push(content),
            }
        }
        if contents.len() == paths.len() {
            return finish(self, contents);
        }
        let cache = self.contents.clone();
        let read_rest = move || {
            for (path, reading) in &paths[contents.len()..] {
                contents.push(cache.read(path, *reading, &mut ReadBudget::unlimited()));
            }
            contents
        };
        self.in_background(read_rest, finish);
    }

    /// A command that is stopped along with the run's apps.
    pub(super) fn helper_command(&self, program: &str) -> Command {
        let mut command = Command::new(program);

        if let Some(files) = &self.run_files {
            let mark = local::mark_of_run(&files.run);
            command.env(mark.name, mark.value);
        }
        command
    }

    /// Removes a task's directory in the background: even an empty one can wait for the disk longer
    /// than a short task runs.
    pub(super) fn sweep(&mut self, attempt_directory: AttemptDirectory) {
        let sweeper = self.helpers.sweeper.get_or_insert_with(|| {
            let (queue, directories) = sync_channel(SWEEP_BACKLOG);
            let thread = thread::spawn(move || for _removed_when_dropped in directories {});
            Sweeper { queue, thread }
        });
        // If the queue is full, the directory is dropped, and so removed, on this thread.
        drop(sweeper.queue.try_send(attempt_directory));
    }

    /// Ends the commands that are still running, and finishes sweeping.
    pub(super) fn stop_helpers(&mut self) {
        if let Some(Sweeper { queue, thread }) = self.helpers.sweeper.take() {
            drop(queue);
            let _ = thread.join();
        }
        if self.helpers.pending > 0
            && let Some(files) = &self.run_files
        {
            self.helpers.general.clear();
            self.helpers.downloads.clear();
            let mark = local::mark_of_run(&files.run);
            trees::kill(Search::WholeHost, |process| mark.is_on(process));
        }
    }
}

/// What a command prints. `name` stands for it in errors.
pub(super) fn output_of(command: Command, name: &str) -> Result<String, RequestError> {
    let output = command::run_unchecked(&command, command::UNLIMITED).map_err(std::io::Error::from);
    let output = output.map_err(TaskError::io("run", name))?;
    let status = ExitStatus::from(output.exit);
    if status.success() {
        return Ok(decode(&output.stdout));
    }
    let said = decode(&output.stderr);
    let last: Vec<&str> = said.lines().rev().take(10).collect();
    let notes = last.iter().rev().map(|line| format!("{line:.300}")).collect();
    Err(RequestError { message: format!("`{name}` failed with {status}"), notes })
}
