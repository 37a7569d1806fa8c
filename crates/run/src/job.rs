//! Runs a job from its start to its finished record.

use std::io;

use regatta_launch::session::Outcome;
use regatta_launch::{
    Channel, Cluster, Console, JobSpec, Launcher, Lifetime, OutputOptions, debugger,
};
use regatta_node::link::Contact;
use regatta_node::{Guard, terminal};
use regatta_observe::Options;
use regatta_preload::History;
use regatta_record::{Home, RunId};

use crate::error::Error;
use crate::preload::Preload;
use crate::record::Recording;
use crate::{diagnosis, foreign, pool};

/// Where a job runs.
pub enum JobTarget {
    /// On these nodes, whose agents are started for it.
    Cluster(Cluster),
    /// In the pool of this name.
    Pool(String),
}

/// All that `regatta run` has been asked to do.
pub struct PlannedRun {
    /// The job.
    pub spec: JobSpec,
    /// Where it runs.
    pub target: JobTarget,
    /// What is sent to its nodes first.
    pub preload: Preload,
    /// What becomes of its ranks' output.
    pub output: OutputOptions,
    /// The observers that watch it.
    pub observe: Options,
}

/// The launcher that a run's job is given to.
enum LauncherOfRun {
    /// One that runs in this process.
    Own(Launcher),
    /// That of a pool. The guard cleans up after this process.
    OfPool { contact: Contact, _guard: Guard },
}

impl LauncherOfRun {
    fn contact(&self) -> &Contact {
        match self {
            Self::Own(launcher) => launcher.contact(),
            Self::OfPool { contact, .. } => contact,
        }
    }

    fn serve<T: Send + 'static>(
        self,
        client: impl FnOnce(Channel) -> T + Send + 'static,
    ) -> Result<Option<T>, Error> {
        let (step, result): (_, io::Result<_>) = match self {
            Self::Own(launcher) => (
                "starting the launcher",
                launcher.run(Lifetime::OneRun, regatta_observe::make, client),
            ),
            Self::OfPool { contact, _guard } => {
                ("reaching the pool", regatta_launch::connect(&contact, client))
            }
        };
        result.map_err(Error::in_step(step))
    }
}

impl PlannedRun {
    /// Runs the job to its end. It forks, so no thread may have been started.
    pub fn run(self, home: &Home) -> Result<EndedRun, Error> {
        let Self { mut spec, target, preload, output, observe } = self;
        spec.observe = observe.encode();
        spec.hold |= debugger::has_started_us();
        let guard = Guard::for_ranks_with(debugger::load_table)
            .map_err(Error::in_step("starting the guard"))?;
        let guard_call = guard.call_handle();
        // The home of a task's job is thrown away with the task.
        let on_node = (observe.is_for_task && preload.programs).then(History::home_on_node);
        let history_home = on_node.and_then(Result::ok).unwrap_or_else(|| home.root().into());
        let mut preloading = preload.check(&history_home, guard.folder())?;
        let launcher = match target {
            JobTarget::Pool(name) => {
                LauncherOfRun::OfPool { contact: pool::contact(home, &name)?, _guard: guard }
            }
            JobTarget::Cluster(cluster) => LauncherOfRun::Own(
                Launcher::new(guard, cluster)
                    .map_err(Error::in_step("opening the launcher's port"))?,
            ),
        };
        let recording = Recording::start(home, &spec, launcher.contact());
        spec.run = recording.writer.id().to_string();
        let is_observed = !spec.observe.is_empty();
        let accounts_folder = foreign::adapt(&mut spec, &recording.writer);
        // Another launcher's ranks are not our children.
        spec.diagnoses = !spec.foreign_launcher;
        if spec.diagnoses {
            diagnosis::snapshot_before_batch_limit(launcher.contact().clone(), spec.run.clone());
        }
        let sink = recording.clone();
        let client = move |channel| {
            let mut console = Console::new(channel, sink, output, guard_call);
            let (outcome, mut recording) = match preloading.prepare(&mut spec, &mut console) {
                Ok(files) => console.run(spec, files),
                Err(error) => (Outcome::failed(1, error.to_string()), console.into_record()),
            };
            preloading.learn(&outcome);
            // With nothing more to add, the record is written while the agent cleans up.
            if !is_observed && outcome.code == 0 {
                recording.end(&outcome);
            }
            (outcome, recording)
        };
        let (mut outcome, recording) = match launcher.serve(client) {
            Ok(Some(ended)) => ended,
            // A signal ended the run while nobody was reading its output.
            Ok(None) => (Outcome { code: 128 + libc::SIGTERM, ..Outcome::default() }, recording),
            Err(error) => (Outcome::failed(1, error.to_string()), recording),
        };
        if let Some(folder) = accounts_folder {
            foreign::collect_accounts(&folder, &mut outcome);
        }
        Ok(EndedRun { outcome, recording, observe })
    }
}

/// A run whose job has ended, and whose record may not be complete yet.
pub struct EndedRun {
    /// How the job ended.
    pub outcome: Outcome,
    recording: Recording,
    observe: Options,
}

impl EndedRun {
    /// Completes the record, and returns the run's id if it has ranks to report on. If the record
    /// cannot be written, the run gets one warning and keeps its status.
    pub fn finish_record(self) -> Option<RunId> {
        let id = self.recording.writer.id().clone();
        if let Err(error) = self.recording.finish(&self.observe, &self.outcome) {
            terminal::warn(&format!("the run was not recorded: {error}"));
            return None;
        }
        (!self.outcome.ranks.is_empty()).then_some(id)
    }
}
