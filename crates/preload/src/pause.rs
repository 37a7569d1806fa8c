//! Stops the processes of a job for a while. One that waits to open a placeholder stops waiting, and
//! begins its call again when it goes on.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use regatta_host::Process;
use regatta_node::Namespace;
use regatta_node::trees::{self, Search};

use crate::supply::lock;

/// How long a process gets to notice that it has been stopped.
const STOPPING_TIME: Duration = Duration::from_millis(200);

/// The processes in a job's namespace on this node, and their descendants.
pub(crate) struct Processes {
    namespace: Arc<Namespace>,
    /// How many pauses are in force.
    pauses: Mutex<usize>,
}

/// Keeps the processes stopped until it is dropped.
pub(crate) struct Pause(Arc<Processes>);

impl Processes {
    pub(crate) fn within(namespace: Arc<Namespace>) -> Arc<Self> {
        Arc::new(Self { namespace, pauses: Mutex::new(0) })
    }

    /// A child of ours that has yet to execute its program is left running. It has copies of our
    /// descriptors, and until it closes them no filled placeholder can be executed.
    pub(crate) fn pause(self: &Arc<Self>) -> Pause {
        let mut pauses = lock(&self.pauses);
        *pauses += 1;
        let stopped = self.signal_all(libc::SIGSTOP, |process| !is_our_copy(process));
        let deadline = Instant::now() + STOPPING_TIME;
        while stopped.iter().any(|&pid| is_runnable(pid)) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_micros(200));
        }
        Pause(self.clone())
    }

    pub(crate) fn kill(&self) {
        self.signal_all(libc::SIGKILL, |_| true);
    }

    /// Goes round again for those that forked meanwhile, and gives the pids of all.
    fn signal_all(&self, signal: i32, is_wanted: impl Fn(&Process) -> bool) -> BTreeSet<u32> {
        let is_root = |process: &Process| self.namespace.holds(process) && is_wanted(process);
        let mut pids = BTreeSet::new();
        loop {
            let known = pids.len();
            let found = trees::signal(Search::WholeHost, signal, is_root);
            pids.extend(found.iter().map(|process| process.pid));
            if pids.len() == known {
                return pids;
            }
        }
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        let mut pauses = lock(&self.0.pauses);
        *pauses -= 1;
        if *pauses == 0 {
            trees::signal(Search::WholeHost, libc::SIGCONT, |it| self.0.namespace.holds(it));
        }
    }
}

/// Whether a process is a child of this one that has executed no program.
fn is_our_copy(process: &Process) -> bool {
    let words = |pid: u32| std::fs::read(format!("/proc/{pid}/cmdline")).ok();
    process.parent == std::process::id() && words(process.pid) == words(process.parent)
}

/// Whether a process runs, or waits only for a processor.
fn is_runnable(pid: u32) -> bool {
    let status = std::fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    status.split(|&byte| byte == b'\n').any(|line| line.starts_with(b"State:\tR"))
}
