//! Where `top` gets its snapshots, and its three forms: JSON, one table, and a live screen.

use std::path::PathBuf;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{io, thread};

use regatta_node::signals;
use serde_json::Value;

use super::rows::Grouping;
use super::terminal::{Input, Terminal};
use super::view::View;
use crate::monitor::{Monitor, Settings};
use crate::mount_filter::MountFilter;
use crate::snapshot::Snapshot;
use crate::socket;

/// The time between snapshots.
const INTERVAL: Duration = Duration::from_secs(1);
/// The width of a table that is not for a terminal.
const TABLE_WIDTH: usize = 110;

/// Why `top` cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum TopError {
    /// The cgroups that were named cannot be watched.
    #[error(transparent)]
    Probe(regatta_probe::Error),
    /// No daemon runs, and this process cannot watch in its place.
    #[error("no `regatta watch` serves {}, and {cause}", socket.display())]
    NoDaemon {
        /// Where a daemon would listen.
        socket: PathBuf,
        /// Why this process has no probe.
        cause: regatta_probe::Error,
    },
    /// The daemon did not answer.
    #[error("`regatta watch` at {}: {cause}", socket.display())]
    Daemon {
        /// Where it listens.
        socket: PathBuf,
        /// What went wrong.
        cause: io::Error,
    },
    /// The terminal cannot be read or written.
    #[error(transparent)]
    Terminal(#[from] io::Error),
}

/// A source of snapshots.
pub struct Top {
    /// None if the daemon is asked.
    own_monitor: Option<Monitor>,
}

impl Top {
    /// Watches these cgroups itself. With none it asks the daemon, or failing that watches the node.
    pub fn open(cgroups: Vec<PathBuf>) -> Result<Self, TopError> {
        let is_direct = !cgroups.is_empty();
        if !is_direct && !socket::snapshot().is_err_and(|error| socket::is_absent(&error)) {
            return Ok(Self { own_monitor: None });
        }
        let settings = Settings {
            cgroups,
            mounts: MountFilter::default(),
            hooks: None,
            latency: true,
            profile: false,
            keep: 5 * INTERVAL,
        };
        match Monitor::of_node(&settings, None) {
            Ok(monitor) => Ok(Self { own_monitor: Some(monitor) }),
            Err(cause) if is_direct => Err(TopError::Probe(cause)),
            Err(cause) => Err(TopError::NoDaemon { socket: socket::path(), cause }),
        }
    }

    fn snapshot(&self) -> Result<Snapshot, TopError> {
        match &self.own_monitor {
            Some(monitor) => Ok(monitor.snapshot(0)),
            None => socket::snapshot()
                .map_err(|cause| TopError::Daemon { socket: socket::path(), cause }),
        }
    }

    /// Every job's totals. A monitor of its own first counts for a second.
    pub fn json(&self) -> Result<Value, TopError> {
        if self.own_monitor.is_some() {
            thread::sleep(INTERVAL);
        }
        Ok(self.snapshot()?.to_json())
    }

    /// The rates of the next second, as lines of text.
    pub fn table(&self, grouping: Grouping) -> Result<Vec<String>, TopError> {
        let mut view = View::new(grouping);
        view.update(self.snapshot()?, 0.0);
        let start = Instant::now();
        thread::sleep(INTERVAL);
        view.update(self.snapshot()?, start.elapsed().as_secs_f64());
        Ok(view.lines(TABLE_WIDTH, usize::MAX).0)
    }

    /// Takes over the terminal until the user quits or a signal ends it.
    pub fn interact(&self, grouping: Grouping) -> Result<(), TopError> {
        let mut view = View::new(grouping);
        view.update(self.snapshot()?, 0.0);
        let (stopper, stop) = mpsc::channel();
        signals::on_interrupt(move |signal| _ = stopper.send(signal))?;
        let terminal = Terminal::enter()?;
        let mut updated = Instant::now();
        while stop.try_recv().is_err() {
            terminal.draw(&view)?;
            match terminal.input(INTERVAL.saturating_sub(updated.elapsed()))? {
                Input::Key(key) => view.press(key),
                Input::Quit => break,
                Input::Other => {}
            }
            if updated.elapsed() >= INTERVAL {
                view.update(self.snapshot()?, updated.elapsed().as_secs_f64());
                updated = Instant::now();
            }
        }
        Ok(())
    }
}
