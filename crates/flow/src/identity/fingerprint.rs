//! The hashes that say whether a task is the one that an earlier run finished.

use regatta_record::flow::{ContentHash, Reason};
use regatta_swift::{Command, Digest, Task, Work};

use super::paths::PathId;
use crate::config::SiteConfig;

/// All that decides a task's results, in the parts that a rerun is blamed on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Fingerprint {
    /// The names and contents of its inputs.
    pub(crate) inputs: u64,
    /// The words of its commands, their number of MPI ranks, and the names of its outputs.
    pub(crate) command: u64,
    /// Its executables, scripts and modules.
    pub(crate) program: u64,
    /// Its variables and its software.
    pub(crate) environment: u64,
}

impl Fingerprint {
    /// The first part in which this differs from `earlier`.
    pub(crate) fn difference(&self, earlier: &Self) -> Option<Reason> {
        if self.inputs != earlier.inputs {
            Some(Reason::Input)
        } else if self.command != earlier.command {
            Some(Reason::Command)
        } else if self.program != earlier.program {
            Some(Reason::Program)
        } else if self.environment != earlier.environment {
            Some(Reason::Environment)
        } else {
            None
        }
    }
}

/// The commands of an app's task. Any other task has none.
pub(crate) fn commands_of(task: &Task) -> &[Command] {
    if let Work::Commands(commands) = &task.work { commands } else { &[] }
}

/// Names a task in the restart log: by the mapped files that it makes, which outlasts edits to the
/// script, or else by its call.
pub(crate) fn task_key(task: &Task, mapped_outputs: impl Iterator<Item = PathId>) -> Digest {
    let key = mapped_outputs.fold(Digest::default(), |key, output| key.number(output.0));
    if key == Digest::default() { task.id } else { key }
}

/// The [`Fingerprint::command`] of a task, which has so many `ranks` if it is an MPI job.
pub(crate) fn command_hash(task: &Task, ranks: Option<u32>) -> u64 {
    let mut digest = work_digest(task);
    if let Some(ranks) = ranks {
        digest = digest.text("ranks").number(ranks.into());
    }
    for scan in &task.scans {
        digest = digest.text(&scan.directory).text(&scan.pattern);
    }
    digest.short()
}

/// The [`Fingerprint::program`] of a task on `site`, whose program files have these contents.
pub(crate) fn program_hash(
    task: &Task,
    site: &SiteConfig,
    files: impl Iterator<Item = (PathId, ContentHash)>,
) -> u64 {
    let mut digest = Digest::default();
    for command in commands_of(task) {
        let executable = site.app(&command.program).and_then(|app| app.executable.as_ref());
        digest = digest.text(executable.unwrap_or(&command.program));
    }
    files.fold(digest, |digest, (path, content)| digest.number(path.0).number(content.0)).short()
}

/// The [`Fingerprint::environment`] of a task on `site`, given the hash of its software.
pub(crate) fn environment_hash(task: &Task, site: &SiteConfig, software: Option<u64>) -> u64 {
    let mut digest = software.into_iter().fold(Digest::default(), Digest::number);
    let of_programs = commands_of(task).iter().filter_map(|command| site.app(&command.program));
    for app in of_programs.chain(site.procedures.get(&*task.procedure)) {
        for (name, value) in &app.environment {
            digest = digest.text(name).text(value);
        }
    }
    digest.short()
}

/// Names a task in a restart log of format 1.
pub(crate) fn format_1_key(task: &Task) -> Digest {
    let start = if task.outputs.is_empty() { task.id } else { Digest::default() };
    task.outputs.iter().fold(start, |key, output| key.text(&output.name))
}

/// A task's fingerprint in a restart log of format 1, given a version of each input file and then
/// of each external.
pub(crate) fn format_1_fingerprint(task: &Task, versions: impl Iterator<Item = u64>) -> Digest {
    versions.fold(work_digest(task), Digest::number)
}

/// Stands for what a task does and the names that it gives its outputs.
fn work_digest(task: &Task) -> Digest {
    let mut digest = format_1_key(task);
    if let Work::Write(text) = &task.work {
        return digest.text(text);
    }
    for command in commands_of(task) {
        digest = digest.number(command.arguments.len() as u64).text(&command.program);
        for argument in &command.arguments {
            digest = digest.text(argument);
        }
        for stream in &command.streams {
            digest = digest.text(stream.as_deref().unwrap_or_default());
        }
    }
    digest
}
