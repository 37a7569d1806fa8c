//! The engine's state, and the small steps that all its parts take.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use regatta_record::Home;
use regatta_record::flow::{self as record, ContentHash, Reason, Reruns};
use regatta_stacks::Place;
use regatta_swift::{
    Diagnostic, Digest, Evaluator, Naming, Program, Reply, Request, RequestError, RequestId,
    Settings, Sources,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::active_task::{ActiveTask, AdmittedTask};
use super::claims::FileClaims;
use super::observations::Observations;
use super::products::{Product, ProductId};
use crate::config::Config;
use crate::console::{Console, Tally};
use crate::identity::contents::ContentCache;
use crate::identity::paths::{PathId, RealPath, Resolver};
use crate::identity::programs::ProgramFinder;
use crate::live::{Counts, Status};
use crate::resources::Resources;
use crate::restart::{EarlierOutputs, LogEntries};
use crate::run_files::RunFiles;
use crate::scheduler::{Scheduler, SiteId, TaskId};
use crate::site::{self, AttemptId, Site};
use crate::software::Conda;
use crate::status::FAILED;
use crate::threads::Threads;

/// How many errors are printed. With lazy errors, a million tasks can fail in the same way.
pub(super) const MAX_ERRORS_SHOWN: usize = 20;
/// Mappers, shell commands, copies and hashes in progress at once.
const HELPER_THREADS: usize = 8;

/// Which tasks the command line picks out.
#[derive(Clone, Debug, Default)]
pub(crate) struct Selection {
    /// `-force`: the apps that run even if nothing has changed.
    pub(crate) forced_apps: Vec<String>,
    /// `-target`: if there are any, only what these files need runs.
    pub(crate) targets: Vec<String>,
}

/// What a run starts from.
pub(crate) struct RunInputs<'a> {
    pub(crate) program: &'a Program,
    pub(crate) sources: &'a Sources,
    pub(crate) settings: Settings,
    pub(crate) config: Arc<Config>,
    pub(crate) selection: Selection,
    /// The observers that watch every task.
    pub(crate) observe: regatta_observe::Options,
    /// The `regatta` binary.
    pub(crate) regatta: PathBuf,
    /// The real path of the folder where the flow runs.
    pub(crate) folder: PathBuf,
    pub(crate) home: Home,
    /// Absent for a dry run.
    pub(crate) run_files: Option<RunFiles>,
    /// What the run that is resumed had finished, if one is.
    pub(crate) resumed: Option<LogEntries>,
}

/// What is left to do on the engine's thread, once another thread has done the slow part.
pub(super) type Continuation = Box<dyn FnOnce(&mut Engine) + Send>;

/// What other threads tell the engine.
pub(super) enum Message {
    Site(SiteId, site::Event),
    /// A helper thread has done its work, and this is the part that needs the engine.
    Continue(Continuation),
    /// The process got the signal with this number, which ends the run.
    Signal(i32),
}

/// An attempt that a site has.
pub(super) struct ActiveAttempt {
    pub(super) task: TaskId,
    pub(super) site: SiteId,
    /// Its commands, as they could be typed into a shell.
    pub(super) commands: Vec<String>,
    /// Its app's `maxWallTime`, if that is set.
    pub(super) walltime: Option<Duration>,
    /// The cores, memory and GPUs that it asks of its site, for all of its ranks together.
    pub(super) resources: Resources,
    /// Where in its code it was last seen, once it has passed its `maxWallTime`.
    pub(super) last_stack: Option<Box<Place>>,
    /// Its row in the record, as far as that is known.
    pub(super) row: record::Attempt,
}

/// The sites and what they are doing.
#[derive(Default)]
pub(super) struct Sites {
    /// Absent in a dry run.
    pub(super) scheduler: Option<Scheduler>,
    /// The sites that have been opened, indexed by [`SiteId`].
    pub(super) open: Vec<Box<dyn Site>>,
    /// Why each site that is down is so.
    pub(super) down: BTreeMap<SiteId, String>,
    pub(super) attempts: FxHashMap<AttemptId, ActiveAttempt>,
    /// How many of the attempts have started.
    pub(super) running: u64,
    /// For each site, how many attempts it may have and how many it has, as last recorded.
    pub(super) sampled: FxHashMap<SiteId, (usize, usize)>,
}

/// What the sites can give tasks: their nodes' resources, and conda environments. It also notes
/// which resources the apps ask for.
#[derive(Default)]
pub(super) struct Capabilities {
    /// What each kind of node has, for each site that has reported it.
    pub(super) nodes: FxHashMap<SiteId, Vec<Resources>>,
    /// Whether any app states its cores, memory or GPUs.
    pub(super) has_stated_resources: bool,
    /// Whether any app asks for GPUs. If one does, the apps that do not are shown no GPU.
    pub(super) has_gpu_tasks: bool,
    /// The one-node sites that are given more attempts than they have cores, so that their packers
    /// can choose some that fit. The limit that such a site reports for itself is ignored.
    pub(super) overfilled_sites: FxHashSet<SiteId>,
    /// Each conda environment, by its name in the script.
    pub(super) environments: FxHashMap<String, HashedConda>,
    /// The tasks that wait for each environment that is being built, by its prefix.
    pub(super) builds: FxHashMap<PathBuf, Vec<TaskId>>,
    /// Why each environment that could not be built failed, by its prefix.
    pub(super) failed_builds: FxHashMap<PathBuf, RequestError>,
}

/// A conda environment, and a hash that changes when its packages do.
#[derive(Clone)]
pub(super) struct HashedConda {
    pub(super) conda: Conda,
    pub(super) hash: u64,
}

/// Something that cannot go on until a product has been made or downloaded.
pub(super) enum Waiter {
    /// A task that has the product as an input.
    Task(TaskId),
    /// A request of the evaluator that needs the file, such as one to read it.
    Request(RequestId, Request),
}

/// Products that are made or downloaded only if something turns out to need them. A task is *put
/// off* when the evaluator is told that it is done, although an output is not on disk. That happens
/// under `-target` to a task that makes no target, and in a resumed run to a skipped task whose
/// unmapped output has been removed.
#[derive(Default)]
pub(super) struct OnDemand {
    /// For each product of a task that has been put off, that task.
    pub(super) put_off_tasks: FxHashMap<ProductId, Rc<AdmittedTask>>,
    /// The products that are being made or fetched, and who waits for each.
    pub(super) waiters: FxHashMap<ProductId, Vec<Waiter>>,
    /// The result of each download that has ended, and the error of each product that could not be
    /// made. Whoever needs the product later gets the same result.
    pub(super) outcomes: FxHashMap<ProductId, Result<(), RequestError>>,
    /// The `-target` files that no task has been seen to make yet.
    pub(super) unseen_targets: Vec<Target>,
    /// The requests that are left unanswered for now, because a target may not need them.
    pub(super) held: Vec<HeldRequest>,
}

/// A file that `-target` names.
pub(super) struct Target {
    /// The name as it was typed.
    pub(super) name: String,
    pub(super) real: RealPath,
}

/// A request of the evaluator that is left unanswered under `-target`, because it would run a task
/// that no target may need. [`Engine::release_held`] takes it up when the script can go no further:
/// it is carried out if some target has not been seen yet, and otherwise answered with
/// [`Reply::Unknown`].
pub(super) enum HeldRequest {
    /// A request to run a task whose outputs are found by scanning its directory. It cannot be put
    /// off, since the answer must list those outputs.
    ScanningTask(RequestId, Rc<AdmittedTask>),
    /// A request that needs a file whose task has been put off.
    NeedsFile(RequestId, Request),
}

/// The next step for something that has waited. Steps are queued and not called, since a chain of
/// them can be very long.
pub(super) enum Step {
    /// Fetches or makes the inputs that the task lacks, or examines the task if it lacks none.
    Prepare(TaskId),
    /// Fails the task, because one of its inputs could not be made or downloaded.
    Fail(TaskId, RequestError),
    /// Takes up a request of the evaluator again, now that its wait for a file is over.
    Serve(RequestId, Request),
}

/// The threads that do what would hold up the engine.
pub(super) struct Helpers {
    /// Runs all background work but downloads.
    pub(super) general: Threads,
    pub(super) downloads: Threads,
    /// How many pieces of background work have not yet come back as a [`Message::Continue`].
    pub(super) pending: usize,
    /// Removes the directories of finished tasks. It is started when the first is to be removed.
    pub(super) sweeper: Option<Sweeper>,
}

/// A thread that removes the directories which are sent to it.
pub(super) struct Sweeper {
    pub(super) queue: std::sync::mpsc::SyncSender<site::AttemptDirectory>,
    pub(super) thread: std::thread::JoinHandle<()>,
}

/// One run of a script. Its methods are in the files of this folder, one for each stage of a task.
pub(super) struct Engine<'a> {
    pub(super) evaluator: Evaluator<'a>,
    /// Whether the evaluator has been told something since it last ran.
    pub(super) has_news: bool,
    pub(super) sources: &'a Sources,
    pub(super) config: Arc<Config>,
    pub(super) selection: Selection,
    pub(super) console: &'a mut Console,
    pub(super) regatta: PathBuf,
    /// The record, the restart log and the private directory. A dry run has none.
    pub(super) run_files: Option<RunFiles>,
    pub(super) began: Instant,
    /// Lets other threads put messages in the engine's own queue.
    pub(super) sender: Sender<Message>,
    pub(super) sites: Sites,
    pub(super) capabilities: Capabilities,
    pub(super) observing: Observations,
    pub(super) helpers: Helpers,

    /// The tasks that have been started and have not ended.
    pub(super) tasks: FxHashMap<TaskId, ActiveTask>,
    /// How many tasks there have been, which numbers the next.
    pub(super) task_count: u64,
    pub(super) steps: VecDeque<Step>,
    /// Read through [`Engine::product`], which also knows those of a dry run.
    pub(super) products: FxHashMap<ProductId, Product>,
    pub(super) on_demand: OnDemand,
    pub(super) claims: FileClaims,

    pub(super) is_resumed: bool,
    /// What the resumed run had finished. The hashes of its files have been moved to `contents`.
    pub(super) resumed_log: LogEntries,
    pub(super) earlier_outputs: EarlierOutputs,
    pub(super) resolver: Resolver,
    pub(super) contents: Arc<ContentCache>,
    pub(super) programs: ProgramFinder,
    /// The hash of each program file, taken once in a run.
    pub(super) program_hashes: FxHashMap<PathId, ContentHash>,
    /// The seed that goes into the names of unmapped files, under [`Naming::ByCall`]. It is absent
    /// under [`Naming::ByPosition`].
    pub(super) names_seed: Option<Digest>,
    /// Unmapped files that the script read, which every resume will read again.
    pub(super) read_temporaries: FxHashSet<String>,

    pub(super) tally: Tally,
    /// How many tasks of each app are done or have failed.
    pub(super) ended_by_app: FxHashMap<Rc<str>, Counts>,
    /// What `regatta ps` was last told.
    pub(super) published: Status,
    /// How many tasks have been found to need running, for each reason.
    pub(super) reasons: BTreeMap<Reason, u64>,
    /// How many errors there have been, shown or not.
    pub(super) errors: usize,
    pub(super) first_error: Option<String>,
    /// The mapped file that was made last.
    pub(super) latest_output: Option<String>,
    /// The topics that have been warned about.
    pub(super) warned: FxHashSet<String>,
    /// Whether no more attempts go to sites, because a task has failed for good and errors are not
    /// lazy. It covers the time until that error has come back from the evaluator and set `stop`.
    pub(super) has_stopped_submitting: bool,
    /// The exit status, once the run must end early. Setting it ends the main loop.
    pub(super) stop: Option<u8>,
}

impl<'a> Engine<'a> {
    pub(super) fn new(
        setup: RunInputs<'a>,
        console: &'a mut Console,
        sender: Sender<Message>,
    ) -> Self {
        let is_resumed = setup.resumed.is_some();
        let mut log = setup.resumed.unwrap_or_default();
        let contents = ContentCache::new(setup.folder.clone(), std::mem::take(&mut log.files));
        let run = setup.run_files.as_ref().map(|files| files.run.clone());
        Self {
            names_seed: match setup.settings.naming {
                Naming::ByCall => Some(setup.settings.seed),
                Naming::ByPosition => None,
            },
            evaluator: Evaluator::new(setup.program, setup.settings),
            has_news: false,
            sources: setup.sources,
            helpers: Helpers {
                general: Threads::new(HELPER_THREADS),
                downloads: Threads::new(setup.config.transfer_throttle),
                pending: 0,
                sweeper: None,
            },
            config: setup.config,
            selection: setup.selection,
            console,
            regatta: setup.regatta,
            run_files: setup.run_files,
            began: Instant::now(),
            sender,
            sites: Sites::default(),
            tasks: FxHashMap::default(),
            task_count: 0,
            steps: VecDeque::new(),
            products: FxHashMap::default(),
            on_demand: OnDemand::default(),
            claims: FileClaims::default(),
            is_resumed,
            resumed_log: log,
            earlier_outputs: EarlierOutputs::new(setup.home, run),
            resolver: Resolver::new(setup.folder),
            contents: Arc::new(contents),
            programs: ProgramFinder::default(),
            program_hashes: FxHashMap::default(),
            read_temporaries: FxHashSet::default(),
            tally: Tally::default(),
            ended_by_app: FxHashMap::default(),
            published: Status::default(),
            capabilities: Capabilities::default(),
            observing: Observations::new(setup.observe),
            reasons: BTreeMap::new(),
            errors: 0,
            first_error: None,
            latest_output: None,
            warned: FxHashSet::default(),
            has_stopped_submitting: false,
            stop: None,
        }
    }

    pub(super) fn now(&self) -> Duration {
        self.began.elapsed()
    }

    pub(super) fn is_dry_run(&self) -> bool {
        self.run_files.is_none()
    }

    pub(super) fn answer(&mut self, request: RequestId, answer: Result<Reply, RequestError>) {
        self.has_news = true;
        self.evaluator.answer(request, answer);
    }

    /// Reports an error. The run goes on if errors are lazy.
    pub(super) fn fail(&mut self, error: &Diagnostic) {
        self.count_error(error);
        if self.errors <= MAX_ERRORS_SHOWN {
            self.show_error(error);
        }
        if !self.config.lazy_errors {
            self.stop.get_or_insert(FAILED);
        }
    }

    /// Reports an error that ends the run, even if errors are lazy.
    pub(super) fn abort(&mut self, error: &Diagnostic) {
        self.count_error(error);
        self.show_error(error);
        self.stop.get_or_insert(FAILED);
    }

    fn count_error(&mut self, error: &Diagnostic) {
        self.errors += 1;
        self.first_error.get_or_insert_with(|| error.message.clone());
    }

    fn show_error(&mut self, error: &Diagnostic) {
        self.console.report(error, self.sources);
        if let Some(files) = &mut self.run_files {
            files.flow.errors.push(error.render(self.sources));
        }
    }

    /// Warns once about each `topic`.
    pub(super) fn warn(&mut self, topic: &str, warning: Diagnostic) {
        if self.warned.insert(topic.into()) {
            self.console.report(&warning.warning(), self.sources);
        }
    }

    /// How many tasks are in each state now.
    pub(super) fn current_tally(&self) -> Tally {
        let attempts = self.sites.attempts.len() as u64;
        Tally {
            waiting: (self.tasks.len() as u64).saturating_sub(attempts),
            queued: attempts - self.sites.running,
            running: self.sites.running,
            ..self.tally
        }
    }

    /// Why tasks ran, if this run resumes another.
    pub(super) fn reruns(&self) -> Vec<Reruns> {
        if !self.is_resumed {
            return Vec::new();
        }
        self.reasons.iter().map(|(&reason, &count)| Reruns { reason, count }).collect()
    }

    /// Brings the summary that the record holds up to date.
    pub(super) fn update_summary(&mut self) {
        let reruns = self.reruns();
        if let Some(files) = &mut self.run_files {
            files.flow.done = self.tally.done;
            files.flow.failed = self.tally.failed;
            files.flow.skipped = self.tally.skipped;
            files.flow.reruns = reruns;
        }
    }
}
