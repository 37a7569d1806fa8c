//! The system calls that have no safe wrapper.

use std::ffi::CString;
use std::io;
use std::mem::zeroed;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ptr::null_mut;

/// The result of a system call, or its error if it has given -1.
pub fn check_call(result: i32) -> io::Result<i32> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Blocks signals in this thread, so that they wait until they are unblocked.
pub(crate) fn block(signals: impl IntoIterator<Item = i32>) {
    change_mask(libc::SIG_BLOCK, signals);
}

/// Lets this thread take signals again.
pub(crate) fn unblock(signals: impl IntoIterator<Item = i32>) {
    change_mask(libc::SIG_UNBLOCK, signals);
}

fn change_mask(how: i32, signals: impl IntoIterator<Item = i32>) {
    // SAFETY: all zeroes is the empty set, `sigaddset` only writes to it, and the old mask is not
    // asked for.
    unsafe {
        let mut set = zeroed();
        for signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        libc::pthread_sigmask(how, &set, null_mut());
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

/// Restores a signal's default action, unless it is ignored. The signal must be blocked.
pub(crate) fn remove_handler(signal: i32) {
    // SAFETY: neither action runs any code of ours.
    unsafe {
        if libc::signal(signal, libc::SIG_DFL) == libc::SIG_IGN {
            libc::signal(signal, libc::SIG_IGN);
        }
    }
}

/// Signals a process. One that is already gone is no error.
pub(crate) fn signal_process(pid: u32, signal: i32) {
    // SAFETY: it takes no pointer.
    unsafe { libc::kill(pid as i32, signal) };
}

/// Signals a process group. One that is already gone is no error.
pub(crate) fn signal_group(group: u32, signal: i32) {
    // SAFETY: it takes no pointer.
    unsafe { libc::killpg(group as i32, signal) };
}

/// Which of the two processes a fork has returned in.
pub(crate) enum Forked {
    Parent { child: u32 },
    Child,
}

/// Copies this process. If it has other threads, the child must take no lock that they may hold.
pub(crate) fn fork() -> io::Result<Forked> {
    // SAFETY: the C library leaves its allocator usable in the child, and callers keep to the rule
    // above.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        0 => Ok(Forked::Child),
        child => Ok(Forked::Parent { child: child as u32 }),
    }
}

/// Ends this process at once, without running destructors or flushing buffers.
pub(crate) fn exit_at_once(status: i32) -> ! {
    // SAFETY: it touches no memory of ours.
    unsafe { libc::_exit(status) }
}

/// Closes every descriptor, in a process that will use none of them again.
pub(crate) fn close_descriptors() {
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<i32> =
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open {
        // SAFETY: the descriptors' owners never run again, since the caller ends by `exit_at_once`.
        unsafe { libc::close(descriptor) };
    }
}

/// The pid of a child that has ended, which stays uncollected. `options` are those of `waitid`.
pub(crate) fn ended_child(pid: Option<u32>, options: i32) -> io::Result<Option<u32>> {
    let (kind, id) = pid.map_or((libc::P_ALL, 0), |pid| (libc::P_PID, pid));
    let options = options | libc::WEXITED | libc::WNOWAIT;
    loop {
        // SAFETY: the call fills in the zeroed structure, whose pid stays zero if nobody has ended.
        let (result, ended, how) = unsafe {
            let mut info: libc::siginfo_t = zeroed();
            (libc::waitid(kind, id, &mut info, options), info.si_pid(), info.si_code)
        };
        // A child that another of our threads has paused to read its stack shows here for a moment.
        if result == 0 && how == libc::CLD_TRAPPED {
            std::thread::sleep(std::time::Duration::from_micros(100));
            continue;
        }
        if result == 0 {
            return Ok(Some(ended as u32).filter(|&pid| pid != 0));
        }
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
}

/// Collects a child if it has ended, and returns its wait status and what it used.
pub(crate) fn collect(pid: u32) -> Option<(i32, libc::rusage)> {
    let mut status = 0;
    // SAFETY: both pointers are to our own memory, and zeroes are a valid `rusage`.
    unsafe {
        let mut usage = zeroed();
        let collected = libc::wait4(pid as i32, &mut status, libc::WNOHANG, &mut usage);
        (collected == pid as i32).then_some((status, usage))
    }
}

/// Keeps threads from making heaps of their own, which costs a short run more than they save.
pub(crate) fn share_one_heap() {
    // SAFETY: it only sets a number in the allocator.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
}

/// Writes a line to this node's system log.
pub fn syslog(priority: i32, text: &str) {
    let text = CString::new(text.replace('\0', " ")).unwrap_or_default();
    // SAFETY: the format takes the one string that it is given.
    unsafe { libc::syslog(libc::LOG_USER | priority, c"%s".as_ptr(), text.as_ptr()) };
}

/// The addresses by which other hosts might reach this one.
pub(crate) fn interface_addresses() -> Vec<IpAddr> {
    let mut list = null_mut();
    let mut addresses = Vec::new();
    // SAFETY: the list is the C library's, is read by each entry's family, and is freed once.
    unsafe {
        if libc::getifaddrs(&mut list) != 0 {
            return addresses;
        }
        for entry in std::iter::successors(list.as_ref(), |entry| entry.ifa_next.as_ref()) {
            if entry.ifa_flags & libc::IFF_UP as u32 == 0 {
                continue;
            }
            match entry.ifa_addr.as_ref().map(|address| i32::from(address.sa_family)) {
                Some(libc::AF_INET) => {
                    let address = entry.ifa_addr.cast::<libc::sockaddr_in>().read_unaligned();
                    addresses.push(Ipv4Addr::from(u32::from_be(address.sin_addr.s_addr)).into());
                }
                Some(libc::AF_INET6) => {
                    let address = entry.ifa_addr.cast::<libc::sockaddr_in6>().read_unaligned();
                    let address = Ipv6Addr::from(address.sin6_addr.s6_addr);
                    if !address.is_unicast_link_local() {
                        addresses.push(address.into());
                    }
                }
                _ => {}
            }
        }
        libc::freeifaddrs(list);
    }
    addresses.retain(|address| !address.is_loopback());
    addresses
}
