//! What every record says of its run, and whether that run goes on.

use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{env, fmt};

use regatta_host::Process;
use serde::{Deserialize, Serialize};

use crate::section::Section;

/// How often a live run says in its header that it is alive.
pub(crate) const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(10);
/// A run on another host that has not said so for this long counts as killed. That allows for a few
/// missed heartbeats, and for clocks that differ a little.
const MAX_SILENCE: Duration = Duration::from_secs(45);
/// The same for a run whose release of regatta wrote no heartbeats, counted from its start.
const MAX_AGE_WITHOUT_HEARTBEATS: Duration = Duration::from_secs(30 * 24 * 3600);

/// Names one run. Ids sort by starting time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RunId(String);

impl RunId {
    /// The UTC time, the microsecond, and 20 random bits against a clash with another host.
    fn at(now: SystemTime) -> Self {
        const DIGITS: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
        let time = jiff::Timestamp::try_from(now).unwrap_or_default();
        let bits = u64::from(time.subsec_microsecond().unsigned_abs()) << 20
            | fastrand::u64(..1 << 20) ^ u64::from(std::process::id() & 0xf_ffff);
        let tail: String =
            (0..8).rev().map(|i| char::from(DIGITS[(bits >> (5 * i)) as usize & 31])).collect();
        Self(format!("{}-{tail}", time.strftime("%Y%m%d-%H%M%S")))
    }

    /// Reads an id from a folder's name.
    pub fn parse(text: &str) -> Option<Self> {
        let fits = |(i, byte): (usize, u8)| match i {
            8 | 15 => byte == b'-',
            ..15 => byte.is_ascii_digit(),
            _ => byte.is_ascii_alphanumeric(),
        };
        (text.len() == 24 && text.bytes().enumerate().all(fits)).then(|| Self(text.to_owned()))
    }

    /// The id as it names the run's folder.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// The command that made a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// `regatta run`.
    Run,
    /// `regatta flow`.
    Flow,
}

/// How far a run has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// It goes on.
    Live,
    /// Its process is gone and left no exit status. Of a run on another host that is known only
    /// from its silence, so a suspended one counts as killed until it goes on.
    Killed,
    /// It ended with this status.
    Exited(i32),
}

/// What every record says of its run. It holds no environment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Header {
    /// The run's id.
    pub run: RunId,
    /// The command that made it.
    pub kind: Kind,
    /// The program or script, and its arguments.
    pub command: Vec<String>,
    /// The directory in which it was started.
    pub cwd: String,
    /// The host on which it was started.
    pub host: String,
    /// The process that it runs in on that host.
    pub pid: u32,
    /// When that process started, in clock ticks since boot, since pids are reused.
    pub pid_started: Option<u64>,
    /// The batch job inside which the run started.
    pub batch_job: Option<String>,
    /// When it started, in seconds since the Unix epoch.
    pub started: f64,
    /// When it last said that it was alive, in the same way.
    #[serde(default)]
    pub alive_at: Option<f64>,
    /// How many seconds it took, once it has ended.
    pub wall_s: Option<f64>,
    /// Its exit status, once it has ended.
    pub exit_code: Option<i32>,
    /// The release of regatta that wrote the record.
    pub version: String,
}

impl Section for Header {
    const NAME: &'static str = "header";
}

impl Header {
    /// Describes a run that starts now, in this process.
    pub fn now(kind: Kind, command: Vec<String>) -> Self {
        let now = SystemTime::now();
        let pid = std::process::id();
        Self {
            run: RunId::at(now),
            kind,
            command,
            cwd: env::current_dir().unwrap_or_default().to_string_lossy().into_owned(),
            host: regatta_host::name(),
            pid,
            pid_started: start_of(pid),
            batch_job: batch_job(),
            started: epoch_seconds(now),
            alive_at: Some(epoch_seconds(now)),
            wall_s: None,
            exit_code: None,
            version: env!("CARGO_PKG_VERSION").to_owned(),
        }
    }

    /// How far the run has come.
    pub fn state(&self) -> State {
        if let Some(code) = self.exit_code {
            return State::Exited(code);
        }
        let is_alive = if self.is_from_this_host() {
            start_of(self.pid) == self.pid_started
        } else if self.alive_at.is_some() {
            self.silence() <= MAX_SILENCE
        } else {
            self.silence() <= MAX_AGE_WITHOUT_HEARTBEATS
        };
        if is_alive { State::Live } else { State::Killed }
    }

    /// Whether the run was started on this host, where its process can be looked for.
    pub fn is_from_this_host(&self) -> bool {
        self.host == regatta_host::name()
    }

    /// How long ago the run last said that it was alive.
    pub fn silence(&self) -> Duration {
        let seconds = epoch_seconds(SystemTime::now()) - self.alive_at.unwrap_or(self.started);
        Duration::try_from_secs_f64(seconds).unwrap_or_default()
    }

    /// Notes that the run is alive now.
    pub(crate) fn beat(&mut self) {
        self.alive_at = Some(epoch_seconds(SystemTime::now()));
    }
}

fn epoch_seconds(time: SystemTime) -> f64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

/// When a living process started. A zombie is not living.
fn start_of(pid: u32) -> Option<u64> {
    Process::read(pid).filter(|process| !process.is_zombie).map(|process| process.started)
}

/// The batch job that this process is in, under Slurm, PBS, LSF or Grid Engine.
pub(crate) fn batch_job() -> Option<String> {
    let grid_engine = || env::var_os("SGE_ROOT").and(env::var("JOB_ID").ok());
    let variables = ["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"];
    variables.into_iter().find_map(|name| env::var(name).ok()).or_else(grid_engine)
}
