//! Fills each placeholder when it is first opened.
//!
//! The kernel makes whoever opens a leased file wait, whatever program that is, and signals the
//! lease's holder. It lets the process go on when the lease is given up, but also after
//! `fs.lease-break-time`. A job must never read an unfilled placeholder, so it is paused well before
//! that time, and killed if even that came too late.

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Seek};
use std::mem::zeroed;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;
use std::sync::mpsc;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use regatta_node::check_call;

use crate::filler::Filler;
use crate::listing::Source;
use crate::pause::{Pause, Processes};
use crate::supply::lock;

/// These are the same on every architecture that regatta runs on, and the `libc` crate lacks them.
const F_SETSIG: i32 = 10;
const F_SETOWN_EX: i32 = 15;
const F_OWNER_TID: i32 = 0;

/// How often the watching thread looks for files that are late.
const TICK: Duration = Duration::from_millis(250);
/// With less time than this to fill a placeholder, a job could not be paused in time.
const SHORTEST_BREAK_TIME: Duration = Duration::from_secs(5);
/// How long a child of ours gets to close its copy of a program's descriptor.
const CLOSING_TIME: Duration = Duration::from_secs(1);

/// An empty file of the right size, on which we hold a lease.
struct Placeholder {
    file: File,
    /// Its position in the listing.
    position: usize,
    source: Source,
}

/// A placeholder that a process waits for.
struct Awaited {
    placeholder: Arc<Placeholder>,
    since: Instant,
    pause: Option<Pause>,
}

/// The placeholders of one job on this node. Dropping them kills what is left of the job.
pub(crate) struct Leases {
    filler: Arc<Filler>,
    processes: Arc<Processes>,
    /// The thread that the kernel signals.
    watcher: libc::pid_t,
    /// How long a process may wait before the job is paused.
    patience: Duration,
    unopened: Mutex<HashMap<RawFd, Placeholder>>,
    awaited: Mutex<HashMap<RawFd, Awaited>>,
    /// The positions of those that were opened.
    opened: Mutex<Vec<usize>>,
}

/// How long this node lets a lease hold up a process, or why leases are of no use here.
pub(crate) fn break_time() -> io::Result<Duration> {
    let setting = |name: &str| {
        let text = fs::read_to_string(Path::new("/proc/sys/fs").join(name));
        text.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(0)
    };
    let time = Duration::from_secs(setting("lease-break-time"));
    if setting("leases-enable") == 0 || time < SHORTEST_BREAK_TIME {
        return Err(io::Error::other("file leases are switched off, or are too short"));
    }
    Ok(time)
}

impl Leases {
    /// Starts the thread that watches them.
    pub(crate) fn new(filler: Arc<Filler>, processes: Arc<Processes>) -> io::Result<Arc<Self>> {
        let patience = break_time()? / 3;
        let (tell_id, id) = mpsc::channel();
        let (hand_over, handed_over) = mpsc::channel();
        std::thread::Builder::new().name("leases".into()).spawn(move || {
            let signals = Signals::block();
            if tell_id.send(rustix::thread::gettid()).is_ok()
                && let Ok(leases) = handed_over.recv()
            {
                watch(&leases, &signals);
            }
        })?;
        let leases = Arc::new(Self {
            filler,
            processes,
            watcher: id.recv().map_err(io::Error::other)?.as_raw_pid(),
            patience,
            unopened: Mutex::default(),
            awaited: Mutex::default(),
            opened: Mutex::default(),
        });
        hand_over.send(Arc::downgrade(&leases)).map_err(|_| io::Error::other("a thread died"))?;
        Ok(leases)
    }

    /// Takes a lease on a file that nobody else has open.
    pub(crate) fn add(&self, file: File, position: usize, source: Source) -> io::Result<()> {
        let owner = [F_OWNER_TID, self.watcher];
        // SAFETY: two integers are the `f_owner_ex` that this command reads.
        check_call(unsafe { libc::fcntl(file.as_raw_fd(), F_SETOWN_EX, owner.as_ptr()) })?;
        control(&file, F_SETSIG, libc::SIGRTMIN())?;
        control(&file, libc::F_SETLEASE, libc::F_WRLCK)?;
        lock(&self.unopened).insert(file.as_raw_fd(), Placeholder { file, position, source });
        Ok(())
    }

    /// The positions in the listing of the placeholders that have been opened.
    pub(crate) fn opened(&self) -> Vec<usize> {
        lock(&self.opened).clone()
    }

    /// The descriptors of the placeholders that a process has begun to open.
    fn find_broken(&self) -> Vec<RawFd> {
        let is_broken =
            |it: &&Placeholder| control(&it.file, libc::F_GETLEASE, 0).ok() != Some(libc::F_WRLCK);
        lock(&self.unopened).values().filter(is_broken).map(|it| it.file.as_raw_fd()).collect()
    }

    fn begin_filling(self: &Arc<Self>, descriptor: RawFd) {
        let Some(placeholder) = lock(&self.unopened).remove(&descriptor) else { return };
        let placeholder = Arc::new(placeholder);
        lock(&self.opened).push(placeholder.position);
        let awaited =
            Awaited { placeholder: placeholder.clone(), since: Instant::now(), pause: None };
        lock(&self.awaited).insert(descriptor, awaited);
        let leases = self.clone();
        self.filler.threads.spawn(move || leases.fill(placeholder));
    }

    fn fill(&self, placeholder: Arc<Placeholder>) {
        let Placeholder { file, source, .. } = &*placeholder;
        let is_filled = self.filler.fill(file, source);
        let awaited = lock(&self.awaited).remove(&file.as_raw_fd());
        let mut pause = awaited.and_then(|awaited| awaited.pause);
        // A waiting process has passed the check of permissions, and must begin again to be refused.
        // One that executes the file must not go on while we still have it open for writing.
        let is_program = is_filled && is_program(&placeholder);
        if pause.is_none() && (!is_filled || is_program) {
            pause = Some(self.processes.pause());
        }
        self.kill_if_expired(&placeholder);
        // Changing a file's attributes makes the kernel end an overdue lease, so that comes after
        // the check above.
        let finished = if is_filled { finish(file, source) } else { set_permissions(file, 0) };
        // Root is refused nothing, and would read what is not there.
        let is_safe = is_filled || !rustix::process::geteuid().is_root();
        if finished.is_err() || !is_safe {
            self.processes.kill();
        }
        // Closing the file gives up the lease too, unless a helper process has a copy of it.
        let _ = control(file, libc::F_SETLEASE, libc::F_UNLCK);
        let own_path = format!("/proc/self/fd/{}", file.as_raw_fd());
        let reader = is_program.then(|| File::open(own_path));
        drop(placeholder);
        if let Some(Ok(reader)) = reader {
            await_last_writer(&reader);
        }
        drop(pause);
    }

    /// Pauses the job while a file is late, as it is when the shared file system hangs.
    fn pause_for_late_files(&self) {
        for awaited in lock(&self.awaited).values_mut() {
            if awaited.since.elapsed() > self.patience {
                // The new pause comes first, and stops again what someone else has continued.
                awaited.pause = Some(self.processes.pause());
                self.kill_if_expired(&awaited.placeholder);
            }
        }
    }

    fn kill_if_expired(&self, placeholder: &Placeholder) {
        let info =
            fs::read_to_string(format!("/proc/self/fdinfo/{}", placeholder.file.as_raw_fd()));
        // Once it has expired, it is listed as an active lease for reading.
        if info.is_ok_and(|info| !info.contains("BREAKING")) {
            let path = placeholder.source.path.display();
            self.filler.warn(format!("{path} was preloaded too late, so the job is killed"));
            self.processes.kill();
        }
    }
}

impl Drop for Leases {
    fn drop(&mut self) {
        self.processes.kill();
    }
}

/// The watching thread's whole life.
fn watch(leases: &Weak<Leases>, signals: &Signals) {
    loop {
        let notice = signals.wait();
        let Some(leases) = leases.upgrade() else { return };
        match notice {
            Notice::Opened(descriptor) => leases.begin_filling(descriptor),
            Notice::Overflow => {
                for descriptor in leases.find_broken() {
                    leases.begin_filling(descriptor);
                }
            }
            Notice::Nothing => {}
        }
        leases.pause_for_late_files();
    }
}

/// Whether a filled placeholder may have been opened in order to be executed.
fn is_program(placeholder: &Placeholder) -> bool {
    let name = Path::new(&placeholder.source.path).file_name().unwrap_or_default().as_bytes();
    let is_library = name.ends_with(b".so") || name.windows(4).any(|part| part == b".so.");
    let mut start = [0; 4];
    placeholder.source.attributes.permissions & 0o111 != 0
        && !is_library
        && placeholder.file.read_exact_at(&mut start, 0).is_ok()
        && (start.starts_with(b"#!") || start == *b"\x7fELF")
}

/// Waits until no process has a file open for writing, which is when it can be leased for reading.
fn await_last_writer(reader: &File) {
    let deadline = Instant::now() + CLOSING_TIME;
    while control(reader, libc::F_SETLEASE, libc::F_RDLCK).is_err() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_micros(200));
    }
    let _ = control(reader, libc::F_SETLEASE, libc::F_UNLCK);
}

/// Gives a placeholder that has just been written its final size and its attributes.
fn finish(mut file: &File, source: &Source) -> io::Result<()> {
    // The original may have shrunk since it was listed.
    let bytes = file.stream_position()?;
    file.set_len(bytes)?;
    rustix::fs::futimens(file, &source.attributes.times())?;
    set_permissions(file, source.attributes.permissions)
}

fn set_permissions(file: &File, permissions: u32) -> io::Result<()> {
    file.set_permissions(Permissions::from_mode(permissions))
}

fn control(file: &File, command: i32, value: i32) -> io::Result<i32> {
    // SAFETY: the commands that this is given take an integer, and no pointer.
    check_call(unsafe { libc::fcntl(file.as_raw_fd(), command, value) })
}

/// What the kernel has told the watching thread.
enum Notice {
    /// A process waits for the placeholder with this descriptor.
    Opened(RawFd),
    /// There were too many signals to say which.
    Overflow,
    Nothing,
}

/// The signals of leases, which are blocked in this thread so that it can wait for them.
struct Signals(libc::sigset_t);

/// The beginning of a `siginfo_t` for those signals.
#[repr(C)]
struct PollInfo {
    header: [i32; 3],
    band: libc::c_long,
    descriptor: RawFd,
}

impl Signals {
    fn block() -> Self {
        // SAFETY: all zeroes is the empty set, and the old mask is not asked for.
        unsafe {
            let mut set = zeroed();
            libc::sigaddset(&mut set, libc::SIGRTMIN());
            libc::sigaddset(&mut set, libc::SIGIO);
            libc::pthread_sigmask(libc::SIG_BLOCK, &set, std::ptr::null_mut());
            Self(set)
        }
    }

    /// Waits for one tick at most.
    fn wait(&self) -> Notice {
        let timeout = libc::timespec { tv_sec: 0, tv_nsec: TICK.subsec_nanos().into() };
        // SAFETY: the call fills in our own structure, which is larger than a `PollInfo`.
        let (signal, descriptor) = unsafe {
            let mut info: libc::siginfo_t = zeroed();
            let signal = libc::sigtimedwait(&self.0, &mut info, &timeout);
            (signal, (*(&raw const info).cast::<PollInfo>()).descriptor)
        };
        match signal {
            -1 => Notice::Nothing,
            libc::SIGIO => Notice::Overflow,
            _ => Notice::Opened(descriptor),
        }
    }
}
