//! Pausing a thread for a moment with ptrace, to copy its registers and stack.

use std::io;
use std::mem::zeroed;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use crate::memory::{Memory, ThreadCopy};
use crate::registers::{RawRegisters, Registers};

/// A copy that is being made.
pub(crate) struct PendingCopy(mpsc::Receiver<io::Result<ThreadCopy>>);

impl PendingCopy {
    /// Starts to pause a thread. That is done by a thread of its own, for three reasons: many can
    /// wait for a processor at once, one that never pauses holds up nothing, and whatever goes wrong
    /// the kernel lets the traced thread go when its tracer ends.
    pub(crate) fn start(tid: u32, memory: Memory) -> Self {
        let (sender, copy) = mpsc::channel();
        let thread = std::thread::Builder::new().name("pause".into()).stack_size(128 << 10);
        let _ = thread.spawn(move || drop(sender.send(copy_paused(tid as i32, memory))));
        Self(copy)
    }

    pub(crate) fn wait_until(self, deadline: Instant) -> io::Result<ThreadCopy> {
        let copy = self.0.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        copy.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
    }
}

/// The type of ptrace's first argument, which differs between C libraries.
#[cfg(target_env = "gnu")]
type Request = libc::c_uint;
#[cfg(not(target_env = "gnu"))]
type Request = libc::c_int;

/// Makes a request that takes no pointer.
fn ptrace(request: Request, tid: i32, data: usize) -> io::Result<()> {
    // SAFETY: the requests that come here read and write none of our memory.
    let status = unsafe { libc::ptrace(request, tid, 0usize, data) };
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Gets or sets the general registers.
fn transfer_registers(request: Request, tid: i32, raw: &mut RawRegisters) -> io::Result<()> {
    let iov_len = size_of::<libc::user_regs_struct>();
    let mut place = libc::iovec { iov_base: raw.as_mut_ptr().cast(), iov_len };
    // SAFETY: the kernel touches at most `iov_len` bytes, which `raw` has.
    let status = unsafe { libc::ptrace(request, tid, libc::NT_PRSTATUS as usize, &raw mut place) };
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn copy_paused(tid: i32, memory: Memory) -> io::Result<ThreadCopy> {
    ptrace(libc::PTRACE_SEIZE, tid, 0)?;
    ptrace(libc::PTRACE_INTERRUPT, tid, 0)?;
    let signal = await_pause(tid)?;
    let paused = Instant::now();
    let mut raw: RawRegisters = [0; _];
    let copy = transfer_registers(libc::PTRACE_GETREGSET, tid, &mut raw)
        .map(|()| ThreadCopy::take(Registers::from_ptrace(&raw), memory));
    if signal == 0 && restart_if_interrupted(&mut raw) {
        let _ = transfer_registers(libc::PTRACE_SETREGSET, tid, &mut raw);
    }
    let pause: Duration = paused.elapsed();
    ptrace(libc::PTRACE_DETACH, tid, signal as usize)?;
    tracing::debug!("paused thread {tid} for {} us", pause.as_micros());
    copy
}

/// Waits for the pause, and returns the signal that the thread was about to take, or 0. It does not
/// wait for an exit, which would take the status from the thread's parent.
fn await_pause(tid: i32) -> io::Result<i32> {
    loop {
        // SAFETY: the call fills in the zeroed structure.
        let (result, status) = unsafe {
            let mut info: libc::siginfo_t = zeroed();
            let options = libc::WSTOPPED | libc::__WALL;
            (libc::waitid(libc::P_PID, tid as libc::id_t, &mut info, options), info.si_status())
        };
        if result == 0 {
            // Above the signal is the number of a ptrace event, such as the pause that was asked for.
            return Ok(if status >> 8 == 0 { status } else { 0 });
        }
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
}

/// A few system calls fail with EINTR after any pause. This has the kernel start them again, as it
/// does all others, unless a signal handler runs. Returns whether it changed the registers.
#[cfg(target_arch = "x86_64")]
fn restart_if_interrupted(raw: &mut RawRegisters) -> bool {
    use libc::*;
    const RESULT: usize = 10;
    const NUMBER: usize = 15;
    const ERESTARTNOHAND: i64 = 514;
    let never_restarted = [
        SYS_epoll_wait,
        SYS_epoll_pwait,
        SYS_epoll_pwait2,
        SYS_rt_sigtimedwait,
        SYS_semop,
        SYS_semtimedop,
        SYS_io_getevents,
        // These, on a socket with a time limit.
        SYS_accept,
        SYS_accept4,
        SYS_read,
        SYS_recvfrom,
        SYS_recvmsg,
        SYS_sendto,
        SYS_sendmsg,
    ];
    let was_interrupted =
        raw[RESULT] as i64 == -i64::from(EINTR) && never_restarted.contains(&(raw[NUMBER] as i64));
    if was_interrupted {
        raw[RESULT] = -ERESTARTNOHAND as u64;
    }
    was_interrupted
}

#[cfg(not(target_arch = "x86_64"))]
fn restart_if_interrupted(_: &mut RawRegisters) -> bool {
    false
}
