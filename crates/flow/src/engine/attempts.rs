//! The third stage of a task: carrying the scheduler's decisions to the sites, and the sites'
//! events back.

use std::rc::Rc;
use std::time::Duration;

use regatta_record::flow::{self as record, Outcome, PilotTimes, Transfer};
use regatta_stacks::stack_lines;
use regatta_swift::{Diagnostic, RequestError, Task};
use smallvec::SmallVec;

use super::active_task::{AdmittedTask, Execution, FailedTry, Provision};
use super::describe::describe;
use super::error::TaskError;
use super::state::{ActiveAttempt, Engine, Message};
use crate::config::SiteConfig;
use crate::identity::fingerprint::commands_of;
use crate::open_site::open_site;
use crate::resources::Resources;
use crate::scheduler::{self, Action, Limits, Scheduler, SiteId, TaskId};
use crate::shell::command_line;
use crate::site::{
    AttemptDirectory, AttemptId, Context, Direction, Event, Failure, FailureKind, PilotState,
    Reporter, Usage,
};

/// The frames that an error shows of a task that ran out of time.
const FRAMES_SHOWN: usize = 12;

/// What the user is told of a failed attempt. The task has had so many `attempts` in all.
fn explain(active: &ActiveAttempt, failure: &Failure, attempts: u32) -> RequestError {
    let row = &active.row;
    let was_stopped = row.outcome == Outcome::Expired && !failure.is_out_of_time;
    let cause = match active.walltime {
        Some(limit) if was_stopped => {
            format!("was stopped after twice its maxWallTime of {} s", limit.as_secs())
        }
        _ => failure.cause.clone(),
    };
    let mut error = RequestError::from(format!("app `{}` {cause}", row.app));
    if let Some(line) = active.commands.get(failure.command) {
        error = error.note(format!("command: {line:.2000}"));
    }
    let host = if row.host.is_empty() { String::new() } else { format!(", host {}", row.host) };
    let tries =
        if attempts > 1 { format!(", the last of {attempts} attempts") } else { String::new() };
    error = error.note(format!("site: {}{host}{tries}", row.site));
    if !failure.log.is_empty() {
        error = error.note(format!("stderr: {}", failure.log.replace('\n', "\n        ")));
    }
    if row.outcome == Outcome::Expired
        && let Some(stack) = &active.last_stack
    {
        let mut frames = stack_lines(&stack.frames);
        frames.truncate(FRAMES_SHOWN);
        if !frames.is_empty() {
            error = error.note(format!("it was in: {}", frames.join("\n           ")));
        }
    }
    if failure.kind == FailureKind::Memory {
        error = error.note(format!("help: ask for more, as with `app.{}.memory` in swift.conf; a list of sizes is tried in turn", row.app));
    }
    if cause.ends_with(&std::io::Error::from_raw_os_error(libc::E2BIG).to_string()) {
        error = error.note(
            "help: pass the names in a file instead: `file list = writeData(filenames(parts));`, \
             and give the app both `list` and `parts`, as in `xargs \"cat\" stdin=@list`",
        );
    }
    error
}

impl Engine<'_> {
    pub(super) fn open_sites(&mut self) -> Result<(), Box<Diagnostic>> {
        let Some(files) = &self.run_files else { return Ok(()) };
        let mut limits = Vec::new();
        for (number, config) in self.config.sites.iter().enumerate() {
            let sender = self.sender.clone();
            let report = move |event| drop(sender.send(Message::Site(SiteId(number), event)));
            let context = Context {
                run: files.run.clone(),
                resumed: files.flow.resumed.as_ref().map(ToString::to_string),
                output_root: files.directory.clone(),
                executable: self.regatta.clone(),
                reporter: Reporter::new(report),
            };
            let site =
                open_site(&self.config, config, context).map_err(|error| match config.span {
                    Some(span) => Diagnostic::at(span, error.to_string()),
                    None => Diagnostic::new(error.to_string()),
                })?;
            limits.push(self.limits_of(config, site.default_parallelism()));
            self.sites.open.push(site);
        }
        let seed = fastrand::u64(..);
        self.sites.scheduler =
            Some(Scheduler::new(&limits, self.config.retries, self.config.replication, seed));
        Ok(())
    }

    fn limits_of(&self, site: &SiteConfig, default_parallelism: usize) -> Limits {
        let least = site.initial_parallel.unwrap_or(1);
        // Slow start finds out which sites are good, so a lone site or this machine needs none.
        let starts_slowly = !site.is_local() && self.config.sites.len() > 1;
        Limits {
            initial: site.initial_parallel.unwrap_or(if starts_slowly { 2 } else { usize::MAX }),
            max: site.max_parallel.unwrap_or(default_parallelism.max(least)),
            delay_base: site.delay_base,
            max_rate: site.max_submit_rate,
        }
    }

    /// The sites that have all of a task's programs.
    pub(super) fn sites_for(&self, task: &Task) -> Result<Rc<[SiteId]>, TaskError> {
        let sites = &self.config.sites;
        let mut programs = commands_of(task).iter().map(|command| &command.program);
        let has_all = |site: &SiteId| programs.clone().all(|it| sites[site.0].app(it).is_some());
        let able: SmallVec<[SiteId; 4]> = (0..sites.len()).map(SiteId).filter(has_all).collect();
        if !able.is_empty() {
            return Ok(able[..].into());
        }
        match programs.find(|program| sites.iter().all(|site| site.app(program).is_none())) {
            Some(program) => {
                let near =
                    regatta_text::nearest(program, sites.iter().flat_map(|it| it.apps.keys()));
                Err(TaskError::NoSiteFor { program: program.clone(), near })
            }
            None => Err(TaskError::NoSiteForAll(task.procedure.to_string())),
        }
    }

    /// Hands a task to the scheduler.
    pub(super) fn offer(&mut self, id: TaskId, task: &AdmittedTask) {
        self.schedule(scheduler::Event::Ready(id, task.sites.clone()));
    }

    pub(super) fn schedule(&mut self, event: scheduler::Event) {
        let now = self.now();
        let Some(scheduler) = &mut self.sites.scheduler else { return };
        for action in scheduler.handle(now, event) {
            match action {
                Action::Submit(attempt, task, site) => self.submit(attempt, task, site),
                Action::Withdraw(attempt, site) => self.cancel(attempt, site),
                Action::Expire(attempt, _) => {
                    if let Some(active) = self.sites.attempts.get_mut(&attempt) {
                        active.row.outcome = Outcome::Expired;
                    }
                    self.ask_for_stacks(&[attempt]);
                }
                Action::GiveUp(task) => self.give_up(task),
            }
        }
    }

    pub(super) fn cancel(&mut self, attempt: AttemptId, site: SiteId) {
        if let Some(site) = self.sites.open.get_mut(site.0) {
            site.cancel(attempt);
        }
    }

    fn give_up(&mut self, id: TaskId) {
        let mut error = match self.tasks.get_mut(&id).and_then(|task| task.last_failure.take()) {
            Some(failed) => self.keep_failed_try(id, *failed),
            None => TaskError::NoSiteLeft.into(),
        };
        for (site, reason) in &self.sites.down {
            error = error
                .note(format!("the site `{}` is down: {reason}", self.config.sites[site.0].name));
        }
        self.has_stopped_submitting |= !self.config.lazy_errors;
        let inputs = self.inputs_to_verify(id);
        self.read_contents(inputs, move |engine, contents| {
            if let Err(changed) = engine.verify_inputs(id, contents) {
                let RequestError { message, notes } = changed.into();
                error.notes.extend([message].into_iter().chain(notes));
            }
            engine.conclude(id, Err(error));
        });
    }

    fn submit(&mut self, id: AttemptId, task_id: TaskId, site: SiteId) {
        if self.stop.is_some() || self.has_stopped_submitting {
            return;
        }
        let submitted = self.now().as_secs_f64();
        let (Some(task), Some(files)) = (self.tasks.get(&task_id), &mut self.run_files) else {
            return;
        };
        let config = &self.config.sites[site.0];
        if task.last_failure.is_some() {
            files.flow.retried += 1;
        }
        let row = record::Attempt {
            task: task_id.0,
            app: task.admitted.app(),
            site: config.name.clone(),
            submitted,
            ..Default::default()
        };
        let mut active = ActiveAttempt {
            task: task_id,
            site,
            commands: Vec::new(),
            walltime: None,
            resources: Resources::default(),
            last_stack: None,
            row,
        };
        match describe(id, task, config, task.admitted.provision_on(site)) {
            Ok(mut attempt) => {
                active.resources = attempt.resources.total(attempt.ranks);
                active.row.cores = attempt.resources.cores.map(|_| active.resources.cores);
                active.row.memory_bytes = attempt.resources.memory;
                active.row.gpus = attempt.resources.gpus;
                if self.capabilities.has_gpu_tasks {
                    attempt.resources.gpus.get_or_insert(0);
                }
                active.commands = attempt.commands.iter().map(command_line).collect();
                active.walltime = attempt.walltime;
                attempt.observers.clone_from(&self.observing.encoded);
                for line in &active.commands {
                    self.console.detail(|| format!("[{}] {line}", config.name));
                }
                self.sites.open[site.0].submit(attempt);
            }
            Err(error) => {
                let failed = Event::failed(id, FailureKind::App, format!("cannot run: {error}"));
                let _ = self.sender.send(Message::Site(site, failed));
            }
        }
        self.sites.attempts.insert(id, active);
    }

    pub(super) fn on_site_event(&mut self, site: SiteId, event: Event) {
        let now = self.now().as_secs_f64();
        let config = &self.config.sites[site.0];
        match event {
            Event::Queued(attempt) => {
                let Some(active) = self.sites.attempts.get_mut(&attempt) else { return };
                active.row.queued = Some(now);
            }
            Event::Staged { attempt, direction, bytes, took } => {
                let Some(active) = self.sites.attempts.get_mut(&attempt) else { return };
                let transfer = Transfer { bytes, seconds: took.as_secs_f64() };
                match direction {
                    Direction::In => active.row.staged_in += transfer,
                    Direction::Out => active.row.staged_out += transfer,
                }
            }
            Event::Started { attempt, host, worker } => {
                let Some(active) = self.sites.attempts.get_mut(&attempt) else { return };
                if active.row.started.is_none() {
                    self.sites.running += 1;
                }
                active.row.started = Some(now);
                active.row.host = host;
                active.row.worker = worker;
                let walltime = active.walltime;
                self.schedule(scheduler::Event::Started(attempt, walltime));
            }
            Event::Observed { attempt, result } => self.on_observed(attempt, &result),
            Event::Stacks(capture) => self.on_stacks(capture),
            Event::Ended { attempt, result, usage } => self.on_ended(attempt, result, usage),
            Event::Pilot { name, cores, state } => {
                let Some(files) = &mut self.run_files else { return };
                let mut times = PilotTimes { requested: None, started: None, ended: None };
                match state {
                    PilotState::Requested => times.requested = Some(now),
                    PilotState::Started => times.started = Some(now),
                    PilotState::Ended => times.ended = Some(now),
                }
                files.recorder.pilot(&config.name, name, cores, times);
            }
            Event::Parallelism(room)
                if config.max_parallel.is_none()
                    && !self.capabilities.overfilled_sites.contains(&site) =>
            {
                let room = room.max(config.initial_parallel.unwrap_or(1));
                self.schedule(scheduler::Event::Parallelism(site, room));
            }
            Event::Parallelism(_) => {}
            Event::Nodes(nodes) => self.on_nodes(site, nodes),
            Event::Warning(text) => {
                self.console.say(&format!("warning: site `{}`: {text}", config.name))
            }
            Event::Down(reason) => self.on_site_down(site, reason),
        }
    }

    fn on_site_down(&mut self, site: SiteId, reason: String) {
        let name = &self.config.sites[site.0].name;
        let news = Diagnostic::new(format!("the site `{name}` is down")).note(reason.clone());
        if self.sites.down.len() + 1 < self.config.sites.len() {
            self.console.report(&news.warning(), self.sources);
        } else if self.stop.is_none() {
            // Every task that is left would only fail with the same words.
            self.abort(&news.help("`regatta sites check` tries a site on its own"));
        }
        self.sites.down.insert(site, reason);
        self.schedule(scheduler::Event::Down(site));
    }

    fn on_ended(&mut self, id: AttemptId, result: Result<AttemptDirectory, Failure>, usage: Usage) {
        let Some(mut active) = self.sites.attempts.remove(&id) else { return };
        self.forget_stack(id);
        if active.row.started.is_some() {
            self.sites.running -= 1;
        }
        active.row = record::Attempt {
            ended: self.now().as_secs_f64(),
            run_s: usage.run_s,
            cpu_s: usage.cpu_s,
            peak_memory_bytes: usage.peak_memory_bytes,
            read_bytes: usage.read_bytes,
            write_bytes: usage.write_bytes,
            walltime_s: active.walltime.map(|walltime| walltime.as_secs_f64()),
            ..active.row
        };
        let is_wanted = self.sites.scheduler.as_ref().is_some_and(|it| it.wants(id));
        let mut verdict = Ok(());
        match result {
            Ok(attempt_directory) if is_wanted => self.on_success(active, attempt_directory),
            Err(failure) if is_wanted && self.stop.is_none() => {
                verdict = Err(failure.kind);
                self.on_failure(active, failure);
            }
            unwanted => {
                let directory =
                    unwanted.map_or_else(|it| self.directory_of(&it, active.site), Some);
                if let Some(directory) = directory {
                    self.sweep(directory);
                }
                self.record_attempt(record::Attempt { outcome: Outcome::Withdrawn, ..active.row });
            }
        }
        if self.stop.is_none() {
            self.schedule(scheduler::Event::Ended(id, verdict));
        }
    }

    fn on_success(&mut self, active: ActiveAttempt, attempt_directory: AttemptDirectory) {
        let row = record::Attempt { outcome: Outcome::Done, ..active.row };
        let provision =
            self.tasks.get(&active.task).and_then(|task| task.admitted.provision_on(active.site));
        let execution = Execution {
            software: provision.map(Provision::software_list).unwrap_or_default(),
            site: Some(active.site),
            host: row.host.clone(),
            commands: active.commands,
            started: row.started.unwrap_or(row.submitted),
            ended: row.ended,
            attempt: Some(row),
        };
        self.commit(active.task, attempt_directory, execution);
    }

    fn on_failure(&mut self, mut active: ActiveAttempt, failure: Failure) {
        let directory = self.directory_of(&failure, active.site);
        if failure.is_out_of_time || active.row.outcome == Outcome::Expired {
            active.row.outcome = Outcome::Expired;
            self.record_last_stack(&active);
        } else {
            active.row.outcome = match failure.kind {
                FailureKind::App => Outcome::Failed,
                FailureKind::Memory => Outcome::OutOfMemory,
                _ => Outcome::Lost,
            };
        }
        let Some(task) = self.tasks.get_mut(&active.task) else { return };
        task.failures += 1;
        let is_out_of_memory = failure.kind == FailureKind::Memory;
        if is_out_of_memory {
            task.times_out_of_memory += 1;
        }
        let sizes =
            task.admitted.provision_on(active.site).map_or(0, |it| it.requirements.memory.len());
        let has_larger_size = is_out_of_memory && task.times_out_of_memory < sizes;
        let error = explain(&active, &failure, task.failures);
        active.row.log = format!("{}\n{}", error.message, error.notes.join("\n"));
        self.console.detail(|| format!("[{}] {}", active.row.site, error.message));
        task.last_failure =
            Some(Box::new(FailedTry { error, site: active.site, failure, directory }));
        self.record_attempt(active.row);
        if has_larger_size {
            self.schedule(scheduler::Event::ExtraTry(active.task));
        }
    }

    /// Takes over the directory that a failed attempt has left on this host, if it has.
    fn directory_of(&self, failure: &Failure, site: SiteId) -> Option<AttemptDirectory> {
        let mut directory = AttemptDirectory::at(failure.directory.clone()?);
        directory.is_kept = self.config.sites[site.0].keep_directories;
        Some(directory)
    }

    pub(super) fn record_attempt(&mut self, row: record::Attempt) {
        if let Some(files) = &mut self.run_files {
            files.recorder.attempt(row);
        }
    }

    /// Records each site's load, if it has changed.
    pub(super) fn sample_loads(&mut self, now: Duration) {
        let (Some(scheduler), Some(files)) = (&self.sites.scheduler, &mut self.run_files) else {
            return;
        };
        for (number, site) in self.config.sites.iter().enumerate() {
            let load @ (permitted, actual) = scheduler.load(SiteId(number));
            if self.sites.sampled.insert(SiteId(number), load) != Some(load) {
                files.recorder.load(&site.name, now.as_secs_f64(), permitted, actual);
            }
        }
    }
}
