//! The loop that joins the evaluator, the scheduler and the sites.

mod attempts;
mod chores;
mod supply;
mod tasks;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};
use std::{fs, io};

pub(crate) use attempts::shell_line;
use regatta_node::signals;
use regatta_record::flow::{Flow, Recorder};
use regatta_swift::{
    Action, Diagnostic, Evaluator, Program, Refusal, Reply, Request, Settings, Sources, Status,
    Ticket,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::config::Config;
use crate::console::{Console, Tally};
use crate::restart::{Entries, HEARTBEAT, Log};
use crate::run::FAILED;
use crate::scheduler::{self, SiteId, TaskId};
use crate::{files, site};

/// Steps of evaluation between looks at the sites, which a long loop would otherwise starve.
const STEPS: usize = 200;
/// How often progress is shown and the record is fed.
const PULSE: Duration = Duration::from_millis(200);
/// With lazy errors a million tasks can fail alike.
const MAX_ERRORS_SHOWN: usize = 20;

/// What a real run keeps, and a dry run does not.
pub(crate) struct Books {
    pub(crate) run: String,
    /// Seconds since the Unix epoch.
    pub(crate) started: f64,
    /// Private to the run, and beside its outputs.
    pub(crate) directory: PathBuf,
    pub(crate) log: Option<Log>,
    pub(crate) is_log_in_home: bool,
    /// What to give `-resume`.
    pub(crate) resume_from: Option<String>,
    pub(crate) recorder: Recorder,
    pub(crate) flow: Flow,
}

pub(crate) struct Setup<'a> {
    pub(crate) program: &'a Program,
    pub(crate) sources: &'a Sources,
    pub(crate) settings: Settings,
    pub(crate) config: Arc<Config>,
    pub(crate) regatta: PathBuf,
    pub(crate) books: Option<Books>,
    /// What the run being resumed had finished.
    pub(crate) finished: Entries,
}

enum Message {
    Site(SiteId, site::Event),
    Chore(chores::Done),
    Signal(i32),
}

pub(crate) struct Engine<'a> {
    evaluator: Evaluator<'a>,
    /// Whether the evaluator has been told something since it last ran.
    has_news: bool,
    sources: &'a Sources,
    config: Arc<Config>,
    console: &'a mut Console,
    books: Option<Books>,
    finished: Entries,
    began: Instant,
    sender: Sender<Message>,
    grid: attempts::Grid,
    jobs: FxHashMap<TaskId, tasks::Job>,
    jobs_made: u64,
    /// Hashes of the names of the mapped outputs so far.
    claimed: FxHashSet<u64>,
    supply: supply::Supply,
    chores: chores::Chores,
    resolver: files::Resolver,
    tally: Tally,
    errors: usize,
    /// The message of the first error.
    cause: Option<String>,
    /// The mapped file that was made last.
    latest_output: Option<String>,
    warned: FxHashSet<&'static str>,
    /// A task has failed for good and errors are not lazy.
    is_halted: bool,
    /// Set when the run must end now, with this status.
    stop: Option<u8>,
}

impl<'a> Engine<'a> {
    /// Runs the script to its end. Gives the exit status and, after a failure, what to resume from.
    pub(crate) fn run(setup: Setup<'a>, console: &'a mut Console) -> (u8, Option<String>) {
        let (sender, inbox) = mpsc::channel();
        let mut engine = Self {
            evaluator: Evaluator::new(setup.program, setup.settings),
            has_news: false,
            sources: setup.sources,
            chores: chores::Chores::new(
                &setup.config,
                setup.books.as_ref().map(|books| books.run.as_str()),
                &sender,
            ),
            config: setup.config,
            console,
            books: setup.books,
            finished: setup.finished,
            began: Instant::now(),
            sender,
            grid: attempts::Grid::default(),
            jobs: FxHashMap::default(),
            jobs_made: 0,
            claimed: FxHashSet::default(),
            supply: supply::Supply::default(),
            resolver: files::Resolver::default(),
            tally: Tally::default(),
            errors: 0,
            cause: None,
            latest_output: None,
            warned: FxHashSet::default(),
            is_halted: false,
            stop: None,
        };
        match engine.start(setup.regatta) {
            Ok(()) => engine.serve(&inbox),
            Err(error) => engine.fail(&error, true),
        }
        engine.finish(&inbox)
    }

    fn start(&mut self, regatta: PathBuf) -> Result<(), Box<Diagnostic>> {
        let Some(books) = &self.books else { return Ok(()) };
        self.console.start(&books.run);
        if books.log.is_none() {
            self.warn(
                "log",
                Diagnostic::new("no restart log can be written, so this run cannot be resumed"),
            );
        }
        let sender = self.sender.clone();
        signals::on_interrupt(move |signal| drop(sender.send(Message::Signal(signal))))
            .map_err(|cause| Diagnostic::new(format!("cannot watch for signals: {cause}")))?;
        self.open_sites(regatta)
    }

    fn now(&self) -> Duration {
        self.began.elapsed()
    }

    fn serve(&mut self, inbox: &Receiver<Message>) {
        let (mut pulse, mut heartbeat) = (PULSE, HEARTBEAT);
        while self.stop.is_none() {
            self.has_news = false;
            let status = self.evaluator.advance(STEPS);
            self.take_actions();
            self.console.flush();
            if status == Status::Finished {
                return;
            }
            let tick = self.grid.next_tick();
            let is_idle = status == Status::Waiting && !self.has_news && self.stop.is_none();
            let patience = if is_idle {
                tick.unwrap_or(pulse).min(pulse).saturating_sub(self.now())
            } else {
                Duration::ZERO
            };
            let first = if is_idle { inbox.recv_timeout(patience).ok() } else { None };
            first
                .into_iter()
                .chain(inbox.try_iter().take(STEPS))
                .for_each(|message| self.receive(message));
            let now = self.now();
            if tick.is_some_and(|tick| tick <= now) {
                self.schedule(scheduler::Event::Tick);
            }
            if now >= pulse {
                pulse = now + PULSE;
                self.pulse(now);
            }
            if now >= heartbeat {
                heartbeat = now + HEARTBEAT;
                self.books.iter().flat_map(|books| &books.log).for_each(Log::beat);
            }
        }
    }

    fn take_actions(&mut self) {
        while let Some(action) = self.evaluator.next_action().filter(|_| self.stop.is_none()) {
            match action {
                Action::Ask(ticket, Request::Run(task)) => self.admit(ticket, task.into()),
                Action::Ask(ticket, Request::Read(name, file)) => self.read(ticket, name, file),
                Action::Ask(ticket, other) => self.attend(ticket, other),
                Action::Print(text) => self.console.print(&text),
                Action::Remove(name) => self.discard(name),
                Action::Fail { error, is_fatal } => self.fail(&error, is_fatal),
            }
        }
    }

    fn receive(&mut self, message: Message) {
        match message {
            Message::Site(site, event) => self.hear(site, event),
            Message::Chore(done) => self.finish_chore(done),
            Message::Signal(signal) => {
                self.console.say(&format!("Stopping on {}.", signals::number_and_name(signal)));
                self.stop = Some(128 + signal as u8);
            }
        }
    }

    fn answer(&mut self, ticket: Ticket, answer: Result<Reply, Refusal>) {
        self.has_news = true;
        self.evaluator.answer(ticket, answer);
    }

    fn fail(&mut self, error: &Diagnostic, is_fatal: bool) {
        self.errors += 1;
        self.cause.get_or_insert_with(|| error.message.clone());
        if self.errors <= MAX_ERRORS_SHOWN || is_fatal {
            self.console.report(error, self.sources);
            self.books
                .iter_mut()
                .for_each(|books| books.flow.errors.push(error.render(self.sources, false)));
        }
        if is_fatal || !self.config.lazy_errors {
            self.stop = Some(FAILED);
        }
    }

    /// Warns once about each `topic`.
    fn warn(&mut self, topic: &'static str, warning: Diagnostic) {
        if self.warned.insert(topic) {
            self.console.report(&warning.warning(), self.sources);
        }
    }

    fn tally(&self) -> Tally {
        let (queued, running) = self.grid.activity();
        Tally {
            waiting: (self.jobs.len() as u64).saturating_sub(queued + running),
            queued,
            running,
            ..self.tally
        }
    }

    fn pulse(&mut self, now: Duration) {
        self.console.progress(now, self.tally());
        self.sample_loads(now);
        if let Some(books) = &mut self.books {
            (books.flow.done, books.flow.failed, books.flow.skipped) =
                (self.tally.done, self.tally.failed, self.tally.skipped);
            books.recorder.flush(&books.flow);
        }
    }

    fn finish(mut self, inbox: &Receiver<Message>) -> (u8, Option<String>) {
        let status = self.stop.unwrap_or(if self.errors > 0 { FAILED } else { 0 });
        self.stop = Some(status);
        self.close_sites(inbox);
        self.chores.stop();
        if self.errors > MAX_ERRORS_SHOWN {
            self.console
                .say(&format!("{} more errors are not shown.", self.errors - MAX_ERRORS_SHOWN));
        }
        self.console.finish(self.tally);
        // The counts of tasks show no other kind of failure.
        if let Some(cause) =
            self.cause.take().filter(|_| self.tally.failed == 0 && self.console.shows_progress)
        {
            self.console.say(&format!("The run failed: {cause}"));
        }
        let Some(mut books) = self.books.take() else {
            self.console.say("This was a dry run: no app was run.");
            return (status, None);
        };
        if status == 0 {
            self.supply.remove_pinned(self.config.removes_temporaries);
        }
        let _ = fs::remove_dir_all(&books.directory);
        books.log.iter_mut().for_each(Log::end);
        if let Some(log) = books.log.filter(|_| status == 0 && !books.is_log_in_home) {
            let _ = fs::remove_file(log.path);
        }
        (books.flow.done, books.flow.failed, books.flow.skipped) =
            (self.tally.done, self.tally.failed, self.tally.skipped);
        if let Err(error) = books.recorder.finish(&books.flow, status.into()) {
            self.warn("record", Diagnostic::new(format!("this run was not recorded: {error}")));
        }
        if let Some(name) =
            self.latest_output.filter(|_| status == 0 && self.console.shows_progress)
        {
            let line = shell_line(["regatta", "why", &name]);
            self.console.say(&format!("To see how a file was made:\n  {line}"));
        }
        // Freeing a million waiting statements one by one would only delay the exit.
        std::mem::forget((self.evaluator, self.jobs));
        (status, books.resume_from.filter(|_| status != 0))
    }
}

/// `cannot VERB `NAME`: CAUSE`.
fn cannot(verb: &str, name: &str) -> impl FnOnce(io::Error) -> Refusal {
    move |cause| format!("cannot {verb} `{name}`: {cause}").into()
}
