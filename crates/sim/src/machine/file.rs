//! A machine file's text, and the machines that come from it when keys are changed.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::str::FromStr;

use toml::{Table, Value};

use super::built_in::{self, BUILT_IN};
use super::check::Fault;
use super::description::Machine;
use super::node::Node;
use super::platform;

/// The most that a machine file may hold, in bytes.
const MAX_FILE_BYTES: u64 = 1 << 20;
/// No real key is longer. The limit bounds how deep a setting's tables nest.
const MAX_KEY_LENGTH: usize = 100;
/// The keys whose lists may be written as `8x8` in a setting.
const LIST_KEYS: [&str; 3] = ["shape", "uplinks", "lanes"];

/// Why a machine file, or a setting for it, cannot be used.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message says what its fields are")]
pub enum Error {
    #[error("`{0}` is neither a file nor a built-in machine:\n  {names}", names = built_in::names())]
    Unknown(String),
    #[error("cannot read {path}: {cause}")]
    Unreadable { path: String, cause: io::Error },
    #[error("{path}: a machine file may take at most 1 MiB")]
    TooLarge { path: String },
    #[error("{place}: {cause}")]
    Invalid { place: String, cause: String },
    #[error("{setting}: {cause}")]
    Setting { setting: Setting, cause: SettingError },
}

/// Why a setting cannot be read or applied.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message says what its fields are")]
pub enum SettingError {
    #[error("write KEY=VALUE, such as node.cores=4")]
    NoValue,
    #[error("no key is that long")]
    TooLong,
    #[error("there is no item {0}")]
    NoItem(usize),
    #[error("there is no key `{0}`")]
    NoKey(String),
}

/// A change to one key of a machine, as in `--set node.cores=4`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    /// The key, with a dot after each table that it lies in.
    pub key: String,
    /// The value, as TOML spells it or as bare text.
    pub value: String,
}

impl Setting {
    /// The setting that gives `key` this `value`.
    pub fn new(key: &str, value: impl ToString) -> Self {
        Self { key: key.trim().to_owned(), value: value.to_string().trim().to_owned() }
    }

    /// Makes the change in the tables of a machine file.
    pub fn apply(&self, document: &mut Value) -> Result<(), Error> {
        let applied = set(document, &self.key, &self.value);
        applied.map_err(|cause| Error::Setting { setting: self.clone(), cause })
    }
}

impl FromStr for Setting {
    type Err = SettingError;

    fn from_str(text: &str) -> Result<Self, SettingError> {
        let (key, value) = text.split_once('=').ok_or(SettingError::NoValue)?;
        Ok(Self::new(key, value))
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.key, self.value)
    }
}

/// A machine's description, before any setting is applied.
#[derive(Clone, Debug)]
pub struct MachineFile {
    /// The file's name, for errors.
    origin: String,
    text: String,
    table: Table,
}

impl MachineFile {
    /// The built-in machine of this name, or else the file.
    pub fn open(name: &str) -> Result<Self, Error> {
        if let Some(built_in) = Self::built_in(name) {
            return Ok(built_in);
        }
        if !Path::new(name).exists() {
            return Err(Error::Unknown(name.to_owned()));
        }
        let unreadable = |cause| Error::Unreadable { path: name.to_owned(), cause };
        let file = File::open(name).map_err(unreadable)?;
        let text = io::read_to_string(file.take(MAX_FILE_BYTES + 1)).map_err(unreadable)?;
        if text.len() as u64 > MAX_FILE_BYTES {
            return Err(Error::TooLarge { path: name.to_owned() });
        }
        Self::parse(&text, name)
    }

    /// The machine of this name that comes with regatta.
    pub fn built_in(name: &str) -> Option<Self> {
        let (name, text) = BUILT_IN.iter().find(|(known, _)| known.eq_ignore_ascii_case(name))?;
        Self::parse(text, name).ok()
    }

    /// The names of the machines that come with regatta, on indented lines.
    pub fn built_in_names() -> String {
        built_in::names()
    }

    /// Reads TOML, or a SimGrid platform. `origin` is the file's name.
    pub fn parse(text: &str, origin: &str) -> Result<Self, Error> {
        let text = text.trim_start_matches('\u{feff}');
        let mut file =
            Self { origin: origin.to_owned(), text: text.to_owned(), table: Table::new() };
        if text.trim_start().starts_with('<') {
            file.table =
                platform::parse(text).map_err(|fault| file.error_at(fault.offset, fault.cause))?;
        } else {
            let located = |error: toml::de::Error| {
                file.error_at(error.span().map_or(0, |span| span.start), error.message().to_owned())
            };
            // Reading straight into the type is what gives an unknown key or unit its line.
            toml::from_str::<Machine>(text).map_err(located)?;
            file.table = text.parse().map_err(located)?;
        }
        if file.table.is_empty() {
            return Err(file.error_at(0, "the file describes no machine".into()));
        }
        file.machine(&[])?;
        Ok(file)
    }

    /// The error `cause`, at the line and column of `offset`.
    fn error_at(&self, offset: usize, cause: String) -> Error {
        let before = &self.text[..self.text.floor_char_boundary(offset)];
        let line = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
        Error::Invalid { place: format!("{}:{line}:{column}", self.origin), cause }
    }

    /// Where the file sets `key`, if it does so once.
    fn offset_of(&self, key: &str) -> Option<usize> {
        let document = toml::de::DeTable::parse(&self.text).ok()?;
        let mut parts = key.split('.');
        let mut value = document.get_ref().get(parts.next()?)?;
        for part in parts {
            value = value.get_ref().get(part)?;
        }
        Some(value.span().start)
    }

    /// The error `cause`, in the file as `settings` changed it.
    fn error_with_settings(&self, settings: &[Setting], cause: String) -> Error {
        if settings.is_empty() {
            return Error::Invalid { place: self.origin.clone(), cause };
        }
        let changes: Vec<_> = settings.iter().map(Setting::to_string).collect();
        Error::Invalid { place: format!("{} with {}", self.origin, changes.join(", ")), cause }
    }

    /// The machine, with the changes of `settings`.
    pub fn machine(&self, settings: &[Setting]) -> Result<Machine, Error> {
        let mut document = Value::Table(self.table.clone());
        for setting in settings {
            setting.apply(&mut document)?;
        }
        let mut machine: Machine = document.try_into().map_err(|error: toml::de::Error| {
            self.error_with_settings(settings, error.to_string().trim().replace('\n', " "))
        })?;
        if let Err(Fault { key, rule }) = machine.check() {
            let cause = format!("`{key}`: {rule}");
            return Err(match self.offset_of(key) {
                Some(offset) if settings.is_empty() => self.error_at(offset, cause),
                _ => self.error_with_settings(settings, cause),
            });
        }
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
fn set(within: &mut Value, key: &str, text: &str) -> Result<(), SettingError> {
    if key.len() > MAX_KEY_LENGTH {
        return Err(SettingError::TooLong);
    }
    let (head, rest) = key.split_once('.').map_or((key, None), |(head, rest)| (head, Some(rest)));
    let place = match (within, head.parse::<usize>()) {
        (Value::Array(list), Ok(index)) => {
            list.get_mut(index).ok_or(SettingError::NoItem(index))?
        }
        (Value::Array(list), Err(_)) => {
            for item in list {
                set(item, key, text)?;
            }
            return Ok(());
        }
        (Value::Table(table), _) => table.entry(head).or_insert_with(|| Table::new().into()),
        _ => return Err(SettingError::NoKey(head.to_owned())),
    };
    match rest {
        Some(rest) => return set(place, rest, text),
        None if LIST_KEYS.contains(&head) && !text.starts_with('[') => {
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
