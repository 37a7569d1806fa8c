//! The loop that takes turns between the evaluator and the messages of other threads.

use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use regatta_node::signals;
use regatta_swift::{Action, Diagnostic, Status};

use super::ending::RunEnding;
use super::state::{Engine, Message, RunInputs};
use crate::console::Console;
use crate::live;
use crate::restart::HEARTBEAT;
use crate::scheduler::{self, Scheduler};

/// Steps of evaluation between looks at the sites, which a long loop would otherwise starve.
const STEPS: usize = 200;
/// Steps of evaluation in one turn of a long dry run. With fewer tasks alive at a time, they stay
/// in the processor's cache. A real run looks further ahead, to learn of inputs before it starts tasks.
const LONG_DRY_RUN_STEPS: usize = 16;
/// A dry run is long once it has had so many tasks.
const LONG_DRY_RUN_TASKS: u64 = 1000;
/// How often progress is shown and the record is fed.
const PULSE: Duration = Duration::from_millis(200);

/// How often `regatta ps` is told what the flow does.
const STATUS_PERIOD: Duration = Duration::from_secs(1);

/// Runs a script to its end.
pub(crate) fn run<'a>(setup: RunInputs<'a>, console: &'a mut Console) -> RunEnding {
    let (sender, inbox) = mpsc::channel();
    let profiles = setup.program.profiles();
    let mut engine = Engine::new(setup, console, sender);
    match engine.start() {
        Ok(()) => {
            engine.check_profiles(&profiles, &inbox);
            engine.run_script(&inbox);
        }
        Err(error) => engine.abort(&error),
    }
    if let Some(folder) = engine.run_files.as_ref().and_then(|files| files.folder.as_ref()) {
        live::Status::remove(folder);
    }
    engine.finish(&inbox)
}

impl Engine<'_> {
    fn start(&mut self) -> Result<(), Box<Diagnostic>> {
        self.locate_targets();
        for name in self.sources.names() {
            self.declare_input(name.into());
        }
        let Some(files) = &self.run_files else { return Ok(()) };
        self.console.start(&files.run);
        if files.log.is_none() {
            let message = "no restart log can be written, so this run cannot be resumed";
            self.warn("log", Diagnostic::new(message));
        }
        let sender = self.sender.clone();
        signals::on_interrupt(move |signal| drop(sender.send(Message::Signal(signal))))
            .map_err(|cause| Diagnostic::new(format!("cannot watch for signals: {cause}")))?;
        self.open_sites()
    }

    fn run_script(&mut self, inbox: &Receiver<Message>) {
        let mut next_pulse = PULSE;
        let mut next_status = PULSE;
        let mut next_heartbeat = HEARTBEAT;
        while self.stop.is_none() {
            self.has_news = false;
            let is_long_dry_run = self.is_dry_run() && self.task_count > LONG_DRY_RUN_TASKS;
            let steps = if is_long_dry_run { LONG_DRY_RUN_STEPS } else { STEPS };
            let status = self.evaluator.advance(steps);
            self.take_actions();
            self.console.flush();
            if status == Status::Finished {
                return;
            }
            let is_waiting = status == Status::Waiting && !self.has_news;
            if is_waiting && self.tasks.is_empty() && self.helpers.pending == 0 {
                self.release_held();
                self.take_steps();
            }
            let tick = self.sites.scheduler.as_ref().and_then(Scheduler::next_tick);
            if is_waiting && !self.has_news && self.stop.is_none() {
                let patience =
                    tick.unwrap_or(next_pulse).min(next_pulse).saturating_sub(self.now());
                if let Ok(message) = inbox.recv_timeout(patience) {
                    self.receive(message);
                }
            }
            for message in inbox.try_iter().take(STEPS) {
                self.receive(message);
            }
            let now = self.now();
            if tick.is_some_and(|tick| tick <= now) {
                self.schedule(scheduler::Event::Tick);
            }
            if now >= next_pulse {
                next_pulse = now + PULSE;
                self.pulse(now);
            }
            if now >= next_status {
                next_status = now + STATUS_PERIOD;
                self.publish_status();
                self.tend_observing(now);
            }
            if now >= next_heartbeat
                && let Some(files) = &mut self.run_files
            {
                next_heartbeat = now + HEARTBEAT;
                files.beat();
            }
        }
    }

    /// All the actions are taken before any task is examined, so that every input that the script
    /// has declared by now is protected from it.
    fn take_actions(&mut self) {
        loop {
            let next = if self.stop.is_none() { self.evaluator.next_action() } else { None };
            let Some(action) = next else {
                if self.steps.is_empty() {
                    return;
                }
                self.take_steps();
                continue;
            };
            match action {
                Action::Ask(id, request) => self.receive_request(id, request),
                Action::Print(text) => self.console.print(&text),
                Action::DeclareInput(name) => self.declare_input(name),
                Action::Remove(name) => self.on_temporary_unused(name),
                Action::Warn(warning) => {
                    let place = warning.labels.first().map(|(span, _)| self.sources.place(*span));
                    self.warn(&place.unwrap_or_default(), warning);
                }
                Action::Fail { error, is_fatal: true } => self.abort(&error),
                Action::Fail { error, is_fatal: false } => self.fail(&error),
            }
        }
    }

    pub(super) fn receive(&mut self, message: Message) {
        match message {
            Message::Site(site, event) => self.on_site_event(site, event),
            Message::Continue(continuation) => {
                self.helpers.pending -= 1;
                continuation(self);
            }
            Message::Signal(signal) => {
                self.console.say(&format!("Stopping on {}.", signals::number_and_name(signal)));
                self.stop = Some(128 + signal as u8);
            }
        }
    }

    fn pulse(&mut self, now: Duration) {
        self.console.progress(now, self.current_tally());
        self.sample_loads(now);
        self.log_files();
        self.update_summary();
        if let Some(files) = &mut self.run_files {
            files.recorder.flush(&files.flow);
        }
    }
}
