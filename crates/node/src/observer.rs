//! What watches ranks or a task on a node. I/O accounting, tracing and binding are all observers.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::child::Child;
use crate::namespace::Namespace;
use crate::spawn::{Environment, Program, Spawn};

/// The variables that hold lists with colons, to which an observer adds its own entries.
const LISTS: [&str; 3] = ["LD_PRELOAD", "LD_AUDIT", "ASAN_OPTIONS"];

/// What is about to be observed: one node's share of a job, or one task.
#[derive(Debug)]
pub struct Workload<'a> {
    /// The id of the run that it belongs to.
    pub run: &'a str,
    /// This node's name.
    pub host: &'a str,
    /// A private, node-local folder that is removed when the workload has ended.
    pub dir: &'a Path,
    /// The programs that will start, resolved against `PATH`.
    pub programs: &'a [PathBuf],
    /// The environment that they would get without any observer.
    pub env: &'a [(OsString, OsString)],
    /// Whether the node has more ranks than processors.
    pub oversubscribed: bool,
    /// The view of the file system that an earlier observer has given the processes, if any.
    pub namespace: Option<&'a Namespace>,
}

impl Workload<'_> {
    /// The folder within [`Workload::dir`] whose files go to the run's record. An observer that
    /// leaves files makes it.
    pub const KEPT_FOLDER: &'static str = "keep";
}

/// What an observer needs from every process that it watches.
#[derive(Debug, Default)]
pub struct Setup {
    /// Variables to set. Lists such as `LD_PRELOAD` are joined with their present value.
    pub env: Vec<(OsString, OsString)>,
    /// A file to which each process writes `0` before it executes its program, as it would to join
    /// a cgroup.
    pub enrolment: Option<OwnedFd>,
    /// Pairs of a program and the file to execute in its place, with `argv[0]` unchanged.
    pub replace: Vec<(PathBuf, PathBuf)>,
    /// The view of the file system that the processes get. Only one observer may give one.
    pub namespace: Option<Arc<Namespace>>,
    /// Pairs of a program and the file that the processes see at its path. That takes a namespace.
    pub cover: Vec<(PathBuf, PathBuf)>,
    /// What the user should know. An observer that cannot work says so here, and the work goes on.
    pub warnings: Vec<String>,
}

impl Setup {
    /// Gives a program the variables, and its stand-in if it has one.
    pub fn apply_to(&self, program: &mut Program) {
        for (name, value) in &self.env {
            let present = program.env.entry(name.clone()).or_default();
            if LISTS.iter().any(|list| name == list) && !present.is_empty() {
                present.push(":");
                present.push(value);
            } else {
                present.clone_from(value);
            }
        }
        if let Some((_, stand_in)) = self.replace.iter().find(|(path, _)| *path == program.path) {
            program.path = stand_in.clone();
        }
    }

    /// Mounts the files of [`Setup::cover`] in `namespace`, which is made if there is none.
    pub fn mount_covers(&mut self, namespace: &mut Option<Arc<Namespace>>) {
        for (program, stand_in) in &self.cover {
            if let Err(error) = cover(namespace, program, stand_in) {
                self.warnings.push(format!("{} runs as it is: {error}", program.display()));
            }
        }
    }
}

/// Takes, from any thread, what an observer has seen so far, as JSON.
pub type ProgressSink = Arc<dyn Fn(String) + Send + Sync>;

/// Watches one [`Workload`].
pub trait Observer: Send {
    /// Called once, before any process starts.
    fn prepare(&mut self, workload: &Workload<'_>) -> Setup;

    /// Called after `prepare` if someone wants to hear, every few seconds, what has been seen so
    /// far.
    fn report_progress_to(&mut self, _sink: ProgressSink) {}

    /// Called for each rank just before it starts. Returns the variables that it alone must have.
    /// `namespace` is the view of the file system that it will get, if that is not ours.
    fn variables_of(
        &mut self,
        _rank: u32,
        _namespace: Option<&Namespace>,
    ) -> Vec<(OsString, OsString)> {
        Vec::new()
    }

    /// Called for each rank once its process exists. A task is rank 0. Several ranks may be starting
    /// at once, in any order.
    fn started(&mut self, _rank: u32, _pid: u32) {}

    /// Called when every process and descendant is gone. The result travels to the run's record.
    fn finish(self: Box<Self>) -> serde_json::Value;
}

/// Makes a node's observers from a text that says which are wanted. An empty text asks for none.
pub type MakeObservers = fn(&str) -> Vec<Box<dyn Observer>>;

/// The observers of one workload, ready for its processes to start. By default there are none.
#[derive(Default)]
pub struct Observation {
    /// Each process that starts takes its turn with them.
    observers: Mutex<Vec<Box<dyn Observer>>>,
    setups: Vec<Setup>,
    namespace: Option<Arc<Namespace>>,
}

impl Observation {
    /// Prepares the observers, which may block. The workload runs without any that panics.
    pub fn prepare(observers: Vec<Box<dyn Observer>>, workload: &Workload<'_>) -> Self {
        let mut observation = Self::default();
        for mut observer in observers {
            let workload = Workload { namespace: observation.namespace.as_deref(), ..*workload };
            match catch_unwind(AssertUnwindSafe(|| observer.prepare(&workload))) {
                Ok(mut setup) => {
                    if let Some(namespace) = setup.namespace.take() {
                        observation.namespace = Some(namespace);
                    }
                    observation.observers().push(observer);
                    observation.setups.push(setup);
                }
                Err(_) => {
                    let warnings =
                        vec!["an observer failed, and the run goes on without it".into()];
                    observation.setups.push(Setup { warnings, ..Setup::default() });
                }
            }
        }
        for setup in &mut observation.setups {
            setup.mount_covers(&mut observation.namespace);
        }
        observation
    }

    /// The view of the file system that the processes get, if it is not ours.
    pub fn namespace(&self) -> Option<&Namespace> {
        self.namespace.as_deref()
    }

    /// Has the processes start in a namespace that was prepared elsewhere.
    pub fn start_in(&mut self, namespace: Arc<Namespace>) {
        self.namespace = Some(namespace);
    }

    /// Whether it has no observer.
    pub fn is_empty(&self) -> bool {
        self.observers().is_empty()
    }

    /// What the observers want the user to know.
    pub fn warnings(&self) -> impl Iterator<Item = &String> {
        self.setups.iter().flat_map(|setup| &setup.warnings)
    }

    /// Has the observers tell `sink`, every few seconds, what they have seen so far.
    pub fn report_progress_to(&mut self, sink: ProgressSink) {
        for observer in self.observers().iter_mut() {
            observer.report_progress_to(sink.clone());
        }
    }

    /// Gives a program what the observers need from every process.
    pub fn adapt(&self, program: &mut Program) {
        for setup in &self.setups {
            setup.apply_to(program);
        }
    }

    /// Starts a rank, or a task as rank 0, from a program that has been [adapted](Self::adapt).
    /// `own_env` holds the variables that it alone gets. Several threads may do this at once.
    pub fn start(
        &self,
        rank: u32,
        program: &Program,
        mut own_env: Environment,
        spawn: Spawn<'_>,
    ) -> io::Result<Child> {
        let namespace = self.namespace.as_deref();
        for observer in self.observers().iter_mut() {
            own_env.extend(observer.variables_of(rank, namespace));
        }
        let own = self.setups.iter().filter_map(|setup| setup.enrolment.as_ref()).map(AsFd::as_fd);
        let enrolments: Vec<_> = own.chain(spawn.enrolments.iter().copied()).collect();
        // A process that joins a namespace loses its working directory.
        let whole_cwd = namespace.map(|_| std::path::absolute(spawn.cwd.unwrap_or(".".as_ref())));
        let whole_cwd = whole_cwd.transpose()?;
        let cwd = whole_cwd.as_deref().or(spawn.cwd);
        let spawn = Spawn { enrolments: &enrolments, namespace, cwd, ..spawn };
        let child = spawn.start_with(program, &own_env)?;
        for observer in self.observers().iter_mut() {
            observer.started(rank, child.pid());
        }
        Ok(child)
    }

    /// Returns each observer's result as JSON, once every process is gone. It may block.
    pub fn finish(self) -> Vec<String> {
        let observers = std::mem::take(&mut *self.observers());
        drop(self.setups);
        observers.into_iter().map(|observer| observer.finish().to_string()).collect()
    }

    fn observers(&self) -> MutexGuard<'_, Vec<Box<dyn Observer>>> {
        self.observers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Shows `stand_in` at the path of `program`, in a namespace that is made if there is none.
fn cover(
    namespace: &mut Option<Arc<Namespace>>,
    program: &Path,
    stand_in: &Path,
) -> io::Result<()> {
    let namespace = match namespace {
        Some(namespace) => namespace,
        None => namespace.insert(Arc::new(Namespace::new()?)),
    };
    namespace.run(|| Namespace::cover(program, stand_in))
}
