//! Mappers: the rules that give each part of a variable a file name.

use std::collections::BTreeMap;

use crate::file::Instance;
use crate::glob::{Glob, join};
use crate::library::tables::{
    cells, column_positions, convert, delimiters_of, fields, parse_path, table_lines,
};
use crate::types::Type;
use crate::value::{Key, Value};

/// The directory of unmapped files.
const TEMPORARIES: &str = "_concurrent";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MapperKind {
    SingleFile,
    Simple,
    Concurrent,
    Filesys,
    Array,
    Regexp,
    Csv,
    Ext,
    Test,
}

impl MapperKind {
    pub(crate) const NAMES: [(&str, &str, MapperKind); 11] = [
        ("single_file_mapper", "SingleFileMapper", Self::SingleFile),
        ("simple_mapper", "SimpleMapper", Self::Simple),
        ("concurrent_mapper", "ConcurrentMapper", Self::Concurrent),
        ("filesys_mapper", "FilesysMapper", Self::Filesys),
        ("fixed_array_mapper", "FixedArrayMapper", Self::Array),
        ("array_mapper", "ArrayMapper", Self::Array),
        ("regexp_mapper", "RegexpMapper", Self::Regexp),
        ("structured_regexp_mapper", "StructuredRegexpMapper", Self::Regexp),
        ("csv_mapper", "CSVMapper", Self::Csv),
        ("ext", "Ext", Self::Ext),
        ("test_mapper", "TestMapper", Self::Test),
    ];

    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::NAMES.iter().find(|(old, new, _)| name == *old || name == *new).map(|entry| entry.2)
    }

    /// The parameters that must be given, and those that may be.
    pub(crate) fn parameters(self) -> (&'static [&'static str], &'static [&'static str]) {
        match self {
            Self::SingleFile => (&["file"], &[]),
            Self::Simple => (
                &[],
                &["location", "prefix", "suffix", "pattern", "padding", "separator", "noauto"],
            ),
            Self::Concurrent | Self::Filesys => {
                (&[], &["location", "prefix", "suffix", "pattern", "noauto"])
            }
            Self::Array => (&["files"], &[]),
            Self::Regexp => (&["source", "match", "transform"], &[]),
            Self::Csv => (&["file"], &["header", "skip", "delim", "hdelim"]),
            Self::Ext => (&["exec"], &[]),
            Self::Test => (&["file"], &["temp", "remappable", "static"]),
        }
    }
}

/// File names by the path of each leaf.
pub(crate) type Table = BTreeMap<Vec<Key>, String>;

/// A mapper whose parameters are known.
pub(crate) enum Mapping {
    /// No mapper: unique names, removed after use.
    Temporary,
    Single(String),
    Unique(Box<Pattern>),
    /// With the files that were found under other names than the pattern gives, such as unpadded
    /// ones.
    Simple(Box<Pattern>, Table),
    Listed(Table),
    /// The files that a pattern has been found to match.
    Found(Box<Pattern>, Table),
    Test {
        name: String,
        is_temporary: bool,
        can_alias: bool,
    },
}

/// The parameters of the mappers that work within a directory.
#[derive(Default)]
pub(crate) struct Pattern {
    pub(crate) location: String,
    pub(crate) prefix: String,
    pub(crate) suffix: String,
    pub(crate) glob: String,
    pub(crate) separator: String,
    pub(crate) padding: usize,
}

impl Mapping {
    pub(crate) fn name(&self, instance: &Instance, path: &[Key]) -> Option<String> {
        let unique =
            || path.iter().fold(instance.id, |digest, key| key.mix_into(digest)).to_string();
        match self {
            Self::Temporary => {
                let stem: String = instance
                    .name
                    .chars()
                    .filter(|c| c.is_alphanumeric() || *c == '_')
                    .take(40)
                    .collect();
                Some(format!("{TEMPORARIES}/{stem}-{}", &unique()[..24]))
            }
            Self::Unique(pattern) => {
                let directory =
                    if pattern.location.is_empty() { TEMPORARIES } else { &pattern.location };
                Some(join(
                    directory,
                    &format!("{}{}{}", pattern.prefix, &unique()[..24], pattern.suffix),
                ))
            }
            Self::Single(name) | Self::Test { name, .. } => path.is_empty().then(|| name.clone()),
            Self::Simple(pattern, found) => {
                found.get(path).cloned().or_else(|| Some(pattern.name(path)))
            }
            Self::Listed(table) | Self::Found(_, table) => table.get(path).cloned(),
        }
    }

    pub(crate) fn is_temporary(&self) -> bool {
        matches!(self, Self::Temporary | Self::Test { is_temporary: true, .. })
    }

    /// Whether `a = b` may let `a` stand for `b`'s file rather than copy it.
    pub(crate) fn can_alias(&self) -> bool {
        matches!(self, Self::Temporary | Self::Test { can_alias: true, .. })
    }

    /// The leaves at or under `path`, if the mapper fixes which there are.
    pub(crate) fn listed_under(&self, path: &[Key]) -> Option<Vec<Vec<Key>>> {
        let Self::Listed(table) = self else { return None };
        let under = table
            .range(path.to_vec()..)
            .map(|(leaf, _)| leaf)
            .take_while(|leaf| leaf.starts_with(path));
        Some(under.cloned().collect())
    }

    /// Where to look for this variable's files, if the mapper finds them by looking.
    pub(crate) fn glob(&self) -> Option<Glob> {
        let (Self::Simple(pattern, _) | Self::Found(pattern, _)) = self else { return None };
        let Pattern { location, prefix, glob, suffix, .. } = &**pattern;
        Some(Glob::new(location, &format!("{prefix}{glob}{suffix}")))
    }

    /// Takes in the files that [`Self::glob`] matched, and gives the leaves of a `ty` that they
    /// are.
    pub(crate) fn adopt(&mut self, ty: &Type, names: &[String]) -> Vec<Vec<Key>> {
        match self {
            Self::Simple(pattern, found) => {
                let all: Table = names
                    .iter()
                    .filter_map(|name| Some((pattern.path_of(ty, name)?, name.clone())))
                    .collect();
                let paths = all.keys().cloned().collect();
                found.extend(all.into_iter().filter(|(path, name)| pattern.name(path) != *name));
                paths
            }
            Self::Found(_, table) => {
                *table = numbered(names.iter().cloned());
                table.keys().cloned().collect()
            }
            _ => Vec::new(),
        }
    }
}

pub(crate) fn numbered(names: impl IntoIterator<Item = String>) -> Table {
    (0..).map(|index| vec![Key::Int(index)]).zip(names).collect()
}

impl Pattern {
    /// As in Swift/K, only the last two steps are joined by the separator, and earlier ones by
    /// dots.
    fn name(&self, path: &[Key]) -> String {
        let mut name = self.prefix.clone();
        for (at, key) in path.iter().enumerate() {
            match key {
                Key::Int(index) => name.push_str(&format!("{index:0width$}", width = self.padding)),
                other => name.push_str(&other.value().to_string()),
            }
            name.push_str(match path.len() - at {
                1 => "",
                2 => &self.separator,
                _ => ".",
            });
        }
        join(&self.location, &(name + &self.suffix))
    }

    /// The leaf of a `ty` that the file `name` stands for.
    fn path_of(&self, ty: &Type, name: &str) -> Option<Vec<Key>> {
        let prefix = self.prefix.rsplit('/').next()?;
        let middle = name.rsplit('/').next()?.strip_prefix(prefix)?.strip_suffix(&self.suffix)?;
        let mut path = Vec::new();
        self.descend(ty, middle, &mut path).then_some(path)
    }

    fn descend(&self, ty: &Type, text: &str, path: &mut Vec<Key>) -> bool {
        let choices: Vec<(Key, &Type, &str)> = match ty {
            Type::Struct(shape) => (shape.fields.iter())
                .filter_map(|(name, field)| {
                    Some((Key::Field(name.clone()), field, text.strip_prefix(name.as_str())?))
                })
                .collect(),
            Type::Array(array) => {
                let is_break = |at: &usize| {
                    text[*at..].starts_with('.') || text[*at..].starts_with(&self.separator)
                };
                let end = text.char_indices().map(|(at, _)| at).skip(1).find(is_break);
                let (word, rest) =
                    text.split_at(end.filter(|_| array.item.is_composite()).unwrap_or(text.len()));
                convert(&array.key, word)
                    .map(|key| (key.key(), &array.item, rest))
                    .into_iter()
                    .collect()
            }
            leaf => return text.is_empty() && matches!(leaf, Type::File(_)),
        };
        choices.into_iter().any(|(key, inner, rest)| {
            path.push(key);
            let rest =
                rest.strip_prefix(&self.separator).or(rest.strip_prefix('.')).unwrap_or(rest);
            let found = self.descend(inner, rest, path);
            if !found {
                path.pop();
            }
            found
        })
    }
}

/// Reads the `PATH FILE` lines that an external mapper prints.
pub(crate) fn read_listing(ty: &Type, text: &str) -> Result<Table, String> {
    let entry = |line: &str| match parse_path(ty, line)? {
        (path, Type::File(_), name) if !name.trim().is_empty() => {
            Ok((path, name.trim().to_owned()))
        }
        _ => Err("expected the path of a file within the variable, then a file name".to_owned()),
    };
    let lines = (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty());
    lines
        .map(|(number, line)| {
            entry(line).map_err(|cause| format!("line {number} (`{line:.80}`): {cause}"))
        })
        .collect()
}

type Cells = Vec<(Vec<Key>, Value)>;

/// How `csv_mapper` reads its table.
pub(crate) struct CsvLayout {
    /// The delimiters of the header, if there is one.
    pub(crate) header: Option<String>,
    pub(crate) skip: usize,
    pub(crate) delimiters: String,
}

impl CsvLayout {
    /// The table's file names, and the values of any columns that are not files.
    pub(crate) fn read(&self, ty: &Type, text: &str) -> Result<(Table, Cells), String> {
        let Type::Array(array) = ty else { return Err(format!("`{ty}` is not an array")) };
        let Type::Struct(shape) = &array.item else {
            return Err(format!("`{}` is not a struct", array.item));
        };
        let (mut lines, mut delimiters) = (table_lines(text), self.delimiters.as_str());
        let columns = match &self.header {
            Some(usual) => {
                let header = lines.next().map_or("", |(_, line)| line);
                let found = delimiters_of(header, usual);
                delimiters = if found == usual { delimiters } else { found };
                fields(header, found)?
            }
            None => (1..=shape.fields.len()).map(|number| format!("column{number}")).collect(),
        };
        let positions = column_positions(shape, &columns)?;
        let (mut table, mut values) = (Table::new(), Vec::new());
        for (row, (number, line)) in (0..).zip(lines.skip(self.skip)) {
            let located = |cause| format!("line {number}: {cause}");
            let cells = cells(line, delimiters, columns.len()).map_err(located)?;
            if cells.len() < columns.len() || (self.header.is_some() && cells.len() > columns.len())
            {
                return Err(located(format!(
                    "expected {} columns, found {}",
                    columns.len(),
                    cells.len()
                )));
            }
            for ((name, field), position) in shape.fields.iter().zip(&positions) {
                let (path, cell) =
                    (vec![Key::Int(row), Key::Field(name.clone())], &cells[*position]);
                match field {
                    Type::File(_) => drop(table.insert(path, cell.clone())),
                    other => values.push((path, convert(other, cell).map_err(located)?)),
                }
            }
        }
        Ok((table, values))
    }
}
