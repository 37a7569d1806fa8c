//! Finds the processes that descend from a rank or a task, and ends them.
//!
//! A descendant can leave its process group, and lose its parent. It is then still known by a
//! [`Mark`] in its environment, or because this process has adopted it.

use std::time::{Duration, Instant};

use regatta_host::Process;

use crate::{spawners, sys};

/// How long killed processes get to disappear. One that is stuck on a file system never does.
const DYING_TIME: Duration = Duration::from_secs(5);

/// A variable that the processes of a tree inherit, and by which they are recognised.
#[derive(Clone, Debug)]
pub struct Mark {
    /// The variable's name.
    pub name: &'static str,
    /// Its value. The mark `a` is also on the processes whose value is `a/b`.
    pub value: String,
}

impl Mark {
    /// Whether a process was started with this mark.
    pub fn is_on(&self, process: &Process) -> bool {
        let Some(value) = process.variable(self.name) else { return false };
        value.strip_prefix(&self.value).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

/// Where the roots of the trees are looked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Search {
    /// Among the children of the main thread and of the [`spawners`]. That finds all in a process
    /// that adopts orphans, and is quick.
    OwnChildren,
    /// Among all processes of the host.
    WholeHost,
}

/// Kills the processes that `is_root` accepts and all their descendants, and goes round again for
/// those that forked meanwhile.
pub fn kill(search: Search, is_root: impl Fn(&Process) -> bool) {
    let deadline = Instant::now() + DYING_TIME;
    loop {
        let signalled = signal(search, libc::SIGKILL, &is_root);
        if signalled.is_empty() || Instant::now() > deadline {
            return;
        }
        std::thread::sleep(Duration::from_millis(1));
        if search == Search::OwnChildren {
            // Their children become ours, and are met in the next round.
            for process in signalled {
                sys::collect(process.pid);
            }
        }
    }
}

/// Signals the processes that `is_root` accepts, with their descendants in a search of the whole
/// host, and returns those that it signalled.
pub fn signal(search: Search, signal: i32, is_root: impl Fn(&Process) -> bool) -> Vec<Process> {
    let found = match search {
        Search::OwnChildren => own_children().into_iter().filter(is_root).collect(),
        Search::WholeHost => with_descendants(is_root),
    };
    for process in &found {
        sys::signal_process(process.pid, signal);
    }
    found
}

/// The living processes that `is_root` accepts, and all their descendants.
pub fn with_descendants(is_root: impl Fn(&Process) -> bool) -> Vec<Process> {
    let living = Process::all().into_iter().filter(|process| !process.is_zombie);
    let (mut found, mut others): (Vec<_>, Vec<_>) = living.partition(is_root);
    let mut next = 0;
    while let Some(parent) = found.get(next).map(|process| process.pid) {
        found.extend(others.extract_if(.., |other| other.parent == parent));
        next += 1;
    }
    found
}

/// The children of the spawners and of the main thread, among them the orphans that this process has
/// adopted.
pub(crate) fn own_children() -> Vec<Process> {
    let me = std::process::id();
    let mut threads = spawners::thread_ids().to_vec();
    if sys::ended_child(None, libc::WNOHANG | libc::__WNOTHREAD).is_ok() {
        threads.push(me);
    }
    let mut children = Vec::new();
    for thread in threads {
        let Ok(list) = std::fs::read_to_string(format!("/proc/{me}/task/{thread}/children")) else {
            // The kernel was built without that file.
            return Process::all().into_iter().filter(|process| process.parent == me).collect();
        };
        let pids = list.split_whitespace().filter_map(|pid| pid.parse().ok());
        children.extend(pids.filter_map(Process::read));
    }
    children
}
