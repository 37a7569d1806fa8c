//! Findings about the time that ranks spend in MPI.

use regatta_record::usage::{Habit, RankUsage, Tally};

use crate::finding::{Finding, FindingKind, Fix};
use crate::observed::{Observed, TimeSplit};
use crate::unit::Unit;

/// A rank sends a stream of small messages if it sends this many, at this rate, and they are this
/// share of all its messages.
const SMALL_MESSAGES: u64 = 20_000;
const SMALL_MESSAGE_RATE: f64 = 5000.0;
const SMALL_SHARE: f64 = 0.8;
/// They matter if MPI takes this share of the time after start-up.
const NOTABLE_MPI_SHARE: f64 = 0.25;
/// A job is bound by MPI if that takes this share of the time after start-up, and this long.
const BOUND_SHARE: f64 = 0.5;
const BOUND_S: f64 = 1.0;
/// Lines of evidence for a finding.
const SHOWN: usize = 3;

/// The share of the time after start-up that MPI would take on processors of the ranks' own.
///
/// While a rank waits for a processor, its partners wait for it in MPI. That is not MPI's doing, so
/// twice the longest such wait is taken off, but a little always remains, so that a job with
/// hardly any work of its own is found on any node.
fn mpi_share(observed: &Observed, time: TimeSplit) -> f64 {
    let waiting_share = observed.longest_wait_for_cpu();
    let mpi_s = time.mpi_s - (2.0 * waiting_share * time.wall_s()).min(0.97 * time.mpi_s);
    mpi_s / (mpi_s + time.useful_s())
}

fn longest_calls(observed: &Observed) -> Vec<String> {
    let ranks = observed.rank_count() as f64;
    let calls = observed.usage.calls.iter().filter(|call| !call.name.starts_with("MPI_File"));
    let lines = calls.take(SHOWN).map(|call| {
        let time = Unit::Seconds.format(call.time_s / ranks);
        format!("{}: {} calls, {time} a rank", call.name, Unit::Count.of(call.count))
    });
    lines.collect()
}

pub(super) fn small_messages(observed: &Observed) -> Option<Finding> {
    let time = observed.mean_time()?;
    let is_guilty = |rank: &&RankUsage| {
        let small = rank.small_messages.calls;
        small >= SMALL_MESSAGES
            && small as f64 >= SMALL_MESSAGE_RATE * (time.wall_s() - time.startup_s)
            && small as f64 >= SMALL_SHARE * rank.messages.calls as f64
    };
    let guilty = || observed.usage.ranks.iter().filter(is_guilty);
    let small: Tally = guilty().map(|rank| rank.small_messages).sum();
    if small.calls == 0 || time.mpi_s < NOTABLE_MPI_SHARE * (time.wall_s() - time.startup_s) {
        return None;
    }
    let text = format!(
        "{} messages carried only {} each, on average, so their time is all latency.",
        Unit::Count.of(small.calls),
        Unit::Bytes.of(small.bytes / small.calls)
    );
    let advice = "Pack what goes to one rank into one buffer or derived datatype, and send it as one message.";
    Some(Finding {
        evidence: longest_calls(observed),
        ranks: guilty().map(|rank| rank.rank).collect(),
        at: observed.commonest_site(Habit::SmallMessages, |_| true),
        saves_s: Some(time.mpi_s),
        ..Finding::new(FindingKind::SmallMessages, text, Fix::Advice(advice.into()))
    })
}

/// The ranks of a job that failed or hangs wait in MPI too, so only one that succeeded is judged.
pub(super) fn mpi_bound(observed: &Observed) -> Option<Finding> {
    let time = observed.mean_time()?;
    let is_judged = observed.has_succeeded() && observed.rank_count() > 1;
    if !is_judged || time.mpi_s < BOUND_S || mpi_share(observed, time) < BOUND_SHARE {
        return None;
    }
    let text = format!(
        "The ranks spent {} in MPI, and only {} on their own work.",
        Unit::Seconds.format(time.mpi_s),
        Unit::Seconds.format(time.useful_s())
    );
    let advice = if observed.usage.nodes.iter().any(|node| node.is_oversubscribed) {
        "Use no more ranks than there are cores: these ranks wait for each other's turn."
    } else {
        "Use fewer ranks, communicate less often, or overlap communication with work by nonblocking calls."
    };
    Some(Finding {
        evidence: longest_calls(observed),
        ranks: observed
            .ranks()
            .filter(|rank| rank.time.mpi_s >= rank.time.useful_s())
            .map(|rank| rank.used.rank)
            .collect(),
        at: observed.commonest_site(Habit::MpiTime, |_| true),
        saves_s: Some(time.mpi_s),
        ..Finding::new(FindingKind::MpiBound, text, Fix::Advice(advice.into()))
    })
}
