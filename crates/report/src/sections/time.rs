//! Where the time went, and what the job ran with: its MPI library, processors, threads and memory.

use std::collections::HashMap;

use regatta_record::NumberSet;
use serde_json::json;

use crate::observed::Observed;
use crate::report::Report;
use crate::unit::Unit;

/// A rank that is ready and has no processor for this share of its time distorts the other figures.
const NOTABLE_WAIT: f64 = 0.1;

pub(super) fn add(observed: &Observed, report: &mut Report) {
    report.last_seen_s = observed.last_seen_s();
    if let Some(seconds) = report.last_seen_s {
        report.figure("Time so far", seconds, Unit::Seconds);
    }
    report.time = observed.mean_time();
    if let Some(time) = report.time {
        report.json.insert("time".into(), json!(time));
        let parts = time.parts().into_iter().filter(|part| part.seconds > 0.0);
        let parts =
            parts.map(|part| format!("{} {}", part.name, Unit::Seconds.format(part.seconds)));
        report.lines.push(format!("time: {}", Vec::from_iter(parts).join(", ")));
    }
    let mut facts = Vec::new();
    if let Some(library) = &observed.usage.mpi_library {
        report.json.insert("mpi_library".into(), json!(library));
        facts.push(library.clone());
    }
    facts.extend(bindings(observed));
    if let Some(Memory { peak_bytes, limit_bytes }) = fullest_node(observed) {
        report.json.insert(
            "memory".into(),
            json!({ "peak_bytes": peak_bytes, "limit_bytes": limit_bytes }),
        );
        facts.push(format!(
            "{} of {} memory",
            Unit::Bytes.of(peak_bytes),
            Unit::Bytes.of(limit_bytes)
        ));
    }
    if let Some(balance) = balance(observed) {
        report.figure("Balance", balance, Unit::Share);
        facts.push(format!("work {:.0}% balanced", balance * 100.0));
    }
    let waiting_share = observed.longest_wait_for_cpu();
    if waiting_share >= NOTABLE_WAIT {
        facts.push(format!(
            "a rank waited for a busy CPU {:.0}% of the time",
            waiting_share * 100.0
        ));
    }
    if !facts.is_empty() {
        report.lines.push(facts.join("; "));
        report.facts = facts;
    }
}

/// Such as `4 threads on 2 CPUs a rank`, or with a span where ranks differ.
fn bindings(observed: &Observed) -> Option<String> {
    let ranks = &observed.usage.ranks;
    let span = |counts: NumberSet, noun: &str| {
        let least = counts.iter().next()?;
        Some(match counts.iter().last()? {
            1 => format!("1 {noun}"),
            most if most == least => format!("{most} {noun}s"),
            most => format!("{least} to {most} {noun}s"),
        })
    };
    let threads = span(ranks.iter().map(|rank| rank.threads).collect(), "thread")?;
    let cpus = span(
        ranks.iter().map(|rank| rank.cpus.len() as u32).filter(|&count| count > 0).collect(),
        "CPU",
    )?;
    Some(format!("{threads} on {cpus} a rank"))
}

/// The memory of one node.
struct Memory {
    /// The sum of its ranks' peaks, which need not have come at the same time.
    peak_bytes: u64,
    limit_bytes: u64,
}

/// The node that came nearest to its limit.
fn fullest_node(observed: &Observed) -> Option<Memory> {
    let mut peaks: HashMap<&str, u64> = HashMap::new();
    for rank in &observed.job.ranks {
        let Some(used) = observed.usage_of(rank) else { continue };
        *peaks.entry(&used.host).or_default() += rank.peak_memory_bytes;
    }
    let nodes = observed.usage.nodes.iter().filter_map(|node| {
        Some(Memory {
            peak_bytes: *peaks.get(node.host.as_str())?,
            limit_bytes: node.memory_limit_bytes,
        })
    });
    let share = |memory: &Memory| memory.peak_bytes as f64 / memory.limit_bytes as f64;
    nodes.max_by(|a, b| share(a).total_cmp(&share(b)))
}

/// The mean rank's useful time as a share of the busiest rank's.
fn balance(observed: &Observed) -> Option<f64> {
    let most = observed.ranks().map(|rank| rank.time.useful_s()).fold(0.0, f64::max);
    let mean = observed.mean_time()?.useful_s();
    (observed.ranks().count() > 1 && most > 0.0).then(|| mean / most)
}
