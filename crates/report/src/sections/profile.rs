//! The CPU profile: a flame graph, and the functions that ran most.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use maud::{Markup, html};
use regatta_record::profile::Profile;
use regatta_record::{Error, Record};
use serde_json::json;

use crate::page::note;
use crate::report::Report;
use crate::table::{Cell, Table};
use crate::unit::Unit;

/// The narrowest frame that is drawn, as a share of all samples. With the depth of a stack, it
/// bounds the size of the graph.
const NARROWEST: f64 = 0.004;
const ROW: usize = 20;
const FUNCTIONS: usize = 50;
const RANKS: usize = 64;

pub(super) fn add(record: &Record, report: &mut Report) -> Result<(), Error> {
    let Some(profile) = record.get::<Profile>()? else { return Ok(()) };
    let samples = profile.samples();
    let seconds = |samples: u64| samples as f64 / f64::from(profile.hertz.max(1));
    let share = |part: u64| part as f64 / samples as f64;
    let functions = hottest(&profile);
    let listed = functions.iter().map(|&(name, own, total)| json!({ "name": name, "self_s": seconds(own), "total_s": seconds(total) }));
    let mut ranks = Vec::from_iter(&profile.ranks);
    ranks.sort_by_key(|rank| rank.rank);
    let by_rank = ranks.iter().map(|rank| {
        json!({ "rank": rank.rank, "cpu_s": seconds(rank.samples), "mpi_s": seconds(rank.mpi_samples), "hottest": rank.hottest })
    });
    report.json.insert(
        "profile".into(),
        json!({ "samples": samples, "functions": Vec::from_iter(listed), "ranks": Vec::from_iter(by_rank) }),
    );
    let Some((name, own, _)) = functions.first() else {
        report.panel("CPU profile", note("The job used too little CPU time to be sampled."));
        return Ok(());
    };
    report.lines.push(format!(
        "hottest function: {name}, with {} of the CPU time",
        Unit::Share.format(share(*own))
    ));
    let rows = functions.iter().map(|&(name, own, total)| {
        [
            Cell::Code(name.into()),
            Cell::Bar(share(own), Unit::Share),
            Cell::seconds(seconds(own)),
            Cell::seconds(seconds(total)),
        ]
    });
    // The ranks that computed most come first, since the others wait for them.
    ranks.sort_by_key(|rank| Reverse(rank.samples.saturating_sub(rank.mpi_samples)));
    let rank_rows = ranks.iter().take(RANKS).map(|rank| {
        [
            Cell::count(rank.rank.into()),
            Cell::Bar(seconds(rank.samples.saturating_sub(rank.mpi_samples)), Unit::Seconds),
            Cell::Bar(seconds(rank.mpi_samples), Unit::Seconds),
            Cell::Code(rank.hottest.clone()),
        ]
    });
    let body = html! {
        (flame_graph(&profile))
        (note(format!(
            "{} of CPU time. A name in brackets is a file without symbols.",
            Unit::Seconds.format(seconds(samples))
        )))
        (Table::new(["Function", "Share", "In itself", "With its callees"]).rows(rows))
        @if ranks.len() > 1 { (Table::new(["Rank", "Outside MPI", "In MPI", "Hottest function"]).rows(rank_rows)) }
    };
    report.panel("CPU profile", body);
    Ok(())
}

/// Functions with their own samples and those with their callees', hottest first.
fn hottest(profile: &Profile) -> Vec<(&str, u64, u64)> {
    let mut functions: HashMap<&str, (u64, u64)> = HashMap::new();
    for (stack, samples) in &profile.stacks {
        functions.entry(stack.rsplit('\n').next().unwrap_or(stack)).or_default().0 += samples;
        for name in stack.split('\n').collect::<HashSet<_>>() {
            functions.entry(name).or_default().1 += samples;
        }
    }
    let ran = functions.into_iter().filter(|(_, (own, _))| *own > 0);
    let mut functions: Vec<_> = ran.map(|(name, (own, total))| (name, own, total)).collect();
    functions.sort_by_key(|&(name, own, _)| (Reverse(own), name));
    functions.truncate(FUNCTIONS);
    functions
}

#[derive(Default)]
struct Frame<'a> {
    samples: u64,
    callees: BTreeMap<&'a str, Frame<'a>>,
}

/// Callers lie below their callees, and a frame is as wide as its share of the samples.
fn flame_graph(profile: &Profile) -> Markup {
    let mut root = Frame::default();
    for (stack, samples) in &profile.stacks {
        stack.split('\n').take(70).fold(&mut root, |caller, name| {
            let frame = caller.callees.entry(name).or_default();
            frame.samples += samples;
            frame
        });
    }
    let all = profile.samples() as f64;
    let (mut placed, mut waiting) = (Vec::new(), vec![(&root, 0.0, 0)]);
    while let Some((caller, mut left, depth)) = waiting.pop() {
        for (name, frame) in &caller.callees {
            let width = frame.samples as f64 / all;
            if width >= NARROWEST {
                placed.push((*name, left, width, depth));
                waiting.push((frame, left, depth + 1));
            }
            left += width;
        }
    }
    let rows = placed.iter().map(|frame| frame.3 + 1).max().unwrap_or(1);
    html! {
        svg.flames width="100%" height=(rows * ROW) role="img" aria-label="Flame graph" {
            @for (name, left, width, depth) in placed {
                svg x=(format!("{:.2}%", left * 100.0)) width=(format!("{:.2}%", width * 100.0))
                    y=((rows - 1 - depth) * ROW) height=(ROW) {
                    title { (name) ": " (Unit::Share.format(width)) }
                    rect.(if name.starts_with('[') { "c7" } else if depth == 0 { "c0" } else { "c1" }) width="100%" height=(ROW) rx="3" {}
                    @if width >= 0.02 { text x="5" y="14" { (name) } }
                }
            }
        }
    }
}
