//! Deals a job's ranks out to nodes.

use regatta_batch::Host;

use super::{Layout, MapBy, Placement};
use crate::spec::JobSpec;
use crate::topology::{Facts, Level};
use crate::tree::NodeId;

/// The most ranks in a job, and on one node, where PMIx numbers them in 16 bits.
const MAX_RANKS: u32 = 1 << 24;
const MAX_RANKS_PER_NODE: u32 = u16::MAX as u32;

/// A node that may take ranks.
#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub(crate) id: NodeId,
    pub(crate) host: Host,
    pub(crate) facts: Facts,
    /// The ranks of other jobs on it.
    pub(crate) busy: u32,
}

#[derive(Debug)]
pub(crate) struct Spread {
    pub(crate) layout: Layout,
    /// The number of ranks of each program.
    pub(crate) counts: Vec<u32>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Unplaced {
    /// It will fit once other jobs have ended.
    Later,
    Never(String),
}

impl Node {
    /// How many ranks it takes, and whether someone said so or it is only its number of cores.
    pub(crate) fn capacity(&self, map: &MapBy, slots: Option<u32>) -> (u32, bool) {
        let unit = if map.threads_as_cores { Level::Thread } else { Level::Core };
        match (map.per_part.zip(map.level), slots.or(self.host.slots)) {
            (Some((each, level)), _) => (each.saturating_mul(self.facts.count(level)), true),
            (None, Some(slots)) => (slots, true),
            (None, None) => (self.facts.count(unit) / map.width.unwrap_or(1), false),
        }
    }
}

/// Places a job. With `may_wait`, it takes only free slots if it could ever fit in them.
pub(crate) fn spread(spec: &JobSpec, nodes: &[Node], may_wait: bool) -> Result<Spread, Unplaced> {
    let Placement { map, pins, .. } = &spec.placement;
    let mut taken = vec![0; nodes.len()];
    let (mut placed, mut counts) = (Vec::new(), Vec::new());
    for app in &spec.apps {
        let chosen = if pins.is_empty() {
            let offers = offers(map, &app.hosts, nodes, &taken)?;
            deal(map, app.count, offers, may_wait && !map.oversubscribe)?
        } else {
            let rest = pins.get(placed.len()..).unwrap_or_default();
            let wanted = rest.get(..app.count.map_or(rest.len(), |count| count as usize));
            let lacking =
                || Unplaced::Never(format!("the rankfile places only {} ranks", pins.len()));
            let wanted = wanted.filter(|wanted| !wanted.is_empty()).ok_or_else(lacking)?;
            wanted.iter().map(|pin| find(&pin.host, nodes)).collect::<Result<_, _>>()?
        };
        chosen.iter().for_each(|&index| taken[index] += 1);
        counts.push(chosen.len() as u32);
        placed.extend(chosen.into_iter().map(|index| nodes[index].id));
    }
    if taken.iter().any(|&ranks| ranks > MAX_RANKS_PER_NODE) {
        return Err(Unplaced::Never(format!("a node takes at most {MAX_RANKS_PER_NODE} ranks")));
    }
    Ok(Spread { layout: Layout::new(&placed), counts })
}

fn find(name: &str, nodes: &[Node]) -> Result<usize, Unplaced> {
    let relative = name.strip_prefix("+n").and_then(|index| index.parse().ok());
    let named = || nodes.iter().position(|node| node.host.name == name);
    let local = || {
        nodes.iter().position(|node| node.id == NodeId::ROOT && regatta_host::is_this_host(name))
    };
    let found = relative.filter(|&index| index < nodes.len()).or_else(named).or_else(local);
    found.ok_or_else(|| Unplaced::Never(format!("the job has no node `{name}`")))
}

/// What one node can give a program.
struct Offer {
    index: usize,
    /// Its slots less those of this job's earlier programs, and less other jobs' too.
    room: u32,
    free: u32,
    firm: bool,
}

fn offers(
    map: &MapBy,
    hosts: &[Host],
    nodes: &[Node],
    taken: &[u32],
) -> Result<Vec<Offer>, Unplaced> {
    let offer = |index: usize, slots: Option<u32>| {
        let (capacity, firm) = nodes[index].capacity(map, slots);
        let room = if slots.is_some() { capacity } else { capacity.saturating_sub(taken[index]) };
        Offer { index, room, free: room.saturating_sub(nodes[index].busy), firm }
    };
    if hosts.is_empty() {
        return Ok((0..nodes.len()).map(|index| offer(index, None)).collect());
    }
    hosts.iter().map(|host| Ok(offer(find(&host.name, nodes)?, host.slots))).collect()
}

/// The node of each rank of one program, as an index into the list of nodes.
fn deal(
    map: &MapBy,
    count: Option<u32>,
    mut offers: Vec<Offer>,
    may_wait: bool,
) -> Result<Vec<usize>, Unplaced> {
    let total = |slots: fn(&Offer) -> u32| offers.iter().map(slots).fold(0, u32::saturating_add);
    let (room, free) = (total(|offer| offer.room), total(|offer| offer.free));
    let count = count.unwrap_or(room);
    let firm = offers.iter().all(|offer| offer.firm) && !map.oversubscribe;
    if count == 0 || offers.is_empty() || (count > room && firm) {
        let wanted = count.max(1);
        let cause = format!("{wanted} ranks do not fit in {room} slots; --oversubscribe allows it");
        return Err(Unplaced::Never(cause));
    } else if count > MAX_RANKS {
        return Err(Unplaced::Never(format!("a job has at most {MAX_RANKS} ranks")));
    } else if may_wait && free < count.min(room) {
        return Err(Unplaced::Later);
    }
    // Ranks beyond the free slots are shared evenly by the nodes that may be overfilled.
    let mut open = Vec::from_iter(
        offers.iter_mut().filter(|offer| !offer.firm || map.oversubscribe || count <= room),
    );
    let (extra, sharers) = (count.saturating_sub(free), open.len().max(1) as u32);
    for (position, offer) in (0..).zip(&mut open) {
        offer.free += extra / sharers + u32::from(position < extra % sharers);
    }
    let mut chosen = Vec::with_capacity(count as usize);
    let by_node = map.level == Some(Level::Node) && map.per_part.is_none();
    while chosen.len() < count as usize {
        offers.retain(|offer| offer.free > 0);
        for offer in &mut offers {
            let turn = if by_node { 1 } else { offer.free }.min(count - chosen.len() as u32);
            chosen.extend(std::iter::repeat_n(offer.index, turn as usize));
            offer.free -= turn;
        }
    }
    Ok(chosen)
}
