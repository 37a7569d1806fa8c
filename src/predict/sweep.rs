//! `--sweep`: one prediction for each combination of values, and which are worth their price.

use std::collections::BTreeMap;

use anyhow::{anyhow, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use maud::{Markup, Render};
use rayon::prelude::*;
use regatta_report::chart::{Axis, Columns, Mark, Plot};
use regatta_report::{Cell, Page, Panel, Table, Unit, beside};
use regatta_sim::{Activity, Machine, Prediction, Time, replay};
use regatta_trace::Trace;
use serde_json::{Value, json};

use super::{Args, Setting, Shown, machine_file, setting, text};

const MAX_POINTS: usize = 10_000;

/// The keys to vary, and the machine for each combination. The last key varies fastest.
pub(super) struct Sweep {
    axes: Vec<(String, Vec<String>)>,
    machines: Vec<(Vec<Setting>, Machine)>,
}

struct Point<'a> {
    settings: &'a [Setting],
    outcome: Result<Prediction, regatta_sim::Error>,
}

impl Sweep {
    /// Builds every machine first, so that a mistake in the last does not wait for the others.
    pub(super) fn plan(args: &Args) -> anyhow::Result<Option<Self>> {
        let (mut axes, mut combinations) = (Vec::new(), vec![Vec::new()]);
        for text in &args.sweep {
            let (key, values) =
                setting(text).map_err(|_| anyhow!("--sweep {text}: write KEY=V1,V2"))?;
            let values: Vec<_> = values.split(',').map(|value| value.trim().to_owned()).collect();
            ensure!(axes.iter().all(|(known, _)| *known != key), "--sweep {key} is given twice");
            ensure!(
                combinations.len() * values.len() <= MAX_POINTS,
                "a sweep may have at most {MAX_POINTS} points"
            );
            let pairs = combinations
                .iter()
                .flat_map(|before| values.iter().map(move |value| (before, value)));
            combinations = pairs
                .map(|(before, value)| [&before[..], &[(key.clone(), value.clone())]].concat())
                .collect();
            axes.push((key, values));
        }
        let mut files = BTreeMap::new();
        let mut build = |settings: Vec<Setting>| {
            let (named, keys): (Vec<_>, Vec<_>) =
                settings.iter().cloned().partition(|(key, _)| key == "machine");
            let name = named.first().map(|named| &named.1).or(args.machine.as_ref());
            let name = name.unwrap_or_else(|| super::no_machine());
            if !files.contains_key(name) {
                files.insert(name.clone(), machine_file(name)?);
            }
            anyhow::Ok((settings, files[name].machine(&[&args.set[..], &keys].concat())?))
        };
        if axes.is_empty() {
            return Ok(None);
        }
        Ok(Some(Self {
            machines: combinations.into_iter().map(&mut build).collect::<Result<_, _>>()?,
            axes,
        }))
    }

    pub(super) fn first_machine(&self) -> Option<&str> {
        self.axes.iter().find(|axis| axis.0 == "machine").map(|axis| axis.1[0].as_str())
    }

    /// Predicts every point. `base` is the machine with nothing swept.
    pub(super) fn run(&self, args: &Args, trace: &Trace, base: &Machine) -> anyhow::Result<Shown> {
        let style = ProgressStyle::with_template("{pos}/{len} machines {wide_bar} {eta}")?;
        let bar = ProgressBar::new(self.machines.len() as u64).with_style(style);
        let points = self.machines.par_iter().with_max_len(1);
        let points: Vec<_> = points
            .map(|(settings, machine)| Point {
                settings,
                outcome: replay(trace, machine, args.options()),
            })
            .inspect(|_| bar.inc(1))
            .collect();
        bar.finish_and_clear();
        if let (Err(error), true) =
            (&points[0].outcome, points.iter().all(|point| point.outcome.is_err()))
        {
            return Err(anyhow!("{error}"));
        }
        let frontier = frontier(&points);
        let in_time = |deadline| {
            frontier.iter().copied().find(|&index| points[index].time() <= Some(deadline))
        };
        let cheapest = args.deadline.and_then(in_time).map(|index| &points[index]);
        if let Some(path) = &args.csv {
            crate::whole_file::write(path, self.csv(&points, &frontier)?)?;
        }
        let plain = args.json.then(|| replay(trace, base, args.options()).ok()).flatten();
        let mut document =
            json!({"predicted_s": null, "ranks": trace.ranks(), "machine": base.name});
        document = plain.map_or(Ok(document), serde_json::to_value)?;
        document["sweep"] =
            (0..).zip(&points).map(|(i, point)| point.json(frontier.contains(&i))).collect();
        document["cheapest"] = cheapest.map(|point| point.json(true)).into();
        let verdict = args.deadline.map(|deadline| match cheapest {
            Some(point) => format!("cheapest within {deadline}: {}", point.label()),
            None if frontier.is_empty() => "no machine has a price: set `node.price`".to_owned(),
            None => format!("no machine finishes within {deadline}"),
        });
        let mut page = self.page(&points, &frontier);
        page.facts.extend(verdict.clone());
        let mut lines = self.lines(&points, &frontier);
        lines.extend(verdict);
        Ok((document, lines, page))
    }

    fn keys(&self) -> impl Iterator<Item = String> {
        self.axes.iter().map(|axis| axis.0.clone())
    }

    fn lines(&self, points: &[Point<'_>], frontier: &[usize]) -> Vec<String> {
        let found = || points.iter().filter_map(|point| point.outcome.as_ref().ok());
        let occurs = |&activity: &Activity| {
            Activity::ALL[..3].contains(&activity)
                || found().any(|one| one.split.of(activity) > Time::ZERO)
        };
        let parts: Vec<_> = Activity::ALL.into_iter().filter(occurs).collect();
        let headings = ["predicted"].into_iter().chain(parts.iter().map(|part| part.name()));
        let headings = headings.chain((!frontier.is_empty()).then_some("price"));
        let mut rows = vec![self.keys().chain(headings.map(String::from)).collect()];
        let mut remarks = Vec::new();
        for (index, point) in points.iter().enumerate() {
            let mut row: Vec<_> = point.values().collect();
            match &point.outcome {
                Ok(found) => {
                    row.push(found.time.to_string());
                    row.extend(parts.iter().map(|&activity| found.split.of(activity).to_string()));
                    let mark = if frontier.contains(&index) { " *" } else { "" };
                    row.extend(found.price.map(|price| Unit::Count.format(price) + mark));
                }
                Err(error) => {
                    row.push("none".into());
                    remarks.push(format!("{}: {error}", point.label()));
                }
            }
            rows.push(row);
        }
        remarks.extend(
            (!frontier.is_empty()).then(|| "* no other machine is both faster and cheaper".into()),
        );
        remarks
            .extend(points.iter().find_map(|point| text::cut_short(point.outcome.as_ref().ok()?)));
        [text::table(&rows), remarks].concat()
    }

    fn csv(&self, points: &[Point<'_>], frontier: &[usize]) -> anyhow::Result<Vec<u8>> {
        let mut columns = vec!["predicted_s".to_owned()];
        columns.extend(Activity::ALL.map(|activity| format!("{}_s", activity.name())));
        columns.extend(["price", "frontier"].map(String::from));
        let mut csv = csv::Writer::from_writer(Vec::new());
        csv.write_record(self.keys().chain(columns.clone()))?;
        for (index, point) in points.iter().enumerate() {
            let json = point.json(frontier.contains(&index));
            let cell = |column: &String| {
                if json[column].is_null() { String::new() } else { json[column].to_string() }
            };
            csv.write_record(point.values().chain(columns.iter().map(cell)))?;
        }
        Ok(csv.into_inner()?)
    }

    fn page(&self, points: &[Point<'_>], frontier: &[usize]) -> Page {
        let mut page =
            Page::new(format!("Sweep of {}", self.keys().collect::<Vec<_>>().join(", ")));
        let mut charts: Vec<_> =
            (0..self.axes.len()).map(|axis| self.chart(points, axis)).collect();
        if !frontier.is_empty() {
            let place = |point: &Point<'_>| Some((point.price()?, point.time()?.seconds()));
            let plot = Plot::new(
                "Time against price",
                Axis::new(Unit::Number).label("price"),
                Axis::new(Unit::Seconds),
            );
            let plot = plot.series("machines", Mark::Dots, points.iter().filter_map(place));
            charts.push(
                plot.series(
                    "frontier",
                    Mark::Dotted,
                    frontier.iter().filter_map(|&i| place(&points[i])),
                )
                .render(),
            );
        }
        page.panels.push(Panel::new("Plots", beside(charts)));
        let row = |point: &Point<'_>| {
            let figures = [
                Cell::Bar(point.seconds(), Unit::Seconds),
                Cell::Number(point.price().unwrap_or(f64::NAN), Unit::Count),
            ];
            point.values().map(Cell::Code).chain(figures).collect::<Vec<_>>()
        };
        let table = Table::new(self.keys().chain(["Predicted".into(), "Price".into()]));
        page.panels.push(Panel::new("Machines", table.rows(points.iter().map(row))));
        page
    }

    /// Time by one key, with a series for each of the first few combinations of the others.
    fn chart(&self, points: &[Point<'_>], axis: usize) -> Markup {
        let (key, values) = &self.axes[axis];
        let stride: usize = self.axes[axis + 1..].iter().map(|axis| axis.1.len()).product();
        let firsts =
            (0..points.len()).filter(|index| (index / stride).is_multiple_of(values.len())).take(6);
        let add = |chart: Columns, first: usize| {
            let others = points[first].values().enumerate().filter(|other| other.0 != axis);
            let name = others.map(|other| other.1).collect::<Vec<_>>().join(", ");
            chart
                .series(name, (0..values.len()).map(|step| points[first + step * stride].seconds()))
        };
        firsts
            .fold(Columns::new(format!("Time by {key}"), Unit::Seconds, values.clone()), add)
            .render()
    }
}

impl Point<'_> {
    fn time(&self) -> Option<Time> {
        self.outcome.as_ref().ok().map(|prediction| prediction.time)
    }

    fn seconds(&self) -> f64 {
        self.time().map_or(f64::NAN, Time::seconds)
    }

    fn price(&self) -> Option<f64> {
        self.outcome.as_ref().ok()?.price
    }

    fn values(&self) -> impl Iterator<Item = String> {
        self.settings.iter().map(|setting| setting.1.clone())
    }

    fn label(&self) -> String {
        self.settings
            .iter()
            .map(|(key, value)| format!("{key}={value}"))
            .collect::<Vec<_>>()
            .join(" ")
    }

    fn json(&self, on_frontier: bool) -> Value {
        let mut json = match &self.outcome {
            Ok(prediction) => json!(prediction.split),
            Err(error) => json!({"error": error.to_string()}),
        };
        json["settings"] = json!(self.settings.iter().cloned().collect::<BTreeMap<_, _>>());
        (json["predicted_s"], json["price"]) = (json!(self.time()), json!(self.price()));
        json["frontier"] = on_frontier.into();
        json
    }
}

/// The points that no other beats in both price and time, cheapest first.
fn frontier(points: &[Point<'_>]) -> Vec<usize> {
    let mut priced: Vec<_> = (0..)
        .zip(points)
        .filter_map(|(i, point)| Some((point.price()?, point.time()?, i)))
        .collect();
    priced.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
    priced.dedup_by(|dearer, kept| dearer.1 >= kept.1);
    priced.into_iter().map(|point| point.2).collect()
}
