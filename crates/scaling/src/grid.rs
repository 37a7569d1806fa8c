//! Ranks laid out in one to three dimensions, with the last varying fastest, as in MPI.

use std::fmt;

/// The most dimensions that a grid has. The unused ones come last, and have an extent of 1.
pub(crate) const AXES: usize = 3;

/// A rank's position along each axis.
pub(crate) type Coordinates = [u32; AXES];
/// The way to a neighbour along each axis: -1, 0 or 1.
pub(crate) type Offset = [i8; AXES];
/// Some of the axes, each marked by `true`.
pub(crate) type Axes = [bool; AXES];

/// The shape of a grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Grid {
    pub(crate) extents: [u32; AXES],
    /// The axes whose last rank is the neighbour of their first.
    pub(crate) periodic: Axes,
}

impl Grid {
    /// Every way to lay `ranks` ranks out along exactly `dimensions` axes, which may be 1 long.
    pub(crate) fn shapes(ranks: u32, dimensions: usize) -> Vec<[u32; AXES]> {
        let divisors = |whole: u32| (1..=whole).filter(move |&part| whole.is_multiple_of(part));
        match dimensions {
            1 => vec![[ranks, 1, 1]],
            2 => divisors(ranks).map(|first| [first, ranks / first, 1]).collect(),
            _ => {
                let with_first = |first| {
                    divisors(ranks / first)
                        .map(move |second| [first, second, ranks / first / second])
                };
                divisors(ranks).flat_map(with_first).collect()
            }
        }
    }

    pub(crate) fn ranks(&self) -> u32 {
        self.extents.iter().product()
    }

    /// The number of axes that are more than 1 long.
    pub(crate) fn dimensions(&self) -> usize {
        self.extents.iter().filter(|&&extent| extent > 1).count()
    }

    pub(crate) fn coordinates(&self, rank: u32) -> Coordinates {
        let [_, middle, last] = self.extents;
        [rank / last / middle, rank / last % middle, rank % last]
    }

    pub(crate) fn rank(&self, at: Coordinates) -> u32 {
        (at[0] * self.extents[1] + at[1]) * self.extents[2] + at[2]
    }

    /// The way from one rank to another, if they are neighbours. Along an axis of two ranks it is
    /// the way that does not wrap round.
    pub(crate) fn offset(&self, from: u32, to: u32) -> Option<Offset> {
        let [from, to] = [from, to].map(|rank| self.coordinates(rank));
        let mut offset = [0; AXES];
        for axis in 0..AXES {
            let difference = i64::from(to[axis]) - i64::from(from[axis]);
            let wraps =
                self.periodic[axis] && difference.abs() == i64::from(self.extents[axis]) - 1;
            offset[axis] = match difference {
                -1..=1 => difference as i8,
                _ if wraps => -difference.signum() as i8,
                _ => return None,
            };
        }
        Some(offset)
    }

    /// The rank at `offset` from `rank`, unless that is beyond an edge or is the rank itself.
    pub(crate) fn neighbour(&self, rank: u32, offset: Offset) -> Option<u32> {
        let mut at = self.coordinates(rank);
        for axis in 0..AXES {
            let extent = i64::from(self.extents[axis]);
            let moved = i64::from(at[axis]) + i64::from(offset[axis]);
            if !self.periodic[axis] && !(0..extent).contains(&moved) {
                return None;
            }
            at[axis] = moved.rem_euclid(extent) as u32;
        }
        Some(self.rank(at)).filter(|&neighbour| neighbour != rank)
    }

    /// The axes along which `members` differ, if they are a whole row or plane of the grid.
    pub(crate) fn axes_spanned(&self, members: &[u32]) -> Option<Axes> {
        let first = self.coordinates(*members.first()?);
        let varies =
            |axis: usize| members.iter().any(|&rank| self.coordinates(rank)[axis] != first[axis]);
        let axes = std::array::from_fn(varies);
        (self.count_along(axes) as usize == members.len()).then_some(axes)
    }

    /// How many ranks a row or plane along `axes` has.
    pub(crate) fn count_along(&self, axes: Axes) -> u32 {
        (0..AXES).filter(|&axis| axes[axis]).map(|axis| self.extents[axis]).product()
    }

    /// The ranks of the row or plane along `axes` that holds `rank`, in order.
    pub(crate) fn slice(&self, rank: u32, axes: Axes) -> impl Iterator<Item = u32> {
        let own = self.coordinates(rank);
        let extents = std::array::from_fn(|axis| if axes[axis] { self.extents[axis] } else { 1 });
        let slice = Self { extents, ..*self };
        (0..slice.ranks()).map(move |member| {
            let within = slice.coordinates(member);
            self.rank(std::array::from_fn(|axis| if axes[axis] { within[axis] } else { own[axis] }))
        })
    }

    /// Whether the two neighbours along `axis` are one and the same rank.
    pub(crate) fn wraps_onto_neighbour(&self, axis: usize) -> bool {
        self.periodic[axis] && self.extents[axis] == 2
    }
}

/// The axes along which an offset moves.
pub(crate) fn axes_of(offset: Offset) -> Axes {
    offset.map(|step| step != 0)
}

impl fmt::Display for Grid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let extents: Vec<_> = self.extents.iter().filter(|&&n| n > 1).map(u32::to_string).collect();
        f.write_str(&extents.join(" x "))
    }
}
