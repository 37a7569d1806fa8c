//! Finding the run that `-resume` means, and taking over from it.

use std::path::{Path, PathBuf};
use std::{fs, io};

use regatta_record::flow::{NEXT_LOG_EXTENSION, RESTART_LOG};
use regatta_record::{Header, Home, Kind, RunId, State};

use super::format::{self, FormatError, LogEntries, LoggedRun};
use super::log::{HEARTBEAT, RestartLog};

/// Links from log to log are followed this far, in case they form a circle.
const MAX_RESUMES: usize = 100_000;

/// Why a run cannot be resumed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ResumeError {
    #[error("no run of {0} was started in this directory")]
    NoRunHere(String),
    #[error(transparent)]
    NoSuchRun(#[from] regatta_record::Error),
    #[error("cannot resume from {}: {cause}", .path.display())]
    Unreadable { path: PathBuf, cause: FormatError },
    #[error("run {} is still running, as process {} on {}", .0.run, .0.pid, .0.host)]
    StillRunning(Box<Header>),
    #[error("run {0} is already being resumed, and that run is still running")]
    BeingResumed(RunId),
}

/// The log of the run that is being resumed.
pub(crate) struct EarlierRun {
    path: PathBuf,
    pub(crate) logged_run: LoggedRun,
    pub(crate) entries: LogEntries,
}

/// Whether the run of `header` is going on. `touched` is a file that it touches at each heartbeat,
/// which is all that another host can see of it.
pub(crate) fn is_running(header: &Header, touched: &Path) -> bool {
    let modified = fs::metadata(touched).and_then(|file| file.modified());
    let age = modified.ok().and_then(|time| time.elapsed().ok()).unwrap_or_default();
    header.state() == State::Live && (header.host == regatta_host::name() || age < 6 * HEARTBEAT)
}

/// Whether `header` is that of a flow that was started in the current directory.
pub(super) fn is_flow_here(header: &Header) -> bool {
    header.kind == Kind::Flow && std::env::current_dir().is_ok_and(|here| here == *header.cwd)
}

impl EarlierRun {
    /// Finds the log that `-resume NAME` means, following it to the latest run that resumed it.
    /// Only `auto` may find none.
    pub(crate) fn find(
        home: &Home,
        name: &str,
        script: Option<&str>,
    ) -> Result<Option<Self>, ResumeError> {
        let mut path = match locate(home, name, script) {
            Err(ResumeError::NoRunHere(_)) if name == "auto" && script.is_some() => {
                return Ok(None);
            }
            found => found?,
        };
        for _ in 0..MAX_RESUMES {
            let Ok(next) = fs::canonicalize(path.with_extension(NEXT_LOG_EXTENSION)) else { break };
            path = next;
        }
        let log = format::read(&path)
            .map_err(|cause| ResumeError::Unreadable { path: path.clone(), cause })?;
        if !log.has_ended && is_running(&log.logged_run.header, &path) {
            return Err(ResumeError::StillRunning(Box::new(log.logged_run.header)));
        }
        Ok(Some(Self { path, logged_run: log.logged_run, entries: log.entries }))
    }

    /// Whether it was started in the current directory, and not in one that this is a copy of.
    pub(crate) fn was_started_here(&self) -> bool {
        is_flow_here(&self.logged_run.header)
    }

    /// Makes `log` this one's only successor.
    pub(crate) fn hand_over(&self, log: &RestartLog) -> Result<(), ResumeError> {
        let link = self.path.with_extension(NEXT_LOG_EXTENSION);
        if link.is_symlink() && !link.exists() {
            // Its run has been pruned.
            let _ = fs::remove_file(&link);
        }
        match std::os::unix::fs::symlink(&log.path, &link) {
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {
                let _ = fs::remove_file(&log.path);
                Err(ResumeError::BeingResumed(self.logged_run.header.run.clone()))
            }
            // A log in a place that cannot be written is still worth resuming from.
            _ => Ok(()),
        }
    }
}

fn locate(home: &Home, name: &str, script: Option<&str>) -> Result<PathBuf, ResumeError> {
    let log_of = |run: &RunId| home.dir(run).join(RESTART_LOG);
    if matches!(name, "last" | "auto") {
        let is_wanted = |header: &Header| {
            let own = header.command.first().map(Path::new);
            let is_same =
                |script: &str| own.is_some_and(|own| is_same_script(own, script.as_ref()));
            is_flow_here(header) && script.is_none_or(is_same) && log_of(&header.run).exists()
        };
        let none = |_| ResumeError::NoRunHere(script.unwrap_or("a workflow").into());
        return home.last(is_wanted).map(|run| log_of(&run)).map_err(none);
    }
    let given = Path::new(name);
    if given.is_dir() {
        Ok(given.join(RESTART_LOG))
    } else if given.exists() || name.contains(['/', '.']) {
        Ok(given.into())
    } else {
        Ok(log_of(&home.find(name)?))
    }
}

/// A script is known by its name alone, so that moving it does not lose its runs.
fn is_same_script(first: &Path, second: &Path) -> bool {
    first.file_name() == second.file_name()
}
