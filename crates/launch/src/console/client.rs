//! Submits a job, and acts on what the launcher says of it until it has ended.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::RecvTimeoutError;

use regatta_node::{GuardCall, log, terminal};
use regatta_pmix::Rank;
use regatta_stacks::Stacks;
use regatta_text::printable;

use super::debugger;
use super::input::InputReader;
use super::output::{OutputOptions, SessionOutput, WriteError};
use crate::message::FilePiece;
use crate::runtime::Channel;
use crate::session::{Notice, Origin, Outcome, RankStatus, Request, Source};
use crate::spec::{AppSpec, Digest, JobSpec, Preloaded};

const FILE_PIECE_BYTES: usize = 4 << 20;

/// Takes what a session leaves for its run's record.
pub trait RecordSink {
    /// Takes what a rank has given to `PMIx_Log`.
    fn log(&mut self, rank: Rank, text: String);

    /// Takes a whole file that an observer left.
    fn file(&mut self, name: &str, content: File);

    /// Takes what an observer has seen so far, as JSON.
    fn progress(&mut self, seen: String);

    /// Takes a piece of what a rank of the first job has printed.
    fn output(&mut self, rank: Rank, bytes: &[u8]);

    /// Takes a capture of the job's stacks.
    fn stacks(&mut self, stacks: Stacks);
}

/// A file to bring to the nodes before the job starts.
pub struct FileToSend {
    /// Where it is on this node.
    pub source: PathBuf,
    /// Its path within the job's folder of preloaded files.
    pub name: OsString,
    /// The program, by its position in the job, that it stands in for.
    pub program_of: Option<usize>,
}

/// Why a file did not reach the nodes.
#[derive(Debug, thiserror::Error)]
#[error("preloading {}: {cause}", .path.display())]
struct NotSent {
    path: PathBuf,
    cause: io::Error,
}

/// The client that runs one session for the user, at her terminal or in her job script.
pub struct Console<R> {
    channel: Channel,
    record: R,
    guard: GuardCall,
    output: SessionOutput,
    /// The reader of standard input, which is started when a rank first wants input.
    input: Option<InputReader>,
    /// The programs of the submitted job.
    apps: Vec<AppSpec>,
    /// The observers' files that have arrived in part, by the job and node that send them.
    partial_files: BTreeMap<Origin, io::Result<File>>,
    warnings_shown: BTreeSet<String>,
    /// The notices that came while files were being sent.
    deferred: VecDeque<Notice>,
}

impl<R: RecordSink> Console<R> {
    /// A console that speaks to a launcher over `channel`, in the process that `guard` guards.
    pub fn new(channel: Channel, record: R, options: OutputOptions, guard: GuardCall) -> Self {
        Self {
            channel,
            record,
            guard,
            output: SessionOutput::new(options),
            input: None,
            apps: Vec::new(),
            partial_files: BTreeMap::new(),
            warnings_shown: BTreeSet::new(),
            deferred: VecDeque::new(),
        }
    }

    /// Says why not every node of a run could serve trees at `paths`, if that is so.
    pub fn check_nodes(&mut self, run: &str, paths: &[PathBuf]) -> io::Result<()> {
        self.channel.send(Request::Announce(run.to_owned()));
        self.channel.send(Request::CheckNodes(paths.iter().map(OsString::from).collect()));
        match self.await_cached() {
            // How the run has ended is told when it is submitted.
            Err(_) if matches!(self.deferred.back(), Some(Notice::Ended(_))) => Ok(()),
            answer => answer.map(drop),
        }
    }

    /// Sends the files, runs the job, and returns how it ended.
    pub fn run(mut self, mut spec: JobSpec, files: Vec<FileToSend>) -> (Outcome, R) {
        self.apps = spec.apps.clone();
        self.channel.send(Request::Announce(spec.run.clone()));
        match files.into_iter().map(|file| self.send_file(file)).collect() {
            Ok(preloaded) => {
                spec.preloaded = preloaded;
                self.channel.send(Request::Submit(Box::new(spec)));
            }
            Err(error) => {
                self.deferred.push_back(Notice::Ended(Outcome::failed(1, error.to_string())))
            }
        }
        let mut outcome = self.follow_session();
        self.output.close();
        match self.output.failure {
            // It ends silently, as any program in a pipeline does.
            Some(WriteError::ClosedPipe) => {
                outcome = Outcome { code: 128 + libc::SIGPIPE, failure: None, ..outcome }
            }
            Some(error) => {
                outcome = Outcome { code: 1, failure: Some(error.to_string()), ..outcome }
            }
            None => {}
        }
        (outcome, self.record)
    }

    /// Gives the record back, when no job is run after all.
    pub fn into_record(self) -> R {
        self.record
    }

    fn follow_session(&mut self) -> Outcome {
        loop {
            let could_write = self.output.failure.is_none();
            match self.next_notice() {
                Ok(Notice::Ended(outcome)) => return outcome,
                Ok(notice) => self.take(notice),
                Err(RecvTimeoutError::Timeout) => self.output.write_what_is_due(),
                Err(RecvTimeoutError::Disconnected) => {
                    return Outcome::failed(1, "the launcher was lost");
                }
            }
            if could_write && self.output.failure.is_some() {
                self.channel.send(Request::Signal { run: None, signal: libc::SIGTERM });
            }
        }
    }

    fn next_notice(&mut self) -> Result<Notice, RecvTimeoutError> {
        match (self.deferred.pop_front(), self.output.time_until_due()) {
            (Some(notice), _) => Ok(notice),
            (None, Some(time)) => self.channel.notices.recv_timeout(time),
            (None, None) => Ok(self.channel.notices.recv()?),
        }
    }

    fn take(&mut self, notice: Notice) {
        match notice {
            Notice::Started(ranks) => self.tell_debuggers(ranks),
            Notice::Output(origin, source, bytes) => {
                self.output.push(source, &bytes);
                if source.job_number == 1 {
                    self.record.output(source.rank, &bytes);
                }
                self.give_credit(origin, &bytes);
            }
            Notice::File(origin, name, bytes) => {
                self.receive_file(origin, &name, &bytes);
                self.give_credit(origin, &bytes);
            }
            Notice::RankLog { rank, text, stream } => {
                if let Some(stream) = stream {
                    let line = format!("{}\n", text.trim_end_matches('\n'));
                    self.output.push(Source { job_number: 1, rank, stream }, line.as_bytes());
                }
                self.record.log(rank, text);
            }
            Notice::StdinWanted => {
                let start = || InputReader::start(&self.channel, self.guard.pid());
                self.input.get_or_insert_with(start).send_next_piece();
            }
            Notice::FilesWanted(names) => self.send_wanted_files(names),
            Notice::Remark(text) => terminal::say(&printable(&text)),
            Notice::Warning(text) => self.warn(text),
            Notice::Progress(seen) => self.record.progress(seen),
            Notice::Stacks(stacks) => self.record.stacks(*stacks),
            Notice::LogEntry(entry) => log::add_entry(&entry),
            Notice::Ended(_) | Notice::Status(_) | Notice::Cached(_) | Notice::Done(_) => {}
        }
    }

    /// Warns once, however many nodes have the same to say.
    fn warn(&mut self, text: String) {
        if !self.warnings_shown.contains(&text) {
            terminal::warn(&text);
            self.warnings_shown.insert(text);
        }
    }

    fn give_credit(&self, origin: Origin, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.channel.send(Request::Drained(origin, bytes.len() as u32));
        }
    }

    fn tell_debuggers(&mut self, ranks: Vec<RankStatus>) {
        let row = |rank: RankStatus| debugger::RankProcess {
            program: self.apps[rank.app].argv[0].to_string_lossy().into_owned(),
            host: rank.host,
            pid: rank.pid.unwrap_or(0),
        };
        if let Err(error) =
            debugger::publish(&Vec::from_iter(ranks.into_iter().map(row)), &self.guard)
        {
            tracing::debug!("debuggers will find no process table: {error}");
        }
        if debugger::has_started_us() {
            self.channel.send(Request::ReleaseHeldRanks);
        }
    }

    /// Takes a piece of an observer's file. An empty piece ends it.
    fn receive_file(&mut self, origin: Origin, name: &str, bytes: &[u8]) {
        let file = self.partial_files.remove(&origin).unwrap_or_else(tempfile::tempfile);
        let file = file.and_then(|mut file| file.write_all(bytes).map(|()| file));
        if !bytes.is_empty() {
            self.partial_files.insert(origin, file);
            return;
        }
        match file.and_then(|mut file| file.rewind().map(|()| file)) {
            Ok(file) => self.record.file(name, file),
            Err(error) => self.warn(format!("{name} could not be kept: {error}")),
        }
    }

    fn send_wanted_files(&mut self, names: Vec<String>) {
        let cwd = PathBuf::from(&self.apps[0].cwd);
        let send = |name: String| {
            self.send_file(FileToSend {
                source: cwd.join(&name),
                name: name.into(),
                program_of: None,
            })
        };
        let sent: Result<_, NotSent> = names.into_iter().map(send).collect();
        self.channel.send(Request::FilesSent(sent.map_err(|error| error.to_string())));
    }

    fn send_file(&mut self, file: FileToSend) -> Result<Preloaded, NotSent> {
        match read_regular_file(&file.source).and_then(|content| self.send_content(&content)) {
            Ok(digest) => Ok(Preloaded { name: file.name, digest, program_of: file.program_of }),
            Err(cause) => Err(NotSent { path: file.source, cause }),
        }
    }

    /// Brings a file's content to every node's cache, unless all have it already.
    fn send_content(&mut self, content: &[u8]) -> io::Result<Digest> {
        let digest = Digest(*blake3::hash(content).as_bytes());
        let question = (0, &[][..]);
        let pieces = (0..).step_by(FILE_PIECE_BYTES).zip(content.chunks(FILE_PIECE_BYTES));
        for (offset, bytes) in [question].into_iter().chain(pieces) {
            let piece =
                FilePiece { digest, size: content.len() as u64, offset, bytes: bytes.to_vec() };
            self.channel.send(Request::Cache(piece));
            if self.await_cached()? {
                return Ok(digest);
            }
        }
        Err(io::Error::other("a node did not receive all of it"))
    }

    /// Waits to hear whether every node has the whole file.
    fn await_cached(&mut self) -> io::Result<bool> {
        while !matches!(self.deferred.back(), Some(Notice::Ended(_))) {
            match self.channel.receive() {
                Some(Notice::Cached(outcome)) => return outcome.map_err(io::Error::other),
                Some(Notice::Warning(text)) => self.warn(text),
                Some(notice) => self.deferred.push_back(notice),
                None => break,
            }
        }
        Err(io::Error::other("the launcher has ended"))
    }
}

/// Refuses a pipe or device, which could block for ever.
fn read_regular_file(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    io::Read::read_to_end(&mut regatta_host::open_regular(path)?, &mut bytes)?;
    Ok(bytes)
}
