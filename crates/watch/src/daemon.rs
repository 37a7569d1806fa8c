//! `regatta watch`: a monitor, with its HTTP server, its socket and its store of reports.

use std::io;
use std::path::{Path, PathBuf};

use regatta_node::{limits, signals};
use tokio::runtime::Runtime;
use tokio::sync::oneshot;

use crate::http::{HttpError, HttpOptions, HttpServer};
use crate::job_reports::{JobReportError, JobReports, PartWriter};
use crate::monitor::{Monitor, Settings};
use crate::socket::{self, SocketServer};

/// All that `regatta watch` can be told.
#[derive(Clone, Debug)]
pub struct DaemonOptions {
    /// What to watch.
    pub settings: Settings,
    /// How to serve it.
    pub http: HttpOptions,
    /// Where to store batch jobs' reports, in place of the site's usual folder.
    pub reports: Option<PathBuf>,
    /// The bytes that this node's reports may take there.
    pub reports_limit: u64,
}

/// Why the daemon cannot start.
#[derive(Debug, thiserror::Error)]
pub enum DaemonError {
    /// The port, certificate or password is wrong.
    #[error(transparent)]
    Http(#[from] HttpError),
    /// The probe does not load, or a cgroup is wrong.
    #[error("cannot watch: {0}")]
    Probe(regatta_probe::Error),
    /// The folder of reports cannot be made or written.
    #[error("cannot store reports: {0}")]
    Reports(JobReportError),
    /// The system gave no event loop or signal handler.
    #[error("cannot start: {0}")]
    Runtime(io::Error),
}

/// A daemon that is counting, and ready to serve.
pub struct Daemon {
    monitor: Monitor,
    http: HttpServer,
    /// Its file goes when this does.
    _socket: Option<SocketServer>,
    /// What an administrator should know of how it started, a line each.
    notes: Vec<String>,
    /// Gets the signal that tells it to stop.
    stop: oneshot::Receiver<i32>,
    runtime: Runtime,
}

impl Daemon {
    /// Binds the port and loads the probe. What is not needed for counting fails with only a note.
    pub fn start(options: &DaemonOptions) -> Result<Self, DaemonError> {
        // Each hook, each processor's sampler and each traced process holds descriptors.
        limits::raise_descriptor_limit();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(DaemonError::Runtime)?;
        let (stopper, stop) = oneshot::channel();
        signals::on_interrupt(move |signal| _ = stopper.send(signal))
            .map_err(DaemonError::Runtime)?;
        let inside_runtime = runtime.enter();
        let http = HttpServer::bind(&options.http)?;
        drop(inside_runtime);

        let mut notes = Vec::new();
        let reports = start_reports(options, &mut notes)?;
        let monitor = Monitor::of_node(&options.settings, reports).map_err(DaemonError::Probe)?;
        notes.push(format!(
            "using the {} hooks, which cannot see: {}",
            monitor.hooks().name(),
            monitor.blind_spots().join("; ")
        ));
        if options.settings.profile
            && let Err(error) = monitor.sample_jobs()
        {
            notes.push(format!("warning: no profiles: {error}"));
        }
        let path = socket::path();
        let socket = SocketServer::start(&path, monitor.clone());
        if let Err(error) = &socket {
            let path = path.display();
            notes.push(format!(
                "warning: {path}: {error}; users' reports and `top` cannot use this daemon"
            ));
        }
        notes.push(format!("serving {}/metrics", http.url()));
        Ok(Self { monitor, http, _socket: socket.ok(), notes, stop, runtime })
    }

    /// What an administrator should know of how it started, a line each.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Serves until SIGTERM, SIGINT or SIGHUP, and then stores the batch jobs that are still running.
    pub fn serve(self) {
        self.runtime.block_on(async {
            tokio::select! {
                _ = self.http.serve(self.monitor.clone()) => {}
                _ = self.stop => {}
            }
        });
        self.monitor.store_all_reports();
        self.runtime.shutdown_background();
    }
}

/// A folder that the command line names must work. The site's usual one may be for readers only,
/// as on a login node.
fn start_reports(
    options: &DaemonOptions,
    notes: &mut Vec<String>,
) -> Result<Option<PartWriter>, DaemonError> {
    let Some(folder) = options.reports.clone().or_else(JobReports::site_folder) else {
        return Ok(None);
    };
    match PartWriter::start(&folder, options.reports_limit) {
        Ok(writer) => {
            notes.push(format!("storing batch jobs' reports in {}", folder.display()));
            Ok(Some(writer))
        }
        Err(error) if options.reports.is_some() => Err(DaemonError::Reports(error)),
        Err(error) => {
            notes.push(format!("warning: {}", DaemonError::Reports(error)));
            Ok(None)
        }
    }
}

impl JobReports {
    /// Finds the folder: the one that is `named`, or the site's, or that of this node's daemon.
    pub fn find(named: Option<&Path>) -> Result<Self, JobReportError> {
        let of_daemon = || socket::snapshot().ok()?.reports;
        Self::at(named.map(PathBuf::from).or_else(Self::site_folder).or_else(of_daemon))
    }
}
