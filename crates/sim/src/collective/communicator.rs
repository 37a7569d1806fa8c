//! A communicator's members, and which of them share a node.

use rustc_hash::FxHashMap;

/// The ranks of one communicator, as they lie on a machine.
pub(crate) struct Communicator<'a> {
    /// The members' ranks in the whole job.
    pub(super) members: &'a [u32],
    /// For each node that has members, their ranks.
    pub(super) by_node: Vec<Vec<u32>>,
    places: FxHashMap<u32, MemberPlace>,
}

/// Where one member is in a communicator.
#[derive(Clone, Copy, Default)]
pub(super) struct MemberPlace {
    /// Its index in `members`.
    pub(super) position: u32,
    /// The index of its node in `by_node`.
    pub(super) node: u32,
    /// Its index among that node's members.
    pub(super) position_on_node: u32,
}

impl<'a> Communicator<'a> {
    pub(crate) fn new(members: &'a [u32], node_of: impl Fn(u32) -> u32) -> Self {
        let mut by_node: Vec<Vec<u32>> = Vec::new();
        let mut index_of_node = FxHashMap::default();
        let mut places = FxHashMap::default();
        for (position, &rank) in (0..).zip(members) {
            let node = *index_of_node.entry(node_of(rank)).or_insert(by_node.len() as u32);
            if node as usize == by_node.len() {
                by_node.push(Vec::new());
            }
            let neighbours = &mut by_node[node as usize];
            let position_on_node = neighbours.len() as u32;
            neighbours.push(rank);
            places.entry(rank).or_insert(MemberPlace { position, node, position_on_node });
        }
        Self { members, by_node, places }
    }

    /// The number of members.
    pub(crate) fn size(&self) -> usize {
        self.members.len()
    }

    /// Where `rank` is. A rank that is no member, as "any root" is, counts as the first.
    pub(super) fn place_of(&self, rank: u32) -> MemberPlace {
        self.places.get(&rank).copied().unwrap_or_default()
    }
}
