//! Which batch jobs to ask for, which task runs in which, and when a job is let go.
//!
//! A pure core. It is told events and the time since the site was opened, and returns actions.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::planning::{Action, BatchJobId, Event, ReleaseReason};
use super::rules::{JobKind, JobShape, ShapeRules, sizes};
use crate::config::{Clustering, PilotSettings};
use crate::packing::{GroupId, Need, Packer, Placement};
use crate::resources::Resources;
use crate::site::{AttemptId, FailureKind};

/// How often the jobs are reviewed.
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);
/// Tasks come in bursts, and a round waits this long to see the size of one.
const BURST_DELAY: Duration = Duration::from_millis(20);
/// How many tries in a row may bring no worker before the site is given up.
const MAX_FALSE_STARTS: u32 = 3;
/// The longest pause before pilots are asked for again, after some have failed to start.
const MAX_PAUSE: Duration = Duration::from_secs(120);
/// How long a job's other nodes may take to follow the first.
const JOINING_TIME_LIMIT: Duration = Duration::from_secs(120);

/// A batch job that has been asked for, and not yet released.
struct PlannedJob {
    shape: JobShape,
    /// The attempts that it is still to run in turn. A pilot has no list.
    reserved: Option<VecDeque<(AttemptId, Need)>>,
    /// How many false starts there had been when it was asked for.
    generation: u32,
    /// What it has on each of its nodes.
    nodes: Vec<Resources>,
    /// How many of its workers have connected.
    joined: usize,
    /// When its latest worker came.
    since: Duration,
    idle_since: Duration,
    /// The attempts that it runs, each with the node whose worker has it.
    running: BTreeMap<AttemptId, u32>,
    /// Whether it takes no more tasks, so that a pilot of another shape can have its place.
    is_draining: bool,
}

impl PlannedJob {
    fn is_ready(&self) -> bool {
        self.joined >= self.nodes.len()
    }
}

/// Where an attempt is.
enum AttemptPlace {
    /// In the queue of those that need this.
    Waiting(Need),
    Job(BatchJobId),
}

/// Decides which batch jobs a site has, and which attempt runs in which.
pub(super) struct Planner {
    rules: ShapeRules,
    /// The attempts that have no job yet, and the nodes of the pilots that are ready.
    packer: Packer,
    places: FxHashMap<AttemptId, AttemptPlace>,
    jobs: BTreeMap<BatchJobId, PlannedJob>,
    jobs_made: u64,
    now: Duration,
    /// When the batch jobs are next compared with the waiting attempts, if there is any work.
    next_review: Option<Duration>,
    /// When it was last seen that no attempt waited.
    empty_at: Duration,
    /// When it was last seen that some attempt waited.
    wanted_at: Duration,
    /// How many tries in a row have brought no worker.
    false_starts: u32,
    /// No pilot is asked for before this time.
    paused_until: Duration,
    has_given_up: bool,
    actions: Vec<Action>,
}

impl Planner {
    pub(super) fn new(rules: ShapeRules) -> Self {
        Self {
            rules,
            packer: Packer::default(),
            places: FxHashMap::default(),
            jobs: BTreeMap::new(),

            jobs_made: 0,
            now: Duration::ZERO,
            next_review: None,
            empty_at: Duration::ZERO,
            wanted_at: Duration::ZERO,
            false_starts: 0,
            paused_until: Duration::ZERO,
            has_given_up: false,
            actions: Vec::new(),
        }
    }

    /// Applies one event. The caller carries out the actions and reports back.
    pub(super) fn handle(&mut self, now: Duration, event: Event) -> Vec<Action> {
        self.now = now;
        if !self.packer.has_waiting() {
            self.empty_at = now;
        } else {
            self.wanted_at = now;
        }
        match event {
            Event::Wanted(id, need) => self.want(id, need),
            Event::Unwanted(id) => self.cancel(id),
            Event::Finished(id) => self.finish(id),
            Event::Granted(job, cores) => {
                if let Some(job) = self.jobs.get_mut(&job) {
                    job.nodes = cores
                        .into_iter()
                        .map(|cores| Resources { cores, ..job.shape.per_node })
                        .collect();
                }
            }
            Event::Joined(job) => self.join(job),
            Event::Over(job) => self.release(job, ReleaseReason::Over),
            Event::Tick => {}
        }
        self.dispatch();
        if self.next_review.take_if(|due| *due <= now).is_some() {
            self.review();
            self.next_review = if self.has_work() { Some(now + REVIEW_INTERVAL) } else { None };
        } else if self.next_review.is_none() && self.has_work() {
            self.next_review = Some(now + BURST_DELAY);
        }
        std::mem::take(&mut self.actions)
    }

    /// When the next [`Event::Tick`] is due.
    pub(super) fn next_tick(&self) -> Option<Duration> {
        self.next_review
    }

    fn has_work(&self) -> bool {
        !self.jobs.is_empty() || self.packer.has_waiting()
    }

    fn want(&mut self, id: AttemptId, need: Need) {
        match &self.rules.job_kind {
            _ if self.has_given_up => return self.fail_for_lack_of_workers(id),
            JobKind::Pilots(pilots) => {
                if let Err(cause) = self.rules.pilot(pilots, need, 1) {
                    return self.actions.push(Action::Fail(
                        id,
                        FailureKind::App,
                        cause.to_string(),
                    ));
                }
            }
            JobKind::Clusters(Clustering { min_time, .. })
                if need.resources == Resources::of_cores(1)
                    && !need.has_own_settings
                    && need.walltime.is_some_and(|time| time < *min_time) => {}
            _ => return self.submit(self.rules.own_job(need), Some([(id, need)].into())),
        }
        self.places.insert(id, AttemptPlace::Waiting(need));
        self.packer.enqueue(id, need);
    }

    fn fail_for_lack_of_workers(&mut self, id: AttemptId) {
        self.places.remove(&id);
        self.actions.push(Action::Fail(id, FailureKind::Lost, "found no worker to run it".into()));
    }

    fn submit(&mut self, shape: JobShape, reserved: Option<VecDeque<(AttemptId, Need)>>) {
        self.jobs_made += 1;
        let id = BatchJobId(self.jobs_made);
        let attempts: Vec<_> = reserved.iter().flatten().map(|(attempt, _)| *attempt).collect();
        self.places.extend(attempts.iter().map(|attempt| (*attempt, AttemptPlace::Job(id))));
        self.actions.push(Action::Submit(id, shape, attempts));
        let job = PlannedJob {
            shape,
            reserved,
            generation: self.false_starts,
            nodes: vec![shape.per_node; shape.nodes as usize],
            joined: 0,
            since: self.now,
            idle_since: self.now,
            is_draining: false,
            running: BTreeMap::new(),
        };
        self.jobs.insert(id, job);
    }

    fn cancel(&mut self, id: AttemptId) {
        match self.places.get(&id) {
            Some(&AttemptPlace::Waiting(need)) => self.packer.withdraw(id, need),
            Some(&AttemptPlace::Job(job_id)) => {
                let Some(job) = self.jobs.get_mut(&job_id) else { return };
                if let Some(node) = job.running.get(&id) {
                    return self.actions.push(Action::Stop(id, job_id, *node));
                }
                if let Some(reserved) = &mut job.reserved {
                    reserved.retain(|(other, _)| *other != id);
                }
                self.advance(job_id);
            }
            None => return,
        }
        self.places.remove(&id);
        self.actions.push(Action::Fail(id, FailureKind::Cancelled, "was stopped".into()));
    }

    fn finish(&mut self, id: AttemptId) {
        let Some(AttemptPlace::Job(job_id)) = self.places.remove(&id) else { return };
        let Some(job) = self.jobs.get_mut(&job_id) else { return };
        job.running.remove(&id);
        self.packer.finish(id);
        job.idle_since = self.now;
        self.advance(job_id);
    }

    fn join(&mut self, job_id: BatchJobId) {
        let Some(job) = self.jobs.get_mut(&job_id).filter(|job| !job.is_ready()) else { return };
        job.joined += 1;
        job.since = self.now;
        job.idle_since = self.now;
        if job.is_ready() {
            if job.reserved.is_none() {
                self.packer.add_group(GroupId(job_id.0), job.nodes.iter().copied());
            }
            self.false_starts = 0;
            self.paused_until = Duration::ZERO;
            self.advance(job_id);
        }
    }

    /// Gives a job that has a list of its own the next attempt on it, or lets it go.
    fn advance(&mut self, job_id: BatchJobId) {
        let Some(job) = self.jobs.get_mut(&job_id).filter(|job| job.running.is_empty()) else {
            return;
        };
        let is_ready = job.is_ready();
        let Some(reserved) = &mut job.reserved else { return };
        if reserved.is_empty() {
            self.release(job_id, ReleaseReason::Unneeded);
        } else if is_ready && let Some((id, _)) = reserved.pop_front() {
            let nodes = (0..).zip(job.nodes.iter().copied()).collect();
            self.run(id, Placement { group: GroupId(job_id.0), nodes });
        }
    }

    /// Gives the pilots the waiting attempts that they have room and time for.
    fn dispatch(&mut self) {
        let JobKind::Pilots(pilots) = &self.rules.job_kind else { return };
        let admits = |group: GroupId, need: &Need| {
            let job = &self.jobs[&BatchJobId(group.0)];
            !job.is_draining && self.rules.holds(pilots, job.shape, self.now - job.since, *need)
        };
        for (id, placement) in self.packer.place(&admits) {
            self.run(id, placement);
        }
    }

    fn run(&mut self, id: AttemptId, Placement { group, nodes }: Placement) {
        let job_id = BatchJobId(group.0);
        if let Some(job) = self.jobs.get_mut(&job_id) {
            job.running.insert(id, nodes[0].0);
        }
        self.places.insert(id, AttemptPlace::Job(job_id));
        let cores = nodes.into_iter().map(|(node, taken)| (node, taken.cores)).collect();
        self.actions.push(Action::Run(id, job_id, cores));
    }

    fn release(&mut self, job_id: BatchJobId, reason: ReleaseReason) {
        let Some(job) = self.jobs.remove(&job_id) else { return };
        for id in job.running.keys() {
            self.packer.finish(*id);
        }
        self.packer.remove_group(GroupId(job_id.0));
        let is_false_start = reason != ReleaseReason::Unneeded && !job.is_ready();
        // Jobs that were asked for together, and fail together, count as one try.
        if is_false_start && job.generation >= self.false_starts {
            self.false_starts += 1;
            self.paused_until =
                self.now + (REVIEW_INTERVAL * (1 << (self.false_starts - 1).min(8))).min(MAX_PAUSE);
        }
        let reserved = job.reserved.iter().flatten().map(|(id, _)| *id);
        let lost: Vec<_> = job.running.keys().copied().chain(reserved).collect();
        for id in &lost {
            self.places.remove(id);
        }
        self.actions.push(Action::Release(job_id, reason, lost));
        let is_hopeless = self.false_starts >= MAX_FALSE_STARTS && self.jobs.is_empty();
        if is_false_start && is_hopeless && !self.has_given_up {
            self.has_given_up = true;
            self.actions.push(Action::GiveUp);
            for (id, _) in self.packer.take_waiting() {
                self.fail_for_lack_of_workers(id);
            }
        }
    }

    /// Releases the jobs that are due, and asks for those that are lacking.
    fn review(&mut self) {
        let due: Vec<_> = self
            .jobs
            .iter()
            .filter_map(|(job_id, job)| Some((*job_id, self.reason_to_release(job)?)))
            .collect();
        for (job_id, reason) in due {
            self.release(job_id, reason);
        }
        match self.rules.job_kind.clone() {
            JobKind::Clusters(clustering) => self.pack(clustering),
            JobKind::Pilots(pilots) if self.now >= self.paused_until => {
                self.request_pilots(&pilots)
            }
            _ => {}
        }
    }

    /// Why a job should go now, if it should.
    fn reason_to_release(&self, job: &PlannedJob) -> Option<ReleaseReason> {
        let age = self.now - job.since;
        if job.joined > 0 && !job.is_ready() {
            return if age > JOINING_TIME_LIMIT { Some(ReleaseReason::Incomplete) } else { None };
        }
        let JobKind::Pilots(pilots) = &self.rules.job_kind else { return None };
        let is_unneeded = if job.is_ready() {
            // An idle pilot can take none of the tasks that still wait.
            job.running.is_empty()
                && (job.is_draining
                    || self.packer.has_waiting()
                    || self.now - job.idle_since >= pilots.idle_time)
        } else {
            job.is_draining
                || (!self.packer.has_waiting() && self.now - self.wanted_at >= pilots.idle_time)
        };
        let has_expired = job.is_ready() && job.shape.walltime.is_some_and(|time| age >= time);
        if is_unneeded {
            Some(ReleaseReason::Unneeded)
        } else if has_expired {
            Some(ReleaseReason::Walltime)
        } else {
            None
        }
    }

    /// Puts the waiting short tasks into jobs, each of which is worth its time in the queue.
    fn pack(&mut self, clustering: Clustering) {
        if self.now - self.empty_at < clustering.queue_delay {
            return;
        }
        let mut waiting = self.packer.take_waiting().into_iter().peekable();
        while let Some(&(_, need)) = waiting.peek() {
            let mut cluster = VecDeque::new();
            let mut sum = Duration::ZERO;
            while sum < clustering.min_time
                && let Some((id, need)) = waiting.next()
            {
                sum += need.walltime.unwrap_or(clustering.min_time);
                cluster.push_back((id, need));
            }
            self.submit(self.rules.own_job(Need { walltime: Some(sum), ..need }), Some(cluster));
        }
    }

    /// No more pilots may be asked for. If none has the shape for one of `needs`, one of them takes
    /// no more tasks, so that it ends and makes way.
    fn drain_for(&mut self, pilots: &PilotSettings, mut needs: impl Iterator<Item = Need>) {
        let fits =
            |job: &PlannedJob, need| self.rules.holds(pilots, job.shape, Duration::ZERO, need);
        let is_homeless = |need| !self.jobs.values().any(|job| fits(job, need));
        if self.jobs.values().all(|job| !job.is_draining)
            && needs.any(is_homeless)
            && let Some(newest) = self.jobs.values_mut().next_back()
        {
            newest.is_draining = true;
        }
    }

    /// Asks for pilots for the tasks that those on their way will not take.
    fn request_pilots(&mut self, pilots: &PilotSettings) {
        let coming = self.jobs.values().filter(|job| !job.is_ready());
        let mut coming: Vec<_> = coming.map(|job| (job.shape, job.shape.total_cores())).collect();
        let free = pilots.max_jobs.saturating_sub(self.jobs.len());
        let mut budget = match self.false_starts {
            0 => ((free as f64 * pilots.allocation_step_size).ceil() as usize).max(1),
            // One at a time, until one works.
            _ if coming.is_empty() => 1,
            _ => 0,
        };
        budget = budget.min(free);
        let waiting: Vec<_> = self.packer.waiting().collect();
        if free == 0 {
            self.drain_for(pilots, waiting.iter().map(|(need, _)| *need));
        }
        for (need, tasks) in waiting.into_iter().rev() {
            let mut tasks = tasks as u64;
            let mut next = 0;
            while tasks > 0 {
                if next == coming.len() {
                    let (1.., Ok(least)) = (budget, self.rules.pilot(pilots, need, tasks)) else {
                        break;
                    };
                    for shape in sizes(pilots, least, tasks * least.cores_taken(need), budget) {
                        self.submit(shape, None);
                        coming.push((shape, shape.total_cores()));
                        budget -= 1;
                    }
                }
                let (shape, left) = &mut coming[next];
                if self.rules.holds(pilots, *shape, Duration::ZERO, need) {
                    let taken = tasks.min(*left / shape.cores_taken(need));
                    tasks -= taken;
                    *left -= taken * shape.cores_taken(need);
                }
                next += 1;
            }
        }
    }
}
