//! Which batch jobs to ask for, which task runs in which, and when a job is let go.
//!
//! A pure core. It is told events and the time since the site was opened, and returns actions.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::rules::{Need, Packing, Rules, Shape, sizes};
use crate::config::{Clustering, Coasters};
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

/// Our own number for a batch job, which it has before the batch system gives it an id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct BatchJobId(pub(super) u64);

/// What the planner is told.
#[derive(Debug)]
pub(super) enum Event {
    /// The engine has an attempt to run.
    Wanted(AttemptId, Need),
    /// The engine has cancelled an attempt.
    Unwanted(AttemptId),
    /// A worker has finished an attempt.
    Finished(AttemptId),
    /// The batch system has spread a job's cores over its nodes like this, and not as was asked.
    Granted(BatchJobId, Vec<u32>),
    /// One more of a job's workers has connected.
    Joined(BatchJobId),
    /// A job was refused, has left the queue, or has lost a worker.
    Over(BatchJobId),
    /// Time has passed.
    Tick,
}

/// What the planner decides.
#[derive(Debug, PartialEq)]
pub(super) enum Action {
    /// Submit a job: a pilot, or one for these attempts.
    Submit(BatchJobId, Shape, Vec<AttemptId>),
    /// Give an attempt these nodes, and so many cores on each. It goes to the first one's worker.
    Run(AttemptId, BatchJobId, Vec<(u32, u32)>),
    /// Cancel an attempt on the worker of this node of this job.
    Stop(AttemptId, BatchJobId, u32),
    /// End an attempt that no worker has.
    Fail(AttemptId, FailureKind, String),
    /// End a job, and the attempts that it had.
    Release(BatchJobId, ReleaseReason, Vec<AttemptId>),
    /// Workers do not start here.
    GiveUp,
}

/// Why a job is let go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ReleaseReason {
    /// No task is left for it.
    Unneeded,
    /// Its time is up.
    Walltime,
    /// Some of its workers never came.
    Incomplete,
    /// It was refused, has left the queue, or has lost a worker.
    Over,
}

/// A batch job that has been asked for, and not yet released.
struct PlannedJob {
    shape: Shape,
    /// The attempts that it is still to run in turn. A pilot has no list.
    reserved: Option<VecDeque<(AttemptId, Need)>>,
    /// How many false starts there had been when it was asked for.
    generation: u32,
    /// The cores of each of its nodes.
    node_cores: Vec<u32>,
    /// How many of its workers have connected.
    joined: usize,
    /// When its latest worker came.
    since: Duration,
    idle_since: Duration,
    /// The free cores of the nodes that have some.
    free: BTreeMap<u32, u32>,
    /// The attempts that it runs, each with its nodes and its cores on them.
    running: BTreeMap<AttemptId, Vec<(u32, u32)>>,
}

impl PlannedJob {
    fn is_ready(&self) -> bool {
        self.joined >= self.node_cores.len()
    }

    /// Sets cores aside for an attempt if there are enough, and gives each node with its share.
    fn take(&mut self, id: AttemptId, need: Need) -> Option<Vec<(u32, u32)>> {
        let nodes = match self.free.iter().find(|(_, free)| **free >= need.cores) {
            Some((node, _)) => vec![(*node, need.cores)],
            None if self.node_cores.iter().any(|cores| *cores >= need.cores) => return None,
            None => self.idle_nodes_with(need.cores)?,
        };
        for (node, taken) in &nodes {
            let left = self.free.remove(node).unwrap_or(*taken) - taken;
            if left > 0 {
                self.free.insert(*node, left);
            }
        }
        self.running.insert(id, nodes.clone());
        Some(nodes)
    }

    /// Whole nodes that have at least `cores` together, for a task that no one node can hold.
    fn idle_nodes_with(&self, cores: u32) -> Option<Vec<(u32, u32)>> {
        let mut nodes = Vec::new();
        let mut gathered = 0;
        for (&node, &free) in &self.free {
            if gathered < cores && free == self.node_cores[node as usize] {
                nodes.push((node, free));
                gathered += free;
            }
        }
        (gathered >= cores).then_some(nodes)
    }
}

/// Where an attempt is.
enum Place {
    /// In the queue of those that need this.
    Waiting(Need),
    Job(BatchJobId),
}

/// Decides which batch jobs a site has, and which attempt runs in which.
pub(super) struct Planner {
    rules: Rules,
    /// The attempts that have no job yet, in a queue for each need.
    waiting: BTreeMap<Need, BTreeSet<AttemptId>>,
    places: FxHashMap<AttemptId, Place>,
    jobs: BTreeMap<BatchJobId, PlannedJob>,
    /// The pilots that are ready and have free cores.
    open: BTreeSet<BatchJobId>,
    jobs_made: u64,
    now: Duration,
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
    pub(super) fn new(rules: Rules) -> Self {
        Self {
            rules,
            waiting: BTreeMap::new(),
            places: FxHashMap::default(),
            jobs: BTreeMap::new(),
            open: BTreeSet::new(),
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
        if self.waiting.is_empty() {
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
                    job.node_cores = cores;
                }
            }
            Event::Joined(job) => self.join(job),
            Event::Over(job) => self.release(job, ReleaseReason::Over),
            Event::Tick => {}
        }
        self.dispatch();
        if self.next_review.take_if(|due| *due <= now).is_some() {
            self.review();
            self.next_review = Some(now + REVIEW_INTERVAL).filter(|_| self.has_work());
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
        !self.jobs.is_empty() || !self.waiting.is_empty()
    }

    fn want(&mut self, id: AttemptId, need: Need) {
        match &self.rules.packing {
            _ if self.has_given_up => return self.fail_for_lack_of_workers(id),
            Packing::Pilots(pilots) => {
                if let Err(cause) = self.rules.pilot(pilots, need) {
                    return self.actions.push(Action::Fail(
                        id,
                        FailureKind::App,
                        cause.to_string(),
                    ));
                }
            }
            Packing::Clusters(Clustering { min_time, .. })
                if need.cores == 1
                    && !need.has_own_settings
                    && need.walltime.is_some_and(|time| time < *min_time) => {}
            _ => return self.submit(self.rules.own_job(need), Some([(id, need)].into())),
        }
        self.places.insert(id, Place::Waiting(need));
        self.waiting.entry(need).or_default().insert(id);
    }

    fn fail_for_lack_of_workers(&mut self, id: AttemptId) {
        self.places.remove(&id);
        self.actions.push(Action::Fail(id, FailureKind::Lost, "found no worker to run it".into()));
    }

    fn submit(&mut self, shape: Shape, reserved: Option<VecDeque<(AttemptId, Need)>>) {
        self.jobs_made += 1;
        let id = BatchJobId(self.jobs_made);
        let attempts: Vec<_> = reserved.iter().flatten().map(|(attempt, _)| *attempt).collect();
        self.places.extend(attempts.iter().map(|attempt| (*attempt, Place::Job(id))));
        self.actions.push(Action::Submit(id, shape, attempts));
        let job = PlannedJob {
            shape,
            reserved,
            generation: self.false_starts,
            node_cores: vec![shape.cores; shape.nodes as usize],
            joined: 0,
            since: self.now,
            idle_since: self.now,
            free: BTreeMap::new(),
            running: BTreeMap::new(),
        };
        self.jobs.insert(id, job);
    }

    fn cancel(&mut self, id: AttemptId) {
        match self.places.get(&id) {
            Some(&Place::Waiting(need)) => {
                self.waiting.entry(need).or_default().remove(&id);
            }
            Some(&Place::Job(job_id)) => {
                let Some(job) = self.jobs.get_mut(&job_id) else { return };
                if let Some(nodes) = job.running.get(&id) {
                    return self.actions.push(Action::Stop(id, job_id, nodes[0].0));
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
        let Some(Place::Job(job_id)) = self.places.remove(&id) else { return };
        let Some(job) = self.jobs.get_mut(&job_id) else { return };
        for (node, cores) in job.running.remove(&id).unwrap_or_default() {
            *job.free.entry(node).or_default() += cores;
        }
        job.idle_since = self.now;
        self.advance(job_id);
    }

    fn join(&mut self, job_id: BatchJobId) {
        let Some(job) = self.jobs.get_mut(&job_id).filter(|job| !job.is_ready()) else { return };
        job.joined += 1;
        job.since = self.now;
        job.idle_since = self.now;
        if job.is_ready() {
            job.free = (0..).zip(job.node_cores.iter().copied()).collect();
            self.false_starts = 0;
            self.paused_until = Duration::ZERO;
            self.advance(job_id);
        }
    }

    /// Uses a job that may have room now.
    fn advance(&mut self, job_id: BatchJobId) {
        let Some(job) = self.jobs.get_mut(&job_id).filter(|job| job.reserved.is_some()) else {
            self.open.insert(job_id);
            return;
        };
        match job.reserved.as_ref().and_then(|list| list.front().copied()) {
            _ if !job.running.is_empty() => {}
            None => self.release(job_id, ReleaseReason::Unneeded),
            Some((id, need)) => {
                if let Some(nodes) = job.take(id, need) {
                    job.reserved.as_mut().and_then(VecDeque::pop_front);
                    self.actions.push(Action::Run(id, job_id, nodes));
                }
            }
        }
    }

    /// Fills the oldest pilots first, so that the others can fall idle.
    fn dispatch(&mut self) {
        let Self { rules, waiting, jobs, open, places, actions, now, .. } = self;
        for (&need, queue) in waiting.iter_mut().rev() {
            let Packing::Pilots(pilots) = &rules.packing else { break };
            while let Some(&id) = queue.first() {
                let placed = open.iter().find_map(|job_id| {
                    let job = jobs.get_mut(job_id)?;
                    rules.holds(pilots, job.shape, *now - job.since, need).then_some(())?;
                    Some((*job_id, job.take(id, need)?, job.free.is_empty()))
                });
                let Some((job_id, nodes, is_full)) = placed else { break };
                if is_full {
                    open.remove(&job_id);
                }
                queue.pop_first();
                places.insert(id, Place::Job(job_id));
                actions.push(Action::Run(id, job_id, nodes));
            }
        }
        waiting.retain(|_, queue| !queue.is_empty());
    }

    fn release(&mut self, job_id: BatchJobId, reason: ReleaseReason) {
        let Some(job) = self.jobs.remove(&job_id) else { return };
        self.open.remove(&job_id);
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
        if is_false_start && is_hopeless && !std::mem::replace(&mut self.has_given_up, true) {
            self.actions.push(Action::GiveUp);
            for id in std::mem::take(&mut self.waiting).into_values().flatten() {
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
        match self.rules.packing.clone() {
            Packing::Clusters(clustering) => self.pack(clustering),
            Packing::Pilots(pilots) if self.now >= self.paused_until => {
                self.request_pilots(&pilots)
            }
            _ => {}
        }
    }

    /// ReleaseReason a job should go now, if it should.
    fn reason_to_release(&self, job: &PlannedJob) -> Option<ReleaseReason> {
        let age = self.now - job.since;
        if job.joined > 0 && !job.is_ready() {
            return (age > JOINING_TIME_LIMIT).then_some(ReleaseReason::Incomplete);
        }
        let Packing::Pilots(pilots) = &self.rules.packing else { return None };
        let is_unneeded = if job.is_ready() {
            // An idle pilot can take none of the tasks that still wait.
            job.running.is_empty()
                && (!self.waiting.is_empty() || self.now - job.idle_since >= pilots.idle_time)
        } else {
            self.waiting.is_empty() && self.now - self.wanted_at >= pilots.idle_time
        };
        let has_expired = job.is_ready() && job.shape.walltime.is_some_and(|time| age >= time);
        is_unneeded
            .then_some(ReleaseReason::Unneeded)
            .or(has_expired.then_some(ReleaseReason::Walltime))
    }

    /// Puts the waiting short tasks into jobs, each of which is worth its time in the queue.
    fn pack(&mut self, clustering: Clustering) {
        if self.now - self.empty_at < clustering.queue_delay {
            return;
        }
        let waiting = std::mem::take(&mut self.waiting).into_iter();
        let mut waiting = waiting
            .flat_map(|(need, queue)| queue.into_iter().map(move |id| (id, need)))
            .peekable();
        while let Some(&(_, need)) = waiting.peek() {
            let mut cluster = VecDeque::new();
            let mut sum = Duration::ZERO;
            while let Some(task) = waiting.next_if(|_| sum < clustering.min_time) {
                sum += task.1.walltime.unwrap_or(clustering.min_time);
                cluster.push_back(task);
            }
            self.submit(self.rules.own_job(Need { walltime: Some(sum), ..need }), Some(cluster));
        }
    }

    /// Asks for pilots for the tasks that those on their way will not take.
    fn request_pilots(&mut self, pilots: &Coasters) {
        let coming = self.jobs.values().filter(|job| !job.is_ready());
        let mut coming: Vec<_> = coming.map(|job| (job.shape, job.shape.slots())).collect();
        let free = pilots.max_jobs.saturating_sub(self.jobs.len());
        let mut budget = match self.false_starts {
            0 => ((free as f64 * pilots.allocation_step_size).ceil() as usize).max(1),
            // One at a time, until one works.
            _ => usize::from(coming.is_empty()),
        }
        .min(free);
        let waiting: Vec<_> =
            self.waiting.iter().map(|(need, queue)| (*need, queue.len() as u64)).collect();
        for (need, mut tasks) in waiting.into_iter().rev() {
            let mut next = 0;
            while tasks > 0 {
                if next == coming.len() {
                    let (1.., Ok(least)) = (budget, self.rules.pilot(pilots, need)) else { break };
                    for shape in sizes(pilots, least, tasks * least.cost(need), budget) {
                        self.submit(shape, None);
                        coming.push((shape, shape.slots()));
                        budget -= 1;
                    }
                }
                let (shape, left) = &mut coming[next];
                if self.rules.holds(pilots, *shape, Duration::ZERO, need) {
                    let taken = tasks.min(*left / shape.cost(need));
                    tasks -= taken;
                    *left -= taken * shape.cost(need);
                }
                next += 1;
            }
        }
    }
}
