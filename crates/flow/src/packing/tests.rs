//! The packer against simulated nodes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use fastrand::Rng;

use super::{GroupId, Need, Packer, Placement};
use crate::resources::Resources;
use crate::site::AttemptId;

const GB: u64 = 1 << 30;

/// Nodes that run tasks for a given number of ticks, and check that none is exceeded.
struct Nodes {
    packer: Packer,
    capacities: Vec<Resources>,
    used: Vec<Resources>,
    /// Each task's need and length, by its id.
    tasks: Vec<(Need, u64)>,
    started_at: BTreeMap<AttemptId, u64>,
    running: BTreeMap<AttemptId, Placement>,
    endings: BinaryHeap<Reverse<(u64, AttemptId)>>,
    now: u64,
}

impl Nodes {
    fn new(capacities: Vec<Resources>) -> Self {
        let mut packer = Packer::default();
        packer.add_group(GroupId(0), capacities.iter().copied());
        Self {
            packer,
            used: vec![Resources::default(); capacities.len()],
            capacities,
            tasks: Vec::new(),
            started_at: BTreeMap::new(),
            running: BTreeMap::new(),
            endings: BinaryHeap::new(),
            now: 0,
        }
    }

    fn submit(&mut self, need: Need, ticks: u64) -> AttemptId {
        let id = AttemptId(self.tasks.len() as u64);
        self.tasks.push((need, ticks));
        self.packer.enqueue(id, need);
        id
    }

    fn place(&mut self) {
        for (id, placement) in self.packer.place(&|_, _| true) {
            let (need, ticks) = self.tasks[id.0 as usize];
            let mut given = Resources::default();
            for (node, taken) in &placement.nodes {
                let used = &mut self.used[*node as usize];
                *used = used.plus(*taken);
                assert!(self.capacities[*node as usize].holds(*used));
                given = given.plus(*taken);
            }
            assert!(given.holds(need.resources));
            assert!(self.started_at.insert(id, self.now).is_none());
            self.running.insert(id, placement);
            self.endings.push(Reverse((self.now + ticks, id)));
        }
    }

    /// Starts what can start, and ends the next task. Says whether there was one.
    fn step(&mut self) -> bool {
        self.place();
        let Some(Reverse((now, id))) = self.endings.pop() else { return false };
        self.now = now;
        for (node, taken) in self.running.remove(&id).unwrap().nodes {
            self.used[node as usize] = self.used[node as usize].less(taken);
        }
        self.packer.finish(id);
        true
    }
}

fn need(cores: u32, memory_gb: u64, gpus: u32) -> Need {
    Need { resources: Resources { cores, memory: memory_gb * GB, gpus }, ..Need::default() }
}

#[test]
fn no_node_is_exceeded_and_no_task_starves_in_an_endless_stream_of_others() {
    for seed in 0..150 {
        let mut random = Rng::with_seed(seed);
        let count = random.usize(1..5);
        let mut node = || need(random.u32(2..9), random.u64(4..33), random.u32(..3)).resources;
        let mut nodes = Nodes::new((0..count).map(|_| node()).collect());
        let random_need = |nodes: &Nodes, random: &mut Rng| {
            let node = random.choice(&nodes.capacities).unwrap();
            need(
                random.u32(1..=node.cores),
                random.u64(..=node.memory / GB),
                random.u32(..=node.gpus),
            )
        };
        let streams =
            [need(1, 0, 0), random_need(&nodes, &mut random), random_need(&nodes, &mut random)];
        let all_cores = nodes.capacities.iter().map(|node| node.cores).sum();
        let mut watched = Vec::new();
        for step in 0..40_000 {
            for stream in streams {
                while nodes.packer.waiting().all(|(need, count)| need != stream || count < 10) {
                    nodes.submit(stream, random.u64(1..100));
                }
            }
            if step == 20 {
                let wide = Need { cores_per_rank: Some(1), ..need(all_cores, 0, 0) };
                let needs = [wide, random_need(&nodes, &mut random), need(1, 1, 0)];
                watched.extend(needs.map(|need| nodes.submit(need, 50)));
            }
            assert!(nodes.step());
            if step > 20 && watched.iter().all(|id| nodes.started_at.contains_key(id)) {
                break;
            }
        }
        assert!(watched.iter().all(|id| nodes.started_at.contains_key(id)), "seed {seed}");
        while nodes.step() {}
        assert_eq!(nodes.started_at.len(), nodes.tasks.len(), "seed {seed}");
    }
}

#[test]
fn a_large_task_waits_for_about_two_rounds_of_small_ones() {
    let mut nodes = Nodes::new(vec![Resources::of_cores(8)]);
    for ticks in 3..11 {
        nodes.submit(need(1, 0, 0), ticks);
    }
    nodes.place();
    let large = nodes.submit(need(8, 0, 0), 10);
    for _ in 0..1000 {
        nodes.submit(need(1, 0, 0), 10);
    }
    while nodes.step() {}
    assert_eq!(nodes.started_at[&large], 20);
}

#[test]
fn tasks_that_wait_for_a_gpu_leave_the_cores_to_others() {
    let mut nodes = Nodes::new(vec![need(8, 0, 1).resources]);
    for _ in 0..3 {
        nodes.submit(need(1, 0, 1), 1000);
    }
    let last = (0..600).map(|_| nodes.submit(need(1, 0, 0), 1)).last().unwrap();
    while nodes.step() {}
    assert!(nodes.started_at[&last] <= 100);
}

#[test]
fn a_hundred_thousand_mixed_tasks_keep_a_thousand_nodes_busy() {
    let node = need(16, 64, 2).resources;
    let kinds = [
        need(1, 2, 0),
        need(2, 12, 0),
        need(4, 8, 0),
        need(8, 24, 0),
        need(16, 60, 0),
        need(4, 16, 1),
    ];
    let mut random = Rng::with_seed(1);
    let mut nodes = Nodes::new(vec![node; 1000]);
    for _ in 0..100_000 {
        nodes.submit(random.choice(kinds).unwrap(), random.u64(500..1500));
    }
    while nodes.step() {}
    let busy = |at: usize| {
        let work = nodes
            .tasks
            .iter()
            .map(|(need, ticks)| need.resources.shares_of(node)[at] * *ticks as f64);
        work.sum::<f64>() / (1000.0 * nodes.now as f64)
    };
    let scarcest = (0..3).map(busy).fold(0.0, f64::max);
    println!("busy in the scarcest resource: {scarcest:.4}");
    assert!(scarcest >= 0.95, "{scarcest}");
}
