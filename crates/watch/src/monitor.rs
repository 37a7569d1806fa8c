//! The thin shell around a probe: a thread that feeds its events and sweeps to watched jobs and
//! accounts. Nothing that can block on a job's file system or process is done under its lock.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::{Duration, Instant};

use regatta_probe::{
    Change, Error, Event, Hooks, Lost, MpiCall, Options, Owner, Probe, Sample, Wants, node_roots,
};
use regatta_record::profile::Profile;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::account::Account;
use crate::allocator;
use crate::details::Query;
use crate::job_reports::PartWriter;
use crate::metrics::{ProbeHealth, Scrape};
use crate::mount_filter::MountFilter;
use crate::outcome::{Outcome, Request};
use crate::profile::{Profiler, Subject};
use crate::snapshot::Snapshot;
use crate::watched_job::Moment;
use crate::watched_jobs::{Policy, WatchedJobs};

/// How often the kernel's tables are swept.
const SWEEP: Duration = Duration::from_secs(1);
/// The same while an account is open, since its list of files should be whole.
const ACCOUNT_SWEEP: Duration = Duration::from_millis(250);
/// How long samples and calls wait in their ring. A sample's process must live this long to be named.
const STREAM_WAIT: Duration = Duration::from_millis(20);
/// How long a scrape waits for a new job's details, which a stuck process never gives.
const DETAILS_WAIT: Duration = Duration::from_millis(100);
/// MPI calls that may wait for an account's reader.
const MOST_CALLS: usize = 200_000;
/// The most entries in any table of a run's account.
const MOST_HELD: usize = 20_000;

/// How to watch a node's jobs.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The subtrees to watch; none means the whole node.
    pub cgroups: Vec<PathBuf>,
    /// The mounts to report.
    pub mounts: MountFilter,
    /// The only hook set to try.
    pub hooks: Option<Hooks>,
    /// Whether calls are timed.
    pub latency: bool,
    /// Whether to sample every job's stacks.
    pub profile: bool,
    /// How long a finished job stays.
    pub keep: Duration,
}

/// A run's account while the run goes on.
struct OpenAccount {
    account: Account,
    /// What it asked for and could be given.
    granted: Request,
    warnings: Vec<String>,
    /// MPI calls that its reader has not taken.
    calls: Vec<MpiCall>,
    /// Those that found no room there.
    lost_calls: u64,
    /// What the probe had lost when the account was opened.
    lost_before: Vec<Lost>,
}

struct State {
    probe: Probe,
    jobs: WatchedJobs,
    accounts: HashMap<Owner, OpenAccount>,
    profiler: Profiler,
    samples_jobs: bool,
    reports: Option<PartWriter>,
    last_sweep: Instant,
}

struct Shared {
    state: Mutex<State>,
    /// Notified when a query has come back.
    answered: Condvar,
}

/// A running probe. Clones share it, and it is unloaded with the last.
#[derive(Clone)]
pub(crate) struct Monitor(Arc<Shared>);

impl Monitor {
    /// Watches jobs, and can open any account. With `reports`, batch jobs are stored there.
    pub(crate) fn of_node(settings: &Settings, reports: Option<PartWriter>) -> Result<Self, Error> {
        let is_whole_node = settings.cgroups.is_empty();
        let options = Options {
            hooks: settings.hooks.map_or(vec![Hooks::Vfs, Hooks::Syscalls], |hooks| vec![hooks]),
            roots: if is_whole_node { node_roots() } else { settings.cgroups.clone() },
            latency: settings.latency,
            sample_jobs: settings.profile,
            name_job_programs: reports.is_some(),
            samples: true,
            spans: true,
        };
        if options.roots.is_empty() {
            return Err(Error::NoHierarchy);
        }
        let policy = Policy {
            folders: !is_whole_node,
            keep: settings.keep,
            mounts: settings.mounts.clone(),
            stores_reports: reports.is_some(),
        };
        allocator::share_one_heap();
        Self::start(&options, policy, reports)
    }

    /// Loads only what one request needs.
    pub(crate) fn for_run(request: Request) -> Result<Self, Error> {
        let options =
            Options { samples: request.profile, spans: request.spans, ..Options::default() };
        Self::start(&options, Policy::default(), None)
    }

    fn start(
        options: &Options,
        policy: Policy,
        reports: Option<PartWriter>,
    ) -> Result<Self, Error> {
        let failed = || Error::io("start the monitor");
        let probe = Probe::load(options)?;
        let wakeup = probe.wakeup_descriptor().map_err(failed())?;
        let mut state = State {
            probe,
            jobs: WatchedJobs::new(policy),
            accounts: HashMap::new(),
            profiler: Profiler::start().map_err(failed())?,
            samples_jobs: false,
            reports,
            last_sweep: Instant::now(),
        };
        state.take_events();
        state.jobs.note_started();
        let shared = Arc::new(Shared { state: Mutex::new(state), answered: Condvar::new() });
        let weak = Arc::downgrade(&shared);
        let thread = thread::Builder::new().name("monitor".into());
        thread.spawn(move || run_until_dropped(&weak, &wakeup)).map_err(failed())?;
        Ok(Self(shared))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Begins to sample every job.
    pub(crate) fn sample_jobs(&self) -> Result<(), Error> {
        let mut state = self.state();
        state.probe.start_sampling()?;
        state.samples_jobs = true;
        Ok(())
    }

    pub(crate) fn hooks(&self) -> Hooks {
        self.state().probe.hooks()
    }

    /// What the hooks in use cannot see.
    pub(crate) fn blind_spots(&self) -> Vec<String> {
        self.state().probe.blind_spots().into()
    }

    /// Whether a process is inside the watched cgroups.
    pub(crate) fn covers(&self, pid: u32) -> bool {
        self.state().probe.covers(pid)
    }

    /// Starts a thread for each query that is due.
    fn start_queries(&self, state: &mut State) {
        for query in state.jobs.due_queries(Instant::now()) {
            let shared = Arc::downgrade(&self.0);
            let thread = thread::Builder::new().name("details".into());
            if let Err(error) = thread.spawn(move || answer(query, &shared)) {
                tracing::warn!("cannot start a thread to read a job's details: {error}");
            }
        }
    }

    /// Looks at the calls in flight, and puts new jobs in sight once they have had a moment to tell
    /// their details.
    fn bring_up_to_date<'a>(&'a self, mut state: MutexGuard<'a, State>) -> MutexGuard<'a, State> {
        state.list_calls_in_flight();
        self.start_queries(&mut state);
        let awaits = |state: &mut State| state.jobs.awaits_answers(Instant::now(), DETAILS_WAIT);
        let waited = self.0.answered.wait_timeout_while(state, DETAILS_WAIT, awaits);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        state.jobs.show_ready(Instant::now());
        state
    }

    /// The jobs as they are now, with the paths that the user `viewer` may see.
    pub(crate) fn snapshot(&self, viewer: u32) -> Snapshot {
        let mut state = self.state();
        state.sweep();
        let state = self.bring_up_to_date(state);
        Snapshot {
            hooks: state.probe.hooks().name().into(),
            jobs: state.jobs.views(viewer),
            reports: state.reports.as_ref().map(|reports| reports.folder().into()),
        }
    }

    /// A scrape, which includes every call that returned before it began.
    pub(crate) fn scrape(&self, ceems_host: Option<String>) -> Scrape {
        let mut state = self.state();
        state.take_events();
        state.deliver_changes(Probe::sweep_mounts);
        let state = self.bring_up_to_date(state);
        let probe = &state.probe;
        let health =
            ProbeHealth { hooks: probe.hooks().name(), lost: probe.lost(), usage: probe.usage() };
        Scrape::of(&state.jobs, health, ceems_host)
    }

    /// The samples of one job or of all, since they began; none unless jobs are sampled.
    pub(crate) fn job_profiles(&self, job: Option<&str>) -> Option<Vec<(String, Profile)>> {
        let state = self.state();
        let profiler = state.samples_jobs.then(|| state.profiler.clone())?;
        drop(state);
        Some(profiler.jobs(job))
    }

    /// Stores every batch job as far as it has come, and waits a while for that to be written.
    pub(crate) fn store_all_reports(&self) {
        let mut state = self.state();
        state.sweep();
        let Some(reports) = state.reports.take() else { return };
        for part in state.jobs.parts_to_store(Moment::now(), true) {
            reports.store(part);
        }
        drop(state);
        reports.finish();
    }

    /// Opens an account for a user, and returns its enrolment file; see [`Probe::open_account`]. Samples
    /// or spans that cannot be had cost only a warning in its outcome.
    pub(crate) fn open(&self, request: Request, uid: u32) -> Result<(Owner, OwnedFd), Error> {
        let mut state = self.state();
        let mut granted = request;
        let mut warnings = Vec::new();
        if request.profile
            && let Err(error) = state.probe.start_sampling()
        {
            granted.profile = false;
            warnings.push(format!("no profile: {error}"));
        }
        if request.spans
            && let Err(error) = state.probe.start_tracing()
        {
            granted.spans = false;
            warnings.push(untraced(&error));
        }
        let wants = Wants { samples: granted.profile, spans: granted.spans, setuid: uid == 0 };
        let (owner, enrolment_file) = state.probe.open_account(wants)?;
        let open = OpenAccount {
            account: Account::new(MOST_HELD),
            granted,
            warnings,
            calls: Vec::new(),
            lost_calls: 0,
            lost_before: state.probe.lost(),
        };
        state.accounts.insert(owner, open);
        Ok((owner, enrolment_file))
    }

    /// An account's MPI calls since the last time.
    pub(crate) fn take_calls(&self, owner: Owner) -> Vec<MpiCall> {
        let mut state = self.state();
        state.take_events();
        match state.accounts.get_mut(&owner) {
            Some(open) => std::mem::take(&mut open.calls),
            None => Vec::new(),
        }
    }

    pub(crate) fn close(&self, owner: Owner) -> Outcome {
        let mut state = self.state();
        state.take_events();
        state.probe.close_account(owner);
        state.sweep();
        let Some(open) = state.accounts.remove(&owner) else { return Outcome::default() };
        let lost_now = state.probe.lost();
        let profiler = state.profiler.clone();
        drop(state);

        let mut outcome = Outcome {
            io: open.account.to_io(),
            profile: open.granted.profile.then(|| profiler.take(owner)),
            warnings: open.warnings,
        };
        for (mut lost, before) in lost_now.into_iter().zip(open.lost_before) {
            lost.count -= before.count;
            if lost.kind == "span" {
                lost.count += open.lost_calls;
            }
            outcome.note_lost(lost, open.granted);
        }
        outcome
    }
}

fn untraced(error: &Error) -> String {
    format!("MPI calls were not traced: {error}")
}

/// One of the probe's two sweeps.
type Sweep = fn(&mut Probe, &mut dyn FnMut(Owner, Change));

impl State {
    fn take_events(&mut self) {
        let now = Moment::now();
        for event in self.probe.events() {
            match event {
                Event::CgroupMade(cgroup) => {
                    if !self.jobs.cgroup_made(&cgroup, now) {
                        self.probe.ignore_cgroup(cgroup.owner);
                    }
                }
                Event::CgroupRemoved(owner) => self.jobs.cgroup_removed(owner),
                Event::Sample(sample) => self.add_sample(sample),
                Event::Call(owner, call) => match self.accounts.get_mut(&owner) {
                    Some(open) if open.calls.len() < MOST_CALLS => open.calls.push(call),
                    Some(open) => open.lost_calls += 1,
                    None => {}
                },
                Event::Untraced(owner, error) => {
                    let warning = untraced(&error);
                    if let Some(open) = self.accounts.get_mut(&owner)
                        && !open.warnings.contains(&warning)
                    {
                        open.warnings.push(warning);
                    }
                }
            }
        }
    }

    fn add_sample(&self, sample: Sample) {
        let mut subjects = Vec::new();
        if let Some(id) = sample.job.and_then(|cgroup| self.jobs.id_of(cgroup)) {
            subjects.push(Subject::Job(id.into()));
        }
        if let Some(account) = sample.account.filter(|owner| self.accounts.contains_key(owner)) {
            subjects.push(Subject::Account(account));
        }
        self.profiler.add(subjects, sample);
    }

    fn deliver_changes(&mut self, sweep: Sweep) {
        let now = Moment::now();
        sweep(&mut self.probe, &mut |owner, change| match self.accounts.get_mut(&owner) {
            Some(open) => open.account.apply(change),
            None => self.jobs.apply(owner, change, now),
        });
    }

    fn list_calls_in_flight(&mut self) {
        let calls = self.probe.calls_in_flight();
        self.jobs.set_calls_in_flight(calls, Instant::now());
    }

    fn sweep(&mut self) {
        self.take_events();
        self.deliver_changes(Probe::sweep);
        self.last_sweep = Instant::now();
        let swept = self.jobs.swept(Moment::now());
        if let Some(reports) = &self.reports {
            for part in swept.to_store {
                reports.store(part);
            }
        }
        if !swept.expired.is_empty() {
            self.profiler.forget(swept.expired);
        }
    }

    /// Does what is due, and returns how long until more is.
    fn step(&mut self) -> Duration {
        let interval = if self.accounts.is_empty() { SWEEP } else { ACCOUNT_SWEEP };
        if self.last_sweep.elapsed() >= interval {
            self.sweep();
            // A call that is not timed is as old as the first look that found it.
            self.list_calls_in_flight();
            allocator::return_memory();
        } else {
            self.take_events();
        }
        let wants_stream = |open: &OpenAccount| open.granted.profile || open.granted.spans;
        let has_stream = self.samples_jobs || self.accounts.values().any(wants_stream);
        // A new account may bring a stream, so even an idle monitor looks up now and then.
        if has_stream { STREAM_WAIT } else { ACCOUNT_SWEEP / 2 }
    }
}

fn run_until_dropped(shared: &Weak<Shared>, wakeup: &OwnedFd) {
    let mut wait = STREAM_WAIT;
    loop {
        let timeout = Timespec::try_from(wait).ok();
        let _ = poll(&mut [PollFd::new(wakeup, PollFlags::IN)], timeout.as_ref());
        let Some(monitor) = shared.upgrade().map(Monitor) else { return };
        let mut state = monitor.state();
        wait = state.step();
        monitor.start_queries(&mut state);
    }
}

/// Runs a query, holding neither the lock nor the monitor while it may block.
fn answer(query: Query, shared: &Weak<Shared>) {
    let found = query.run();
    let Some(monitor) = shared.upgrade().map(Monitor) else { return };
    let mut state = monitor.state();
    state.jobs.take_found(found, Instant::now());
    monitor.start_queries(&mut state);
    monitor.0.answered.notify_all();
}
