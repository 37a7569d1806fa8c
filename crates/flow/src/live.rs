//! A flow that is running, as other processes see it: through files in its run's folder.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use regatta_host::whole_file;
use regatta_record::Header;
use regatta_stacks::TaskStacks;
use rustix::process::{Pid, Signal, getpid, kill_process};
use serde::{Deserialize, Serialize};

/// The engine keeps a [`Status`] here.
const STATUS_FILE: &str = "status.json";
/// Holds the number of a signal that another host wants the flow to get.
const SIGNAL_FILE: &str = "signal";
/// Exists from when the tasks' stacks are asked for until they are in [`STACKS_FILE`].
const STACKS_WANTED_FILE: &str = "stacks-wanted";
const STACKS_FILE: &str = "stacks.json";
/// Longer than the engine waits for its sites.
const STACKS_PATIENCE: Duration = Duration::from_secs(20);

/// What a flow is doing. It is at most a second old.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    /// The tasks of each app that has been called.
    pub apps: BTreeMap<String, Counts>,
    /// How many tasks of each app run on each host.
    pub running: Vec<Running>,
    /// Why the tasks that do not run are waiting.
    pub waiting: Vec<Waiting>,
}

/// How many of an app's tasks are in each state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    /// No site has them yet.
    pub waiting: u64,
    /// A site has them, and has not started them.
    pub queued: u64,
    /// They have started, and their outputs are not in place yet.
    pub running: u64,
    /// They have succeeded, in this run or an earlier one.
    pub done: u64,
    /// They have failed for good.
    pub failed: u64,
}

/// Tasks of one app that run on one host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Running {
    /// The app's name.
    pub app: String,
    /// The site's name.
    pub site: String,
    /// The host's name.
    pub host: String,
    /// How many there are.
    pub count: u64,
}

/// Tasks of one app that wait for one reason.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Waiting {
    /// The app's name.
    pub app: String,
    /// What they wait for, in words that follow "waiting for".
    pub reason: String,
    /// How many there are.
    pub count: u64,
}

impl Status {
    /// The status in a run's `folder`. It is empty for a flow that has only just begun.
    pub fn read(folder: &Path) -> Self {
        let bytes = fs::read(folder.join(STATUS_FILE)).unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    }

    pub(crate) fn write(&self, folder: &Path) -> io::Result<()> {
        whole_file::write(&folder.join(STATUS_FILE), &serde_json::to_vec(self)?)
    }

    /// Removes the status of a flow that has ended, and its exchange with `regatta stacks`.
    pub(crate) fn remove(folder: &Path) {
        for name in [STATUS_FILE, STACKS_FILE, STACKS_WANTED_FILE] {
            let _ = fs::remove_file(folder.join(name));
        }
    }
}

/// Sends a signal to the live flow of this `header`. One on another host gets it within a second,
/// through its `folder`.
pub fn send_signal(header: &Header, folder: &Path, number: i32) -> io::Result<()> {
    if !header.is_from_this_host() {
        return whole_file::write(&folder.join(SIGNAL_FILE), number.to_string().as_bytes());
    }
    let pid = i32::try_from(header.pid).ok().and_then(Pid::from_raw);
    let (pid, signal) =
        pid.zip(Signal::from_named_raw(number)).ok_or(io::ErrorKind::InvalidInput)?;
    Ok(kill_process(pid, signal)?)
}

/// Gives this process the signal that has been left in its run's `folder`, if there is one.
pub(crate) fn receive_signal(folder: &Path) {
    let path = folder.join(SIGNAL_FILE);
    let Ok(text) = fs::read_to_string(&path) else { return };
    if fs::remove_file(path).is_ok()
        && let Some(signal) = text.parse().ok().and_then(Signal::from_named_raw)
    {
        let _ = kill_process(getpid(), signal);
    }
}

/// Asks the live flow of a run's `folder` for its tasks' call stacks. Gives nothing if it ends
/// meanwhile.
pub fn ask_for_stacks(folder: &Path) -> io::Result<Option<TaskStacks>> {
    let request = folder.join(STACKS_WANTED_FILE);
    let deadline = Instant::now() + STACKS_PATIENCE;
    fs::File::create(&request)?;
    // Opening a file asks an NFS server about it, where a stat may be answered from a cache.
    while fs::File::open(&request).is_ok() {
        if Instant::now() >= deadline {
            fs::remove_file(&request)?;
            return Err(io::ErrorKind::TimedOut.into());
        }
        thread::sleep(Duration::from_millis(50));
    }
    match fs::read(folder.join(STACKS_FILE)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        answer => Ok(Some(serde_json::from_slice(&answer?)?)),
    }
}

/// Whether someone waits in [`ask_for_stacks`].
pub(crate) fn wants_stacks(folder: &Path) -> bool {
    folder.join(STACKS_WANTED_FILE).exists()
}

/// Answers [`ask_for_stacks`].
pub(crate) fn give_stacks(folder: &Path, stacks: &TaskStacks) {
    let answer = serde_json::to_vec(stacks).unwrap_or_default();
    let written = whole_file::write(&folder.join(STACKS_FILE), &answer);
    if let Err(error) = written.and_then(|()| fs::remove_file(folder.join(STACKS_WANTED_FILE))) {
        tracing::warn!("cannot hand over the tasks' stacks: {error}");
    }
}
