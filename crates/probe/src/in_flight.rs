//! The calls on files that have not returned.

use std::collections::HashMap;
use std::io::{BufReader, Read};
use std::time::Duration;

use bytemuck::Zeroable;
use libbpf_rs::{Iter, Link};

use crate::change::MountName;
use crate::layout::{self, Owner, RawCallInFlight};
use crate::syscalls::OP_NAMES;

/// A call whose thread is asleep, waiting for a file system.
#[derive(Clone, Debug)]
pub struct CallInFlight {
    /// The thread's cgroup.
    pub owner: Owner,
    /// The thread's user.
    pub uid: u32,
    /// The kind of call, such as `open`. It is `lookup` for any other call that walks a path.
    pub call: &'static str,
    /// The mount that it waits for.
    pub mount: MountName,
    /// The file, or the path as the process spelt it. It is empty if it is not known.
    pub path: String,
    /// How long it has taken so far. For a call that is not timed, how long it has been seen to wait.
    pub age: Duration,
}

/// One sleep of one thread.
#[derive(PartialEq, Eq, Hash)]
struct Sleep {
    thread: u64,
    number: u64,
}

/// Lists calls in flight, and remembers when it first saw those that the kernel does not time.
#[derive(Default)]
pub(crate) struct FlightLister {
    first_seen: HashMap<Sleep, u64>,
}

impl FlightLister {
    /// Runs the kernel's program over every task. `now` is its clock, in nanoseconds.
    pub(crate) fn list(&mut self, program: &Link, now: u64) -> Vec<CallInFlight> {
        let Ok(output) = Iter::new(program) else { return Vec::new() };
        let mut output = BufReader::with_capacity(64 << 10, output);
        let seen_before = std::mem::take(&mut self.first_seen);
        let mut calls = Vec::new();
        let mut raw = RawCallInFlight::zeroed();
        while output.read_exact(bytemuck::bytes_of_mut(&mut raw)).is_ok() {
            let mut started = raw.started;
            if started == 0 {
                let sleep = Sleep { thread: raw.thread, number: raw.sleeps };
                started = seen_before.get(&sleep).copied().unwrap_or(now);
                self.first_seen.insert(sleep, started);
            }
            calls.push(CallInFlight {
                owner: raw.job,
                uid: raw.uid,
                call: OP_NAMES.get(raw.op as usize).unwrap_or(&"lookup"),
                mount: raw.mount.read().unwrap_or_else(MountName::unknown),
                path: raw.file.path().unwrap_or_else(|| layout::text(&raw.path).into()),
                age: Duration::from_nanos(now.saturating_sub(started)),
            });
        }
        calls
    }
}
