//! Each rank's time, processors and memory, and what the ranks logged.

use std::collections::HashSet;

use maud::{Markup, Render, html};
use regatta_record::job::{Job, Rank};
use serde_json::{Value, json};

use crate::chart::{Axis, Columns, Mark, Plot};
use crate::observed::Observed;
use crate::page::beside;
use crate::report::Report;
use crate::table::{Cell, Table};
use crate::unit::Unit;

/// Up to this many ranks get a column each.
const MOST_COLUMNS: usize = 32;

pub(super) fn add(observed: &Observed, report: &mut Report) {
    let job = &observed.job;
    if let Some(failure) = &job.failure {
        report.failure = Some(failure.clone());
        // The verdict has the first line.
        if let Some((_, more)) = failure.split_once('\n') {
            report.lines.extend(more.lines().map(String::from));
            report.panel("Failure", html! { pre { (failure) } });
        }
    }
    if job.ranks.is_empty() && job.failure.is_none() {
        return;
    }
    report
        .json
        .insert("ranks".into(), job.ranks.iter().map(|rank| to_json(observed, rank)).collect());
    report.json.insert("log".into(), json!(job.log));
    if !job.ranks.is_empty() {
        add_figures(job, report);
        report.panel("Ranks", html! { (charts(observed)) (table(observed)) });
    }
    if !job.log.is_empty() {
        let text = |text: &str| Cell::Code(text.chars().take(1000).collect());
        let rows =
            job.log.iter().map(|entry| [Cell::Text(entry.rank.to_string()), text(&entry.text)]);
        report.panel("Log", Table::new(["Rank", "Message"]).rows(rows));
    }
}

fn cpu_s(rank: &Rank) -> f64 {
    rank.user_s + rank.system_s
}

fn to_json(observed: &Observed, rank: &Rank) -> Value {
    let used = observed.usage_of(rank);
    let counted = observed.observed(rank);
    let io = counted.as_ref().map(|counted| {
        let used = counted.used;
        json!({
            "read_bytes": used.reads.bytes, "write_bytes": used.writes.bytes,
            "read_calls": used.reads.calls, "write_calls": used.writes.calls, "lookups": used.lookups.calls,
        })
    });
    json!({
        "rank": rank.rank, "host": rank.host, "exit_code": rank.exit_code, "wall_s": rank.wall_s,
        "cpu_s": cpu_s(rank), "peak_memory_bytes": rank.peak_memory_bytes,
        "cpus": used.map(|used| used.cpus.to_string()), "threads": used.map(|used| used.threads),
        "time": counted.map(|counted| counted.time), "io": io,
    })
}

fn add_figures(job: &Job, report: &mut Report) {
    report.figure("Ranks", job.ranks.len() as f64, Unit::Count);
    let hosts = job.ranks.iter().map(|rank| &rank.host).collect::<HashSet<_>>().len();
    if hosts > 1 {
        report.figure("Nodes", hosts as f64, Unit::Count);
    }
    report.figure("CPU time", job.ranks.iter().map(cpu_s).sum(), Unit::Seconds);
    let largest = job.ranks.iter().map(|rank| rank.peak_memory_bytes).max().unwrap_or(0);
    report.figure("Largest rank", largest as f64, Unit::Bytes);
}

/// A name, and a value for each rank.
type Series = (&'static str, Vec<f64>);

fn charts(observed: &Observed) -> Markup {
    let ranks = &observed.job.ranks;
    let each = |of: fn(&Rank) -> f64| Vec::from_iter(ranks.iter().map(of));
    let memory = vec![("", each(|rank| rank.peak_memory_bytes as f64))];
    let time = match time_parts(observed) {
        Some(parts) => stacked_chart("Time by rank", ranks, parts),
        None => {
            let series = vec![("wall", each(|rank| rank.wall_s)), ("CPU", each(cpu_s))];
            chart("Time by rank", Unit::Seconds, ranks, series)
        }
    };
    beside([time, chart("Peak memory by rank", Unit::Bytes, ranks, memory)])
}

fn time_parts(observed: &Observed) -> Option<Vec<Series>> {
    let mut series = Vec::from(observed.mean_time()?.parts().map(|part| (part.name, Vec::new())));
    for rank in &observed.job.ranks {
        let time = observed.observed(rank).map(|rank| rank.time).unwrap_or_default();
        for ((_, values), part) in series.iter_mut().zip(time.parts()) {
            values.push(part.seconds);
        }
    }
    Some(series)
}

fn columns(title: &str, unit: Unit, ranks: &[Rank], series: Vec<Series>) -> Columns {
    let mut chart = Columns::new(title, unit, ranks.iter().map(|rank| rank.rank.to_string()));
    for (name, values) in series {
        chart = chart.series(name, values);
    }
    chart
}

fn chart(title: &str, unit: Unit, ranks: &[Rank], series: Vec<Series>) -> Markup {
    if ranks.len() <= MOST_COLUMNS {
        return columns(title, unit, ranks, series).render();
    }
    let mut plot = Plot::new(title, Axis::new(Unit::Count), Axis::new(unit));
    for (name, values) in series {
        plot = plot.series(name, Mark::Area, ranks.iter().map(|rank| rank.rank.into()).zip(values));
    }
    plot.render()
}

fn stacked_chart(title: &str, ranks: &[Rank], series: Vec<Series>) -> Markup {
    if ranks.len() <= MOST_COLUMNS {
        columns(title, Unit::Seconds, ranks, series).stacked().render()
    } else {
        chart(title, Unit::Seconds, ranks, series)
    }
}

/// Failed ranks come first, since a long table is cut.
fn table(observed: &Observed) -> Table {
    let mut ranks = Vec::from_iter(&observed.job.ranks);
    ranks.sort_by_key(|rank| rank.exit_code == Some(0));
    let mut headings = vec!["Rank", "Host", "Status", "Wall", "User", "System", "Peak memory"];
    if !observed.usage.ranks.is_empty() {
        headings.extend(["CPUs", "Threads", "MPI", "I/O", "Read", "Written"]);
    }
    Table::new(headings).rows(ranks.into_iter().map(|rank| row(observed, rank)))
}

fn row(observed: &Observed, rank: &Rank) -> Vec<Cell> {
    let mut cells = vec![
        Cell::Text(rank.rank.to_string()),
        Cell::Text(rank.host.clone()),
        Cell::Number(rank.exit_code.map_or(f64::NAN, f64::from), Unit::Count),
        Cell::seconds(rank.wall_s),
        Cell::seconds(rank.user_s),
        Cell::seconds(rank.system_s),
        Cell::bytes(rank.peak_memory_bytes),
    ];
    if let Some(used) = observed.usage_of(rank) {
        cells.extend([Cell::Text(used.cpus.to_string()), Cell::count(used.threads.into())]);
    }
    if let Some(counted) = observed.observed(rank) {
        cells.extend([counted.time.mpi_s, counted.time.io_s].map(Cell::seconds));
        cells.extend([counted.used.reads.bytes, counted.used.writes.bytes].map(Cell::bytes));
    }
    cells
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
        let job = Job { ranks: (0..count).map(rank).collect(), ..Job::default() };
        Report::of_job(&Observed {
            job,
            ..Observed::blank(Header::now(Kind::Run, vec!["solver".into()]))
        })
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
