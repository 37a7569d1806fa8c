//! What a real run keeps while it goes on: its record, its restart log and its private directory.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use regatta_record::flow::{self as record, Flow, RESTART_LOG, Recorder};
use regatta_record::{Header, Home, Writer};
use regatta_swift::Digest;

use crate::config::{Config, Provider, SiteConfig};
use crate::files::{self, PRIVATE};
use crate::restart::{EarlierRun, LogEntries, LoggedRun, RestartLog, ResumeError, is_running};

/// The exit status in the record of a run that could not start. That record is removed at once.
const DISCARDED_STATUS: i32 = 1;

/// Why a run cannot start.
#[derive(Debug, thiserror::Error)]
pub(crate) enum StartError {
    #[error(transparent)]
    Resume(#[from] ResumeError),
    #[error("cannot make a work directory, here or in TMPDIR: {0}")]
    NoDirectory(io::Error),
    /// A resumed run must keep the names of its unmapped files, and the live run with this header
    /// uses the same ones.
    #[error(
        "run {} of the same script is still running in this directory, as process {} on {}, and \
         uses the same unmapped files",
        .0.run, .0.pid, .0.host
    )]
    NamesInUse(Box<Header>),
}

/// What a real run keeps, and a dry run does not.
pub(crate) struct RunFiles {
    /// The run's id.
    pub(crate) run: String,
    /// When it began, in seconds since the Unix epoch.
    pub(crate) started: f64,
    /// The run's private directory, `.regatta-RUN`, which is removed at the end. It is in the
    /// current directory, so that outputs can be renamed into place, or else in `TMPDIR`.
    pub(crate) directory: PathBuf,
    /// The run's folder in the home, where its record stays. Absent if that cannot be written.
    pub(crate) folder: Option<PathBuf>,
    /// The restart log. Absent if it can be written neither in `folder` nor in the current
    /// directory.
    pub(crate) log: Option<RestartLog>,
    pub(crate) recorder: Recorder,
    /// The run's summary for the record: its sites, its counts of tasks and its errors.
    pub(crate) flow: Flow,
    /// A file in `directory` that is named after the run's seed. The names of unmapped files derive
    /// from the seed, so it tells other runs that those names are taken.
    reservation: Option<File>,
}

impl RunFiles {
    /// Starts the record and the restart log, and makes the run's private directory. If a live run
    /// in this directory has the same seed, the two would give their unmapped files the same names.
    /// A new run then gets another seed in `logged_run`, and a resumed one is refused.
    pub(crate) fn open(
        home: &Home,
        config: &Config,
        logged_run: &mut LoggedRun,
        earlier: Option<&EarlierRun>,
    ) -> Result<Self, StartError> {
        let writer = Writer::start(home, logged_run.header.clone());
        let log_writer = writer.clone();
        regatta_node::log::send_to(move |entry| log_writer.log(entry));
        let folder = writer.folder().ok().map(Path::to_owned);
        let prepared = match earlier {
            Some(earlier) => prepare_resume(logged_run, earlier, folder.as_deref()),
            None => prepare_new(logged_run, folder.as_deref()),
        };
        let Prepared { directory, reservation, log } = prepared.inspect_err(|_| {
            let _ = writer.clone().finish(DISCARDED_STATUS).and_then(|()| home.remove(writer.id()));
        })?;
        let site = |site: &SiteConfig| record::Site {
            name: site.name.clone(),
            submits_each_task: site.provider != Provider::Local
                && site.pilots.is_none()
                && config.clustering.is_none(),
        };
        let flow = Flow {
            resumed: earlier.map(|earlier| earlier.logged_run.header.run.clone()),
            sites: config.sites.iter().map(site).collect(),
            ..Flow::default()
        };
        Ok(Self {
            run: logged_run.header.run.to_string(),
            started: logged_run.header.started,
            directory,
            folder,
            log,
            recorder: Recorder::start(writer, &flow),
            flow,
            reservation,
        })
    }

    pub(crate) fn is_log_in_home(&self) -> bool {
        self.log.as_ref().is_some_and(|log| log.path.parent() == self.folder.as_deref())
    }

    /// What to give `-resume` to go on from this run.
    pub(crate) fn resume_name(&self) -> Option<String> {
        let log = self.log.as_ref()?;
        Some(if self.is_log_in_home() { self.run.clone() } else { log.path.display().to_string() })
    }

    /// Shows other hosts that the run is alive, by touching its log and its reservation. Errors are
    /// ignored: at worst, those hosts take the run for dead.
    pub(crate) fn beat(&mut self) {
        if let Some(log) = &mut self.log {
            let _ = log.beat();
        }
        if let Some(reservation) = &self.reservation {
            let _ = reservation.set_modified(SystemTime::now());
        }
    }
}

/// The files that are made before a run starts. Each becomes the field of [`RunFiles`] that has its
/// name.
struct Prepared {
    directory: PathBuf,
    reservation: Option<File>,
    log: Option<RestartLog>,
}

fn prepare_new(logged_run: &mut LoggedRun, folder: Option<&Path>) -> Result<Prepared, StartError> {
    let directory = make_private_directory(&logged_run.header)?;
    let mut reservation = reserve_names(&directory, logged_run);
    if rival(logged_run).is_some() {
        let _ = fs::remove_file(reservation_in(&directory, logged_run));
        logged_run.seed = Digest::default().text(logged_run.header.run.as_str()).to_string();
        reservation = reserve_names(&directory, logged_run);
    }
    Ok(Prepared {
        directory,
        reservation,
        log: create_log(logged_run, &LogEntries::default(), folder),
    })
}

/// Makes the files of a run that resumes `earlier`, and removes the private directory that
/// `earlier` left. The log is made first, so that if this run is killed, a later resume can find it
/// and remove its private directory too.
fn prepare_resume(
    logged_run: &LoggedRun,
    earlier: &EarlierRun,
    folder: Option<&Path>,
) -> Result<Prepared, StartError> {
    let log = create_log(logged_run, &earlier.entries, folder);
    if earlier.was_started_here()
        && let Some(log) = &log
    {
        earlier.hand_over(log)?;
    }
    let left_behind = private_name(&earlier.logged_run.header);
    let _ = files::remove(&Path::new(&logged_run.header.cwd).join(left_behind));
    let directory = make_private_directory(&logged_run.header)?;
    let reservation = reserve_names(&directory, logged_run);
    if let Some(rival) = rival(logged_run) {
        let _ = fs::remove_dir_all(&directory);
        return Err(StartError::NamesInUse(Box::new(rival)));
    }
    Ok(Prepared { directory, reservation, log })
}

/// Starts the log in the run's `folder`, or else in the current directory.
fn create_log(
    logged_run: &LoggedRun,
    entries: &LogEntries,
    folder: Option<&Path>,
) -> Option<RestartLog> {
    let in_home = folder.map(|folder| folder.join(RESTART_LOG));
    let here = Path::new(&logged_run.header.cwd).join(format!("{}.rlog", logged_run.header.run));
    let mut places = in_home.into_iter().chain([here]);
    places.find_map(|path| RestartLog::create(path, logged_run, entries).ok())
}

fn private_name(header: &Header) -> String {
    format!("{PRIVATE}{}", header.run)
}

fn make_private_directory(header: &Header) -> Result<PathBuf, StartError> {
    let make = |base: &Path| {
        let path = base.join(private_name(header));
        fs::create_dir(&path).map(|()| path)
    };
    let made = make(Path::new(&header.cwd)).or_else(|_| make(&std::env::temp_dir()));
    made.map_err(StartError::NoDirectory)
}

fn reservation_in(directory: &Path, logged_run: &LoggedRun) -> PathBuf {
    directory.join(format!("names-{}", logged_run.seed))
}

/// Says that this run uses the unmapped names of its seed. Each run says so before it looks for a
/// [`rival`], so of two that start together at least one sees the other.
fn reserve_names(directory: &Path, logged_run: &LoggedRun) -> Option<File> {
    let mut file = File::create(reservation_in(directory, logged_run)).ok()?;
    file.write_all(&serde_json::to_vec(&logged_run.header).ok()?).ok()?;
    Some(file)
}

/// Another live run in this directory that has the same seed.
fn rival(logged_run: &LoggedRun) -> Option<Header> {
    let entries = fs::read_dir(&logged_run.header.cwd).ok()?.flatten();
    let mut private = entries.filter(|it| it.file_name().to_string_lossy().starts_with(PRIVATE));
    private.find_map(|entry| {
        let path = reservation_in(&entry.path(), logged_run);
        let header: Header = serde_json::from_slice(&fs::read(&path).ok()?).ok()?;
        let is_other = header.run != logged_run.header.run && header.cwd == logged_run.header.cwd;
        if is_other && is_running(&header, &path) { Some(header) } else { None }
    })
}
