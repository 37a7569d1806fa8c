//! The part of a service or a worker that takes orders from a [client](super::client). It gathers
//! an attempt's files, has a site run the attempt, and sends the outputs back.

use std::path::PathBuf;
use std::sync::mpsc::{Receiver, Sender};
use std::{fs, io};

use regatta_host::whole_file;
use regatta_node::{FileCache, signals};
use rustc_hash::FxHashMap;

use super::copies::{Copies, CopyState};
use super::host_directory::HostDirectory;
use super::protocol::{FileKey, Order, Report, shared_outputs};
use super::transfer::{ReceivedFiles, Transfer, TransferError};
use super::wire::{Received, Wire};
use crate::local::ProgramPaths;
use crate::site::{
    Attempt, AttemptDirectory, AttemptId, Direction, Event, Failure, FailureKind, Input, Site,
    Usage, version_of,
};
use crate::threads::Threads;

/// What the server's thread is told.
pub(super) enum Message {
    FromClient(Received<Order>),
    FromSite(Event),
    /// A signal asks it to stop.
    Stop,
}

/// Makes the signals that interrupt a process stop the server.
pub(super) fn stop_on_signals(sender: &Sender<Message>) -> io::Result<()> {
    let sender = sender.clone();
    signals::on_interrupt(move |signal| {
        tracing::info!("stopping on {}", signals::name(signal));
        drop(sender.send(Message::Stop));
    })
}

/// An attempt that the server has been given, and has not yet reported as ended.
struct HeldAttempt {
    /// The attempt itself, until its files are here and it goes to the site.
    waiting: Option<Box<Attempt>>,
    /// How many of its files are still on their way.
    missing: usize,
    /// The files in the cache that must stay there until it ends.
    claims: Vec<ClaimedCopy>,
    /// The paths of its outputs, within its directory.
    outputs: Vec<String>,
}

/// An input or program of an attempt that is a copy in the cache.
struct ClaimedCopy {
    key: FileKey,
    /// The name by which the attempt knows it.
    name: String,
}

/// Runs the attempts of one client.
struct Server<'a> {
    directory: &'a HostDirectory,
    site: Box<dyn Site>,
    wire: Wire<Report>,
    copies: Copies,
    programs: ProgramPaths,
    held: FxHashMap<AttemptId, HeldAttempt>,
    /// The threads that send outputs back.
    transfers: Threads,
}

/// Serves the client until it or a signal says to stop, and then closes the site.
pub(super) fn serve(
    directory: &HostDirectory,
    site: Box<dyn Site>,
    wire: Wire<Report>,
    inbox: &Receiver<Message>,
) {
    let mut server = Server {
        directory,
        site,
        wire,
        copies: Copies::new(FileCache::new(directory.path.clone())),
        programs: ProgramPaths::default(),
        held: FxHashMap::default(),
        transfers: Threads::new(directory.settings.transfers),
    };
    for message in inbox {
        match message {
            Message::Stop => break,
            Message::FromClient(Received::Closed(cause)) => {
                tracing::info!("the client is gone: {cause}");
                break;
            }
            Message::FromClient(Received::Message(order, files)) => match order {
                Order::Run(attempt, programs) => server.admit(attempt, programs),
                Order::Cancel(attempt) => server.cancel(attempt),
                Order::CaptureStacks(attempts) => server.site.capture_stacks(attempts),
                Order::File(key) => {
                    server.store(key, files.unwrap_or(Err(TransferError::Withdrawn)))
                }
                Order::Open(_) | Order::Close => break,
            },
            Message::FromSite(event) => server.relay(event),
        }
    }
    server.site.close();
}

impl Server<'_> {
    /// Takes an attempt, and asks for the files that it lacks here. For each of its commands the
    /// client may offer its own copy of the program.
    fn admit(&mut self, mut attempt: Box<Attempt>, client_programs: Vec<Option<Input>>) {
        let id = attempt.id;
        let outputs = attempt.outputs.clone();
        let mut held = HeldAttempt { waiting: None, missing: 0, claims: Vec::new(), outputs };
        for input in &mut attempt.inputs {
            input.source = self.obtain(input, id, &mut held);
        }
        for (at, copy) in client_programs.iter().enumerate().take(attempt.commands.len()) {
            let Some(copy) = copy else { continue };
            // A relative path is one from where the flow started.
            let is_relative = copy.path.contains('/') && !copy.path.starts_with('/');
            if is_relative || self.programs.find(&attempt, &copy.path).is_none() {
                let path = self.obtain(copy, id, &mut held);
                attempt.commands[at].program = path.to_string_lossy().into_owned();
            }
        }
        held.waiting = Some(attempt);
        self.held.insert(id, held);
        self.start_if_ready(id);
    }

    /// Where the attempt will find a file: in place if this host sees the same one, or else in the
    /// cache.
    fn obtain(&mut self, input: &Input, attempt: AttemptId, held: &mut HeldAttempt) -> PathBuf {
        let is_same = |metadata| version_of(&metadata) == input.version;
        if self.directory.settings.may_share && fs::metadata(&input.source).is_ok_and(is_same) {
            return input.source.clone();
        }
        let key = FileKey::of(input);
        let claim = self.copies.claim(key, attempt);
        if claim == CopyState::MustFetch {
            self.wire.send(Report::Fetch(key));
        }
        if claim != CopyState::Here {
            held.missing += 1;
        }
        held.claims.push(ClaimedCopy { key, name: input.path.clone() });
        self.copies.path(input)
    }

    fn start_if_ready(&mut self, id: AttemptId) {
        let Some(held) = self.held.get_mut(&id) else { return };
        if held.missing > 0 {
            return;
        }
        let Some(mut attempt) = held.waiting.take() else { return };
        // A copy has a version of its own, by which the next host can tell whether it sees that copy.
        for input in &mut attempt.inputs {
            if !input.source.starts_with(&self.directory.path) {
                continue;
            }
            input.version = fs::metadata(&input.source).map_or(0, |it| version_of(&it));
        }
        self.site.submit(*attempt);
    }

    /// Takes a file that the client has sent, and goes on with the attempts that waited for it.
    fn store(&mut self, key: FileKey, fetched: Transfer) {
        let (waiters, stored) = self.copies.store(key, fetched);
        if let (Some(&attempt), &Ok(ReceivedFiles { bytes, took, .. })) = (waiters.first(), &stored)
        {
            self.relay(Event::Staged { attempt, direction: Direction::In, bytes, took });
        }
        for id in waiters {
            let Some(held) = self.held.get_mut(&id) else { continue };
            held.missing -= 1;
            match &stored {
                Ok(_) => self.start_if_ready(id),
                Err(cause) => {
                    let cause = format!("could not be given a file: {cause}");
                    self.relay(Event::failed(id, FailureKind::Lost, cause));
                }
            }
        }
    }

    fn cancel(&mut self, id: AttemptId) {
        if self.held.get(&id).is_some_and(|held| held.waiting.is_some()) {
            self.relay(Event::failed(id, FailureKind::Cancelled, "was stopped"));
        } else {
            self.site.cancel(id);
        }
    }

    /// Passes one of the site's events on to the client.
    fn relay(&mut self, event: Event) {
        let Event::Ended { attempt, mut result, usage } = event else {
            return self.wire.send(Report::Event(event));
        };
        let Some(held) = self.held.remove(&attempt) else { return };
        // The engine watches only the originals, and other attempts share the copies.
        if result.is_ok()
            && let Some(changed) = held.claims.iter().find(|copy| self.copies.has_changed(copy.key))
        {
            let cause = format!(
                "had its input `{}` changed, by itself or by another app that shares the site's copy; the original is as it was",
                changed.name
            );
            result = Err(Failure::new(FailureKind::App, cause));
        }
        for copy in held.claims {
            self.copies.release(copy.key);
        }
        match result {
            Ok(attempt_directory) => {
                self.return_outputs(attempt, attempt_directory, held.outputs, usage)
            }
            result => self.wire.send(Report::Event(Event::Ended { attempt, result, usage })),
        }
    }

    /// Moves an attempt's outputs to where the client sees them, or else sends them.
    fn return_outputs(
        &mut self,
        attempt: AttemptId,
        mut attempt_directory: AttemptDirectory,
        outputs: Vec<String>,
        usage: Usage,
    ) {
        // The client decides where the outputs lie, and is told only what the scans found.
        let mut reported = AttemptDirectory::default();
        reported.found = attempt_directory.found.clone();
        let report = Report::Event(Event::Ended { attempt, result: Ok(reported), usage });
        let shared = self.directory.settings.output_root.join(shared_outputs(attempt));
        let may_move = self.directory.shares_output_root && !attempt_directory.is_kept;
        if may_move && whole_file::move_into_place(attempt_directory.directory(), &shared).is_ok() {
            attempt_directory.is_kept = true;
            return self.wire.send(report);
        }
        let wire = self.wire.clone();
        self.transfers.add(move || {
            let names = outputs.iter().chain(&attempt_directory.found);
            let files = names.map(|name| (attempt_directory.directory().join(name), name.into()));
            wire.send_with_files(&files.collect::<Vec<_>>(), report);
        });
    }
}
