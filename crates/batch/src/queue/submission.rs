//! A job as it is given to a batch system.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::Duration;

use super::system::System;
use crate::error::Error;

/// A batch job to submit. Its output and errors go to `NAME.log` in its directory.
#[derive(Clone, Debug, Default)]
pub struct Submission {
    /// Its name, which is unique and made of letters, digits, dots and dashes.
    pub name: String,
    /// The directory in which it starts. HTCondor copies `files` from here to the node instead.
    pub directory: PathBuf,
    /// The files in that directory that it needs.
    pub files: Vec<String>,
    /// The program and its arguments, run on the first node.
    pub words: Vec<String>,
    /// How many nodes it asks for.
    pub nodes: u32,
    /// How many cores it asks for on each node.
    pub cores_per_node: u32,
    /// How many bytes of memory it asks for on each node. Zero leaves that to the queue.
    pub memory_per_node: u64,
    /// How many GPUs it asks for on each node.
    pub gpus_per_node: u32,
    /// Its time limit, if not the queue's default.
    pub walltime: Option<Duration>,
    /// The queue or partition, if not the default one.
    pub queue: Option<String>,
    /// The account to charge.
    pub project: Option<String>,
    /// Settings in the system's own terms: sbatch's long options, submit commands, or resources.
    pub options: BTreeMap<String, String>,
}

impl Submission {
    /// Refuses whatever could be read as more than one setting.
    pub(super) fn check(&self) -> Result<(), Error> {
        let is_name = |text: &str| {
            text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '+')
                && text.chars().all(|c| c.is_ascii_alphanumeric() || "+-_.".contains(c))
        };
        let mut names = self.options.keys().chain(&self.files).chain([&self.name]);
        if let Some(name) = names.find(|name| !is_name(name)) {
            let cause = format!("{name:?} cannot be the name of a batch job's setting");
            return Err(Error::Setting(cause));
        }
        let directory = self.directory.to_string_lossy().into_owned();
        let values = self.options.values().chain(&self.queue).chain(&self.project);
        let mut values = values.chain(&self.words).chain([&directory]);
        match values.find(|text| text.contains(char::is_control) || text.trim().ends_with('\\')) {
            Some(text) => Err(Error::Setting(format!(
                "{text:?} cannot be given to a batch system: it must be one line, with no `\\` at its end"
            ))),
            None => Ok(()),
        }
    }

    /// The shell script that the batch system runs.
    pub(super) fn script(&self, system: System) -> Result<String, Error> {
        let quoted = |words: Vec<&str>| {
            shlex::try_join(words).map_err(|cause| Error::Setting(cause.to_string()))
        };
        let mut text = String::from("#!/bin/sh\n");
        // HTCondor starts a job among copies of its files, in a directory of its own.
        if system != System::Condor {
            text += &format!("cd {} || exit\n", quoted(vec![&self.directory.to_string_lossy()])?);
        }
        Ok(format!("{text}exec {}\n", quoted(self.words.iter().map(String::as_str).collect())?))
    }

    /// Writes a new file in the job's directory.
    pub(super) fn write(&self, name: &str, text: &str) -> Result<(), Error> {
        let path = self.directory.join(name);
        let file = fs::File::options().write(true).create_new(true).mode(0o700).open(&path);
        file.and_then(|mut file| file.write_all(text.as_bytes()))
            .map_err(|cause| Error::File { path, cause })
    }

    /// The memory that it asks for on each node in whole MiB, if it asks for any.
    pub(super) fn memory_mib(&self) -> Option<u64> {
        match self.memory_per_node {
            0 => None,
            bytes => Some(bytes.div_ceil(1 << 20)),
        }
    }

    /// The GPUs that it asks for on each node, if any.
    pub(super) fn gpus(&self) -> Option<u32> {
        match self.gpus_per_node {
            0 => None,
            count => Some(count),
        }
    }

    /// The name of the file that takes the job's output.
    pub(super) fn log(&self) -> String {
        format!("{}.log", self.name)
    }

    /// Each option's key, and the `KEY=VALUE` that both kinds of `qsub` take after `-l`.
    pub(super) fn resources(&self) -> impl Iterator<Item = (&str, String)> {
        self.options.iter().map(|(key, value)| (key.as_str(), format!("{key}={value}")))
    }
}

/// A time as `HH:MM:SS`.
pub fn clock(time: Duration) -> String {
    let seconds = time.as_secs_f64().ceil() as u64;
    format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}
