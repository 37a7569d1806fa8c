//! Time by MPI call, who sent what to whom, and when ranks were in calls.

use maud::{Render, html};
use regatta_record::mpi::{Call, Mpi};
use serde_json::json;

use crate::chart::{Heatmap, Interval, Timeline};
use crate::observed::Observed;
use crate::page::{beside, note};
use crate::report::Report;
use crate::table::{Cell, Table};
use crate::unit::Unit;

pub(super) fn add(observed: &Observed, report: &mut Report) {
    match &observed.trace {
        Some(mpi) => add_trace(mpi, report),
        None if observed.usage.calls.is_empty() => {}
        None => {
            let hint = "With --trace there is also a timeline, and who sent what to whom.";
            report.panel("MPI", html! { (calls(&observed.usage.calls)) (note(hint)) });
        }
    }
    if !observed.usage.calls.is_empty() {
        report.json.insert("mpi_calls".into(), json!(observed.usage.calls));
    }
}

fn add_trace(mpi: &Mpi, report: &mut Report) {
    let json = json!({
        "calls": mpi.calls, "span_s": mpi.span_s, "compute_s": mpi.compute_s,
        "ranks_per_row": mpi.ranks_per_row, "matrix": mpi.matrix,
    });
    report.json.insert("mpi".into(), json);
    if report.time.is_none() {
        add_share(mpi, report);
    }
    let hint = format!(
        "Try another machine: regatta predict {} --machine infiniband-edr",
        report.header.run
    );
    let totals = beside([calls(&mpi.calls).render(), matrix(mpi).render()]);
    report.panel("MPI", html! { (timeline(mpi)) (totals) (note(hint)) });
}

/// A record from before the recorder counted has only the trace to tell the time in MPI.
fn add_share(mpi: &Mpi, report: &mut Report) {
    let in_calls: f64 = mpi.calls.iter().map(|call| call.time_s).sum();
    let share = in_calls / (mpi.span_s * mpi.compute_s.len() as f64);
    report.figure("In MPI", share, Unit::Share);
    if let Some(longest) = mpi.calls.first() {
        let share = Unit::Share.format(share);
        report
            .lines
            .push(format!("MPI: {share} of the ranks' time, most of it in {}", longest.name));
    }
}

fn calls(calls: &[Call]) -> Table {
    let rows = calls.iter().map(|call| {
        let time = Cell::Bar(call.time_s, Unit::Seconds);
        [Cell::Code(call.name.clone()), Cell::count(call.count), Cell::bytes(call.bytes), time]
    });
    Table::new(["Call", "Count", "Data", "Time"]).rows(rows)
}

fn matrix(mpi: &Mpi) -> Heatmap {
    let row = |rank: u32| (rank / mpi.ranks_per_row.max(1)) as usize;
    let entries = mpi.matrix.iter().map(|cell| (row(cell.from), row(cell.to), cell.bytes as f64));
    let noun = if mpi.ranks_per_row > 1 {
        format!("group of {} ranks", mpi.ranks_per_row)
    } else {
        "rank".into()
    };
    Heatmap::new("Bytes sent, outside collectives", noun, mpi.timeline.len(), Unit::Bytes, entries)
}

fn timeline(mpi: &Mpi) -> Timeline {
    let mut timeline = Timeline::new("Timeline", ["compute", "in calls"]);
    for (row, percentages) in (0..).zip(&mpi.timeline) {
        let width = mpi.span_s / percentages.len() as f64;
        let intervals = (0..).zip(percentages).flat_map(|(column, &in_calls): (u32, _)| {
            let start = f64::from(column) * width;
            let end = start + width;
            let change = end - width * f64::from(in_calls) / 100.0;
            [Interval { start, end: change, kind: 0 }, Interval { start: change, end, kind: 1 }]
        });
        timeline = timeline.lane(format!("rank {}", row * mpi.ranks_per_row), intervals);
    }
    timeline
}
