//! The side of a connection that gives a [server](super::server) attempts, and the files that the
//! server asks for. The engine is the client of a service, and a service is the client of its workers.

use std::fs;
use std::path::{Path, PathBuf};

use rustc_hash::{FxHashMap, FxHashSet};

use super::protocol::{FileKey, Order, Report, file_name, shared_outputs};
use super::transfer::{Transfer, TransferError};
use super::wire::Wire;
use crate::files;
use crate::local::ProgramPaths;
use crate::site::{
    Attempt, AttemptDirectory, AttemptId, Direction, Event, Failure, FailureKind, Glob, Input,
    version_of,
};
use crate::threads::Threads;

/// Gives attempts to one server.
pub(super) struct Client {
    wire: Wire<Order>,
    /// Where outputs arrive.
    output_root: PathBuf,
    programs: ProgramPaths,
    /// The attempts that the server has, and has not ended.
    sent: FxHashMap<AttemptId, SentAttempt>,
    /// The only files that the server may ask for.
    offered: FxHashMap<FileKey, OfferedFile>,
}

/// An input or a program that the server may ask for.
struct OfferedFile {
    path: PathBuf,
    /// How many attempts need it.
    users: usize,
}

/// What is kept of an attempt to check its outputs by.
struct SentAttempt {
    /// The files that are offered for it.
    files: Vec<FileKey>,
    outputs: Vec<String>,
    scans: Vec<Glob>,
}

impl Client {
    pub(super) fn new(wire: Wire<Order>, output_root: &Path) -> Self {
        Self {
            wire,
            output_root: output_root.into(),
            programs: ProgramPaths::default(),
            sent: FxHashMap::default(),
            offered: FxHashMap::default(),
        }
    }

    pub(super) fn submit(&mut self, attempt: Attempt) {
        let programs = attempt.commands.iter().map(|it| self.own_copy(&attempt, &it.program));
        let programs: Vec<_> = programs.collect();
        let mut files = Vec::new();
        for input in attempt.inputs.iter().chain(programs.iter().flatten()) {
            let key = FileKey::of(input);
            let new = || OfferedFile { path: input.source.clone(), users: 0 };
            self.offered.entry(key).or_insert_with(new).users += 1;
            files.push(key);
        }
        let sent =
            SentAttempt { files, outputs: attempt.outputs.clone(), scans: attempt.scans.clone() };
        self.sent.insert(attempt.id, sent);
        self.wire.send(Order::Run(Box::new(attempt), programs));
    }

    /// This host's copy of a program, unless the attempt brings it as an input.
    fn own_copy(&mut self, attempt: &Attempt, program: &str) -> Option<Input> {
        if attempt.inputs.iter().any(|input| input.path == program.trim_start_matches("./")) {
            return None;
        }
        if attempt.software.provides(program) {
            return None;
        }
        let source = self.programs.find(attempt, program)?;
        let metadata = fs::metadata(&source).ok().filter(fs::Metadata::is_file)?;
        let version = version_of(&metadata);
        Some(Input { source, path: program.into(), bytes: metadata.len(), version })
    }

    pub(super) fn cancel(&self, attempt: AttemptId) {
        self.wire.send(Order::Cancel(attempt));
    }

    /// Asks the server where those of `attempts` are that it has.
    pub(super) fn capture_stacks(&self, attempts: &[AttemptId]) {
        let own = Vec::from_iter(attempts.iter().copied().filter(|id| self.sent.contains_key(id)));
        if !own.is_empty() {
            self.wire.send(Order::CaptureStacks(own));
        }
    }

    /// Tells the server to leave.
    pub(super) fn dismiss(self) {
        self.wire.send(Order::Close);
    }

    /// The attempts that have not ended.
    pub(super) fn attempts(&self) -> impl Iterator<Item = AttemptId> {
        self.sent.keys().copied()
    }

    /// Acts on a report, and gives the events that it amounts to.
    pub(super) fn receive(
        &mut self,
        report: Report,
        files: Option<Transfer>,
        transfers: &mut Threads,
    ) -> Vec<Event> {
        match report {
            Report::Fetch(key) => {
                let wire = self.wire.clone();
                match self
                    .offered
                    .get(&key)
                    .map(|file| [(file.path.clone(), file_name(&file.path))])
                {
                    Some(files) => {
                        transfers.add(move || wire.send_with_files(&files, Order::File(key)))
                    }
                    None => wire.send(Order::File(key)),
                }
                Vec::new()
            }
            Report::Event(Event::Ended { attempt, result, usage }) => {
                let Some(sent) = self.sent.remove(&attempt) else { return Vec::new() };
                for key in &sent.files {
                    self.withdraw(*key);
                }
                let mut events = Vec::new();
                if let Some(Ok(files)) = &files {
                    let direction = Direction::Out;
                    events.push(Event::Staged {
                        attempt,
                        direction,
                        bytes: files.bytes,
                        took: files.took,
                    });
                }
                let result = result.and_then(|told| {
                    self.receive_outputs(attempt, &sent, &told.found, files).map_err(|cause| {
                        let cause = format!("could not bring its outputs back: {cause}");
                        Failure::new(FailureKind::Lost, cause)
                    })
                });
                events.push(Event::Ended { attempt, result, usage });
                events
            }
            Report::Event(event) => vec![event],
        }
    }

    fn withdraw(&mut self, key: FileKey) {
        let Some(OfferedFile { users, .. }) = self.offered.get_mut(&key) else { return };
        *users -= 1;
        if *users == 0 {
            self.offered.remove(&key);
        }
    }

    /// Checks that the outputs are here, and that the server names none that the script did not.
    fn receive_outputs(
        &self,
        attempt: AttemptId,
        sent: &SentAttempt,
        found: &[String],
        arrived: Option<Transfer>,
    ) -> Result<AttemptDirectory, TransferError> {
        let mut attempt_directory = AttemptDirectory::at(match arrived {
            Some(arrived) => arrived?.directory,
            None => self.output_root.join(shared_outputs(attempt)),
        });
        let directory = attempt_directory.directory();
        let matches = sent.scans.iter().flat_map(|glob| files::list(directory, glob)).flatten();
        let matches: FxHashSet<String> = matches.collect();
        let is_absent = |name: &&String| {
            !directory.join(name).symlink_metadata().is_ok_and(|it| !it.is_symlink())
        };
        let stray = found.iter().find(|name| !matches.contains(*name));
        if let Some(name) = stray.or_else(|| sent.outputs.iter().chain(found).find(is_absent)) {
            return Err(TransferError::Absent(name.clone()));
        }
        attempt_directory.found = found.into();
        Ok(attempt_directory)
    }
}
