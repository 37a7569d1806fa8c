//! Tables: a header of column names, and a row for each struct.
//!
//! One separator is chosen for the whole file, from its header. Whatever could shift a value into
//! another column is an error that gives the line.

use std::rc::Rc;

use super::cells::{Cursor, Row, Separator, Splitter};
use crate::error::{Computed, ValueError};
use crate::limits::{MAX_SEPARATE_VALUES, MAX_TABLE_LINES};
use crate::rows::Rows;
use crate::types::{StructType, Type};
use crate::value::Value;

/// The separators that spreadsheets write, in the order in which a header is tried with them.
const USUAL_SEPARATORS: &str = "\t,;|";
/// The separators of Swift/K's own tables.
pub(crate) const BLANKS: &str = " \t";

/// How a script says that a table is laid out.
pub(crate) struct Layout {
    /// The characters that may separate the cells of a row.
    pub(crate) separators: String,
    /// The characters that may separate the header's cells. Without a header the columns are
    /// `column1`, `column2` and so on.
    pub(crate) header_separators: Option<String>,
    /// How many rows after the header are left out.
    pub(crate) skipped_rows: usize,
}

impl Layout {
    /// A header and rows, with the same separators.
    pub(crate) fn separated_by(separators: &str) -> Self {
        let header_separators = Some(separators.into());
        Self { separators: separators.into(), header_separators, skipped_rows: 0 }
    }
}

/// The separators that `line` might have, the likeliest first. `given` are the script's own.
fn candidates(line: &str, given: &str) -> Vec<Separator> {
    let mut marks: Vec<char> = given.chars().chain(USUAL_SEPARATORS.chars()).collect();
    marks.retain(|mark| mark.is_ascii() && !" \"\n".contains(*mark) && line.contains(*mark));
    // Tabs that come in runs align the columns, and do not stand for empty cells.
    if given.contains(' ') && line.trim().replace(' ', "").contains("\t\t") {
        marks.retain(|mark| *mark != '\t');
    }
    let mut found: Vec<_> = marks.into_iter().map(|mark| Separator::Each(mark as u8)).collect();
    let has_runs = line.trim().contains(|c| given.contains(c));
    found.push(if has_runs { Separator::RunsOf(given.into()) } else { Separator::None });
    if has_runs && given.contains('\t') && line.contains('\t') {
        found.push(Separator::Each(b'\t'));
    }
    found
}

/// What the header says about the rows.
struct Columns {
    /// The header's cells, up to the last one that is not empty. There are none without a header.
    names: Vec<String>,
    /// The column of each field of the struct. Other columns are ignored.
    positions: Vec<usize>,
}

impl Columns {
    fn named(struct_type: &StructType, mut names: Vec<String>) -> Computed<Self> {
        while names.pop_if(|last| last.is_empty()).is_some() {}
        let positions = struct_type.field_names().map(|field| position_of(field, &names));
        let positions = positions.collect::<Computed<_>>()?;
        let mut sorted: Vec<&String> = names.iter().filter(|name| !name.is_empty()).collect();
        sorted.sort_unstable();
        if let Some(pair) = sorted.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(ValueError::RepeatedColumn(pair[0].clone()));
        }
        Ok(Self { names, positions })
    }

    fn numbered(struct_type: &StructType) -> Computed<Self> {
        let names = (1..=struct_type.fields.len()).map(|number| format!("column{number}"));
        Ok(Self { names: Vec::new(), ..Self::named(struct_type, names.collect())? })
    }

    /// Checks that `row` has a cell for each column, and that its cells have the fields' types.
    fn check(&self, row: &Row, struct_type: &StructType) -> Computed<()> {
        let has_header = !self.names.is_empty();
        let expected = if has_header { self.names.len() } else { self.positions.len() };
        let has_surplus = has_header && row.cells().skip(expected).any(|cell| !cell.is_empty());
        if row.len() < expected || has_surplus {
            return Err(ValueError::RaggedRow { expected, found: row.len() });
        }
        if self.names.len() > 1 && self.names.iter().zip(row.cells()).all(|(a, b)| a == b) {
            return Err(ValueError::RepeatedHeader);
        }
        for ((_, ty), position) in struct_type.fields.iter().zip(&self.positions) {
            if !matches!(ty, Type::Text | Type::File(_)) {
                Value::parse(ty, row.cell(*position))?;
            }
        }
        Ok(())
    }
}

/// The column called `field`, or else the only one that differs from it in letter case alone.
fn position_of(field: &str, names: &[String]) -> Computed<usize> {
    if let Some(exact) = names.iter().position(|name| name == field) {
        return Ok(exact);
    }
    let mut alike = (0..names.len()).filter(|at| names[*at].eq_ignore_ascii_case(field));
    match (alike.next(), alike.next()) {
        (Some(only), None) => Ok(only),
        (Some(_), Some(_)) => Err(ValueError::RepeatedColumn(field.into())),
        (None, _) => Err(ValueError::MissingColumn {
            field: field.into(),
            near: regatta_text::nearest(field, names),
            columns: names.join(", "),
        }),
    }
}

/// Reads the row at `cursor` as a header, with the first separator that gives every field a column.
fn parse_header(
    cursor: &mut Cursor,
    struct_type: &StructType,
    given: &str,
) -> Computed<(Columns, Splitter)> {
    let line = cursor.next_line().ok_or(ValueError::NoHeader)?;
    let mut first_error = None;
    for separator in candidates(line, given) {
        let mut splitter = Splitter::new(separator);
        let mut after = *cursor;
        let mut row = Row::default();
        let columns = splitter
            .read_row(&mut after, &mut row)
            .and_then(|()| Columns::named(struct_type, row.cells().map(str::to_owned).collect()));
        match columns {
            Ok(columns) => {
                *cursor = after;
                return Ok((columns, splitter));
            }
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    Err(first_error.unwrap_or(ValueError::NoHeader))
}

/// Finds the header below any comments. If the first other line is no header, the last comment may
/// be one, as in `#id,dose`.
fn read_header(
    cursor: &mut Cursor,
    struct_type: &StructType,
    given: &str,
) -> Computed<(Columns, Splitter)> {
    let mut last_comment = None;
    while let Some(line) = cursor.next_line().filter(|line| is_preamble(line)) {
        last_comment = Some(line.trim_start().trim_start_matches('#'));
        cursor.skip_line();
    }
    let line_number = cursor.line_number;
    parse_header(cursor, struct_type, given).or_else(|error| {
        let commented =
            last_comment.map(|line| parse_header(&mut Cursor::new(line), struct_type, given));
        commented.and_then(Result::ok).ok_or_else(|| error.on_line(line_number))
    })
}

/// Whether a line above the header is a comment, or the line by which Excel is told the separator.
fn is_preamble(line: &str) -> bool {
    let is_hint = line.strip_prefix("sep=").is_some_and(|separator| separator.len() == 1);
    is_hint || starts_with_hash(line)
}

fn starts_with_hash(line: &str) -> bool {
    line.trim_start().starts_with('#')
}

/// Whether a line opens as prose does, with `# ` or `##`, and not as a value such as `#3` does.
fn is_plain_comment(line: &str) -> bool {
    let after_hash = line.trim_start().strip_prefix('#');
    after_hash.is_some_and(|rest| rest.is_empty() || rest.starts_with([' ', '\t', '#']))
}

/// Whether a line that starts with `#` would also be a sound row of the table.
fn could_be_data(
    line: &str,
    splitter: &mut Splitter,
    columns: &Columns,
    struct_type: &StructType,
) -> bool {
    let Ok(row) = splitter.split_line(line) else { return false };
    let is_comment = match splitter.separator() {
        Separator::Each(b'\t') if !line.contains('\t') => true,
        // A spreadsheet pads a comment with empty cells.
        Separator::Each(_) => row.len() > 1 && row.cells().skip(1).all(str::is_empty),
        Separator::RunsOf(_) | Separator::None => is_plain_comment(line),
    };
    !is_comment && columns.check(&row, struct_type).is_ok()
}

fn check_size(text: &str) -> Computed<()> {
    if text.bytes().filter(|byte| *byte == b'\n').count() > MAX_TABLE_LINES {
        return Err(ValueError::TooLarge { limit: MAX_TABLE_LINES, what: "lines" });
    }
    if !Rows::can_hold(text) {
        return Err(ValueError::Expected("text, but the file holds a zero byte"));
    }
    Ok(())
}

/// Reads a row for each struct of type `struct_type`. More than `max_cells` of them are an error.
fn read_rows_up_to(
    struct_type: &Rc<StructType>,
    text: &str,
    layout: &Layout,
    max_cells: usize,
) -> Computed<Rows> {
    check_size(text)?;
    let mut cursor = Cursor::new(text);
    let (columns, header_splitter) = match &layout.header_separators {
        Some(given) => {
            let (columns, splitter) = read_header(&mut cursor, struct_type, given)?;
            if *given == layout.separators { (columns, Some(splitter)) } else { (columns, None) }
        }
        None => (Columns::numbered(struct_type)?, None),
    };
    for _ in 0..layout.skipped_rows {
        if cursor.next_line().is_none() {
            break;
        }
        cursor.skip_line();
    }
    let mut splitter = header_splitter.unwrap_or_else(|| splitter_for_rows(cursor, layout));
    let mut rows = Rows::new(Type::Struct(struct_type.clone()));
    let mut row = Row::default();
    while let Some(line) = cursor.next_line() {
        let line_number = cursor.line_number;
        if starts_with_hash(line) {
            if could_be_data(line, &mut splitter, &columns, struct_type) {
                return Err(ValueError::CommentOrData.on_line(line_number));
            }
            cursor.skip_line();
            continue;
        }
        let read = splitter.read_row(&mut cursor, &mut row);
        read.and_then(|()| columns.check(&row, struct_type))
            .map_err(|error| error.on_line(line_number))?;
        rows.push(columns.positions.iter().map(|position| row.cell(*position)));
        if rows.len() * struct_type.fields.len() > max_cells {
            return Err(ValueError::TooLarge { limit: max_cells, what: "cells" });
        }
    }
    Ok(rows)
}

/// Chooses the separator from the first row, for a table whose header cannot tell it.
fn splitter_for_rows(mut cursor: Cursor, layout: &Layout) -> Splitter {
    while cursor.next_line().is_some_and(starts_with_hash) {
        cursor.skip_line();
    }
    let first_row = cursor.next_line().unwrap_or_default();
    let is_allowed = |separator: &Separator| match separator {
        Separator::Each(mark) => layout.separators.contains(char::from(*mark)),
        Separator::RunsOf(_) | Separator::None => true,
    };
    let chosen = candidates(first_row, &layout.separators).into_iter().find(is_allowed);
    Splitter::new(chosen.unwrap_or(Separator::None))
}

/// The table of a `csv_mapper`.
pub(crate) fn read_mapped_rows(
    struct_type: &Rc<StructType>,
    text: &str,
    layout: &Layout,
) -> Computed<Rows> {
    read_rows_up_to(struct_type, text, layout, MAX_SEPARATE_VALUES)
}

/// Reads a value from each line that is neither blank nor a comment.
fn read_list(item: &Type, text: &str) -> Computed<Rows> {
    check_size(text)?;
    let mut rows = Rows::new(item.clone());
    for (line_number, line) in (1..).zip(text.lines()) {
        let is_text = matches!(item, Type::Text);
        if line.trim().is_empty() || is_plain_comment(line) || (starts_with_hash(line) && !is_text)
        {
            continue;
        }
        if starts_with_hash(line) {
            return Err(ValueError::CommentOrData.on_line(line_number));
        }
        if !is_text {
            Value::parse(item, line).map_err(|error| error.on_line(line_number))?;
        }
        let unquoted = line.strip_prefix('"').and_then(|inner| inner.strip_suffix('"'));
        rows.push([unquoted.filter(|inner| starts_with_hash(inner)).unwrap_or(line)]);
    }
    Ok(rows)
}

/// The format of `readData`: a value, a value on each line, or a header and a struct on each line.
pub(crate) fn read_table(ty: &Type, text: &str, separators: &str) -> Computed<Value> {
    let read_rows = |struct_type| {
        read_rows_up_to(struct_type, text, &Layout::separated_by(separators), usize::MAX)
    };
    match ty {
        Type::Struct(struct_type) => {
            let rows = read_rows(struct_type)?;
            if rows.len() == 0 { Err(ValueError::NoRow) } else { Ok(Value::row(&rows, 0)) }
        }
        Type::Array(array) if !array.key.matches(&Type::Int) => {
            Err(ValueError::NotATable(ty.clone()))
        }
        Type::Array(array) => {
            let rows = match &array.item {
                Type::Struct(struct_type) => read_rows(struct_type)?,
                item => read_list(item, text)?,
            };
            Ok(Value::Rows(Rc::new(rows)))
        }
        Type::Text => Ok(text.trim_end_matches('\n').into()),
        _ => Value::parse(ty, text.lines().find(|line| !line.trim().is_empty()).unwrap_or("")),
    }
}

/// The format of `writeData`, which [`read_table`] reads back.
pub(crate) fn write_table(value: &Value, separator: &str) -> Computed<String> {
    let rows = match value {
        Value::Struct(_) => vec![value.clone()],
        array if array.is_composite() => array.entries().map(|(_, row)| row).collect(),
        plain => return Ok(plain.to_string()),
    };
    let mut lines = Vec::new();
    for row in rows {
        let line = match &row {
            Value::Struct(structure) => {
                if lines.is_empty() {
                    lines.push(
                        structure.struct_type.field_names().collect::<Vec<_>>().join(separator),
                    );
                }
                structure
                    .fields
                    .iter()
                    .map(cell_text)
                    .collect::<Computed<Vec<_>>>()?
                    .join(separator)
            }
            nested if nested.is_composite() => return Err(ValueError::NestedInTable),
            plain => plain.to_string(),
        };
        lines.push(line);
    }
    Ok(lines.into_iter().map(|line| line + "\n").collect())
}

fn cell_text(value: &Value) -> Computed<String> {
    match value {
        nested if nested.is_composite() => Err(ValueError::NestedInTable),
        Value::Text(text) => Ok(format!("\"{}\"", text.replace('"', "\"\""))),
        other => Ok(other.to_string()),
    }
}
