//! A site on a batch system: jobs whose workers connect back and are given tasks.
//!
//! A job is a pilot, a cluster of short tasks, or one task. The [`planner`] decides, the [`office`]
//! deals with the batch system, and the [`harbour`] joins the two to the workers.

mod harbour;
mod office;
mod planner;
mod rules;
#[cfg(test)]
mod tests;

use std::net::ToSocketAddrs;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

use harbour::Harbour;
use office::Office;
use planner::JobId;
use regatta_batch::queue::{Ending, Queue, System};
use regatta_launch::link::{self, Contact, Listener};
use rules::{Packing, Rules};

use super::protocol::{Hello, Order, Plan, Report, Terms};
use super::wire::{Heard, Inbox, Wire};
use super::worker::Ticket;
use crate::config::Staging;
use crate::site::{Attempt, AttemptId, Context, Site};

/// The tasks that a site of pilots may hold, beside other sites, before it has any worker.
pub(super) const LEAST_ROOM: usize = 16;

enum Message {
    Submit(Box<Attempt>),
    Cancel(AttemptId),
    Close,
    Joined(Hello, Wire<Order>),
    /// From the worker on that node of that job.
    Heard(JobId, u32, Heard<Report>),
    /// With the batch system's id for it.
    Submitted(JobId, Result<String, String>),
    /// The jobs that are over.
    Polled(Result<Vec<(JobId, Ending)>, String>),
}

pub(super) struct Fleet {
    sender: Sender<Message>,
    thread: JoinHandle<()>,
}

impl Fleet {
    /// `home` is where the jobs' scripts and logs go.
    pub(super) fn open(
        system: System,
        plan: &Plan,
        home: &Path,
        context: Context,
    ) -> Result<Self, String> {
        let (site, (sender, inbox)) = (&plan.site, mpsc::channel());
        let contact = listen(plan, context.landing_root.clone(), sender.clone())
            .map_err(|cause| format!("cannot listen for workers: {cause}"))?;
        let terms = Terms {
            landing_root: context.landing_root.clone(),
            may_share: site.staging != Some(Staging::Link),
            ..plan.terms.clone()
        };
        // A worker starts in another directory than this process did.
        let anchored = |path: &String| match std::path::absolute(path) {
            Ok(absolute) if !path.starts_with('$') => absolute.to_string_lossy().into_owned(),
            _ => path.clone(),
        };
        let scratch = site.scratch.as_ref().or(site.work_directory.as_ref()).map(anchored);
        let ticket = Ticket { contact, terms, scratch };
        let office =
            Office::open(system, plan, home, (&ticket, &context.executable), sender.clone())
                .map_err(|cause| {
                    format!("cannot make a directory for jobs in {}: {cause}", home.display())
                })?;
        let plan = plan.clone();
        let thread = thread::spawn(move || {
            let rules = rules_for(&plan, office.queue);
            Harbour::new(rules, office, context, &plan).serve(&inbox);
        });
        Ok(Self { sender, thread })
    }
}

/// What the configuration leaves out, Slurm can say.
fn rules_for(plan: &Plan, queue: Queue) -> Rules {
    let site = &plan.site;
    let offers = (queue.system == System::Slurm).then(|| queue.offers(None).ok()).flatten();
    let named = site.options.get("jobQueue");
    let offer = offers
        .into_iter()
        .flatten()
        .find(|it| named.map_or(it.is_default, |name| *name == it.name));
    let given = site.options.get("tasksPerNode").and_then(|count| count.trim().parse().ok());
    let packing =
        site.coasters.clone().map(Packing::Pilots).or(plan.clustering.map(Packing::Clusters));
    Rules {
        packing: packing.unwrap_or(Packing::Single),
        cores: given.filter(|cores| *cores > 0).or(offer.as_ref().map(|it| it.cores_per_node)),
        limit: offer.and_then(|offer| offer.max_walltime),
    }
}

/// Admits workers for as long as this process lives.
fn listen(plan: &Plan, landing_root: PathBuf, fleet: Sender<Message>) -> std::io::Result<Contact> {
    let named =
        plan.site.options.get("internalHostName").map(|name| (name.as_str(), 0).to_socket_addrs());
    let addresses: Option<Vec<_>> =
        named.transpose()?.map(|found| found.map(|it| it.ip()).collect());
    let is_local = addresses.as_ref().is_some_and(|all| all.iter().all(|it| it.is_loopback()));
    let (first, last) = plan.ports.unwrap_or((0, 0));
    let listener = Listener::bind_within(!is_local, first..=last)?;
    let mut contact = listener.contact().clone();
    addresses.into_iter().for_each(|addresses| contact.use_only(addresses));
    // Each worker takes a descriptor.
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    let raised = rustix::process::Rlimit { current: limit.maximum, ..limit };
    let _ = rustix::process::setrlimit(rustix::process::Resource::Nofile, raised);
    let admit = move |hello: Hello, out: link::Sender, link: link::Receiver| {
        let (job, node, fleet, (wire, outbox)) =
            (JobId(hello.job), hello.node, fleet.clone(), Wire::new());
        drop(fleet.send(Message::Joined(hello, wire)));
        let deliver = move |heard| drop(fleet.send(Message::Heard(job, node, heard)));
        tokio::spawn(outbox.send_over(out));
        tokio::spawn(Inbox::new(landing_root.clone(), deliver).receive_from::<Report>(link));
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    thread::spawn(move || runtime.block_on(listener.serve(admit)));
    Ok(contact)
}

impl Site for Fleet {
    fn default_parallelism(&self) -> usize {
        LEAST_ROOM
    }

    fn submit(&mut self, attempt: Attempt) {
        let _ = self.sender.send(Message::Submit(Box::new(attempt)));
    }

    fn cancel(&mut self, attempt: AttemptId) {
        let _ = self.sender.send(Message::Cancel(attempt));
    }

    fn close(self: Box<Self>) {
        let _ = self.sender.send(Message::Close);
        let _ = self.thread.join();
    }
}
