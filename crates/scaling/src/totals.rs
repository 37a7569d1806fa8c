//! Writes a larger job that has only the right totals, for a pattern that is not understood.
//!
//! Every rank takes the same steps. In each it computes, and exchanges messages of one size with as
//! many peers as the recordings suggest: half of them near it, and half spread over the job.

use regatta_trace::{ANY, Collective, Event, Op};

use crate::extension::{Extension, empty_like};
use crate::laws::{Laws, Sample, scaled};
use crate::recording::DENSE;

/// The most steps with messages that are written.
const MOST_STEPS: f64 = 1000.0;
/// The most peers that a rank is given, unless it talks to all the others.
const MOST_PEERS: f64 = 64.0;

/// Writes the job on `ranks` ranks, with about `budget` messages at most.
pub(crate) fn extend(laws: &Laws<'_>, ranks: u32, budget: f64) -> Extension {
    let recording = &laws.template.recording;
    let per_rank = |total: fn(&Sample) -> f64, usual_exponent: f64| {
        let mean = |sample: &Sample| total(sample) / f64::from(sample.recording.ranks());
        mean(laws.template)
            * laws.growth_to(ranks).powf(laws.exponent_of(mean).unwrap_or(usual_exponent))
    };
    let others = f64::from(ranks - 1);
    let recorded_pairs = f64::from(recording.ranks()) * f64::from(recording.ranks() - 1);
    let dense = recording.traffic.len() as f64 >= DENSE * recorded_pairs;
    let with_peers = if dense { 1.0 } else { 0.0 };
    let peers = per_rank(|sample| sample.recording.traffic.len() as f64, 0.0)
        .round()
        .clamp(1.0, MOST_PEERS);
    let peers = if dense { others } else { peers.min(others) };
    let messages = per_rank(|sample| sample.recording.messages() as f64, with_peers);
    // A subdomain's surface shrinks more slowly than its volume.
    let bytes_exponent = laws.problem.share_exponent() * if dense { 1.0 } else { 2.0 / 3.0 };
    let bytes = per_rank(
        |sample| sample.recording.traffic.values().map(|sent| sent.data_bytes).sum(),
        bytes_exponent,
    );

    let exchanges = if messages > 0.0 && ranks > 1 { (messages / peers).max(1.0) } else { 0.0 };
    let collectives = recording.collectives.len() as f64 * laws.collective_steps(ranks);
    let depth = f64::from(ranks).log2();
    let cost =
        f64::from(ranks) * (exchanges * if dense { depth } else { peers } + collectives * depth);
    let share = (budget / cost).min(MOST_STEPS / exchanges).min(1.0);
    let steps = (exchanges.max(collectives) * share).ceil().max(1.0);
    let share = (steps / exchanges.max(collectives)).min(1.0);

    let compute = recording.mean_of_others(|totals| totals.compute) * laws.compute(ranks).likely;
    let size = scaled(1, bytes / (exchanges * peers).max(1.0));
    let blocks = laws.blocks(ranks);
    let mut trace = empty_like(&recording.trace, ranks);
    let exchange_call = trace.call("messages");
    // How many of `count` things fall in the steps before `step`.
    let done_by =
        |step: u32, count: f64| (f64::from(step) * count * share / steps).round() as usize;
    for (rank, program) in (0..).zip(&mut trace.programs) {
        for step in 0..steps as u32 {
            program.push(&Event {
                compute: scaled(1, compute * share / steps),
                ..Op::Idle { calls: 1 }.into()
            });
            for _ in done_by(step, exchanges)..done_by(step + 1, exchanges) {
                let op = if dense {
                    whole_job(Collective::Alltoall, size)
                } else {
                    exchange(rank, ranks, peers as u32, size)
                };
                program.push(&Event { call: exchange_call, ..op.into() });
            }
            for index in done_by(step, collectives)..done_by(step + 1, collectives) {
                let position = (index as f64 + 0.5) / (collectives * share)
                    * recording.collectives.len() as f64;
                let recorded =
                    recording.collectives[(position as usize).min(recording.collectives.len() - 1)];
                let op = whole_job(recorded.kind, blocks.bytes(recorded, ranks));
                program.push(&Event { call: recorded.call, ..op.into() });
            }
        }
        program.push(&Op::End.into());
    }
    Extension {
        trace,
        stretch: 1.0 / share,
        compute_left_out: compute * (1.0 - share),
        by_totals: true,
    }
}

fn whole_job(kind: Collective, bytes: u64) -> Op {
    let rooted = matches!(
        kind,
        Collective::Bcast | Collective::Reduce | Collective::Gather | Collective::Scatter
    );
    Op::Collective {
        kind,
        comm: 0,
        root: if rooted { 0 } else { ANY },
        bytes,
        sizes: Vec::new(),
        request: 0,
    }
}

/// One rank's exchange of `bytes` with each of `peers` peers.
fn exchange(rank: u32, ranks: u32, peers: u32, bytes: u64) -> Op {
    let near = peers / 2;
    let spread =
        (1..=peers - near).map(|index| near + index * (ranks - 1 - near) / (peers - near + 1) + 1);
    let distances: Vec<_> = (1..=near).chain(spread).collect();
    Op::Exchange {
        comm: 0,
        sends: distances.iter().map(|distance| ((rank + distance) % ranks, bytes)).collect(),
        sources: distances.iter().map(|distance| (rank + ranks - distance) % ranks).collect(),
        request: 0,
    }
}
