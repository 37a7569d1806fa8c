//! Which recorded rank each rank of the larger job copies, and who its peers then are.

use std::collections::VecDeque;

use regatta_trace::{Event, Op};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use crate::grid::{AXES, Axes, Grid, Offset, axes_of};
use crate::grid_fit::GridFit;
use crate::pattern::Pattern;

/// Where the other end of a message is, in terms that hold at any size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Relation {
    /// The peer is the rank itself.
    Own,
    /// The peer is a neighbour in the grid.
    Neighbour(Offset),
    /// The peer is rank 0.
    Root,
    /// Rank 0's peer is each rank that copies this recorded one.
    CopiesOf(u32),
    Parent,
    /// The peer is the child with this index. The `last` recorded child also stands for any after
    /// it.
    Child {
        index: u32,
        last: bool,
    },
    /// The peer's number differs in this bit. The highest recorded bit also stands for those above.
    Bit(u32),
    /// The peer is so many ranks further on, or `behind`, in a job where all pairs talk.
    Distance {
        ranks: u32,
        behind: bool,
    },
}

/// Whether a rank sends a message or receives it.
#[derive(PartialEq)]
enum Direction {
    Sends,
    Receives,
}

/// A kind of message whose size follows a law of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Class {
    /// To a neighbour along these axes: through a face, an edge or a corner.
    Neighbour(Axes),
    TowardsRoot,
    AwayFromRoot,
    Other,
}

impl Class {
    /// The class of a message between rank 0 and another, or along a tree.
    pub(crate) fn by_direction(from: u32, to: u32) -> Self {
        if to < from { Self::TowardsRoot } else { Self::AwayFromRoot }
    }

    /// The class of a recorded message, or none if the pattern has no place for it.
    pub(crate) fn of(pattern: &Pattern, from: u32, to: u32) -> Option<Self> {
        let by_direction = Self::by_direction(from, to);
        match pattern {
            Pattern::Star | Pattern::Tree(_) => Some(by_direction),
            Pattern::Grid(fit) => match fit.offset(from, to) {
                Some(offset) => Some(Self::Neighbour(axes_of(offset))),
                None => (from == 0 || to == 0).then_some(by_direction),
            },
            _ => Some(Self::Other),
        }
    }
}

/// The peers that one recorded message has in the larger job.
pub(crate) type Peers = SmallVec<[u32; 2]>;

/// The way from a recording to a job of another size.
pub(crate) struct Mapping<'a> {
    pub(crate) pattern: &'a Pattern,
    recorded_ranks: u32,
    /// The larger job's grid, if the pattern has one.
    pub(crate) grid: Option<Grid>,
    /// For each rank of the larger job, the recorded rank that it copies.
    pub(crate) templates: Vec<u32>,
    /// For each recorded rank, the ranks that copy it.
    copies: Vec<Vec<u32>>,
}

impl<'a> Mapping<'a> {
    /// With `unique_root`, recorded rank 0 has duties that no other rank should copy.
    pub(crate) fn new(
        pattern: &'a Pattern,
        recorded_ranks: u32,
        ranks: u32,
        grid: Option<Grid>,
        unique_root: bool,
    ) -> Self {
        let template = |rank: u32| match (pattern, grid) {
            _ if rank == 0 => 0,
            (Pattern::Grid(fit), Some(grid)) => grid_template(fit, &grid, rank, unique_root),
            (Pattern::Tree(tree), _) if tree.children(rank, ranks).is_empty() => recorded_ranks - 1,
            (Pattern::Tree(tree), _) => {
                let children = |&inner: &u32| tree.children(inner, recorded_ranks).len();
                tree.children(0, recorded_ranks).into_iter().max_by_key(children).unwrap_or(1)
            }
            (Pattern::Butterfly, _) => rank % recorded_ranks,
            _ => {
                1 + (u64::from(rank - 1) * u64::from(recorded_ranks - 1) / u64::from(ranks - 1))
                    as u32
            }
        };
        let templates: Vec<_> = (0..ranks).map(template).collect();
        let mut copies = vec![Vec::new(); recorded_ranks as usize];
        for (rank, &template) in (0..).zip(&templates).skip(1) {
            copies[template as usize].push(rank);
        }
        Self { pattern, recorded_ranks, grid, templates, copies }
    }

    pub(crate) fn ranks(&self) -> u32 {
        self.templates.len() as u32
    }

    /// Whether messages with this tag go between rank 0 and any rank, its neighbours included.
    pub(crate) fn is_for_root(&self, tag: u32) -> bool {
        matches!(self.pattern, Pattern::Grid(fit) if fit.root_tags.contains(&tag))
    }

    /// For each of a recorded rank's `events`, where its peer is. There is none for an event that
    /// has no peer, or whose peer has no place in the pattern.
    pub(crate) fn relations(&self, rank: u32, events: &[Event]) -> Vec<Option<Relation>> {
        let relation = |event: &Event| match event.op {
            Op::Send { peer, tag, .. } | Op::Recv { peer, tag, .. } if self.is_for_root(tag) => {
                through_root(rank, peer)
            }
            Op::Send { peer, .. } | Op::Put { peer, .. } | Op::Get { peer, .. } => {
                self.relation(rank, peer, Direction::Sends)
            }
            Op::Recv { peer, .. } => self.relation(rank, peer, Direction::Receives),
            _ => None,
        };
        let mut relations: Vec<_> = events.iter().map(relation).collect();
        if let Pattern::Grid(fit) = self.pattern {
            tell_directions_apart(&fit.grid, events, &mut relations);
        }
        relations
    }

    fn relation(&self, rank: u32, peer: u32, direction: Direction) -> Option<Relation> {
        if peer == rank {
            return Some(Relation::Own);
        }
        let receives = direction == Direction::Receives;
        match self.pattern {
            Pattern::Grid(fit) => {
                let sent = if receives { fit.offset(peer, rank) } else { fit.offset(rank, peer) };
                sent.and(fit.grid.offset(rank, peer))
                    .map(Relation::Neighbour)
                    .or(through_root(rank, peer))
            }
            Pattern::Tree(_) if peer < rank => Some(Relation::Parent),
            Pattern::Tree(tree) => {
                let children = tree.children(rank, self.recorded_ranks);
                let index = children.iter().position(|&child| child == peer)?;
                Some(Relation::Child { index: index as u32, last: index + 1 == children.len() })
            }
            Pattern::Butterfly => Some(Relation::Bit((rank ^ peer).ilog2())),
            Pattern::AllPairs => {
                let [from, to] = if receives { [peer, rank] } else { [rank, peer] };
                let ranks = (to + self.recorded_ranks - from) % self.recorded_ranks;
                Some(Relation::Distance { ranks, behind: receives })
            }
            Pattern::Star | Pattern::CollectivesOnly | Pattern::Unknown => through_root(rank, peer),
        }
    }

    /// The ranks of the larger job that stand in `relation` to `rank`.
    pub(crate) fn peers(&self, rank: u32, relation: Relation) -> Peers {
        let ranks = self.ranks();
        match (relation, self.pattern) {
            (Relation::Own, _) => smallvec![rank],
            (Relation::Neighbour(offset), Pattern::Grid(fit)) => {
                self.neighbours(&fit.grid, rank, offset)
            }
            (Relation::Root, _) => smallvec![0],
            (Relation::CopiesOf(template), _) if rank == 0 => {
                Peers::from_slice(&self.copies[template as usize])
            }
            (Relation::Parent, Pattern::Tree(tree)) => tree.parent(rank).into_iter().collect(),
            (Relation::Child { index, last }, Pattern::Tree(tree)) => {
                let from_index = tree.children(rank, ranks).into_iter().skip(index as usize);
                from_index.take(if last { usize::MAX } else { 1 }).collect()
            }
            (Relation::Bit(bit), _) => {
                let end = if 2 << bit == self.recorded_ranks { ranks.ilog2() } else { bit + 1 };
                (bit..end).map(|bit| rank ^ 1 << bit).filter(|&peer| peer < ranks).collect()
            }
            (Relation::Distance { ranks: distance, behind }, _) => {
                let stretched = |distance: u32| {
                    (u64::from(distance) * u64::from(ranks - 1)
                        / u64::from(self.recorded_ranks - 1)) as u32
                };
                let peer =
                    |distance| (rank + if behind { ranks - distance } else { distance }) % ranks;
                (stretched(distance - 1) + 1..=stretched(distance)).map(peer).collect()
            }
            _ => Peers::new(),
        }
    }

    /// Along a `recorded` axis of two ranks that does not wrap round, each rank had one neighbour.
    /// It stands for the neighbours on both sides in the larger job.
    fn neighbours(&self, recorded: &Grid, rank: u32, offset: Offset) -> Peers {
        let mut offsets: SmallVec<[Offset; 8]> = smallvec![offset];
        for axis in 0..AXES {
            if offset[axis] != 0 && recorded.extents[axis] == 2 && !recorded.periodic[axis] {
                for mut mirrored in offsets.clone() {
                    mirrored[axis] = -mirrored[axis];
                    offsets.push(mirrored);
                }
            }
        }
        offsets.into_iter().filter_map(|offset| self.grid?.neighbour(rank, offset)).collect()
    }
}

/// The relation of `peer` to `rank`, if one of them is rank 0.
fn through_root(rank: u32, peer: u32) -> Option<Relation> {
    match (rank, peer) {
        (_, 0) => Some(Relation::Root),
        (0, _) => Some(Relation::CopiesOf(peer)),
        _ => None,
    }
}

/// The recorded rank that is on the same edges of its grid as `rank` is of `grid`. Where it can be,
/// it is also odd or even along the same axes, since programs often order their calls by that.
fn grid_template(fit: &GridFit, grid: &Grid, rank: u32, unique_root: bool) -> u32 {
    let at = grid.coordinates(rank);
    let along = |axis: usize| {
        let recorded = fit.grid.extents[axis];
        let has_no_edge = grid.periodic[axis] && !unique_root && !fit.has_other_messages();
        if recorded <= 2 || has_no_edge || at[axis] == 0 {
            at[axis] % recorded
        } else if at[axis] + 1 == grid.extents[axis] {
            recorded - 1
        } else {
            let even_interior = (recorded - 2) / 2 * 2;
            1 + (at[axis] - 1) % even_interior.max(1)
        }
    };
    fit.grid.rank(std::array::from_fn(along))
}

/// Along a periodic axis of two ranks, one peer is the neighbour on both sides. A rank's sends to it
/// are taken to go each way in turn. All ranks do alike, so a receive comes from the side opposite
/// to where the rank's own send with that tag went.
fn tell_directions_apart(grid: &Grid, events: &[Event], relations: &mut [Option<Relation>]) {
    if !(0..AXES).any(|axis| grid.wraps_onto_neighbour(axis)) {
        return;
    }
    let mut turns: FxHashMap<(u32, bool), u32> = FxHashMap::default();
    let mut in_turn = |peer: u32, receives: bool, mut offset: Offset| {
        let turn = turns.entry((peer, receives)).or_default();
        let unclear = (0..AXES).filter(|&axis| grid.wraps_onto_neighbour(axis));
        let moving: Vec<_> = unclear.filter(|&axis| offset[axis] != 0).collect();
        for (bit, axis) in moving.into_iter().enumerate() {
            offset[axis] = if (*turn >> bit & 1 == 1) == receives { -1 } else { 1 };
        }
        *turn += 1;
        offset
    };
    let mut sent: FxHashMap<(u32, u32), VecDeque<Offset>> = FxHashMap::default();
    for (event, relation) in events.iter().zip(&mut *relations) {
        if let (Op::Send { peer, tag, .. }, Some(Relation::Neighbour(offset))) =
            (&event.op, relation)
        {
            *offset = in_turn(*peer, false, *offset);
            sent.entry((*peer, *tag)).or_default().push_back(*offset);
        }
    }
    for (event, relation) in events.iter().zip(relations) {
        if let (Op::Recv { peer, tag, .. }, Some(Relation::Neighbour(offset))) =
            (&event.op, relation)
        {
            let own_send = sent.get_mut(&(*peer, *tag)).and_then(VecDeque::pop_front);
            let by_turn = in_turn(*peer, true, *offset);
            for axis in (0..AXES).filter(|&axis| grid.wraps_onto_neighbour(axis)) {
                offset[axis] = own_send.map_or(by_turn[axis], |sent| -sent[axis]);
            }
        }
    }
}
