use std::fs::{self, File};
use std::io::{Seek, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

/// A hang is a failure. The limit is generous because test machines are busy.
const WATCHDOG: Duration = Duration::from_secs(240);

/// Runs a [`Command`] under the watchdog, with its output captured.
pub trait Run {
    /// Starts it with this standard input.
    fn start_with(&mut self, stdin: Stdio) -> Running;

    /// Starts it, and does not wait.
    fn start(&mut self) -> Running {
        self.start_with(Stdio::null())
    }

    /// Runs it to its end, whatever its status.
    fn run(&mut self) -> Finished {
        self.start().wait()
    }

    /// Runs it to its end on this input.
    fn run_on(&mut self, input: &[u8]) -> Finished {
        let mut file = tempfile::tempfile().expect("a file for the input");
        file.write_all(input).and_then(|()| file.rewind()).expect("writing the input");
        self.start_with(file.into()).wait()
    }

    /// Runs it to its end, and insists on success.
    #[track_caller]
    fn ok(&mut self) -> Finished {
        self.run().exits(0)
    }
}

impl Run for Command {
    fn start_with(&mut self, stdin: Stdio) -> Running {
        let capture = || {
            let file = tempfile::tempfile().expect("a file for the output");
            rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::APPEND).expect("append mode");
            (file.try_clone().expect("a second descriptor"), file)
        };
        let (out, stdout) = capture();
        let (err, stderr) = capture();
        let command = format!("{:?} {:?}", self.get_program(), self.get_args().collect::<Vec<_>>());
        let child = self.stdin(stdin).stdout(out).stderr(err).spawn();
        let child = child.unwrap_or_else(|error| panic!("{command}: {error}"));
        Running { command, child, stdout, stderr }
    }
}

/// A started command, killed when dropped.
pub struct Running {
    command: String,
    /// Its process.
    pub child: Child,
    stdout: File,
    stderr: File,
}

impl Running {
    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        text_of(&self.stdout)
    }

    /// What it has printed to standard error so far.
    pub fn stderr(&self) -> String {
        text_of(&self.stderr)
    }

    /// Waits until its output or error output holds `text`.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) {
        let deadline = Instant::now() + WATCHDOG;
        loop {
            let ended = !matches!(self.child.try_wait(), Ok(None));
            let all = self.stdout() + &self.stderr();
            if all.contains(text) {
                return;
            }
            assert!(!ended && Instant::now() < deadline, "{}: no {text:?} in\n{all}", self.command);
            thread::sleep(Duration::from_millis(10));
        }
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("signalling the command");
    }

    /// Waits for its end.
    #[track_caller]
    pub fn wait(mut self) -> Finished {
        let deadline = Instant::now() + WATCHDOG;
        loop {
            if let Some(status) = self.child.try_wait().expect("waiting for the command") {
                let code = status.code().or(status.signal().map(|signal| 128 + signal));
                return Finished {
                    command: self.command.clone(),
                    code: code.unwrap_or(-1),
                    stdout: self.stdout(),
                    stderr: self.stderr(),
                };
            }
            assert!(Instant::now() < deadline, "{} hangs:\n{}", self.command, self.stderr());
            thread::sleep(Duration::from_millis(3));
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn text_of(file: &File) -> String {
    let mut bytes = vec![0; file.metadata().map_or(0, |data| data.len() as usize)];
    file.read_exact_at(&mut bytes, 0).expect("reading the output");
    String::from_utf8_lossy(&bytes).into_owned()
}

/// What a command left.
#[derive(Debug)]
pub struct Finished {
    command: String,
    /// Its exit status, or 128 plus the signal that ended it.
    pub code: i32,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Finished {
    /// Checks its exit status.
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}\n{}\n{}", self.command, self.stdout, self.stderr);
        self
    }

    /// Insists that its error output holds `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "{}: no {text:?} in\n{}", self.command, self.stderr);
        self
    }

    /// Insists that its output holds `text`.
    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "{}: no {text:?} in\n{}", self.command, self.stdout);
        self
    }

    /// The lines of its output, sorted.
    pub fn sorted_lines(&self) -> Vec<&str> {
        let mut lines: Vec<_> = self.stdout.lines().collect();
        lines.sort_unstable();
        lines
    }

    /// Its standard output, read as JSON.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|e| panic!("{e}:\n{}", self.stdout))
    }
}

/// Waits until `holds` does, and fails if it does not within a minute.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "waited in vain until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Whether a process exists and is no zombie.
pub fn is_alive(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}
