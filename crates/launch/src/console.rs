//! The user's end of a session: it submits the job, writes its output and feeds it input.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use regatta_node::terminal::{say, write_all};
use regatta_pmix::Rank;
use regatta_stacks::Stacks;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use crate::lines::{Lines, Source};
use crate::message::{Stock, Stream};
use crate::session::{Notice, Origin, Outcome, Request};
use crate::shell::Channel;
use crate::spec::{JobSpec, Preloaded};

const INPUT_PIECE: usize = 256 << 10;
const STOCK_PIECE: usize = 4 << 20;

/// Takes what a session leaves for its record.
pub trait Keeper {
    fn log(&mut self, rank: Rank, text: String);

    /// A whole file that an observer left.
    fn file(&mut self, name: &str, content: File);

    /// What an observer has seen so far, as JSON.
    fn progress(&mut self, seen: String);

    /// A piece of what a rank of the first job wrote.
    fn output(&mut self, _rank: Rank, _bytes: &[u8]) {}

    /// A capture of the job's stacks.
    fn stacks(&mut self, _stacks: Stacks) {}
}

/// A file to bring to the nodes before the job starts.
pub struct Cargo {
    pub source: PathBuf,
    /// As in [`Preloaded`].
    pub name: OsString,
    pub program_of: Option<usize>,
}

pub struct Console<K> {
    channel: Channel,
    keeper: K,
    start: Instant,
    /// For standard output and error. If they are one file, the first serves both.
    lines: [Lines; 2],
    is_merged: bool,
    /// The process whose terminal we read.
    front: u32,
    input: Option<mpsc::Sender<()>>,
    arriving: BTreeMap<Origin, io::Result<File>>,
    warned: BTreeSet<String>,
    /// Notices that came while files were being sent.
    deferred: VecDeque<Notice>,
    /// Why output can no longer be written.
    broken: Option<Errno>,
    cwd: PathBuf,
}

impl<K: Keeper> Console<K> {
    pub fn new(channel: Channel, keeper: K, tag_output: bool, front: u32) -> Self {
        let identity =
            |fd: BorrowedFd<'_>| rustix::fs::fstat(fd).ok().map(|stat| (stat.st_dev, stat.st_ino));
        Self {
            channel,
            keeper,
            start: Instant::now(),
            lines: [Lines::new(tag_output), Lines::new(tag_output)],
            is_merged: identity(io::stdout().as_fd()) == identity(io::stderr().as_fd()),
            front,
            input: None,
            arriving: BTreeMap::new(),
            warned: BTreeSet::new(),
            deferred: VecDeque::new(),
            broken: None,
            cwd: PathBuf::new(),
        }
    }

    /// Sends the cargo, runs the job, and gives how it ended.
    pub fn run(mut self, mut spec: JobSpec, cargo: Vec<Cargo>) -> (Outcome, K) {
        self.cwd = spec.apps.first().map(|app| app.cwd.clone()).unwrap_or_default().into();
        let failed = |failure| Outcome { code: 1, failure: Some(failure), ..Outcome::default() };
        match cargo.into_iter().map(|cargo| self.ship(cargo)).collect() {
            Ok(preloaded) => {
                spec.preloaded = preloaded;
                self.channel.send(Request::Submit(Box::new(spec)));
            }
            Err(failure) => self.deferred.push_back(Notice::Ended(failed(failure))),
        }
        let mut outcome = loop {
            match self.next() {
                Ok(Notice::Ended(outcome)) => break outcome,
                Ok(notice) => self.take(notice),
                Err(RecvTimeoutError::Timeout) => self.write(Lines::drain),
                Err(RecvTimeoutError::Disconnected) => {
                    break failed("the launcher was lost".to_owned());
                }
            }
        };
        self.write(Lines::close);
        match self.broken {
            // Silently, as any program in a pipeline ends.
            Some(Errno::PIPE) => (outcome.code, outcome.failure) = (128 + libc::SIGPIPE, None),
            Some(error) => {
                (outcome.code, outcome.failure) =
                    (1, Some(format!("writing the job's output: {error}")))
            }
            None => {}
        }
        (outcome, self.keeper)
    }

    fn next(&mut self) -> Result<Notice, RecvTimeoutError> {
        let notices = &self.channel.notices;
        match (self.deferred.pop_front(), self.lines.iter().filter_map(Lines::deadline).min()) {
            (Some(notice), _) => Ok(notice),
            (None, Some(deadline)) => {
                notices.recv_timeout(deadline.saturating_sub(self.start.elapsed()))
            }
            (None, None) => Ok(notices.recv()?),
        }
    }

    fn take(&mut self, notice: Notice) {
        match notice {
            Notice::Output { origin, nth_job, rank, stream, bytes } => {
                self.show(Source { nth_job, rank, stream }, &bytes);
                if nth_job == 1 {
                    self.keeper.output(rank, &bytes);
                }
                self.drained(origin, &bytes);
            }
            Notice::File { origin, name, bytes } => {
                self.receive_file(origin, &name, &bytes);
                self.drained(origin, &bytes);
            }
            Notice::Log { rank, text, stream } => {
                if let Some(stream) = stream {
                    self.show(
                        Source { nth_job: 1, rank, stream },
                        format!("{}\n", text.trim_end_matches('\n')).as_bytes(),
                    );
                }
                self.keeper.log(rank, text);
            }
            Notice::Stacks(stacks) => self.keeper.stacks(*stacks),
            Notice::StdinWanted => self.want_input(),
            Notice::FilesWanted(names) => {
                let cargo = |name: String| Cargo {
                    source: self.cwd.join(&name),
                    name: name.into(),
                    program_of: None,
                };
                let files = Vec::from_iter(names.into_iter().map(cargo))
                    .into_iter()
                    .map(|cargo| self.ship(cargo))
                    .collect();
                self.channel.send(Request::FilesSent(files));
            }
            Notice::Remark(text) => say(&text),
            Notice::Warning(text) => self.warn(text),
            Notice::Progress(seen) => self.keeper.progress(seen),
            Notice::Ended(_) | Notice::Status(_) | Notice::Stocked(_) | Notice::Done(_) => {}
        }
    }

    /// Warns once, however many nodes have the same to say.
    fn warn(&mut self, text: String) {
        if self.warned.insert(text.clone()) {
            say(&format!("warning: {text}"));
        }
    }

    fn drained(&self, origin: Origin, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.channel.send(Request::Drained(origin, bytes.len() as u32));
        }
    }

    fn show(&mut self, source: Source, bytes: &[u8]) {
        let index = usize::from(source.stream == Stream::Err && !self.is_merged);
        self.lines[index].push(self.start.elapsed(), source, bytes);
        self.write(Lines::drain);
    }

    fn write(&mut self, take: fn(&mut Lines, Duration, &mut Vec<u8>)) {
        for (lines, fd) in
            self.lines.iter_mut().zip([rustix::stdio::stdout(), rustix::stdio::stderr()])
        {
            let mut bytes = Vec::new();
            take(lines, self.start.elapsed(), &mut bytes);
            if self.broken.is_none()
                && let Err(error) = write_all(fd, &bytes)
            {
                self.broken = Some(error);
                self.channel.send(Request::Signal { run: None, signal: libc::SIGTERM });
            }
        }
    }

    fn receive_file(&mut self, origin: Origin, name: &str, bytes: &[u8]) {
        let file = self.arriving.remove(&origin).unwrap_or_else(tempfile::tempfile);
        match file.and_then(|mut file| file.write_all(bytes).map(|()| file)) {
            file if !bytes.is_empty() => drop(self.arriving.insert(origin, file)),
            file => match file.and_then(|mut file| file.rewind().map(|()| file)) {
                Ok(file) => self.keeper.file(name, file),
                Err(error) => self.warn(format!("{name} could not be kept: {error}")),
            },
        }
    }

    /// Reads one piece of input, on a thread because it may never come.
    fn want_input(&mut self) {
        let input = self.input.get_or_insert_with(|| {
            let ((input, wanted), requests, front) =
                (mpsc::channel(), Arc::clone(&self.channel.requests), self.front);
            std::thread::spawn(move || {
                wanted.iter().for_each(|()| requests(Request::Stdin(read_input(front))))
            });
            input
        });
        let _ = input.send(());
    }

    /// Brings a file to every node's cache. It is read once, and sent only if some node lacks it.
    fn ship(&mut self, Cargo { source, name, program_of }: Cargo) -> Result<Preloaded, String> {
        let about = |cause: String| format!("preloading {}: {cause}", source.display());
        let content = read_regular(&source).map_err(|error| about(error.to_string()))?;
        let (digest, size) = (*blake3::hash(&content).as_bytes(), content.len() as u64);
        let pieces = content.chunks(STOCK_PIECE).zip((0..).step_by(STOCK_PIECE));
        for (bytes, offset) in [(&[][..], 0)].into_iter().chain(pieces) {
            self.channel.send(Request::Stock(Stock {
                digest,
                size,
                offset,
                bytes: bytes.to_vec(),
            }));
            if self.await_stocked().map_err(about)? {
                return Ok(Preloaded { name, digest, program_of });
            }
        }
        Err(about("a node did not receive all of it".to_owned()))
    }

    fn await_stocked(&mut self) -> Result<bool, String> {
        while !matches!(self.deferred.back(), Some(Notice::Ended(_))) {
            match self.channel.receive() {
                Some(Notice::Stocked(outcome)) => return outcome,
                Some(notice) => self.deferred.push_back(notice),
                None => break,
            }
        }
        Err("the launcher has ended".to_owned())
    }
}

/// A pipe or device could block for ever.
fn read_regular(path: &Path) -> io::Result<Vec<u8>> {
    if path.metadata()?.is_file() {
        std::fs::read(path)
    } else {
        Err(io::Error::other("not a regular file"))
    }
}

/// The next piece of standard input; empty at its end.
fn read_input(front: u32) -> Vec<u8> {
    let (fd, mut bytes) = (rustix::stdio::stdin(), Vec::with_capacity(INPUT_PIECE));
    // What is typed while the launcher is in the background is meant for the shell.
    let in_background = || {
        let guard = regatta_host::Process::read(front);
        guard.is_some_and(|guard| guard.foreground_group.is_some_and(|group| group != guard.group))
    };
    loop {
        let _ = poll(&mut [PollFd::new(&fd, PollFlags::IN)], None);
        if fd.is_terminal() && in_background() {
            std::thread::sleep(Duration::from_millis(200));
        } else if !matches!(
            rustix::io::read(fd, rustix::buffer::spare_capacity(&mut bytes)),
            Err(Errno::AGAIN | Errno::INTR)
        ) {
            return bytes;
        }
    }
}
