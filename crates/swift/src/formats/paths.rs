//! Files with a line for each leaf of a value, which starts with the path to that leaf: `[0].name`.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::error::{Computed, ValueError};
use crate::key::{Key, path_text};
use crate::limits::MAX_SEPARATE_VALUES;
use crate::literal::{string_length, unquote};
use crate::mapping::FileNames;
use crate::types::Type;
use crate::value::Value;

/// A line whose path has been read.
struct PathLine<'t, 's> {
    path: Vec<Key>,
    /// The type of the leaf that the path leads to.
    leaf: &'t Type,
    /// What follows the path.
    rest: &'s str,
}

/// Reads the `[0].name` or `$` that `text` starts with, as a path within a value of type `ty`.
fn parse_path<'t, 's>(mut ty: &'t Type, text: &'s str) -> Computed<PathLine<'t, 's>> {
    let mut path = Vec::new();
    let mut rest = text.strip_prefix('$').unwrap_or(text);
    loop {
        match ty {
            Type::Array(array) => {
                let (key, after) = bracketed_key(rest.trim_start_matches('.'))?;
                path.push(Value::parse(&array.key, &key)?.key());
                ty = &array.item;
                rest = after;
            }
            Type::Struct(struct_type) => {
                let text = rest.trim_start_matches('.');
                let end = text.find(|c: char| !c.is_alphanumeric() && c != '_');
                let (field, after) = text.split_at(end.unwrap_or(text.len()));
                let Some((position, inner)) = struct_type.field(field) else {
                    return Err(ValueError::NoSuchField { ty: ty.clone(), field: field.into() });
                };
                path.push(Key::Field(struct_type.fields[position].0.clone()));
                ty = inner;
                rest = after;
            }
            _ if rest.starts_with(['[', '.']) => return Err(ValueError::NoParts(ty.clone())),
            _ => return Ok(PathLine { path, leaf: ty, rest }),
        }
    }
}

/// The key in the `[key]` or `["key"]` that `text` starts with, and what follows the bracket.
fn bracketed_key(text: &str) -> Computed<(String, &str)> {
    let opened = text.strip_prefix('[').ok_or(ValueError::Expected("`[` and a key"))?;
    let quoted = if opened.starts_with('"') { string_length(opened) } else { None };
    let end = quoted.or(opened.find(']')).filter(|end| opened[*end..].starts_with(']'));
    let end = end.ok_or(ValueError::Expected("`]`"))?;
    let key = if quoted.is_some() { unquote(&opened[..end]) } else { opened[..end].into() };
    Ok((key, &opened[end + 1..]))
}

/// The lines that are not blank, trimmed, each with its number.
fn numbered_lines(text: &str) -> Computed<impl Iterator<Item = (usize, &str)>> {
    if text.bytes().filter(|byte| *byte == b'\n').count() > MAX_SEPARATE_VALUES {
        return Err(ValueError::TooLarge { limit: MAX_SEPARATE_VALUES, what: "lines" });
    }
    Ok((1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty()))
}

/// The format of `readStructured`: lines of `path = value`.
pub(crate) fn read_paths(ty: &Type, text: &str) -> Computed<Value> {
    let mut leaves = BTreeMap::new();
    for (number, line) in numbered_lines(text)?.filter(|(_, line)| !line.starts_with('#')) {
        let (path, value) = parse_assignment(ty, line).map_err(|error| error.on_line(number))?;
        if leaves.insert(path, value).is_some() {
            return Err(ValueError::GivenTwice.on_line(number));
        }
    }
    Ok(assemble(ty, &Vec::from_iter(leaves), 0))
}

fn parse_assignment(ty: &Type, line: &str) -> Computed<(Vec<Key>, Value)> {
    let PathLine { path, leaf, rest } = parse_path(ty, line)?;
    let written = rest.trim_start().strip_prefix('=').ok_or(ValueError::Expected("`=`"))?.trim();
    let is_quoted = written.starts_with('"') && string_length(written) == Some(written.len());
    let text = if is_quoted { unquote(written) } else { written.into() };
    Ok((path, Value::parse(leaf, &text)?))
}

/// Builds the value at one path, `depth` steps long, from the sorted leaves under it. A field that
/// no line sets is left without a value, which is an error only if it is read.
fn assemble(ty: &Type, leaves: &[(Vec<Key>, Value)], depth: usize) -> Value {
    let groups = || leaves.chunk_by(|(a, _), (b, _)| a[depth] == b[depth]);
    let key_of = |group: &[(Vec<Key>, Value)]| group[0].0[depth].clone();
    match ty {
        Type::Array(array) => {
            let items =
                groups().map(|group| (key_of(group), assemble(&array.item, group, depth + 1)));
            Value::Array(Rc::new(items.collect()))
        }
        Type::Struct(struct_type) => {
            let fields = struct_type.fields.iter().map(|(name, field)| {
                let group = groups().find(|group| key_of(group) == Key::Field(name.clone()));
                assemble(field, group.unwrap_or_default(), depth + 1)
            });
            Value::structure(struct_type, fields.collect())
        }
        _ => leaves.first().map_or(Value::Nothing, |(_, value)| value.clone()),
    }
}

/// The text that [`read_paths`] reads back.
pub(crate) fn write_paths(value: &Value) -> String {
    let mut text = String::new();
    value.each_path(&mut Vec::new(), &mut |path, leaf| {
        let path = path_text(path);
        text.push_str(&format!("{} = {}\n", path.trim_start_matches('.'), leaf.literal()));
    });
    text
}

/// Reads the `PATH FILE` lines that an external mapper prints.
pub(crate) fn read_listing(ty: &Type, text: &str) -> Computed<FileNames> {
    let mut names = FileNames::new();
    for (number, line) in numbered_lines(text)? {
        let located = |error: ValueError| error.within(format!("line {number} (`{line:.80}`)"));
        let PathLine { path, leaf, rest } = parse_path(ty, line).map_err(located)?;
        let name = rest.trim();
        if !matches!(leaf, Type::File(_)) || name.is_empty() {
            let wanted = "the path of a file within the variable, then a file name";
            return Err(located(ValueError::Expected(wanted)));
        }
        if names.insert(path, name.into()).is_some_and(|earlier| earlier != name) {
            return Err(located(ValueError::GivenTwice));
        }
    }
    Ok(names)
}
