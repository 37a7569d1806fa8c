//! Runs outside commands, such as `sbatch` or ssh. A [`Command`] only describes one.

use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::child::{Child, Exit};
use crate::spawn::{Program, Spawn};
use crate::terminal;

/// How often a silent command is looked at. It may have ended and left its pipes to a daemon.
const LOOK_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
/// The most that a command may print.
const MAX_OUTPUT_BYTES: usize = 1 << 30;

/// What a command printed, and how it ended.
#[derive(Debug)]
pub struct Output {
    /// How it ended.
    pub exit: Exit,
    /// Its standard output.
    pub stdout: Vec<u8>,
    /// Its standard error.
    pub stderr: Vec<u8>,
}

impl From<Error> for io::Error {
    /// Returns what the system said, for a caller that names the command itself.
    fn from(error: Error) -> Self {
        match error {
            Error::NotRun { cause, .. } => cause,
            other => Self::other(other),
        }
    }
}

/// The time limit of a command that does the user's own work, and so may take as long as she likes.
pub const UNLIMITED: Duration = Duration::from_secs(365 * 24 * 3600);

impl Output {
    /// Its standard output as text.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    /// All that it printed as text, its standard error first.
    pub fn all_text(&self) -> String {
        String::from_utf8_lossy(&[&self.stderr[..], &self.stdout].concat()).into_owned()
    }
}

/// Why an outside command gave no result.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It could not be started, or its output could not be read.
    #[error("`{program}` could not be run: {cause}")]
    NotRun {
        /// The command's name.
        program: String,
        /// What the system said.
        cause: io::Error,
    },
    /// It was killed at its deadline.
    #[error("`{program}` gave no answer in {} s", .limit.as_secs())]
    TimedOut {
        /// The command's name.
        program: String,
        /// How long it was given.
        limit: Duration,
    },
    /// It ended with a status other than 0.
    #[error("`{program}` failed: {said:.1000}")]
    Failed {
        /// The command's name.
        program: String,
        /// What it printed, or else its status.
        said: String,
    },
}

fn name_of(command: &Command) -> String {
    command.get_program().to_string_lossy().into_owned()
}

/// Starts a command that goes on for long, with these standard input, output and error. It leads a
/// process group of its own, so that Ctrl-C reaches only us. The caller sets its deadlines.
pub fn start(command: &Command, streams: [BorrowedFd<'_>; 3]) -> Result<Child, Error> {
    let arguments = command.get_args();
    tracing::debug!("running {} {arguments:?}", name_of(command));
    let spawn = Spawn {
        streams: streams.map(Some),
        cwd: command.get_current_dir(),
        leads_a_group: true,
        ..Spawn::default()
    };
    let started = spawn.start(&Program::of(command));
    started.map_err(|cause| Error::NotRun { program: name_of(command), cause })
}

/// Runs a command that must succeed within `limit`.
pub fn run(command: &Command, limit: Duration) -> Result<Output, Error> {
    let output = run_unchecked(command, limit)?;
    if output.exit == Exit::Code(0) {
        return Ok(output);
    }
    let mut said = output.all_text().trim().to_owned();
    if said.is_empty() {
        said = format!("its status was {}", output.exit.code());
    }
    let error = Error::Failed { program: name_of(command), said };
    tracing::info!("{error}");
    Err(error)
}

/// Runs a command that must end within `limit`, with any status.
pub fn run_unchecked(command: &Command, limit: Duration) -> Result<Output, Error> {
    let not_run = |cause| Error::NotRun { program: name_of(command), cause };
    let deadline = Instant::now() + limit;
    let no_input = terminal::null_device().map_err(not_run)?;
    let (stdout, its_stdout) = io::pipe().map_err(not_run)?;
    let (stderr, its_stderr) = io::pipe().map_err(not_run)?;
    let child = start(command, [no_input.as_fd(), its_stdout.as_fd(), its_stderr.as_fd()])?;
    drop((its_stdout, its_stderr));

    let mut streams = [stdout, stderr].map(|pipe| Capture { pipe: Some(pipe), bytes: Vec::new() });
    if let Err(cause) = capture(&child, &mut streams, deadline) {
        child.kill_group();
        return Err(not_run(cause));
    }
    if !child.ends_by(deadline) {
        child.kill_group();
        let error = Error::TimedOut { program: name_of(command), limit };
        tracing::warn!("{error}");
        return Err(error);
    }
    let exit = child.wait().map_err(not_run)?.exit;
    let [stdout, stderr] = streams.map(|stream| stream.bytes);
    Ok(Output { exit, stdout, stderr })
}

/// One of a command's output streams, and what has come from it.
struct Capture {
    /// Present until the stream ends.
    pipe: Option<PipeReader>,
    bytes: Vec<u8>,
}

impl Capture {
    /// Takes what the pipe holds now, and says whether that was anything.
    fn read_ready(&mut self) -> io::Result<bool> {
        let Some(pipe) = &mut self.pipe else { return Ok(false) };
        let mut buffer = [0; 16 << 10];
        match pipe.read(&mut buffer) {
            Ok(0) => self.pipe = None,
            Ok(length) => self.bytes.extend_from_slice(&buffer[..length]),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(false),
            Err(error) => return Err(error),
        }
        if self.bytes.len() > MAX_OUTPUT_BYTES {
            return Err(io::Error::other("it printed more than 1 GiB"));
        }
        Ok(true)
    }
}

/// Reads both streams until they end, the command has ended and they are empty, or time is up.
fn capture(child: &Child, streams: &mut [Capture; 2], deadline: Instant) -> io::Result<()> {
    for pipe in streams.iter().filter_map(|stream| stream.pipe.as_ref()) {
        rustix::io::ioctl_fionbio(pipe, true)?;
    }
    while Instant::now() < deadline {
        let open = streams.iter().filter_map(|stream| stream.pipe.as_ref());
        let mut open: Vec<_> = open.map(|pipe| PollFd::new(pipe, PollFlags::IN)).collect();
        if open.is_empty() {
            break;
        }
        // A signal may cut the wait short, which only brings the next look forward.
        let _ = poll(&mut open, Some(&LOOK_INTERVAL));
        let had_ended = child.has_ended();
        let mut has_read = false;
        for stream in streams.iter_mut() {
            has_read |= stream.read_ready()?;
        }
        if had_ended && !has_read {
            break;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG: Duration = Duration::from_secs(600);

    fn shell(script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        command
    }

    #[test]
    fn both_streams_are_read_whatever_their_size() {
        let output = run(&shell("head -c 300000 /dev/zero >&2; echo done"), LONG).unwrap();
        assert_eq!((output.text().as_str(), output.stderr.len()), ("done\n", 300_000));
    }

    #[test]
    fn each_kind_of_failure_names_the_command() {
        let message = |command: &Command, limit| run(command, limit).unwrap_err().to_string();
        assert_eq!(message(&shell("echo busy >&2; exit 3"), LONG), "`sh` failed: busy");
        assert_eq!(message(&shell("exit 3"), LONG), "`sh` failed: its status was 3");
        let hung = message(&shell("sleep 600"), Duration::from_secs(1));
        assert_eq!(hung, "`sh` gave no answer in 1 s");
        let absent = message(&Command::new("no-such-command"), LONG);
        assert!(absent.starts_with("`no-such-command` could not be run: No such file"), "{absent}");
    }

    #[test]
    fn a_daemon_that_keeps_the_pipes_is_not_waited_for() {
        let output = run(&shell("sleep 600 & echo $!"), LONG).unwrap();
        let daemon = output.text().trim().parse().unwrap();
        assert!(regatta_host::Process::read(daemon).is_some_and(|process| !process.is_zombie));
        crate::sys::signal_process(daemon, libc::SIGKILL);
    }
}
