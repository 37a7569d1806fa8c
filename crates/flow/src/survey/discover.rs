//! Writing a configuration for the batch systems that answer.

use std::fmt::Write;
use std::time::Duration;

use regatta_batch::queue::{Destination, Queue, System, clock};

/// Pilots longer than this wait long in most queues.
const LONG_PILOT: Duration = Duration::from_secs(4 * 3600);
/// The most pilots that a discovered site is allowed.
const MAX_JOBS: u32 = 1000;

/// No batch system offered a node.
#[derive(Debug, thiserror::Error)]
#[error("no Slurm partition or HTCondor machine was found{}", .causes.iter().map(|it| format!("\n{it}")).collect::<String>())]
pub struct NothingFound {
    /// What each system that could not be asked said.
    causes: Vec<String>,
}

/// The text of a `swift.conf` with a site of pilots for each part of the batch systems that answer.
/// With a `collector`, only that HTCondor pool is asked.
pub fn discover(collector: Option<&str>) -> Result<String, NothingFound> {
    let systems = match collector {
        Some(_) => vec![(System::Condor, "condor")],
        None => vec![(System::Slurm, "slurm"), (System::Condor, "condor")],
    };
    let mut text = String::new();
    let mut names = Vec::new();
    let mut defaults = Vec::new();
    let mut causes = Vec::new();
    for (system, manager) in systems {
        let destinations = Queue::new(system).destinations(collector).unwrap_or_else(|cause| {
            causes.push(cause.to_string());
            Vec::new()
        });
        for destination in destinations {
            let name = unused_name(&destination, manager, &names);
            text += &site_entry(&name, manager, &destination);
            if destination.is_default {
                defaults.push(name.clone());
            }
            names.push(name);
        }
    }
    if names.is_empty() {
        return Err(NothingFound { causes });
    }
    let chosen = if defaults.is_empty() { names } else { defaults };
    Ok(format!("sites: [{}]\n{text}", chosen.join(", ")))
}

/// A name for the destination's site that needs no quotes, and is neither `local` nor among `taken`.
fn unused_name(destination: &Destination, manager: &str, taken: &[String]) -> String {
    let plain = destination.name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    let mut name = if plain == "local" { format!("{manager}-local") } else { plain };
    while taken.contains(&name) {
        name.push('_');
    }
    name
}

fn site_entry(name: &str, manager: &str, destination: &Destination) -> String {
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    let mut options = vec![("maxJobs", destination.nodes.min(MAX_JOBS).to_string())];
    if manager == "slurm" {
        let time = destination.max_walltime.map(|limit| quoted(&clock(limit.min(LONG_PILOT))));
        options.push(("jobQueue", quoted(&destination.name)));
        options.push(("tasksPerNode", destination.cores_per_node.to_string()));
        options.extend(time.map(|time| ("maxJobTime", time)));
    }
    options
        .extend(destination.requirements.iter().map(|it| ("jobOptions.requirements", quoted(it))));
    let mut text = format!(
        "\n# Nodes: {}. Cores on each: {} or more.\nsite.{name}.execution {{\n    \
         type: \"coaster\"\n    jobManager: \"local:{manager}\"\n",
        destination.nodes, destination.cores_per_node
    );
    for (key, value) in options {
        let _ = writeln!(text, "    options.{key}: {value}");
    }
    text + "}\n"
}
