//! Strings and floats as scripts write them.

use std::fmt;

/// The length, quotes included, of the string literal that `text` starts with.
pub(crate) fn string_length(text: &str) -> Option<usize> {
    let mut bytes = text.bytes().enumerate().skip(1);
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'"' => return Some(at + 1),
            b'\\' => drop(bytes.next()),
            _ => {}
        }
    }
    None
}

/// The value of a string literal, given with its quotes. An unknown escape stands for itself.
pub(crate) fn unquote(literal: &str) -> String {
    let mut value = String::with_capacity(literal.len());
    let mut chars = literal[1..literal.len() - 1].chars();
    while let Some(c) = chars.next() {
        if c != '\\' {
            value.push(c);
            continue;
        }
        match chars.next() {
            Some('n') => value.push('\n'),
            Some('r') => value.push('\r'),
            Some('t') => value.push('\t'),
            Some('b') => value.push('\u{8}'),
            Some('f') => value.push('\u{c}'),
            Some(same @ ('"' | '\'' | '\\')) => value.push(same),
            other => value.extend(std::iter::once('\\').chain(other)),
        }
    }
    value
}

/// The string literal whose value is `text`.
pub(crate) fn quote(text: &str) -> String {
    let escaped =
        text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n").replace('\r', "\\r");
    format!("\"{escaped}\"")
}

/// Shows a float as Java does, since the text ends up in file names and arguments.
pub(crate) struct JavaFloat(pub(crate) f64);

impl fmt::Display for JavaFloat {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let number = self.0;
        if number.is_infinite() {
            return out.write_str(if number > 0.0 { "Infinity" } else { "-Infinity" });
        }
        if number.is_nan() || number == 0.0 || (1e-3..1e7).contains(&number.abs()) {
            return write!(out, "{number:?}");
        }
        let text = format!("{number:E}");
        out.write_str(&if text.contains('.') { text } else { text.replace('E', ".0E") })
    }
}
