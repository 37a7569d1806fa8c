//! What `regatta run` writes to its record.

use std::fs::File;
use std::io::Cursor;
use std::path::Path;

use regatta_launch::Keeper;
use regatta_launch::session::{Outcome, RankStatus};
use regatta_node::link::Contact;
use regatta_observe::{Progress, Results};
use regatta_record::job::{Job, LogEntry, ProcIo, Rank};
use regatta_record::{Header, Home, Kind, Writer};

use super::args::Args;
use super::diagnosis::Diagnosis;
use crate::{live, observe};

/// How many log entries a record keeps, and how much of each.
const MAX_LOG_ENTRIES: usize = 10_000;
const MAX_LOG_CHARACTERS: usize = 4096;

#[derive(Clone)]
pub(super) struct Recording {
    pub(super) writer: Writer,
    /// None once the record has ended.
    log: Option<Vec<LogEntry>>,
    /// None until an observer has told what it has seen so far.
    progress: Option<Progress>,
    diagnosis: Diagnosis,
}

impl Keeper for Recording {
    fn log(&mut self, rank: regatta_pmix::Rank, text: String) {
        if let Some(log) = self.log.as_mut().filter(|log| log.len() < MAX_LOG_ENTRIES) {
            log.push(LogEntry {
                rank: rank.0,
                text: text.chars().take(MAX_LOG_CHARACTERS).collect(),
            });
        }
    }

    fn output(&mut self, rank: regatta_pmix::Rank, bytes: &[u8]) {
        self.diagnosis.last_lines.push(rank.0, bytes);
    }

    fn stacks(&mut self, stacks: regatta_stacks::Stacks) {
        self.diagnosis.take(stacks, &self.writer);
    }

    fn file(&mut self, name: &str, content: File) {
        self.writer.attach(Path::new("files").join(name), content);
    }

    fn progress(&mut self, seen: String) {
        self.progress.get_or_insert_with(|| Progress::start(self.writer.clone())).update(seen);
    }
}

impl Recording {
    pub(super) fn start(home: &Home, args: &Args, contact: &Contact) -> Self {
        let programs = Vec::from_iter(args.programs().map(|program| program.argv.clone()));
        let words = programs
            .join(&std::ffi::OsString::from(":"))
            .into_iter()
            .map(|word| word.to_string_lossy().into_owned());
        let writer = Writer::start(home, Header::now(Kind::Run, words.collect()));
        writer.attach(
            live::CONTACT_FILE,
            Cursor::new(serde_json::to_vec(contact).unwrap_or_default()),
        );
        Self { writer, log: Some(Vec::new()), progress: None, diagnosis: Diagnosis::default() }
    }

    /// Begins to publish the finished record, unless that was done.
    pub(super) fn end(&mut self, outcome: &Outcome) {
        let Some(log) = self.log.take() else { return };
        self.writer.detach(live::CONTACT_FILE);
        let (programs, failure) = (outcome.programs.clone(), outcome.failure.clone());
        let job = Job {
            programs,
            ranks: outcome.ranks.iter().cloned().map(rank).collect(),
            log,
            failure,
        };
        self.diagnosis.conclude(outcome, &job, &self.writer);
        self.writer.put(job);
        self.writer.end(outcome.code);
    }

    /// Completes the record. If that fails, the run gets one warning and keeps its status.
    pub(super) fn finish(
        mut self,
        home: &Home,
        options: &regatta_observe::Options,
        outcome: &Outcome,
    ) {
        let (id, has_run) = (self.writer.id().clone(), !outcome.ranks.is_empty());
        if let Some(progress) = self.progress.take() {
            progress.stop();
        }
        if has_run && self.log.is_some() {
            for warning in Results::of(&outcome.observed).record(options, &self.writer) {
                crate::say(&format!("warning: {warning}"));
            }
        }
        self.end(outcome);
        match self.writer.wait() {
            Ok(()) if has_run => observe::after_run(options, home, &id),
            Ok(()) => {}
            Err(error) => crate::say(&format!("warning: the run was not recorded: {error}")),
        }
    }
}

fn rank(status: RankStatus) -> Rank {
    let exit_code = status.end.as_ref().map(|end| end.exit.code());
    let usage = status.end.map(|end| end.usage).unwrap_or_default();
    Rank {
        rank: status.rank.0,
        host: status.host,
        pid: status.pid.unwrap_or(0),
        exit_code,
        wall_s: usage.wall.as_secs_f64(),
        user_s: usage.user.as_secs_f64(),
        system_s: usage.system.as_secs_f64(),
        peak_memory_bytes: usage.peak_memory_bytes,
        proc_io: usage.io.map(|io| ProcIo {
            read_bytes: io.read_bytes,
            write_bytes: io.write_bytes,
            read_calls: io.read_calls,
            write_calls: io.write_calls,
            stored_bytes: io.stored_bytes,
        }),
    }
}
