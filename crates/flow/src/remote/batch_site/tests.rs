//! The planner against a simulated batch system.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::time::Duration;

use super::planner::Planner;
use super::planning::{Action, BatchJobId, Event, ReleaseReason};
use super::rules::{JobKind, JobShape, ShapeRules};
use crate::config::{Clustering, PilotSettings};
use crate::packing::Need;
use crate::resources::Resources;
use crate::site::AttemptId;

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn need(cores: u32, walltime: u64) -> Need {
    Need {
        resources: Resources::of_cores(cores),
        cores_per_rank: Some(1),
        walltime: (walltime > 0).then_some(seconds(walltime)),
        has_own_settings: false,
    }
}

fn rules(job_kind: JobKind, cores: u32) -> ShapeRules {
    ShapeRules {
        job_kind,
        nodes: vec![Resources { cores, memory: 64 << 30, gpus: 4 }],
        max_walltime: None,
    }
}

/// The packing of a site with these `execution.options`.
fn pilots(options: &str) -> JobKind {
    let text = format!("sites: [slurm], site.slurm.execution.options {{ {options} }}");
    let (config, _) = crate::config::from_text("a.conf", &text, &mut Default::default()).unwrap();
    let pilots: PilotSettings = config.sites[0].pilots.clone().unwrap();
    JobKind::Pilots(pilots)
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Happening {
    Join(BatchJobId),
    Die(BatchJobId),
    Finish(AttemptId),
}

/// Jobs start after `queue_time`, unless they die; a task runs for its walltime, or a second.
struct Cluster {
    planner: Planner,
    now: Duration,
    future: BinaryHeap<Reverse<(Duration, Happening)>>,
    queue_time: Duration,
    latency: Duration,
    death_rate: f64,
    random: fastrand::Rng,
    needs: Vec<Need>,
    asked: Vec<JobShape>,
    /// The cores in use on each node of each live job.
    jobs: BTreeMap<BatchJobId, (JobShape, Vec<u32>)>,
    running: BTreeMap<AttemptId, (BatchJobId, Vec<(u32, u32)>)>,
    released: Vec<ReleaseReason>,
    done: Vec<(AttemptId, Duration)>,
    failed: Vec<AttemptId>,
    has_given_up: bool,
}

impl Cluster {
    fn new(job_kind: JobKind, cores: u32) -> Self {
        Self {
            planner: Planner::new(rules(job_kind, cores)),
            now: Duration::ZERO,
            future: BinaryHeap::new(),
            queue_time: seconds(5),
            latency: Duration::ZERO,
            death_rate: 0.0,
            random: fastrand::Rng::with_seed(0),
            needs: Vec::new(),
            asked: Vec::new(),
            jobs: BTreeMap::new(),
            running: BTreeMap::new(),
            released: Vec::new(),
            done: Vec::new(),
            failed: Vec::new(),
            has_given_up: false,
        }
    }

    fn with(mut self, count: usize, need: Need) -> Self {
        for _ in 0..count {
            self.needs.push(need);
            self.tell(Event::Wanted(AttemptId(self.needs.len() as u64 - 1), need));
        }
        self
    }

    fn after(&mut self, delay: Duration, happening: Happening) {
        self.future.push(Reverse((self.now + delay, happening)));
    }

    fn tell(&mut self, event: Event) {
        for action in self.planner.handle(self.now, event) {
            match action {
                Action::Submit(job, shape, _) => {
                    self.asked.push(shape);
                    self.jobs.insert(job, (shape, vec![0; shape.nodes as usize]));
                    (0..shape.nodes)
                        .for_each(|_| self.after(self.queue_time, Happening::Join(job)));
                    if self.random.f64() < self.death_rate {
                        let life = if self.death_rate < 1.0 { self.random.u64(..20) } else { 1 };
                        self.after(seconds(life), Happening::Die(job));
                    }
                }
                Action::Run(attempt, job, nodes) => {
                    let (need, (shape, used)) =
                        (self.needs[attempt.0 as usize], self.jobs.get_mut(&job).unwrap());
                    for (node, cores) in &nodes {
                        used[*node as usize] += cores;
                        assert!(used[*node as usize] <= shape.per_node.cores);
                    }
                    assert!(
                        nodes.iter().map(|(_, cores)| cores).sum::<u32>() >= need.resources.cores
                    );
                    assert!(self.running.insert(attempt, (job, nodes)).is_none());
                    self.after(
                        need.walltime.unwrap_or(seconds(1)) + self.latency,
                        Happening::Finish(attempt),
                    );
                }
                Action::Stop(..) => {}
                Action::Fail(attempt, ..) => self.failed.push(attempt),
                Action::Release(job, why, lost) => {
                    self.jobs.remove(&job).unwrap();
                    self.running.retain(|_, (own, _)| *own != job);
                    self.released.push(why);
                    self.failed.extend(lost);
                }
                Action::GiveUp => self.has_given_up = true,
            }
        }
    }

    /// Until nothing is left to happen. Every attempt must then have ended once, and every job.
    fn run(mut self) -> Self {
        while let Some(tick) = self.planner.next_tick() {
            assert!(self.now < seconds(100_000), "it never ends");
            if self.future.peek().is_none_or(|Reverse((at, _))| *at > tick) {
                self.now = tick;
                self.tell(Event::Tick);
                continue;
            }
            let happening;
            Reverse((self.now, happening)) = self.future.pop().unwrap();
            match happening {
                Happening::Join(job) => self.tell(Event::Joined(job)),
                Happening::Die(job) => self.tell(Event::Over(job)),
                Happening::Finish(attempt) => {
                    let Some((job, nodes)) = self.running.remove(&attempt) else { continue };
                    let (_, used) = self.jobs.get_mut(&job).unwrap();
                    nodes.iter().for_each(|(node, cores)| used[*node as usize] -= cores);
                    self.done.push((attempt, self.now));
                    self.tell(Event::Finished(attempt));
                }
            }
        }
        let mut ended: Vec<_> = self.done.iter().map(|(id, _)| id).chain(&self.failed).collect();
        ended.sort_unstable();
        assert!(ended.iter().map(|id| id.0).eq(0..self.needs.len() as u64) && self.jobs.is_empty());
        self
    }
}

#[test]
fn pilots_follow_the_queue_of_tasks_and_go_when_idle() {
    let few = Cluster::new(pilots(""), 4).with(5, need(1, 0)).run();
    assert_eq!((few.asked.len(), &few.released[..]), (2, &[ReleaseReason::Unneeded; 2][..]));
    assert!((seconds(66)..seconds(69)).contains(&few.now));
    let many = Cluster::new(pilots("maxJobs: 7"), 4).with(5000, need(1, 0)).run();
    assert_eq!((many.asked.len(), many.done.len()), (7, 5000));
}

#[test]
fn blocks_keep_to_their_granularity_and_differ_in_size() {
    let options = "nodeGranularity: 2, maxNodesPerJob: 9, allocationStepSize: 0.15";
    let cluster = Cluster::new(pilots(options), 1).with(15, need(1, 0)).run();
    assert_eq!(Vec::from_iter(cluster.asked.iter().map(|shape| shape.nodes)), [2, 6, 8]);
}

#[test]
fn a_task_goes_only_where_enough_walltime_remains() {
    let cluster = Cluster::new(pilots("maxJobs: 1, maxJobTime: 10"), 1).with(6, need(1, 250)).run();
    assert_eq!((cluster.done.len(), &cluster.released[..]), (6, &[ReleaseReason::Unneeded; 3][..]));
    let too_long = Cluster::new(pilots("maxJobTime: 10"), 1).with(1, need(1, 590)).run();
    assert!(too_long.asked.is_empty() && too_long.done.is_empty());
}

#[test]
fn short_tasks_are_packed_and_long_or_wide_ones_are_not() {
    let job_kind = JobKind::Clusters(Clustering { queue_delay: seconds(4), min_time: seconds(60) });
    let cluster = Cluster::new(job_kind, 4)
        .with(10, need(1, 10))
        .with(1, need(1, 60))
        .with(1, need(6, 10))
        .run();
    let asked = cluster.asked.iter().map(|shape| (shape.nodes, shape.walltime.unwrap().as_secs()));
    assert_eq!(Vec::from_iter(asked), [(1, 120), (2, 70), (1, 120), (1, 100)]);
}

#[test]
fn a_site_where_no_worker_starts_is_given_up() {
    let doomed =
        Cluster { death_rate: 1.0, ..Cluster::new(pilots(""), 1) }.with(1000, need(1, 0)).run();
    assert!(doomed.has_given_up && doomed.asked.len() <= 6, "{}", doomed.asked.len());
}

#[test]
fn every_attempt_ends_once_whatever_dies_or_is_withdrawn() {
    for seed in 0..90 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (jobs, step) = (random.u32(1..5), random.u32(1..3));
        let job_kind = match seed % 3 {
            0 => JobKind::Single,
            1 => JobKind::Clusters(Clustering { queue_delay: seconds(2), min_time: seconds(30) }),
            _ => pilots(&format!("maxJobs: {jobs}, nodeGranularity: {step}, maxJobTime: 1")),
        };
        let cluster = Cluster::new(job_kind, random.u32(1..4));
        let mut cluster = Cluster { death_rate: 0.3, random: random.fork(), ..cluster };
        for _ in 0..20 {
            cluster = cluster.with(random.usize(1..4), need(random.u32(1..6), random.u64(..60)));
            cluster.tell(Event::Unwanted(AttemptId(random.u64(..100))));
        }
        cluster.run();
    }
}

#[test]
fn ten_thousand_workers_in_pilots_stay_busy_with_one_second_tasks() {
    let job_kind = pilots("maxJobs: 20, maxNodesPerJob: 500, allocationStepSize: 1, spread: 0");
    let cluster = Cluster { latency: Duration::from_millis(20), ..Cluster::new(job_kind, 1) };
    let cluster = cluster.with(50_000, need(1, 0)).run();
    assert_eq!(cluster.asked.iter().map(JobShape::total_cores).sum::<u64>(), 10_000);
    let held = cluster.done.last().unwrap().1 - cluster.queue_time;
    let busy = cluster.done.len() as f64 / (10_000.0 * held.as_secs_f64());
    println!("workers busy: {busy:.4}");
    assert!(busy >= 0.95, "{busy}");
}

#[test]
fn a_pilot_is_used_as_its_cores_were_granted() {
    let mut planner = Planner::new(rules(pilots(""), 4));
    planner.handle(Duration::ZERO, Event::Wanted(AttemptId(0), need(4, 0)));
    assert!(matches!(planner.handle(seconds(1), Event::Tick)[..], [Action::Submit(..)]));
    let job = BatchJobId(1);
    planner.handle(seconds(1), Event::Granted(job, vec![3, 1]));
    assert_eq!(planner.handle(seconds(1), Event::Joined(job)), []);
    let run = Action::Run(AttemptId(0), job, vec![(0, 3), (1, 1)]);
    assert_eq!(planner.handle(seconds(1), Event::Joined(job)), [run]);
}

fn sized(cores: u32, memory_gb: u64, gpus: u32) -> Need {
    Need { resources: Resources { cores, memory: memory_gb << 30, gpus }, ..Need::default() }
}

#[test]
fn the_shapes_of_pilots_follow_the_tasks_that_wait() {
    let first_asked =
        |count, need| Cluster::new(pilots(""), 16).with(count, need).run().asked[0].per_node;
    assert_eq!(first_asked(9, sized(4, 2, 0)), sized(16, 8, 0).resources);
    assert_eq!(first_asked(9, sized(1, 30, 0)), sized(2, 60, 0).resources);
    assert_eq!(first_asked(2, sized(2, 1, 1)), sized(4, 2, 2).resources);
    assert!(Cluster::new(pilots(""), 16).with(1, sized(17, 0, 0)).run().asked.is_empty());
}

#[test]
fn a_task_that_fits_no_pilot_does_not_wait_for_all_the_others() {
    let mut cluster = Cluster::new(pilots("maxJobs: 1"), 2).with(1000, sized(1, 0, 0));
    cluster.now = seconds(1);
    cluster.tell(Event::Tick);
    let cluster = cluster.with(1, sized(1, 0, 1)).run();
    let (_, ended) = cluster.done.iter().find(|(id, _)| *id == AttemptId(1000)).unwrap();
    assert!(*ended < seconds(20), "{ended:?}");
}
