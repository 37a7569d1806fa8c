//! A workflow: its tasks over time, its apps, its sites and its failures.

mod findings;
mod observed;
mod resources;
mod stacks;
mod totals;

use maud::{Markup, Render, html};
use regatta_record::flow::{Flow, Reruns};
use regatta_record::rusqlite::{self, Connection};
use regatta_record::{Error, Record};
use resources::AppUse;
use serde_json::json;
use totals::{SLICES, Sums, Totals, spread};

use crate::chart::{Axis, Columns, Mark, Plot, Timeline};
use crate::page::{beside, note};
use crate::report::Report;
use crate::table::{Cell, Table};
use crate::unit::Unit;

/// The sites and apps that get a colour or a chart of their own, the busiest first.
const MAX_CHARTED: usize = 8;
/// Attempts listed one by one, failures first.
const MAX_LISTED: usize = 500;
/// A site's limit is charted if it is at most this many times its highest load.
const MAX_HEADROOM: f64 = 4.0;

pub(super) fn add(record: &Record, report: &mut Report) -> Result<(), Error> {
    let Some(flow) = record.get::<Flow>()? else { return Ok(()) };
    let Flow { done, failed, retried, skipped, .. } = flow;
    let totals = record.query(Totals::of)?;
    let uses = AppUse::all(&totals);
    let tasks = json!({
        "done": done,
        "failed": failed,
        "retried": retried,
        "skipped": skipped,
        "reruns": flow.reruns,
        "apps": Vec::from_iter(uses.iter().map(AppUse::json)),
    });
    report.json.insert("tasks".into(), tasks);
    report.lines.push(format!(
        "tasks: {done} done, {failed} failed, {retried} retried, {skipped} already done"
    ));
    if !flow.reruns.is_empty() {
        let reasons = Reruns::describe(&flow.reruns);
        report.lines.push(format!("why they ran: {reasons}"));
        report.panel("Why tasks ran", reruns(&flow.reruns));
    }
    let first_app = flow.errors.iter().position(|error| error.starts_with("error: app `"));
    if first_app != Some(0)
        && let Some(error) = flow.errors.first()
    {
        report.lines.push(format!("cause: {}", headline(error)));
    }
    if let Some(at) = first_app {
        report.lines.push(format!("first failed task: {}", headline(&flow.errors[at])));
    }
    report.failure = flow.errors.first().map(|error| headline(error).to_string());
    report.figure("Tasks done", done as f64, Unit::Count);
    report.figure("Tasks failed", failed as f64, Unit::Count);
    report.figure("Retries", retried as f64, Unit::Count);
    if !flow.errors.is_empty() {
        let errors = flow.errors.iter().map(|error| format!("{:.4000}", error.trim_end()));
        report.panel("Failures", html! { @for error in errors { pre { (error) } } });
    }
    if totals.apps.is_empty() {
        return Ok(());
    }
    let pilots = record.query(|db| pilots(db, totals.span_s))?;
    report.figure("Task rate", done as f64 / totals.span_s, Unit::PerSecond);
    report.findings.extend(resources::findings(&uses));
    report.findings.extend(findings::all(&flow, &totals, !pilots.is_empty()));
    report.panel(
        "Over time",
        beside([completions(&totals).render(), cores(&totals, &pilots).render()]),
    );
    let remark = note("Reads and writes count every descriptor, pipes included.");
    report.panel("Apps", html! { (apps(&totals)) (durations(&totals)) (remark) });
    report.panel("Asked and used", resources::table(&uses));
    if let Some(tasks) = record.get()? {
        observed::add(tasks, report);
    }
    if let Some(stacks) = record.get()? {
        stacks::add(stacks, report);
    }
    let loads = record.query(|db| {
        charted_sites(&totals)
            .map(|(name, _)| load(db, name, totals.span_s))
            .collect::<Result<Vec<_>, _>>()
    })?;
    let loads = html! { @for pair in loads.chunks(2) { (beside(pair.to_vec())) } };
    report.panel("Sites", html! { (sites(&totals)) (overheads(&totals, &pilots)) (loads) });
    report.panel("Workers", workers(&totals));
    report.panel("Attempts", record.query(|db| attempts(db, &totals))?);
    Ok(())
}

fn reruns(all: &[Reruns]) -> Table {
    let row = |it: &Reruns| [Cell::Code(it.reason.name().into()), Cell::count(it.count)];
    Table::new(["Reason", "Tasks"]).rows(all.iter().map(row))
}

/// The message and the place of an error, from the text that the user saw.
fn headline(error: &str) -> String {
    let mut lines = error.lines();
    let message = lines.next().unwrap_or_default().trim_start_matches("error: ");
    match lines.next().and_then(|line| line.trim_start().strip_prefix("┌─ ")) {
        Some(place) => format!("{message:.300} ({place})"),
        None => format!("{message:.300}"),
    }
}

fn charted_sites(totals: &Totals) -> impl Iterator<Item = (&str, &totals::SiteTotals)> {
    let mut sites: Vec<_> = totals.sites.iter().map(|(name, site)| (name.as_str(), site)).collect();
    sites.sort_by_key(|(_, site)| std::cmp::Reverse(site.sums.attempts));
    sites.into_iter().take(MAX_CHARTED)
}

fn over_time(title: impl Into<String>) -> Plot {
    Plot::new(title, Axis::new(Unit::Seconds), Axis::new(Unit::Count))
}

fn completions(totals: &Totals) -> Plot {
    charted_sites(totals).fold(over_time("Tasks completed"), |plot, (name, site)| {
        let sums = site.finished.iter().scan(0.0, |sum, count| {
            *sum += count;
            Some(*sum)
        });
        plot.series(
            name,
            Mark::Line,
            (0..).map(|at| f64::from(at) * totals.slice_s()).zip([0.0].into_iter().chain(sums)),
        )
    })
}

/// A pilot that started, and the seconds of the run between which it held its cores.
struct Pilot {
    site: String,
    cores: f64,
    start: f64,
    end: f64,
}

fn pilots(db: &Connection, span_s: f64) -> rusqlite::Result<Vec<Pilot>> {
    let mut query = db.prepare(
        "SELECT site, cores, started, coalesce(ended, max(started, ?))
         FROM flow_pilot WHERE started IS NOT NULL",
    )?;
    let read = |row: &rusqlite::Row| {
        Ok(Pilot { site: row.get(0)?, cores: row.get(1)?, start: row.get(2)?, end: row.get(3)? })
    };
    query.query_map([span_s], read)?.collect()
}

fn cores(totals: &Totals, pilots: &[Pilot]) -> Plot {
    let slice_s = totals.slice_s();
    let points = |slices: &[f64]| {
        (0..).map(|at| (f64::from(at) + 0.5) * slice_s).zip(slices.to_vec()).collect::<Vec<_>>()
    };
    let running: Vec<f64> = (0..SLICES)
        .map(|at| totals.sites.values().filter_map(|site| site.running.get(at)).sum())
        .collect();
    let plot = Plot::new("Cores in use", Axis::new(Unit::Seconds), Axis::new(Unit::Number));
    let plot = plot.series("tasks running", Mark::Area, points(&running)).series(
        "CPU busy",
        Mark::Line,
        points(&totals.cpu),
    );
    let mut held = Vec::new();
    for pilot in pilots {
        spread(&mut held, pilot.start / slice_s, pilot.end / slice_s, pilot.cores);
    }
    if held.is_empty() { plot } else { plot.series("held by pilots", Mark::Dashed, points(&held)) }
}

fn apps(totals: &Totals) -> Table {
    let row = |(name, sums): (&String, &Sums)| {
        [
            Cell::Code(name.clone()),
            Cell::count(sums.done),
            Cell::count(sums.failed),
            Cell::seconds(sums.quantile(0.5)),
            Cell::seconds(sums.quantile(1.0)),
            Cell::Bar(sums.run_s, Unit::Seconds),
            Cell::seconds(sums.cpu_s),
            Cell::bytes(sums.read_bytes),
            Cell::bytes(sums.write_bytes),
        ]
    };
    Table::new([
        "App", "Done", "Failed", "Median", "Longest", "Run time", "CPU time", "Read", "Written",
    ])
    .rows(totals.apps.iter().map(row))
}

/// A histogram with buckets that end at 1, 2 and 5 of each power of ten.
fn durations(totals: &Totals) -> Columns {
    let all = || totals.apps.values().filter(|sums| sums.done > 0);
    let least = all().map(|sums| sums.quantile(0.0)).fold(f64::MAX, f64::min);
    let most = all().map(|sums| sums.quantile(1.0)).fold(0.0, f64::max);
    let mut edges: Vec<f64> = (-3..7)
        .flat_map(|power| [1.0, 2.0, 5.0].map(|step| step * 10f64.powi(power)))
        .filter(|edge| *edge >= least)
        .collect();
    edges.truncate(edges.partition_point(|edge| *edge < most) + 1);
    let columns = Columns::new(
        "Task durations, up to",
        Unit::Count,
        edges.iter().map(|edge| Unit::Seconds.format(*edge)),
    )
    .stacked();
    let mut busiest: Vec<_> = totals.apps.iter().collect();
    busiest.sort_by_key(|(_, sums)| std::cmp::Reverse(sums.done));
    busiest.into_iter().take(MAX_CHARTED).fold(columns, |columns, (name, sums)| {
        let within = edges
            .iter()
            .map(|edge| sums.durations.partition_point(|duration| f64::from(*duration) <= *edge));
        columns.series(
            name,
            within.scan(0, |before, count| Some((count - std::mem::replace(before, count)) as f64)),
        )
    })
}

fn sites(totals: &Totals) -> Table {
    let rows = totals.sites.iter().map(|(name, site)| {
        let Sums { attempts, done, failed, lost, staged_in, staged_out, .. } = site.sums;
        [
            Cell::Code(name.clone()),
            Cell::Bar(done as f64, Unit::Count),
            Cell::count(failed),
            Cell::count(lost),
            Cell::count(attempts - done - failed - lost),
            Cell::bytes(staged_in.bytes),
            Cell::seconds(staged_in.seconds),
            Cell::bytes(staged_out.bytes),
            Cell::seconds(staged_out.seconds),
        ]
    });
    Table::new([
        "Site",
        "Done",
        "Failed",
        "Lost",
        "Withdrawn",
        "Staged in",
        "In time",
        "Staged out",
        "Out time",
    ])
    .rows(rows)
}

/// Node time is the core time that pilots held or, on a site without them, that tasks did.
fn overheads(totals: &Totals, pilots: &[Pilot]) -> Table {
    let rows = totals.sites.iter().map(|(name, totals::SiteTotals { sums, .. })| {
        let held = pilots
            .iter()
            .filter(|pilot| pilot.site == *name)
            .map(|pilot| pilot.cores * (pilot.end - pilot.start))
            .reduce(|a, b| a + b);
        let node_s = held.unwrap_or(sums.turnaround_s - sums.submission_s - sums.queue_s);
        let mean = |total: f64| Cell::seconds(total / sums.started.max(1) as f64);
        let used = Cell::Number(sums.cpu_s / node_s.max(1e-9), Unit::Share);
        [
            Cell::Code(name.clone()),
            mean(sums.submission_s),
            mean(sums.queue_s),
            Cell::seconds(node_s),
            Cell::seconds(sums.cpu_s),
            used,
        ]
    });
    Table::new(["Site", "Mean submission", "Mean queue", "Node time", "CPU time", "Used"])
        .rows(rows)
}

/// How many attempts a site had and was allowed, from a moment on.
#[derive(Clone, Copy)]
struct Load {
    at: f64,
    permitted: f64,
    actual: f64,
}

/// A site's load over time. A limit far above any load is left out, since it would flatten the rest.
fn load(db: &Connection, site: &str, span_s: f64) -> rusqlite::Result<Markup> {
    let mut query =
        db.prepare_cached("SELECT at, permitted, actual FROM flow_load WHERE site = ?")?;
    let read = |row: &rusqlite::Row| {
        Ok(Load { at: row.get(0)?, permitted: row.get(1)?, actual: row.get(2)? })
    };
    let mut samples: Vec<Load> = query.query_map([site], read)?.collect::<Result<_, _>>()?;
    if let Some(&last) = samples.last() {
        samples.push(Load { at: last.at.max(span_s), ..last });
    }
    let plot = over_time(format!("Load on {site}"));
    let plot = plot.series("actual", Mark::Steps, samples.iter().map(|it| (it.at, it.actual)));
    let most = samples.iter().map(|it| it.actual).fold(1.0, f64::max);
    if samples.iter().any(|it| it.permitted > MAX_HEADROOM * most) {
        return Ok(plot.render());
    }
    let steps = samples
        .windows(2)
        .flat_map(|pair| [pair[0].at, pair[1].at].map(|at| (at, pair[0].permitted)));
    Ok(plot.series("permitted", Mark::Dashed, steps).render())
}

fn workers(totals: &Totals) -> Markup {
    let timelines =
        charted_sites(totals).filter(|(_, site)| !site.lanes.is_empty()).map(|(name, site)| {
            let mut lanes: Vec<_> = site.lanes.iter().collect();
            lanes.sort_by_key(|(worker, _)| worker.len());
            let timeline = Timeline::new(format!("Workers of {name}"), ["succeeded", "did not"]);
            lanes.into_iter().fold(timeline, |timeline, (worker, lane)| {
                timeline.lane(worker, lane.iter().copied())
            })
        });
    html! { @for timeline in timelines { (timeline) } }
}

fn attempts(db: &Connection, totals: &Totals) -> rusqlite::Result<Markup> {
    let mut query = db.prepare(&format!(
        "SELECT task, app, site, host, outcome, submitted, run_s, log FROM flow_attempt
         ORDER BY log = '', rowid LIMIT {MAX_LISTED}"
    ))?;
    let rows = query.query_map([], attempt_cells)?;
    let table = Table::new(["Task", "App", "Site", "Host", "Submitted", "Ran for", "Outcome"])
        .rows(rows.collect::<Result<Vec<_>, _>>()?);
    let count: u64 = totals.apps.values().map(|sums| sums.attempts).sum();
    let rest = format!(
        "These are {MAX_LISTED} of {}, failures first. The record's table `flow_attempt` has them all.",
        Unit::Count.of(count)
    );
    Ok(html! { (table) @if count > MAX_LISTED as u64 { (note(rest)) } })
}

fn attempt_cells(row: &rusqlite::Row) -> rusqlite::Result<[Cell; 7]> {
    let text = |name| row.get::<_, String>(name);
    let outcome = text("outcome")?;
    let log = format!("{:.1000}", text("log")?);
    let outcome = html! {
        @if log.is_empty() { (outcome) } @else { details { summary { (outcome) } pre { (log) } } }
    };
    Ok([
        Cell::count(row.get::<_, i64>("task")?.unsigned_abs()),
        Cell::Code(text("app")?),
        Cell::Code(text("site")?),
        Cell::Code(text("host")?),
        Cell::seconds(row.get("submitted")?),
        Cell::seconds(row.get("run_s")?),
        Cell::Markup(outcome),
    ])
}
