//! Waiting for an app, and stopping it with all that it started.

use std::io::{self, Read};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fs, thread};

use rustix::io::retry_on_intr;
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, kill_process, kill_process_group, waitid,
};

use crate::site::Usage;

/// Holds `RUN/ATTEMPT` in each app's environment, which finds descendants that left its process
/// group.
pub(crate) const MARK: &str = "REGATTA_TASK";

/// How long a stopped app has between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(1);

/// Lets another thread stop an attempt, whether or not its command has started.
#[derive(Clone, Default)]
pub struct Stopper(Arc<(Mutex<State>, Condvar)>);

#[derive(Default)]
struct State {
    is_stopped: bool,
    /// The leader of the command's process group, until it has been reaped, and its mark.
    running: Option<(Pid, String)>,
    /// Descendants that were warned, and may have lost their parent since.
    warned: Vec<Process>,
}

impl Stopper {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Asks the command and its descendants to end, and soon after ends them. Does not block.
    pub fn stop(&self) {
        if std::mem::replace(&mut self.state().is_stopped, true) {
            return;
        }
        let stopper = self.clone();
        if thread::Builder::new().spawn(move || stopper.escalate()).is_err() {
            self.escalate();
        }
    }

    fn escalate(&self) {
        let mut state = self.state();
        let Some((leader, mark)) = state.running.clone() else { return };
        state.warned = signal_family(Signal::TERM, |process| {
            process.group == leader.as_raw_pid() || process.has_mark(&mark, b"\0")
        });
        let waited = self.0.1.wait_timeout_while(state, GRACE, |state| state.running.is_some());
        if waited.unwrap_or_else(PoisonError::into_inner).0.running.is_some() {
            let _ = kill_process(leader, Signal::KILL);
        }
    }

    /// Runs a command that leads its own process group. Gives nothing if it was stopped.
    pub(super) fn run(
        &self,
        command: &mut Command,
        mark: &str,
    ) -> io::Result<Option<(ExitStatus, Usage)>> {
        let mut state = self.state();
        if state.is_stopped {
            return Ok(None);
        }
        let leader = Pid::from_child(&command.spawn()?);
        state.running = Some((leader, mark.into()));
        drop(state);
        // Left unreaped for now, so that its counters can be read and its id cannot be reused.
        retry_on_intr(|| {
            waitid(WaitId::Pid(leader), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT)
        })?;
        let mut state = self.state();
        state.running = None;
        self.0.1.notify_all();
        if state.is_stopped {
            kill_family(|process| {
                state.warned.contains(process)
                    || process.group == leader.as_raw_pid()
                    || process.has_mark(mark, b"\0")
            });
        }
        // What it left in the background could still be writing to an output.
        let _ = kill_process_group(leader, Signal::KILL);
        let ended = reap(leader)?;
        Ok((!state.is_stopped).then_some(ended))
    }
}

fn reap(pid: Pid) -> io::Result<(ExitStatus, Usage)> {
    let mut buffer = [0; 256];
    let length = fs::File::open(format!("/proc/{}/io", pid.as_raw_pid()))
        .and_then(|mut file| file.read(&mut buffer))
        .unwrap_or(0);
    let counters = String::from_utf8_lossy(&buffer[..length]);
    let counter =
        |name| counters.lines().find_map(|line| line.strip_prefix(name)?.parse().ok()).unwrap_or(0);
    // SAFETY: `rusage` is plain integers, for which zero is valid.
    let (mut status, mut used) = (0, unsafe { std::mem::zeroed::<libc::rusage>() });
    // SAFETY: both pointers are to live locals. The child has exited, so this does not block.
    if unsafe { libc::wait4(pid.as_raw_pid(), &raw mut status, 0, &raw mut used) } < 0 {
        return Err(io::Error::last_os_error());
    }
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    let cpu_s = seconds(used.ru_utime) + seconds(used.ru_stime);
    Ok((
        ExitStatus::from_raw(status),
        Usage {
            run_s: 0.0,
            cpu_s,
            read_bytes: counter("rchar: "),
            write_bytes: counter("wchar: "),
        },
    ))
}

#[derive(Clone, Copy)]
struct Process {
    pid: i32,
    parent: i32,
    group: i32,
    started: u64,
}

impl PartialEq for Process {
    fn eq(&self, other: &Self) -> bool {
        (self.pid, self.started) == (other.pid, other.started)
    }
}

impl Process {
    /// A process that is alive and no zombie.
    fn read(pid: i32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
        fields.first().filter(|state| **state != "Z")?;
        Some(Self {
            pid,
            parent: fields.get(1)?.parse().ok()?,
            group: fields.get(2)?.parse().ok()?,
            started: fields.get(19)?.parse().ok()?,
        })
    }

    /// Whether its mark is `start` followed by `next`.
    fn has_mark(&self, start: &str, next: &[u8]) -> bool {
        let wanted = [MARK.as_bytes(), b"=", start.as_bytes(), next].concat();
        let environment = fs::read(format!("/proc/{}/environ", self.pid)).unwrap_or_default();
        environment.split_inclusive(|byte| *byte == 0).any(|entry| entry.starts_with(&wanted))
    }
}

/// Signals the processes that are chosen and all their descendants.
fn signal_family(signal: Signal, is_chosen: impl Fn(&Process) -> bool) -> Vec<Process> {
    let pids = fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let (mut family, mut others): (Vec<_>, Vec<_>) =
        pids.filter_map(Process::read).partition(is_chosen);
    let mut next = 0;
    while let Some(member) = family.get(next).copied() {
        family.extend(others.extract_if(.., |other| other.parent == member.pid));
        next += 1;
    }
    for pid in family.iter().filter_map(|member| Pid::from_raw(member.pid)) {
        // It may have ended since it was listed.
        let _ = kill_process(pid, signal);
    }
    family
}

/// Goes round again for those that forked meanwhile, but not for ever: one stuck on NFS will not
/// die.
fn kill_family(is_chosen: impl Fn(&Process) -> bool) {
    for _ in 0..20 {
        if signal_family(Signal::KILL, &is_chosen).is_empty() {
            return;
        }
        thread::sleep(Duration::from_millis(5));
    }
}

/// Ends every process that the run started.
pub(crate) fn kill_marked(run: &str) {
    kill_family(|process| process.has_mark(run, b"/"));
}

/// A process that outlives a killed engine just long enough to stop its apps and clear up.
pub(crate) struct Guard(Child);

impl Guard {
    pub(crate) fn start(regatta: &Path, run: &str, directory: &Path) -> io::Result<Self> {
        let mut command = Command::new(regatta);
        command.arg0("regatta").args(["flow", "-guard", run]).arg(directory).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(Self)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        if !thread::panicking() && self.0.kill().is_ok() {
            let _ = self.0.wait();
        }
    }
}

/// The guard's whole life: its input closes only when the engine has died.
pub(crate) fn guard(run: &str, directory: &Path) {
    let _ = io::stdin().read(&mut [0]);
    kill_marked(run);
    if directory.file_name().is_some_and(|name| *name == *format!("{}{run}", crate::files::PRIVATE))
    {
        let _ = fs::remove_dir_all(directory);
    }
}
