//! Reading single settings as the types that they must have.

use std::collections::BTreeMap;
use std::time::Duration;

use regatta_swift::Diagnostic;
use regatta_text::{BareNumber, parse_duration_as};

use super::keys::{IGNORED_KEYS, keys_of, suggest_key};
use super::script_names::ScriptNames;
use super::tree::{Entry, Tree, Value, path};

/// Reads a walltime: a number of minutes, `hh:mm`, `hh:mm:ss`, or a time with a unit such as `2h`.
pub fn parse_time(text: &str) -> Option<Duration> {
    parse_duration_as(text, BareNumber::Minutes).ok().filter(|time| !time.is_zero())
}

/// Reads settings from a tree, and gathers what is wrong with them. A setting is named by `steps`,
/// the keys that lead to it, and gives nothing if it is absent or wrong.
pub(super) struct Reader<'t> {
    pub(super) tree: &'t Tree,
    pub(super) script: &'t ScriptNames,
    pub(super) problems: Vec<Diagnostic>,
}

impl Reader<'_> {
    pub(super) fn complain(&mut self, steps: &[&str], message: String, advice: Option<&str>) {
        let entry = self.tree.under(&path(steps)).next().map(|(_, entry)| entry);
        let error =
            entry.map_or_else(|| Diagnostic::new(&message), |entry| entry.error(message.clone()));
        self.problems.push(error.help_if(advice));
    }

    /// The text of a setting called `name`. A list's items are joined by commas.
    pub(super) fn plain(&mut self, name: &str, entry: &Entry) -> Option<String> {
        let problem = match &entry.value {
            Value::Text(text) => return Some(text.clone()),
            Value::List(items) => return Some(items.join(",")),
            Value::Object => format!("`{name}` takes a value, not an object"),
            Value::Unresolved(missing) => {
                format!("`${{{missing}}}` is not set, in the environment or above this line")
            }
        };
        self.problems.push(entry.error(problem));
        None
    }

    pub(super) fn text(&mut self, steps: &[&str]) -> Option<String> {
        self.plain(steps.last()?, self.tree.get(&path(steps))?)
    }

    pub(super) fn parsed<T>(
        &mut self,
        steps: &[&str],
        wanted: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Option<T> {
        let text = self.text(steps)?;
        let value = parse(&text.trim().to_lowercase());
        if value.is_none() {
            self.complain(
                steps,
                format!("`{}` must be {wanted}, not `{text:.80}`", steps.last()?),
                None,
            );
        }
        value
    }

    pub(super) fn flag(&mut self, steps: &[&str]) -> Option<bool> {
        self.parsed(steps, "true or false", |text| match text {
            "true" | "yes" | "on" => Some(true),
            "false" | "no" | "off" => Some(false),
            _ => None,
        })
    }

    pub(super) fn count(&mut self, steps: &[&str]) -> Option<usize> {
        let parse = |text: &str| {
            if text == "off" {
                Some(u32::MAX)
            } else {
                text.parse().ok().filter(|count| *count > 0)
            }
        };
        self.parsed(steps, "a whole number above zero", parse).map(|count| count as usize)
    }

    pub(super) fn number(&mut self, steps: &[&str]) -> Option<f64> {
        let parse = |text: &str| {
            if text == "off" {
                Some(1e6)
            } else {
                text.parse().ok().filter(|number| (0.0..=1e9).contains(number))
            }
        };
        self.parsed(steps, "a number that is not negative", parse)
    }

    pub(super) fn seconds(&mut self, steps: &[&str]) -> Option<Duration> {
        self.number(steps).map(Duration::from_secs_f64)
    }

    pub(super) fn time(&mut self, steps: &[&str]) -> Option<Duration> {
        self.parsed(steps, "a time such as \"01:30:00\", or a number of minutes", parse_time)
    }

    /// Everything below `steps`, by dotted key.
    pub(super) fn table(&mut self, steps: &[&str]) -> BTreeMap<String, String> {
        let prefix = path(steps);
        let leaves = self
            .tree
            .under(&prefix)
            .filter(|(rest, entry)| !rest.is_empty() && !matches!(entry.value, Value::Object));
        leaves.filter_map(|(rest, entry)| Some((rest.join("."), self.plain("", entry)?))).collect()
    }

    /// Warns of each key of the object at `steps` that is not known.
    pub(super) fn check_keys(&mut self, steps: &[&str]) {
        let parent = path(steps);
        let mut seen = None;
        let known = keys_of(&parent).unwrap_or_default();
        for (key, entry) in self
            .tree
            .under(&parent)
            .filter_map(|(rest, entry)| Some((rest.first()?.as_str(), entry)))
        {
            if seen.replace(key) != Some(key)
                && !known.contains(&key)
                && !IGNORED_KEYS.iter().any(|it| it.eq_ignore_ascii_case(key))
            {
                let warning =
                    entry.error(format!("the setting `{key}` is not known, and is ignored"));
                self.problems.push(suggest_key(warning.warning(), key, known));
            }
        }
    }
}
