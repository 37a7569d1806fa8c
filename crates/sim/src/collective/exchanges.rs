//! The algorithms that take no notice of nodes, each from one member's point of view.

use super::step_writer::{ExchangeRounds, Partners, Step, StepWriter, powers};
use crate::cost::Crowding;
use crate::machine::Algorithm;

/// The most peers that a member has messages open with in a linear all-to-all. Adapters queue the
/// rest, so holding them back changes the time little and bounds a replay's memory.
const MAX_BATCH: u32 = 256;

/// The sizes of the members' blocks, in bytes.
#[derive(Clone, Copy)]
pub(super) enum Blocks<'a> {
    /// Every block has this size.
    Equal(u64),
    /// One size for each member.
    Each(&'a [u64]),
}

impl Blocks<'_> {
    /// The bytes in the blocks of `count` members from `first` on.
    pub(super) fn sum(self, first: u32, count: u32) -> u64 {
        match self {
            Self::Equal(bytes) => bytes.saturating_mul(count.into()),
            Self::Each(sizes) => {
                let each =
                    (first..first + count).map(|member| sizes[member as usize % sizes.len()]);
                each.fold(0, u64::saturating_add)
            }
        }
    }
}

impl StepWriter<'_> {
    pub(super) fn barrier(&mut self, algorithm: Algorithm) {
        match algorithm {
            Algorithm::Doubling => self.allreduce(algorithm, 0),
            Algorithm::Bruck => {
                for distance in powers(self.size) {
                    self.round([self.ahead(distance)], [(self.behind(distance), 0)]);
                }
            }
            tree => {
                self.up(tree, |_| 0);
                self.down(tree, |_| 0);
            }
        }
    }

    pub(super) fn bcast(&mut self, algorithm: Algorithm, bytes: u64) {
        let gather = match algorithm {
            Algorithm::ScatterDoubling => Algorithm::Doubling,
            Algorithm::ScatterRing => Algorithm::Ring,
            tree => return self.pipeline_down(tree, bytes),
        };
        let piece = bytes.div_ceil(self.size.into());
        self.down(Algorithm::Binomial, |members| piece * members);
        self.allgather(gather, Blocks::Equal(piece));
    }

    pub(super) fn reduce(&mut self, algorithm: Algorithm, bytes: u64) {
        if algorithm != Algorithm::Halving {
            return self.pipeline_up(algorithm, bytes);
        }
        self.among_power_of_two(bytes, None, |writer, partners| {
            writer.halve(partners, bytes);
            for (round, &partner) in partners.iter().enumerate().rev() {
                if partner < writer.me {
                    return writer.round([], [(partner, bytes >> (round + 1))]);
                }
                writer.round([partner], []);
            }
        });
    }

    pub(super) fn allreduce(&mut self, algorithm: Algorithm, bytes: u64) {
        match algorithm {
            Algorithm::Ring => {
                self.reduce_scatter(Algorithm::Ring, bytes);
                self.allgather(Algorithm::Ring, Blocks::Equal(bytes.div_ceil(self.size.into())));
            }
            Algorithm::Halving => {
                self.among_power_of_two(bytes, Some(bytes), |writer, partners| {
                    writer.halve(partners, bytes);
                    for (round, &partner) in partners.iter().enumerate().rev() {
                        writer.swap(partner, bytes >> (round + 1));
                    }
                })
            }
            _ => self.among_power_of_two(bytes, Some(bytes), |writer, partners| {
                for &partner in partners {
                    writer.swap(partner, bytes);
                    writer.combine(bytes);
                }
            }),
        }
    }

    pub(super) fn reduce_scatter(&mut self, algorithm: Algorithm, total: u64) {
        let piece = total.div_ceil(self.size.into());
        if algorithm == Algorithm::Halving {
            let halve = |writer: &mut Self, partners: &[u32]| writer.halve(partners, total);
            return self.among_power_of_two(total, Some(piece), halve);
        }
        self.set_crowding(Crowding::exchange(total));
        let partners =
            if algorithm == Algorithm::Ring { Partners::Ring } else { Partners::Batches(1) };
        self.exchange(ExchangeRounds { partners, bytes: piece, combines: true });
    }

    pub(super) fn allgather(&mut self, algorithm: Algorithm, blocks: Blocks<'_>) {
        let total = blocks.sum(0, self.size);
        self.set_crowding(Crowding::all(total));
        match (algorithm, blocks) {
            (Algorithm::Linear, Blocks::Equal(bytes)) => self.exchange(self.all_at_once(bytes)),
            (Algorithm::Linear, _) => {
                self.exchange_as_messages(self.all_at_once(blocks.sum(self.me, 1)));
            }
            (Algorithm::Ring, _) => self.ring(blocks),
            _ if self.size.is_power_of_two() => {
                for bit in powers(self.size) {
                    self.swap(self.me ^ bit, blocks.sum(self.me & !(bit - 1), bit));
                }
            }
            _ => {
                for distance in powers(self.size) {
                    let bytes = blocks.sum(self.me, distance.min(self.size - distance));
                    self.round([self.ahead(distance)], [(self.behind(distance), bytes)]);
                }
                // The blocks came in starting from this member's own, and must be rotated.
                self.copy(total, 0);
            }
        }
    }

    /// Passes every member's block round a ring.
    fn ring(&mut self, blocks: Blocks<'_>) {
        let mean = blocks.sum(0, self.size) / u64::from(self.size);
        let nearly_equal = match blocks {
            Blocks::Equal(_) => true,
            Blocks::Each(sizes) => sizes.iter().all(|&size| size / 2 <= mean),
        };
        if self.uses_round_model && nearly_equal {
            return self.exchange(ExchangeRounds {
                partners: Partners::Ring,
                bytes: mean,
                combines: false,
            });
        }
        for step in 0..self.size - 1 {
            self.round([self.behind(1)], [(self.ahead(1), blocks.sum(self.behind(step), 1))]);
        }
    }

    pub(super) fn alltoall(&mut self, algorithm: Algorithm, bytes: u64) {
        let total = bytes.saturating_mul(self.size.into());
        self.set_crowding(Crowding::exchange(total));
        let batches_of =
            |batch| ExchangeRounds { partners: Partners::Batches(batch), bytes, combines: false };
        match algorithm {
            Algorithm::Bruck => self.bruck_alltoall(bytes, total),
            Algorithm::Pairwise => self.exchange(batches_of(1)),
            Algorithm::Batches => self.exchange(batches_of(32)),
            _ => self.exchange(self.all_at_once(bytes)),
        }
    }

    /// Each round carries the blocks whose distance has the round's bit set, packed together.
    fn bruck_alltoall(&mut self, bytes: u64, total: u64) {
        self.copy(total, 0);
        for bit in powers(self.size) {
            let blocks = self.size / (2 * bit) * bit + (self.size % (2 * bit)).saturating_sub(bit);
            let packed = bytes.saturating_mul(blocks.into());
            self.copy(packed, blocks);
            self.round([self.ahead(bit)], [(self.behind(bit), packed)]);
            self.copy(packed, blocks);
        }
        self.copy(total, 0);
    }

    pub(super) fn scan(&mut self, algorithm: Algorithm, bytes: u64) {
        match algorithm {
            Algorithm::Linear => {
                self.round(0..self.me, (self.me + 1..self.size).map(|later| (later, bytes)));
            }
            Algorithm::Chain => self.down(algorithm, |_| bytes),
            _ => {
                for bit in powers(self.size) {
                    if self.me ^ bit < self.size {
                        self.swap(self.me ^ bit, bytes);
                    }
                }
            }
        }
        self.combine(bytes);
    }

    fn all_at_once(&self, bytes: u64) -> ExchangeRounds {
        ExchangeRounds {
            partners: Partners::Batches(self.size.min(MAX_BATCH) as u16),
            bytes,
            combines: false,
        }
    }

    fn exchange(&mut self, exchange: ExchangeRounds) {
        if self.uses_round_model {
            self.steps.push(Step::Rounds(exchange));
        } else {
            self.exchange_as_messages(exchange);
        }
    }

    fn exchange_as_messages(&mut self, exchange: ExchangeRounds) {
        let ExchangeRounds { partners, bytes, combines } = exchange;
        let Self { me, size, .. } = *self;
        let blocks_per_round = match partners {
            Partners::Ring => 1,
            Partners::Batches(batch) => batch,
        };
        for first in (1..size).step_by(blocks_per_round.into()) {
            let distances = match partners {
                Partners::Ring => 1..2,
                Partners::Batches(batch) => first..size.min(first + u32::from(batch)),
            };
            let from = distances.clone().map(|distance| (me + size - distance) % size);
            self.round(from, distances.map(|distance| ((me + distance) % size, bytes)));
            if combines {
                self.combine(bytes);
            }
        }
    }

    /// Runs `body` among a power of two of the members, given its partner for each bit. The other
    /// members hand `bytes` to a neighbour before, and get `result` back after.
    fn among_power_of_two(
        &mut self,
        bytes: u64,
        result: Option<u64>,
        body: impl FnOnce(&mut Self, &[u32]),
    ) {
        self.set_crowding(Crowding::exchange(bytes));
        let me = self.me;
        let power = 1 << self.size.ilog2();
        let extra = self.size - power;
        let paired = me < 2 * extra;
        if paired && me % 2 == 1 {
            self.round([], [(me - 1, bytes)]);
            return self.round(result.map(|_| me - 1), []);
        }
        if paired {
            self.round([me + 1], []);
            self.combine(bytes);
        }
        let position = if paired { me / 2 } else { me - extra };
        let member_at = |position: u32| position + position.min(extra);
        let partners: Vec<_> = powers(power).map(|bit| member_at(position ^ bit)).collect();
        body(self, &partners);
        let result_for_neighbour = if paired { result } else { None };
        self.round([], result_for_neighbour.map(|bytes| (me + 1, bytes)));
    }

    /// Leaves each member with its share of the reduced vector.
    fn halve(&mut self, partners: &[u32], bytes: u64) {
        for (round, &partner) in (1..).zip(partners) {
            self.swap(partner, bytes >> round);
            self.combine(bytes >> round);
        }
    }
}
