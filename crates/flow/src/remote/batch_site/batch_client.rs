//! Runs a site's commands of its batch system. All of them block, so they are run on threads.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::Duration;

use regatta_batch::Error;
use regatta_batch::queue::{Ending, ListedJob, Queue, State, Submission, System};
use regatta_node::Leftover;
use regatta_node::log::Relay;
use rustc_hash::FxHashMap;
use tempfile::TempDir;

use super::message::{Message, QueueNews};
use super::planning::BatchJobId;
use super::rules::JobShape;
use crate::remote::protocol::{ServicePlan, WorkerInvitation};
use crate::threads::Threads;

const INVITATION_FILE: &str = "invitation";
const BINARY_FILE: &str = "regatta";
/// Options of Swift/K's Cray launcher and of its own scripts, which are no system's resources.
const OBSOLETE_OPTIONS: [&str; 5] = ["aprun", "mpp", "depth", "ppn", "jobType"];
/// The milliseconds before each look at the queue when the site closes.
const CLOSING_PAUSES_MS: [u64; 6] = [100, 200, 400, 800, 1600, 3200];
/// Dismissed workers get this many of those pauses to leave, before their jobs are cancelled.
const PAUSES_BEFORE_CANCELLING: usize = 2;
/// How much of one job's output goes to the run's log.
const MAX_LOG_BYTES: u64 = 1 << 20;

/// Settings for the batch system, such as `jobQueue`, by their dotted keys.
pub(super) type Options = BTreeMap<String, String>;

/// Keeps a job's submission wanted. If it is dropped before the job's turn, the job is not submitted.
pub(super) struct PendingSubmission {
    _shared_with_submitter: Arc<()>,
}

/// Submits, lists and cancels one service's batch jobs. The results go to the site's thread.
pub(super) struct BatchClient {
    pub(super) queue: Queue,
    /// How the names of its jobs start.
    job_prefix: String,
    /// Holds the workers' invitation, the binary, and each job's script and log.
    directory: TempDir,
    /// The site's options, which an app's own override.
    options: Options,
    site: Sender<Message>,
    submitters: Threads,
    /// One thread for all commands but submissions, so that they run in order.
    queue_commands: Threads,
    has_submitted: bool,
}

/// Whether an app's option is one for the batch system.
pub(super) fn is_batch_option(key: &str) -> bool {
    ["jobQueue", "jobProject", "queue", "project"].contains(&key) || key.starts_with("jobOptions.")
}

/// The `jobOptions` for this system, or for any.
fn native_options(system: System, options: &Options) -> Options {
    let system_named = |name: &str| match name {
        "slurm" => Some(System::Slurm),
        "condor" => Some(System::Condor),
        "pbs" => Some(System::Pbs),
        "sge" => Some(System::GridEngine),
        _ => None,
    };
    let native = |(key, value): (&String, &String)| {
        let key = key.strip_prefix("jobOptions.")?;
        let named = key.split_once('.').and_then(|(name, rest)| Some((system_named(name)?, rest)));
        let (meant_for, key) = named.unwrap_or((system, key));
        let applies = meant_for == system && !OBSOLETE_OPTIONS.contains(&key);
        if applies { Some((key.to_owned(), value.clone())) } else { None }
    };
    options.iter().filter_map(native).collect()
}

/// The ids of the jobs whose names start with `prefix`, and which are still in the queue.
fn jobs_left(queue: &Queue, prefix: &str) -> Result<Vec<String>, Error> {
    let is_left =
        |job: &ListedJob| matches!(job.state, State::Active | State::Ended(Ending::Held(_)));
    Ok(queue.list(prefix)?.into_iter().filter(is_left).map(|job| job.id).collect())
}

/// Cancels the jobs of an earlier service, and removes its directory from `home`.
fn clear_stale(queue: &Queue, prefix: &str, home: &Path) -> Result<(), Error> {
    let cancelled = jobs_left(queue, prefix).and_then(|ids| queue.cancel(&ids));
    for entry in fs::read_dir(home).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(prefix) {
            Leftover::Tree(entry.path()).remove();
        }
    }
    cancelled
}

/// What the queue says of each of `jobs`, which are given with the batch system's ids.
fn news_of(
    queue: &Queue,
    prefix: &str,
    jobs: Vec<(BatchJobId, String)>,
) -> Result<Vec<(BatchJobId, QueueNews)>, Error> {
    let by_id = |listed: ListedJob| (listed.id.clone(), listed);
    let mut known: FxHashMap<_, _> = queue.list(prefix)?.into_iter().map(by_id).collect();
    let ids = jobs.iter().map(|(_, id)| id);
    let gone: Vec<_> = ids.filter(|id| !known.contains_key(*id)).cloned().collect();
    known.extend(queue.history(&gone).into_iter().map(by_id));
    let news = |(job, id): (BatchJobId, String)| {
        let news = match known.remove(&id) {
            Some(ListedJob { state: State::Active, waits_for, .. }) => QueueNews::Waits(waits_for?),
            Some(ListedJob { state: State::Ended(ending), .. }) => QueueNews::Ended(ending),
            None => QueueNews::Ended(Ending::Exited),
        };
        Some((job, news))
    };
    Ok(jobs.into_iter().filter_map(news).collect())
}

/// Puts a job's output in the log, and gives the last lines that are not a worker's own entries.
fn relay_log(path: &Path) -> String {
    let name = path.file_stem().unwrap_or_default().to_string_lossy();
    let relay = Relay::new(format!("batch job {name}"));
    // A job that never started has no output.
    if let Ok(log) = File::open(path) {
        relay.read_from(log.take(MAX_LOG_BYTES));
    }
    relay.last_words()
}

impl BatchClient {
    /// Makes the directory for jobs in `home`, and begins to cancel what earlier services left.
    pub(super) fn open(
        system: System,
        plan: &ServicePlan,
        home: &Path,
        invitation: &WorkerInvitation,
        binary: &Path,
        site: Sender<Message>,
    ) -> io::Result<Self> {
        fs::create_dir_all(home)?;
        let directory = tempfile::Builder::new()
            .prefix(&plan.job_prefix)
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(std::path::absolute(home)?)?;
        fs::write(directory.path().join(INVITATION_FILE), serde_json::to_vec(invitation)?)?;
        symlink(binary, directory.path().join(BINARY_FILE))?;
        let mut client = Self {
            queue: Queue::new(system),
            job_prefix: plan.job_prefix.clone(),
            directory,
            options: plan.site.options.clone(),
            site,
            submitters: Threads::new(plan.submitters),
            queue_commands: Threads::new(1),
            has_submitted: false,
        };
        client.queue.watch_clusters_in(&native_options(system, &client.options));
        for prefix in plan.stale_prefixes.clone() {
            let home = home.to_owned();
            client.cancel_with(move |queue| clear_stale(queue, &prefix, &home));
        }
        Ok(client)
    }

    fn file(&self, job: BatchJobId, extension: &str) -> PathBuf {
        self.directory.path().join(format!("{}{}.{extension}", self.job_prefix, job.0))
    }

    /// Submits a job in its turn. `app_options` are those of the app that it is for.
    pub(super) fn submit(
        &mut self,
        id: BatchJobId,
        shape: JobShape,
        app_options: &Options,
    ) -> PendingSubmission {
        let mut options = self.options.clone();
        options.extend(app_options.clone());
        let option = |names: [&str; 2]| names.iter().find_map(|name| options.get(*name).cloned());
        let words = [&format!("./{BINARY_FILE}"), "flow", "-worker", INVITATION_FILE];
        let job_nodes_and_node = [id.0, shape.nodes.into(), 0].map(|number| number.to_string());
        let submission = Submission {
            name: format!("{}{}", self.job_prefix, id.0),
            directory: self.directory.path().into(),
            files: vec![BINARY_FILE.into(), INVITATION_FILE.into()],
            words: words.into_iter().map(String::from).chain(job_nodes_and_node).collect(),
            nodes: shape.nodes,
            cores_per_node: shape.per_node.cores,
            memory_per_node: shape.per_node.memory,
            gpus_per_node: shape.per_node.gpus,
            walltime: shape.walltime,
            queue: option(["queue", "jobQueue"]),
            project: option(["project", "jobProject"]),
            options: native_options(self.queue.system, &options),
        };
        let pending = Arc::new(());
        let wanted = Arc::downgrade(&pending);
        let queue = self.queue.clone();
        let site = self.site.clone();
        self.submitters.add(move || {
            if wanted.strong_count() > 0 {
                drop(site.send(Message::Submitted(id, queue.submit(&submission))));
            }
        });
        self.has_submitted = true;
        PendingSubmission { _shared_with_submitter: pending }
    }

    /// Finds out, in one listing, how these jobs stand. Each is given with the batch system's id.
    pub(super) fn poll(&mut self, jobs: Vec<(BatchJobId, String)>) {
        let queue = self.queue.clone();
        let site = self.site.clone();
        let prefix = self.job_prefix.clone();
        self.queue_commands
            .add(move || drop(site.send(Message::Polled(news_of(&queue, &prefix, jobs)))));
    }

    pub(super) fn cancel(&mut self, ids: Vec<String>) {
        self.cancel_with(move |queue| queue.cancel(&ids));
    }

    fn cancel_with(&mut self, cancel: impl FnOnce(&Queue) -> Result<(), Error> + Send + 'static) {
        let queue = self.queue.clone();
        let site = self.site.clone();
        self.queue_commands.add(move || {
            if let Err(error) = cancel(&queue) {
                drop(site.send(Message::CancelFailed(error)));
            }
        });
    }

    /// Puts a job's output in the log, removes the job's files, and gives its last words.
    pub(super) fn remove_files(&self, job: BatchJobId) -> String {
        let last_words = relay_log(&self.file(job, "log"));
        for extension in ["sh", "submit", "log"] {
            Leftover::Entry(self.file(job, extension)).remove();
        }
        last_words
    }

    /// Returns when none of its jobs is left in the queue, or they have all been told to go.
    pub(super) fn close(self) -> Result<(), Error> {
        self.submitters.finish();
        self.queue_commands.finish();
        let mut outcome = Ok(());
        let pauses = if self.has_submitted { &CLOSING_PAUSES_MS[..] } else { &[] };
        for (pauses_before, &pause) in pauses.iter().enumerate() {
            std::thread::sleep(Duration::from_millis(pause));
            match jobs_left(&self.queue, &self.job_prefix) {
                Ok(ids) if ids.is_empty() => {
                    outcome = Ok(());
                    break;
                }
                Ok(_) if pauses_before < PAUSES_BEFORE_CANCELLING => {}
                Ok(ids) => outcome = self.queue.cancel(&ids),
                Err(error) => {
                    outcome = Err(error);
                    break;
                }
            }
        }
        for entry in fs::read_dir(self.directory.path()).into_iter().flatten().flatten() {
            if entry.path().extension().is_some_and(|extension| extension == "log") {
                relay_log(&entry.path());
            }
        }
        outcome
    }
}
