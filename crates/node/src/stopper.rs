//! Runs a process tree on one thread, and lets another stop it.

use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use regatta_host::Process;

use crate::child::{Child, Ended};
use crate::sys;
use crate::trees::{self, Mark, Search};

/// How long a stopped tree has between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(1);

/// Lets any thread stop a series of commands, whether or not one of them has started. Clones stop
/// the same series.
#[derive(Clone, Default)]
pub struct Stopper(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    /// Notified when the running command's first process has ended.
    leader_ended: Condvar,
}

#[derive(Default)]
struct State {
    is_stopped: bool,
    /// The command that is running, until its first process has ended.
    running: Option<Tree>,
    /// The descendants that got SIGTERM. They may have lost their parent since.
    warned: Vec<Process>,
}

/// How the processes of one command are recognised.
#[derive(Clone)]
struct Tree {
    /// The first process, which leads their process group.
    leader: u32,
    mark: Mark,
}

impl Tree {
    fn includes(&self, process: &Process) -> bool {
        process.group == self.leader || self.mark.is_on(process)
    }
}

impl Stopper {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Asks the running command and its descendants to end, and soon after ends them. No further
    /// command starts. It does not block.
    pub fn stop(&self) {
        let was_stopped = std::mem::replace(&mut self.state().is_stopped, true);
        if was_stopped {
            return;
        }
        let stopper = self.clone();
        if std::thread::Builder::new().spawn(move || stopper.terminate_then_kill()).is_err() {
            self.terminate_then_kill();
        }
    }

    /// The pid of the running command's first process.
    pub fn leader(&self) -> Option<u32> {
        self.state().running.as_ref().map(|tree| tree.leader)
    }

    fn terminate_then_kill(&self) {
        let mut state = self.state();
        let Some(tree) = state.running.clone() else { return };
        state.warned =
            trees::signal(Search::WholeHost, libc::SIGTERM, |process| tree.includes(process));
        let waited =
            self.0.leader_ended.wait_timeout_while(state, GRACE, |state| state.running.is_some());
        let (state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        if state.running.is_some() {
            sys::signal_process(tree.leader, libc::SIGKILL);
        }
    }

    /// Calls `start` for a process that leads a group and has `mark` in its environment, and waits
    /// for it. Returns `None` if it was stopped.
    pub fn run(
        &self,
        mark: &Mark,
        start: impl FnOnce() -> io::Result<Child>,
    ) -> io::Result<Option<Ended>> {
        let mut state = self.state();
        if state.is_stopped {
            return Ok(None);
        }
        let leader = start()?;
        let tree = Tree { leader: leader.pid(), mark: mark.clone() };
        state.running = Some(tree.clone());
        drop(state);

        leader.await_end()?;
        let mut state = self.state();
        state.running = None;
        self.0.leader_ended.notify_all();
        if state.is_stopped {
            let was_warned =
                |process: &Process| state.warned.iter().any(|it| it.is_same_as(process));
            trees::kill(Search::WholeHost, |process| was_warned(process) || tree.includes(process));
        }
        // What it left in the background could still be writing to an output.
        leader.signal_group(libc::SIGKILL);
        let ended = leader.wait()?;
        Ok((!state.is_stopped).then_some(ended))
    }
}
