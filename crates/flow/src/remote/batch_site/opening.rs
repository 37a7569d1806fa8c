//! Sets up a batch site: the listener for its workers, its rules, and its thread.

use std::net::{IpAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Sender};
use std::{io, thread};

use regatta_batch::queue::{Queue, System};
use regatta_node::link::{self, Contact, Listener, Reach};

use super::batch_client::BatchClient;
use super::driver::Driver;
use super::message::Message;
use super::planning::BatchJobId;
use super::rules::{JobKind, LEAST_PARALLELISM, ShapeRules};
use crate::config::Staging;
use crate::remote::error::Error;
use crate::remote::protocol::{Hello, Report, ServerSettings, ServicePlan, WorkerInvitation};
use crate::remote::threaded_site::ThreadedSite;
use crate::remote::wire::{Inbox, Wire};
use crate::resources::{Resources, StatedResources};
use crate::site::{Context, Event, Site};

/// Opens a site on this host's batch system. `home` is where the jobs' scripts and logs go.
pub(in crate::remote) fn open(
    system: System,
    plan: &ServicePlan,
    home: &Path,
    context: Context,
) -> Result<Box<dyn Site>, Error> {
    let site = &plan.site;
    let (queue, inbox) = mpsc::channel();
    let contact =
        listen(plan, context.output_root.clone(), queue.clone()).map_err(Error::CannotListen)?;
    let invitation = WorkerInvitation {
        contact,
        settings: ServerSettings {
            output_root: context.output_root.clone(),
            may_share: site.staging != Some(Staging::Link),
            ..plan.settings.clone()
        },
        scratch: site.scratch.as_deref().or(site.work_directory.as_deref()).map(anchored),
        slots_may_spread: system == System::GridEngine,
    };
    let batch =
        BatchClient::open(system, plan, home, &invitation, &context.executable, queue.clone())
            .map_err(|cause| Error::NoDirectory { path: home.into(), cause })?;
    let plan = plan.clone();
    let thread = thread::spawn(move || {
        let rules = rules_for(&plan, &batch.queue);
        context.reporter.report(Event::Nodes(rules.nodes.clone()));
        Driver::new(rules, batch, context, &plan).serve(&inbox);
    });
    Ok(Box::new(ThreadedSite { queue, thread, default_parallelism: LEAST_PARALLELISM }))
}

/// Makes a path absolute, since a worker starts in another directory than this process did. One that
/// starts with a variable is left to the worker.
fn anchored(path: &str) -> String {
    match std::path::absolute(path) {
        Ok(absolute) if !path.starts_with('$') => absolute.to_string_lossy().into_owned(),
        _ => path.to_owned(),
    }
}

/// What the configuration leaves out, Slurm can say.
fn rules_for(plan: &ServicePlan, queue: &Queue) -> ShapeRules {
    let site = &plan.site;
    let destinations =
        if queue.system == System::Slurm { queue.destinations(None) } else { Ok(Vec::new()) };
    let partition = destinations.unwrap_or_default().into_iter().find(|destination| {
        site.options
            .get("jobQueue")
            .map_or(destination.is_default, |name| *name == destination.name)
    });
    let given_cores = site.options.get("tasksPerNode").and_then(|count| count.trim().parse().ok());
    let stated = StatedResources {
        cores: site.node.cores.or(given_cores.filter(|cores| *cores > 0)),
        ..site.node
    };
    let offered = partition.iter().flat_map(|partition| &partition.node_kinds);
    let offered = offered.map(|kind| Resources {
        cores: kind.cores,
        memory: kind.memory.unwrap_or(u64::MAX),
        gpus: kind.gpus,
    });
    let mut nodes: Vec<_> = offered.map(|offered| stated.or(offered)).collect();
    if nodes.is_empty() {
        nodes.push(stated.or(Resources::UNLIMITED));
    }
    nodes.sort_unstable_by_key(|node| (node.gpus, node.cores, node.memory));
    let job_kind =
        site.pilots.clone().map(JobKind::Pilots).or(plan.clustering.map(JobKind::Clusters));
    ShapeRules {
        job_kind: job_kind.unwrap_or(JobKind::Single),
        nodes,
        max_walltime: partition.and_then(|partition| partition.max_walltime),
    }
}

/// Admits workers for as long as this process lives.
fn listen(plan: &ServicePlan, output_root: PathBuf, site: Sender<Message>) -> io::Result<Contact> {
    let named: Option<Vec<IpAddr>> = match plan.site.options.get("internalHostName") {
        Some(name) => Some((name.as_str(), 0).to_socket_addrs()?.map(|found| found.ip()).collect()),
        None => None,
    };
    let is_local = named.as_ref().is_some_and(|all| all.iter().all(IpAddr::is_loopback));
    let reach = if is_local { Reach::ThisHost } else { Reach::OtherHosts };
    let listener = Listener::bind(reach, plan.ports.map(|(first, last)| first..=last))?;
    let mut contact = listener.contact().clone();
    if let Some(addresses) = named {
        contact.use_only(addresses);
    }
    // Each worker takes a descriptor.
    regatta_node::limits::raise_descriptor_limit();
    let admit = move |hello: Hello, sending: link::Sender, receiving: link::Receiver| {
        let job = BatchJobId(hello.job);
        let node = hello.node;
        let (wire, outbox) = Wire::new();
        let site = site.clone();
        drop(site.send(Message::WorkerJoined(hello, wire)));
        let deliver = move |received| drop(site.send(Message::FromWorker { job, node, received }));
        tokio::spawn(outbox.send_over(sending));
        tokio::spawn(Inbox::new(output_root.clone(), deliver).receive_from::<Report>(receiving));
    };
    thread::spawn(move || link::block_on(listener.serve(admit)));
    Ok(contact)
}
