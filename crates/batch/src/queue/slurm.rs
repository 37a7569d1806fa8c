//! Slurm.

use std::process::Command;
use std::time::Duration;

use super::{Dialect, Ending, Error, Job, Listed, Offer, State, clock, is_number};
use crate::allocation::without_job_variables;

/// Reasons for pending that waiting does not cure.
const HOPELESS: [&str; 8] = [
    "JobHeld",
    "PartitionTimeLimit",
    "PartitionConfig",
    "BadConstraints",
    "InvalidAccount",
    "InvalidQOS",
    "MaxWallDurationPerJobLimit",
    "held",
];

pub(super) struct Slurm;

impl Dialect for Slurm {
    fn submission(&self, job: &Job, script: &str) -> Result<Command, Error> {
        let mut command = without_job_variables("sbatch");
        let own = [
            ("nodes", Some(job.nodes.to_string())),
            ("ntasks-per-node", Some(job.cores_per_node.to_string())),
            ("time", job.walltime.map(clock)),
            ("partition", job.queue.clone()),
            ("account", job.project.clone()),
        ];
        command
            .args(own.into_iter().filter_map(|(key, value)| Some(format!("--{key}={}", value?))));
        command.args(job.options.iter().filter_map(|(key, value)| match value.as_str() {
            "false" => None,
            "true" | "" => Some(format!("--{key}")),
            _ => Some(format!("--{key}={value}")),
        }));
        // The last word wins, and these are how the job is found again.
        command.args([format!("--job-name={}", job.name), format!("--output={}", job.log())]);
        command.args(["--parsable", "--no-requeue", script]);
        Ok(command)
    }

    fn id_in<'a>(&self, output: &'a str) -> Option<&'a str> {
        output.lines().rev().filter_map(|line| line.split(';').next()).find(|id| is_number(id))
    }

    fn listing(&self) -> Command {
        let mut command = Command::new("squeue");
        command.arg(format!("--user={}", rustix::process::getuid().as_raw()));
        command.args(["--noheader", "--all", "--states=all", "--format=%i|%T|%r|%j"]);
        command.env_remove("SQUEUE_PARTITION").env_remove("SQUEUE_ACCOUNT");
        command
    }

    fn read_listing(&self, output: &str) -> Result<Vec<Listed>, Error> {
        let row = |line: &str| {
            let [id, state, reason, name] = line.splitn(4, '|').collect::<Vec<_>>()[..] else {
                return None;
            };
            Some(Listed { id: id.into(), name: name.into(), state: state_of(state, reason) })
        };
        Ok(output.lines().filter_map(row).collect())
    }

    /// Ended jobs stay listed for `MinJobAge`, five minutes by default.
    fn history(&self, _: &[String]) -> Option<Command> {
        None
    }

    fn canceller(&self) -> &'static str {
        "scancel"
    }
}

fn state_of(state: &str, reason: &str) -> State {
    State::Ended(match state {
        "COMPLETED" | "FAILED" => Ending::Exited,
        "CANCELLED" | "REVOKED" => Ending::Cancelled,
        "TIMEOUT" | "DEADLINE" => Ending::TimedOut,
        "COMPLETING" if reason == "TimeLimit" => Ending::TimedOut,
        "NODE_FAIL" | "BOOT_FAIL" => Ending::NodeFailure,
        "OUT_OF_MEMORY" => Ending::OutOfMemory,
        "PREEMPTED" => Ending::Preempted,
        "SPECIAL_EXIT" | "REQUEUE_HOLD" | "RESV_DEL_HOLD" => Ending::Held(reason.into()),
        "PENDING" if HOPELESS.iter().any(|it| reason.contains(it)) => Ending::Held(reason.into()),
        _ => return State::Active,
    })
}

pub(super) fn offers() -> Command {
    let mut command = Command::new("sinfo");
    command.args(["--noheader", "--format=%P|%a|%l|%D|%c"]);
    command
}

/// `[DAYS-][HOURS:]MINUTES:SECONDS`.
fn read_time(text: &str) -> Option<Duration> {
    let (days, rest) = text.split_once('-').unwrap_or(("0", text));
    let number = |text: &str| text.parse::<u32>().ok().map(u64::from);
    let seconds = rest.splitn(3, ':').try_fold(0, |sum, part| Some(sum * 60 + number(part)?))?;
    Some(Duration::from_secs(number(days)? * 86_400 + seconds))
}

/// A partition has a line for each kind of node.
pub(super) fn read_offers(output: &str) -> Vec<Offer> {
    let mut offers: Vec<Offer> = Vec::new();
    for line in output.lines() {
        let [name, "up", limit, nodes, cores] = line.split('|').collect::<Vec<_>>()[..] else {
            continue;
        };
        let (Ok(nodes @ 1..), Ok(cores @ 1..)) =
            (nodes.parse::<u32>(), cores.trim_end_matches('+').parse::<u32>())
        else {
            continue;
        };
        let plain = name.trim_end_matches('*');
        match offers.iter_mut().find(|offer| offer.name == plain) {
            Some(offer) => {
                offer.nodes = offer.nodes.saturating_add(nodes);
                offer.cores_per_node = offer.cores_per_node.min(cores);
            }
            None => offers.push(Offer {
                name: plain.into(),
                is_default: plain != name,
                nodes,
                cores_per_node: cores,
                max_walltime: read_time(limit),
                requirements: None,
            }),
        }
    }
    offers
}
