//! What a run shows: the script's output on stdout, and progress and errors on stderr.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use regatta_swift::{Diagnostic, Sources};
use regatta_text::printable_lines;

use crate::log_file::LogFile;

/// How many tasks are in each state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    /// Not yet given to a site.
    pub(crate) waiting: u64,
    /// Given to a site, and not yet started.
    pub(crate) queued: u64,
    pub(crate) running: u64,
    pub(crate) done: u64,
    pub(crate) failed: u64,
    /// Done by an earlier run.
    pub(crate) skipped: u64,
}

impl Tally {
    /// In Swift's words, which people's scripts look for in logs.
    fn swift_line(&self, prefix: &str) -> String {
        let states = [
            ("Selecting site", self.waiting),
            ("Submitted", self.queued),
            ("Active", self.running),
            ("Failed", self.failed),
            ("Finished in previous run", self.skipped),
            ("Finished successfully", self.done),
        ];
        let counts: String = states
            .iter()
            .filter(|(_, count)| *count > 0)
            .map(|(state, count)| format!("  {state}:{count}"))
            .collect();
        format!(
            "{prefix}: {}{counts}\n",
            jiff::ZonedDateTime::now().strftime("%a, %d %b %Y %H:%M:%S%z")
        )
    }
}

/// Text that was lost on its way to standard output or the log file.
#[derive(Debug, thiserror::Error)]
#[error("cannot write to {place}: {cause}")]
pub(crate) struct WriteError {
    place: &'static str,
    cause: io::Error,
}

/// The terminal and the log file. A failed write does not stop a workflow; the first one is kept,
/// and fails the run at its end.
pub(crate) struct Console {
    is_terminal: bool,
    pub(crate) shows_progress: bool,
    pub(crate) is_verbose: bool,
    pub(crate) log: Option<LogFile>,
    /// What the script has printed since the last flush.
    output: Vec<u8>,
    write_error: Option<WriteError>,
    /// Whether a line of progress is on the terminal, and must be erased before other text.
    has_status_line: bool,
    /// When the last `Progress:` line was written, and what it said.
    last_logged: (Duration, Tally),
    /// Recent times and counts of finished tasks, for the rate.
    samples: std::collections::VecDeque<(Duration, u64)>,
}

impl Console {
    pub(crate) fn new() -> Self {
        Self {
            is_terminal: io::stderr().is_terminal()
                && std::env::var_os("TERM").is_none_or(|term| term != "dumb"),
            shows_progress: true,
            is_verbose: false,
            log: None,
            output: Vec::new(),
            write_error: None,
            has_status_line: false,
            last_logged: Default::default(),
            samples: [Default::default()].into(),
        }
    }

    /// Notices that standard error is now a file.
    pub(crate) fn leave_terminal(&mut self) {
        self.is_terminal = false;
    }

    fn clear_status(&mut self) {
        if std::mem::take(&mut self.has_status_line) {
            let _ = io::stderr().write_all(b"\r\x1b[K");
        }
    }

    /// Adds to the script's output, which [`Self::flush`] writes.
    pub(crate) fn print(&mut self, text: &str) {
        self.output.extend_from_slice(text.as_bytes());
    }

    pub(crate) fn flush(&mut self) {
        if !self.output.is_empty() {
            self.clear_status();
            if let Err(cause) =
                io::stdout().write_all(&self.output).and_then(|()| io::stdout().flush())
            {
                self.write_error.get_or_insert(WriteError { place: "standard output", cause });
            }
            self.output.clear();
        }
    }

    /// Writes what has been printed, for a reader such as `head` who need not take all of it.
    pub(crate) fn flush_listing(&mut self) {
        self.flush();
        self.write_error.take_if(|error| error.cause.kind() == io::ErrorKind::BrokenPipe);
    }

    /// The first write that failed, once.
    pub(crate) fn take_write_error(&mut self) -> Option<WriteError> {
        self.write_error.take()
    }

    fn log(&mut self, text: &str) {
        if let Some(Err(cause)) = self.log.as_mut().map(|log| log.write(text)) {
            self.write_error.get_or_insert(WriteError { place: "the log file", cause });
        }
    }

    fn show(&mut self, text: &str) {
        self.flush();
        self.clear_status();
        let _ = io::stderr().write_all(text.as_bytes());
    }

    /// Shows a line on standard error, and logs it.
    pub(crate) fn say(&mut self, line: &str) {
        let line = printable_lines(line) + "\n";
        self.show(&line);
        self.log(&line);
    }

    /// A line for `-verbose` and the log file. It is not even made unless one of them is on.
    pub(crate) fn detail(&mut self, line: impl FnOnce() -> String) {
        if self.is_verbose {
            self.say(&line());
        } else if self.log.is_some() {
            self.log(&(line() + "\n"));
        }
    }

    pub(crate) fn report(&mut self, problem: &Diagnostic, sources: &Sources) {
        let notes = problem.notes.iter().map(|note| printable_lines(note)).collect();
        let problem =
            Diagnostic { message: printable_lines(&problem.message), notes, ..problem.clone() };
        let has_colour =
            self.is_terminal && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let plain = problem.render(sources);
        if has_colour {
            self.show(&problem.render_in_colour(sources));
        } else {
            self.show(&plain);
        }
        self.log(&plain);
    }

    /// Called a few times a second.
    pub(crate) fn progress(&mut self, now: Duration, tally: Tally) {
        if !self.shows_progress {
            return;
        }
        // A line a second at first, then ever fewer, so that a week's log stays small.
        let pause = (now / 30).clamp(Duration::from_secs(1), Duration::from_secs(60));
        if tally != self.last_logged.1 && now >= self.last_logged.0 + pause {
            self.last_logged = (now, tally);
            let line = tally.swift_line("Progress");
            self.log(&line);
            if !self.is_terminal {
                self.show(&line);
            }
        }
        if self.is_terminal {
            self.draw_status(now, tally);
        }
    }

    fn draw_status(&mut self, now: Duration, tally: Tally) {
        self.samples.push_back((now, tally.done));
        self.samples.retain(|(at, _)| now - *at < Duration::from_secs(20));
        let (since, done_then) = self.samples[0];
        let rate = (tally.done - done_then) as f64 / (now - since).as_secs_f64().max(0.1);
        let Tally { running, failed, .. } = tally;
        let waiting = tally.waiting + tally.queued;
        let done = tally.done + tally.skipped;
        let line = format!(
            "waiting {waiting}  running {running}  done {done}  failed {failed}  {rate:.1} tasks/s  {} s",
            now.as_secs()
        );
        let width = rustix::termios::tcgetwinsize(io::stderr())
            .ok()
            .filter(|size| size.ws_col > 1)
            .map_or(79, |size| usize::from(size.ws_col) - 1);
        self.flush();
        let _ = io::stderr().write_all(format!("\r{line:.width$}\x1b[K").as_bytes());
        self.has_status_line = true;
    }

    pub(crate) fn start(&mut self, run: &str) {
        if self.shows_progress {
            self.say(&format!("RunID: {run}"));
            if !self.is_terminal {
                self.say(Tally::default().swift_line("Progress").trim_end());
            }
        }
    }

    pub(crate) fn finish(&mut self, tally: Tally) {
        self.flush();
        if self.shows_progress {
            self.say(tally.swift_line("Final status").trim_end());
        }
    }
}
