//! CPU samples, named and summed on two threads of their own, since naming reads the job's files.

mod pprof;
mod symbols;

use std::collections::HashMap;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::Duration;
use std::{io, thread};

use regatta_probe::{Owner, SAMPLE_HERTZ, Sample};
use regatta_record::profile::Profile;

pub(crate) use pprof::encode as pprof;
use symbols::SampleLocator;

/// Samples that may wait to be named.
const BACKLOG: usize = 10_000;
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

type Profiles = HashMap<Subject, Profile>;

/// What the second thread does.
type Work = Box<dyn FnOnce(&mut Profiles) + Send>;

/// What the first thread is sent. It passes all on in order.
enum Message {
    Sample(Vec<Subject>, Sample),
    Work(Work),
}

/// A way to give the threads work. They end when the last clone is dropped.
#[derive(Clone)]
pub(crate) struct Profiler(SyncSender<Message>);

fn empty() -> Profile {
    Profile { hertz: SAMPLE_HERTZ, ..Profile::default() }
}

/// The first thread: it is quick, so that it reaches each sample's process in time.
fn locate_all(messages: &Receiver<Message>, next: &SyncSender<Work>) {
    let mut locator = SampleLocator::default();
    loop {
        match messages.recv_timeout(symbols::UNUSED) {
            Ok(Message::Sample(subjects, sample)) => {
                let located = locator.locate(&sample);
                let _ = next.try_send(Box::new(move |all| add(all, subjects, &located.stack())));
            }
            Ok(Message::Work(work)) => drop(next.try_send(work)),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        locator.forget_unused();
    }
}

fn add(all: &mut Profiles, subjects: Vec<Subject>, stack: &str) {
    for subject in subjects {
        let most = if matches!(subject, Subject::Job(_)) { JOB_STACKS } else { RUN_STACKS };
        all.entry(subject).or_insert_with(empty).add(stack.into(), 1, most);
    }
}

impl Profiler {
    pub(crate) fn start() -> io::Result<Self> {
        let (sender, messages) = mpsc::sync_channel(BACKLOG);
        let (next, queue) = mpsc::sync_channel::<Work>(BACKLOG);
        thread::Builder::new()
            .name("locator".into())
            .spawn(move || locate_all(&messages, &next))?;
        thread::Builder::new().name("profiler".into()).spawn(move || {
            let mut profiles = Profiles::new();
            for work in queue {
                work(&mut profiles);
            }
        })?;
        Ok(Self(sender))
    }

    /// Queues work, or drops it if the threads are too far behind.
    fn tell(&self, work: impl FnOnce(&mut Profiles) + Send + 'static) {
        let _ = self.0.try_send(Message::Work(Box::new(work)));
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
        let _ = self.0.try_send(Message::Sample(subjects, sample));
    }

    /// Returns an account's profile, and forgets it.
    pub(crate) fn take(&self, account: Owner) -> Profile {
        self.ask(move |all| all.remove(&Subject::Account(account))).flatten().unwrap_or_else(empty)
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
        self.ask(move |all| all.iter().filter_map(wanted).collect()).unwrap_or_default()
    }

    pub(crate) fn forget(&self, jobs: Vec<String>) {
        self.tell(|all| {
            for id in jobs {
                all.remove(&Subject::Job(id));
            }
        });
    }
}
