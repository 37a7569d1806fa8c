//! PBS Professional, OpenPBS and Torque.

use std::collections::HashMap;
use std::process::Command;
use std::sync::OnceLock;

use regatta_node::command;

use super::dialect::{Dialect, is_number};
use super::listing::{Ending, ListedJob, State};
use super::submission::{Submission, clock};
use crate::error::Error;
use crate::slurm::QUERY_TIME_LIMIT;

/// The `qsub`, `qstat` and `qdel` of PBS and Torque.
pub(super) struct Pbs;

impl Dialect for Pbs {
    fn submission(&self, job: &Submission, script: &str) -> Result<Command, Error> {
        let mut command = Command::new("qsub");
        command.args(["-N", &job.name, "-o", &job.log(), "-j", "oe", "-r", "n"]);
        command.args(["-S", "/bin/sh", "-V"]);
        if !job.options.contains_key("select") {
            let Submission { nodes, cores_per_node: cores, .. } = job;
            // PBS Professional refuses `place` beside Torque's form, and Torque knows no `select`.
            if job.options.contains_key("place") || is_professional() {
                let mut select = format!("select={nodes}:ncpus={cores}:mpiprocs={cores}");
                select.extend(job.memory_mib().map(|mib| format!(":mem={mib}mb")));
                select.extend(job.gpus().map(|count| format!(":ngpus={count}")));
                command.args(["-l", &select]);
                if *nodes > 1 && !job.options.contains_key("place") {
                    command.args(["-l", "place=scatter"]);
                }
            } else {
                let mut request = format!("nodes={nodes}:ppn={cores}");
                request.extend(job.gpus().map(|count| format!(":gpus={count}")));
                request.extend(
                    job.memory_mib().map(|mib| format!(",mem={}mb", mib * u64::from(*nodes))),
                );
                command.args(["-l", &request]);
            }
        }
        let walltime = job.walltime.map(|time| format!("walltime={}", clock(time)));
        for resource in walltime.into_iter().chain(job.resources().map(|(_, text)| text)) {
            command.args(["-l", &resource]);
        }
        command.args(job.queue.iter().flat_map(|queue| ["-q", queue]));
        command.args(job.project.iter().flat_map(|project| ["-A", project])).arg(script);
        Ok(command)
    }

    fn id_in<'a>(&self, output: &'a str) -> Option<&'a str> {
        output.lines().map(str::trim).rfind(|id| id.split('.').next().is_some_and(is_number))
    }

    /// `qstat -f -u` is not the same in the three systems, and the short form cuts names off.
    fn listing(&self) -> Command {
        let mut command = Command::new("sh");
        command.args([
            "-c",
            "ids=$(qselect -u \"$(id -un)\") && { test -z \"$ids\" || qstat -f $ids; }",
        ]);
        command
    }

    fn read_listing(&self, output: &str) -> Result<Vec<ListedJob>, Error> {
        // A long value goes on after a newline and a tab.
        let output = output.replace("\n\t", "");
        let job = |block: &str| {
            let mut lines = block.lines();
            let id = lines.next()?.trim();
            let fields: HashMap<_, _> =
                lines.filter_map(|line| line.trim().split_once(" = ")).collect();
            Some(ListedJob::new(id, fields.get("Job_Name")?, state_of(&fields)))
        };
        Ok(output.split("Job Id:").skip(1).filter_map(job).collect())
    }

    fn history(&self, ids: &[String]) -> Option<Command> {
        let mut command = Command::new("qstat");
        command.args(["-x", "-f"]).args(ids);
        Some(command)
    }

    fn canceller(&self) -> &'static str {
        "qdel"
    }
}

/// Whether this is PBS Professional or OpenPBS, and not Torque.
fn is_professional() -> bool {
    static ANSWER: OnceLock<bool> = OnceLock::new();
    *ANSWER.get_or_init(|| {
        let output = command::run(Command::new("qstat").arg("--version"), QUERY_TIME_LIMIT);
        output.is_ok_and(|output| output.all_text().contains("pbs_version"))
    })
}

fn state_of(fields: &HashMap<&str, &str>) -> State {
    let field = |name| fields.get(name).copied();
    State::Ended(match (field("job_state"), field("Exit_status"), field("exit_status")) {
        (Some("H"), ..) => Ending::Held(field("comment").unwrap_or("no reason is given").into()),
        (Some(state), ..) if !["F", "C"].contains(&state) => return State::Active,
        // The first status is PBS Professional's, the second Torque's.
        (_, Some("-29"), _) | (.., Some("-11")) => Ending::TimedOut,
        (_, Some("-26" | "-27"), _) | (.., Some("-10")) => Ending::OutOfMemory,
        (_, Some("-14" | "-20"), _) => Ending::NodeFailure,
        (_, Some("271" | "265"), _) | (.., Some("271" | "265")) | (_, None, None) => {
            Ending::Cancelled
        }
        _ => Ending::Exited,
    })
}
