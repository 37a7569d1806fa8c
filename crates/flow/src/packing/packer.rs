//! The queues of waiting tasks, and the free resources of each node.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::need::Need;
use crate::resources::Resources;
use crate::site::AttemptId;

/// Being passed over for a smaller task counts this many times as much as for a larger one. Large
/// tasks go first anyway, and each change from small to large ones leaves cores idle.
const SMALLER_WEIGHT: u64 = 64;

/// Names nodes that one task may use together: a batch job's, or this machine alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct GroupId(pub(crate) u64);

/// A node, by its group and its position there.
type NodeId = (GroupId, u32);

/// Where a task runs.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Placement {
    pub(crate) group: GroupId,
    /// Each node's position in the group, and what the task takes of it.
    pub(crate) nodes: Vec<(u32, Resources)>,
}

/// What one node has, and how much of that no task has taken.
struct Node {
    capacity: Resources,
    free: Resources,
    /// The queue that it is reserved for.
    reserved_for: Option<Need>,
}

/// The waiting tasks that have one need, oldest first.
#[derive(Default)]
struct Queue {
    tasks: BTreeSet<AttemptId>,
    /// How often younger tasks have started since one of these did, weighted by their size.
    passed_over: u64,
    /// The nodes that are kept for these tasks, so that others do not starve them.
    reserved: Vec<NodeId>,
}

/// Says whether a group may take a task with this need now.
pub(crate) type Admits<'a> = &'a dyn Fn(GroupId, &Need) -> bool;

/// Packs tasks onto nodes without exceeding one, and without starving a task.
#[derive(Default)]
pub(crate) struct Packer {
    groups: BTreeMap<GroupId, Vec<Node>>,
    /// The cores of all nodes.
    cores: u64,
    queues: BTreeMap<Need, Queue>,
    running: FxHashMap<AttemptId, Placement>,
    /// The nodes that have a free core.
    open: BTreeSet<NodeId>,
    /// The nodes that have gained room since tasks were last placed.
    freed: BTreeSet<NodeId>,
    /// The queues that are new since tasks were last placed. All others fit nowhere but on a freed node.
    untried: Vec<Need>,
    /// The tasks that have been placed, and that the caller has not been told of yet.
    started: Vec<(AttemptId, Placement)>,
}

impl Packer {
    pub(crate) fn add_group(&mut self, group: GroupId, nodes: impl IntoIterator<Item = Resources>) {
        let node = |capacity| Node { capacity, free: capacity, reserved_for: None };
        let nodes: Vec<Node> = nodes.into_iter().map(node).collect();
        for (position, node) in (0..).zip(&nodes) {
            self.cores += u64::from(node.capacity.cores);
            self.open.insert((group, position));
            self.freed.insert((group, position));
        }
        self.groups.insert(group, nodes);
    }

    /// Takes nodes away. The tasks on them must have been finished.
    pub(crate) fn remove_group(&mut self, group: GroupId) {
        for (position, node) in (0..).zip(self.groups.remove(&group).unwrap_or_default()) {
            self.cores -= u64::from(node.capacity.cores);
            self.open.remove(&(group, position));
            self.freed.remove(&(group, position));
            if let Some(queue) = node.reserved_for.and_then(|need| self.queues.get_mut(&need)) {
                queue.reserved.clear();
            }
        }
    }

    pub(crate) fn enqueue(&mut self, id: AttemptId, need: Need) {
        let queue = self.queues.entry(need).or_default();
        if queue.tasks.is_empty() {
            self.untried.push(need);
        }
        queue.tasks.insert(id);
    }

    /// Removes a task that is waiting.
    pub(crate) fn withdraw(&mut self, id: AttemptId, need: Need) {
        let Some(queue) = self.queues.get_mut(&need) else { return };
        queue.tasks.remove(&id);
        if queue.tasks.is_empty() {
            self.cancel_reservation(need);
            self.queues.remove(&need);
        }
    }

    /// Frees what a running task took.
    pub(crate) fn finish(&mut self, id: AttemptId) {
        let Some(Placement { group, nodes }) = self.running.remove(&id) else { return };
        for (position, taken) in nodes {
            let node = self.node_mut((group, position));
            node.free = node.free.plus(taken);
            if node.free.cores > 0 {
                self.open.insert((group, position));
            }
            self.freed.insert((group, position));
        }
    }

    pub(crate) fn has_waiting(&self) -> bool {
        !self.queues.is_empty()
    }

    /// Each need that tasks wait with, and how many do.
    pub(crate) fn waiting(&self) -> impl DoubleEndedIterator<Item = (Need, usize)> {
        self.queues.iter().map(|(need, queue)| (*need, queue.tasks.len()))
    }

    /// Removes every task that is waiting, and gives them.
    pub(crate) fn take_waiting(&mut self) -> Vec<(AttemptId, Need)> {
        let queues = self.queues.iter();
        let all: Vec<_> =
            queues.flat_map(|(need, queue)| queue.tasks.iter().map(|id| (*id, *need))).collect();
        for (id, need) in &all {
            self.withdraw(*id, *need);
        }
        all
    }

    /// Starts every task that can start now, and gives them.
    pub(crate) fn place(&mut self, admits: Admits) -> Vec<(AttemptId, Placement)> {
        loop {
            self.reserve_for_starved(admits);
            if let Some(node) = self.freed.pop_first() {
                self.fill(node, admits);
            } else if let Some(need) = self.untried.pop() {
                self.place_anywhere(need, admits);
            } else {
                return std::mem::take(&mut self.started);
            }
        }
    }

    fn node(&self, (group, position): NodeId) -> &Node {
        &self.groups[&group][position as usize]
    }

    fn node_mut(&mut self, (group, position): NodeId) -> &mut Node {
        &mut self.groups.get_mut(&group).expect("its group is known")[position as usize]
    }

    /// Starts tasks on a node until none fits: those that it is reserved for, and then the one that
    /// uses most of what is free there.
    fn fill(&mut self, id: NodeId, admits: Admits) {
        loop {
            let node = self.node(id);
            let free = node.free.shares_of(node.capacity);
            let score = |need: &Need| {
                let taken = need.resources.shares_of(node.capacity).into_iter().zip(free);
                let score: f64 = taken.map(|(taken, free)| taken * free).sum();
                if node.reserved_for == Some(*need) { f64::INFINITY } else { score }
            };
            let fitting =
                self.queues.keys().filter_map(|need| Some((need, self.fit(id, need, admits)?)));
            let best = fitting.max_by(|(a, _), (b, _)| score(a).total_cmp(&score(b)));
            let Some((&need, placement)) = best else { return };
            self.start(need, placement);
        }
    }

    /// Starts tasks of a new queue, on the oldest nodes first so that the others can fall idle.
    fn place_anywhere(&mut self, need: Need, admits: Admits) {
        while self.queues.contains_key(&need) {
            let placement = if need.resources.cores > 0 {
                self.open.iter().find_map(|node| self.fit(*node, &need, admits))
            } else {
                self.all_nodes().find_map(|node| self.fit(node, &need, admits))
            };
            let Some(placement) = placement else { return };
            self.start(need, placement);
        }
    }

    fn all_nodes(&self) -> impl Iterator<Item = NodeId> {
        let groups = self.groups.iter();
        groups.flat_map(|(group, nodes)| (0..nodes.len() as u32).map(|position| (*group, position)))
    }

    /// Where a task with this need could start now, using this node.
    fn fit(
        &self,
        id @ (group, position): NodeId,
        need: &Need,
        admits: Admits,
    ) -> Option<Placement> {
        let node = self.node(id);
        let nodes = if node.capacity.holds(need.resources) {
            if !node.has_room_for(need) {
                return None;
            }
            vec![(position, need.resources)]
        } else {
            let is_idle = |node: &Node| {
                node.free == node.capacity && node.reserved_for.is_none_or(|other| other == *need)
            };
            if !is_idle(node) {
                return None;
            }
            self.whole_nodes(group, need, is_idle)?
        };
        if admits(group, need) { Some(Placement { group, nodes }) } else { None }
    }

    /// Enough of a group's nodes for an MPI job that no one of them can hold.
    fn whole_nodes(
        &self,
        group: GroupId,
        need: &Need,
        is_available: impl Fn(&Node) -> bool,
    ) -> Option<Vec<(u32, Resources)>> {
        need.cores_per_rank?;
        let all = &self.groups[&group];
        if all.iter().any(|node| node.capacity.holds(need.resources)) {
            return None;
        }
        let mut nodes = Vec::new();
        let mut gathered = Resources::default();
        for (position, node) in (0..).zip(all).filter(|(_, node)| is_available(node)) {
            nodes.push((position, node.capacity));
            gathered = gathered.plus(need.usable(node.capacity));
            if gathered.holds(need.resources) {
                return Some(nodes);
            }
        }
        None
    }

    /// Starts the oldest task with this need.
    fn start(&mut self, need: Need, placement: Placement) {
        let Some(queue) = self.queues.get_mut(&need) else { return };
        let Some(id) = queue.tasks.pop_first() else { return };
        queue.passed_over = 0;
        let is_empty = queue.tasks.is_empty();
        self.cancel_reservation(need);
        if is_empty {
            self.queues.remove(&need);
        }
        for (other, queue) in &mut self.queues {
            if queue.tasks.first().is_some_and(|oldest| *oldest < id) {
                let is_smaller = !need.resources.holds(other.resources);
                queue.passed_over += if is_smaller { SMALLER_WEIGHT } else { 1 };
            }
        }
        for (position, taken) in &placement.nodes {
            let node = self.node_mut((placement.group, *position));
            node.free = node.free.less(*taken);
            if node.free.cores == 0 {
                self.open.remove(&(placement.group, *position));
            }
        }
        self.running.insert(id, placement.clone());
        self.started.push((id, placement));
    }

    fn cancel_reservation(&mut self, need: Need) {
        let Some(queue) = self.queues.get_mut(&need) else { return };
        for node in std::mem::take(&mut queue.reserved) {
            self.node_mut(node).reserved_for = None;
            self.freed.insert(node);
        }
    }

    /// Reserves nodes for the queues that have seen about one task start on every core, the oldest
    /// first.
    fn reserve_for_starved(&mut self, admits: Admits) {
        let patience = SMALLER_WEIGHT.saturating_mul(self.cores);
        let starved = self.queues.iter().filter(|(_, queue)| queue.passed_over >= patience.max(1));
        let mut starved: Vec<_> =
            starved.map(|(need, queue)| (queue.tasks.first().copied(), *need)).collect();
        starved.sort_unstable();
        for (_, need) in starved {
            match self.queues[&need].reserved.first() {
                Some((group, _)) if admits(*group, &need) => continue,
                _ => self.cancel_reservation(need),
            }
            let nodes = self.nodes_to_reserve(&need, admits);
            for node in &nodes {
                self.node_mut(*node).reserved_for = Some(need);
            }
            if let Some(queue) = self.queues.get_mut(&need) {
                queue.reserved = nodes;
            }
        }
    }

    /// The node that is nearest to having room for `need`, or else enough nodes of one group.
    fn nodes_to_reserve(&self, need: &Need, admits: Admits) -> Vec<NodeId> {
        let is_candidate = |id: &NodeId| {
            let node = self.node(*id);
            node.reserved_for.is_none() && node.capacity.holds(need.resources) && admits(id.0, need)
        };
        let lacking = |id: &NodeId| need.resources.less(self.node(*id).free);
        if let Some(node) = self.all_nodes().filter(is_candidate).min_by_key(lacking) {
            return vec![node];
        }
        let whole = self.groups.keys().filter(|group| admits(**group, need)).find_map(|group| {
            let nodes = self.whole_nodes(*group, need, |node| node.reserved_for.is_none())?;
            Some(nodes.into_iter().map(|(position, _)| (*group, position)).collect())
        });
        whole.unwrap_or_default()
    }
}

impl Node {
    /// Whether a task fits now, and takes nothing that the queue this is reserved for needs.
    fn has_room_for(&self, need: &Need) -> bool {
        let reserved = match self.reserved_for {
            Some(other) if other == *need => Resources::default(),
            Some(other) if self.capacity.holds(other.resources) => other.resources,
            Some(_) => self.capacity,
            None => Resources::default(),
        };
        self.free.less(reserved).holds(need.resources)
    }
}
