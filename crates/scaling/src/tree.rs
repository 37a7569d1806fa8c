//! Trees of ranks whose root is rank 0.

/// How a rank's parent follows from its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tree {
    /// Each rank has so many children, and they are numbered level by level.
    Heap(u32),
    /// A binomial tree, in which the parent lacks the child's lowest bit.
    LowestBit,
    /// A binomial tree, in which the parent lacks the child's highest bit.
    HighestBit,
}

impl Tree {
    /// The trees that a recording is compared with.
    pub(crate) const ALL: [Self; 6] = [
        Self::Heap(2),
        Self::LowestBit,
        Self::HighestBit,
        Self::Heap(3),
        Self::Heap(4),
        Self::Heap(8),
    ];

    pub(crate) fn parent(self, rank: u32) -> Option<u32> {
        let before = rank.checked_sub(1)?;
        Some(match self {
            Self::Heap(children) => before / children,
            Self::LowestBit => rank & before,
            Self::HighestBit => rank - (1 << rank.ilog2()),
        })
    }

    /// The children of `rank` in a tree of `ranks` ranks, in order.
    pub(crate) fn children(self, rank: u32, ranks: u32) -> Vec<u32> {
        let candidates: Vec<_> = match self {
            Self::Heap(children) => (1..=children).map(|child| rank * children + child).collect(),
            Self::LowestBit | Self::HighestBit => {
                (0..=ranks.ilog2()).map(|bit| rank + (1 << bit)).collect()
            }
        };
        candidates
            .into_iter()
            .filter(|&child| child < ranks && self.parent(child) == Some(rank))
            .collect()
    }
}
