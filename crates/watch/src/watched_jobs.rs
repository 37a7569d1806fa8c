//! The watched jobs of a node. This owns no clock and reads no file.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use regatta_probe::{CallInFlight, Cgroup, Change, Owner};

use crate::details::{Details, Found, Query};
use crate::job_reports::Part;
use crate::mount_filter::MountFilter;
use crate::naming;
use crate::snapshot::JobView;
use crate::watched_job::{Asking, MOST_PATHS, Moment, WatchedJob};

/// Queries that may be under way at once. Each holds a thread, for ever if its process is stuck.
const MOST_UNDER_WAY: usize = 64;
/// Files that the reports of all jobs together may hold, and that one may.
const REPORT_PATHS: usize = 20_000;
const PATHS_OF_ONE_REPORT: usize = 1000;

/// Which jobs are kept, and what of them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Policy {
    /// Whether a watched root's children that no manager claims are jobs.
    pub(crate) folders: bool,
    /// How long an ended job stays.
    pub(crate) keep: Duration,
    pub(crate) mounts: MountFilter,
    pub(crate) stores_reports: bool,
}

enum UserName {
    Asked { since: Instant },
    Known(String),
}

/// What a full sweep leaves for the monitor to do.
pub(crate) struct Swept {
    pub(crate) to_store: Vec<Part>,
    /// The ids of the jobs that are no longer listed.
    pub(crate) expired: Vec<String>,
}

#[derive(Default)]
pub(crate) struct WatchedJobs {
    policy: Policy,
    /// By the name that their paths give.
    jobs: BTreeMap<String, WatchedJob>,
    /// That name, for each cgroup.
    members: HashMap<Owner, String>,
    /// Cgroups whose last counts are still to come.
    removed: Vec<Owner>,
    users: HashMap<u32, UserName>,
    queries_under_way: usize,
    /// Whether the cgroups that were there before the daemon have all been added.
    has_started: bool,
}

impl WatchedJobs {
    pub(crate) fn new(policy: Policy) -> Self {
        let users = HashMap::from([(0, UserName::Known("root".into()))]);
        Self { policy, users, ..Self::default() }
    }

    /// From now on, a job is seen from its beginning.
    pub(crate) fn note_started(&mut self) {
        self.has_started = true;
    }

    /// Returns whether the cgroup is part of a job.
    pub(crate) fn cgroup_made(&mut self, cgroup: &Cgroup, now: Moment) -> bool {
        let path = cgroup.path.to_string_lossy();
        let Some(claim) = naming::claim(&path, cgroup.depth, self.policy.folders) else {
            return false;
        };
        let new = || WatchedJob::new(&claim, self.policy.stores_reports, !self.has_started, now);
        let job = self.jobs.entry(claim.id.clone()).or_insert_with(new);
        job.dir = cgroup.dir.ancestors().nth(claim.levels_up).unwrap_or(&cgroup.dir).into();
        job.cgroups += 1;
        job.ended = None;
        job.want_details(now.instant);
        self.members.insert(cgroup.owner, claim.id);
        true
    }

    pub(crate) fn cgroup_removed(&mut self, owner: Owner) {
        self.removed.push(owner);
    }

    /// The id of the job that a cgroup is part of.
    pub(crate) fn id_of(&self, owner: Owner) -> Option<&str> {
        Some(&self.jobs.get(self.members.get(&owner)?)?.id)
    }

    pub(crate) fn apply(&mut self, owner: Owner, change: Change, now: Moment) {
        if let Some(job) = self.members.get(&owner).and_then(|name| self.jobs.get_mut(name)) {
            job.apply(change, &self.policy.mounts, now);
        }
    }

    /// Replaces every job's calls in flight.
    pub(crate) fn set_calls_in_flight(&mut self, mut calls: Vec<CallInFlight>, now: Instant) {
        for job in self.jobs.values_mut() {
            job.in_flight = Vec::new();
        }
        calls.retain(|call| self.policy.mounts.passes(&call.mount));
        calls.sort_by_key(|call| Reverse(call.age));
        for call in calls {
            if let Some(job) =
                self.members.get(&call.owner).and_then(|name| self.jobs.get_mut(name))
            {
                job.note_call_in_flight(call, now);
            }
        }
    }

    /// What is to be found out now. Each must come back through [`WatchedJobs::take_found`].
    pub(crate) fn due_queries(&mut self, now: Instant) -> Vec<Query> {
        let room = MOST_UNDER_WAY.saturating_sub(self.queries_under_way);
        let mut queries = Vec::new();
        for (name, job) in &mut self.jobs {
            if queries.len() >= room {
                break;
            }
            if let Asking::Due { since } = job.asking {
                job.asking = Asking::UnderWay { since, again: false };
                let name = name.clone();
                queries.push(Query::Details { name, manager: job.manager, dir: job.dir.clone() });
            }
            self.users.entry(job.uid).or_insert_with(|| {
                queries.push(Query::UserName(job.uid));
                UserName::Asked { since: now }
            });
        }
        self.queries_under_way += queries.len();
        queries
    }

    pub(crate) fn take_found(&mut self, found: Found, now: Instant) {
        self.queries_under_way = self.queries_under_way.saturating_sub(1);
        match found {
            Found::Details { name, details } => self.take_details(&name, details, now),
            Found::UserName { uid, name } => {
                self.users.insert(uid, UserName::Known(name));
            }
        }
    }

    fn take_details(&mut self, name: &str, details: Details, now: Instant) {
        let is_free = |id: &String| {
            !self.jobs.contains_key(id) && self.jobs.values().all(|job| job.id != *id)
        };
        let may_be_renamed = self.jobs.get(name).is_some_and(WatchedJob::may_be_renamed);
        let better_id = details.id.clone().filter(|id| may_be_renamed && is_free(id));
        let Some(job) = self.jobs.get_mut(name) else { return };
        if let Some(id) = better_id {
            job.id = id;
        }
        job.take_details(details, now);
    }

    /// Whether anything that has been wanted for less than `limit` is still to be found.
    pub(crate) fn awaits_answers(&self, now: Instant, limit: Duration) -> bool {
        let is_fresh =
            |name: &UserName| matches!(name, UserName::Asked { since } if now - *since < limit);
        self.users.values().any(is_fresh)
            || self.jobs.values().any(|job| job.awaits_details(now, limit))
    }

    /// To be called after each full sweep, which has brought the last counts of removed cgroups.
    pub(crate) fn swept(&mut self, now: Moment) -> Swept {
        for owner in std::mem::take(&mut self.removed) {
            let name = self.members.remove(&owner);
            if let Some(job) = name.and_then(|name| self.jobs.get_mut(&name)) {
                job.cgroups -= 1;
                if job.cgroups == 0 {
                    job.end(now.instant);
                }
            }
        }
        let share = REPORT_PATHS / self.jobs.len().max(1);
        for job in self.jobs.values_mut() {
            job.trim(share.clamp(MOST_PATHS, PATHS_OF_ONE_REPORT));
        }
        let to_store = self.parts_to_store(now, false);

        let keep = self.policy.keep;
        let has_expired = |_: &String, job: &mut WatchedJob| {
            let is_done_with = job.is_shown || job.mounts.is_empty();
            is_done_with && job.ended.is_some_and(|ended| now.instant - ended >= keep)
        };
        let expired: Vec<_> =
            self.jobs.extract_if(.., has_expired).map(|(_, job)| job.id).collect();
        if !expired.is_empty() {
            self.members.shrink_to_fit();
        }
        Swept { to_store, expired }
    }

    /// What is due to be stored of batch jobs: all that has changed, if the daemon `is_stopping`.
    pub(crate) fn parts_to_store(&mut self, now: Moment, is_stopping: bool) -> Vec<Part> {
        self.show_ready(now.instant);
        let jobs = self.jobs.values_mut();
        let mut parts: Vec<_> =
            jobs.filter_map(|job| job.part_to_store(now, is_stopping)).collect();
        for part in &mut parts {
            part.user = self.user_name(part.uid);
        }
        parts
    }

    /// Puts in sight the jobs that have done anything and have their final ids.
    pub(crate) fn show_ready(&mut self, now: Instant) {
        for job in self.jobs.values_mut() {
            job.show_if_ready(now);
        }
    }

    pub(crate) fn shown(&self) -> impl Iterator<Item = &WatchedJob> {
        self.jobs.values().filter(|job| job.is_shown)
    }

    /// A user's name, or its number until that is known.
    pub(crate) fn user_name(&self, uid: u32) -> String {
        match self.users.get(&uid) {
            Some(UserName::Known(name)) => name.clone(),
            _ => uid.to_string(),
        }
    }

    /// Every job in sight, as the user `viewer` may see it.
    pub(crate) fn views(&self, viewer: u32) -> Vec<JobView> {
        self.shown().map(|job| job.view(self.user_name(job.uid), viewer)).collect()
    }
}

#[cfg(test)]
mod tests {
    use regatta_probe::{MountId, MountName};
    use regatta_record::io::{Counts, File};

    use super::*;
    use crate::watched_job::MOST_MOUNTS;

    const KEEP: Duration = Duration::from_secs(60);

    fn jobs(folders: bool) -> WatchedJobs {
        WatchedJobs::new(Policy { folders, keep: KEEP, stores_reports: true, ..Policy::default() })
    }

    fn make(jobs: &mut WatchedJobs, inode: u64, path: &str) -> Owner {
        let owner = Owner::cgroup(0, inode);
        let depth = path.split('/').count();
        let cgroup = Cgroup { owner, dir: path.into(), path: path.into(), depth };
        assert!(jobs.cgroup_made(&cgroup, Moment::now()));
        owner
    }

    fn on_mount(point: &str, uid: u32, counts: Counts) -> Change {
        let name = MountName { point: point.into(), ..MountName::default() };
        let counts = Box::new(counts);
        Change::Mount { id: MountId::default(), name, uid, counts, slowest: Default::default() }
    }

    /// Adds counts, and answers every query for details alike.
    fn count(jobs: &mut WatchedJobs, owner: Owner, point: &str, counts: Counts) {
        let now = Moment::now();
        jobs.apply(owner, on_mount(point, 0, counts), now);
        for query in jobs.due_queries(now.instant) {
            let Query::Details { name, .. } = query else { continue };
            let details = Details {
                id: Some("77".into()),
                partition: Some("gpu".into()),
                ..Details::default()
            };
            jobs.take_found(Found::Details { name, details }, now.instant);
        }
        jobs.show_ready(now.instant);
    }

    fn wrote(bytes: u64) -> Counts {
        Counts { write_bytes: bytes, ..Counts::default() }
    }

    fn written(jobs: &WatchedJobs) -> Vec<(&str, u64)> {
        let total =
            |job: &WatchedJob| job.mounts.values().map(|m| m.mount.counts.write_bytes).sum();
        jobs.shown().map(|job| (&*job.id, total(job))).collect()
    }

    fn after(start: Moment, time: Duration) -> Moment {
        Moment { instant: start.instant + time, wall: start.wall + time }
    }

    #[test]
    fn a_finished_step_never_lowers_its_job_and_the_job_expires_after_its_last() {
        let mut jobs = jobs(false);
        let steps =
            [0, 1].map(|step| make(&mut jobs, step + 1, &format!("slurm/uid_5/job_9/step_{step}")));
        let start = Moment::now();
        jobs.cgroup_removed(steps[0]);
        count(&mut jobs, steps[0], "/", wrote(10));
        assert!(jobs.swept(start).expired.is_empty());
        assert!(jobs.swept(after(start, 2 * KEEP)).expired.is_empty());
        count(&mut jobs, steps[1], "/", wrote(5));
        jobs.cgroup_removed(steps[1]);
        jobs.swept(after(start, 3 * KEEP));
        assert_eq!(written(&jobs), [("9", 15)]);
        assert_eq!(jobs.swept(after(start, 4 * KEEP)).expired, ["9"]);
        assert!(jobs.jobs.is_empty() && jobs.members.is_empty());
    }

    #[test]
    fn a_sluid_takes_its_job_id_unless_another_job_has_it() {
        let mut jobs = jobs(false);
        for (inode, sluid) in [(1, "s5K1KKYAYG5D00"), (2, "s5K1KKYAYG5D01")] {
            let owner = make(&mut jobs, inode, &format!("slurmstepd.scope/{sluid}"));
            count(&mut jobs, owner, "/", wrote(inode));
        }
        assert_eq!(written(&jobs), [("77", 1), ("s5K1KKYAYG5D01", 2)]);
    }

    #[test]
    fn a_job_whose_processes_never_answer_is_asked_once_and_shown_under_its_path() {
        let mut jobs = jobs(false);
        let owner = make(&mut jobs, 1, "slurmstepd.scope/s5K1KKYAYG5D00");
        let start = Moment::now();
        assert_eq!(jobs.due_queries(start.instant).len(), 1);
        jobs.apply(owner, on_mount("/", 0, wrote(1)), start);
        let later = after(start, Duration::from_secs(3)).instant;
        assert!(jobs.due_queries(later).is_empty());
        assert!(!jobs.awaits_answers(later, Duration::from_millis(100)));
        jobs.show_ready(later);
        assert_eq!(written(&jobs), [("s5K1KKYAYG5D00", 1)]);
    }

    #[test]
    fn a_stored_job_belongs_to_its_user_and_has_none_of_roots_paths() {
        let mut jobs = jobs(false);
        let owner = make(&mut jobs, 1, "slurmstepd.scope/job_4/step_0");
        let now = Moment::now();
        for (uid, path) in [(0, "/before"), (1000, "/own"), (0, "/after")] {
            let mount = MountId::default();
            let file = File::default();
            jobs.apply(owner, on_mount("/", uid, wrote(1)), now);
            jobs.apply(
                owner,
                Change::File { path: path.into(), mount, uid, program: 0, file },
                now,
            );
        }
        assert!(jobs.swept(now).to_store.is_empty());
        jobs.cgroup_removed(owner);
        let [part] = &jobs.swept(now).to_store[..] else { panic!("one part is due") };
        assert_eq!((part.uid, part.io.total().write_bytes), (1000, 3));
        assert_eq!(Vec::from_iter(part.io.files.keys()), ["/own"]);
        assert!(jobs.swept(now).to_store.is_empty());
    }

    #[test]
    fn endless_mounts_and_paths_are_bounded_and_lose_no_byte() {
        let mut jobs = jobs(true);
        let owner = make(&mut jobs, 1, "a");
        for index in 0..1000 {
            let path = format!("/{index}");
            count(&mut jobs, owner, &path, wrote(1));
            let mount = MountId::default();
            let missing = Change::Missing { path, mount, uid: 5, program: 0, times: index };
            jobs.apply(owner, missing, Moment::now());
        }
        jobs.swept(Moment::now());
        let view = &jobs.views(5)[0];
        assert_eq!((view.mounts.len(), view.missing.len()), (MOST_MOUNTS + 1, MOST_PATHS));
        assert_eq!((view.missing["/999"], written(&jobs)), (999, vec![("a", 1000)]));
        assert!(jobs.views(6)[0].missing.is_empty());
    }
}
