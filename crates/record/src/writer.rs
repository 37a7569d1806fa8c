use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender, TrySendError};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use rusqlite::backup::{Backup, StepResult};
use rusqlite::{Connection, OpenFlags};
use tempfile::NamedTempFile;

use crate::home::HEADER_FILE;
use crate::reader::{RECORD_FILE, open_unlocked};
use crate::{Error, FORMAT, Header, Home, RunId, Section};

/// How long the home may give no answer before the run goes on without its record.
const PATIENCE: Duration = Duration::from_secs(8);
/// A run shorter than this is published only once, at its end.
const FIRST_SNAPSHOT: Duration = Duration::from_millis(100);
/// Later snapshots are at least this far apart, and take at most a twentieth of the time.
const SNAPSHOT_INTERVAL: Duration = Duration::from_secs(2);
/// Changes that may wait for the writing thread; more than this slows their sender.
const BACKLOG: usize = 1024;

type Change = Box<dyn FnOnce(&mut Live) -> Result<(), Error> + Send>;

/// What the writing thread and its callers both see.
#[derive(Default)]
struct Health {
    steps: AtomicU64,
    abandoned: AtomicBool,
    first_error: Mutex<Option<Error>>,
}

impl Health {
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
    health: Arc<Health>,
}

impl Writer {
    pub fn start(home: &Home, header: Header) -> Self {
        let (changes, inbox) = mpsc::sync_channel(BACKLOG);
        let run = header.run.clone();
        let writer = Self {
            dir: home.dir(&run),
            run,
            started: Instant::now(),
            changes,
            health: Arc::default(),
        };
        let (dir, health) = (writer.dir.clone(), writer.health.clone());
        let thread =
            thread::Builder::new().name("record".into()).spawn(move || {
                match Live::create(dir, header, health.clone()) {
                    Ok(live) => live.serve(&inbox),
                    Err(error) => health.note(error),
                }
            });
        if let Err(error) = thread {
            writer.health.note(Error::io(&writer.dir)(error));
        }
        writer
    }

    pub fn id(&self) -> &RunId {
        &self.run
    }

    /// The run's folder, once it exists. If this fails, [`Writer::finish`] tells why.
    pub fn folder(&self) -> Result<&Path, Error> {
        self.call(|_| Ok(())).map(|()| self.dir.as_path())
    }

    /// Stores a section, replacing an earlier one of its name.
    pub fn put<S: Section + Send + 'static>(&self, section: S) {
        self.change(move |live| live.put(&section));
    }

    /// Changes the record's tables. The closure runs inside a transaction.
    pub fn execute(&self, sql: impl FnOnce(&Connection) -> rusqlite::Result<()> + Send + 'static) {
        self.change(move |live| sql(&live.db).map_err(Error::sql(&live.dir)));
    }

    /// Writes a file at a relative path in the run's folder, whole or not at all.
    pub fn attach(&self, name: impl Into<PathBuf>, mut content: impl io::Read + Send + 'static) {
        let name = name.into();
        self.send(Box::new(move |live| live.write_file(&name, &mut content)));
    }

    /// Removes a file that [`Writer::attach`] wrote.
    pub fn detach(&self, name: &'static str) {
        self.send(Box::new(move |live| {
            let path = live.dir.join(name);
            fs::remove_file(&path).map_err(Error::io(&path))
        }));
    }

    /// Publishes a snapshot now, and waits for it.
    pub fn publish(&self) -> Result<(), Error> {
        self.call(Live::publish)
    }

    /// Publishes the finished record.
    pub fn finish(self, exit_code: i32) -> Result<(), Error> {
        self.end(exit_code);
        self.wait()
    }

    /// Begins to publish the finished record.
    pub fn end(&self, exit_code: i32) {
        let wall_s = self.started.elapsed().as_secs_f64();
        self.send(Box::new(move |live| {
            live.header.exit_code = Some(exit_code);
            live.header.wall_s = Some(wall_s);
            live.publish()
        }));
    }

    /// Waits until all that was sent is done, and gives the first error.
    pub fn wait(self) -> Result<(), Error> {
        let published = self.call(|_| Ok(()));
        let earlier = self.health.first_error.lock().ok().and_then(|mut first| first.take());
        earlier.map_or(published, Err)
    }

    /// Sends a change that the next snapshot must hold.
    fn change(&self, change: impl FnOnce(&mut Live) -> Result<(), Error> + Send + 'static) {
        self.send(Box::new(|live| {
            live.unpublished = true;
            change(live)
        }));
    }

    fn send(&self, change: Change) {
        let mut change = Some(change);
        self.persist(|| match self.changes.try_send(change.take()?) {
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
        change: impl FnOnce(&mut Live) -> Result<(), Error> + Send + 'static,
    ) -> Result<(), Error> {
        let (reply, answer) = mpsc::channel();
        self.send(Box::new(move |live| {
            // The caller may have given up waiting.
            let _ = reply.send(change(live));
            Ok(())
        }));
        let answer = self.persist(|| match answer.recv_timeout(Duration::from_millis(100)) {
            Err(RecvTimeoutError::Timeout) => None,
            answer => Some(answer.ok()),
        });
        answer.flatten().unwrap_or_else(|| Err(Error::Abandoned { path: self.dir.clone() }))
    }

    /// Repeats `attempt` for as long as the writing thread makes progress.
    fn persist<T>(&self, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
        let mut last = (self.health.steps.load(Relaxed), Instant::now());
        while !self.health.abandoned.load(Relaxed) {
            if let Some(result) = attempt() {
                return Some(result);
            }
            let steps = self.health.steps.load(Relaxed);
            if steps != last.0 {
                last = (steps, Instant::now());
            } else if last.1.elapsed() > PATIENCE {
                self.health.abandoned.store(true, Relaxed);
                let seconds = PATIENCE.as_secs();
                self.health.note(Error::Hung { path: self.dir.clone(), seconds });
            }
        }
        None
    }
}

/// The record under construction: an SQLite temporary database, which spills from memory to an
/// unlinked node-local file and so leaves nothing behind a crash.
struct Live {
    dir: PathBuf,
    header: Header,
    db: Connection,
    health: Arc<Health>,
    unpublished: bool,
}

impl Live {
    fn create(dir: PathBuf, header: Header, health: Arc<Health>) -> Result<Self, Error> {
        create_private(&dir)?;
        let db = Connection::open("").map_err(Error::sql(&dir))?;
        db.execute_batch(&format!(
            "PRAGMA journal_mode = OFF; PRAGMA user_version = {FORMAT}; BEGIN;
             CREATE TABLE section (name TEXT PRIMARY KEY, json TEXT NOT NULL);"
        ))
        .map_err(Error::sql(&dir))?;
        Ok(Self { dir, header, db, health, unpublished: true })
    }

    fn serve(mut self, inbox: &Receiver<Change>) {
        let mut due = Instant::now() + FIRST_SNAPSHOT;
        loop {
            let change = if self.unpublished {
                inbox.recv_timeout(due.saturating_duration_since(Instant::now()))
            } else {
                inbox.recv().map_err(RecvTimeoutError::from)
            };
            match change {
                Ok(change) => {
                    change(&mut self).unwrap_or_else(|error| self.health.note(error));
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            self.health.steps.fetch_add(1, Relaxed);
            let now = Instant::now();
            if self.unpublished && now >= due {
                // The last snapshot holds all that this one would, and reports its own failure.
                let _ = self.publish();
                due = Instant::now() + SNAPSHOT_INTERVAL.max(now.elapsed() * 20);
            }
        }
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
        let draft = NamedTempFile::new_in(&self.dir).map_err(Error::io(&self.dir))?;
        self.db.execute_batch("COMMIT").map_err(Error::sql(&path))?;
        let copied = self.copy_to(draft.path());
        self.db.execute_batch("BEGIN").and(copied).map_err(Error::sql(&path))?;
        draft.persist(&path).map_err(|failed| Error::io(&path)(failed.error))?;
        self.write_file(Path::new(HEADER_FILE), &mut self.json(&self.header)?.as_bytes())
    }

    fn copy_to(&self, path: &Path) -> rusqlite::Result<()> {
        let mut copy = open_unlocked(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        copy.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")?;
        let backup = Backup::new(&self.db, &mut copy)?;
        while backup.step(256)? != StepResult::Done {
            self.health.steps.fetch_add(1, Relaxed);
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
            let mut draft = NamedTempFile::new_in(parent)?;
            while io::copy(&mut io::Read::take(&mut *content, 1 << 20), draft.as_file_mut())? > 0 {
                self.health.steps.fetch_add(1, Relaxed);
            }
            draft.flush()?;
            draft.persist(&path).map(drop).map_err(|failed| failed.error)
        };
        write().map_err(Error::io(&path))
    }
}

fn create_private(dir: &Path) -> Result<(), Error> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(Error::io(dir))
}
