//! The text of a restart log.
//!
//! It is a line with the format's number, a line of JSON about the run, and then a line for each
//! entry. Numbers are hexadecimal, and a later line replaces an earlier one about the same thing.
//!
//! ```text
//! task KEY INPUTS COMMAND PROGRAM ENVIRONMENT EXECUTION OUTPUT,... [FOUND]
//! file PATH VERSION HASH [MAKER [left-out]]
//! folder PATH MAKER NAME,...
//! old KEY FINGERPRINT TIME [FOUND]
//! ```
//!
//! Format 1 had only `KEY FINGERPRINT [FOUND]`. Its lines are carried along as `old`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use regatta_record::Header;
use regatta_record::flow::ContentHash;
use regatta_swift::{Digest, Naming};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use crate::identity::contents::{AppId, FileVersion, KnownFile, KnownFiles};
use crate::identity::fingerprint::Fingerprint;
use crate::identity::paths::PathId;

const MAGIC: &str = "regatta restart log ";
const FORMAT: &str = "2";
/// The last line of the log of a run that was not killed.
pub(super) const ENDED: &str = "ended";

/// Stands for [`KnownFile::is_left_out_of_inputs`].
const LEFT_OUT: &str = "left-out";

/// The run that wrote a log.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LoggedRun {
    pub(crate) header: Header,
    /// Its command line, to repeat.
    pub(crate) words: Vec<String>,
    /// What its unmapped file names were derived from.
    pub(crate) seed: String,
    /// How its unmapped files were named. A run that resumes it names them in the same way.
    #[serde(default)]
    pub(crate) naming: Naming,
    /// What its random numbers were derived from.
    #[serde(default)]
    pub(crate) random_seed: String,
}

/// A task that has finished.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct FinishedTask {
    pub(crate) fingerprint: Fingerprint,
    /// A number that is new each time the task runs. It is the content of its externals.
    pub(crate) execution_id: u64,
    /// The contents of its declared outputs, and then of those that were found.
    pub(crate) outputs: Vec<ContentHash>,
    /// The names of the outputs that its scans found.
    pub(crate) found: Vec<String>,
}

/// A task that finished in a run that wrote format 1.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Format1Task {
    pub(crate) fingerprint: Digest,
    /// When that run last wrote its log, in nanoseconds since the Unix epoch.
    pub(crate) logged_ns: i64,
    pub(crate) found: Vec<String>,
}

/// A folder that is an output, and the app that makes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FolderKey {
    pub(crate) path: PathId,
    pub(crate) maker: AppId,
}

/// Stands for the path of a file within a folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NameId(u64);

impl NameId {
    pub(crate) fn of(name: &Path) -> Self {
        Self(Digest::default().bytes(name.as_os_str().as_bytes()).short())
    }
}

/// All that a log knows.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct LogEntries {
    pub(crate) tasks: FxHashMap<Digest, FinishedTask>,
    pub(crate) format_1_tasks: FxHashMap<Digest, Format1Task>,
    pub(crate) files: KnownFiles,
    /// Every file that a folder's app has ever put in it.
    pub(crate) folders: FxHashMap<FolderKey, FxHashSet<NameId>>,
}

/// A log as it was read.
pub(super) struct ParsedLog {
    pub(super) logged_run: LoggedRun,
    pub(super) entries: LogEntries,
    /// Whether its last line says that its run ended.
    pub(super) has_ended: bool,
}

/// Why a file cannot be read as a restart log.
#[derive(Debug, thiserror::Error)]
pub(crate) enum FormatError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is not a restart log of regatta's")]
    NotALog,
    #[error("its format, {0:.20}, is newer than this regatta")]
    TooNew(String),
    #[error("line 2 is damaged: {0}")]
    LoggedRun(#[from] serde_json::Error),
}

pub(super) fn read(path: &Path) -> Result<ParsedLog, FormatError> {
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    let logged_ns = metadata.mtime().saturating_mul(1_000_000_000) + metadata.mtime_nsec();
    let mut reader = BufReader::with_capacity(1 << 16, file);
    let mut buffer = Vec::new();
    let first_line = next_line(&mut reader, &mut buffer)?.unwrap_or_default();
    let is_format_1 = match first_line.strip_prefix(MAGIC).ok_or(FormatError::NotALog)? {
        "1" => true,
        FORMAT => false,
        other => return Err(FormatError::TooNew(other.into())),
    };
    let logged_run =
        serde_json::from_str(next_line(&mut reader, &mut buffer)?.unwrap_or_default())?;
    let mut contents = ParsedLog { logged_run, entries: LogEntries::default(), has_ended: false };
    while let Some(line) = next_line(&mut reader, &mut buffer)? {
        contents.has_ended = line == ENDED;
        // A damaged line is left out, which only means that its task runs again.
        let mut fields = Fields(line);
        if is_format_1 {
            contents.entries.add_format_1_task(&mut fields, Some(logged_ns));
        } else {
            contents.entries.add(&mut fields);
        }
    }
    Ok(contents)
}

/// The next whole line. One without its end was cut short by a kill.
fn next_line<'b>(
    reader: &mut impl BufRead,
    buffer: &'b mut Vec<u8>,
) -> io::Result<Option<&'b str>> {
    buffer.clear();
    reader.read_until(b'\n', buffer)?;
    Ok(buffer.strip_suffix(b"\n").map(|line| str::from_utf8(line).unwrap_or_default().trim_end()))
}

/// What is left of a line.
struct Fields<'a>(&'a str);

impl<'a> Fields<'a> {
    fn word(&mut self) -> &'a str {
        let (word, rest) = self.0.split_once(' ').unwrap_or((self.0, ""));
        self.0 = rest;
        word
    }

    fn number(&mut self) -> Option<u64> {
        u64::from_str_radix(self.word(), 16).ok()
    }

    /// Numbers with a comma after each.
    fn numbers(&mut self) -> Option<Vec<u64>> {
        let numbers = self.word().split(',').filter(|number| !number.is_empty());
        numbers.map(|number| u64::from_str_radix(number, 16).ok()).collect()
    }

    /// The JSON list of names that may end a line.
    fn found(&self) -> Option<Vec<String>> {
        if self.0.is_empty() { Some(Vec::new()) } else { serde_json::from_str(self.0).ok() }
    }
}

impl LogEntries {
    /// Takes in one line. Gives nothing if it is damaged.
    fn add(&mut self, fields: &mut Fields) -> Option<()> {
        match fields.word() {
            "task" => {
                let key = fields.word().parse().ok()?;
                let fingerprint = Fingerprint {
                    inputs: fields.number()?,
                    command: fields.number()?,
                    program: fields.number()?,
                    environment: fields.number()?,
                };
                let execution_id = fields.number()?;
                let outputs = fields.numbers()?.into_iter().map(ContentHash).collect();
                let found = fields.found()?;
                self.tasks.insert(key, FinishedTask { fingerprint, execution_id, outputs, found });
            }
            "file" => {
                let path = PathId(fields.number()?);
                let version = FileVersion(fields.number()?);
                let hash = ContentHash(fields.number()?);
                let maker = fields.number().map(AppId);
                let is_left_out_of_inputs = fields.word() == LEFT_OUT;
                self.files.insert(path, KnownFile { version, hash, maker, is_left_out_of_inputs });
            }
            "folder" => {
                let key =
                    FolderKey { path: PathId(fields.number()?), maker: AppId(fields.number()?) };
                let names = fields.numbers()?.into_iter().map(NameId);
                self.folders.entry(key).or_default().extend(names);
            }
            "old" => self.add_format_1_task(fields, None)?,
            _ => return None,
        }
        Some(())
    }

    /// `logged_ns` is given for a line of format 1, which does not have it.
    fn add_format_1_task(&mut self, fields: &mut Fields, logged_ns: Option<i64>) -> Option<()> {
        let key = fields.word().parse().ok()?;
        let fingerprint = fields.word().parse().ok()?;
        let logged_ns = logged_ns.or_else(|| fields.number().map(u64::cast_signed))?;
        let found = fields.found()?;
        self.format_1_tasks.insert(key, Format1Task { fingerprint, logged_ns, found });
        Some(())
    }
}

/// Writes a whole log.
pub(super) fn write(
    out: &mut impl Write,
    logged_run: &LoggedRun,
    entries: &LogEntries,
) -> io::Result<()> {
    writeln!(out, "{MAGIC}{FORMAT}\n{}", serde_json::to_string(logged_run)?)?;
    for (key, task) in &entries.format_1_tasks {
        write!(out, "old {key} {} {:x}", task.fingerprint, task.logged_ns)?;
        end_with_found(out, &task.found)?;
    }
    for (path, file) in &entries.files {
        write_file(out, *path, file)?;
    }
    for (key, names) in &entries.folders {
        write_folder(out, *key, names.iter().copied())?;
    }
    for (key, task) in &entries.tasks {
        write_task(out, *key, task)?;
    }
    Ok(())
}

pub(super) fn write_task(out: &mut impl Write, key: Digest, task: &FinishedTask) -> io::Result<()> {
    let Fingerprint { inputs, command, program, environment } = task.fingerprint;
    let execution_id = task.execution_id;
    write!(out, "task {key} {inputs:x} {command:x} {program:x} {environment:x} {execution_id:x} ")?;
    for output in &task.outputs {
        write!(out, "{:x},", output.0)?;
    }
    end_with_found(out, &task.found)
}

pub(super) fn write_file(out: &mut impl Write, path: PathId, file: &KnownFile) -> io::Result<()> {
    write!(out, "file {path:x} {:x} {:x}", file.version.0, file.hash.0)?;
    match file.maker {
        Some(maker) if file.is_left_out_of_inputs => writeln!(out, " {:x} {LEFT_OUT}", maker.0),
        Some(maker) => writeln!(out, " {:x}", maker.0),
        None => writeln!(out),
    }
}

pub(super) fn write_folder(
    out: &mut impl Write,
    key: FolderKey,
    names: impl Iterator<Item = NameId>,
) -> io::Result<()> {
    write!(out, "folder {:x} {:x} ", key.path, key.maker.0)?;
    for name in names {
        write!(out, "{:x},", name.0)?;
    }
    writeln!(out)
}

fn end_with_found(out: &mut impl Write, found: &[String]) -> io::Result<()> {
    if found.is_empty() {
        writeln!(out)
    } else {
        writeln!(out, " {}", serde_json::to_string(found)?)
    }
}

#[cfg(test)]
mod tests {
    use regatta_record::Kind;

    use super::*;

    fn random_entries(random: &mut fastrand::Rng) -> LogEntries {
        let mut entries = LogEntries::default();
        for _ in 0..random.usize(1..5) {
            let mut number = || random.u64(..) >> random.u32(..64);
            let [inputs, command, program, environment, execution_id] = [(); 5].map(|()| number());
            let fingerprint = Fingerprint { inputs, command, program, environment };
            let outputs = (0..inputs % 3).map(|_| ContentHash(number())).collect();
            let found = (0..command % 3).map(|at| format!("a \"{at}\"\n")).collect::<Vec<_>>();
            let key = Digest::default().number(number());
            let old = Format1Task { fingerprint: key, logged_ns: 7, found: found.clone() };
            entries.format_1_tasks.insert(key, old);
            entries.tasks.insert(key, FinishedTask { fingerprint, execution_id, outputs, found });
            let path = PathId(number());
            let maker = (program % 2 == 0).then_some(AppId(number()));
            let is_left_out_of_inputs = program % 4 == 0;
            let file = KnownFile {
                version: FileVersion(number()),
                hash: ContentHash(1),
                maker,
                is_left_out_of_inputs,
            };
            entries.files.insert(path, file);
            let names = (0..environment % 3).map(|_| NameId(number())).collect();
            entries.folders.insert(FolderKey { path, maker: AppId(2) }, names);
        }
        entries
    }

    #[test]
    fn a_log_reads_as_it_was_written_and_one_that_is_cut_short_invents_nothing() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let logged_run = LoggedRun {
            header: Header::now(Kind::Flow, Vec::new()),
            words: Vec::new(),
            seed: String::new(),
            naming: Naming::ByCall,
            random_seed: String::new(),
        };
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let entries = random_entries(&mut random);
            let mut text = Vec::new();
            write(&mut text, &logged_run, &entries).unwrap();
            std::fs::write(&file, &text).unwrap();
            assert_eq!(read(file.path()).unwrap().entries, entries);
            std::fs::write(&file, &text[..text.len() - random.usize(1..100)]).unwrap();
            for (key, task) in read(file.path()).unwrap().entries.tasks {
                assert_eq!(entries.tasks[&key], task);
            }
        }
    }
}
