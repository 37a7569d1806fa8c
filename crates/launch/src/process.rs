//! Starts a rank's process. Like `posix_spawn`, the child borrows our memory until it executes, which
//! is much cheaper than a fork; unlike it, the child can be bound and limited first.

use std::ffi::{CString, OsStr, OsString, c_char, c_int, c_void};
use std::io;
use std::mem::{MaybeUninit, zeroed};
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{null, null_mut};

use crate::hints::Environment;
use crate::{signals, sys};

/// The child's stack, besides the copy of the arguments that a script without `#!` needs.
const STACK: usize = 64 << 10;

/// What a process does to itself before it executes its program.
#[derive(Default)]
pub(crate) struct Preparation<'a> {
    /// Its standard input, output and error; with none it has ours.
    pub(crate) streams: Option<[RawFd; 3]>,
    pub(crate) cwd: Option<&'a OsStr>,
    pub(crate) leads_a_group: bool,
    pub(crate) limits: &'a [(u32, u64)],
    pub(crate) umask: Option<u32>,
    /// A processor mask; empty to stay unbound.
    pub(crate) affinity: &'a [u64],
    /// A descriptor to keep open, and those to write a byte to.
    pub(crate) inherited: Option<RawFd>,
    pub(crate) tickets: &'a [RawFd],
}

struct Child<'a> {
    preparation: &'a Preparation<'a>,
    path: CString,
    cwd: Option<CString>,
    argv: Vec<*const c_char>,
    env: Vec<*const c_char>,
    mask: libc::sigset_t,
    /// Set by a child that could not execute.
    errno: c_int,
}

fn c_string(parts: &[&OsStr]) -> io::Result<CString> {
    Ok(CString::new(Vec::from_iter(parts.iter().map(|part| part.as_bytes())).concat())?)
}

fn pointers(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([null()]).collect()
}

impl Preparation<'_> {
    /// Starts a process that dies with the calling thread, and gives its pid.
    pub(crate) fn spawn(
        &self,
        path: &Path,
        argv: &[OsString],
        env: &Environment,
    ) -> io::Result<u32> {
        let argv: Vec<_> = argv.iter().map(|word| c_string(&[word])).collect::<Result<_, _>>()?;
        let pair = |(name, value): (&OsString, &OsString)| c_string(&[name, "=".as_ref(), value]);
        let env: Vec<_> = env.iter().map(pair).collect::<Result<_, _>>()?;
        let mut stack = Box::<[u128]>::new_uninit_slice(STACK / size_of::<u128>() + argv.len());
        let top: *mut MaybeUninit<u128> = stack.as_mut_ptr_range().end;
        let (path, cwd) =
            (c_string(&[path.as_ref()])?, self.cwd.map(|cwd| c_string(&[cwd])).transpose()?);
        // SAFETY: this thread is suspended until the child has executed or exited, so the child has
        // the stack and `child` to itself. Signals are blocked until it has dropped our handlers.
        let (pid, errno) = unsafe {
            let (argv, env) = (pointers(&argv), pointers(&env));
            let mut child =
                Child { preparation: self, path, cwd, argv, env, mask: zeroed(), errno: 0 };
            let mut all = zeroed();
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut child.mask);
            let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
            let pid = libc::clone(enter, top.cast(), flags, (&raw mut child).cast());
            let errno = if pid == -1 { *libc::__errno_location() } else { child.errno };
            if pid != -1 && errno != 0 {
                libc::waitpid(pid, null_mut(), 0);
            }
            libc::pthread_sigmask(libc::SIG_SETMASK, &child.mask, null_mut());
            (pid, errno)
        };
        if errno == 0 { Ok(pid as u32) } else { Err(io::Error::from_raw_os_error(errno)) }
    }
}

extern "C" fn enter(child: *mut c_void) -> c_int {
    // SAFETY: `spawn` passes a `Child` that nobody else touches meanwhile.
    unsafe {
        let child = &mut *child.cast::<Child<'_>>();
        child.execute();
        child.errno = *libc::__errno_location();
        libc::_exit(127)
    }
}

impl Child<'_> {
    /// Returns only on failure. Other threads go on in the same memory, so it must not allocate.
    fn execute(&self) -> Option<()> {
        let check = |result: c_int| (result != -1).then_some(());
        let Preparation { streams, limits, affinity, tickets, .. } = *self.preparation;
        for signal in
            signals::caught().filter(|&signal| !sys::is_ignored(signal)).chain([libc::SIGPIPE])
        {
            sys::restore_default(signal);
        }
        // SAFETY: these are plain system calls, on strings and lists that `spawn` keeps alive.
        unsafe {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            for (target, source) in (0..).zip(streams.into_iter().flatten()) {
                check(libc::dup2(source, target))?;
            }
            self.cwd.as_ref().map_or(Some(()), |cwd| check(libc::chdir(cwd.as_ptr())))?;
            if self.preparation.leads_a_group {
                check(libc::setpgid(0, 0))?;
            }
            self.preparation.umask.map(|mask| libc::umask(mask));
            for &(resource, wanted) in limits {
                let mut limit = zeroed();
                libc::getrlimit(resource, &mut limit);
                if limit.rlim_cur != wanted {
                    limit.rlim_cur = wanted.min(limit.rlim_max);
                    libc::setrlimit(resource, &limit);
                }
            }
            if !affinity.is_empty() {
                check(libc::sched_setaffinity(0, size_of_val(affinity), affinity.as_ptr().cast()))?;
            }
            self.preparation.inherited.map(|fd| libc::fcntl(fd, libc::F_SETFD, 0));
            for &ticket in tickets {
                libc::write(ticket, c"0".as_ptr().cast(), 1);
            }
            libc::pthread_sigmask(libc::SIG_SETMASK, &self.mask, null_mut());
            check(libc::execvpe(self.path.as_ptr(), self.argv.as_ptr(), self.env.as_ptr()))
        }
    }
}
