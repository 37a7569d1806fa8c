//! What `/proc` says of a thread, without disturbing it.

#![allow(non_upper_case_globals, reason = "libc names the system calls")]

use std::fs;
use std::path::Path;
use std::time::Duration;

use libc::*;

use crate::memory::Memory;
use crate::registers::Registers;

/// A thread of a process.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Thread {
    pub(crate) pid: u32,
    pub(crate) tid: u32,
}

/// A thread that is not running: asleep in the kernel, or stopped.
pub(crate) struct Sleep {
    /// Its system call, or -1 if it is in none.
    call: c_long,
    arguments: [u64; 2],
    pub(crate) registers: Registers,
}

impl Thread {
    /// The threads of a process, the first one first.
    pub(crate) fn all_of(pid: u32) -> Vec<Self> {
        let entries = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
        let tids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        tids.map(|tid| Self { pid, tid }).collect()
    }

    fn read(self, file: &str) -> Option<String> {
        let bytes = fs::read(format!("/proc/{}/task/{}/{file}", self.pid, self.tid)).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// A numbered field of its `stat`, counted from 1 as proc(5) does.
    fn stat_field(stat: &str, number: usize) -> Option<u64> {
        stat.rsplit_once(") ")?.1.split(' ').nth(number - 3)?.parse().ok()
    }

    /// The processor time that it has used.
    pub(crate) fn cpu_time(self) -> Duration {
        let exact = || self.read("schedstat")?.split(' ').next()?.parse().ok().filter(|&ns| ns > 0);
        exact()
            .map_or_else(|| self.cpu_time_in(false) + self.cpu_time_in(true), Duration::from_nanos)
    }

    /// The part of that which was spent in the kernel, or else the rest, to a hundredth of a second.
    pub(crate) fn cpu_time_in(self, kernel: bool) -> Duration {
        let ticks = self
            .read("stat")
            .and_then(|stat| Self::stat_field(&stat, if kernel { 15 } else { 14 }));
        Duration::from_millis(10 * ticks.unwrap_or(0))
    }

    /// The bytes that it has read, written, or touched for the first time.
    pub(crate) fn bytes_moved(self) -> u64 {
        let io = self.read("io").unwrap_or_default();
        let counter = |name| io.lines().find_map(|line| line.strip_prefix(name)?.parse().ok());
        let page_faults = self.read("stat").and_then(|stat| Self::stat_field(&stat, 10));
        counter("rchar: ").unwrap_or(0)
            + counter("wchar: ").unwrap_or(0)
            + page_faults.unwrap_or(0) * 4096
    }

    /// The processes that it has started.
    pub(crate) fn children(self) -> Vec<u32> {
        let list = self.read("children").unwrap_or_default();
        list.split_whitespace().filter_map(|pid| pid.parse().ok()).collect()
    }

    /// Where it sleeps, unless it is running.
    pub(crate) fn sleep(self) -> Option<Sleep> {
        let line = self.read("syscall")?;
        let mut fields = line.split_whitespace();
        let call = fields.next()?.parse().ok()?;
        let numbers = fields.map(|field| u64::from_str_radix(field.strip_prefix("0x")?, 16).ok());
        let numbers: Vec<u64> = numbers.collect::<Option<_>>()?;
        let (arguments, &[stack_pointer, pc]) = numbers.split_last_chunk()?;
        Some(Sleep {
            call,
            arguments: arguments.first_chunk().copied().unwrap_or_default(),
            registers: Registers::of_sleeper(pc, stack_pointer),
        })
    }
}

/// Where a file call's arguments name its file.
enum FileArgument {
    Descriptor,
    Path,
    /// A folder's descriptor, and then a path.
    PathAt,
}

impl Sleep {
    /// Whether a pause leaves this call as it was. One could cut a write short, for example.
    pub(crate) fn survives_pause(&self) -> bool {
        #[cfg(target_arch = "x86_64")]
        if matches!(self.call, SYS_poll | SYS_select | SYS_pause | SYS_epoll_wait | SYS_epoll_pwait)
        {
            return true;
        }
        let waits = [SYS_futex, SYS_ppoll, SYS_pselect6, SYS_wait4, SYS_waitid, SYS_rt_sigsuspend];
        waits.contains(&self.call) || matches!(self.call, SYS_nanosleep | SYS_clock_nanosleep)
    }

    fn file_argument(&self) -> Option<(&'static str, FileArgument)> {
        use FileArgument::*;
        Some(match self.call {
            SYS_read | SYS_pread64 | SYS_readv | SYS_preadv | SYS_preadv2 => ("read", Descriptor),
            SYS_write | SYS_pwrite64 | SYS_writev | SYS_pwritev | SYS_pwritev2 => {
                ("write", Descriptor)
            }
            SYS_fsync | SYS_fdatasync => ("sync", Descriptor),
            SYS_flock | SYS_fcntl => ("lock", Descriptor),
            SYS_getdents64 => ("listing", Descriptor),
            SYS_fstat => ("stat", Descriptor),
            SYS_ftruncate | SYS_fallocate => ("resizing", Descriptor),
            SYS_openat | SYS_openat2 => ("open", PathAt),
            SYS_newfstatat | SYS_statx | SYS_faccessat | SYS_faccessat2 => ("stat", PathAt),
            SYS_mkdirat | SYS_unlinkat | SYS_renameat2 => ("change", PathAt),
            SYS_truncate => ("resizing", Path),
            #[cfg(target_arch = "x86_64")]
            SYS_open | SYS_creat => ("open", Path),
            #[cfg(target_arch = "x86_64")]
            SYS_stat | SYS_lstat | SYS_access => ("stat", Path),
            #[cfg(target_arch = "x86_64")]
            SYS_mkdir | SYS_rmdir | SYS_unlink | SYS_rename => ("change", Path),
            _ => return None,
        })
    }

    /// Such as `the write of /scratch/out, on /scratch`, if the call is on a file. It asks that
    /// file's file system nothing.
    pub(crate) fn file_call(&self, pid: u32, memory: &Memory) -> Option<String> {
        let (name, argument) = self.file_argument()?;
        let [first, second] = self.arguments;
        let text_at = |address| {
            let bytes = memory.read(address, 4096);
            String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default())
                .into()
        };
        let (descriptor, relative): (i32, String) = match argument {
            FileArgument::Descriptor => (first as i32, String::new()),
            FileArgument::Path => (AT_FDCWD, text_at(first)),
            FileArgument::PathAt => (first as i32, text_at(second)),
        };
        let link = if descriptor == AT_FDCWD { "cwd".into() } else { format!("fd/{descriptor}") };
        let start = fs::read_link(format!("/proc/{pid}/{link}")).ok()?;
        let path: std::path::PathBuf = start.join(relative).components().collect();
        // Pipes and sockets have names such as `pipe:[7]`.
        if !path.is_absolute() {
            return None;
        }
        let mount = mount_of(pid, &path)?;
        Some(format!("the {name} of {}, on {mount}", path.display()))
    }
}

/// The longest of a process's mount points that begins a path.
fn mount_of(pid: u32, path: &Path) -> Option<String> {
    let table = fs::read(format!("/proc/{pid}/mounts")).ok()?;
    let table = String::from_utf8_lossy(&table);
    let points =
        table.lines().filter_map(|line| Some(line.split(' ').nth(1)?.replace(r"\040", " ")));
    points.filter(|point| path.starts_with(point)).max_by_key(String::len)
}
