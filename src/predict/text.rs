//! A prediction, for the terminal.

use regatta_report::Unit;
use regatta_sim::{Activity, Blocked, Prediction, Range, Time};
use regatta_trace::{CallTotal, Program, Trace};

/// How many ranks, calls and links a line names.
const NAMED: usize = 3;

fn share(part: Time, whole: Time) -> String {
    format!("{:.1}%", 100.0 * part.0 as f64 / whole.0.max(1) as f64)
}

pub(super) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", Unit::Count.of(count), if count == 1 { "" } else { "s" })
}

fn listed(label: &str, items: impl Iterator<Item = String>) -> Option<String> {
    let items: Vec<_> = items.take(NAMED).collect();
    (!items.is_empty()).then(|| format!("{label}{}", items.join(", ")))
}

pub(super) fn headline(prediction: &Prediction) -> String {
    let ranks = counted(prediction.ranks.into(), "rank");
    let nodes = counted(prediction.nodes.into(), "node");
    format!("{} for {ranks} on {nodes} of {}", prediction.time, prediction.machine)
}

pub(super) fn likely(range: &Range) -> String {
    let because = if range.reasons.is_empty() { "" } else { ", which is wide because:" };
    format!("likely range: {} to {}{because}", range.low, range.high)
}

/// What a reader must know about a trace that stops early.
pub(super) fn cut_short(prediction: &Prediction) -> Option<String> {
    let blocked = Blocked::list(&prediction.blocked);
    (!prediction.complete).then(|| {
        format!("The trace stops before MPI_Finalize, and so does this prediction.{blocked}")
    })
}

pub(super) fn prediction(prediction: &Prediction, range: &Range) -> Vec<String> {
    let whole = prediction.time;
    let path = &prediction.critical_path;
    let mut lines = vec![headline(prediction)];
    for activity in Activity::ALL {
        let time = prediction.split.of(activity);
        if time > Time::ZERO || !matches!(activity, Activity::Storage | Activity::Offload) {
            lines.push(format!("  {:9}{time:>10} {:>7}", activity.name(), share(time, whole)));
        }
    }
    lines.push(likely(range));
    lines.extend(range.reasons.iter().map(|reason| format!("  {reason}")));
    lines.push(format!(
        "traffic: {}, {}",
        counted(prediction.messages, "message"),
        Unit::Bytes.of(prediction.bytes)
    ));
    lines.extend(prediction.packets.map(|packets| {
        let [delivered, dropped, resent] =
            [packets.delivered, packets.dropped, packets.resent].map(|n| Unit::Count.of(n));
        let timeouts = counted(packets.timeouts, "timeout");
        format!(
            "packets: {delivered} delivered, {dropped} dropped, {resent} sent again, {timeouts}"
        )
    }));
    lines.push(format!(
        "critical path: {} of compute, {} in {}, {} else",
        path.compute,
        path.transfer,
        counted(path.messages, "transfer"),
        path.other
    ));
    let ranks =
        path.ranks.iter().map(|(rank, time)| format!("rank {rank} {}", share(*time, whole)));
    lines.extend(listed("  compute on ", ranks));
    let calls = path.calls.iter().map(|(call, time)| format!("{call} {}", share(*time, whole)));
    lines.extend(listed("  transfers for ", calls));
    let links =
        prediction.links.iter().map(|link| format!("{} {:.1}%", link.name, 100.0 * link.busy));
    lines.extend(listed("busiest links: ", links));
    lines.extend(prediction.price.map(|price| format!("price: {}", Unit::Count.format(price))));
    lines.extend(cut_short(prediction));
    lines
}

pub(super) fn offload(with: Time, without: Time) -> String {
    format!(
        "  {without} without the FPGAs: a speed-up of {:.2}",
        without.0 as f64 / with.0.max(1) as f64
    )
}

/// How the recording went, so that a run that was starved of cores does not look mispredicted.
pub(super) fn recorded(trace: &Trace) -> String {
    let mut span = 0.0;
    let mut sums = [0.0; 3];
    for (entered, event) in trace.programs.iter().flat_map(Program::timed_events) {
        span = f64::max(span, entered as f64 + event.time as f64);
        let parts = [event.compute, event.time, event.lost];
        for (sum, nanos) in sums.iter_mut().zip(parts) {
            *sum += nanos as f64;
        }
    }
    let [compute, calls, lost] =
        sums.map(|sum| Time::from_seconds(sum / 1e9 / f64::from(trace.ranks())));
    format!(
        "as recorded: {}; a rank's mean was {compute} of compute, {calls} in calls, {lost} waiting for a core",
        Time::from_seconds(span / 1e9)
    )
}

pub(super) fn unmodelled(calls: &[CallTotal]) -> Vec<String> {
    let line = |call: &CallTotal| {
        let count = counted(call.count, "call");
        let time = Unit::Seconds.format(call.nanos as f64 / 1e9);
        format!("not modelled: {} ({count}, {time} when recorded)", call.name)
    };
    calls.iter().map(line).collect()
}

/// Lines up the cells of `rows` in columns.
pub(crate) fn table(rows: &[Vec<String>]) -> Vec<String> {
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|c| c.chars().count()).max()
    };
    let widths: Vec<_> = (0..).map_while(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}  "));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}
