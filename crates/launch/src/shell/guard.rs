//! Makes sure that nothing is left however the launcher ends. It forks in two. The front, which the
//! user sees, only passes signals on; the worker, in a session of its own, does all else. Each cleans
//! up when the other dies, even by SIGKILL.

use std::ffi::OsStr;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::process::{
    Signal, getpid, getppid, set_child_subreaper, set_parent_process_death_signal, setsid,
};

use crate::sys::{self, Signals};

/// Lists, in the folder, what else to remove.
const LEFTOVERS: &str = "leftovers";
/// How long killed processes get to disappear.
const SWEEP_PATIENCE: Duration = Duration::from_secs(5);

/// The worker's half.
pub struct Guard {
    /// A private, node-local folder that goes when the worker does.
    pub(super) folder: PathBuf,
    pub(super) front: u32,
}

impl Guard {
    /// Forks, and returns in the worker only. It must be called before any thread is started.
    pub fn raise() -> io::Result<Self> {
        let signals = Signals::of(crate::signals::caught());
        signals.block(true);
        sys::restore_default(libc::SIGCHLD);
        let guard = Self { folder: private_folder()?, front: std::process::id() };
        set_child_subreaper(Some(getpid()))?;
        // A shell that executed us may have left us children, which are not ours to end.
        let inherited = children();
        if let Some(worker) = sys::fork()? {
            let code = relay(worker, &signals);
            sweep(|pid| !inherited.contains(&pid));
            guard.clean_up();
            std::process::exit(code);
        }
        sys::share_one_heap();
        setsid()?;
        set_child_subreaper(Some(getpid()))?;
        set_parent_process_death_signal(Some(Signal::POWER))?;
        if getppid().is_none_or(|parent| parent.as_raw_pid() as u32 != guard.front) {
            guard.clean_up();
            std::process::exit(1);
        }
        Ok(guard)
    }

    /// A private, node-local folder for this run.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The pid that the user knows the launcher by.
    pub fn front(&self) -> u32 {
        self.front
    }

    /// Where the jobs' shared-memory files go.
    pub(super) fn shared_memory(&self) -> PathBuf {
        Path::new("/dev/shm")
            .join(self.folder.file_name().unwrap_or_default())
            .with_extension("shm")
    }

    /// Notes a path that must go even if the worker is killed.
    pub(super) fn note_leftover(&self, path: &Path, recursive: bool) {
        let entry = [&[b'0' + u8::from(recursive)], path.as_os_str().as_bytes(), &[0]].concat();
        let list = OpenOptions::new().append(true).create(true).open(self.folder.join(LEFTOVERS));
        // The worker also removes it itself.
        let _ = list.and_then(|mut list| list.write_all(&entry));
    }

    fn clean_up(&self) {
        let leftovers = fs::read(self.folder.join(LEFTOVERS)).unwrap_or_default();
        for (recursive, path) in leftovers.split(|&byte| byte == 0).filter_map(<[u8]>::split_first)
        {
            remove(Path::new(OsStr::from_bytes(path)), *recursive == b'1');
        }
        remove(&self.shared_memory(), true);
        remove(&self.folder, true);
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        sweep(|_| true);
        self.clean_up();
    }
}

fn private_folder() -> io::Result<PathBuf> {
    let mut builder = tempfile::Builder::new();
    builder.prefix("regatta-").permissions(fs::Permissions::from_mode(0o700));
    let preferred = std::env::temp_dir();
    let made = builder
        .tempdir_in(&preferred)
        .or_else(|_| builder.tempdir_in("/tmp"))
        .or_else(|_| builder.tempdir_in("/dev/shm"));
    let cause = |error: io::Error| {
        io::Error::other(format!("no folder can be made in {}: {error}", preferred.display()))
    };
    Ok(made.map_err(cause)?.keep())
}

/// Passes signals to the worker until it ends, and gives its exit status.
fn relay(worker: i32, signals: &Signals) -> i32 {
    loop {
        match signals.wait() {
            -1 => {}
            libc::SIGCHLD => {
                if let Some((exit, _)) = sys::reap(worker) {
                    return exit.code();
                }
            }
            libc::SIGHUP if sys::is_ignored(libc::SIGHUP) => {}
            signal => {
                sys::kill(worker, signal);
                if signal == libc::SIGTSTP {
                    sys::kill(std::process::id() as i32, libc::SIGSTOP);
                }
            }
        }
    }
}

/// Removes a file or folder that may be gone already.
pub(super) fn remove(path: &Path, recursive: bool) {
    let folder = |_| if recursive { fs::remove_dir_all(path) } else { fs::remove_dir(path) };
    let _ = fs::remove_file(path).or_else(folder);
}

/// The fields of `/proc/PID/stat` from the state on.
pub(crate) fn stat_fields(pid: i32) -> Vec<String> {
    let stat = String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/stat")).unwrap_or_default())
        .into_owned();
    stat.rsplit_once(") ")
        .map(|(_, fields)| fields.split(' ').map(str::to_owned).collect())
        .unwrap_or_default()
}

/// The main thread's children, among them the orphans that we inherit as a subreaper.
fn children() -> Vec<i32> {
    let me = std::process::id().to_string();
    if sys::ended_child().is_err() {
        return Vec::new();
    } else if let Ok(list) = fs::read_to_string(format!("/proc/{me}/task/{me}/children")) {
        return list.split_whitespace().filter_map(|pid| pid.parse().ok()).collect();
    }
    let pids = fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    pids.filter(|&pid| stat_fields(pid).get(1) == Some(&me)).collect()
}

/// Kills the children that `doomed` accepts, then theirs as we inherit them, until none is left. Only
/// our own children are signalled, so a pid cannot have been reused.
pub(super) fn sweep(doomed: impl Fn(i32) -> bool) {
    let deadline = Instant::now() + SWEEP_PATIENCE;
    loop {
        let victims = Vec::from_iter(children().into_iter().filter(|&pid| doomed(pid)));
        if victims.is_empty() || Instant::now() > deadline {
            return;
        }
        victims.iter().for_each(|&pid| sys::kill(pid, libc::SIGKILL));
        std::thread::sleep(Duration::from_millis(1));
        for pid in victims {
            sys::reap(pid);
        }
    }
}
