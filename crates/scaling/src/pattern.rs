//! Who talks to whom in a recording.

use std::fmt;

use crate::grid_fit::GridFit;
use crate::recording::{DENSE, Recording};
use crate::tree::Tree;

/// Where every pair talks, they are all peers alike unless one sends this many times more than
/// another, as the faces and the corners of a small grid do.
const UNEVEN: f64 = 3.0;
/// On fewer ranks than this, a butterfly cannot be told from a grid, which is far more common.
const SMALLEST_BUTTERFLY: u32 = 16;

/// The shape of a recording's messages, apart from those of its collectives.
#[derive(Clone, Debug)]
pub(crate) enum Pattern {
    /// There are none.
    CollectivesOnly,
    /// Each goes to or from rank 0.
    Star,
    /// Each goes between a parent and its child.
    Tree(Tree),
    /// Each goes between ranks whose numbers differ in one bit.
    Butterfly,
    /// Every rank sends to every other.
    AllPairs,
    /// They go to neighbours in a grid, of which a ring is one. Collectives may span its rows.
    Grid(GridFit),
    /// None of these.
    Unknown,
}

impl Pattern {
    pub(crate) fn of(recording: &Recording) -> Self {
        let ranks = recording.ranks();
        let all = |holds: &dyn Fn(u32, u32) -> bool| {
            recording.traffic.keys().all(|&(from, to)| holds(from, to))
        };
        let grid = || GridFit::find(recording).map_or(Self::Unknown, Self::Grid);
        if !recording.partial_comms.is_empty() {
            return grid();
        }
        if recording.traffic.is_empty() {
            return Self::CollectivesOnly;
        }
        if ranks > 2 && all(&|from, to| from == 0 || to == 0) {
            return Self::Star;
        }
        let follows =
            |tree: &Tree| all(&|from, to| tree.parent(from.max(to)) == Some(from.min(to)));
        let spans_all = recording.traffic.len() + 1 >= ranks as usize;
        if ranks > 3
            && spans_all
            && let Some(tree) = Tree::ALL.into_iter().find(follows)
        {
            return Self::Tree(tree);
        }
        let is_hypercube =
            ranks.is_power_of_two() && recording.traffic.len() as u32 == ranks * ranks.ilog2();
        if ranks >= SMALLEST_BUTTERFLY
            && is_hypercube
            && all(&|from, to| (from ^ to).is_power_of_two())
        {
            return Self::Butterfly;
        }
        let dense = ranks > 3
            && recording.traffic.len() as f64 >= DENSE * f64::from(ranks) * f64::from(ranks - 1);
        let bytes = || recording.traffic.values().map(|traffic| traffic.data_bytes);
        if dense && bytes().fold(0.0, f64::max) <= UNEVEN * bytes().fold(f64::INFINITY, f64::min) {
            return Self::AllPairs;
        }
        match grid() {
            Self::Unknown if dense => Self::AllPairs,
            found => found,
        }
    }

    /// Whether one program could have this pattern and, on `ranks` ranks, a `smaller` one.
    pub(crate) fn could_grow_from(&self, smaller: &Self, ranks: u32) -> bool {
        match (self, smaller) {
            (Self::Unknown, _) | (_, Self::Unknown) => true,
            (Self::CollectivesOnly, Self::CollectivesOnly) => true,
            (Self::CollectivesOnly, _) | (_, Self::CollectivesOnly) => ranks < 4,
            // On so few ranks, each pattern looks like some other.
            _ if ranks <= 4 => true,
            (Self::Grid(large), Self::Grid(small)) => {
                small.grid.dimensions() <= large.grid.dimensions()
            }
            (Self::Butterfly, Self::Grid(_)) => ranks < SMALLEST_BUTTERFLY,
            (Self::Tree(Tree::Heap(children)), Self::Star) => ranks <= children + 1,
            (Self::Grid(_), Self::AllPairs) => ranks <= 27,
            _ => std::mem::discriminant(self) == std::mem::discriminant(smaller),
        }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CollectivesOnly => f.write_str("job of collectives only"),
            Self::Star => f.write_str("master with workers"),
            Self::Tree(Tree::Heap(children)) => {
                write!(f, "tree with {children} children to a rank")
            }
            Self::Tree(_) => f.write_str("binomial tree"),
            Self::Butterfly => f.write_str("butterfly"),
            Self::AllPairs => f.write_str("job in which all pairs talk"),
            Self::Grid(GridFit { grid, .. }) => {
                match (grid.dimensions(), grid.periodic.contains(&true)) {
                    (1, true) => f.write_str("ring"),
                    (1, false) => f.write_str("chain"),
                    (dimensions, true) => write!(f, "periodic grid of {dimensions} dimensions"),
                    (dimensions, false) => write!(f, "grid of {dimensions} dimensions"),
                }
            }
            Self::Unknown => f.write_str("pattern that is not understood"),
        }
    }
}
