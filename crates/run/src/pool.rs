//! A *pool* is a launcher in the background, whose agents outlive their jobs.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use regatta_host::whole_file::{self, Draft};
use regatta_launch::session::{Notice, Request};
use regatta_launch::{Channel, Cluster, Launcher, Lifetime};
use regatta_node::link::Contact;
use regatta_node::{Guard, background, log, terminal};
use regatta_record::Home;

use crate::error::Error;
use crate::live;

const MAX_NAME_LENGTH: usize = 64;

/// The file by which a pool is found.
fn contact_file(home: &Home, name: &str) -> Result<PathBuf, Error> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    if name.is_empty() || name.len() > MAX_NAME_LENGTH || !name.chars().all(is_allowed) {
        return Err(Error::BadPoolName);
    }
    Ok(home.root().join("pools").join(format!("{name}.json")))
}

/// How the pool of this name is reached.
pub fn contact(home: &Home, name: &str) -> Result<Contact, Error> {
    let path = contact_file(home, name)?;
    Contact::read(&path)
        .map_err(Error::in_file(&path))?
        .ok_or_else(|| Error::NoSuchPool(name.into()))
}

/// Becomes a pool in the background, until that is stopped. Once every agent runs, `on_ready` is
/// called and the user's command ends. No thread may have been started.
pub fn serve(
    home: &Home,
    name: &str,
    cluster: Cluster,
    on_ready: impl FnOnce() + Send + 'static,
) -> Result<(), Error> {
    let path = contact_file(home, name)?;
    let starting = background::start().map_err(Error::in_step("going into the background"))?;
    let guard = Guard::for_ranks().map_err(Error::in_step("starting the guard"))?;
    if contact(home, name).is_ok_and(|contact| live::status(&contact).is_ok()) {
        return Err(Error::PoolIsRunning(name.into()));
    }
    let launcher =
        Launcher::new(guard, cluster).map_err(Error::in_step("opening the pool's port"))?;
    let contact = launcher.contact().clone();
    let owner = move |channel: Channel| {
        await_agents(&channel)?;
        let log_file = publish(&path, &contact).map_err(Error::in_file(&path))?;
        on_ready();
        starting.ready(&log_file).map_err(Error::in_step("going into the background"))?;
        let send = channel.sender();
        log::follow(&log::filter());
        log::send_to(move |entry| {
            terminal::say(entry);
            send(Request::ShareLogEntry(entry.to_owned()));
        });
        while channel.receive().is_some_and(|notice| !matches!(notice, Notice::Ended(_))) {}
        fs::remove_file(&path).map_err(Error::in_file(&path))
    };
    let result = launcher.run(Lifetime::Pool, regatta_observe::make, owner);
    result.map_err(Error::in_step("starting the pool"))?.unwrap_or(Ok(()))
}

fn await_agents(channel: &Channel) -> Result<(), Error> {
    channel.send(Request::AwaitAgents);
    loop {
        match channel.receive() {
            Some(Notice::Warning(text)) => terminal::warn(&text),
            Some(Notice::Ended(outcome)) => {
                return Err(Error::Refused(outcome.failure.unwrap_or_default()));
            }
            _ => return Ok(()),
        }
    }
}

/// Writes a pool's contact file, and makes the file for its log beside that.
fn publish(path: &Path, contact: &Contact) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(whole_file::folder_of(path))?;
    let log_file = File::create(path.with_extension("log"))?;
    let draft = Draft::new(path, whole_file::PRIVATE)?;
    draft.file().write_all(&contact.to_file_content())?;
    draft.publish()?;
    Ok(log_file)
}

/// Ends a pool and its jobs, and waits for that.
pub fn stop(home: &Home, name: &str) -> Result<(), Error> {
    // The pool answers by closing the link, once its jobs and agents have ended.
    let Err(error) = regatta_launch::ask(&contact(home, name)?, &Request::Stop, None) else {
        return Ok(());
    };
    match error.kind() {
        io::ErrorKind::UnexpectedEof => Ok(()),
        // It was killed, and has left its file.
        io::ErrorKind::ConnectionRefused => {
            let path = contact_file(home, name)?;
            fs::remove_file(&path).map_err(Error::in_file(&path))
        }
        _ => Err(Error::NoAnswer(error)),
    }
}
