//! Finds the grid that a recording's messages follow, and the grid of a larger job.

use std::collections::{BTreeMap, BTreeSet};

use regatta_trace::Op;

use crate::grid::{AXES, Grid, Offset, axes_of};
use crate::recording::Recording;

/// An offset belongs to a grid if this share of the ranks that have such a neighbour send to it.
const COVERAGE: f64 = 0.9;
/// The share of the messages that may go neither to a neighbour nor to or from rank 0.
const MOST_STRAY: f64 = 0.1;
/// No grid fits a size if one of its axes would be this many times longer than it should, compared
/// with another.
const MOST_DISTORTION: f64 = 8.0;

/// A grid that explains a recording.
#[derive(Clone, Debug)]
pub(crate) struct GridFit {
    pub(crate) grid: Grid,
    /// The neighbours that ranks send to.
    pub(crate) offsets: Vec<Offset>,
    /// How many messages go to other ranks than those.
    others: u64,
    /// The tags that only messages to or from rank 0 have, of which some go to no neighbour.
    pub(crate) root_tags: BTreeSet<u32>,
}

impl GridFit {
    /// The simplest grid that explains `recording`, if any does.
    pub(crate) fn find(recording: &Recording) -> Option<Self> {
        let shapes = (1..=AXES).flat_map(|dimensions| {
            let shapes = Grid::shapes(recording.ranks(), dimensions).into_iter();
            shapes.filter(move |extents| extents[..dimensions].iter().all(|&extent| extent > 1))
        });
        let fits = shapes.filter_map(|extents| Self::with_extents(recording, extents));
        let mut fit = fits.min_by_key(|fit| {
            let steps = fit.offsets.iter().flatten().filter(|&&step| step != 0).count();
            (fit.others, steps, fit.grid.dimensions())
        })?;
        if fit.has_other_messages() {
            fit.root_tags = fit.tags_of_root(recording);
        }
        Some(fit)
    }

    fn tags_of_root(&self, recording: &Recording) -> BTreeSet<u32> {
        let mut beyond_neighbours = BTreeSet::new();
        let mut of_others = BTreeSet::new();
        for (rank, program) in (0..).zip(&recording.trace.programs) {
            for event in program.events() {
                let Op::Send { peer, tag, .. } = event.op else { continue };
                if rank != 0 && peer != 0 {
                    of_others.insert(tag);
                } else if self.offset(rank, peer).is_none() {
                    beyond_neighbours.insert(tag);
                }
            }
        }
        &beyond_neighbours - &of_others
    }

    fn with_extents(recording: &Recording, extents: [u32; AXES]) -> Option<Self> {
        let mut grid = Grid { extents, periodic: [false; AXES] };
        grid.periodic = std::array::from_fn(|axis| wraps_round(recording, &grid, axis));
        let mut senders: BTreeMap<Offset, u32> = BTreeMap::new();
        for offset in recording.traffic.keys().filter_map(|&(from, to)| grid.offset(from, to)) {
            *senders.entry(offset).or_default() += 1;
        }
        let could_send = |offset| {
            (0..grid.ranks()).filter(|&rank| grid.neighbour(rank, offset).is_some()).count()
        };
        senders
            .retain(|&offset, &mut count| f64::from(count) >= COVERAGE * could_send(offset) as f64);
        let offsets: Vec<_> = senders.into_keys().collect();

        let mut spans: Vec<_> = offsets.iter().map(|&offset| axes_of(offset)).collect();
        for &comm in &recording.partial_comms {
            spans.push(grid.axes_spanned(&recording.trace.comms[comm as usize])?);
        }
        let is_used = |axis: usize| extents[axis] == 1 || spans.iter().any(|axes| axes[axis]);
        // Rows alone show a grid of two dimensions, though nothing goes along its columns.
        let unused = (0..AXES).filter(|&axis| !is_used(axis)).count();
        let most_unused = if recording.partial_comms.is_empty() { 0 } else { 1 };
        if unused > most_unused {
            return None;
        }
        let mut others = 0;
        let mut stray = 0;
        for (&(from, to), traffic) in &recording.traffic {
            if !grid.offset(from, to).is_some_and(|offset| offsets.contains(&offset)) {
                others += traffic.messages;
                stray += if from == 0 || to == 0 { 0 } else { traffic.messages };
            }
        }
        if stray as f64 > MOST_STRAY * recording.messages() as f64 {
            return None;
        }
        settle_short_axes(recording, &mut grid);
        Some(Self { grid, offsets, others, root_tags: BTreeSet::new() })
    }

    /// The way from one rank to another, if they are neighbours that talk.
    pub(crate) fn offset(&self, from: u32, to: u32) -> Option<Offset> {
        let known = |offset: &Offset| {
            self.offsets.contains(offset) || self.offsets.contains(&offset.map(|step| -step))
        };
        self.grid.offset(from, to).filter(known)
    }

    /// Whether some messages go to other ranks than neighbours.
    pub(crate) fn has_other_messages(&self) -> bool {
        self.others > 0
    }
}

/// Whether most rows along `axis` have messages between their two ends.
fn wraps_round(recording: &Recording, grid: &Grid, axis: usize) -> bool {
    let extent = grid.extents[axis];
    let ends_talk = |&first: &u32| {
        let mut at = grid.coordinates(first);
        at[axis] = extent - 1;
        let last = grid.rank(at);
        recording.traffic.contains_key(&(first, last))
            || recording.traffic.contains_key(&(last, first))
    };
    let firsts = (0..grid.ranks()).filter(|&rank| grid.coordinates(rank)[axis] == 0);
    extent > 2
        && firsts.filter(ends_talk).count() as f64 >= COVERAGE * f64::from(grid.ranks() / extent)
}

/// Decides whether the axes of two ranks are periodic, which their peers cannot show. They are like
/// the longer axes. If there are none, they are periodic if rank 0 sends to each peer twice running.
fn settle_short_axes(recording: &Recording, grid: &mut Grid) {
    let mut periodic = grid.periodic.contains(&true);
    if grid.extents.iter().all(|&extent| extent <= 2) {
        let peer = |op| if let Op::Send { peer, .. } = op { Some(peer) } else { None };
        let peers: Vec<_> =
            recording.trace.programs[0].events().filter_map(|event| peer(event.op)).collect();
        let runs = || peers.chunk_by(|a, b| a == b);
        periodic = grid.dimensions() > 1
            && 2 * runs().filter(|run| run.len() % 2 == 0).count() > runs().count();
    }
    for axis in (0..AXES).filter(|&axis| grid.extents[axis] == 2) {
        grid.periodic[axis] = periodic;
    }
}

/// How a program chooses its grid for any number of ranks.
#[derive(Clone, Debug)]
pub(crate) struct GridRule {
    /// The largest recording's grid.
    template: Grid,
    /// For a program that does not keep its grid as square as can be, the power of the ranks by
    /// which each extent grows.
    growth: Option<[f64; AXES]>,
    /// Whether the longer axes come last. `MPI_Dims_create` puts them first.
    longest_last: bool,
}

impl GridRule {
    /// The rule that gives `template`, and the `smaller` recordings' grids.
    pub(crate) fn new(template: Grid, smaller: &[Grid]) -> Self {
        let used = |grid: &Grid| grid.extents[..grid.dimensions()].to_vec();
        let mut all = [&template].into_iter().chain(smaller.iter().rev());
        let uneven = all.find(|grid| used(grid).iter().min() != used(grid).iter().max());
        let longest_last = uneven.is_some_and(|grid| used(grid).is_sorted());
        let mut rule = Self { template, growth: None, longest_last };
        let sorted = |mut extents: [u32; AXES]| {
            extents.sort_unstable();
            extents
        };
        if sorted(rule.best_shape(template.ranks()).0) != sorted(template.extents) {
            let evenly = [1.0 / template.dimensions() as f64; AXES];
            rule.growth = Some(smaller.last().map_or(evenly, |&previous| {
                let before = rule.aligned(previous).extents;
                let in_all = (f64::from(template.ranks()) / f64::from(previous.ranks())).ln();
                std::array::from_fn(|axis| {
                    (f64::from(template.extents[axis]) / f64::from(before[axis])).ln() / in_all
                })
            }));
        }
        rule
    }

    /// A smaller recording's grid, with its axes where the template has them.
    pub(crate) fn aligned(&self, mut grid: Grid) -> Grid {
        if self.longest_last {
            let missing = self.template.dimensions().saturating_sub(grid.dimensions());
            grid.extents.rotate_right(missing);
            grid.periodic.rotate_right(missing);
        }
        grid
    }

    /// The extents that come nearest to the rule's, and by what factor they are distorted.
    fn best_shape(&self, ranks: u32) -> ([u32; AXES], f64) {
        let dimensions = self.template.dimensions();
        let times_larger = f64::from(ranks) / f64::from(self.template.ranks());
        let ideal = |axis: usize| match self.growth {
            Some(growth) => {
                f64::from(self.template.extents[axis]) * times_larger.powf(growth[axis])
            }
            None => 1.0,
        };
        let mut best = ([ranks, 1, 1], f64::INFINITY);
        for extents in Grid::shapes(ranks, dimensions) {
            let used = &extents[..dimensions];
            let in_order =
                used.is_sorted_by(|a, b| if self.longest_last { a <= b } else { a >= b });
            let stretches = || (0..dimensions).map(|axis| f64::from(extents[axis]) / ideal(axis));
            let distortion =
                stretches().fold(0.0, f64::max) / stretches().fold(f64::INFINITY, f64::min);
            if (in_order || self.growth.is_some()) && distortion < best.1 {
                best = (extents, distortion);
            }
        }
        best
    }

    /// The grid for `ranks` ranks, unless they factor so badly that it would be a different pattern.
    pub(crate) fn grid(&self, ranks: u32) -> Option<Grid> {
        let (extents, distortion) = self.best_shape(ranks);
        let grid = Grid { extents, ..self.template };
        let flattened =
            ranks > self.template.ranks() && grid.dimensions() < self.template.dimensions();
        (distortion <= MOST_DISTORTION && !flattened).then_some(grid)
    }
}
