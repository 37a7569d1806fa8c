//! The file formats that scripts read and write: tables, and `path = value` lines.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::{Computed, joined};
use crate::diagnostic::closest;
use crate::syntax::lexer::{string_length, unquote};
use crate::types::{StructType, Type};
use crate::value::{Key, Value, path_text};

pub(crate) const BLANKS: &str = " \t";

/// The primitive value that `text` spells.
pub(crate) fn convert(ty: &Type, text: &str) -> Computed {
    let word = text.trim();
    let word = word.strip_prefix('"').and_then(|inner| inner.strip_suffix('"')).unwrap_or(word);
    let value = match ty {
        Type::Int => word.parse().ok().map(Value::Int),
        Type::Float => word.parse().ok().map(Value::Float),
        Type::Bool => word.to_lowercase().parse().ok().map(Value::Bool),
        Type::Text | Type::Unknown => Some(text.into()),
        _ => None,
    };
    value.ok_or_else(|| format!("expected `{ty}`, found `{word:.80}`"))
}

/// Splits a line at runs of `delimiters`. A quoted field may hold them, and `""` for a quote.
pub(crate) fn fields(line: &str, delimiters: &str) -> Computed<Vec<String>> {
    let is_delimiter = |c: char| delimiters.contains(c);
    let (mut fields, mut rest) = (Vec::new(), line);
    loop {
        rest = rest.trim_start_matches(|c: char| is_delimiter(c) || c.is_whitespace());
        if rest.is_empty() {
            return Ok(fields);
        }
        let mut field = String::new();
        let is_quoted = rest.starts_with('"');
        while let Some(quoted) = rest.strip_prefix('"') {
            let part;
            (part, rest) = quoted.split_once('"').ok_or("a quote is not closed")?;
            field.extend([part, if rest.starts_with('"') { "\"" } else { "" }]);
        }
        let plain;
        (plain, rest) = rest.split_at(rest.find(is_delimiter).unwrap_or(rest.len()));
        if is_quoted && !plain.trim().is_empty() {
            return Err(format!("`{plain:.40}` follows a closing quote"));
        }
        fields.push(field + plain.trim_end());
    }
}

/// The cells of a row of a table with `columns` columns.
///
/// Delimiters in a row count as one, as in Swift/K. If that leaves too few cells, the row may be a
/// spreadsheet's, where each comma, semicolon or tab ends a cell, even an empty one.
pub(crate) fn cells(line: &str, delimiters: &str, columns: usize) -> Computed<Vec<String>> {
    let merged = fields(line, delimiters)?;
    if merged.len() == columns {
        return Ok(merged);
    }
    for mark in delimiters.chars().filter(|mark| *mark != ' ') {
        let mut is_quoted = false;
        let pieces = line.split(|c| {
            is_quoted ^= c == '"';
            c == mark && !is_quoted
        });
        let strict = pieces
            .map(|piece| Ok(fields(piece, "")?.concat()))
            .collect::<Computed<Vec<_>>>()
            .unwrap_or_default();
        if strict.len() == columns {
            return Ok(strict);
        }
    }
    Ok(merged)
}

/// The lines of a table, by number, without those that hold nothing but delimiters.
pub(crate) fn table_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    numbered_lines(text)
        .filter(|(_, line)| line.contains(|c: char| !c.is_whitespace() && !",;".contains(c)))
}

/// What separates a table's columns. A spreadsheet's export may use commas or semicolons where
/// `usual` has none, and no field's name can hold those.
pub(crate) fn delimiters_of<'a>(header: &str, usual: &'a str) -> &'a str {
    [",", ";"]
        .into_iter()
        .find(|mark| !usual.contains(mark) && header.contains(mark))
        .unwrap_or(usual)
}

/// The column that holds each field of a struct. Other columns are ignored.
pub(crate) fn column_positions(shape: &StructType, columns: &[String]) -> Computed<Vec<usize>> {
    let position = |field: &str| {
        let exact = columns.iter().position(|column| column == field);
        exact
            .or_else(|| columns.iter().position(|column| column.eq_ignore_ascii_case(field)))
            .ok_or_else(|| {
                let near = closest(field, columns)
                    .map(|near| format!(" (is `{near}` meant?)"))
                    .unwrap_or_default();
                format!(
                    "there is no column `{field}`{near}; the columns are: {:.200}",
                    columns.join(", ")
                )
            })
    };
    shape.field_names().map(position).collect()
}

fn numbered_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty())
}

fn read_rows(shape: &Rc<StructType>, text: &str, delimiters: &str) -> Computed<Vec<Value>> {
    let mut lines = table_lines(text);
    let header = lines.next().ok_or("the file is empty; expected a header of field names")?.1;
    let delimiters = delimiters_of(header, delimiters);
    let columns = fields(header, delimiters)?;
    let positions = column_positions(shape, &columns)?;
    let row = |line: &str| {
        let cells = cells(line, delimiters, columns.len())?;
        if cells.len() != columns.len() {
            return Err(format!("expected {} columns, found {}", columns.len(), cells.len()));
        }
        let values =
            shape.fields.iter().zip(&positions).map(|((_, ty), at)| convert(ty, &cells[*at]));
        Ok(Value::Struct(Rc::new((shape.clone(), values.collect::<Computed<_>>()?))))
    };
    lines
        .map(|(number, line)| row(line).map_err(|cause| format!("line {number}: {cause}")))
        .collect()
}

/// The format of `readData`: a value, a value per line, or a header and a struct per line.
pub(super) fn read_table(ty: &Type, text: &str, delimiters: &str) -> Computed {
    match ty {
        Type::Struct(shape) => read_rows(shape, text, delimiters)?
            .into_iter()
            .next()
            .ok_or("no row follows the header".into()),
        Type::Array(array) if !array.key.matches(&Type::Int) => {
            Err(format!("a table cannot be read into `{ty}`"))
        }
        Type::Array(array) => match &array.item {
            Type::Struct(shape) => read_rows(shape, text, delimiters).map(Value::list),
            item => {
                let values = numbered_lines(text).map(|(number, line)| {
                    convert(item, line).map_err(|cause| format!("line {number}: {cause}"))
                });
                values.collect::<Computed<Vec<_>>>().map(Value::list)
            }
        },
        Type::Text => Ok(text.trim_end_matches('\n').into()),
        _ => convert(ty, numbered_lines(text).next().map_or("", |(_, line)| line)),
    }
}

pub(super) fn write_table(value: &Value, separator: &str) -> Computed<String> {
    let cell = |value: &Value, is_field: bool| match value {
        Value::Array(_) | Value::Struct(_) => {
            Err("a table cannot hold nested arrays or structs".to_owned())
        }
        Value::Text(text) if is_field => Ok(format!("\"{}\"", text.replace('"', "\"\""))),
        other => Ok(other.to_string()),
    };
    let rows = match value {
        Value::Array(entries) => entries.iter().map(|(_, row)| row).collect(),
        Value::Struct(_) => vec![value],
        plain => return cell(plain, false),
    };
    let mut lines = Vec::new();
    for row in rows {
        let Value::Struct(record) = row else {
            lines.push(cell(row, false)?);
            continue;
        };
        if lines.is_empty() {
            lines.push(joined(record.0.field_names(), separator));
        }
        lines.push(
            record
                .1
                .iter()
                .map(|field| cell(field, true))
                .collect::<Computed<Vec<_>>>()?
                .join(separator),
        );
    }
    Ok(lines.into_iter().map(|line| line + "\n").collect())
}

/// Reads the `[0].name` or `$` that `text` starts with. Gives its keys, the type there, and the
/// rest.
pub(crate) fn parse_path<'t, 's>(
    mut ty: &'t Type,
    text: &'s str,
) -> Computed<(Vec<Key>, &'t Type, &'s str)> {
    let (mut path, mut rest) = (Vec::new(), text.strip_prefix('$').unwrap_or(text));
    loop {
        match ty {
            Type::Array(array) => {
                let opened = rest
                    .trim_start_matches('.')
                    .strip_prefix('[')
                    .ok_or("expected `[` and a key")?;
                let quoted = if opened.starts_with('"') { string_length(opened) } else { None };
                let end = quoted
                    .or(opened.find(']'))
                    .filter(|end| opened[*end..].starts_with(']'))
                    .ok_or("expected `]`")?;
                let key =
                    if quoted.is_some() { unquote(&opened[..end]) } else { opened[..end].into() };
                path.push(convert(&array.key, &key)?.key());
                (ty, rest) = (&array.item, &opened[end + 1..]);
            }
            Type::Struct(shape) => {
                let (text, name) =
                    (rest.trim_start_matches('.'), |c: char| c.is_alphanumeric() || c == '_');
                let (field, after) = text.split_at(text.find(|c| !name(c)).unwrap_or(text.len()));
                let (at, inner) = shape
                    .field(field)
                    .ok_or_else(|| format!("`{ty}` has no field `{field:.80}`"))?;
                path.push(Key::Field(shape.fields[at].0.clone()));
                (ty, rest) = (inner, after);
            }
            _ if rest.starts_with(['[', '.']) => return Err(format!("`{ty}` has no parts")),
            _ => return Ok((path, ty, rest)),
        }
    }
}

/// The format of `readStructured`.
pub(super) fn read_paths(ty: &Type, text: &str) -> Computed {
    let mut leaves = BTreeMap::new();
    for (number, line) in
        numbered_lines(text).filter(|(_, line)| !line.trim_start().starts_with('#'))
    {
        let entry = parse_path(ty, line.trim()).and_then(|(path, leaf, rest)| {
            let written = rest.trim_start().strip_prefix('=').ok_or("expected `=`")?.trim();
            let is_quoted =
                written.starts_with('"') && string_length(written) == Some(written.len());
            let value = convert(leaf, &if is_quoted { unquote(written) } else { written.into() })?;
            leaves.insert(path, value).map_or(Ok(()), |_| Err("this was given before".into()))
        });
        entry.map_err(|cause| format!("line {number}: {cause}"))?;
    }
    assemble(ty, &leaves.into_iter().collect::<Vec<_>>(), 0)
}

/// Builds the value at one path, `depth` steps long, from the sorted leaves under it. A field that
/// no line sets is left without a value, which is an error only if it is read.
fn assemble(ty: &Type, leaves: &[(Vec<Key>, Value)], depth: usize) -> Computed {
    let groups = || leaves.chunk_by(|a, b| a.0[depth] == b.0[depth]);
    Ok(match ty {
        Type::Array(array) => {
            let items = groups().map(|group| {
                Ok((group[0].0[depth].clone(), assemble(&array.item, group, depth + 1)?))
            });
            Value::Array(Rc::new(items.collect::<Computed<_>>()?))
        }
        Type::Struct(shape) => {
            let fields = shape.fields.iter().map(|(name, field)| {
                let group = groups().find(|group| group[0].0[depth] == Key::Field(name.clone()));
                assemble(field, group.unwrap_or_default(), depth + 1)
            });
            Value::Struct(Rc::new((shape.clone(), fields.collect::<Computed<_>>()?)))
        }
        _ => leaves.first().map_or(Value::Nothing, |(_, value)| value.clone()),
    })
}

pub(super) fn write_paths(value: &Value) -> String {
    let mut text = String::new();
    value.each_path(&mut Vec::new(), &mut |path, leaf| {
        text.push_str(&format!(
            "{} = {}\n",
            path_text(path).trim_start_matches('.'),
            leaf.literal()
        ));
    });
    text
}
