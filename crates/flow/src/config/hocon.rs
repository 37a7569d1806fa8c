//! `swift.conf`: the HOCON format. A substitution sees the environment and what was set above it.

use std::path::Path;

use regatta_swift::{Diagnostic, MAX_NESTING, SourceId, Sources, Span};

use super::text::{add_file, expand, variable};
use super::tree::{Entry, Tree, Value};

/// The longest text that a setting may hold. Substitutions can double a text with each line.
const MAX_VALUE_BYTES: usize = 1 << 20;
/// The most settings in a configuration. Substitutions can double an object with each line.
const MAX_SETTINGS: usize = 200_000;
const MAX_INCLUDE_DEPTH: usize = 16;
/// The most includes in all. Files that each include the next twice would be read millions of times
/// within [`MAX_INCLUDE_DEPTH`].
const MAX_INCLUDES: usize = 1000;

/// A piece of a file, or the error that ended its reading.
type Parsed<T = ()> = Result<T, Box<Diagnostic>>;

/// Counts the includes of one top-level file, nested ones too, to hold them to their limits.
#[derive(Default)]
struct IncludeTotals {
    /// How many includes lead to the file that is being read.
    depth: usize,
    /// How many includes there have been. A file counts each time it is included.
    files: usize,
    /// The total size of the files of those includes.
    bytes: u64,
}

/// A position in one file, whose settings go to `tree`.
struct Parser<'a> {
    sources: &'a mut Sources,
    tree: &'a mut Tree,
    source: SourceId,
    text: &'a str,
    /// The offset in `text`, in bytes, of what is read next.
    at: usize,
    included: &'a mut IncludeTotals,
}

/// Adds a file's settings to `tree`.
pub(super) fn read(sources: &mut Sources, source: SourceId, tree: &mut Tree) -> Parsed {
    read_into(sources, source, tree, &[], &mut IncludeTotals::default())
}

fn read_into(
    sources: &mut Sources,
    source: SourceId,
    tree: &mut Tree,
    prefix: &[String],
    included: &mut IncludeTotals,
) -> Parsed {
    let text = &sources.text(source).to_owned();
    let mut parser = Parser { sources, tree, source, text, at: 0, included };
    parser.skip_separators();
    if parser.rest().starts_with('{') {
        parser.object(prefix)?
    } else {
        parser.members(prefix)?
    }
    parser.skip_separators();
    if parser.rest().is_empty() { Ok(()) } else { parser.fail("this closes nothing") }
}

impl<'a> Parser<'a> {
    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn eat(&mut self, text: &str) -> bool {
        let found = self.rest().starts_with(text);
        self.at += if found { text.len() } else { 0 };
        found
    }

    fn take_until(&mut self, stop: impl FnMut(char) -> bool) -> &'a str {
        let rest = self.rest();
        let taken = &rest[..rest.find(stop).unwrap_or(rest.len())];
        self.at += taken.len();
        taken
    }

    fn since(&self, start: usize) -> Span {
        Span::new(self.source, start..self.at)
    }

    fn fail<T>(&self, message: &str) -> Parsed<T> {
        Err(Box::new(Diagnostic::at(self.since(self.at), message)))
    }

    /// Skips blanks and a comment, up to the end of the line.
    fn skip_blanks(&mut self) {
        self.take_until(|c| c == '\n' || !c.is_whitespace());
        if self.eat("#") || self.eat("//") {
            self.take_until(|c| c == '\n');
        }
    }

    /// Skips all that may stand between two settings: blanks, comments, line ends and commas.
    fn skip_separators(&mut self) {
        self.skip_blanks();
        while self.eat("\n") || self.eat(",") {
            self.skip_blanks();
        }
    }

    fn object(&mut self, prefix: &[String]) -> Parsed {
        let start = self.at;
        self.eat("{");
        let opener = self.since(start);
        self.tree.set(prefix.to_vec(), Value::Object, Some(opener));
        self.members(prefix)?;
        if self.eat("}") {
            Ok(())
        } else {
            Err(Box::new(Diagnostic::at(opener, "this `{` is never closed")))
        }
    }

    fn members(&mut self, prefix: &[String]) -> Parsed {
        loop {
            self.skip_separators();
            if self.rest().is_empty() || self.rest().starts_with('}') {
                return Ok(());
            }
            let start = self.at;
            let key = self.key()?;
            let span = self.since(start);
            self.skip_blanks();
            if key == ["include"] && !self.rest().starts_with([':', '=', '{']) {
                self.include(prefix)?;
                continue;
            }
            let path = [prefix, &key].concat();
            if path.len() > MAX_NESTING || self.tree.len() > MAX_SETTINGS {
                return self.fail(&format!(
                    "a configuration nests at most {MAX_NESTING} deep \
                     and has at most {MAX_SETTINGS} settings"
                ));
            }
            let appends = self.eat("+=");
            let is_separated = appends || self.eat(":") || self.eat("=");
            if !is_separated && !self.rest().trim_start().starts_with('{') {
                return self.fail("expected `:`, `=` or `{` after the key");
            }
            self.value(path, span, appends)?;
        }
    }

    fn key(&mut self) -> Parsed<Vec<String>> {
        let mut steps = Vec::new();
        while steps.is_empty() || self.eat(".") {
            steps.push(if self.rest().starts_with('"') {
                self.quoted()?
            } else {
                match self.take_until(|c| c.is_whitespace() || ".:=+{}[],#\"$".contains(c)) {
                    "" => return self.fail("expected a key"),
                    word => word.into(),
                }
            });
        }
        Ok(steps)
    }

    fn quoted(&mut self) -> Parsed<String> {
        let rest = self.rest();
        if let Some((text, _)) =
            rest.strip_prefix("\"\"\"").and_then(|inner| inner.split_once("\"\"\""))
        {
            self.at += text.len() + 6;
            return Ok(text.into());
        }
        let mut is_escaped = false;
        let end = rest[1..].find(|c| {
            let ends = c == '\n' || (c == '"' && !is_escaped);
            is_escaped = c == '\\' && !is_escaped;
            ends
        });
        let literal = &rest[..end.map_or(rest.len(), |end| end + 2)];
        let Ok(text) = serde_json::from_str(&literal.replace('\t', "\\t")) else {
            return self
                .fail("this string is not closed, or has a backslash that should be doubled");
        };
        self.at += literal.len();
        Ok(text)
    }

    fn include(&mut self, prefix: &[String]) -> Parsed {
        let start = self.at;
        // The name may be wrapped, as in `include required(file("a.conf"))`. That is skipped.
        let open_parentheses =
            self.take_until(|c| !c.is_alphabetic() && c != '(').matches('(').count();
        if !self.rest().starts_with('"') {
            return self.fail("expected the name of a file, in quotes");
        }
        let name = expand(&self.quoted()?);
        self.eat(&")".repeat(open_parentheses));
        // Swift's own distribution file, whose settings are built in.
        if name.starts_with("${swift.home}") {
            return Ok(());
        }
        let span = self.since(start);
        if self.included.depth >= MAX_INCLUDE_DEPTH {
            return Err(Box::new(Diagnostic::at(
                span,
                format!(
                    "includes nest more than {MAX_INCLUDE_DEPTH} deep; does a file include itself?"
                ),
            )));
        }
        let beside = Path::new(self.sources.name(self.source)).with_file_name("").join(&name);
        let path = if beside.exists() { beside } else { name.into() };
        let source = add_file(self.sources, &path).map_err(|error| error.label(span, ""))?;
        self.included.files += 1;
        self.included.bytes += self.sources.text(source).len() as u64;
        if self.included.files > MAX_INCLUDES || self.included.bytes > Sources::MAX_BYTES {
            let message = format!(
                "a configuration includes at most {MAX_INCLUDES} files and {} MiB in all",
                Sources::MAX_BYTES >> 20
            );
            return Err(Box::new(Diagnostic::at(span, message)));
        }
        self.included.depth += 1;
        read_into(self.sources, source, self.tree, prefix, self.included)?;
        self.included.depth -= 1;
        Ok(())
    }

    fn value(&mut self, path: Vec<String>, span: Span, appends: bool) -> Parsed {
        if self.rest().trim_start().starts_with(['{', '[']) {
            self.take_until(|c| !c.is_whitespace());
        }
        self.skip_blanks();
        let mut value = None;
        if self.eat("[") {
            value = Some(self.list()?);
        } else if !self.rest().starts_with('{') {
            let start = self.at;
            value = self.concatenation(&path)?;
            if self.at == start {
                return self.fail("expected a value");
            }
            if self.text[start..self.at].trim() == "null" {
                self.tree.remove(&path);
                return Ok(());
            }
        }
        if self.rest().starts_with('{') {
            return self.object(&path);
        }
        let earlier = self.tree.get(&path).map(|entry| &entry.value);
        let value = match (earlier, value) {
            (_, None) => return Ok(()),
            (Some(Value::List(items)), Some(Value::Text(item))) if appends => {
                Value::List([&items[..], &[item]].concat())
            }
            (_, Some(value)) => value,
        };
        self.tree.set(path, value, Some(span));
        Ok(())
    }

    fn list(&mut self) -> Parsed<Value> {
        let mut items = Vec::new();
        let mut unresolved = None;
        loop {
            self.skip_separators();
            if self.eat("]") {
                return Ok(unresolved.unwrap_or(Value::List(items)));
            }
            let start = self.at;
            match self.concatenation(&[])? {
                _ if self.at == start => return self.fail("expected a plain value or `]`"),
                Some(Value::Text(item)) => items.push(item),
                Some(Value::List(more)) if items.len() < MAX_SETTINGS => items.extend(more),
                other => unresolved = unresolved.or(other),
            }
        }
    }

    /// Reads strings, bare words and substitutions up to the end of a value, and joins them into
    /// one text. If a substitution gives a list or is unresolved, that is the result instead. One
    /// that names an object copies its settings to `path`, and adds nothing to the result.
    fn concatenation(&mut self, path: &[String]) -> Parsed<Option<Value>> {
        let mut text = None::<String>;
        let mut other = None;
        let mut gap = "";
        while !self.rest().is_empty()
            && !self.rest().starts_with(['\n', ',', '}', ']', '{', '[', '#'])
            && !self.rest().starts_with("//")
        {
            let piece = if self.rest().starts_with('"') {
                Some(Value::Text(self.quoted()?))
            } else if self.eat("${") {
                self.substitution(path)?
            } else {
                let start = self.at;
                self.at += self.rest().chars().next().map_or(0, char::len_utf8);
                self.take_until(|c| c.is_whitespace() || ",{}[]#\"$".contains(c));
                Some(Value::Text(self.text[start..self.at].into()))
            };
            match piece {
                Some(Value::Text(piece)) => text.get_or_insert_default().extend([gap, &piece]),
                piece => other = other.or(piece),
            }
            if text.as_ref().is_some_and(|text| text.len() > MAX_VALUE_BYTES) {
                return self.fail("this value is longer than 1 MiB");
            }
            gap = self.take_until(|c| c == '\n' || !c.is_whitespace());
        }
        Ok(other.or(text.map(Value::Text)))
    }

    fn substitution(&mut self, path: &[String]) -> Parsed<Option<Value>> {
        let is_optional = self.eat("?");
        let key = self.key()?;
        if !self.eat("}") {
            return self.fail("expected `}`");
        }
        let name = key.join(".");
        let copies: Vec<(Vec<String>, Entry)> = self
            .tree
            .under(&key)
            .map(|(rest, entry)| ([path, rest].concat(), entry.clone()))
            .collect();
        Ok(match &copies[..] {
            [(target, only)] if target == path => Some(only.value.clone()),
            [] => match variable(&name) {
                Some(text) => Some(Value::Text(text)),
                None if is_optional => None,
                None => Some(Value::Unresolved(name)),
            },
            _ if path.is_empty() => return self.fail("a list cannot hold an object"),
            _ => {
                for (target, entry) in copies {
                    self.tree.set(target, entry.value, entry.span);
                }
                None
            }
        })
    }
}
