//! Gathering what the observers saw of tasks, and the stacks of tasks that run.

use std::collections::BTreeMap;
use std::time::Duration;

use regatta_observe::CommandResult;
use regatta_record::NumberSet;
use regatta_record::flow::Outcome;
use regatta_stacks::{Activity, Capture, Place, TaskGroup, TaskStacks};
use regatta_swift::Diagnostic;

use super::observations::AskedCapture;
use super::state::{ActiveAttempt, Engine};
use crate::live;
use crate::scheduler::SiteId;
use crate::site::AttemptId;

/// How long a site gets to send stacks. A node gives up on reading them a little sooner.
const STACKS_PATIENCE: Duration = Duration::from_secs(10);
/// How often the record is given what has been seen.
const RECORD_PERIOD: Duration = Duration::from_secs(5);

/// One attempt and its stack, in the form in which tasks with equal stacks are merged.
fn group_of(active: &ActiveAttempt, place: Place) -> TaskGroup {
    TaskGroup {
        app: active.row.app.clone(),
        tasks: NumberSet::from_iter([active.task.0 as u32]),
        host: active.row.host.clone(),
        command: format!("{:.200}", active.commands.join("; ")),
        place,
        is_out_of_time: false,
    }
}

/// What is shown in place of a stack that never came.
fn unanswered() -> Place {
    let note = Some("its node did not answer".into());
    Place { activity: Activity::Unreadable, note, ..Place::default() }
}

impl Engine<'_> {
    /// Takes what the observers saw of one command of an attempt, as the node encoded it.
    pub(super) fn on_observed(&mut self, attempt: AttemptId, result: &str) {
        let Some(active) = self.sites.attempts.get(&attempt) else { return };
        let app = active.row.app.clone();
        let task = active.task.0;
        let mut result = CommandResult::decode(result);
        if let Some(warning) = std::mem::take(&mut result.warnings).first() {
            let warning = Diagnostic::new(format!("app `{app}`: {warning}"));
            self.warn(&format!("observers of {app}"), warning);
        }
        self.observing.results.add(&app, task, result);
    }

    /// Gives the record what has been seen since it was last given any.
    pub(super) fn record_observed(&mut self) {
        if let Some(files) = &self.run_files {
            self.observing.results.record(&self.observing.options, files.recorder.writer());
        }
    }

    /// Updates the record, and asks for or gives up on stacks. It is called about once a second.
    pub(super) fn tend_observing(&mut self, now: Duration) {
        if now >= self.observing.next_record {
            self.observing.next_record = now + RECORD_PERIOD;
            self.record_observed();
        }
        let late = self.observing.awaited.iter().filter(|(_, deadline)| **deadline <= now);
        for attempt in Vec::from_iter(late.map(|(attempt, _)| *attempt)) {
            self.on_stack(attempt, unanswered());
        }
        self.look_at_overdue(now);
        self.serve_stacks_request();
    }

    /// Asks for the stacks of the attempts that have passed their `maxWallTime`. A batch system may
    /// soon end them without warning.
    fn look_at_overdue(&mut self, now: Duration) {
        let is_overdue = |active: &ActiveAttempt| {
            let times = active.row.started.zip(active.walltime);
            times.is_some_and(|(started, limit)| now.as_secs_f64() >= started + limit.as_secs_f64())
        };
        let overdue =
            self.attempts_where(|active| active.last_stack.is_none() && is_overdue(active));
        self.ask_for_stacks(&overdue);
    }

    fn serve_stacks_request(&mut self) {
        let folder = self.run_files.as_ref().and_then(|files| files.folder.as_ref());
        if self.observing.asked.is_some() || !folder.is_some_and(|it| live::wants_stacks(it)) {
            return;
        }
        let running = self.attempts_where(|active| active.row.started.is_some());
        self.ask_for_stacks(&running);
        let unanswered = running.into_iter().collect();
        self.observing.asked = Some(AskedCapture { unanswered, stacks: TaskStacks::default() });
        self.answer_if_complete();
    }

    fn attempts_where(&self, test: impl Fn(&ActiveAttempt) -> bool) -> Vec<AttemptId> {
        self.sites.attempts.iter().filter(|(_, active)| test(active)).map(|(id, _)| *id).collect()
    }

    /// Asks the sites for the stacks of these attempts. An attempt that has run out of time is
    /// stopped once its stack has come.
    pub(super) fn ask_for_stacks(&mut self, attempts: &[AttemptId]) {
        let deadline = self.now() + STACKS_PATIENCE;
        let mut by_site = BTreeMap::<SiteId, Vec<AttemptId>>::new();
        for id in attempts {
            if let Some(active) = self.sites.attempts.get(id)
                && !self.observing.awaited.contains_key(id)
            {
                self.observing.awaited.insert(*id, deadline);
                by_site.entry(active.site).or_default().push(*id);
            }
        }
        for (site, attempts) in by_site {
            if let Some(site) = self.sites.open.get_mut(site.0) {
                site.capture_stacks(attempts);
            }
        }
    }

    /// Takes a site's stacks. The capture has the ids of attempts where a job's would have ranks.
    pub(super) fn on_stacks(&mut self, capture: Capture) {
        for group in capture.groups {
            for number in group.ranks.iter() {
                self.on_stack(AttemptId(number.into()), group.place.clone());
            }
        }
    }

    fn on_stack(&mut self, id: AttemptId, place: Place) {
        self.observing.awaited.remove(&id);
        let Some(active) = self.sites.attempts.get_mut(&id) else { return };
        if let Some(asked) = &mut self.observing.asked
            && asked.unanswered.remove(&id)
        {
            asked.stacks.add(group_of(active, place.clone()));
        }
        let age_s = self.began.elapsed().as_secs_f64() - active.row.started.unwrap_or_default();
        let is_overdue = active.walltime.is_some_and(|limit| age_s >= limit.as_secs_f64());
        if is_overdue && (active.last_stack.is_none() || !place.frames.is_empty()) {
            active.last_stack = Some(Box::new(place));
        }
        if active.row.outcome == Outcome::Expired {
            let site = active.site;
            self.cancel(id, site);
        }
        self.answer_if_complete();
    }

    /// Stops waiting for the stack of an attempt that has ended.
    pub(super) fn forget_stack(&mut self, id: AttemptId) {
        self.observing.awaited.remove(&id);
        if let Some(asked) = &mut self.observing.asked {
            asked.unanswered.remove(&id);
            self.answer_if_complete();
        }
    }

    fn answer_if_complete(&mut self) {
        let Some(asked) = self.observing.asked.take_if(|asked| asked.unanswered.is_empty()) else {
            return;
        };
        if let Some(folder) = self.run_files.as_ref().and_then(|files| files.folder.as_ref()) {
            live::give_stacks(folder, &asked.stacks);
        }
        self.observing.recorded.groups.retain(|group| group.is_out_of_time);
        self.record_stacks(asked.stacks.groups);
    }

    /// Records where an attempt was when its time ran out.
    pub(super) fn record_last_stack(&mut self, active: &ActiveAttempt) {
        if let Some(place) = active.last_stack.as_deref() {
            let group = TaskGroup { is_out_of_time: true, ..group_of(active, place.clone()) };
            self.record_stacks(vec![group]);
        }
    }

    fn record_stacks(&mut self, groups: Vec<TaskGroup>) {
        for group in groups {
            self.observing.recorded.add(group);
        }
        if let Some(files) = &self.run_files {
            files.recorder.writer().put(self.observing.recorded.clone());
        }
    }
}
