//! The local site's queue, and the threads that run its attempts.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{fs, io};

use regatta_host::Process;
use regatta_stacks::{Capturer, LocalRank};
use rustc_hash::FxHashMap;

use super::failed::saved_streams;
use super::memory::WatchedAttempt;
use super::node::LocalNode;
use super::observers::Observers;
use super::runner::{Assignment, Runner};
use crate::config::SiteConfig;
use crate::files;
use crate::packing::{GroupId, Packer};
use crate::site::{
    Attempt, AttemptDirectory, AttemptId, Context, Event, Failure, FailureKind, Site, Usage,
};
use crate::software::Activations;

/// The least time between two samples of the attempts' memory.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(100);
/// On a node with many processes, the pause is this many times as long as a sample takes.
const PAUSE_FACTOR: u32 = 50;
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// The directory for a site's tasks cannot be made.
#[derive(Debug, thiserror::Error)]
#[error("cannot make the work directory {}: {cause}", .path.display())]
pub(crate) struct OpenError {
    path: PathBuf,
    cause: io::Error,
}

/// Starts each attempt when the node has room for it. It has a thread for each attempt in progress,
/// and keeps idle ones for the next.
pub(crate) struct LocalSite(Arc<Shared>);

/// The kind of process that a site is in.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    /// The engine's own process, where the engine can take over a failed attempt's directory.
    Engine,
    /// A service or a worker, which sends the engine only the ends of a failed attempt's streams.
    ServiceOrWorker,
}

/// What the site's threads share.
struct Shared {
    context: Context,
    /// Where the attempts' directories go.
    root: PathBuf,
    keeps_directories: bool,
    /// Whether outputs must be copied to reach the file system they end up on.
    is_elsewhere: bool,
    owner: Owner,
    host: String,
    node: LocalNode,
    activations: Arc<Activations>,
    observers: Arc<Observers>,
    state: Mutex<State>,
}

/// The site's attempts and threads, behind its lock.
#[derive(Default)]
struct State {
    packer: Packer,
    queued: FxHashMap<AttemptId, Attempt>,
    running: FxHashMap<AttemptId, Running>,
    slots: Vec<Slot>,
    /// The positions of the slots that run nothing.
    idle: Vec<usize>,
    capturer: Capturer,
}

/// An attempt that has a slot.
struct Running {
    watched: Arc<WatchedAttempt>,
    /// The positions of its GPUs among the node's.
    gpus: Vec<usize>,
}

/// A thread that runs attempts one after another.
struct Slot {
    inbox: Sender<Start>,
    thread: JoinHandle<()>,
}

/// What a slot is told to run.
struct Start {
    attempt: Attempt,
    watched: Arc<WatchedAttempt>,
    resource_variables: Vec<(&'static str, String)>,
}

impl LocalSite {
    /// The engine's own local site.
    pub(crate) fn open(site: &SiteConfig, context: Context) -> Result<Self, OpenError> {
        // Directories that are kept go where the user can see them.
        let base = site.scratch.as_deref().or(site.work_directory.as_deref());
        let base = match base {
            None if site.keep_directories => Some("swiftwork"),
            base => base,
        };
        let root = base
            .map_or_else(|| context.output_root.clone(), |base| Path::new(base).join(&context.run));
        Self::new(&root, site.keep_directories, Owner::Engine, LocalNode::of_site(site), context)
    }

    /// The site of a service or a worker. It makes the tasks' directories in `root`, which it
    /// removes in the end unless it keeps them.
    pub(crate) fn within(
        root: &Path,
        keeps_directories: bool,
        node: LocalNode,
        context: Context,
    ) -> Result<Self, OpenError> {
        Self::new(root, keeps_directories, Owner::ServiceOrWorker, node, context)
    }

    fn new(
        root: &Path,
        keeps_directories: bool,
        owner: Owner,
        node: LocalNode,
        context: Context,
    ) -> Result<Self, OpenError> {
        let made = fs::create_dir_all(root).and_then(|()| fs::canonicalize(root));
        let root = made.map_err(|cause| OpenError { path: root.into(), cause })?;
        let device = |path: &Path| fs::metadata(path).map(|folder| folder.dev()).ok();
        let mut state = State::default();
        state.packer.add_group(GroupId(0), [node.capacity]);
        context.reporter.report(Event::Nodes(vec![node.capacity]));
        let shared = Arc::new(Shared {
            is_elsewhere: device(&context.output_root).is_some_and(|it| Some(it) != device(&root)),
            observers: Arc::new(Observers::new(context.clone(), root.clone())),
            context,
            root,
            keeps_directories,
            owner,
            host: regatta_host::name(),
            node,
            activations: Arc::default(),
            state: Mutex::new(state),
        });
        let site = Arc::downgrade(&shared);
        thread::spawn(move || sample_memory(&site));
        Ok(Self(shared))
    }
}

/// Samples the memory of the site's attempts for as long as it exists.
fn sample_memory(site: &Weak<Shared>) {
    let mut pause = SAMPLE_INTERVAL;
    loop {
        thread::sleep(pause);
        let Some(site) = site.upgrade() else { return };
        let mut watched: Vec<_> =
            site.state().running.values().map(|it| it.watched.clone()).collect();
        watched.retain(|attempt| attempt.wants_sample());
        let began = Instant::now();
        let all = if watched.is_empty() { Vec::new() } else { Process::all() };
        for attempt in &watched {
            attempt.sample(&all);
        }
        // A limit is worth more time than a figure for the report.
        let has_limits = watched.iter().any(|attempt| attempt.limit.is_some());
        let factor = if has_limits { PAUSE_FACTOR / 5 } else { PAUSE_FACTOR };
        pause = (factor * began.elapsed()).clamp(SAMPLE_INTERVAL, LONGEST_PAUSE);
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts the queued attempts that the node has room for.
    fn dispatch(self: &Arc<Self>, state: &mut State) {
        for (id, _) in state.packer.place(&|_, _| true) {
            let Some(attempt) = state.queued.remove(&id) else { continue };
            let slot = match state.idle.pop().map_or_else(|| self.add_slot(state), Ok) {
                Ok(slot) => slot,
                Err(cause) => {
                    state.packer.finish(id);
                    let cause = format!("could not be started: {cause}");
                    self.context.reporter.report(Event::failed(id, FailureKind::Lost, cause));
                    continue;
                }
            };
            let is_free =
                |gpu: &usize| state.running.values().all(|other| !other.gpus.contains(gpu));
            let gpus: Vec<_> =
                (0..).filter(is_free).take(attempt.resources.gpus.unwrap_or(0) as usize).collect();
            let resource_variables = self.resource_variables(&attempt, &gpus);
            let watched = Arc::new(WatchedAttempt::new(attempt.resources.memory));
            state.running.insert(id, Running { watched: watched.clone(), gpus });
            // A slot's thread outlives its sender.
            let _ = state.slots[slot].inbox.send(Start { attempt, watched, resource_variables });
        }
    }

    fn resource_variables(&self, attempt: &Attempt, gpus: &[usize]) -> Vec<(&'static str, String)> {
        let resources = attempt.resources;
        let cores = resources.cores.unwrap_or(1).to_string();
        let mut variables = vec![("REGATTA_CORES", cores.clone())];
        let is_unset = || std::env::var_os("OMP_NUM_THREADS").is_none();
        if resources.cores.is_some() || (self.node.counts_every_task && is_unset()) {
            variables.push(("OMP_NUM_THREADS", cores));
        }
        if let Some(bytes) = resources.memory {
            variables.push(("REGATTA_MEMORY_BYTES", bytes.to_string()));
        }
        // On several nodes a task has all the GPUs of each.
        if resources.gpus.is_some() && attempt.hosts.len() <= 1 {
            variables.push(("CUDA_VISIBLE_DEVICES", self.node.visible_devices(gpus)));
        }
        variables
    }

    fn add_slot(self: &Arc<Self>, state: &mut State) -> io::Result<usize> {
        let position = state.slots.len();
        let runner = Runner::new(
            &self.context,
            self.activations.clone(),
            self.observers.clone(),
            &self.root,
        )?;
        let (inbox, starts) = mpsc::channel();
        let site = self.clone();
        let work = move || site.serve_slot(position, runner, &starts);
        let thread = thread::Builder::new().stack_size(512 << 10).spawn(work)?;
        state.slots.push(Slot { inbox, thread });
        Ok(position)
    }

    fn serve_slot(self: &Arc<Self>, position: usize, mut runner: Runner, starts: &Receiver<Start>) {
        for start in starts {
            let attempt = start.attempt.id;
            let host = self.host.clone();
            let worker = format!("slot {}", position + 1);
            self.context.reporter.report(Event::Started { attempt, host, worker });
            let mut usage = Usage::default();
            let result = self.run(&mut runner, &start, &mut usage);
            let mut state = self.state();
            state.running.remove(&attempt);
            state.packer.finish(attempt);
            state.idle.push(position);
            self.dispatch(&mut state);
            drop(state);
            self.context.reporter.report(Event::Ended { attempt, result, usage });
        }
    }

    fn run(
        &self,
        runner: &mut Runner,
        start: &Start,
        usage: &mut Usage,
    ) -> Result<AttemptDirectory, Failure> {
        let Start { attempt, watched, resource_variables } = start;
        let lost = |cause: io::Error| {
            Failure::new(
                FailureKind::Lost,
                format!("could not use {}: {cause}", self.root.display()),
            )
        };
        let name = format!("{:.40}-{}", attempt.app, attempt.id);
        // Ranks on other nodes cannot see this one's scratch.
        let is_wide = attempt.hosts.len() > 1;
        let root = if is_wide { &self.context.output_root } else { &self.root };
        let mut sandbox = AttemptDirectory::create(root.join(&name)).map_err(lost)?;
        sandbox.is_kept = self.keeps_directories;
        let work =
            Assignment { attempt, directory: sandbox.directory(), watched, resource_variables };
        match runner.run(&work, usage) {
            Ok(found) => sandbox.found = found,
            Err(failure) => return Err(self.add_evidence(failure, attempt, sandbox)),
        }
        if is_wide || !self.is_elsewhere {
            return Ok(sandbox);
        }
        // Copying here keeps large files from holding up the engine.
        let mut attempt_directory =
            AttemptDirectory::create(self.context.output_root.join(name)).map_err(lost)?;
        attempt_directory.found = std::mem::take(&mut sandbox.found);
        for path in attempt.outputs.iter().chain(&attempt_directory.found) {
            files::copy(&sandbox.directory().join(path), &attempt_directory.directory().join(path))
                .map_err(lost)?;
        }
        Ok(attempt_directory)
    }

    /// Hands on the directory of an attempt that has failed, or else the ends of its streams.
    fn add_evidence(
        &self,
        mut failure: Failure,
        attempt: &Attempt,
        mut sandbox: AttemptDirectory,
    ) -> Failure {
        if self.owner == Owner::Engine && (self.keeps_directories || !self.is_elsewhere) {
            sandbox.is_kept = true;
            failure.directory = Some(sandbox.directory().into());
        } else if let Some(command) = attempt.commands.get(failure.command) {
            failure.streams = saved_streams(command, sandbox.directory());
        }
        failure
    }
}

impl Site for LocalSite {
    fn default_parallelism(&self) -> usize {
        self.0.node.parallelism
    }

    fn submit(&mut self, attempt: Attempt) {
        let site = &self.0;
        let need = site.node.need_of(&attempt);
        if !site.node.capacity.holds(need.resources) {
            let cause = format!(
                "asks for {}, and {} has {}",
                need.resources, site.host, site.node.capacity
            );
            return site.context.reporter.report(Event::failed(
                attempt.id,
                FailureKind::App,
                cause,
            ));
        }
        let mut state = site.state();
        state.packer.enqueue(attempt.id, need);
        state.queued.insert(attempt.id, attempt);
        site.dispatch(&mut state);
    }

    fn cancel(&mut self, id: AttemptId) {
        let site = &self.0;
        let mut state = site.state();
        if let Some(running) = state.running.get(&id) {
            running.watched.stopper.stop();
        } else if let Some(attempt) = state.queued.remove(&id) {
            state.packer.withdraw(id, site.node.need_of(&attempt));
            site.context.reporter.report(Event::failed(id, FailureKind::Cancelled, "was stopped"));
            site.dispatch(&mut state);
        }
    }

    fn capture_stacks(&mut self, attempts: Vec<AttemptId>) {
        let mut state = self.0.state();
        let process_of = |id: AttemptId| LocalRank {
            rank: id.0 as u32,
            pid: state.running.get(&id).and_then(|running| running.watched.stopper.leader()),
        };
        let processes = attempts.into_iter().map(process_of).collect();
        let reporter = self.0.context.reporter.clone();
        state.capturer.capture(processes, false, move |capture| {
            reporter.report(Event::Stacks(capture));
        });
    }

    fn close(self: Box<Self>) {
        let mut state = self.0.state();
        state.packer.take_waiting();
        for running in state.running.values() {
            running.watched.stopper.stop();
        }
        let threads: Vec<_> = state.slots.drain(..).map(|slot| slot.thread).collect();
        drop(state);
        for thread in threads {
            let _ = thread.join();
        }
        self.0.observers.close();
        // The engine removes its own directory, once it has taken the outputs that lie there.
        let is_engines =
            fs::canonicalize(&self.0.context.output_root).is_ok_and(|it| it == self.0.root);
        if !self.0.keeps_directories && !is_engines {
            let _ = files::remove(&self.0.root);
        }
    }
}
