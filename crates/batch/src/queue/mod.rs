//! Submitting jobs to a batch system, and following them.
//!
//! Each system is a `Dialect`, which only builds commands and reads their output. Settings reach a
//! system as single arguments or as checked lines of a submit file, never through a shell.

mod condor;
mod grid_engine;
mod pbs;
mod slurm;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{fmt, fs, thread};

use rustix::process::{Pid, Signal, kill_process_group};
use serde::{Deserialize, Serialize};

/// Ids on one command line.
const BULK: usize = 500;

/// A batch system.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum System {
    Slurm,
    Condor,
    /// PBS Professional, OpenPBS or Torque.
    Pbs,
    GridEngine,
}

/// A job to submit. Its output and errors go to `NAME.log` in its directory.
#[derive(Clone, Debug, Default)]
pub struct Job {
    /// Unique, and made of letters, digits, dots and dashes.
    pub name: String,
    /// Where it starts. HTCondor copies `files` from here to the node instead.
    pub directory: PathBuf,
    pub files: Vec<String>,
    /// The program and its arguments, run on the first node.
    pub words: Vec<String>,
    pub nodes: u32,
    pub cores_per_node: u32,
    pub walltime: Option<Duration>,
    pub queue: Option<String>,
    pub project: Option<String>,
    /// In the system's own terms: sbatch's long options, submit commands, or resources.
    pub options: BTreeMap<String, String>,
}

/// One of the user's jobs, as the system sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    pub id: String,
    pub name: String,
    pub state: State,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    /// Queued, running or being cleared away.
    Active,
    Ended(Ending),
}

/// Why a job will not go on. As text, it follows "the job".
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    Exited,
    Cancelled,
    TimedOut,
    NodeFailure,
    OutOfMemory,
    Preempted,
    /// It is still in the queue, for this reason, until someone acts.
    Held(String),
}

impl fmt::Display for Ending {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Exited => "ended",
            Self::Cancelled => "was cancelled",
            Self::TimedOut => "reached its walltime",
            Self::NodeFailure => "lost its node",
            Self::OutOfMemory => "ran out of memory",
            Self::Preempted => "was preempted",
            Self::Held(reason) => return write!(out, "was held ({reason})"),
        })
    }
}

/// A part of a system that jobs can be sent to: a partition, or a site of a pool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Offer {
    pub name: String,
    pub is_default: bool,
    pub nodes: u32,
    /// Of its smallest node.
    pub cores_per_node: u32,
    pub max_walltime: Option<Duration>,
    /// The HTCondor expression that chooses it.
    pub requirements: Option<String>,
}

/// A command of the batch system that failed, or a setting that it cannot be given.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

trait Dialect: Sync {
    /// The command that submits the file `script`, to be run in the job's directory.
    fn submission(&self, job: &Job, script: &str) -> Result<Command, Error>;
    /// The id in what that command printed.
    fn id_in<'a>(&self, output: &'a str) -> Option<&'a str>;
    /// One command for all of the user's jobs.
    fn listing(&self) -> Command;
    fn read_listing(&self, output: &str) -> Result<Vec<Listed>, Error>;
    /// A command that tells of jobs which are no longer listed.
    fn history(&self, ids: &[String]) -> Option<Command>;
    fn read_history(&self, output: &str) -> Vec<Listed> {
        self.read_listing(output).unwrap_or_default()
    }
    fn canceller(&self) -> &'static str;
}

/// The queue of the batch system that this host submits to. Every method blocks.
#[derive(Clone, Copy, Debug)]
pub struct Queue {
    pub system: System,
    /// How long one of its commands may take.
    pub patience: Duration,
}

impl Queue {
    pub fn new(system: System) -> Self {
        Self { system, patience: Duration::from_secs(120) }
    }

    fn dialect(&self) -> &'static dyn Dialect {
        match self.system {
            System::Slurm => &slurm::Slurm,
            System::Condor => &condor::Condor,
            System::Pbs => &pbs::Pbs,
            System::GridEngine => &grid_engine::GridEngine,
        }
    }

    /// Gives the job's id. A busy system can fail or time out after it has accepted a job, so the
    /// job is looked for before an error is given.
    pub fn submit(&self, job: &Job) -> Result<String, Error> {
        job.check()?;
        let script = format!("{}.sh", job.name);
        job.write(&script, &job.script(self.system != System::Condor)?)?;
        let mut command = self.dialect().submission(job, &script)?;
        let submitted = self.output(command.current_dir(&job.directory)).and_then(|said| {
            let id = self.dialect().id_in(&said).map(str::to_owned);
            id.ok_or_else(|| Error(format!("there is no job id in `{:.300}`", said.trim())))
        });
        submitted.or_else(|error| {
            let listed = self.list(&job.name).unwrap_or_default();
            listed.into_iter().find(|it| it.name == job.name).map(|it| it.id).ok_or(error)
        })
    }

    /// The user's jobs whose names start with `prefix`.
    pub fn list(&self, prefix: &str) -> Result<Vec<Listed>, Error> {
        let mut all = self.dialect().read_listing(&self.output(&mut self.dialect().listing())?)?;
        all.retain(|job| job.name.starts_with(prefix));
        Ok(all)
    }

    /// What is still known of jobs that are no longer listed.
    pub fn history(&self, ids: &[String]) -> Vec<Listed> {
        let commands = ids.chunks(BULK).filter_map(|ids| self.dialect().history(ids));
        let outputs = commands.filter_map(|mut command| self.output(&mut command).ok());
        outputs.flat_map(|output| self.dialect().read_history(&output)).collect()
    }

    /// Most systems complain of jobs that have just ended, so failures are not reported.
    pub fn cancel(&self, ids: &[String]) {
        for ids in ids.chunks(BULK) {
            let _ = self.output(Command::new(self.dialect().canceller()).args(ids));
        }
    }

    /// Slurm's partitions, or the sites that an HTCondor `collector` (by default the local one)
    /// knows.
    pub fn offers(&self, collector: Option<&str>) -> Result<Vec<Offer>, Error> {
        Ok(match self.system {
            System::Slurm => slurm::read_offers(&self.output(&mut slurm::offers())?),
            System::Condor => condor::read_offers(&self.output(&mut condor::offers(collector))?),
            System::Pbs | System::GridEngine => Vec::new(),
        })
    }

    fn output(&self, command: &mut Command) -> Result<String, Error> {
        let program = command.get_program().to_string_lossy().into_owned();
        let failed = |cause: &dyn fmt::Display| Error(format!("`{program}` {cause}"));
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let child = command.process_group(0).spawn();
        let child = child.map_err(|cause| failed(&format!("could not be run: {cause}")))?;
        let (group, (sender, answer)) = (Pid::from_child(&child), mpsc::channel());
        thread::spawn(move || sender.send(child.wait_with_output()));
        let Ok(output) = answer.recv_timeout(self.patience) else {
            let _ = kill_process_group(group, Signal::KILL);
            return Err(failed(&format!("gave no answer in {} s", self.patience.as_secs())));
        };
        let output = output.map_err(|cause| failed(&cause))?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
        }
        let said = String::from_utf8_lossy(&[output.stderr, output.stdout].concat()).into_owned();
        Err(failed(&format!("failed: {:.1000}", said.trim())))
    }
}

impl Job {
    /// Refuses whatever could be read as more than one setting.
    fn check(&self) -> Result<(), Error> {
        let is_name = |text: &str| {
            text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '+')
                && text.chars().all(|c| c.is_ascii_alphanumeric() || "+-_.".contains(c))
        };
        let mut names = self.options.keys().chain(&self.files).chain([&self.name]);
        if let Some(name) = names.find(|name| !is_name(name)) {
            return Err(Error(format!("{name:?} cannot be the name of a batch job's setting")));
        }
        let directory = self.directory.to_string_lossy().into_owned();
        let values = self.options.values().chain(&self.queue).chain(&self.project);
        let mut values = values.chain(&self.words).chain([&directory]);
        match values.find(|text| text.contains(char::is_control) || text.trim().ends_with('\\')) {
            Some(text) => Err(Error(format!(
                "{text:?} cannot be given to a batch system: it must be one line, with no `\\` at its end"
            ))),
            None => Ok(()),
        }
    }

    fn script(&self, changes_directory: bool) -> Result<String, Error> {
        let quoted = |words: Vec<&str>| shlex::try_join(words).map_err(|it| Error(it.to_string()));
        let mut text = String::from("#!/bin/sh\n");
        if changes_directory {
            text += &format!("cd {} || exit\n", quoted(vec![&self.directory.to_string_lossy()])?);
        }
        Ok(format!("{text}exec {}\n", quoted(self.words.iter().map(String::as_str).collect())?))
    }

    fn write(&self, name: &str, text: &str) -> Result<(), Error> {
        let path = self.directory.join(name);
        let file = fs::File::options().write(true).create_new(true).mode(0o700).open(&path);
        file.and_then(|mut file| file.write_all(text.as_bytes()))
            .map_err(|cause| Error(format!("cannot write {}: {cause}", path.display())))
    }

    fn log(&self) -> String {
        format!("{}.log", self.name)
    }

    /// Each option's key, and the `KEY=VALUE` that both kinds of `qsub` take after `-l`.
    fn resources(&self) -> impl Iterator<Item = (&str, String)> {
        self.options.iter().map(|(key, value)| (key.as_str(), format!("{key}={value}")))
    }
}

/// `HH:MM:SS`.
pub fn clock(time: Duration) -> String {
    let seconds = time.as_secs_f64().ceil() as u64;
    format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}
