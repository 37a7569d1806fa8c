//! The jobs of a node and their totals. It owns no clock and reads no file.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use regatta_probe::{Cgroup, Change, Owner};
use regatta_record::io::{File, Mount, keep_heaviest};
use serde::{Deserialize, Serialize};

use crate::details::Details;
use crate::naming::{self, Manager};

/// Files, and missing paths, that each job keeps for each sweep to add to.
const MOST_PATHS: usize = 20;
/// A job can make mounts without end; series must have one.
const MOST_MOUNTS: usize = 64;
const OTHER_MOUNTS: &str = "(other)";
/// How often a busy job's processes are asked for its details.
const MOST_QUESTIONS: u8 = 10;

pub(crate) struct Job {
    /// The `job_id` label. It is fixed by the first count, so that no series changes its name.
    pub(crate) id: String,
    pub(crate) manager: Manager,
    pub(crate) partition: String,
    /// Boxed, since a node of the tree has room for eleven and most jobs have few.
    pub(crate) mounts: BTreeMap<String, Box<Mount>>,
    /// By the user who used them, and path.
    files: BTreeMap<(u32, String), File>,
    missing: BTreeMap<(u32, String), u64>,
    dir: PathBuf,
    questions: u8,
    cgroups: usize,
    ended: Option<Instant>,
}

/// The jobs of a node as one user may see them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Snapshot {
    pub hooks: String,
    pub jobs: Vec<JobView>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JobView {
    pub id: String,
    pub manager: String,
    pub ended: bool,
    pub mounts: BTreeMap<String, Mount>,
    pub files: BTreeMap<String, File>,
    pub missing: BTreeMap<String, u64>,
}

pub(crate) struct Jobs {
    /// By the name that their paths give.
    jobs: BTreeMap<String, Job>,
    members: HashMap<Owner, String>,
    /// Cgroups whose last counts are still to come.
    removed: Vec<Owner>,
    /// Jobs that have gained a cgroup, and so perhaps a process to ask.
    stirred: HashSet<String>,
    folders: bool,
    keep: Duration,
}

impl Jobs {
    /// With `folders`, a watched root's unclaimed children are jobs. Ended jobs stay for `keep`.
    pub(crate) fn new(folders: bool, keep: Duration) -> Self {
        let (jobs, members, removed, stirred) = Default::default();
        Self { jobs, members, removed, stirred, folders, keep }
    }

    /// Returns whether the cgroup is part of a job.
    pub(crate) fn cgroup_made(&mut self, cgroup: &Cgroup) -> bool {
        let Some(claim) = naming::claim(&cgroup.path.to_string_lossy(), cgroup.depth, self.folders)
        else {
            return false;
        };
        let job = self.jobs.entry(claim.id.clone()).or_insert_with(|| Job {
            id: claim.id.clone(),
            manager: claim.manager,
            partition: String::new(),
            mounts: BTreeMap::new(),
            files: BTreeMap::new(),
            missing: BTreeMap::new(),
            dir: PathBuf::new(),
            questions: if matches!(claim.manager, Manager::Slurm | Manager::Libvirt) {
                MOST_QUESTIONS
            } else {
                0
            },
            cgroups: 0,
            ended: None,
        });
        job.dir = cgroup.dir.ancestors().nth(claim.levels_up).unwrap_or(&cgroup.dir).into();
        job.cgroups += 1;
        job.ended = None;
        if job.questions > 0 {
            self.stirred.insert(claim.id.clone());
        }
        self.members.insert(cgroup.owner, claim.id);
        true
    }

    pub(crate) fn cgroup_removed(&mut self, owner: Owner) {
        self.removed.push(owner);
    }

    /// The label of the job that a cgroup is part of.
    pub(crate) fn id_of(&self, owner: Owner) -> Option<&str> {
        Some(&self.jobs.get(self.members.get(&owner)?)?.id)
    }

    /// Asks `look_up` about the jobs that have new cgroups.
    pub(crate) fn ask_stirred(&mut self, look_up: &dyn Fn(&Job) -> Details) {
        for name in std::mem::take(&mut self.stirred) {
            self.ask(&name, look_up);
        }
    }

    fn ask(&mut self, name: &str, look_up: &dyn Fn(&Job) -> Details) {
        let Some(details) = self.jobs.get(name).filter(|job| job.questions > 0).map(look_up) else {
            return;
        };
        let answered = details.id.is_some();
        let is_free = |id: &String| {
            !self.jobs.contains_key(id) && self.jobs.values().all(|job| job.id != *id)
        };
        let id = details.id.filter(is_free);
        let Some(job) = self.jobs.get_mut(name) else { return };
        // A path that holds Slurm's job id is the last word on it.
        if let Some(id) = id.filter(|_| job.mounts.is_empty() && name.parse::<u64>().is_err()) {
            job.id = id;
        }
        job.partition = details.partition.unwrap_or_default();
        if answered && (job.manager != Manager::Slurm || !job.partition.is_empty()) {
            job.questions = 0;
        }
    }

    pub(crate) fn apply(
        &mut self,
        owner: Owner,
        change: Change,
        look_up: &dyn Fn(&Job) -> Details,
    ) {
        let Some(name) = self.members.get(&owner).cloned() else { return };
        if matches!(change, Change::Mount { .. }) {
            self.ask(&name, look_up);
        }
        let Some(job) = self.jobs.get_mut(&name) else { return };
        match change {
            Change::Mount { point, mount } => {
                let listed = job.mounts.len() < MOST_MOUNTS || job.mounts.contains_key(&point);
                job.mounts
                    .entry(if listed { point } else { OTHER_MOUNTS.into() })
                    .or_default()
                    .add(&mount);
                job.questions = job.questions.saturating_sub(1);
            }
            Change::File { path, uid, file, .. } => {
                job.files.entry((uid, path)).or_default().add(&file)
            }
            Change::Missing { path, uid, times, .. } => {
                *job.missing.entry((uid, path)).or_default() += times
            }
            Change::Program { .. } | Change::Activity { .. } => {}
        }
    }

    /// To be called after each full sweep. Returns the labels of the jobs that expired.
    pub(crate) fn swept(&mut self, now: Instant) -> Vec<String> {
        for owner in std::mem::take(&mut self.removed) {
            if let Some(job) = self.members.remove(&owner).and_then(|name| self.jobs.get_mut(&name))
            {
                job.cgroups -= 1;
                job.ended = (job.cgroups == 0).then_some(now);
            }
        }
        for job in self.jobs.values_mut() {
            keep_heaviest(&mut job.files, MOST_PATHS, File::weight);
            keep_heaviest(&mut job.missing, MOST_PATHS, |&times| times);
        }
        let keep = self.keep;
        let expired =
            self.jobs.extract_if(.., |_, job| job.ended.is_some_and(|ended| now - ended >= keep));
        let expired: Vec<_> = expired.map(|(_, job)| job.id).collect();
        if !expired.is_empty() {
            self.members.shrink_to_fit();
        }
        expired
    }

    /// The jobs that have done anything.
    pub(crate) fn active(&self) -> impl Iterator<Item = &Job> + Clone {
        self.jobs.values().filter(|job| !job.mounts.is_empty())
    }

    /// Every job's totals, with only the paths that `uid`'s own processes used. Root sees all.
    pub(crate) fn views(&self, uid: u32) -> Vec<JobView> {
        let view = |job: &Job| {
            let mut view = JobView {
                id: job.id.clone(),
                manager: job.manager.name().into(),
                ended: job.ended.is_some(),
                mounts: job
                    .mounts
                    .iter()
                    .map(|(point, m)| (point.clone(), (**m).clone()))
                    .collect(),
                ..JobView::default()
            };
            for ((_, path), file) in
                job.files.iter().filter(|((user, _), _)| uid == 0 || *user == uid)
            {
                view.files.entry(path.clone()).or_default().add(file);
            }
            for ((_, path), times) in
                job.missing.iter().filter(|((user, _), _)| uid == 0 || *user == uid)
            {
                *view.missing.entry(path.clone()).or_default() += times;
            }
            view
        };
        self.active().map(view).collect()
    }
}

impl Job {
    pub(crate) fn details(&self) -> Details {
        crate::details::look_up(self.manager, &self.dir)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use regatta_record::io::Counts;

    use super::*;

    const KEEP: Duration = Duration::from_secs(60);

    pub(crate) fn make(jobs: &mut Jobs, inode: u64, path: &str) -> Owner {
        let (owner, depth) = (Owner::cgroup(0, inode), path.split('/').count());
        assert!(jobs.cgroup_made(&Cgroup { owner, dir: path.into(), path: path.into(), depth }));
        owner
    }

    pub(crate) fn count(jobs: &mut Jobs, owner: Owner, point: &str, counts: Counts) {
        let mount = Box::new(Mount { counts, ..Mount::default() });
        let details = |_: &Job| Details { id: Some("77".into()), partition: Some("gpu".into()) };
        jobs.apply(owner, Change::Mount { point: point.into(), mount }, &details);
    }

    fn wrote(bytes: u64) -> Counts {
        Counts { write_bytes: bytes, ..Counts::default() }
    }

    fn written(jobs: &Jobs) -> Vec<(&str, u64)> {
        jobs.active()
            .map(|job| (&*job.id, job.mounts.values().map(|m| m.counts.write_bytes).sum()))
            .collect()
    }

    #[test]
    fn a_finished_step_never_lowers_its_job_and_the_job_expires_after_its_last() {
        let (mut jobs, start) = (Jobs::new(false, KEEP), Instant::now());
        let steps =
            [0, 1].map(|step| make(&mut jobs, step + 1, &format!("slurm/uid_5/job_9/step_{step}")));
        jobs.cgroup_removed(steps[0]);
        count(&mut jobs, steps[0], "/", wrote(10));
        assert!(jobs.swept(start).is_empty() && jobs.swept(start + 2 * KEEP).is_empty());
        count(&mut jobs, steps[1], "/", wrote(5));
        jobs.cgroup_removed(steps[1]);
        jobs.swept(start + 3 * KEEP);
        assert_eq!(written(&jobs), [("9", 15)]);
        assert_eq!(jobs.swept(start + 4 * KEEP), ["9"]);
        assert!(jobs.jobs.is_empty() && jobs.members.is_empty());
    }

    #[test]
    fn a_sluid_takes_its_job_id_unless_another_job_has_it() {
        let mut jobs = Jobs::new(false, KEEP);
        for (inode, sluid) in [(1, "s5K1KKYAYG5D00"), (2, "s5K1KKYAYG5D01")] {
            let owner = make(&mut jobs, inode, &format!("slurmstepd.scope/{sluid}"));
            count(&mut jobs, owner, "/", wrote(inode));
        }
        assert_eq!(written(&jobs), [("77", 1), ("s5K1KKYAYG5D01", 2)]);
    }

    #[test]
    fn endless_mounts_and_paths_are_bounded_and_lose_no_byte() {
        let mut jobs = Jobs::new(true, KEEP);
        let owner = make(&mut jobs, 1, "a");
        for index in 0..1000 {
            count(&mut jobs, owner, &format!("/{index}"), wrote(1));
            let missing =
                Change::Missing { path: format!("/{index}"), uid: 5, program: 0, times: index };
            jobs.apply(owner, missing, &|_| Details::default());
        }
        jobs.swept(Instant::now());
        let view = &jobs.views(5)[0];
        assert_eq!((view.mounts.len(), view.missing.len()), (MOST_MOUNTS + 1, MOST_PATHS));
        assert_eq!((view.missing["/999"], written(&jobs)), (999, vec![("a", 1000)]));
        assert!(jobs.views(6)[0].missing.is_empty());
    }
}
