//! Each rank's time and memory, and the `imbalance` finding.

use std::collections::HashSet;

use maud::{Markup, Render, html};
use regatta_record::job::{Job, Rank};
use regatta_record::{Error, Record};
use serde_json::json;

use crate::chart::{Axis, Columns, Mark, Plot};
use crate::{Cell, Finding, FindingKind, Fix, Report, Table, Unit, beside};

/// The busiest rank must have this many times the mean...
const UNEVEN: f64 = 1.5;
/// ...and exceed it by this many seconds of CPU time, or bytes of memory, to matter.
const LEAST_EXCESS_S: f64 = 1.0;
const LEAST_EXCESS_BYTES: f64 = (1 << 30) as f64;

pub(super) fn add(record: &Record, report: &mut Report) -> Result<(), Error> {
    if let Some(job) = record.get::<Job>()? {
        add_job(&job, report);
    }
    Ok(())
}

type Measure = fn(&Rank) -> f64;

fn cpu(rank: &Rank) -> f64 {
    rank.user_s + rank.system_s
}

fn memory(rank: &Rank) -> f64 {
    rank.peak_memory_bytes as f64
}

fn add_job(job: &Job, report: &mut Report) {
    let ranks = job.ranks.iter().map(|rank| {
        json!({
            "rank": rank.rank, "host": rank.host, "exit_code": rank.exit_code, "wall_s": rank.wall_s,
            "cpu_s": cpu(rank), "peak_memory_bytes": rank.peak_memory_bytes,
        })
    });
    report.json.insert("ranks".into(), ranks.collect());
    report.json.insert("log".into(), json!(job.log));
    report.lines.extend(job.failure.clone());
    if let Some(failure) = &job.failure {
        report.panels.insert(0, crate::Panel::new("Failure", html! { pre { (failure) } }));
    }
    if job.ranks.is_empty() {
        return;
    }
    report.figure("Ranks", job.ranks.len() as f64, Unit::Count);
    let hosts = job.ranks.iter().map(|rank| &rank.host).collect::<HashSet<_>>().len();
    if hosts > 1 {
        report.figure("Nodes", hosts as f64, Unit::Count);
    }
    report.figure("CPU time", job.ranks.iter().map(cpu).sum(), Unit::Seconds);
    report.figure("Largest rank", job.ranks.iter().map(memory).fold(0.0, f64::max), Unit::Bytes);
    // Ranks that were cut short say nothing about how the work was shared.
    if job.ranks.iter().all(|rank| rank.exit_code == Some(0)) {
        report.findings.extend(imbalance(&job.ranks));
    }
    report.panel("Ranks", html! { (charts(&job.ranks)) (table(&job.ranks)) });
    if !job.log.is_empty() {
        let text = |text: &str| Cell::Code(text.chars().take(1000).collect());
        let rows =
            job.log.iter().map(|entry| [Cell::Text(entry.rank.to_string()), text(&entry.text)]);
        report.panel("Log", Table::new(["Rank", "Message"]).rows(rows));
    }
}

fn charts(ranks: &[Rank]) -> Markup {
    let wall = |rank: &Rank| rank.wall_s;
    let chart = |title: &str, unit, series: &[(&str, Measure)]| {
        if ranks.len() <= 32 {
            let chart = Columns::new(title, unit, ranks.iter().map(|rank| rank.rank.to_string()));
            series
                .iter()
                .fold(chart, |chart, (name, of)| chart.series(*name, ranks.iter().map(of)))
                .render()
        } else {
            let plot = Plot::new(title, Axis::new(Unit::Count), Axis::new(unit));
            let add = |plot: Plot, (name, of): &(&str, Measure)| {
                plot.series(
                    *name,
                    Mark::Area,
                    ranks.iter().map(|rank| (rank.rank.into(), of(rank))),
                )
            };
            series.iter().fold(plot, add).render()
        }
    };
    beside([
        chart("Time by rank", Unit::Seconds, &[("wall", wall), ("CPU", cpu)]),
        chart("Peak memory by rank", Unit::Bytes, &[("", memory)]),
    ])
}

/// Failed ranks come first, since a long table is cut.
fn table(ranks: &[Rank]) -> Table {
    let mut ranks: Vec<_> = ranks.iter().collect();
    ranks.sort_by_key(|rank| rank.exit_code == Some(0));
    let rows = ranks.into_iter().map(|rank| {
        [
            Cell::Text(rank.rank.to_string()),
            Cell::Text(rank.host.clone()),
            Cell::Number(rank.exit_code.map_or(f64::NAN, f64::from), Unit::Count),
            Cell::seconds(rank.wall_s),
            Cell::seconds(rank.user_s),
            Cell::seconds(rank.system_s),
            Cell::bytes(rank.peak_memory_bytes),
        ]
    });
    Table::new(["Rank", "Host", "Status", "Wall", "User", "System", "Peak memory"]).rows(rows)
}

fn imbalance(ranks: &[Rank]) -> Option<Finding> {
    let uneven = |what: &str, of: Measure, unit: Unit, least: f64, fix: &str| {
        let mean = ranks.iter().map(of).sum::<f64>() / ranks.len() as f64;
        let by_load = |a: &&Rank, b: &&Rank| of(a).total_cmp(&of(b));
        let (most, fewest) = (ranks.iter().max_by(by_load)?, ranks.iter().min_by(by_load)?);
        let line =
            |rank: &Rank| format!("rank {} on {}: {}", rank.rank, rank.host, unit.format(of(rank)));
        (of(most) >= UNEVEN * mean && of(most) - mean >= least).then(|| Finding {
            kind: FindingKind::Imbalance,
            text: format!(
                "Rank {} used {} of {what}, {:.1} times the mean of {}.",
                most.rank,
                unit.format(of(most)),
                of(most) / mean,
                unit.format(mean)
            ),
            fix: Fix::Advice(fix.into()),
            ranks: Default::default(),
            at: None,
            saves_s: None,
            evidence: vec![line(most), line(fewest)],
        })
    };
    let share_work =
        "Share the work evenly, or use fewer ranks: the job lasts as long as its busiest rank.";
    let share_data = "Spread the data over the ranks instead of gathering it on one.";
    uneven("CPU time", cpu, Unit::Seconds, LEAST_EXCESS_S, share_work)
        .or_else(|| uneven("memory", memory, Unit::Bytes, LEAST_EXCESS_BYTES, share_data))
}

#[cfg(test)]
mod tests {
    use regatta_record::{Header, Kind};

    use super::*;

    fn report_of(count: u32, change: impl Fn(&mut Rank)) -> Report {
        let rank = |rank| {
            let host = format!("node{}", rank / 64);
            let mut rank = Rank {
                rank,
                host,
                exit_code: Some(0),
                wall_s: 10.0,
                user_s: 4.0,
                ..Rank::default()
            };
            change(&mut rank);
            rank
        };
        let mut report = Report::blank(Header::now(Kind::Run, vec!["solver".into()]));
        add_job(&Job { ranks: (0..count).map(rank).collect(), ..Job::default() }, &mut report);
        report
    }

    #[test]
    fn one_busy_rank_is_an_imbalance_and_even_ranks_are_not() {
        let busy = report_of(4, |rank| rank.user_s = if rank.rank == 2 { 10.0 } else { 2.0 });
        assert_eq!(
            busy.findings[0].text,
            "Rank 2 used 10 s of CPU time, 2.5 times the mean of 4 s."
        );
        assert!(report_of(4, |rank| rank.user_s += f64::from(rank.rank) / 4.0).findings.is_empty());
    }

    #[test]
    fn a_rank_that_gathers_everything_is_an_imbalance_and_small_ranks_are_not() {
        let gathers = |bytes| {
            report_of(4, move |rank| rank.peak_memory_bytes = u64::from(rank.rank == 0) * bytes)
        };
        assert!(gathers(8 << 30).findings[0].text.contains("8 GiB of memory"));
        assert!(gathers(8 << 20).findings.is_empty());
    }

    #[test]
    fn the_page_of_ten_thousand_ranks_is_small_and_lists_the_failed_one() {
        let report = report_of(10_000, |rank| {
            rank.user_s = f64::from(rank.rank * 7919 % 1000);
            rank.exit_code = Some(i32::from(rank.rank == 9876));
        });
        let html = report.page().html();
        assert!(html.len() < 500_000, "{}", html.len());
        assert!(html.contains("<td>9876</td>"));
    }
}
