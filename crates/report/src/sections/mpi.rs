//! Time by MPI call, who sent what to whom, and when ranks were in calls.

use maud::{Render, html};
use regatta_record::mpi::Mpi;
use regatta_record::{Error, Record};
use serde_json::json;

use crate::chart::{Heatmap, Interval, Timeline};
use crate::{Cell, Finding, FindingKind, Fix, Report, Table, Unit, beside, note};

/// The busiest rank must compute this many times as long as the mean, and this many seconds more.
const UNEVEN: f64 = 1.5;
const LEAST_EXCESS_S: f64 = 0.5;

pub(super) fn add(record: &Record, report: &mut Report) -> Result<(), Error> {
    let Some(mpi) = record.get::<Mpi>()? else { return Ok(()) };
    let json = json!({
        "calls": mpi.calls, "span_s": mpi.span_s, "compute_s": mpi.compute_s,
        "ranks_per_row": mpi.ranks_per_row, "matrix": mpi.matrix,
    });
    report.json.insert("mpi".into(), json);
    let in_calls: f64 = mpi.calls.iter().map(|call| call.time_s).sum();
    let share = in_calls / (mpi.span_s * mpi.compute_s.len() as f64);
    report.figure("In MPI", share, Unit::Share);
    if let Some(longest) = mpi.calls.first() {
        let share = Unit::Share.format(share);
        report
            .lines
            .push(format!("MPI: {share} of the ranks' time, most of it in {}", longest.name));
    }
    // Ranks spin while they wait, so their processor time does not show this.
    if report.findings.iter().all(|finding| finding.kind != FindingKind::Imbalance) {
        report.findings.extend(imbalance(&mpi));
    }
    let hint = format!(
        "Try another machine: regatta predict {} --machine infiniband-edr",
        record.header().run
    );
    report.panel("MPI", html! { (timeline(&mpi)) (beside([calls(&mpi).render(), matrix(&mpi).render()])) (note(hint)) });
    Ok(())
}

fn calls(mpi: &Mpi) -> Table {
    let rows = mpi.calls.iter().map(|call| {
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
    let lane = |timeline: Timeline, (row, percentages): (u32, &Vec<u8>)| {
        let width = mpi.span_s / percentages.len() as f64;
        let intervals = (0..).zip(percentages).flat_map(|(column, &in_calls): (u32, _)| {
            let (start, end) = (f64::from(column) * width, f64::from(column + 1) * width);
            let change = end - width * f64::from(in_calls) / 100.0;
            [Interval { start, end: change, kind: 0 }, Interval { start: change, end, kind: 1 }]
        });
        timeline.lane(format!("rank {}", row * mpi.ranks_per_row), intervals)
    };
    (0..).zip(&mpi.timeline).fold(Timeline::new("Timeline", ["compute", "in calls"]), lane)
}

fn imbalance(mpi: &Mpi) -> Option<Finding> {
    let mean = mpi.compute_s.iter().sum::<f64>() / mpi.compute_s.len() as f64;
    let (rank, &most) = mpi.compute_s.iter().enumerate().max_by(|a, b| a.1.total_cmp(b.1))?;
    (mpi.complete && most >= UNEVEN * mean && most - mean >= LEAST_EXCESS_S).then(|| Finding {
        kind: FindingKind::Imbalance,
        text: format!(
            "Rank {rank} computed for {} between MPI calls, {:.1} times the mean of {}.",
            Unit::Seconds.format(most),
            most / mean,
            Unit::Seconds.format(mean)
        ),
        fix: Fix::Advice("Share the work evenly: the other ranks wait for this one.".into()),
        ranks: Default::default(),
        at: None,
        saves_s: None,
        evidence: Vec::new(),
    })
}
