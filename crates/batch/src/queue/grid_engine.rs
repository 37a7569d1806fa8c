//! Grid Engine.

use std::process::Command;

use super::dialect::{Dialect, is_number};
use super::listing::{Ending, ListedJob, State};
use super::submission::{Submission, clock};
use crate::error::Error;

/// Grid Engine's `qsub`, `qstat`, `qacct` and `qdel`.
pub(super) struct GridEngine;

impl Dialect for GridEngine {
    fn submission(&self, job: &Submission, script: &str) -> Result<Command, Error> {
        let mut command = Command::new("qsub");
        command.args(["-terse", "-N", &job.name, "-cwd", "-o", &job.log(), "-j", "y", "-r", "n"]);
        // Without an empty prefix, `#$` anywhere in the script would be a directive.
        command.args(["-S", "/bin/sh", "-V", "-C", ""]);
        match (job.nodes * job.cores_per_node, job.options.get("pe")) {
            (slots, Some(environment)) => {
                command.args(["-pe", environment, &slots.to_string()]);
            }
            (1, None) => {}
            (slots, None) => {
                return Err(Error::Setting(format!(
                    "a Grid Engine job of {slots} cores needs a parallel environment: set `jobOptions.pe`"
                )));
            }
        }
        let walltime = job.walltime.map(|time| format!("h_rt={}", clock(time)));
        let resources = job.resources().filter(|(key, _)| *key != "pe").map(|(_, text)| text);
        // Memory is asked for by the slot. `mem_free` is the one name for it that every site has.
        let per_slot = job.memory_mib().map(|mib| mib.div_ceil(job.cores_per_node.max(1).into()));
        let memory = per_slot.map(|mib| format!("mem_free={mib}M"));
        let gpus = job.gpus().map(|count| format!("gpu={count}"));
        for resource in walltime.into_iter().chain(memory).chain(gpus).chain(resources) {
            command.args(["-l", &resource]);
        }
        command.args(job.queue.iter().flat_map(|queue| ["-q", queue]));
        command.args(job.project.iter().flat_map(|project| ["-P", project])).arg(script);
        Ok(command)
    }

    fn id_in<'a>(&self, output: &'a str) -> Option<&'a str> {
        output.lines().map(str::trim).rfind(|id| is_number(id))
    }

    fn listing(&self) -> Command {
        let mut command = Command::new("qstat");
        command.arg("-xml");
        command
    }

    fn read_listing(&self, output: &str) -> Result<Vec<ListedJob>, Error> {
        let document = roxmltree::Document::parse(output).map_err(|cause| Error::Unexpected {
            program: "qstat -xml".into(),
            expected: "XML",
            output: cause.to_string(),
        })?;
        let job = |node: roxmltree::Node| {
            let field = |name| node.children().find(|it| it.has_tag_name(name))?.text();
            let state = match field("state")? {
                code if code.contains('d') => State::Ended(Ending::Cancelled),
                code if code.contains('E') || code.contains('h') && code.contains('q') => {
                    State::Ended(Ending::Held(format!("its state is {code}")))
                }
                _ => State::Active,
            };
            Some(ListedJob::new(field("JB_job_number")?, field("JB_name")?, state))
        };
        Ok(document
            .descendants()
            .filter(|it| it.has_tag_name("job_list"))
            .filter_map(job)
            .collect())
    }

    /// `qacct` takes one job and reads the whole accounting file, so many are not asked about.
    fn history(&self, ids: &[String]) -> Option<Command> {
        let [id] = ids else { return None };
        let mut command = Command::new("qacct");
        command.args(["-j", id]);
        Some(command)
    }

    fn read_history(&self, output: &str) -> Vec<ListedJob> {
        let field = |name| {
            let mut lines = output.lines().rev().map(str::split_whitespace);
            lines.find_map(|mut words| if words.next() == Some(name) { words.next() } else { None })
        };
        let state = State::Ended(match field("failed") {
            Some("37" | "44") => Ending::TimedOut,
            Some("46") => Ending::OutOfMemory,
            Some("100") => Ending::Cancelled,
            Some("21" | "22") => Ending::NodeFailure,
            _ => Ending::Exited,
        });
        let job = field("jobnumber").zip(field("jobname"));
        Vec::from_iter(job.map(|(id, name)| ListedJob::new(id, name, state)))
    }

    fn canceller(&self) -> &'static str {
        "qdel"
    }
}
