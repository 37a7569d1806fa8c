//! Sites on batch systems and other hosts.
//!
//! Each such site has a *service*: a process of ours on the host that submits its jobs, started
//! directly or through ssh. It runs tasks itself, or keeps a [`fleet`] of batch jobs whose
//! *workers* connect to it.
//!
//! ```text
//! engine --(pipe or ssh)--> service --(encrypted link)--> workers
//! ```
//!
//! Both hops are the same thing: a [`client`] at the near end gives attempts and files to a
//! [`host`] at the far end, which runs them on a [`Site`]. A host clears up and leaves when its
//! client is gone, so even a killed engine leaves no job behind.

mod cache;
mod client;
mod connection;
mod fleet;
mod host;
mod parcel;
mod protocol;
mod service;
mod wire;
mod worker;

use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

use client::Client;
use connection::Connection;
use protocol::{Plan, Report, Terms};
pub(crate) use service::serve;
use wire::Heard;
pub(crate) use worker::work;

use crate::config::{Config, Provider, SiteConfig, Staging};
use crate::site::{Attempt, AttemptId, Context, Event, FailureKind, Site};
use crate::threads::Threads;

/// How often in a row a service may be lost, with no task done, before its site is down.
const MAX_BREAKS: u32 = 3;

enum Message {
    Submit(Box<Attempt>),
    Cancel(AttemptId),
    Heard(Heard<Report>),
    Close,
}

/// Any site that is not plain local execution.
pub(crate) struct RemoteSite {
    sender: Sender<Message>,
    thread: JoinHandle<()>,
    parallelism: usize,
}

impl RemoteSite {
    pub(crate) fn open(config: &Config, site: &SiteConfig, context: Context) -> Self {
        let number = config.sites.iter().position(|other| other.name == site.name).unwrap_or(0);
        let batch_sites = config.sites.iter().filter(|it| it.provider != Provider::Local).count();
        let plan = Plan {
            site: site.clone(),
            name: format!("regatta-{}-{number}", context.run),
            stale: Vec::from_iter(context.resumed.iter().map(|run| format!("regatta-{run}-"))),
            clustering: config.clustering,
            submitters: config
                .site_submit_throttle
                .min(config.submit_throttle / batch_sites.max(1)),
            ports: config.ports,
            has_rivals: config.sites.len() > 1,
            terms: Terms {
                run: context.run.clone(),
                landing_root: context.landing_root.clone(),
                may_share: site.login.is_none()
                    || site.staging.is_none_or(|it| it == Staging::Shared),
                keeps_directories: site.keep_directories,
                transfers: config.transfer_throttle,
            },
        };
        let parallelism = match (&site.coasters, site.provider) {
            // The service will say how many cores it has.
            (_, Provider::Local) => 1,
            (Some(_), _) if plan.has_rivals => fleet::LEAST_ROOM,
            // Pilots are sized by the tasks that wait for them.
            (Some(_), _) => 16_384,
            (None, _) if plan.clustering.is_some() => 1000,
            (None, _) => 100,
        };
        let (sender, inbox) = mpsc::channel();
        let transfers = Threads::new(config.transfer_throttle);
        let mut keeper = Keeper {
            plan,
            context,
            sender: sender.clone(),
            transfers,
            link: None,
            breaks: 0,
            made: 0,
        };
        let thread = thread::spawn(move || {
            // An earlier run's jobs are cancelled even if this one has no task for the site.
            keeper.connect();
            inbox.iter().map_while(|message| keeper.receive(message)).for_each(drop);
            keeper.link.into_iter().for_each(|(connection, client)| connection.close(client));
        });
        Self { sender, thread, parallelism }
    }
}

impl Site for RemoteSite {
    fn default_parallelism(&self) -> usize {
        self.parallelism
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

/// Keeps a site's service going.
struct Keeper {
    plan: Plan,
    context: Context,
    sender: Sender<Message>,
    transfers: Threads,
    link: Option<(Connection, Client)>,
    breaks: u32,
    /// How many services have been started.
    made: u32,
}

impl Keeper {
    fn connect(&mut self) {
        if self.link.is_some() || self.breaks >= MAX_BREAKS {
            return;
        }
        self.made += 1;
        let plan = Plan { name: format!("{}.{}-", self.plan.name, self.made), ..self.plan.clone() };
        self.plan.stale.push(plan.name.clone());
        let sender = self.sender.clone();
        let deliver = move |heard| drop(sender.send(Message::Heard(heard)));
        // A host that has just dropped us gets a moment to recover.
        let pause = std::time::Duration::from_secs(self.breaks.into());
        match Connection::open(plan, &self.context, pause, deliver) {
            Ok((connection, wire)) => {
                self.link = Some((connection, Client::new(wire, &self.context.landing_root)));
            }
            Err(cause) => {
                self.breaks = MAX_BREAKS;
                self.context.reporter.report(Event::Down(cause.to_string()));
            }
        }
    }

    /// Gives nothing when it is time to stop.
    fn receive(&mut self, message: Message) -> Option<()> {
        match message {
            Message::Submit(attempt) => {
                self.connect();
                match &mut self.link {
                    Some((_, client)) => client.submit(*attempt),
                    None => self.lose(attempt.id, "could not be sent to its site"),
                }
            }
            Message::Cancel(id) => self.link.iter().for_each(|(_, client)| client.cancel(id)),
            Message::Heard(Heard::Message(report, parcel)) => {
                let Some((_, client)) = &mut self.link else { return Some(()) };
                for event in client.hear(report, parcel, &mut self.transfers) {
                    if matches!(event, Event::Ended { result: Ok(_), .. }) {
                        self.breaks = 0;
                    }
                    self.context.reporter.report(event);
                }
            }
            Message::Heard(Heard::Closed(cause)) => self.mourn(&cause),
            Message::Close => return None,
        }
        Some(())
    }

    fn mourn(&mut self, cause: &str) {
        let Some((connection, client)) = self.link.take() else { return };
        let reason = connection.last_words(cause);
        self.breaks += 1;
        if self.breaks >= MAX_BREAKS {
            self.context.reporter.report(Event::Down(reason.clone()));
        }
        let cause = format!("was lost with the connection to its site: {reason}");
        client.attempts().for_each(|id| self.lose(id, &cause));
    }

    fn lose(&self, attempt: AttemptId, cause: &str) {
        self.context.reporter.report(Event::failed(attempt, FailureKind::Lost, cause));
    }
}
