//! CPU samples, named and summed on a thread of their own, since naming reads the job's files.

mod pprof;
mod symbols;

use std::collections::HashMap;
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;
use std::{io, thread};

use regatta_probe::{Owner, SAMPLE_HERTZ, Sample};
use regatta_record::profile::Profile;

pub(crate) use pprof::encode as pprof;
use symbols::Symbols;

/// Samples that may wait to be named.
const BACKLOG: usize = 50_000;
/// Stacks kept for a run, and for each of a node's jobs.
const RUN_STACKS: usize = 10_000;
const JOB_STACKS: usize = 1000;
/// How long to wait for the thread, which a hung file system may hold.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Subject {
    Job(String),
    Account(Owner),
}

#[derive(Default)]
struct Profiles {
    symbols: Symbols,
    profiles: HashMap<Subject, Profile>,
}

type Task = Box<dyn FnOnce(&mut Profiles) + Send>;

#[derive(Clone)]
pub(crate) struct Profiler(SyncSender<Task>);

fn empty() -> Profile {
    Profile { hertz: SAMPLE_HERTZ, ..Profile::default() }
}

impl Profiler {
    pub(crate) fn start() -> io::Result<Self> {
        let (sender, tasks) = mpsc::sync_channel::<Task>(BACKLOG);
        thread::Builder::new().name("profiler".into()).spawn(move || {
            let mut profiles = Profiles::default();
            loop {
                match tasks.recv_timeout(symbols::UNUSED) {
                    Ok(task) => task(&mut profiles),
                    Err(mpsc::RecvTimeoutError::Timeout) => {}
                    Err(mpsc::RecvTimeoutError::Disconnected) => return,
                }
                profiles.symbols.forget_unused();
            }
        })?;
        Ok(Self(sender))
    }

    fn tell(&self, task: impl FnOnce(&mut Profiles) + Send + 'static) {
        let _ = self.0.try_send(Box::new(task));
    }

    fn ask<T: Send + 'static>(
        &self,
        task: impl FnOnce(&mut Profiles) -> T + Send + 'static,
    ) -> Option<T> {
        let (sender, answer) = mpsc::channel();
        self.tell(move |profiles| drop(sender.send(task(profiles))));
        answer.recv_timeout(PATIENCE).ok()
    }

    pub(crate) fn add(&self, subjects: [Option<Subject>; 2], sample: Sample) {
        self.tell(move |all| {
            let stack = all.symbols.stack(&sample);
            for subject in subjects.into_iter().flatten() {
                let most = if matches!(subject, Subject::Job(_)) { JOB_STACKS } else { RUN_STACKS };
                all.profiles.entry(subject).or_insert_with(empty).add(stack.clone(), 1, most);
            }
        });
    }

    pub(crate) fn take(&self, account: Owner) -> Profile {
        self.ask(move |all| all.profiles.remove(&Subject::Account(account)))
            .flatten()
            .unwrap_or_else(empty)
    }

    /// The profile of one job, or of each.
    pub(crate) fn jobs(&self, only: Option<&str>) -> Vec<(String, Profile)> {
        let only = only.map(String::from);
        let wanted = move |(subject, profile): (&Subject, &Profile)| match subject {
            Subject::Job(id) if only.as_ref().is_none_or(|only| only == id) => {
                Some((id.clone(), profile.clone()))
            }
            _ => None,
        };
        self.ask(move |all| all.profiles.iter().filter_map(wanted).collect()).unwrap_or_default()
    }

    pub(crate) fn forget(&self, jobs: Vec<String>) {
        self.tell(|all| {
            jobs.into_iter().for_each(|id| drop(all.profiles.remove(&Subject::Job(id))))
        });
    }
}
