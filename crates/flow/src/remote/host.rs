//! The far end of a hop: it gathers an attempt's files, runs it on a site, and returns the outputs.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, Sender};

use rustc_hash::FxHashMap;

use super::cache::{Cache, Claim};
use super::parcel::Parcel;
use super::protocol::{FileKey, Order, Report, Terms, shared_landing};
use super::wire::{Heard, Wire};
use crate::files::PRIVATE;
use crate::local::{Guard, LocalSite, Programs};
use crate::site::{
    Attempt, AttemptId, Context, Direction, Event, FailureKind, Input, Landing, Reporter, Site,
    Usage, version_of,
};
use crate::threads::Threads;

pub(super) enum Message {
    Heard(Heard<Order>),
    Site(Event),
    Stop,
}

/// A host's own directory. It goes, with the host's apps, even if the host is killed.
pub(super) struct Premises {
    pub(super) root: PathBuf,
    /// For the site that it hosts.
    pub(super) context: Context,
    terms: Terms,
    shares_landing: bool,
    _guard: Option<Guard>,
}

impl Premises {
    pub(super) fn new(terms: &Terms, base: &Path, reporter: Reporter) -> Result<Self, String> {
        // Hosts of one run can share a node, and each must stop only its own apps.
        let run = format!("{}-{:08x}", terms.run, fastrand::u32(..));
        let root = std::path::absolute(base).unwrap_or(base.into()).join(format!("{PRIVATE}{run}"));
        fs::create_dir_all(base)
            .and_then(|()| DirBuilder::new().mode(0o700).create(&root))
            .map_err(|cause| format!("cannot make a directory in {}: {cause}", base.display()))?;
        let executable = std::env::current_exe().map_err(|cause| cause.to_string())?;
        let shares_landing = terms.may_share
            && rustix::fs::access(&terms.landing_root, rustix::fs::Access::WRITE_OK).is_ok();
        let landing_root = if shares_landing { terms.landing_root.clone() } else { root.clone() };
        Ok(Self {
            _guard: Guard::start(&executable, &run, &root).ok(),
            context: Context { run, resumed: None, landing_root, executable, reporter },
            root,
            terms: terms.clone(),
            shares_landing,
        })
    }

    /// Runs tasks on this node.
    pub(super) fn local_site(&self) -> Result<LocalSite, String> {
        let Terms { run, keeps_directories, .. } = &self.terms;
        let kept = keeps_directories.then(|| self.root.with_file_name(run));
        let root = kept.unwrap_or_else(|| self.root.join("tasks"));
        LocalSite::within(&root, *keeps_directories, self.context.clone())
    }
}

impl Drop for Premises {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.root);
    }
}

/// Where task directories go: under a setting, which may start with a variable, or in `TMPDIR`.
pub(super) fn scratch_base(setting: Option<&str>) -> PathBuf {
    let Some(setting) = setting else { return std::env::temp_dir() };
    let Some(rest) = setting.strip_prefix('$') else { return setting.into() };
    let (name, rest) = rest.split_once('/').unwrap_or((rest, ""));
    std::env::var_os(name).map_or_else(std::env::temp_dir, PathBuf::from).join(rest)
}

/// Makes SIGTERM and its kin stop the host.
pub(super) fn stop_on_signals(sender: &Sender<Message>) -> Result<(), String> {
    let sender = sender.clone();
    crate::signals::watch(move |_| drop(sender.send(Message::Stop))).map_err(|it| it.to_string())
}

struct Held {
    /// Present until its files are here.
    waiting: Option<Box<Attempt>>,
    missing: usize,
    claims: Vec<FileKey>,
    outputs: Vec<String>,
}

struct Host<'a> {
    premises: &'a Premises,
    site: Box<dyn Site>,
    wire: Wire<Report>,
    cache: Cache,
    programs: Programs,
    held: FxHashMap<AttemptId, Held>,
    transfers: Threads,
}

/// Serves the client until it or a signal says to stop, and then closes the site.
pub(super) fn attend(
    premises: &Premises,
    site: Box<dyn Site>,
    wire: Wire<Report>,
    inbox: &Receiver<Message>,
) {
    let mut host = Host {
        premises,
        site,
        wire,
        cache: Cache::new(premises.root.clone()),
        programs: Programs::default(),
        held: FxHashMap::default(),
        transfers: Threads::new(premises.terms.transfers),
    };
    for message in inbox {
        match message {
            Message::Stop | Message::Heard(Heard::Closed(_)) => break,
            Message::Heard(Heard::Message(order, parcel)) => match order {
                Order::Run(attempt, programs) => host.admit(attempt, programs),
                Order::Cancel(attempt) => host.cancel(attempt),
                Order::File(key) => {
                    host.store(key, parcel.unwrap_or(Err("it was withdrawn".into())))
                }
                Order::Open(_) | Order::Close => break,
            },
            Message::Site(event) => host.relay(event),
        }
    }
    host.site.close();
}

impl Host<'_> {
    fn admit(&mut self, mut attempt: Box<Attempt>, programs: Vec<Option<Input>>) {
        let (id, outputs) = (attempt.id, attempt.outputs.clone());
        let mut held = Held { waiting: None, missing: 0, claims: Vec::new(), outputs };
        for input in &mut attempt.inputs {
            input.source = self.obtain(input, id, &mut held);
        }
        for (at, copy) in programs.iter().enumerate().take(attempt.commands.len()) {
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
    fn obtain(&mut self, input: &Input, attempt: AttemptId, held: &mut Held) -> PathBuf {
        let is_same = |metadata| version_of(&metadata) == input.version;
        if self.premises.terms.may_share && fs::metadata(&input.source).is_ok_and(is_same) {
            return input.source.clone();
        }
        let key = FileKey::of(input);
        let claim = self.cache.claim(key, attempt);
        if claim == Claim::MustFetch {
            self.wire.send(Report::Fetch(key));
        }
        held.missing += usize::from(claim != Claim::Here);
        held.claims.push(key);
        self.cache.path(input)
    }

    fn start_if_ready(&mut self, id: AttemptId) {
        let held = self.held.get_mut(&id).filter(|held| held.missing == 0);
        let Some(mut attempt) = held.and_then(|held| held.waiting.take()) else { return };
        for input in
            attempt.inputs.iter_mut().filter(|it| it.source.starts_with(&self.premises.root))
        {
            input.version = fs::metadata(&input.source).map_or(0, |it| version_of(&it));
        }
        self.site.submit(*attempt);
    }

    fn store(&mut self, key: FileKey, parcel: Result<Parcel, String>) {
        let (waiters, stored) = self.cache.store(key, parcel);
        if let (Some(&attempt), &Ok(Parcel { bytes, took, .. })) = (waiters.first(), &stored) {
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

    fn relay(&mut self, event: Event) {
        let Event::Ended { attempt, result, usage } = event else {
            return self.wire.send(Report::Event(event));
        };
        let Some(held) = self.held.remove(&attempt) else { return };
        held.claims.iter().for_each(|key| self.cache.release(*key));
        match result {
            Ok(landing) => self.give_back(attempt, landing, held.outputs, usage),
            result => self.wire.send(Report::Event(Event::Ended { attempt, result, usage })),
        }
    }

    fn give_back(
        &mut self,
        attempt: AttemptId,
        mut landing: Landing,
        outputs: Vec<String>,
        usage: Usage,
    ) {
        let mut told = Landing::default();
        told.found = landing.found.clone();
        let report = Report::Event(Event::Ended { attempt, result: Ok(told), usage });
        let shared = self.premises.terms.landing_root.join(shared_landing(attempt));
        let may_move = self.premises.shares_landing && !landing.is_kept;
        if may_move && fs::rename(landing.directory(), shared).is_ok() {
            landing.is_kept = true;
            return self.wire.send(report);
        }
        let wire = self.wire.clone();
        self.transfers.add(move || {
            let names = outputs.iter().chain(&landing.found);
            let files = names.map(|name| (landing.directory().join(name), name.into()));
            wire.ship(&files.collect::<Vec<_>>(), report);
        });
    }
}
