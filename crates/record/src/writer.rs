//! Writes a run's record, and the other files in its folder.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender, TrySendError};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use regatta_host::whole_file::{self, Draft};
use rusqlite::backup::{Backup, StepResult};
use rusqlite::{Connection, OpenFlags};

use crate::error::{Error, FORMAT};
use crate::header::{HEARTBEAT_INTERVAL, Header, RunId};
use crate::home::Home;
use crate::reader::{HEADER_FILE, RECORD_FILE, open_unlocked};
use crate::section::Section;

/// The file in a run's folder that holds the log of all its processes.
pub const LOG_FILE: &str = "log";
/// Entries past this size of the log are dropped.
const MAX_LOG_BYTES: usize = 64 << 20;
/// New entries reach the log's file within this time.
const LOG_INTERVAL: Duration = Duration::from_millis(500);

/// How long the home may give no answer before the run goes on without its record.
const PATIENCE: Duration = Duration::from_secs(8);
/// A run shorter than this is published only once, at its end.
const FIRST_SNAPSHOT: Duration = Duration::from_millis(100);
/// Later snapshots are at least this far apart, and take at most a twentieth of the time.
const SNAPSHOT_INTERVAL: Duration = Duration::from_secs(2);
/// Changes that may wait for the writing thread; more than this slows their sender.
const BACKLOG: usize = 1024;

type Change = Box<dyn FnOnce(&mut OpenRecord) -> Result<(), Error> + Send>;

/// What the writing thread and its callers both see.
#[derive(Default)]
struct Shared {
    /// Counts what the writing thread does, which shows that it is not stuck.
    steps: AtomicU64,
    /// Set when the home has given no answer for too long.
    abandoned: AtomicBool,
    first_error: Mutex<Option<Error>>,
    log: Mutex<Log>,
}

#[derive(Default)]
struct Log {
    /// The entries that are not in the file yet.
    unwritten: String,
    /// The size of all entries so far.
    bytes: usize,
}

impl Shared {
    fn note(&self, error: Error) {
        if let Ok(mut first) = self.first_error.lock() {
            first.get_or_insert(error);
        }
    }
}

/// Writes one run's record from a thread of its own, so that a slow, full or hung home never stops
/// the run. Errors are kept, and [`Writer::finish`] returns the first. Clones share the record.
#[derive(Clone)]
pub struct Writer {
    run: RunId,
    dir: PathBuf,
    started: Instant,
    changes: SyncSender<Change>,
    shared: Arc<Shared>,
}

impl Writer {
    /// Begins the record of the run that `header` describes. It does not wait for the home.
    pub fn start(home: &Home, header: Header) -> Self {
        let (changes, inbox) = mpsc::sync_channel(BACKLOG);
        let run = header.run.clone();
        let writer = Self {
            dir: home.dir(&run),
            run,
            started: Instant::now(),
            changes,
            shared: Arc::default(),
        };
        let dir = writer.dir.clone();
        let shared = writer.shared.clone();
        let thread = thread::Builder::new().name("record".into()).spawn(move || {
            match OpenRecord::create(dir, header, shared.clone()) {
                Ok(record) => record.serve(&inbox),
                Err(error) => shared.note(error),
            }
        });
        if let Err(error) = thread {
            writer.shared.note(Error::io(&writer.dir)(error));
        }
        writer
    }

    /// The run's id.
    pub fn id(&self) -> &RunId {
        &self.run
    }

    /// The run's folder, once it exists. If this fails, [`Writer::finish`] tells why.
    pub fn folder(&self) -> Result<&Path, Error> {
        self.call(|_| Ok(())).map(|()| self.dir.as_path())
    }

    /// Stores a section, replacing an earlier one of its name.
    pub fn put<S: Section + Send + 'static>(&self, section: S) {
        self.change(move |record| record.put(&section));
    }

    /// Changes the record's tables. The closure runs inside a transaction.
    pub fn execute(&self, sql: impl FnOnce(&Connection) -> rusqlite::Result<()> + Send + 'static) {
        self.change(move |record| sql(&record.db).map_err(Error::sql(&record.dir)));
    }

    /// Writes a file at a relative path in the run's folder, whole or not at all.
    pub fn attach(&self, name: impl Into<PathBuf>, mut content: impl io::Read + Send + 'static) {
        let name = name.into();
        self.send(Box::new(move |record| record.write_file(&name, &mut content)));
    }

    /// Adds an entry to the run's log. It never waits for the home.
    pub fn log(&self, entry: &str) {
        let Ok(mut log) = self.shared.log.lock() else { return };
        if log.bytes < MAX_LOG_BYTES {
            log.bytes += entry.len() + 1;
            log.unwritten.extend([entry, "\n"]);
        }
    }

    /// Removes a file that [`Writer::attach`] wrote.
    pub fn detach(&self, name: &'static str) {
        self.send(Box::new(move |record| {
            let path = record.dir.join(name);
            fs::remove_file(&path).map_err(Error::io(&path))
        }));
    }

    /// Publishes a snapshot now, and waits for it.
    pub fn publish(&self) -> Result<(), Error> {
        self.call(OpenRecord::publish)
    }

    /// Publishes the finished record.
    pub fn finish(self, exit_code: i32) -> Result<(), Error> {
        self.end(exit_code);
        self.wait()
    }

    /// Begins to publish the finished record.
    pub fn end(&self, exit_code: i32) {
        let wall_s = self.started.elapsed().as_secs_f64();
        self.send(Box::new(move |record| {
            record.header.exit_code = Some(exit_code);
            record.header.wall_s = Some(wall_s);
            record.publish()
        }));
    }

    /// Waits until all that was sent is done, and returns the first error.
    pub fn wait(self) -> Result<(), Error> {
        let published = self.call(|record| {
            record.write_log();
            Ok(())
        });
        let earlier = self.shared.first_error.lock().ok().and_then(|mut first| first.take());
        earlier.map_or(published, Err)
    }

    /// Sends a change that the next snapshot must hold.
    fn change(&self, change: impl FnOnce(&mut OpenRecord) -> Result<(), Error> + Send + 'static) {
        self.send(Box::new(|record| {
            record.unpublished = true;
            change(record)
        }));
    }

    fn send(&self, change: Change) {
        let mut change = Some(change);
        self.retry(|| match self.changes.try_send(change.take()?) {
            Err(TrySendError::Full(back)) => {
                change = Some(back);
                thread::sleep(Duration::from_millis(1));
                None
            }
            _ => Some(()),
        });
    }

    fn call(
        &self,
        change: impl FnOnce(&mut OpenRecord) -> Result<(), Error> + Send + 'static,
    ) -> Result<(), Error> {
        let (reply, answer) = mpsc::channel();
        self.send(Box::new(move |record| {
            // The caller may have given up waiting.
            let _ = reply.send(change(record));
            Ok(())
        }));
        let answer = self.retry(|| match answer.recv_timeout(Duration::from_millis(100)) {
            Err(RecvTimeoutError::Timeout) => None,
            answer => Some(answer.ok()),
        });
        answer.flatten().unwrap_or_else(|| Err(Error::Abandoned { path: self.dir.clone() }))
    }

    /// Repeats `attempt` for as long as the writing thread makes progress.
    fn retry<T>(&self, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
        let mut last = (self.shared.steps.load(Relaxed), Instant::now());
        while !self.shared.abandoned.load(Relaxed) {
            if let Some(result) = attempt() {
                return Some(result);
            }
            let steps = self.shared.steps.load(Relaxed);
            if steps != last.0 {
                last = (steps, Instant::now());
            } else if last.1.elapsed() > PATIENCE {
                self.shared.abandoned.store(true, Relaxed);
                let seconds = PATIENCE.as_secs();
                self.shared.note(Error::Hung { path: self.dir.clone(), seconds });
            }
        }
        None
    }
}

/// The record under construction: an SQLite temporary database, which spills from memory to an
/// unlinked node-local file and so leaves nothing behind a crash.
struct OpenRecord {
    dir: PathBuf,
    header: Header,
    db: Connection,
    shared: Arc<Shared>,
    /// Whether it has changed since its last snapshot.
    unpublished: bool,
    log_file: Option<File>,
}

impl OpenRecord {
    fn create(dir: PathBuf, header: Header, shared: Arc<Shared>) -> Result<Self, Error> {
        create_private(&dir)?;
        let db = Connection::open("").map_err(Error::sql(&dir))?;
        db.execute_batch(&format!(
            "PRAGMA journal_mode = OFF; PRAGMA user_version = {FORMAT}; BEGIN;
             CREATE TABLE section (name TEXT PRIMARY KEY, json TEXT NOT NULL);"
        ))
        .map_err(Error::sql(&dir))?;
        Ok(Self { dir, header, db, shared, unpublished: true, log_file: None })
    }

    fn serve(mut self, inbox: &Receiver<Change>) {
        let mut due = Instant::now() + FIRST_SNAPSHOT;
        let mut log_due = due;
        loop {
            let wake = if self.unpublished { due.min(log_due) } else { log_due };
            let change = inbox.recv_timeout(wake.saturating_duration_since(Instant::now()));
            match change {
                Ok(change) => {
                    change(&mut self).unwrap_or_else(|error| self.shared.note(error));
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            self.shared.steps.fetch_add(1, Relaxed);
            let now = Instant::now();
            if self.unpublished && now >= due {
                // The last snapshot holds all that this one would, and reports its own failure.
                let _ = self.publish();
                due = Instant::now() + SNAPSHOT_INTERVAL.max(now.elapsed() * 20);
            }
            if now >= log_due {
                self.write_log();
                self.beat_if_due();
                log_due = Instant::now() + LOG_INTERVAL;
            }
        }
    }

    /// Appends the new entries to the log's file. A run does not fail for its log.
    fn write_log(&mut self) {
        let Ok(mut log) = self.shared.log.lock() else { return };
        let entries = std::mem::take(&mut log.unwritten);
        drop(log);
        if entries.is_empty() {
            return;
        }
        if self.log_file.is_none() {
            let mut options = File::options();
            options.append(true).create(true).mode(whole_file::PRIVATE);
            self.log_file = options.open(self.dir.join(LOG_FILE)).ok();
        }
        if let Some(file) = &mut self.log_file {
            let _ = file.write_all(entries.as_bytes());
        }
    }

    /// Tells other hosts that the run is alive, since they cannot look for its process.
    fn beat_if_due(&mut self) {
        if self.header.exit_code.is_none() && self.header.silence() >= HEARTBEAT_INTERVAL {
            // The next heartbeat tries again.
            let _ = self.write_header();
        }
    }

    fn write_header(&mut self) -> Result<(), Error> {
        self.header.beat();
        self.write_file(Path::new(HEADER_FILE), &mut self.json(&self.header)?.as_bytes())
    }

    fn put<S: Section>(&self, section: &S) -> Result<(), Error> {
        let json = self.json(section)?;
        let sql = "INSERT OR REPLACE INTO section VALUES (?1, ?2)";
        self.db.execute(sql, (S::NAME, json)).map(drop).map_err(Error::sql(&self.dir))
    }

    fn json<S: Section>(&self, section: &S) -> Result<String, Error> {
        serde_json::to_string(section).map_err(|cause| Error::Section {
            path: self.dir.clone(),
            name: S::NAME,
            cause,
        })
    }

    fn publish(&mut self) -> Result<(), Error> {
        self.unpublished = false;
        self.put(&self.header)?;
        let path = self.dir.join(RECORD_FILE);
        let draft = Draft::named(&path, whole_file::PRIVATE).map_err(Error::io(&self.dir))?;
        self.db.execute_batch("COMMIT").map_err(Error::sql(&path))?;
        let copied = self.copy_to(&draft.path());
        self.db.execute_batch("BEGIN").and(copied).map_err(Error::sql(&path))?;
        draft.publish().map_err(Error::io(&path))?;
        self.write_header()
    }

    fn copy_to(&self, path: &Path) -> rusqlite::Result<()> {
        let mut copy = open_unlocked(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        copy.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")?;
        let backup = Backup::new(&self.db, &mut copy)?;
        while backup.step(256)? != StepResult::Done {
            self.shared.steps.fetch_add(1, Relaxed);
        }
        Ok(())
    }

    fn write_file(&self, name: &Path, content: &mut dyn io::Read) -> Result<(), Error> {
        let path = self.dir.join(name);
        let parent = path.parent().unwrap_or(&self.dir);
        if parent != self.dir {
            create_private(parent)?;
        }
        let mut write = || {
            let draft = Draft::named(&path, whole_file::PRIVATE)?;
            while io::copy(&mut io::Read::take(&mut *content, 1 << 20), &mut draft.file())? > 0 {
                self.shared.steps.fetch_add(1, Relaxed);
            }
            draft.publish()
        };
        write().map_err(Error::io(&path))
    }
}

fn create_private(dir: &Path) -> Result<(), Error> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(Error::io(dir))
}
