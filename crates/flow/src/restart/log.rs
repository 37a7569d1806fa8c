//! The restart log of the run in progress.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use regatta_host::whole_file::{Draft, PRIVATE};
use regatta_swift::Digest;

use super::format::{self, ENDED, FinishedTask, FolderKey, LogEntries, LoggedRun, NameId};
use crate::identity::contents::KnownFile;
use crate::identity::paths::PathId;

/// A live run touches its log this often. One on another host is dead after six missed beats.
pub(crate) const HEARTBEAT: Duration = Duration::from_secs(10);

/// This run's log. An entry for a task or a folder reaches the file at once, so a kill loses none.
pub(crate) struct RestartLog {
    pub(crate) path: PathBuf,
    out: BufWriter<File>,
}

impl RestartLog {
    /// The log appears whole, with the entries of the run that is resumed.
    pub(crate) fn create(
        path: PathBuf,
        logged_run: &LoggedRun,
        earlier: &LogEntries,
    ) -> io::Result<Self> {
        let draft = Draft::new(&path, PRIVATE)?;
        let mut out = BufWriter::with_capacity(1 << 16, draft.file());
        format::write(&mut out, logged_run, earlier)?;
        out.into_inner().map_err(io::IntoInnerError::into_error)?;
        Ok(Self { out: BufWriter::new(draft.publish_open()?), path })
    }

    /// Notes the hashes of files. They are written along with the next task.
    pub(crate) fn add_files(&mut self, files: &[(PathId, KnownFile)]) -> io::Result<()> {
        for (path, file) in files {
            format::write_file(&mut self.out, *path, file)?;
        }
        Ok(())
    }

    pub(crate) fn add_task(&mut self, key: Digest, task: &FinishedTask) -> io::Result<()> {
        format::write_task(&mut self.out, key, task)?;
        self.out.flush()
    }

    /// Notes files that an app has made within a folder.
    pub(crate) fn add_folder(&mut self, key: FolderKey, names: &[NameId]) -> io::Result<()> {
        format::write_folder(&mut self.out, key, names.iter().copied())?;
        self.out.flush()
    }

    /// Shows other hosts that the run is alive.
    pub(crate) fn beat(&mut self) -> io::Result<()> {
        self.out.flush()?;
        self.out.get_ref().set_modified(SystemTime::now())
    }

    /// Says that the run is over, for hosts that cannot see its process.
    pub(crate) fn end(&mut self) -> io::Result<()> {
        writeln!(self.out, "{ENDED}")?;
        self.out.flush()
    }
}
