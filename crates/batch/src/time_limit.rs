//! The end of the Slurm job that this process is in.

use std::process::Command;
use std::thread;
use std::time::Duration;

use regatta_node::command;

use crate::slurm::QUERY_TIME_LIMIT;

/// Slurm is not asked before this, so that short runs put no load on it.
const FIRST_QUESTION: Duration = Duration::from_secs(10);
/// How long before the limit the action is taken.
const NOTICE: Duration = Duration::from_secs(15);

/// Calls `action` on a thread of its own shortly before the time limit, if there is one.
pub fn shortly_before(action: impl FnOnce() + Send + 'static) {
    let Ok(job) = std::env::var("SLURM_JOB_ID") else { return };
    let _ = thread::Builder::new().name("time-limit".into()).spawn(move || {
        thread::sleep(FIRST_QUESTION);
        // It asks again at the end, since an administrator may have given the job more time.
        while let Some(left) = time_left(&job) {
            if left <= NOTICE + Duration::from_secs(1) {
                return action();
            }
            thread::sleep(left - NOTICE);
        }
    });
}

/// None if the job has no limit, or Slurm does not answer.
fn time_left(job: &str) -> Option<Duration> {
    let mut squeue = Command::new("squeue");
    squeue.args(["--noheader", "--format=%L", "--jobs", job]);
    let answer = command::run(&squeue, QUERY_TIME_LIMIT);
    let text =
        answer.inspect_err(|error| tracing::info!("no time limit is known: {error}")).ok()?.text();
    regatta_text::parse_duration(text.lines().next()?.trim()).ok()
}
