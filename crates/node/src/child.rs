//! A process that we started: signalling it, waiting for it, and what it used.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::sys;

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Exit {
    /// It exited with this status.
    Code(i32),
    /// This signal ended it.
    Signal(i32),
}

impl From<Exit> for ExitStatus {
    fn from(exit: Exit) -> Self {
        Self::from_raw(match exit {
            Exit::Code(code) => code << 8,
            Exit::Signal(signal) => signal,
        })
    }
}

impl Exit {
    /// The status as a shell reports it: 128 plus the signal if one ended it.
    pub fn code(self) -> i32 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => 128 + signal,
        }
    }

    pub(crate) fn from_wait_status(status: i32) -> Self {
        if libc::WIFSIGNALED(status) {
            Self::Signal(libc::WTERMSIG(status))
        } else {
            Self::Code(libc::WEXITSTATUS(status))
        }
    }
}

/// What a process used, with the descendants that it waited for.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    /// The time from its start to its end.
    pub wall: Duration,
    /// The processor time spent in its own code.
    pub user: Duration,
    /// The processor time that the kernel spent for it.
    pub system: Duration,
    /// The largest resident size of any one of those processes.
    pub peak_memory_bytes: u64,
    /// Its reads and writes, where the kernel counts them.
    pub io: Option<IoCounters>,
}

/// The kernel's counts of reads and writes on every descriptor, pipes and sockets too.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct IoCounters {
    /// The bytes that were read.
    pub read_bytes: u64,
    /// The bytes that were written.
    pub write_bytes: u64,
    /// The calls that read.
    pub read_calls: u64,
    /// The calls that wrote.
    pub write_calls: u64,
    /// The bytes that were sent to storage by any means, mapped files and io_uring included.
    pub stored_bytes: u64,
}

impl IoCounters {
    fn of(pid: u32) -> Option<Self> {
        let mut buffer = [0; 512];
        let length = File::open(format!("/proc/{pid}/io")).ok()?.read(&mut buffer).ok()?;
        let text = String::from_utf8_lossy(&buffer[..length]);
        let counter = |name| text.lines().find_map(|line| line.strip_prefix(name)?.parse().ok());
        Some(Self {
            read_bytes: counter("rchar: ")?,
            write_bytes: counter("wchar: ")?,
            read_calls: counter("syscr: ")?,
            write_calls: counter("syscw: ")?,
            stored_bytes: counter("write_bytes: ")?,
        })
    }
}

/// What is known of a process once it has been collected.
#[derive(Clone, Debug)]
pub struct Ended {
    /// How it ended.
    pub exit: Exit,
    /// What it used.
    pub usage: Usage,
}

/// A child that has not been collected yet, so its pid cannot have gone to another process.
#[derive(Debug)]
pub struct Child {
    pid: u32,
    started: Instant,
}

impl Child {
    pub(crate) fn new(pid: u32, started: Instant) -> Self {
        Self { pid, started }
    }

    /// Its process id, which is also that of its group if it leads one.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Signals the child alone.
    pub fn signal(&self, signal: i32) {
        sys::signal_process(self.pid, signal);
    }

    /// Signals the process group that the child leads.
    pub fn signal_group(&self, signal: i32) {
        sys::signal_group(self.pid, signal);
    }

    /// Whether it has ended. It stays uncollected.
    pub fn has_ended(&self) -> bool {
        !matches!(sys::ended_child(Some(self.pid), libc::WNOHANG), Ok(None))
    }

    /// Blocks until it has ended. It stays uncollected.
    pub fn await_end(&self) -> io::Result<()> {
        sys::ended_child(Some(self.pid), 0)?;
        Ok(())
    }

    /// Blocks until it has ended or `deadline` has come, and says whether it has ended.
    pub fn ends_by(&self, deadline: Instant) -> bool {
        const LONGEST_PAUSE: Duration = Duration::from_millis(10);
        let mut pause = Duration::from_micros(100);
        while !self.has_ended() {
            if Instant::now() >= deadline {
                return false;
            }
            std::thread::sleep(pause);
            pause = LONGEST_PAUSE.min(pause * 2);
        }
        true
    }

    /// Blocks until it has ended, and collects it.
    pub fn wait(self) -> io::Result<Ended> {
        self.await_end()?;
        // These counters go with the process.
        let io = IoCounters::of(self.pid);
        let (status, used) = sys::collect(self.pid).ok_or_else(io::Error::last_os_error)?;
        let time =
            |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
        let usage = Usage {
            wall: self.started.elapsed(),
            user: time(used.ru_utime),
            system: time(used.ru_stime),
            peak_memory_bytes: used.ru_maxrss as u64 * 1024,
            io,
        };
        Ok(Ended { exit: Exit::from_wait_status(status), usage })
    }

    /// Kills the process group that the child leads, and collects the child. One that is stuck in
    /// the kernel is left uncollected.
    pub fn kill_group(self) {
        const DYING: Duration = Duration::from_secs(1);
        self.signal_group(libc::SIGKILL);
        if self.ends_by(Instant::now() + DYING) {
            sys::collect(self.pid);
        }
    }

    /// The pid of any child of this thread that has ended and is not yet collected. On the main
    /// thread that includes the orphans that this process has adopted.
    pub fn any_ended() -> Option<u32> {
        sys::ended_child(None, libc::WNOHANG | libc::__WNOTHREAD).ok().flatten()
    }

    /// Collects an adopted orphan that has ended, whose end is of no interest.
    pub fn collect_orphan(pid: u32) {
        sys::collect(pid);
    }
}
