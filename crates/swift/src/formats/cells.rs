//! Splitting the text of a table into rows and cells.

use csv_core::{ReadFieldResult, ReaderBuilder};

use crate::error::{Computed, ValueError};

/// A byte that no table uses between its cells.
const NO_SEPARATOR: u8 = 0x1f;

/// What stands between the cells of a row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Separator {
    /// Each such character ends a cell, even an empty one, as in a spreadsheet's export.
    Each(u8),
    /// Any run of these characters ends a cell, as in Swift/K's aligned columns.
    RunsOf(String),
    /// There is one column, so a whole line is a cell.
    None,
}

/// A position in a table's text, always at the start of a line.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'t> {
    rest: &'t str,
    /// The number of the line that `rest` starts with.
    pub(super) line_number: usize,
}

impl<'t> Cursor<'t> {
    pub(super) fn new(text: &'t str) -> Self {
        Self { rest: text, line_number: 1 }
    }

    /// Moves past lines that hold only blanks and the separators of empty rows. Gives the next
    /// line without moving past it.
    pub(super) fn next_line(&mut self) -> Option<&'t str> {
        while !self.rest.is_empty() {
            let line = self.line();
            if line.contains(|c: char| !c.is_whitespace() && c != ',' && c != ';') {
                return Some(line);
            }
            self.skip_line();
        }
        None
    }

    fn line(&self) -> &'t str {
        self.rest.split_once('\n').map_or(self.rest, |(line, _)| line)
    }

    pub(super) fn skip_line(&mut self) {
        self.rest = self.rest.split_once('\n').map_or("", |(_, rest)| rest);
        self.line_number += 1;
    }
}

/// The cells of one row. It is reused from row to row, so that a large table allocates little.
#[derive(Default)]
pub(super) struct Row {
    text: String,
    /// Where each cell ends in `text`.
    ends: Vec<usize>,
}

impl Row {
    pub(super) fn len(&self) -> usize {
        self.ends.len()
    }

    pub(super) fn cell(&self, position: usize) -> &str {
        let start = position.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.text[start..self.ends[position]]
    }

    pub(super) fn cells(&self) -> impl Iterator<Item = &str> {
        (0..self.len()).map(|position| self.cell(position))
    }

    fn push(&mut self, cell: &str) {
        self.text.push_str(cell);
        self.ends.push(self.text.len());
    }
}

/// Splits rows at one [`Separator`].
pub(super) struct Splitter {
    separator: Separator,
    /// Reads quoted cells, unless the separator is [`Separator::RunsOf`].
    csv: csv_core::Reader,
    /// Takes the cell that `csv` is reading.
    buffer: Vec<u8>,
}

impl Splitter {
    pub(super) fn new(separator: Separator) -> Self {
        let delimiter = if let Separator::Each(byte) = separator { byte } else { NO_SEPARATOR };
        let csv = ReaderBuilder::new().delimiter(delimiter).build();
        Self { separator, csv, buffer: vec![0; 256] }
    }

    pub(super) fn separator(&self) -> &Separator {
        &self.separator
    }

    /// Splits one line on its own.
    pub(super) fn split_line(&mut self, line: &str) -> Computed<Row> {
        let mut row = Row::default();
        self.read_row(&mut Cursor::new(line), &mut row)?;
        Ok(row)
    }

    /// Reads the row at `cursor` into `row`, and moves past it. A quoted cell may span lines.
    pub(super) fn read_row(&mut self, cursor: &mut Cursor, row: &mut Row) -> Computed<()> {
        row.text.clear();
        row.ends.clear();
        let runs_of = match &self.separator {
            Separator::RunsOf(characters) => characters.as_str(),
            // Swift/K takes tabs and spaces alike, so its tables may have tabs in some lines only.
            Separator::Each(b'\t') if is_spaced_out(cursor.line()) => " ",
            Separator::Each(_) | Separator::None => return self.read_csv_row(cursor, row),
        };
        for cell in split_at_runs(cursor.line(), runs_of)? {
            row.push(&cell);
        }
        cursor.skip_line();
        Ok(())
    }

    fn read_csv_row(&mut self, cursor: &mut Cursor, row: &mut Row) -> Computed<()> {
        let tabs_pad = self.separator != Separator::Each(b'\t');
        let is_padding = |c: char| c == ' ' || c == '\u{a0}' || (tabs_pad && c == '\t');
        self.csv.reset();
        loop {
            let start = cursor.rest.trim_start_matches(is_padding);
            let field = self.read_field(start.as_bytes());
            let (written, rest) = start.split_at(field.consumed);
            cursor.rest = rest;
            let cell = String::from_utf8_lossy(&self.buffer[..field.length]);
            if written.starts_with('"') {
                cursor.line_number += cell.matches('\n').count();
                let written =
                    if field.has_terminator { &written[..written.len() - 1] } else { written };
                let padding = padding_after_quote(written, is_padding)?;
                row.push(&cell[..cell.len() - padding]);
            } else {
                row.push(cell.trim_end());
            }
            if field.ends_row {
                cursor.line_number += 1;
                return Ok(());
            }
        }
    }

    /// Has the CSV reader put the first cell of `input` into the buffer.
    fn read_field(&mut self, input: &[u8]) -> ParsedCell {
        let mut field =
            ParsedCell { consumed: 0, length: 0, has_terminator: false, ends_row: true };
        loop {
            let rest = &input[field.consumed..];
            let (result, read, written) =
                self.csv.read_field(rest, &mut self.buffer[field.length..]);
            field.consumed += read;
            field.length += written;
            match result {
                ReadFieldResult::InputEmpty => {}
                ReadFieldResult::OutputFull => self.buffer.resize(2 * self.buffer.len(), 0),
                ReadFieldResult::Field { record_end } => {
                    return ParsedCell { has_terminator: read > 0, ends_row: record_end, ..field };
                }
                ReadFieldResult::End => return field,
            }
        }
    }
}

/// What the CSV reader made of one cell.
struct ParsedCell {
    /// The bytes of the table that it took.
    consumed: usize,
    /// The bytes of the cell, without its quotes.
    length: usize,
    /// Whether the last byte taken is a separator or a line's end, not part of the cell.
    has_terminator: bool,
    ends_row: bool,
}

/// Whether a line has no tab, and its quotes close within it.
fn is_spaced_out(line: &str) -> bool {
    !line.contains('\t') && line.matches('"').count().is_multiple_of(2)
}

/// How many bytes of padding follow the closing quote of a cell as it was `written`. The CSV reader
/// forgives anything there, and an open quote too, which would hide rows inside a cell.
fn padding_after_quote(written: &str, is_padding: impl Fn(char) -> bool) -> Computed<usize> {
    let mut rest = written;
    while let Some(inside) = rest.strip_prefix('"') {
        (_, rest) = inside.split_once('"').ok_or(ValueError::OpenQuote)?;
    }
    if rest.chars().all(is_padding) {
        Ok(rest.len())
    } else {
        Err(ValueError::TextAfterQuote(rest.trim().into()))
    }
}

/// Splits `text` at runs of `separators`. A quoted cell may hold them, and `""` for a quote.
pub(crate) fn split_at_runs(text: &str, separators: &str) -> Computed<Vec<String>> {
    let is_separator = |c: char| separators.contains(c);
    let mut cells = Vec::new();
    let mut rest = text;
    loop {
        rest = rest.trim_start_matches(|c: char| is_separator(c) || c.is_whitespace());
        if rest.is_empty() {
            return Ok(cells);
        }
        let mut cell = String::new();
        let is_quoted = rest.starts_with('"');
        while let Some(inside) = rest.strip_prefix('"') {
            let (part, after) = inside.split_once('"').ok_or(ValueError::OpenQuote)?;
            cell.push_str(part);
            if after.starts_with('"') {
                cell.push('"');
            }
            rest = after;
        }
        let (plain, after) = rest.split_at(rest.find(is_separator).unwrap_or(rest.len()));
        if is_quoted && !plain.trim().is_empty() {
            return Err(ValueError::TextAfterQuote(plain.into()));
        }
        cells.push(cell + plain.trim_end());
        rest = after;
    }
}
