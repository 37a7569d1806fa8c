//! `regatta flow -serve`: a site's service, which the engine drives through its input and output.

use std::fs::File;
use std::io::{self, BufReader, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::mpsc;
use std::thread;

use regatta_record::Home;

use super::fleet::Fleet;
use super::host::{self, Message, Premises, scratch_base};
use super::protocol::{Order, Plan};
use super::wire::{Inbox, Wire, read_message};
use crate::config::Provider;
use crate::site::{Event, Reporter, Site};

/// Its first line, which ends with its release.
pub(super) const GREETING: &str = "serving as regatta ";

pub(crate) fn serve() -> Result<(), String> {
    let connect = || {
        let mut output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let mut input = BufReader::new(File::from(io::stdin().as_fd().try_clone_to_owned()?));
        writeln!(output, "{GREETING}{}", env!("CARGO_PKG_VERSION"))?;
        match read_message(&mut input)? {
            Order::Open(plan) => Ok((plan, input, output)),
            _ => Err(io::Error::from(io::ErrorKind::InvalidData)),
        }
    };
    let (plan, input, output) = connect().map_err(|cause| format!("no engine answers: {cause}"))?;
    let (sender, inbox) = mpsc::channel();
    host::stop_on_signals(&sender)?;
    let events = sender.clone();
    let reporter = Reporter::new(move |event| drop(events.send(Message::Site(event))));
    let premises = Premises::new(&plan.terms, &base(&plan), reporter.clone())?;
    let site: Box<dyn Site> = match plan.site.provider {
        Provider::Batch(system) => {
            Box::new(Fleet::open(system, &plan, &home(&plan), premises.context.clone())?)
        }
        Provider::Local => {
            let site = premises.local_site()?;
            let slots = plan.site.coasters.as_ref().and_then(|it| it.tasks_per_node);
            reporter.report(Event::Room(slots.unwrap_or_else(|| site.default_parallelism())));
            Box::new(site)
        }
    };
    let (wire, outbox) = Wire::new();
    let orders = Inbox::new(premises.root.clone(), move |it| drop(sender.send(Message::Heard(it))));
    thread::spawn(move || outbox.write_to(output));
    thread::spawn(move || orders.read_from(input));
    host::attend(&premises, site, wire, &inbox);
    Ok(())
}

/// A directory that the nodes of a cluster can be expected to see.
fn home(plan: &Plan) -> PathBuf {
    let given = plan.site.options.get("userHomeOverride");
    given.map_or_else(|| Home::from_env().root().join("sites"), PathBuf::from)
}

fn base(plan: &Plan) -> PathBuf {
    let site = &plan.site;
    match (site.provider, &site.work_directory) {
        (Provider::Local, work) => scratch_base(site.scratch.as_deref().or(work.as_deref())),
        (Provider::Batch(_), Some(work)) if site.login.is_some() => work.into(),
        (Provider::Batch(_), _) => home(plan),
    }
}
