//! Regular expressions with Java's syntax and conventions.

use std::cell::RefCell;
use std::rc::Rc;

use fancy_regex::{Captures, Regex};
use rustc_hash::FxHashMap;

use crate::error::{Computed, ValueError};

/// Loops reuse a few patterns, and compiling one costs far more than matching it.
const CACHED_PATTERNS: usize = 64;

const POSIX_CLASSES: [&str; 12] = [
    "Lower", "Upper", "Alpha", "Digit", "Alnum", "Punct", "Graph", "Print", "Blank", "Cntrl",
    "XDigit", "Space",
];

thread_local! {
    static COMPILED: RefCell<FxHashMap<String, Rc<Regex>>> = RefCell::default();
}

/// Rewrites what only Java has: `\Q...\E` and `\p{Alpha}`.
fn translate(pattern: &str) -> String {
    let mut translated = String::new();
    let mut rest = pattern;
    while let Some((before, escape)) = rest.split_once('\\') {
        translated.push_str(before);
        let class = escape.strip_prefix("p{").and_then(|text| text.split_once('}'));
        if let Some(quoted) = escape.strip_prefix('Q') {
            let literal;
            (literal, rest) = quoted.split_once("\\E").unwrap_or((quoted, ""));
            translated.push_str(&fancy_regex::escape(literal));
        } else if let Some((name, after)) = class.filter(|(name, _)| POSIX_CLASSES.contains(name)) {
            translated.push_str(&format!("[[:{}:]]", name.to_lowercase()));
            rest = after;
        } else {
            let escaped;
            (escaped, rest) = escape.split_at(escape.chars().next().map_or(0, char::len_utf8));
            // In Java these two are plain characters, not word boundaries.
            translated.push_str(if matches!(escaped, "<" | ">") { "" } else { "\\" });
            translated.push_str(escaped);
        }
    }
    translated + rest
}

fn compiled(pattern: &str) -> Computed<Rc<Regex>> {
    COMPILED.with_borrow_mut(|cache| {
        if !cache.contains_key(pattern) {
            let regex = Regex::new(&translate(pattern)).map_err(|cause| {
                ValueError::BadPattern { pattern: pattern.into(), cause: cause.into() }
            })?;
            if cache.len() == CACHED_PATTERNS {
                cache.clear();
            }
            cache.insert(pattern.into(), Rc::new(regex));
        }
        Ok(cache[pattern].clone())
    })
}

fn gave_up(cause: fancy_regex::Error) -> ValueError {
    ValueError::MatchAbandoned(cause.into())
}

/// The groups of one match, the whole match first. One that took no part is empty.
struct Match {
    range: std::ops::Range<usize>,
    groups: Vec<String>,
}

/// At most `limit` matches, from the left.
fn find(text: &str, pattern: &str, limit: usize) -> Computed<Vec<Match>> {
    let regex = compiled(pattern)?;
    let matches = regex.captures_iter(text).take(limit).map(|captures| {
        let captures: Captures<_> = captures.map_err(gave_up)?;
        let groups = captures
            .iter()
            .map(|group| group.map_or("", |group| group.as_str()).to_owned())
            .collect();
        Ok(Match { range: captures.get(0).map_or(0..0, |whole| whole.range()), groups })
    });
    matches.collect()
}

fn first_match(text: &str, pattern: &str) -> Computed<Match> {
    find(text, pattern, 1)?
        .pop()
        .ok_or_else(|| ValueError::NoMatch { pattern: pattern.into(), text: text.into() })
}

impl Match {
    fn group(&self, number: usize) -> Computed<&str> {
        self.groups.get(number).map(String::as_str).ok_or(ValueError::NoSuchGroup(number))
    }

    /// Fills in `$1` and `${name}`; a backslash makes the next character plain.
    fn expand(&self, template: &str, regex: &Regex, into: &mut String) -> Computed<()> {
        let mut chars = template.chars().peekable();
        while let Some(c) = chars.next() {
            if c != '$' {
                into.extend(if c == '\\' { chars.next() } else { Some(c) });
                continue;
            }
            let mut number = match chars.next() {
                Some('{') => {
                    let name: String = chars.by_ref().take_while(|c| *c != '}').collect();
                    regex.capture_names().position(|other| other == Some(&name))
                }
                digit => digit.and_then(|digit| digit.to_digit(10)).map(|digit| digit as usize),
            }
            .ok_or(ValueError::BadGroupReference)?;
            let longer = |number: usize, c: &char| {
                Some(number * 10 + c.to_digit(10)? as usize).filter(|it| *it < self.groups.len())
            };
            while let Some(more) = chars.peek().and_then(|c| longer(number, c)) {
                number = more;
                chars.next();
            }
            into.push_str(self.group(number)?);
        }
        Ok(())
    }
}

pub(super) fn matches(text: &str, pattern: &str) -> Computed<bool> {
    compiled(pattern)?;
    compiled(&format!("\\A(?:{pattern})\\z"))?.is_match(text).map_err(gave_up)
}

pub(super) fn first_group(text: &str, pattern: &str) -> Computed<String> {
    first_match(text, pattern)?.group(1).map(str::to_owned)
}

/// The groups of every match; the matches themselves if the pattern has no groups.
pub(super) fn all_groups(text: &str, pattern: &str) -> Computed<Vec<String>> {
    let groups = |found: Match| {
        let first_kept = if found.groups.len() > 1 { 1 } else { 0 };
        found.groups.into_iter().skip(first_kept)
    };
    Ok(find(text, pattern, usize::MAX)?.into_iter().flat_map(groups).collect())
}

pub(super) fn replace(text: &str, pattern: &str, template: &str, limit: usize) -> Computed<String> {
    let regex = compiled(pattern)?;
    let mut result = String::new();
    let mut done = 0;
    for found in find(text, pattern, limit)? {
        result.push_str(&text[done..found.range.start]);
        found.expand(template, &regex, &mut result)?;
        done = found.range.end;
    }
    Ok(result + &text[done..])
}

/// As Java's `split`: without a limit, empty pieces at the end are dropped.
pub(super) fn split(text: &str, pattern: &str, limit: Option<usize>) -> Computed<Vec<String>> {
    let mut pieces = Vec::new();
    let mut done = 0;
    let cuts = find(text, pattern, usize::MAX)?.into_iter().filter(|found| found.range.end > 0);
    for found in cuts.take(limit.map_or(usize::MAX, |limit| limit - 1)) {
        pieces.push(text[done..found.range.start].to_owned());
        done = found.range.end;
    }
    pieces.push(text[done..].to_owned());
    while limit.is_none() && done > 0 && pieces.pop_if(|last| last.is_empty()).is_some() {}
    Ok(pieces)
}

/// The rule of the regexp mappers: the result is `template` alone, with `\1` for each group.
pub(crate) fn transform(text: &str, pattern: &str, template: &str) -> Computed<String> {
    let found = first_match(text, pattern)?;
    let mut pieces = template.split('\\');
    let mut name = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.chars().next().and_then(|c| c.to_digit(10)) {
            Some(number) => name.extend([found.group(number as usize)?, &piece[1..]]),
            None => name.extend(["\\", piece]),
        }
    }
    Ok(name)
}
