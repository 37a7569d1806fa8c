//! The I/O account: over time, by mount and by file.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

use maud::{Markup, Render, html};
use regatta_record::io::{
    Activity, Counters, Counts, File, Folder, Io, LATENCY_BOUNDS, Mount, Op, SIZE_BOUNDS, Source,
};
use regatta_record::job::{Job, ProcIo};
use serde_json::json;

use crate::chart::{Axis, Columns, Mark, Plot};
use crate::observed::Observed;
use crate::page::{beside, note};
use crate::report::Report;
use crate::table::{Cell, Table};
use crate::unit::Unit;

pub(super) fn add(observed: &Observed, report: &mut Report) {
    let Some(io) = &observed.io else { return };
    if io.source == Source::Proc {
        add_from_proc(io, &observed.job, report);
    } else {
        add_account(io, report);
    }
    report.gaps.extend_from_slice(&io.gaps);
}

/// Without an account there are four totals, which include pipes and sockets.
fn add_from_proc(io: &Io, job: &Job, report: &mut Report) {
    let sum = |of: fn(ProcIo) -> u64| {
        job.ranks.iter().filter_map(|rank| rank.proc_io).map(of).sum::<u64>()
    };
    let read = sum(|io| io.read_bytes);
    let written = sum(|io| io.write_bytes);
    let reads = sum(|io| io.read_calls);
    let writes = sum(|io| io.write_calls);
    let all = json!({
        "mount": "*", "read_bytes": read, "write_bytes": written, "read_calls": reads, "write_calls": writes,
        "opens": null, "stats": null, "failed_lookups": null,
    });
    report.json.insert(
        "io".into(),
        json!({ "source": io.source, "mounts": [all], "files": [], "folders": [], "gaps": io.gaps }),
    );
    add_bytes(report, read, written, "pipes and sockets included");
    let row = [Cell::bytes(read), Cell::count(reads), Cell::bytes(written), Cell::count(writes)];
    let table = Table::new(["Read", "Reads", "Written", "Writes"]).rows([row]);
    let source = note("These totals are from /proc, and include pipes and sockets.");
    report.panel("I/O", html! { (table) (source) });
}

fn add_bytes(report: &mut Report, read: u64, written: u64, more: &str) {
    report.figure("Read", read as f64, Unit::Bytes);
    report.figure("Written", written as f64, Unit::Bytes);
    report.lines.push(format!(
        "read {}, wrote {}; {more}",
        Unit::Bytes.of(read),
        Unit::Bytes.of(written)
    ));
}

fn add_account(io: &Io, report: &mut Report) {
    let mut mounts: Vec<_> = io.mounts.iter().collect();
    mounts.sort_by_key(|(_, m)| {
        Reverse((m.counts.read_bytes + m.counts.write_bytes, m.counts.calls.total()))
    });
    let mut files: Vec<_> = io.files.iter().collect();
    files.sort_by_key(|(_, file)| Reverse(file.counts.weight()));
    let mut missing: Vec<_> = io.missing.iter().collect();
    missing.sort_by_key(|(_, times)| Reverse(**times));
    let folders = busiest_folders(io);
    let document = json!({
        "source": io.source,
        "mounts": Vec::from_iter(mounts.iter().map(|(point, mount)| mount.to_json(point))),
        "files": Vec::from_iter(files.iter().map(|(path, file)| file.to_json(path))),
        "folders": Vec::from_iter(folders.iter().map(|(path, folder)| folder.to_json(path))),
        "failed_paths": Vec::from_iter(missing.iter().map(|(path, times)| json!({ "path": path, "count": times }))),
        "gaps": io.gaps,
    });
    report.json.insert("io".into(), document);

    let total = io.total();
    let [opens, stats, failed] =
        [total.calls[Op::Open], total.calls[Op::Stat], total.failed_lookups]
            .map(|count| Unit::Count.of(count));
    add_bytes(
        report,
        total.read_bytes,
        total.write_bytes,
        &format!("{opens} opens, {stats} stats, {failed} failed lookups"),
    );
    report.figure("Failed lookups", total.failed_lookups as f64, Unit::Count);

    report.panel("I/O over time", over_time(io, report));
    report.panel("Mounts", html! { (mount_table(&mounts)) (histograms(&total)) });
    let tried = missing
        .iter()
        .map(|(path, times)| [Cell::Code((*path).clone()), Cell::Bar(**times as f64, Unit::Count)]);
    let body = html! {
        (file_table(&files))
        @if io.more_files { (note("The job used more files than a record lists. These are the busiest.")) }
        @if !missing.is_empty() { (Table::new(["Looked for and not found", "Times"]).rows(tried)) }
    };
    report.panel("Files", body);
    report.panel("Folders", folder_table(&folders));
}

/// An account that has no folders of its own gets them from the paths that it lists.
fn busiest_folders(io: &Io) -> Vec<(String, Folder)> {
    let mut folders = io.folders.clone();
    if folders.is_empty() {
        add_listed_paths(io, &mut folders);
    }
    let mut folders = Vec::from_iter(folders);
    folders.sort_by_key(|(_, folder)| Reverse(folder.weight()));
    folders
}

fn add_listed_paths(io: &Io, folders: &mut BTreeMap<String, Folder>) {
    let mut add = |path: &str, counts: Folder| {
        let folder = Path::new(path).parent().and_then(Path::to_str).unwrap_or(path);
        folders.entry(folder.into()).or_default().add(&counts);
    };
    for (path, File { counts, .. }) in &io.files {
        let folder = Folder {
            read_bytes: counts.read_bytes,
            write_bytes: counts.write_bytes,
            opens: counts.calls[Op::Open],
            stats: counts.calls[Op::Stat],
            failed_lookups: 0,
            calls: counts.calls.total(),
            time_ns: counts.time_ns,
        };
        add(path, folder);
    }
    for (path, &times) in &io.missing {
        add(path, Folder { failed_lookups: times, calls: times, ..Folder::default() });
    }
}

fn folder_table(folders: &[(String, Folder)]) -> Table {
    let rows = folders.iter().map(|(path, folder)| {
        [
            Cell::Code(path.clone()),
            Cell::Bar(folder.read_bytes as f64, Unit::Bytes),
            Cell::Bar(folder.write_bytes as f64, Unit::Bytes),
            Cell::count(folder.opens),
            Cell::count(folder.stats),
            Cell::count(folder.failed_lookups),
            Cell::seconds(folder.time_ns as f64 / 1e9),
        ]
    });
    Table::new(["Folder", "Read", "Written", "Opens", "Stats", "Not found", "Time"]).rows(rows)
}

fn over_time(io: &Io, report: &Report) -> Markup {
    let step = io.series.step_s();
    let header = &report.header;
    let rate = |of: fn(&Activity) -> u64| {
        let mut points = vec![(0.0, 0.0)];
        points.extend(
            io.series
                .steps()
                .map(|(at, done)| ((at - header.started).max(0.0), of(&done) as f64 / step)),
        );
        let end = points.last().map_or(0.0, |last| last.0 + step);
        points.extend([
            (end, 0.0),
            (header.wall_s.or(report.last_seen_s).unwrap_or(0.0).max(end), 0.0),
        ]);
        points
    };
    let plot = |title, unit| Plot::new(title, Axis::new(Unit::Seconds), Axis::new(unit));
    let bytes = plot("Throughput", Unit::BytesPerSecond)
        .series("read", Mark::Steps, rate(|done| done.read_bytes))
        .series("written", Mark::Steps, rate(|done| done.write_bytes));
    let calls = plot("Calls", Unit::PerSecond)
        .series("reads and writes", Mark::Steps, rate(|done| done.data_calls))
        .series("metadata", Mark::Steps, rate(|done| done.metadata_calls));
    beside([bytes.render(), calls.render()])
}

fn mount_table(mounts: &[(&String, &Mount)]) -> Table {
    let headings = [
        "Mount",
        "Type",
        "Read",
        "Written",
        "Paged in",
        "Reads",
        "Writes",
        "Opens",
        "Creates",
        "Stats",
        "Mkdirs",
        "Unlinks",
        "Not found",
        "Errors",
        "Time",
    ];
    Table::new(headings).rows(mounts.iter().map(|(point, Mount { kind, counts, .. })| {
        let mut row = vec![Cell::Code((*point).clone()), Cell::Text(kind.clone())];
        row.extend([counts.read_bytes, counts.write_bytes, counts.paged_in_bytes].map(Cell::bytes));
        let [reads, writes, opens, stats, mkdirs, unlinks, _] = counts.calls.0;
        let errors = counts.errors.total().saturating_sub(counts.failed_lookups);
        let calls = [
            reads,
            writes,
            opens,
            counts.creates,
            stats,
            mkdirs,
            unlinks,
            counts.failed_lookups,
            errors,
        ];
        row.extend(calls.map(Cell::count));
        row.push(Cell::seconds(counts.time_ns.total() as f64 / 1e9));
        row
    }))
}

fn histograms(total: &Counts) -> Markup {
    let chart = |title, unit: Unit, bounds: &[f64], series: &[(&str, &[u64])]| {
        let beyond = bounds.last().map(|&last| format!("> {}", unit.format(last)));
        let buckets = bounds.iter().map(|&bound| format!("≤ {}", unit.format(bound))).chain(beyond);
        let add = |chart: Columns, (name, counts): &(&str, &[u64])| {
            chart.series(*name, counts.iter().map(|&n| n as f64))
        };
        series.iter().fold(Columns::new(title, Unit::Count, buckets), add).render()
    };
    let [read_sizes, write_sizes] = &total.sizes;
    let [reads, writes, others] = &total.latencies;
    let sizes = SIZE_BOUNDS.map(|bound| bound as f64);
    beside([
        chart(
            "Calls by size",
            Unit::Bytes,
            &sizes,
            &[("reads", read_sizes), ("writes", write_sizes)],
        ),
        chart(
            "Calls by latency",
            Unit::Seconds,
            &LATENCY_BOUNDS,
            &[("reads", reads), ("writes", writes), ("metadata", others)],
        ),
    ])
}

fn file_table(files: &[(&String, &File)]) -> Table {
    let rows = files.iter().map(|(path, File { counts, slowest, .. })| {
        [
            Cell::Code((*path).clone()),
            Cell::Bar(counts.read_bytes as f64, Unit::Bytes),
            Cell::Bar(counts.write_bytes as f64, Unit::Bytes),
            Cell::count(counts.calls[Op::Read]),
            Cell::count(counts.calls[Op::Write]),
            Cell::count(counts.calls[Op::Open]),
            Cell::seconds(counts.time_ns as f64 / 1e9),
            Cell::seconds(slowest.seconds()),
        ]
    });
    Table::new(["File", "Read", "Written", "Reads", "Writes", "Opens", "Time", "Slowest call"])
        .rows(rows)
}
