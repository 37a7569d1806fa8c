//! Finds live runs and pools through their contact files, and asks them things.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use regatta_launch::session::{Notice, Request, Status};
use regatta_node::link::Contact;
use regatta_record::{Home, RunId};

/// In the folder of a run, for as long as it goes on.
pub(crate) const CONTACT_FILE: &str = "contact.json";

/// How long a launcher gets to say what it is running.
const STATUS_PATIENCE: Duration = Duration::from_secs(10);

pub(crate) fn pool_file(home: &Home, name: &str) -> anyhow::Result<PathBuf> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    ensure!(
        !name.is_empty() && name.len() <= 64 && name.chars().all(allowed),
        "a pool's name is up to 64 letters, digits, dots, dashes and underscores"
    );
    Ok(home.root().join("pools").join(format!("{name}.json")))
}

pub(crate) fn pool(home: &Home, name: &str) -> anyhow::Result<Contact> {
    read(&pool_file(home, name)?)?.with_context(|| {
        format!("there is no pool `{name}`; `regatta pool start {name}` starts it")
    })
}

/// Resolves a run's name. The last run may be so new that it has a contact and no record yet.
pub(crate) fn find(home: &Home, name: &str) -> anyhow::Result<RunId> {
    let is_new =
        |run: &RunId| home.header(run).is_err() && home.dir(run).join(CONTACT_FILE).exists();
    if name == "last"
        && let Some(newest) = home.runs()?.pop().filter(is_new)
    {
        return Ok(newest);
    }
    Ok(home.find(name)?)
}

/// A run's contact, if the run has not ended in good order.
pub(crate) fn run(home: &Home, run: &RunId) -> anyhow::Result<Option<Contact>> {
    read(&home.dir(run).join(CONTACT_FILE))
}

fn read(path: &Path) -> anyhow::Result<Option<Contact>> {
    match std::fs::read(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        bytes => (|| Ok::<_, anyhow::Error>(Some(serde_json::from_slice(&bytes?)?)))()
            .with_context(|| path.display().to_string()),
    }
}

pub(crate) fn status(contact: &Contact) -> anyhow::Result<Status> {
    match regatta_launch::ask(contact, &Request::Status, Some(STATUS_PATIENCE))? {
        Notice::Status(status) => Ok(status),
        _ => bail!("it is ending"),
    }
}

/// Has a launcher carry out a request, and gives its line for the user.
pub(crate) fn command(contact: &Contact, request: &Request) -> anyhow::Result<String> {
    match regatta_launch::ask(contact, request, None).context("its launcher does not answer")? {
        Notice::Done(outcome) => outcome.map_err(anyhow::Error::msg),
        _ => bail!("it is ending"),
    }
}
