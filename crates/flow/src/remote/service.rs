//! `regatta flow -serve`: a site's service, which the engine drives through its input and output.

use std::fs::File;
use std::io::{self, BufReader, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::mpsc;
use std::thread;

use regatta_node::log;
use regatta_record::Home;

use super::batch_site;
use super::error::Error;
use super::host_directory::{HostDirectory, scratch_base};
use super::protocol::{GREETING, Order, ServicePlan};
use super::server::{self, Message};
use super::wire::{Inbox, Wire, read_message};
use crate::config::Provider;
use crate::local::LocalNode;
use crate::site::{Event, Reporter, Site};

/// Serves the engine that started this process, until that closes the site or is gone.
pub(crate) fn serve() -> Result<(), Error> {
    let mut output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let mut input = BufReader::new(File::from(io::stdin().as_fd().try_clone_to_owned()?));
    let plan = greet_engine(&mut input, &mut output).map_err(Error::NoEngine)?;
    log::follow(&plan.settings.log_filter);
    log::send_to_stderr();
    tracing::info!("serving the site `{}`", plan.site.name);

    let (sender, inbox) = mpsc::channel();
    let events = sender.clone();
    let reporter = Reporter::new(move |event| drop(events.send(Message::FromSite(event))));
    let directory = HostDirectory::create(&plan.settings, &base(&plan), reporter.clone())?;
    server::stop_on_signals(&sender)?;
    let site: Box<dyn Site> = match plan.site.provider {
        Provider::Batch(system) => {
            batch_site::open(system, &plan, &shared_home(&plan), directory.context.clone())?
        }
        Provider::Local => {
            let site = directory.local_site(LocalNode::of_site(&plan.site))?;
            reporter.report(Event::Parallelism(site.default_parallelism()));
            Box::new(site)
        }
    };
    let (wire, outbox) = Wire::new();
    let deliver = move |received| drop(sender.send(Message::FromClient(received)));
    let orders = Inbox::new(directory.path.clone(), deliver);
    thread::spawn(move || outbox.write_to(output));
    thread::spawn(move || orders.read_from(input));
    server::serve(&directory, site, wire, &inbox);
    Ok(())
}

fn greet_engine(input: &mut BufReader<File>, output: &mut File) -> io::Result<Box<ServicePlan>> {
    writeln!(output, "{GREETING}{}", env!("CARGO_PKG_VERSION"))?;
    match read_message(input)? {
        Order::Open(plan) => Ok(plan),
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}

/// A directory that the nodes of a cluster can be expected to see.
fn shared_home(plan: &ServicePlan) -> PathBuf {
    let given = plan.site.options.get("userHomeOverride");
    given.map_or_else(|| Home::from_env().root().join("sites"), PathBuf::from)
}

/// Where the service makes its own directory.
fn base(plan: &ServicePlan) -> PathBuf {
    let site = &plan.site;
    match (site.provider, &site.work_directory) {
        (Provider::Local, work) => scratch_base(site.scratch.as_deref().or(work.as_deref())),
        (Provider::Batch(_), Some(work)) if site.login.is_some() => work.into(),
        (Provider::Batch(_), _) => shared_home(plan),
    }
}
