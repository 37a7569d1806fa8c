//! Starts a process. As with `posix_spawn`, the child borrows our memory until it executes, which is
//! much cheaper than a fork. Unlike with it, the child can be bound and limited first.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString, c_char, c_int, c_void};
use std::io;
use std::mem::{MaybeUninit, zeroed};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::ptr::{null, null_mut};
use std::time::Instant;

use crate::child::Child;
use crate::limits::Limit;
use crate::namespace::Namespace;
use crate::signals;
use crate::sys::{self, check_call};

/// The child's stack, besides the copy of the arguments that a script without `#!` needs.
const STACK_BYTES: usize = 64 << 10;

/// The variables of a process, by name.
pub type Environment = BTreeMap<OsString, OsString>;

/// What a process executes.
#[derive(Clone, Debug)]
pub struct Program {
    /// The file to execute. A bare name is looked for on our own `PATH`. A script without `#!` is
    /// given to the shell.
    pub path: PathBuf,
    /// Its name and its arguments.
    pub argv: Vec<OsString>,
    /// All of its variables.
    pub env: Environment,
}

impl Program {
    /// What `command` describes, with our own variables where it does not change them.
    pub fn of(command: &Command) -> Self {
        let mut env: Environment = std::env::vars_os().collect();
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => env.insert(name.into(), value.into()),
                None => env.remove(name),
            };
        }
        let argv = [command.get_program()].into_iter().chain(command.get_args());
        Self { path: command.get_program().into(), argv: argv.map(OsString::from).collect(), env }
    }
}

/// What a new process does to itself before it executes its program. By default it does nothing.
#[derive(Clone, Copy, Default)]
pub struct Spawn<'a> {
    /// Its standard input, output and error. Where there is none, it has ours.
    pub streams: [Option<BorrowedFd<'a>>; 3],
    /// Its working directory, if not ours.
    pub cwd: Option<&'a Path>,
    /// Whether it gets a process group of its own, which Ctrl-C does not reach.
    pub leads_a_group: bool,
    /// Whether it is killed when the thread that starts it ends.
    pub dies_with_thread: bool,
    /// The limits that it takes on.
    pub limits: &'a [Limit],
    /// Its umask, if not ours.
    pub umask: Option<u32>,
    /// The processors that it is bound to. With none it stays as free as we are.
    pub cpus: &'a [u32],
    /// A descriptor that stays open in its program, under the same number.
    pub inherited: Option<BorrowedFd<'a>>,
    /// Files to which it writes `0`, as a process does to join a cgroup.
    pub enrolments: &'a [BorrowedFd<'a>],
    /// Its view of the file system, if not ours. With one, `cwd` must be an absolute path.
    pub namespace: Option<&'a Namespace>,
}

impl Spawn<'_> {
    /// Starts `program`. An error is the reason why it could not be executed.
    pub fn start(&self, program: &Program) -> io::Result<Child> {
        self.start_with(program, &Environment::new())
    }

    /// The same, with `own_env` besides or in the place of the program's variables. Many processes
    /// can thus share one program.
    pub(crate) fn start_with(&self, program: &Program, own_env: &Environment) -> io::Result<Child> {
        let mut argv = StringList::default();
        for word in &program.argv {
            argv.push(&[word])?;
        }
        let mut env = StringList::default();
        let shared_env = program.env.iter().filter(|(name, _)| !own_env.contains_key(*name));
        for (name, value) in shared_env.chain(own_env) {
            env.push(&[name, "=".as_ref(), value])?;
        }
        let mut starting = Starting {
            spawn: self,
            path: c_string(&program.path)?,
            cwd: self.cwd.map(c_string).transpose()?,
            argv: argv.pointers(),
            env: env.pointers(),
            cpu_mask: cpu_mask(self.cpus),
            errno: 0,
        };
        let started = Instant::now();
        let pid = starting.clone_and_execute()?;
        Ok(Child::new(pid, started))
    }
}

fn c_string(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

/// Arguments or variables, one after another and each ended by a zero byte.
#[derive(Default)]
struct StringList {
    bytes: Vec<u8>,
    starts: Vec<usize>,
}

impl StringList {
    /// Adds the string that is made of `parts`.
    fn push(&mut self, parts: &[&OsStr]) -> io::Result<()> {
        let start = self.bytes.len();
        for part in parts {
            self.bytes.extend_from_slice(part.as_bytes());
        }
        if self.bytes[start..].contains(&0) {
            let cause = "an argument or a variable holds a zero byte";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, cause));
        }
        self.bytes.push(0);
        self.starts.push(start);
        Ok(())
    }

    /// The list as `execve` takes it.
    fn pointers(&self) -> Vec<*const c_char> {
        let pointer = |&start: &usize| self.bytes[start..].as_ptr().cast();
        self.starts.iter().map(pointer).chain([null()]).collect()
    }
}

/// Processors as the kernel takes them, a bit for each.
fn cpu_mask(cpus: &[u32]) -> Vec<u64> {
    let words = cpus.iter().max().map_or(0, |last| *last as usize / 64 + 1);
    let mut mask = vec![0; words];
    for &cpu in cpus {
        mask[cpu as usize / 64] |= 1 << (cpu % 64);
    }
    mask
}

/// All that the child needs between its creation and its program. It is made beforehand, because
/// the child must not allocate.
struct Starting<'a> {
    spawn: &'a Spawn<'a>,
    path: CString,
    cwd: Option<CString>,
    argv: Vec<*const c_char>,
    env: Vec<*const c_char>,
    cpu_mask: Vec<u64>,
    /// Set by a child that could not execute.
    errno: c_int,
}

extern "C" fn run_child(starting: *mut c_void) -> c_int {
    // SAFETY: `clone_and_execute` passes a `Starting` that nobody else touches meanwhile.
    unsafe {
        let starting = &mut *starting.cast::<Starting<'_>>();
        let Err(error) = starting.execute();
        starting.errno = error.raw_os_error().unwrap_or(libc::EINVAL);
        libc::_exit(127)
    }
}

impl Starting<'_> {
    fn clone_and_execute(&mut self) -> io::Result<u32> {
        let words = STACK_BYTES / size_of::<u128>() + self.argv.len();
        let mut stack = Box::<[u128]>::new_uninit_slice(words);
        let top: *mut MaybeUninit<u128> = stack.as_mut_ptr_range().end;
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        // SAFETY: this thread is suspended until the child has executed or exited, so the child has
        // the stack and `self` to itself. Signals are blocked until it has dropped our handlers.
        let (pid, cloned) = unsafe {
            let mut all = zeroed();
            let mut before = zeroed();
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
            let pid = libc::clone(run_child, top.cast(), flags, (&raw mut *self).cast());
            let cloned = check_call(pid);
            libc::pthread_sigmask(libc::SIG_SETMASK, &before, null_mut());
            (pid as u32, cloned)
        };
        cloned?;
        if self.errno != 0 {
            sys::ended_child(Some(pid), 0)?;
            sys::collect(pid);
            return Err(io::Error::from_raw_os_error(self.errno));
        }
        Ok(pid)
    }

    /// Runs in the child. Other threads go on in the same memory, so it must not allocate.
    fn execute(&self) -> io::Result<std::convert::Infallible> {
        let spawn = self.spawn;
        for signal in signals::handled() {
            sys::remove_handler(signal);
        }
        // Rust's runtime ignores this one, which other programs do not expect.
        sys::restore_default(libc::SIGPIPE);
        for limit in spawn.limits {
            limit.apply();
        }
        if let Some(namespace) = spawn.namespace {
            namespace.join()?;
        }
        // SAFETY: these are plain system calls, on strings and lists that `start` keeps alive.
        unsafe {
            if spawn.dies_with_thread {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            }
            for (target, source) in (0..).zip(spawn.streams) {
                if let Some(source) = source {
                    check_call(libc::dup2(source.as_raw_fd(), target))?;
                }
            }
            if let Some(cwd) = &self.cwd {
                check_call(libc::chdir(cwd.as_ptr()))?;
            }
            if spawn.leads_a_group {
                check_call(libc::setpgid(0, 0))?;
            }
            if let Some(umask) = spawn.umask {
                libc::umask(umask);
            }
            if !self.cpu_mask.is_empty() {
                let mask = &self.cpu_mask[..];
                check_call(libc::sched_setaffinity(0, size_of_val(mask), mask.as_ptr().cast()))?;
            }
            if let Some(inherited) = spawn.inherited {
                libc::fcntl(inherited.as_raw_fd(), libc::F_SETFD, 0);
            }
            for enrolment in spawn.enrolments {
                libc::write(enrolment.as_raw_fd(), c"0".as_ptr().cast(), 1);
            }
            let no_signals = zeroed();
            libc::pthread_sigmask(libc::SIG_SETMASK, &no_signals, null_mut());
            libc::execvpe(self.path.as_ptr(), self.argv.as_ptr(), self.env.as_ptr());
        }
        Err(io::Error::last_os_error())
    }
}
