//! Makes sure that nothing is left behind, however a run ends.
//!
//! The process forks in two. The one that the user started becomes the *guard*, and only passes
//! signals on. Its child, the *guarded* process, does all the work in a session of its own. Each
//! cleans up when the other dies, even by SIGKILL.

use std::ffi::OsStr;
use std::fs::{self, OpenOptions, Permissions};
use std::io::{self, IsTerminal, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use regatta_host::Process;
use rustix::process::{self, Signal};

use crate::child::{Child, Exit};
use crate::sys::{self, Forked};
use crate::trees::{self, Mark, Search};
use crate::{abandoned, limits, signals, terminal};

/// How the name of a guard's folder begins.
const FOLDER_PREFIX: &str = "regatta-";
/// The file in the guard's folder that lists the leftovers.
const LEFTOVERS_FILE: &str = "leftovers";
/// Holds a guard's pid in the processes that it must not kill.
const SPARED_VARIABLE: &str = "REGATTA_OUTLIVES";

/// The signal by which the guarded process calls on its guard. Debuggers let it pass unremarked.
const CALL: i32 = libc::SIGVTALRM;

/// A file or folder that must be removed.
#[derive(Clone, Debug)]
pub enum Leftover {
    /// A file, or a folder if it is empty.
    Entry(PathBuf),
    /// A file, or a folder with all that is in it.
    Tree(PathBuf),
}

impl Leftover {
    /// Where it is.
    pub fn path(&self) -> &Path {
        let (Self::Entry(path) | Self::Tree(path)) = self;
        path
    }

    /// Removes it, unless it is gone already.
    pub fn remove(&self) {
        if fs::remove_file(self.path()).is_ok() {
            return;
        }
        let _ = match self {
            Self::Entry(path) => fs::remove_dir(path),
            Self::Tree(path) => fs::remove_dir_all(path).or_else(|_| {
                make_writable(path);
                fs::remove_dir_all(path)
            }),
        };
    }

    /// A letter for its kind, its path, and a zero byte.
    fn encode(&self) -> Vec<u8> {
        let kind = if matches!(self, Self::Tree(_)) { b"t" } else { b"e" };
        [kind, self.path().as_os_str().as_bytes(), b"\0"].concat()
    }

    fn decode(entry: &[u8]) -> Option<Self> {
        let (kind, path) = entry.split_first()?;
        let path = PathBuf::from(OsStr::from_bytes(path));
        Some(if *kind == b't' { Self::Tree(path) } else { Self::Entry(path) })
    }
}

/// Lets the entries of a folder, and of those within it, be removed. It follows no link.
fn make_writable(folder: &Path) {
    if folder.symlink_metadata().is_ok_and(|found| found.is_dir())
        && fs::set_permissions(folder, Permissions::from_mode(0o700)).is_ok()
    {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            make_writable(&entry.path());
        }
    }
}

/// The private, node-local folder of a guarded process. While it exists, there is cleaning to do.
#[derive(Clone)]
struct GuardedFolder(PathBuf);

impl GuardedFolder {
    fn create() -> io::Result<Self> {
        let mut builder = tempfile::Builder::new();
        builder.prefix(FOLDER_PREFIX).permissions(Permissions::from_mode(0o700));
        let preferred = std::env::temp_dir();
        let made = builder
            .tempdir_in(&preferred)
            .or_else(|_| builder.tempdir_in("/tmp"))
            .or_else(|_| builder.tempdir_in("/dev/shm"));
        let folder = made.map_err(|error| {
            io::Error::other(format!("no folder can be made in {}: {error}", preferred.display()))
        })?;
        // The lock must last as long as the process. Without one, the folder is never swept up.
        std::mem::forget(abandoned::hold(folder.path()));
        Ok(Self(folder.keep()))
    }

    /// Removes the folders of earlier runs whose guards were killed too. What those list as leftovers
    /// stays, since by now those paths may hold something else.
    fn sweep_up_neighbours(&self) {
        for folder in abandoned::find(self.0.parent().unwrap_or(&self.0), FOLDER_PREFIX) {
            Self(folder).remove();
        }
    }

    fn shared_memory(&self) -> PathBuf {
        Path::new("/dev/shm").join(self.0.file_name().unwrap_or_default()).with_extension("shm")
    }

    fn leftovers(&self) -> Vec<Leftover> {
        let list = fs::read(self.0.join(LEFTOVERS_FILE)).unwrap_or_default();
        list.split(|&byte| byte == 0).filter_map(Leftover::decode).collect()
    }

    fn remove_with_leftovers(&self) {
        for leftover in self.leftovers() {
            leftover.remove();
        }
        self.remove();
    }

    fn remove(&self) {
        Leftover::Tree(self.shared_memory()).remove();
        Leftover::Tree(self.0.clone()).remove();
    }
}

/// What the guarded process runs.
#[derive(Clone, Copy, PartialEq)]
enum Work {
    Ranks,
    Tasks,
}

/// The guarded process's handle on its guard. Dropping it ends the work in good order.
pub struct Guard {
    folder: GuardedFolder,
    pid: u32,
    work: Work,
}

/// Lets any thread of the guarded process call on its guard.
#[derive(Clone)]
pub struct GuardCall {
    folder: PathBuf,
    pid: u32,
}

impl GuardCall {
    /// The folder that the guard and the guarded process share.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The guard's pid.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Has the guard run the function that was given to [`Guard::for_ranks_with`].
    pub fn call(&self) {
        // If the guard has died, its pid may be another process's by now.
        if std::os::unix::process::parent_id() == self.pid {
            sys::signal_process(self.pid, CALL);
        }
    }
}

impl Guard {
    /// Forks, and returns in the guarded process only. No thread may have been started.
    ///
    /// That process adopts its ranks' orphans, and must collect them. The [`signals::handled`] stay
    /// blocked until it catches them, and it must end when it gets [`signals::GUARD_DIED`].
    pub fn for_ranks() -> io::Result<Self> {
        Self::for_ranks_with(|_| {})
    }

    /// The same, with a guard that runs `on_call`, given its folder, at each [`GuardCall::call`].
    pub fn for_ranks_with(on_call: fn(&Path)) -> io::Result<Self> {
        let guard = Self::fork(Work::Ranks, on_call)?;
        sys::share_one_heap();
        process::set_child_subreaper(Some(process::getpid()))?;
        Ok(guard)
    }

    /// Forks, and returns in the guarded process only. No thread may have been started.
    ///
    /// If the guard is killed, that process dies too, and so does every process with `mark`.
    pub fn for_tasks(mark: Mark) -> io::Result<Self> {
        let guard = Self::fork(Work::Tasks, |_| {})?;
        let folder = guard.folder.clone();
        signals::catch([signals::GUARD_DIED, libc::SIGTSTP], move |signal| match signal {
            // Ctrl-Z does not stop a process in a session of its own by itself.
            libc::SIGTSTP => sys::signal_process(std::process::id(), libc::SIGSTOP),
            _ => die_and_clean_up(&folder, &mark),
        })?;
        signals::allow(signals::handled());
        Ok(guard)
    }

    fn fork(work: Work, on_call: fn(&Path)) -> io::Result<Self> {
        sys::block(signals::handled().chain([CALL]));
        sys::restore_default(libc::SIGCHLD);
        let folder = GuardedFolder::create()?;
        let pid = std::process::id();
        process::set_child_subreaper(Some(process::getpid()))?;
        // A shell that executed us may have left us children, which are not ours to end.
        let inherited = trees::own_children();
        if let Forked::Parent { child } = sys::fork()? {
            stand_guard(child, &folder, &inherited, on_call);
        }
        limits::reserve_descriptors();
        signals::allow([CALL]);
        leave_process_group()?;
        process::set_parent_process_death_signal(Some(Signal::POWER))?;
        if std::os::unix::process::parent_id() != pid {
            folder.remove();
            std::process::exit(1);
        }
        Ok(Self { folder, pid, work })
    }

    /// A private, node-local folder that goes when the guarded process does.
    pub fn folder(&self) -> &Path {
        &self.folder.0
    }

    /// A folder in shared memory that goes then too. The caller makes it if it is needed.
    pub fn shared_memory(&self) -> PathBuf {
        self.folder.shared_memory()
    }

    /// The guard's pid, which is the one that the user knows the run by.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// A way for any thread to call on the guard.
    pub fn call_handle(&self) -> GuardCall {
        GuardCall { folder: self.folder().into(), pid: self.pid }
    }

    /// Notes what must be removed if the guarded process is killed. After ranks, it is removed in
    /// any case.
    pub fn note_leftover(&self, leftover: &Leftover) {
        let path = self.folder().join(LEFTOVERS_FILE);
        let list = OpenOptions::new().append(true).create(true).open(path);
        if let Err(error) = list.and_then(|mut list| list.write_all(&leftover.encode())) {
            tracing::warn!("{} may be left behind: {error}", leftover.path().display());
        }
    }

    /// Lets `command` outlive this process if it is killed. That is for a helper that notices the
    /// death by itself, and has its own cleaning up to do.
    pub fn spare(command: &mut Command) {
        command.env(SPARED_VARIABLE, std::os::unix::process::parent_id().to_string());
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        match self.work {
            Work::Ranks => {
                trees::kill(Search::OwnChildren, |_| true);
                self.folder.remove_with_leftovers();
            }
            // The guard finds the folder, and cleans up as after a kill.
            Work::Tasks if std::thread::panicking() => {}
            Work::Tasks => self.folder.remove(),
        }
    }
}

/// Gets out of the reach of signals to the guard's process group, so that one SIGKILL cannot end both.
fn leave_process_group() -> io::Result<()> {
    // Without cgroups, PBS accounts and limits a job by its session. But a terminal can be read only
    // from its foreground group, or from outside its session.
    let keeps_session = std::env::var_os("PBS_JOBID").is_some() && !io::stdin().is_terminal();
    if keeps_session {
        process::setpgid(None, None)?;
    } else {
        process::setsid()?;
    }
    Ok(())
}

/// The guard's whole life. It exits with the status of the guarded process.
fn stand_guard(
    guarded: u32,
    folder: &GuardedFolder,
    inherited: &[Process],
    on_call: fn(&Path),
) -> ! {
    // A reader of the run's output must see its end as soon as the guarded process lets go of it.
    let _ = terminal::let_go();
    folder.sweep_up_neighbours();
    let exit = relay_signals(guarded, || on_call(&folder.0));
    if folder.0.exists() {
        let spared = Mark { name: SPARED_VARIABLE, value: std::process::id().to_string() };
        let is_inherited = |process: &Process| inherited.iter().any(|it| it.is_same_as(process));
        trees::kill(Search::OwnChildren, |process| {
            !is_inherited(process) && !spared.is_on(process)
        });
        folder.remove_with_leftovers();
    }
    std::process::exit(exit.code())
}

/// Passes signals to the guarded process, and collects orphans, until that process ends.
fn relay_signals(guarded: u32, on_call: impl Fn()) -> Exit {
    let Ok(mut arriving) = signals::listen(signals::handled().chain([CALL])) else {
        sys::signal_process(guarded, libc::SIGKILL);
        return Exit::Code(1);
    };
    loop {
        while let Some(pid) = Child::any_ended() {
            match sys::collect(pid) {
                Some((status, _)) if pid == guarded => return Exit::from_wait_status(status),
                _ => {}
            }
        }
        for signal in arriving.wait() {
            match signal {
                libc::SIGCHLD => {}
                CALL => on_call(),
                libc::SIGTSTP => {
                    sys::signal_process(guarded, signal);
                    sys::signal_process(std::process::id(), libc::SIGSTOP);
                }
                _ => sys::signal_process(guarded, signal),
            }
        }
    }
}

/// Ends this process as suddenly as its guard was ended, so that no thread starts anything more. A
/// copy of it stays just long enough to clean up.
fn die_and_clean_up(folder: &GuardedFolder, mark: &Mark) -> ! {
    let status = Exit::Signal(libc::SIGKILL).code();
    // The copy holds no lock on the folder, so a run that starts meanwhile may sweep it up.
    let leftovers = folder.leftovers();
    match sys::fork() {
        Ok(Forked::Parent { .. }) => sys::exit_at_once(status),
        // Its locks and links must end with the original.
        Ok(Forked::Child) => sys::close_descriptors(),
        Err(_) => {}
    }
    trees::kill(Search::WholeHost, |process| mark.is_on(process));
    for leftover in leftovers {
        leftover.remove();
    }
    folder.remove();
    sys::exit_at_once(status)
}
