//! What differs between batch systems.

use std::process::Command;

use super::listing::ListedJob;
use super::submission::Submission;
use crate::error::Error;

/// Builds one system's commands, and reads their output.
pub(super) trait Dialect: Sync {
    /// The command that submits the file `script`, to be run in the job's directory.
    fn submission(&self, job: &Submission, script: &str) -> Result<Command, Error>;

    /// The job's id in what the command of [`Self::submission`] printed.
    fn id_in<'a>(&self, output: &'a str) -> Option<&'a str>;

    /// One command that lists all of the user's jobs.
    fn listing(&self) -> Command;

    /// The jobs in what the command of [`Self::listing`] printed.
    fn read_listing(&self, output: &str) -> Result<Vec<ListedJob>, Error>;

    /// A command that tells of jobs which are no longer listed, if the system has one.
    fn history(&self, ids: &[String]) -> Option<Command>;

    /// The jobs in what the command of [`Self::history`] printed.
    fn read_history(&self, output: &str) -> Vec<ListedJob> {
        self.read_listing(output).unwrap_or_default()
    }

    /// The program that cancels the jobs whose ids it is given.
    fn canceller(&self) -> &'static str;
}

pub(super) fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}
