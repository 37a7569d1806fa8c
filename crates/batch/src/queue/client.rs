//! Runs a batch system's commands.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use regatta_node::command;

use super::dialect::Dialect;
use super::listing::{Destination, ListedJob, State};
use super::submission::Submission;
use super::system::System;
use super::{condor, grid_engine, pbs, slurm};
use crate::error::Error;

/// How many ids go on one command line.
const IDS_PER_COMMAND: usize = 500;

/// The queue of the batch system that this host submits to. Every method blocks.
#[derive(Clone, Debug)]
pub struct Queue {
    /// Which system it is.
    pub system: System,
    /// How long one of its commands may take.
    pub time_limit: Duration,
    /// Slurm's other clusters, on which jobs of ours may be. Clones share them.
    pub(super) other_clusters: Arc<Mutex<BTreeSet<String>>>,
}

/// Splits Slurm's `ID;CLUSTER`. The same number on the home cluster can be another of the user's jobs.
fn number_and_cluster(id: &str) -> (&str, Option<&str>) {
    id.split_once(';').map_or((id, None), |(number, cluster)| (number, Some(cluster)))
}

impl Queue {
    /// The queue of a system whose commands are on `PATH`.
    pub fn new(system: System) -> Self {
        Self { system, time_limit: Duration::from_secs(120), other_clusters: Arc::default() }
    }

    /// Also looks for jobs on the clusters that these options of a [`Submission`] name.
    pub fn watch_clusters_in(&self, options: &BTreeMap<String, String>) {
        if self.system == System::Slurm {
            self.other_clusters().extend(slurm::clusters_named(options));
        }
    }

    fn other_clusters(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.other_clusters.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn dialect(&self) -> &'static dyn Dialect {
        match self.system {
            System::Slurm => &slurm::Slurm,
            System::Condor => &condor::Condor,
            System::Pbs => &pbs::Pbs,
            System::GridEngine => &grid_engine::GridEngine,
        }
    }

    /// Gives the job's id. A busy system can fail or time out after it has accepted a job, so the
    /// job is looked for before an error is given.
    pub fn submit(&self, job: &Submission) -> Result<String, Error> {
        job.check()?;
        self.watch_clusters_in(&job.options);
        let script = format!("{}.sh", job.name);
        job.write(&script, &job.script(self.system)?)?;
        let mut command = self.dialect().submission(job, &script)?;
        command.current_dir(&job.directory);
        let id = self.id_from(&command).or_else(|error| {
            let listed = self.list(&job.name).unwrap_or_default();
            let found = listed.into_iter().find(|listed| listed.name == job.name);
            found.map(|listed| listed.id).ok_or(error)
        })?;
        if let (_, Some(cluster)) = number_and_cluster(&id) {
            self.other_clusters().insert(cluster.to_owned());
        }
        tracing::info!("submitted {} as batch job {id}", job.name);
        Ok(id)
    }

    fn id_from(&self, submission: &Command) -> Result<String, Error> {
        let output = self.output(submission)?;
        match self.dialect().id_in(&output) {
            Some(id) => Ok(id.to_owned()),
            None => Err(Error::Unexpected {
                program: submission.get_program().to_string_lossy().into(),
                expected: "job id",
                output: output.trim().to_owned(),
            }),
        }
    }

    /// The user's jobs whose names start with `prefix`.
    pub fn list(&self, prefix: &str) -> Result<Vec<ListedJob>, Error> {
        let dialect = self.dialect();
        let mut jobs = dialect.read_listing(&self.output(&dialect.listing())?)?;
        let clusters = self.other_clusters().clone();
        for cluster in clusters {
            let output = self.output(dialect.listing().args(["-M", &cluster]))?;
            for job in dialect.read_listing(&output)? {
                jobs.push(ListedJob { id: format!("{};{cluster}", job.id), ..job });
            }
        }
        jobs.retain(|job| job.name.starts_with(prefix));
        Ok(jobs)
    }

    /// What is still known of jobs that are no longer listed. A system may keep no such record.
    pub fn history(&self, ids: &[String]) -> Vec<ListedJob> {
        let commands = ids.chunks(IDS_PER_COMMAND).filter_map(|ids| self.dialect().history(ids));
        let outputs = commands.filter_map(|command| self.output(&command).ok());
        outputs.flat_map(|output| self.dialect().read_history(&output)).collect()
    }

    /// Cancels jobs. Most systems complain of those that have just ended, so a failure counts only
    /// if one of the jobs may still be there.
    pub fn cancel(&self, ids: &[String]) -> Result<(), Error> {
        let mut numbers_by_cluster: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for id in ids {
            let (number, cluster) = number_and_cluster(id);
            numbers_by_cluster.entry(cluster).or_default().push(number);
        }
        let mut failure = None;
        for (cluster, numbers) in numbers_by_cluster {
            for numbers in numbers.chunks(IDS_PER_COMMAND) {
                let mut command = Command::new(self.dialect().canceller());
                command.env_remove("SLURM_CLUSTERS");
                command.args(cluster.into_iter().flat_map(|cluster| ["-M", cluster])).args(numbers);
                failure = failure.or(self.output(&command).err());
            }
        }
        let Some(failure) = failure else { return Ok(()) };
        let goes_on = |job: &ListedJob| job.state == State::Active && ids.contains(&job.id);
        match self.list("") {
            Ok(jobs) if !jobs.iter().any(goes_on) => Ok(()),
            _ => Err(failure),
        }
    }

    /// Slurm's partitions, or the sites that an HTCondor `collector` (by default the local one)
    /// knows.
    pub fn destinations(&self, collector: Option<&str>) -> Result<Vec<Destination>, Error> {
        Ok(match self.system {
            System::Slurm => {
                let mut sinfo = slurm::destinations();
                if let Some(cluster) = self.other_clusters().first() {
                    sinfo.args(["-M", cluster]);
                }
                slurm::read_destinations(&self.output(&sinfo)?)
            }
            System::Condor => {
                condor::read_destinations(&self.output(&condor::destinations(collector))?)
            }
            System::Pbs | System::GridEngine => Vec::new(),
        })
    }

    pub(super) fn output(&self, command: &Command) -> Result<String, Error> {
        Ok(command::run(command, self.time_limit)?.text())
    }
}
