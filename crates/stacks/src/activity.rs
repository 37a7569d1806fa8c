//! Telling a stuck rank from a busy one, by comparing one snapshot of it with the next.

use std::time::{Duration, Instant};

use crate::breakpoint::Breakpoint;
use crate::capture::Activity;
use crate::frame::Frame;
use crate::inspector::{MpiCall, Stack};
use crate::mpi::Wait;
use crate::thread::Thread;

/// A rank that has moved more than this between two snapshots is at work. Polling moves a little.
const IDLE_BYTES: u64 = 256 << 10;
/// A rank outside MPI that has had less than this share of a processor is asleep.
const IDLE_SHARE: f64 = 0.01;

/// What is remembered of one snapshot of a rank's first thread.
pub(crate) struct Snapshot {
    thread: Thread,
    when: Instant,
    frames: Vec<Frame>,
    /// Its MPI call, unless that is one that programs poll.
    call: Option<MpiCall>,
    is_copying: bool,
    is_asleep: bool,
    cpu_time: Duration,
    bytes_moved: u64,
    /// On the return from `call`, where the system allows it.
    breakpoint: Option<Breakpoint>,
    pub(crate) activity: Activity,
    /// When it was first seen to keep to that activity.
    since: Instant,
}

/// What a snapshot knows of a rank beyond its first thread's stack.
pub(crate) struct Circumstances {
    pub(crate) is_asleep: bool,
    /// Whether another thread is in the user's code, and so could end a wait.
    pub(crate) has_working_thread: bool,
}

impl Snapshot {
    pub(crate) fn new(
        thread: Thread,
        stack: &Stack,
        circumstances: &Circumstances,
        earlier: Option<Self>,
    ) -> Self {
        let now = Instant::now();
        let mut snapshot = Self {
            thread,
            when: now,
            frames: stack.frames.clone(),
            call: stack.mpi_call.clone().filter(|call| Wait::of(&call.name) != Wait::Polls),
            is_copying: stack.is_copying,
            is_asleep: circumstances.is_asleep,
            cpu_time: thread.cpu_time(),
            bytes_moved: thread.bytes_moved(),
            breakpoint: None,
            activity: Activity::Unknown,
            since: now,
        };
        if let Some(earlier) = earlier.filter(|earlier| earlier.thread == thread) {
            snapshot.activity = snapshot.activity_since(&earlier, circumstances);
            snapshot.since =
                if snapshot.activity == earlier.activity { earlier.since } else { earlier.when };
            if snapshot.activity <= Activity::SeemsWaiting {
                snapshot.breakpoint = earlier.breakpoint;
            }
        }
        if snapshot.breakpoint.is_none()
            && let Some(call) = snapshot.call.as_ref()
        {
            let set = Breakpoint::set(thread.tid, call.return_address);
            snapshot.breakpoint =
                set.inspect_err(|error| tracing::debug!("no breakpoint: {error}")).ok();
        }
        snapshot
    }

    fn activity_since(&self, earlier: &Self, circumstances: &Circumstances) -> Activity {
        let has_moved_data = self.bytes_moved.saturating_sub(earlier.bytes_moved) > IDLE_BYTES;
        let has_returned = earlier.breakpoint.as_ref().is_some_and(Breakpoint::was_hit);
        if has_moved_data || has_returned || self.call != earlier.call {
            return Activity::Progressing;
        }
        let Some(call) = &self.call else {
            let cpu_time = self.cpu_time.saturating_sub(earlier.cpu_time);
            let is_idle = cpu_time < (self.when - earlier.when).mul_f64(IDLE_SHARE);
            let has_slept = is_idle && self.is_asleep && self.frames == earlier.frames;
            let is_blocked = has_slept && !circumstances.has_working_thread;
            return if is_blocked { Activity::Blocked } else { Activity::Computing };
        };
        let is_proven = earlier.breakpoint.is_some()
            && !circumstances.has_working_thread
            && Wait::of(&call.name) != Wait::Outside;
        if self.is_copying && earlier.is_copying {
            Activity::Progressing
        } else if is_proven {
            Activity::Waiting
        } else {
            Activity::SeemsWaiting
        }
    }

    /// How long the thread has kept to its activity.
    pub(crate) fn steady_for(&self) -> Duration {
        self.when - self.since
    }
}
