//! Finds live runs through their contact files, and asks their launchers things.

use std::time::Duration;

use regatta_launch::session::{JobStatus, Notice, Request, Status};
use regatta_node::link::Contact;
use regatta_node::terminal;
use regatta_record::{Home, RunId, State};

use crate::error::Error;

/// The file that is in a run's folder for as long as the run goes on.
pub const CONTACT_FILE: &str = "contact.json";

/// How long a launcher gets to say what it is running.
const STATUS_TIME_LIMIT: Duration = Duration::from_secs(10);

/// What a live run is doing.
#[derive(Debug)]
pub enum Activity {
    /// It waits for the agents of these hosts, or with none is sending files.
    Starting(Vec<String>),
    /// It waits for free slots in its pool.
    Queued,
    /// These are its jobs.
    Running(Vec<JobStatus>),
}

/// A run that has not ended.
#[derive(Debug)]
pub struct LiveRun {
    /// Its id.
    pub run: RunId,
    /// Its command line, if its record has been begun.
    pub command: String,
    /// What it is doing.
    pub activity: Activity,
}

/// Every run whose launcher answers. The user is warned of each that should and does not.
pub fn runs(home: &Home) -> Result<Vec<LiveRun>, Error> {
    let mut live = Vec::new();
    for run in home.runs()? {
        let Ok(contact) = contact(home, &run) else { continue };
        let header = home.header(&run).ok();
        if header.as_ref().is_some_and(|header| header.state() != State::Live) {
            continue;
        }
        let command = header.map(|header| header.command.join(" ")).unwrap_or_default();
        match status(&contact) {
            Ok(status) => live.extend(activity_of(&run, status).map(|activity| LiveRun {
                run,
                command,
                activity,
            })),
            Err(error) => terminal::warn(&format!("run {run}: {error}")),
        }
    }
    Ok(live)
}

/// Picks one run out of its launcher's status, which in a pool tells of others too.
fn activity_of(run: &RunId, mut status: Status) -> Option<Activity> {
    let is_ours = |id: &String| id == run.as_str();
    status.jobs.retain(|job| is_ours(&job.run));
    if status.starting_runs.iter().any(is_ours) {
        Some(Activity::Starting(status.starting_nodes))
    } else if status.queued_runs.iter().any(is_ours) {
        Some(Activity::Queued)
    } else {
        (!status.jobs.is_empty()).then_some(Activity::Running(status.jobs))
    }
}

/// Resolves a run's name. The last run may be so new that it has a contact and no record yet.
pub fn find(home: &Home, name: &str) -> Result<RunId, Error> {
    let is_new =
        |run: &RunId| home.header(run).is_err() && home.dir(run).join(CONTACT_FILE).exists();
    if name == "last"
        && let Some(newest) = home.runs()?.pop().filter(is_new)
    {
        return Ok(newest);
    }
    Ok(home.find(name)?)
}

/// How a run's launcher is reached, unless the run has ended in good order.
pub fn contact(home: &Home, run: &RunId) -> Result<Contact, Error> {
    let path = home.dir(run).join(CONTACT_FILE);
    Contact::read(&path)
        .map_err(Error::in_file(&path))?
        .ok_or_else(|| Error::NotRunning(run.to_string()))
}

/// Asks a launcher what it is doing.
pub fn status(contact: &Contact) -> Result<Status, Error> {
    match regatta_launch::ask(contact, &Request::Status, Some(STATUS_TIME_LIMIT))
        .map_err(Error::NoAnswer)?
    {
        Notice::Status(status) => Ok(status),
        _ => Err(is_ending()),
    }
}

/// Has a launcher carry out a request, and returns its line for the user.
pub fn command(contact: &Contact, request: &Request) -> Result<String, Error> {
    match regatta_launch::ask(contact, request, None).map_err(Error::NoAnswer)? {
        Notice::Done(outcome) => outcome.map_err(Error::Refused),
        _ => Err(is_ending()),
    }
}

fn is_ending() -> Error {
    Error::Refused("it is ending".to_owned())
}
