//! The thin shell around a probe: a thread that feeds its events and sweeps to jobs and accounts.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::{Duration, Instant};

use regatta_probe::{
    Change, Error, Event, Hooks, MpiCall, Options, Owner, Probe, Wants, node_roots,
};
use regatta_record::io::Io;
use regatta_record::profile::Profile;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::{Deserialize, Serialize};

use crate::account::Account;
use crate::jobs::{Job, Jobs, Snapshot};
use crate::metrics::{Health, Scrape};
use crate::profile::{Profiler, Subject};

/// How often the kernel's tables are swept: more often for an account, whose file list should be whole.
const SWEEP: Duration = Duration::from_secs(1);
const ACCOUNT_SWEEP: Duration = Duration::from_millis(250);
/// How long samples and calls wait in their ring. A sample's process must live this long to be named.
const STREAM_WAIT: Duration = Duration::from_millis(20);
/// Calls that may wait for an account's reader.
const MOST_CALLS: usize = 200_000;

/// How to watch a node's jobs.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The subtrees to watch; none means the whole node.
    pub cgroups: Vec<PathBuf>,
    /// The only hook set to try.
    pub hooks: Option<Hooks>,
    pub latency: bool,
    /// Whether to sample every job's stacks.
    pub profile: bool,
    /// How long a finished job stays.
    pub keep: Duration,
}

/// What a run asks for besides its I/O account.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Request {
    pub profile: bool,
    pub spans: bool,
}

/// What was seen of a run on one node.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    pub io: Io,
    pub profile: Option<Profile>,
    /// What went wrong with samples or spans.
    pub warnings: Vec<String>,
}

struct Open {
    account: Account,
    request: Request,
    calls: Vec<MpiCall>,
    lost_calls: u64,
    untraced: Option<Error>,
    drops_before: Vec<(&'static str, u64)>,
}

struct State {
    probe: Probe,
    jobs: Jobs,
    accounts: HashMap<Owner, Open>,
    profiler: Profiler,
    samples_jobs: bool,
    swept: Instant,
}

/// A running probe. Clones share it, and it is unloaded with the last.
#[derive(Clone)]
pub struct Monitor(Arc<Mutex<State>>);

impl Monitor {
    /// Watches jobs, and can open any account.
    pub fn of_node(settings: &Settings) -> Result<Self, Error> {
        let whole = settings.cgroups.is_empty();
        let options = Options {
            hooks: settings.hooks.map_or(vec![Hooks::Vfs, Hooks::Syscalls], |hooks| vec![hooks]),
            roots: if whole { node_roots() } else { settings.cgroups.clone() },
            latency: settings.latency,
            sample_jobs: settings.profile,
            samples: true,
            spans: true,
        };
        if options.roots.is_empty() {
            return Err(Error::Cgroup {
                path: "/sys/fs/cgroup".into(),
                cause: "no hierarchy is mounted".into(),
            });
        }
        share_one_heap();
        Self::start(&options, Jobs::new(!whole, settings.keep))
    }

    /// Loads only what one request needs.
    pub(crate) fn for_run(request: Request) -> Result<Self, Error> {
        let options =
            Options { samples: request.profile, spans: request.spans, ..Options::default() };
        Self::start(&options, Jobs::new(false, Duration::ZERO))
    }

    fn start(options: &Options, jobs: Jobs) -> Result<Self, Error> {
        let probe = Probe::load(options)?;
        let failed = |cause| Error::Io { action: "start the monitor", cause };
        let doorbell = probe.doorbell().map_err(failed)?;
        let profiler = Profiler::start().map_err(failed)?;
        let (accounts, samples_jobs) = (HashMap::new(), options.sample_jobs);
        let mut state =
            State { probe, jobs, accounts, profiler, samples_jobs, swept: Instant::now() };
        state.take_events();
        let state = Arc::new(Mutex::new(state));
        let weak = Arc::downgrade(&state);
        thread::Builder::new()
            .name("monitor".into())
            .spawn(move || pump(&weak, &doorbell))
            .map_err(failed)?;
        Ok(Self(state))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn hooks(&self) -> Hooks {
        self.state().probe.hooks()
    }

    /// What the hooks in use cannot see.
    pub fn blind_spots(&self) -> Vec<&'static str> {
        self.state().probe.blind_spots().into()
    }

    /// Whether a process is inside the watched cgroups.
    pub(crate) fn covers(&self, pid: u32) -> bool {
        self.state().probe.covers(pid)
    }

    /// The jobs as they are now, with the paths that `uid` may see.
    pub fn snapshot(&self, uid: u32) -> Snapshot {
        let mut state = self.state();
        state.sweep();
        Snapshot { hooks: state.probe.hooks().name().into(), jobs: state.jobs.views(uid) }
    }

    /// A scrape, which includes every call that returned before it began.
    pub(crate) fn metrics(&self, ceems_host: Option<String>) -> Scrape {
        let state = &mut *self.state();
        state.take_events();
        state.probe.sweep_mounts(&mut |owner, change| {
            deliver(&mut state.jobs, &mut state.accounts, owner, change)
        });
        let probe = &state.probe;
        let health =
            Health { hooks: probe.hooks().name(), drops: probe.drops(), usage: probe.usage() };
        Scrape::of(&state.jobs, health, ceems_host)
    }

    /// The samples of one job or of all, since they began; none unless jobs are sampled.
    pub(crate) fn job_profiles(&self, job: Option<&str>) -> Option<Vec<(String, Profile)>> {
        let profiler = Some(self.state()).filter(|state| state.samples_jobs)?.profiler.clone();
        Some(profiler.jobs(job))
    }

    /// Opens an account for a user. Its ticket is as [`Probe::open_account`] describes.
    pub(crate) fn open(&self, request: Request, uid: u32) -> Result<(Owner, OwnedFd), Error> {
        let mut state = self.state();
        let wants = Wants { samples: request.profile, spans: request.spans, setuid: uid == 0 };
        let (owner, ticket) = state.probe.open_account(wants)?;
        let (account, drops_before) = (Account::default(), state.probe.drops());
        let open = Open {
            account,
            request,
            calls: Vec::new(),
            lost_calls: 0,
            untraced: None,
            drops_before,
        };
        state.accounts.insert(owner, open);
        Ok((owner, ticket))
    }

    /// An account's MPI calls since the last time.
    pub(crate) fn take_calls(&self, owner: Owner) -> Vec<MpiCall> {
        let mut state = self.state();
        state.take_events();
        state
            .accounts
            .get_mut(&owner)
            .map(|open| std::mem::take(&mut open.calls))
            .unwrap_or_default()
    }

    pub(crate) fn close(&self, owner: Owner) -> Outcome {
        let mut state = self.state();
        state.take_events();
        state.probe.close_account(owner);
        state.sweep();
        let Some(open) = state.accounts.remove(&owner) else { return Outcome::default() };
        let (drops, profiler) = (state.probe.drops(), state.profiler.clone());
        drop(state);
        let mut outcome = Outcome {
            io: open.account.finish(),
            profile: open.request.profile.then(|| profiler.take(owner)),
            warnings: Vec::from_iter(
                open.untraced.map(|error| format!("MPI calls were not traced: {error}")),
            ),
        };
        for ((kind, now), (_, before)) in drops.into_iter().zip(open.drops_before) {
            let count = now - before + if kind == "span" { open.lost_calls } else { 0 };
            outcome.note_drops(kind, count, open.request);
        }
        outcome
    }
}

impl Outcome {
    /// Drops are counted for the whole probe, so under `watch` some may be another job's.
    fn note_drops(&mut self, kind: &str, count: u64, request: Request) {
        let gap = match kind {
            _ if count == 0 => return,
            "span" if request.spans => {
                return self.warnings.push(format!("{count} MPI calls came too fast to trace"));
            }
            "sample" if request.profile => {
                return self.warnings.push(format!("{count} CPU samples were lost"));
            }
            "span" | "sample" | "cgroup" => return,
            "file" | "path" => {
                "Files came too fast for all to be listed; the totals of mounts are whole.".into()
            }
            _ => format!("Up to {count} calls or threads of this node could not be counted."),
        };
        self.io.more_files |= kind == "file";
        if !self.io.gaps.contains(&gap) {
            self.io.gaps.push(gap);
        }
    }
}

fn deliver(jobs: &mut Jobs, accounts: &mut HashMap<Owner, Open>, owner: Owner, change: Change) {
    match accounts.get_mut(&owner) {
        Some(open) => open.account.apply(change),
        None => jobs.apply(owner, change, &Job::details),
    }
}

impl State {
    fn take_events(&mut self) {
        for event in self.probe.events() {
            match event {
                Event::CgroupMade(cgroup) => {
                    if !self.jobs.cgroup_made(&cgroup) {
                        self.probe.ignore_cgroup(cgroup.owner);
                    }
                }
                Event::CgroupRemoved(owner) => self.jobs.cgroup_removed(owner),
                Event::Sample(sample) => {
                    let job = sample
                        .job
                        .and_then(|job| self.jobs.id_of(job))
                        .map(|id| Subject::Job(id.into()));
                    let account = sample.account.filter(|owner| self.accounts.contains_key(owner));
                    self.profiler.add([job, account.map(Subject::Account)], sample);
                }
                Event::Call(owner, call) => match self.accounts.get_mut(&owner) {
                    Some(open) if open.calls.len() < MOST_CALLS => open.calls.push(call),
                    Some(open) => open.lost_calls += 1,
                    None => {}
                },
                Event::Untraced(owner, error) => {
                    self.accounts.entry(owner).and_modify(|open| open.untraced = Some(error));
                }
            }
        }
        self.jobs.ask_stirred(&Job::details);
    }

    fn sweep(&mut self) {
        self.take_events();
        self.probe
            .sweep(&mut |owner, change| deliver(&mut self.jobs, &mut self.accounts, owner, change));
        self.swept = Instant::now();
        let expired = self.jobs.swept(self.swept);
        if !expired.is_empty() {
            self.profiler.forget(expired);
        }
    }

    /// Does what is due, and returns how long until more is.
    fn step(&mut self) -> Duration {
        let interval = if self.accounts.is_empty() { SWEEP } else { ACCOUNT_SWEEP };
        if self.swept.elapsed() >= interval {
            self.sweep();
            return_memory();
        } else {
            self.take_events();
        }
        let streams = self.samples_jobs
            || self.accounts.values().any(|open| open.request.profile || open.request.spans);
        // A new account may bring a stream, so even an idle monitor looks up now and then.
        if streams { STREAM_WAIT } else { ACCOUNT_SWEEP / 2 }
    }
}

fn pump(state: &Weak<Mutex<State>>, doorbell: &OwnedFd) {
    let mut wait = STREAM_WAIT;
    loop {
        let _ = poll(
            &mut [PollFd::new(doorbell, PollFlags::IN)],
            Timespec::try_from(wait).ok().as_ref(),
        );
        let Some(state) = state.upgrade() else { return };
        wait = Monitor(state).state().step();
    }
}

/// glibc would give each connection's thread a heap of its own, and never trim their ends.
fn share_one_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it has no precondition.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// glibc keeps freed memory unless asked, and a burst of jobs would look like a leak.
fn return_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it has no precondition.
    unsafe {
        libc::malloc_trim(0);
    }
}
