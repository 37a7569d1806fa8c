//! The restart log: which tasks have finished, and from what.
//!
//! A line of version, a line of JSON about the run, then a line for each finished task: its key,
//! the fingerprint of its commands and inputs, and any outputs found by scanning. A resumed run
//! starts its own log with the old entries, and links the old log to the new one. Only one run can
//! make that link, which is what keeps two resumes apart without file locks.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use regatta_record::flow::{NEXT_LOG_EXTENSION, RESTART_LOG};
use regatta_record::{Header, Home, Kind, State};
use regatta_swift::Digest;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

const MAGIC: &str = "regatta restart log ";
const VERSION: &str = "1";
const ENDED: &str = "ended";

/// A live run touches its log this often. One on another host is dead after six missed beats.
pub(crate) const HEARTBEAT: Duration = Duration::from_secs(10);

/// The run that wrote a log.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Author {
    pub(crate) header: Header,
    /// Its command line, to repeat.
    pub(crate) words: Vec<String>,
    /// What its unmapped file names were derived from.
    pub(crate) seed: String,
}

/// A finished task.
pub(crate) struct Entry {
    pub(crate) fingerprint: Digest,
    pub(crate) found: Vec<String>,
}

pub(crate) type Entries = FxHashMap<Digest, Entry>;

/// The log of the run that is being resumed.
pub(crate) struct Earlier {
    path: PathBuf,
    pub(crate) author: Author,
    pub(crate) entries: Entries,
}

impl Earlier {
    /// Finds the log that `-resume NAME` means, following it to the latest run that resumed it.
    pub(crate) fn find(home: &Home, name: &str, script: Option<&str>) -> Result<Self, String> {
        let mut path = locate(home, name, script)?;
        for _ in 0..100_000 {
            let Ok(next) = fs::canonicalize(path.with_extension(NEXT_LOG_EXTENSION)) else { break };
            path = next;
        }
        let (earlier, has_ended) = Self::read(&path)
            .map_err(|cause| format!("cannot resume from {}: {cause}", path.display()))?;
        let header = &earlier.author.header;
        let is_here = header.host == rustix::system::uname().nodename().to_string_lossy();
        let age = fs::metadata(&path)
            .and_then(|it| it.modified())
            .ok()
            .and_then(|time| time.elapsed().ok())
            .unwrap_or_default();
        if !has_ended && header.state() == State::Live && (is_here || age < 6 * HEARTBEAT) {
            return Err(format!(
                "run {} is still running, as process {} on {}",
                header.run, header.pid, header.host
            ));
        }
        Ok(earlier)
    }

    fn read(path: &Path) -> io::Result<(Self, bool)> {
        let mut reader = BufReader::new(File::open(path)?);
        let mut next_line = || {
            let mut line = Vec::new();
            reader.read_until(b'\n', &mut line)?;
            // A line without its end was cut short by a kill.
            io::Result::Ok(
                line.pop_if(|last| *last == b'\n')
                    .map(|_| String::from_utf8_lossy(&line).trim_end().to_owned()),
            )
        };
        match next_line()?.unwrap_or_default().strip_prefix(MAGIC) {
            Some(VERSION) => {}
            Some(other) => {
                return Err(io::Error::other(format!(
                    "its format, {other:.20}, is newer than this regatta"
                )));
            }
            None => return Err(io::Error::other("it is not a restart log of regatta's")),
        }
        let author = serde_json::from_str(&next_line()?.unwrap_or_default())
            .map_err(|cause| io::Error::other(format!("line 2 is damaged: {cause}")))?;
        let (mut entries, mut has_ended) = (Entries::default(), false);
        while let Some(line) = next_line()? {
            has_ended = line == ENDED;
            entries.extend(parse_entry(&line));
        }
        Ok((Self { path: path.into(), author, entries }, has_ended))
    }

    /// Makes `log` this one's only successor.
    pub(crate) fn hand_over(&self, log: &Log) -> Result<(), String> {
        let link = self.path.with_extension(NEXT_LOG_EXTENSION);
        if link.is_symlink() && !link.exists() {
            // Its run has been pruned.
            let _ = fs::remove_file(&link);
        }
        match std::os::unix::fs::symlink(&log.path, &link) {
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {
                let _ = fs::remove_file(&log.path);
                Err(format!(
                    "run {} is already being resumed, and that run is still running",
                    self.author.header.run
                ))
            }
            // A log in a place that cannot be written is still worth resuming from.
            _ => Ok(()),
        }
    }
}

/// A damaged line is left out, which only means that its task runs again.
fn parse_entry(line: &str) -> Option<(Digest, Entry)> {
    let mut fields = line.splitn(3, ' ');
    let (key, fingerprint) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
    let found = fields.next().map_or(Some(Vec::new()), |json| serde_json::from_str(json).ok())?;
    Some((key, Entry { fingerprint, found }))
}

fn entry_line(key: Digest, entry: &Entry) -> String {
    match serde_json::to_string(&entry.found) {
        Ok(found) if !entry.found.is_empty() => format!("{key} {} {found}\n", entry.fingerprint),
        _ => format!("{key} {}\n", entry.fingerprint),
    }
}

fn locate(home: &Home, name: &str, script: Option<&str>) -> Result<PathBuf, String> {
    let given = Path::new(name);
    if name != "last" && (given.exists() || name.contains(['/', '.'])) {
        return Ok(if given.is_dir() { given.join(RESTART_LOG) } else { given.into() });
    }
    let here = std::env::current_dir().unwrap_or_default();
    let is_wanted = |header: &Header| {
        let is_same = |script| {
            header
                .command
                .first()
                .is_some_and(|own| Path::new(own).file_name() == Path::new(script).file_name())
        };
        header.kind == Kind::Flow
            && Path::new(&header.cwd) == here
            && script.is_none_or(is_same)
            && home.dir(&header.run).join(RESTART_LOG).exists()
    };
    let none =
        || format!("no run of {} was started in this directory", script.unwrap_or("a workflow"));
    let run = if name == "last" {
        home.last(is_wanted).map_err(|_| none())
    } else {
        home.find(name).map_err(|error| error.to_string())
    };
    Ok(home.dir(&run?).join(RESTART_LOG))
}

/// This run's log. Each entry is written by one call, so a kill loses none that was written.
pub(crate) struct Log {
    pub(crate) path: PathBuf,
    file: File,
}

impl Log {
    /// The log appears whole, with the entries of the run that is resumed.
    pub(crate) fn create(path: PathBuf, author: &Author, earlier: &Entries) -> io::Result<Self> {
        let draft = tempfile::Builder::new()
            .prefix(crate::files::PRIVATE)
            .tempfile_in(path.parent().unwrap_or(Path::new(".")))?;
        let mut out = BufWriter::new(draft.as_file());
        writeln!(out, "{MAGIC}{VERSION}\n{}", serde_json::to_string(author)?)?;
        earlier
            .iter()
            .try_for_each(|(key, entry)| out.write_all(entry_line(*key, entry).as_bytes()))?;
        out.into_inner().map_err(io::IntoInnerError::into_error)?;
        Ok(Self { file: draft.persist(&path)?, path })
    }

    pub(crate) fn add(&mut self, key: Digest, entry: &Entry) -> io::Result<()> {
        self.file.write_all(entry_line(key, entry).as_bytes())
    }

    pub(crate) fn beat(&self) {
        let _ = self.file.set_modified(SystemTime::now());
    }

    /// Says that the run is over, for hosts that cannot see its process.
    pub(crate) fn end(&mut self) {
        let _ = writeln!(self.file, "{ENDED}");
    }
}
