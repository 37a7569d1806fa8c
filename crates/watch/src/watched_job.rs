//! One watched job's totals.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use regatta_probe::{CallInFlight, Change, MountId, MountName};
use regatta_record::io::{Activity, Counters, Counts, File, Mount, Series, Source, keep_heaviest};

use crate::account::Account;
use crate::details::Details;
use crate::job_reports::Part;
use crate::mount_filter::MountFilter;
use crate::naming::{Claim, Manager, is_number};
use crate::snapshot::{CallView, JobView};

/// Files, and missing paths, that each job keeps for `top`.
pub(crate) const MOST_PATHS: usize = 20;
/// A job can make mounts without end; series must have one.
pub(crate) const MOST_MOUNTS: usize = 64;
const OTHER_MOUNTS: &str = "(other)";
/// How often a busy job's processes are asked for its details.
const MOST_QUERIES: u8 = 10;
/// How long a job that may get a better id stays out of sight while its processes are asked.
const NAMING_WAIT: Duration = Duration::from_secs(2);
/// The most entries in any table of a batch job's account.
const MOST_HELD: usize = 4000;
/// How often a running batch job is stored, which bounds what a crash of the daemon loses.
const STORE_EVERY: Duration = Duration::from_secs(300);

/// A job's totals on one mount.
#[derive(Default)]
pub(crate) struct MountTotals {
    pub(crate) mount: Mount,
    /// What is mounted there.
    pub(crate) source: String,
}

/// Whether a job's processes are to be asked for its details.
#[derive(Clone, Copy)]
pub(crate) enum Asking {
    No,
    Due {
        since: Instant,
    },
    /// `again` is set if the job did more meanwhile, and so may have more to tell.
    UnderWay {
        since: Instant,
        again: bool,
    },
}

/// What a batch job's report needs beyond its totals.
struct ForReport {
    /// The paths and programs of the job's own user.
    account: Account,
    series: Series,
    /// When it was last stored, or else first seen.
    stored: Instant,
    changed_since_stored: bool,
}

pub(crate) struct WatchedJob {
    /// The `job_id` label. It is fixed once it has been shown, so that no series changes its name.
    pub(crate) id: String,
    pub(crate) manager: Manager,
    /// Its user: the one in its path, or else the first but root who made a call, or else root.
    pub(crate) uid: u32,
    pub(crate) details: Details,
    /// Its own cgroup, which holds the others.
    pub(crate) dir: PathBuf,
    /// By mount point. Boxed, since a node of the tree has room for eleven and most jobs have few.
    pub(crate) mounts: BTreeMap<String, Box<MountTotals>>,
    /// The calls that were waiting at the last look, oldest first.
    pub(crate) in_flight: Vec<CallInFlight>,
    /// How many of its cgroups exist.
    pub(crate) cgroups: usize,
    /// When the last of those was removed.
    pub(crate) ended: Option<Instant>,
    pub(crate) asking: Asking,
    pub(crate) is_shown: bool,
    uid_is_final: bool,
    queries_left: u8,
    /// By the user who used them, and path. They are boxed for the same reason as `mounts`.
    files: BTreeMap<(u32, String), Box<File>>,
    missing: BTreeMap<(u32, String), u64>,
    /// With a filter, the mounts that passed it.
    chosen_mounts: HashSet<MountId>,
    for_report: Option<Box<ForReport>>,
    first_seen: SystemTime,
    /// Whether it was already there when the daemon started.
    missed_start: bool,
}

/// A moment, by the clock that measures waits and by the one that reports show.
#[derive(Clone, Copy)]
pub(crate) struct Moment {
    pub(crate) instant: Instant,
    pub(crate) wall: SystemTime,
}

impl Moment {
    pub(crate) fn now() -> Self {
        Self { instant: Instant::now(), wall: SystemTime::now() }
    }
}

fn since_epoch(time: SystemTime) -> Duration {
    time.duration_since(UNIX_EPOCH).unwrap_or_default()
}

impl WatchedJob {
    /// With `stores_reports`, a batch job gathers what its report needs.
    pub(crate) fn new(
        claim: &Claim,
        stores_reports: bool,
        missed_start: bool,
        now: Moment,
    ) -> Self {
        let has_details = matches!(claim.manager, Manager::Slurm | Manager::Libvirt);
        let is_batch_job = matches!(claim.manager, Manager::Slurm | Manager::Folder);
        let for_report = || ForReport {
            account: Account::new(MOST_HELD),
            series: Series::coarse(),
            stored: now.instant,
            changed_since_stored: false,
        };
        Self {
            id: claim.id.clone(),
            manager: claim.manager,
            uid: claim.uid.unwrap_or(0),
            details: Details::default(),
            dir: PathBuf::new(),
            mounts: BTreeMap::new(),
            in_flight: Vec::new(),
            cgroups: 0,
            ended: None,
            asking: Asking::No,
            is_shown: false,
            uid_is_final: claim.uid.is_some(),
            queries_left: if has_details { MOST_QUERIES } else { 0 },
            files: BTreeMap::new(),
            missing: BTreeMap::new(),
            chosen_mounts: HashSet::new(),
            for_report: (stores_reports && is_batch_job).then(|| Box::new(for_report())),
            first_seen: now.wall,
            missed_start,
        }
    }

    /// Notes that it may have a process to ask, unless it has told all.
    pub(crate) fn want_details(&mut self, now: Instant) {
        match &mut self.asking {
            Asking::No if self.queries_left > 0 => self.asking = Asking::Due { since: now },
            Asking::UnderWay { again, .. } => *again = true,
            Asking::No | Asking::Due { .. } => {}
        }
    }

    /// Whether its details have been wanted for less than `limit`, and have not come.
    pub(crate) fn awaits_details(&self, now: Instant, limit: Duration) -> bool {
        match self.asking {
            Asking::No => false,
            Asking::Due { since } | Asking::UnderWay { since, .. } => now - since < limit,
        }
    }

    /// Whether its processes may still give it a better id. Slurm's job id is the last word.
    pub(crate) fn may_be_renamed(&self) -> bool {
        !self.is_shown && !is_number(&self.id)
    }

    pub(crate) fn take_details(&mut self, details: Details, now: Instant) {
        let is_whole = match self.manager {
            Manager::Slurm => details.id.is_some() && details.partition.is_some(),
            _ => details.id.is_some(),
        };
        if is_whole {
            self.queries_left = 0;
        } else if !self.mounts.is_empty() {
            self.queries_left = self.queries_left.saturating_sub(1);
        }
        // A job whose processes have gone tells nothing, and keeps what they told before.
        if details.id.is_some() || details.partition.is_some() {
            self.details = details;
        }
        let asks_again = matches!(self.asking, Asking::UnderWay { again: true, .. });
        self.asking = Asking::No;
        if asks_again {
            self.want_details(now);
        }
    }

    /// Puts it in sight if it has done anything, and no better id is on its way.
    pub(crate) fn show_if_ready(&mut self, now: Instant) {
        let awaits_id = self.may_be_renamed() && self.awaits_details(now, NAMING_WAIT);
        self.is_shown |= !self.mounts.is_empty() && !awaits_id;
    }

    pub(crate) fn apply(&mut self, change: Change, filter: &MountFilter, now: Moment) {
        let is_chosen = |mount| filter.passes_all() || self.chosen_mounts.contains(mount);
        let user = match &change {
            Change::Mount { id, name, uid, counts, slowest } => {
                self.note_user(*uid);
                if filter.passes(name) {
                    if !filter.passes_all() && self.chosen_mounts.len() < MOST_HELD {
                        self.chosen_mounts.insert(*id);
                    }
                    let totals = self.totals_on(name);
                    totals.mount.counts.add(counts);
                    totals.mount.slowest = totals.mount.slowest.max(*slowest);
                    self.note_activity(counts, now);
                }
                return;
            }
            Change::File { path, mount, uid, file, .. } if is_chosen(mount) => {
                self.files.entry((*uid, path.clone())).or_default().add(file);
                *uid
            }
            Change::Missing { path, mount, uid, times, .. } if is_chosen(mount) => {
                *self.missing.entry((*uid, path.clone())).or_default() += times;
                *uid
            }
            // A program shows in a report only with the searches that the job's user made with it.
            Change::Program { .. } => self.uid,
            Change::File { .. } | Change::Missing { .. } | Change::Activity { .. } => return,
        };
        if user == self.uid
            && let Some(for_report) = self.for_report.as_mut()
        {
            for_report.account.apply(change);
        }
    }

    pub(crate) fn note_call_in_flight(&mut self, call: CallInFlight, now: Instant) {
        self.note_user(call.uid);
        if self.mounts.is_empty() {
            self.want_details(now);
        }
        // A job whose very first call on a mount is stuck must be listed there too.
        self.totals_on(&call.mount);
        self.in_flight.push(call);
    }

    /// A batch system's own processes run as root inside a job before its user's do.
    fn note_user(&mut self, uid: u32) {
        if uid == 0 || self.uid_is_final {
            return;
        }
        self.uid = uid;
        self.uid_is_final = true;
        // The paths so far are root's, and not for this user to read.
        if let Some(for_report) = &mut self.for_report {
            for_report.account = Account::new(MOST_HELD);
        }
    }

    /// The mount point under which a mount is listed.
    pub(crate) fn listed_point<'a>(&self, name: &'a MountName) -> &'a str {
        let has_room = self.mounts.len() < MOST_MOUNTS || self.mounts.contains_key(&name.point);
        if has_room { &name.point } else { OTHER_MOUNTS }
    }

    fn totals_on(&mut self, name: &MountName) -> &mut MountTotals {
        let point = self.listed_point(name);
        let totals = self.mounts.entry(point.into()).or_default();
        if point != OTHER_MOUNTS && !name.kind.is_empty() {
            totals.mount.kind.clone_from(&name.kind);
            totals.source.clone_from(&name.source);
        }
        totals
    }

    fn note_activity(&mut self, gain: &Counts, now: Moment) {
        self.want_details(now.instant);
        let Some(for_report) = &mut self.for_report else { return };
        let activity = Activity {
            read_bytes: gain.read_bytes,
            write_bytes: gain.write_bytes,
            data_calls: gain.calls.data(),
            metadata_calls: gain.metadata_calls(),
        };
        for_report.series.add(since_epoch(now.wall).as_nanos() as u64, &activity);
        for_report.changed_since_stored = true;
    }

    pub(crate) fn end(&mut self, now: Instant) {
        self.ended = Some(now);
        self.in_flight.clear();
        if let Some(for_report) = &mut self.for_report {
            for_report.changed_since_stored = true;
        }
    }

    /// Shortens its lists of paths, those of its report to `for_report`.
    pub(crate) fn trim(&mut self, most_for_report: usize) {
        keep_heaviest(&mut self.files, MOST_PATHS, |file| file.weight());
        keep_heaviest(&mut self.missing, MOST_PATHS, |&times| times);
        if let Some(for_report) = &mut self.for_report {
            for_report.account.keep_busiest_paths(most_for_report);
        }
    }

    /// What to store of it, if it has changed and has ended, is overdue, or the daemon `is_stopping`.
    pub(crate) fn part_to_store(&mut self, now: Moment, is_stopping: bool) -> Option<Part> {
        let for_report = self.for_report.as_mut()?;
        let is_overdue = now.instant - for_report.stored >= STORE_EVERY;
        let is_due = self.ended.is_some() || is_overdue || is_stopping;
        if !is_due || !for_report.changed_since_stored || !self.is_shown {
            return None;
        }
        for_report.stored = now.instant;
        for_report.changed_since_stored = false;

        let mut io = for_report.account.to_io();
        io.source = Source::Watch;
        io.series = for_report.series.clone();
        io.mounts = self.mount_counts();
        io.batch_tasks = self.details.tasks.unwrap_or(0);
        Some(Part {
            job_id: self.id.clone(),
            title: self.details.title.clone().unwrap_or_default(),
            uid: self.uid,
            first_seen: since_epoch(self.first_seen).as_secs_f64(),
            last_seen: since_epoch(now.wall).as_secs_f64(),
            missed_start: self.missed_start,
            saw_end: self.ended.is_some(),
            io,
            ..Part::of_this_host()
        })
    }

    fn mount_counts(&self) -> BTreeMap<String, Mount> {
        self.mounts.iter().map(|(point, totals)| (point.clone(), totals.mount.clone())).collect()
    }

    /// Its totals, with only the paths that the viewer's own processes used. Root sees all.
    pub(crate) fn view(&self, user: String, viewer: u32) -> JobView {
        let may_see = |uid: u32| viewer == 0 || viewer == uid;
        let mut view = JobView {
            id: self.id.clone(),
            manager: self.manager.name().into(),
            user,
            ended: self.ended.is_some(),
            mounts: self.mount_counts(),
            ..JobView::default()
        };
        for ((uid, path), file) in &self.files {
            if may_see(*uid) {
                view.files.entry(path.clone()).or_default().add(file);
            }
        }
        for ((uid, path), times) in &self.missing {
            if may_see(*uid) {
                *view.missing.entry(path.clone()).or_default() += times;
            }
        }
        for call in &self.in_flight {
            view.in_flight.push(CallView {
                call: call.call.into(),
                mount: self.listed_point(&call.mount).into(),
                path: (may_see(call.uid) && !call.path.is_empty()).then(|| call.path.clone()),
                age_s: call.age.as_secs_f64(),
            });
        }
        view
    }
}
