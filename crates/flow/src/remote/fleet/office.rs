//! A fleet's dealings with its batch system. All of them block, so they are done on threads.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Weak};
use std::time::Duration;

use regatta_batch::queue::{Ending, Job, Queue, State, System};
use rustc_hash::FxHashMap;
use tempfile::TempDir;

use super::Message;
use super::planner::JobId;
use super::rules::Shape;
use crate::remote::protocol::Plan;
use crate::remote::worker::Ticket;
use crate::threads::Threads;

const TICKET: &str = "ticket";
const BINARY: &str = "regatta";
/// Options of Swift/K's Cray launcher and of its own scripts, which are no system's resources.
const OBSOLETE: [&str; 5] = ["aprun", "mpp", "depth", "ppn", "jobType"];
/// Milliseconds between looks at the queue when closing. Dismissed workers get the first two to
/// leave.
const LAST_LOOKS: [u64; 6] = [100, 200, 400, 800, 1600, 3200];

pub(super) type Options = BTreeMap<String, String>;

pub(super) struct Office {
    pub(super) queue: Queue,
    /// How the names of its jobs start.
    name: String,
    /// Holds the ticket, the binary, and each job's script and log.
    directory: TempDir,
    options: Options,
    fleet: Sender<Message>,
    submitters: Threads,
    clerk: Threads,
}

/// Whether an app's option is one for the batch system.
pub(super) fn is_batch_option(key: &str) -> bool {
    ["jobQueue", "jobProject", "queue", "project"].contains(&key) || key.starts_with("jobOptions.")
}

/// The `jobOptions` for this system, or for any.
fn native_options(system: System, options: &Options) -> Options {
    let systems = [
        ("slurm", System::Slurm),
        ("condor", System::Condor),
        ("pbs", System::Pbs),
        ("sge", System::GridEngine),
    ];
    let native = |(key, value): (&String, &String)| {
        let key = key.strip_prefix("jobOptions.")?;
        let named = key.split_once('.').and_then(|(first, rest)| {
            systems.iter().find(|(name, _)| *name == first).map(|(_, named)| (*named, rest))
        });
        let (named, key) = named.unwrap_or((system, key));
        (named == system && !OBSOLETE.contains(&key)).then(|| (key.to_owned(), value.clone()))
    };
    options.iter().filter_map(native).collect()
}

/// Cancels the jobs whose names start with `prefix`, if `cancels`. Says whether there were any.
fn sweep(queue: Queue, prefix: &str, cancels: bool) -> bool {
    let listed = queue.list(prefix).unwrap_or_default().into_iter();
    let left =
        listed.filter(|job| matches!(job.state, State::Active | State::Ended(Ending::Held(_))));
    let ids: Vec<_> = left.map(|job| job.id).collect();
    if cancels {
        queue.cancel(&ids);
    }
    !ids.is_empty()
}

impl Office {
    pub(super) fn open(
        system: System,
        plan: &Plan,
        home: &Path,
        (ticket, binary): (&Ticket, &Path),
        fleet: Sender<Message>,
    ) -> io::Result<Self> {
        fs::create_dir_all(home)?;
        let directory = tempfile::Builder::new()
            .prefix(&plan.name)
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
            .tempdir_in(std::path::absolute(home)?)?;
        fs::write(directory.path().join(TICKET), serde_json::to_vec(ticket)?)?;
        symlink(binary, directory.path().join(BINARY))?;
        let (queue, stale, mut clerk) = (Queue::new(system), plan.stale.clone(), Threads::new(1));
        let home = home.to_owned();
        clerk.add(move || {
            for prefix in stale {
                sweep(queue, &prefix, true);
                let entries = fs::read_dir(&home).into_iter().flatten().flatten();
                let left =
                    entries.filter(|it| it.file_name().to_string_lossy().starts_with(&prefix));
                left.for_each(|entry| drop(fs::remove_dir_all(entry.path())));
            }
        });
        let (name, options) = (plan.name.clone(), plan.site.options.clone());
        let submitters = Threads::new(plan.submitters);
        Ok(Self { queue, name, directory, options, fleet, submitters, clerk })
    }

    fn file(&self, job: JobId, extension: &str) -> PathBuf {
        self.directory.path().join(format!("{}{}.{extension}", self.name, job.0))
    }

    /// Submits a job in its turn, unless what this returns has been dropped by then.
    pub(super) fn submit(&mut self, id: JobId, shape: Shape, own: &Options) -> Arc<()> {
        let mut options = self.options.clone();
        options.extend(own.clone());
        let option = |names: [&str; 2]| names.iter().find_map(|name| options.get(*name).cloned());
        let numbers = [id.0, shape.nodes.into(), 0].map(|number| number.to_string());
        let words = [&format!("./{BINARY}"), "flow", "-worker", TICKET].map(String::from);
        let job = Job {
            name: format!("{}{}", self.name, id.0),
            directory: self.directory.path().into(),
            files: vec![BINARY.into(), TICKET.into()],
            words: words.into_iter().chain(numbers).collect(),
            nodes: shape.nodes,
            cores_per_node: shape.cores,
            walltime: shape.walltime,
            queue: option(["queue", "jobQueue"]),
            project: option(["project", "jobProject"]),
            options: native_options(self.queue.system, &options),
        };
        let (queue, fleet, interest) = (self.queue, self.fleet.clone(), Arc::new(()));
        let wanted: Weak<()> = Arc::downgrade(&interest);
        self.submitters.add(move || {
            if wanted.strong_count() > 0 {
                let result = queue.submit(&job).map_err(|error| error.to_string());
                drop(fleet.send(Message::Submitted(id, result)));
            }
        });
        interest
    }

    /// Finds out, in one listing, which of these jobs are over.
    pub(super) fn poll(&mut self, jobs: Vec<(JobId, String)>) {
        let (queue, fleet, prefix) = (self.queue, self.fleet.clone(), self.name.clone());
        self.clerk.add(move || {
            let endings = queue.list(&prefix).map_err(|error| error.to_string()).map(|listed| {
                let mut states: FxHashMap<_, _> =
                    listed.into_iter().map(|it| (it.id, it.state)).collect();
                let gone =
                    jobs.iter().map(|(_, id)| id.clone()).filter(|id| !states.contains_key(id));
                let past = queue.history(&gone.collect::<Vec<_>>());
                states.extend(past.into_iter().map(|it| (it.id, it.state)));
                let ending = |(job, id): (JobId, String)| match states.remove(&id) {
                    Some(State::Active) => None,
                    Some(State::Ended(ending)) => Some((job, ending)),
                    None => Some((job, Ending::Exited)),
                };
                jobs.into_iter().filter_map(ending).collect()
            });
            drop(fleet.send(Message::Polled(endings)));
        });
    }

    pub(super) fn cancel(&mut self, ids: Vec<String>) {
        let queue = self.queue;
        self.clerk.add(move || queue.cancel(&ids));
    }

    /// Removes a job's files, and gives the end of its log.
    pub(super) fn file_away(&self, job: JobId) -> String {
        let log = File::open(self.file(job, "log")).and_then(|log| crate::files::tail(&log));
        for extension in ["sh", "submit", "log"] {
            let _ = fs::remove_file(self.file(job, extension));
        }
        log.unwrap_or_default()
    }

    /// Returns when none of its jobs is left in the queue, or they have all been told to go.
    pub(super) fn close(self, has_submitted: bool) {
        self.submitters.finish();
        self.clerk.finish();
        for (look, pause) in LAST_LOOKS.into_iter().enumerate().filter(|_| has_submitted) {
            std::thread::sleep(Duration::from_millis(pause));
            if !sweep(self.queue, &self.name, look >= 2) {
                break;
            }
        }
    }
}
