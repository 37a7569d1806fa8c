//! What `-report` saw of a flow's tasks: where each app's time went, and findings by app.

use std::collections::BTreeSet;

use regatta_record::flow::{ObservedApp, ObservedCommand, ObservedTasks};
use regatta_record::job::{Job, Rank};
use regatta_record::usage::RankUsage;
use regatta_record::{Header, NumberSet};
use serde_json::json;

use crate::finding::{Finding, FindingKind, Fix};
use crate::findings;
use crate::observed::{Observed, TimeSplit};
use crate::report::Report;
use crate::sections::io;
use crate::table::{Cell, Table};
use crate::unit::Unit;

/// The most findings of this kind that a report has, over all apps.
const MAX_FINDINGS: usize = 10;

pub(super) fn add(tasks: ObservedTasks, report: &mut Report) {
    let mut findings = Vec::new();
    let mut rows = Vec::new();
    for (name, app) in &tasks.apps {
        if app.unobserved > 0 {
            report.gaps.push(format!(
                "{} commands of `{name}` did not load the recorder: its program is static, set-uid or built for another processor.",
                Unit::Count.of(app.unobserved)
            ));
        }
        if app.wall_s <= 0.0 {
            continue;
        }
        findings.extend(findings_of(name, app, &report.header));
        let time = time_of(app);
        let listed = report.json["tasks"]["apps"].as_array_mut().into_iter().flatten();
        for entry in listed.filter(|entry| entry["name"] == *name) {
            entry["time"] = json!(time);
        }
        let [compute, mpi, io, startup] = time.parts().map(|it| Cell::Bar(it.share, Unit::Share));
        rows.push([Cell::Code(name.clone()), Cell::seconds(app.wall_s), compute, mpi, io, startup]);
    }
    findings.sort_by(|a, b| b.saves_s.unwrap_or(0.0).total_cmp(&a.saves_s.unwrap_or(0.0)));
    findings.truncate(MAX_FINDINGS);
    report.findings.extend(findings.into_iter().map(move_saving_to_text));
    let table = Table::new(["App", "Run time", "Compute", "MPI", "I/O", "Start-up"]).rows(rows);
    report.panel("Where each app's time went", table);
    io::add(&Observed { io: Some(tasks.io), ..Observed::blank(report.header.clone()) }, report);
}

fn time_of(app: &ObservedApp) -> TimeSplit {
    let ObservedApp { startup_s, mpi_s, io_s, wall_s, .. } = *app;
    TimeSplit::of(&RankUsage { startup_s, mpi_s, io_s, ..RankUsage::default() }, wall_s)
}

/// One finding of each kind that an app's longest commands show, told of the longest with it.
fn findings_of(name: &str, app: &ObservedApp, header: &Header) -> Vec<Finding> {
    let mut kinds: Vec<(Finding, BTreeSet<u64>)> = Vec::new();
    for command in &app.longest {
        for finding in findings::of_job(&as_job(command, header)) {
            match kinds.iter_mut().find(|(first, _)| first.kind == finding.kind) {
                Some((_, tasks)) => drop(tasks.insert(command.task)),
                None => kinds.push((for_app(finding, name, command), [command.task].into())),
            }
        }
    }
    // The cores that a task holds are those it asks for, which `oversized-request` judges.
    kinds.retain(|(finding, _)| finding.kind != FindingKind::IdleCores);
    let examined = BTreeSet::from_iter(app.longest.iter().map(|command| command.task)).len();
    let with_count = |(mut finding, tasks): (Finding, BTreeSet<u64>)| {
        if examined > 1 {
            let count = tasks.len();
            finding.evidence.push(format!("seen in {count} of the app's {examined} longest tasks"));
        }
        finding
    };
    kinds.into_iter().map(with_count).collect()
}

fn as_job(command: &ObservedCommand, flow: &Header) -> Observed {
    let rank = |used: &RankUsage| Rank {
        rank: used.rank,
        host: used.host.clone(),
        exit_code: Some(0),
        wall_s: used.wall_s,
        user_s: used.cpu_s,
        peak_memory_bytes: used.peak_memory_bytes,
        ..Rank::default()
    };
    Observed {
        header: Header { wall_s: Some(command.wall_s), ..flow.clone() },
        job: Job { ranks: command.usage.ranks.iter().map(rank).collect(), ..Job::default() },
        usage: command.usage.clone(),
        io: Some(command.io.clone()),
        trace: None,
    }
}

/// Turns a finding about a job into one about an app, with a fix that suits a flow.
fn for_app(mut finding: Finding, app: &str, command: &ObservedCommand) -> Finding {
    finding.text = format!("In task {} of `{app}`: {}", command.task, finding.text);
    finding.app = Some(app.into());
    if command.usage.ranks.len() == 1 {
        finding.ranks = NumberSet::default();
    }
    match finding.kind {
        _ if finding.fix.text().starts_with("regatta run --preload") => {
            finding.fix = Fix::Advice("Run the flow with `-preload`.".into());
        }
        FindingKind::LibrarySearch if finding.fix.text().starts_with("regatta run") => {
            finding.fix = Fix::Advice("Run the flow with `-bind`.".into());
        }
        FindingKind::SharedCores => {
            let busy = command.usage.ranks.iter().map(|rank| rank.load.busy_threads);
            let busy = busy.fold(2.0, f64::max).round();
            finding.fix = Fix::Advice(format!(
                "Put `app.{app}.cores: {busy}` in swift.conf, or have the app start only as many threads as REGATTA_CORES says."
            ));
        }
        _ => {}
    }
    finding
}

/// What one task would save is not what the flow would, whose tasks run side by side.
fn move_saving_to_text(mut finding: Finding) -> Finding {
    if let Some(seconds) = finding.saves_s.take() {
        finding.text += &format!(" That cost it up to {}.", Unit::Seconds.format(seconds));
    }
    finding
}
