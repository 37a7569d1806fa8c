//! Inputs that are not on this host yet: URLs, and temporary files that an earlier run has removed.
//!
//! A resumed run skips a finished task even if its temporary outputs are gone, since what read them
//! has usually finished too. If something does need one after all, its task runs again then.

use std::collections::VecDeque;
use std::fs;
use std::path::PathBuf;
use std::rc::Rc;

use regatta_swift::{Diagnostic, Digest, File, Location, Refusal, Reply, Task, Ticket, decode};
use rustc_hash::{FxHashMap, FxHashSet};

use super::tasks::Purpose;
use super::{Engine, cannot};
use crate::scheduler::TaskId;

/// The largest file that a script can read into a value.
const MAX_READ: u64 = 1 << 30;

enum Waiter {
    Job(TaskId),
    Reader(Ticket),
}

#[derive(Default)]
pub(super) struct Supply {
    /// Temporary files that are gone, and the skipped task that can make each.
    owed: FxHashMap<String, Rc<Task>>,
    on_the_way: FxHashMap<String, Vec<Waiter>>,
    /// Downloads, and revivals that failed.
    settled: FxHashMap<String, Result<(), Refusal>>,
    /// Revivals whose own inputs have not been looked at. A chain of them can be very long.
    revivals: Vec<TaskId>,
    arrivals: VecDeque<(String, Result<(), Refusal>)>,
    /// Temporary files that the script read, which every resume will read again.
    pinned: FxHashSet<String>,
}

impl Supply {
    pub(super) fn owe(&mut self, name: &str, task: &Rc<Task>) {
        self.owed.insert(name.into(), task.clone());
    }

    /// Clears up after a run that has succeeded.
    pub(super) fn remove_pinned(&mut self, removes_temporaries: bool) {
        self.pinned.iter().filter(|_| removes_temporaries).for_each(|name| remove(name));
        let _ = fs::remove_dir("_concurrent");
    }
}

/// A temporary file that stays behind does no harm.
fn remove(name: &str) {
    let _ = fs::remove_file(name).or_else(|_| fs::remove_dir_all(name));
}

impl Engine<'_> {
    pub(super) fn download_path(&self, url: &str) -> PathBuf {
        let directory =
            self.books.as_ref().map(|books| books.directory.clone()).unwrap_or_default();
        directory.join(format!("download-{}", Digest::default().text(url)))
    }

    /// Sends for a file unless it is here. Says whether `waiter` has to wait for it.
    fn send_for(&mut self, name: &str, waiter: Waiter) -> Result<bool, Refusal> {
        if let Some(result) = self.supply.settled.get(name) {
            return result.clone().map(|()| false);
        }
        if let Some(task) = self.supply.owed.get(name).cloned() {
            let names: Vec<String> = task
                .outputs
                .iter()
                .filter_map(|output| Some(self.supply.owed.remove_entry(&output.name)?.0))
                .collect();
            self.supply.on_the_way.extend(names.iter().map(|name| (name.clone(), Vec::new())));
            self.tally.skipped -= u64::from(matches!(task.work, regatta_swift::Work::Commands(_)));
            let id = self.add_job(task, Purpose::Revival(names));
            self.supply.revivals.push(id);
        } else if !self.supply.on_the_way.contains_key(name)
            && matches!(Location::of(name), Location::Url(_))
        {
            self.chores.download(name, self.download_path(name))?;
            self.supply.on_the_way.insert(name.into(), Vec::new());
        }
        Ok(self.supply.on_the_way.get_mut(name).map(|waiters| waiters.push(waiter)).is_some())
    }

    /// Launches a job once its inputs are here.
    pub(super) fn gather_inputs(&mut self, id: TaskId) {
        self.supply.revivals.push(id);
        self.start_revivals();
    }

    fn start_revivals(&mut self) {
        while let Some(id) = self.supply.revivals.pop() {
            let Some(task) = self.jobs.get(&id).map(|job| job.task.clone()) else { continue };
            let waits = task
                .inputs
                .iter()
                .map(|file| self.send_for(&file.name(), Waiter::Job(id)).map(usize::from));
            match waits.sum() {
                Ok(0) => self.launch(id),
                Ok(missing) => {
                    self.jobs.get_mut(&id).into_iter().for_each(|job| job.missing = missing)
                }
                Err(refusal) => self.conclude(id, Err(refusal)),
            }
        }
    }

    /// Tells those who wait for a file that it is here, or never will be.
    pub(super) fn arrive(&mut self, name: String, result: Result<(), Refusal>) {
        self.supply.arrivals.push_back((name, result));
        // The first caller works through them all, so that a chain of failures does not recurse.
        if self.supply.arrivals.len() > 1 {
            return;
        }
        while let Some((name, result)) = self.supply.arrivals.front().cloned() {
            if result.is_err() || matches!(Location::of(&name), Location::Url(_)) {
                self.supply.settled.insert(name.clone(), result.clone());
            }
            for waiter in self.supply.on_the_way.remove(&name).unwrap_or_default() {
                match (waiter, result.clone()) {
                    (Waiter::Reader(ticket), result) => {
                        self.answer(ticket, result.and_then(|()| self.contents(&name)))
                    }
                    (Waiter::Job(id), Err(refusal)) => self.conclude(id, Err(refusal)),
                    (Waiter::Job(id), Ok(())) => {
                        let Some(job) = self.jobs.get_mut(&id) else { continue };
                        job.missing -= 1;
                        if job.missing == 0 {
                            self.launch(id);
                        }
                    }
                }
            }
            self.supply.arrivals.pop_front();
        }
    }

    pub(super) fn read(&mut self, ticket: Ticket, name: String, file: Option<File>) {
        if self.books.is_none()
            && (file.as_ref().is_some_and(|file| file.version() != 0)
                || matches!(Location::of(&name), Location::Url(_)))
        {
            self.warn(
                "dry read",
                Diagnostic::new(format!(
                    "a dry run does not make `{name}`, so what depends on its contents is left out"
                )),
            );
            return self.answer(ticket, Ok(Reply::Unknown));
        }
        self.supply.pinned.extend(file.filter(File::is_temporary).map(|_| name.clone()));
        match self.send_for(&name, Waiter::Reader(ticket)) {
            Ok(true) => self.start_revivals(),
            Ok(false) => self.answer(ticket, self.contents(&name)),
            Err(refusal) => self.answer(ticket, Err(refusal)),
        }
    }

    fn contents(&self, name: &str) -> Result<Reply, Refusal> {
        let path = match Location::of(name) {
            Location::Local(path) => path,
            Location::Url(url) => self.download_path(&url),
        };
        let bytes = crate::files::read_at_most(&path, MAX_READ).map_err(cannot("read", name))?;
        Ok(Reply::Text(decode(&bytes)))
    }

    /// Removes a temporary file. After a failure they all stay, since a resume may need them.
    pub(super) fn discard(&mut self, name: String) {
        let is_owed = self.supply.owed.remove(&name).is_some();
        if !is_owed
            && self.books.is_some()
            && self.errors == 0
            && self.config.removes_temporaries
            && !self.supply.pinned.contains(&name)
        {
            remove(&name);
        }
    }
}
