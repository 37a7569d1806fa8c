//! What is said on the socket. Each message is a line of JSON.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use regatta_probe::MpiCall;
use serde::{Deserialize, Serialize};

use crate::outcome::{Outcome, Request};
use crate::snapshot::Snapshot;

/// Changes when an older reader would misread a message. Runs and the daemon may be of different
/// releases.
pub(super) const VERSION: u32 = 1;
/// How long either side waits for the other.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
/// How often MPI calls are passed on.
pub(crate) const CALL_INTERVAL: Duration = Duration::from_millis(50);

/// Where the socket is: `$REGATTA_WATCH_SOCKET`, or else `/run/regatta/watch.sock`.
pub(crate) fn path() -> PathBuf {
    let named = std::env::var_os("REGATTA_WATCH_SOCKET").filter(|path| !path.is_empty());
    named.map_or("/run/regatta/watch.sock".into(), PathBuf::from)
}

/// The client's only message.
#[derive(Serialize, Deserialize)]
pub(super) struct Question {
    pub(super) protocol: u32,
    /// The account to open. None asks for the jobs.
    pub(super) account: Option<Request>,
}

/// The daemon's messages.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Answer {
    /// Why the question is not answered.
    Refused(String),
    Jobs(Snapshot),
    /// The account's enrolment file comes with this. The account is open until the client stops writing.
    Opened,
    /// The account's latest MPI calls.
    Calls(Vec<MpiCall>),
    Closed(Box<Outcome>),
}

pub(super) fn line(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}
