//! What earlier flows in this folder made, which tells their outputs from the user's own files.

use regatta_record::flow::RESTART_LOG;
use regatta_record::{Home, RunId};

use super::earlier::is_flow_here;
use super::format::{self, LogEntries};

/// How many of the newest runs a [`Search::Latest`] looks through for one in this folder.
const RECENT_RUNS: usize = 100;

/// How hard to look.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Search {
    /// In the latest flow's log only, where a miss does no harm.
    Latest,
    /// In every log.
    All,
}

/// The restart logs of this folder's earlier flows. Each is read when it is first needed.
pub(crate) struct EarlierOutputs {
    home: Home,
    /// The run in progress, whose log is not among them.
    own_run: Option<String>,
    /// The runs that have not been looked at, oldest first, once the home has been listed.
    unseen: Option<Vec<RunId>>,
    /// How many runs have been looked at.
    seen: usize,
    /// The logs that have been read, newest first.
    logs: Vec<LogEntries>,
}

impl EarlierOutputs {
    pub(crate) fn new(home: Home, own_run: Option<String>) -> Self {
        Self { home, own_run, unseen: None, seen: 0, logs: Vec::new() }
    }

    /// Whether `accepts` holds for any log. They are offered newest first.
    pub(crate) fn any(
        &mut self,
        search: Search,
        mut accepts: impl FnMut(&LogEntries) -> bool,
    ) -> bool {
        if self.logs.iter().any(&mut accepts) {
            return true;
        }
        while search == Search::All || (self.logs.is_empty() && self.seen < RECENT_RUNS) {
            let unseen = self.unseen.get_or_insert_with(|| self.home.runs().unwrap_or_default());
            let Some(run) = unseen.pop() else { break };
            self.seen += 1;
            if let Some(entries) = self.read(&run) {
                let is_accepted = accepts(&entries);
                self.logs.push(entries);
                if is_accepted {
                    return true;
                }
            }
        }
        false
    }

    fn read(&self, run: &RunId) -> Option<LogEntries> {
        if self.own_run.as_deref() == Some(run.as_str()) {
            return None;
        }
        self.home.header(run).ok().filter(is_flow_here)?;
        let mut entries = format::read(&self.home.dir(run).join(RESTART_LOG)).ok()?.entries;
        entries.tasks = Default::default();
        entries.files.retain(|_, file| file.maker.is_some());
        Some(entries)
    }
}
