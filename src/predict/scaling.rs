//! Shows how a program scales: `predict --ranks`.

use maud::{Markup, Render};
use regatta_report::chart::{Axis, Mark, Plot};
use regatta_report::{Cell, Page, Panel, Table, Unit, beside, note};
use regatta_scaling::{Advice, Problem, Row, Study};
use regatta_sim::Machine;
use serde_json::json;

use super::shown::Shown;
use super::text;

/// The study and its advice in every form.
pub(super) fn shown(
    study: &Study,
    advice: &Advice,
    machine: Option<&Machine>,
) -> anyhow::Result<Shown> {
    let mut document = serde_json::to_value(study)?;
    document["machine"] = json!(machine.map(|machine| &machine.name));
    document["advice"] = serde_json::to_value(advice)?;
    let headline = headline(study, machine);
    let cells = cells(study);
    let mut lines = vec![headline.clone()];
    lines.extend(text::table(&cells));
    if !study.caveats.is_empty() {
        lines.push("the ranges are wide because:".to_owned());
        lines.extend(study.caveats.iter().map(|caveat| format!("  {caveat}")));
    }
    if study.rows.iter().all(|row| row.nodes == Some(row.ranks)) {
        lines.push(
            "this machine has one rank a node; give your nodes' cores with --set node.cores=N"
                .to_owned(),
        );
    }
    lines.push(advice.text.clone());

    let mut page = Page::new("How many nodes to ask for");
    page.facts.extend([advice.text.clone(), headline]);
    page.panels.push(Panel::new("Plots", beside(plots(study))));
    let rows = cells[1..].iter().map(|row| row.iter().cloned().map(Cell::Text).collect::<Vec<_>>());
    page.panels.push(Panel::new("Sizes", Table::new(cells[0].clone()).rows(rows)));
    if !study.caveats.is_empty() {
        page.panels.push(Panel::new("Why the ranges are wide", note(study.caveats.join("; "))));
    }
    Ok(Shown { document, lines, page })
}

fn headline(study: &Study, machine: Option<&Machine>) -> String {
    let problem = match study.problem {
        Problem::Fixed => "a fixed problem",
        Problem::Growing => "a problem that grows with the ranks",
    };
    let program = study
        .pattern
        .as_ref()
        .map_or("measured times of".to_owned(), |pattern| format!("a {pattern}, with"));
    let on = machine.map_or(String::new(), |machine| format!(", on {}", machine.name));
    let baseline = text::counted(study.baseline_ranks.into(), "rank");
    format!("{program} {problem}{on}; efficiency is against {baseline}")
}

/// The table, with its headings first. Columns that no row has are left out.
fn cells(study: &Study) -> Vec<Vec<String>> {
    let headings = ["ranks", "nodes", "time", "efficiency", "core-hours", "limited by"];
    let mut rows = vec![headings.map(String::from).to_vec()];
    rows.extend(study.rows.iter().map(row_cells));
    for column in (0..headings.len()).rev() {
        if rows[1..].iter().all(|row| row[column].is_empty()) {
            for row in &mut rows {
                row.remove(column);
            }
        }
    }
    rows
}

fn row_cells(row: &Row) -> Vec<String> {
    let with_range = |values: [f64; 3], show: fn(f64) -> String| {
        let [likely, low, high] = values.map(show);
        format!("{likely} ({low} to {high})")
    };
    let percent = |share: f64| format!("{:.0}%", 100.0 * share);
    let [fewest_hours, most_hours] = row.core_hours_range();
    let limits: Vec<_> =
        row.limits.iter().map(|limit| format!("{} {}", limit.call, percent(limit.share))).collect();
    vec![
        row.ranks.to_string(),
        row.nodes.map_or(String::new(), |nodes| nodes.to_string()),
        with_range([row.predicted_s, row.low_s, row.high_s], |seconds| {
            Unit::Seconds.format(seconds)
        }),
        with_range([row.efficiency, row.low_efficiency, row.high_efficiency], percent),
        with_range([row.core_hours, fewest_hours, most_hours], two_digits),
        limits.join(", "),
    ]
}

/// A number with two significant digits, or more if it is above 100.
fn two_digits(number: f64) -> String {
    let decimals = (1.0 - number.log10().floor()).clamp(0.0, 9.0) as usize;
    format!("{number:.decimals$}")
}

fn plots(study: &Study) -> [Markup; 3] {
    let plot = |title: &str, axis: Axis, values: fn(&Row) -> [f64; 3]| {
        let line =
            |at: usize| study.rows.iter().map(move |row| (f64::from(row.ranks), values(row)[at]));
        Plot::new(title, Axis::new(Unit::Count).label("ranks").log(), axis)
            .series("likely", Mark::Dotted, line(0))
            .series("low", Mark::Dashed, line(1))
            .series("high", Mark::Dashed, line(2))
            .render()
    };
    [
        plot("Time", Axis::new(Unit::Seconds).log(), |row| {
            [row.predicted_s, row.low_s, row.high_s]
        }),
        plot("Efficiency", Axis::new(Unit::Share), |row| {
            [row.efficiency, row.low_efficiency, row.high_efficiency]
        }),
        plot("Core-hours", Axis::new(Unit::Number), |row| {
            let [low, high] = row.core_hours_range();
            [row.core_hours, low, high]
        }),
    ]
}
