//! The script's command line, as `arg` and `args` see it.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::function::parse_type;
use crate::error::{Computed, ValueError};
use crate::value::Value;

/// `arg(name)` and `arg(name, default)`. The last of several settings counts.
pub(crate) fn argument(words: &[String], args: &[Value]) -> Computed<Value> {
    let name = args[0].text();
    let settings = words
        .iter()
        .filter_map(|word| word.strip_prefix('-'))
        .map(|word| word.strip_prefix('-').unwrap_or(word));
    let mut settings = settings.map(|word| word.split_once('=').unwrap_or((word, "true")));
    let names: Vec<_> = settings.clone().map(|(given, _)| given).collect();
    settings
        .rfind(|(given, _)| *given == name)
        .map(|(_, value)| value.into())
        .or(args.get(1).cloned())
        .ok_or_else(|| ValueError::MissingArgument {
            name: name.into(),
            near: regatta_text::nearest(name, names),
        })
}

/// One entry of the format of `args`, such as `[-bins:<int:10>]`.
struct ArgumentSpec<'a> {
    key: &'a str,
    /// What separates the key from its value, and the value's type; a flag has neither.
    value: Option<(char, &'a str)>,
    default: Option<&'a str>,
    is_optional: bool,
}

fn parse_format(format: &str) -> Computed<Vec<ArgumentSpec<'_>>> {
    let mut accepted = Vec::new();
    let mut rest = format.trim_start();
    while !rest.is_empty() {
        let invalid = move || ValueError::BadArgumentFormat(rest.into());
        let is_optional = rest.starts_with('[');
        rest = rest.strip_prefix('[').unwrap_or(rest);
        let key;
        (key, rest) = rest.split_at(
            rest.find(|c: char| !c.is_alphanumeric() && !"-/_".contains(c)).unwrap_or(rest.len()),
        );
        let mut entry = ArgumentSpec { key, value: None, default: None, is_optional };
        if let Some(typed) =
            rest.strip_prefix([' ', '=', ':']).and_then(|after| after.strip_prefix('<'))
        {
            let (spec, after) = typed.split_once('>').ok_or_else(invalid)?;
            let (ty, default) =
                spec.split_once(':').map_or((spec, None), |(ty, default)| (ty, Some(default)));
            entry.value = rest.chars().next().map(|separator| (separator, ty));
            entry.default = default;
            rest = after;
        }
        if key.is_empty() || is_optional != rest.starts_with(']') {
            return Err(invalid());
        }
        rest = rest.strip_prefix(']').unwrap_or(rest).trim_start();
        accepted.push(entry);
    }
    Ok(accepted)
}

/// `args(format)`: every argument by its key, checked against the format.
pub(crate) fn arguments(words: &[String], format: &str) -> Computed<Value> {
    let accepted = parse_format(format)?;
    let mut found: BTreeMap<&str, &str> =
        accepted.iter().filter_map(|entry| Some((entry.key, entry.default?))).collect();
    let mut words = words.iter();
    while let Some(word) = words.next() {
        let (key, attached) = word
            .split_once(['=', ':'])
            .map_or((word.as_str(), None), |(key, value)| (key, Some(value)));
        let entry = accepted.iter().find(|entry| entry.key == key).ok_or_else(|| {
            ValueError::UnknownArgument { word: word.clone(), format: format.into() }
        })?;
        let Some((separator, ty)) = entry.value else {
            found.insert(entry.key, "true");
            continue;
        };
        let value = match attached {
            None if separator == ' ' => words.next().map(String::as_str),
            attached => attached,
        };
        let value = value.ok_or_else(|| ValueError::ArgumentWithoutValue(key.into()))?;
        Value::parse(&parse_type(ty), value).map_err(|cause| cause.within(format!("`{key}`")))?;
        found.insert(entry.key, value);
    }
    if let Some(missing) =
        accepted.iter().find(|entry| !entry.is_optional && !found.contains_key(entry.key))
    {
        return Err(ValueError::RequiredArgument {
            key: missing.key.into(),
            format: format.into(),
        });
    }
    let named = found.into_iter().map(|(key, value)| (Value::from(key).key(), value.into()));
    Ok(Value::Array(Rc::new(named.collect())))
}
