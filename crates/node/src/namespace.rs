//! A private view of the file system, which needs no privilege.
//!
//! A process with threads can neither make nor join one. Whatever must happen inside is therefore
//! done by a forked *helper*, and the caller's own view never changes.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use regatta_host::Process;
use rustix::fs::{Mode, OFlags, StatVfsMountFlags};
use rustix::mount::{self, MountFlags, MountPropagationFlags};
use rustix::process::{self, Signal};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::sys::{self, Forked};

/// The user namespace that all of this process's namespaces share. Processes of two different ones
/// could not read each other's memory, as MPI does between a job and one that it has spawned.
static USERS: Mutex<Option<Arc<File>>> = Mutex::new(None);

/// A mount namespace. It begins as a copy of ours, and goes on getting the mounts that ours gets.
#[derive(Debug)]
pub struct Namespace {
    /// The user namespace that owns it, in which this user is herself. Root needs none.
    users: Option<Arc<File>>,
    mounts: File,
}

impl Namespace {
    /// Makes one, or says why this node allows none.
    pub fn new() -> io::Result<Self> {
        let mut users = USERS.lock().unwrap_or_else(PoisonError::into_inner);
        let (helper, has_new_users) = Helper::start(|| unshare(users.as_deref()))
            .map_err(|error| io::Error::other(format!("user namespaces are refused: {error}")))?;
        let open = |kind: &str| File::open(format!("/proc/{}/ns/{kind}", helper.pid));
        if has_new_users {
            *users = Some(Arc::new(open("user")?));
        }
        Ok(Self { users: users.clone(), mounts: open("mnt")? })
    }

    /// Runs `work` inside, in a copy of this process. It must take no lock, and must not log.
    pub fn run<T: Serialize + DeserializeOwned>(
        &self,
        work: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        let (_, result) = Helper::start(|| self.join().and_then(|()| work()))?;
        Ok(result)
    }

    /// Opens for reading what an absolute path without links names inside.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        let (helper, ()) = Helper::start(|| self.join())?;
        let root = format!("/proc/{}/root", helper.pid);
        File::open(Path::new(&root).join(path.strip_prefix("/").unwrap_or(path)))
    }

    /// Makes a folder at an absolute path without links, and mounts memory on it inside.
    pub fn memory_folder(&self, path: PathBuf) -> io::Result<MemoryFolder> {
        fs::create_dir(&path)?;
        let flags = MountFlags::NOSUID | MountFlags::NODEV;
        self.run(|| Ok(mount::mount("regatta", &path, "tmpfs", flags, c"mode=700")?))?;
        Ok(MemoryFolder { top: self.open(&path)?, path })
    }

    /// Whether the processes inside are refused our descriptors in `/proc`, as those of another user
    /// namespace are.
    pub fn hides_our_descriptors(&self) -> bool {
        self.users.is_some()
    }

    /// Whether a process is inside.
    pub fn holds(&self, process: &Process) -> bool {
        let identity = |metadata: fs::Metadata| (metadata.dev(), metadata.ino());
        let its = fs::metadata(format!("/proc/{}/ns/mnt", process.pid)).map(identity);
        its.is_ok_and(|its| self.mounts.metadata().is_ok_and(|ours| identity(ours) == its))
    }

    /// Moves this process inside, where it starts from the root folder. It allocates nothing.
    pub(crate) fn join(&self) -> io::Result<()> {
        if let Some(users) = &self.users {
            join(users.as_fd())?;
        }
        join(self.mounts.as_fd())
    }

    /// Shows `source` in the place of `target`, and lets nobody change it there. It is for the work
    /// of [`Namespace::run`].
    pub fn cover(target: &Path, source: &Path) -> io::Result<()> {
        // Within a user namespace, a mount may not lose these.
        const KEPT: [(StatVfsMountFlags, MountFlags); 3] = [
            (StatVfsMountFlags::NOSUID, MountFlags::NOSUID),
            (StatVfsMountFlags::NODEV, MountFlags::NODEV),
            (StatVfsMountFlags::NOEXEC, MountFlags::NOEXEC),
        ];
        let present = rustix::fs::statvfs(source)?.f_flag;
        let mut flags = MountFlags::BIND | MountFlags::RDONLY;
        for (shown, flag) in KEPT {
            flags.set(flag, present.contains(shown));
        }
        mount::mount_bind(source, target)?;
        Ok(mount::mount_remount(target, flags, "")?)
    }
}

/// A folder in memory whose files only the processes of one [`Namespace`] can name. They vanish
/// with that namespace, or when the folder is removed.
#[derive(Debug)]
pub struct MemoryFolder {
    /// Its path inside.
    pub path: PathBuf,
    /// The open folder, through which we reach it from outside.
    pub top: File,
}

impl MemoryFolder {
    /// Makes a file in it, and opens that for reading and writing.
    pub fn create(&self, name: &str) -> io::Result<File> {
        let flags = OFlags::CREATE | OFlags::EXCL | OFlags::RDWR | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(&self.top, name, flags, Mode::RWXU)?.into())
    }
}

fn join(namespace: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: it takes no pointer.
    sys::check_call(unsafe { libc::setns(namespace.as_raw_fd(), 0) })?;
    Ok(())
}

/// Gives this process mounts of its own, and says whether that took a new user namespace.
fn unshare(users: Option<&File>) -> io::Result<bool> {
    // SAFETY: it takes no pointer, and these flags leave the table of descriptors alone.
    let leave = |flags| sys::check_call(unsafe { libc::unshare(flags) });
    let uid = process::geteuid().as_raw();
    let gid = process::getegid().as_raw();
    if let Some(users) = users {
        join(users.as_fd())?;
    }
    let needs_users = leave(libc::CLONE_NEWNS).is_err();
    if needs_users {
        leave(libc::CLONE_NEWUSER | libc::CLONE_NEWNS)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
        fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))?;
    }
    mount::mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
    Ok(needs_users)
}

/// A copy of this process that has done its work, and stays until it is dropped.
struct Helper {
    pid: u32,
}

impl Helper {
    fn start<T: Serialize + DeserializeOwned>(
        work: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<(Self, T)> {
        let (mut reader, writer) = io::pipe()?;
        let Forked::Parent { child } = sys::fork()? else { answer(writer, work) };
        let helper = Self { pid: child };
        drop(writer);
        let mut length = [0; size_of::<usize>()];
        reader.read_exact(&mut length).map_err(|_| io::Error::other("a helper process died"))?;
        let mut bytes = vec![0; usize::from_ne_bytes(length)];
        reader.read_exact(&mut bytes)?;
        let result: Result<T, String> = postcard::from_bytes(&bytes).map_err(io::Error::other)?;
        Ok((helper, result.map_err(io::Error::other)?))
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        sys::signal_process(self.pid, libc::SIGKILL);
        if sys::ended_child(Some(self.pid), 0).is_ok() {
            sys::collect(self.pid);
        }
    }
}

/// A helper's whole life.
fn answer<T: Serialize>(mut pipe: io::PipeWriter, work: impl FnOnce() -> io::Result<T>) -> ! {
    let die_with_parent = || process::set_parent_process_death_signal(Some(Signal::KILL));
    let parent = process::getppid();
    let _ = die_with_parent();
    if let Ok(result) = catch_unwind(AssertUnwindSafe(work))
        && let Ok(bytes) = postcard::to_stdvec(&result.map_err(|error| error.to_string()))
        && pipe.write_all(&[&bytes.len().to_ne_bytes()[..], &bytes].concat()).is_ok()
    {
        while process::getppid() == parent {
            std::thread::sleep(std::time::Duration::from_secs(1));
        }
    }
    sys::exit_at_once(1)
}
