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
const ROUND: Duration = Duration::from_secs(1);
/// Tasks come in bursts, and a round waits this long to see the size of one.
const GATHERING: Duration = Duration::from_millis(20);
/// How many tries in a row may bring no worker before the site is given up.
const MAX_FALSE_STARTS: u32 = 3;
const MAX_PAUSE: Duration = Duration::from_secs(120);
/// How long a job's other nodes may take to follow the first.
const ASSEMBLY: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct JobId(pub(super) u64);

#[derive(Debug)]
pub(super) enum Event {
    Wanted(AttemptId, Need),
    Unwanted(AttemptId),
    Finished(AttemptId),
    /// One more of a job's workers has connected.
    Joined(JobId),
    /// A job was refused, has left the queue, or has lost a worker.
    Over(JobId),
    Tick,
}

#[derive(Debug, PartialEq)]
pub(super) enum Action {
    /// Submit a job: a pilot, or one for these attempts.
    Ask(JobId, Shape, Vec<AttemptId>),
    /// Give an attempt these nodes, and so many cores on each. It goes to the first one's worker.
    Run(AttemptId, JobId, Vec<(u32, u32)>),
    /// Cancel it on that worker.
    Stop(AttemptId, JobId, u32),
    /// End an attempt that no worker has.
    Fail(AttemptId, FailureKind, String),
    /// End a job, and the attempts that it had.
    Release(JobId, Why, Vec<AttemptId>),
    /// Workers do not start here.
    GiveUp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Why {
    Unneeded,
    Walltime,
    /// Some of its workers never came.
    Incomplete,
    Over,
}

struct Job {
    shape: Shape,
    /// The attempts that it is still to run in turn. A pilot has no list.
    reserved: Option<VecDeque<(AttemptId, Need)>>,
    /// How many false starts there had been when it was asked for.
    generation: u32,
    joined: u32,
    /// When its latest worker came.
    since: Duration,
    idle_since: Duration,
    /// The free cores of the nodes that have some.
    free: BTreeMap<u32, u32>,
    running: BTreeMap<AttemptId, Vec<(u32, u32)>>,
}

impl Job {
    fn is_ready(&self) -> bool {
        self.joined >= self.shape.nodes
    }

    fn take(&mut self, id: AttemptId, need: Need) -> Option<Vec<(u32, u32)>> {
        let each = need.cores.min(self.shape.cores);
        let count = need.cores.div_ceil(each) as usize;
        let fitting = self.free.iter().filter(|(_, free)| **free >= each);
        let nodes: Vec<_> = fitting.map(|(node, _)| (*node, each)).take(count).collect();
        if nodes.len() < count {
            return None;
        }
        for (node, _) in &nodes {
            let left = self.free.remove(node).unwrap_or(each) - each;
            self.free.extend((left > 0).then_some((*node, left)));
        }
        self.running.insert(id, nodes.clone());
        Some(nodes)
    }
}

enum Place {
    Line(Need),
    Job(JobId),
}

/// See the [module](self).
pub(super) struct Planner {
    rules: Rules,
    lines: BTreeMap<Need, BTreeSet<AttemptId>>,
    places: FxHashMap<AttemptId, Place>,
    jobs: BTreeMap<JobId, Job>,
    /// The pilots that are ready and have free cores.
    open: BTreeSet<JobId>,
    jobs_made: u64,
    now: Duration,
    next_round: Option<Duration>,
    /// When the lines were last seen empty, and last seen not to be.
    empty_at: Duration,
    wanted_at: Duration,
    false_starts: u32,
    paused_until: Duration,
    has_given_up: bool,
    actions: Vec<Action>,
}

impl Planner {
    pub(super) fn new(rules: Rules) -> Self {
        Self {
            rules,
            lines: BTreeMap::new(),
            places: FxHashMap::default(),
            jobs: BTreeMap::new(),
            open: BTreeSet::new(),
            jobs_made: 0,
            now: Duration::ZERO,
            next_round: None,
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
        *(if self.lines.is_empty() { &mut self.empty_at } else { &mut self.wanted_at }) = now;
        match event {
            Event::Wanted(id, need) => self.want(id, need),
            Event::Unwanted(id) => self.cancel(id),
            Event::Finished(id) => self.finish(id),
            Event::Joined(job) => self.join(job),
            Event::Over(job) => self.release(job, Why::Over),
            Event::Tick => {}
        }
        self.dispatch();
        if self.next_round.take_if(|due| *due <= now).is_some() {
            self.review();
            self.next_round = Some(now + ROUND).filter(|_| self.has_business());
        } else if self.next_round.is_none() && self.has_business() {
            self.next_round = Some(now + GATHERING);
        }
        std::mem::take(&mut self.actions)
    }

    /// When the next [`Event::Tick`] is due.
    pub(super) fn next_tick(&self) -> Option<Duration> {
        self.next_round
    }

    fn has_business(&self) -> bool {
        !self.jobs.is_empty() || !self.lines.is_empty()
    }

    fn want(&mut self, id: AttemptId, need: Need) {
        match &self.rules.packing {
            _ if self.has_given_up => return self.strand(id),
            Packing::Pilots(pilots) => {
                if let Err(cause) = self.rules.pilot(pilots, need) {
                    return self.actions.push(Action::Fail(id, FailureKind::App, cause));
                }
            }
            Packing::Clusters(Clustering { min_time, .. })
                if need.cores == 1
                    && !need.is_particular
                    && need.walltime.is_some_and(|time| time < *min_time) => {}
            _ => return self.ask(self.rules.own_job(need), Some([(id, need)].into())),
        }
        self.places.insert(id, Place::Line(need));
        self.lines.entry(need).or_default().insert(id);
    }

    fn strand(&mut self, id: AttemptId) {
        self.places.remove(&id);
        self.actions.push(Action::Fail(id, FailureKind::Lost, "found no worker to run it".into()));
    }

    fn ask(&mut self, shape: Shape, reserved: Option<VecDeque<(AttemptId, Need)>>) {
        self.jobs_made += 1;
        let id = JobId(self.jobs_made);
        let attempts: Vec<_> = reserved.iter().flatten().map(|(attempt, _)| *attempt).collect();
        self.places.extend(attempts.iter().map(|attempt| (*attempt, Place::Job(id))));
        self.actions.push(Action::Ask(id, shape, attempts));
        let job = Job {
            shape,
            reserved,
            generation: self.false_starts,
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
            Some(&Place::Line(need)) => {
                self.lines.entry(need).or_default().remove(&id);
            }
            Some(&Place::Job(number)) => {
                let Some(job) = self.jobs.get_mut(&number) else { return };
                if let Some(nodes) = job.running.get(&id) {
                    return self.actions.push(Action::Stop(id, number, nodes[0].0));
                }
                job.reserved.iter_mut().for_each(|list| list.retain(|(other, _)| *other != id));
                self.advance(number);
            }
            None => return,
        }
        self.places.remove(&id);
        self.actions.push(Action::Fail(id, FailureKind::Cancelled, "was stopped".into()));
    }

    fn finish(&mut self, id: AttemptId) {
        let Some(Place::Job(number)) = self.places.remove(&id) else { return };
        let Some(job) = self.jobs.get_mut(&number) else { return };
        for (node, cores) in job.running.remove(&id).unwrap_or_default() {
            *job.free.entry(node).or_default() += cores;
        }
        job.idle_since = self.now;
        self.advance(number);
    }

    fn join(&mut self, number: JobId) {
        let Some(job) = self.jobs.get_mut(&number).filter(|job| !job.is_ready()) else { return };
        (job.joined, job.since, job.idle_since) = (job.joined + 1, self.now, self.now);
        if job.is_ready() {
            job.free = (0..job.shape.nodes).map(|node| (node, job.shape.cores)).collect();
            (self.false_starts, self.paused_until) = (0, Duration::ZERO);
            self.advance(number);
        }
    }

    /// Uses a job that may have room now.
    fn advance(&mut self, number: JobId) {
        let Some(job) = self.jobs.get_mut(&number).filter(|job| job.reserved.is_some()) else {
            self.open.insert(number);
            return;
        };
        match job.reserved.as_ref().and_then(|list| list.front().copied()) {
            _ if !job.running.is_empty() => {}
            None => self.release(number, Why::Unneeded),
            Some((id, need)) => {
                if let Some(nodes) = job.take(id, need) {
                    job.reserved.as_mut().and_then(VecDeque::pop_front);
                    self.actions.push(Action::Run(id, number, nodes));
                }
            }
        }
    }

    /// Fills the oldest pilots first, so that the others can fall idle.
    fn dispatch(&mut self) {
        let Self { rules, lines, jobs, open, places, actions, now, .. } = self;
        for (&need, line) in lines.iter_mut().rev() {
            let Packing::Pilots(pilots) = &rules.packing else { break };
            while let Some(&id) = line.first() {
                let placed = open.iter().find_map(|number| {
                    let job = jobs.get_mut(number)?;
                    rules.holds(pilots, job.shape, *now - job.since, need).then_some(())?;
                    Some((*number, job.take(id, need)?, job.free.is_empty()))
                });
                let Some((number, nodes, is_full)) = placed else { break };
                if is_full {
                    open.remove(&number);
                }
                line.pop_first();
                places.insert(id, Place::Job(number));
                actions.push(Action::Run(id, number, nodes));
            }
        }
        lines.retain(|_, line| !line.is_empty());
    }

    fn release(&mut self, number: JobId, why: Why) {
        let Some(job) = self.jobs.remove(&number) else { return };
        self.open.remove(&number);
        let is_false_start = why != Why::Unneeded && !job.is_ready();
        // Jobs that were asked for together, and fail together, count as one try.
        if is_false_start && job.generation >= self.false_starts {
            self.false_starts += 1;
            self.paused_until =
                self.now + (ROUND * (1 << (self.false_starts - 1).min(8))).min(MAX_PAUSE);
        }
        let reserved = job.reserved.iter().flatten().map(|(id, _)| *id);
        let lost: Vec<_> = job.running.keys().copied().chain(reserved).collect();
        for id in &lost {
            self.places.remove(id);
        }
        self.actions.push(Action::Release(number, why, lost));
        let is_hopeless = self.false_starts >= MAX_FALSE_STARTS && self.jobs.is_empty();
        if is_false_start && is_hopeless && !std::mem::replace(&mut self.has_given_up, true) {
            self.actions.push(Action::GiveUp);
            std::mem::take(&mut self.lines).into_values().flatten().for_each(|id| self.strand(id));
        }
    }

    fn review(&mut self) {
        let due: Vec<_> = self
            .jobs
            .iter()
            .filter_map(|(number, job)| Some((*number, self.verdict(job)?)))
            .collect();
        due.into_iter().for_each(|(number, why)| self.release(number, why));
        match self.rules.packing.clone() {
            Packing::Clusters(clustering) => self.pack(clustering),
            Packing::Pilots(pilots) if self.now >= self.paused_until => self.recruit(&pilots),
            _ => {}
        }
    }

    /// Why a job should go now, if it should.
    fn verdict(&self, job: &Job) -> Option<Why> {
        let age = self.now - job.since;
        if job.joined > 0 && !job.is_ready() {
            return (age > ASSEMBLY).then_some(Why::Incomplete);
        }
        let Packing::Pilots(pilots) = &self.rules.packing else { return None };
        let is_unneeded = if job.is_ready() {
            // An idle pilot can take none of the tasks that still wait.
            job.running.is_empty()
                && (!self.lines.is_empty() || self.now - job.idle_since >= pilots.idle_time)
        } else {
            self.lines.is_empty() && self.now - self.wanted_at >= pilots.idle_time
        };
        let has_expired = job.is_ready() && job.shape.walltime.is_some_and(|time| age >= time);
        is_unneeded.then_some(Why::Unneeded).or(has_expired.then_some(Why::Walltime))
    }

    fn pack(&mut self, clustering: Clustering) {
        if self.now - self.empty_at < clustering.queue_delay {
            return;
        }
        let lines = std::mem::take(&mut self.lines).into_iter();
        let mut waiting =
            lines.flat_map(|(need, line)| line.into_iter().map(move |id| (id, need))).peekable();
        while let Some(&(_, need)) = waiting.peek() {
            let (mut cluster, mut sum) = (VecDeque::new(), Duration::ZERO);
            while let Some(task) = waiting.next_if(|_| sum < clustering.min_time) {
                sum += task.1.walltime.unwrap_or(clustering.min_time);
                cluster.push_back(task);
            }
            self.ask(self.rules.own_job(Need { walltime: Some(sum), ..need }), Some(cluster));
        }
    }

    /// Asks for pilots for the tasks that those on their way will not take.
    fn recruit(&mut self, pilots: &Coasters) {
        let coming = self.jobs.values().filter(|job| !job.is_ready());
        let mut coming: Vec<_> = coming.map(|job| (job.shape, job.shape.slots())).collect();
        let free = pilots.max_jobs.saturating_sub(self.jobs.len());
        let mut budget = match self.false_starts {
            0 => ((free as f64 * pilots.allocation_step_size).ceil() as usize).max(1),
            // One at a time, until one works.
            _ => usize::from(coming.is_empty()),
        }
        .min(free);
        let lines: Vec<_> =
            self.lines.iter().map(|(need, line)| (*need, line.len() as u64)).collect();
        for (need, mut tasks) in lines.into_iter().rev() {
            let mut next = 0;
            while tasks > 0 {
                if next == coming.len() {
                    let (1.., Ok(least)) = (budget, self.rules.pilot(pilots, need)) else { break };
                    for shape in sizes(pilots, least, tasks * least.cost(need), budget) {
                        self.ask(shape, None);
                        coming.push((shape, shape.slots()));
                        budget -= 1;
                    }
                }
                let (shape, left) = &mut coming[next];
                if self.rules.holds(pilots, *shape, Duration::ZERO, need) {
                    let taken = tasks.min(*left / shape.cost(need));
                    (tasks, *left) = (tasks - taken, *left - taken * shape.cost(need));
                }
                next += 1;
            }
        }
    }
}
