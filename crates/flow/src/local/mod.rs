//! The local site: each attempt is a child process in a directory of its own.

mod failed;
mod runner;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::{fs, io};

use regatta_node::Stopper;
pub use runner::Runner;
pub(crate) use runner::{Programs, mark_of_run};
use rustc_hash::FxHashMap;

use crate::config::SiteConfig;
use crate::files;
use crate::site::{Attempt, AttemptId, Context, Event, Failure, FailureKind, Landing, Site, Usage};

/// Has a thread for each attempt in progress, and keeps idle ones for the next.
pub(crate) struct LocalSite {
    shared: Arc<Shared>,
    workers: Vec<Worker>,
}

type Worker = (Sender<(Attempt, Stopper)>, JoinHandle<()>);

struct Shared {
    context: Context,
    root: PathBuf,
    keeps_directories: bool,
    /// Whether outputs must be copied to reach the file system they end up on.
    is_elsewhere: bool,
    /// Whether the engine is in this process, and so can take over a failed attempt's directory.
    is_beside_engine: bool,
    host: String,
    slots: Mutex<Slots>,
    ranks_ended: Condvar,
}

#[derive(Default)]
struct Slots {
    idle: Vec<usize>,
    running: FxHashMap<AttemptId, Stopper>,
    ranks: usize,
}

impl LocalSite {
    pub(crate) fn open(site: &SiteConfig, context: Context) -> Result<Self, String> {
        let keeps_directories = site.keep_directories;
        // Directories that are kept go where the user can see them.
        let base = site
            .scratch
            .as_deref()
            .or(site.work_directory.as_deref())
            .or(keeps_directories.then_some("swiftwork"));
        let root = base.map_or_else(
            || context.landing_root.clone(),
            |base| Path::new(base).join(&context.run),
        );
        Self::new(&root, keeps_directories, true, context)
    }

    /// Makes the tasks' directories in `root`, which it removes in the end unless it keeps them.
    pub(crate) fn within(
        root: &Path,
        keeps_directories: bool,
        context: Context,
    ) -> Result<Self, String> {
        Self::new(root, keeps_directories, false, context)
    }

    fn new(
        root: &Path,
        keeps_directories: bool,
        is_beside_engine: bool,
        context: Context,
    ) -> Result<Self, String> {
        let made = fs::create_dir_all(root)
            .and_then(|()| Ok((fs::canonicalize(root)?, fs::metadata(root)?.dev())));
        let (root, device) = made.map_err(|cause| {
            format!("cannot make the work directory {}: {cause}", root.display())
        })?;
        let is_elsewhere =
            fs::metadata(&context.landing_root).is_ok_and(|landing| landing.dev() != device);
        let host = regatta_host::name();
        let shared = Shared {
            context,
            root,
            keeps_directories,
            is_elsewhere,
            is_beside_engine,
            host,
            slots: Mutex::default(),
            ranks_ended: Condvar::new(),
        };
        Ok(Self { shared: Arc::new(shared), workers: Vec::new() })
    }

    fn add_worker(&mut self) -> io::Result<usize> {
        let (number, shared, (sender, inbox)) =
            (self.workers.len(), self.shared.clone(), mpsc::channel());
        let runner =
            Runner::new(&shared.context.run, shared.context.executable.clone(), &shared.root)?;
        let thread = thread::Builder::new()
            .stack_size(512 << 10)
            .spawn(move || shared.work(number, runner, &inbox))?;
        self.workers.push((sender, thread));
        Ok(number)
    }
}

impl Shared {
    fn slots(&self) -> std::sync::MutexGuard<'_, Slots> {
        self.slots.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Ranks spin while they wait for each other, so no more run at once than there are cores,
    /// unless they are of one job or a batch job has room for them. Gives the number that it
    /// counted.
    fn make_room(&self, attempt: &Attempt) -> usize {
        let Some(ranks) = attempt.ranks.filter(|_| attempt.hosts.is_empty()) else { return 0 };
        let (ranks, cores) = (ranks as usize, cores());
        let is_full = |slots: &mut Slots| slots.ranks > 0 && slots.ranks + ranks > cores;
        let slots = self.ranks_ended.wait_while(self.slots(), is_full);
        slots.unwrap_or_else(PoisonError::into_inner).ranks += ranks;
        ranks
    }

    fn work(&self, number: usize, mut runner: Runner, inbox: &Receiver<(Attempt, Stopper)>) {
        for (attempt, stopper) in inbox {
            let (id, mut usage) = (attempt.id, Usage::default());
            let ranks = self.make_room(&attempt);
            self.context.reporter.report(Event::Started {
                attempt: id,
                host: self.host.clone(),
                worker: format!("slot {}", number + 1),
            });
            let result = self.run(&mut runner, &attempt, &stopper, &mut usage);
            let mut slots = self.slots();
            slots.running.remove(&id);
            slots.idle.push(number);
            slots.ranks -= ranks;
            drop(slots);
            if ranks > 0 {
                self.ranks_ended.notify_all();
            }
            self.context.reporter.report(Event::Ended { attempt: id, result, usage });
        }
    }

    /// Hands on the directory of an attempt that has failed, or else the ends of its streams.
    fn add_evidence(
        &self,
        mut failure: Failure,
        attempt: &Attempt,
        mut sandbox: Landing,
    ) -> Failure {
        if self.is_beside_engine && (self.keeps_directories || !self.is_elsewhere) {
            sandbox.is_kept = true;
            failure.directory = Some(sandbox.directory().into());
        } else if let Some(command) = attempt.commands.get(failure.command) {
            failure.streams = failed::saved_streams(command, sandbox.directory());
        }
        failure
    }

    fn run(
        &self,
        runner: &mut Runner,
        attempt: &Attempt,
        stopper: &Stopper,
        usage: &mut Usage,
    ) -> Result<Landing, Failure> {
        let lost = |cause: io::Error| {
            Failure::new(
                FailureKind::Lost,
                format!("could not use {}: {cause}", self.root.display()),
            )
        };
        let name = format!("{:.40}-{}", attempt.app, attempt.id);
        // Ranks on other nodes cannot see this one's scratch.
        let is_wide = attempt.hosts.len() > 1;
        let root = if is_wide { &self.context.landing_root } else { &self.root };
        let mut sandbox = Landing::create(root.join(&name)).map_err(lost)?;
        sandbox.is_kept = self.keeps_directories;
        match runner.run(attempt, sandbox.directory(), stopper, usage) {
            Ok(found) => sandbox.found = found,
            Err(failure) => return Err(self.add_evidence(failure, attempt, sandbox)),
        }
        if is_wide || !self.is_elsewhere {
            return Ok(sandbox);
        }
        // Copying here keeps large files from holding up the engine.
        let mut landing = Landing::create(self.context.landing_root.join(name)).map_err(lost)?;
        landing.found = std::mem::take(&mut sandbox.found);
        for path in attempt.outputs.iter().chain(&landing.found) {
            files::copy(&sandbox.directory().join(path), &landing.directory().join(path))
                .map_err(lost)?;
        }
        Ok(landing)
    }
}

fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

impl Site for LocalSite {
    fn default_parallelism(&self) -> usize {
        cores()
    }

    fn submit(&mut self, attempt: Attempt) {
        let idle = self.shared.slots().idle.pop();
        match idle.map_or_else(|| self.add_worker(), Ok) {
            Ok(number) => {
                let stopper = Stopper::default();
                self.shared.slots().running.insert(attempt.id, stopper.clone());
                // A worker outlives its sender.
                let _ = self.workers[number].0.send((attempt, stopper));
            }
            Err(cause) => {
                let cause = format!("could not be started: {cause}");
                self.shared.context.reporter.report(Event::failed(
                    attempt.id,
                    FailureKind::Lost,
                    cause,
                ));
            }
        }
    }

    fn cancel(&mut self, attempt: AttemptId) {
        self.shared.slots().running.get(&attempt).inspect(|stopper| stopper.stop());
    }

    fn close(self: Box<Self>) {
        self.shared.slots().running.values().for_each(Stopper::stop);
        let threads: Vec<_> = self.workers.into_iter().map(|(_, thread)| thread).collect();
        threads.into_iter().for_each(|thread| drop(thread.join()));
        if !self.shared.keeps_directories {
            let _ = fs::remove_dir_all(&self.shared.root);
        }
    }
}
