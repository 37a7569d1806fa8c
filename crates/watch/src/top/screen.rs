//! Laying tables out as lines of text.

use std::cmp::Reverse;

use regatta_record::io::{FileCounts, Op};
use regatta_report::Unit;

use super::rows::{COLUMNS, Row};
use crate::snapshot::{CallView, JobView};

/// The width of a column outside the main table.
const CELL: usize = 11;
/// The least room for a row's name, however narrow the terminal is.
const NARROWEST_NAME: usize = 12;

/// The lines so far. A blank line comes before each table.
pub(super) struct Screen {
    pub(super) lines: Vec<String>,
    width: usize,
    /// An index into [`COLUMNS`].
    sort_column: Option<usize>,
}

impl Screen {
    pub(super) fn new(title: String, width: usize, sort_column: Option<usize>) -> Self {
        Self { lines: vec![title], width, sort_column }
    }

    /// A name that is too long loses its beginning, since paths differ at the end.
    fn line(&mut self, name: &str, cells: &str) {
        let room = self.width.saturating_sub(cells.chars().count()).max(NARROWEST_NAME);
        let name = match name.chars().count().saturating_sub(room) {
            0 => name.to_owned(),
            excess => ['…'].into_iter().chain(name.chars().skip(excess + 1)).collect(),
        };
        self.lines.push(format!("{name:<room$}{cells}"));
    }

    fn plain_row(&mut self, name: &str, cells: &[impl AsRef<str>]) {
        let cells = cells.iter().map(|cell| format!("{:>CELL$}", cell.as_ref()));
        self.line(name, &cells.collect::<String>());
    }

    fn plain_heading(&mut self, name: &str, cells: &[&str]) {
        self.lines.push(String::new());
        self.plain_row(name, cells);
    }

    /// Begins the table of rates.
    pub(super) fn heading(&mut self, name: &str) {
        let mut cells = String::new();
        for (index, column) in COLUMNS.iter().enumerate() {
            let mark = if self.sort_column == Some(index) { "▼" } else { "" };
            cells += &format!("{:>1$}", format!("{mark}{}", column.heading), column.width);
        }
        self.lines.push(String::new());
        self.line(name, &cells);
    }

    pub(super) fn rates(&mut self, name: &str, row: &Row, seconds: f64) {
        let cells = COLUMNS.iter().map(|c| format!("{:>1$}", c.cell(row, seconds), c.width));
        self.line(name, &cells.collect::<String>());
    }

    /// Lists calls, each with its job's id, if there are any.
    pub(super) fn calls_in_flight(&mut self, calls: &[(&str, &CallView)]) {
        if !calls.is_empty() {
            self.plain_heading("IN FLIGHT", &["JOB", "CALL", "FOR"]);
        }
        for (job, call) in calls {
            let name = match &call.path {
                Some(path) if path.starts_with(&call.mount) => path.clone(),
                Some(path) => format!("{path} on {}", call.mount),
                None => format!("a file on {}", call.mount),
            };
            self.plain_row(
                &name,
                &[&format!(" {job}"), &call.call, &Unit::Seconds.format(call.age_s)],
            );
        }
    }

    pub(super) fn files(&mut self, job: &JobView, most: usize) {
        let weight = |counts: &FileCounts| {
            let FileCounts { read_bytes, write_bytes, calls, .. } = *counts;
            let first_columns = [read_bytes, write_bytes, calls.data(), calls.metadata()];
            let sorted = self.sort_column.and_then(|column| first_columns.get(column).copied());
            sorted.unwrap_or(counts.weight())
        };
        let mut files: Vec<_> = job.files.iter().map(|(path, file)| (path, &file.counts)).collect();
        files.sort_by_key(|(_, counts)| Reverse(weight(counts)));
        self.plain_heading("FILE (totals)", &["READ", "WRITE", "CALLS", "OPENS"]);
        for (path, counts) in files.into_iter().take(most) {
            let cells = [
                Unit::Bytes.of(counts.read_bytes),
                Unit::Bytes.of(counts.write_bytes),
                Unit::Count.of(counts.calls.data()),
                Unit::Count.of(counts.calls[Op::Open]),
            ];
            self.plain_row(path, &cells);
        }
        if job.files.is_empty() {
            self.lines.push("none, or another user's".into());
        }
    }

    pub(super) fn missing_paths(&mut self, job: &JobView) {
        let mut missing: Vec<_> = job.missing.iter().collect();
        missing.sort_by_key(|(_, times)| Reverse(**times));
        self.plain_heading("NOT FOUND (totals)", &["TIMES"]);
        for (path, &times) in missing {
            self.plain_row(path, &[Unit::Count.of(times)]);
        }
    }

    /// At most `height` lines, each cut to the width and with nothing that a terminal would obey.
    pub(super) fn finish(self, height: usize) -> Vec<String> {
        let fit = |line: &String| regatta_text::printable(line).chars().take(self.width).collect();
        self.lines.iter().take(height).map(fit).collect()
    }
}
