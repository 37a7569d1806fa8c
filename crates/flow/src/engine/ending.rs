//! The end of a run: keeping what has finished, clearing up, and saying how it went.

use std::fs;
use std::path::Path;
use std::sync::mpsc::Receiver;

use regatta_record::flow::{self as record, Reason, Reruns};
use regatta_swift::{Diagnostic, TEMPORARY_FOLDER, name_prefix};

use super::state::{Engine, MAX_ERRORS_SHOWN, Message};
use crate::files;
use crate::run_files::RunFiles;
use crate::shell::shell_line;
use crate::status::FAILED;

/// How a run ended.
pub(crate) struct RunEnding {
    /// What to exit with.
    pub(crate) status: u8,
    /// After a failure, what to give `-resume`.
    pub(crate) resume_name: Option<String>,
}

impl Engine<'_> {
    pub(super) fn finish(mut self, inbox: &Receiver<Message>) -> RunEnding {
        if self.stop.is_none() && self.errors == 0 {
            self.report_unseen_targets();
            self.verify_large_folders();
        }
        self.console.flush();
        if let Some(error) = self.console.take_write_error() {
            self.abort(&Diagnostic::new(error.to_string()));
        }
        self.stop.get_or_insert(if self.errors > 0 { FAILED } else { 0 });
        self.close_sites(inbox);
        self.stop_helpers();
        self.log_files();
        self.update_summary();
        self.record_observed();
        let status = self.stop.unwrap_or(FAILED);
        self.summarise();
        let mut resume_name = None;
        if let Some(files) = self.run_files.take() {
            let kept_bytes = if status == 0 { self.tidy_temporaries() } else { None };
            resume_name = if status == 0 { None } else { files.resume_name() };
            self.close_files(files, status);
            if status == 0 && self.console.shows_progress {
                self.advise(kept_bytes);
            }
        } else {
            self.console.say("This was a dry run: no app was run.");
        }
        // Freeing a million waiting statements one by one would only delay the exit.
        std::mem::forget(self);
        RunEnding { status, resume_name }
    }

    /// Stops the sites, and keeps whatever had finished by then. Only a signal is a reason not to
    /// wait until large outputs have been hashed.
    fn close_sites(&mut self, inbox: &Receiver<Message>) {
        for site in std::mem::take(&mut self.sites.open) {
            site.close();
        }
        for message in inbox.try_iter() {
            self.receive(message);
        }
        while self.stop == Some(FAILED) && self.tasks.values().any(|task| task.execution.is_some())
        {
            let Ok(message) = inbox.recv() else { break };
            self.receive(message);
        }
        let ended = self.now().as_secs_f64();
        for active in std::mem::take(&mut self.sites.attempts).into_values() {
            self.record_attempt(record::Attempt { ended, ..active.row });
        }
    }

    fn summarise(&mut self) {
        if self.errors > MAX_ERRORS_SHOWN {
            self.console
                .say(&format!("{} more errors are not shown.", self.errors - MAX_ERRORS_SHOWN));
        }
        self.console.finish(self.tally);
        if self.is_resumed && (self.console.shows_progress || self.is_dry_run()) {
            let reruns = self.reruns();
            let verb = if self.is_dry_run() { "would run" } else { "ran" };
            if reruns.is_empty() {
                self.console.say("Nothing had to run again.");
            } else {
                self.console.say(&format!("Why tasks {verb}: {}.", Reruns::describe(&reruns)));
            }
            if self.is_dry_run() && self.reasons.contains_key(&Reason::Output) {
                self.console
                    .say("If a lost output comes out differently, the tasks after it run too.");
            }
        }
        // The counts of tasks show no other kind of failure.
        if let Some(cause) = self.first_error.take()
            && self.tally.failed == 0
            && self.console.shows_progress
        {
            self.console.say(&format!("The run failed: {cause}"));
        }
    }

    /// Removes this script's unmapped files that no resume of this run will need. Gives the size of
    /// those that stay, if any do.
    fn tidy_temporaries(&mut self) -> Option<u64> {
        for name in self.read_temporaries.iter().filter(|name| self.is_removed_after_use(name)) {
            let _ = files::remove(Path::new(name));
        }
        let own = self.names_seed.map(name_prefix);
        let is_complete = self.selection.targets.is_empty();
        let mut kept_bytes = None;
        for entry in fs::read_dir(TEMPORARY_FOLDER).into_iter().flatten().flatten() {
            let path = entry.path();
            let name = entry.file_name().to_string_lossy().into_owned();
            let unique =
                name.rsplit_once('-').map(|(_, unique)| unique).filter(|it| it.len() == 32);
            let is_own = unique.zip(own.as_deref()).is_some_and(|(it, own)| it.starts_with(own));
            let id = self.resolver.resolve(&path).id;
            if self.product(id.into()).is_some() {
                *kept_bytes.get_or_insert(0) += size_of(&path);
            } else if is_own && is_complete {
                let _ = files::remove(&path);
            }
        }
        let _ = fs::remove_dir(TEMPORARY_FOLDER);
        kept_bytes
    }

    fn close_files(&mut self, mut files: RunFiles, status: u8) {
        let _ = files::remove(&files.directory);
        let is_log_in_home = files.is_log_in_home();
        if let Some(log) = &mut files.log {
            let _ = log.end();
            if status == 0 && !is_log_in_home {
                let _ = fs::remove_file(&log.path);
            }
        }
        if let Err(error) = files.recorder.finish(&files.flow, status.into()) {
            self.warn("record", Diagnostic::new(format!("this run was not recorded: {error}")));
        }
    }

    /// Says what can be done after a run that has succeeded.
    fn advise(&mut self, kept_bytes: Option<u64>) {
        if let Some(bytes) = kept_bytes {
            self.console.say(&format!(
                "Unmapped files ({:.1} MB) are kept for -resume. To free the space:\n  rm -r {TEMPORARY_FOLDER}",
                bytes as f64 / 1e6
            ));
        }
        if let Some(name) = &self.latest_output {
            let line = shell_line(["regatta", "why", name]);
            self.console.say(&format!("To see how a file was made:\n  {line}"));
        }
    }
}

/// The bytes of a file, or of all the files in a folder.
fn size_of(path: &Path) -> u64 {
    let length = |path: &Path| fs::symlink_metadata(path).map_or(0, |file| file.len());
    match files::files_below(path) {
        Ok(names) => names.iter().map(|name| length(&path.join(name))).sum(),
        Err(_) => length(path),
    }
}
