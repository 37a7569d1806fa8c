//! Findings about threads and the processors that they are given.

use std::collections::HashMap;

use regatta_record::NumberSet;
use regatta_record::usage::{Habit, RankUsage};

use crate::finding::{Finding, FindingKind, Fix};
use crate::observed::Observed;
use crate::unit::Unit;

/// Threads must be crowded for this long, and for this share of the time, to matter.
const CROWDED_S: f64 = 0.7;
const CROWDED_SHARE: f64 = 0.4;
/// Cores are idle if at most this share of them is busy, on average, for at least this long.
const BUSY_SHARE: f64 = 0.55;
const IDLE_S: f64 = 1.5;
/// A rank that is busy for less of the time is waiting for something, and more threads would not help.
const COMPUTING_SHARE: f64 = 0.7;
/// Lines of evidence for a finding.
const SHOWN: usize = 3;

fn is_crowded(rank: &RankUsage) -> bool {
    rank.load.crowded_s >= CROWDED_S.max(CROWDED_SHARE * rank.load.sampled_s)
}

pub(super) fn shared_cores(observed: &Observed) -> Option<Finding> {
    let crowded = || observed.usage.ranks.iter().filter(|rank| is_crowded(rank));
    let lost_s = |rank: &RankUsage| rank.load.crowded_s * (1.0 - 1.0 / rank.load.threads_per_cpu);
    let worst = crowded().max_by(|a, b| lost_s(a).total_cmp(&lost_s(b)))?;
    let text = format!(
        "For {}, about {:.0} busy threads took turns on each processor of rank {}.",
        Unit::Seconds.format(worst.load.crowded_s),
        worst.load.threads_per_cpu.max(2.0),
        worst.rank
    );
    let busy = worst.load.busy_threads.round().max(2.0);
    let fitting = (busy / worst.load.threads_per_cpu).round().max(1.0);
    let advice = format!(
        "Give each rank a core for each thread with `--map-by slot:PE={busy}`, or start fewer threads, as with OMP_NUM_THREADS={fitting}."
    );
    let line = |rank: &RankUsage| {
        format!(
            "rank {} on {}: {} threads, on CPUs {}",
            rank.rank, rank.host, rank.threads, rank.cpus
        )
    };
    Some(Finding {
        evidence: crowded().take(SHOWN).map(line).collect(),
        ranks: crowded().map(|rank| rank.rank).collect(),
        at: observed.commonest_site(Habit::NewThread, |_| true),
        saves_s: Some(lost_s(worst)),
        ..Finding::new(FindingKind::SharedCores, text, Fix::Advice(advice))
    })
}

/// How the ranks of one node used the cores that the job holds there.
#[derive(Default)]
struct NodeLoad {
    ranks: NumberSet,
    /// The mean number of busy threads.
    busy: f64,
    /// The longest time for which any rank was looked at.
    sampled_s: f64,
}

pub(super) fn idle_cores(observed: &Observed) -> Option<Finding> {
    let mut loads: HashMap<&str, NodeLoad> = HashMap::new();
    for rank in &observed.usage.ranks {
        let load = loads.entry(&rank.host).or_default();
        load.ranks.insert(rank.rank);
        load.busy += rank.load.busy_threads;
        load.sampled_s = load.sampled_s.max(rank.load.sampled_s);
    }
    let mut held = 0.0;
    let mut busy = 0.0;
    let mut ranks = NumberSet::default();
    let mut evidence = Vec::new();
    for node in &observed.usage.nodes {
        let Some(load) = loads.get(node.host.as_str()) else { continue };
        let cores = node.held_cores.len() as f64;
        let is_computing = load.busy >= COMPUTING_SHARE * load.ranks.len() as f64;
        if is_computing && load.sampled_s >= IDLE_S && load.busy <= BUSY_SHARE * cores {
            held += cores;
            busy += load.busy;
            ranks.merge(&load.ranks);
            evidence.push(format!("{}: {:.1} of {cores} cores busy", node.host, load.busy));
        }
    }
    // The last node of a job is often only partly filled.
    if 2 * evidence.len() <= observed.usage.nodes.len() {
        return None;
    }
    evidence.truncate(SHOWN);
    let text = format!(
        "The job held {held} cores and kept {busy:.1} of them busy, so {} of core time went unused.",
        Unit::Seconds.format((held - busy) * observed.wall_s())
    );
    let advice = "Start more ranks or threads (-n, OMP_NUM_THREADS), or ask for fewer cores.";
    Some(Finding {
        evidence,
        ranks,
        saves_s: observed.mean_time().map(|time| time.compute_s * (1.0 - busy / held)),
        ..Finding::new(FindingKind::IdleCores, text, Fix::Advice(advice.into()))
    })
}
