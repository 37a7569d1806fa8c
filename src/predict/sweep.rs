//! Shows a sweep: one prediction for each combination of values.

use std::collections::BTreeMap;

use indicatif::{ProgressBar, ProgressStyle};
use maud::{Markup, Render};
use regatta_host::whole_file;
use regatta_report::chart::{Axis, Columns, Mark, Plot};
use regatta_report::{Cell, Page, Panel, Table, Unit, beside};
use regatta_sim::machine::Setting;
use regatta_sim::sweep::{Point, Sweep, cheapest_within, frontier};
use regatta_sim::{Activity, Machine, Time, replay};
use regatta_text::spreadsheet_cell;
use regatta_trace::Trace;
use serde_json::{Value, json};

use super::args::Args;
use super::shown::Shown;
use super::text;

/// The most series in one chart.
const MAX_SERIES: usize = 6;

/// A sweep that has been run.
struct Results<'a> {
    sweep: &'a Sweep,
    points: Vec<Point<'a>>,
    /// The indexes of the points that no other beats in both price and time.
    frontier: Vec<usize>,
}

/// Predicts every point. `base` is the machine with nothing swept.
pub(super) fn run(
    sweep: &Sweep,
    args: &Args,
    trace: &Trace,
    base: &Machine,
) -> anyhow::Result<Shown> {
    let style = ProgressStyle::with_template("{pos}/{len} machines {wide_bar} {eta}")?;
    let bar = ProgressBar::new(sweep.size() as u64).with_style(style);
    let points = sweep.run(trace, args.options(), || bar.inc(1));
    bar.finish_and_clear();
    let points = points?;
    let results = Results { sweep, frontier: frontier(&points), points };
    if let Some(path) = &args.csv {
        whole_file::write(path, results.csv()?)?;
    }
    let mut document = json!({"predicted_s": null, "ranks": trace.ranks(), "machine": base.name});
    if args.json
        && let Ok(unswept) = replay(trace, base, args.options())
    {
        document = serde_json::to_value(unswept)?;
    }
    document["sweep"] = (0..results.points.len()).map(|index| results.json(index)).collect();
    let cheapest = args.deadline.and_then(|deadline| cheapest_within(&results.points, deadline));
    document["cheapest"] = cheapest.map(|point| point_json(point, true)).into();
    let verdict = args.deadline.map(|deadline| match cheapest {
        Some(point) => format!("cheapest within {deadline}: {}", label(point)),
        None if results.frontier.is_empty() => {
            "no machine has a price: set `node.price`".to_owned()
        }
        None => format!("no machine finishes within {deadline}"),
    });
    let mut page = results.page();
    page.facts.extend(verdict.clone());
    let mut lines = results.lines();
    lines.extend(verdict);
    Ok(Shown { document, lines, page })
}

impl Results<'_> {
    fn keys(&self) -> impl Iterator<Item = String> {
        self.sweep.axes.iter().map(|axis| axis.key.clone())
    }

    fn json(&self, index: usize) -> Value {
        point_json(&self.points[index], self.frontier.contains(&index))
    }

    fn lines(&self) -> Vec<String> {
        let predictions = || self.points.iter().filter_map(|point| point.outcome.as_ref().ok());
        let occurs = |&activity: &Activity| {
            Activity::ALL[..3].contains(&activity)
                || predictions().any(|one| one.split.of(activity) > Time::ZERO)
        };
        let parts: Vec<_> = Activity::ALL.into_iter().filter(occurs).collect();
        let priced = !self.frontier.is_empty();
        let headings = ["predicted"].into_iter().chain(parts.iter().map(|part| part.name()));
        let headings = headings.chain(priced.then_some("price"));
        let mut rows = vec![self.keys().chain(headings.map(String::from)).collect()];
        let mut remarks = Vec::new();
        for (index, point) in self.points.iter().enumerate() {
            let mut row: Vec<_> = values(point).collect();
            match &point.outcome {
                Ok(found) => {
                    row.push(found.time.to_string());
                    row.extend(parts.iter().map(|&activity| found.split.of(activity).to_string()));
                    let mark = if self.frontier.contains(&index) { " *" } else { "" };
                    row.extend(found.price.map(|price| Unit::Count.format(price) + mark));
                }
                Err(error) => {
                    row.push("none".into());
                    remarks.push(format!("{}: {error}", label(point)));
                }
            }
            rows.push(row);
        }
        if priced {
            remarks.push("* no other machine is both faster and cheaper".into());
        }
        remarks.extend(predictions().find_map(text::cut_short));
        [text::table(&rows), remarks].concat()
    }

    fn csv(&self) -> anyhow::Result<Vec<u8>> {
        let mut columns = vec!["predicted_s".to_owned()];
        columns.extend(Activity::ALL.map(|activity| format!("{}_s", activity.name())));
        columns.extend(["price", "frontier"].map(String::from));
        let mut csv = csv::Writer::from_writer(Vec::new());
        csv.write_record(self.keys().chain(columns.clone()))?;
        for (index, point) in self.points.iter().enumerate() {
            let json = self.json(index);
            let cell = |column: &String| {
                if json[column].is_null() { String::new() } else { json[column].to_string() }
            };
            let settings = values(point).map(|value| spreadsheet_cell(&value).to_string());
            csv.write_record(settings.chain(columns.iter().map(cell)))?;
        }
        Ok(csv.into_inner()?)
    }

    fn page(&self) -> Page {
        let mut page =
            Page::new(format!("Sweep of {}", self.keys().collect::<Vec<_>>().join(", ")));
        let mut charts: Vec<_> = (0..self.sweep.axes.len()).map(|axis| self.chart(axis)).collect();
        if !self.frontier.is_empty() {
            charts.push(self.time_against_price());
        }
        page.panels.push(Panel::new("Plots", beside(charts)));
        let row = |point: &Point<'_>| {
            let figures = [
                Cell::Bar(seconds(point), Unit::Seconds),
                Cell::Number(point.price().unwrap_or(f64::NAN), Unit::Count),
            ];
            values(point).map(Cell::Code).chain(figures).collect::<Vec<_>>()
        };
        let table = Table::new(self.keys().chain(["Predicted".into(), "Price".into()]));
        page.panels.push(Panel::new("Machines", table.rows(self.points.iter().map(row))));
        page
    }

    fn time_against_price(&self) -> Markup {
        let place = |point: &Point<'_>| Some((point.price()?, point.time()?.seconds()));
        let frontier = self.frontier.iter().filter_map(|&index| place(&self.points[index]));
        Plot::new(
            "Time against price",
            Axis::new(Unit::Number).label("price"),
            Axis::new(Unit::Seconds),
        )
        .series("machines", Mark::Dots, self.points.iter().filter_map(place))
        .series("frontier", Mark::Dotted, frontier)
        .render()
    }

    /// Time by one key, with a series for each of the first few combinations of the others.
    fn chart(&self, axis: usize) -> Markup {
        let shown = &self.sweep.axes[axis];
        let steps = shown.values.len();
        let stride: usize =
            self.sweep.axes[axis + 1..].iter().map(|axis| axis.values.len()).product();
        let firsts = (0..self.points.len()).filter(|index| (index / stride).is_multiple_of(steps));
        let mut chart =
            Columns::new(format!("Time by {}", shown.key), Unit::Seconds, shown.values.clone());
        for first in firsts.take(MAX_SERIES) {
            let mut others: Vec<_> = values(&self.points[first]).collect();
            others.remove(axis);
            let times = (0..steps).map(|step| seconds(&self.points[first + step * stride]));
            chart = chart.series(others.join(", "), times);
        }
        chart.render()
    }
}

fn seconds(point: &Point<'_>) -> f64 {
    point.time().map_or(f64::NAN, Time::seconds)
}

fn values(point: &Point<'_>) -> impl Iterator<Item = String> {
    point.settings.iter().map(|setting| setting.value.clone())
}

fn label(point: &Point<'_>) -> String {
    point.settings.iter().map(Setting::to_string).collect::<Vec<_>>().join(" ")
}

fn point_json(point: &Point<'_>, on_frontier: bool) -> Value {
    let mut json = match &point.outcome {
        Ok(prediction) => json!(prediction.split),
        Err(error) => json!({"error": error.to_string()}),
    };
    let settings = point.settings.iter().map(|setting| (&setting.key, &setting.value));
    json["settings"] = json!(settings.collect::<BTreeMap<_, _>>());
    json["predicted_s"] = json!(point.time());
    json["price"] = json!(point.price());
    json["frontier"] = on_frontier.into();
    json
}
