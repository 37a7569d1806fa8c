//! Two runs side by side.

use maud::{Render, html};
use regatta_text::printable;
use serde_json::Value;

use crate::page::{Page, Panel, beside, note};
use crate::report::Report;
use crate::table::{Cell, Table};
use crate::unit::Unit;

/// A run and the one it is measured against.
#[derive(Debug)]
pub struct Comparison<'a> {
    /// The run that is looked at.
    pub run: &'a Report,
    /// The run that it is measured against.
    pub against: &'a Report,
}

/// A figure of either run. One that a run lacks is NaN, which prints as a dash.
struct Row<'a> {
    label: &'a str,
    unit: Unit,
    run: f64,
    against: f64,
}

impl Row<'_> {
    fn change(&self) -> String {
        if self.run == self.against {
            return "same".into();
        }
        match self.run / self.against {
            ratio if !ratio.is_finite() => "–".into(),
            ratio @ 2.0.. => format!("{}×", Unit::Number.format(ratio)),
            ratio => format!("{:+.1}%", (ratio - 1.0) * 100.0),
        }
    }
}

impl Comparison<'_> {
    fn both(&self) -> [&Report; 2] {
        [self.run, self.against]
    }

    fn rows(&self) -> Vec<Row<'_>> {
        let mut rows: Vec<Row> = Vec::new();
        for figure in self.run.figures.iter().chain(&self.against.figures) {
            if rows.iter().all(|row| row.label != figure.label) {
                let [run, against] = self.both().map(|report| {
                    report
                        .figures
                        .iter()
                        .find(|f| f.label == figure.label)
                        .map_or(f64::NAN, |f| f.value)
                });
                rows.push(Row { label: &figure.label, unit: figure.unit, run, against });
            }
        }
        rows
    }

    /// The first run's document, with the other's under `against`.
    pub fn to_json(&self) -> Value {
        let mut document = self.run.to_json();
        document["against"] = self.against.to_json();
        document
    }

    /// A table of both runs for a terminal.
    pub fn summary(&self) -> Vec<String> {
        let [run, against] = self.both().map(|report| report.header.run.as_str());
        let [found, found_against] = self.both().map(|report| {
            let mut kinds: Vec<_> =
                report.findings.iter().map(|finding| finding.kind.name()).collect();
            kinds.dedup();
            if kinds.is_empty() { "none".into() } else { kinds.join(", ") }
        });
        let width =
            [run, against, &found, &found_against].map(str::len).into_iter().fold(0, usize::max);
        let line = |label: &str, a: &str, b: &str, change: &str| {
            printable(format!("{label:<18} {a:>width$}  {b:>width$}  {change:>8}").trim_end())
        };
        let mut lines = vec![line("", run, against, "change")];
        lines.extend(self.rows().iter().map(|row| {
            line(row.label, &row.unit.format(row.run), &row.unit.format(row.against), &row.change())
        }));
        lines.push(line("Findings", &found, &found_against, ""));
        lines
    }

    /// A page with each panel of both runs side by side.
    pub fn page(&self) -> Page {
        let rows = self.rows().into_iter().map(|row| {
            let [run, against] = [row.run, row.against].map(|value| Cell::Number(value, row.unit));
            [Cell::Text(row.label.into()), run, against, Cell::Text(row.change())]
        });
        let [run, against] = self.both().map(|report| report.header.run.as_str());
        let titled =
            |report: &Report, body| html! { h3 { "Run " (report.header.run.as_str()) } (body) };
        let mut panels = vec![
            Panel::new("Side by side", Table::new(["", run, against, "Change"]).rows(rows)),
            Panel::new(
                "Findings",
                beside(self.both().map(|report| titled(report, report.findings_markup()))),
            ),
        ];
        for Panel { title, .. } in self.run.panels.iter().chain(&self.against.panels) {
            if panels.iter().all(|panel| panel.title != *title) {
                let sides = self.both().map(|report| {
                    let panel = report.panels.iter().find(|panel| panel.title == *title);
                    titled(
                        report,
                        panel.map_or_else(|| note("Not in this run."), |p| p.body.render()),
                    )
                });
                panels.push(Panel::new(title, beside(sides)));
            }
        }
        Page {
            title: format!("{} against {}", self.run.name(), self.against.name()),
            facts: self
                .both()
                .map(|report| format!("{}: {}", report.header.run, report.command()))
                .into(),
            panels,
            ..Page::default()
        }
    }
}
