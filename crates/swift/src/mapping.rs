//! Mappers: the rules that give each part of a variable a file name.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::digest::Digest;
use crate::error::{Computed, ValueError};
use crate::glob::{Glob, join, push_directory};
use crate::key::{FloatKey, Key, path_text};
use crate::types::Type;

/// The folder of unmapped files, within the one where the flow runs.
pub const TEMPORARY_FOLDER: &str = "_concurrent";

/// File names by the path of each leaf.
pub(crate) type FileNames = BTreeMap<Vec<Key>, String>;

/// A mapper whose parameters are known.
pub(crate) enum Mapping {
    /// No mapper: made-up names in the folder of unmapped files.
    Temporary,
    /// `single_file_mapper`, with the name.
    Single(String),
    /// `concurrent_mapper`: made-up names with a prefix and a suffix.
    Unique(Box<Pattern>),
    /// `simple_mapper`, with the files that were found under other names than the pattern gives,
    /// such as unpadded ones.
    Simple(Box<Pattern>, FileNames),
    /// Any mapper that gives all of its names at once.
    Listed(FileNames),
    /// `filesys_mapper`, with the files that its pattern has been found to match.
    Found(Box<Pattern>, FileNames),
    /// `test_mapper`, which Swift/K's own tests use to watch files being removed. `can_alias` is
    /// its `remappable` parameter: see [`Mapping::can_alias`].
    Test { name: String, is_temporary: bool, can_alias: bool },
}

/// The parameters of the mappers that work within a directory.
#[derive(Default)]
pub(crate) struct Pattern {
    pub(crate) location: String,
    pub(crate) prefix: String,
    pub(crate) suffix: String,
    /// The `pattern` parameter: what may stand between the prefix and the suffix.
    pub(crate) glob: String,
    pub(crate) separator: String,
    /// The least number of digits of an index.
    pub(crate) padding: usize,
}

impl Mapping {
    /// The name of the leaf at `path` within a variable, given the variable's name and position.
    pub(crate) fn name(&self, variable: &str, position: Digest, path: &[Key]) -> Option<String> {
        match self {
            Self::Temporary | Self::Unique(_) => {
                let digest = path.iter().fold(position, |digest, key| key.mix_into(digest));
                Some(self.generated_name(variable, &digest.to_string()[..24]))
            }
            Self::Single(name) | Self::Test { name, .. } if path.is_empty() => Some(name.clone()),
            Self::Single(_) | Self::Test { .. } => None,
            Self::Simple(pattern, found) => {
                found.get(path).cloned().or_else(|| Some(pattern.name(path)))
            }
            Self::Listed(table) | Self::Found(_, table) => table.get(path).cloned(),
        }
    }

    /// Whether names are made up, as opposed to chosen by the script.
    pub(crate) fn generates_names(&self) -> bool {
        matches!(self, Self::Temporary | Self::Unique(_))
    }

    /// A made-up name. `label` is for people, and `unique` sets the name apart from all others.
    pub(crate) fn generated_name(&self, label: &str, unique: &str) -> String {
        if let Self::Unique(pattern) = self {
            let Pattern { location, prefix, suffix, .. } = &**pattern;
            let directory = if location.is_empty() { TEMPORARY_FOLDER } else { location };
            return join(directory, &format!("{prefix}{unique}{suffix}"));
        }
        let is_plain = |c: &char| c.is_alphanumeric() || *c == '_';
        let label: String = label.chars().filter(is_plain).take(40).collect();
        format!("{TEMPORARY_FOLDER}/{label}-{unique}")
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

    /// Takes in the files that [`Self::glob`] matched, as leaves of a variable of type `ty`.
    pub(crate) fn adopt(&mut self, ty: &Type, names: &[String]) -> Computed<Adopted> {
        let mut adopted = Adopted::default();
        match self {
            Self::Simple(pattern, found) => {
                let mut all = FileNames::new();
                for name in names {
                    let Some(path) = pattern.path_of(ty, name) else {
                        adopted.left_out.push(name.clone());
                        continue;
                    };
                    if let Some(first) = all.insert(path.clone(), name.clone()) {
                        let path = path_text(&path);
                        return Err(ValueError::SameElement { first, second: name.clone(), path });
                    }
                }
                adopted.paths = all.keys().cloned().collect();
                found.extend(all.into_iter().filter(|(path, name)| pattern.name(path) != *name));
            }
            Self::Found(_, table) => {
                *table = numbered(names.iter().cloned());
                adopted.paths = table.keys().cloned().collect();
            }
            _ => {}
        }
        Ok(adopted)
    }
}

/// What became of the files that a mapper found.
#[derive(Default)]
pub(crate) struct Adopted {
    /// The leaves of the variable that have a file now.
    pub(crate) paths: Vec<Vec<Key>>,
    /// The files whose names stand for no leaf.
    pub(crate) left_out: Vec<String>,
}

/// The key of type `ty` that a part of a file's name spells.
fn parse_key(ty: &Type, word: &str) -> Option<Key> {
    match ty {
        Type::Int => word.parse().ok().map(Key::Int),
        Type::Float => word.parse().ok().map(FloatKey::new).map(Key::Float),
        Type::Bool => word.to_lowercase().parse().ok().map(Key::Bool),
        Type::Text | Type::Unknown => Some(Key::Text(word.to_owned().into())),
        _ => None,
    }
}

/// Names for an array whose keys count from zero.
pub(crate) fn numbered(names: impl IntoIterator<Item = String>) -> FileNames {
    (0..).map(|index| vec![Key::Int(index)]).zip(names).collect()
}

impl Pattern {
    /// As in Swift/K, only the last two steps are joined by the separator, and earlier ones by
    /// dots.
    fn name(&self, path: &[Key]) -> String {
        /// Enough for the keys of most names, so that the string need not grow.
        const KEYS_BYTES: usize = 16;
        let fixed_bytes = self.location.len() + self.prefix.len() + self.suffix.len();
        let mut name = String::with_capacity(fixed_bytes + KEYS_BYTES);
        push_directory(&mut name, &self.location);
        name.push_str(&self.prefix);
        for (at, key) in path.iter().enumerate() {
            match key {
                Key::Int(index) => drop(write!(name, "{index:0width$}", width = self.padding)),
                other => name.push_str(&other.plain_text()),
            }
            name.push_str(match path.len() - at {
                1 => "",
                2 => &self.separator,
                _ => ".",
            });
        }
        name + &self.suffix
    }

    /// The leaf of a `ty` that the file `name` stands for.
    fn path_of(&self, ty: &Type, name: &str) -> Option<Vec<Key>> {
        let prefix = self.prefix.rsplit('/').next()?;
        let middle = name.rsplit('/').next()?.strip_prefix(prefix)?.strip_suffix(&self.suffix)?;
        let mut path = Vec::new();
        if self.descend(ty, middle, &mut path) { Some(path) } else { None }
    }

    /// Reads `text` as the keys that lead to a file within a `ty`, and adds them to `path`. Says
    /// whether that was possible.
    fn descend(&self, ty: &Type, text: &str, path: &mut Vec<Key>) -> bool {
        let choices: Vec<(Key, &Type, &str)> = match ty {
            Type::Struct(struct_type) => (struct_type.fields.iter())
                .filter_map(|(name, field)| {
                    Some((Key::Field(name.clone()), field, text.strip_prefix(name.as_str())?))
                })
                .collect(),
            Type::Array(array) => {
                let is_break = |at: &usize| {
                    text[*at..].starts_with('.') || text[*at..].starts_with(&self.separator)
                };
                let end = text.char_indices().map(|(at, _)| at).skip(1).find(is_break);
                let (word, rest) = match end {
                    Some(end) if array.item.is_composite() => text.split_at(end),
                    _ => (text, ""),
                };
                parse_key(&array.key, word)
                    .map(|key| (key, &array.item, rest))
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
