//! The engine's end of a site that is not plain local execution. It keeps the site's service going.

use std::ops::ControlFlow;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use super::batch_site::LEAST_PARALLELISM;
use super::client::Client;
use super::connection::Connection;
use super::protocol::{Report, ServerSettings, ServicePlan};
use super::threaded_site::{Call, ThreadedSite};
use super::wire::Received;
use crate::config::{Config, Provider, SiteConfig, Staging};
use crate::site::{AttemptId, Context, Event, FailureKind, Site};
use crate::threads::Threads;

/// How often in a row a service may be lost, with no task done, before its site is down.
const MAX_LOSSES: u32 = 3;

/// What the site's thread is told.
enum Message {
    FromEngine(Call),
    FromService(Received<Report>),
}

impl From<Call> for Message {
    fn from(call: Call) -> Self {
        Self::FromEngine(call)
    }
}

/// Opens a site, which connects in the background.
pub(crate) fn open(config: &Config, site: &SiteConfig, context: Context) -> Box<dyn Site> {
    let plan = plan(config, site, &context);
    let default_parallelism = match (&site.pilots, site.provider) {
        // The service will say how many cores it has.
        (_, Provider::Local) => 1,
        (Some(_), _) if plan.has_other_sites => LEAST_PARALLELISM,
        // Pilots are sized by the tasks that wait for them.
        (Some(_), _) => 16_384,
        (None, _) if plan.clustering.is_some() => 1000,
        (None, _) => 100,
    };
    let (queue, inbox) = mpsc::channel();
    let site = RemoteSite {
        plan,
        context,
        queue: queue.clone(),
        transfers: Threads::new(config.transfer_throttle),
        service: None,
        losses: 0,
        services_started: 0,
    };
    let thread = thread::spawn(move || site.serve(&inbox));
    Box::new(ThreadedSite { queue, thread, default_parallelism })
}

fn plan(config: &Config, site: &SiteConfig, context: &Context) -> ServicePlan {
    let number = config.sites.iter().position(|other| other.name == site.name).unwrap_or(0);
    let batch_sites = config.sites.iter().filter(|site| site.provider != Provider::Local).count();
    let share_of_submitters = config.submit_throttle / batch_sites.max(1);
    let may_share =
        site.login.is_none() || site.staging.is_none_or(|staging| staging == Staging::Shared);
    ServicePlan {
        site: site.clone(),
        job_prefix: format!("regatta-{}-{number}", context.run),
        stale_prefixes: context.resumed.iter().map(|run| format!("regatta-{run}-")).collect(),
        clustering: config.clustering,
        submitters: config.site_submit_throttle.min(share_of_submitters),
        ports: config.ports,
        has_other_sites: config.sites.len() > 1,
        settings: ServerSettings {
            run: context.run.clone(),
            output_root: context.output_root.clone(),
            may_share,
            keeps_directories: site.keep_directories,
            transfers: config.transfer_throttle,
            log_filter: regatta_node::log::filter(),
        },
    }
}

/// A service that has been started, and has not been lost.
struct Service {
    connection: Connection,
    client: Client,
}

/// Passes the engine's calls to the site's service, and starts another when that is lost.
struct RemoteSite {
    plan: ServicePlan,
    context: Context,
    /// The sending end of this site's own queue.
    queue: Sender<Message>,
    /// The threads that send files to the service.
    transfers: Threads,
    service: Option<Service>,
    /// How many services have been lost since a task last succeeded.
    losses: u32,
    services_started: u32,
}

impl RemoteSite {
    fn serve(mut self, inbox: &Receiver<Message>) {
        // An earlier run's jobs are cancelled even if this one has no task for the site.
        self.connect();
        for message in inbox {
            if self.receive(message).is_break() {
                break;
            }
        }
        if let Some(Service { connection, client }) = self.service {
            client.dismiss();
            connection.close();
        }
    }

    /// Starts a service, unless there is one or the site is down.
    fn connect(&mut self) {
        if self.service.is_some() || self.losses >= MAX_LOSSES {
            return;
        }
        self.services_started += 1;
        let job_prefix = format!("{}.{}-", self.plan.job_prefix, self.services_started);
        let plan = ServicePlan { job_prefix: job_prefix.clone(), ..self.plan.clone() };
        self.plan.stale_prefixes.push(job_prefix);
        let queue = self.queue.clone();
        let deliver = move |received| drop(queue.send(Message::FromService(received)));
        // A host that has just dropped us gets a moment to recover.
        let pause = Duration::from_secs(self.losses.into());
        match Connection::open(plan, &self.context, pause, deliver) {
            Ok((connection, wire)) => {
                let client = Client::new(wire, &self.context.output_root);
                self.service = Some(Service { connection, client });
            }
            Err(cause) => {
                self.losses = MAX_LOSSES;
                self.context.reporter.report(Event::Down(cause.to_string()));
            }
        }
    }

    fn receive(&mut self, message: Message) -> ControlFlow<()> {
        match message {
            Message::FromEngine(Call::Submit(attempt)) => {
                self.connect();
                match &mut self.service {
                    Some(service) => service.client.submit(*attempt),
                    None => self.lose(attempt.id, "could not be sent to its site"),
                }
            }
            Message::FromEngine(Call::Cancel(id)) => {
                if let Some(service) = &self.service {
                    service.client.cancel(id);
                }
            }
            Message::FromEngine(Call::CaptureStacks(attempts)) => {
                if let Some(service) = &self.service {
                    service.client.capture_stacks(&attempts);
                }
            }
            Message::FromEngine(Call::Close) => return ControlFlow::Break(()),
            Message::FromService(Received::Message(report, files)) => {
                let Some(service) = &mut self.service else { return ControlFlow::Continue(()) };
                for event in service.client.receive(report, files, &mut self.transfers) {
                    if matches!(event, Event::Ended { result: Ok(_), .. }) {
                        self.losses = 0;
                    }
                    self.context.reporter.report(event);
                }
            }
            Message::FromService(Received::Closed(cause)) => self.on_disconnect(&cause),
        }
        ControlFlow::Continue(())
    }

    fn on_disconnect(&mut self, cause: &str) {
        let Some(Service { connection, client }) = self.service.take() else { return };
        let reason = connection.explain_loss(cause);
        tracing::warn!("lost the service of the site `{}`: {reason}", self.plan.site.name);
        self.losses += 1;
        if self.losses >= MAX_LOSSES {
            self.context.reporter.report(Event::Down(reason.clone()));
        }
        let cause = format!("was lost with the connection to its site: {reason}");
        for attempt in client.attempts() {
            self.lose(attempt, &cause);
        }
    }

    fn lose(&self, attempt: AttemptId, cause: &str) {
        self.context.reporter.report(Event::failed(attempt, FailureKind::Lost, cause));
    }
}
