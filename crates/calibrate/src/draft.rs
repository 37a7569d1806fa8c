//! A machine file in the making, with a note of where each key came from.

use std::fmt::{self, Write};
use std::str::FromStr;

use regatta_sim::machine::{MachineFile, Setting};
use regatta_sim::units::{Bytes, Rate};
use regatta_sim::{Machine, Time};
use regatta_text::printable;

use crate::error::Error;

/// The tables that calibration writes, in the order in which they stand in the file.
const TABLE_ORDER: [&str; 9] =
    ["", "calibration", "mpi", "mpi.algorithms", "node", "noise", "storage", "memory", "network"];
/// What errors call a draft.
const ORIGIN: &str = "the calibrated machine";

/// What the user knows of her machine, besides the measurements.
#[derive(Clone, Debug, Default)]
pub struct Known {
    /// The name to give the machine.
    pub name: String,
    /// How many ranks a full node had.
    pub ranks_per_node: Option<u32>,
    /// Keys whose values are given. No measurement changes them.
    pub settings: Vec<Setting>,
}

/// The result of a calibration.
#[derive(Clone, Debug)]
pub struct Calibrated {
    /// The machine file. Its first comments say what was measured, assumed and tuned.
    pub text: String,
    /// What the user should know before she trusts it.
    pub warnings: Vec<String>,
}

/// The value of a key.
#[derive(Clone, Debug)]
pub(crate) enum Value {
    Seconds(f64),
    /// Bytes a second, written in bits as networks' are.
    LinkRate(f64),
    /// Bytes a second, written in bytes.
    Rate(f64),
    Bytes(f64),
    Number(f64),
    /// Seconds by bytes.
    Curve(Vec<(u64, f64)>),
    /// Anything else, as TOML spells it.
    Toml(String),
}

impl Value {
    pub(crate) fn text(text: &str) -> Self {
        Self::Toml(toml::Value::from(text).to_string())
    }

    pub(crate) fn count(count: u32) -> Self {
        Self::Toml(count.to_string())
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Seconds(seconds) => write!(f, "\"{}\"", Time::from_seconds(*seconds)),
            Self::LinkRate(rate) => write!(f, "\"{}\"", Rate(*rate)),
            Self::Rate(rate) => write!(f, "\"{}/s\"", Bytes(*rate as u64)),
            Self::Bytes(bytes) if *bytes >= 1e7 => write!(f, "\"{}\"", Bytes(*bytes as u64)),
            Self::Bytes(bytes) => write!(f, "\"{bytes:.0} B\""),
            Self::Number(number) if *number >= 1e4 => write!(f, "{number:.2e}"),
            Self::Number(number) => write!(f, "{number:.3}"),
            Self::Toml(text) => f.write_str(text),
            Self::Curve(curve) => {
                f.write_str("[")?;
                for line in curve.chunks(4) {
                    f.write_str("\n   ")?;
                    for &(bytes, seconds) in line {
                        write!(f, " [{bytes}, {}],", Self::Seconds(seconds))?;
                    }
                }
                f.write_str("\n]")
            }
        }
    }
}

/// The keys of a machine so far.
#[derive(Clone, Debug)]
pub(crate) struct Draft {
    /// Each dotted key with its value, in the order in which they were first set.
    keys: Vec<(String, Value)>,
    /// The keys that the user gave.
    given: Vec<Setting>,
    notes: Vec<String>,
    pub(crate) warnings: Vec<String>,
}

impl Draft {
    /// A draft that holds only what the user gave. `source` says how the rest will be measured.
    pub(crate) fn new(known: &Known, source: &str) -> Result<Self, Error> {
        let mut draft =
            Self { keys: Vec::new(), given: Vec::new(), notes: Vec::new(), warnings: Vec::new() };
        draft.set("format", Value::count(1));
        draft.set("name", Value::text(&known.name));
        draft.set("source", Value::text(source));
        let mut document = toml::Value::Table(toml::Table::new());
        for setting in &known.settings {
            setting.apply(&mut document)?;
        }
        draft.set_all("", &document);
        draft.given.clone_from(&known.settings);
        if !known.settings.is_empty() {
            let settings: Vec<_> = known.settings.iter().map(Setting::to_string).collect();
            draft.note(format!("Given: {}.", settings.join(", ")));
        }
        Ok(draft)
    }

    /// Sets every key that lies in `value`, which stands at the dotted `key`.
    fn set_all(&mut self, key: &str, value: &toml::Value) {
        let toml::Value::Table(table) = value else {
            return self.set(key, Value::Toml(value.to_string()));
        };
        for (name, inner) in table {
            self.set_all(format!("{key}.{name}").trim_start_matches('.'), inner);
        }
    }

    pub(crate) fn is_given(&self, key: &str) -> bool {
        self.given.iter().any(|setting| setting.key == key)
    }

    /// The value that the user gave for `key`.
    pub(crate) fn given<T: FromStr>(&self, key: &str) -> Option<T> {
        let setting = self.given.iter().rfind(|setting| setting.key == key)?;
        setting.value.trim_matches(['"', '\'']).parse().ok()
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Value> {
        self.keys.iter().find(|(known, _)| known == key).map(|(_, value)| value)
    }

    /// Whether any key of `table` is set.
    pub(crate) fn has_table(&self, table: &str) -> bool {
        self.keys.iter().any(|(key, _)| split_key(key).0 == table)
    }

    /// Sets a key, unless the user gave it.
    pub(crate) fn set(&mut self, key: &str, value: Value) {
        if self.is_given(key) {
            return;
        }
        match self.keys.iter_mut().find(|(known, _)| known == key) {
            Some((_, old)) => *old = value,
            None => self.keys.push((key.to_owned(), value)),
        }
    }

    /// Sets those of `keys` that the user did not give, and notes that they come from `source`.
    pub(crate) fn take<const N: usize>(&mut self, source: &str, keys: [(&str, Value); N]) {
        let mut taken = Vec::new();
        for (key, value) in keys {
            if !self.is_given(key) {
                self.set(key, value);
                taken.push(key);
            }
        }
        if !taken.is_empty() {
            self.note(format!("Took {} from {source}.", taken.join(", ")));
        }
    }

    /// Sets a key that has no value yet, and notes the `reason` for the value.
    pub(crate) fn assume(&mut self, key: &str, value: Value, reason: &str) {
        if self.get(key).is_some() {
            return;
        }
        match value {
            Value::Curve(_) => self.note(format!("Assumed {key}: {reason}.")),
            _ => self.note(format!("Assumed {key} = {value}: {reason}.")),
        }
        self.set(key, value);
    }

    pub(crate) fn note(&mut self, note: String) {
        self.notes.push(note);
    }

    /// Notes something that the user must also hear at once.
    pub(crate) fn warn(&mut self, warning: String) {
        self.note(format!("Warning: {warning}."));
        self.warnings.push(warning);
    }

    /// The keys as TOML, without the notes.
    fn tables(&self) -> String {
        let mut keys: Vec<_> =
            self.keys.iter().map(|(key, value)| (split_key(key), value)).collect();
        let place =
            |table| TABLE_ORDER.iter().position(|&known| known == table).unwrap_or(usize::MAX);
        keys.sort_by_key(|&((table, _), _)| (place(table), table));
        let mut text = String::new();
        let mut open_table = "";
        for ((table, name), value) in keys {
            if table != open_table {
                text += &format!("\n[{table}]\n");
                open_table = table;
            }
            text += &format!("{name} = {value}\n");
        }
        text
    }

    /// The machine as it stands.
    pub(crate) fn machine(&self) -> Result<Machine, Error> {
        match MachineFile::parse(&self.tables(), ORIGIN) {
            Ok(file) => Ok(file.machine(&[])?),
            Err(error) => {
                // A place in a file that was never written helps nobody, so blame the setting.
                self.check_given()?;
                Err(error.into())
            }
        }
    }

    /// Tries the user's settings on the least machine that has each table that calibration fills.
    pub(crate) fn check_given(&self) -> Result<(), Error> {
        let least = "network = { bandwidth = '1 Gb/s', latency = 0 }\n\
                     storage = { bandwidth = '1 Gb/s', latency = 0 }\n\
                     noise = { period = '1 s', length = 0 }";
        MachineFile::parse(least, ORIGIN)?.machine(&self.given)?;
        Ok(())
    }

    /// The whole file, once it is known to describe a machine.
    pub(crate) fn finish(self) -> Result<Calibrated, Error> {
        self.machine()?;
        let mut text = String::new();
        for note in &self.notes {
            // Writing to a string cannot fail.
            let _ = writeln!(text, "# {}", printable(note));
        }
        Ok(Calibrated { text: format!("{text}\n{}", self.tables()), warnings: self.warnings })
    }
}

/// The table that a dotted key lies in, and its name there.
fn split_key(key: &str) -> (&str, &str) {
    key.rsplit_once('.').unwrap_or(("", key))
}
