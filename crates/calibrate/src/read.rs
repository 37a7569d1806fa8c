//! Finds the tables in a file. One file may hold the output of several runs and benchmarks, among
//! whatever else a batch job printed.

mod csv;
mod output;

use self::csv::CsvReader;
use self::output::OutputReader;
use crate::error::Error;
use crate::table::Table;

/// What one file holds.
pub(crate) struct Found {
    pub(crate) tables: Vec<Table>,
    /// The benchmarks in it that calibration has no use for, each with its place.
    pub(crate) unused: Vec<String>,
}

/// Reads `text`, which came from the file `origin`.
pub(crate) fn read(text: &str, origin: &str) -> Result<Found, Error> {
    let text = regatta_text::as_unix_text(text);
    let mut csv = CsvReader::new(origin);
    let mut output = OutputReader::new(origin);
    for (number, line) in (1..).zip(text.lines()) {
        let line = line.trim().to_lowercase();
        if !csv.takes(&line, number)? {
            output.take(&line, number);
        }
    }
    let (mut tables, mut unused) = output.finish();
    let (csv_tables, csv_unused) = csv.finish();
    tables.extend(csv_tables);
    unused.extend(csv_unused);
    if tables.is_empty() && unused.is_empty() {
        return Err(Error::NoTimings { origin: origin.to_owned() });
    }
    Ok(Found { tables, unused })
}
