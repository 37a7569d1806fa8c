//! `regatta flow -worker`: what a batch job runs on each of its nodes.

use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

use regatta_batch::{Allocation, Host, Starter};
use regatta_node::{Child, command, log, terminal};
use rustix::stdio::{stderr, stdout};

use super::error::Error;
use super::host_directory::{HostDirectory, scratch_base};
use super::protocol::{Hello, WorkerInvitation};
use super::server::{self, Message};
use super::wire::{Inbox, Wire};
use crate::local::LocalNode;
use crate::site::{Event, Failure, FailureKind, Reporter};

/// A batch system that ends a job signals its apps and its worker in any order. A failure is held
/// back this long, so that an app which died first is not blamed.
const FAILURE_DELAY: Duration = Duration::from_secs(1);
/// How long the job's other workers get to clear up. The job ends when its first worker does.
const OTHERS_TIME_LIMIT: Duration = Duration::from_secs(60);

/// A worker's command line.
struct Arguments {
    /// The file that holds the [`WorkerInvitation`].
    invitation: PathBuf,
    /// The service's own number for the batch job.
    job: u64,
    /// How many nodes the job asked for.
    nodes: usize,
    /// This node's position in the job.
    node: u32,
}

impl Arguments {
    fn parse(words: &[String]) -> Option<Self> {
        let [invitation, job, nodes, node] = words else { return None };
        Some(Self {
            invitation: std::path::absolute(invitation).ok()?,
            job: job.parse().ok()?,
            nodes: nodes.parse().ok()?,
            node: node.parse().ok()?,
        })
    }

    /// The command line of the worker on another node of the job.
    fn words_for(&self, node: usize) -> io::Result<Vec<String>> {
        Ok(vec![
            env::current_exe()?.to_string_lossy().into(),
            "flow".into(),
            "-worker".into(),
            self.invitation.to_string_lossy().into(),
            self.job.to_string(),
            self.nodes.to_string(),
            node.to_string(),
        ])
    }
}

/// Runs attempts for the service that submitted this batch job, until that has no more.
pub(crate) fn work(words: &[String]) -> Result<(), Error> {
    let arguments = Arguments::parse(words).ok_or(Error::NoService)?;
    let read = || Ok(serde_json::from_slice(&fs::read(&arguments.invitation)?)?);
    let invitation: WorkerInvitation =
        read().map_err(|cause| Error::Unreadable { path: arguments.invitation.clone(), cause })?;
    log::follow(&invitation.settings.log_filter);
    log::send_to_stderr();

    let (sender, inbox) = mpsc::channel();
    let base = scratch_base(invitation.scratch.as_deref());
    let directory = HostDirectory::create(&invitation.settings, &base, reporter(sender.clone()))?;
    server::stop_on_signals(&sender)?;
    let site = Box::new(directory.local_site(LocalNode::of_worker())?);
    let nodes = if arguments.node == 0 { JobNodes::find(&arguments, &invitation)? } else { None };
    let hello = Hello {
        job: arguments.job,
        node: arguments.node,
        host: env::var("SLURMD_NODENAME").unwrap_or_else(|_| regatta_host::name()),
        granted_cores: nodes.as_ref().and_then(JobNodes::granted_cores),
    };
    tracing::info!(
        "the worker of node {} of job {} connects to its service",
        hello.node,
        hello.job
    );
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let connected = runtime.block_on(async {
        let (mut sending, receiving) = invitation.contact.connect().await?;
        sending.send(&hello).await?;
        Ok((sending, receiving))
    });
    let (sending, receiving) = connected.map_err(Error::Unreachable)?;
    let others = nodes.map(|nodes| nodes.start_other_workers(&arguments)).transpose()?;

    let (wire, outbox) = Wire::new();
    let deliver = move |received| drop(sender.send(Message::FromClient(received)));
    let orders = Inbox::new(directory.path.clone(), deliver);
    thread::spawn(move || {
        runtime.spawn(outbox.send_over(sending));
        runtime.block_on(orders.receive_from(receiving));
    });
    server::serve(&directory, site, wire, &inbox);
    drop(directory);
    let deadline = Instant::now() + OTHERS_TIME_LIMIT;
    for other in others.unwrap_or_default() {
        other.ends_by(deadline);
        other.kill_group();
    }
    Ok(())
}

/// Passes the site's events to the host, and an app's failure only after [`FAILURE_DELAY`].
fn reporter(sender: Sender<Message>) -> Reporter {
    Reporter::new(move |event| {
        let is_app_failure = matches!(
            event,
            Event::Ended { result: Err(Failure { kind: FailureKind::App, .. }), .. }
        );
        if is_app_failure {
            let sender = sender.clone();
            thread::spawn(move || {
                thread::sleep(FAILURE_DELAY);
                drop(sender.send(Message::FromSite(event)));
            });
        } else {
            drop(sender.send(Message::FromSite(event)));
        }
    })
}

/// The nodes of the batch job, as its first worker finds them.
struct JobNodes {
    /// The nodes that get a worker, beginning with this one.
    hosts: Vec<Host>,
    starter: Starter,
}

impl JobNodes {
    /// Gives nothing for a job that is simply the one node that it asked for.
    fn find(arguments: &Arguments, invitation: &WorkerInvitation) -> Result<Option<Self>, Error> {
        if arguments.nodes == 1 && !invitation.slots_may_spread {
            return Ok(None);
        }
        let Some(Allocation { mut hosts, starter, this_host, .. }) = Allocation::current()? else {
            return if arguments.nodes == 1 {
                Ok(None)
            } else {
                Err(Error::TooFewNodes(arguments.nodes))
            };
        };
        if let Some(here) = hosts.iter().position(|host| Some(&host.name) == this_host.as_ref()) {
            hosts[..=here].rotate_right(1);
        }
        if starter != Starter::GridEngine {
            if hosts.len() < arguments.nodes {
                return Err(Error::TooFewNodes(arguments.nodes));
            }
            hosts.truncate(arguments.nodes);
        }
        Ok(Some(Self { hosts, starter }))
    }

    /// Grid Engine grants slots, and spreads them over as many hosts as its site's rule says.
    fn granted_cores(&self) -> Option<Vec<u32>> {
        let slots = self.hosts.iter().map(|host| host.slots.unwrap_or(1));
        if self.starter == Starter::GridEngine { Some(slots.collect()) } else { None }
    }

    fn start_other_workers(&self, arguments: &Arguments) -> Result<Vec<Child>, Error> {
        let no_input = terminal::null_device()?;
        let mut others = Vec::new();
        for (node, host) in self.hosts.iter().enumerate().skip(1) {
            for group in self.starter.group(std::slice::from_ref(&host.name)) {
                let command = self.starter.command(&group, &arguments.words_for(node)?);
                others.push(command::start(&command, [no_input.as_fd(), stdout(), stderr()])?);
            }
        }
        Ok(others)
    }
}
