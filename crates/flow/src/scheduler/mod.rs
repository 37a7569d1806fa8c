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
use score::Standing;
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
    Room(SiteId, usize),
    /// A site will run nothing more.
    Down(SiteId),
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

struct Task {
    sites: Rc<[SiteId]>,
    failed_on: Vec<SiteId>,
    failures: u32,
    losses: u32,
    /// The attempts whose result would be kept.
    live: Vec<AttemptId>,
    /// Set while it waits in a line. An entry there with another number is stale.
    place: Option<u64>,
}

struct Attempt {
    task: TaskId,
    site: SiteId,
    submitted: Duration,
    has_started: bool,
    deadline: Option<Duration>,
    has_expired: bool,
}

/// Waiting tasks, each with the number of its place.
type Line = VecDeque<(TaskId, u64)>;

/// See the [module](self).
pub struct Scheduler {
    sites: Vec<Standing>,
    retries: u32,
    replication: Option<Replication>,
    tasks: FxHashMap<TaskId, Task>,
    attempts: FxHashMap<AttemptId, Attempt>,
    /// Waiting tasks by the sites they may go to, second tries (`false`) before first ones.
    lines: BTreeMap<(bool, Rc<[SiteId]>), Line>,
    /// Attempts that have not started or been replicated, oldest first.
    queued: BTreeSet<AttemptId>,
    deadlines: BTreeSet<(Duration, AttemptId)>,
    /// The sum of the queue times of the attempts that started, and their number.
    queue_time: (Duration, u32),
    attempts_made: u64,
    places_given: u64,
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
            sites: sites.iter().copied().map(Standing::new).collect(),
            retries,
            replication,
            tasks: FxHashMap::default(),
            attempts: FxHashMap::default(),
            lines: BTreeMap::new(),
            queued: BTreeSet::new(),
            deadlines: BTreeSet::new(),
            queue_time: (Duration::ZERO, 0),
            attempts_made: 0,
            places_given: 0,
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
                        failures: 0,
                        losses: 0,
                        live: Vec::new(),
                        place: None,
                    },
                );
                self.enqueue(id, &mut actions);
            }
            Event::Started(id, walltime) => self.start(now, id, walltime, &mut actions),
            Event::Ended(id, result) => self.end(id, result, &mut actions),
            Event::Down(site) => {
                self.sites[site.0].is_down = true;
                self.redo_lines(&mut actions);
            }
            Event::Room(site, max) => self.sites[site.0].resize(max),
            Event::Tick => {}
        }
        self.expire(now, &mut actions);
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
            .lines
            .keys()
            .flat_map(|(_, sites)| sites.iter().filter_map(|site| self.opening(*site, sites)));
        openings
            .chain(self.deadlines.first().map(|(deadline, _)| *deadline))
            .chain(self.next_replica().map(|(due, _)| due))
            .min()
    }

    /// How many attempts a site may have, and how many it has.
    pub fn load(&self, site: SiteId) -> (usize, usize) {
        let standing = &self.sites[site.0];
        (
            standing
                .permitted(standing.is_losing || self.sites.iter().any(|other| other.score > 0.0)),
            standing.load,
        )
    }

    /// A site's score slows it only if it loses tasks or a proven site could take them instead.
    /// Otherwise an app that fails everywhere would bring every site to a crawl.
    fn opening(&self, site: SiteId, among: &[SiteId]) -> Option<Duration> {
        let standing = &self.sites[site.0];
        standing.opening(
            standing.is_losing || among.iter().any(|other| self.sites[other.0].score > 0.0),
        )
    }

    /// Puts every waiting task in line anew, when a site's condition has changed.
    fn redo_lines(&mut self, actions: &mut Vec<Action>) {
        for (id, place) in std::mem::take(&mut self.lines).into_values().flatten() {
            let task = self.tasks.get_mut(&id);
            if task.is_some_and(|task| task.place.take_if(|own| *own == place).is_some()) {
                self.enqueue(id, actions);
            }
        }
    }

    /// Puts a task in line for the sites where it is not queued and, if there are any, has not
    /// failed.
    fn enqueue(&mut self, id: TaskId, actions: &mut Vec<Action>) {
        let Some(task) = self.tasks.get_mut(&id).filter(|task| task.place.is_none()) else {
            return;
        };
        let is_open = |site: &SiteId| {
            !self.sites[site.0].is_down
                && task.live.iter().all(|live| self.attempts[live].site != *site)
        };
        let is_first = task.failed_on.is_empty() && task.live.is_empty();
        let mut sites = task.sites.clone();
        if !is_first || !sites.iter().all(is_open) {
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
            self.places_given += 1;
            task.place = Some(self.places_given);
            self.lines.entry((is_first, sites)).or_default().push_back((id, self.places_given));
        } else if task.live.is_empty() {
            self.tasks.remove(&id);
            actions.push(Action::GiveUp(id));
        }
    }

    /// Among the sites with room, one at random by weight.
    fn choose(&mut self, now: Duration, among: &[SiteId]) -> Option<SiteId> {
        let open = among
            .iter()
            .filter(|site| self.opening(**site, among).is_some_and(|opening| opening <= now));
        let open: Vec<(SiteId, f64)> =
            open.map(|site| (*site, weight(self.sites[site.0].score))).collect();
        let mut left = open.first().map(|_| self.random.f64())?
            * open.iter().map(|(_, weight)| weight).sum::<f64>();
        let drawn = open.iter().find(|(_, weight)| {
            left -= weight;
            left <= 0.0
        });
        drawn.or(open.last()).map(|(site, _)| *site)
    }

    fn dispatch(&mut self, now: Duration, actions: &mut Vec<Action>) {
        let mut lines = std::mem::take(&mut self.lines);
        for ((_, among), line) in &mut lines {
            while let Some(&(id, place)) = line.front() {
                if self.tasks.get(&id).is_some_and(|task| task.place == Some(place)) {
                    let Some(site) = self.choose(now, among) else { break };
                    actions.push(self.submit(now, id, site));
                }
                line.pop_front();
            }
        }
        lines.retain(|_, line| !line.is_empty());
        self.lines = lines;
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
        self.queued.extend(self.replication.map(|_| id));
        if let Some(task) = self.tasks.get_mut(&task) {
            task.place = None;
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
        let standing = &mut self.sites[attempt.site.0];
        (standing.running, standing.is_stuck) = (standing.running + 1, false);
        attempt.deadline = walltime.map(|walltime| now + 2 * walltime);
        self.deadlines.extend(attempt.deadline.map(|deadline| (deadline, id)));
        self.queue_time = (
            self.queue_time.0 + now.saturating_sub(attempt.submitted),
            self.queue_time.1.saturating_add(1),
        );
        self.withdraw_rivals(id, actions);
    }

    /// Makes `winner` its task's only attempt.
    fn withdraw_rivals(&mut self, winner: AttemptId, actions: &mut Vec<Action>) {
        let Some(task) = self.tasks.get_mut(&self.attempts[&winner].task) else { return };
        task.place = None;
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
        let standing = &mut self.sites[attempt.site.0];
        standing.load -= 1;
        standing.running -= usize::from(attempt.has_started);
        let Some(task) = self.tasks.get_mut(&attempt.task).filter(|_| is_wanted) else { return };
        let Err(kind) = result else {
            standing.reward();
            self.tasks.remove(&attempt.task);
            return;
        };
        let is_lost = kind != FailureKind::App && !attempt.has_expired;
        // With one site to choose from, an app's failure says nothing about the site.
        if is_lost || task.sites.len() > 1 {
            standing.penalise();
        }
        standing.is_losing = is_lost;
        *(if is_lost { &mut task.losses } else { &mut task.failures }) += 1;
        task.live.retain(|live| *live != id);
        task.failed_on.push(attempt.site);
        if !task.live.is_empty() {
            // The rivals that remain may be stuck, and get another chance of a replica.
            self.queued.extend(&task.live);
        } else if task.failures > self.retries || task.losses > MAX_LOSSES.max(self.retries) {
            self.tasks.remove(&attempt.task);
            actions.push(Action::GiveUp(attempt.task));
        } else {
            task.place = None;
            self.enqueue(attempt.task, actions);
        }
    }

    /// The attempt that has been queued longest, and when that is too long.
    fn next_replica(&self) -> Option<(Duration, AttemptId)> {
        let (id, usual) = (*self.queued.first()?, self.queue_time.0 / self.queue_time.1.max(1));
        Some((self.attempts[&id].submitted + self.replication?.min_queue_time.max(3 * usual), id))
    }

    fn expire(&mut self, now: Duration, actions: &mut Vec<Action>) {
        while let Some(&(_, id)) = self.deadlines.first().filter(|(deadline, _)| *deadline <= now) {
            self.deadlines.pop_first();
            if let Some(attempt) = self.attempts.get_mut(&id) {
                attempt.has_expired = true;
                actions.push(Action::Expire(id, attempt.site));
            }
        }
        while let Some((_, id)) = self.next_replica().filter(|(due, _)| *due <= now) {
            self.queued.remove(&id);
            let Attempt { task, site, .. } = self.attempts[&id];
            let standing = &mut self.sites[site.0];
            if standing.running == 0 && !std::mem::replace(&mut standing.is_stuck, true) {
                self.redo_lines(actions);
            }
            if self
                .replication
                .zip(self.tasks.get(&task))
                .is_some_and(|(replication, task)| task.live.len() < replication.limit)
            {
                self.enqueue(task, actions);
            }
        }
    }
}
