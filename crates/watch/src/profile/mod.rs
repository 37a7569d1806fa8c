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
use symbols::SampleNamer;

/// Samples that may wait to be named.
const BACKLOG: usize = 50_000;
/// Stacks kept for a run, and for each of a node's jobs.
const RUN_STACKS: usize = 10_000;
const JOB_STACKS: usize = 1000;
/// How long to wait for the thread, which a hung file system may hold.
const PATIENCE: Duration = Duration::from_secs(10);

/// Whom a profile is of.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Subject {
    /// A watched job, by its id.
    Job(String),
    Account(Owner),
}

/// What the thread holds.
#[derive(Default)]
struct Profiles {
    namer: SampleNamer,
    profiles: HashMap<Subject, Profile>,
}

type Work = Box<dyn FnOnce(&mut Profiles) + Send>;

/// A way to give the thread work. It ends when the last clone is dropped.
#[derive(Clone)]
pub(crate) struct Profiler(SyncSender<Work>);

fn empty() -> Profile {
    Profile { hertz: SAMPLE_HERTZ, ..Profile::default() }
}

impl Profiler {
    pub(crate) fn start() -> io::Result<Self> {
        let (sender, queue) = mpsc::sync_channel::<Work>(BACKLOG);
        thread::Builder::new().name("profiler".into()).spawn(move || {
            let mut profiles = Profiles::default();
            loop {
                match queue.recv_timeout(symbols::UNUSED) {
                    Ok(work) => work(&mut profiles),
                    Err(mpsc::RecvTimeoutError::Timeout) => {}
                    Err(mpsc::RecvTimeoutError::Disconnected) => return,
                }
                profiles.namer.forget_unused();
            }
        })?;
        Ok(Self(sender))
    }

    /// Queues work, or drops it if the thread is too far behind.
    fn tell(&self, work: impl FnOnce(&mut Profiles) + Send + 'static) {
        let _ = self.0.try_send(Box::new(work));
    }

    fn ask<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Profiles) -> T + Send + 'static,
    ) -> Option<T> {
        let (sender, answer) = mpsc::channel();
        self.tell(move |profiles| drop(sender.send(work(profiles))));
        answer.recv_timeout(PATIENCE).ok()
    }

    pub(crate) fn add(&self, subjects: Vec<Subject>, sample: Sample) {
        self.tell(move |all| {
            let stack = all.namer.stack(&sample);
            for subject in subjects {
                let most = if matches!(subject, Subject::Job(_)) { JOB_STACKS } else { RUN_STACKS };
                all.profiles.entry(subject).or_insert_with(empty).add(stack.clone(), 1, most);
            }
        });
    }

    /// Gives an account's profile, and forgets it.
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
            for id in jobs {
                all.profiles.remove(&Subject::Job(id));
            }
        });
    }
}
