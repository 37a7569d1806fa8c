//! Timings in a CSV, in lower case: of collectives, or of writes to a file system.

use std::collections::{BTreeMap, BTreeSet};

use regatta_trace::{MAX_AMOUNT, MAX_RANKS};

use crate::error::Error;
use crate::table::{Benchmark, Table, is_plausible_time};

/// The columns that both kinds of CSV have. The one that says what was timed tells them apart.
const COMMON_COLUMNS: [&str; 4] = ["nodes", "ranks", "bytes", "seconds"];

/// The line of headings that rows are read by.
struct Headings {
    separator: char,
    names: Vec<String>,
    /// The column that says what was timed: `benchmark` or `striping`.
    subject: &'static str,
}

/// Takes a file's lines one by one.
pub(super) struct CsvReader<'a> {
    origin: &'a str,
    headings: Option<Headings>,
    /// By what was timed, nodes and ranks.
    tables: BTreeMap<(String, u32, u32), Table>,
    unused: BTreeSet<String>,
}

fn cells(line: &str, separator: char) -> Vec<&str> {
    line.split(separator).map(|cell| cell.trim().trim_matches('"').trim()).collect()
}

impl Headings {
    fn of(line: &str) -> Option<Self> {
        [',', ';', '\t', '|'].into_iter().find_map(|separator| {
            let names = cells(line, separator);
            let subject =
                ["benchmark", "striping"].into_iter().find(|name| names.contains(name))?;
            let whole = COMMON_COLUMNS.iter().all(|column| names.contains(column));
            let names = names.into_iter().map(str::to_owned).collect();
            whole.then_some(Self { separator, names, subject })
        })
    }
}

impl<'a> CsvReader<'a> {
    pub(super) fn new(origin: &'a str) -> Self {
        Self { origin, headings: None, tables: BTreeMap::new(), unused: BTreeSet::new() }
    }

    /// Reads `line` if it belongs to a CSV, and says whether it does.
    pub(super) fn takes(&mut self, line: &str, number: usize) -> Result<bool, Error> {
        if line.contains("seconds")
            && let Some(headings) = Headings::of(line)
        {
            self.headings = Some(headings);
            return Ok(true);
        }
        let Some(headings) = &self.headings else { return Ok(false) };
        if line.starts_with('#') || !line.contains(headings.separator) {
            return Ok(false);
        }
        let row =
            Row { origin: self.origin, number, headings, cells: cells(line, headings.separator) };
        if row.cells.iter().all(|cell| cell.is_empty()) {
            return Ok(true);
        }
        let subject = row.cell(headings.subject);
        let benchmark = match (headings.subject, subject) {
            ("striping", "striped") => Some(Benchmark::Write { striped: true }),
            ("striping", "unstriped") => Some(Benchmark::Write { striped: false }),
            ("striping", _) => return Err(row.bad("striping", "`striped` or `unstriped`")),
            _ => {
                Benchmark::collective(subject.trim_start_matches("mpi_").trim_start_matches("osu_"))
            }
        };
        let Some(benchmark) = benchmark else {
            self.unused.insert(format!("{} ({subject})", self.origin));
            return Ok(true);
        };
        let is_count = |most: u32| {
            move |count: f64| (1.0..=most.into()).contains(&count) && count.fract() == 0.0
        };
        let ranks = row.number("ranks", "a count up to 2^22", is_count(MAX_RANKS))? as u32;
        let nodes = row.number("nodes", "a count up to the ranks", is_count(ranks))? as u32;
        let is_size = |bytes| (0.0..=MAX_AMOUNT as f64).contains(&bytes);
        let bytes = row.number("bytes", "a size up to 2^50", is_size)? as u64;
        let seconds = row.number("seconds", "a time above 0, up to a day", is_plausible_time)?;
        let table =
            self.tables.entry((subject.to_owned(), nodes, ranks)).or_insert_with(|| Table {
                ranks: Some(ranks),
                nodes: Some(nodes),
                ..Table::new(format!("{}:{number}", self.origin), subject, benchmark)
            });
        // Of repeated runs, the fastest is the least disturbed.
        let kept = table.times.entry(bytes).or_insert(seconds);
        *kept = kept.min(seconds);
        Ok(true)
    }

    /// The tables, and the benchmarks that are of no use.
    pub(super) fn finish(self) -> (Vec<Table>, Vec<String>) {
        (self.tables.into_values().collect(), self.unused.into_iter().collect())
    }
}

struct Row<'a> {
    origin: &'a str,
    number: usize,
    headings: &'a Headings,
    cells: Vec<&'a str>,
}

impl<'a> Row<'a> {
    fn cell(&self, column: &str) -> &'a str {
        let position = self.headings.names.iter().position(|name| name == column);
        position.and_then(|position| self.cells.get(position)).copied().unwrap_or_default()
    }

    fn bad(&self, column: &'static str, expected: &'static str) -> Error {
        let found = self.cell(column).chars().take(40).collect();
        Error::BadCell {
            origin: self.origin.to_owned(),
            line: self.number,
            column,
            expected,
            found,
        }
    }

    /// The number in a column. Where commas do not separate cells, one may be a decimal point.
    fn number(
        &self,
        column: &'static str,
        expected: &'static str,
        is_allowed: impl Fn(f64) -> bool,
    ) -> Result<f64, Error> {
        let number = self.cell(column).replace(',', ".").parse().ok();
        number.filter(|&number| is_allowed(number)).ok_or_else(|| self.bad(column, expected))
    }
}
