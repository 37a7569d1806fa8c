//! A machine file's text, and the machines that come from it when keys are changed.

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer, StringDeserializer};
use serde::{Deserialize, Deserializer, de};
use toml::{Table, Value};

use super::{BUILT_IN, Machine, Node, platform};

/// A machine file that is wrong, and where.
#[derive(Debug, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct Error {
    pub place: String,
    pub cause: String,
}

/// A machine's description, before any setting is applied.
#[derive(Clone, Debug)]
pub struct MachineFile {
    origin: String,
    text: String,
    table: Table,
}

impl MachineFile {
    /// The most that a machine file may hold, in bytes.
    pub const MAX_SIZE: u64 = 1 << 20;

    /// The machine of this name that comes with regatta.
    pub fn built_in(name: &str) -> Option<Self> {
        let (name, text) = BUILT_IN.iter().find(|(known, _)| known.eq_ignore_ascii_case(name))?;
        Self::parse(text, name).ok()
    }

    /// Reads TOML, or a SimGrid platform. `origin` is the file's name.
    pub fn parse(text: &str, origin: &str) -> Result<Self, Error> {
        let text = text.trim_start_matches('\u{feff}');
        let mut file =
            Self { origin: origin.to_owned(), text: text.to_owned(), table: Table::new() };
        if text.trim_start().starts_with('<') {
            file.table = platform::parse(text).map_err(|(offset, cause)| file.at(offset, cause))?;
        } else {
            let located = |error: toml::de::Error| {
                file.at(error.span().map_or(0, |span| span.start), error.message().to_owned())
            };
            // Reading straight into the type is what gives an unknown key or unit its line.
            toml::from_str::<Machine>(text).map_err(located)?;
            file.table = text.parse().map_err(located)?;
        }
        if file.table.is_empty() {
            return Err(file.at(0, "the file describes no machine".into()));
        }
        file.machine(&[]).map(|_| file)
    }

    fn at(&self, offset: usize, cause: String) -> Error {
        let before = &self.text[..self.text.floor_char_boundary(offset)];
        let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
        Error {
            place: format!("{}:{}:{column}", self.origin, before.matches('\n').count() + 1),
            cause,
        }
    }

    /// Where the file sets `key`, if it does so once.
    fn offset_of(&self, key: &str) -> Option<usize> {
        let document = toml::de::DeTable::parse(&self.text).ok()?;
        let mut parts = key.split('.');
        let first = document.get_ref().get(parts.next()?)?;
        parts
            .try_fold(first, |value, part| value.get_ref().get(part))
            .map(|value| value.span().start)
    }

    /// The machine, with each dotted key of `settings` given the value beside it.
    pub fn machine(&self, settings: &[(String, String)]) -> Result<Machine, Error> {
        let mut document = Value::Table(self.table.clone());
        for (key, value) in settings {
            let wrong = |cause| Error { place: format!("{key}={value}"), cause };
            set(&mut document, key, value).map_err(wrong)?;
        }
        let changed =
            || settings.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>();
        let place = || match settings {
            [] => self.origin.clone(),
            _ => format!("{} with {}", self.origin, changed().join(", ")),
        };
        let mut machine: Machine = document.try_into().map_err(|error: toml::de::Error| Error {
            place: place(),
            cause: error.to_string().trim().replace('\n', " "),
        })?;
        machine.check().map_err(|(key, rule)| {
            let cause = format!("`{key}`: {rule}");
            match self.offset_of(key).filter(|_| settings.is_empty()) {
                Some(offset) => self.at(offset, cause),
                None => Error { place: place(), cause },
            }
        })?;
        if machine.nodes.is_empty() {
            machine.nodes.push(Node::default());
        }
        if machine.name.is_empty() {
            machine.name.clone_from(&self.origin);
        }
        Ok(machine)
    }
}

/// Sets a dotted key. In a list of tables, a number picks one, and a name means all of them.
fn set(within: &mut Value, key: &str, text: &str) -> Result<(), String> {
    if key.len() > 100 {
        return Err("no key is that long".into());
    }
    let (head, rest) = key.split_once('.').map_or((key, None), |(head, rest)| (head, Some(rest)));
    let place = match (within, head.parse::<usize>()) {
        (Value::Array(list), Ok(index)) => {
            list.get_mut(index).ok_or(format!("there is no item {index}"))?
        }
        (Value::Array(list), Err(_)) => {
            return list.iter_mut().try_for_each(|item| set(item, key, text));
        }
        (Value::Table(table), _) => table.entry(head).or_insert_with(|| Table::new().into()),
        _ => return Err(format!("there is no key `{head}`")),
    };
    match rest {
        Some(rest) => return set(place, rest, text),
        None if ["shape", "uplinks", "lanes"].contains(&head) && !text.starts_with('[') => {
            *place = text.split('x').map(value).collect::<Vec<_>>().into();
        }
        None => *place = value(text),
    }
    Ok(())
}

/// A value as TOML spells it, or else the text itself.
fn value(text: &str) -> Value {
    text.trim().parse().unwrap_or_else(|_| text.trim().into())
}

/// Reads one of a choice of words, so that `"InfiniBand"` is `"infiniband"`.
pub(super) fn any_case<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<T, D::Error> {
    T::deserialize(StringDeserializer::new(String::deserialize(from)?.to_lowercase()))
}

pub(super) fn some_in_any_case<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    any_case(from).map(Some)
}

/// Reads `[node]` as well as `[[node]]`.
pub(super) fn one_or_many<'de, D, T>(from: D) -> Result<Vec<T>, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de>,
{
    struct Tables<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de>> de::Visitor<'de> for Tables<T> {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a table or a list of tables")
        }

        fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<Vec<T>, A::Error> {
            Ok(vec![T::deserialize(MapAccessDeserializer::new(table))?])
        }

        fn visit_seq<A: de::SeqAccess<'de>>(self, list: A) -> Result<Vec<T>, A::Error> {
            Vec::deserialize(SeqAccessDeserializer::new(list))
        }
    }

    from.deserialize_any(Tables(PhantomData))
}
