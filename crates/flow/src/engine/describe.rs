//! A task as one site will run it.

use std::collections::BTreeMap;
use std::fs;

use regatta_swift::Task;
use rustc_hash::FxHashSet;

use super::active_task::{ActiveTask, Provision};
use super::error::TaskError;
use crate::config::requirements::BadValue;
use crate::config::{SiteConfig, parse_time};
use crate::identity::fingerprint::commands_of;
use crate::site::{Attempt, AttemptId, Input, version_of};

/// The options that give an app's number of MPI ranks. Swift's `count` does so only above one.
pub(super) const RANK_OPTIONS: [&str; 3] = ["ranks", "mpi.processes", "count"];

/// The attempt to give `site`. The script's `profile` overrides the site's settings for its
/// programs, and the settings under the app's own name override both.
pub(super) fn describe(
    id: AttemptId,
    active: &ActiveTask,
    site: &SiteConfig,
    provision: Option<&Provision>,
) -> Result<Attempt, TaskError> {
    let task = &active.admitted.task;
    let mut linked = FxHashSet::default();
    let inputs = active.input_contents().filter(|(file, _)| linked.insert(&file.in_sandbox));
    let inputs = inputs.map(|(file, content)| Input {
        source: file.real.path.clone(),
        path: file.in_sandbox.clone(),
        bytes: content.metadata.len(),
        version: version_of(&content.metadata),
    });
    let mut attempt = Attempt {
        id,
        app: task.procedure.to_string(),
        commands: commands_of(task).to_vec(),
        environment: Vec::new(),
        inputs: inputs.collect(),
        outputs: active.admitted.outputs.iter().map(|output| output.in_sandbox.clone()).collect(),
        scans: task.scans.clone(),
        walltime: None,
        ranks: None,
        hosts: Vec::new(),
        options: task_options(task, site),
        observers: String::new(),
        resources: provision
            .map(|it| it.requirements.resources(active.times_out_of_memory))
            .unwrap_or_default(),
        software: provision.map(|it| it.software.clone()).unwrap_or_default(),
    };
    if let Some((image, path)) =
        provision.and_then(|it| it.image.as_ref()).zip(attempt.software.container.clone())
    {
        let metadata = fs::metadata(&image.path)
            .map_err(TaskError::io("read", &image.path.to_string_lossy()))?;
        attempt.inputs.push(Input {
            source: image.path.clone(),
            path,
            bytes: metadata.len(),
            version: version_of(&metadata),
        });
    }
    for command in &mut attempt.commands {
        let Some(app) = site.app(&command.program) else { continue };
        if let Some(executable) = &app.executable {
            command.program.clone_from(executable);
        }
        attempt.environment.extend(app.environment.clone());
        if let Some(more) = app.walltime {
            *attempt.walltime.get_or_insert_default() += more;
        }
    }
    let own = site.procedures.get(&*task.procedure).cloned().unwrap_or_default();
    attempt.environment.extend(own.environment);
    if let Some((key, text)) = find_option(&attempt.options, "maxWallTime") {
        let bad = || BadValue {
            key: key.clone(),
            wanted: "a time such as \"01:30:00\"",
            value: text.clone(),
        };
        attempt.walltime = Some(parse_time(text).ok_or_else(bad)?);
    }
    attempt.walltime = own.walltime.or(attempt.walltime);
    attempt.ranks = ranks_of(&attempt.options)?;
    Ok(attempt)
}

/// A task's options on `site`.
pub(super) fn task_options(task: &Task, site: &SiteConfig) -> BTreeMap<String, String> {
    let programs = commands_of(task).iter().map(|command| command.program.as_str());
    options_of(&task.procedure, programs, &task.profile, site)
}

/// An app's options on `site`: those of its `programs`, its `profile` lines, and then those under
/// its own name. Later ones win.
pub(super) fn options_of<'a>(
    app: &str,
    programs: impl Iterator<Item = &'a str>,
    profile: &[(String, String)],
    site: &SiteConfig,
) -> BTreeMap<String, String> {
    let mut options = BTreeMap::new();
    for settings in programs.filter_map(|program| site.app(program)) {
        options.extend(settings.options.clone());
    }
    options.extend(profile.iter().cloned());
    if let Some(own) = site.procedures.get(app) {
        options.extend(own.options.clone());
    }
    options
}

/// The key and value of the option called `name`, in any letter case.
fn find_option<'a>(
    options: &'a BTreeMap<String, String>,
    name: &str,
) -> Option<(&'a String, &'a String)> {
    options.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))
}

/// The number of MPI ranks that a task's `options` ask for, if they make it an MPI job.
pub(super) fn ranks_of(options: &BTreeMap<String, String>) -> Result<Option<u32>, BadValue> {
    let Some((key, text)) = RANK_OPTIONS.iter().find_map(|name| find_option(options, name)) else {
        return Ok(None);
    };
    match text.parse() {
        Ok(1) if key.eq_ignore_ascii_case("count") => Ok(None),
        Ok(ranks @ 1..) => Ok(Some(ranks)),
        _ => Err(BadValue { key: key.clone(), wanted: "a number of ranks", value: text.clone() }),
    }
}
