//! HTCondor.

use std::collections::BTreeMap;
use std::process::Command;

use super::dialect::{Dialect, is_number};
use super::listing::{Destination, Ending, ListedJob, State};
use super::submission::Submission;
use crate::error::Error;

const COLUMNS: [&str; 6] =
    ["-af:t", "ClusterId", "JobStatus", "HoldReasonCode", "JobBatchName", "HoldReason"];
/// What the glideins of the Open Science Grid publish, most specific first.
const SITE_ATTRIBUTES: [&str; 2] = ["GLIDEIN_ResourceName", "GLIDEIN_Site"];

/// HTCondor's commands, such as `condor_submit` and `condor_q`.
pub(super) struct Condor;

/// A ClassAd string that condor_submit's macros leave alone.
fn literal(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('$', "$(DOLLAR)"))
}

pub(super) fn description(job: &Submission, script: &str) -> Result<String, Error> {
    if job.nodes > 1 {
        return Err(Error::Setting(format!("an HTCondor job has one node, not {}", job.nodes)));
    }
    let mut lines = vec![
        "universe = vanilla".into(),
        "should_transfer_files = YES".into(),
        format!("request_cpus = {}", job.cores_per_node),
    ];
    let seconds = job.walltime.map(|time| time.as_secs_f64().ceil());
    lines.extend(seconds.map(|seconds| format!("allowed_execute_duration = {seconds}")));
    lines.extend(job.project.iter().map(|name| format!("+ProjectName = {}", literal(name))));
    for (key, value) in &job.options {
        lines.push(match key.to_lowercase().as_str() {
            "projectname" => format!("+ProjectName = {}", literal(value)),
            "queue" => {
                return Err(Error::Setting("`queue` is not a setting of an HTCondor job".into()));
            }
            _ => format!("{key} = {}", value.replace('$', "$(DOLLAR)")),
        });
    }
    lines.extend(job.memory_mib().map(|mib| format!("request_memory = {mib}")));
    lines.extend(job.gpus().map(|count| format!("request_gpus = {count}")));
    lines.extend([
        format!("executable = {script}"),
        format!("batch_name = {}", job.name),
        format!("output = {0}\nerror = {0}", job.log()),
        format!("transfer_input_files = {}", job.files.join(",")),
        "transfer_output_files = \"\"\nqueue\n".into(),
    ]);
    Ok(lines.join("\n"))
}

impl Dialect for Condor {
    fn submission(&self, job: &Submission, script: &str) -> Result<Command, Error> {
        let file = format!("{}.submit", job.name);
        job.write(&file, &description(job, script)?)?;
        let mut command = Command::new("condor_submit");
        command.args(["-terse", &file]);
        Ok(command)
    }

    fn id_in<'a>(&self, output: &'a str) -> Option<&'a str> {
        output.lines().filter_map(|line| line.split('.').next()).find(|id| is_number(id))
    }

    fn listing(&self) -> Command {
        let mut command = Command::new("condor_q");
        command.args(["-constraint", "JobBatchName =!= undefined"]).args(COLUMNS);
        command
    }

    fn read_listing(&self, output: &str) -> Result<Vec<ListedJob>, Error> {
        let row = |line: &str| {
            let [id, status, code, name, reason] = line.splitn(5, '\t').collect::<Vec<_>>()[..]
            else {
                return None;
            };
            let state = match (status, code) {
                ("3", _) => State::Ended(Ending::Cancelled),
                ("4", _) => State::Ended(Ending::Exited),
                ("5", "34") if reason.contains("memory") => State::Ended(Ending::OutOfMemory),
                ("5", "46" | "47") => State::Ended(Ending::TimedOut),
                // Input is being spooled.
                ("5", "16") => State::Active,
                ("5", _) => State::Ended(Ending::Held(reason.into())),
                _ => State::Active,
            };
            Some(ListedJob::new(id, name, state))
        };
        Ok(output.lines().filter_map(row).collect())
    }

    fn history(&self, ids: &[String]) -> Option<Command> {
        let mut command = Command::new("condor_history");
        command.args(ids).args(["-limit", &ids.len().to_string(), "-scanlimit", "20000"]);
        command.args(COLUMNS);
        Some(command)
    }

    fn canceller(&self) -> &'static str {
        "condor_rm"
    }
}

pub(super) fn destinations(collector: Option<&str>) -> Command {
    let mut command = Command::new("condor_status");
    command.args(collector.into_iter().flat_map(|collector| ["-pool", collector]));
    command.args(["-constraint", "SlotType =!= \"Dynamic\"", "-af:t", "TotalSlotCpus"]);
    command.args(SITE_ATTRIBUTES);
    command
}

/// Slots that name no site make up the pool itself.
pub(super) fn read_destinations(output: &str) -> Vec<Destination> {
    let mut destinations = BTreeMap::new();
    for line in output.lines() {
        let mut fields = line.split('\t');
        let Some(cores) = fields.next().and_then(|cores| cores.parse::<f64>().ok()) else {
            continue;
        };
        let site = SITE_ATTRIBUTES.iter().zip(fields).find(|(_, name)| *name != "undefined");
        let destination = destinations.entry(site).or_insert_with(|| Destination {
            name: site.map_or("pool", |(_, name)| name).into(),
            is_default: site.is_none(),
            cores_per_node: u32::MAX,
            requirements: site.map(|(attribute, name)| format!("{attribute} == {}", literal(name))),
            ..Destination::default()
        });
        destination.nodes += 1;
        destination.cores_per_node = destination.cores_per_node.min((cores as u32).max(1));
    }
    destinations.into_values().collect()
}
