//! Writing a flow's record.

use std::fs::{self, File};
use std::io::{Cursor, Write};
use std::path::PathBuf;

use rusqlite::{Connection, params};

use super::catalogue::{INDEX, JOURNAL, Key};
use super::rows::{Attempt, Flow, Made, PilotTimes};
use crate::{Error, Writer};

const TABLES: &str = "
    CREATE TABLE flow_made (id INTEGER PRIMARY KEY, json TEXT NOT NULL);
    CREATE TABLE flow_output (key INTEGER, made INTEGER, PRIMARY KEY (key, made)) WITHOUT ROWID;
    CREATE TABLE flow_attempt (task INTEGER, app TEXT, site TEXT, host TEXT, worker TEXT, outcome TEXT,
        submitted REAL, queued REAL, started REAL, ended REAL, run_s REAL, cpu_s REAL, walltime_s REAL,
        read_bytes INTEGER, write_bytes INTEGER, in_bytes INTEGER, in_s REAL, out_bytes INTEGER, out_s REAL,
        log TEXT, peak_memory_bytes INTEGER, cores INTEGER, memory_bytes INTEGER, gpus INTEGER);
    CREATE TABLE flow_load (site TEXT, at REAL, permitted INTEGER, actual INTEGER);
    CREATE TABLE flow_pilot (site TEXT, name TEXT, cores INTEGER, requested REAL, started REAL, ended REAL,
        PRIMARY KEY (site, name));";

/// A row that waits to be inserted.
enum Row {
    Made { json: String, outputs: Vec<Key> },
    Attempt(Box<Attempt>),
    Load { site: String, at: f64, permitted: usize, actual: usize },
    Pilot { site: String, name: String, cores: u32, times: PilotTimes },
}

/// Gathers rows and hands them to the record's thread in batches.
///
/// Snapshots lag behind the run, so provenance also goes straight to a journal. That is how a file
/// made just before a SIGKILL keeps its history.
pub struct Recorder {
    writer: Writer,
    journal: Option<(PathBuf, File)>,
    journal_bytes: u64,
    rows: Vec<Row>,
    keys: Vec<Key>,
}

impl Recorder {
    /// Makes the tables, and publishes a first snapshot.
    pub fn start(writer: Writer, flow: &Flow) -> Self {
        writer.execute(|db| db.execute_batch(TABLES));
        writer.put(flow.clone());
        let path =
            writer.publish().and_then(|()| writer.folder()).ok().map(|folder| folder.join(JOURNAL));
        let journal = path.and_then(|path| File::create(&path).ok().map(|file| (path, file)));
        Self { writer, journal, journal_bytes: 0, rows: Vec::new(), keys: Vec::new() }
    }

    /// The writer of the record, for further sections.
    pub fn writer(&self) -> &Writer {
        &self.writer
    }

    /// Notes how a task made its files.
    pub fn made(&mut self, made: &Made) {
        let Ok(mut json) = serde_json::to_string(made) else { return };
        json.push('\n');
        // A journal that cannot grow only narrows what survives a kill.
        if self.journal.as_mut().is_some_and(|(_, file)| file.write_all(json.as_bytes()).is_ok()) {
            self.journal_bytes += json.len() as u64;
        }
        json.pop();
        self.keys.extend(Key::all_of(made));
        let outputs = made.outputs.iter().map(|output| Key::output(&output.path)).collect();
        self.rows.push(Row::Made { json, outputs });
    }

    /// Notes an attempt that has ended.
    pub fn attempt(&mut self, attempt: Attempt) {
        self.rows.push(Row::Attempt(Box::new(attempt)));
    }

    /// How many attempts a site may have at time `at`, and how many it has.
    pub fn load(&mut self, site: &str, at: f64, permitted: usize, actual: usize) {
        self.rows.push(Row::Load { site: site.into(), at, permitted, actual });
    }

    /// Notes what has become known about a pilot. What earlier calls said is kept.
    pub fn pilot(&mut self, site: &str, name: String, cores: u32, times: PilotTimes) {
        self.rows.push(Row::Pilot { site: site.into(), name, cores, times });
    }

    /// Sends on what has been gathered.
    pub fn flush(&mut self, flow: &Flow) {
        let rows = std::mem::take(&mut self.rows);
        if !rows.is_empty() {
            self.writer.execute(move |db| rows.iter().try_for_each(|row| insert(db, row)));
            self.writer.put(Flow { journal_bytes: self.journal_bytes, ..flow.clone() });
        }
    }

    /// Publishes the finished record, and the index that lets `why` pass it by unopened.
    pub fn finish(mut self, flow: &Flow, exit_code: i32) -> Result<(), Error> {
        self.flush(flow);
        self.writer.put(Flow { journal_bytes: self.journal_bytes, ..flow.clone() });
        self.writer.attach(INDEX, Cursor::new(Key::index(self.keys)));
        self.writer.finish(exit_code)?;
        self.journal.map_or(Ok(()), |(path, _)| fs::remove_file(&path).map_err(Error::io(&path)))
    }
}

fn insert(db: &Connection, row: &Row) -> rusqlite::Result<()> {
    let run =
        |sql, values: &[&dyn rusqlite::ToSql]| db.prepare_cached(sql)?.execute(values).map(drop);
    match row {
        Row::Made { json, outputs } => {
            run("INSERT INTO flow_made (json) VALUES (?)", params![json])?;
            let id = db.last_insert_rowid();
            let insert = "INSERT OR IGNORE INTO flow_output VALUES (?, ?)";
            outputs.iter().try_for_each(|key| run(insert, params![key.0, id]))
        }
        Row::Attempt(it) => {
            let values = params![
                it.task.cast_signed(),
                it.app,
                it.site,
                it.host,
                it.worker,
                it.outcome.name(),
                it.submitted,
                it.queued,
                it.started,
                it.ended,
                it.run_s,
                it.cpu_s,
                it.walltime_s,
                it.read_bytes.cast_signed(),
                it.write_bytes.cast_signed(),
                it.staged_in.bytes.cast_signed(),
                it.staged_in.seconds,
                it.staged_out.bytes.cast_signed(),
                it.staged_out.seconds,
                it.log,
                it.peak_memory_bytes.cast_signed(),
                it.cores,
                it.memory_bytes.map(u64::cast_signed),
                it.gpus
            ];
            run(
                "INSERT INTO flow_attempt VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?)",
                values,
            )
        }
        Row::Load { site, at, permitted, actual } => run(
            "INSERT INTO flow_load VALUES (?, ?, ?, ?)",
            params![site, at, *permitted as i64, *actual as i64],
        ),
        Row::Pilot { site, name, cores, times: PilotTimes { requested, started, ended } } => run(
            "INSERT INTO flow_pilot VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO UPDATE SET
                 cores = max(cores, ?3), requested = coalesce(requested, ?4),
                 started = coalesce(started, ?5), ended = coalesce(?6, ended)",
            params![site, name, cores, requested, started, ended],
        ),
    }
}
