//! What `regatta run` writes to its record.

use std::fs::File;
use std::io::Cursor;
use std::path::Path;

use regatta_launch::Keeper;
use regatta_launch::link::Contact;
use regatta_launch::session::{Outcome, RankStatus};
use regatta_record::job::{Job, LogEntry, ProcIo, Rank};
use regatta_record::{Header, Home, Kind, Writer};

use super::Args;
use crate::{live, observe};

/// How many log entries a record keeps, and how much of each.
const MAX_LOG_ENTRIES: usize = 10_000;
const MAX_LOG_CHARACTERS: usize = 4096;

#[derive(Clone)]
pub(super) struct Recording {
    pub(super) writer: Writer,
    log: Vec<LogEntry>,
}

impl Keeper for Recording {
    fn log(&mut self, rank: regatta_pmix::Rank, text: String) {
        if self.log.len() < MAX_LOG_ENTRIES {
            self.log.push(LogEntry {
                rank: rank.0,
                text: text.chars().take(MAX_LOG_CHARACTERS).collect(),
            });
        }
    }

    fn file(&mut self, name: &str, content: File) {
        self.writer.attach(Path::new("files").join(name), content);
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
        Self { writer, log: Vec::new() }
    }

    /// Completes the record. If that fails, the run gets one warning and keeps its status.
    pub(super) fn finish(self, home: &Home, options: &observe::Options, outcome: Outcome) {
        let Outcome { code, failure, ranks, programs, observed } = outcome;
        let (id, writer, has_run) = (self.writer.id().clone(), self.writer, !ranks.is_empty());
        writer.detach(live::CONTACT_FILE);
        writer.put(Job {
            programs,
            ranks: ranks.into_iter().map(rank).collect(),
            log: self.log,
            failure,
        });
        if has_run {
            options.record(&writer, &observed);
        }
        match writer.finish(code) {
            Ok(()) if has_run => options.after_run(home, &id),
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
        proc_io: usage.io.map(|[read_bytes, write_bytes, read_calls, write_calls]| ProcIo {
            read_bytes,
            write_bytes,
            read_calls,
            write_calls,
        }),
    }
}
