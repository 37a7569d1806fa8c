//! Chooses the records that may be deleted.

use std::time::Duration;

use regatta_record::{Home, RunId, State, flow};

use crate::error::Error;

/// A folder with no record yet is a run that is just starting, unless it is older than this.
const LONGEST_START: Duration = Duration::from_secs(3600);
/// A run of another host that has fallen silent may only be suspended, or cut off from the home.
const LONGEST_SILENCE: Duration = Duration::from_secs(7 * 24 * 3600);

/// Those of `runs` that are over, cannot be resumed, made no file that still exists, and are not
/// among the newest `keep`.
pub fn prunable_runs(home: &Home, runs: &[RunId], keep: usize) -> Result<Vec<RunId>, Error> {
    let needed = flow::runs_to_keep(home)?;
    let old = &runs[..runs.len().saturating_sub(keep)];
    Ok(old.iter().filter(|run| !needed.contains(run) && is_over(home, run)).cloned().collect())
}

fn is_over(home: &Home, run: &RunId) -> bool {
    let Ok(header) = home.header(run) else {
        let changed = home.dir(run).metadata().and_then(|folder| folder.modified());
        return changed.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > LONGEST_START));
    };
    match header.state() {
        State::Live => false,
        State::Killed => header.is_from_this_host() || header.silence() > LONGEST_SILENCE,
        State::Exited(_) => true,
    }
}
