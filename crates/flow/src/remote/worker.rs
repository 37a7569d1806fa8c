//! `regatta flow -worker`: what a batch job runs on each of its nodes.

use std::path::Path;
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Sender};
use std::time::Duration;
use std::{env, fs, io, thread};

use regatta_batch::allocation::Allocation;
use regatta_launch::link::Contact;
use serde::{Deserialize, Serialize};

use super::host::{self, Message, Premises, scratch_base};
use super::protocol::{Hello, Terms};
use super::wire::{Inbox, Wire};
use crate::site::{Event, Failure, FailureKind, Reporter};

/// A batch system that ends a job signals its apps and its worker in any order. A failure is held
/// back this long, so that an app which died first is not blamed.
const DOUBT: Duration = Duration::from_secs(1);

/// What workers read from a file that only their user can. It holds the link's key.
#[derive(Serialize, Deserialize)]
pub(super) struct Ticket {
    pub(super) contact: Contact,
    pub(super) terms: Terms,
    pub(super) scratch: Option<String>,
}

/// `words` are the ticket's path, the job's number, its number of nodes, and this node's position.
pub(crate) fn work(words: &[String]) -> Result<(), String> {
    let parsed = || match words {
        [path, job, nodes, node] => {
            Some((path, job.parse().ok()?, nodes.parse().ok()?, node.parse().ok()?))
        }
        _ => None,
    };
    let (path, job, nodes, node) =
        parsed().ok_or("a worker is started only by a site's service")?;
    let read = || io::Result::Ok(serde_json::from_slice::<Ticket>(&fs::read(path)?)?);
    let ticket = read().map_err(|cause| format!("cannot read {path}: {cause}"))?;
    let (sender, inbox) = mpsc::channel();
    host::stop_on_signals(&sender)?;
    let base = scratch_base(ticket.scratch.as_deref());
    let premises = Premises::new(&ticket.terms, &base, reporter(sender.clone()))?;
    let site = Box::new(premises.local_site()?);
    let others = if node == 0 && nodes > 1 { start_others(path, job, nodes)? } else { Vec::new() };
    let host = env::var("SLURMD_NODENAME").unwrap_or_else(|_| regatta_launch::host_name());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|cause| cause.to_string())?;
    let connected = runtime.block_on(async {
        let (mut out, link) = ticket.contact.connect().await?;
        out.send(&Hello { job, node, host }).await.map(|_| (out, link))
    });
    let (out, link) = connected
        .map_err(|cause| format!("cannot reach the host that submitted this job: {cause}"))?;
    let (wire, outbox) = Wire::new();
    let orders = Inbox::new(premises.root.clone(), move |it| drop(sender.send(Message::Heard(it))));
    thread::spawn(move || {
        runtime.block_on(async { tokio::join!(outbox.send_over(out), orders.receive_from(link)).1 })
    });
    host::attend(&premises, site, wire, &inbox);
    drop(premises);
    // The job ends with this process, and the others have their own clearing up to do.
    others.into_iter().for_each(|mut other| drop(other.wait()));
    Ok(())
}

fn reporter(sender: Sender<Message>) -> Reporter {
    Reporter::new(move |event| {
        if matches!(event, Event::Ended { result: Err(Failure { kind: FailureKind::App, .. }), .. })
        {
            let sender = sender.clone();
            thread::spawn(move || {
                thread::sleep(DOUBT);
                drop(sender.send(Message::Site(event)));
            });
        } else {
            drop(sender.send(Message::Site(event)));
        }
    })
}

/// Starts a worker on each of the job's other nodes.
fn start_others(ticket: &str, job: u64, nodes: usize) -> Result<Vec<Child>, String> {
    let allocation = Allocation::current().map_err(|cause| cause.to_string())?;
    let allocation = allocation.filter(|it| it.hosts.len() >= nodes);
    let allocation =
        allocation.ok_or(format!("the job was not given the {nodes} nodes it asked for"))?;
    let here =
        allocation.hosts.iter().position(|it| Some(&it.name) == allocation.this_host.as_ref());
    let others = allocation.hosts.iter().enumerate().filter(|(at, _)| *at != here.unwrap_or(0));
    let start = |(node, (_, host)): (usize, (usize, &regatta_batch::allocation::Host))| {
        let [program, ticket] = [env::current_exe()?, std::path::absolute(Path::new(ticket))?]
            .map(|path| path.to_string_lossy().into_owned());
        let mut words = vec![program, "flow".into(), "-worker".into(), ticket];
        words.extend([job.to_string(), nodes.to_string(), node.to_string()]);
        let hosts = std::slice::from_ref(&host.name);
        allocation.starter.command(hosts, &words).stdin(Stdio::null()).spawn()
    };
    let started: io::Result<_> = (1..nodes).zip(others).map(start).collect();
    started.map_err(|cause| format!("cannot start workers on the other nodes: {cause}"))
}
