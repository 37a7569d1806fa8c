//! Which site runs which task, and when: slow start, back-off, retries and replicas.
//!
//! A pure core. It is told events and the time since the run began, and returns actions.

mod score;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use score::SiteState;
pub use score::{Limits, weight};

use crate::site::{AttemptId, FailureKind};

/// How often a task may be lost by sites, which is no fault of its own, before it fails.
const MAX_LOSSES: u32 = 5;

/// A site's position in the list that the scheduler was made with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SiteId(pub usize);

/// A task that is ready to run. The caller numbers them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskId(pub u64);

/// When a queued task is offered to another site too.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Replication {
    /// It must also have waited three times as long as tasks usually do.
    pub min_queue_time: Duration,
    /// The most attempts that one task has queued at once.
    pub limit: usize,
}

/// What the scheduler is told.
#[derive(Clone, Debug)]
pub enum Event {
    /// A new task, and the sites that have its programs.
    Ready(TaskId, Rc<[SiteId]>),
    /// An attempt has left its queue; it is stopped at twice the walltime given.
    Started(AttemptId, Option<Duration>),
    /// An attempt is over.
    Ended(AttemptId, Result<(), FailureKind>),
    /// A site has a new limit on its attempts at once.
    Parallelism(SiteId, usize),
    /// A site will run nothing more.
    Down(SiteId),
    /// A task may fail once more than `retries` allows, because its next try asks for more memory.
    ExtraTry(TaskId),
    /// Time has passed.
    Tick,
}

/// What the caller must do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Give the site a new attempt.
    Submit(AttemptId, TaskId, SiteId),
    /// Stop an attempt because another of the same task has started.
    Withdraw(AttemptId, SiteId),
    /// Stop an attempt that has run for twice its walltime.
    Expire(AttemptId, SiteId),
    /// The task will not be tried again.
    GiveUp(TaskId),
}

/// A task that has not succeeded or been given up.
struct Task {
    /// The sites that can run it.
    sites: Rc<[SiteId]>,
    /// The sites on which its attempts have failed.
    failed_on: Vec<SiteId>,
    /// How many more of its attempts may fail by its own fault.
    retries_left: u32,
    /// How many of its attempts sites have lost.
    losses: u32,
    /// The attempts whose result would be kept.
    live: Vec<AttemptId>,
    /// Set while it waits in a queue. An entry there with another number is stale.
    entry: Option<u64>,
}
/// One try of a task, which a site has been given.
struct Attempt {
    task: TaskId,
    site: SiteId,
    submitted: Duration,
    has_started: bool,
    /// When it is stopped for running too long.
    deadline: Option<Duration>,
    has_expired: bool,
}

/// A task in one of the scheduler's queues, which has not been given to a site.
#[derive(Clone, Copy)]
struct Waiting {
    task: TaskId,
    /// Tells this entry from earlier ones of the same task.
    entry: u64,
}

/// What the tasks in one queue have in common. Second tries sort before first ones.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct QueueKey {
    is_first_try: bool,
    /// The sites that they may go to.
    sites: Rc<[SiteId]>,
}

/// Decides which site gets which task, and when.
pub struct Scheduler {
    sites: Vec<SiteState>,
    retries: u32,
    replication: Option<Replication>,
    tasks: FxHashMap<TaskId, Task>,
    attempts: FxHashMap<AttemptId, Attempt>,
    queues: BTreeMap<QueueKey, VecDeque<Waiting>>,
    /// Attempts that have not started or been replicated, oldest first.
    queued: BTreeSet<AttemptId>,
    deadlines: BTreeSet<(Duration, AttemptId)>,
    /// How long the attempts that started had waited at their sites, in all.
    total_queue_time: Duration,
    attempts_started: u32,
    attempts_made: u64,
    entries_made: u64,
    random: fastrand::Rng,
}

impl Scheduler {
    /// The same seed and events give the same actions.
    pub fn new(
        sites: &[Limits],
        retries: u32,
        replication: Option<Replication>,
        seed: u64,
    ) -> Self {
        Self {
            sites: sites.iter().copied().map(SiteState::new).collect(),
            retries,
            replication,
            tasks: FxHashMap::default(),
            attempts: FxHashMap::default(),
            queues: BTreeMap::new(),
            queued: BTreeSet::new(),
            deadlines: BTreeSet::new(),
            total_queue_time: Duration::ZERO,
            attempts_started: 0,
            attempts_made: 0,
            entries_made: 0,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// Applies one event. The caller carries out the actions and reports back.
    pub fn handle(&mut self, now: Duration, event: Event) -> Vec<Action> {
        let mut actions = Vec::new();
        match event {
            Event::Ready(id, sites) => {
                self.tasks.insert(
                    id,
                    Task {
                        sites,
                        failed_on: Vec::new(),
                        retries_left: self.retries,
                        losses: 0,
                        live: Vec::new(),
                        entry: None,
                    },
                );
                self.enqueue(id, &mut actions);
            }
            Event::Started(id, walltime) => self.start(now, id, walltime, &mut actions),
            Event::Ended(id, result) => self.end(id, result, &mut actions),
            Event::Down(site) => {
                self.sites[site.0].is_down = true;
                self.requeue_all(&mut actions);
            }
            Event::Parallelism(site, max) => self.sites[site.0].resize(max),
            Event::ExtraTry(id) => {
                if let Some(task) = self.tasks.get_mut(&id) {
                    task.retries_left += 1;
                }
            }
            Event::Tick => {}
        }
        self.expire(now, &mut actions);
        self.replicate(now, &mut actions);
        self.dispatch(now, &mut actions);
        actions
    }

    /// Whether this attempt's outputs are the ones to keep, should it succeed now.
    pub fn wants(&self, id: AttemptId) -> bool {
        self.attempts
            .get(&id)
            .and_then(|attempt| self.tasks.get(&attempt.task))
            .is_some_and(|task| task.live.contains(&id))
    }

    /// When the next [`Event::Tick`] is due, if no other event comes first.
    pub fn next_tick(&self) -> Option<Duration> {
        let openings = self
            .queues
            .keys()
            .flat_map(|key| key.sites.iter().filter_map(|site| self.opening(*site, &key.sites)));
        let deadline = self.deadlines.first().map(|(deadline, _)| *deadline);
        openings.chain(deadline).chain(self.next_replica().map(|(due, _)| due)).min()
    }
    /// How many attempts a site may have, and how many it has.
    pub fn load(&self, site: SiteId) -> (usize, usize) {
        let state = &self.sites[site.0];
        let is_held_back = state.is_losing || self.sites.iter().any(|other| other.score > 0.0);
        (state.permitted(is_held_back), state.load)
    }
    /// When a site may next be given a task that could go to any of `among`.
    ///
    /// A site's score slows it only if it loses tasks or a proven site could take them instead.
    /// Otherwise an app that fails everywhere would bring every site to a crawl.
    fn opening(&self, site: SiteId, among: &[SiteId]) -> Option<Duration> {
        let state = &self.sites[site.0];
        state.opening(state.is_losing || among.iter().any(|other| self.sites[other.0].score > 0.0))
    }

    /// Queues every waiting task anew, when a site's condition has changed.
    fn requeue_all(&mut self, actions: &mut Vec<Action>) {
        for waiting in std::mem::take(&mut self.queues).into_values().flatten() {
            if let Some(task) = self.tasks.get_mut(&waiting.task)
                && task.entry == Some(waiting.entry)
            {
                task.entry = None;
                self.enqueue(waiting.task, actions);
            }
        }
    }
    /// Queues a task for the sites that do not have it and, if there are any, where it has not failed.
    fn enqueue(&mut self, id: TaskId, actions: &mut Vec<Action>) {
        let Some(task) = self.tasks.get_mut(&id).filter(|task| task.entry.is_none()) else {
            return;
        };
        let is_open = |site: &SiteId| {
            !self.sites[site.0].is_down
                && task.live.iter().all(|live| self.attempts[live].site != *site)
        };
        let is_first_try = task.failed_on.is_empty() && task.live.is_empty();
        let mut sites = task.sites.clone();
        if !is_first_try || !sites.iter().all(is_open) {
            let (failed, fresh): (Vec<_>, Vec<_>) = sites
                .iter()
                .copied()
                .filter(is_open)
                .partition(|site| task.failed_on.contains(site));
            // A queue that does not move is no alternative.
            let has_none = fresh.iter().all(|site| self.sites[site.0].is_stuck);
            sites = if has_none { [failed, fresh].concat() } else { fresh }.into();
        }
        if !sites.is_empty() {
            self.entries_made += 1;
            task.entry = Some(self.entries_made);
            let queue = self.queues.entry(QueueKey { is_first_try, sites }).or_default();
            queue.push_back(Waiting { task: id, entry: self.entries_made });
        } else if task.live.is_empty() {
            self.tasks.remove(&id);
            actions.push(Action::GiveUp(id));
        }
    }

    /// Among the sites with room, one at random by weight.
    fn choose(&mut self, now: Duration, among: &[SiteId]) -> Option<SiteId> {
        let is_open =
            |site: &SiteId| self.opening(*site, among).is_some_and(|opening| opening <= now);
        let open: Vec<SiteId> = among.iter().copied().filter(is_open).collect();
        let last = *open.last()?;
        let weight_of = |site: &SiteId| weight(self.sites[site.0].score);
        let mut left = self.random.f64() * open.iter().map(weight_of).sum::<f64>();
        for site in open {
            left -= weight_of(&site);
            if left <= 0.0 {
                return Some(site);
            }
        }
        Some(last)
    }
    /// Submits waiting tasks for as long as sites have room for them.
    fn dispatch(&mut self, now: Duration, actions: &mut Vec<Action>) {
        let mut queues = std::mem::take(&mut self.queues);
        for (key, queue) in &mut queues {
            while let Some(&waiting) = queue.front() {
                if self
                    .tasks
                    .get(&waiting.task)
                    .is_some_and(|task| task.entry == Some(waiting.entry))
                {
                    let Some(site) = self.choose(now, &key.sites) else { break };
                    actions.push(self.submit(now, waiting.task, site));
                }
                queue.pop_front();
            }
        }
        queues.retain(|_, queue| !queue.is_empty());
        self.queues = queues;
    }
    fn submit(&mut self, now: Duration, task: TaskId, site: SiteId) -> Action {
        self.attempts_made += 1;
        let id = AttemptId(self.attempts_made);
        self.attempts.insert(
            id,
            Attempt {
                task,
                site,
                submitted: now,
                has_started: false,
                deadline: None,
                has_expired: false,
            },
        );
        self.sites[site.0].take(now);
        if self.replication.is_some() {
            self.queued.insert(id);
        }
        if let Some(task) = self.tasks.get_mut(&task) {
            task.entry = None;
            task.live.push(id);
        }
        Action::Submit(id, task, site)
    }

    fn start(
        &mut self,
        now: Duration,
        id: AttemptId,
        walltime: Option<Duration>,
        actions: &mut Vec<Action>,
    ) {
        let is_wanted = self.wants(id);
        let Some(attempt) =
            self.attempts.get_mut(&id).filter(|attempt| is_wanted && !attempt.has_started)
        else {
            return;
        };
        attempt.has_started = true;
        let state = &mut self.sites[attempt.site.0];
        state.running += 1;
        state.is_stuck = false;
        attempt.deadline = walltime.map(|walltime| now + 2 * walltime);
        self.deadlines.extend(attempt.deadline.map(|deadline| (deadline, id)));
        self.total_queue_time += now.saturating_sub(attempt.submitted);
        self.attempts_started = self.attempts_started.saturating_add(1);
        self.withdraw_rivals(id, actions);
    }

    /// Makes `winner` its task's only attempt.
    fn withdraw_rivals(&mut self, winner: AttemptId, actions: &mut Vec<Action>) {
        let Some(task) = self.tasks.get_mut(&self.attempts[&winner].task) else { return };
        task.entry = None;
        self.queued.remove(&winner);
        for rival in task.live.extract_if(.., |rival| *rival != winner) {
            let site = self.attempts[&rival].site;
            self.queued.remove(&rival);
            if rival < winner {
                self.sites[site.0].penalise();
            }
            actions.push(Action::Withdraw(rival, site));
        }
    }

    fn end(&mut self, id: AttemptId, result: Result<(), FailureKind>, actions: &mut Vec<Action>) {
        let is_wanted = self.wants(id);
        if is_wanted && result.is_ok() {
            self.withdraw_rivals(id, actions);
        }
        let Some(attempt) = self.attempts.remove(&id) else { return };
        self.queued.remove(&id);
        self.deadlines.remove(&(attempt.deadline.unwrap_or_default(), id));
        let state = &mut self.sites[attempt.site.0];
        state.load -= 1;
        if attempt.has_started {
            state.running -= 1;
        }
        if !is_wanted {
            return;
        }
        let Some(task) = self.tasks.get_mut(&attempt.task) else { return };
        let Err(kind) = result else {
            state.reward();
            self.tasks.remove(&attempt.task);
            return;
        };
        let is_lost =
            !matches!(kind, FailureKind::App | FailureKind::Memory) && !attempt.has_expired;
        // With one site to choose from, an app's failure says nothing about the site.
        if is_lost || (task.sites.len() > 1 && kind != FailureKind::Memory) {
            state.penalise();
        }
        state.is_losing = is_lost;
        let is_hopeless = if is_lost {
            task.losses += 1;
            task.losses > MAX_LOSSES.max(self.retries)
        } else {
            let was_last = task.retries_left == 0;
            task.retries_left = task.retries_left.saturating_sub(1);
            was_last
        };
        task.live.retain(|live| *live != id);
        task.failed_on.push(attempt.site);
        if !task.live.is_empty() {
            // The rivals that remain may be stuck, and get another chance of a replica.
            self.queued.extend(&task.live);
        } else if is_hopeless {
            self.tasks.remove(&attempt.task);
            actions.push(Action::GiveUp(attempt.task));
        } else {
            task.entry = None;
            self.enqueue(attempt.task, actions);
        }
    }

    /// The attempt that has been queued longest, and when that is too long.
    fn next_replica(&self) -> Option<(Duration, AttemptId)> {
        let id = *self.queued.first()?;
        let usual = self.total_queue_time / self.attempts_started.max(1);
        Some((self.attempts[&id].submitted + self.replication?.min_queue_time.max(3 * usual), id))
    }

    /// Stops the attempts that have run too long.
    fn expire(&mut self, now: Duration, actions: &mut Vec<Action>) {
        while let Some(&(_, id)) = self.deadlines.first().filter(|(deadline, _)| *deadline <= now) {
            self.deadlines.pop_first();
            if let Some(attempt) = self.attempts.get_mut(&id) {
                attempt.has_expired = true;
                actions.push(Action::Expire(id, attempt.site));
            }
        }
    }

    /// Offers other sites the tasks that have been queued too long at one.
    fn replicate(&mut self, now: Duration, actions: &mut Vec<Action>) {
        while let Some((_, id)) = self.next_replica().filter(|(due, _)| *due <= now) {
            self.queued.remove(&id);
            let Attempt { task, site, .. } = self.attempts[&id];
            let state = &mut self.sites[site.0];
            if state.running == 0 && !state.is_stuck {
                state.is_stuck = true;
                self.requeue_all(actions);
            }
            let limit = self.replication.map_or(0, |replication| replication.limit);
            if self.tasks.get(&task).is_some_and(|task| task.live.len() < limit) {
                self.enqueue(task, actions);
            }
        }
    }
}
