use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::*;

const SECOND: Duration = Duration::from_secs(1);

/// How a simulated site behaves.
#[derive(Clone, Copy)]
struct Behaviour {
    limits: Limits,
    /// Attempts wait for one of these; with none, the queue never starts.
    workers: usize,
    failure_rate: f64,
    failure: FailureKind,
}

fn sound(workers: usize) -> Behaviour {
    let limits = Limits { initial: 2, ..Limits::fixed(workers) };
    Behaviour { limits, workers, failure_rate: 0.0, failure: FailureKind::App }
}

fn failing(failure_rate: f64, workers: usize) -> Behaviour {
    Behaviour { failure_rate, ..sound(workers) }
}

fn stuck(room: usize) -> Behaviour {
    Behaviour { workers: 0, ..sound(room) }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Happening {
    Arrives,
    Finishes,
    Reports(bool),
}

/// Sites that run one-second tasks, with a delay on every message.
struct Grid {
    scheduler: Scheduler,
    sites: Vec<(Behaviour, VecDeque<AttemptId>)>,
    now: Duration,
    latency: Duration,
    walltime: Option<Duration>,
    agenda: BinaryHeap<Reverse<(Duration, AttemptId, Happening)>>,
    live: FxHashMap<AttemptId, (TaskId, SiteId)>,
    submissions: Vec<(Duration, TaskId, SiteId)>,
    finished: Vec<TaskId>,
    abandoned: Vec<TaskId>,
    random: fastrand::Rng,
}

impl Grid {
    fn new(sites: &[Behaviour], retries: u32, seed: u64) -> Self {
        let limits: Vec<_> = sites.iter().map(|site| site.limits).collect();
        let replication = Replication { min_queue_time: 5 * SECOND, limit: 3 };
        Self {
            scheduler: Scheduler::new(&limits, retries, Some(replication), seed),
            sites: sites.iter().map(|site| (*site, VecDeque::new())).collect(),
            now: Duration::ZERO,
            latency: Duration::from_millis(5),
            walltime: None,
            agenda: BinaryHeap::new(),
            live: FxHashMap::default(),
            submissions: Vec::new(),
            finished: Vec::new(),
            abandoned: Vec::new(),
            random: fastrand::Rng::with_seed(seed),
        }
    }

    fn with_tasks(mut self, count: u64) -> Self {
        let everywhere: Rc<[SiteId]> = (0..self.sites.len()).map(SiteId).collect();
        (0..count).for_each(|task| self.tell(Event::Ready(TaskId(task), everywhere.clone())));
        self
    }

    fn tell(&mut self, event: Event) {
        let mut cancelled = Vec::new();
        for action in self.scheduler.handle(self.now, event) {
            match action {
                Action::Submit(attempt, task, site) => {
                    assert!(self.scheduler.load(site).1 <= self.sites[site.0].0.limits.max);
                    self.live.insert(attempt, (task, site));
                    self.submissions.push((self.now, task, site));
                    self.agenda.push(Reverse((
                        self.now + self.latency,
                        attempt,
                        Happening::Arrives,
                    )));
                }
                Action::Withdraw(attempt, _) | Action::Expire(attempt, _) => {
                    self.live.remove(&attempt);
                    cancelled.push(attempt);
                }
                Action::GiveUp(task) => self.abandoned.push(task),
            }
        }
        for attempt in cancelled {
            self.tell(Event::Ended(attempt, Err(FailureKind::Cancelled)));
        }
    }

    fn start_queued(&mut self, site: SiteId) {
        while self.sites[site.0].0.workers > 0
            && let Some(attempt) = self.sites[site.0].1.pop_front()
        {
            if self.live.contains_key(&attempt) {
                self.sites[site.0].0.workers -= 1;
                self.agenda.push(Reverse((self.now + SECOND, attempt, Happening::Finishes)));
                self.tell(Event::Started(attempt, self.walltime));
            }
        }
    }

    fn happen(&mut self, attempt: AttemptId, happening: Happening) {
        let (_, task, site) = self.submissions[attempt.0 as usize - 1];
        match happening {
            Happening::Arrives => self.sites[site.0].1.push_back(attempt),
            Happening::Finishes => {
                self.sites[site.0].0.workers += 1;
                let succeeds = self.random.f64() >= self.sites[site.0].0.failure_rate;
                self.agenda.push(Reverse((
                    self.now + self.latency,
                    attempt,
                    Happening::Reports(succeeds),
                )));
            }
            Happening::Reports(succeeds) if self.live.remove(&attempt).is_some() => {
                self.finished.extend((succeeds && self.scheduler.wants(attempt)).then_some(task));
                self.tell(Event::Ended(
                    attempt,
                    if succeeds { Ok(()) } else { Err(self.sites[site.0].0.failure) },
                ));
            }
            Happening::Reports(_) => {}
        }
        self.start_queued(site);
    }

    fn run(mut self) -> Self {
        loop {
            let next = self.agenda.peek().map(|Reverse((time, ..))| *time);
            if let Some(tick) =
                self.scheduler.next_tick().filter(|tick| next.is_none_or(|next| *tick < next))
            {
                self.now = self.now.max(tick);
                self.tell(Event::Tick);
                continue;
            }
            let Some(Reverse((time, attempt, happening))) = self.agenda.pop() else { return self };
            self.now = time;
            self.happen(attempt, happening);
        }
    }

    fn sites_of(&self, task: u64) -> Vec<usize> {
        self.submissions.iter().filter(|it| it.1 == TaskId(task)).map(|it| it.2.0).collect()
    }

    fn assert_each_ended_once(&self, count: u64) {
        let mut ended = [&self.finished[..], &self.abandoned].concat();
        ended.sort_unstable();
        assert_eq!(ended, (0..count).map(TaskId).collect::<Vec<_>>());
        assert!(self.scheduler.tasks.is_empty() && self.scheduler.attempts.is_empty());
    }
}

#[test]
fn a_site_starts_slowly_and_doubles_up_to_its_limit() {
    let grid = Grid::new(&[sound(20)], 0, 1).with_tasks(70).run();
    let per_round: Vec<usize> =
        grid.submissions.chunk_by(|a, b| a.0 == b.0).map(<[_]>::len).collect();
    assert_eq!(per_round, [2, 4, 8, 16, 20, 20]);
}

#[test]
fn a_retry_goes_to_another_site() {
    let grid = Grid::new(&[failing(1.0, 4), sound(4)], 1, 1).with_tasks(40).run();
    assert_eq!(grid.finished.len(), 40);
    assert!((0..40).any(|task| grid.sites_of(task) == [0, 1]));
    assert!((0..40).all(|task| matches!(grid.sites_of(task)[..], [1] | [0, 1])));
}

#[test]
fn a_failing_app_does_not_slow_the_only_site() {
    let site = Behaviour { limits: Limits::fixed(10), ..failing(1.0, 10) };
    let grid = Grid::new(&[site], 2, 1).with_tasks(100).run();
    assert_eq!((grid.abandoned.len(), grid.submissions.len()), (100, 300));
    assert!(grid.now < 31 * SECOND);
}

#[test]
fn lost_tasks_are_retried_for_free_ever_more_slowly_and_not_for_ever() {
    let site = Behaviour {
        failure: FailureKind::Lost,
        limits: Limits { delay_base: 10.0, ..Limits::fixed(1) },
        ..failing(1.0, 1)
    };
    let grid = Grid::new(&[site], 0, 1).with_tasks(1).run();
    let gaps: Vec<_> = grid.submissions.windows(2).map(|pair| pair[1].0 - pair[0].0).collect();
    assert_eq!((grid.abandoned.len(), gaps.len()), (1, MAX_LOSSES as usize));
    assert!(gaps.is_sorted() && gaps[4] > 10 * SECOND, "{gaps:?}");
}

#[test]
fn the_submission_rate_is_kept_to() {
    let site =
        Behaviour { limits: Limits { max_rate: Some(4.0), ..Limits::fixed(100) }, ..sound(100) };
    let grid = Grid::new(&[site], 0, 1).with_tasks(9).run();
    assert_eq!(grid.submissions[8].0, 2 * SECOND);
}

#[test]
fn a_task_is_stopped_at_twice_its_walltime() {
    let run = |millis| {
        Grid { walltime: Some(Duration::from_millis(millis)), ..Grid::new(&[sound(1)], 0, 1) }
            .with_tasks(1)
            .run()
    };
    assert_eq!((run(400).abandoned.len(), run(400).submissions.len()), (1, 1));
    assert_eq!(run(600).finished.len(), 1);
}

#[test]
fn tasks_fail_when_their_last_site_goes_down() {
    let mut grid = Grid::new(&[sound(2)], 0, 1).with_tasks(10);
    grid.tell(Event::Down(SiteId(0)));
    let grid = grid.run();
    assert_eq!((grid.finished.len(), grid.abandoned.len()), (2, 8));
}

#[test]
fn load_leaves_a_failing_site_and_a_stuck_one() {
    for seed in 0..10 {
        let grid =
            Grid::new(&[sound(10), failing(0.5, 10), stuck(10)], 3, seed).with_tasks(1000).run();
        grid.assert_each_ended_once(1000);
        assert_eq!(grid.abandoned, []);
        let late = &grid.submissions[grid.submissions.len() / 2..];
        assert!(
            late.iter().filter(|it| it.2 == SiteId(0)).count() > late.len() * 9 / 10,
            "seed {seed}"
        );
    }
}

#[test]
fn retries_do_not_wait_one_by_one_for_a_stuck_site() {
    let grid = Grid::new(&[failing(0.3, 10), stuck(2)], 20, 1).with_tasks(300).run();
    grid.assert_each_ended_once(300);
    assert!(grid.now < 150 * SECOND, "{:?}", grid.now);
}

#[test]
fn every_task_ends_exactly_once_on_any_grid() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut site = || Behaviour {
            failure: if random.bool() { FailureKind::App } else { FailureKind::Lost },
            workers: random.usize(1..4),
            ..failing(random.f64(), random.usize(1..30))
        };
        let sites = [site(), site(), stuck(3)];
        let grid =
            Grid::new(&sites[..1 + seed as usize % 3], seed as u32 % 4, seed).with_tasks(60).run();
        grid.assert_each_ended_once(60);
    }
}

#[test]
fn ten_thousand_workers_stay_busy_with_one_second_tasks() {
    const WORKERS: usize = 10_000;
    const TASKS: u64 = 50_000;
    let site = Behaviour { limits: Limits::fixed(WORKERS / 4), ..sound(WORKERS / 4) };
    let mut grid = Grid { latency: Duration::from_millis(10), ..Grid::new(&[site; 4], 0, 1) }
        .with_tasks(TASKS)
        .run();
    grid.finished.dedup();
    assert_eq!(grid.finished.len() as u64, TASKS);
    let busy = TASKS as f64 / (WORKERS as f64 * grid.now.as_secs_f64());
    println!("workers busy: {busy:.4}");
    assert!(busy >= 0.95, "{busy}");
}
