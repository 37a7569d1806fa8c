//! Noticing that a thread has passed an instruction, without stopping it.
//!
//! Two stacks that are alike do not show that a rank is stuck: it may be in a loop that spends most
//! of its time in one call. A hardware breakpoint on that call's return address does show it.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd};

/// The first 72 bytes of the kernel's `perf_event_attr`.
#[repr(C)]
#[derive(Default)]
struct EventAttributes {
    kind: u32,
    size: u32,
    config: u64,
    sample_period: u64,
    sample_type: u64,
    read_format: u64,
    flags: u64,
    wakeup_events: u32,
    breakpoint_kind: u32,
    breakpoint_address: u64,
    breakpoint_length: u64,
}

const BREAKPOINT: u32 = 5;
const ON_EXECUTION: u32 = 4;
/// It starts disabled, and leaves out the kernel and the hypervisor, which need privilege.
const FLAGS: u64 = 1 | 1 << 5 | 1 << 6;
const CLOSE_ON_EXEC: libc::c_ulong = 8;
/// Enables an event for a number of hits.
const REFRESH: u32 = 0x2402;

/// Counts one hit and then switches itself off, so it costs a running thread one trap.
pub(crate) struct Breakpoint(File);

impl Breakpoint {
    /// This fails where `kernel.perf_event_paranoid` is above 2.
    pub(crate) fn set(tid: u32, address: u64) -> io::Result<Self> {
        let attributes = EventAttributes {
            kind: BREAKPOINT,
            size: size_of::<EventAttributes>() as u32,
            sample_period: 1,
            flags: FLAGS,
            breakpoint_kind: ON_EXECUTION,
            breakpoint_address: address,
            breakpoint_length: if cfg!(target_arch = "x86_64") { 8 } else { 4 },
            ..EventAttributes::default()
        };
        // SAFETY: the kernel only reads `attributes`, which states its own size.
        let fd = unsafe {
            libc::syscall(libc::SYS_perf_event_open, &attributes, tid, -1, -1, CLOSE_ON_EXEC)
        };
        if fd < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the call has just made this descriptor, and nothing else owns it.
        let event = unsafe { File::from_raw_fd(fd as i32) };
        // SAFETY: this request takes a number, and no pointer.
        if unsafe { libc::ioctl(event.as_raw_fd(), REFRESH as _, 1) } < 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(Self(event))
    }

    /// Whether the thread has been there. If that cannot be read, it may have.
    pub(crate) fn was_hit(&self) -> bool {
        let mut count = [0; 8];
        (&self.0).read_exact(&mut count).is_err() || count != [0; 8]
    }
}
