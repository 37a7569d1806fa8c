//! What `regatta run` writes to its record.

use std::ffi::OsString;
use std::fs::File;
use std::io::Cursor;
use std::path::Path;

use regatta_launch::session::{Outcome, RankStatus};
use regatta_launch::{JobSpec, RecordSink};
use regatta_node::link::Contact;
use regatta_node::{log, terminal};
use regatta_observe::{Options, Progress, Results};
use regatta_record::job::{Job, LogEntry, ProcIo, Rank};
use regatta_record::{Header, Home, Kind, Writer};

use crate::diagnosis::Diagnosis;
use crate::live::CONTACT_FILE;
use crate::observed_rank::FILES_FOLDER;

/// How many log entries a record keeps, and how much of each.
const MAX_LOG_ENTRIES: usize = 10_000;
const MAX_LOG_CHARACTERS: usize = 4096;

/// A run's record, while it is being written.
#[derive(Clone)]
pub(crate) struct Recording {
    pub(crate) writer: Writer,
    /// What ranks have given to `PMIx_Log`. It is taken when the record ends.
    log: Option<Vec<LogEntry>>,
    /// What the observers have seen so far, or `None` until one has reported.
    progress: Option<Progress>,
    diagnosis: Diagnosis,
}

impl RecordSink for Recording {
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
        self.writer.attach(Path::new(FILES_FOLDER).join(name), content);
    }

    fn progress(&mut self, seen: String) {
        self.progress.get_or_insert_with(|| Progress::start(self.writer.clone())).update(seen);
    }
}

impl Recording {
    /// Begins the record, and sends this process's log there.
    pub(crate) fn start(home: &Home, spec: &JobSpec, contact: &Contact) -> Self {
        let programs: Vec<_> = spec.apps.iter().map(|app| app.argv.clone()).collect();
        let words = programs.join(&OsString::from(":"));
        let command = words.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        let writer = Writer::start(home, Header::now(Kind::Run, command));
        writer.attach(CONTACT_FILE, Cursor::new(contact.to_file_content()));
        let log_writer = writer.clone();
        log::send_to(move |entry| log_writer.log(entry));
        Self { writer, log: Some(Vec::new()), progress: None, diagnosis: Diagnosis::default() }
    }

    /// Begins to publish the finished record, unless that was done.
    pub(crate) fn end(&mut self, outcome: &Outcome) {
        let Some(log) = self.log.take() else { return };
        self.writer.detach(CONTACT_FILE);
        let job = Job {
            programs: outcome.programs.clone(),
            ranks: outcome.ranks.iter().cloned().map(rank).collect(),
            log,
            failure: outcome.failure.clone(),
        };
        self.diagnosis.conclude(outcome, &job, &self.writer);
        self.writer.put(job);
        self.writer.end(outcome.code);
    }

    /// Adds what the observers have found, and waits until the record is published.
    pub(crate) fn finish(
        mut self,
        options: &Options,
        outcome: &Outcome,
    ) -> Result<(), regatta_record::Error> {
        let has_run = !outcome.ranks.is_empty();
        if let Some(progress) = self.progress.take() {
            progress.stop();
        }
        if has_run && self.log.is_some() {
            for warning in Results::of(&outcome.observed).record(options, &self.writer) {
                terminal::warn(&warning);
            }
        }
        self.end(outcome);
        self.writer.wait()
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
