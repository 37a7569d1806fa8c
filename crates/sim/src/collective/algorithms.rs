//! The algorithms, each from one member's point of view. Members are counted from the root.

use regatta_trace::Collective;

use super::Move;
use super::rules::{Algorithm, choose};
use crate::machine::Library;

/// One member's share of one collective.
pub(super) struct Plan<'a> {
    pub(super) members: &'a [u32],
    /// The root's position in `members`.
    pub(super) root: u32,
    pub(super) me: u32,
    pub(super) size: u32,
    pub(super) bytes: u64,
    pub(super) sizes: &'a [u64],
    pub(super) moves: Vec<Move>,
}

/// The powers of two below `limit`.
fn powers(limit: u32) -> impl DoubleEndedIterator<Item = u32> {
    (0..limit.next_power_of_two().ilog2()).map(|bit| 1 << bit)
}

impl Plan<'_> {
    pub(super) fn collective(&mut self, kind: Collective, library: Library) {
        let (n, size) = (self.bytes, u64::from(self.size));
        let total = match self.sizes {
            [] => n.saturating_mul(size),
            sizes => sizes.iter().fold(0, |sum: u64, &block| sum.saturating_add(block)),
        };
        // Every member must come to the same choice, so it cannot rest on a member's own block.
        let basis = match kind {
            Collective::ReduceScatter => total,
            _ => total / size,
        };
        if size == 1 || (basis == 0 && total == 0 && kind != Collective::Barrier) {
            return;
        }
        let pick = |kind, bytes| choose(library, kind, size as u32, bytes);
        match (kind, pick(kind, basis)) {
            (Collective::Barrier, Algorithm::Doubling) => self.doubling(0),
            (Collective::Barrier, Algorithm::Bruck) => self.bruck(|_, _| 0),
            (Collective::Barrier, tree) => {
                self.up(tree, |_| 0, false);
                self.down(tree, |_| 0);
            }
            (Collective::Bcast, algorithm) => self.bcast(algorithm, n),
            (Collective::Reduce, algorithm) => self.reduce(algorithm, n),
            (Collective::Allreduce, Algorithm::TwoStage) => {
                self.reduce(pick(Collective::Reduce, n), n);
                self.bcast(pick(Collective::Bcast, n), n);
            }
            (Collective::Allreduce, algorithm) => self.allreduce(algorithm, n),
            (Collective::Gather, tree) => self.up(tree, |members| n.saturating_mul(members), false),
            (Collective::Scatter, tree) => self.down(tree, |members| n.saturating_mul(members)),
            (Collective::Allgather, algorithm) => self.allgather(algorithm),
            (Collective::Alltoall, algorithm) => self.alltoall(algorithm, n),
            (Collective::ReduceScatter, Algorithm::TwoStage) => {
                self.reduce(pick(Collective::Reduce, total), total);
                self.down(Algorithm::Linear, |_| total / size);
            }
            (Collective::ReduceScatter, algorithm) => self.reduce_scatter(algorithm, total),
            (Collective::Scan, algorithm) => self.scan(algorithm, n),
        }
    }

    fn rank(&self, member: u32) -> u32 {
        self.members[((member + self.root) % self.size) as usize]
    }

    fn ahead(&self, distance: u32) -> u32 {
        (self.me + distance) % self.size
    }

    fn behind(&self, distance: u32) -> u32 {
        (self.me + self.size - distance) % self.size
    }

    /// The bytes in the blocks of `count` members from `first` on.
    fn blocks(&self, first: u32, count: u32) -> u64 {
        if self.sizes.is_empty() {
            return self.bytes.saturating_mul(count.into());
        }
        let each = (first..first + count).map(|member| self.sizes[(member % self.size) as usize]);
        each.fold(0, u64::saturating_add)
    }

    /// Starts the receives, then the sends, and waits for them all.
    fn round(
        &mut self,
        from: impl IntoIterator<Item = u32>,
        to: impl IntoIterator<Item = (u32, u64)>,
    ) {
        for member in from {
            self.moves.push(Move::Recv { peer: self.rank(member) });
        }
        for (member, bytes) in to {
            self.moves.push(Move::Send { peer: self.rank(member), bytes });
        }
        self.moves.push(Move::Wait);
    }

    fn swap(&mut self, partner: u32, bytes: u64) {
        self.round([partner], [(partner, bytes)]);
    }

    fn shift(&mut self, distance: u32, bytes: u64) {
        self.round([self.behind(distance)], [(self.ahead(distance), bytes)]);
    }

    fn combine(&mut self, bytes: u64) {
        self.moves.push(Move::Combine { bytes });
    }

    /// This member's parent in a tree, and its children, each with the size of its subtree.
    /// Only linear and binomial trees, which gathers and scatters use, get that size right.
    fn tree(&self, shape: Algorithm) -> (Option<u32>, Vec<(u32, u64)>) {
        let (me, size) = (self.me, self.size);
        let single =
            |members: std::ops::Range<u32>| members.filter(|&m| m < size).map(|m| (m, 1)).collect();
        let radix = match shape {
            Algorithm::Linear if me == 0 => return (None, single(1..size)),
            Algorithm::Linear => return (Some(0), Vec::new()),
            Algorithm::Chain => return (me.checked_sub(1), single(me + 1..me + 2)),
            Algorithm::Binary => {
                return (me.checked_sub(1).map(|m| m / 2), single(2 * me + 1..2 * me + 3));
            }
            Algorithm::Quaternary => 4,
            _ => 2,
        };
        let (mut children, mut stride) = (Vec::new(), 1);
        while stride < size && me % (stride * radix) == 0 {
            let level = (1..radix).map(|step| me + step * stride).filter(|&child| child < size);
            children.extend(level.map(|child| (child, stride.min(size - child).into())));
            stride *= radix;
        }
        children.reverse();
        ((me > 0).then(|| me - me % (stride * radix)), children)
    }

    /// Passes data from the root to the leaves. `bytes` is what goes to a subtree of a given size.
    fn down(&mut self, shape: Algorithm, bytes: impl Fn(u64) -> u64) {
        let (parent, children) = self.tree(shape);
        self.round(parent, []);
        let sends = children.into_iter().map(|(child, members)| (child, bytes(members)));
        if shape == Algorithm::Binomial {
            // The largest subtree goes first, and does not share the link with the others.
            sends.for_each(|send| self.round([], [send]));
        } else {
            self.round([], sends);
        }
    }

    /// Passes data from the leaves to the root.
    fn up(&mut self, shape: Algorithm, bytes: impl Fn(u64) -> u64, combines: bool) {
        let (parent, children) = self.tree(shape);
        self.round(children.iter().rev().map(|child| child.0), []);
        if combines {
            self.combine(bytes(1).saturating_mul(children.len() as u64));
        }
        let members = 1 + children.iter().map(|child| child.1).sum::<u64>();
        self.round([], parent.map(|parent| (parent, bytes(members))));
    }

    /// Runs `body` among a power of two of the members, given a way to name each partner by the bit
    /// that differs. The others hand `bytes` to a neighbour before, and get `result` back after.
    fn folded(&mut self, bytes: u64, result: Option<u64>, body: impl FnOnce(&mut Self, &[u32])) {
        let (me, power) = (self.me, 1 << self.size.ilog2());
        let extra = self.size - power;
        let paired = me < 2 * extra;
        if paired && me % 2 == 1 {
            self.round([], [(me - 1, bytes)]);
            return self.round(result.map(|_| me - 1), []);
        } else if paired {
            self.round([me + 1], []);
            self.combine(bytes);
        }
        let position = if paired { me / 2 } else { me - extra };
        let member = |position: u32| position + position.min(extra);
        body(self, &powers(power).map(|bit| member(position ^ bit)).collect::<Vec<_>>());
        self.round([], result.filter(|_| paired).map(|bytes| (me + 1, bytes)));
    }

    fn doubling(&mut self, bytes: u64) {
        self.folded(bytes, Some(bytes), |plan, partners| {
            for &partner in partners {
                plan.swap(partner, bytes);
                plan.combine(bytes);
            }
        });
    }

    /// Leaves each member with its share of the reduced vector.
    fn halve(&mut self, partners: &[u32], bytes: u64) {
        for (round, &partner) in (1..).zip(partners) {
            self.swap(partner, bytes >> round);
            self.combine(bytes >> round);
        }
    }

    fn bruck(&mut self, bytes: impl Fn(&Self, u32) -> u64) {
        for distance in powers(self.size) {
            self.round([self.ahead(distance)], [(self.behind(distance), bytes(self, distance))]);
        }
    }

    fn bcast(&mut self, algorithm: Algorithm, bytes: u64) {
        let gather = match algorithm {
            Algorithm::ScatterDoubling => Algorithm::Doubling,
            Algorithm::ScatterRing => Algorithm::Ring,
            tree => return self.down(tree, |_| bytes),
        };
        let piece = bytes.div_ceil(self.size.into());
        self.down(Algorithm::Binomial, |members| piece * members);
        self.bytes = piece;
        self.allgather(gather);
    }

    fn reduce(&mut self, algorithm: Algorithm, bytes: u64) {
        if algorithm != Algorithm::Halving {
            return self.up(algorithm, |_| bytes, true);
        }
        self.folded(bytes, None, |plan, partners| {
            plan.halve(partners, bytes);
            for (round, &partner) in partners.iter().enumerate().rev() {
                if partner < plan.me {
                    return plan.round([], [(partner, bytes >> (round + 1))]);
                }
                plan.round([partner], []);
            }
        });
    }

    fn allreduce(&mut self, algorithm: Algorithm, bytes: u64) {
        match algorithm {
            Algorithm::Ring => {
                self.reduce_scatter(Algorithm::Ring, bytes);
                self.bytes = bytes.div_ceil(self.size.into());
                self.allgather(Algorithm::Ring);
            }
            Algorithm::Halving => self.folded(bytes, Some(bytes), |plan, partners| {
                plan.halve(partners, bytes);
                for (round, &partner) in partners.iter().enumerate().rev() {
                    plan.swap(partner, bytes >> (round + 1));
                }
            }),
            _ => self.doubling(bytes),
        }
    }

    fn reduce_scatter(&mut self, algorithm: Algorithm, total: u64) {
        let piece = total.div_ceil(self.size.into());
        if algorithm == Algorithm::Halving {
            return self.folded(total, Some(piece), |plan, partners| plan.halve(partners, total));
        }
        for step in 1..self.size {
            self.shift(if algorithm == Algorithm::Ring { 1 } else { step }, piece);
            self.combine(piece);
        }
    }

    fn allgather(&mut self, algorithm: Algorithm) {
        match algorithm {
            Algorithm::Linear => self.alltoall(algorithm, self.blocks(self.me, 1)),
            Algorithm::Ring => {
                (0..self.size - 1).for_each(|step| self.shift(1, self.blocks(self.behind(step), 1)))
            }
            _ if self.size.is_power_of_two() => powers(self.size)
                .for_each(|bit| self.swap(self.me ^ bit, self.blocks(self.me & !(bit - 1), bit))),
            _ => self
                .bruck(|plan, distance| plan.blocks(plan.me, distance.min(plan.size - distance))),
        }
    }

    fn alltoall(&mut self, algorithm: Algorithm, bytes: u64) {
        let (me, size) = (self.me, self.size);
        let batch = match algorithm {
            Algorithm::Bruck => {
                // A round carries the blocks whose distance has the round's bit set.
                let with_bit =
                    |bit: u32| size / (2 * bit) * bit + (size % (2 * bit)).saturating_sub(bit);
                return self.bruck(|_, bit| bytes.saturating_mul(with_bit(bit).into()));
            }
            Algorithm::Pairwise => 1,
            Algorithm::Batches => 32,
            _ => size,
        };
        for first in (1..size).step_by(batch as usize) {
            let distances = first..size.min(first + batch);
            let from = distances.clone().map(|distance| (me + size - distance) % size);
            self.round(from, distances.map(|distance| ((me + distance) % size, bytes)));
        }
    }

    fn scan(&mut self, algorithm: Algorithm, bytes: u64) {
        let (me, size) = (self.me, self.size);
        match algorithm {
            Algorithm::Linear => self.round(0..me, (me + 1..size).map(|later| (later, bytes))),
            Algorithm::Chain => self.down(algorithm, |_| bytes),
            _ => powers(size)
                .filter(|bit| me ^ bit < size)
                .for_each(|bit| self.swap(me ^ bit, bytes)),
        }
        self.combine(bytes);
    }
}
