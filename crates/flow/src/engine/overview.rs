//! Telling `regatta ps` what the flow is doing.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::active_task::ActiveTask;
use super::state::{ActiveAttempt, Engine};
use crate::live::{self, Counts, Running, Status, Waiting};
use crate::resources::Resources;
use crate::scheduler::TaskId;

/// What a task waits for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Wait<'a> {
    /// Its inputs are being made, downloaded or hashed.
    Inputs,
    /// Its conda environment is being built.
    Conda,
    /// It is ready, and the scheduler has not yet given it to a site.
    AnySite,
    /// The task is queued at the site of this name, where it asks for these resources.
    Queue(&'a str, Resources),
}

impl Wait<'_> {
    fn describe(self) -> String {
        match self {
            Self::Inputs => "its inputs to be fetched, made or read".into(),
            Self::Conda => "its conda environment to be built".into(),
            Self::AnySite => "room at a site".into(),
            Self::Queue(site, resources) => format!("{resources} at {site}"),
        }
    }
}

impl Engine<'_> {
    /// Publishes the flow's status if it has changed, and looks for a signal from another host.
    pub(super) fn publish_status(&mut self) {
        let Some(folder) = self.run_files.as_ref().and_then(|files| files.folder.as_ref()) else {
            return;
        };
        live::receive_signal(folder);
        let status = self.status();
        if status != self.published && status.write(folder).is_ok() {
            self.published = status;
        }
    }

    fn status(&self) -> Status {
        // A task may be queued at several sites. The attempt that has started stands for it.
        let mut attempts: FxHashMap<TaskId, &ActiveAttempt> = FxHashMap::default();
        for attempt in self.sites.attempts.values() {
            if attempt.row.started.is_some() || !attempts.contains_key(&attempt.task) {
                attempts.insert(attempt.task, attempt);
            }
        }
        let building: FxHashSet<&TaskId> = self.capabilities.builds.values().flatten().collect();
        let mut apps: BTreeMap<&str, Counts> =
            self.ended_by_app.iter().map(|(app, counts)| (&**app, *counts)).collect();
        let mut running = BTreeMap::<_, u64>::new();
        let mut waiting = BTreeMap::<_, u64>::new();
        for (id, task) in self.tasks.iter().filter(|(_, task)| task.admitted.is_app()) {
            let app = &*task.admitted.task.procedure;
            let counts = apps.entry(app).or_default();
            match attempts.get(id) {
                Some(ActiveAttempt { row, .. }) if row.started.is_some() => {
                    counts.running += 1;
                    *running.entry((app, &row.site, &row.host)).or_default() += 1;
                }
                Some(attempt) => {
                    counts.queued += 1;
                    let wait = Wait::Queue(&attempt.row.site, attempt.resources);
                    *waiting.entry((app, wait)).or_default() += 1;
                }
                // Its outputs are being put in place.
                None if task.execution.is_some() => counts.running += 1,
                None => {
                    counts.waiting += 1;
                    let wait = if building.contains(id) { Wait::Conda } else { wait_of(task) };
                    *waiting.entry((app, wait)).or_default() += 1;
                }
            }
        }
        Status {
            apps: apps.into_iter().map(|(app, counts)| (app.into(), counts)).collect(),
            running: running
                .into_iter()
                .map(|((app, site, host), count)| Running {
                    app: app.into(),
                    site: site.clone(),
                    host: host.clone(),
                    count,
                })
                .collect(),
            waiting: waiting
                .into_iter()
                .map(|((app, wait), count)| Waiting {
                    app: app.into(),
                    reason: wait.describe(),
                    count,
                })
                .collect(),
        }
    }
}

/// What a task is waiting for, if it has been given to no site and needs no environment built.
fn wait_of(task: &ActiveTask) -> Wait<'static> {
    if task.awaited > 0 || task.reason.is_none() { Wait::Inputs } else { Wait::AnySite }
}
