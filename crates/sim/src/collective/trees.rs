//! Algorithms that pass data between a root and the other members, through a tree.

use std::ops::Range;

use super::step_writer::StepWriter;
use crate::cost::Crowding;
use crate::machine::Algorithm;

/// The most segments that data is cut into. Larger data gets larger segments, since cutting it
/// finer would hardly change the time.
const MAX_SEGMENTS: u64 = 32;

/// One member's parent and children in a tree.
struct TreePlace {
    parent: Option<u32>,
    children: Vec<Child>,
}

/// A member directly below another in a tree.
struct Child {
    member: u32,
    /// How many members lie in its subtree, itself included. In a chain or a binary tree this is
    /// left at 1: only gathers and scatters need the count, and they use neither.
    subtree: u64,
}

/// What a member does with its children's data on the way to the root.
#[derive(PartialEq)]
enum OnArrival {
    /// Passes it on with its own, as in a gather.
    Keep,
    /// Merges it into its own, as in a reduction.
    Combine,
}

impl StepWriter<'_> {
    fn tree_place(&self, shape: Algorithm) -> TreePlace {
        let me = self.me;
        let with = |parent, children: Range<u32>| {
            let present = children.filter(|&member| member < self.size);
            TreePlace {
                parent,
                children: present.map(|member| Child { member, subtree: 1 }).collect(),
            }
        };
        match shape {
            Algorithm::Linear if me == 0 => with(None, 1..self.size),
            Algorithm::Linear => with(Some(0), 0..0),
            Algorithm::Chain => with(me.checked_sub(1), me + 1..me + 2),
            Algorithm::Binary => with(me.checked_sub(1).map(|m| m / 2), 2 * me + 1..2 * me + 3),
            Algorithm::Quaternary => self.tree_place_by_digits(4),
            // `Algorithm::Binomial`, the only other shape of tree.
            _ => self.tree_place_by_digits(2),
        }
    }

    /// This member's place in a binomial tree (radix 2) or a quaternary one (radix 4). A member's
    /// parent has the same number in base `radix`, with the lowest nonzero digit cleared.
    fn tree_place_by_digits(&self, radix: u32) -> TreePlace {
        let mut children = Vec::new();
        let mut stride = 1;
        while stride < self.size && self.me.is_multiple_of(stride * radix) {
            for digit in 1..radix {
                let member = self.me + digit * stride;
                if member < self.size {
                    children.push(Child { member, subtree: stride.min(self.size - member).into() });
                }
            }
            stride *= radix;
        }
        children.reverse();
        let parent = (self.me > 0).then(|| self.me - self.me % (stride * radix));
        TreePlace { parent, children }
    }

    /// Passes data from the root to the leaves. `bytes` is what goes to a subtree of a given size.
    pub(super) fn down(&mut self, shape: Algorithm, bytes: impl Fn(u64) -> u64) {
        let TreePlace { parent, children } = self.tree_place(shape);
        self.set_crowding(Crowding::tree(bytes(1)));
        self.round(parent, []);
        let sends = children.into_iter().map(|child| (child.member, bytes(child.subtree)));
        if shape != Algorithm::Binomial {
            return self.round([], sends);
        }
        // The largest subtree goes first, and does not share the link with the others.
        for send in sends {
            self.round([], [send]);
        }
    }

    /// Gathers data from the leaves to the root. `bytes` is what a subtree of a given size sends.
    pub(super) fn up(&mut self, shape: Algorithm, bytes: impl Fn(u64) -> u64) {
        self.pass_up(shape, bytes, OnArrival::Keep);
    }

    fn pass_up(&mut self, shape: Algorithm, bytes: impl Fn(u64) -> u64, on_arrival: OnArrival) {
        let TreePlace { parent, children } = self.tree_place(shape);
        self.set_crowding(Crowding::tree(bytes(1)));
        self.round(children.iter().rev().map(|child| child.member), []);
        if on_arrival == OnArrival::Combine {
            self.combine(bytes(1).saturating_mul(children.len() as u64));
        }
        let subtree = 1 + children.iter().map(|child| child.subtree).sum::<u64>();
        self.round([], parent.map(|parent| (parent, bytes(subtree))));
    }

    /// Broadcasts `bytes` through a tree, passing each segment on while the next comes in.
    pub(super) fn pipeline_down(&mut self, shape: Algorithm, bytes: u64) {
        for segment in self.segments(bytes) {
            self.down(shape, |_| segment);
        }
    }

    /// Reduces `bytes` through a tree, passing each segment on while the next comes in.
    pub(super) fn pipeline_up(&mut self, shape: Algorithm, bytes: u64) {
        for segment in self.segments(bytes) {
            self.pass_up(shape, |_| segment, OnArrival::Combine);
        }
    }

    /// The sizes of the segments that `bytes` are cut into.
    fn segments(&self, bytes: u64) -> impl Iterator<Item = u64> + use<> {
        let count =
            self.segment.map_or(1, |segment| bytes.div_ceil(segment).clamp(1, MAX_SEGMENTS));
        (0..count).map(move |index| bytes / count + u64::from(index < bytes % count))
    }
}
