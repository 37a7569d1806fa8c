//! Text from files, hosts and programs, made safe to show.

use std::borrow::Cow;
use std::io::{self, Write};

/// Stands in for a character that a terminal would obey.
const REPLACEMENT: char = '\u{fffd}';

/// The text on one line, with nothing in it that a terminal would obey. Tabs and line breaks become
/// spaces.
pub fn printable(text: &str) -> String {
    let show = |character: char| match character {
        '\t' | '\n' | '\r' => ' ',
        _ if character.is_control() => REPLACEMENT,
        _ => character,
    };
    text.chars().map(show).collect()
}

/// The text with its lines and tabs, and nothing else that a terminal would obey.
pub fn printable_lines(text: &str) -> String {
    let show = |character: char| match character {
        '\t' | '\n' => character,
        _ if character.is_control() => REPLACEMENT,
        _ => character,
    };
    text.chars().map(show).collect()
}

/// Passes on what `write!` gives it, as [`printable_lines`] would show it.
pub struct PrintableWriter<W>(pub W);

impl<W: Write> Write for PrintableWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write_all(printable_lines(&String::from_utf8_lossy(bytes)).as_bytes())?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// The text as a CSV cell that a spreadsheet shows and does not run. A number stays a number.
pub fn spreadsheet_cell(text: &str) -> Cow<'_, str> {
    let starts_a_formula = text.starts_with(['=', '+', '-', '@', '\t', '\r']);
    if starts_a_formula && text.parse::<f64>().is_err() {
        return format!("'{text}").into();
    }
    text.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_are_replaced() {
        let text = "a\x1b[2J\tb\n\u{9b}c";
        assert_eq!(printable(text), "a\u{fffd}[2J b \u{fffd}c");
        assert_eq!(printable_lines(text), "a\u{fffd}[2J\tb\n\u{fffd}c");
    }

    #[test]
    fn formulas_are_quoted_and_numbers_are_not() {
        assert_eq!(spreadsheet_cell("=1+1.toml"), "'=1+1.toml");
        assert_eq!(spreadsheet_cell("@SUM(A1)"), "'@SUM(A1)");
        assert_eq!(spreadsheet_cell("-2+3"), "'-2+3");
        assert_eq!(spreadsheet_cell("-2.5"), "-2.5");
        assert_eq!(spreadsheet_cell("athena"), "athena");
    }
}
