//! Carrying the scheduler's decisions to the sites, and the sites' events back.

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use regatta_record::flow::{self as record, Outcome};
use regatta_swift::{Diagnostic, Refusal, Task, Work, closest, sandbox_path};
use rustc_hash::FxHashMap;

use super::tasks::{Job, Whereabouts};
use super::{Engine, Message};
use crate::config::{SiteConfig, parse_time};

use crate::scheduler::{self, Action, Limits, Scheduler, SiteId, TaskId};
use crate::site::{
    self, Attempt, AttemptId, Command, Context, Event, Failure, FailureKind, Landing, PilotState,
    Reporter, Site, Usage,
};

/// The options that give an app's number of MPI ranks. Swift's `count` does so only above one.
const RANK_OPTIONS: [&str; 3] = ["ranks", "mpi.processes", "count"];

/// The sites and what they are doing.
#[derive(Default)]
pub(super) struct Grid {
    scheduler: Option<Scheduler>,
    sites: Vec<Box<dyn Site>>,
    /// Why each site that is down is so.
    down: FxHashMap<SiteId, String>,
    active: FxHashMap<AttemptId, Active>,
    running: u64,
    /// Each site's permitted and actual load as last recorded.
    sampled: FxHashMap<SiteId, (usize, usize)>,
}

struct Active {
    task: TaskId,
    commands: Vec<String>,
    walltime: Option<Duration>,
    row: record::Attempt,
}

impl Grid {
    pub(super) fn next_tick(&self) -> Option<Duration> {
        self.scheduler.as_ref()?.next_tick()
    }

    /// How many attempts are queued, and how many are running.
    pub(super) fn activity(&self) -> (u64, u64) {
        (self.active.len() as u64 - self.running, self.running)
    }
}

/// Words as they could be typed into a shell.
pub(crate) fn shell_line<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    let is_plain = |word: &str| {
        !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_=+.,/:@%".contains(c))
    };
    let quoted = words.into_iter().map(|word| {
        if is_plain(word) {
            word.into()
        } else {
            shlex::Quoter::new().allow_nul(true).quote(word).unwrap_or_default()
        }
    });
    quoted.collect::<Vec<_>>().join(" ")
}

pub(super) fn command_line(command: &Command) -> String {
    let mut line =
        shell_line([&command.program].into_iter().chain(&command.arguments).map(String::as_str));
    for (operator, path) in ["<", ">", "2>"].iter().zip(&command.streams) {
        line.extend(path.iter().map(|path| format!(" {operator} {}", shell_line([path.as_str()]))));
    }
    line
}

fn commands_of(task: &Task) -> &[Command] {
    if let Work::Commands(commands) = &task.work { commands } else { &[] }
}

/// A job as one site will run it. The script's `profile` overrides the site's settings for the app.
fn describe(id: AttemptId, job: &Job, site: &SiteConfig) -> Result<Attempt, Refusal> {
    let task = &job.task;
    let mut attempt = Attempt {
        id,
        app: task.procedure.to_string(),
        commands: commands_of(task).to_vec(),
        environment: Vec::new(),
        inputs: job.inputs.iter().map(|(input, _)| input.clone()).collect(),
        outputs: task.outputs.iter().map(|output| sandbox_path(&output.name)).collect(),
        scans: task.scans.clone(),
        walltime: None,
        ranks: None,
        hosts: Vec::new(),
        options: Default::default(),
    };
    for command in &mut attempt.commands {
        let Some(app) = site.app(&command.program) else { continue };
        command.program = app.executable.clone().unwrap_or(std::mem::take(&mut command.program));
        attempt.environment.extend(app.environment.clone());
        attempt.options.extend(app.options.clone());
        attempt.walltime =
            attempt.walltime.into_iter().chain(app.walltime).reduce(|sum, more| sum + more);
    }
    attempt.options.extend(task.profile.iter().cloned());
    let option = |name: &str| {
        attempt
            .options
            .iter()
            .find(|(key, _)| key.eq_ignore_ascii_case(name))
            .map(|(_, value)| value)
    };
    if let Some(text) = option("maxWallTime") {
        attempt.walltime =
            Some(parse_time(text).ok_or_else(|| {
                format!("the walltime `{text}` is not a time such as \"01:30:00\"")
            })?);
    }
    if let Some((name, text)) = RANK_OPTIONS.iter().find_map(|name| Some((*name, option(name)?))) {
        let ranks = text
            .parse()
            .ok()
            .filter(|ranks| *ranks > 0)
            .ok_or_else(|| format!("`{name}` must be a number of ranks, not `{text}`"))?;
        attempt.ranks = (name != "count" || ranks > 1).then_some(ranks);
    }
    Ok(attempt)
}

fn explain(active: &Active, failure: &Failure, attempts: u32) -> Refusal {
    let row = &active.row;
    let cause = match active.walltime.filter(|_| row.outcome == Outcome::Expired) {
        Some(limit) => format!("was stopped after twice its maxWallTime of {} s", limit.as_secs()),
        None => failure.cause.clone(),
    };
    let host = if row.host.is_empty() { String::new() } else { format!(", host {}", row.host) };
    let tries =
        if attempts > 1 { format!(", the last of {attempts} attempts") } else { String::new() };
    let mut notes: Vec<String> = active
        .commands
        .get(failure.command)
        .map(|line| format!("command: {line:.2000}"))
        .into_iter()
        .collect();
    notes.push(format!("site: {}{host}{tries}", row.site));
    notes.extend(
        (!failure.log.is_empty())
            .then(|| format!("stderr: {}", failure.log.replace('\n', "\n        "))),
    );
    Refusal { message: format!("app `{}` {cause}", row.app), notes }
}

impl Engine<'_> {
    pub(super) fn open_sites(&mut self, executable: PathBuf) -> Result<(), Box<Diagnostic>> {
        let Some(books) = &self.books else { return Ok(()) };
        let mut limits = Vec::new();
        for (number, config) in self.config.sites.iter().enumerate() {
            let sender = self.sender.clone();
            let context = Context {
                run: books.run.clone(),
                resumed: books.flow.resumed.as_ref().map(ToString::to_string),

                landing_root: books.directory.clone(),
                executable: executable.clone(),
                reporter: Reporter::new(move |event| {
                    drop(sender.send(Message::Site(SiteId(number), event)))
                }),
            };
            let site = site::open(&self.config, config, context).map_err(|message| {
                config
                    .span
                    .into_iter()
                    .fold(Diagnostic::new(message), |error, span| error.label(span, ""))
            })?;
            let max = config.max_parallel.unwrap_or_else(|| {
                site.default_parallelism().max(config.initial_parallel.unwrap_or(1))
            });
            // Slow start finds out which sites are good, so a lone site or this machine needs none.
            let initial = config.initial_parallel.unwrap_or(
                if config.is_local() || self.config.sites.len() == 1 { usize::MAX } else { 2 },
            );
            limits.push(Limits {
                initial,
                max,
                delay_base: config.delay_base,
                max_rate: config.max_submit_rate,
            });
            self.grid.sites.push(site);
        }
        self.grid.scheduler = Some(Scheduler::new(
            &limits,
            self.config.retries,
            self.config.replication,
            fastrand::u64(..),
        ));
        Ok(())
    }

    /// Stops the sites, and keeps whatever had finished by then.
    pub(super) fn close_sites(&mut self, inbox: &Receiver<Message>) {
        std::mem::take(&mut self.grid.sites).into_iter().for_each(Site::close);
        for message in inbox.try_iter() {
            if let Message::Site(site, event) = message {
                self.hear(site, event);
            }
        }
        let now = self.now().as_secs_f64();
        if let Some(books) = &mut self.books {
            self.grid.active.drain().for_each(|(_, active)| {
                books.recorder.attempt(record::Attempt { ended: now, ..active.row })
            });
        }
    }

    /// The sites that have all of a task's programs.
    pub(super) fn sites_for(&self, task: &Task) -> Result<Rc<[SiteId]>, Refusal> {
        let (sites, commands) = (&self.config.sites, commands_of(task));
        let able = sites.iter().enumerate().filter(|(_, site)| {
            commands.iter().all(|command| site.app(&command.program).is_some())
        });
        let able: Rc<[SiteId]> = able.map(|(number, _)| SiteId(number)).collect();
        if !able.is_empty() {
            return Ok(able);
        }
        let lacking = commands
            .iter()
            .find(|command| sites.iter().all(|site| site.app(&command.program).is_none()));
        let Some(Command { program, .. }) = lacking else {
            return Err(format!("no one site has all the programs of `{}`", task.procedure).into());
        };
        let advice = match closest(program, sites.iter().flat_map(|site| site.apps.keys())) {
            Some(near) => format!("help: did you mean `{near}`?"),
            None => "help: add it to the site's `app` entries or to tc.data; \
                     `app.ALL { executable: \"*\" }` allows any program"
                .into(),
        };
        Err(Refusal {
            message: format!("no selected site has the program `{program}`"),
            notes: vec![advice],
        })
    }

    /// Hands a task to the scheduler.
    pub(super) fn offer(&mut self, id: TaskId, task: &Task) -> Result<(), Refusal> {
        self.sites_for(task).map(|sites| self.schedule(scheduler::Event::Ready(id, sites)))
    }

    pub(super) fn schedule(&mut self, event: scheduler::Event) {
        let now = self.now();
        for action in self
            .grid
            .scheduler
            .as_mut()
            .map(|scheduler| scheduler.handle(now, event))
            .unwrap_or_default()
        {
            match action {
                Action::Submit(attempt, task, site) => self.submit(attempt, task, site),
                Action::Withdraw(attempt, site) | Action::Expire(attempt, site) => {
                    if let (Action::Expire(..), Some(active)) =
                        (action, self.grid.active.get_mut(&attempt))
                    {
                        active.row.outcome = Outcome::Expired;
                    }
                    self.grid
                        .sites
                        .get_mut(site.0)
                        .into_iter()
                        .for_each(|site| site.cancel(attempt));
                }
                Action::GiveUp(task) => self.give_up(task),
            }
        }
    }

    fn give_up(&mut self, task: TaskId) {
        let last = self.jobs.get_mut(&task).and_then(|job| job.last_failure.take());
        let mut refusal =
            last.unwrap_or_else(|| "no site that could run this task is left".to_owned().into());
        refusal.notes.extend(self.grid.down.iter().map(|(site, reason)| {
            format!("the site `{}` is down: {reason}", self.config.sites[site.0].name)
        }));
        // Its error comes by way of the evaluator, and no other task may start in the meantime.
        self.is_halted |= !self.config.lazy_errors;
        self.conclude(task, Err(refusal));
    }

    fn submit(&mut self, id: AttemptId, task: TaskId, site: SiteId) {
        let now = self.now().as_secs_f64();
        let (Some(job), Some(books), None, false) =
            (self.jobs.get(&task), &mut self.books, self.stop, self.is_halted)
        else {
            return;
        };
        let config = &self.config.sites[site.0];
        books.flow.retried += u64::from(job.last_failure.is_some());
        let row = record::Attempt {
            task: task.0,
            app: job.task.procedure.to_string(),
            site: config.name.clone(),
            submitted: now,
            ..Default::default()
        };
        let mut active = Active { task, commands: Vec::new(), walltime: None, row };
        match describe(id, job, config) {
            Ok(attempt) => {
                (active.commands, active.walltime) =
                    (attempt.commands.iter().map(command_line).collect(), attempt.walltime);
                active
                    .commands
                    .iter()
                    .for_each(|line| self.console.detail(|| format!("[{}] {line}", config.name)));
                self.grid.sites[site.0].submit(attempt);
            }
            Err(refusal) => {
                let cause = format!("cannot run: {}", refusal.message);
                let _ = self
                    .sender
                    .send(Message::Site(site, Event::failed(id, FailureKind::App, cause)));
            }
        }
        self.grid.active.insert(id, active);
    }

    pub(super) fn hear(&mut self, site: SiteId, event: Event) {
        let (now, name) = (self.now().as_secs_f64(), &self.config.sites[site.0].name);
        match event {
            Event::Queued(attempt) => self
                .grid
                .active
                .get_mut(&attempt)
                .into_iter()
                .for_each(|active| active.row.queued = Some(now)),
            Event::Staged { attempt, direction, bytes, took } => {
                let Some(active) = self.grid.active.get_mut(&attempt) else { return };
                let total = &mut active.row.staged[direction as usize];
                *total = (total.0 + bytes, total.1 + took.as_secs_f64());
            }
            Event::Started { attempt, host, worker } => {
                let Some(active) = self.grid.active.get_mut(&attempt) else { return };
                self.grid.running += u64::from(active.row.started.replace(now).is_none());
                (active.row.host, active.row.worker) = (host, worker);
                let walltime = active.walltime;
                self.schedule(scheduler::Event::Started(attempt, walltime));
            }
            Event::Ended { attempt, result, usage } => self.end(attempt, result, usage),
            Event::Pilot { name: pilot, cores, state } => {
                let times = [PilotState::Requested, PilotState::Started, PilotState::Ended]
                    .map(|it| (it == state).then_some(now));
                self.books
                    .iter_mut()
                    .for_each(|books| books.recorder.pilot(name, pilot.clone(), cores, times));
            }
            Event::Room(room) => {
                let config = &self.config.sites[site.0];
                if config.max_parallel.is_none() {
                    self.schedule(scheduler::Event::Room(
                        site,
                        room.max(config.initial_parallel.unwrap_or(1)),
                    ));
                }
            }
            Event::Warning(text) => self.console.say(&format!("warning: site `{name}`: {text}")),
            Event::Down(reason) => {
                let news =
                    Diagnostic::new(format!("the site `{name}` is down")).note(reason.clone());
                if self.grid.down.len() + 1 < self.config.sites.len() {
                    self.console.report(&news.warning(), self.sources);
                } else if self.stop.is_none() {
                    // Every task that is left would only fail with the same words.
                    self.fail(&news.help("`regatta sites check` tries a site on its own"), true);
                }
                self.grid.down.insert(site, reason);
                self.schedule(scheduler::Event::Down(site));
            }
        }
    }

    fn end(&mut self, id: AttemptId, result: Result<Landing, Failure>, usage: Usage) {
        let Some(mut active) = self.grid.active.remove(&id) else { return };
        let (now, task) = (self.now().as_secs_f64(), active.task);
        self.grid.running -= u64::from(active.row.started.is_some());
        let is_wanted = self.grid.scheduler.as_ref().is_some_and(|scheduler| scheduler.wants(id));
        let mut verdict = Ok(());
        match &result {
            Ok(landing) if is_wanted => {
                let row = &active.row;
                let commands = std::mem::take(&mut active.commands);
                let whereabouts = Whereabouts {
                    site: row.site.clone(),
                    host: row.host.clone(),
                    commands,
                    started: row.started.unwrap_or(row.submitted),
                };
                let committed = self.commit(task, landing, whereabouts);
                (active.row.outcome, active.row.log) = committed.as_ref().map_or_else(
                    |it| (Outcome::Failed, it.message.clone()),
                    |_| (Outcome::Done, String::new()),
                );
                self.conclude(task, committed);
            }
            Err(failure) if is_wanted && self.stop.is_none() => {
                verdict = Err(failure.kind);
                self.note_failure(&mut active, failure);
            }
            _ => active.row.outcome = Outcome::Withdrawn,
        }
        if self.stop.is_none() {
            self.schedule(scheduler::Event::Ended(id, verdict));
        }
        result.into_iter().for_each(|landing| self.chores.sweep(landing));
        let Usage { run_s, cpu_s, read_bytes, write_bytes } = usage;
        let walltime_s = active.walltime.map(|walltime| walltime.as_secs_f64());
        if let Some(books) = &mut self.books {
            books.recorder.attempt(record::Attempt {
                ended: now,
                run_s,
                cpu_s,
                read_bytes,
                write_bytes,
                walltime_s,
                ..active.row
            });
        }
    }

    fn note_failure(&mut self, active: &mut Active, failure: &Failure) {
        let Some(job) = self.jobs.get_mut(&active.task) else { return };
        if active.row.outcome != Outcome::Expired {
            active.row.outcome =
                if failure.kind == FailureKind::App { Outcome::Failed } else { Outcome::Lost };
        }
        job.failures += 1;
        let refusal = explain(active, failure, job.failures);
        active.row.log = format!("{}\n{}", refusal.message, refusal.notes.join("\n"));
        self.console.detail(|| format!("[{}] {}", active.row.site, refusal.message));
        job.last_failure = Some(refusal);
    }

    pub(super) fn sample_loads(&mut self, now: Duration) {
        let (Some(scheduler), Some(books)) = (&self.grid.scheduler, &mut self.books) else {
            return;
        };
        for (number, site) in self.config.sites.iter().enumerate() {
            let load @ (permitted, actual) = scheduler.load(SiteId(number));
            if self.grid.sampled.insert(SiteId(number), load) != Some(load) {
                books.recorder.load(&site.name, now.as_secs_f64(), permitted, actual);
            }
        }
    }
}
