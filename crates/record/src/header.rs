use std::time::{SystemTime, UNIX_EPOCH};
use std::{env, fmt, fs};

use serde::{Deserialize, Serialize};

use crate::Section;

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
    Run,
    Flow,
}

/// How far a run has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Going on, or started on another host and not known to have ended.
    Live,
    /// Its process is gone and left no exit status.
    Killed,
    Exited(i32),
}

/// What every record says of its run. It holds no environment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Header {
    pub run: RunId,
    pub kind: Kind,
    /// The program or script, and its arguments.
    pub command: Vec<String>,
    pub cwd: String,
    pub host: String,
    pub pid: u32,
    /// When that process started, in clock ticks since boot, since pids are reused.
    pub pid_started: Option<u64>,
    /// The batch job inside which the run started.
    pub batch_job: Option<String>,
    /// Seconds since the Unix epoch.
    pub started: f64,
    pub wall_s: Option<f64>,
    pub exit_code: Option<i32>,
    /// The regatta that wrote the record.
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
            host: host_name(),
            pid,
            pid_started: start_of(pid),
            batch_job: batch_job(),
            started: now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64(),
            wall_s: None,
            exit_code: None,
            version: env!("CARGO_PKG_VERSION").to_owned(),
        }
    }

    pub fn state(&self) -> State {
        match self.exit_code {
            Some(code) => State::Exited(code),
            None if self.host != host_name() || start_of(self.pid) == self.pid_started => {
                State::Live
            }
            None => State::Killed,
        }
    }
}

fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// When a living process started. A zombie is not living.
fn start_of(pid: u32) -> Option<u64> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    fields.next().filter(|&state| state != "Z")?;
    fields.nth(18)?.parse().ok()
}

/// The batch job that this process is in, under Slurm, PBS or Grid Engine.
pub(crate) fn batch_job() -> Option<String> {
    let grid_engine = || env::var_os("SGE_ROOT").and(env::var("JOB_ID").ok());
    env::var("SLURM_JOB_ID").or_else(|_| env::var("PBS_JOBID")).ok().or_else(grid_engine)
}
