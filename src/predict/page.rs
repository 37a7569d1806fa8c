//! A prediction, as a page.

use maud::{Render, html};
use regatta_report::chart::{Interval, Timeline};
use regatta_report::{Cell, Figure, Page, Panel, Table, Unit, beside, note};
use regatta_sim::{Activity, Machine, Prediction, Range, Span, Time};

use super::text;

/// How many ranks the timeline shows.
pub(super) const LANES: u32 = 32;

pub(super) fn prediction(prediction: &Prediction, range: &Range, machine: &Machine) -> Page {
    let mut page = Page::new(format!("Prediction for {}", prediction.machine));
    page.facts.push(text::headline(prediction));
    page.facts.extend((!machine.description.is_empty()).then(|| machine.description.clone()));
    page.facts.push(format!("{} {}", text::likely(range), range.reasons.join("; ")));
    page.figures.push(Figure::new("Predicted", prediction.time.seconds(), Unit::Seconds));
    for activity in Activity::ALL.into_iter().filter(|&a| prediction.split.of(a) > Time::ZERO) {
        let label = activity.name()[..1].to_uppercase() + &activity.name()[1..];
        page.figures.push(Figure::new(
            label,
            prediction.split.of(activity).seconds(),
            Unit::Seconds,
        ));
    }
    page.figures.push(Figure::new("Messages", prediction.messages as f64, Unit::Count));
    page.panels.extend(
        text::cut_short(prediction).map(|why| Panel::new("Incomplete", html! { pre { (why) } })),
    );
    page.panels.push(Panel::new("Timeline", timeline(prediction)));
    page.panels.push(Panel::new("Critical path", critical_path(prediction)));
    let link = |link: &regatta_sim::LinkLoad| {
        [Cell::Text(link.name.clone()), Cell::bytes(link.bytes), Cell::Bar(link.busy, Unit::Share)]
    };
    let links = Table::new(["Link", "Carried", "Busy"]).rows(prediction.links.iter().map(link));
    page.panels.push(Panel::new("Busiest links", links));
    page.panels
        .extend((!machine.source.is_empty()).then(|| Panel::new("Machine", note(&machine.source))));
    page
}

fn timeline(prediction: &Prediction) -> Timeline {
    let shown = prediction.ranks.min(LANES);
    let mut lanes = vec![Vec::new(); shown as usize];
    for &Span { rank, activity, start, end, .. } in
        prediction.spans.iter().filter(|span| span.rank < shown)
    {
        lanes[rank as usize].push(Interval {
            start: start.seconds(),
            end: end.seconds(),
            kind: activity as usize,
        });
    }
    let kinds = 1 + lanes.iter().flatten().map(|interval| interval.kind).max().unwrap_or(0);
    let title = if shown < prediction.ranks {
        format!("The first {shown} ranks")
    } else {
        "Each rank".into()
    };
    let timeline =
        Timeline::new(title, Activity::ALL[..kinds].iter().map(|activity| activity.name()));
    (0..)
        .zip(lanes)
        .fold(timeline, |timeline, (rank, lane)| timeline.lane(format!("rank {rank}"), lane))
}

fn critical_path(prediction: &Prediction) -> impl Render {
    let path = &prediction.critical_path;
    let row =
        |name: String, time: Time| [Cell::Text(name), Cell::Bar(time.seconds(), Unit::Seconds)];
    let ranks = path.ranks.iter().map(|&(rank, time)| row(format!("rank {rank}"), time));
    let calls = path.calls.iter().map(|(call, time)| row(call.clone(), *time));
    let tables = [
        Table::new(["Compute on", "Time"]).rows(ranks),
        Table::new(["Transfers for", "Time"]).rows(calls),
    ];
    let summary = format!(
        "Only this chain decides the run's length: {} of compute, {} of transfers and {} else.",
        path.compute, path.transfer, path.other
    );
    html! { (beside(tables.map(|table| table.render()))) (note(summary)) }
}
