//! Deals a job's ranks out to nodes.

use regatta_batch::Host;
use serde::{Deserialize, Serialize};

use super::layout::Layout;
use super::policy::{MapBy, Placement, RankBy};
use crate::topology::{Hardware, Level};
use crate::tree::NodeId;

const MAX_RANKS: u32 = 1 << 24;
/// PMIx numbers a node's ranks in 16 bits.
const MAX_RANKS_PER_NODE: u32 = u16::MAX as u32;

/// What the launcher needs to know of a node to place ranks on it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct NodeSummary {
    /// How many parts it has of each level.
    pub counts: [u32; 6],
    pub gpus: u32,
    pub hardware: Hardware,
    /// How many ranks its limit on descriptors allows.
    pub ranks_by_descriptors: u32,
    /// How many ranks its limit on processes allows.
    pub ranks_by_processes: u32,
    /// A TCP port that was free when its agent started.
    pub free_port: u16,
}

impl NodeSummary {
    pub(crate) fn count(&self, level: Level) -> u32 {
        self.counts[level as usize]
    }
}

/// A node that may take ranks.
#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub(crate) id: NodeId,
    pub(crate) host: Host,
    pub(crate) summary: NodeSummary,
    /// How many ranks of other jobs run on it.
    pub(crate) busy: u32,
}

/// What one program of a job asks for.
pub(crate) struct Demand<'a> {
    /// How many ranks. With none, as many as there are slots.
    pub(crate) count: Option<u32>,
    /// The nodes that it may use. With none, all.
    pub(crate) hosts: &'a [Host],
}

/// Where a job's ranks go.
#[derive(Debug)]
pub(crate) struct Assignment {
    pub(crate) layout: Layout,
    /// The number of ranks of each program.
    pub(crate) counts: Vec<u32>,
}

/// Why a job was not placed: it must wait for free slots, or it will never fit.
#[derive(Debug)]
pub(crate) enum Unplaced {
    /// It will fit once other jobs have ended.
    Later,
    /// It would not fit even if no other job ran.
    Never(Unplaceable),
}

/// Why a job will never fit.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unplaceable {
    #[error("{ranks} ranks do not fit in {slots} slots; --oversubscribe allows it")]
    TooFewSlots { ranks: u32, slots: u32 },
    #[error("a job has at most {MAX_RANKS} ranks")]
    TooManyRanks,
    #[error("a node takes at most {MAX_RANKS_PER_NODE} ranks")]
    TooManyOnANode,
    #[error("{host} would run {ranks} ranks, and its `{limit}` allows {allowed}")]
    OverLimit { host: String, ranks: u32, limit: &'static str, allowed: u32 },
    #[error("the rankfile places only {0} ranks")]
    ShortRankfile(usize),
    #[error("the job has no node `{0}`")]
    NoSuchNode(String),
    #[error("--stdin names rank {0}, which the job lacks")]
    NoSuchReader(u32),
    #[error(transparent)]
    Other(Box<dyn std::error::Error + Send + Sync>),
}

impl From<Unplaceable> for Unplaced {
    fn from(cause: Unplaceable) -> Self {
        Self::Never(cause)
    }
}

impl Node {
    /// How many ranks it takes when nothing more is said.
    pub(crate) fn slots(&self) -> u32 {
        self.host.slots.unwrap_or(self.summary.count(Level::Core))
    }

    /// Checks that its resource limits allow so many more ranks.
    fn check_limits(&self, more: u32) -> Result<(), Unplaceable> {
        let ranks = self.busy + more;
        if more > MAX_RANKS_PER_NODE {
            return Err(Unplaceable::TooManyOnANode);
        }
        for (limit, allowed) in [
            ("ulimit -Hn", self.summary.ranks_by_descriptors),
            ("ulimit -u", self.summary.ranks_by_processes),
        ] {
            if more > 0 && ranks > allowed {
                let host = self.host.name.clone();
                return Err(Unplaceable::OverLimit { host, ranks, limit, allowed });
            }
        }
        Ok(())
    }
}

/// Places a job's programs. With `may_wait`, it takes only free slots if it could ever fit in them.
pub(crate) fn spread(
    placement: &Placement,
    programs: &[Demand<'_>],
    nodes: &[Node],
    may_wait: bool,
) -> Result<Assignment, Unplaced> {
    let Placement { map, pins, .. } = placement;
    let mut taken = vec![0; nodes.len()];
    let mut node_of_rank = Vec::new();
    let mut counts = Vec::new();
    for program in programs {
        let positions = if pins.is_empty() {
            let mut capacities = capacities(map, program.hosts, nodes, &taken)?;
            let count =
                widen_to_fit(map, program.count, &mut capacities, may_wait && !map.oversubscribe)?;
            deal(placement, count, capacities)
        } else {
            let rest = pins.get(node_of_rank.len()..).unwrap_or_default();
            let own = rest.get(..program.count.map_or(rest.len(), |count| count as usize));
            let own = own.filter(|own| !own.is_empty());
            let own = own.ok_or(Unplaceable::ShortRankfile(pins.len()))?;
            own.iter().map(|pin| position_of(&pin.host, nodes)).collect::<Result<_, _>>()?
        };
        counts.push(positions.len() as u32);
        for position in positions {
            taken[position] += 1;
            node_of_rank.push(nodes[position].id);
        }
    }
    for (node, &ranks) in nodes.iter().zip(&taken) {
        node.check_limits(ranks)?;
    }
    Ok(Assignment { layout: Layout::new(&node_of_rank), counts })
}

/// The position among `nodes` of the one with this name, or of `+nN`.
fn position_of(name: &str, nodes: &[Node]) -> Result<usize, Unplaceable> {
    let relative = name.strip_prefix("+n").and_then(|position| position.parse().ok());
    let named = || nodes.iter().position(|node| node.host.name == name);
    let is_here = |node: &Node| node.id == NodeId::ROOT && regatta_host::is_this_host(name);
    let found = relative.filter(|&position| position < nodes.len()).or_else(named);
    let found = found.or_else(|| nodes.iter().position(is_here));
    found.ok_or_else(|| Unplaceable::NoSuchNode(name.to_owned()))
}

/// The slots that one node can give to one program of a job.
#[derive(Clone)]
struct Capacity {
    /// The node's position in the list of nodes.
    position: usize,
    /// Its slots, less those of this job's earlier programs.
    slots: u32,
    /// How many ranks it may be dealt: those slots, less the ones that other jobs use.
    free: u32,
    /// Whether someone stated the slots, so that they are a limit and not just its number of cores.
    is_stated: bool,
    /// How many it has of the parts that take ranks in turn.
    parts: u32,
}

fn capacities(
    map: &MapBy,
    hosts: &[Host],
    nodes: &[Node],
    taken: &[u32],
) -> Result<Vec<Capacity>, Unplaceable> {
    let unit = if map.threads_as_cores { Level::Thread } else { Level::Core };
    let capacity = |position: usize, own_slots: Option<u32>| {
        let node = &nodes[position];
        let parts = map.level.map_or(1, |level| node.summary.count(level));
        let by_parts = map.per_part.map(|each| each.saturating_mul(parts));
        let stated = by_parts.or(own_slots).or(node.host.slots);
        let mut slots = stated.unwrap_or(node.summary.count(unit) / map.width.unwrap_or(1));
        // Slots that are stated for this program alone are all its own.
        if own_slots.is_none() {
            slots = slots.saturating_sub(taken[position]);
        }
        let free = slots.saturating_sub(node.busy);
        Capacity { position, slots, free, is_stated: stated.is_some(), parts }
    };
    if hosts.is_empty() {
        return Ok((0..nodes.len()).map(|position| capacity(position, None)).collect());
    }
    hosts.iter().map(|host| Ok(capacity(position_of(&host.name, nodes)?, host.slots))).collect()
}

/// Widens the capacities until they hold the program's ranks, and returns the number of ranks.
fn widen_to_fit(
    map: &MapBy,
    count: Option<u32>,
    capacities: &mut [Capacity],
    may_wait: bool,
) -> Result<u32, Unplaced> {
    let total = |of: fn(&Capacity) -> u32| capacities.iter().map(of).fold(0, u32::saturating_add);
    let slots = total(|capacity| capacity.slots);
    let free = total(|capacity| capacity.free);
    let count = count.unwrap_or(slots);
    let is_limited = capacities.iter().all(|capacity| capacity.is_stated) && !map.oversubscribe;
    if count == 0 || capacities.is_empty() || (count > slots && is_limited) {
        return Err(Unplaceable::TooFewSlots { ranks: count.max(1), slots }.into());
    } else if count > MAX_RANKS {
        return Err(Unplaceable::TooManyRanks.into());
    } else if may_wait && free < count.min(slots) {
        return Err(Unplaced::Later);
    }
    // Ranks beyond the free slots are shared evenly by the nodes that may be overfilled.
    let may_overfill =
        |capacity: &&mut Capacity| !capacity.is_stated || map.oversubscribe || count <= slots;
    let sharers: Vec<_> = capacities.iter_mut().filter(may_overfill).collect();
    let extra = count.saturating_sub(free);
    let among = sharers.len().max(1) as u32;
    for (position, capacity) in (0..).zip(sharers) {
        capacity.free += extra / among + u32::from(position < extra % among);
    }
    Ok(count)
}

/// How many ranks a node takes before it is the next one's turn.
#[derive(Clone, Copy)]
enum Turn {
    One,
    OneForEachPart,
    AllThatFit,
}

/// The node of each rank of one program, as a position in the list of nodes.
fn deal(placement: &Placement, count: u32, mut capacities: Vec<Capacity>) -> Vec<usize> {
    let map = &placement.map;
    let is_by_node = map.level == Some(Level::Node) && map.per_part.is_none();
    let mapping = match (is_by_node, map.spans_nodes) {
        (true, _) => Turn::One,
        (false, true) => Turn::OneForEachPart,
        (false, false) => Turn::AllThatFit,
    };
    let numbering = match placement.rank_by {
        None if map.spans_nodes && !is_by_node => Turn::AllThatFit,
        None => return take_turns(mapping, count, capacities),
        Some(RankBy::Node) => Turn::One,
        Some(RankBy::Span) => Turn::OneForEachPart,
        Some(RankBy::Slot | RankBy::Fill | RankBy::Part(_)) => Turn::AllThatFit,
    };
    // The mapping says how many ranks each node gets. They are then dealt again to be numbered.
    let mut mapped =
        vec![0; capacities.iter().map(|capacity| capacity.position + 1).max().unwrap_or(0)];
    for position in take_turns(mapping, count, capacities.clone()) {
        mapped[position] += 1;
    }
    for capacity in &mut capacities {
        capacity.free = std::mem::take(&mut mapped[capacity.position]);
    }
    take_turns(numbering, count, capacities)
}

fn take_turns(turn: Turn, count: u32, mut capacities: Vec<Capacity>) -> Vec<usize> {
    let mut positions = Vec::with_capacity(count as usize);
    while positions.len() < count as usize {
        capacities.retain(|capacity| capacity.free > 0);
        for capacity in &mut capacities {
            let most = match turn {
                Turn::One => 1,
                Turn::OneForEachPart => capacity.parts.max(1),
                Turn::AllThatFit => u32::MAX,
            };
            let ranks = most.min(capacity.free).min(count - positions.len() as u32);
            positions.extend(std::iter::repeat_n(capacity.position, ranks as usize));
            capacity.free -= ranks;
        }
    }
    positions
}
