//! The calls that have no safe wrapper.

use std::ffi::CString;
use std::io;
use std::mem::{MaybeUninit, zeroed};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ptr::null_mut;
use std::time::Duration;

use crate::message::{Exit, Usage};

/// A set of signals.
pub(crate) struct Signals(libc::sigset_t);

impl Signals {
    pub(crate) fn of(signals: impl IntoIterator<Item = i32>) -> Self {
        // SAFETY: all zeroes is the empty set, and `sigaddset` only writes to it.
        unsafe {
            let mut set = zeroed();
            for signal in signals {
                libc::sigaddset(&mut set, signal);
            }
            Self(set)
        }
    }

    pub(crate) fn block(&self, blocked: bool) {
        let how = if blocked { libc::SIG_BLOCK } else { libc::SIG_UNBLOCK };
        // SAFETY: the set is initialised, and the old mask is not asked for.
        unsafe { libc::pthread_sigmask(how, &self.0, null_mut()) };
    }

    /// Waits for one of them, which must be blocked.
    pub(crate) fn wait(&self) -> i32 {
        // SAFETY: the set is initialised, and no details are asked for.
        unsafe { libc::sigwaitinfo(&self.0, null_mut()) }
    }
}

pub(crate) fn is_ignored(signal: i32) -> bool {
    // SAFETY: a null new action only reads the present one, into memory that we own.
    unsafe {
        let mut action: libc::sigaction = zeroed();
        libc::sigaction(signal, null_mut(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

pub(crate) fn restore_default(signal: i32) {
    // SAFETY: the default action runs no code of ours.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
}

/// Makes a write past the limit on file sizes fail like one to a full disk, and not end the process.
/// A handler, unlike ignoring, is not inherited by the programs that we start.
pub fn survive_file_size_limit() {
    extern "C" fn do_nothing(_: i32) {}
    if !is_ignored(libc::SIGXFSZ) {
        // SAFETY: the handler touches nothing.
        unsafe { libc::signal(libc::SIGXFSZ, do_nothing as *const () as libc::sighandler_t) };
    }
}

pub(crate) fn ignore(signal: i32) {
    // SAFETY: ignoring runs no code of ours.
    unsafe { libc::signal(signal, libc::SIG_IGN) };
}

/// Signals a process, or with a negative number a process group.
pub(crate) fn kill(target: i32, signal: i32) {
    // SAFETY: it takes no pointer. A process that is already gone is no error to us.
    unsafe { libc::kill(target, signal) };
}

/// Gives the child's pid in the parent, and none in the child. There must be no other thread.
pub(crate) fn fork() -> io::Result<Option<i32>> {
    // SAFETY: with one thread, the child is a whole and consistent copy.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        pid => Ok(Some(pid).filter(|&pid| pid != 0)),
    }
}

/// A child of this thread that has ended and can still be inspected. Other threads' children are
/// left to them. It fails if there is no child at all.
pub(crate) fn ended_child() -> io::Result<Option<i32>> {
    let options = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WNOTHREAD;
    // SAFETY: the call fills in the zeroed structure, whose pid stays zero if nobody has ended.
    unsafe {
        let mut info: libc::siginfo_t = zeroed();
        if libc::waitid(libc::P_ALL, 0, &mut info, options) != 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(Some(info.si_pid()).filter(|&pid| pid != 0))
    }
}

/// Collects a child that has ended, with its I/O counters, which go with it.
pub(crate) fn reap_rank(pid: i32) -> Option<(Exit, Usage)> {
    let text = std::fs::read_to_string(format!("/proc/{pid}/io")).unwrap_or_default();
    let counter = |name| text.lines().find_map(|line| line.strip_prefix(name)?.parse().ok());
    let io = (|| {
        Some([counter("rchar: ")?, counter("wchar: ")?, counter("syscr: ")?, counter("syscw: ")?])
    })();
    reap(pid).map(|(exit, usage)| (exit, Usage { io, ..usage }))
}

/// Collects a child, if it has ended.
pub(crate) fn reap(pid: i32) -> Option<(Exit, Usage)> {
    let (mut status, mut usage) = (0, MaybeUninit::<libc::rusage>::zeroed());
    // SAFETY: both pointers are to our own memory, and zeroes are a valid `rusage`.
    let usage = unsafe {
        (libc::wait4(pid, &mut status, libc::WNOHANG, usage.as_mut_ptr()) == pid)
            .then(|| usage.assume_init())?
    };
    let time = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    let exit = if libc::WIFSIGNALED(status) {
        Exit::Signal(libc::WTERMSIG(status))
    } else {
        Exit::Code(libc::WEXITSTATUS(status))
    };
    let peak_memory_bytes = usage.ru_maxrss as u64 * 1024;
    Some((
        exit,
        Usage {
            user: time(usage.ru_utime),
            system: time(usage.ru_stime),
            peak_memory_bytes,
            ..Usage::default()
        },
    ))
}

/// The soft limits that a rank inherits from the user's shell.
pub(crate) fn limits() -> Vec<(u32, u64)> {
    use libc::*;
    let read = |resource| {
        let mut limit = rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: the pointer is to our own structure.
        (unsafe { getrlimit(resource, &mut limit) } == 0).then_some((resource, limit.rlim_cur))
    };
    let kinds = [
        RLIMIT_CORE,
        RLIMIT_CPU,
        RLIMIT_DATA,
        RLIMIT_FSIZE,
        RLIMIT_MEMLOCK,
        RLIMIT_NOFILE,
        RLIMIT_STACK,
        RLIMIT_AS,
    ];
    kinds.into_iter().filter_map(read).collect()
}

/// Keeps threads from making heaps of their own, which costs a short run more than they save.
pub(crate) fn share_one_heap() {
    // SAFETY: it only sets a number in the allocator.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
}

pub(crate) fn syslog(priority: i32, text: &str) {
    let text = CString::new(text.replace('\0', " ")).unwrap_or_default();
    // SAFETY: the format takes the one string that it is given.
    unsafe { libc::syslog(libc::LOG_USER | priority, c"%s".as_ptr(), text.as_ptr()) };
}

/// The addresses by which other hosts might reach this one.
pub(crate) fn interface_addresses() -> Vec<IpAddr> {
    let (mut list, mut addresses) = (null_mut(), Vec::new());
    // SAFETY: the list is the C library's, is read by each entry's family, and is freed once.
    unsafe {
        if libc::getifaddrs(&mut list) != 0 {
            return addresses;
        }
        for entry in std::iter::successors(list.as_ref(), |entry| entry.ifa_next.as_ref()) {
            match entry.ifa_addr.as_ref().map(|address| i32::from(address.sa_family)) {
                _ if entry.ifa_flags & libc::IFF_UP as u32 == 0 => {}
                Some(libc::AF_INET) => {
                    let address = entry.ifa_addr.cast::<libc::sockaddr_in>().read_unaligned();
                    addresses.push(Ipv4Addr::from(u32::from_be(address.sin_addr.s_addr)).into());
                }
                Some(libc::AF_INET6) => {
                    let address = entry.ifa_addr.cast::<libc::sockaddr_in6>().read_unaligned();
                    let address = Ipv6Addr::from(address.sin6_addr.s6_addr);
                    addresses.extend(
                        (!address.is_unicast_link_local()).then_some(IpAddr::from(address)),
                    );
                }
                _ => {}
            }
        }
        libc::freeifaddrs(list);
    }
    addresses.retain(|address| !address.is_loopback());
    addresses
}
