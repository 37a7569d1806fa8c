//! Writes the ranks' output to the launcher's own streams, and to files if that is asked for.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use regatta_node::terminal;
use rustix::io::Errno;
use rustix::stdio::{stderr, stdout};

use super::files::OutputFiles;
use super::lines::{Lines, Tag};
use super::repeats::RepeatFilter;
use crate::message::Stream;
use crate::session::Source;

/// How the user wants the ranks' output.
#[derive(Debug, Default)]
pub struct OutputOptions {
    /// What each line begins with.
    pub tag: Tag,
    /// The files that each rank's output goes to as well.
    pub files: Option<OutputFiles>,
    /// Whether every rank's copy of a message of Open MPI's is shown.
    pub shows_repeats: bool,
    /// Whether the ranks' standard error goes to standard output.
    pub merges_streams: bool,
}

/// Why output can no longer be written.
#[derive(Debug, thiserror::Error)]
pub(super) enum WriteError {
    /// Its reader, such as `head`, has had enough.
    #[error("the reader of the job's output has left")]
    ClosedPipe,
    #[error("writing the job's output: {0}")]
    Stream(Errno),
    #[error("writing {}: {}", .0.display(), .1)]
    File(std::path::PathBuf, io::Error),
}

/// The output of all of a session's ranks, on its way to the user.
pub(super) struct SessionOutput {
    start: Instant,
    stdout: Lines,
    /// The lines for standard error, or `None` if it is the same file as standard output, where
    /// lines could mix.
    stderr: Option<Lines>,
    files: Option<OutputFiles>,
    repeats: Option<RepeatFilter>,
    /// The first failure to write. Nothing is written after it.
    pub(super) failure: Option<WriteError>,
}

impl SessionOutput {
    pub(super) fn new(options: OutputOptions) -> Self {
        let identity =
            |stream| rustix::fs::fstat(stream).ok().map(|file| (file.st_dev, file.st_ino));
        let is_one_file = options.merges_streams || identity(stdout()) == identity(stderr());
        Self {
            start: Instant::now(),
            stdout: Lines::new(options.tag),
            stderr: (!is_one_file).then(|| Lines::new(options.tag)),
            files: options.files,
            repeats: (!options.shows_repeats).then(RepeatFilter::default),
            failure: None,
        }
    }

    /// Takes what a rank has printed. `bytes` is empty when the stream has ended.
    pub(super) fn push(&mut self, source: Source, bytes: &[u8]) {
        if let Some(files) = &mut self.files {
            if let Err(error) = files.write(source, bytes) {
                self.failure.get_or_insert(WriteError::File(files.path(source), error));
            }
            if !files.is_also_shown {
                return;
            }
        }
        let filtered = match (source.stream, &mut self.repeats) {
            (Stream::Err, Some(repeats)) => repeats.filter(bytes),
            _ => None,
        };
        if filtered.as_ref().is_some_and(String::is_empty) {
            return;
        }
        let lines = match (source.stream, &mut self.stderr) {
            (Stream::Err, Some(stderr)) => stderr,
            _ => &mut self.stdout,
        };
        lines.push(self.start.elapsed(), source, filtered.as_ref().map_or(bytes, String::as_bytes));
        self.write_what_is_due();
    }

    /// How long it is until [`SessionOutput::write_what_is_due`] may have something to write.
    pub(super) fn time_until_due(&self) -> Option<Duration> {
        let deadline =
            [&self.stdout].into_iter().chain(&self.stderr).filter_map(Lines::deadline).min()?;
        Some(deadline.saturating_sub(self.start.elapsed()))
    }

    pub(super) fn write_what_is_due(&mut self) {
        self.write(Lines::drain);
    }

    /// Writes all that is left.
    pub(super) fn close(&mut self) {
        self.write(Lines::close);
        for line in self.repeats.iter().flat_map(RepeatFilter::summary) {
            terminal::say(&regatta_text::printable(&line));
        }
    }

    fn write(&mut self, take: fn(&mut Lines, Duration, &mut Vec<u8>)) {
        let streams: [(_, BorrowedFd<'_>); 2] =
            [(Some(&mut self.stdout), stdout()), (self.stderr.as_mut(), stderr())];
        for (lines, descriptor) in streams {
            let Some(lines) = lines else { continue };
            let mut bytes = Vec::new();
            take(lines, self.start.elapsed(), &mut bytes);
            if self.failure.is_none() {
                self.failure = match terminal::write_all(descriptor, &bytes) {
                    Ok(()) => None,
                    Err(Errno::PIPE) => Some(WriteError::ClosedPipe),
                    Err(error) => Some(WriteError::Stream(error)),
                };
            }
        }
    }
}
